"""From the outermost nodes of each piece on a grid to its bounding box, for all pieces at once."""

from typing import NamedTuple

import numpy as np

from neyman.belt.inversion.pieces import Pieces, evaluate
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, crossing, lattice

# By dimension, the moves across that are tried with each stride outwards, in strides.
_SIDEWAYS = {2: np.sinh(np.linspace(-2.6, 2.6, 11)), 3: np.array([-2.5, -0.8, 0, 0.8, 2.5])}


class Outline(NamedTuple):
    """Pieces as a grid shows them. In each direction: the outermost node inside, and the next one."""

    owner: Array
    size: Array
    cell: Array  # (pieces, d)
    points: Array  # (pieces, directions, 2, d); the two are the same on the rim of a grid
    values: Array  # (pieces, directions, 2)


def directions(d: int) -> Array:
    """(2d, d): down each axis, and then up each."""
    return np.vstack([-np.eye(d, dtype=int), np.eye(d, dtype=int)])


def refined(f: Batched, outline: Outline, space: Space, steps: int, smooth: bool) -> Pieces:
    d = len(space)
    owner, (inner, outer) = np.repeat(outline.owner, 2 * d), outline.points.reshape(-1, 2, d).swapaxes(0, 1)
    tips, cut = inner.copy(), (inner != outer).any(axis=1)
    f_inner, f_outer = outline.values.reshape(-1, 2)[cut].T
    tips[cut] = crossing(f, owner[cut], inner[cut], outer[cut], f_inner, f_outer, steps)
    if smooth:
        tips = _followed(f, owner, tips, np.repeat(outline.cell, 2 * d, axis=0), space)
    by_piece = tips.reshape(-1, 2 * d, d)
    return Pieces(outline.owner, by_piece.min(axis=1), by_piece.max(axis=1), outline.size)


def _followed(f: Batched, owner: Array, tips: Array, cell: Array, space: Space) -> Array:
    """Each tip, moved out in its direction along any horn that is too thin for its grid."""
    d = len(space)
    across = _SIDEWAYS[d][lattice(len(_SIDEWAYS[d]), d - 1)]
    fans = np.array([np.insert(across, j, sign, axis=1) for sign in (-1, 1) for j in range(d)])
    rows, stride = np.arange(len(tips)), np.full(len(tips), 0.5)  # in cells
    way, bounds = rows % (2 * d), np.append(space.lower, space.upper)
    for _ in range(24):
        w = rows[(stride > 0.02) & (tips[rows, way % d] != bounds[way])]
        if not len(w):
            break
        trials = tips[w, None] + fans[way[w]] * (stride[w, None] * cell[w])[:, None]
        trials = trials.clip(space.lower, space.upper)
        values = evaluate(f, owner[w], trials)
        inside = values.min(axis=1) <= 0
        tips[w[inside]] = trials[inside, values[inside].argmin(axis=1)]
        stride[w] *= np.where(inside, 1.4, 0.5)
    return tips
