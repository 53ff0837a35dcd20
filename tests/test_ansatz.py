import gc
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import neyman as ny
from neyman import problems
from neyman.models import neural
from neyman.nets import training

GRID = np.linspace(-4, 4, 81)


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize(
    ("prior", "information", "unit", "offset"),
    [
        (stats.uniform(-5, 10), 1.064, 1, 0),
        (stats.norm(0, 2.5), 0.991, 1, 0),
        (stats.uniform(-5, 10), 1.064, 1e-20, 0),
        (stats.uniform(-5, 10), 1.064, 1e20, 0),
        (stats.uniform(-5, 10), 1.064, 1, 1e7),
    ],
)
def test_voltmeter_closes_for_any_prior_and_units(prior, information, unit, offset):
    rng = np.random.default_rng(1)
    theta = prior.rvs(150_000, random_state=rng)
    theta, x = theta * unit + offset, rng.normal(theta) * unit + offset
    model = ny.GaussianAnsatz().fit(theta[:100_000], x[:100_000])
    estimate = model.estimate(GRID * unit + offset)
    assert rms((estimate.value[:, 0] - offset) / unit - GRID) < 0.025
    assert rms(estimate.error / unit - 1) < 0.02
    assert model.information(theta[100_000:], x[100_000:]).value == pytest.approx(information, abs=0.02)


def test_log_ratio_is_normalised():
    model = ny.GaussianAnsatz().fit(*problems.voltmeter().sample(30_000))
    x = GRID + 0.8
    exact = stats.norm.logpdf(0.8) - np.log((stats.norm.cdf(5 - x) - stats.norm.cdf(-5 - x)) / 10)
    assert rms(model.log_ratio(GRID, x) - exact) < 0.05


def test_full_covariance():
    rng = np.random.default_rng(0)
    theta, covariance = rng.uniform(-5, 5, (30_000, 2)), np.array([[1, 0.4], [0.4, 0.3]])
    x = theta + rng.multivariate_normal([0, 0], covariance, len(theta))
    estimate = ny.GaussianAnsatz().fit(theta, x).estimate(rng.uniform(-3, 3, (200, 2)))
    np.testing.assert_allclose(estimate.covariance.mean(axis=0), covariance, rtol=0.1)


def test_a_sharp_likelihood_is_resolved():
    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 1, 20_000)
    estimate = ny.GaussianAnsatz().fit(theta, rng.normal(theta, 1e-4)).estimate(np.linspace(0.1, 0.9, 50))
    assert rms(estimate.value[:, 0] - np.linspace(0.1, 0.9, 50)) < 2e-5
    assert rms(estimate.error / 1e-4 - 1) < 0.1


def test_counts_over_seven_decades_keep_the_small_ones():
    rng = np.random.default_rng(0)
    theta = rng.uniform(-1, 6, 40_000)
    counts = np.array([3, 10, 100])
    estimate = ny.GaussianAnsatz().fit(theta, rng.poisson(10**theta)).estimate(counts)
    error = 1 / np.log(10) / np.sqrt(counts)
    assert (np.abs(estimate.value[:, 0] - np.log10(counts)) < 0.4 * error).all()
    np.testing.assert_allclose(estimate.error[:, 0], error, rtol=0.25)


def test_weights_that_depend_on_x_change_the_likelihood():
    theta, x = problems.voltmeter().sample(40_000)
    weights = np.exp(0.5 * (x - theta))  # shifts the noise by +0.5
    estimate = ny.GaussianAnsatz().fit(theta, x, weights=weights).estimate(GRID)
    assert np.mean(estimate.value[:, 0] - GRID) == pytest.approx(-0.5, abs=0.05)


@pytest.mark.parametrize("settings", [{"loss": "nwj"}, {"loss": "nwj-regularised"}, {"architecture": "talk"}])
def test_the_talks_options_learn_the_voltmeter(settings):
    problem = problems.voltmeter()
    model = ny.GaussianAnsatz(**settings).fit(*problem.sample(20_000))
    assert rms(model.estimate(GRID).value[:, 0] - GRID) < 0.2
    assert model.information(*problem.sample(10_000, 1)).value == pytest.approx(1.064, abs=0.04)
    assert len(model.history.step) > 3


