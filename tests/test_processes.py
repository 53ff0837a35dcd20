"""Forked workers, threads, and the limits on them."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from helpers import distance
from threadpoolctl import threadpool_limits

import neyman as ny
from neyman import problems
from neyman.numerics import threads

FORKING = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import neyman as ny

theta, x = ny.problems.voltmeter().sample(2_000)

def work(rows):
    fitted = ny.fit(theta[:rows], x[:rows], model=ny.GaussianAnsatz(max_steps=300))
    return analysis.region([0.0]), fitted.estimate([0.0]).value, float(ny.mutual_information(theta, x))

def diverge():
    ny.GaussianAnsatz(periodic=["absent"]).fit(theta, x)

analysis = ny.fit(theta, x, model=ny.GaussianAnsatz(max_steps=300))
here = work(1_000)
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    print(repr(pool.submit(work, 1_000).result()) == repr(here), pool.submit(diverge).exception())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_worker_infers_and_trains():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=200)
    assert done.stdout.startswith("True There is no column 'absent'"), done.stderr


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_statistic_stays_on_the_calling_thread_unless_it_allows_others(two_cores, allowed):
    callers = set()

    def statistic(theta, x):
        callers.add(threading.get_ident())
        return distance(theta, x)

    statistic.thread_safe = allowed
    theta, x = problems.gaussian().sample(20_000)
    regions = ny.calibrate(statistic, theta, x).region(x[np.abs(x[:, 0]) < 2])
    assert regions.size.mean() == pytest.approx(3.29, abs=0.1)
    assert (callers != {threading.get_ident()}) == allowed


def test_an_error_in_a_users_function_stops_the_threads(two_cores):
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        threads.on_cores(lambda i: threads.on_calling_thread(lambda: 1 / (i - 3)), list(range(50)))
    for thread in threading.enumerate()[before:]:
        thread.join(10)
    assert threading.active_count() <= before


def test_thread_limits_are_honoured(monkeypatch):
    def used():
        return set(threads.on_cores(lambda _: threading.get_ident(), list(range(50))))

    monkeypatch.setattr(threads, "CORES", 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(2):
        assert threading.get_ident() not in used()
        with threadpool_limits(1):
            assert used() == {threading.get_ident()}
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        assert used() == {threading.get_ident()}
