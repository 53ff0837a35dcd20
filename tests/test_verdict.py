"""Claims only where there is evidence, and a verdict that finds what is wrong."""

import numpy as np
import pandas as pd
import pytest
from helpers import allowance, distance, voltmeter_analysis

import neyman as ny
from neyman import problems
from neyman.belt.gaps import Gaps
from neyman.problems import brute_force

SQUARE = ny.Space(a=(0, 10), b=(0, 10))


def test_nothing_is_claimed_in_a_gap():
    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 4, 6_000)
    theta += 6 * (theta > 2)
    analysis = ny.fit(theta, rng.normal(theta), statistic=distance, space=ny.Space(mu=(0, 10)))
    assert np.isnan(analysis.pvalue([1, 5, 9], [1, 5, 9])).tolist() == [False, True, False]
    regions = analysis.region([-1, 1.5, 5])
    assert regions.at_gap.tolist() == [False, True, True] and regions.empty.tolist() == [False, False, True]
    assert regions.upper[1, 0] == pytest.approx(2, abs=0.01)
    limit = analysis.upper_limit([2.0])
    assert limit.is_bound[0] and limit.value[0] == pytest.approx(8, abs=0.01)
    assert "no pair lies: mu between 2 and 8" in analysis.verdict().replace("1.999", "2").replace(
        "8.001", "8"
    )


def test_the_empty_half_of_a_triangular_scan_is_outside():
    rng = np.random.default_rng(0)
    theta = np.sort(rng.uniform(0, 10, (8_000, 2)), axis=1)
    analysis = ny.fit(theta, rng.normal(theta, 0.3), statistic=distance, space=SQUARE)
    at = [[2, 7], [7, 2], [5, 5.2], [6, 4.5]]
    assert np.isnan(analysis.pvalue(at, at)).tolist() == [False, True, False, True]
    assert analysis.region([[2, 7], [5, 4.6]]).at_gap.tolist() == [False, True]
    assert "of the plane of a and b" in analysis.verdict()


@pytest.mark.parametrize("n", [300, 3_000, 100_000])
def test_thin_tails_and_grids_are_no_gaps(n):
    rng = np.random.default_rng(n)
    samples = {
        "even": rng.uniform(0, 10, (n, 2)),
        "falling": -10 / 3 * np.log1p(rng.random((n, 2)) * np.expm1(-3)),
        "grid": rng.integers(0, 6, (n, 2)) * 2.0,
        "uneven grid": rng.choice([0, 0.5, 1, 2, 4, 7, 10], (n, 2)),
        "design points": rng.uniform(0, 10, (60, 2))[rng.integers(60, size=n)],
    }
    found = {name: Gaps.of(theta, SQUARE) for name, theta in samples.items() if (name, n) != ("falling", 300)}
    assert {name: str(gaps) for name, gaps in found.items() if gaps} == {}
    triangle = Gaps.of(np.sort(samples["grid"], axis=1), SQUARE)
    assert triangle.hold(np.array([[8.0, 3], [3, 8], [5, 5.5]])).tolist() == [True, False, False]


@pytest.mark.every_choice
def test_sets_cover_between_mass_points():
    rng = np.random.default_rng(0)
    mass = rng.choice(np.arange(169.5, 176), 12_000)
    analysis = ny.fit(mass, rng.normal(mass, 0.15))
    found = brute_force(
        analysis, lambda m, rng: rng.normal(m, 0.15), np.arange(169.6, 175.5, 0.7), 0.95, n=2_000
    )
    assert found.min() > 0.93
    assert analysis.region([172.7], 0.95).size[0] == pytest.approx(0.588, rel=0.1)
    assert analysis.trusted and "nodes that a second fit left out" in analysis.verdict()


def test_a_model_that_learns_the_nodes_is_not_trusted():
    rng = np.random.default_rng(0)
    mass = rng.choice(np.arange(5.0), 4_000)
    analysis = ny.fit(
        mass, rng.normal(mass + np.cos(np.pi * mass), 0.05), model=ny.GaussianAnsatz(max_steps=600)
    )
    assert not analysis.trusted and "when nodes were left out" in analysis.verdict()