def test_a_diverged_training_returns_no_model():
    model = ny.GaussianAnsatz(loss="nwj", learning_rate=1e3)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(*problems.voltmeter().sample(2_000))
    with pytest.raises(ValueError, match="not fitted"):
        model.estimate([0.0])


def test_text_and_gaps_are_modelled():
    rng = np.random.default_rng(0)
    theta, kind = rng.uniform(-5, 5, 30_000), rng.choice(["barrel", "endcap"], 30_000)
    second = np.where(rng.random(30_000) < 0.3, np.nan, rng.normal(theta))
    x = pd.DataFrame({"first": rng.normal(theta + 2 * (kind == "endcap")), "second": second, "kind": kind})
    new = pd.DataFrame(
        {"KIND": ["endcap", "barrel", "other"], "second": [np.nan, 0, 0], "first": [2.0, 0, 0]}
    )
    estimate = ny.GaussianAnsatz().fit(theta, x).estimate(new)
    np.testing.assert_allclose(estimate.value[:2, 0], 0, atol=0.15)
    np.testing.assert_allclose(estimate.error[:2, 0], [1, 0.5**0.5], rtol=0.1)
    assert estimate.unusual.tolist() == [False, False, True]


def test_a_new_number_of_rows_compiles_nothing():
    problem, compilations = problems.voltmeter(), []
    ny.GaussianAnsatz().fit(*problem.sample(1_000)).estimate([0.0])
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compilations.append(event))
    ny.GaussianAnsatz().fit(*problem.sample(3_777)).estimate(np.zeros(5_001))
    assert not [event for event in compilations if "backend_compile" in event]
    jax.jit(lambda x: x + 1)(np.zeros(3))
    assert [event for event in compilations if "backend_compile" in event]


def test_matrix_products_ask_an_accelerator_for_full_precision(monkeypatch):
    programs = []

    def spy(function):
        def run(*arguments):
            programs.append(function.lower(*arguments).as_text())
            return function(*arguments)

        return run

    for module, name in ((training, "_RUN_SMALL"), (neural, "_summarise")):
        monkeypatch.setattr(module, name, spy(getattr(module, name)))
    theta, x = problems.voltmeter().sample(300)
    ny.GaussianAnsatz(max_steps=1).fit(theta, x).estimate(x)
    for program in (programs[0], programs[-1]):
        assert program.count("precision = [HIGHEST, HIGHEST]") == program.count("stablehlo.dot_general") > 0


@pytest.mark.parametrize(
    "model", [ny.GaussianAnsatz(max_steps=200), ny.NeuralLikelihood(components=1, max_steps=200)]
)
def test_repeated_calls_keep_no_memory(model):
    problem = problems.voltmeter()

    def work(seed):
        theta, x = problem.sample(3_000 + seed, seed)
        analysis = ny.fit(theta, x, model=model, seed=seed)
        analysis.region(x[:100], 0.8 + seed / 100)
        analysis.upper_limit(x[:5])
        del analysis
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    work(0)
    tracemalloc.start()
    try:
        (first, arrays), *_, (last, later) = map(work, range(1, 4))
    finally:
        tracemalloc.stop()
    assert later == arrays
    assert last - first < 100_000  # bytes; one analysis holds several times as many


def test_a_few_pairs_of_many_columns_are_not_memorised():
    def pairs(n, rng):
        theta = rng.uniform(-5, 5, (n, 1))
        return theta, rng.normal(theta * np.eye(12)[0])

    rng = np.random.default_rng(0)
    model, (theta, x) = ny.GaussianAnsatz(members=5).fit(*pairs(550, rng)), pairs(2_000, rng)
    assert np.std(model.estimate(x).value - theta) < 1.15
