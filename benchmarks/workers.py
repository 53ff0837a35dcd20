"""How `simulate` scales from one worker to two, and what it costs around a cheap simulator.

python benchmarks/workers.py [--rows 2000]
"""

import argparse
import time

from distributed import Client

from neyman.data.space import Space
from neyman.simulation import open_executor, simulate

SPACE = Space(mu=(0, 1))


def cheap(theta, rng):
    return theta + rng.normal(size=theta.shape)


def ten_ms_a_row(theta, rng):
    """Burns processor time: sleeping would scale even on one core."""
    end = time.thread_time() + 0.01 * len(theta)
    while time.thread_time() < end:
        pass
    return cheap(theta, rng)


def seconds(simulator, rows, executor=None):
    start = time.perf_counter()
    simulate(simulator, SPACE, rows, executor=executor)
    return time.perf_counter() - start


def dask(workers):
    return Client(n_workers=workers, threads_per_worker=1, dashboard_address="127.0.0.1:0")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2000)
    rows = parser.parse_args().rows
    print(
        f"100,000 cheap rows in this process: {1000 * min(seconds(cheap, 100_000) for _ in range(5)):.0f} ms"
    )
    times = {"processes, with start-up": [seconds(ten_ms_a_row, rows, workers) for workers in (1, 2)]}
    for name, start in (("processes, already open", open_executor), ("Dask, already open", dask)):
        for workers in (1, 2):
            with start(workers) as executor:
                seconds(ten_ms_a_row, 20, executor)
                times.setdefault(name, []).append(seconds(ten_ms_a_row, rows, executor))
    for name, (one, two) in times.items():
        print(
            f"{rows:,} rows on {name}: one worker {one:.2f} s, two {two:.2f} s, {one / two:.2f} times as fast"
        )


if __name__ == "__main__":
    main()
