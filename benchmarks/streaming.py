"""The time and peak memory of `fit` from a store that it never loads whole.

python benchmarks/streaming.py [table] [sets] [cells] [large]

`large` writes 26 GiB, and runs only when it is named.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import neyman as ny
from neyman.problems import muons

UNIT = ny.Space(mu=(0, 10))


def table(theta, rng):
    return 0.05 * theta.astype(np.float32) + rng.standard_normal((len(theta), 1_000), np.float32)


def sets(theta, rng):
    sizes = rng.integers(50, 150, len(theta))
    values = rng.standard_normal((sizes.sum(), 8), np.float32)
    values[:, 0] += 0.2 * np.repeat(theta[:, 0], sizes)
    return ny.Sets(values, np.append(0, np.cumsum(sizes)))


STUDIES = {
    "table": (table, UNIT, 1_000_000),
    "sets": (sets, UNIT, 1_200_000),
    "cells": (muons.stand_in, muons.SPACE, 500_000),
    "large": (table, UNIT, 7_000_000),
}


def study(name, folder):
    simulator, space, n = STUDIES[name]
    ny.simulate(simulator, space, n, store=folder, executor=2)
    start = time.perf_counter()
    analysis = ny.fit(simulator=simulator, space=space, n=n, store=folder)
    size = sum(path.stat().st_size for path in Path(folder).iterdir()) / 2**30
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB
    return (
        f"{name}: {n:,} rows, {size:.1f} GiB. fit: {time.perf_counter() - start:.0f} s, {peak:.2f} GiB, "
        f"information {analysis.information.value:.3f}, check: {analysis.coverage().verdict}"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["table", "sets", "cells"]:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh,
        ):
            print(fresh.submit(study, name, folder).result(), flush=True)
