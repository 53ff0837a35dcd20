import numpy as np
import pandas as pd
import pytest
from scipy import stats

import neyman as ny
from neyman.data.results import Estimate
from neyman.models.model import Model, RatioModel


def estimate_of(names, value, error):
    flags = np.zeros((3, len(value)), dtype=bool)
    return Estimate(names, value, np.eye(len(names)) * error[:, None] ** 2, *flags)


def jets(n, rng):
    true = rng.uniform(500, 1000, n)
    return true, true * 0.9 * rng.normal(1, 0.05, n)


def test_response_and_resolution_find_the_scale_and_the_smearing():
    true, measured = jets(20_000, np.random.default_rng(0))
    scale = ny.response(true, measured, relative=True)
    smearing = ny.resolution(true, measured, relative=True)
    bias = ny.response(true, measured)
    assert (np.abs(scale.value - 0.9) < 4.5 * scale.error).all()
    assert (np.abs(smearing.value - 0.05) < 4.5 * smearing.error).all()
    assert (np.abs(bias.value + 0.1 * bias.centre) < 4.5 * bias.error).all()
    assert scale.error == pytest.approx(0.045 / np.sqrt(2_000), rel=4 / np.sqrt(2 * 2_000))


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("summary", [ny.response, ny.resolution])
def test_errors_match_the_scatter_with_weights_and_a_skewed_response(summary, relative):
    rng, bins = np.random.default_rng(1), 400
    label = np.repeat(np.arange(bins), 1_000)
    measured, weights = rng.gamma(4, size=len(label)), rng.uniform(size=len(label)) ** 2
    options = {"along": label, "bins": np.arange(bins + 1), "weights": weights, "relative": relative}
    result = summary(np.ones(len(label)), measured, **options)
    assert result.value.std() / result.error.mean() == pytest.approx(1, abs=4 / np.sqrt(2 * bins))


def test_weights_count_as_repeated_rows():
    rng = np.random.default_rng(2)
    (true, measured), repeats = jets(300, rng), rng.integers(0, 4, 300)
    weighted = ny.response(true, measured, bins=[500, 700, 1000], weights=repeats)
    repeated = ny.response(true.repeat(repeats), measured.repeat(repeats), bins=[500, 700, 1000])
    assert weighted.value == pytest.approx(repeated.value)


def test_bins_hold_their_last_edge_and_thin_ones_give_no_number():
    true = np.array([0.0] * 5 + [1.5] * 2 + [4.0] * 6 + [9.0])
    measured = true + np.arange(14)
    measured[8] = np.nan
    result = ny.response(true, measured, bins=[0, 1, 2, 3, 4])
    assert result.count == pytest.approx([5, 2, 0, 5])
    assert result.value == pytest.approx([2, np.nan, np.nan, 9.8], nan_ok=True)
    assert "1 rows with NaN" in repr(result)


def test_parameters_are_matched_by_name_and_binned_along_any_column():
    rng = np.random.default_rng(3)
    true = pd.DataFrame(rng.uniform(0, 1, (6_000, 3)), columns=["nuisance", "b", "a"])
    value = true[["a", "b"]].to_numpy() + rng.normal([0, 1], [1, 2], (6_000, 2))
    estimate = estimate_of(("a", "b"), value, np.ones((6_000, 2)))
    result = ny.pulls(true, estimate, parameter="b", along="nuisance", bins=3)
    assert (np.abs(result.mean.value - 1) < 4 * result.mean.error).all()
    assert (np.abs(result.width.value - 2) < 4 * result.width.error).all()
    assert (result.name, result.mean.along) == ("b", "nuisance")
    plain = ny.pulls(true["b"], value[:, 1], np.ones(6_000), along=true["nuisance"], bins=3)
    pd.testing.assert_frame_equal(plain.to_frame(), result.to_frame())


def test_a_gaussian_fit_takes_the_core_of_its_slice():
    rng = np.random.default_rng(4)
    true = rng.uniform(0, 3, 12_000)
    values = rng.normal(700 + 100 * np.floor(true), 35)
    values[::50] = 0
    fit = ny.gaussian_fit(values, along=true, between=(1, 2))
    assert abs(fit.mean - 800) < 4 * fit.mean_error
    assert abs(fit.width - 35) < 4 * fit.width_error
    assert ny.gaussian_fit(values, core=np.inf).width == pytest.approx(values.std())


def test_the_errors_of_a_gaussian_fit_match_its_scatter():
    rng = np.random.default_rng(5)
    fits = [ny.gaussian_fit(rng.normal(size=400), weights=rng.uniform(size=400)) for _ in range(50)]
    table = pd.concat(fit.to_frame() for fit in fits)
    for name in "mean", "width":
        assert table[name].std() / table[f"{name}_error"].mean() == pytest.approx(
            1, abs=3.5 / np.sqrt(2 * 50)
        )


