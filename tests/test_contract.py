"""One contract for every model with every statistic, and for users' own predictors."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import neyman as ny
from neyman import problems
from neyman.problems import brute_force

PROBLEM = problems.gaussian()
PAIRS, TOYS = 2**14, 1_000


def sampler(x, samples, rng):
    return rng.normal(0.8 * x[:, None], 0.8**0.5, (len(x), samples, 1))


MODELS = {
    "likelihood": ny.NeuralLikelihood,
    "ansatz": ny.GaussianAnsatz,
    "mixture": ny.MixturePosterior,
    "odds": ny.RatioClassifier,
    "sklearn odds": lambda: ny.RatioClassifier(QuadraticDiscriminantAnalysis()),
    "regression": ny.Regression,
    "sklearn regression": lambda: ny.Regression(LinearRegression()),
    "sampled": lambda: ny.SampledPosterior(sampler, samples=100),
}


def under_the_prior(n, seed=0):
    rng = np.random.default_rng(seed)
    theta = rng.normal(0, 2, (n, 1))
    return theta, rng.normal(theta)


@cache
def fitted(name):
    return MODELS[name]().fit(*under_the_prior(10_000))


def assert_covers(statistic):
    """Coverage is over 0.88 on the bounds. Inside, it is 0.9 within 0.017, and within 0.008 on average.

    The tolerances are binomial errors of the pairs that set each value: the twelfth of them within one
    resolution of a bound, twice as many around a θ inside, and all those together. The pairs are
    quasi-random, so they scatter less than that. The toys are quantiles of the noise, exact to 1 / TOYS.
    On a bound, a statistic whose estimate stops there has ties, which add coverage.
    """
    unit = stats.qmc.Sobol(2, rng=1).random(PAIRS)
    theta = 12 * unit[:, :1] - 6
    belt = ny.calibrate(statistic, theta, stats.norm(theta).ppf(unit[:, 1:]), space=PROBLEM.space)
    noise = stats.norm.ppf((np.arange(TOYS)[:, None] + 0.5) / TOYS)
    found = brute_force(belt, lambda theta, rng: theta + noise, [-6, 6, -4, -2, 0, 2, 4], n=TOYS)
    bound, inside, mean = np.sqrt(0.9 * 0.1 / (PAIRS * np.array([1 / 12, 1 / 6, 5 / 6])) + TOYS**-2)
    assert found[:2].min() > 0.9 - 2.5 * bound
    assert found[2:] == pytest.approx(0.9, abs=3 * inside)
    assert found[2:].mean() == pytest.approx(0.9, abs=3 * mean)
    return belt


@pytest.mark.parametrize("statistic", [ny.likelihood_ratio, ny.waldo, ny.bayes_factor, ny.posterior_density])
@pytest.mark.parametrize("name", MODELS)
def test_every_pair_covers_or_is_refused_by_name(name, statistic, tmp_path):
    model = fitted(name)
    if ("regression" in name or name == "sampled") and statistic is not ny.waldo:
        with pytest.raises(ValueError, match=f"{statistic.__name__}.*{type(model).__name__}"):
            statistic(model)
        return
    belt, (theta, x) = assert_covers(statistic(model)), PROBLEM.sample(200, 2)
    regions = belt.region(x)
    inside = [any(p.lower <= value <= p.upper for p in regions[i]) for i, value in enumerate(theta)]
    assert np.mean(inside == belt.covers(theta, x)) >= 0.995
    assert regions.size.mean() < 2 * stats.norm.ppf(0.95)  # which the bounds can only shorten
    if name != "sampled":
        grid = statistic(model)(theta[None, :4], x[:4, None])
        np.testing.assert_allclose(
            np.diagonal(grid), statistic(model)(theta[:4], x[:4]), rtol=1e-4, atol=1e-4
        )
        assert statistic(model)([3.0], [0.0]) > statistic(model)([0.0], [0.0])
    ny.save(belt, tmp_path / "belt")
    loaded = ny.load(tmp_path / "belt", *[sampler] * (name == "sampled"))
    np.testing.assert_allclose(loaded.pvalue(theta, x), belt.pvalue(theta, x), rtol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_estimates(name):
    estimate = fitted(name).estimate([-2, np.nan, 2, 1e3])
    shrink = 1 if name in ("ansatz", "likelihood") or "odds" in name else 0.8  # a likelihood, or a posterior
    # About 1,200 pairs lie in a unit of θ around ±2, and a sampled posterior has 100 draws.
    value, width = (0.3, 0.25) if name == "sampled" else (4 / np.sqrt(1_200),) * 2
    np.testing.assert_allclose(estimate.value[[0, 2], 0], [-2 * shrink, 2 * shrink], atol=value)
    np.testing.assert_allclose(estimate.error[[0, 2], 0], shrink**0.5, rtol=width)
    assert estimate.unusable.tolist() == [False, True, False, False]
    assert estimate.unusual.tolist() == [False, False, False, True]
    assert np.isnan(fitted(name).estimate([np.nan]).value).all()


@pytest.mark.parametrize("library", ["forest", "boosting", "pipeline", "xgboost", "lightgbm"])
def test_users_regressors_in_tiny_units_are_stored(library, tmp_path):
    regressor = {
        "forest": lambda: RandomForestRegressor(15, min_samples_leaf=30),
        "boosting": lambda: HistGradientBoostingRegressor(max_iter=40),
        "pipeline": lambda: make_pipeline(StandardScaler(), LinearRegression()),
        "xgboost": lambda: pytest.importorskip("xgboost").XGBRegressor(n_estimators=30, max_depth=3),
        "lightgbm": lambda: pytest.importorskip("lightgbm").LGBMRegressor(n_estimators=40, verbose=-1),
    }[library]()
    theta, x = under_the_prior(5_000)
    unit = 1 if library == "pipeline" else 1e-20
    model = ny.Regression(regressor).fit(theta * unit, pd.DataFrame({"v": x[:, 0] * unit}))
    ny.save(model, tmp_path / "model")
    estimate = ny.load(tmp_path / "model").estimate(np.linspace(-2, 2, 41) * unit)
    assert np.mean((estimate.value[:, 0] / unit - np.linspace(-1.6, 1.6, 41)) ** 2) < 0.2**2
    assert estimate.error.mean() / unit == pytest.approx(0.8**0.5, rel=0.1)


def test_the_covariance_is_full_and_held_out():
    rng = np.random.default_rng(0)
    x, covariance = rng.normal(size=(6_000, 1)), np.array([[1, -0.8], [-0.8, 1]]) * 1e-6
    theta = rng.multivariate_normal([0, 0], covariance, len(x))
    model = ny.Regression(RandomForestRegressor(10)).fit(theta, x)  # it all but memorises its own rows
    found = model.estimate(x[:200]).covariance.mean(axis=0)
    assert found[0, 0] > 1e-6
    assert found[0, 1] / found[0, 0] == pytest.approx(-0.8, abs=0.1)


def test_a_fitted_regressor_or_function_is_kept_as_it_is():
    regressor = LinearRegression().fit(*under_the_prior(5_000, 4)[::-1])
    model = ny.Regression(regressor).fit(*under_the_prior(3_000))
    np.testing.assert_allclose(model.estimate([1.0]).value, regressor.predict([[1.0]]))
    assert_covers(ny.waldo(ny.Regression(lambda x: 0.8 * x), variance=False))
    with pytest.raises(ValueError, match="not fitted"):
        ny.waldo(ny.Regression(regressor))


def test_fit_takes_a_model_and_a_statistic():
    model = ny.MixturePosterior()
    analysis = ny.fit(*PROBLEM.sample(3_000), model=model, statistic=ny.waldo)
    assert "waldo(MixturePosterior)" in repr(analysis)
    assert model.training is None
    assert ny.fit(*PROBLEM.sample(3_000), model=fitted("regression")).sizes["train"] == 0


@pytest.mark.parametrize("rival", [ny.prediction_sets, ny.credible_regions])
def test_the_uncalibrated_rivals_fail_where_the_prior_is_thin(rival):
    sets = rival(fitted("mixture"), PROBLEM.space)
    np.testing.assert_allclose(sets.region([1.0]).upper, 0.8 + stats.norm.ppf(0.95) * 0.8**0.5, atol=0.12)
    theta, x = PROBLEM.sample(2_000)
    result = ny.coverage(theta, sets.covers(theta, x))
    assert result.verdict == "fail"
    assert abs(result.worst.theta[0]) > 3


@pytest.mark.filterwarnings("ignore")
def test_a_posterior_from_sbi_and_a_torch_network(tmp_path, monkeypatch):
    torch, inference = pytest.importorskip("torch"), pytest.importorskip("sbi.inference")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    prior = torch.distributions.MultivariateNormal(torch.zeros(1), 4 * torch.eye(1))
    trainer = inference.NPE(prior, density_estimator="mdn", show_progress_bars=False)
    trainer.append_simulations(*(torch.tensor(a, dtype=torch.float32) for a in under_the_prior(3_000)))
    posterior = trainer.build_posterior(trainer.train(max_num_epochs=10))
    model = ny.SampledPosterior(posterior, samples=100)
    belt = assert_covers(ny.waldo(model))
    assert_covers(ny.posterior_density(model))
    ny.save(belt, "belt")
    assert ny.load("belt", posterior).region(torch.zeros(1, 1)).size == belt.region([0.0]).size

    network = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout())
    estimate = ny.Regression(network).fit(*under_the_prior(1_000)).estimate([2.0])
    assert estimate.value[0, 0] == pytest.approx(network[0](torch.tensor([2.0])).item())
    assert network.training
