"""What every method of inversion takes and gives."""

from typing import NamedTuple

from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.numerics.threads import over_rows

ZOOMS = 12  # how often a find may be looked at more closely


class Pieces(NamedTuple):
    """Connected pieces: the row that each belongs to, its bounding box and its size."""

    owner: Array
    lower: Array
    upper: Array
    size: Array


def evaluate(f: Batched, rows: Array, points: Array) -> Array:
    """`f` in runs that stay in cache."""
    shared = len(points) == 1
    return over_rows(lambda r: f(rows[r], points if shared else points[r]), len(rows), points.shape[1])
