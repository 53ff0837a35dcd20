"""A null distribution that is learned from pairs: its p-values and critical values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import ndtr, ndtri

from neyman.data.space import Space
from neyman.null.atoms import Atoms
from neyman.null.calibration import Calibration
from neyman.null.edges import Edges
from neyman.null.learning import basis_for, learn_parts, least_favourable, nuisance_values
from neyman.null.neighbours import Repaired
from neyman.null.one_sided import OneSided, band_rows
from neyman.null.protocol import GRID_COUNTS, LEAST_BEYOND, CalibratedNull, score_excess
from neyman.null.regressors import Quantiles, Regressors
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, lattice
from neyman.numerics.samples import effective_size, local_precision, variance_inflation
from neyman.numerics.smoothing import Axis
from neyman.numerics.threads import over_rows, serial_blas
from neyman.statistics import Statistic

REVISION = 1  # raise it with any change to what is fitted or how it is used: older files then calibrate again
TAIL_PAIRS = 10  # a level needs this many pairs beyond its critical value


@dataclass(frozen=True, eq=False)
class LearnedNull(CalibratedNull):
    statistic: Statistic
    pairs: Calibration
    seed: int
    regressors: Quantiles | None  # the user's, in place of the built-in estimate
    # The rest is fitted to those.
    edges: Edges
    axes: tuple[Axis, ...]  # of the parameters of interest
    continuous: Any  # None if every outcome is an atom, or there are regressors
    atoms: Atoms | None
    nuisances: Array  # (candidates, q): the p-value is the largest over these
    span: Array  # the statistic's least, typical and greatest value
    size: float

    @classmethod
    @serial_blas()
    def fit(
        cls,
        statistic: Statistic,
        pairs: Calibration,
        seed: int,
        regressors: Regressors | Quantiles | None = None,
    ) -> LearnedNull:
        p, points = pairs.interest, pairs.points
        t = statistic.paired(pairs.theta[:, :p], pairs.summary)
        if np.isnan(t).any() or not np.isfinite(t).any():
            raise ValueError(
                f"The statistic is NaN or infinite for {(~np.isfinite(t)).sum():,} pairs. Make it finite."
            )
        signed = isinstance(statistic, OneSided)  # it has allowed for the bounds already
        edges = statistic.edges if isinstance(statistic, OneSided) else Edges.of(statistic, pairs)
        basis = basis_for(pairs, None if signed else edges)
        precision = local_precision(points, pairs.weights, _inflation(t, pairs))
        if isinstance(regressors, Regressors):
            regressors = regressors.fit(points, t, precision, seed)
        atoms, continuous = (
            (None, None)
            if regressors
            else learn_parts(statistic, pairs, t, precision, basis, None if signed else edges, seed)
        )
        nuisances = nuisance_values(pairs.space, p, 32 if atoms else 512)
        if not atoms and len(nuisances) > 1:
            nuisances = least_favourable(nuisances, regressors or continuous, points, p, t)
        span = np.quantile(t[np.isfinite(t)], [0, 0.9, 1])
        fitted = edges, basis.axes[:p], continuous, atoms, nuisances, span, float(precision.sum())
        return cls(statistic, pairs, seed, regressors, *fitted)

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.edges.space

    @cached_property
    def _tables(self) -> dict[float, Array]:
        """Critical values on the lattice, by level."""
        return {}

    @property
    def discrete(self) -> bool:
        return self.atoms is not None

    def __str__(self) -> str:
        kind = f"{len(self.atoms.summary):,} discrete outcomes" if self.atoms else "continuous data"
        return f"calibrated on {self.size:,.0f} effective pairs, {kind}"

    def method(self) -> str:
        if self.regressors:
            name = type(self.regressors.estimators[0]).__name__
            return f"Its quantiles were fitted by {name} to {len(self.pairs.theta):,} calibration pairs."
        learned = "Its distribution was"
        if self.atoms and self.continuous:
            learned = "Its distribution, with frequent discrete outcomes treated one by one, was"
        elif self.atoms:
            learned = "The probability of each frequent discrete outcome was"
        repair = " Where the pairs near a value contradicted that fit, their own quantiles corrected it."
        return (
            f"{learned} estimated as a smooth function of the parameters from {len(self.pairs.theta):,} "
            f"calibration pairs.{repair * isinstance(self.continuous, Repaired)}"
        )

    def obstacle(self, level: float) -> str:
        if self.regressors and not self.regressors.levels[0] <= level <= self.regressors.levels[-1]:
            return (
                f"The regressor was fitted at {self.regressors.levels}. Add {level} to levels= in calibrate."
            )
        if (1 - level) * self.size > TAIL_PAIRS - 1e-6:
            return ""
        return (
            f"level={level} needs at least {TAIL_PAIRS / (1 - level):,.0f} calibration pairs, and this belt "
            f"has {self.size:,.0f}, enough for {1 - TAIL_PAIRS / self.size:.6g}. Simulate more, or use toys."
        )

    def grids(self) -> list[Array]:
        counts = GRID_COUNTS.get(len(self.axes), [9])
        if self.atoms and len(self.axes) == 1:  # counts can accept slivers beyond the main interval
            counts = [257 if self.pairs.conditions.size else 1_025]
        return [
            np.column_stack([axis.at(np.linspace(0, 1, count)) for axis in self.axes])
            for count in counts[: 1 if self.atoms else None]
        ]

    def _score_at(self, theta: Array, conditions: Array) -> Callable[[Array], Array]:
        """From the statistic at each θ to its normal score, at the least favourable nuisances."""
        n, count = len(theta), len(self.nuisances)
        points = np.concatenate(
            [np.repeat(theta[:, None], count, 1), np.tile(self.nuisances, (n, 1, 1))], axis=2
        )
        smooth = None
        if continuous := self.regressors or self.continuous:
            known = np.repeat(conditions, count, axis=0)
            smooth = continuous.at(np.hstack([points.reshape(n * count, points.shape[2]), known]))
        exact = self.atoms.at(self.statistic, theta, points, conditions) if self.atoms and n else None

        def score(t: Array) -> Array:
            z = smooth(np.repeat(t, count)).reshape(n, count) if smooth else np.zeros((n, count))
            return (-ndtri(exact(t, ndtr(-z))).clip(-40, 40) if exact else z).min(axis=1)

        return score

    @property
    def _cost(self) -> int:
        return len(self.nuisances) * (4 + (len(self.atoms.summary) // 16 if self.atoms else 0))

    @property
    def _nodes(self) -> int:
        return {1: 4_097 if self.atoms else 1_025, 2: 129}.get(len(self.axes), 65)

    def _index(self, theta: Array) -> Array:
        """(p, ...) positions on a lattice. It is finest at the bounds, where critical values move fastest."""
        u = np.stack([axis(theta[..., j]) for j, axis in enumerate(self.axes)])
        return (self._nodes - 1) * (u if self.atoms else np.arccos(1 - 2 * u) / np.pi)

    def _node(self, index: Array) -> Array:
        u = index / (self._nodes - 1)
        u = u if self.atoms else (1 - np.cos(np.pi * u)) / 2
        return np.stack([axis.at(part) for axis, part in zip(self.axes, u, strict=True)], axis=-1)

    def _snap(self, theta: Array) -> Array:
        """Discrete data are tested at the nearest node, so that ties with the atoms are exact."""
        return self._node(self._index(theta).round()) if self.atoms else theta

    def _scores(self, theta: Array, t: Array, conditions: Array) -> Array:
        order = np.argsort(theta[:, 0]) if self.atoms else np.arange(len(t))  # neighbours share their work

        def scores(rows: Array) -> Array:
            rows = order[rows]
            return self._score_at(theta[rows], conditions[rows])(t[rows])

        result = np.empty(len(t))
        result[order] = over_rows(scores, len(t), self._cost)
        return result

    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        theta = self._snap(theta)
        t = self.statistic.paired(theta, summary)
        p = ndtr(-self._scores(theta, np.nan_to_num(t), conditions)).clip(1 / (self.size + 1))
        return np.where(np.isnan(t), np.nan, p)

    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        theta, target = self._snap(theta), ndtri(level)
        least, typical, greatest = self.span
        unit = (typical - least) or 1.0

        def bisect(rows: Array) -> Array:
            score = self._score_at(theta[rows], conditions[rows])
            ends = np.tile([[-3.0], [np.arcsinh((greatest - least) / unit) + 5]], len(rows))
            misses = np.tile([[-1.0], [1.0]], len(rows))
            for _ in range(45 if self.atoms else 22 if isinstance(self.continuous, Repaired) else 14):
                middle = ends.mean(axis=0)
                miss = score(least + unit * np.sinh(middle)) - target
                moved = (miss >= 0).astype(int), np.arange(len(rows))
                ends[moved], misses[moved] = middle, miss
            found = ends[0] + (0 if self.atoms else (ends[1] - ends[0]) * misses[0] / (misses[0] - misses[1]))
            return least + unit * np.sinh(found)

        return over_rows(bisect, len(theta), self._cost)

    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        if len(self.axes) > 2 or conditions.shape[1]:
            scores = self.scores(summary, conditions)
            return lambda rows, points: score_excess(scores(rows, points), level)
        if level not in self._tables:
            if len(self._tables) > 16:
                self._tables.clear()
            nodes = self._node(lattice(self._nodes, len(self.axes)).T)
            critical = self.critical(nodes, np.empty((len(nodes), 0)), level)
            self._tables[level] = critical.reshape([self._nodes] * len(self.axes))
        table = self._tables[level]
        floor = min(self.span[0], table.min()) - 1e-9 * (self.span[1] - self.span[0])
        inverse = 1 / (table - floor).clip(1e-300)
        usual = np.median(inverse)

        def excess(rows: Array, points: Array) -> Array:
            points = self._snap(points)
            index = self._index(points)
            scale = map_coordinates(inverse, index.round() if self.atoms else index, order=1, mode="nearest")
            value = self.statistic.evaluate(points, summary[rows, None]) - floor
            # Far outside, ripples of the critical value would pass for dips that need a closer look.
            return np.minimum(value * scale, 3 + value * np.maximum(usual / 2, scale / 4)) - 1

        return excess

    def scores(self, summary: Array, conditions: Array) -> Batched:
        """The normal score of each row's p-value, at any θ."""

        def scores(rows: Array, points: Array) -> Array:
            points = self._snap(points)
            t = self.statistic.evaluate(points, summary[rows, None])
            theta = np.broadcast_to(points, (*t.shape, points.shape[2])).reshape(-1, points.shape[2])
            z = self._scores(theta, t.ravel(), np.repeat(conditions[rows], t.shape[1], axis=0))
            return z.reshape(t.shape)

        return scores

    def cls_excess(self, summary: Array, conditions: Array, level: float, no_signal: float) -> Batched:
        """The denominator is the p-value of `no_signal` itself. That is exact where every θ ranks the
        observations alike, as in a counting experiment, and is safe everywhere."""
        baseline = self.pvalue(np.full((len(summary), 1), no_signal), summary, conditions)
        threshold = -ndtri(((1 - level) * baseline).clip(1 / self.size))
        scores = self.scores(summary, conditions)
        return lambda rows, points: scores(rows, points) - threshold[rows, None]

    def one_sided(self, direction: int) -> CalibratedNull:
        statistic = OneSided(self.statistic, self.edges, direction)
        pairs = replace(self.pairs, summary=statistic.extend(self.pairs.summary))
        return self.fit(statistic, pairs, self.seed, self.regressors and self.regressors.one_sided)

    def typical_at(self, value: float) -> Array:
        nearest = self.pairs.summary[np.argsort(np.abs(self.pairs.theta[:, 0] - value))[:3_000]]
        below = self.pvalue(np.full((len(nearest), 1), value), nearest, nearest[:, :0])
        return nearest[band_rows(below, 1 if self.atoms else 3)]

    def simulations_near(self, value: float) -> tuple[float, float]:
        """The pairs within about 2σ vouch for it."""
        resolution = np.interp(value, [self.space.lower[0], self.space.upper[0]], self.edges.resolution[:, 0])
        distance = np.abs(self.pairs.theta[:, 0] - value)
        near = distance <= max(2 * resolution, np.sort(distance)[20])
        t = self.statistic.paired(self.pairs.theta[:, :1], self.pairs.summary)
        nearby = effective_size(self.pairs.weights[near], _inflation(t, self.pairs)[near])
        reach = LEAST_BEYOND / (1 - self.regressors.levels[-1]) if self.regressors else np.inf
        return min(nearby, reach), len(near)


def _inflation(t: Array, pairs: Calibration) -> Array:
    ranks = t if pairs.groups is None else np.searchsorted(np.sort(t), t)
    return variance_inflation(ranks, pairs.points, pairs.groups)
