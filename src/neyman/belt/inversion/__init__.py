"""The one inversion: from a test at every θ to the set of θ that pass, with no grid from the user.

`excess(rows, points)` is at most 0 inside a region.
"""

from neyman.belt.inversion.box import in_box
from neyman.belt.inversion.joining import joined
from neyman.belt.inversion.pieces import Pieces
from neyman.belt.inversion.whole import at_whole_values
from neyman.data.axes import Integer, Periodic
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched


def invert(excess: Batched, n: int, space: Space, nodes: Array, frugal: bool = False) -> Pieces:
    """`nodes` (m, d) holds the first scan's values along each axis.

    `frugal` is for toys: dips are taken for noise, and only followed for a row that has nothing inside,
    ends are refined less, and thin parts are not traced between a grid's nodes.
    """
    pieces = (at_whole_values if space.are(Integer).any() else in_box)(excess, n, space, nodes, frugal)
    return joined(pieces, space) if (space.are(Integer) | space.are(Periodic)).any() else pieces
