"""Accuracy and cost of `mutual_information` on the 40 tasks of benchmark-mi.

python benchmarks/information.py FOLDER [--peer PYTHON [--seed 0] [--infonce]] [--only TEXT]
python benchmarks/information.py    # other problems with exact answers, and the error against the scatter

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


def other_problems(n=10_000, repeats=50):
    rng = np.random.default_rng(1)
    theta, noise = rng.normal(size=(2, n, 5))
    turn3, turn5 = (np.linalg.qr(rng.normal(size=(d, d)))[0] for d in (3, 5))
    sharp = theta[:, :3] + noise[:, :3] / np.sqrt(np.expm1(20 / 3))
    blurred, label = 0.8 * theta + 0.6 * noise, rng.integers(5, size=n)
    problems = {
        "independent, 5 × 5": (theta, noise, 0),
        "3-D Gaussian channel, rotated": (theta[:, :3], sharp @ turn3, 10),
        "5 labels, uniform noise": (label, label + 2 * rng.random(n), np.log(5) - 0.8 * np.log(2)),
        "5 × 5, warped and then rotated": (
            np.tanh(theta) @ turn5,
            (blurred**3 + blurred) @ turn5,
            -5 * np.log(0.6),
        ),
        "x = θ": (theta[:, 0], theta[:, 0], np.inf),
    }
    for name, (*pairs, truth) in problems.items():
        print(f"{name}: exactly {truth:.3f}. {mutual_information(*pairs)}")

    draws = rng.normal(size=(repeats, 2, 2_000))
    found = [mutual_information(t, t + e, seed=seed) for seed, (t, e) in enumerate(draws)]
    values, errors = np.array([(f.value, f.error) for f in found]).T
    print(
        f"{repeats} repeats of x = θ + N(0, 1) with 2,000 pairs: exactly {np.log(2) / 2:.4f}, mean "
        f"{values.mean():.4f}, scatter {values.std(ddof=1):.4f}, stated error {errors.mean():.4f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--peer")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--infonce", action="store_true", help="also run and time the peer's InfoNCE")
    parser.add_argument("--only", default="", help="tasks whose names hold this text")
    options = parser.parse_args()
    if options.folder is None:
        other_problems()
        return
    if options.peer:
        script = Path(__file__).parent / "peers" / "benchmark_mi.py"
        flags = ["--seed", options.seed, "--only", options.only] + ["--infonce"] * options.infonce
        subprocess.run([options.peer, script, options.folder, *flags], check=True)
    paths = sorted(path for path in options.folder.glob("*.npz") if options.only in path.stem)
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
