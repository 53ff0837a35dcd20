"""How finely a belt scans its space before it looks closer."""

from itertools import pairwise

import numpy as np

from neyman.belt.inversion import invert
from neyman.null.protocol import Null
from neyman.numerics import Array
from neyman.numerics.samples import at_most

_TRIALS = {1: 200, 2: 40, 3: 8}  # regions on which two counts are compared


def first_scan(null: Null) -> Array:
    """(m, d) nodes: the coarsest grid that finds the calibration pairs' regions as a finer one does."""
    grids, pairs, space, d = null.grids(), null.pairs, null.scanned, len(null.space)
    if pairs is None or len(grids) == 1:
        return grids[0]
    rows = at_most(max(_TRIALS[d] // (8 if null.statistic.costly else 1), 4), len(pairs.theta))
    theta, excess = pairs.theta[rows, :d], null.excess(pairs.summary[rows], pairs.conditions[rows], 0.9)
    inside = excess(np.arange(len(rows)), theta[:, None])[:, 0] < -0.05
    coarse = invert(excess, len(rows), space, grids[0])
    for nodes, finer in pairwise(grids):
        fine, own = invert(excess, len(rows), space, finer), theta[coarse.owner]
        sizes = [np.bincount(pieces.owner, pieces.size, len(rows)) for pieces in (coarse, fine)]
        holds = ((coarse.lower <= own) & (own <= coarse.upper)).all(axis=1)
        found = np.bincount(coarse.owner, holds, len(rows))[inside] > 0
        if found.all() and np.abs(sizes[0] - sizes[1]).sum() <= 0.002 * d**3 * sizes[1].sum():
            return nodes if nodes is grids[0] else finer  # fine structure gets a margin
        coarse = fine
    return grids[-1]
