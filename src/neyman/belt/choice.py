"""The statistic that `fit` calibrates: the one asked for, or the best that the model offers."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from neyman.belt.belt import Belt
from neyman.models.model import RatioModel
from neyman.numerics.samples import at_most
from neyman.statistics import Statistic, bayes_factor, likelihood_ratio, posterior_density, waldo

_STATISTICS: dict[str, Callable[..., Statistic]] = {
    f.__name__: f for f in (likelihood_ratio, waldo, bayes_factor, posterior_density)
}


def statistic_maker(statistic: Any, model: Any) -> Callable[[Any], Statistic] | None:
    """What turns the trained model into a statistic, or None if `statistic` is one already."""
    if statistic is None:
        return likelihood_ratio if model is None or isinstance(model, RatioModel) else waldo
    if isinstance(statistic, str):
        if statistic not in _STATISTICS:
            raise ValueError(f"There is no statistic {statistic!r}. Choose from {', '.join(_STATISTICS)}.")
        return _STATISTICS[statistic]
    if isinstance(statistic, Statistic) or not callable(statistic):
        return None
    required = [p for p in inspect.signature(statistic).parameters.values() if p.default is p.empty]
    return statistic if len(required) == 1 and required[0].kind is not required[0].VAR_POSITIONAL else None


def default_belt(model: Any, calibrated: Callable[[Statistic], Belt]) -> Belt:
    """Of the likelihood ratio, or of the Bayes factor if that gives clearly shorter regions."""
    usual: Any = calibrated(likelihood_ratio(model))
    # Only pairs that crowd into part of a 1-D space give the Bayes factor more power.
    if len(usual.pairs.space) > 1 or len(usual.null.axes[0].knots) == 2:
        return usual
    other = calibrated(bayes_factor(model))
    return other if _mean_size(other) < 0.97 * _mean_size(usual) else usual


def _mean_size(belt: Any) -> float:
    rows = at_most(1_000, len(belt.pairs.theta))
    weights = belt.pairs.weights[rows]
    excess = belt.null.excess(belt.pairs.summary[rows], belt.pairs.conditions[rows], 0.9)
    pieces = belt.invert(excess, len(weights))
    return float(pieces.size @ weights[pieces.owner])
