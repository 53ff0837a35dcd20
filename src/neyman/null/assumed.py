"""No calibration: the assumption that a statistic is χ², with a degree of freedom a parameter."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri

from neyman.data.space import Space
from neyman.null.protocol import GRID_COUNTS, CalibratedNull, Null
from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.statistics import Statistic


@dataclass(frozen=True, eq=False)
class ChiSquare(Null):
    statistic: Statistic
    space: Space
    pairs = None

    def __str__(self) -> str:
        return "not calibrated"

    def method(self) -> str:
        return "Its distribution was assumed to be χ²."

    def obstacle(self, level: float) -> str:
        return ""

    def grids(self) -> list[Array]:
        d = len(self.space)
        return [self.space.grid(GRID_COUNTS.get(d, [9])[d < 3])]

    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        return chdtrc(len(self.space), self.statistic.paired(theta, summary))

    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        return np.full(len(theta), chdtri(len(self.space), 1 - level))

    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        values, critical = self.statistic.against(summary), chdtri(len(self.space), 1 - level)
        return lambda rows, points: values(rows, points) / critical - 1

    def one_sided(self, direction: int) -> CalibratedNull:
        raise ValueError("Limits and significance need a calibrated belt: use calibrate or toys.")
