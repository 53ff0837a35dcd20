"""Many parameters, and needles that no grid resolves: pieces grown from minima."""

import numpy as np
from scipy.special import ndtri

from neyman.belt.inversion.pieces import Pieces, evaluate
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, crossing, derivatives, descend, spread


def from_minima(excess: Batched, distance: Batched, rows: Array, space: Space, log: Array) -> Pieces:
    """One piece for each separate minimum, measured by profiling and sampling."""
    d, tries = len(space), 4
    scan = space.lower + space.width * spread(512, d)
    starts = scan[np.argsort(evaluate(excess, rows, scan[None]), axis=1)[:, :tries]]
    repeated = np.repeat(rows, tries)
    minima, depth = descend(
        lambda r, p: excess(repeated[r], p), starts.reshape(-1, d), space.lower, space.upper, space.width / 8
    )
    minima, separate = minima.reshape(-1, tries, d), (depth <= 0).reshape(-1, tries)
    for i in range(tries):
        for j in range(i):
            path = np.linspace(minima[:, i], minima[:, j], 7, axis=1)
            separate[:, i] &= ~(separate[:, j] & (excess(rows, path) <= 0).all(axis=1))
    owner, centre = repeated[separate.ravel()], minima[separate]
    depth, n = distance(owner, centre[:, None])[:, 0], len(owner)
    if not n:
        return Pieces(owner, centre, centre, depth)

    step = np.tile(space.width / 20, (n, 1))
    for _ in range(3):  # match the stencil to the piece
        hessian = derivatives(excess, owner, centre.clip(space.lower + step, space.upper - step), step)[1]
        bend, axes = np.linalg.eigh(hessian)
        shape = (
            (axes / np.abs(bend).clip(1e-3)[:, None]) @ axes.swapaxes(1, 2) * step[:, None] * step[..., None]
        )
        step = np.minimum(
            step / np.sqrt(np.abs(np.diagonal(hessian, axis1=1, axis2=2)).clip(1e-2)), space.width / 4
        )
    radius = np.sqrt(2 * np.diagonal(shape, axis1=1, axis2=2))

    piece, side, axis = (a.ravel() for a in np.indices((n, 2, d)))
    fixed, lean = np.eye(d, dtype=bool)[axis], shape[piece, axis] / shape[piece, axis, axis][:, None]

    extremes = centre[piece]

    def profile(which: Array, points: Array) -> Array:
        value, at = points[:, 0], piece[which]
        start = centre[at] + lean[which] * (value - centre[at, axis[which], None])
        lower, upper = (np.where(fixed[which], value, bound) for bound in (space.lower, space.upper))
        extremes[which], least = descend(
            lambda r, p: excess(owner[at[r]], p), start, lower, upper, step[at] / 2
        )
        return np.sqrt((least + 1).clip(0))[:, None] - 1

    bound = np.array([space.lower, space.upper])[side, axis]
    inner, f_inner = centre[piece, axis], depth[piece]
    outer, f_outer, open_ended = inner.copy(), f_inner.copy(), np.arange(len(piece))
    for stretch in 1.3 * 3.0 ** np.arange(12):
        w = open_ended
        inner[w], f_inner[w] = outer[w], f_outer[w]
        outer[w] = centre[piece[w], axis[w]] + (2 * side[w] - 1) * stretch * radius[piece[w], axis[w]]
        outer[w] = outer[w].clip(space.lower[axis[w]], space.upper[axis[w]])
        f_outer[w] = profile(w, outer[w, None, None])[:, 0]
        if not len(open_ended := w[(f_outer[w] <= 0) & (outer[w] != bound[w])]):
            break
    cut = np.flatnonzero(f_outer > 0)
    brackets = inner[cut, None], outer[cut, None], f_inner[cut], f_outer[cut]
    outer[cut] = crossing(profile, cut, *brackets, 4)[:, 0]
    lower, upper = outer.reshape(n, 2, d).swapaxes(0, 1)

    normal = ndtri(spread(2_048, d))
    # The line between an ellipsoid's two extremes along an axis is a row of its correlation matrix.
    chords = np.diff(extremes.reshape(n, 2, d, d), axis=1)[:, 0] / (upper - lower)[:, None].clip(1e-300)
    sizes, axes = np.linalg.eigh((chords + chords.swapaxes(1, 2)).clip(-2, 2) / 2)
    factor = np.linalg.cholesky((axes * np.hypot(sizes, 0.03)[:, None]) @ axes.swapaxes(1, 2))
    factor *= ((upper - lower) / 2 / np.sqrt(d - 1))[..., None]
    points = (lower + upper)[:, None] / 2 + normal @ factor.swapaxes(1, 2)
    within = ((points >= lower[:, None]) & (points <= upper[:, None])).all(axis=2)
    within &= evaluate(excess, owner, points.clip(space.lower, space.upper)) <= 0
    volume = np.diagonal(factor, axis1=1, axis2=2).prod(axis=1) * (2 * np.pi) ** (d / 2)
    weights = np.exp(
        (normal**2).sum(axis=1) / 2 + points.clip(space.lower, space.upper)[..., log].sum(axis=2)
    )
    return Pieces(owner, lower, upper, volume * (within * weights).mean(axis=1))
