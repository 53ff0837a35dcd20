"""Accuracy and cost of `mutual_information` on the 40 tasks of benchmark-mi.

python benchmarks/information.py FOLDER [--peer PYTHON [--seed 0] [--infonce]] [--only TEXT]

--peer is the Python of an environment with benchmark-mi, which then writes the samples to FOLDER.
"""

import argparse
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

from neyman.information import mutual_information


def measure(path):
    task = dict(np.load(path))
    theta, x = task.pop("theta"), task.pop("x")
    start = time.process_time()
    found = mutual_information(theta, x)
    seconds = time.process_time() - start
    numbers = {name: float(value) for name, value in task.items()}
    ours = {"neyman": found.value, "error": found.error, "critic": found.critic, "neyman_seconds": seconds}
    return {"task": path.stem} | numbers | ours


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--infonce", action="store_true", help="also run and time the peer's InfoNCE")
    parser.add_argument("--only", default="", help="tasks whose names hold this text")
    options = parser.parse_args()
    if options.peer:
        script = Path(__file__).parent / "peers" / "benchmark_mi.py"
        flags = ["--seed", options.seed] + ["--infonce"] * options.infonce
        subprocess.run([options.peer, script, options.folder, *flags], check=True)
    paths = sorted(options.folder.glob(f"*{options.only}*.npz"))
    if not paths:
        parser.error(f"{options.folder} holds no such samples. Write them with --peer.")

    table = pd.DataFrame(map(measure, paths))
    print(table.to_string(index=False, float_format="{:.3f}".format))
    for method in table.columns.intersection(["neyman", "infonce"]):
        miss = (table[method] - table.truth).abs()
        close = (miss <= np.maximum(0.05, 0.1 * table.truth)).sum()
        print(
            f"{method}: mean absolute error {miss.mean():.3f} nats; {close} of {len(table)} within "
            f"max(0.05, 10%); {table[f'{method}_seconds'].mean():.1f} CPU-seconds a task"
        )


if __name__ == "__main__":
    main()
