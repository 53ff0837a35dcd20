"""From calibration pairs to a null distribution: which of its parts these pairs need."""

from typing import Any

import numpy as np

from neyman.data.space import Space
from neyman.null.atoms import Atoms, learn_atoms
from neyman.null.calibration import Calibration
from neyman.null.continuous import OneTail, TwoTails, learn_continuous
from neyman.null.edges import Edges
from neyman.null.neighbours import Repaired, repaired
from neyman.null.reweighting import Reweighted
from neyman.numerics import Array
from neyman.numerics.optimise import spread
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


def nuisance_values(space: Space, interest: int, count: int) -> Array:
    """Points that fill the nuisances' box, its faces and its corners."""
    q = len(space) - interest
    if q == 0:
        return np.empty((1, 0))
    unit = spread(min(count, 65) if q == 1 else count // 2, q)
    if q > 1:
        unit = np.unique(np.vstack([(1.4 * unit - 0.2).clip(0, 1), unit.round()]), axis=0)
    return np.unique(space.select(range(interest, len(space))).at(unit), axis=0)


def least_favourable(nuisances: Array, continuous: Any, points: Array, p: int, t: Array) -> Array:
    """A few of the nuisance values that, between them, give the largest p-value everywhere."""
    (count, q), order = nuisances.shape, np.argsort(t)
    ranks = [len(t) * np.linspace(0.4, 0.998, 240), -np.geomspace(1, len(t) / 10, 60)]
    rows = order[np.concatenate(ranks).astype(int)]
    probes = np.repeat(points[rows, None], count, axis=1)
    probes[:, :, p : p + q] = nuisances
    score = continuous.at(probes.reshape(-1, points.shape[1]))
    scores = score(np.repeat(t[rows], count)).reshape(-1, count)
    chosen: list[int] = []
    reached = np.full(len(rows), np.inf)
    while len(chosen) < 24 and (reached - scores.min(axis=1)).max() > 0.01:
        chosen.append(int(np.minimum(reached[:, None], scores).sum(axis=0).argmin()))
        reached = np.minimum(reached, scores[:, chosen[-1]])
    return nuisances[chosen]
