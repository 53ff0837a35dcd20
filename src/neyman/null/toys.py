"""Direct Monte Carlo: the null distribution is simulated afresh at each θ that is tested."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from neyman.data.auxiliary import drawn
from neyman.data.input_check import read_x
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.null.calibration import Calibration
from neyman.null.edges import Edges
from neyman.null.nuisances import Allowed, across_a_box
from neyman.null.one_sided import OneSided, band_rows
from neyman.null.protocol import CalibratedNull, score_excess
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows
from neyman.numerics.optimise import Batched
from neyman.numerics.threads import on_calling_thread
from neyman.simulation import Simulator, simulate_at

_KEPT = 20_000_000  # simulated values of the statistic held for reuse
_DECIDED = 4.5  # standard errors from the level at which a test stops early
_ROUNDING = 1e-6  # toys test the observation as they test themselves, so only rounding can part a tie


@dataclass(frozen=True, eq=False)
class ToyNull(CalibratedNull):
    """The same seed serves every θ, so p-values vary smoothly and an answer never depends on call order."""

    statistic: Any
    pairs: Calibration  # a pilot run
    edges: Edges
    simulator: Simulator
    schema: Schema
    size: int
    seed: int
    executor: Any
    lock: Any = field(default_factory=threading.RLock, init=False)  # simulators need not be thread-safe
    cache: OrderedDict[Any, Array] = field(default_factory=OrderedDict, init=False)
    held: list[int] = field(default_factory=lambda: [0], init=False)  # the number of values in the cache

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy simulates in its own process."""
        return ToyNull, (
            self.statistic,
            self.pairs,
            self.edges,
            self.simulator,
            self.schema,
            self.size,
            self.seed,
            None,
        )

    def __str__(self) -> str:
        return f"{self.size:,} toys at each θ"

    def method(self) -> str:
        return f"Its distribution was simulated afresh at each value tested, with up to {self.size:,} toys."

    def obstacle(self, level: float) -> str:
        few = (1 - level) * (self.size + 1) < 1
        return few * f"level={level} needs at least {1 / (1 - level):,.0f} toys; n is {self.size:,}. Raise n."

    def grids(self) -> list[Array]:
        """Counts can accept slivers beyond the main interval, so they get a finer scan."""
        if len(self.space) > 2:
            raise ValueError(
                "Toy regions are limited to two parameters of interest. Use pvalue, or calibrate."
            )
        repeats = len(distinct_rows(self.pairs.summary)[0]) < 0.5 * len(self.pairs.summary)
        count = 17 if len(self.space) > 1 else 513 if repeats and not self.pairs.nuisances else 65
        return [self.space.grid(count)]

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.edges.space

    @property
    def simulates(self) -> bool:
        return True

    @cached_property
    def _allowed(self) -> tuple[Allowed, Straightening] | None:
        if not (space := self.pairs.nuisances):
            return None
        scale, q = Straightening(space), len(space)
        allowed = Allowed.of(scale(self.pairs.theta[:, -q:]), self.pairs.summary, scale.straight)
        return replace(allowed, places=across_a_box(q, 9 if q == 1 else 32)), scale

    def _nuisances(self, summary: Array, observed: bool = True) -> Array:
        """(n, candidates, q) values that each observation allows, from its likeliest. They lie on a grid, so
        that observations share their toys."""
        if not self._allowed:
            return np.empty((len(summary), 1, 0))
        allowed, scale = self._allowed
        boxes = allowed.boxes(summary) if observed else allowed.whole(len(summary))
        values = np.concatenate([boxes[:, 1:2], allowed.candidates(boxes)], axis=1)[:, int(not observed) :]
        step = scale.straight.width / (scale.straight.width / allowed.error.clip(1e-300)).clip(8, 32).round()
        return scale.space.rounded(
            scale.invert(allowed.lower + step * ((values - allowed.lower) / step).round())
        )

    @property
    def _stages(self) -> list[int]:
        return [count for count in (self.size // 32, self.size // 6) if count >= 100] + [self.size]

    def summaries(self, point: Array, stage: int) -> Array:
        count = np.diff([0, *self._stages])[stage]
        with self.lock:
            theta = np.tile(point[self.pairs.space.index(self.pairs.original)], (count, 1))
            x = on_calling_thread(
                simulate_at,
                self.simulator,
                theta,
                seed=(self.seed, stage),
                executor=self.executor,
                least_rows=2_000,
            )
        measured = drawn(self.pairs.parameters, theta, np.random.default_rng((self.seed, stage, 1)))
        chunks = self.schema.usable_chunks(read_x(x, None, self.schema, measured))
        return np.concatenate([self.statistic.summarise(blocks) for _, blocks in chunks])

    def _values(self, point: Array, stage: int) -> Array:
        """The statistic in one stage of toys, sorted. `point` holds θ of interest, and then the nuisances."""
        with self.lock:
            if (key := (point.tobytes(), stage)) not in self.cache:
                summary = self.summaries(point, stage)
                theta = np.tile(point[: len(self.space)], (len(summary), 1))
                self.cache[key] = _sorted(self.statistic.paired(theta, summary))
                self.held[0] += len(self.cache[key])
                while self.held[0] > _KEPT and len(self.cache) > 1:
                    self.held[0] -= len(self.cache.popitem(last=False)[1])
            return self.cache[key]

    def _tail(self, point: Array, t: Array, target: Array | None) -> Array:
        """P(T ≥ t) at one point, counting the observation as a toy. It stops once clear of `target`."""
        beyond, total, p, open_ = np.ones(len(t)), 1, np.ones(len(t)), np.ones(len(t), dtype=bool)
        for stage in range(len(self._stages)):
            values = self._values(point, stage)
            beyond, total = beyond + _count_beyond(values, t), total + len(values)
            p[open_] = beyond[open_] / total
            if target is not None:
                distance = np.abs(np.sqrt(beyond) - np.sqrt(target * total))
                open_ &= distance < _DECIDED / 2 * np.sqrt(1 - target) + 1
            if not open_.any():
                break
        return p

    def _largest(self, theta: Array, nuisances: Array, t: Array, target: Array | None = None) -> Array:
        """(n,) the largest p-value over each row's candidates."""
        p = np.zeros(len(t))
        for candidates in nuisances.swapaxes(0, 1):
            for point, rows in _alike(np.hstack([theta, candidates])):
                p[rows] = np.maximum(
                    p[rows], self._tail(point, t[rows], None if target is None else target[rows])
                )
        return np.where(np.isnan(t), np.nan, p)

    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        return self._largest(theta, self._nuisances(summary), self.statistic.paired(theta, summary))

    def pvalue_error(self, pvalue: Array) -> Array:
        return np.sqrt(pvalue * (1 - pvalue) / self.size)

    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        def quantile(point: Array) -> float:
            values = np.sort(np.concatenate([self._values(point, s) for s in range(len(self._stages))]))
            return values[-max(int((1 - level) * (len(values) + 1) + 1e-9), 1)]

        nuisances = self._nuisances(self.pairs.summary[:1], observed=False)[0]
        return np.array([max(quantile(np.append(value, each)) for each in nuisances) for value in theta])

    def _excess(self, summary: Array, level: float, baseline: Any) -> Batched:
        nuisances = self._nuisances(summary)

        def excess(rows: Array, points: Array) -> Array:
            t = self.statistic.evaluate(points, summary[rows, None])
            theta = np.broadcast_to(points, (*t.shape, points.shape[2])).reshape(t.size, points.shape[2])
            allowed = np.repeat(nuisances[rows], t.shape[1], axis=0)
            scale = baseline(theta, allowed[:, 0], t.ravel())
            p = self._largest(theta, allowed, t.ravel(), (1 - level) * scale) / scale
            return score_excess(-ndtri((p - 1e-12).clip(1e-12, 1 - 1e-9)), level).reshape(t.shape)

        return excess

    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        return self._excess(summary, level, lambda theta, likeliest, t: np.ones(len(t)))

    def cls_excess(
        self, summary: Array, conditions: Array, level: float, no_signal: float
    ) -> tuple[Batched, Array]:
        toys = lru_cache(16)(lambda nuisances: self.toys_at(np.array([no_signal, *nuisances])))

        def baseline(theta: Array, likeliest: Array, t: Array) -> Array:
            p = np.empty(len(t))
            for point, rows in _alike(np.hstack([likeliest, theta])):
                values = _sorted(self.statistic.evaluate(point[None, -1:], toys(tuple(point[:-1]))))
                p[rows] = (_count_beyond(values, t[rows]) + 1) / (len(values) + 1)
            return p

        theta = np.full((len(summary), 1), no_signal)
        rarity = baseline(theta, self._nuisances(summary)[:, 0], self.statistic.paired(theta, summary))
        return self._excess(summary, level, baseline), (1 - level) * rarity * (self.size + 1) < 1

    def one_sided(self, direction: int) -> CalibratedNull:
        return replace(self, statistic=OneSided(self.statistic, self.edges, direction))

    def typical_at(self, value: float) -> Array:
        middle = self.pairs.space.at(np.full(len(self.pairs.space), 0.5))
        toys, direction = self.toys_at(np.append(value, middle[1:])), self.statistic.direction
        step = direction * min(2 * self.edges.resolution[int(direction < 0), 0], self.space.width[0])
        t = self.statistic.evaluate(np.full((1, 1), value + step), toys)
        return toys[band_rows(_count_beyond(np.sort(t), t) / len(t), 1)]

    def simulations_near(self, value: float) -> tuple[float, float]:
        return self.size + 1, self.size

    def toys_at(self, point: Array) -> Array:
        """Summaries of all the toys at one point."""
        return np.concatenate([self.summaries(point, stage) for stage in range(len(self._stages))])


def _alike(points: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct point, and the rows that have it."""
    first, group = distinct_rows(points)
    return zip(points[first], np.split(np.argsort(group), np.cumsum(np.bincount(group))[:-1]), strict=False)


def _sorted(values: Array) -> Array:
    if np.isnan(values).any():
        raise ValueError("The statistic is NaN for some toys. Make it finite over the whole space.")
    return np.sort(values)


def _count_beyond(values: Array, t: Array) -> Array:
    t = t.clip(-1e300, 1e300)
    return len(values) - np.searchsorted(values, t - _ROUNDING * np.abs(t))
