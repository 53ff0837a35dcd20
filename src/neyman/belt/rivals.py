"""The uncalibrated sets that a belt replaces, in the same form, so that `coverage` can compare them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, chdtri, ndtr

from neyman.belt.belt import Belt
from neyman.data import Blocks
from neyman.data.pairs import Dropped
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.numerics.threads import over_rows
from neyman.statistics import Statistic, posterior_density, waldo

_MASSES = np.concatenate([[1e-3], ndtr(np.linspace(-2, 3.3, 54))])


@dataclass(frozen=True, eq=False)
class ChiSquare:
    """The assumption that a statistic is χ²."""

    statistic: Statistic
    freedom: int
    discrete = False

    def __str__(self) -> str:
        return "not calibrated"

    def check(self, level: float) -> None:
        """An assumption has no limit of resolution."""

    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        return chdtrc(self.freedom, self.statistic.paired(theta, summary))

    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        return np.full(len(theta), chdtri(self.freedom, 1 - level))

    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        values, critical = self.statistic.against(summary), chdtri(self.freedom, 1 - level)
        return lambda rows, points: values(rows, points) / critical - 1


@dataclass(frozen=True, eq=False, repr=False)
class Credibility(Statistic):
    """The posterior mass that is denser than θ, written as the χ² value with that much below it."""

    density: Any

    def summarise(self, blocks: Blocks) -> Array:
        summary = self.density.summarise(blocks)

        def thresholds(rows: Array) -> Array:
            draws, weights = self.density.draws(summary[rows])
            values = self.density.evaluate(draws, summary[rows, None])
            order = np.argsort(values, axis=1)
            mass = np.cumsum(np.take_along_axis(weights, order, axis=1), axis=1)
            reached = (mass[:, None] < _MASSES[:, None] * mass[:, None, -1:]).sum(axis=2)
            return np.take_along_axis(values, np.take_along_axis(order, reached, axis=1), axis=1)

        if not len(summary):
            return np.empty((0, summary.shape[1] + len(_MASSES)))
        return np.hstack([summary, over_rows(thresholds, len(summary), 2_048)])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        own, rungs = np.split(summary, [-len(_MASSES)], axis=-1)
        value, chi = self.density.evaluate(theta, own), chdtri(theta.shape[-1], 1 - _MASSES)
        climbed = (value[..., None] - rungs[..., :-1]) / np.diff(rungs).clip(1e-12)
        return chi[0] + climbed.clip(0, 1) @ np.diff(chi) + (value - rungs[..., -1]).clip(0)

    def __repr__(self) -> str:
        return f"credibility({type(self.density.model).__name__})"


def prediction_sets(model: Any, space: Space | None = None) -> Belt:
    """The model's estimate ± z σ, or that ellipsoid. They need not cover."""
    return _assumed(waldo(model), model, space)


def credible_regions(model: Any, space: Space | None = None) -> Belt:
    """Highest-posterior-density regions. They cover on average over the prior, and not at each θ."""
    return _assumed(Credibility(posterior_density(model)), model, space)


def _assumed(statistic: Statistic, model: Any, space: Space | None) -> Belt:
    seen = model.fitted
    space = space or seen.space
    return Belt(
        statistic,
        space,
        ChiSquare(statistic, len(space)),
        seen.schema,
        (),
        seen.support,
        None,
        None,
        Dropped({}),
        0,
    )
