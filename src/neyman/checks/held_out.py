"""A belt put to the test on pairs that were set aside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.data import Table
from neyman.data.pairs import Pairs, condition_names, condition_values
from neyman.data.results import Estimate
from neyman.numerics import Array

_SUMMARISED, _ESTIMATED = 2_000, 20_000  # rows kept for the report


@dataclass(frozen=True, eq=False)
class Check:
    """The pairs set aside for the check, as far as the report needs them."""

    theta: Table  # every parameter, and then the known conditions
    weights: Array
    pvalue: Array  # of each pair's own θ
    summary: Array  # of the first rows, as the statistic sees them
    estimate: Estimate | None


def run_check(model: Any, belt: Belt, pairs: Pairs) -> Check:
    interest = pairs.theta[:, [pairs.names.index(name) for name in belt.space.names]]
    pvalue, theta = belt.pvalue(interest, pairs.x), pairs.theta
    if belt.conditions:
        known = [condition_values(belt.conditions, blocks) for blocks in pairs.x.chunks()]
        theta = np.hstack([theta, np.concatenate(known)])
    order = np.random.default_rng(0).permutation(len(pairs))  # so that the first rows are typical
    x, names = pairs.x[order], (*pairs.names, *condition_names(belt.conditions, belt.schema))
    summary = np.concatenate([belt.statistic.summarise(blocks) for blocks in x[:_SUMMARISED].chunks()])
    estimate = model.estimate(x[:_ESTIMATED]).of(belt.space.names) if model and model.seen else None
    return Check(Table(theta[order], names), pairs.weights[order], pvalue[order], summary, estimate)
