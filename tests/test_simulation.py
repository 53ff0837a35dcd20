import ast
import json
import linecache
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import count
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
import torch
from scipy import stats

import neyman as ny
from neyman.data import Cells, Observations, Sets, offsets_of
from neyman.data.inputs import as_observations
from neyman.data.space import Space
from neyman.simulation import (
    map_ordered,
    open_executor,
    open_store,
    replay,
    run,
    seeding,
    simulate,
    simulate_at,
)
from neyman.simulation.definitions import read_definition
from neyman.simulation.identity import identify

SPACE = Space(mu=(0, 1), b=(1, 2))
CHECK_ROWS = 6  # that it takes to see that a simulator does not seed itself


def gaussian(theta, rng, sigma=1.0):
    return theta + sigma * rng.normal(size=theta.shape)


def sizes(theta):
    return (theta[:, 0] * 4).astype(int)


def sets(theta):
    return Sets(np.repeat(theta, sizes(theta), axis=0), offsets_of(sizes(theta)), ("a", "b"))


def dense(theta):
    return (theta[:, :1] * (np.arange(24) % 3)).reshape(-1, 2, 3, 4).astype(np.float32)


def columns(theta):
    return {"a": theta[:, 0], "kind": np.array(["low", "low", "mid", "high"])[sizes(theta)]}


# Functions of theta alone, so that one call on every row gives the answer that the chunks must add up to.
FORMS = {
    "flat": lambda t: t[:, 0],
    "matrix": lambda t: t,
    "images": lambda t: t[:, :, None] * np.ones(3),
    "pandas": lambda t: pd.DataFrame(columns(t)),
    "polars": lambda t: pl.DataFrame(columns(t)),
    "columns": columns,
    "sets": sets,
    "list": lambda t: list(sets(t)),
    "list with bare empties": lambda t: [item if len(item) else [] for item in sets(t)],
    "vectors": lambda t: [item[:, 0] for item in sets(t)],
    "equal vectors": list,
    "awkward": lambda t: ak.unflatten(ak.zip({"a": sets(t).values[:, 0]}), sizes(t)),
    "dense": dense,
    "cells": lambda t: Cells.from_dense(dense(t)),
    "dict": lambda t: {"jet": t, "particles": sets(t)},
}


def assert_same(first, second):
    first, second = as_observations(first).load(), as_observations(second).load()
    assert list(first) == list(second)
    for key in first:
        assert type(first[key]) is type(second[key])
        np.testing.assert_equal(vars(first[key]), vars(second[key]))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_x_comes_back_as_it_was_returned(form, stored, tmp_path):
    theta, x = simulate(lambda t, rng: FORMS[form](t), SPACE, 61, store=tmp_path if stored else None)
    expected = FORMS[form](theta)
    assert type(x) is (np.ndarray if form == "equal vectors" else type(expected))
    assert getattr(x, "shape", None) == getattr(expected, "shape", None) or form == "equal vectors"
    assert_same(x, expected)
    if stored:
        rows = np.array([60, 3, 17, 3, 0])
        assert_same(open_store(tmp_path).x[rows], as_observations(expected)[rows])
        assert {len(block) for block in open_store(tmp_path).x[:0].load().values()} == {0}


@pytest.mark.parametrize("form", FORMS)
def test_a_row_that_raises_costs_only_itself(form, tmp_path):
    def fragile(theta, rng):
        if (theta[:, 1] > 1.7).any():
            raise RuntimeError("b is too large")
        return FORMS[form](theta)

    theta, x = result = simulate(fragile, SPACE, 110, store=tmp_path)
    bad = theta[:, 1] > 1.7
    assert list(result.failures) == list(np.flatnonzero(bad))
    assert all("RuntimeError: b is too large" in reason for reason in result.failures.values())
    assert open_store(tmp_path).failures == result.failures
    assert_same(open_store(tmp_path).x[~bad], FORMS[form](theta[~bad]))
    for observations in (open_store(tmp_path).x, as_observations(x)):
        for block in observations[bad].load().values():
            # Text has no NaN, and dense cells keep their places.
            numbers = block.values[:, {"columns": 0, "dense": 3}.get(form, slice(None))]
            assert np.isnan(numbers).all() and (len(numbers) == bad.sum() or form == "dense")


