"""GaussianAnsatz 0.0.1, with the layers, batches and epochs of its example, and a gentler optimiser."""

import importlib

import numpy as np
import tensorflow as tf
from contest import serve, timed

importlib.import_module("tensorflow.keras").__version__ = tf.__version__  # energyflow looks for it
build = importlib.import_module("GaussianAnsatz.utils").build_gaussianAnsatz_DNN


def voltmeter(data):
    pairs, grid = (
        [data["x"].astype(np.float32), data["theta"].astype(np.float32)],
        data["grid"].astype(np.float32),
    )
    with timed():
        model = build(
            1, 1, [32] * 4, tf.keras.optimizers.Adam(1e-4, clipnorm=0.1), l2_reg=1e-6, d_l1_reg=1e-4
        )
        model.pre_train(pairs, epochs=1, batch_size=128)
        model.fit(pairs, batch_size=512, epochs=50, verbose=0)
        value = model.maximum_likelihood(grid)
    error = np.abs(model.network_C([grid, value])) ** -0.5  # its own covariance() raises where C is zero
    return {"value": np.ravel(value), "error": np.ravel(error)}


serve(globals())
