"""The model of x given θ, against exact likelihoods; and the choice that `fit` makes."""

import numpy as np
import pandas as pd
import pytest
from helpers import allowance
from scipy import stats
from scipy.special import log_ndtr

import neyman as ny
from neyman import problems
from neyman.numerics.optimise import lattice


def mixed(theta, noise, rng):
    """A count, a censored reading, a skewed one with gaps, a correlated heavy pair, and a text."""
    t, n = theta[:, 0], len(theta)
    first = t + 2 * rng.standard_t(3, n)
    return pd.DataFrame(
        {
            "count": rng.poisson(0.3 + t),
            "censored": rng.normal(t, noise).clip(max=4),
            "skewed": np.where(rng.random(n) < 0.1 + t / 20, np.nan, t + 2 * rng.gumbel(size=n)),
            "first": first,
            "second": rng.normal(first - t),
            "kind": np.where(rng.random(n) < (1 + t) / 8, "high", "low"),
            "noise": noise,
        }
    )


def exact(t, x):
    gaps, gone, high = 0.1 + t / 20, np.isnan(x.skewed), (1 + t) / 8
    return (
        stats.poisson.logpmf(x["count"], 0.3 + t)
        + np.where(x.censored == 4, log_ndtr((t - 4) / x.noise), stats.norm.logpdf(x.censored, t, x.noise))
        + np.where(gone, np.log(gaps), np.log1p(-gaps) + stats.gumbel_r.logpdf(x.skewed, t, 2))
        + stats.t.logpdf(x["first"], 3, t, 2)
        + stats.norm.logpdf(x.second, x["first"] - t)
        + np.log(np.where(x.kind == "high", high, 1 - high))
    )


def draws(n, seed):
    rng = np.random.default_rng(seed)
    theta = rng.uniform(0, 6, (n, 1))
    return theta, mixed(theta, rng.uniform(0.5, 2, n), rng)


@pytest.fixture(scope="module")
def model():
    return ny.NeuralLikelihood().fit(*draws(20_000, 0), given="noise")


def test_mixed_columns_follow_the_exact_likelihood(model, tmp_path):
    theta, x = draws(3_000, 1)
    other = (theta + np.random.default_rng(2).normal(0, 0.6, theta.shape)).clip(0, 6)
    found = model.log_ratio(theta, x) - model.log_ratio(other, x)
    right = exact(theta[:, 0], x) - exact(other[:, 0], x)
    assert np.std(found - right) < 0.2 * np.std(right)  # under 2% in the length of an interval
    estimate = model.estimate(x)
    inner = np.abs(theta[:, 0] - 3) < 1.5
    assert np.std(((estimate.value - theta) / estimate.error)[inner]) == pytest.approx(1, abs=0.1)
    ny.save(model, tmp_path / "model")
    assert (ny.load(tmp_path / "model").estimate(x).value == estimate.value).all()


def test_its_draws_are_like_the_simulators(model):
    theta = np.full((20_000, 1), 3.5)
    own, real = model.sample(theta, 3, given={"noise": 1.0}), mixed(theta, 1.0, np.random.default_rng(4))
    assert list(own) == list(real) and (own["count"] % 1 == 0).all() and own.censored.max() == 4
    for measure in (
        lambda x: x["count"] < 3,
        lambda x: x.censored == 4,
        lambda x: x.skewed.isna(),
        lambda x: x.skewed > 8,
        lambda x: x["first"].abs() > 10,
        lambda x: (x.second - x["first"] + 3.5).abs() < 1,
        lambda x: x.kind == "high",
    ):
        assert measure(own).mean() == pytest.approx(measure(real).mean(), abs=allowance(0.5, 10_000, 3_000))