def test_a_row_with_any_nan_fails_whole(caplog):
    def partly(theta, rng):
        return {"a": np.where(theta > [0.8, 9], np.nan, theta), "b": sets(theta)}

    theta, x = result = simulate(partly, SPACE, 300)
    bad = theta[:, 0] > 0.8
    assert (np.isnan(x["a"]).all(axis=1) == bad).all()
    assert (x["b"].sizes == np.where(bad, 1, sizes(theta))).all()
    assert f"{bad.sum()} of 300 simulations failed" in caplog.text
    assert pickle.loads(pickle.dumps(result)).failures == result.failures


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("form", ["flat", "matrix", "pandas", "equal vectors", "sets", "vectors", "dense"])
def test_infinity_is_kept_in_a_table_and_fails_a_set(form, stored, tmp_path):
    def faint(theta, rng):
        x = FORMS["dense" if form == "dense" else "flat"](theta)
        far = np.where(theta[:, 0] > 0.6, np.where(theta[:, 1] > 1.5, np.inf, -np.inf), 0)
        return {
            "flat": lambda: x + far,
            "matrix": lambda: np.c_[x, far],
            "pandas": lambda: pd.DataFrame({"a": x, "b": far}),
            "equal vectors": lambda: list(np.c_[x, far]),
            "sets": lambda: Sets(far[:, None], np.arange(len(far) + 1)),
            "vectors": lambda: [np.full(size, one) for size, one in zip(sizes(theta), far, strict=True)],
            "dense": lambda: x + far[:, None, None, None],
        }[form]()

    theta, x = result = simulate(faint, SPACE, 110, store=tmp_path if stored else None)
    failed = (theta[:, 0] > 0.6) & (form in ("sets", "vectors", "dense"))
    assert list(result.failures) == np.flatnonzero(failed).tolist()
    for rows in (as_observations(x), *([open_store(tmp_path).x] if stored else [])):
        assert_same(rows[~failed], faint(theta[~failed], None))
        assert np.isnan(rows[failed].load()["x"].values[:, -1]).all()


def test_draws_and_stores_pickle_with_their_failures(tmp_path):
    for result in (simulate(detector(), SPACE, 30, store=tmp_path), open_store(tmp_path)):
        copy = pickle.loads(pickle.dumps(result))
        assert type(copy) is type(result) and copy.failures == result.failures != {}
        np.testing.assert_equal(copy[0], result[0])
        assert_same(copy[1], result[1])


def fixed(theta, rng):
    return theta + np.random.default_rng(1).normal(size=theta.shape)


def through(seed, noise):
    """A simulator with a global generator. `seed` is a function of `rng`, or None for no seeding."""

    def simulator(theta, rng):
        seeder, draw = noise
        if seed:
            seeder(seed(rng))
        return theta[:, 0] + draw(len(theta))

    return simulator


def fixed_but_fragile(theta, rng):
    if (theta[:, 0] > 0.7).any():
        raise RuntimeError
    return fixed(theta, rng)


def chaotic(theta, rng):
    return reduce(lambda x, _: 4 * x * (1 - x), range(60), theta[:, 0])


