"""Direct Monte Carlo: the null distribution is simulated afresh at each θ that is tested."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from neyman.data.auxiliary import drawn
from neyman.data.input_check import read_x
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.null.calibration import Calibration
from neyman.null.edges import Edges
from neyman.null.nuisances import across_a_box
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
        count = 17 if len(self.space) > 1 else 513 if repeats and len(self.nuisances) == 1 else 65
        return [self.space.grid(count)]

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.edges.space

    @property
    def simulates(self) -> bool:
        return True

    @cached_property
    def nuisances(self) -> Array:
        if not (space := self.pairs.nuisances):
            return np.empty((1, 0))
        return np.unique(space.at(across_a_box(len(space), 9 if len(space) == 1 else 32)), axis=0)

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

    def _values(self, theta: Array, nuisance: Array, stage: int) -> Array:
        """The statistic in one stage of toys, sorted."""
        point = np.concatenate([theta, nuisance])
        with self.lock:
            if (key := (point.tobytes(), stage)) not in self.cache:
                summary = self.summaries(point, stage)
                self.cache[key] = _sorted(self.statistic.paired(np.tile(theta, (len(summary), 1)), summary))
                self.held[0] += len(self.cache[key])
                while self.held[0] > _KEPT and len(self.cache) > 1:
                    self.held[0] -= len(self.cache.popitem(last=False)[1])
            return self.cache[key]

    def _tail(self, theta: Array, t: Array, target: Array | None = None) -> Array:
        """P(T ≥ t) at one θ, counting the observation as a toy. It stops once clear of `target`."""
        largest = np.zeros(len(t))
        for nuisance in self.nuisances:
            beyond, total, p, open_ = np.ones(len(t)), 1, np.ones(len(t)), np.ones(len(t), dtype=bool)
            for stage in range(len(self._stages)):
                values = self._values(theta, nuisance, stage)
                beyond, total = beyond + _count_beyond(values, t), total + len(values)
                p[open_] = beyond[open_] / total
                if target is not None:
                    open_ &= (
                        np.abs(np.sqrt(beyond) - np.sqrt(target * total))
                        < _DECIDED / 2 * np.sqrt(1 - target) + 1
                    )
                if not open_.any():
                    break
            largest = np.maximum(largest, p)
        return largest

    def _by_theta(self, theta: Array, t: Array, target: Array | None = None) -> Array:
        p = np.empty(len(t))
        first, group = distinct_rows(theta)
        order = np.argsort(group)
        for value, rows in zip(
            theta[first], np.split(order, np.cumsum(np.bincount(group))[:-1]), strict=False
        ):
            p[rows] = self._tail(value, t[rows], None if target is None else target[rows])
        return np.where(np.isnan(t), np.nan, p)

    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        return self._by_theta(theta, self.statistic.paired(theta, summary))

    def pvalue_error(self, pvalue: Array) -> Array:
        return np.sqrt(pvalue * (1 - pvalue) / self.size)

    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        def quantile(value: Array, nuisance: Array) -> float:
            values = np.sort(
                np.concatenate([self._values(value, nuisance, s) for s in range(len(self._stages))])
            )
            return values[-max(int((1 - level) * (len(values) + 1) + 1e-9), 1)]

        return np.array([max(quantile(value, nuisance) for nuisance in self.nuisances) for value in theta])

    def _excess(self, summary: Array, level: float, baseline: Any) -> Batched:
        def excess(rows: Array, points: Array) -> Array:
            t = self.statistic.evaluate(points, summary[rows, None])
            theta = np.broadcast_to(points, (*t.shape, points.shape[2])).reshape(t.size, points.shape[2])
            scale = baseline(theta, t.ravel())
            p = self._by_theta(theta, t.ravel(), (1 - level) * scale) / scale
            return score_excess(-ndtri((p - 1e-12).clip(1e-12, 1 - 1e-9)), level).reshape(t.shape)

        return excess

    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        return self._excess(summary, level, lambda theta, t: np.ones(len(t)))

    def cls_excess(
        self, summary: Array, conditions: Array, level: float, no_signal: float
    ) -> tuple[Batched, Array]:
        toys = self.toys_at(no_signal)

        def baseline(theta: Array, t: Array) -> Array:
            beyond = np.empty(len(t))
            for value in np.unique(theta):
                rows = theta[:, 0] == value
                values = _sorted(self.statistic.evaluate(np.full((1, 1), value), toys))
                beyond[rows] = _count_beyond(values, t[rows])
            return (beyond + 1) / (len(toys) + 1)

        theta = np.full((len(summary), 1), no_signal)
        rarity = baseline(theta, self.statistic.paired(theta, summary))
        return self._excess(summary, level, baseline), (1 - level) * rarity * (self.size + 1) < 1

    def one_sided(self, direction: int) -> CalibratedNull:
        return replace(self, statistic=OneSided(self.statistic, self.edges, direction))

    def typical_at(self, value: float) -> Array:
        toys, direction = self.toys_at(value), self.statistic.direction
        step = direction * min(2 * self.edges.resolution[int(direction < 0), 0], self.space.width[0])
        t = self.statistic.evaluate(np.full((1, 1), value + step), toys)
        return toys[band_rows(_count_beyond(np.sort(t), t) / len(t), 1)]

    def simulations_near(self, value: float) -> tuple[float, float]:
        return self.size + 1, self.size

    def toys_at(self, value: float) -> Array:
        """Summaries of all the toys at one value of interest, with the nuisances at mid-range."""
        point = np.append(value, self.pairs.space.at(np.full(len(self.pairs.space), 0.5))[1:])
        return np.concatenate([self.summaries(point, stage) for stage in range(len(self._stages))])


def _sorted(values: Array) -> Array:
    if np.isnan(values).any():
        raise ValueError("The statistic is NaN for some toys. Make it finite over the whole space.")
    return np.sort(values)


def _count_beyond(values: Array, t: Array) -> Array:
    t = t.clip(-1e300, 1e300)
    return len(values) - np.searchsorted(values, t - _ROUNDING * np.abs(t))
