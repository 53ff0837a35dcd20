"""A belt put to the test on pairs that did not shape it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.calibrate import summarised
from neyman.belt.limits import no_signal
from neyman.checks.columns import numbers_of
from neyman.checks.coverage import Coverage, coverage
from neyman.checks.probes import Probe
from neyman.data import Table
from neyman.data.axes import Periodic
from neyman.data.inputs import as_theta
from neyman.data.pairs import Pairs, condition_names
from neyman.data.results import Estimate
from neyman.models.likelihood import NeuralLikelihood
from neyman.null.protocol import accepted
from neyman.numerics import Array
from neyman.numerics.samples import at_most, split_rows

FALSE_ALARMS = 0.01  # for each of the three levels, and for the probes
LIMIT_LEVEL = 0.95
_KEPT = 20_000  # rows whose columns and estimates are kept
_SEARCHED = 4_000  # estimates, where each takes a search among many modes
_SUMMARIES = 2_000  # of calibration pairs, which the belt holds as well


@dataclass(frozen=True, eq=False)
class Check:
    """Pairs, and the p-value of each one's own θ. More is kept of the first rows, a random sample."""

    theta: Table  # every parameter, and then the known conditions
    weights: Array
    groups: Array | None
    pvalue: Array
    summary: Array  # x as the statistic sees it
    numbers: Table | None  # the columns of x; None in a file of format version 1
    estimate: Estimate | None
    order: Array | None = None  # for a cross-validation: the calibration pair in each row
    probes: tuple[Probe, ...] = ()

    def coverage(self, level: float, theta: Table | None = None, rows: Any = slice(None)) -> Coverage:
        """Along θ, or along other values for some `rows`."""
        return coverage(
            theta or self.theta,
            accepted(self.pvalue[rows], level),
            level,
            weights=self.weights[rows],
            groups=False if self.groups is None else self.groups[rows],
            false_alarms=FALSE_ALARMS,
        )


def cross_validation(model: Any, belt: Belt, pairs: Pairs, ordinary: int) -> Check:
    """On the belt's own calibration `pairs`. The first `ordinary` of them follow the user's distribution."""
    null: Any = belt.null
    order = np.append(np.random.default_rng(0).permutation(ordinary), np.arange(ordinary, len(pairs)))
    theta, kept = (
        _table(belt, pairs, null.pairs.conditions)[order],
        _kept(model, belt, pairs[order[:ordinary]]),
    )
    summary = null.pairs.summary[order[: min(ordinary, _SUMMARIES)]]
    return Check(
        theta, pairs.weights[order], pairs[order].groups, null.cross_validated()[order], summary, *kept, order
    )


def run_check(model: Any, belt: Belt, pairs: Pairs) -> Check:
    """On pairs that neither the model nor the belt has seen."""
    summary, known = summarised(belt.statistic, replace(pairs, conditions=belt.conditions), "Checking")
    order = np.random.default_rng(0).permutation(len(pairs))
    theta, summary, pairs = _table(belt, pairs, known)[order], summary[order], pairs[order]
    return Check(
        theta,
        pairs.weights,
        pairs.groups,
        _pvalues(belt, theta, summary),
        summary,
        *_kept(model, belt, pairs),
    )


def redone(check: Check, belt: Belt, summary: Array | None = None) -> Check:
    """The check for a belt that was calibrated again. One of other parameters sees the rows as `summary`.

    Rows that have no summary keep their p-values if those of the others have not moved, and go if they have.
    """
    same = summary is None
    summary, probes = (
        check.summary if summary is None else summary,
        tuple(p for p in check.probes if p.kind == "between"),
    )
    check, n = replace(check, summary=summary, probes=probes), len(summary)
    if check.order is not None:
        return replace(check, pvalue=belt.null.cross_validated()[check.order])  # type: ignore[attr-defined]
    pvalue = _pvalues(belt, check.theta[:n], summary)
    if same and np.mean(np.isclose(pvalue, check.pvalue[:n], atol=0.005, equal_nan=True)) > 0.99:
        return replace(check, pvalue=np.append(pvalue, check.pvalue[n:]))
    return replace(check, theta=check.theta[:n], weights=check.weights[:n], pvalue=pvalue)


def limit_coverage(belt: Belt, seed: int) -> Coverage | None:
    """Of the CLs upper limits that some calibration pairs give, on the others, if there are any."""
    null: Any = belt.null
    if len(belt.space) > 1 or belt.space.are(Periodic).any() or null.obstacle(1 - (1 - LIMIT_LEVEL) * 0.6):
        return None
    parts = split_rows(len(null.pairs.theta), [2 / 3], null.pairs.groups, np.random.default_rng(seed))
    learning, testing = (
        rows[at_most(most, len(rows))] for rows, most in zip(parts, (24_000, 8_000), strict=True)
    )
    tests, held, start = (
        null.with_pairs(learning).one_sided(1),
        null.pairs[testing],
        no_signal(belt.space, None, 1),
    )
    excess, _ = tests.cls_excess(tests.statistic.extend(held.summary), held.conditions, LIMIT_LEVEL, start)
    covered = (excess(np.arange(len(testing)), held.theta[:, None, :1])[:, 0] <= 0) | (
        held.theta[:, 0] <= start
    )
    groups = False if held.groups is None else held.groups
    theta = Table(held.theta, held.space.names)
    return coverage(
        theta, covered, LIMIT_LEVEL, weights=held.weights, groups=groups, false_alarms=FALSE_ALARMS
    )


def _table(belt: Belt, pairs: Pairs, known: Array) -> Table:
    return Table(
        np.hstack([pairs.theta, known]), (*pairs.names, *condition_names(belt.conditions, belt.schema))
    )


def _kept(model: Any, belt: Belt, pairs: Pairs) -> tuple[Table, Estimate | None]:
    numbers, estimate = numbers_of(pairs.x[:_KEPT], belt.schema), None
    if model and model.training:
        estimate = model.estimate(pairs.x[: _SEARCHED if isinstance(model, NeuralLikelihood) else _KEPT])
        estimate = estimate.of(pairs.names) if len(estimate.names) == len(pairs.names) else estimate
    return numbers, estimate


def _pvalues(belt: Belt, theta: Table, summary: Array) -> Array:
    conditions = theta.values[:, theta.values.shape[1] - len(belt.conditions) :]
    return belt.pvalue_of(as_theta(theta, belt.space.names)[0], summary, conditions)
