"""The uncalibrated sets that a belt replaces, in the same form, so that `coverage` can compare them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtri, ndtr

from neyman.belt.belt import Belt
from neyman.data import Blocks
from neyman.data.blocks import default_names
from neyman.data.glossary import explained
from neyman.data.pairs import Dropped
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.models.sampled import SampledPosterior
from neyman.models.sbi_posteriors import prior_draws
from neyman.null.assumed import ChiSquare
from neyman.numerics import Array
from neyman.numerics.quantile_table import QuantileTable
from neyman.numerics.threads import over_rows
from neyman.statistics import Statistic, posterior_density, waldo

_MASSES = np.concatenate([[1e-3], ndtr(np.linspace(-2, 3.3, 54))])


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
        own, thresholds = np.split(summary, [-len(_MASSES)], axis=-1)
        table = QuantileTable(thresholds.reshape(-1, len(_MASSES)), chdtri(theta.shape[-1], 1 - _MASSES))
        row = np.arange(len(table.quantiles)).reshape(summary.shape[:-1])
        chi_square, beyond = table.look_up(self.density.evaluate(theta, own), row)
        return chi_square + beyond.clip(0)

    def __repr__(self) -> str:
        return f"credibility({type(self.density.model).__name__})"


@explained
def prediction_sets(model: Any, space: Space | None = None) -> Belt:
    """The uncalibrated sets (θ̂ - θ)ᵀ V⁻¹ (θ̂ - θ) ≤ χ², or θ̂ ± z σ, as a `Belt`. They need not cover.

    Args:
        model: a fitted model, a `SampledPosterior`, or an sbi posterior.
        space: where the sets are sought; by default the range of the training θ, or of sbi's prior.
    """
    return _assumed(waldo, model, space)


@explained
def credible_regions(model: Any, space: Space | None = None) -> Belt:
    """Highest-posterior-density regions, as a `Belt`. They cover on average over the prior, not at each θ.

    Args:
        model: a fitted model with a likelihood or a posterior; or an sbi posterior, which needs no `fit`.
        space: where the sets are sought; by default the range of the training θ, or of sbi's prior.
    """
    return _assumed(lambda model: Credibility(posterior_density(model)), model, space)


def _assumed(make: Callable[[Any], Statistic], model: Any, space: Space | None) -> Belt:
    model = SampledPosterior(model) if hasattr(model, "sample_batched") else model
    statistic = make(model)
    if training := model.training:
        null = ChiSquare(statistic, space or training.space)
        return Belt(null, training.schema, (), training.support, Dropped({}))
    if space is None:
        if not hasattr(model.posterior, "potential_fn"):
            raise ValueError(
                "A sampler does not know the range of θ. Give a space, such as Space(mu=(0, 20))."
            )
        draws = prior_draws(model.posterior).astype(float)
        space = Space.around(default_names("theta", draws.shape[1]), draws)
    return Belt(ChiSquare(statistic, space), Schema({}), (), None, Dropped({}))
