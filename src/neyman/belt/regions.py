"""Confidence regions, as users receive them."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np

from neyman.belt.inversion import Pieces
from neyman.data.axes import Periodic
from neyman.data.results import Result, flag_text
from neyman.data.space import Space
from neyman.numerics import Array


@dataclass(frozen=True)
class Piece:
    """One connected piece: its bounding box, (d,) each way, and its length, area or volume."""

    lower: Array
    upper: Array
    size: float

    def __iter__(self) -> Iterator[Array]:
        return iter((self.lower, self.upper))


@dataclass(frozen=True, eq=False, repr=False)
class Regions(Result):
    """One confidence region for each observation. `regions[i]` lists its pieces.

    `lower` and `upper` are NaN for a region that is `empty`, or whose row is `unusable` because it has NaN.
    `unusual` marks an x that is unlike anything simulated, and `at_gap` a region that is cut short by a gap
    in the pairs.
    """

    space: Space
    level: float
    parts: Pieces
    unusual: Array
    unusable: Array
    accepts: Any  # from a row and (m, d) θ to the excess, for plots in two or more dimensions
    at_gap: Any = False

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, since `accepts` may hold a lambda of the user's."""
        return _unpickled, (cloudpickle.dumps([getattr(self, f.name) for f in fields(self)]),)

    def __len__(self) -> int:
        return len(self.unusable)

    def __getitem__(self, row: int) -> list[Piece]:
        row = range(len(self))[row]
        start, stop = np.searchsorted(self.parts.owner, [row, row + 1])
        return [
            Piece(self.parts.lower[i], self.parts.upper[i], float(self.parts.size[i]))
            for i in range(start, stop)
        ]

    def _hull(self, ends: Array, pick: np.ufunc) -> Array:
        hull = np.full((len(self), len(self.space)), np.nan)
        owner = self.parts.owner
        first = np.flatnonzero(np.diff(owner, prepend=-1))
        hull[owner[first]] = pick.reduceat(ends, first) if len(first) < len(owner) else ends
        return hull

    @cached_property
    def lower(self) -> Array:
        """(n, d) the least value of each parameter in each region, in the units of θ."""
        return self._hull(self.parts.lower, np.minimum)

    @cached_property
    def upper(self) -> Array:
        """(n, d) the greatest value of each parameter in each region, in the units of θ."""
        return self._hull(self.parts.upper, np.maximum)

    @cached_property
    def size(self) -> Array:
        """(n,) the length, area or volume of each region, over all its pieces."""
        return np.where(self.unusable, np.nan, np.bincount(self.parts.owner, self.parts.size, len(self)))

    @cached_property
    def pieces(self) -> Array:
        """(n,) the number of separate pieces."""
        return np.bincount(self.parts.owner, minlength=len(self))

    @cached_property
    def empty(self) -> Array:
        """(n,) whether no θ in the space passes."""
        return (self.pieces == 0) & ~self.unusable

    @cached_property
    def at_edge(self) -> Array:
        """(n,) whether the region reaches a bound of the space or a gap, beyond which nothing is claimed."""
        slack = 1e-9 * np.minimum(self.space.width, np.where(self.space.lower > 0, self.space.lower, np.inf))
        touches = (self.lower <= self.space.lower + slack) | (self.upper >= self.space.upper - slack)
        return np.any(touches & ~self.space.are(Periodic), axis=1) | self.at_gap

    @property
    def flags(self) -> dict[str, Array]:
        """The (n,) flags by name."""
        names = "empty", "at_edge", "at_gap", "unusual", "unusable"
        return {name: np.broadcast_to(getattr(self, name), len(self)) for name in names}

    def heading(self) -> str:
        return f"{100 * self.level:.6g}% confidence regions for {len(self):,} observations in {self.space}"

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, lower, upper in zip(self.space.names, self.lower.T, self.upper.T, strict=True):
            columns |= {f"{name}_lower": lower, f"{name}_upper": upper}
        return columns | {"size": self.size, "pieces": self.pieces, "flags": flag_text(**self.flags)}


def _unpickled(data: bytes) -> Regions:
    return Regions(*cloudpickle.loads(data))
