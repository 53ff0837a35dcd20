"""Does a set of intervals cover at every θ? Counts decide; a smooth curve shows where."""

from __future__ import annotations  # so that inspect.signature works without importing pandas

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import betainc, betaincinv

from neyman.data.glossary import explained
from neyman.data.inputs import as_array, as_theta, as_weights, check_lengths, check_level
from neyman.data.related import group_numbers, groups_shown_by
from neyman.data.results import Result
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.samples import at_most, effective_size, equal_bins, local_precision, variance_inflation
from neyman.numerics.smoothing import Basis, Fit, Smoother

if TYPE_CHECKING:
    import pandas as pd

_BAND = 0.95


@dataclass(frozen=True)
class Worst:
    """The part of the space with the strongest evidence of under-coverage, and the counts there."""

    ranges: dict[str, tuple[float, float]]
    theta: Array  # its centre
    coverage: float
    error: float
    count: int

    def __str__(self) -> str:
        where = " and ".join(
            f"{name} = {a:.4g}" if a == b else f"{name} in [{a:.4g}, {b:.4g}]"
            for name, (a, b) in self.ranges.items()
        )
        return f"{self.coverage:.3f} ± {self.error:.3f} in {self.count:,} pairs" + (
            f" with {where}" if where else ""
        )


@dataclass(frozen=True, eq=False, repr=False)
class Band(Result):
    """A smooth estimate of coverage, inside a 95% band that holds at all θ at once."""

    value: Array
    lower: Array
    upper: Array

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.value, dtype)

    def heading(self) -> str:
        return "Smoothed coverage, with a simultaneous 95% band"

    def columns(self) -> dict[str, Any]:
        return {"coverage": self.value, "lower": self.lower, "upper": self.upper}


