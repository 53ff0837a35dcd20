"""One-sided questions: upper and lower limits, CLs, expected bands, and the significance of an excess."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from neyman.data.results import Result, flag_text
from neyman.data.space import Space
from neyman.null.one_sided import BAND, band_of
from neyman.null.protocol import LEAST_BEYOND, CalibratedNull
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows, in_place

_FIVE_SIGMA = 2.867e-7
_SMALL, _RAREST = 0.05, 1e-11  # p-values, between which a statistic's own tail serves


@dataclass(frozen=True, eq=False, repr=False)
class Limits(Result):
    """(n,) limits in `value`, in the units of θ, and those `expected` with no signal, at -2σ to +2σ.

    `beyond_space`: every value up to the bound is allowed, so the limit lies further out, and `value` is
    infinite. `empty`: every value is excluded, and `value` is NaN. `is_bound`: the simulations cannot
    resolve so rare an observation, or so small a limit, and `value` is weaker than it need be.
    """

    name: str
    side: str
    level: float
    cls: bool
    value: Array
    expected: Array
    beyond_space: Array
    empty: Array
    is_bound: Array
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
        flags = {
            name: getattr(self, name) for name in ("beyond_space", "empty", "is_bound", "unusual", "unusable")
        }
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
        """(n,) Z = Φ⁻¹(1 - p), in σ."""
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


def limits(
    tests: CalibratedNull, invert: Any, chunks: Iterable[Any], level: float, cls: bool, null: float | None
) -> Limits:
    """``invert(excess, n)`` gives the pieces of n regions."""
    level, space, direction = tests.check(level), tests.space, tests.statistic.direction
    null, far = no_signal(space, null, direction), (space.upper if direction > 0 else space.lower)[0]

    def solve(summary: Array, conditions: Array) -> Array:
        """(n, 2): each limit, and whether it is only a bound."""
        first, same = distinct_rows(np.hstack([summary, conditions]))
        summary, conditions = summary[first], conditions[first]
        excess, is_bound = (
            tests.cls_excess(summary, conditions, level, null)
            if cls
            else (tests.excess(summary, conditions, level), np.zeros(len(summary)))
        )
        pieces, value = invert(excess, len(summary)), np.full(len(summary), np.nan)
        np.fmax.at(value, pieces.owner, direction * (pieces.upper if direction > 0 else pieces.lower)[:, 0])
        return np.column_stack([direction * np.where(value >= direction * far, np.inf, value), is_bound])[
            same
        ]

    found, unusual, unusable = _for_all(solve, tests, chunks)
    value, expected = found[:, 0], np.full(len(BAND), np.nan)
    if not tests.pairs.conditions.size:
        typical = tests.typical_at(null)
        each = (
            direction
            * solve(typical.reshape(-1, typical.shape[2]), np.empty((typical[..., 0].size, 0)))[:, 0]
        )
        ordered = band_of(each.reshape(typical.shape[:2]))
        expected = direction * ordered[::direction]
        value = np.where(found[:, 1] > 0, direction * np.fmax(direction * value, ordered[0]), value)
    is_bound = (found[:, 1] > 0) | tests.too_near(null, value)
    side, flags = (
        "upper" if direction > 0 else "lower",
        (np.isinf(value), np.isnan(value) & ~unusable, is_bound),
    )
    return Limits(space.names[0], side, level, cls, value, expected, *flags, unusual, unusable)


def no_signal(space: Space, null: float | None, direction: int) -> float:
    """By default it is 0, or else the bound from which signals start."""
    near, far = (float(end[0]) for end in (space.lower, space.upper)[::direction])
    null = (0.0 if direction * near <= 0 < direction * far else near) if null is None else null
    if not space.lower[0] <= null <= space.upper[0]:
        raise ValueError(f"null={null} lies outside {space}, where nothing is claimed.")
    return null


def significance(tests: CalibratedNull, rare: Any, chunks: Iterable[Any], null: float | None) -> Significance:
    """`rare` is the statistic's own way to the far tail, which may give None."""
    null = no_signal(tests.space, null, 1)
    nearby, total = tests.simulations_near(null)

    def pvalue(summary: Array, conditions: Array) -> Array:
        """(n, 2): each p-value, and the least that could have been resolved."""
        p = tests.pvalue(np.full((len(summary), 1), null), summary, conditions)
        floor, small = np.full(len(p), min(LEAST_BEYOND / nearby, 0.5)), p < _SMALL
        if small.any() and (found := rare(null, summary[small, :-2])) is not None:
            p[small], floor[small] = found, _RAREST
        return np.column_stack([p, floor])

    found, unusual, unusable = _for_all(pvalue, tests, chunks)
    (p, floor), needed = found.T, int(float(f"{10 / _FIVE_SIGMA * total / nearby:.1e}"))
    return Significance(
        tests.space.names[0], null, np.maximum(p, floor), p < floor, needed, unusual, unusable
    )


def _for_all(answer: Callable[[Array, Array], Array], null: CalibratedNull, chunks: Iterable[Any]) -> Any:
    """``answer(summary, conditions)`` for every observation, and which are unusual and which unusable."""
    parts = [
        (in_place(answer(null.statistic.extend(c.summary), c.conditions), c.usable), c.unusual, ~c.usable)
        for c in chunks
    ]
    return map(np.concatenate, zip(*parts, strict=True))
