"""Toys, limits and significance, against published and exact numbers."""

from functools import cache

import numpy as np
import pytest
from helpers import allowance, bounded, voltmeter_analysis
from scipy import stats
from scipy.special import xlogy

import neyman as ny
from neyman import problems

# G. J. Feldman and R. D. Cousins, Phys. Rev. D 57 (1998) 3873.
# Table IV: a count, and the ends of its 90% interval with backgrounds of 0 and of 3.
COUNTS = np.array([
    [0, 0.00, 2.44, 0.00, 1.08],
    [1, 0.11, 4.36, 0.00, 1.88],
    [2, 0.53, 5.91, 0.00, 3.04],
    [3, 1.10, 7.42, 0.00, 4.42],
    [4, 1.47, 8.60, 0.00, 5.60],
    [5, 1.84, 9.99, 0.00, 6.99],
    [6, 2.21, 11.47, 0.15, 8.47],
    [7, 3.56, 12.53, 0.89, 9.53],
    [8, 3.96, 13.99, 1.51, 10.99],
    [10, 5.50, 16.50, 2.63, 13.50],
    [15, 9.48, 22.52, 6.48, 19.52],
    [20, 13.55, 28.52, 10.55, 25.52],
])  # fmt: skip
# Table X: a unit Gaussian measurement of a mean that is not negative, and its ends at 68.27, 90, 95 and 99%.
GAUSSIAN = np.array([
    [-3, 0.00, 0.04, 0.00, 0.26, 0.00, 0.42, 0.00, 0.80],
    [-2, 0.00, 0.07, 0.00, 0.40, 0.00, 0.62, 0.00, 1.10],
    [-1, 0.00, 0.27, 0.00, 0.81, 0.00, 1.10, 0.00, 1.68],
    [0, 0.00, 1.00, 0.00, 1.64, 0.00, 1.96, 0.00, 2.58],
    [0.5, 0.02, 1.50, 0.00, 2.14, 0.00, 2.46, 0.00, 3.08],
    [1, 0.24, 2.00, 0.00, 2.64, 0.00, 2.96, 0.00, 3.58],
    [1.5, 0.56, 2.50, 0.22, 3.14, 0.00, 3.46, 0.00, 4.08],
    [2, 1.00, 3.00, 0.58, 3.64, 0.35, 3.96, 0.00, 4.58],
    [2.5, 1.50, 3.50, 0.95, 4.14, 0.76, 4.46, 0.17, 5.08],
    [3, 2.00, 4.00, 1.37, 4.64, 1.14, 4.96, 0.67, 5.58],
])  # fmt: skip


def poisson_ratio(background):
    def statistic(theta, x):
        mean, best = theta + background, np.maximum(x, background)
        return 2 * (mean - best + xlogy(x, best) - xlogy(x, mean))

    return statistic


@cache
def counting_toys(n=20_000):
    problem = problems.counting(3, 30)
    return ny.toys(poisson_ratio(3), problem, problem.space, n)


def assert_exact_cls(limits, counts, simulations):
    """At each limit the exact CLs is 0.05, within four errors of the simulations that fall in its tail."""
    background_only = stats.poisson.cdf(counts, 3)
    cls = stats.poisson.cdf(counts, limits + 3) / background_only
    assert (np.abs(np.log(cls / 0.05)) < 4 / np.sqrt(simulations * 0.05 * background_only)).all()


def between_levels(belt, x, level, lower, upper):
    """Published ends lie between the toys' at levels four Monte Carlo errors to either side."""
    error = 4 * np.sqrt(level * (1 - level) / belt.null.size)
    inner, outer = belt.region(x, level - error), belt.region(x, level + error)
    assert (outer.lower[:, 0] - 0.015 <= lower).all()
    assert (lower <= inner.lower[:, 0] + 0.015).all()
    assert (inner.upper[:, 0] - 0.015 <= upper).all()
    assert (upper <= outer.upper[:, 0] + 0.015).all()


@pytest.mark.parametrize(("background", "columns"), [(0, [1, 2]), (3, [3, 4])])
def test_toys_reproduce_feldman_and_cousins_for_counts(background, columns):
    lower, upper = COUNTS[:, columns].T
    if background == 3:
        upper[0] = 0.95  # the construction's own end, which they raise so that it falls with the background
    problem = problems.counting(background, 30)
    between_levels(
        ny.toys(poisson_ratio(background), problem, problem.space), COUNTS[:, 0], 0.9, lower, upper
    )


