"""Training throughput of a particle-flow network, and the memory that a million jets take.

python benchmarks/particles.py [--peer PYTHON] [--steps 600] [--jets 1000000]
"""

import argparse
import multiprocessing
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np

import neyman as ny
from neyman.data import offsets_of

PHI, F = (100, 100, 128), (100, 100, 100)
BATCH = 256  # jets in one of this library's steps
PEER = Path(__file__).parent / "peers" / "ansatz_particles.py"


def toy_jets(n, rng):
    """True pT, and particles (pT, y, φ, pid): 55 a jet on average, and at most 150."""
    truth, sizes = rng.uniform(500, 1000, n), rng.gamma(6, 55 / 6, n).round().astype(int).clip(1, 150)
    values, offsets = np.empty((sizes.sum(), 4), np.float32), offsets_of(sizes)
    for start in range(0, n, 10_000):
        rows = slice(start, start + 10_000)
        owners = np.repeat(np.arange(len(sizes[rows])), sizes[rows])
        share = rng.lognormal(0, 1.5, len(owners))
        measured = truth[rows] * rng.normal(1, 0.07, len(sizes[rows]))
        pt = share * (measured / np.bincount(owners, share))[owners]
        pid = rng.choice([22, 130, 211, -211], len(pt))
        values[offsets[start] :][: len(pt)] = np.column_stack([pt, rng.normal(0, 0.1, (len(pt), 2)), pid])
    return truth, ny.Sets(values, offsets, ("pt", "y", "phi", "pid"))


def matrix_multiply_peak():
    """Floating-point operations a second in single precision: the best of NumPy and JAX."""
    import jax

    matrix, times = np.ones((2048, 2048), np.float32), []
    for operand in [matrix, jax.device_put(matrix)] * 6:
        start = time.perf_counter()
        jax.block_until_ready(operand @ operand)
        times.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(times)


def throughput(truth, jets, steps):
    """Jets a second over a whole fit once compiled, with its scaling, packing and held-out checks."""
    for limit in (1, steps):
        model = ny.GaussianAnsatz(encoder=ny.ParticleFlow(PHI, pid=False), hidden=F, max_steps=limit)
        start = time.perf_counter()
        model.fit(truth, jets)
    return BATCH * model.network.history.step[-1] / (time.perf_counter() - start)


def peer_throughput(python, truth, jets):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "jets.npz"), truth=truth, values=jets.values[:, :3], sizes=jets.sizes)
        printed = subprocess.run([python, PEER, Path(folder, "jets.npz")], stdout=subprocess.PIPE, check=True)
    return float(printed.stdout.split()[-1])


def peak_memory(n, steps):
    truth, jets = toy_jets(n, np.random.default_rng(1))
    ny.fit(truth, jets, model=ny.GaussianAnsatz(max_steps=steps))
    return jets.values.nbytes / 2**30, resource.getrusage(
        resource.RUSAGE_SELF
    ).ru_maxrss / 2**20  # Linux: KiB


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", help="a Python that has GaussianAnsatz 0.0.1")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--jets", type=int, default=1_000_000, help="for the memory; 0 skips it")
    arguments = parser.parse_args()

    if arguments.jets:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            data, peak = fresh.submit(peak_memory, arguments.jets, arguments.steps).result()
        print(f"fit on {arguments.jets:,} jets, which take {data:.2f} GiB: peak {peak:.2f} GiB", flush=True)

    truth, jets = toy_jets(100_000, np.random.default_rng(0))
    rate, peak = throughput(truth, jets, arguments.steps), matrix_multiply_peak()
    products = sum(a * b for a, b in pairwise((3, *PHI))) * jets.sizes.mean()
    products += sum(a * b for a, b in pairwise((PHI[-1], *F)))
    useful = 6 * products * rate  # a multiplication and an addition: once forwards, twice backwards
    print(
        f"{rate:,.0f} jets a second: {useful / 1e9:.0f} GFLOP/s, {useful / peak:.0%} of the peak", flush=True
    )
    if arguments.peer:
        theirs = peer_throughput(arguments.peer, truth[:5_120], jets[:5_120])
        print(f"GaussianAnsatz 0.0.1: {theirs:,.0f} jets a second. Ratio {rate / theirs:.1f}")


if __name__ == "__main__":
    main()
