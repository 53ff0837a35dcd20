"""What several test files share."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import neyman as ny
from neyman import problems

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data are not here")


def allowance(level, toys, pairs_behind):
    """Four standard errors of a coverage: from the toys that measure it, and the pairs that set it."""
    return 4 * np.sqrt(level * (1 - level) * (1 / toys + 1 / pairs_behind))


def across(space, count):
    """A grid that includes the bounds."""
    unit = np.indices([count] * len(space)).reshape(len(space), -1).T / (count - 1)
    return space.lower + space.width * unit


def distance(theta, x):
    return ((x - theta) ** 2).sum(axis=-1)


def bounded(lower, upper):
    """The exact likelihood ratio of a unit Gaussian in a box."""
    return lambda theta, x: distance(theta, x) - distance(x.clip(lower, upper), x)


@cache
def voltmeter_analysis():
    problem = problems.voltmeter()
    return ny.fit(*problem.sample(60_000, seed=11), space=problem.space, model=ny.GaussianAnsatz(), seed=0)