GLOBAL = {
    "numpy": (np.random.seed, np.random.randn),
    "torch": (torch.manual_seed, lambda n: torch.randn(n).numpy()),
    "random": (random.seed, lambda n: np.array([random.random() for _ in range(n)])),
}
SELF_SEEDED = {
    "default_rng": fixed,
    **{name: through(lambda rng: 0, noise) for name, noise in GLOBAL.items()},
    "counts": lambda t, rng: np.random.default_rng(1).poisson(t[:, 1]),
    "sets": lambda t, rng: list(np.random.default_rng(1).normal(t[:, None], size=(len(t), 3, 2))),
    "fails in places": fixed_but_fragile,
    "by the call's theta": lambda t, rng: np.random.default_rng(int(1e6 * t.sum())).normal(t),
    "by each row's theta": lambda t, rng: [np.random.default_rng(int(1e6 * a)).normal(a) for a in t[:, 0]],
    "one column": lambda t, rng: np.c_[gaussian(t, rng), fixed(t, rng)[:, 0]],
    "one term": lambda t, rng: gaussian(fixed(t, rng), rng),
}
SOUND = {
    **{f"{name} from rng": through(lambda rng: int(rng.integers(2**31)), n) for name, n in GLOBAL.items()},
    **{f"{name} unseeded": through(None, noise) for name, noise in GLOBAL.items()},
    "no noise": lambda t, rng: np.c_[np.sin(t), np.floor(30 * t)],
    "chaotic": chaotic,
    "fixed random matrix": lambda t, rng: np.tanh(t @ np.random.default_rng(0).normal(size=(2, 50))),
    "coin": lambda t, rng: rng.random(len(t)) < t[:, 0],
    "rare counts": lambda t, rng: rng.poisson(0.01, (len(t), 200)),
    "event numbers": lambda t, rng: np.c_[gaussian(t, rng), np.arange(len(t)), np.arange(len(t)) % 2],
    "shared noise": lambda t, rng: t + rng.normal(),
}


@pytest.mark.parametrize("name", SELF_SEEDED)
def test_a_simulator_that_seeds_itself_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match=f"{SELF_SEEDED[name].__name__} seeds itself"):
        simulate(SELF_SEEDED[name], SPACE, 40_000, store=tmp_path)
    assert not contents(tmp_path)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_simulator_is_not_accused(name):
    theta = SPACE.sample(8000, np.random.default_rng(0))
    for seed in range(5):
        assert not simulate_at(SOUND[name], theta, seed=seed).source.failures


def test_self_seeding_is_refused_wherever_a_simulator_runs():
    def distance(theta, x):
        return ((theta - x) ** 2).sum(axis=-1)

    with ThreadPoolExecutor(2) as threads:
        for call in (
            lambda: simulate(fixed, SPACE, 1),
            lambda: simulate(
                lambda t, rng: t + np.random.default_rng(1).random(t.shape), SPACE, 9, timeout=60
            ),
            lambda: simulate(SELF_SEEDED["numpy"], SPACE, 9, executor=threads),
            lambda: simulate_at(fixed, np.ones(2000), seed=0, least_rows=2000),
            lambda: ny.fit(simulator=fixed, space=SPACE),
            lambda: ny.calibrate(distance, simulator=fixed, space=SPACE),
            lambda: ny.toys(distance, fixed, SPACE),
        ):
            with pytest.raises(ValueError, match="seeds itself"):
                call()


def test_a_slow_simulator_pays_only_a_few_rows_for_the_check(monkeypatch):
    monkeypatch.setattr(seeding, "SECONDS", 0)
    simulate(slow := detector(), SPACE, 10_000)
    simulate_at(slow, [[0.5, 1.5]], seed=0)
    assert sum(slow.rows) == 10_001 + CHECK_ROWS
    with pytest.raises(ValueError, match="seeds itself"):
        simulate(SELF_SEEDED["one column"], SPACE, 10_000)


def test_hangs_and_crashes_cost_only_their_rows():
    def unruly(theta, rng):
        print("chatter")
        if theta[0, 0] == 1:
            sum(range(10**12))  # never lets go of the interpreter
        if theta[0, 0] == 3:
            os._exit(7)
        return theta

    x = simulate_at(unruly, np.arange(5.0), seed=0, timeout=0.5)
    np.testing.assert_equal(x.load()["x"].values[:, 0], [0, np.nan, 2, np.nan, 4])
    assert x.source.failures == {1: "took over 0.5 s", 3: "crashed with exit status 7"}


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        (lambda theta, rng: 1 / 0, "every one of the first 500 rows.*ZeroDivisionError"),
        (lambda theta: theta, "every one.*TypeError.*sim\\(theta, rng\\)"),
        (lambda theta, rng: theta * np.nan, "every one.*NaN"),
        (lambda theta, rng: None, "every one.*returned None"),
        (lambda theta, rng: np.zeros(3), "returned 3 rows for 1 rows"),
        (lambda theta, rng: theta[:1], "returned 1 rows for 2 rows"),
        (lambda theta, rng: np.ones((len(theta), len(theta))), "output changed"),
    ],
)
def test_a_broken_simulator_is_an_error(simulator, message):
    with pytest.raises(ValueError, match=message):
        simulate(simulator, SPACE, 10_000)


