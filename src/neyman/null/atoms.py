"""The distribution of a statistic on discrete data.

With counts, the statistic's distribution jumps as θ moves, so it cannot be smoothed. The probability of
each outcome is smooth in θ. That is what is learned, and the construction is then exact given it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from neyman.null.calibration import Calibration, Outcomes
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows
from neyman.numerics.optimise import count_leading, spread
from neyman.numerics.samples import along_curve
from neyman.numerics.smoothing import Basis, prior_variances
from neyman.numerics.threads import over_rows
from neyman.statistics import Statistic

_MOST_ATOMS = 1_500
_FEW_ATOMS = 8
_NOTICEABLE = 0.008  # an outcome less likely than this moves coverage too little to matter
_NEGLIGIBLE = 1e-9
_CELLS = 768
_TIE = 1e-4  # well above the rounding of a single-precision network


@dataclass(frozen=True, eq=False)
class Atoms:
    """Outcomes that recur, and log p(outcome | θ). If `complete` is false, the last class is all the rest."""

    summary: Array
    outcomes: Outcomes | None  # where there are known conditions, under which each summary differs
    complete: bool
    basis: Basis
    coefficients: Array  # (basis, classes)
    imprecision: Array  # (basis,): the log of one over the effective number of pairs at θ
    margin: float = (
        1.0  # standard errors added to each p-value: one outcome lost can cost more than it weighs
    )

    def at(
        self, statistic: Statistic, theta: Array, points: Array, conditions: Array
    ) -> Callable[[Array, Array], Array]:
        """For θ of interest (n, p) and full points (n, candidates, d): from (t, p of the rest) to p."""
        known = np.repeat(conditions[:, None], points.shape[1], axis=1)
        full = np.concatenate([points, known], axis=2)
        distinct, place = distinct_rows(full.reshape(len(full), -1))
        design = self.basis.design(full[distinct].reshape(-1, full.shape[2]))
        design = design.reshape(len(distinct), points.shape[1], -1)
        chances = softmax(design @ self.coefficients, axis=2)
        rest = 0 if self.complete else chances[place, :, -1]
        highest = chances[..., : len(self.summary)].max(axis=(0, 1))
        possible = np.flatnonzero(highest >= min(_NEGLIGIBLE, highest.max()))

        first, node = distinct_rows(np.hstack([theta, conditions]))
        summary = self.summary[None, possible]
        if self.outcomes:
            unlike, which = distinct_rows(conditions[first])
            blocks: Any = self.outcomes[possible].under(conditions[first[unlike]])
            summary = statistic.summarise(blocks).reshape(len(unlike), *summary.shape[1:])[which]
        values = statistic.evaluate(theta[first, None], summary)
        order = np.argsort(-values, axis=1)
        values = np.take_along_axis(values, order, axis=1)
        tails = np.cumsum(np.take_along_axis(chances, possible[order[node[distinct], None]], axis=2), axis=2)
        variance = np.exp(design @ self.imprecision)[place]
        size = np.median(np.abs(values[np.isfinite(values)])) if np.isfinite(values).any() else 1.0

        def pvalue(t: Array, beyond: Array) -> Array:
            least = t.clip(-1e300, 1e300) - _TIE * np.abs(t).clip(0.01 * size, 1e300)
            count = count_leading(lambda i: values[node, i] >= least, len(t), values.shape[1])
            p = (np.where(count[:, None] > 0, tails[place, :, count - 1], 0) + rest * beyond).clip(0, 1)
            return (p + self.margin * np.sqrt(p * (1 - p) * (1 - rest) * variance)).clip(0, 1)

        return pvalue


def learn_atoms(statistic: Statistic, pairs: Calibration, precision: Array) -> tuple[Atoms | None, Array]:
    """The recurring outcomes, if there are any that matter, and the share of each pair that is left over."""
    points, n = pairs.points, len(pairs.theta)
    order, starts = along_curve(points), np.linspace(0, max(n - 100, 0), 20).astype(int)
    neighbours = np.unique(order[(starts[:, None] + np.arange(100)).clip(max=n - 1)])
    unmatched = pairs.outcomes is None and np.ptp(pairs.conditions, axis=0).any()
    if unmatched or np.bincount(_outcomes(statistic, pairs, neighbours)[1]).max() < 3:
        return None, np.ones(n)

    first, label = _outcomes(statistic, pairs, np.arange(n))
    membership = _membership(label[order])
    left = 1 - membership[label]
    if left.mean() > 0.995:
        return None, np.ones(n)
    complete = bool(left @ precision < 50)
    kept, left = np.flatnonzero(complete | (membership > 0)), left * (not complete)

    # Neighbouring pairs are pooled into cells, so that the fit's cost does not grow with their number.
    cells = min(_CELLS * min(points.shape[1], 2), n // 4)
    cell = np.empty(n, dtype=int)
    cell[order] = np.arange(n) * cells // n
    table = np.zeros((len(kept) + 1, cells))
    np.add.at(table, (np.searchsorted(kept, label), cell), precision * (1 - left))
    table[-1] = np.bincount(cell, precision * left)
    fine = len(kept) <= _FEW_ATOMS and points.shape[1] == 1  # such as a threshold, which can turn on sharply
    basis = Basis.around(points, pairs.space.bounds.values(), coarse=not fine, ends=[0] * fine)
    design = np.add.reduceat(basis.design(points[order]), np.searchsorted(cell[order], np.arange(cells)))
    design /= np.bincount(cell)[:, None]
    coefficients, variance = _fit_rates(design, basis.scales, table[:-1] if complete else table)
    imprecision = np.linalg.solve(
        design.T @ design + 1e-2 * np.eye(design.shape[1]), design.T @ np.log(variance)
    )
    outcomes = pairs.outcomes[first[kept]] if pairs.outcomes else None
    return Atoms(
        pairs.summary[first[kept]], outcomes, complete, basis, coefficients.T.copy(), imprecision
    ), left


def _outcomes(statistic: Statistic, pairs: Calibration, rows: Array) -> tuple[Array, Array]:
    """The first of `rows` with each outcome, and each row's outcome. Two x that the statistic cannot tell
    apart are one outcome."""
    if pairs.outcomes:
        return distinct_rows(pairs.outcomes[rows].bare())
    space, summary = pairs.space.select(range(pairs.interest)), pairs.summary[rows]
    probes = space.lower + space.width * (0.03 + 0.94 * spread(7, len(space)))
    distinct, same = distinct_rows(summary)
    prints = over_rows(
        lambda r: statistic.evaluate(probes[None], summary[distinct[r], None]), len(distinct), 7
    )
    with np.errstate(over="ignore"):
        prints = (prints / (np.median(np.abs(np.nan_to_num(prints))) or 1)).astype(np.float32)
    saturated = (prints.min(axis=1) == prints.max(axis=1)) * np.arange(1, len(prints) + 1)
    return distinct_rows(np.column_stack([prints, saturated])[same])


def _membership(labels: Array) -> Array:
    """How far each outcome is treated as an atom, from the outcomes of pairs in the order of their θ."""
    counts = np.bincount(labels)
    repeats = np.mean(
        [np.bincount(labels[k:], labels[k:] == labels[:-k], len(counts)) for k in range(1, 9)], axis=0
    )
    if len(counts) <= _MOST_ATOMS and repeats.sum() > _NOTICEABLE * len(labels) > (counts == 1).sum() / 2.5:
        return np.ones(len(counts))
    # Otherwise it fades with the outcome's probability, so that what is left over changes smoothly with θ.
    membership = (repeats / counts / (2 * _NOTICEABLE) - 1).clip(0, 1) * (counts >= 30)
    membership[np.argsort(-membership)[_MOST_ATOMS:]] = 0
    return membership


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
