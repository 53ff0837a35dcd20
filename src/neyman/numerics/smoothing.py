"""Smooth functions of θ, fitted in closed form, with only as much detail as the data support.

A function is a sum of polynomials and Gaussian bumps at several scales, along each axis and in pairs.
Each scale has its own prior variance, set by the marginal likelihood, so a scale with no signal drops out.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from neyman.numerics import Array
from neyman.numerics.threads import on_cores, over_rows, serial_blas

LINEAR, QUADRATIC, QUARTIC, ENDS = -1, -2, -3, -4  # other levels count the gaps between bumps
_EVIDENCE_NEEDED = 0.3  # how much evidence a scale needs, beyond what noise often gives, to stay in
_TAILS = 6.0  # degrees of freedom of the prior; the fewer, the more one bump may stand out from its scale


@dataclass(frozen=True, eq=False)
class Axis:
    """Maps a parameter to [0, 1], stretched where the pairs are dense."""

    knots: Array
    positions: Array

    @classmethod
    def of(cls, values: Array, lower: float, upper: float) -> Axis:
        levels = np.linspace(0, 1, 33)
        knots = np.concatenate([[lower], np.quantile(values, levels[1:-1]), [upper]])
        straight = (knots - lower) / (upper - lower)
        if np.abs(straight - levels).max() < 0.08:
            return cls(np.array([lower, upper]), np.array([0.0, 1.0]))
        knots, group = np.unique(knots, return_inverse=True)
        positions = np.bincount(group, 0.3 * straight + 0.7 * levels) / np.bincount(group)
        return cls(knots, (positions - positions[0]) / np.ptp(positions))

    @property
    def is_even(self) -> bool:
        return len(self.knots) == 2

    def __call__(self, values: Array) -> Array:
        return np.interp(values, self.knots, self.positions)

    def at(self, positions: Array) -> Array:
        return np.interp(positions, self.positions, self.knots)

    def columns(self, values: Array, level: int) -> Array:
        """(m, n) basis functions of one level."""
        u = self(values)
        c = 2 * u - 1
        if level == LINEAR and not self.is_even:
            return np.stack([c, 2 * np.interp(values, self.knots[[0, -1]], [0, 1]) - 1])
        if level == LINEAR:
            return c[None]
        if level == QUADRATIC:
            return (1.5 * c * c - 0.5)[None]
        if level == QUARTIC:
            return np.stack([c * (2.5 * c * c - 1.5), (c * c * (35 * c * c - 30) + 3) / 8])
        if level == ENDS:
            return np.exp(-np.minimum(np.stack([u * 40, u * 120, (1 - u) * 40, (1 - u) * 120]), 30))
        return np.exp(-0.7 * np.minimum((u * level - np.arange(level + 1)[:, None]) ** 2, 40))


@dataclass(frozen=True, eq=False)
class Basis:
    axes: tuple[Axis, ...]
    terms: tuple[tuple[tuple[int, int], ...], ...]  # each a product of (axis, level)

    @classmethod
    def around(
        cls, points: Array, bounds: Iterable[Any] = (), coarse: bool = False, ends: Sequence[int] = ()
    ) -> Basis:
        """`bounds` are those of the first columns; the rest span their values. `ends` get end layers."""
        d, lower, upper = points.shape[1], points.min(axis=0), points.max(axis=0)
        for j, pair in enumerate(bounds):
            lower[j], upper[j] = pair
        upper = np.where(upper > lower, upper, 2 * np.abs(lower) + 1)
        axes = tuple(Axis.of(*parts) for parts in zip(points.T, lower, upper, strict=True))
        finest = (
            (32, 16, 16, 8)[min(d, 4) - 1] // (2 if coarse or d > 8 else 1) // (2 if coarse and d > 1 else 1)
        )
        levels = [LINEAR, QUADRATIC, QUARTIC] + [level for level in (4, 8, 16, 32) if level <= finest]
        terms: list[tuple[tuple[int, int], ...]] = [((i, level),) for i in range(d) for level in levels]
        mixed = [(LINEAR, LINEAR)]
        if d <= 8:
            mixed += [(LINEAR, QUADRATIC), (QUADRATIC, LINEAR), (QUADRATIC, QUADRATIC)]
        mixed += [(level, level) for level in ({2: (4, 8), 3: (4,), 4: (2,)}.get(d + coarse * 2, ()))]
        terms += [((i, a), (j, b)) for i, j in combinations(range(d), 2) for a, b in mixed]
        terms += [((i, ENDS),) for i in ends if d <= 3] + [((i, ENDS), (1 - i, 2)) for i in ends if d == 2]
        if d == 3 and not coarse:
            terms.append(((0, 2), (1, 2), (2, 2)))
        return cls(axes, tuple(terms))

    def _blocks(self, points: Array) -> Iterator[Array]:
        factors = {key for term in self.terms for key in term}
        columns = {(i, level): self.axes[i].columns(points[:, i], level) for i, level in factors}
        yield np.ones((1, len(points)))
        for term in self.terms:
            block = columns[term[0]]
            for key in term[1:]:
                block = (block[:, None] * columns[key]).reshape(len(block) * len(columns[key]), len(points))
            yield block

    @property
    def scales(self) -> Array:
        """For each basis function, the term that it belongs to. The constant is term 0."""
        sizes = [len(block) for block in self._blocks(np.zeros((1, len(self.axes))))]
        return np.repeat(np.arange(len(sizes)), sizes)

    def design(self, points: Array) -> Array:
        return np.concatenate(list(self._blocks(points))).T

    def predict(self, points: Array, coefficients: Array) -> Array:
        return over_rows(lambda rows: self.design(points[rows]) @ coefficients, len(points), 32)

    def pruned(self, coefficients: Array) -> tuple[Basis, Array]:
        """Without the terms that have dropped out."""
        scales = self.scales
        alive = np.bincount(scales, np.abs(coefficients).reshape(len(scales), -1).sum(axis=1)) > 0
        alive[0] = True
        terms = tuple(term for term, kept in zip(self.terms, alive[1:], strict=True) if kept)
        return Basis(self.axes, terms), coefficients[alive[scales]]


@dataclass(frozen=True, eq=False)
class Fit:
    coefficients: Array
    covariance: Array
    freedom: float  # the effective number of coefficients


class Smoother:
    """Regression on one set of points, for any number of responses."""

    def __init__(self, basis: Basis, points: Array) -> None:
        self.basis, self.scales = basis, basis.scales
        self.design = over_rows(lambda rows: basis.design(points[rows]).astype(np.float32), len(points), 32)

    def _total(self, term: Callable[[slice, Array], Array]) -> Array:
        """A sum over runs of rows, in double precision."""
        runs = [slice(start, start + 2_048) for start in range(0, len(self.design), 2_048)]

        def add(share: list[slice]) -> Any:
            return sum(term(rows, self.design[rows].astype(float)) for rows in share)

        return np.sum(on_cores(add, [runs[i::4] for i in range(min(4, len(runs)))]), axis=0)

    def gram(self, precision: Array) -> Array:
        def term(rows: slice, part: Array) -> Array:
            part *= np.sqrt(precision[rows, None])
            return part.T @ part

        return self._total(term)

    def values(self, coefficients: Array) -> Array:
        return (self.design @ coefficients.astype(np.float32)).astype(float)

    @serial_blas()
    def fit(self, response: Array, precision: Array, gram: Array | None = None, floor: float = 0.0) -> Fit:
        """`precision` is one over each response's variance. No prior variance falls below `floor`."""
        gram = self.gram(precision) if gram is None else gram
        weighted = response * precision
        moment = self._total(lambda rows, part: weighted[rows] @ part)
        size = np.average((response - np.average(response, weights=precision)) ** 2, weights=precision)
        variance = np.full(len(gram), max(size / 100, floor))
        for _ in range(12):
            variance[0] = 1e6 * (size + np.average(response, weights=precision) ** 2) + 1e-12
            alive = np.union1d(np.flatnonzero(variance * np.diagonal(gram) > 1e-3), [0])
            inverse = np.linalg.inv(gram[np.ix_(alive, alive)] + np.diag(1 / variance[alive]))
            mean, used = np.zeros((2, len(gram)))
            mean[alive], used[alive] = inverse @ moment[alive], 1 - np.diagonal(inverse) / variance[alive]
            variance = np.maximum(prior_variances(mean, used, self.scales), floor)
        covariance = np.zeros_like(gram)
        covariance[np.ix_(alive, alive)] = inverse
        return Fit(mean, covariance, float(used.sum()))


def prior_variances(mean: Array, used: Array, scales: Array) -> Array:
    """MacKay's update, from coefficients and the share of each that the data determine.

    With a leading axis, the problems along it share each scale's typical variance.
    """
    square, used = mean * mean, used.clip(0, 1)
    totals = [np.bincount(scales, part.reshape(-1, len(scales)).sum(axis=0)) for part in (square, used)]
    typical = (totals[0] / (totals[1] + _EVIDENCE_NEEDED * np.sqrt(np.bincount(scales))))[scales]
    return (_TAILS * typical + square) / (_TAILS + used)
