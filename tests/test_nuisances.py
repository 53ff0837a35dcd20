"""Tests at the nuisances that an observation allows, and `marginal`."""

from functools import cache

import numpy as np
import pytest
from helpers import allowance, distance

import neyman as ny
from neyman import problems
from neyman.problems import brute_force

PLANE = problems.gaussian(-8, 8, 2)


def test_a_measured_nuisance_costs_no_length():
    """The noise is the nuisance. Its worst case would make the quiet interval thrice as long."""

    def simulate(theta, rng):
        return rng.normal(theta, np.column_stack([theta[:, 1], np.full(len(theta), 0.01)]))

    space = ny.Space(mu=(-10, 10), sigma=(0.5, 2))
    belt = ny.calibrate(
        lambda t, x: (x[..., 0] - t[..., 0]) ** 2, simulator=simulate, space=space, n=40_000, interest="mu"
    )
    assert belt.region([[0, 0.65], [0, 1.8]]).upper[:, 0] == pytest.approx([1.07, 2.96], rel=0.1)
    assert brute_force(belt, simulate, [[0, 0.5], [0, 1], [10, 2]]).min() > 0.9 - allowance(
        0.9, 10_000, 5_000
    )


@pytest.mark.every_choice
def test_many_idle_nuisances_cost_no_length():
    problem = problems.gaussian(-3, 3, 11)
    analysis = ny.fit(*problem.sample(7_000), space=problem.space, interest="theta0")
    assert analysis.model.fitted.space.names == problem.space.names
    assert np.median(analysis.region(np.outer([0, 1, -2], np.arange(11) > 0)).size) == pytest.approx(
        3.29, rel=0.15
    )


@cache
def model():
    return ny.GaussianAnsatz(max_steps=600).fit(*PLANE.sample(8_000, 1), space=PLANE.space)


@pytest.mark.parametrize("statistic", ["likelihood_ratio", "waldo", "bayes_factor", distance])
def test_marginal_is_the_fit_with_that_interest(statistic, tmp_path):
    pairs, x = PLANE.sample(1_500, 2), [[1.0, -2.0]]
    options = {
        "space": PLANE.space,
        "statistic": statistic,
        "model": None if callable(statistic) else model(),
    }
    joint, direct = ny.fit(*pairs, **options), ny.fit(*pairs, interest="theta1", **options)
    joint.marginal("theta1").save(tmp_path / "a")
    marginal = ny.load(tmp_path / "a", *[distance] * callable(statistic))
    np.testing.assert_allclose(marginal.check.pvalue, direct.check.pvalue, atol=1e-3)
    assert marginal.region(x).upper[0, 0] == pytest.approx(-2 + 1.645, abs=0.35)
    if statistic == "waldo":
        with pytest.raises(ValueError, match="keeps nothing of 'theta0'"):
            direct.marginal("theta0")
    else:
        other = direct.marginal("theta0")
        np.testing.assert_allclose(other.check.pvalue, joint.marginal("theta0").check.pvalue, atol=1e-3)
        assert other.region(x).upper[0, 0] == pytest.approx(1 + 1.645, abs=0.35)


def test_toys_are_thrown_at_the_nuisances_that_the_observation_allows():
    def simulate(theta, rng):
        return rng.normal(theta, np.column_stack([theta[:, 1], np.full(len(theta), 0.01)]))

    space = ny.Space(mu=(-10, 10), sigma=(0.5, 2))
    belt = ny.toys(lambda t, x: (x[..., 0] - t[..., 0]) ** 2, simulate, space, 4_000, interest="mu")
    assert belt.region([[0, 0.65], [0, 1.8]]).upper[:, 0] == pytest.approx([1.07, 2.96], rel=0.1)
    assert belt.upper_limit([[0, 0.65], [0, 1.8]]).value == pytest.approx([1.27, 3.53], rel=0.12)
    assert belt.critical_value([0.0])[0] == pytest.approx(4 * 2.706, rel=0.12)
