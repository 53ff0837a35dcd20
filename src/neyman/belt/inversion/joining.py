"""Pieces that are one: at neighbouring whole values, or across the ends of a periodic axis."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from neyman.belt.inversion.pieces import Pieces
from neyman.data.axes import Integer, Periodic
from neyman.data.space import Space


def joined(pieces: Pieces, space: Space) -> Pieces:
    owner, lower, upper, size = pieces
    whole, periodic = space.are(Integer), space.are(Periodic)
    starts, stops = (
        periodic & (np.abs(end - bound) < 1e-9 * space.width)
        for end, bound in ((lower, space.lower), (upper, space.upper))
    )
    links = [np.empty((2, 0), int)]
    for offset in range(1, np.bincount(owner).max(initial=0)):
        b = (a := np.flatnonzero(owner[offset:] == owner[:-offset])) + offset
        gap = np.maximum(lower[a], lower[b]) - np.minimum(upper[a], upper[b])
        meet = (whole & (gap == 1)) | (starts[a] & stops[b]) | (stops[a] & starts[b])
        links.append(np.array([a, b])[:, meet.any(axis=1) & (meet | (gap <= 0)).all(axis=1)])
    a, b = np.hstack(links)
    count, label = connected_components(
        coo_array((np.ones(len(a)), (a, b)), (len(owner),) * 2), directed=False
    )

    def over_each(pick: np.ufunc, values: Any) -> Any:
        order = np.argsort(label, kind="stable")
        return pick.reduceat(values[order], np.searchsorted(label[order], np.arange(count)))

    across = over_each(np.maximum, starts) & over_each(np.maximum, stops)
    turn = space.width * (across[label] & ~stops & (starts | (lower + upper < space.lower + space.upper)))
    lower, upper = over_each(np.minimum, lower + turn), over_each(np.maximum, upper + turn)
    all_round = across & (upper - lower >= space.width)
    lower, upper = np.where(all_round, space.lower, lower), np.where(all_round, space.upper, upper)
    return Pieces(over_each(np.minimum, owner), lower, upper, over_each(np.add, size))