@pytest.mark.parametrize(
    "bad", [{"n": 0}, {"n": 2.5}, {"seed": None}, {"executor": 0}, {"timeout": 0}, {"space": (0, 1)}]
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} "):
        simulate(gaussian, **{"space": SPACE, "n": 5} | bad)


def test_a_simulator_may_overwrite_theta_and_its_own_output():
    buffer = np.empty((1000, 2))

    def careless(theta, rng):
        buffer[: len(theta)] = theta
        theta[:] = 0
        return buffer[: len(theta)]

    theta, x = simulate(careless, SPACE, 200)
    assert SPACE.contains(theta).all()
    np.testing.assert_array_equal(x, theta)


@pytest.mark.parametrize("proposal", [None, [stats.norm(0.5, 1), stats.uniform(1, 1)]])
def test_a_longer_run_extends_a_shorter_one(proposal):
    long = simulate(gaussian, SPACE, 3000, proposal=proposal)
    for n in (1, 77, 1234):
        np.testing.assert_equal(simulate(gaussian, SPACE, n, proposal=proposal), [part[:n] for part in long])


def test_no_random_number_serves_twice():
    def noise(theta, rng):
        return rng.random(len(theta))

    theta, x = simulate(noise, Space(u=(0, 1)), 5000)
    draws = [theta[:, 0], x, simulate(noise, SPACE, 5000, seed=1)[1]]
    draws += [simulate_at(noise, x, seed=s).load()["x"].values[:, 0] for s in (0, (0, 0), (0, 1))]
    assert len(np.unique(draws)) == 30_000


@pytest.mark.parametrize("n", [40, 1000, 100_000, 1_000_000])
def test_chunks_are_few_and_small(n):
    edges = run.chunk_edges(n)
    assert edges[-1] == n and np.diff(edges).max() <= n / 20 and len(edges) < 250 + n / 1000


def test_draws_do_not_depend_on_the_executor():
    def results(executor):
        at = simulate_at(lambda t, rng: gaussian(t, rng), np.ones(99), seed=(1, 2), executor=executor)
        return [
            *simulate(lambda t, rng: gaussian(t, rng), SPACE, 300, executor=executor),
            at.load()["x"].values,
        ]

    with ThreadPoolExecutor(3) as threads, open_executor(2) as processes:
        np.testing.assert_equal(results(threads), results(None))
        np.testing.assert_equal(results(processes), results(None))
        assert os.getpid() not in map_ordered(lambda _: os.getpid(), range(4), processes)


def test_map_is_ordered_lazy_and_bounded():
    items = count()
    with ThreadPoolExecutor(2) as threads:
        results = map_ordered(lambda i: time.sleep(0.01 * (i % 2 == 0)) or i, items, threads)
        assert [next(results) for _ in range(10)] == list(range(10))
        results.close()
    assert next(items) <= 18


