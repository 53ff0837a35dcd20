import numpy as np
import pandas as pd
import pytest
from scipy import stats

import neyman as ny
from neyman.information.copula import gaussian
from neyman.information.density import _log_over_normal

N = 4_000


def channel(nats, d=1, n=N, seed=0):
    """A Gaussian channel that carries `nats` in all."""
    theta, noise = np.random.default_rng(seed).normal(size=(2, n, d))
    return theta, theta + noise / np.sqrt(np.expm1(2 * nats / d))


def assert_measures(found, truth, shortfall=0.0):
    """Within sampling error, apart from what a learned critic may leave out."""
    assert not found.lower_bound
    assert -shortfall - 3.5 * found.error < found.value - truth < 3.5 * found.error


@pytest.fixture
def closed_forms(monkeypatch):
    """No network is trained: on Gaussian pairs it would only lose, slowly."""
    monkeypatch.setattr("neyman.information.contest.network", lambda *fold, **_: gaussian(*fold))


def test_the_error_matches_the_scatter(closed_forms):
    found = [ny.mutual_information(*channel(0.5, n=600, seed=seed), seed=seed) for seed in range(50)]
    pulls = np.array([(f.value - 0.5) / f.error for f in found])
    assert abs(pulls.std(ddof=1) - 1) < 3 / np.sqrt(2 * 49)
    assert abs(pulls.mean()) < 3.5 / np.sqrt(50)


def test_independent_variables_give_zero():
    theta, x = np.random.default_rng(0).standard_cauchy((2, 10_000, 1))
    found = ny.mutual_information(theta, x)
    assert 0 <= found.value < 10 / len(x)  # 2 n I is χ² for a few fitted numbers
    assert 0 < found.error < 10 / len(x)


def test_a_constant_holds_nothing():
    theta, x = channel(1)
    assert ny.mutual_information(theta, np.ones(N)).value == pytest.approx(0, abs=1e-3)
    assert ny.mutual_information(np.ones(N), x).value == pytest.approx(0, abs=1e-3)


def test_monotone_rescaling_and_units():
    theta, x = channel(1)
    nats = ny.mutual_information(theta, x)
    bits = ny.mutual_information(np.exp(5 * theta), 1e-20 * x**3, unit="bits")
    assert_measures(nats, 1)
    assert (bits.value, bits.error) == pytest.approx((nats.value / np.log(2), nats.error / np.log(2)))
    assert "bits" in repr(bits)


def test_ten_nats_are_beyond_the_log_of_the_sample_size():
    theta, x = channel(10, d=3, n=10_000)
    found = ny.mutual_information(theta, x @ stats.ortho_group.rvs(3, random_state=0))
    assert_measures(found, 10, shortfall=0.05)


def test_neighbours_measure_how_far_theta_is_from_normal():
    rng = np.random.default_rng(0)
    square, t = np.sqrt(3) * rng.uniform(-1, 1, (N, 2)), rng.normal(size=N)
    divergence = np.log(2 * np.pi * np.e / 12)
    # Neighbours lose about 0.02 nats at the edges, and the sampling error is as much.
    assert _log_over_normal(square, np.ones(N), rng).mean() == pytest.approx(divergence, abs=0.08)
    assert _log_over_normal(np.column_stack([t, (t * t - 1) / np.sqrt(2)]), np.ones(N), rng) is None


@pytest.mark.parametrize(("f", "n"), [(lambda t: t, 300), (lambda t: t, 1_000), (np.abs, 1_000)])
def test_a_function_of_theta_gives_only_a_lower_bound(f, n):
    theta, _ = channel(1, n=n)
    found = ny.mutual_information(theta, f(theta))
    assert found.lower_bound
    assert found.value > 3
    assert "at least" in repr(found)


def test_fifty_parameters(closed_forms):
    theta, x = channel(2, d=2, n=10_000)
    idle = np.random.default_rng(1).normal(size=(2, 10_000, 48))
    assert_measures(ny.mutual_information(np.hstack([theta, idle[0]]), np.hstack([idle[1], x])), 2)


