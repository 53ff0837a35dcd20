"""Named, bounded parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from neyman.data.blocks import find_columns
from neyman.data.glossary import explained
from neyman.numerics import Array

MAX_PARAMETERS = 32


@explained
class Space:
    """A box of named parameters, such as ``Space(mu=(0, 20), b=(1, 9))``. Nothing is claimed outside it.

    `names` lists the d parameters, and `lower` and `upper` are their (d,) bounds.

    Args:
        bounds: for each of up to 32 parameters, its finite (lower, upper), in your own units.
    """

    names: tuple[str, ...]
    lower: Array
    upper: Array

    def __init__(self, /, **bounds: tuple[float, float]) -> None:
        if not 0 < len(bounds) <= MAX_PARAMETERS:
            raise ValueError(
                f"A space holds 1 to {MAX_PARAMETERS} parameters, as in Space(mu=(0, 20)); got {len(bounds)}."
            )
        for name, pair in bounds.items():
            if np.shape(pair) != (2,) or not -np.inf < pair[0] < pair[1] < np.inf:
                raise ValueError(
                    f"The bounds of {name!r} must be finite (lower, upper) with lower < upper; got {pair}."
                )
        self.names = tuple(bounds)
        self.lower, self.upper = np.array(list(bounds.values()), dtype=float).T.copy()

    @classmethod
    def _between(cls, names: Sequence[str], lower: Array, upper: Array) -> Space:
        return cls(**{name: (float(a), float(b)) for name, a, b in zip(names, lower, upper, strict=True)})

    @classmethod
    def around(cls, names: Sequence[str], theta: Array) -> Space:
        """The smallest space that holds every row of `theta`.

        Args:
            names: the d parameters.
            theta: (n, d) values of them.
        """
        for name, spread in zip(names, np.ptp(theta, axis=0), strict=True):
            if spread == 0:
                raise ValueError(f"The parameter {name!r} has one value in every pair. Vary it, or drop it.")
        return cls._between(names, theta.min(axis=0), theta.max(axis=0))

    @property
    def width(self) -> Array:
        """(d,) upper - lower."""
        return self.upper - self.lower

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and list(self.bounds.items()) == list(other.bounds.items())

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """(lower, upper) by name."""
        return {n: (float(a), float(b)) for n, a, b in zip(self.names, self.lower, self.upper, strict=True)}

    def __repr__(self) -> str:
        return f"Space({', '.join(f'{n}=({a:.8g}, {b:.8g})' for n, (a, b) in self.bounds.items())})"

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
        columns = list(columns)
        return self._between([self.names[i] for i in columns], self.lower[columns], self.upper[columns])

    def contains(self, theta: Array, slack: float = 0.0) -> Array:
        """(n,) whether each row of `theta` is inside, the bounds included.

        Args:
            theta: (n, d) values.
            slack: widens each side by this share of its range.
        """
        margin = slack * self.width
        return np.all((theta >= self.lower - margin) & (theta <= self.upper + margin), axis=1)

    def sample(self, n: int, rng: np.random.Generator, proposal: Any = None) -> Array:
        """Draw (n, d) values of θ inside the space.

        Args:
            n: how many.
        """
        if proposal is None:
            return rng.uniform(self.lower, self.upper, (n, len(self)))
        kept = np.empty((0, len(self)))
        for _ in range(200):
            theta = _draw(proposal, max(n, 100), rng)
            if theta.shape[1] != len(self):
                raise ValueError(f"The proposal draws {theta.shape[1]} parameters; {self} has {len(self)}.")
            kept = np.concatenate([kept, theta[self.contains(theta)]])
            if len(kept) >= n:
                return kept[:n]
        raise ValueError(f"Under 0.5% of the proposal's draws fall inside {self}. Make the two overlap.")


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