@explained
@dataclass(frozen=True, eq=False, repr=False)
class Coverage(Result):
    """How often intervals held the truth: the `verdict`, the overall `mean`, and the `worst` place.

    The verdict is "fail" if some part of the space is measurably below ``level - tolerance``, "pass" if
    none is and every fifth of every parameter is measurably above ``level - 4 * tolerance``, and otherwise
    "inconclusive". The tolerance is a tenth of ``1 - level``, and at most 0.02.
    """

    names: tuple[str, ...]
    level: float
    verdict: str
    mean: float
    effective_size: float
    worst: Worst
    theta: Array
    covered: Array
    weights: Array
    inflation: Array  # of each row's variance, by the rows that are related to it

    @property
    def ok(self) -> bool:
        """False only if the verdict is "fail"."""
        return self.verdict != "fail"

    @cached_property
    def space(self) -> Space:
        """The range of θ, with a logarithmic axis wherever the values spread over decades."""
        ends = np.array([self.theta.min(axis=0), self.theta.max(axis=0)])
        ends[1] += (ends[0] == ends[1]) * (1 + np.abs(ends[0]))
        return Space.around(self.names, ends).logarithmic_for(self.theta)

    @property
    def table(self) -> pd.DataFrame:
        """Counts in bins of each parameter, with binomial errors and exact 68% intervals."""
        return self.to_frame()

    def columns(self) -> dict[str, Any]:
        parts, bins = [], int(np.clip(len(self.theta) // 100, 2, 10))
        for name, values in zip(self.names, self.theta.T, strict=True):
            edges, index = equal_bins(values, bins)
            hits, count = counts_in(index, self.covered, self.weights, self.inflation)
            filled = count > 0
            hits, count = hits[filled], count[filled]
            share = hits / count
            bounds = _lower_bound(hits, count, 0.1587), 1 - _lower_bound(count - hits, count, 0.1587)
            ends = edges[:-1][filled[: len(edges) - 1]], edges[1:][filled[: len(edges) - 1]]
            parts.append(
                [[name] * len(count), *ends, count, hits, share, binomial_error(hits, count), *bounds]
            )
        keys = ["parameter", "from", "to", "count", "covered", "coverage", "error", "lower", "upper"]
        return dict(zip(keys, map(np.concatenate, zip(*parts, strict=True)), strict=True))

    def at(self, theta: Any) -> Band:
        """(n,) smooth estimates of the coverage at each θ, in a 95% band that holds at all θ at once."""
        basis, best, wary, reach = self._smooth
        design = basis.design(as_theta(theta, self.names)[0])
        value, middle = (self.mean + design @ fit.coefficients for fit in (best, wary))
        half = reach * np.sqrt(((design @ wary.covariance) * design).sum(axis=1))
        lower, upper = (middle - half).clip(0, 1), (middle + half).clip(0, 1)
        return Band(value.clip(lower, upper), lower, upper)

    @cached_property
    def _smooth(self) -> tuple[Basis, Fit, Fit, float]:
        """The best fit drops the detail that these pairs do not show. The band's must still allow for it."""
        basis = Basis.around(self.theta)
        smoother, precision = (
            Smoother(basis, self.theta),
            local_precision(self.theta, self.weights, self.inflation, self.covered),
        )
        share, excess = np.full(len(precision), self.mean), self.covered - self.mean
        least = max(min(self.level, 1 - self.level) / 2, 3 / len(precision))
        for _ in range(2):  # the noise depends on the coverage itself
            weights = precision / (share * (1 - share)).clip(least * (1 - least))
            gram = smoother.gram(weights)
            best = smoother.fit(excess, weights, gram, floor=(0.01 * least) ** 2)
            share = self.mean + smoother.values(best.coefficients)
        wary = smoother.fit(excess, weights, gram, floor=(0.2 * least) ** 2)
        bend, axes = np.linalg.eigh(wary.covariance)
        factor = smoother.design[at_most(1_000, len(share))] @ (axes * np.sqrt(bend.clip(0)))
        curves = factor @ np.random.default_rng(0).normal(size=(len(bend), 400))
        largest = np.abs(curves / np.linalg.norm(factor, axis=1)[:, None]).max(axis=0)
        return basis, best, wary, float(np.quantile(largest, _BAND))

    def heading(self) -> str:
        meaning = {
            "pass": "no under-coverage anywhere",
            "fail": "the intervals under-cover",
            "inconclusive": "no under-coverage found, but these pairs cannot rule it out",
        }
        return (
            f"Coverage at {100 * self.level:.6g}%: {self.verdict.upper()}, {meaning[self.verdict]}.\n"
            f"Overall {self.mean:.3f} in {self.effective_size:,.0f} effective pairs; worst {self.worst}."
        )


@explained
def coverage(
    theta: Any,
    covered: Any,
    level: float = 0.9,
    *,
    weights: Any = None,
    groups: Any = None,
    false_alarms: float = 0.04,
) -> Coverage:
    """Check whether anyone's intervals cover at every θ, by exact binomial tests in cells of several sizes.

    Args:
        theta: (n, d) true values. Add nuisances and known conditions as columns, and they are checked too.
        covered: (n,) whether each pair's interval held its θ.
        false_alarms: the most chance of "fail", for intervals that fall short by the tolerance everywhere.
    """
    level, (theta, names) = check_level(level), as_theta(theta)
    covered = as_array(covered, "covered").ravel()
    check_lengths(theta=theta, covered=covered)
    weights = as_weights(weights, len(theta), signed=True)
    if not np.isin(covered, (0, 1)).all():
        raise ValueError("covered must be True or False for every row: whether its interval holds its theta.")
    if not (np.isfinite(theta).all() and np.isfinite(weights).all()):
        raise ValueError("theta or the weights have NaN or infinity. Drop those rows.")
    if (count := (kept := weights != 0).sum()) < 10:
        raise ValueError(f"Too few pairs: a coverage check needs at least 10, and {count} were given.")
    if (groups := groups_shown_by(theta) if groups is None else group_numbers(groups)) is not None:
        check_lengths(theta=theta, groups=groups)
        groups = groups[kept]
    theta, covered, weights = theta[kept], covered[kept].astype(bool), weights[kept]
    inflation = variance_inflation(covered, theta, groups)
    weights, tolerance = weights / weights.mean(), tolerance_at(level)

    found = []
    for along, index in _partitions(theta):
        hits, count = counts_in(index, covered, weights, inflation)
        chance = chance_of(hits, count, level - tolerance)
        cell = np.lexsort((np.where(count > 0, hits / count.clip(1e-9), 2), chance.clip(1e-15)))[0]
        found.append((chance[cell], (count > 0).sum(), along, np.flatnonzero(index == cell)))
    # Bonferroni, with an equal share of the false alarms for each partition.
    alarm = len(found) * min(chance * cells for chance, cells, _, _ in found)
    # Among many small cells one always looks bad, so they are named only when they raise the alarm.
    named = [f for f in found if alarm < false_alarms or 1 < f[1] <= 10] or found
    _, _, axes, rows = min(named, key=lambda f: (max(f[0] * f[1], 1e-12), covered[f[3]].mean()))
    (hits,), (count,) = counts_in(
        np.zeros(len(rows), dtype=int), covered[rows], weights[rows], inflation[rows]
    )
    ranges = {names[j]: (float(theta[rows, j].min()), float(theta[rows, j].max())) for j in axes}
    worst = Worst(
        ranges,
        np.median(theta[rows], axis=0),
        float(hits / count),
        float(binomial_error(hits, count)),
        int(len(rows)),
    )

    fifths = [counts_in(equal_bins(values, 5)[1], covered, weights, inflation) for values in theta.T]
    shown = all((_lower_bound(h, n, 0.1)[n > 0] >= level - 4 * tolerance).all() for h, n in fifths)
    verdict = "fail" if alarm < false_alarms else "pass" if shown else "inconclusive"
    mean = float(np.average(covered, weights=weights))
    return Coverage(
        names,
        level,
        verdict,
        mean,
        effective_size(weights, inflation),
        worst,
        theta,
        covered,
        weights,
        inflation,
    )


def tolerance_at(level: float) -> float:
    return min(0.1 * (1 - level), 0.02)


def chance_of(hits: Array, count: Array, coverage: float) -> Array:
    """That so few are covered, or fewer."""
    return np.where(hits < count, betainc((count - hits).clip(1e-9), hits + 1, 1 - coverage), 1)


def _partitions(theta: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Ways to cut the space into cells, at several scales: along each axis, and each pair and triple."""
    n, d = theta.shape
    ranks = np.column_stack([np.searchsorted(np.sort(values), values) for values in theta.T]) / n
    yield (), np.zeros(n, dtype=int)
    scales = {1: (3, 8, 24, 72, 216), 2: (3, 5, 8, 14, 24), 3: (2, 4)}
    for order in range(1, min(d, 3 if d <= 6 else 2) + 1):
        for axes in combinations(range(d), order):
            for bins in scales[order][: 2 if d > 6 and order > 1 else None]:
                shifts = product((0, 1 / 3, 2 / 3), repeat=order) if d <= 3 and order < 3 else (0, 0.5)
                for shift in shifts if bins**order * 15 <= n else ():
                    cells = (ranks[:, axes] * bins + shift).astype(int)
                    yield axes, cells @ (bins + 1) ** np.arange(order)
    for j, values in enumerate(theta.T):  # equal widths too, which isolate sparse tails
        yield (j,), ((values - values.min()) / (np.ptp(values) or 1) * 11.999).astype(int)


def counts_in(index: Array, covered: Array, weights: Array, inflation: Array) -> tuple[Array, Array]:
    """The covered and total rows in each cell, as the independent counts that are as precise."""
    total, square, hits = (
        np.bincount(index, w) for w in (weights, weights**2 * inflation, weights * covered)
    )
    worth = total.clip(0) / square.clip(1e-300)
    return hits.clip(0, total.clip(0)) * worth, total * worth


def binomial_error(hits: Any, count: Any) -> Any:
    share = (hits + 0.5) / (count + 1)
    return np.sqrt(share * (1 - share) / count)


def _lower_bound(hits: Array, count: Array, chance: float) -> Array:
    """Clopper and Pearson's."""
    return np.where(hits > 0, betaincinv(hits.clip(1e-9), (count - hits).clip(0) + 1, chance), 0)
