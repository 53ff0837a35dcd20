"""Coverage by brute force at fixed θ, the bounds included, and regions against exact answers."""

import math
from functools import cache

import numpy as np
import pytest
from helpers import across, allowance, bounded, distance
from scipy import stats
from scipy.special import xlogy
from sklearn.ensemble import HistGradientBoostingRegressor

import neyman as ny
from neyman import problems
from neyman.numerics.samples import at_most
from neyman.problems import brute_force

LEVELS = np.array([0.68, 0.9, 0.95])


@cache
def gaussian_belt(d=1):
    problem = problems.gaussian(-6, 6, d)
    return ny.calibrate(distance, *problem.sample(20_000), space=problem.space)


def test_waldo_under_a_wrong_prior_covers_at_every_level():
    problem = problems.gaussian()
    belt = ny.calibrate(lambda t, x: (0.8 * x - t) ** 2 / 0.8, *problem.sample(20_000), space=problem.space)
    found = brute_force(belt, problem, across(problem.space, 13), LEVELS, n=20_000)
    assert (np.abs(found - LEVELS) < allowance(LEVELS, 20_000, 5_000)).all()


@pytest.mark.parametrize("name", ["skewed", "heavy_tailed", "two_branches", "varying_resolution"])
def test_a_bounded_likelihood_ratio_covers_on_the_bounds(name):
    problem = getattr(problems, name)()
    belt = ny.calibrate(problem.likelihood_ratio, simulator=problem, space=problem.space, n=30_000)
    theta = problem.space.lower + problem.space.width * np.array([[0, 0.03, 0.07, 0.5, 0.93, 0.97, 1]]).T
    assert np.abs(brute_force(belt, problem, theta, n=10_000) - 0.9).max() < allowance(0.9, 10_000, 2_500)


@pytest.mark.parametrize("width", [150, 600])
def test_a_sharp_likelihood_with_heavy_tails_covers_on_the_bounds(width):
    def simulate(theta, rng):
        return theta + rng.standard_t(3, theta.shape)

    def ratio(theta, x):
        return 4 * (np.log1p(distance(theta, x) / 3) - np.log1p(distance(x.clip(0, width), x) / 3))

    space = ny.Space(mu=(0, width))
    theta = space.sample(20_000, rng := np.random.default_rng(0))
    belt = ny.calibrate(ratio, theta, simulate(theta, rng), space=space)
    assert belt.null.edges.resolution == pytest.approx(1.5**0.5, rel=0.4)  # from Fisher's information
    near = 20_000 * 2.5 / width  # pairs within 2σ of a bound
    assert brute_force(belt, simulate, [0, 0.1, 1, width]).min() > 0.9 - allowance(0.9, 10_000, near)


def test_two_dimensions_with_corners():
    problem = problems.gaussian(-5, 5, 2)
    belt = ny.calibrate(bounded(-5, 5), *problem.sample(30_000), space=problem.space)
    found = brute_force(belt, problem, across(problem.space, 4)).reshape(4, 4)
    assert np.abs(found[1:3, 1:3] - 0.9).max() < allowance(0.9, 10_000, 10_000)
    assert 0.9 - allowance(0.9, 10_000, 10_000) < found.min() <= found.max() < 0.96  # corners get a margin


@pytest.mark.parametrize("change", [np.exp, np.log, lambda t: 1e-20 * t, lambda t: -1 / (1 + t), np.ceil])
def test_any_rising_function_of_a_statistic_covers(change):
    problem = problems.gaussian()
    belt = ny.calibrate(
        lambda t, x: change(distance(t, 0.9 * x)), *problem.sample(20_000), space=problem.space
    )
    found = brute_force(belt, problem, across(problem.space, 7))
    assert found.min() > 0.9 - allowance(0.9, 10_000, 3_000)
    assert found.max() < (0.97 if change is np.ceil else 0.9 + allowance(0.9, 10_000, 3_000))


