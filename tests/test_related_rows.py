"""Rows that are not independent stay together, and count by their effective number."""

import numpy as np
import pandas as pd
import pytest
from helpers import allowance, distance
from sklearn.neighbors import KNeighborsRegressor

import neyman as ny
from neyman.data.related import groups_shown_by
from neyman.numerics.samples import split_rows, variance_inflation

DIRECTION = np.random.default_rng(0).normal(size=20)


def objects(n, rng, copies=1):
    """Each has its own scatter in 20 columns, and is observed `copies` times with little noise."""
    z = rng.uniform(0, 2, n)
    own = 0.15 * z[:, None] * DIRECTION + 0.3 * rng.normal(size=(n, 20))
    return np.repeat(z, copies), rng.normal(np.repeat(own, copies, axis=0), 0.03)


@pytest.mark.parametrize("nodes", [None, [0, 1, 2, 4, 7]])
def test_copies_give_the_result_of_the_clean_table(nodes):
    rng = np.random.default_rng(1)
    theta = rng.choice(nodes, 2_000) if nodes else rng.uniform(0, 7, 2_000)
    x = rng.normal(theta)
    clean = ny.fit(theta, x, statistic=distance)
    copied = ny.fit(np.repeat(theta, 10), np.repeat(x, 10), statistic=distance)
    np.testing.assert_allclose(copied.region([1.0, 4.0]).upper, clean.region([1.0, 4.0]).upper, rtol=1e-6)
    assert copied.sizes == clean.sizes and "18,000 exact copies" in repr(copied)


@pytest.mark.parametrize("labelled", [False, True])
def test_objects_observed_many_times_cover_on_new_ones(labelled):
    rng = np.random.default_rng(2)
    z, x = objects(2_000, rng, copies=10)
    names = pd.Series(np.repeat(np.arange(2_000), 10), name="star").astype(str) if labelled else None
    analysis = ny.fit(rng.normal(z, 1e-4 * labelled), x, groups=names)
    assert f"20,000 rows in 2,000 groups with the same {'star' if labelled else 'theta'}" in repr(analysis)
    assert 840 <= analysis.coverage().effective_size < 1_680  # 42% of the objects, whose rows nearly agree
    z, x = objects(8_000, rng)
    assert analysis.covers(z, x)[np.abs(z - 1) < 0.95].mean() > 0.87


def test_cross_fitting_does_not_learn_an_object_from_itself():
    rng = np.random.default_rng(3)
    model = ny.Regression(KNeighborsRegressor(1)).fit(*objects(500, rng, copies=6))
    z, x = objects(2_000, rng)
    estimate = model.estimate(x)
    assert 0.6 < np.std((estimate.value[:, 0] - z) / estimate.error[:, 0]) < 1.3


def test_the_information_of_repeated_objects():
    rng = np.random.default_rng(4)
    z = rng.normal(size=1_000)
    own = np.repeat(z[:, None] * [1, 0, 0, 0, 0, 0] + rng.normal(size=(1_000, 6)), 12, axis=0)
    found = ny.mutual_information(np.repeat(z, 12), rng.normal(own, 0.01))
    assert found.error == pytest.approx(np.sqrt(0.5 / 1_000), rel=0.35)  # ρ / √n
    assert found.value == pytest.approx(np.log(2) / 2, abs=4 * found.error)
    assert "1,000 groups" in repr(found)


DRAWS = {
    "seven mass points": lambda rng: rng.choice([160, 166.5, 169.5, 171.5, 172.5, 175.5, 180], 7_000),
    "a fine grid": lambda rng: np.repeat(np.linspace(0, 1, 501), 20),
    "a logarithmic grid": lambda rng: rng.choice(np.geomspace(1e-3, 10, 200), 20_000),
    "a piecewise grid": lambda rng: np.repeat(np.r_[100:300:5, 300:1000:25, 1000:5001:250], 100),
    "a plane of nodes": lambda rng: rng.integers(30, size=(20_000, 2)) / 7,
    "counts": lambda rng: rng.poisson(900, 20_000),
    "single precision": lambda rng: rng.uniform(1, 2, 300_000).astype(np.float32),
    "a pile at zero": lambda rng: rng.normal(size=5_000).clip(0),
    **{f"{d} decimals": lambda rng, d=d: rng.gamma(3, size=10_000).round(d) for d in range(1, 6)},
}


