"""This library's side of each contest."""

import numpy as np
from contest import serve, timed

from neyman import GaussianAnsatz, MixturePosterior, Regression, Space, calibrate, coverage, waldo


def voltmeter(data):
    with timed():
        estimate = GaussianAnsatz().fit(data["theta"], data["x"]).estimate(data["grid"])
    return {"value": estimate.value[:, 0], "error": estimate.error[:, 0]}


def belt_of(model, data, bound):
    space = Space(**{f"theta{i}": (-bound, bound) for i in range(data["theta"].shape[1])})
    return calibrate(waldo(model.fit(data["theta"], data["x"])), data["theta2"], data["x2"], space=space)


def waldo_search(data, levels=(0.9,)):
    with timed():
        belt = belt_of(Regression(), data, 6)
        for level in levels:
            belt.region(data["observed"][:200], level)
    return {"covered": belt.covers(data["theta3"], data["x3"])}


def waldo_levels(data):
    return waldo_search(data, (0.68, 0.95, 0.9))


def waldo_2d(data):
    with timed():
        belt = belt_of(MixturePosterior(), data, 10)
    return {"covered": belt.covers(data["theta3"], data["x3"])}


def regions_1d(data):
    belt = belt_of(Regression(), data, 6)
    belt.region(data["observed"][:2])
    with timed():
        regions = belt.region(data["observed"])
    inner = np.flatnonzero(~regions.at_edge & ~regions.empty)[:1_000]
    ends, x = regions.upper[inner], data["observed"][inner]
    p, further = belt.pvalue(ends, x), belt.pvalue(ends - 1e-3, x)
    return {"precision": np.abs((p - 0.1) / (further - p)).max() * 1e-3}


def regions_2d(data):
    belt = belt_of(MixturePosterior(), data, 10)
    belt.region(data["observed"][:1])
    with timed():
        regions = belt.region(data["observed"])
    misses = []
    for row in np.flatnonzero(~regions.at_edge)[:20]:  # against a fine scan around each region's right end
        steps = regions.upper[row, 0] + np.linspace(-0.05, 0.05, 101)
        grid = np.stack(
            np.meshgrid(steps, np.linspace(regions.lower[row, 1], regions.upper[row, 1], 200)), axis=-1
        )
        grid = grid.reshape(-1, 2).clip(-10, 10)
        misses.append(grid[belt.covers(grid, data["observed"][row]), 0].max() - regions.upper[row, 0])
    return {"precision": np.abs(misses).max()}


def check(data):
    with timed():
        estimate = [coverage(t, c).at(t).value for t, c in zip(data["theta"], data["covered"], strict=True)]
    return {"estimate": estimate}


serve(globals())