def test_an_error_stops_local_processes():
    with pytest.raises(ZeroDivisionError):
        list(map_ordered(lambda i: time.sleep(1000) if i else 1 / i, range(20), 2))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_a_store_resumes_and_extends_with_nothing_simulated_twice(tmp_path):
    seen = []

    def counted(theta, rng):
        seen.append(len(theta))
        return gaussian(theta, rng)

    for n in (77, 30, 213, 400):
        result = simulate(counted, SPACE, n, store=tmp_path)
        np.testing.assert_equal(result, simulate(gaussian, SPACE, n))
    assert sum(seen) == 400 + CHECK_ROWS and open_store(tmp_path).space == SPACE

    whole, lost = contents(tmp_path), tmp_path / "rows-000000000100.arrow"
    lost.write_bytes(whole[lost.name][:99])
    with pytest.raises(ValueError, match="100.arrow is damaged"):
        open_store(tmp_path)
    lost.unlink()
    with pytest.raises(ValueError, match="100.arrow is missing"):
        open_store(tmp_path)
    simulate(counted, SPACE, 400, store=tmp_path)
    assert sum(seen) == 405 + CHECK_ROWS and contents(tmp_path) == whole
    assert pa.ipc.open_file(whole[lost.name]).read_all()["x.x"].to_pylist() == result[1][100:105].tolist()


@pytest.mark.parametrize(
    "change",
    [
        {"simulator": partial(gaussian, sigma=2.0)},
        {"space": Space(b=(1, 2), mu=(0, 1))},
        {"seed": 1},
        {"proposal": [stats.beta(2, 2), stats.uniform(1, 1)]},
    ],
)
def test_a_store_of_another_origin_is_refused(change, tmp_path):
    arguments = {"simulator": partial(gaussian, sigma=1.0), "space": SPACE, "n": 3, "store": tmp_path}
    simulate(**arguments)
    with pytest.raises(ValueError, match=f"another {next(iter(change))}"):
        simulate(**arguments | change)


def test_only_stores_of_this_version_are_used(tmp_path):
    with pytest.raises(ValueError, match="every one"):
        simulate(lambda theta, rng: 1 / 0, SPACE, 3, store=tmp_path / "store")
    simulate(gaussian, SPACE, 3, store=tmp_path / "store")
    with pytest.raises(ValueError, match="not a store"):
        simulate(gaussian, SPACE, 3, store=tmp_path)
    manifest = tmp_path / "store" / "store.json"
    manifest.write_text(manifest.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(ValueError, match="format version 3"):
        open_store(tmp_path / "store")


WRITER = """
import multiprocessing, sys, time
from concurrent.futures import ProcessPoolExecutor
import neyman as ny
def stalls(theta, rng):
    if len(theta) == 2: time.sleep(1000)
    return theta + rng.normal(size=theta.shape)
stalls.identity = "gaussian"
pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
ny.simulate(stalls, ny.Space(mu=(0, 1), b=(1, 2)), 60, store=sys.argv[1], executor=pool)
"""


def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path):
    same = partial(gaussian)
    same.identity = "gaussian"
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], start_new_session=True) as first:
        try:
            while len(list(tmp_path.glob("*.arrow"))) < 50:
                assert first.poll() is None
                time.sleep(0.02)
            with pytest.raises(ValueError, match="Another run is writing"):
                simulate(same, SPACE, 60, store=tmp_path)
            np.testing.assert_equal(open_store(tmp_path).theta, simulate(same, SPACE, 50, store=tmp_path)[0])
            first.kill()  # its forked worker lives on
            first.wait()
            np.testing.assert_equal(simulate(same, SPACE, 60, store=tmp_path), simulate(gaussian, SPACE, 60))
        finally:
            os.killpg(first.pid, signal.SIGKILL)


def test_a_new_store_is_locked_before_its_first_row(tmp_path):
    def second_run(theta, rng):
        return simulate(gaussian, SPACE, len(theta), store=tmp_path)[1]

    with pytest.raises(ValueError, match="every one.*Another run is writing"):
        simulate(second_run, SPACE, 1, store=tmp_path)


def test_a_file_is_closed_before_it_is_renamed(tmp_path, monkeypatch):
    was_open, rename = [], Path.replace

    def watched(draft, target):
        was_open.append(str(draft) in [file.path for file in psutil.Process().open_files()])
        return rename(draft, target)

    monkeypatch.setattr(Path, "replace", watched)
    simulate(gaussian, SPACE, 2, store=tmp_path)
    assert was_open == [False] * 3


