"""The statistics that are made from a model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.space import Space
from neyman.models.foreign import tables_of
from neyman.models.model import Model, RatioModel
from neyman.models.sbi_posteriors import has_density
from neyman.numerics import Array
from neyman.numerics.arrays import flattened
from neyman.numerics.threads import on_calling_thread
from neyman.statistics.statistic import Statistic


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatio(Statistic):
    model: RatioModel
    space: Space | None
    name = "likelihood_ratio"
    piles_up = True

    def within(self, space: Space, sample: Blocks) -> Statistic:
        return replace(self, space=space)

    def summarise(self, blocks: Blocks) -> Array:
        return self.from_model(self.model.summarise(blocks))

    def from_model(self, own: Array) -> Array:
        """The summary that follows from the model's own."""
        space = self.space or self.model.fitted.space
        return np.column_stack([own, self.model.best_fit(own, space.lower, space.upper)[1]])

    def of_model(self, summary: Array) -> Array:
        """The reverse of `from_model`."""
        return summary[:, :-1]

    def centre(self, summary: Array) -> Array | None:
        return self.model.centre(summary[:, :-1])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        return 2 * np.maximum(summary[..., -1] - self.model.score(theta, summary[..., :-1]), 0)


@dataclass(frozen=True, eq=False, repr=False)
class Waldo(Statistic):
    model: Model
    variance: bool
    kept: list[int] | None = None  # the parameters of interest, where there are nuisances
    name = "waldo"

    def summarise(self, blocks: Blocks) -> Array:
        """The centre, and a matrix that whitens the distance from it."""
        centre, covariance = self.model.moments(self.model.summarise(blocks))
        return self._whitened(centre, covariance, self.kept)

    def narrowed(self, summary: Array, d: int, kept: list[int]) -> Array:
        """From the summary for d parameters, that for some of them."""
        root = np.linalg.inv(summary[:, d:].reshape(-1, d, d))
        return self._whitened(summary[:, :d], root @ root.swapaxes(1, 2), kept)

    def _whitened(self, centre: Array, covariance: Array, kept: list[int] | None) -> Array:
        if kept is not None:
            centre, covariance = centre[:, kept], covariance[:, kept][:, :, kept]
        n, d = centre.shape
        if not self.variance:
            return np.hstack([centre, np.tile(np.eye(d).ravel(), (n, 1))])
        error = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)).clip(1e-150)
        whiten = np.ones((n, 1, 1))
        if d > 1:
            correlation = np.nan_to_num(covariance / error[:, None] / error[:, :, None])
            whiten = np.linalg.inv(np.linalg.cholesky(correlation + 1e-9 * np.eye(d)))
        return np.hstack([centre, (whiten / error[:, None]).reshape(n, d * d)])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        d = theta.shape[-1]
        if summary.shape[-1] != d + d * d:
            raise ValueError(f"theta has {d} parameters, but the model predicts another number of them.")
        offsets = [theta[..., j] - summary[..., j] for j in range(d)]
        total: Any = 0.0
        for i in range(d):
            terms = [summary[..., d + i * d + j] * offsets[j] for j in range(i + 1)]
            total = total + sum(terms[1:], terms[0]) ** 2
        return total


@dataclass(frozen=True, eq=False, repr=False)
class BayesFactor(Statistic):
    model: RatioModel
    name = "bayes_factor"

    def summarise(self, blocks: Blocks) -> Array:
        summary = self.model.summarise(blocks)
        return np.column_stack([summary, self.model.log_evidence(summary)])

    def centre(self, summary: Array) -> Array | None:
        return self.model.centre(summary[:, :-1])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        return 2 * (summary[..., -1] - self.model.score(theta, summary[..., :-1]))


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorDensity(BayesFactor):
    name = "posterior_density"

    def evaluate(self, theta: Array, summary: Array) -> Array:
        return super().evaluate(theta, summary) - 2 * self.model.fitted.prior.log_density(theta)

    def draws(self, summary: Array) -> tuple[Array, Array]:
        """(n, m, d) values of θ, with (n, m) weights that make them the posterior."""
        draws = self.model.fitted.prior.draws[None, :4_096]
        return draws, np.exp(-super().evaluate(draws, summary[:, None]) / 2)