@pytest.mark.parametrize("name", DRAWS)
def test_grids_counts_and_rounding_are_not_groups(name):
    for seed in range(5):
        theta = DRAWS[name](np.random.default_rng(seed))
        assert groups_shown_by(theta.reshape(len(theta), -1).astype(float)) is None


@pytest.mark.parametrize("decimals", [2, 3, 4, 12])
@pytest.mark.parametrize("copies", [3, 10])
def test_repeated_objects_show_through_rounding(decimals, copies):
    theta = np.repeat(np.random.default_rng(5).uniform(0, 3, 2_000).round(decimals), copies)
    groups = groups_shown_by(theta[:, None])
    assert (groups.reshape(-1, copies) == groups[::copies, None]).all()


def test_counts_at_repeated_theta_keep_their_full_size():
    rng = np.random.default_rng(6)
    theta = np.repeat(rng.uniform(0, 5, 1_000), 20)
    belt = ny.calibrate(distance, theta, rng.poisson(theta), space=ny.Space(mu=(0, 5)))
    assert len(belt.pairs.theta) == 20_000 and belt.null.size > 10_000
    assert belt.covers(2.5, rng.poisson(2.5, 4_000)).mean() > 0.9 - allowance(0.9, 4_000, 4_000)


@pytest.mark.parametrize("correlation", [0, 0.3, 1])
def test_the_effective_number_follows_the_correlation(correlation):
    rng, groups = np.random.default_rng(7), np.repeat(np.arange(3_000), 10)
    values = correlation**0.5 * rng.normal(size=3_000)[groups] + (1 - correlation) ** 0.5 * rng.normal(
        size=30_000
    )
    found = variance_inflation(values + 3 * groups / 3_000, groups[:, None] / 1.0, groups)
    assert found == pytest.approx(1 + 9 * correlation, rel=0.1)


def test_a_check_on_related_rows_raises_no_false_alarm():
    rng = np.random.default_rng(8)
    draws = [np.repeat(rng.random((2, 1_000)), 20, axis=1) for _ in range(10)]
    assert sum(ny.coverage(theta, u < 0.9).ok for theta, u in draws) >= 9
    assert sum(ny.coverage(theta, u < 0.9, groups=False).ok for theta, u in draws) <= 1


def test_no_split_parts_a_group():
    rng = np.random.default_rng(9)
    groups = rng.integers(300, size=5_000) * 3
    parts = split_rows(5_000, [0.3, 0.5], groups, rng)
    assert sum(len(set(groups[rows])) for rows in parts) == 300
    assert [len(rows) for rows in parts] == pytest.approx([1_500, 2_500, 1_000], abs=35)


def test_too_few_objects_and_bad_labels_are_refused():
    z, x = objects(60, np.random.default_rng(10), copies=100)
    with pytest.raises(ValueError, match="form 60.*groups=False"):
        ny.fit(z, x)
    assert ny.calibrate(distance, z, x[:, 0], groups=False).null.size == 6_000
    for labels, cause in (
        ([1, 2], "lengths differ"),
        ("star", "label for each row"),
        ([None] * 6_000, "no label"),
    ):
        with pytest.raises(ValueError, match=cause):
            ny.fit(z, x, groups=labels)


def test_groups_and_notes_are_saved(tmp_path):
    z, x = objects(500, np.random.default_rng(11), copies=4)
    analysis = ny.fit(z, x[:, 0], statistic=distance)
    analysis.save(tmp_path / "a")
    again = ny.load(tmp_path / "a", distance)
    assert repr(again) == repr(analysis) and (again.belt.pairs.groups == analysis.belt.pairs.groups).all()