NESTED = """
import multiprocessing
import neyman as ny
def double(theta, rng): return 2 * theta
def job():
    theta, x = ny.simulate(double, ny.Space(mu=(0, 1)), 4, executor=1)
    print((x == 2 * theta).all())
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=job).start()
"""


def test_a_scripts_simulator_reaches_the_workers_from_a_spawned_process(tmp_path):
    (tmp_path / "job.py").write_text(NESTED)
    assert subprocess.check_output([sys.executable, tmp_path / "job.py"], text=True) == "True\n"


def every_form(theta, rng):
    if (theta[:, 0] > 0.8).any():
        raise ValueError("too large")
    return {"table": pd.DataFrame(columns(theta)), "sets": sets(theta), "cells": FORMS["cells"](theta)}


every_form.identity = "every form"


def test_a_store_of_format_version_1_opens_whole_and_extends(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "stored" / "store-1", tmp_path / "store")
    stored, before = open_store(folder), contents(folder)
    assert stored.space == SPACE and len(stored.theta) == 10
    failed = stored.theta[:, 0] > 0.8
    assert failed.any() and list(stored.failures) == np.flatnonzero(failed).tolist()
    assert_same(stored.x[~failed], every_form(stored.theta[~failed], None))

    extended, fresh = simulate(every_form, SPACE, 30, store=folder), simulate(every_form, SPACE, 30)
    np.testing.assert_equal(extended[0], fresh[0])
    assert_same(extended[1], fresh[1])
    assert before.items() < contents(folder).items()


def detector(gain=2.0, tail=0.0):
    def measure(theta, rng):
        measure.rows.append(len(theta))
        x = gain * theta + rng.normal(size=theta.shape) + tail * (theta[:, :1] > 0.93)
        return np.where(theta[:, 1:] > 1.9, np.nan, x)

    measure.rows = []
    return measure


@pytest.fixture
def hashed(tmp_path):
    """Release 0.1.0 simulated 24 rows of `detector()` here, and then 6 more with a timeout."""
    return shutil.copytree(Path(__file__).parent / "stored" / "store-1-hashed", tmp_path / "store")


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_version_1_store_knows_its_simulator_by_its_rows_and_then_by_its_source(hashed, timeout):
    before = contents(hashed)
    theta, x = simulate(detector(), SPACE, 40, store=hashed, timeout=timeout)
    np.testing.assert_equal(x[:24], simulate(detector(), SPACE, 24)[1])
    np.testing.assert_equal(x[30:], simulate(detector(), SPACE, 40, timeout=timeout)[1][30:])
    assert json.loads(before.pop("store.json"))["version"] == 1 and before.items() < contents(hashed).items()
    assert json.loads(contents(hashed)["store.json"])["version"] == 2
    simulate(again := detector(), SPACE, 45, store=hashed)
    assert sum(again.rows) == 5


@pytest.mark.parametrize("other", [detector(gain=2.001), detector(tail=1.0), gaussian])
def test_a_version_1_store_refuses_another_simulator(hashed, other):
    before = contents(hashed)
    with pytest.raises(ValueError, match="another simulator"):
        simulate(other, SPACE, 40, store=hashed)
    assert contents(hashed) == before


def test_a_version_1_store_goes_on_failing_rows_with_infinity(hashed):
    def measure(theta, rng):
        return np.nan_to_num(detector()(theta, rng), nan=np.inf)

    for n in (60, 100):
        theta, _ = result = simulate(measure, SPACE, n, store=hashed)
        assert list(result.failures) == np.flatnonzero(theta[:, 1] > 1.9).tolist()


def test_a_slow_simulator_replays_only_a_few_rows_and_says_so(hashed, monkeypatch, caplog):
    monkeypatch.setattr(replay, "SECONDS", 0)
    simulate(slow := detector(), SPACE, 30, store=hashed)
    assert sum(slow.rows) < 30 + CHECK_ROWS and "its first 20 rows" in caplog.text


