"""Print the jets a second at which GaussianAnsatz 0.0.1 trains its PFN. Needs its own environment.

benchmarks/particles.py writes the jets, and runs: python benchmarks/peers/ansatz_particles.py JETS.npz
"""

import importlib
import sys
import time

import numpy as np
import tensorflow as tf

PHI, F = (100, 100, 128), (100, 100, 100)
PADDED, BATCH, EPOCHS = 150, 512, 2


def main():
    importlib.import_module("tensorflow.keras").__version__ = tf.__version__  # energyflow looks for it
    from GaussianAnsatz.utils import build_gaussianAnsatz_PFN

    jets = np.load(sys.argv[1])
    x = np.zeros((len(jets["sizes"]), PADDED, 3), np.float32)
    x[np.arange(PADDED) < jets["sizes"][:, None]] = jets["values"] / [1000, 1, 1]
    y = (jets["truth"][:, None] / 1000).astype(np.float32)
    model = build_gaussianAnsatz_PFN(3, 1, PHI, F, "relu", tf.keras.optimizers.Adam(1e-4), 1e-6, 1e-4)
    model.fit([x[:BATCH], y[:BATCH]], batch_size=BATCH, verbose=0)  # compiles
    start = time.perf_counter()
    model.fit([x, y], batch_size=BATCH, epochs=EPOCHS, verbose=0)
    print(EPOCHS * len(x) / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