@pytest.mark.parametrize(
    ("problem", "chance", "outcomes"),
    [
        (problems.counting(), lambda k, mu: stats.poisson.pmf(k, mu + 3), 60),
        (problems.binomial(), lambda k, p: stats.binom.pmf(k, 20, p), 21),
    ],
)
def test_counts_cover_exactly(problem, chance, outcomes):
    belt = ny.calibrate(problem.likelihood_ratio, *problem.sample(60_000), space=problem.space)
    theta, k = across(problem.space, 201), np.arange(outcomes)
    accepted = belt.covers(np.repeat(theta, outcomes), np.tile(k, len(theta))).reshape(len(theta), -1)
    chances, t = chance(k, theta), problem.likelihood_ratio(theta[:, None], k[None, :, None] + 0.0)
    exact = (chances[:, None] * (t[:, None] >= t[:, :, None] - 1e-9)).sum(axis=2) > 0.1
    found = (chances * accepted).sum(axis=1)
    assert found.min() >= 0.885
    assert found.mean() == pytest.approx((chances * exact).sum(axis=1).mean(), abs=0.015)
    regions = belt.region(k)
    inside = [[any(p.lower <= value <= p.upper for p in regions[i]) for i in k] for value in theta[1:-1:7]]
    assert np.mean(inside == accepted[1:-1:7]) > 0.998


def test_counts_over_a_known_continuous_background_cover_exactly():
    def statistic(theta, x, given):
        mean, best = theta + given, np.maximum(x, given)
        return 2 * (mean - best + x * np.log(best / mean))

    rng = np.random.default_rng(0)
    mu, background = rng.uniform(0, 10, 100_000), rng.uniform(0.5, 4, 100_000)
    belt = ny.calibrate(
        statistic, mu, rng.poisson(mu + background), given=background, space=ny.Space(mu=(0, 10))
    )
    theta, k = np.linspace(0, 10, 101)[:, None], np.arange(40)
    for value in (0.7, 2.0, 3.3):
        accepted = belt.covers(np.repeat(theta, 40), np.tile(k, 101), given=value).reshape(101, 40)
        found = (stats.poisson.pmf(k, theta + value) * accepted).sum(axis=1)
        assert found.min() > 0.885
        assert found.mean() < 0.95
    assert belt.region([3], given=3.0).upper[0, 0] == pytest.approx(4.42, abs=0.4)  # Feldman and Cousins


def test_sharp_counts_cover_beside_counts_that_recur():
    def simulate(theta, rng):
        return rng.poisson(10**theta)

    def ratio(theta, x):
        return 2 * (10**theta - x + xlogy(x, x / 10**theta)).sum(axis=-1)

    belt = ny.calibrate(ratio, simulator=simulate, space=ny.Space(a=(-1, 4), b=(-1, 4)), n=20_000)
    assert belt.null.discrete
    found = brute_force(belt, simulate, [[0.3, 0.2], [3.7, 3.7], [3.9, 3.51]], n=4_000)
    assert found.min() > 0.9 - allowance(0.9, 4_000, 4_000)
    x = [[3_162, 3_162]]
    radius = np.sqrt(stats.chi2.ppf(0.9, 2) / 3_162) / np.log(10)
    assert belt.region(x).upper[0] - np.log10(3_162) == pytest.approx([radius] * 2, rel=0.1)


def test_a_corner_that_no_pair_reaches_gets_wider_sets():
    """The statistic is 2σ off in that corner, as a network that extrapolates may be."""

    def biased(theta, x):
        return distance(theta + 2 * np.exp(-distance(theta, 10) / 8)[..., None] / 3**0.5, x)

    rng = np.random.default_rng(0)
    theta = stats.truncexpon(3, scale=10 / 3).rvs((20_000, 3), random_state=rng)
    belt = ny.calibrate(biased, theta, rng.normal(theta), space=ny.Space(a=(0, 10), b=(0, 10), c=(0, 10)))
    corner, crowded = brute_force(belt, lambda t, rng: rng.normal(t), [[10, 10, 10], [2, 2, 2]])
    assert belt.null.unreached().tolist() == [10, 10, 10] and gaussian_belt(3).null.unreached() is None
    assert corner > 0.88  # a χ² cut covers 0.56
    assert crowded == pytest.approx(0.9, abs=allowance(0.9, 10_000, 5_000))


