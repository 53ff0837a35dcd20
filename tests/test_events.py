"""Observations that each hold many independent events."""

import numpy as np
import pytest
from helpers import allowance, voltmeter_analysis

import neyman as ny


def test_events_that_each_say_little():
    def event(theta, rng):
        return rng.normal(theta, 6)

    single = ny.fit(simulator=event, space=ny.Space(m=(0, 6)), n=20_000)
    pooled, exact = single.for_events(event, events=400, n=800), 0.3
    for value in 1.2, 4.5:
        runs = np.random.default_rng(0).normal(value, 6, (100, 400, 1))
        estimate = pooled.estimate(list(runs))
        assert np.mean(estimate.value - runs.mean(axis=1)) == pytest.approx(0, abs=0.3 * exact)
        assert estimate.error.mean() == pytest.approx(exact, rel=0.15)


def test_the_weighted_mean_is_that_of_the_events_estimates():
    single, rng = voltmeter_analysis(), np.random.default_rng(1)
    pooled = single.for_events(lambda theta, rng: rng.normal(theta), 5, n=500, estimator="weighted_mean")
    each = single.estimate(run := rng.normal(1, 1, (5, 1)))
    assert pooled.estimate([run]).value == pytest.approx(np.average(each.value, weights=each.resolution**-2))


def test_ten_parameters_and_a_hundred_thousand_events():
    rng = np.random.default_rng(2)
    theta = rng.uniform(-2, 2, (8_000, 10))
    single = ny.NeuralLikelihood(components=1, max_steps=500).fit(theta, rng.normal(theta))
    model = ny.IndependentEvents(single).fit(theta[:60], list(rng.normal(theta[:60, None], 1, (60, 30, 10))))
    runs = [rng.normal(0.5, 1, (size, 10)) for size in (20, 100_000)]
    estimate = model.estimate(runs)
    np.testing.assert_allclose(estimate.value, [run.mean(axis=0) for run in runs], atol=0.1)
    np.testing.assert_allclose(estimate.error.mean(axis=1), [20**-0.5, 100_000**-0.5], rtol=0.15)


def test_a_statistic_of_ones_own_takes_ragged_events(tmp_path):
    def statistic(theta, x):
        return len(x) * (x.mean() - theta[..., 0]) ** 2

    def runs(theta, rng):
        return [rng.normal(value, 1, (1 + rng.poisson(10), 1)) for value in theta[:, 0]]

    ny.save(ny.calibrate(statistic, simulator=runs, space=ny.Space(mu=(0, 5)), n=4_000), tmp_path / "belt")
    belt = ny.load(tmp_path / "belt", statistic)
    regions = belt.region([np.full((4, 1), 2.0), np.full((16, 1), 3.0), np.ones((500, 1))])
    assert regions.size == pytest.approx([3.29 / 2, 3.29 / 4, np.nan], rel=0.08, nan_ok=True)
    covered = belt.covers(2.0, runs(np.full((2_000, 1), 2.0), np.random.default_rng(3)))
    assert covered.mean() == pytest.approx(0.9, abs=allowance(0.9, 2_000, 2_000))
