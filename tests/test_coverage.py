import numpy as np
import pytest

import neyman as ny


def check(chance, n=20_000, d=2, seed=0, **options):
    rng = np.random.default_rng(seed)
    theta = rng.random((n, d))
    return ny.coverage(theta, rng.random(n) < chance(theta), **options)


def test_false_alarms_are_rare_and_a_dip_is_found():
    assert sum(not check(lambda t: 0.9, seed=seed).ok for seed in range(60)) <= 3
    found = 0
    for seed in range(40):
        centre = np.random.default_rng([seed, 1]).uniform(0.13, 0.87, 2)
        result = check(
            lambda t, c=centre: 0.9 - 0.08 * (np.pi * ((t - c) ** 2).sum(axis=1) < 0.05), seed=seed
        )
        found += result.verdict == "fail" and np.linalg.norm(result.worst.theta - centre) < 0.2
    assert found >= 36


def test_the_three_verdicts():
    assert check(lambda t: 0.9).verdict == "pass"
    assert check(lambda t: 0.99).verdict == "pass"
    few = check(lambda t: 0.9, n=200)
    assert (few.verdict, few.ok) == ("inconclusive", True)
    assert check(lambda t: 0.87).verdict == "fail"
    assert check(lambda t: 0.9 - 0.3 * (t[:, 0] > 0.995), d=1).verdict == "fail"


def test_the_band_holds_the_truth_everywhere_at_once():
    def truth(theta):
        return 0.88 + 0.06 * np.sin(7 * theta[:, 0])

    grid = np.linspace(0, 1, 101)[:, None]
    bands = [check(truth, 5_000, 1, seed).at(grid) for seed in range(40)]
    assert sum(((b.lower <= truth(grid)) & (truth(grid) <= b.upper)).all() for b in bands) >= 34
    assert np.mean([b.upper - b.lower for b in bands]) < 0.1  # less than the dip itself


def test_even_coverage_is_not_drawn_with_ripples():
    grid = np.random.default_rng(0).random((500, 2))
    errors = [check(lambda t: 0.9, seed=seed).at(grid).value - 0.9 for seed in range(100, 108)]
    assert np.sqrt(np.mean(np.square(errors))) < 3 * np.sqrt(0.9 * 0.1 / 20_000)  # the error of their mean


def test_the_table_holds_the_counts():
    table = ny.coverage({"mu": np.arange(1_000)}, np.arange(1_000) % 10 > 0).table
    assert table["count"].sum() == 1_000
    assert table["covered"].sum() == 900
    np.testing.assert_allclose(table["error"], 0.03, rtol=0.08)


def test_weights_count():
    covered = np.arange(10_000) % 10 > 0
    result = ny.coverage(np.arange(10_000), covered, weights=np.where(covered, 1, 3))
    assert (result.mean, result.verdict) == (pytest.approx(0.75), "fail")
    assert result.effective_size == pytest.approx(8_000)


def test_p_values_are_not_taken_for_flags():
    with pytest.raises(ValueError, match="True or False"):
        ny.coverage(np.arange(100), np.full(100, 0.5))