def test_an_atom_inside_continuous_data():
    def censored(theta, rng):
        return rng.normal(theta).clip(0)

    belt = ny.calibrate(distance, simulator=censored, space=ny.Space(mu=(0, 5)), n=40_000)
    assert brute_force(belt, censored, np.linspace(0, 2.5, 26)).min() > 0.9 - allowance(0.9, 10_000, 5_000)


def count_beside_noise(theta, rng):
    return np.column_stack([rng.poisson(theta + 1), rng.normal(size=len(theta))])


def nearly_of_the_count(theta, x):
    return (x[..., 0] - 1 - theta[..., 0]) ** 2 / (x[..., 0] + 1) + 0.03 * x[..., 1] ** 2


def test_steps_that_move_with_theta_are_followed(tmp_path):
    space, theta = ny.Space(mu=(0, 8)), np.linspace(0, 8, 41)
    belt = ny.calibrate(nearly_of_the_count, simulator=count_beside_noise, space=space, n=40_000)
    found = brute_force(belt, count_beside_noise, theta, LEVELS, n=10_000)
    margin = np.array([0.025, 0.012, 0.007])  # that of a fit with so much detail
    assert (np.abs(found - LEVELS - margin / 2) < allowance(LEVELS, 10_000, 3_000) + margin / 2).all()

    theta, x = ny.simulate(count_beside_noise, space, 2_000, seed=5)
    regions, covered = belt.region(x), belt.covers(theta, x)
    inside = [any(p.lower <= value <= p.upper for p in regions[i]) for i, value in enumerate(theta)]
    assert np.mean(inside == covered) > 0.997
    ny.save(belt, tmp_path / "belt")
    assert (ny.load(tmp_path / "belt", nearly_of_the_count).pvalue(theta, x) == belt.pvalue(theta, x)).all()


def test_thinning_sees_every_value_of_a_theta_that_cycles():
    for period in (2, 5, 10, 50):
        shares = np.bincount(at_most(1_000, 50_000) % period, minlength=period) / 1_000
        np.testing.assert_allclose(shares, 1 / period, rtol=0.1)


