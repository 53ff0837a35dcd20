"""How finely a belt scans its space before it looks closer."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from neyman.belt.inversion import invert
from neyman.data.space import Space
from neyman.null.calibration import Calibration
from neyman.null.learned import LearnedNull, Null
from neyman.numerics import Array
from neyman.numerics.samples import at_most

_COUNTS = {1: [25, 97, 385, 1_537], 2: [25, 49, 97, 193], 3: [13, 25, 49]}  # along each axis
_TRIALS = {1: 200, 2: 40, 3: 8}  # regions on which two counts are compared


def first_scan(null: Null, space: Space, pairs: Calibration | None) -> Array:
    """(m, d) nodes: the coarsest scan that finds the calibration pairs' regions as a finer one does."""
    d = len(space)
    counts = _COUNTS.get(d, [9])
    if pairs is None or not isinstance(null, LearnedNull):
        return np.linspace(space.lower, space.upper, counts[d < 3])

    def nodes(count: int) -> Array:
        return np.column_stack([axis.at(np.linspace(0, 1, count)) for axis in null.axes])

    if null.discrete and d == 1:  # counts can accept slivers beyond the main interval
        return nodes(257 if pairs.conditions.size else 1_025)
    if null.discrete or d > 3:
        return nodes(counts[0])
    rows = at_most(_TRIALS[d], len(pairs.theta))
    theta, excess = pairs.theta[rows, :d], null.excess(pairs.summary[rows], pairs.conditions[rows], 0.9)
    inside = excess(np.arange(len(rows)), theta[:, None])[:, 0] < -0.05
    coarse = invert(excess, len(rows), space, nodes(counts[0]))
    for count, finer in pairwise(counts):
        fine, own = invert(excess, len(rows), space, nodes(finer)), theta[coarse.owner]
        sizes = [np.bincount(pieces.owner, pieces.size, len(rows)) for pieces in (coarse, fine)]
        holds = ((coarse.lower <= own) & (own <= coarse.upper)).all(axis=1)
        found = np.bincount(coarse.owner, holds, len(rows))[inside] > 0
        if found.all() and np.abs(sizes[0] - sizes[1]).sum() <= 0.002 * d**3 * sizes[1].sum():
            return nodes(count if count == counts[0] else finer)  # fine structure gets a margin
        coarse = fine
    return nodes(counts[-1])
