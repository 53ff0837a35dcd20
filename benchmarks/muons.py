"""The stand-in's speed and size, and how it compares with a Geant4 sample.

python benchmarks/muons.py [GEANT4_FILE]
"""

import resource
import sys
import time

import numpy as np

from neyman.problems.muons import SPACE, energy_sum, features, read_muons, stand_in
from neyman.simulation import simulate

N = 100_000


def quantiles(values, energy, edges):
    return np.array([np.quantile(values[np.digitize(energy, edges) == i], [0.1, 0.5, 0.9]) for i in range(4)])


def main():
    start = time.perf_counter()
    theta, cells = simulate(stand_in, SPACE, N)
    simulated = time.perf_counter()
    features(cells)
    print(
        f"{N / (simulated - start):,.0f} muons a second; features in {time.perf_counter() - simulated:.1f} s"
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB
    print(
        f"{cells.sizes.mean():.0f} cells a muon, {cells.values.nbytes / 2**30:.2f} GiB; peak {peak:.2f} GiB"
    )
    for path in sys.argv[1:]:
        real = read_muons(path)
        edges = np.quantile(real.energy, [0.25, 0.5, 0.75])
        for name, fast, slow in (
            ("All deposited energy", energy_sum(cells, 0), energy_sum(real.cells, 0) + real.faint_energy),
            ("Energy in hot cells", energy_sum(cells), energy_sum(real.cells)),
        ):
            print(f"{name}, stand-in over Geant4: 10%, 50% and 90% quantiles in each energy quartile")
            print((quantiles(fast, theta[:, 0], edges) / quantiles(slow, real.energy, edges)).round(2))


if __name__ == "__main__":
    main()
