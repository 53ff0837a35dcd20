"""The one inversion: from a test at every θ to the set of θ that pass, with no grid from the user.

`excess(rows, points)` is at most 0 inside a region. A coarse scan finds everything that might be inside,
dips between its nodes included, and each find is then examined on its own scale.
"""

import numpy as np

from neyman.belt.inversion.grids import on_grids
from neyman.belt.inversion.line import on_line
from neyman.belt.inversion.minima import from_minima
from neyman.belt.inversion.pieces import Pieces
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.numerics.threads import over_rows


def invert(excess: Batched, n: int, space: Space, nodes: Array, frugal: bool = False) -> Pieces:
    """`nodes` (m, d) holds the first scan's values along each axis.

    `frugal` is for toys: dips are taken for noise, and only followed for a row that has nothing inside,
    ends are refined less, and thin parts are not traced between a grid's nodes.
    """
    d, steps, smooth = len(space), 8 if frugal else 40, not frugal

    def distance(rows: Array, points: Array) -> Array:  # close to linear near an end point
        values = excess(rows, points)
        return np.sqrt(np.fmin(values + 1, 1e200).clip(0)) - 1

    def solve(rows: Array) -> Array:
        if d == 1:
            pieces = on_line(distance, rows, nodes[:, 0], steps, smooth)
        elif d <= 3:
            pieces = on_grids(distance, rows, space, len(nodes), steps, smooth)
            if smooth and len(missed := np.setdiff1d(rows, pieces.owner)):  # a needle can elude every grid
                found = zip(pieces, from_minima(excess, distance, missed, space), strict=True)
                pieces = Pieces(*map(np.concatenate, found))
        else:
            pieces = from_minima(excess, distance, rows, space)
        table = np.column_stack(pieces)
        return table[np.lexsort((table[:, 1], table[:, 0]))]

    table = over_rows(solve, n, len(nodes) ** min(d, 3), 1 << 18) if n else np.empty((0, 2 + 2 * d))
    return Pieces(table[:, 0].astype(int), table[:, 1 : 1 + d], table[:, 1 + d : -1], table[:, -1])
