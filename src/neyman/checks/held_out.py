"""A belt put to the test on pairs that were set aside."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.calibrate import summarised
from neyman.data import Table
from neyman.data.inputs import as_theta
from neyman.data.pairs import Pairs, condition_names
from neyman.data.results import Estimate
from neyman.models.likelihood import NeuralLikelihood
from neyman.numerics import Array

_ESTIMATED = 20_000  # rows whose estimates are kept, for the report
_SEARCHED = 2_500  # the same, where each estimate takes a search among many modes


@dataclass(frozen=True, eq=False)
class Check:
    """The pairs that were set aside, in random order."""

    theta: Table  # every parameter, and then the known conditions
    weights: Array
    groups: Array | None
    summary: Array  # each x as the statistic sees it; a file of format version 1 held only the first rows
    pvalue: Array  # of each pair's own θ
    estimate: Estimate | None


def run_check(model: Any, belt: Belt, pairs: Pairs) -> Check:
    summary, known = summarised(belt.statistic, replace(pairs, conditions=belt.conditions), "Checking")
    order = np.random.default_rng(0).permutation(len(pairs))  # so that the first rows are typical
    names = (*pairs.names, *condition_names(belt.conditions, belt.schema))
    theta, summary = Table(np.hstack([pairs.theta, known])[order], names), summary[order]
    rows = order[: _SEARCHED if isinstance(model, NeuralLikelihood) else _ESTIMATED]
    estimate = model.estimate(pairs.x[rows]).of(belt.space.names) if model and model.training else None
    shuffled = pairs[order]
    return Check(theta, shuffled.weights, shuffled.groups, summary, _pvalues(belt, theta, summary), estimate)


def redone(check: Check, belt: Belt) -> Check:
    """The check for a belt that was calibrated again.

    Rows that have no summary keep their p-values if those of the others have not moved, and go if they have.
    """
    n = len(check.summary)
    pvalue = _pvalues(belt, check.theta[:n], check.summary)
    if np.mean(np.isclose(pvalue, check.pvalue[:n], atol=0.005, equal_nan=True)) > 0.99:
        return replace(check, pvalue=np.append(pvalue, check.pvalue[n:]))
    return replace(check, theta=check.theta[:n], weights=check.weights[:n], pvalue=pvalue)


def converted(check: Check, belt: Belt, summary: Array) -> Check:
    """The check for a belt of other parameters of interest, which sees the same pairs as `summary`."""
    theta, names = check.theta[: len(summary)], belt.space.names
    estimate = (
        check.estimate.of(names) if check.estimate and set(names) <= set(check.estimate.names) else None
    )
    weights, pvalue = check.weights[: len(summary)], _pvalues(belt, theta, summary)
    return replace(check, theta=theta, weights=weights, summary=summary, pvalue=pvalue, estimate=estimate)


def _pvalues(belt: Belt, theta: Table, summary: Array) -> Array:
    conditions = theta.values[:, theta.values.shape[1] - len(belt.conditions) :]
    return belt.pvalue_of(as_theta(theta, belt.space.names)[0], summary, conditions)
