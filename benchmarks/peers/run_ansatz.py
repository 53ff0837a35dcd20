"""GaussianAnsatz 0.0.1, with the layers, optimiser, batches and epochs of its example."""

import importlib

import numpy as np
import tensorflow as tf
from contest import serve, timed

importlib.import_module("tensorflow.keras").__version__ = tf.__version__  # energyflow looks for it
build = importlib.import_module("GaussianAnsatz.utils").build_gaussianAnsatz_DNN

UNIT = 3  # volts; it diverges unless its inputs are of order one


def voltmeter(data):
    x, theta, grid = ((data[key] / UNIT).astype(np.float32) for key in ("x", "theta", "grid"))
    tf.keras.utils.set_random_seed(0)
    with timed():
        model = build(1, 1, [32] * 4, tf.keras.optimizers.Adam(), l2_reg=1e-6, d_l1_reg=1e-4)
        model.pre_train([x, theta], epochs=1, batch_size=128)
        model.fit([x, theta], batch_size=512, epochs=50, verbose=0)
        value = model.maximum_likelihood(grid)
    error = np.abs(model.network_C([grid, value])) ** -0.5  # its own covariance() raises where C is zero
    return {"value": UNIT * np.ravel(value), "error": UNIT * np.ravel(error)}


serve(globals())
