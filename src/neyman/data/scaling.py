"""Columns in any units brought to order one, in double precision, before a network sees them."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from neyman.data.axes import Log, Periodic
from neyman.data.blocks import Table
from neyman.data.schema import INFINITIES, Part
from neyman.data.space import Space
from neyman.numerics import Array

_CLIP = 12.0  # standard deviations; past this a linear column says nothing that its warped twin does not


@dataclass(frozen=True, eq=False)
class Scale:
    """``(asinh((v - origin) / unit) - mean) / spread`` for `warped` columns, and linear for the others."""

    origin: Array
    unit: Array
    warped: Array
    mean: Array
    spread: Array

    @classmethod
    def of(cls, values: Array, warp: Any = True) -> Scale:
        """Warp the columns that are far from normal: heavy-tailed, or spread over decades."""
        columns = zip(values.astype(float).T, np.broadcast_to(warp, values.shape[1]), strict=True)
        fits = [_fit_column(column[np.isfinite(column)], allowed) for column, allowed in columns]
        return cls(*(np.array(field) for field in zip(*fits, strict=True)))

    @classmethod
    def of_parameters(cls, theta: Array, space: Space, warp: bool) -> Scale:
        """The plain logarithm along axes that span decades. `warp` is for the others, unless periodic."""
        least = space.lower * space.logarithmic_for(theta).are(Log)
        return cls.of(theta, warp & ~space.are(Periodic)).logarithmic(theta, 1e-3 * least)

    def logarithmic(self, values: Array, unit: Array) -> Scale:
        """With the logarithm in each column that has a `unit`, below which it turns linear."""
        logs = np.ma.masked_invalid(np.arcsinh(values / np.where(unit > 0, unit, np.inf)))
        own: tuple[Any, ...] = 0, unit, True, logs.mean(axis=0).filled(0), logs.std(axis=0).filled(1)
        return Scale(*(np.where(unit > 0, new, old) for new, old in zip(own, astuple(self), strict=True)))

    def __call__(self, values: Array) -> Array:
        relative = (values - self.origin) / self.unit
        if self.warped.any():
            relative[..., self.warped] = np.arcsinh(relative[..., self.warped])
        return (relative - self.mean) / self.spread

    def invert(self, scaled: Array) -> Array:
        relative = scaled * self.spread + self.mean
        return self.origin + self.unit * np.where(self.warped, np.sinh(relative.clip(-80, 80)), relative)

    def slope(self, scaled: Array) -> Array:
        """The derivative of `invert`."""
        relative = (scaled * self.spread + self.mean).clip(-80, 80)
        return self.unit * self.spread * np.where(self.warped, np.cosh(relative), 1.0)


def _fit_column(column: Array, warp: bool) -> tuple[float, float, bool, float, float]:
    if len(column) == 0 or np.ptp(column) == 0:
        return (column[0] if len(column) else 0.0), 1.0, False, 0.0, 1.0
    low, middle, high = np.quantile(column, [0.003, 0.5, 0.997], method="nearest")
    column = column.clip(low, high) if high > low else column  # a stray -9999 must not set the scale
    width = np.ptp(column)
    linear = (column - middle) / width
    best = (middle, width * linear.std(), False, linear.mean() / linear.std(), 1.0)
    least = _unevenness(linear) / 2 - 0.25  # a warp must earn its place
    for origin in (middle, low, high) if warp and least > 0 else ():
        distances = np.abs(column - origin)
        for unit in np.quantile(distances[distances > 0], [0.02, 0.15, 0.5, 0.85]):
            warped = np.arcsinh((column - origin) / unit)
            if (unevenness := _unevenness(warped)) < least:
                best, least = (origin, unit, True, warped.mean(), warped.std()), unevenness
    return best


def _unevenness(column: Array) -> float:
    """Skewness plus tail weight: zero for a normal or uniform column."""
    z = (column - column.mean()) / column.std()
    square = z * z
    return abs((square * z).mean()) + max((square * square).mean() - 3, 0) / 4


@dataclass(frozen=True, eq=False)
class Features:
    """A table as network input: numbers scaled, text one-hot, angles on a circle, and NaN and ±∞ marked."""

    numeric: Array
    linear: Scale
    curved: Scale
    categories: dict[str, int]  # by column position
    periods: dict[str, float]  # by column position
    may_miss: Array
    may_be_infinite: Array

    @classmethod
    def of(cls, table: Table, part: Part, periods: Mapping[int, float]) -> Features:
        categories = {part.columns.index(name): len(labels) for name, labels in part.labels.items()}
        numeric = np.array([i not in categories and i not in periods for i in range(len(part.columns))])
        return cls(
            numeric,
            Scale.of(table.values, warp=False),
            Scale.of(table.values),
            {str(i): count for i, count in categories.items()},
            {str(i): float(period) for i, period in periods.items()},
            part.may_miss,
            part.may_be_infinite,
        )

    def __call__(self, table: Table) -> Array:
        marks = [np.isnan(table.values[:, self.may_miss])]
        marks += [
            table.values[:, may] == value for may, value in zip(self.may_be_infinite, INFINITIES, strict=True)
        ]
        values = (
            np.where(np.isinf(table.values), np.nan, table.values)
            if self.may_be_infinite.any()
            else table.values
        )
        columns = [self.linear(values)[:, self.numeric].clip(-_CLIP, _CLIP)]
        if (curved := self.numeric & self.curved.warped).any():
            columns.append(self.curved(values)[:, curved].clip(-100, 100))
        columns += [values[:, [int(i)]] == np.arange(count) for i, count in self.categories.items()]
        for i, period in self.periods.items():
            angle = values[:, [int(i)]] * (2 * np.pi / period)
            columns += [np.sqrt(2) * np.cos(angle), np.sqrt(2) * np.sin(angle)]
        features = np.concatenate(columns + marks, axis=1, dtype=np.float32)
        return np.nan_to_num(features, copy=False) if any(mark.size for mark in marks) else features
