import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import across, allowance, distance, voltmeter_analysis

import neyman as ny
from neyman import choosing, fitting, problems
from neyman.data.input_check import as_pairs
from neyman.nets import batches
from neyman.numerics.threads import in_background, stop_point
from neyman.problems import brute_force

LEVELS = np.array([0.68, 0.9, 0.95])


def test_the_voltmeter_covers_and_is_as_short_as_the_exact_construction():
    analysis, problem = voltmeter_analysis(), problems.voltmeter()
    found = brute_force(analysis, problem, across(problem.space, 11), LEVELS, n=20_000)
    assert np.abs(found[1:-1] - LEVELS).max() < 0.02
    assert np.abs(found[:, 1] - 0.9).max() < 0.02
    x = problem.sample(1_000, 5)[1]
    assert analysis.region(x).size.mean() == pytest.approx(
        problem.exact_size(x, nodes=60, toys=1_500).mean(), rel=0.05
    )
    assert analysis.information.value == pytest.approx(1.064, abs=4 * analysis.information.error)
    assert repr(analysis).startswith("The intervals can be trusted")
    assert analysis.sizes["train"] + analysis.sizes["calibrate"] == 60_000


def test_a_check_on_other_data_says_not_to_trust_it():
    theta = problems.voltmeter().sample(5_000, 3)[0]
    noisier = np.random.default_rng(0).normal(theta, np.where(theta > 3, 2, 1))
    checked = voltmeter_analysis().checked_on(theta, noisier)
    assert repr(checked).startswith("DO NOT TRUST")
    assert checked.coverage().worst.theta[0] > 3


def test_no_pair_both_trains_and_calibrates(monkeypatch):
    stages = {}

    def spy(name, original):
        def wrapped(*args, **kwargs):
            stages[name] = set(
                next(a for a in (*args, *kwargs.values()) if hasattr(a, "weights")).theta[:, 0]
            )
            return original(*args, **kwargs)

        return wrapped

    for name in ("best_model", "belt_from"):
        monkeypatch.setattr(fitting, name, spy(name, getattr(fitting, name)))
    analysis = ny.fit(*problems.voltmeter().sample(1_000), space=problems.voltmeter().space)
    assert len(set.union(*stages.values())) == sum(map(len, stages.values())) == 1_000
    assert repr(analysis).startswith("INCONCLUSIVE")


def test_two_branches_are_found_among_many_parameters():
    def simulate(theta, rng):
        return rng.normal(np.column_stack([theta[:, 0] ** 2, theta[:, 1:]]), 0.5)

    theta = np.random.default_rng(0).uniform(-3, 3, (3_000, 4))
    training, unseen = as_pairs(theta, simulate(theta, np.random.default_rng(1))).split(
        [0.5], np.random.default_rng(2)
    )
    model = choosing.best_ansatz(training, unseen, seed=0)
    assert model.components == 2 and model.estimate([[4.0, 0, 0, 0]]).ambiguous[0]


def test_an_interrupted_fit_stops_its_background_training(monkeypatch):
    monkeypatch.setattr("neyman.numerics.threads.cores", lambda: 2)

    def endless():
        while True:
            stop_point()

    with pytest.raises(KeyboardInterrupt), in_background(endless) as future:
        raise KeyboardInterrupt
    assert future.done()


@pytest.mark.every_choice
def test_two_branches_give_two_pieces_and_an_ambiguous_estimate():
    problem = problems.two_branches()
    analysis = ny.fit(simulator=problem, space=problem.space, n=30_000)
    assert analysis.region([4.0, -0.2]).pieces.tolist() == [2, 1]
    assert analysis.estimate([4.0, -0.2]).ambiguous.tolist() == [True, False]
    np.testing.assert_allclose(np.abs(analysis.estimate([4.0]).value), 2, atol=0.05)


def test_on_off_covers_at_every_nuisance_value():
    problem = problems.on_off()
    analysis = ny.fit(simulator=problem, space=problem.space, interest=["mu"], n=100_000)
    found = brute_force(analysis, problem, across(problem.space, 4))
    assert found.min() > 0.88 - 2 * 0.003
    assert found.mean() <= 0.94
    assert analysis.estimate([[100, 70]]).value == pytest.approx(np.array([[2]]), abs=0.1)
    assert analysis.coverage().names == ("mu", "nu")


def test_many_events_cover_at_each_number():
    problem, rng = problems.voltmeter(), np.random.default_rng(0)
    pooled = voltmeter_analysis().for_events(problem, (1, 1_000), n=12_000)
    for events in (1, 10, 1_000):
        x = list(rng.normal(1.0, 1, (1_500, events, 1)))
        assert pooled.covers(1.0, x).mean() == pytest.approx(0.9, abs=allowance(0.9, 1_500, 1_500))
        assert pooled.region(x[:50]).size.mean() == pytest.approx(3.29 / np.sqrt(events), rel=0.4)
    estimate = pooled.estimate([np.full((4, 1), 2.0), np.zeros((100, 1))])
    np.testing.assert_allclose(estimate.value[:, 0], [2, 0], atol=0.08)
    np.testing.assert_allclose(estimate.error[:, 0], [0.5, 0.1], rtol=0.08)