def test_no_pair_checks_itself(monkeypatch):
    from neyman.null.learned import LearnedNull

    original, overlaps = LearnedNull._pvalue, []

    def spy(null, theta, *rest):
        overlaps.append((len(theta), np.isin(theta[:, 0], null.pairs.theta[:, 0]).sum()))
        return original(null, theta, *rest)

    monkeypatch.setattr(LearnedNull, "_pvalue", spy)
    analysis = ny.fit(*problems.gaussian().sample(1_500), statistic=distance)
    assert overlaps == [(500, 0)] * 3
    assert analysis.sizes == {"train": 0, "calibrate": 1_500, "check": 1_500}


def test_the_search_finds_a_corner_that_the_pairs_miss():
    def simulate(theta, rng):
        calls.append(len(theta))
        return rng.normal(theta, 1 + 2 * (theta == 10).all(axis=1, keepdims=True) * (sum(calls) > late))

    late, calls = np.inf, []
    assert ny.fit(simulator=simulate, space=SQUARE, n=10_000, statistic=distance).trusted
    assert 10_000 <= sum(calls) < 11_000  # some more test the simulator's seeding
    late, calls = sum(calls) - 1_000, []  # the noise grows only for the search's own draws
    verdict = ny.fit(simulator=simulate, space=SQUARE, n=10_000, statistic=distance).verdict()
    assert verdict.startswith("DO NOT TRUST") and "a = 10 and b = 10" in verdict


def test_sound_fits_are_trusted():
    fits = [ny.fit(*problems.gaussian().sample(4_500, seed), statistic=distance) for seed in range(20)]
    assert sum(fit.trusted for fit in fits) >= 18


def test_the_verdict_says_what_it_vouches_for():
    verdict = voltmeter_analysis().verdict()
    for words in (
        "68.27%, 90% and 95%",
        "Space(voltage=(-5, 5))",
        "a shortfall of 0.02",
        "Upper limits at 95% were",
    ):
        assert words in verdict
    assert "loses information" not in verdict and "over-cover" not in verdict and "given=" not in verdict


def test_over_coverage_and_lost_information_are_reported():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline

    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 1, 4_000)
    assert (
        "since the data are discrete"
        in ny.fit(theta, rng.binomial(2, theta), statistic=lambda t, x: distance(2 * t, x)).verdict()
    )
    one_eyed = make_pipeline(make_column_transformer(("passthrough", [0])), LinearRegression())
    analysis = ny.fit(theta, rng.normal(theta[:, None], [0.1, 0.05]), model=ny.Regression(one_eyed))
    assert "The model loses information" in analysis.verdict()


def test_poor_coverage_along_a_feature_is_named():
    rng = np.random.default_rng(0)
    theta, magnitude = rng.uniform(0, 30, 6_000), rng.uniform(18, 23, 6_000)
    band = np.where(rng.random(6_000) < 0.1, np.nan, 0.0) + rng.normal(size=6_000)
    noise = np.exp((magnitude - 20.5) / 3) * np.where(np.isnan(band), 2, 1)
    x = pd.DataFrame({"reading": rng.normal(theta, noise), "magnitude": magnitude, "band": band})
    analysis = ny.fit(theta, x, statistic=lambda t, x: (x[..., 0] - t[..., 0]) ** 2)
    for words in ("where magnitude is in [2", "where band is missing", "given="):
        assert words in analysis.verdict()
    along = analysis.coverage(0.6827, along="magnitude")
    assert along.names == ("magnitude",) and not along.ok and along.worst.theta[0] > 21
    assert analysis.trusted
    with pytest.raises(ValueError, match="no column 'colour'"):
        analysis.coverage(along="colour")


def test_error_bars_hold_the_truth_at_every_value():
    """The curvature of a heavy tail's peak is too sharp, and the tail grows with θ."""

    def simulate(theta, rng):
        return theta + rng.normal(size=theta.shape) * np.where(
            rng.random(theta.shape) < 0.2 + theta / 300, 4, 1
        )

    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 100, (20_000, 1))
    analysis = ny.fit(theta, simulate(theta, rng), space=ny.Space(pt=(0, 100)))
    for value in (10.0, 50.0, 90.0):
        x = simulate(np.full((4_000, 1), value), rng)
        estimate = analysis.estimate(x)
        held = np.mean(np.abs(estimate.value - value) < estimate.error)
        assert held == pytest.approx(0.6827, abs=allowance(0.6827, 4_000, 1_000))
    np.testing.assert_allclose(estimate.resolution, analysis.model.estimate(x).error)
    assert np.mean(np.abs(estimate.value - value) < estimate.resolution) < 0.62
    assert analysis.estimate([-3.0, 50.0]).to_frame()["flags"].tolist() == ["outside", ""]
