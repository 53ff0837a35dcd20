"""The distribution of one number at every θ, as a monotone map to its normal score.

A smooth location and spread are removed, and then smooth changes of shape. What is left no longer depends
on θ, so its ranks over all pairs give every level at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from neyman.numerics import Array
from neyman.numerics.quantile_table import QuantileTable
from neyman.numerics.smoothing import Basis, Fit, Smoother

# Normal scores at which the shape is watched: those that the usual levels depend on.
UPPER_TAIL = np.array([0.0, 0.45, 0.85, 1.25, 1.65, 2.2])
BOTH_TAILS = np.array([-2.1, -1.55, -1.0, -0.45, 0.45, 1.0, 1.55, 2.1])
_SHAPES = 4
_TAIL = 2.0  # σ


class Ranks(QuantileTable):
    """A rising map from a value to a score of its rank, continued slowly past both ends."""

    @classmethod
    def of(cls, values: Array, weights: Array, output: Callable[[Array], Array] = ndtri) -> Ranks:
        """From values to ``output(share of the weight that lies below)``. A tie counts as not below."""
        order = np.argsort(values)
        ranked, last = values[order], len(values) - 1
        below = (np.cumsum(weights[order]) - weights[order] / 2 + 0.5) / (weights.sum() + 1)
        wanted = ndtr(np.linspace(ndtri(below[0]), ndtri(below[-1]), 97))
        picked = ranked[np.searchsorted(below, wanted).clip(max=last)]
        first, after = np.searchsorted(ranked, picked), np.searchsorted(ranked, picked, side="right")
        inputs = np.union1d(picked, ranked[after[after > first + 4].clip(max=last)])
        return cls(inputs, output(below[np.searchsorted(ranked, inputs)]))

    def __call__(self, values: Array) -> Array:
        score, beyond = self.look_up(values)
        width = min(np.ptp(self.quantiles[len(self.quantiles) // 4 :]), 1e280) or 1.0
        beyond = beyond.clip(-1e9 * width, 1e9 * width) / width
        return score + 2 * np.sign(beyond) * np.log1p(np.abs(beyond))

    def steadied(self, size: float) -> Ranks:
        """With each tail as that of a normal distribution, unless the `size` values show otherwise."""
        scores = self.scores.copy()
        for side in (-1, 1):
            middle, start = np.interp([0, side * _TAIL], self.scores, self.quantiles)
            tail = side * self.scores > _TAIL
            z, normal = (
                self.scores[tail],
                side * _TAIL * (self.quantiles[tail] - middle) / ((start - middle) or 1),
            )
            error = np.sqrt(2 * np.pi * ndtr(-np.abs(z)) / size) * np.exp(z * z / 2)
            miss = z - normal
            scores[tail] = normal + miss * (1 - (2 * error) ** 2 / (miss**2).clip(1e-12)).clip(0)
        return Ranks(self.quantiles, np.maximum.accumulate(scores))

    def straight(self, values: Array) -> Array:
        """The same for values that are about normal: past each end it keeps the slope of its last 2σ."""
        score, beyond = self.look_up(values)
        inner = np.interp(self.scores[[0, -1]] + [2, -2], self.scores, self.quantiles)
        low, high = 2 / np.abs(self.quantiles[[0, -1]] - inner).clip(0.2)
        return (score + beyond * np.where(beyond > 0, high, low)).clip(-30, 30)


@dataclass(frozen=True, eq=False)
class Conditional:
    basis: Basis
    coefficients: Array  # (basis, 2 + shapes): location, log spread, and the amount of each shape
    knots: Array
    shapes: Array  # (shapes, knots): how far each moves each knot
    scores: Ranks
    freedom: float  # the effective number of coefficients

    @classmethod
    def fit(cls, smoother: Smoother, y: Array, precision: Array, watched: Array) -> Conditional:
        gram = smoother.gram(precision)
        fits = _location_and_spread(smoother, gram, y, precision)
        location, log_spread = (smoother.values(fit.coefficients) for fit in fits)
        residual = (y - location) / np.exp(log_spread)

        # A shift δ(θ) of the quantile at a knot shows as δ φ fewer pairs below it.
        levels, density = ndtr(watched), np.exp(-(watched**2) / 2) / np.sqrt(2 * np.pi)
        ranks = Ranks.of(residual, precision)
        before, knots, after = (
            np.interp(watched + h, ranks.scores, ranks.quantiles) for h in (-0.25, 0, 0.25)
        )
        knots = knots + 1e-9 * np.arange(len(knots))
        moves, readers = _shape_components(watched, levels, density)
        shapes, amounts = moves * (after - before) * 2, np.zeros((len(y), _SHAPES))
        for _ in range(4):
            below = _reshaped(residual, amounts, knots, shapes)[:, None] <= knots
            targets = amounts + ((levels - below) / density) @ readers.T
            fits[2:] = [smoother.fit(target, precision, gram) for target in targets.T]
            coefficients = np.column_stack([fit.coefficients for fit in fits])
            previous, amounts = amounts, _monotone(smoother.values(coefficients[:, 2:]), knots, shapes)
            if np.abs(amounts - previous).max() < 0.15:
                break
        scores = Ranks.of(_reshaped(residual, amounts, knots, shapes), precision).steadied(precision.sum())
        basis, coefficients = smoother.basis.pruned(coefficients)
        return cls(basis, coefficients, knots, shapes, scores, sum(fit.freedom for fit in fits))

    def at(self, points: Array, margin: Array | None = None) -> Callable[[Array], Array]:
        """From the number to its normal score, less `margin`."""
        fields = self.basis.predict(points, self.coefficients)
        spread, amounts = np.exp(fields[:, 1]), _monotone(fields[:, 2:], self.knots, self.shapes)

        def score(y: Array) -> Array:
            residual = _reshaped((y - fields[:, 0]) / spread, amounts, self.knots, self.shapes)
            if margin is None:
                return self.scores.straight(residual)
            # Where the distribution has a spike, a small error in its place is a large one in the score.
            return np.minimum(
                self.scores.straight(residual) - margin, self.scores.straight(residual - margin)
            )

        return score


def _location_and_spread(smoother: Smoother, gram: Array, y: Array, precision: Array) -> list[Fit]:
    """Fisher scoring, with outliers capped."""
    location, spread = np.full(len(y), np.median(y)), np.full(len(y), y.std() or 1.0)
    for step in range(10):
        residual = _influence((y - location) / spread, precision, step > 1)
        weight = precision / spread**2 / max(np.average(residual**2, weights=precision), 1e-6)
        even = np.ptp(spread) < 0.3 * spread[0]
        weight = precision * (weight.sum() / precision.sum()) if even else weight
        centre = smoother.fit(
            location + spread * residual, weight, gram * (weight[0] / precision[0]) if even else None
        )
        before, location = location, smoother.values(centre.coefficients)
        size = np.abs((y - location) / spread).clip(1e-6, 6)
        mean_size = np.average(size, weights=precision)
        noise = max(np.average((size / mean_size - 1) ** 2, weights=precision), 0.05)
        target = np.log(spread * mean_size * 1.25) + size / mean_size - 1
        width = smoother.fit(target, precision / noise, gram / noise)
        previous, spread = spread, np.exp(smoother.values(width.coefficients))
        moved = np.abs((location - before) / spread).max() > 0.25 or np.std(np.log(spread / previous)) > 0.03
        if not moved and (step > 1 or (step and np.mean(np.abs(y - location) < 0.15 * spread) < 0.2)):
            break
    return [centre, width]


def _influence(residual: Array, precision: Array, centred: bool) -> Array:
    """Residuals capped where that locates their centre best: a distribution with a spike is capped hard."""
    options = [residual.clip(-4, 4)]
    for cap in (0.15, 0.5) if centred else ():
        options.append(
            residual.clip(-cap, cap) / max(np.average(np.abs(residual) < cap, weights=precision), 0.01)
        )
    variances = [np.average(option**2, weights=precision) for option in options]
    return options[int(np.argmin(variances * np.array([0.8, 1, 1][: len(options)])))]


def _shape_components(watched: Array, levels: Array, density: Array) -> tuple[Array, Array]:
    """The smooth shifts of the knots that are best measured, and how to read each off with unit noise."""
    noise = (np.minimum.outer(levels, levels) - np.outer(levels, levels)) / np.outer(density, density)
    root = np.linalg.cholesky(noise)
    whiten = np.linalg.inv(root)
    smooth = np.exp(-(np.subtract.outer(watched, watched) ** 2) / 3)
    directions = np.linalg.eigh(whiten @ smooth @ whiten.T)[1][:, : -_SHAPES - 1 : -1].T
    return directions @ root.T, directions @ whiten


def _monotone(amounts: Array, knots: Array, shapes: Array) -> Array:
    """Scale down any correction that would reverse the order of two values."""
    steepest = (amounts @ (np.diff(shapes) / np.diff(knots))).max(axis=1, initial=0.85)
    return amounts * (0.85 / steepest)[:, None]


def _reshaped(residual: Array, amounts: Array, knots: Array, shapes: Array) -> Array:
    return residual - sum(a * np.interp(residual, knots, s) for a, s in zip(amounts.T, shapes, strict=True))
