"""The distribution of a continuous statistic at every θ, learned from pairs.

The statistic is carried to a variable whose distribution no longer depends on θ, in four monotone steps:
a change of scale, the removal of the bounds' effect, a smooth location and spread, and a smooth correction
of shape. The ranks of the result over all pairs then give every level at once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from neyman.belt.edges import Edges
from neyman.data import Array
from neyman.smoothing import Basis, Smoother

_KNOTS = np.array([-1.0, -0.4, 0.1, 0.5, 0.9, 1.3, 1.7, 2.2])  # normal scores at which the shape is watched
_SHAPES = 3


@dataclass(frozen=True, eq=False)
class Ladder:
    """A rising piecewise-linear map, continued past both ends."""

    inputs: Array
    outputs: Array

    @classmethod
    def of(cls, values: Array, weights: Array, output: Callable[[Array], Array]) -> Ladder:
        """From values to ``output(share of the weight that lies below)``."""
        order = np.argsort(values)
        ranked, total = values[order], weights.sum()
        below = (np.cumsum(weights[order]) - weights[order] / 2 + 0.5) / (total + 1)
        wanted = ndtr(np.linspace(ndtri(below[0]), ndtri(below[-1]), 97))
        picked = ranked[np.searchsorted(below, wanted).clip(max=len(below) - 1)]
        after = ranked[np.searchsorted(ranked, picked, side="right").clip(max=len(below) - 1)]
        inputs = np.union1d(
            picked, after[np.searchsorted(ranked, after) > np.searchsorted(ranked, picked) + 4]
        )
        return cls(inputs, output(below[np.searchsorted(ranked, inputs)]))  # a tie counts as not below

    def __call__(self, values: Array) -> Array:
        width = np.ptp(self.inputs[len(self.inputs) // 4 :]) or 1.0
        beyond = (values - values.clip(self.inputs[0], self.inputs[-1])) / width
        return np.interp(values, self.inputs, self.outputs) + 2 * np.sign(beyond) * np.log1p(np.abs(beyond))


@dataclass(frozen=True, eq=False)
class Continuous:
    """`at(points)` gives a function from the statistic to its normal score."""

    origin: float
    unit: float
    ranks: Ladder | None  # None: the statistic's root is used
    signed: bool
    edges: Edges | None
    basis: Basis
    coefficients: Array  # (basis, 2 + shapes): location, log spread, and the amount of each shape
    knots: Array
    shapes: Array  # (shapes, knots): how far each moves each knot
    scores: Ladder
    misfit: float

    def _scaled(self, statistic: Array) -> Array:
        if self.ranks is not None:
            return self.ranks(statistic.clip(-1e300, 1e300))
        relative = ((statistic - self.origin) / self.unit).clip(-1e100, 1e100)
        return relative if self.signed else np.sign(relative) * np.sqrt(np.abs(relative))

    def at(self, points: Array) -> Callable[[Array], Array]:
        fields = self.basis.predict(points, self.coefficients)
        spread, amounts = np.exp(fields[:, 1]), _monotone(fields[:, 2:], self.knots, self.shapes)
        distances = self.edges.distances(points[:, : len(self.edges.space)]) if self.edges else None

        def score(statistic: Array) -> Array:
            y = self._scaled(statistic)
            if self.edges and distances is not None:
                y = self.edges.unfold(y, distances)
            return self.scores(_reshaped((y - fields[:, 0]) / spread, amounts, self.knots, self.shapes))

        return score


def learn_continuous(
    basis: Basis,
    points: Array,
    statistic: Array,
    precision: Array,
    edges: Edges | None,
    signed: bool,
    rng: np.random.Generator,
) -> Continuous:
    """Try the statistic's root and its ranks as the first step, and keep whichever fits better."""
    finite = np.isfinite(statistic)
    statistic = statistic.clip(statistic[finite].min(), statistic[finite].max())
    origin = 0.0 if signed else min(float(statistic.min()), 0.0)
    unit = float(np.quantile(np.abs(statistic - origin), 0.9)) or 1.0
    d = len(edges.space) if edges else 1
    if edges:
        unit = 1.0 if 0.3 < unit / chdtri(d, 0.1) < 3 else unit / chdtri(d, 0.1)
        origin = 0.0
    noise = rng.random(len(statistic))
    ranks = Ladder.of(statistic, precision, ndtri if signed else lambda below: np.sqrt(chdtri(d, 1 - below)))
    if edges:
        ranks = replace(ranks, outputs=np.where(ranks.inputs > 0, ranks.outputs, 0.0))
    _, group, counts = np.unique(statistic, return_inverse=True, return_counts=True)
    tied = (counts[group] > 4) & ((statistic > origin) | (edges is None))
    has_ties = tied.mean() > 0.02

    smoother, fits = Smoother(basis, points), []
    nothing = np.empty(0)
    for first in [ranks] if has_ties or not finite.all() else [None, ranks]:
        draft = Continuous(origin, unit, first, signed, edges, basis, nothing, nothing, nothing, ranks, 0)
        y = draft._scaled(statistic)
        if has_ties:  # spread each tie upwards, so that its lowest end, where it is judged, is the safe side
            y = y + noise * (draft._scaled(_next_above(statistic)) - y) * tied
        if edges:
            y = edges.unfold(y, edges.distances(points[:, :d]), noise)
        fits.append(_standardise(draft, smoother, y, precision))
    if len(fits) == 1:
        return fits[0]
    return min(fits, key=lambda fit: fit.misfit + _surprise(fit, points, statistic, precision))