SCRIPT = """
import logging
from dataclasses import dataclass
import numpy as np
from scipy import stats
SETTINGS = {"gain": 11, "tags": {"a", "b", "c"}, "log": logging.getLogger("detector"), "shape": np.exp}
@dataclass
class Cut:
    least: float = 12
    def __post_init__(self): self.most = 13
def helper(theta):
    if theta.max() > 1e9: return theta - Cut().most
    return np.array([row * SETTINGS["gain"] + 14 for row in theta])
class Detector:
    def __init__(self, shift): self.noise, self.shift, self.calls = stats.norm(0, 15), np.array([shift]), 0
    def __call__(self, theta, rng):
        self.calls += 1
        return helper(theta) + self.shift + self.smear(rng)
    def smear(self, rng, width=16): return self.noise.rvs(random_state=rng) * width
def make(detector, scale): return lambda t, rng: detector(t, rng) * scale, lambda t, rng: detector(t, rng) / 2
simulator = make(Detector(17), 18)[0]
"""
EDITS = [(str(number), "7") for number in range(11, 19)]
EDITS += [("np.exp", "np.log"), ("theta - Cut", "theta + Cut"), ("[0]", "[1]")]


@pytest.fixture(params=["file", "notebook", "no source"])
def load(request, tmp_path, monkeypatch):
    """A function that runs a script in one of three ways, and gives its `simulator`."""
    names = (str(tmp_path / f"{number}.py") for number in count())

    def run_script(text):
        name, scope, units = next(names), {"__name__": "__main__"}, [text]
        if request.param == "file":
            Path(name).write_text(text)
        elif request.param == "notebook":  # as IPython keeps a cell, and runs it
            monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
            units = [ast.Module([statement], []) for statement in ast.parse(text).body]
        read_definition.cache_clear()
        for unit in units:
            exec(compile(unit, name, "exec"), scope)
        return scope["simulator"]

    return run_script


def test_identity_follows_every_change_of_code_or_settings(load):
    changed = {identify(load(SCRIPT.replace(*edit))) for edit in EDITS}
    assert len(changed | {identify(load(SCRIPT))}) == len(EDITS) + 1
    assert identify(load(f"# moved down a line\n{SCRIPT}")) == identify(load(SCRIPT))


@pytest.mark.parametrize("load", ["file", "notebook"], indirect=True)
def test_identity_ignores_the_process_the_python_the_layout_and_tallies(load):
    tidied = SCRIPT.replace("helper(theta):", 'helper(\n  theta: np.ndarray,\n):  # why\n    "What it does."')
    simulator = load(tidied)
    simulator(np.ones((1, 1)), np.random.default_rng(0))
    # Python 3.11 and 3.13 give this. If it changes, stores need a new version.
    assert identify(simulator) == identify(load(SCRIPT)) == "<lambda>-6e1b9c1d89cf26ec"


@pytest.mark.parametrize("load", ["file"], indirect=True)
def test_a_file_edited_since_it_ran_does_not_lend_its_identity(load):
    edited = SCRIPT.replace("theta - Cut", "theta + Cut")
    new, old = identify(load(edited)), load(SCRIPT)
    Path(old.__code__.co_filename).write_text(edited)
    assert identify(old) != new


def test_a_simulator_may_state_its_identity():
    named = partial(gaussian)
    named.identity = "detector v2"
    assert identify(named) == "detector v2"


def test_a_large_store_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "MAX_LOADED", 2**20)
    theta, x = simulate(lambda t, rng: t[:, :1] * np.ones(1000), SPACE, 2000, store=tmp_path)
    assert isinstance(x, Observations)
    rows = np.random.default_rng(0).choice(2000, 50)
    tracemalloc.start()
    values = open_store(tmp_path).x[rows].load()["x"].values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(values[:, -1], theta[rows, 0])
    assert peak < 16e6 / 5


def test_simulating_imports_nothing_heavy():
    script = (
        "import sys, neyman.simulation as s, neyman; s.simulate(lambda t, r: t, neyman.Space(a=(0, 1)), 9);"
        "print(*{'jax', 'dask', 'pyarrow', 'pandas'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script], text=True).strip()
