"""A null that is learned on a logarithmic scale, wherever the pairs spread over decades."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.axes import Log
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.null.calibration import Calibration
from neyman.null.learned import LearnedNull
from neyman.null.protocol import CalibratedNull
from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.statistics import Statistic


def learned(statistic: Statistic, pairs: Calibration, seed: int, regressors: Any, cache: Any = None) -> Any:
    """The null that these pairs give. `cache` holds the fields that were fitted before, if there are any."""

    def made(statistic: Statistic, pairs: Calibration) -> LearnedNull:
        evidence = statistic, pairs, seed, regressors
        return LearnedNull(*evidence, **cache) if cache else LearnedNull.fit(*evidence)

    scale = Straightening(pairs.space.logarithmic_for(pairs.theta))
    if not scale.space.are(Log).any():
        return made(statistic, pairs)
    parameters = scale.straight.select(scale.straight.index(pairs.original))
    inner = made(
        _OfLogarithms(statistic, scale), replace(pairs, parameters=parameters, theta=scale(pairs.theta))
    )
    return Logarithmic(inner, scale, statistic, pairs)


@dataclass(frozen=True, eq=False, repr=False)
class _OfLogarithms(Statistic):
    base: Statistic
    scale: Straightening

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return self.base.costly

    @property
    def piles_up(self) -> bool | None:  # type: ignore[override]
        return self.base.piles_up

    def summarise(self, blocks: Blocks) -> Array:
        return self.base.summarise(blocks)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        return self.base.evaluate(self.scale.invert(theta), summary)

    def centre(self, summary: Array) -> Array | None:
        return self.base.centre(summary)  # only its order is used

    def minimum(self, summary: Array, space: Space) -> tuple[Array, Array]:
        if not self.costly:
            return super().minimum(summary, space)
        best, least = self.base.minimum(summary, self.scale.space.select(range(len(space))))
        return self.scale(best), least


@dataclass(frozen=True, eq=False)
class Logarithmic(CalibratedNull):
    """`inner`, asked in the user's units."""

    inner: Any
    scale: Straightening
    statistic: Any
    pairs: Calibration

    def __str__(self) -> str:
        return str(self.inner)

    @property
    def space(self) -> Space:  # type: ignore[override]
        return self.pairs.space.select(range(self.pairs.interest))

    @property
    def scanned(self) -> Space:
        return self.scale.space.select(range(self.pairs.interest))

    @property
    def discrete(self) -> bool:
        return self.inner.discrete

    def method(self) -> str:
        return self.inner.method()

    def obstacle(self, level: float) -> str:
        return self.inner.obstacle(level)

    def grids(self) -> list[Array]:
        return list(map(self.scale.invert, self.inner.grids()))

    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        return self.inner.pvalue(self.scale(theta), summary, conditions)

    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        return self.inner.critical(self.scale(theta), conditions, level)

    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        return self._of_theta(self.inner.excess(summary, conditions, level))

    def scores(self, summary: Array, conditions: Array) -> Batched:
        return self._of_theta(self.inner.scores(summary, conditions))

    def cls_excess(
        self, summary: Array, conditions: Array, level: float, no_signal: float
    ) -> tuple[Batched, Array]:
        excess, is_bound = self.inner.cls_excess(summary, conditions, level, self._one(no_signal))
        return self._of_theta(excess), is_bound

    def one_sided(self, direction: int) -> CalibratedNull:
        inner = self.inner.one_sided(direction)
        return replace(self, inner=inner, statistic=inner.statistic)

    def cross_validated(self) -> Array:
        return self.inner.cross_validated()

    def unreached(self) -> Array | None:
        return None if (corner := self.inner.unreached()) is None else self.scale.invert(corner)

    def with_pairs(self, rows: Array) -> Logarithmic:
        return replace(self, inner=self.inner.with_pairs(rows), pairs=self.pairs[rows])

    def typical_at(self, value: float) -> Array:
        return self.inner.typical_at(self._one(value))

    def simulations_near(self, value: float) -> tuple[float, float]:
        return self.inner.simulations_near(self._one(value))

    def _one(self, value: float) -> float:
        return float(self.scale(np.array([value]))[0])

    def _of_theta(self, f: Batched) -> Batched:
        return lambda rows, points: f(rows, self.scale(points))