def _standardise(draft: Continuous, smoother: Smoother, y: Array, precision: Array) -> Continuous:
    location, spread = np.full(len(y), np.median(y)), np.full(len(y), y.std() or 1.0)
    flat_gram = smoother.gram(precision)
    for step in range(8):
        residual = ((y - location) / spread).clip(-5, 5)
        weight = precision / spread**2 / max(np.average(residual**2, weights=precision), 1e-6)
        gram = flat_gram * (weight.sum() / precision.sum()) if np.ptp(spread) < 0.1 * spread[0] else None
        centre = smoother.fit(location + spread * residual, weight, gram)
        location = smoother.values(centre.coefficients)
        size = np.abs((y - location) / spread).clip(1e-6, 8)
        mean_size = np.average(size, weights=precision)
        noise = max(np.average((size / mean_size - 1) ** 2, weights=precision), 0.05)
        target = np.log(spread * mean_size * 1.25) + size / mean_size - 1
        width = smoother.fit(target, precision / noise, flat_gram / noise)
        previous, spread = spread, np.exp(smoother.values(width.coefficients))
        if np.std(np.log(spread / previous)) < 0.03 and (step or np.abs(np.log(mean_size * 1.25)) < 0.1):
            break
    residual = (y - location) / spread

    # A shift δ(θ) of the quantile at a knot shows as δ φ fewer pairs below it.
    levels, density = ndtr(_KNOTS), np.exp(-(_KNOTS**2) / 2) / np.sqrt(2 * np.pi)
    ladder = Ladder.of(residual, precision, ndtri)
    knots, slope = (np.interp(_KNOTS, ladder.outputs, ladder.inputs), np.zeros(len(_KNOTS)))
    for side in (-0.25, 0.25):
        slope += np.interp(_KNOTS + side, ladder.outputs, ladder.inputs) / (2 * side)
    knots = knots + 1e-9 * np.arange(len(knots))
    moves, readers = _shape_components(levels, density)
    shapes, amounts, fits = moves * slope, np.zeros((len(y), _SHAPES)), []
    for _ in range(4):
        below = _reshaped(residual, amounts, knots, shapes)[:, None] <= knots
        targets = amounts + ((levels - below) / density) @ readers.T
        fits = [smoother.fit(target, precision, flat_gram) for target in targets.T]
        previous = amounts
        amounts = _monotone(smoother.values(np.column_stack([f.coefficients for f in fits])), knots, shapes)
        if np.abs(amounts - previous).max() < 0.15:
            break

    fits = [centre, width, *fits]
    basis, coefficients = draft.basis.pruned(np.column_stack([fit.coefficients for fit in fits]))
    scores = Ladder.of(_reshaped(residual, amounts, knots, shapes), precision, ndtri)
    misfit = 2 * sum(fit.freedom for fit in fits)
    return replace(
        draft,
        basis=basis,
        coefficients=coefficients,
        knots=knots,
        shapes=shapes,
        scores=scores,
        misfit=misfit,
    )


def _shape_components(levels: Array, density: Array) -> tuple[Array, Array]:
    """The smooth shifts of the knots that are best measured, and how to read each off with unit noise."""
    noise = (np.minimum.outer(levels, levels) - np.outer(levels, levels)) / np.outer(density, density)
    root = np.linalg.cholesky(noise)
    whiten = np.linalg.inv(root)
    smooth = np.exp(-(np.subtract.outer(_KNOTS, _KNOTS) ** 2) / 3)
    directions = np.linalg.eigh(whiten @ smooth @ whiten.T)[1][:, : -_SHAPES - 1 : -1].T
    return directions @ root.T, directions @ whiten


def _monotone(amounts: Array, knots: Array, shapes: Array) -> Array:
    """Scale down any correction that would reverse the order of two values."""
    steepest = (amounts @ (np.diff(shapes) / np.diff(knots))).max(axis=1, initial=0.85)
    return amounts * (0.85 / steepest)[:, None]


def _reshaped(residual: Array, amounts: Array, knots: Array, shapes: Array) -> Array:
    return residual - sum(a * np.interp(residual, knots, s) for a, s in zip(amounts.T, shapes, strict=True))


def _surprise(fit: Continuous, points: Array, statistic: Array, precision: Array) -> float:
    """Minus the log-likelihood of the pairs, with the statistic in bins so that scales can be compared."""
    step = -(-len(points) // 30_000)
    points, statistic, precision = points[::step], statistic[::step], precision[::step]
    cuts = np.concatenate([[-np.inf], np.quantile(statistic, ndtr(np.linspace(-1, 3, 41))), [np.inf]])
    score, bins = fit.at(points), np.searchsorted(cuts, statistic).clip(1)
    lower = np.where(bins == 1, 0, ndtr(score(cuts[bins - 1])))
    return float(-step * precision @ np.log((ndtr(score(cuts[bins])) - lower).clip(1e-6)))


def _next_above(statistic: Array) -> Array:
    distinct = np.unique(statistic)
    return np.append(distinct[1:], 2 * distinct[-1] - np.median(distinct))[
        np.searchsorted(distinct, statistic)
    ]
