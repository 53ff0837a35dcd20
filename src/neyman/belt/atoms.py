"""The distribution of a statistic on discrete data.

With counts, the statistic's distribution jumps as θ moves, so it cannot be smoothed. The probability of
each outcome is smooth in θ. That is what is learned, and the construction is then exact given it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neyman.data import Array, distinct_rows
from neyman.optimise import spread
from neyman.parallel import over_rows
from neyman.smoothing import Basis, prior_variances
from neyman.space import Space, along_curve
from neyman.statistics import Statistic

_MOST_ATOMS = 1_500
_NOTICEABLE = 0.008  # an outcome less likely than this moves coverage too little to matter
_CELLS = 768
_MARGIN = 1.0  # standard errors added to each p-value: one outcome lost can cost far more than it weighs
_TIE = 1e-4  # well above the rounding of a single-precision network


@dataclass(frozen=True, eq=False)
class Atoms:
    """Outcomes that recur, and log p(outcome | θ). If `complete` is false, the last class is all the rest."""

    summary: Array
    conditions: Array
    complete: bool
    basis: Basis
    coefficients: Array  # (basis, classes)
    imprecision: Array  # (basis,): the log of one over the effective number of pairs at θ

    def at(
        self, statistic: Statistic, theta: Array, points: Array, conditions: Array
    ) -> Callable[[Array, Array], Array]:
        """For θ of interest (n, p) and full points (n, candidates, d): from (t, p of the rest) to p."""
        first, node = distinct_rows(np.hstack([theta, conditions]))
        values = statistic.evaluate(theta[first, None], self.summary[None])
        order = np.argsort(-values, axis=1)
        values = np.take_along_axis(values, order, axis=1)
        design = self.basis.design(points[first].reshape(-1, points.shape[2])).reshape(
            len(first), points.shape[1], -1
        )
        logs = design @ self.coefficients
        chances = np.exp(logs - logs.max(axis=2, keepdims=True))
        if conditions.shape[1]:
            chances *= (conditions[first, None] == self.conditions).all(axis=2)[:, None]
        share = chances.sum(axis=2) / np.exp(logs - logs.max(axis=2, keepdims=True)).sum(axis=2)
        chances /= chances.sum(axis=2, keepdims=True).clip(1e-300)
        rest = 0 if self.complete else chances[node, :, -1]
        tails = np.cumsum(np.take_along_axis(chances, order[:, None], axis=2), axis=2)
        variance = (np.exp(design @ self.imprecision) / share.clip(1e-9))[node]
        size = np.median(np.abs(values[np.isfinite(values)])) if np.isfinite(values).any() else 1.0

        def pvalue(t: Array, beyond: Array) -> Array:
            least = t.clip(-1e300, 1e300) - _TIE * np.abs(t).clip(0.01 * size, 1e300)
            count, step = np.zeros(len(t), dtype=int), 1 << values.shape[1].bit_length()
            while step := step // 2:  # a binary search in every row at once
                further = np.minimum(count + step, values.shape[1])
                count = np.where(values[node, further - 1] >= least, further, count)
            p = (np.where(count[:, None] > 0, tails[node, :, count - 1], 0) + rest * beyond).clip(0, 1)
            return (p + _MARGIN * np.sqrt(p * (1 - p) * (1 - rest) * variance)).clip(0, 1)

        return pvalue


def learn_atoms(
    statistic: Statistic,
    space: Space,
    interest: int,
    theta: Array,
    summary: Array,
    conditions: Array,
    precision: Array,
) -> tuple[Atoms | None, Array]:
    """The recurring outcomes, if there are any that matter, and the share of each pair that is left over."""
    everything = np.ones(len(theta))
    probes = (space.lower + space.width * (0.03 + 0.94 * spread(7, len(space))))[None, :, :interest]

    def outcomes(rows: Array) -> tuple[Array, Array, Array]:
        """Two x are one outcome if the statistic cannot tell them apart."""
        distinct, same = distinct_rows(summary[rows])
        prints = over_rows(
            lambda r: statistic.evaluate(probes, summary[rows[distinct[r]], None]), len(distinct), 7
        )
        with np.errstate(over="ignore"):
            prints = (prints / (np.median(np.abs(np.nan_to_num(prints))) or 1)).astype(np.float32)
        saturated = (prints.min(axis=1) == prints.max(axis=1)) * np.arange(1, len(prints) + 1)
        first, label = distinct_rows(np.column_stack([prints[same], saturated[same], conditions[rows]]))
        return first, label, np.bincount(label)

    order = along_curve(theta)
    starts = np.linspace(0, max(len(order) - 100, 0), 20).astype(int)
    _, _, counts = outcomes(np.unique(order[(starts[:, None] + np.arange(100)).clip(max=len(order) - 1)]))
    if (counts > 2).sum() == 0:
        return None, everything

    first, label, counts = outcomes(np.arange(len(theta)))
    along = label[order]
    repeats = (
        sum(np.bincount(along[lag:], along[lag:] == along[:-lag], len(counts)) for lag in range(1, 9)) / 8
    )
    if (
        len(counts) <= _MOST_ATOMS
        and np.sum(repeats) / len(label) > _NOTICEABLE
        and np.mean(counts[label] == 1) < 0.02
    ):
        membership = np.ones(len(counts))
    else:  # membership fades, so that what is left over changes smoothly with θ
        membership = (
            (repeats / counts / (2 * _NOTICEABLE) - 1).clip(0, 1)
            * (counts >= 30)
            * (conditions.shape[1] == 0)
        )
        membership[np.argsort(-membership)[_MOST_ATOMS:]] = 0
        if membership @ counts < 0.005 * len(label):
            return None, everything
    left = 1 - membership[label]
    complete = bool(left @ precision < 50)
    kept = np.flatnonzero(complete | (membership > 0))
    left = 0 * left if complete else left

    cells = min(_CELLS * min(len(space), 2), len(theta) // 4)
    cell = np.empty(len(theta), dtype=int)
    cell[order] = np.arange(len(theta)) * cells // len(theta)
    table = np.zeros((len(kept) + 1, cells))
    np.add.at(table, (np.searchsorted(kept, label), cell), precision * (1 - left))
    table[-1] = np.bincount(cell, precision * left)
    table = table[:-1] if complete else table
    basis = Basis.around(theta, space, coarse=True)
    bounds = np.searchsorted(cell[order], np.arange(cells))
    design = np.add.reduceat(basis.design(theta[order]), bounds) / np.bincount(cell)[:, None]
    coefficients, variance = _fit_rates(design, basis.scales, table)
    imprecision = np.linalg.solve(
        design.T @ design + 1e-2 * np.eye(design.shape[1]), design.T @ np.log(variance)
    )
    return Atoms(
        summary[first[kept]], conditions[first[kept]], complete, basis, coefficients.T, imprecision
    ), left


def _fit_rates(design: Array, scales: Array, table: Array) -> tuple[Array, Array]:
    """A penalised Poisson regression for each class, and the variance per unit probability in each cell."""
    exposure, size = table.sum(axis=0).clip(1e-9), design.shape[1]
    upper = np.triu_indices(size)
    products = design[:, upper[0]] * design[:, upper[1]]
    coefficients, prior = np.zeros((len(table), size)), np.ones((len(table), size))
    coefficients[:, 0] = np.log(table.sum(axis=1).clip(1e-9) / exposure.sum())
    hessian = np.empty((len(table), size, size))
    for _ in range(30):
        prior[:, 0] = 1e8
        logs = coefficients @ design.T
        expected = exposure * np.exp(logs.clip(-300, 3))
        hessian[:, upper[0], upper[1]] = hessian[:, upper[1], upper[0]] = expected @ products
        inverse = np.linalg.inv(hessian + np.eye(size) / prior[:, None])
        step = np.einsum("kij,kj->ki", inverse, (table - expected) @ design - coefficients / prior)
        # No rate may leap far above both its present value and the class's peak.
        room = 1.5 + logs.max(axis=1, keepdims=True) - logs
        coefficients += step / ((step @ design.T) / room).max(axis=1, initial=1)[:, None]
        used = 1 - np.diagonal(inverse, axis1=1, axis2=2) / prior
        prior = prior_variances(coefficients, used, scales).clip(1e-6, 1e8)
    doubled = inverse[:, upper[0], upper[1]] * np.where(upper[0] == upper[1], 1, 2)
    return coefficients, ((expected / exposure) ** 2 * (doubled @ products.T)).sum(axis=0).clip(1e-12)
