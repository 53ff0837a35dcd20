"""From calibration pairs to a null distribution: which of its parts these pairs need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from neyman.data.space import Space
from neyman.null.atoms import learn_atoms
from neyman.null.calibration import Calibration
from neyman.null.continuous import OneTail, TwoTails, learn_continuous
from neyman.null.edges import Edges
from neyman.null.learned import LearnedNull
from neyman.null.neighbours import Repaired, repaired
from neyman.null.reweighting import Reweighted
from neyman.numerics import Array
from neyman.numerics.optimise import spread
from neyman.numerics.samples import local_precision
from neyman.numerics.smoothing import Basis, Smoother
from neyman.numerics.threads import serial_blas
from neyman.statistics import Statistic


@serial_blas()
def learn_null(
    statistic: Statistic,
    pairs: Calibration,
    seed: int,
    edges: Edges | None = None,
    quantiles: Callable[[Array, Array, Array], Any] | None = None,
) -> LearnedNull:
    """`quantiles` replaces the built-in estimate: it maps (points, t, weights) to a distribution."""
    p, points = pairs.interest, pairs.points
    t = statistic.paired(pairs.theta[:, :p], pairs.summary)
    if np.isnan(t).any() or not np.isfinite(t).any():
        raise ValueError(
            f"The statistic is NaN or infinite for {(~np.isfinite(t)).sum():,} pairs. Make it finite."
        )
    basis, precision = _basis(pairs, edges), local_precision(points, pairs.weights)
    if quantiles:
        atoms, continuous = None, quantiles(points, t, precision)
    else:
        atoms, left = learn_atoms(statistic, pairs, precision)
        continuous = (
            _remainder(statistic, pairs, t, precision * left, basis, edges, seed) if left.any() else None
        )
    span = np.quantile(t[np.isfinite(t)], [0, 0.9, 1])
    nuisances = nuisance_values(pairs.space, p, 32 if atoms else 512)
    null = LearnedNull(statistic, basis.axes[:p], continuous, atoms, nuisances, span, float(precision.sum()))
    if atoms or len(nuisances) == 1:
        return null
    return replace(null, nuisances=_least_favourable(null, points, t))


def _basis(pairs: Calibration, edges: Edges | None) -> Basis:
    """A layer at each bound is only noise, unless pairs lie on the bounds or the resolution there is fine."""
    points = pairs.points
    layered = np.mean((points == points.min(axis=0)) | (points == points.max(axis=0)), axis=0) > 0.004
    if edges:
        layered[: pairs.interest] |= (edges.resolution < edges.space.width / 40).any(axis=0)
    return Basis.around(
        points, pairs.space.bounds.values(), ends=np.flatnonzero(layered & (len(points) > 1_000)).tolist()
    )


def _remainder(
    statistic: Statistic,
    pairs: Calibration,
    t: Array,
    precision: Array,
    basis: Basis,
    edges: Edges | None,
    seed: int,
) -> OneTail | TwoTails | Repaired:
    """The distribution over the x that are not atoms. An atom has no `precision` left."""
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
        return smooth
    return repaired(smooth, statistic, axis, points[:, 0], summary, precision)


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
    return space.lower[interest:] + space.width[interest:] * unit


def _least_favourable(null: LearnedNull, points: Array, t: Array) -> Array:
    """A few of the nuisance values that, between them, give the largest p-value everywhere."""
    p, (count, q), order = len(null.axes), null.nuisances.shape, np.argsort(t)
    ranks = [len(t) * np.linspace(0.4, 0.998, 240), -np.geomspace(1, len(t) / 10, 60)]
    rows = order[np.concatenate(ranks).astype(int)]
    probes = np.repeat(points[rows, None], count, axis=1)
    probes[:, :, p : p + q] = null.nuisances
    score = null.continuous.at(probes.reshape(-1, points.shape[1]))
    scores = score(np.repeat(t[rows], count)).reshape(-1, count)
    chosen: list[int] = []
    reached = np.full(len(rows), np.inf)
    while len(chosen) < 24 and (reached - scores.min(axis=1)).max() > 0.01:
        chosen.append(int(np.minimum(reached[:, None], scores).sum(axis=0).argmin()))
        reached = np.minimum(reached, scores[:, chosen[-1]])
    return null.nuisances[chosen]