@pytest.mark.parametrize("points", [3, 7, 25])
def test_pairs_simulated_on_a_grid_cover_between_its_points(points):
    problem = problems.gaussian()
    theta = np.repeat(across(problem.space, points), 21_000 // points, axis=0)
    belt = ny.calibrate(distance, theta, problem(theta, np.random.default_rng(points)))
    found = brute_force(belt, problem, across(problem.space, 18))
    assert np.abs(found - 0.9).max() < allowance(0.9, 10_000, 3_000)


def test_nuisances_cover_at_every_value():
    def simulate(theta, rng):
        return rng.normal(theta[:, 0], theta[:, 1])

    space = ny.Space(mu=(-10, 10), sigma=(0.5, 2))
    belt = ny.calibrate(
        lambda t, x: (x[..., 0] - t[..., 0]) ** 2, simulator=simulate, space=space, n=40_000, interest="mu"
    )
    found = brute_force(belt, simulate, [[0, 2], [10, 2], [0, 1]])
    assert np.abs(found[:2] - 0.9).max() < allowance(0.9, 10_000, 3_000)
    assert found[2] > 0.99
    assert belt.region([0.0]).upper[0, 0] == pytest.approx(2 * 1.645, rel=0.06)


def test_a_users_statistic_is_profiled():
    problem = problems.gaussian(-6, 6, 2)

    def tilted(theta, x):
        a, b = np.moveaxis(x - theta, -1, 0)
        return a**2 + (b - a / 2) ** 2

    belt = ny.calibrate(tilted, *problem.sample(5_000), space=problem.space, interest=["theta0"])
    assert belt.statistic.evaluate(np.array([[1.0]]), np.array([[3.0, 0.5]])) == pytest.approx(4, abs=1e-4)


def test_coverage_holds_for_each_known_condition():
    rng = np.random.default_rng(0)
    theta, noise = rng.uniform(-10, 10, 40_000), rng.uniform(0.3, 3, 40_000)
    belt = ny.calibrate(distance, theta, rng.normal(theta, noise), given=noise)
    for value in (0.35, 1, 3):
        covered = belt.covers(0.0, rng.normal(0, value, 10_000), given=value)
        assert covered.mean() == pytest.approx(0.9, abs=allowance(0.9, 10_000, 3_000))
        assert belt.region([0.0], given=value).upper[0, 0] == pytest.approx(1.645 * value, rel=0.06)
    assert belt.region([0.0], given=30).unusable.all()
    with pytest.raises(ValueError, match="given="):
        belt.region([0.0])


def test_weights_shape_the_null():
    problem, rng = problems.gaussian(), np.random.default_rng(0)
    theta = problem.space.sample(60_000, rng)
    noise = rng.normal(0, 1.5, theta.shape)
    weights = stats.norm.pdf(noise) / stats.norm.pdf(noise, 0, 1.5) * np.exp(theta / 3)
    belt = ny.calibrate(distance, theta, theta + noise, weights=weights, space=problem.space)
    assert np.abs(brute_force(belt, problem, across(problem.space, 5)) - 0.9).max() < allowance(
        0.9, 10_000, 10_000
    )
    with pytest.raises(ValueError, match="sum must be positive"):
        ny.calibrate(distance, theta, theta + noise, weights=noise - 1)


def test_a_quantile_regressor_of_the_users():
    problem = problems.gaussian()
    regressor = HistGradientBoostingRegressor(
        loss="quantile", quantile=0.5, max_iter=60, max_depth=2, min_samples_leaf=2_000
    )
    belt = ny.calibrate(distance, *problem.sample(20_000), space=problem.space, regressor=regressor)
    found = brute_force(belt, problem, across(problem.space, 5), LEVELS)
    assert (np.abs(found - LEVELS) < allowance(LEVELS, 10_000, 2_000)).all()
    with pytest.raises(ValueError, match="levels="):
        belt.region([0.0], 0.999)


def test_a_quantile_regressor_does_not_under_cover_on_counts():
    problem, k = problems.counting(), np.arange(60)
    regressor = HistGradientBoostingRegressor(loss="quantile", quantile=0.5, max_iter=20, max_depth=2)
    belt = ny.calibrate(
        problem.likelihood_ratio, *problem.sample(20_000), space=problem.space, regressor=regressor
    )
    theta = across(problem.space, 101)
    accepted = belt.covers(np.repeat(theta, 60), np.tile(k, 101)).reshape(101, 60)
    assert (stats.poisson.pmf(k, theta + 3) * accepted).sum(axis=1).min() > 0.885


def test_a_narrow_band_where_the_model_is_wrong_is_patched():
    def simulate(theta, rng):
        return rng.normal(theta + 1.2 * (np.abs(theta[:, :1] - 41) < 0.7))

    space = ny.Space(a=(0, 100), b=(0, 100))
    belt = ny.calibrate(distance, *ny.simulate(simulate, space, 40_000), space=space)
    inside, beside = brute_force(belt, simulate, [[41, 50], [60, 50]])
    assert inside > 0.9 - allowance(0.9, 10_000, 560)  # a χ² cut covers 0.58
    assert beside == pytest.approx(0.9, abs=allowance(0.9, 10_000, 3_000))


def test_adaptive_simulation_goes_to_the_edge_of_the_observed_region():
    problem, drawn = problems.gaussian(-10, 10, 2), []

    def simulate(theta, rng):
        drawn.append(theta)
        return problem(theta, rng)

    belt = ny.calibrate(distance, simulator=simulate, space=problem.space, n=6_000, observed=[[3.0, 3.0]])
    assert np.mean(np.linalg.norm(np.concatenate(drawn) - 3, axis=1) < 4) > 0.5  # 0.13 if uniform
    assert belt.region([[3.0, 3.0]]).size[0] == pytest.approx(np.pi * stats.chi2.ppf(0.9, 2), rel=0.1)


def test_regions_nest_and_agree_with_the_tests():
    belt, (theta, x) = gaussian_belt(), problems.gaussian().sample(5_000, 3)
    sizes = []
    for level in (0.5, 0.9, 0.9973):
        regions = belt.region(x, level)
        inside = ((regions.lower <= theta) & (theta <= regions.upper))[:, 0]
        assert (inside == belt.covers(theta, x, level)).all()
        assert (inside == (distance(theta, x) <= belt.critical_value(theta, level))).all()
        sizes.append(regions.size)
    assert (np.diff(sizes, axis=0) >= 0).all()
    ends = belt.region([0.3])
    np.testing.assert_allclose(belt.pvalue([ends.lower[0], ends.upper[0]], [0.3]), 0.1, atol=1e-4)


def test_flags_and_unusable_rows_stay_in_place():
    regions = gaussian_belt().region([0, np.nan, 5.5, 1_000, np.inf])
    assert regions.to_frame()["flags"].tolist() == ["", "unusable", "at_edge", "empty unusual", "unusable"]
    assert np.isnan(regions.lower[[1, 3, 4]]).all()
    assert regions.pieces.tolist() == [1, 0, 1, 0, 0]
    assert len(gaussian_belt().region(np.empty(0))) == 0
    assert np.isnan(gaussian_belt().pvalue([0, 9], [0, 6])).tolist() == [False, True]


@pytest.mark.parametrize("d", [2, 3, 5])
def test_regions_are_the_exact_balls(d):
    belt, centre = gaussian_belt(d), np.linspace(-1, 1, d)
    regions, radius = belt.region(centre), np.sqrt(stats.chi2.ppf(0.9, d))
    np.testing.assert_allclose(regions.upper[0] - centre, radius, rtol=0.04)
    np.testing.assert_allclose(centre - regions.lower[0], radius, rtol=0.04)
    volume = np.pi ** (d / 2) / math.gamma(d / 2 + 1) * (regions.upper - centre).mean() ** d
    assert regions.size[0] == pytest.approx(volume, rel=0.012 * max(d, 3))
    corner = belt.region(np.full(d, 6.0))
    assert corner.at_edge[0]
    assert 0.97 < (2**d * corner.size[0] / volume) ** (1 / d) < 1.15  # a corner gets a margin


@pytest.mark.parametrize("d", [3, 4])
def test_a_small_region_is_found_where_the_null_has_long_tails(d):
    """Far from the region the p-value hardly falls, and its ripples must not lead the search astray."""
    space, rng = (
        ny.Space(**{f"t{i}": (0, 2_000 if i == 0 else 30) for i in range(d)}),
        np.random.default_rng(0),
    )
    theta = space.sample(4_000, rng)
    belt = ny.calibrate(distance, theta, theta + rng.standard_t(3, theta.shape), space=space)
    regions = belt.region(x := space.sample(10, rng))
    assert ((regions.lower <= x) & (x <= regions.upper)).all() and (regions.pieces == 1).all()


def test_many_narrow_pieces_are_all_found():
    def simulate(theta, rng):
        return rng.normal(np.sin(24 * theta), 0.02)

    space = ny.Space(phase=(0, 2 * np.pi))
    belt = ny.calibrate(lambda t, x: distance(np.sin(24 * t), x), simulator=simulate, space=space, n=5_000)
    assert belt.region([0.5]).pieces[0] == 48


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.region([0], 90), "use 0.9"),
        (lambda b: b.region([0], 0.9999), "at least 100,000 calibration pairs"),
        (lambda b: b.pvalue([0, 1], [0, 1, 2]), "lengths differ"),
        (lambda b: b.pvalue([9], [0]), "outside"),
        (lambda b: b.region(np.zeros((3, 2))), "2 columns"),
        (lambda b: ny.calibrate(distance, np.arange(50), np.arange(50)), "Too few pairs"),
        (lambda b: ny.calibrate(ny.GaussianAnsatz(), np.arange(500), np.arange(500)), "not a statistic"),
        (
            lambda b: ny.calibrate(lambda t, x: (x[:, 0] - t[:, 0]) ** 2, *problems.gaussian().sample(500)),
            "broadcast",
        ),
        (
            lambda b: ny.calibrate(distance, *problems.gaussian().sample(500), space=ny.Space(a=(-6, 60))),
            "Narrow",
        ),
    ],
)
def test_mistakes_name_their_remedy(call, message):
    with pytest.raises(ValueError, match=message):
        call(gaussian_belt())
