"""One-sided questions: upper and lower limits, CLs, expected bands, and the significance of an excess."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from neyman.data import Blocks
from neyman.data.results import Result, flag_text
from neyman.null.edges import Edges
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows, in_place
from neyman.numerics.optimise import search
from neyman.statistics import Statistic

BAND = (-2, -1, 0, 1, 2)
_FIVE_SIGMA = 2.867e-7
_SEEN = 3  # a p-value is quoted once this many simulations are expected beyond the observation


@dataclass(frozen=True, eq=False, repr=False)
class OneSided(Statistic):
    """The signed root of `base` above its minimum: large when θ lies beyond the best fit in `direction`.

    A best fit held at a bound is treated as a Gaussian measurement's would be. At a fixed θ that changes no
    test, and it keeps the distribution close to one normal curve right up to the bound.
    """

    base: Statistic
    edges: Edges
    direction: int

    def summarise(self, blocks: Blocks) -> Array:
        return self.extend(self.base.summarise(blocks))

    def extend(self, summary: Array) -> Array:
        space = self.edges.space
        first, same = distinct_rows(summary)
        best, least = search(self.base.against(summary[first]), len(first), space.lower, space.upper)
        return np.column_stack([summary, best[same], least[same]])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        theta = self.edges.inset(theta)
        rise = self.base.evaluate(theta, summary[..., :-2]) - summary[..., -1]
        return self.direction * self.edges.signed_root(
            rise, theta[..., 0] > summary[..., -2], self.edges.distances(theta)
        )


@dataclass(frozen=True, eq=False, repr=False)
class Limits(Result):
    """(n,) limits. `expected` holds the limits at -2, -1, 0, 1 and 2σ for data with no signal.

    `beyond_space`: every value up to the bound is allowed, so the limit lies further out, and `value` is
    infinite. `empty`: every value is excluded, and `value` is NaN.
    """

    name: str
    side: str
    level: float
    cls: bool
    value: Array
    expected: Array
    beyond_space: Array
    empty: Array
    unusual: Array
    unusable: Array

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.value, dtype)

    def heading(self) -> str:
        text = f"{100 * self.level:.6g}% {self.side} limits on {self.name}" + " (CLs)" * self.cls
        band = ", ".join(f"{value:.4g}" for value in self.expected)
        return (
            text
            if np.isnan(self.expected).all()
            else f"{text}\nExpected with no signal, from -2σ to +2σ: {band}"
        )

    def columns(self) -> dict[str, Any]:
        flags = {name: getattr(self, name) for name in ("beyond_space", "empty", "unusual", "unusable")}
        return {f"{self.name}_{self.side}_limit": self.value, "flags": flag_text(**flags)}


@dataclass(frozen=True, eq=False, repr=False)
class Significance(Result):
    """(n,) one-sided p-values of `null`, and their Z in `value`.

    Where `is_bound`, the simulations ran out: Z is at least `value`.
    `simulations_needed` would resolve 5σ.
    """

    name: str
    null: float
    pvalue: Array
    is_bound: Array
    simulations_needed: int
    unusual: Array
    unusable: Array

    @property
    def value(self) -> Array:
        return -ndtri(self.pvalue)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.value, dtype)

    def heading(self) -> str:
        text = f"Significance of {self.name} > {self.null:g}"
        if self.is_bound.any():
            text += (
                f"\nZ > {self.value[self.is_bound][0]:.1f} is as far as these simulations reach. "
                f"About {self.simulations_needed:,} would resolve 5σ."
            )
        return text

    def columns(self) -> dict[str, Any]:
        flags = flag_text(is_bound=self.is_bound, unusual=self.unusual, unusable=self.unusable)
        return {"significance": self.value, "pvalue": self.pvalue, "flags": flags}


def limits(belt: Any, chunks: Iterable[Any], level: float, direction: int, cls: bool) -> Limits:
    statistic, null = belt.one_sided(direction)
    null.check(level)
    near, far = (float(end[0]) for end in (belt.space.lower, belt.space.upper)[::direction])

    def solve(summary: Array, conditions: Array) -> Array:
        first, same = distinct_rows(np.hstack([summary, conditions]))
        summary, conditions = statistic.extend(summary[first]), conditions[first]
        excess = (
            null.cls_excess(summary, conditions, level, near)
            if cls
            else null.excess(summary, conditions, level)
        )
        pieces, value = belt.invert(excess, len(summary)), np.full(len(summary), np.nan)
        np.fmax.at(value, pieces.owner, direction * (pieces.upper if direction > 0 else pieces.lower)[:, 0])
        return direction * np.where(value >= direction * far, np.inf, value)[same]

    parts = [(in_place(solve(c.summary, c.conditions), c.usable), c.unusual, ~c.usable) for c in chunks]
    value, unusual, unusable = map(np.concatenate, zip(*parts, strict=True))

    expected = np.full(len(BAND), np.nan)
    if not belt.conditions:
        typical = belt.typical_at(near, direction)
        found = solve(typical.reshape(-1, typical.shape[2]), np.empty((typical[..., 0].size, 0)))
        expected = np.sort(found.reshape(len(BAND), -1), axis=1)[::direction, typical.shape[1] // 2]
    side, empty = "upper" if direction > 0 else "lower", np.isnan(value) & ~unusable
    return Limits(
        belt.space.names[0], side, level, cls, value, expected, np.isinf(value), empty, unusual, unusable
    )


def band_rows(share_below: Array, count: int) -> Array:
    """(5, count) rows at each σ of the band, given the chance of a smaller limit than each row's."""
    order = np.argsort(share_below)
    first = np.searchsorted(share_below[order], ndtr(BAND))
    return order[(first[:, None] + np.arange(count)).clip(max=len(order) - 1)]


def significance(belt: Any, chunks: Iterable[Any], null: float | None) -> Significance:
    statistic, tests = belt.one_sided(-1)
    lower, upper = belt.space.lower[0], belt.space.upper[0]
    null = (0.0 if lower <= 0 < upper else float(lower)) if null is None else null
    if not lower <= null <= upper:
        raise ValueError(f"null={null} lies outside {belt.space}, where nothing is claimed.")
    parts = []
    for chunk in chunks:
        p = tests.pvalue(
            np.full((len(chunk.summary), 1), null), statistic.extend(chunk.summary), chunk.conditions
        )
        parts.append((in_place(p, chunk.usable), chunk.unusual, ~chunk.usable))
    p, unusual, unusable = map(np.concatenate, zip(*parts, strict=True))
    nearby, total = belt.simulations_near(null)
    floor = min(_SEEN / nearby, 0.5)
    needed = int(float(f"{10 / _FIVE_SIGMA * total / nearby:.1e}"))
    return Significance(belt.space.names[0], null, p.clip(floor), p < floor, needed, unusual, unusable)
