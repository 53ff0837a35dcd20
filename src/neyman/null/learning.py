"""From calibration pairs to a null distribution: which of its parts these pairs need."""

import numpy as np

from neyman.null.atoms import Atoms, learn_atoms
from neyman.null.calibration import Calibration
from neyman.null.continuous import OneTail, TwoTails, learn_continuous
from neyman.null.edges import Edges
from neyman.null.neighbours import Repaired, repaired
from neyman.null.reweighting import Reweighted
from neyman.numerics import Array
from neyman.numerics.smoothing import Basis, Smoother
from neyman.statistics import Statistic


def basis_for(pairs: Calibration, edges: Edges | None) -> Basis:
    """A layer at each bound is only noise, unless pairs lie on the bounds or the resolution there is fine."""
    points = pairs.points
    layered = np.mean((points == points.min(axis=0)) | (points == points.max(axis=0)), axis=0) > 0.004
    if edges:
        layered[: pairs.interest] |= (edges.resolution < edges.space.width / 40).any(axis=0)
    return Basis.around(
        points, pairs.space.bounds.values(), ends=np.flatnonzero(layered & (len(points) > 1_000)).tolist()
    )


def learn_parts(
    statistic: Statistic,
    pairs: Calibration,
    t: Array,
    precision: Array,
    basis: Basis,
    edges: Edges | None,
    seed: int,
) -> tuple[Atoms | None, OneTail | TwoTails | Repaired | None]:
    """The outcomes that recur, and the distribution over all other x."""
    atoms, left = learn_atoms(statistic, pairs, precision)
    if not left.any():
        return atoms, None
    precision = precision * left
    rows, axis = precision > 0, basis.axes[0]
    points, summary, precision = pairs.points[rows], pairs.summary[rows], precision[rows]
    sides = guess = None
    if edges and pairs.interest == 1:
        sides = _sides(statistic, edges, points[:, :1], summary)
        if edges.piles_up and rows.all() and not (statistic.costly or edges.trend):
            guess = Reweighted.of(statistic, edges, axis, pairs.theta, summary, pairs.weights)
    rng = np.random.default_rng(seed)
    smooth = learn_continuous(Smoother(basis, points), points, t[rows], precision, edges, sides, guess, rng)
    if points.shape[1] > 1 or statistic.costly:
        return atoms, smooth
    return atoms, repaired(smooth, statistic, axis, points[:, 0], summary, precision)


def _sides(statistic: Statistic, edges: Edges, theta: Array, summary: Array) -> tuple[Array, Array]:
    """The statistic just off the bounds, and whether it rises with θ."""
    theta, step = edges.inset(theta), 0.001 * min(edges.resolution.min(), edges.space.width[0])
    here = statistic.paired(theta, summary)
    return here, statistic.paired(theta + step, summary) > here