@dataclass(frozen=True, eq=False, repr=False)
class MixtureDensity(Statistic):
    model: Any
    name = "posterior_density"

    def summarise(self, blocks: Blocks) -> Array:
        return self.model.summarise(blocks)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        return -2 * self.model.log_posterior(theta, summary)

    def draws(self, summary: Array) -> tuple[Array, Array]:
        return self.model.draws(summary, 4_096, np.random.default_rng(self.model.seed))


@dataclass(frozen=True, eq=False, repr=False)
class SampledDensity(Statistic):
    model: Any
    name = "posterior_density"

    def summarise(self, blocks: Blocks) -> Array:
        return np.hstack([table.values for table in tables_of(blocks, self.model).values()])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        lead, theta, x = flattened(theta, summary)
        return (
            -2 * on_calling_thread(self.model.log_density, theta[:, None], x).reshape(lead)
            if len(x)
            else np.empty(lead)
        )

    def draws(self, summary: Array) -> tuple[Array, Array]:
        draws = on_calling_thread(self.model.sample, summary, self.model.samples)
        return draws, np.ones(draws.shape[:2])


def likelihood_ratio(model: Any, space: Space | None = None) -> Statistic:
    """The statistic -2 log [L(θ) / max L], maximised inside the space: Feldman-Cousins ordering, and ACORE.

    Args:
        model: a fitted model that has a likelihood, such as `GaussianAnsatz` or `RatioClassifier`.
        space: where the maximum is sought; by default the range of the training θ. Calibration sets its own.
    """
    return LikelihoodRatio(_with_likelihood(model, "likelihood_ratio"), space)


def waldo(model: Any, *, variance: bool = True) -> Statistic:
    """The statistic (E[θ|x] - θ)ᵀ V[θ|x]⁻¹ (E[θ|x] - θ). For a model of the likelihood, it is Wald's.

    Args:
        model: any fitted model; a `SampledPosterior` needs no fitting.
        variance: False gives the plain squared distance, for which a trained regressor needs no `fit`.
    """
    _require_model(model, "waldo")
    if not model.ready or (variance and hasattr(model, "regressor")):
        model.require_fitted()
    return Waldo(model, variance)


def bayes_factor(model: Any) -> Statistic:
    """The statistic -2 log [L(θ) / mean L], with the mean over the training θ (BFF).

    Args:
        model: a fitted model that has a likelihood.
    """
    return BayesFactor(_with_likelihood(model, "bayes_factor"))


def posterior_density(model: Any) -> Statistic:
    """The statistic -2 log p(θ|x), under the distribution of the training θ.

    Args:
        model: a fitted model that has a likelihood, or a `SampledPosterior` of an sbi posterior.
    """
    if hasattr(model, "log_posterior"):
        model.require_fitted()
        return MixtureDensity(model)
    if has_density(getattr(model, "posterior", None)):
        return SampledDensity(model)
    return PosteriorDensity(_with_likelihood(model, "posterior_density"))


def _require_model(model: Any, statistic: str) -> None:
    if not isinstance(model, Model):
        raise ValueError(
            f"{statistic} takes a neyman model, not a {type(model).__name__}. "
            "Wrap it in Regression, RatioClassifier or SampledPosterior."
        )


def _with_likelihood(model: Any, statistic: str) -> RatioModel:
    _require_model(model, statistic)
    if not isinstance(model, RatioModel):
        raise ValueError(
            f"{statistic} needs a density, which {type(model).__name__} does not give. Use waldo."
        )
    model.require_fitted()
    return model
