"""The checks that need no truth: their size under the simulations, and their power beyond them."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import allowance, distance, voltmeter_analysis

import neyman as ny

BACKGROUND, SIGNAL = np.array([400, 200, 90, 40, 15, 600, 250.0]), np.array([1, 3, 8, 10, 8, 1, 4.0])


def bins(theta, rng):
    return rng.poisson(BACKGROUND + np.reshape(theta, (-1, 1)) * SIGNAL)


def sensors(theta, rng, gain=1.0, noise=1.0):
    mean = np.column_stack([gain * theta, theta / 2, np.sin(theta / 3), theta**2 / 10])
    return pd.DataFrame(rng.normal(mean, 0.3 * np.array([1, 1, noise, 1])), columns=list("abcd"))


@cache
def fitted(simulate, upper):
    rng = np.random.default_rng(0)
    theta = rng.uniform(0, upper, 20_000)
    return ny.fit(theta, simulate(theta, rng), space=ny.Space(mu=(0, upper)), model=ny.GaussianAnsatz())


@pytest.mark.parametrize("mu", [0.0, 1.5, 4.0])
def test_goodness_of_fit_keeps_its_size_at_every_value(mu):
    found = fitted(bins, 4).goodness_of_fit(bins(np.full(10_000, mu), np.random.default_rng(1))).pvalue
    for size in (0.01, 0.05, 0.3):
        assert np.mean(found < size) == pytest.approx(size, abs=allowance(size, 10_000, 1_200))


def test_a_misfit_is_flagged_everywhere():
    analysis, x = fitted(bins, 4), np.tile(BACKGROUND + SIGNAL, (3, 1))
    x[1, 2] *= 2
    x[2, 0] = np.nan
    result = analysis.goodness_of_fit(x)
    assert (
        result.pvalue[0] > 0.9
        and result.pvalue[1] < 1e-5
        and result.unusable.tolist() == [False, False, True]
    )
    for method in (analysis.region, analysis.estimate, analysis.upper_limit, analysis.significance):
        assert method(x).unusual.tolist() == [False, True, False]
    assert len(result.plot().lines[0].get_xdata()) == 2
    plt.close("all")


def test_one_column_can_only_lie_out_of_range():
    found = voltmeter_analysis().goodness_of_fit([0.0, 4.0, 10.0]).pvalue
    assert found[:2].min() > 0.3 and found[2] < 1e-3
    rng = np.random.default_rng(0)
    assert voltmeter_analysis().drift(rng.normal(np.full(5_000, 5.0))).ok
    assert voltmeter_analysis().drift(rng.normal(np.full(5_000, 6.5))).columns == ("x[0]",)


def test_drift_keeps_its_size_whatever_the_distribution_of_theta():
    analysis, rng = fitted(sensors, 10), np.random.default_rng(1)
    draws = [
        lambda n: rng.uniform(0, 10, n),
        lambda n: rng.exponential(1, n).clip(max=10),
        np.zeros,
        lambda n: np.full(n, 6.3),
    ]
    found = [analysis.drift(sensors(draw(n), rng)).pvalue for draw in draws for n in [30, 300, 3_000] * 5]
    assert np.mean(np.less(found, 0.05)) < 0.05 + 3 * np.sqrt(0.05 / len(found))


@pytest.mark.parametrize(("fault", "column"), [({"gain": 0.97}, "a"), ({"noise": 1.25}, "c")])
def test_drift_names_the_column_at_fault(fault, column):
    rng = np.random.default_rng(2)
    result = fitted(sensors, 10).drift(sensors(rng.uniform(1, 9, 3_000), rng, **fault))
    assert result.pvalue < 1e-4 and result.columns[0] == column and "b" not in result.columns
    assert repr(result).startswith("DRIFT") and list(result.to_frame()["column"]) == list("abcd")
    assert result.plot().get_yticklabels()[-1].get_text() == column
    plt.close("all")


def test_both_work_with_a_statistic_alone_and_with_missing_values(tmp_path):
    def simulate(theta, lost):
        x = rng.normal(theta[:, None], size=(len(theta), 3))
        x[rng.random(len(x)) < lost, 2] = np.nan
        return x

    def statistic(theta, x):
        return distance(theta, x[..., :2])

    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 10, 6_000)
    ny.fit(theta, simulate(theta, 0.1), statistic=statistic).save(tmp_path / "a")
    analysis = ny.load(tmp_path / "a", statistic)
    assert analysis.goodness_of_fit([[5, 5, np.nan], [5, 5, 14]]).unusual.tolist() == [False, True]
    assert analysis.drift(simulate(theta[:2_000], 0.1)).ok
    assert analysis.drift(simulate(theta[:2_000], 0.3)).columns == ("x[2]",)
