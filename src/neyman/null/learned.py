"""A null distribution that is learned from pairs: its p-values and critical values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates, morphological_gradient
from scipy.special import ndtr, ndtri

from neyman.data.space import Space
from neyman.null.atoms import Atoms, learn_atoms
from neyman.null.calibration import Calibration
from neyman.null.edges import Edges
from neyman.null.evidence import Evidence
from neyman.null.faint import Faint
from neyman.null.learning import Measured, basis_for, learn_rest
from neyman.null.neighbours import Repaired
from neyman.null.nuisances import Allowed
from neyman.null.one_sided import OneSided, band_rows
from neyman.null.patches import Patches
from neyman.null.protocol import GRID_COUNTS, LEAST_BEYOND, CalibratedNull, score_excess
from neyman.null.regressors import Quantiles, Regressors
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, lattice
from neyman.numerics.samples import at_most, effective_size, local_precision, split_rows, variance_inflation
from neyman.numerics.smoothing import Axis
from neyman.numerics.threads import on_cores, over_rows, serial_blas
from neyman.statistics import Statistic

REVISION = 3  # raise it with any change to what is fitted or how it is used: older files then calibrate again
FOLDS = 3  # of the cross-validation
TAIL_PAIRS = 10  # a level needs this many pairs beyond its critical value
# Past this excess, only the statistic counts: ripples of the null would pass for dips worth a look.
_FAR_OUTSIDE = 3.0
_HOPELESS = 16  # times the statistic's greatest value in any pair; no margin reaches that far


@dataclass(frozen=True, eq=False)
class LearnedNull(CalibratedNull):
    statistic: Any
    pairs: Calibration
    seed: int
    regressors: Quantiles | None  # the user's, in place of the built-in estimate
    # The rest is fitted to those.
    edges: Edges
    axes: tuple[Axis, ...]  # of the parameters of interest
    continuous: Any  # None if every outcome is an atom, or there are regressors
    atoms: Atoms | None
    evidence: Evidence | None  # these two give the margin of `continuous`
    patches: Patches | None
    allowed: Allowed | None  # None if there are no nuisances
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
        measured = Measured.of(statistic, pairs)
        null = cls._fitted(statistic, pairs, seed, regressors, measured)
        null = null._with_nuisances(pairs.nuisances, measured.t) if pairs.nuisances else null
        vars(null)["_measured"] = measured
        return null

    @classmethod
    def _fitted(
        cls, statistic: Statistic, pairs: Calibration, seed: int, regressors: Any, measured: Measured
    ) -> LearnedNull:
        points, (t, edges, _) = pairs.points, measured
        basis = basis_for(pairs, None if isinstance(statistic, OneSided) else edges)
        precision = local_precision(points, pairs.weights, _inflation(t, pairs), _signed(measured))
        if isinstance(regressors, Regressors):
            regressors = regressors.fit(points, t, precision, seed)
        atoms, left = learn_atoms(statistic, pairs, precision)
        continuous = evidence = patches = None
        if left.any() and not regressors:
            continuous, evidence, patches = learn_rest(
                statistic, pairs, measured, precision, left, basis, seed
            )
        span = np.quantile(t[np.isfinite(t)], [0, 0.9, 1])
        fitted = edges, basis.axes[: pairs.interest], continuous, atoms, evidence, patches
        return cls(statistic, pairs, seed, regressors, *fitted, None, span, float(precision.sum()))

    @cached_property
    def _measured(self) -> Measured:
        return Measured.of(self.statistic, self.pairs)

    @serial_blas()
    def cross_validated(self) -> Array:
        """(n,) the p-value of each calibration pair, under the null that the other folds give."""
        pairs, measured, p = self.pairs, self._measured, self.pairs.interest
        everyone = np.arange(len(pairs.theta))
        folds = split_rows(
            len(everyone), [1 / FOLDS] * (FOLDS - 1), pairs.groups, np.random.default_rng(self.seed)
        )

        def tested(fold: Array) -> Array:
            rest, held = np.delete(everyone, fold), pairs[fold]
            null = self._fitted(self.statistic, pairs[rest], self.seed, None, measured.rows(rest))
            if self.allowed and pairs.nuisances:
                allowed = Allowed.of(null.pairs.theta[:, p:], null.pairs.summary, pairs.nuisances)
                null = replace(null, allowed=replace(allowed, places=self.allowed.places))
            return null._pvalue(held.theta[:, :p], measured.t[fold], held.summary, held.conditions)

        return np.concatenate(on_cores(tested, folds))[np.argsort(np.concatenate(folds))]

    def unreached(self) -> Array | None:
        """A corner of the pairs' space that they are too few to support, if there is any."""
        corner = self.evidence.unreached() if self.evidence else None
        return None if corner is None else corner[: len(self.pairs.space)]

    def with_pairs(self, rows: Array) -> LearnedNull:
        """With only these calibration pairs for `one_sided` to learn from."""
        return replace(self, pairs=self.pairs[rows])

    def _with_nuisances(self, nuisances: Space, t: Array) -> LearnedNull:
        """The places to test are those that give the largest p-values to pairs in the upper tail."""
        pairs, tail = self.pairs, np.argsort(t)[len(t) // 2 :]
        rows = tail[at_most(100 if self.atoms else 400, len(tail))]

        def scores(allowed: Allowed) -> Array:
            theta, boxes = pairs.theta[rows, : pairs.interest], allowed.boxes(pairs.summary[rows])
            return replace(self, allowed=allowed)._scores_at(theta, boxes, pairs.conditions[rows])(t[rows])

        allowed = Allowed.of(pairs.theta[:, pairs.interest :], pairs.summary, nuisances)
        return replace(self, allowed=allowed.thinned(scores))

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.edges.space

    @cached_property
    def _tables(self) -> dict[float, Array]:
        """Critical values on a lattice, by level. They only speed up the search for regions."""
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

    def _scores_at(self, theta: Array, boxes: Array, conditions: Array) -> Callable[[Array], Array]:
        """From the statistic at each θ to (n, candidates) normal scores, across the row's box."""
        nuisances = self.allowed.candidates(boxes) if self.allowed else boxes[:, :1]
        n, count, _ = nuisances.shape
        points, smooth = np.concatenate([np.repeat(theta[:, None], count, 1), nuisances], axis=2), None
        if continuous := self.regressors or self.continuous:
            full = np.hstack(
                [points.reshape(n * count, points.shape[2]), np.repeat(conditions, count, axis=0)]
            )
            margin = None
            if self.evidence and self.patches:
                guess = np.where(np.isnan(boxes[:, 1]), boxes[:, ::2].mean(axis=1), boxes[:, 1])
                thin = self.evidence.margin(np.hstack([theta, guess, conditions]))
                margin = np.repeat(thin, count) + self.patches(full)
            smooth = continuous.at(full, margin)
        exact = self.atoms.at(self.statistic, theta, points, conditions) if self.atoms and n else None
        handicap = self.allowed.handicap(nuisances, boxes) if self.allowed else 0

        def scores(t: Array) -> Array:
            z = smooth(np.repeat(t, count)).reshape(n, count) if smooth else np.zeros((n, count))
            if exact:
                listed = -ndtri(exact(t, ndtr(-z))).clip(-40, 40)
                # A regressor's quantile can fall just short of an outcome that the level needs.
                z = np.minimum(z, listed) if self.regressors else listed
            return z + handicap

        return scores

    def _boxes(self, summary: Array) -> Array:
        return self.allowed.boxes(summary) if self.allowed else np.empty((len(summary), 3, 0))

    @property
    def _cost(self) -> int:
        count = len(self.allowed.places) if self.allowed else 1
        return count * (4 + (len(self.atoms.summary) // 16 if self.atoms else 0))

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

    def _scores(self, theta: Array, t: Array, boxes: Array, conditions: Array) -> Array:
        order = np.argsort(theta[:, 0]) if self.atoms else np.arange(len(t))  # neighbours share their work

        def scores(rows: Array) -> Array:
            rows = order[rows]
            return self._scores_at(theta[rows], boxes[rows], conditions[rows])(t[rows]).min(axis=1)

        result = np.empty(len(t))
        result[order] = over_rows(scores, len(t), self._cost)
        return result

    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        return self._pvalue(theta, self.statistic.paired(theta, summary), summary, conditions)

    def _pvalue(self, theta: Array, t: Array, summary: Array, conditions: Array) -> Array:
        z = self._scores(theta, np.nan_to_num(t), self._boxes(summary), conditions)
        return np.where(np.isnan(t), np.nan, ndtr(-z).clip(1 / (self.size + 1)))

    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        boxes, target = self.allowed.whole(len(theta)) if self.allowed else self._boxes(theta), ndtri(level)
        least, typical, greatest = self.span
        unit = (typical - least) or 1.0

        def bisect(rows: Array) -> Array:
            scores = self._scores_at(theta[rows], boxes[rows], conditions[rows])
            ends = np.tile([[-3.0], [np.arcsinh((greatest - least) / unit) + 5]], len(rows))
            misses = np.tile([[-1.0], [1.0]], len(rows))
            for _ in range(45 if self.atoms else 22 if isinstance(self.continuous, Repaired) else 14):
                middle = ends.mean(axis=0)
                miss = scores(least + unit * np.sinh(middle)).min(axis=1) - target
                moved = (miss >= 0).astype(int), np.arange(len(rows))
                ends[moved], misses[moved] = middle, miss
            found = ends[0] + (0 if self.atoms else (ends[1] - ends[0]) * misses[0] / (misses[0] - misses[1]))
            return least + unit * np.sinh(found)

        return over_rows(bisect, len(theta), self._cost)

    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        tabled = len(self.axes) <= 2 and not conditions.shape[1] and not self.allowed
        roughly, boxes = self._by_table(level) if tabled else self._by_statistic, self._boxes(summary)

        def excess(rows: Array, points: Array) -> Array:
            t = self.statistic.evaluate(points, summary[rows, None])
            result, doubtful = roughly(points, t)
            if doubtful is not None and doubtful.any():
                row, at = np.nonzero(doubtful)
                own, theta = rows[row], points[row % len(points), at]
                exact = score_excess(self._scores(theta, t[row, at], boxes[own], conditions[own]), level)
                share = (exact - _FAR_OUTSIDE + 1).clip(0, 1)
                result[row, at] = exact.clip(max=_FAR_OUTSIDE) + share * (
                    result[row, at] - _FAR_OUTSIDE
                ).clip(0)
            return result

        return excess

    def _by_statistic(self, points: Array, t: Array) -> tuple[Array, Array]:
        """The excess where a θ is far outside, and where it may not be."""
        least, typical, greatest = self.span
        height = (t - least).clip(0, 1e100)
        return _FAR_OUTSIDE + height / ((typical - least) or 1), height <= _HOPELESS * (greatest - least)

    def _by_table(self, level: float) -> Callable[[Array, Array], tuple[Array, Array | None]]:
        """From θ and the statistic to the excess by a table, and to where that is in doubt."""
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
        # With recurring outcomes the critical value jumps and ties, so near it the table cannot decide.
        blur = morphological_gradient(np.log(inverse), size=3) + 2e-3 if self.atoms else None

        def roughly(points: Array, t: Array) -> tuple[Array, Array | None]:
            index, value = self._index(points), t - floor
            scale = map_coordinates(inverse, index, order=1, mode="nearest")
            result = np.minimum(value * scale, _FAR_OUTSIDE + value * np.maximum(usual / 2, scale / 4)) - 1
            if blur is None:
                return result, None
            return result, np.abs(np.log((value * scale).clip(1e-300))) < blur[*index.round().astype(int)]

        return roughly

    def scores(self, summary: Array, conditions: Array) -> Batched:
        """The normal score of each row's p-value, at any θ."""
        boxes = self._boxes(summary)

        def scores(rows: Array, points: Array) -> Array:
            t = self.statistic.evaluate(points, summary[rows, None])
            theta = np.broadcast_to(points, (*t.shape, points.shape[2])).reshape(-1, points.shape[2])
            each = np.repeat(rows, t.shape[1])
            return self._scores(theta, t.ravel(), boxes[each], conditions[each]).reshape(t.shape)

        return scores

    def cls_excess(
        self, summary: Array, conditions: Array, level: float, no_signal: float
    ) -> tuple[Batched, Array]:
        """The denominator is the p-value of `no_signal`, which is that of the same statistic where every θ
        ranks the observations alike. A faint signal then has a fit of its own."""
        scores, cautious = (null.scores(summary, conditions) for null in (self._bare, self))
        baseline = scores(np.arange(len(summary)), np.full((1, 1, 1), no_signal))[:, 0]
        # An observation that is too rare must move its score as far as the rarest that is not.
        beyond = (baseline + ndtri(min(1 / self.size / (1 - level), 0.5))).clip(0)
        threshold, is_bound = beyond - ndtri((1 - level) * ndtr(beyond - baseline)), beyond > 0
        heights = np.full(len(summary), np.nan)
        if faint := self._faint(no_signal):
            heights, rare = faint.height(summary)
            heights = np.where(faint.resolves(heights, level), heights, np.nan)
            is_bound = np.where(np.isnan(heights), is_bound, rare)

        def excess(rows: Array, points: Array) -> Array:
            """A margin would distort a ratio of small p-values, so it guards only the plain test."""
            points = np.broadcast_to(points, (len(rows), *points.shape[1:]))
            result, loud = np.empty(points.shape[:2]), np.isnan(heights[rows])
            if faint:
                result[~loud] = faint.excess(heights[rows[~loud], None], points[~loud, :, 0], level)
            rows, points = rows[loud], points[loud]
            ratio, plain = scores(rows, points) - threshold[rows, None], cautious(rows, points) - ndtri(level)
            result[loud] = np.minimum(ratio, plain)
            return result

        return excess, is_bound

    @cached_property
    def _bare(self) -> LearnedNull:
        """Without any margin."""
        return replace(
            self, evidence=None, patches=None, atoms=self.atoms and replace(self.atoms, margin=0.0)
        )

    def _faint(self, no_signal: float) -> Faint | None:
        pairs, known = self.pairs, vars(self).setdefault("_faint_signals", {})
        if no_signal not in known and pairs.points.shape[1] == 1 and not self.regressors:
            weights = local_precision(
                pairs.theta, pairs.weights, _inflation(pairs.summary[:, -2], pairs), pairs.summary[:, -2]
            )
            known[no_signal] = Faint.of(self.statistic, pairs.theta[:, 0], pairs.summary, weights, no_signal)
        return known.get(no_signal)

    def one_sided(self, direction: int) -> CalibratedNull:
        statistic = OneSided(self.statistic, self.edges, direction)
        pairs = replace(self.pairs, summary=statistic.extend(self.pairs.summary))
        return self.fit(statistic, pairs, self.seed, self.regressors and self.regressors.one_sided)

    def typical_at(self, value: float) -> Array:
        nearest = self.pairs.summary[np.argsort(np.abs(self.pairs.theta[:, 0] - value))[:3_000]]
        below = self._bare.pvalue(np.full((len(nearest), 1), value), nearest, nearest[:, :0])
        if faint := self._faint(value):
            nearest = nearest[np.argsort(faint.ranking(nearest))]
            below = ndtr(np.nan_to_num(faint.height(nearest)[0], nan=np.inf))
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


def _signed(measured: Measured) -> Array:
    return (
        measured.t
        if measured.sides is None
        else np.where(measured.sides[1], 1, -1) * (measured.t - measured.t.min())
    )


def _inflation(t: Array, pairs: Calibration) -> Array:
    ranks = t if pairs.groups is None else np.searchsorted(np.sort(t), t)
    return variance_inflation(ranks, pairs.points, pairs.groups)
