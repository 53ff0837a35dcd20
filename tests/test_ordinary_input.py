"""Inputs that users really bring, each with its right answer."""

import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from helpers import allowance, distance, voltmeter_analysis
from scipy import stats

import neyman as ny
from neyman import problems
from neyman.data.suspects import gives_away, sentinels


def first_column(theta, x):
    return (x[..., 0] - theta[..., 0]) ** 2


def readings(n=3_000, seed=0):
    rng = np.random.default_rng(seed)
    z = np.sort(rng.uniform(0, 10, n))
    return pd.DataFrame({"z": z}), pd.DataFrame({"a": rng.normal(z), "b": rng.uniform(0, 10, n)})


def test_columns_that_give_theta_away_and_those_that_do_not():
    rng, n = np.random.default_rng(1), 5_000
    z = np.concatenate([rng.uniform(low, low + 2, n // 5) for low in range(0, 10, 2)])  # five files
    leaks = {
        "copy": z.round(3),
        "logarithm": -np.log(z).astype(np.float32),
        "with_gaps": np.where(rng.random(n) < 0.3, np.nan, z),
        "slice": z // 2,
        "counter": np.arange(n) // 2,
        "event_number": np.cumsum(rng.integers(1, 9, n)) + rng.integers(40, size=n),
    }
    sound = {
        "precise": rng.normal(z, 1e-4),
        "counts": rng.poisson(1_000 * z),
        "threshold": rng.normal(z, 0.01) > 5,
        "constant": np.ones(n),
        "rare": (z > 9.99) * rng.poisson(9, n),
        "shuffled_id": rng.permutation(n),
    }
    table = pd.DataFrame(leaks | sound)
    assert list(table.columns[gives_away(z, table.to_numpy(float), tuple(table))]) == list(leaks)
    nodes = rng.choice([120.0, 125, 130, 140], n)
    columns = np.column_stack([nodes % 7, rng.normal(nodes, 0.01)])
    assert gives_away(nodes, columns, ("sample", "sharp")).tolist() == [True, False]


def test_a_giveaway_is_named_in_the_verdict():
    theta, x = readings()
    analysis = ny.fit(theta, x.assign(eventNumber=np.arange(3_000) // 2), statistic=first_column)
    assert analysis.verdict().startswith("DO NOT TRUST these intervals: eventNumber gives z away")
    assert "Features     a, b, eventNumber" in repr(analysis)
    with pytest.warns(UserWarning, match="z_gen gives z away"):
        ny.GaussianAnsatz(max_steps=300).fit(theta, x.assign(z_gen=theta.z))


@pytest.mark.parametrize(
    "marks", [[-999], [99], [-99.9, 99.99], [-1] * 40, [1e30], [-9999, -99], [32767] * 3]
)
def test_sentinels_are_found(marks):
    values = np.random.default_rng(2).uniform(0, 3, 2_000).round(3)
    assert sentinels(np.append(values, marks).astype(np.float32)) == sorted(set(marks))


def test_tails_counts_and_flags_hold_no_sentinel():
    rng = np.random.default_rng(3)
    for _ in range(30):
        for values in (
            rng.standard_cauchy(2_000),
            rng.pareto(1, 2_000).round(),
            rng.poisson(3, 2_000) - 1.0,
            rng.choice([1.0, 2, 5, 1_000], 2_000),
            rng.normal(size=2_000).clip(0),
        ):
            assert sentinels(values) == []


def test_a_sentinel_is_named_and_is_never_a_bound():
    theta, x = readings()
    theta.loc[::150, "z"], x.loc[7, "b"] = -999, 99
    analysis = ny.fit(theta, x, statistic=first_column)
    assert 0 <= analysis.space.lower[0] < 0.1
    assert (
        "20 with z = -999" in repr(analysis) and "99 in b" in repr(analysis) and "--missing" in repr(analysis)
    )
    with pytest.warns(UserWarning, match="99 in b"):
        assert ny.calibrate(first_column, theta, x).space.lower[0] >= 0


def test_a_training_that_learns_nothing_is_an_error():
    theta, x = problems.voltmeter().sample(5_000)
    with pytest.raises(ValueError, match="constant guess"):
        ny.fit(theta, x, model=ny.GaussianAnsatz(learning_rate=3.0))
    with pytest.raises(ValueError, match="constant guess.*same order"):
        ny.fit(theta, x[::-1])
    with pytest.raises(ValueError, match="constant guess"):
        (model := ny.GaussianAnsatz()).fit(theta, np.ones(5_000))
    assert not model.ready


def test_a_weak_dependence_is_still_learned():
    rng = np.random.default_rng(4)
    theta = rng.uniform(-1, 1, 40_000)
    model = ny.GaussianAnsatz().fit(theta, rng.normal(0.12 * theta))  # 0.0024 nats
    assert model.log_ratio([1.0], [2.0]) > model.log_ratio([-1.0], [2.0])


def test_a_row_is_matched_by_name():
    belt = ny.calibrate(first_column, *readings())
    new = pd.DataFrame({"id": ["k"], "b": [8.0], "a": [3.0]})
    right, row = belt.region(new).lower, namedtuple("Row", "b a")(8.0, 3.0)
    assert right == pytest.approx(3 - 1.645, abs=0.2)
    for form in new.iloc[0], next(new.itertuples()), new.to_records()[0], row, [row], new.to_dict("records"):
        assert belt.region(form).lower == right
    assert belt.pvalue(pd.Series({"other": 9.0, "z": 3.0}), new) == belt.pvalue(3.0, new)
    with pytest.raises(ValueError, match="no column 'a'"):
        belt.region(pd.Series({"b": 8.0, "c": 3.0}))
    plane = ny.calibrate(
        distance, readings()[1], readings()[1] + np.random.default_rng(5).normal(size=(3_000, 2))
    )
    assert plane.pvalue(new.iloc[0], [3, 8]) > 0.9


def test_a_column_with_named_rows_stays_a_column():
    theta, x = readings()
    column = pd.Series([2.0, 5.0], index=["Vega", "Deneb"], name="a")
    assert len(ny.calibrate(first_column, theta, x[["a"]]).region(column)) == 2


@pytest.mark.parametrize("apart", [True, False])
def test_known_conditions_are_matched_by_name(apart):
    rng = np.random.default_rng(6)
    known = pd.DataFrame({"s": rng.uniform(0.5, 2, 20_000), "kind": rng.choice(["near", "far"], 20_000)})
    theta = rng.uniform(0, 10, 20_000)
    x = pd.DataFrame({"a": rng.normal(theta, known.s * np.where(known.kind == "near", 1, 2))})
    x, given = (x, known) if apart else (x.join(known), ["s", "kind"])
    analysis = ny.fit(theta, x, statistic=first_column, given=given)
    for values in {"kind": "near", "s": 1.5}, pd.Series({"kind": "near", "s": 1.5}):
        assert analysis.critical_value([5.0], given=values) == pytest.approx(1.5**2 * 2.706, rel=0.12)
    found = analysis.critical_value(5.0, given={"s": [1.5, 50, 1], "kind": ["far", "far", "new"]})
    assert found == pytest.approx([9 * 2.706, np.nan, np.nan], rel=0.12, nan_ok=True)
    assert analysis.checked_on(theta, x, given=given).coverage().mean == pytest.approx(0.9, abs=0.015)
    if apart:
        assert analysis.pvalue(5, x[:1], given=known.iloc[0][::-1]) == analysis.pvalue(
            5, x[:1], given=known[:1]
        )
    else:
        assert analysis.pvalue(5, x[:1], given=given) == analysis.pvalue(5, x[:1])
        with pytest.raises(ValueError, match=r"Put the known conditions \(s, kind\) in x"):
            analysis.region(x[:1], given={"s": 1.0, "kind": "far"})


def test_infinity_is_a_state_apart_from_a_gap(tmp_path):
    def observe(theta, rng):
        y = rng.normal(theta)
        y = np.where(rng.random(len(y)) < 0.1, np.nan, np.where(y > 7, np.inf, y))
        return np.column_stack([y, rng.normal(theta, 5)])

    rng = np.random.default_rng(7)
    theta = rng.uniform(0, 10, 20_000)
    ny.fit(theta, observe(theta, rng), space=ny.Space(m=(0, 10))).save(tmp_path / "a")
    analysis = ny.load(tmp_path / "a")
    regions = analysis.region([[np.inf, 5.0], [np.nan, 5.0], [-np.inf, 5.0], [3, np.inf]])
    assert not analysis.dropped.total and regions.unusable.tolist() == [False, False, True, True]
    assert 5.3 < regions.lower[0, 0] < 6.7 and regions.upper[0, 0] == 10 and regions.size[1] > 8
    assert not regions.unusual.any()
    for value in 2.0, 6.5, 9.0:
        covered = analysis.covers(value, observe(np.full(4_000, value), rng))
        assert covered.mean() > 0.9 - allowance(0.9, 4_000, 2_000)


def test_every_result_pickles():
    analysis, problem = voltmeter_analysis(), problems.voltmeter()
    theta, x = problem.sample(500)
    plane = np.random.default_rng(8).uniform(0, 8, (2, 2_000, 2))
    belt = ny.calibrate(lambda theta, x: distance(theta, x), plane[0], plane[0] + plane[1] / 4)
    results = [
        analysis,
        *(getattr(analysis, name)([0.0]) for name in ("estimate", "region", "upper_limit", "significance")),
        analysis.coverage(),
        ny.likelihood_scan(analysis, [0.0]),
        ny.pvalue_curve(analysis, [0.0]),
        ny.response(theta, analysis.estimate(x)),
        ny.power(analysis, 0.0, theta, x),
        ny.toys(distance, lambda t, rng: rng.normal(t), ny.Space(a=(0, 4), b=(0, 4)), 200).region([2, 2]),
        belt.region([4.0, 4.0]),
    ]
    for result in results:
        again = pickle.loads(pickle.dumps(result))
        assert repr(again) == repr(result)
    assert again.plot().collections


PROPOSALS = {
    "vectors": (stats.norm([0, 1], [0.5, 1]), [0, 1], [0.5, 1]),
    "uniform": (stats.uniform([-3, 0], [6, 3]), [0, 1.5], [3**0.5, 0.75**0.5]),
    "new style": (stats.Normal(mu=[0, 1], sigma=[0.5, 1]), [0, 1], [0.5, 1]),
    "joint": (stats.multivariate_normal([0, 1]), [0, 1], [1, 1]),
    "kernel": (stats.gaussian_kde([[-1, -1, 1, 1], [0, 2, 0, 2]], 1e-3), [0, 1], [1, 1]),
}


@pytest.mark.parametrize("name", PROPOSALS)
def test_proposals_for_several_parameters(name):
    proposal, mean, deviation = PROPOSALS[name]
    first, again = (
        ny.Space(a=(-9, 9), b=(-9, 9)).sample(9_000, np.random.default_rng(9), proposal) for _ in "12"
    )
    assert np.hstack([first.mean(axis=0), first.std(axis=0)]) == pytest.approx(mean + deviation, abs=0.07)
    assert (first == again).all()


def test_a_second_fit_of_independent_events_starts_afresh():
    rng, model = np.random.default_rng(10), ny.IndependentEvents(ny.GaussianAnsatz(max_steps=600))
    theta = rng.uniform(0, 8, 1_000)
    for shift in 0, 20:
        model.fit(theta, list(rng.normal(theta[:, None, None] + shift, 1, (1_000, 4, 1))))
    assert model.estimate([np.full((4, 1), 24.0)]).value == pytest.approx(4, abs=0.3)


def test_for_events_refuses_a_simulator_that_seeds_itself():
    def simulator(theta, rng):
        return np.random.default_rng(1).normal(theta)

    with pytest.raises(ValueError, match="seed"):
        voltmeter_analysis().for_events(simulator, (1, 20), n=1_000)