LINE = np.linspace(-1, 1, 50)
BOTH = np.column_stack([LINE, LINE])


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ny.response(LINE, LINE, relative=True), "reaches zero"),
        (lambda: ny.response(LINE, LINE[1:]), "lengths differ"),
        (lambda: ny.response(LINE, BOTH), "2 columns"),
        (lambda: ny.response(BOTH, BOTH), "parameter="),
        (lambda: ny.response(LINE, LINE, bins=[1, 0]), "rising edges"),
        (lambda: ny.response(LINE, LINE, bins=[5, 6]), "No row falls"),
        (lambda: ny.response(LINE, LINE, along="eta"), "eta"),
        (lambda: ny.resolution(LINE, LINE * np.nan), "No row has finite"),
        (lambda: ny.resolution(LINE, LINE, weights=LINE), "Negative weights"),
        (lambda: ny.pulls(LINE, LINE), "error="),
        (lambda: ny.pulls(LINE, LINE, LINE), "must be positive"),
        (lambda: ny.gaussian_fit(LINE, along=LINE), "between="),
        (lambda: ny.gaussian_fit(LINE, along=LINE, between=(2, 3)), "widen the slice"),
        (lambda: ny.gaussian_fit(np.ones(50)), "one value"),
        (lambda: ny.power("belt", 0, LINE, LINE), "belt or an analysis"),
        (lambda: ny.SeedEnsemble(object()).fit(LINE, LINE), "model with a seed"),
        (lambda: ny.SeedEnsemble(ny.GaussianAnsatz(), 1).fit(LINE, LINE), "two or more"),
        (lambda: ny.SeedEnsemble(ny.GaussianAnsatz()).estimate(LINE), "not fitted"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


class Exact(RatioModel):
    """A problem's own likelihood, with x as the estimate and unit errors."""

    def __init__(self, problem):
        self.problem = problem

    def _learn(self, pairs):
        pass

    def summarise(self, blocks):
        return next(iter(blocks.values())).values

    def moments(self, summary):
        return summary, np.tile(np.eye(summary.shape[1]), (len(summary), 1, 1))

    def score(self, theta, summary):
        return self.problem.log_likelihood(theta, summary)


def exact(problem):
    return Exact(problem).fit(*problem.sample(500))


@pytest.fixture(scope="module")
def wald():
    return ny.prediction_sets(exact(ny.problems.gaussian()), ny.Space(theta=(-12, 12)))


def test_power_and_size_are_those_of_the_z_test(wald):
    theta = np.repeat([0.0, 1, 2, 7], 2_000)
    x = np.random.default_rng(6).normal(theta)
    x[::2_000] = np.nan
    z = stats.norm.ppf(0.95)
    result = ny.power(wald, 1.0, theta, x, 0.9, bins=[-0.5, 0.5, 1.5, 2.5, 8])
    expected = stats.norm.sf(z - (result.centre - 1)) + stats.norm.cdf(-z - (result.centre - 1))
    assert (np.abs(result.value - expected) < 4 * result.error).all()
    assert result.left_out == 4
    assert ny.expected_size(wald, theta, x, 0.9, bins=4).value == pytest.approx(2 * z, rel=1e-4)


def test_the_pvalue_curve_is_the_normal_tail_and_spans_the_region(wald):
    curve = ny.pvalue_curve(wald, [2.0])
    assert curve.pvalue == pytest.approx(2 * stats.norm.sf(np.abs(curve.theta - 2)))
    assert max(curve.pvalue[[0, -1]]) < 0.01
    with pytest.raises(ValueError, match="one observation"):
        ny.pvalue_curve(wald, [2.0, 3.0])


def test_the_scan_follows_a_skewed_likelihood():
    scan = ny.likelihood_scan(exact(ny.problems.skewed()), [5.0])
    offsets = 5 - np.concatenate([scan.lower, scan.upper])
    assert offsets - np.exp(offsets) + 1 == pytest.approx([-0.5, -0.5], abs=1e-3)
    assert scan.lower < 5 < scan.upper
    assert scan.at([5, 6]) == pytest.approx([0, -np.exp(-1)], abs=1e-4)


def test_the_scan_finds_both_branches_and_a_circle():
    assert len(ny.likelihood_scan(exact(ny.problems.two_branches()), [4.0]).contour[0]) == 2
    circle = ny.likelihood_scan(exact(ny.problems.gaussian(dimensions=2)), [1.0, -2.0])
    assert np.array([circle.lower, circle.upper]) == pytest.approx(np.array([[0, -3], [2, -1]]), abs=0.01)
    assert circle.contour.size == pytest.approx(np.pi, rel=0.01)


class Shifted(Model):
    """Each training is off by a normal draw of width 0.1 in one parameter, and 0.3 in the other."""

    def __init__(self, seed=0):
        self.seed = seed

    def _learn(self, pairs):
        self.shift = np.random.default_rng(self.seed).normal(0, [0.1, 0.3])

    def summarise(self, blocks):
        x = next(iter(blocks.values())).values
        return np.hstack([x + self.shift, np.tile(np.eye(2).ravel(), (len(x), 1))])


def test_an_ensemble_reports_its_spread_apart_from_the_resolution():
    theta, x = ny.problems.gaussian(dimensions=2).sample(100)
    ensemble = ny.SeedEnsemble(Shifted(), 100).fit(theta, x)
    estimate = ensemble.estimate([[0.0, 0.0], [np.nan, 0.0]])
    assert estimate.spread[0] == pytest.approx([0.1, 0.3], rel=4 / np.sqrt(200))
    assert estimate.error[0] == pytest.approx([1, 1])
    assert np.isnan(estimate.spread[1]).all()
    assert estimate.of(("theta1",)).to_frame()["theta1_spread"][0] == estimate.spread[0, 1]
    assert ny.waldo(ensemble)(estimate.value[0] + [3, 4], [[0.0, 0.0]]) == pytest.approx(25)


def test_an_ensemble_of_networks_goes_through_fit():
    model = ny.SeedEnsemble(ny.GaussianAnsatz(max_steps=400), 2)
    analysis = ny.fit(*ny.problems.voltmeter().sample(4_000), model=model)
    estimate = analysis.estimate([0.0, 1.0])
    assert ((estimate.spread > 0) & (estimate.spread < estimate.error / 2)).all()
    assert analysis.coverage().ok
