"""Named, bounded parameters."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from neyman.data.axes import KINDS, Bounds, Constrained, Integer, Log, Periodic
from neyman.data.blocks import find_columns
from neyman.data.glossary import explained
from neyman.numerics import Array

MAX_PARAMETERS = 32


@explained
class Space:
    """A box of named parameters, as in ``Space(mu=(0, 20), m=Log(1, 1000))``. Nothing is claimed outside.

    `names` lists the d parameters, `lower` and `upper` are their (d,) bounds, and `axes` has each by name.

    Args:
        bounds: for each of up to 32 parameters, its finite (lower, upper) in your own units; or a `Log`,
            `Periodic`, `Integer` or `Constrained`.
    """

    names: tuple[str, ...]
    lower: Array
    upper: Array
    axes: dict[str, Bounds | Constrained]

    def __init__(self, /, **bounds: tuple[float, float] | Bounds | Constrained) -> None:
        if not 0 < len(bounds) <= MAX_PARAMETERS:
            raise ValueError(
                f"A space holds 1 to {MAX_PARAMETERS} parameters, as in Space(mu=(0, 20)); got {len(bounds)}."
            )
        self.axes = {name: _checked(name, axis) for name, axis in bounds.items()}
        self.names = tuple(bounds)
        self.lower, self.upper = np.array([(a.lower, a.upper) for a in self.axes.values()], float).T.copy()

    @classmethod
    def around(cls, names: Sequence[str], theta: Array, within: Space | None = None) -> Space:
        """The smallest space that holds every row of `theta`.

        Args:
            names: the d parameters.
            theta: (n, d) values of them.
            within: a space whose kinds of axis are kept.
        """
        axes: dict[str, Any] = {}
        for name, lower, upper in zip(names, theta.min(axis=0), theta.max(axis=0), strict=True):
            if lower == upper:
                raise ValueError(f"The parameter {name!r} has one value in every pair. Vary it, or drop it.")
            axis = within.axes[name] if within else Bounds(lower, upper)
            axes[name] = axis if isinstance(axis, Periodic | Constrained) else type(axis)(lower, upper)
        return cls(**axes)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Space:
        """The reverse of `to_plain`.

        Args:
            plain: what that gave.
        """
        axes: Any = {name: KINDS[a[0]](*a[1:]) if len(a) == 3 else tuple(a) for name, a in plain.items()}
        return cls(**axes)

    def to_plain(self) -> dict[str, tuple[Any, ...]]:
        """By name: (lower, upper), or a kind of axis and its two arguments."""
        kinds = {kind: (name,) for name, kind in KINDS.items()}
        return {name: (*kinds.get(type(axis), ()), *astuple(axis)) for name, axis in self.axes.items()}

    def are(self, kind: type) -> Array:
        """(d,) which parameters are of a kind.

        Args:
            kind: `Log`, `Periodic`, `Integer` or `Constrained`.
        """
        return np.array([isinstance(axis, kind) for axis in self.axes.values()])

    @property
    def width(self) -> Array:
        """(d,) upper - lower."""
        return self.upper - self.lower

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and list(self.axes.items()) == list(other.axes.items())

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """(lower, upper) by name."""
        return {n: (float(a), float(b)) for n, a, b in zip(self.names, self.lower, self.upper, strict=True)}

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{name}={axis!r}' for name, axis in self.axes.items())})"

    def index(self, names: str | Sequence[str]) -> list[int]:
        """The positions of some parameters.

        Args:
            names: one name, or several.
        """
        return find_columns(names, self.names, "the space")

    def select(self, columns: Sequence[int]) -> Space:
        """The space of some of the parameters.

        Args:
            columns: their positions, in the order wanted.
        """
        return Space(**{self.names[i]: self.axes[self.names[i]] for i in columns})

    def of_interest(self, interest: Any) -> list[int]:
        """The positions of the parameters of interest; by default, of all that are not constrained."""
        if interest is not None:
            return self.index(interest)
        return np.flatnonzero(~self.are(Constrained)).tolist() or list(range(len(self)))

    def at(self, unit: Array) -> Array:
        """The θ that lie these shares of the way along each axis, on its own scale.

        Args:
            unit: (..., d) numbers from 0 to 1.
        """
        theta, log, whole = self.lower * (1 - unit) + self.upper * unit, self.are(Log), self.are(Integer)
        theta[..., log] = self.lower[log] ** (1 - unit[..., log]) * self.upper[log] ** unit[..., log]
        theta[..., whole] = (self.lower + np.floor(unit * (self.width + 1)))[..., whole]
        return theta.clip(self.lower, self.upper)

    def grid(self, count: int) -> Array:
        """(count, d) values from each lower bound to each upper one, evenly spaced on the axis's own scale.

        Args:
            count: how many.
        """
        return self.at(np.linspace(0, np.ones(len(self)), count))

    def near(self, lower: Array, upper: Array, margin: float) -> Space:
        """The part of the space around a box. A periodic axis becomes a plain one, and may pass its ends.

        Args:
            lower: (d,) the box's least corner.
            upper: (d,) its greatest.
            margin: the share of its extent that is added on each side.
        """
        axes: dict[str, Any] = {}
        for (name, axis), a, b in zip(self.axes.items(), lower, upper, strict=True):
            reach = margin * (b - a) + 1e-12 * (axis.upper - axis.lower)
            if isinstance(axis, Log):
                a, b = a * (a / b) ** margin / (1 + 1e-12), b * (b / a) ** margin
            else:
                a, b = (
                    (a - reach // 1 - 1, b + reach // 1 + 1)
                    if isinstance(axis, Integer)
                    else (a - reach, b + reach)
                )
            kind = type(axis) if isinstance(axis, Log | Integer) else Bounds
            axes[name] = (
                (a, b) if isinstance(axis, Periodic) else kind(max(a, axis.lower), min(b, axis.upper))
            )
        return Space(**axes)

    def wrapped(self, theta: Array) -> Array:
        """θ with each periodic parameter brought into its range.

        Args:
            theta: (..., d) values.
        """
        beyond = self.are(Periodic) & np.isfinite(theta) & ((theta < self.lower) | (theta > self.upper))
        return np.where(beyond, self.lower + np.where(beyond, theta - self.lower, 0) % self.width, theta)

    def rounded(self, theta: Array) -> Array:
        """θ wrapped, and with each integer parameter whole.

        Args:
            theta: (..., d) values.
        """
        return np.where(self.are(Integer), theta.round(), self.wrapped(theta))

    def logarithmic_for(self, theta: Array) -> Space:
        """With `Log` in place of plain bounds, wherever these values crowd into the lowest decades.

        Args:
            theta: (n, d) values.
        """
        crowded = zip(
            self.axes.items(), map(spans_decades, theta.T, self.lower, self.upper, strict=True), strict=True
        )
        return Space(
            **{n: Log(a.lower, a.upper) if log and type(a) is Bounds else a for (n, a), log in crowded}
        )

    def contains(self, theta: Array, slack: float = 0.0) -> Array:
        """(n,) whether each row of `theta` is inside, the bounds included.

        Args:
            theta: (n, d) values.
            slack: widens each side by this share of its range.
        """
        lower, upper, log = self.lower - slack * self.width, self.upper + slack * self.width, self.are(Log)
        lower[log] = self.lower[log] * (self.lower[log] / self.upper[log]) ** slack
        theta, whole = self.wrapped(theta), self.are(Integer)
        return np.all((theta >= lower) & (theta <= upper) & (~whole | (theta == theta.round())), axis=1)

    def sample(self, n: int, rng: np.random.Generator, proposal: Any = None) -> Array:
        """Draw (n, d) values of θ inside the space.

        Args:
            n: how many.
        """
        if proposal is None:
            unit = rng.random((n, len(self)))
            return np.where(self.are(Log) | self.are(Integer), self.at(unit), self.lower + self.width * unit)
        kept = np.empty((0, len(self)))
        for _ in range(200):
            theta = _draw(proposal, max(n, 100), rng)
            if theta.shape[1] != len(self):
                raise ValueError(f"The proposal draws {theta.shape[1]} parameters; {self} has {len(self)}.")
            theta = self.rounded(theta)
            kept = np.concatenate([kept, theta[self.contains(theta)]])
            if len(kept) >= n:
                return kept[:n]
        raise ValueError(f"Under 0.5% of the proposal's draws fall inside {self}. Make the two overlap.")


def spans_decades(values: Array, lower: float, upper: float) -> bool:
    """Whether a tenth of the values lie in the first fiftieth of a range that a logarithm would spread."""
    return bool(0 < 20 * lower <= upper and np.quantile(values, 0.1) - lower < (upper - lower) / 50)


def _checked(name: str, axis: Any) -> Bounds | Constrained:
    special = isinstance(axis, Bounds | Constrained)
    pair = (axis.lower, axis.upper) if special else axis
    if np.shape(pair) != (2,) or not -np.inf < pair[0] < pair[1] < np.inf:
        raise ValueError(
            f"The bounds of {name!r} must be finite (lower, upper) with lower < upper; got {axis}."
        )
    if isinstance(axis, Log) and axis.lower <= 0:
        raise ValueError(f"{name}={axis} has no logarithm at its lower bound. Start above 0.")
    if isinstance(axis, Integer) and (axis.lower % 1 or axis.upper % 1):
        raise ValueError(f"The bounds of {name}={axis} must be whole numbers.")
    return type(axis)(*map(float, astuple(axis))) if special else Bounds(*map(float, pair))


def _draw(proposal: Any, n: int, rng: np.random.Generator) -> Array:
    if isinstance(proposal, list | tuple):
        return np.hstack([_draw(part, n, rng) for part in proposal])
    if hasattr(proposal, "resample"):  # a kernel density
        draws = proposal.resample(n, seed=rng).T
    elif hasattr(proposal, "rvs"):  # one with vectors for parameters needs the size of the whole array
        each = np.shape(proposal.median()) if hasattr(proposal, "median") else ()
        draws = proposal.rvs(size=(n, *each) if each else n, random_state=rng)
    elif type(proposal).__module__.startswith("scipy"):
        draws = proposal.sample(n, rng=rng)
    elif hasattr(proposal, "event_shape"):
        import torch

        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**63)))
            draws = proposal.sample((n,)).cpu().numpy()
    else:
        raise ValueError("proposal must be a SciPy or torch distribution, or a list with one a parameter.")
    return np.asarray(draws, dtype=float).reshape(n, -1)
