"""Integer parameters: each of their values is tested, with a search over any continuous ones."""

import numpy as np

from neyman.belt.inversion.box import in_box
from neyman.belt.inversion.pieces import Pieces
from neyman.data.axes import Integer
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.numerics.threads import over_rows

_MOST_VALUES, _MOST_SEARCHES = 1_000_000, 10_000


def at_whole_values(excess: Batched, n: int, space: Space, nodes: Array, frugal: bool) -> Pieces:
    """Sizes count each whole value as 1. Pieces at neighbouring values are not yet joined."""
    whole = space.are(Integer)
    counts, most = space.width[whole].astype(int) + 1, _MOST_VALUES if whole.all() else _MOST_SEARCHES
    if (count := int(np.prod(counts, dtype=float))) > most:
        raise ValueError(
            f"A region tests at most {most:,} whole values, and {space} has {count:,}. Use plain bounds."
        )
    values = space.lower[whole] + np.indices(counts).reshape(len(counts), -1).T
    if whole.all():
        return _runs(excess, n, values, counts[-1])

    def filled(cases: Array, rest: Array) -> Array:
        theta = np.empty((len(cases), rest.shape[1], len(space)))
        theta[..., whole], theta[..., ~whole] = values[cases % count, None], rest
        return theta

    box = space.select(np.flatnonzero(~whole).tolist())
    found = in_box(
        lambda cases, rest: excess(cases // count, filled(cases, rest)),
        n * count,
        box,
        nodes[:, ~whole],
        frugal,
    )
    lower, upper = (filled(found.owner, end[:, None])[:, 0] for end in (found.lower, found.upper))
    return Pieces(found.owner // count, lower, upper, found.size)


def _runs(excess: Batched, n: int, values: Array, length: int) -> Pieces:
    """Of accepted values along the last axis, which has `length` of them."""

    def ends(rows: Array) -> Array:
        inside = (excess(rows, values[None]) <= 0).reshape(len(rows), -1, length)
        row, line, place = np.nonzero(np.diff(inside, prepend=False, append=False))
        return np.column_stack([rows[row], line * length + place])

    owner, place = (over_rows(ends, n, len(values)) if n else np.empty((0, 2), int)).T
    return Pieces(owner[::2], values[place[::2]], values[place[1::2] - 1], np.diff(place)[::2].astype(float))
