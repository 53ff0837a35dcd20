"""Write the samples of benchmark-mi's 40 tasks, and optionally time its InfoNCE. Needs its own environment.

python benchmarks/peers/benchmark_mi.py FOLDER [--pairs 10000] [--seed 0] [--infonce]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from bmi.benchmark import BENCHMARK_TASKS
from bmi.estimators import InfoNCEEstimator


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--infonce", action="store_true")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, task in BENCHMARK_TASKS.items():
        if options.only not in name:
            continue
        theta, x = map(np.asarray, task.sample(options.pairs, seed=options.seed))
        record = {"theta": theta, "x": x, "truth": task.mutual_information}
        if options.infonce:
            start = time.process_time()
            record["infonce"] = InfoNCEEstimator(verbose=False).estimate(theta, x)
            record["infonce_seconds"] = time.process_time() - start
        np.savez(options.folder / f"{name}.npz", **record)


if __name__ == "__main__":
    main()
