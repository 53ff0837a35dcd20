"""Toys, limits and significance, against published and exact numbers."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, allowance, bounded, needs_shared, voltmeter_analysis
from scipy import optimize, stats
from scipy.special import xlogy

import neyman as ny
from neyman import problems


def poisson_ratio(background):
    def statistic(theta, x):
        mean, best = theta + background, np.maximum(x, background)
        return 2 * (mean - best + xlogy(x, best) - xlogy(x, mean))

    return statistic


@cache
def counting_toys(n=20_000):
    problem = problems.counting(3, 30)
    return ny.toys(poisson_ratio(3), problem, problem.space, n)


def exact_cls_limit(count):
    return optimize.brentq(
        lambda mu: stats.poisson.cdf(count, mu + 3) / stats.poisson.cdf(count, 3) - 0.05, 0, 40
    )


def between_levels(belt, x, level, published):
    """Published ends lie between the toys' at levels four Monte Carlo errors to either side."""
    error = 4 * np.sqrt(level * (1 - level) / belt.null.size)
    inner, outer = belt.region(x, level - error), belt.region(x, level + error)
    assert (outer.lower[:, 0] - 0.015 <= published.lower).all()
    assert (published.lower <= inner.lower[:, 0] + 0.015).all()
    assert (inner.upper[:, 0] - 0.015 <= published.upper).all()
    assert (published.upper <= outer.upper[:, 0] + 0.015).all()


@needs_shared
@pytest.mark.parametrize("background", [0, 3])
def test_toys_reproduce_feldman_and_cousins_for_counts(background):
    table = pd.read_csv(SHARED / "feldman_cousins.csv").query("background == @background")
    table.loc[(table.background == 3) & (table.observed == 0), "upper"] = 0.95  # before their adjustment
    problem = problems.counting(background, 30)
    between_levels(
        ny.toys(poisson_ratio(background), problem, problem.space), table.observed.to_numpy(), 0.9, table
    )


@needs_shared
def test_toys_reproduce_feldman_and_cousins_for_a_gaussian():
    problem = problems.gaussian(0, 8)
    belt = ny.toys(bounded(0, np.inf), problem, problem.space)
    for level, table in (
        pd.read_csv(SHARED / "feldman_cousins.csv").query("model == 'gaussian'").groupby("level")
    ):
        between_levels(belt, table.observed.to_numpy(), level, table)


def test_toys_are_valid_with_very_few():
    problem = problems.gaussian()
    x = problem(np.zeros((200, 1)), np.random.default_rng(5))
    covered = [
        ny.toys(bounded(-6, 6), problem, problem.space, 19, seed=s).covers(0.0, x).mean() for s in range(40)
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=4 * np.std(covered) / np.sqrt(40))


def test_toys_confirm_a_learned_interval_and_spend_little_far_from_its_ends():
    analysis, calls = voltmeter_analysis(), []

    def simulate(theta, rng):
        calls.append(theta[:, 0])
        return rng.normal(theta)

    belt = analysis.toys(simulate)
    confirmed, learned = belt.region([1.0]), analysis.region([1.0])
    np.testing.assert_allclose([confirmed.lower, confirmed.upper], [learned.lower, learned.upper], atol=0.1)
    assert np.mean(np.abs(np.abs(np.concatenate(calls) - 1) - 1.645) < 0.4) > 0.75
    assert belt.pvalue_error(learned.upper, [1.0])[0] == pytest.approx(0.003, rel=0.1)


def test_cls_by_toys_is_the_exact_one():
    limits = counting_toys().upper_limit([2, 3, 6])
    np.testing.assert_allclose(limits.value, [exact_cls_limit(k) for k in (2, 3, 6)], rtol=0.04)
    counts = stats.poisson.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]), 3)
    np.testing.assert_allclose(limits.expected, [exact_cls_limit(k) for k in counts], rtol=0.12)


@pytest.mark.filterwarnings("ignore")
def test_cls_agrees_with_pyhfs_toys():
    pyhf = pytest.importorskip("pyhf")
    signal = {"name": "s", "data": [1.0], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]}
    background = {"name": "b", "data": [3.0], "modifiers": []}
    spec = {"channels": [{"name": "c", "samples": [signal, background]}]}
    model = pyhf.Model(spec | {"parameters": [{"name": "mu", "bounds": [[0, 30]]}]}, poi_name="mu")
    limit = counting_toys().upper_limit([4], level=0.8).value[0]
    np.random.seed(0)  # noqa: NPY002 (pyhf draws from the global generator)
    toys = pyhf.infer.calculators.ToyCalculator([4], model, ntoys=700, track_progress=False)
    theirs = toys.pvalues(toys.teststatistic(limit), *toys.distributions(limit))[2]
    assert float(theirs) == pytest.approx(0.2, abs=allowance(0.2, 700, 20_000) / 0.8)


def test_learned_limits_for_counts():
    problem = problems.counting(3, 30)
    belt = ny.calibrate(poisson_ratio(3), simulator=problem, space=problem.space, n=100_000)
    limits = belt.upper_limit([2, 3, 6, 29])
    np.testing.assert_allclose(limits.value[:3], [exact_cls_limit(k) for k in (2, 3, 6)], rtol=0.08)
    assert limits.expected[2] == pytest.approx(exact_cls_limit(3), rel=0.08)
    assert limits.beyond_space.tolist() == [False, False, False, True]
    assert limits.value[3] == np.inf
    assert belt.significance([7]).pvalue[0] == pytest.approx(stats.poisson.sf(6, 3), abs=0.01)


def test_learned_limits_for_a_gaussian():
    analysis = voltmeter_analysis()
    assert analysis.upper_limit([0.0]).value[0] == pytest.approx(1.645, abs=0.08)
    assert analysis.lower_limit([0.0]).value[0] == pytest.approx(-1.645, abs=0.08)
    sigmas = np.arange(-2, 3)
    expected = -5 + sigmas + stats.norm.isf(0.05 * stats.norm.cdf(sigmas))
    np.testing.assert_allclose(analysis.upper_limit([0.0]).expected, expected, atol=0.3)
    assert analysis.upper_limit([-7.5], cls=False).empty[0]


@pytest.mark.parametrize("belt", [counting_toys, lambda: voltmeter_analysis().belt])
def test_significance_stops_where_the_simulations_do(belt):
    belt = belt()
    x, exact = ([7, 25], stats.norm.isf(stats.poisson.sf(6, 3))) if belt is counting_toys() else ([2, 5.5], 2)
    result = belt.significance(x)
    assert result.value[0] == pytest.approx(exact, abs=0.1)
    assert result.is_bound.tolist() == [False, True]
    assert 3 < result.value[1] < 3.8
    assert "Z > 3." in repr(result)
    assert result.simulations_needed > 1 / stats.norm.sf(5)