def test_toys_reproduce_feldman_and_cousins_for_a_gaussian():
    problem = problems.gaussian(0, 8)
    belt = ny.toys(bounded(0, np.inf), problem, problem.space)
    for level, ends in zip((0.6827, 0.9, 0.95, 0.99), np.split(GAUSSIAN.T[1:], 4), strict=True):
        between_levels(belt, GAUSSIAN[:, 0], level, *ends)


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
    assert_exact_cls(limits.value, [2, 3, 6], 20_000)
    counts = stats.poisson.ppf(stats.norm.cdf([-2, -1, 0, 1, 2]), 3)
    assert_exact_cls(limits.expected, counts, 20_000)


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
    near = 100_000 * 2 / 30  # pairs within one count of a limit
    assert_exact_cls(limits.value[:3], [2, 3, 6], near)
    assert_exact_cls(limits.expected[2:], [3, 5, 7], near)
    assert limits.beyond_space.tolist() == [False, False, False, True]
    assert limits.value[3] == np.inf
    exact = stats.poisson.sf(6, 3)  # the belt adds a margin to it; half as many pairs are near the bound
    assert 0 < belt.significance([7]).pvalue[0] - exact < 5 * np.sqrt(exact / (near / 2))


def test_learned_limits_for_a_gaussian():
    analysis = voltmeter_analysis()
    assert analysis.upper_limit([0.0], null=-5).value[0] == pytest.approx(1.645, abs=0.08)
    assert analysis.lower_limit([0.0]).value[0] == pytest.approx(-1.645, abs=0.08)
    sigmas = np.arange(-2, 3)
    expected = -5 + sigmas + stats.norm.isf(0.05 * stats.norm.cdf(sigmas))
    # The low end of the band rests on the fewest pairs.
    assert (
        np.abs(analysis.upper_limit([0.0], null=-5).expected - expected) < [0.4, 0.3, 0.15, 0.15, 0.15]
    ).all()
    assert analysis.upper_limit([-7.5], cls=False).empty[0]


def test_no_signal_is_zero_where_the_space_holds_it():
    problem = problems.gaussian(-3, 8)
    belt = ny.calibrate(bounded(-3, 8), *problem.sample(40_000), space=problem.space)
    x = np.array([-6, -4, -2, -1, 0, 1])
    exact, limits = x + stats.norm.isf(0.05 * stats.norm.cdf(x)), belt.upper_limit(x)
    assert limits.value[2:] == pytest.approx(exact[2:], rel=0.1)
    assert limits.expected[:4] == pytest.approx(exact[2:], rel=0.1)
    assert limits.is_bound.tolist() == [True, True, False, False, False, False]
    assert (limits.value[:2] > exact[:2]).all()
    with pytest.raises(ValueError, match="null=9 lies outside"):
        belt.upper_limit(x, null=9)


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


@pytest.mark.parametrize("seed", [0, 1])
def test_a_learned_statistic_gives_the_exact_cls_after_a_downward_fluctuation(seed):
    problem, x = problems.gaussian(0, 8), np.linspace(-2.5, 2, 10)
    limits = ny.fit(simulator=problem, space=problem.space, n=20_000, seed=seed).upper_limit(x)
    exact = x + stats.norm.isf(0.05 * stats.norm.cdf(x))
    assert limits.value == pytest.approx(exact, rel=0.1) and (np.diff(limits.value) > 0).all()
    assert limits.expected == pytest.approx(exact[1::2], rel=0.1)


def test_a_limit_in_the_first_thousandth_of_the_space_is_resolved_or_flagged():
    def simulate(theta, rng):
        return rng.poisson(1_000 * theta + 3)

    space, exact = ny.Space(mu=(0, 10)), np.array([3.0, 3.64, 4.44, 5.4]) / 1_000
    limits = ny.fit(simulator=simulate, space=space, n=20_000).upper_limit([0, 1, 2, 3])
    assert limits.value == pytest.approx(exact, rel=0.25) and (np.diff(limits.value) > 0).all()
    blunt = ny.fit(*ny.simulate(simulate, space, 5_000), space=space).upper_limit([3])
    assert blunt.is_bound[0] and blunt.value[0] > exact[3]