def test_two_bands_get_a_mixture():
    rng = np.random.default_rng(5)
    theta = rng.uniform(0, 4, 8_000)
    model = ny.NeuralLikelihood().fit(theta, rng.normal(theta + rng.choice([0, 2], 8_000), 0.2))
    assert model.log_ratio([0.5, 1.5, 2.5], [2.5]) == pytest.approx([1.38, -9, 1.38], abs=0.3, rel=0.45)
    assert model.estimate([2.5, 0.5]).ambiguous.tolist() == [True, False]


def test_thirty_two_parameters():
    rng = np.random.default_rng(6)
    theta = rng.uniform(-3, 3, (6_200, 32))
    x = rng.normal(theta, 0.3)
    estimate = ny.NeuralLikelihood(components=1, max_steps=400).fit(theta[200:], x[200:]).estimate(x[:200])
    assert np.std(estimate.value - x[:200].clip(-3, 3)) < 0.06
    assert np.median(estimate.error) == pytest.approx(0.3, rel=0.1)


@pytest.mark.every_choice
def test_fit_takes_it_for_many_modes_and_finds_the_global_maximum():
    def simulate(theta, rng):
        return rng.normal(theta[:, :1] * np.sin(theta[:, 1:] * [1, 1.3, 1.9, 2.2]), 0.2)

    space, rng = ny.Space(amplitude=(1, 2), frequency=(1, 12)), np.random.default_rng(7)
    analysis = ny.fit(simulator=simulate, space=space, n=8_000)
    assert "NeuralLikelihood" in repr(analysis) and analysis.sizes["train"] > 0.42 * 6_800 + 350
    model, x = analysis.model, simulate(space.sample(200, rng), rng)
    on_grid = model.score(space.at(lattice(200, 2) / 199)[None], x[:, None]).max(axis=1)
    assert np.mean(model.best_fit(x, space.lower, space.upper)[1] > on_grid - 0.3) > 0.98
    # At the truth an exact likelihood ratio has a mean of about 2, and errors of the model add to it.
    theta = space.sample(2_000, rng)
    assert analysis.belt.statistic(theta, simulate(theta, rng)).mean() < 2.6


@pytest.mark.every_choice
def test_the_ansatz_stays_where_it_does_as_well():
    assert repr(ny.fit(*problems.voltmeter().sample(20_000)).model) == "GaussianAnsatz()"


def test_the_profile_is_that_of_a_scan():
    problem, rng = problems.polar(), np.random.default_rng(8)
    model = ny.NeuralLikelihood(components=1, max_steps=600).fit(*problem.sample(6_000))
    belt = ny.calibrate(
        ny.likelihood_ratio(model), *problem.sample(600, 1), space=problem.space, interest="a"
    )
    theta, x = problem.sample(300, 2)
    a = (theta[:, :1] + 0.3 * rng.normal(size=(300, 1))).clip(-4, 4)
    scan = np.stack(np.broadcast_arrays(a, np.linspace(-4, 4, 400)), axis=-1)
    right = ny.likelihood_ratio(model, problem.space)(scan, x[:, None]).min(axis=1)
    assert np.quantile(np.abs(belt.statistic(a, x) - right) / (1 + right), 0.95) < 0.05


@pytest.mark.parametrize("name", ["slcp", "sir", "oscillation", "spectrum", "galaxy"])
def test_the_hard_problems_likelihoods_are_those_of_their_simulators(name):
    """At the truth the slope has mean zero, and the curvature for its variance."""
    problem, n = getattr(problems, name)(), 4_000
    theta = problem.space.at(np.full(len(problem.space), 0.27))
    x, step = (
        problem(np.tile(theta, (n, 1)), np.random.default_rng(9)).reshape(n, 1, -1),
        np.diag(1e-4 * np.abs(theta)),
    )
    up, here, down = (problem.log_likelihood(theta + sign * step, x) for sign in (1, 0, -1))
    slope = (up - down) / 2
    assert (np.abs(slope.mean(axis=0)) < 4 * slope.std(axis=0) / np.sqrt(n)).all()
    assert slope.var(axis=0) == pytest.approx((2 * here - up - down).mean(axis=0), rel=0.15)
