"""The columns of a table as a likelihood must see them: points, intervals, or states that are no number."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from neyman.data.scaling import Scale
from neyman.data.schema import INFINITIES
from neyman.numerics import Array

OPEN = 1e4  # stands for the missing end of an interval
_PILE = 0.005  # the share of the rows from which one value of a continuous column has a chance of its own
_FEW = 3  # values; a column with no more is a label


class Observed(NamedTuple):
    """Each is (k, ...), in scaled units. `lower` equals `upper` for a value that is measured exactly."""

    value: Any
    lower: Any
    upper: Any
    state: Any  # 0 for a number; else 1 + its position in the column's states


@dataclass(frozen=True, eq=False)
class Columns:
    counted: Array  # (k,) whether each column holds whole numbers, each of which stands for an interval
    floor: Array  # (k,) the value that stands for all below it too; -∞ if none does
    ceiling: Array
    period: Array  # (k,) 0 for a column that is no angle
    start: Array  # (k,) where an angle is cut
    states: tuple[Array, ...]  # of each column: gaps, infinities, labels, and piles inside its range
    numeric: Array  # (k,) whether a column holds anything but those
    scale: Scale

    @classmethod
    def of(cls, values: Array, is_text: Array, rare: Array, period: Array) -> Columns:
        """`rare` (3, k) says where NaN, -∞ and +∞ can occur."""
        described = [_describe(*column) for column in zip(values.T, is_text, rare.T, period, strict=True)]
        *simple, states, numeric = zip(*described, strict=True)
        counted, floor, ceiling, period, start = map(np.array, simple)
        same = Scale.of(np.zeros((1, len(states))))
        unscaled = cls(counted, floor, ceiling, period, start, states, np.array(numeric), same)
        observed = unscaled(values)
        numbers = np.where(observed.state == 0, observed.value, np.nan).T
        # A warp would hide linear relations between columns, so it is kept for those that need one.
        low, first, third, high = np.quantile(np.nan_to_num(numbers), [0.003, 0.25, 0.75, 0.997], axis=0)
        plain, heavy = unscaled.period > 0, (high - low > 30 * (third - first)) & (third > first)
        decades = (low > 0) & (high > 100 * low) & (third > 5 * first) & ~plain
        scale = Scale.of(numbers, heavy & ~plain).logarithmic(numbers, low * decades / 10)
        return replace(unscaled, scale=scale)

    @property
    def coarse(self) -> bool:
        """Whether any value stands for an interval."""
        return bool((self.counted | np.isfinite(self.floor) | np.isfinite(self.ceiling)).any())

    @property
    def turn(self) -> Array:
        """(k,) the periods, in scaled units."""
        return self.period / self.scale.unit

    def __call__(self, values: Array) -> Observed:
        """From (..., k) values."""
        state = np.zeros(values.shape)
        for j, states in enumerate(self.states):
            for i, special in enumerate(states):
                found = np.isnan(values[..., j]) if np.isnan(special) else values[..., j] == special
                state[..., j][found] = i + 1
        values = np.where(state == 0, values, 0).clip(self.floor, self.ceiling)
        lower = upper = value = self._scaled(values)
        if self.coarse:
            lower = np.where(values <= self.floor, -OPEN, self._scaled(values - self.counted / 2))
            upper = np.where(values >= self.ceiling, OPEN, self._scaled(values + self.counted / 2))
        return Observed(*(np.moveaxis(part, -1, 0) for part in (value, lower, upper, state)))

    def _scaled(self, values: Array) -> Array:
        """Counts go by their root, whose spread hardly depends on their mean."""
        rooted = self.counted & (self.floor >= 0)
        return self.scale(np.where(rooted, np.sqrt(np.abs(values + 0.5)), values) if rooted.any() else values)

    def values(self, observed: Observed) -> Array:
        """The (n, k) values that a draw is recorded as."""
        values = self._recorded(observed.value)
        for j in np.flatnonzero(self.period).tolist():
            values[:, j] = self.start[j] + (values[:, j] - self.start[j]) % self.period[j]
        for j, states in enumerate(self.states):
            special = observed.state[j] > 0
            values[special, j] = states[observed.state[j, special].astype(int) - 1]
        return values

    def rounded(self, scaled: Array) -> Array:
        """(k, n) scaled values, rounded and censored."""
        return self._scaled(self._recorded(scaled)).T

    def _recorded(self, scaled: Array) -> Array:
        values = self.scale.invert(scaled.T)
        values = np.where(self.counted & (self.floor >= 0), values.clip(0, 1e100) ** 2 - 0.5, values)
        return np.where(self.counted, values.round() + 0.0, values).clip(self.floor, self.ceiling)


def _describe(column: Array, is_text: bool, rare: Array, period: float) -> tuple[Any, ...]:
    distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    states = np.array([np.nan, *INFINITIES])[rare]
    counted = bool((distinct % 1 == 0).all() and len(distinct) < len(column) and not period)
    if is_text or len(distinct) <= (1 if counted else _FEW):
        return False, -np.inf, np.inf, 0.0, 0.0, np.append(states, distinct), False
    # A pile stands out from the values beside it, which a rounded measurement's do not.
    beside = np.maximum(np.append(0, counts[:-1]), np.append(counts[1:], 0))
    piled = (counts > _PILE * len(column) + 5) & (counts > 5 * beside)
    floor = distinct[0] if piled[0] else 0.0 if counted and distinct[0] >= 0 else -np.inf
    ceiling = distinct[-1] if piled[-1] or (counted and len(distinct) == 2) else np.inf
    if not period and not counted and abs(np.ptp(distinct) / (2 * np.pi) - 0.995) < 0.0051:
        period = 2 * np.pi * (min(abs(distinct[0]), abs(distinct[0] + np.pi)) < 0.05)
    inside = distinct[1:-1][piled[1:-1] & (not counted)]
    start = period / 2 * np.round(2 * distinct[0] / (period or 1))
    return counted, floor, ceiling, period, start, np.append(states, inside), True
