"""The pieces of regions in a box of continuous parameters.

A coarse scan finds everything that might be inside, dips between its nodes included, and each find is then
examined on its own scale.
"""

import numpy as np

from neyman.belt.inversion.grids import on_grids
from neyman.belt.inversion.line import on_line
from neyman.belt.inversion.minima import from_minima
from neyman.belt.inversion.pieces import Pieces
from neyman.data.axes import Log
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.numerics.threads import over_rows


def in_box(in_units: Batched, n: int, box: Space, nodes: Array, frugal: bool) -> Pieces:
    """It searches along the logarithm of a `Log` axis, and gives ends and sizes in the user's units."""
    scale, log = Straightening(box), box.are(Log)
    space, nodes, d, steps, smooth = scale.straight, scale(nodes), len(box), 8 if frugal else 40, not frugal
    excess = (lambda rows, points: in_units(rows, scale.invert(points))) if log.any() else in_units

    def distance(rows: Array, points: Array) -> Array:  # close to linear near an end point
        values = excess(rows, points)
        return np.sqrt(np.fmin(values + 1, 1e200).clip(0)) - 1

    def solve(rows: Array) -> Array:
        if d == 1:
            pieces = on_line(distance, rows, nodes[:, 0], steps, smooth)
        elif d <= 3:
            pieces = on_grids(distance, rows, space, len(nodes), steps, smooth, log)
            if smooth and len(missed := np.setdiff1d(rows, pieces.owner)):  # a needle can elude every grid
                found = zip(pieces, from_minima(excess, missed, space, log), strict=True)
                pieces = Pieces(*map(np.concatenate, found))
        else:
            pieces = from_minima(excess, rows, space, log)
        table = np.column_stack(pieces)
        return table[np.lexsort((table[:, 1], table[:, 0]))]

    table = over_rows(solve, n, len(nodes) ** min(d, 3), 1 << 18) if n else np.empty((0, 2 + 2 * d))
    lower, upper = scale.invert(table[:, 1 : 1 + d]), scale.invert(table[:, 1 + d : -1])
    return Pieces(table[:, 0].astype(int), lower, upper, table[:, -1] if d > 1 else (upper - lower)[:, 0])
