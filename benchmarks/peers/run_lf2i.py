"""lf2i 0.3.1."""

import os

import numpy as np
import torch
from contest import serve, timed
from lf2i.critical_values.quantile_regression import train_qr_algorithm
from lf2i.diagnostics.diagnostics import estimate_coverage_proba
from lf2i.inference import LF2I
from sbi.utils import BoxUniform

os.cpu_count = lambda: len(os.sched_getaffinity(0)) + 2  # its search asks for two fewer workers than this
TREES = {"n_estimators": 300, "max_depth": 3}
LINE = np.linspace(-6, 6, 1_000)[:, None]


def waldo(data, x, level, trees, inference=None):
    inference = inference or LF2I(
        "waldo", estimator="gb_r", poi_dim=1, estimation_method="prediction", cond_variance_estimator="gb_r"
    )
    pairs = {"T": (data["theta"], data["x"]), "T_prime": (data["theta2"], data["x2"])}
    inference.inference(
        x, LINE, level, quantile_regressor_kwargs=trees, re_estimate_critical_values=True, **pairs
    )
    return inference


def judged(inference, data):
    values = inference.test_statistic.evaluate(data["theta3"], data["x3"], mode="diagnostics")
    return {"covered": np.ravel(values) <= inference.quantile_regressor.predict(data["theta3"])}


def waldo_search(data):
    with timed():
        inference = waldo(data, data["observed"][:200], 0.9, {})
    return judged(inference, data)


def waldo_levels(data):
    with timed():
        inference = None
        for level in (0.68, 0.95, 0.9):
            inference = waldo(data, data["observed"][:200], level, TREES, inference)
    return judged(inference, data)


def regions_1d(data):
    inference = waldo(data, data["observed"][:2], 0.9, TREES)
    with timed():
        inference.inference(data["observed"], LINE, 0.9)
    return {"precision": 12 / 999}


def posterior(data, count, samples):
    torch.set_num_threads(1)
    prior = BoxUniform(torch.full((2,), -10.0), torch.full((2,), 10.0))
    tensors = {key: torch.tensor(value[:count], dtype=torch.float32) for key, value in data.items()}
    inference = LF2I(
        "waldo",
        estimator="snpe",
        estimator_kwargs={"prior": prior},
        poi_dim=2,
        estimation_method="posterior",
        num_posterior_samples=samples,
        n_jobs=1,
    )
    pairs = {"T": (tensors["theta"], tensors["x"]), "T_prime": (tensors["theta2"], tensors["x2"])}
    inference.inference(
        tensors["observed"][:1], torch.zeros(4, 2), 0.9, quantile_regressor_kwargs=TREES, **pairs
    )
    return inference, tensors


def waldo_2d(data):
    with timed():
        inference, tensors = posterior(data, None, 2_000)
    return judged(inference, tensors)


def regions_2d(data):
    inference, tensors = posterior(data, 1_000, 100)  # a small fit: only the regions are timed
    grid = torch.cartesian_prod(*[torch.linspace(-10, 10, 200)] * 2)
    with timed():
        inference.inference(tensors["observed"], grid, 0.9)
    return {"precision": 20 / 199}


def check(data):
    with timed():
        samples = zip(data["covered"].astype(int), data["theta"], strict=True)
        estimate = [estimate_coverage_proba(c, t, "splines", {}, 2)[2] for c, t in samples]
    return {"estimate": np.ravel(estimate)}


def critical(data):
    with timed():
        regressor = train_qr_algorithm(data["t"], data["theta"], "gb", 0.9, data["theta"].shape[1], TREES)
    return {"critical": regressor.predict(data["grid"])}


serve(globals())