def test_a_shared_scale_informs_without_correlation():
    pairs = stats.multivariate_t(shape=np.eye(2), df=1).rvs(N, random_state=0)
    found = ny.mutual_information(*pairs.T)
    assert_measures(found, 2 * np.log(4 * np.pi) - np.log(2 * np.pi) - 3)
    assert found.critic == "Student-t copula"


def test_a_network_finds_what_no_copula_shows():
    theta, x = channel(1)
    signs = np.random.default_rng(1).choice([-1, 1], (N, 1))
    found = ny.mutual_information(theta, signs * np.exp(x))
    assert_measures(found, 1, shortfall=0.05)
    assert found.critic == "network"


def test_text_and_gaps():
    rng = np.random.default_rng(0)
    kind = rng.integers(4, size=N)
    x = {"low": np.array(["even", "odd"])[kind % 2], "gap": np.where(kind > 1, np.nan, rng.normal(size=N))}
    found = ny.mutual_information(pd.DataFrame({"kind": np.array(list("eμτν"))[kind]}), pd.DataFrame(x))
    assert_measures(found, np.log(4), shortfall=0.01)
    assert found.dropped.total == 0


def test_parity(closed_forms):
    bits = np.random.default_rng(0).integers(2, size=(N, 4))
    assert_measures(ny.mutual_information(bits.sum(axis=1) % 2, bits), np.log(2))


def test_ragged_sets():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=2_000)
    sizes = rng.integers(1, 6, len(theta))
    sets = [t + rng.normal(size=(size, 1)) for t, size in zip(theta, sizes, strict=True)]
    assert_measures(
        ny.mutual_information(theta, sets), np.log(1 + np.arange(1, 6)).mean() / 2, shortfall=0.08
    )


def test_weights_change_the_distribution():
    theta, x = channel(np.log(5) / 2, n=10_000)
    narrowed = np.exp(-1.5 * theta[:, 0] ** 2)  # from a variance of 1 to the noise's 1/4
    assert_measures(ny.mutual_information(theta, x, weights=narrowed), np.log(2) / 2)


def test_a_gain_is_more_precise_than_either_side(closed_forms):
    theta, x = channel(np.log(2) / 2)
    blurred = x + 0.3 * np.random.default_rng(1).normal(size=x.shape)
    blurred[:5] = np.nan
    gain = ny.information_gain(theta, x, blurred)
    assert_measures(gain, (np.log(2) - np.log(1 + 1 / 1.09)) / 2)
    assert gain.error < ny.mutual_information(theta, x).error / 2
    assert gain.dropped.total == 5
    assert ny.information_gain(theta, blurred, x).value == pytest.approx(-gain.value)


def test_conditional_information(closed_forms):
    theta, noise, other = np.random.default_rng(0).normal(size=(3, N))
    x = pd.DataFrame({"a": theta + noise, "b": theta + other})
    found = ny.mutual_information(theta, x, given="b")
    assert_measures(found, np.log(3 / 2) / 2)
    assert ny.mutual_information(theta, x["a"], given=x["b"]).value == pytest.approx(found.value, abs=1e-3)
    assert_measures(ny.mutual_information(theta, x["a"] + other, given=x["a"]), 0)


def test_unusable_rows_are_counted(closed_forms):
    theta, x = channel(1)
    theta[:3], x[3:5] = np.nan, np.inf
    found = ny.mutual_information(theta, x)
    assert_measures(found, 1)
    assert "Dropped 5 rows" in repr(found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t, x: ny.mutual_information(t, x, unit="bans"), "nats"),
        (lambda t, x: ny.mutual_information(t, x[1:]), "lengths differ"),
        (lambda t, x: ny.mutual_information(t[:50], x[:50]), "Too few pairs"),
        (lambda t, x: ny.mutual_information(t, x, weights=x), "Negative weights"),
        (lambda t, x: ny.mutual_information(t, x, given="z"), "no column 'z'"),
        (lambda t, x: ny.mutual_information(t, x, given=t), "copy of theta"),
        (lambda t, x: ny.mutual_information({"id": np.arange(len(t)).astype(str)}, x), "different texts"),
        (lambda t, x: ny.information_gain(t, x, None), "Give a baseline"),
        (lambda t, x: ny.information_gain(t, x, x[1:]), "baseline has 299"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(*channel(1, n=300))
