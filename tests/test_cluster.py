"""A real Dask scheduler and two worker processes, on loopback."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import distance

import neyman as ny
from neyman.data.space import Space
from neyman.simulation import open_store, simulate

SPACE = Space(mu=(0, 1))
SCRIPT = """
import os, sys, time
from neyman.simulation import simulate
from neyman.data.space import Space

def slow(theta, rng):
    time.sleep(float(os.environ.get("SECONDS_A_ROW", 0)) * len(theta))
    return theta + rng.normal(size=theta.shape)

simulate(slow, Space(mu=(0, 1)), 400, store=sys.argv[1], executor=sys.argv[2] or None)
"""


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": {"SECONDS_A_ROW": "0.01"}}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_dask_gives_the_same_draws_and_failures(client):
    def patchy(theta, rng):
        if theta.max() == slowest:
            time.sleep(1000)
        return np.where(theta < 0.1, np.nan, theta + rng.normal(size=theta.shape))

    slowest = simulate(lambda theta, rng: theta, SPACE, 60)[0].max()
    here, there = (simulate(patchy, SPACE, 60, timeout=0.5, executor=e) for e in (None, client))
    np.testing.assert_equal(there, here)
    assert there.failures == here.failures
    assert list(there.failures.values()).count("took over 0.5 s") == 1


def test_both_workers_take_a_share(client):
    _, pids = simulate(lambda t, rng: time.sleep(0.02) or [os.getpid()] * len(t), SPACE, 40, executor=client)
    assert set(pids) == set(client.run(os.getpid).values())


def test_killing_a_worker_and_then_the_client_leaves_the_same_store(client, tmp_path):
    def command(store, address=""):
        return [sys.executable, "-c", SCRIPT, str(tmp_path / store), address]

    def chunks(store):
        return {path.name: path.read_bytes() for path in (tmp_path / store).glob("[!.]*")}

    def wait_for(files, process):
        deadline = time.monotonic() + 60
        while len(chunks("disturbed")) < files:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)

    with subprocess.Popen(command("disturbed", client.scheduler.address)) as process:
        try:
            wait_for(30, process)
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
            wait_for(90, process)
        finally:
            process.kill()
    assert 150 < len(open_store(tmp_path / "disturbed").theta) < 400
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "disturbed").glob("*.arrow")}

    subprocess.run(command("disturbed", client.scheduler.address), check=True)
    subprocess.run(command("undisturbed"), check=True)
    assert chunks("disturbed") == chunks("undisturbed")
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in written.items())


def test_fit_calibrate_toys_and_regions_give_the_same_answers_on_dask(client, tmp_path):
    def simulator(theta, rng):
        (tmp_path / str(os.getpid())).touch()
        return rng.normal(theta, 0.1)

    def answers(executor):
        x, settings = np.linspace(0, 1, 50), {"space": SPACE, "n": 600, "executor": executor}
        analysis = ny.fit(simulator=simulator, model=ny.GaussianAnsatz(max_steps=64), **settings)
        belt = ny.calibrate(distance, simulator=simulator, adaptive=True, **settings)
        toys = ny.toys(distance, simulator, **settings)
        return analysis.region(x, executor=executor).upper, belt.region(x).upper, toys.pvalue(0.5, x)

    there = answers(client)
    assert {int(path.name) for path in tmp_path.iterdir()} <= set(client.run(os.getpid).values())
    for remote, local in zip(there, answers(None), strict=True):
        np.testing.assert_allclose(remote, local, atol=1e-6)


def test_the_manuals_recipe_finds_a_simulator_in_the_working_folder(tmp_path):
    page = (Path(__file__).parents[1] / "docs/simulation.md").read_text()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    recipe = re.search(r"```sh\n(dask .*?)```", page, re.S)[1].replace("8786", str(port))
    recipe = recipe.replace("--nworkers 4", "--nworkers 1").replace("8787", "0")
    scheduler, worker, command = (shlex.split(line.rstrip("&")) for line in recipe.splitlines())
    (tmp_path / "module.py").write_text("from gains import GAIN\ndef function(t, rng): return GAIN * t\n")
    (tmp_path / "gains.py").write_text("GAIN = 2\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    settings = {"cwd": tmp_path, "env": os.environ | {"PATH": path}}

    def run(store):
        words = [{"100000": "20", "STORE": store}.get(word, word) for word in command]
        return subprocess.run(words, capture_output=True, text=True, timeout=120, **settings)

    servers = [subprocess.Popen(words, **settings) for words in (worker, scheduler)]
    try:
        assert "holds 20 pairs, of which 0 failed" in run("first").stdout
        theta, x, *_ = open_store(tmp_path / "first")
        np.testing.assert_equal(x.load()["x"].values, 2 * theta)
        (tmp_path / "gains.py").write_text("GAIN = 30\n")
        assert "another version of the module gains" in run("second").stderr
    finally:
        for server in servers:
            server.terminate()
            server.wait()