def test_known_conditions_by_name():
    rng = np.random.default_rng(0)
    theta, noise = rng.uniform(0, 10, 40_000), rng.uniform(0.2, 2, 40_000)
    analysis = ny.fit(theta, {"reading": rng.normal(theta, noise), "noise": noise}, given="noise")
    for value, level in [(0.01, 0.25), (5, 0.25), (5, 1.9), (9.99, 1.9)]:
        x = {"reading": rng.normal(value, level, 10_000), "noise": np.full(10_000, level)}
        found = analysis.covers(value, x).mean()
        assert abs(found - 0.9) < allowance(0.9, 10_000, 1_200) or (
            value != 5 and 0.9 < found < 0.96
        )  # a corner
    assert analysis.coverage().names == ("theta", "noise")


def test_failed_simulations_are_reported_and_bias_nothing():
    def flaky(theta, rng):
        return np.where(rng.random(theta.shape) < 0.08 * (theta + 5), np.nan, rng.normal(theta))

    analysis = ny.fit(simulator=flaky, space=ny.Space(v=(-5, 5)), n=60_000)
    assert "depends on v" in repr(analysis)
    assert analysis.dropped.total == pytest.approx(24_000, rel=0.03)
    assert (
        np.abs(np.mean(analysis.estimate(np.linspace(-3, 3, 20)).value)) < 0.05
    )  # the prior would give -0.15


def test_untidy_inputs_give_the_same_answers():
    rng = np.random.default_rng(0)
    theta = pd.DataFrame({"z": rng.uniform(0, 100, 2_000)})
    x = pd.DataFrame({"a": rng.poisson(theta.z + 1), "constant": 7, "b": rng.normal(theta.z, 5)})
    x.loc[:2, "b"] = np.nan
    analysis = ny.fit(theta, x)
    assert analysis.dropped.reasons == {"with NaN or infinity in x": 3}
    new = x[:6]
    expected = analysis.region(new).to_frame()
    assert expected["flags"].str.contains("unusable").tolist() == [True] * 3 + [False] * 3
    records = new.to_records(index=False).astype([(name, ">f8") for name in new])
    for other in (
        new.iloc[:, ::-1],
        pl.from_pandas(new),
        pa.Table.from_pandas(new),
        new.to_numpy().astype(">f8"),
        records,
    ):
        pd.testing.assert_frame_equal(analysis.region(other).to_frame(), expected)
    assert analysis.region([[50, 7, 50], [90, 7, 5], [50, 8, 50], [50, 50, 7]]).unusual.tolist() == [
        False,
        True,
        True,
        True,
    ]
    with pytest.raises(ValueError, match="no column 'b'"):
        analysis.region(new[["a", "constant"]])


def test_a_statistic_of_ones_own_needs_no_model():
    analysis = ny.fit(*problems.gaussian().sample(5_000), statistic=distance)
    assert analysis.sizes["train"] == 0
    assert analysis.region([0.0]).upper[0, 0] == pytest.approx(1.645, abs=0.1)


def test_workers_change_nothing():
    x = np.linspace(-4, 4, 40)
    regions = voltmeter_analysis().region(x, executor=1)
    np.testing.assert_allclose(regions.upper, voltmeter_analysis().region(x).upper, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"theta": np.arange(500), "x": np.arange(499)}, "lengths differ"),
        ({"theta": np.arange(50), "x": np.arange(50)}, "Too few pairs"),
        ({"theta": np.ones(500), "x": np.arange(500)}, "one value"),
        ({"theta": np.arange(500), "x": np.arange(500), "interest": "mu"}, "no column 'mu'"),
        ({"theta": np.arange(500), "x": np.arange(500), "statistic": "wald"}, "Choose from"),
        ({"theta": np.zeros((500, 40)), "x": np.arange(500)}, "limit is 32"),
        ({"simulator": problems.voltmeter()}, "needs a space"),
    ],
)
def test_mistakes_name_their_remedy(arguments, message):
    with pytest.raises(ValueError, match=message):
        ny.fit(**arguments)


def test_fit_streams_a_store_in_windows(tmp_path, monkeypatch):
    def simulate(theta, rng):
        return rng.normal(theta, 2, (len(theta), 4))

    settings = {"space": ny.Space(mu=(-5, 5)), "n": 60_000, "store": tmp_path / "store"}
    monkeypatch.setattr("neyman.simulation.run.MAX_LOADED", 0)
    monkeypatch.setattr("neyman.nets.batches._WINDOW", 1)
    loaded, original = [], batches._loaded
    monkeypatch.setattr(batches, "_loaded", lambda pairs: loaded.append(len(pairs)) or original(pairs))
    analysis = ny.fit(simulator=simulate, model=ny.GaussianAnsatz(), **settings)
    assert len(loaded) > 4
    assert max(loaded) < 0.55 * analysis.sizes["train"]
    assert analysis.information.value == pytest.approx(1.064, abs=4 * analysis.information.error)
    assert analysis.estimate([[0.0, 0, 2, 2]]).value[0, 0] == pytest.approx(1, abs=0.1)


def test_max_steps_holds_for_many_pairs():
    model = ny.GaussianAnsatz(max_steps=300).fit(*problems.voltmeter().sample(1_000_000))
    assert model.history.step[-1] <= 320  # whole runs of 32
