"""Test statistics. Large always rejects.

A statistic works in two steps: it summarises each x once, and then evaluates any θ against that summary.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data import GIVEN, SOLE, Array, Blocks
from neyman.inputs import as_array, as_theta
from neyman.models.base import Model, RatioModel, Seen, evaluate_pairs
from neyman.models.foreign import tables_of
from neyman.optimise import Batched, over_rows, search
from neyman.schema import Schema
from neyman.space import Space


class Statistic:
    """``statistic(theta, x)``, row by row or broadcasting over leading axes."""

    name = "statistic"
    costly = False  # whether each value takes a search
    piles_up: bool | None = False  # whether it is zero at the best θ inside the space; None if unknown

    @property
    def seen(self) -> Seen | None:
        """What its model was trained on, if it has one."""
        return getattr(getattr(self, "model", None), "seen", None)

    @property
    def parameters(self) -> tuple[str, ...] | None:
        """The parameters that it takes, if it knows them."""
        return self.seen.space.names if self.seen else None

    @property
    def schema(self) -> Schema | None:
        return self.seen.schema if self.seen else None

    def within(self, space: Space, sample: Blocks) -> Statistic:
        """The statistic to use on `space`, for observations like `sample`."""
        return self

    def summarise(self, blocks: Blocks) -> Array:
        raise NotImplementedError

    def evaluate(self, theta: Array, summary: Array) -> Array:
        """For θ (..., d) and summaries (..., k) with equally many leading axes."""
        raise NotImplementedError

    def against(self, summary: Array) -> Batched:
        return lambda rows, points: self.evaluate(points, summary[rows, None])

    def paired(self, theta: Array, summary: Array) -> Array:
        return over_rows(lambda rows: self.evaluate(theta[rows], summary[rows]), len(theta), 2)

    def __call__(self, theta: Any, x: Any, *, given: Any = None) -> Array:
        rank = max(getattr(theta, "ndim", 0), x.ndim if isinstance(x, np.ndarray) else 0)
        part = self.schema.parts.get(SOLE) if self.schema else None
        on_grid = isinstance(x, np.ndarray) and (
            not part or (part.form, x.shape[-1:]) == ("Table", part.may_miss.shape)
        )
        if rank > 2 and (on_grid or np.ndim(theta) > 2):
            lead = x.shape[:-1] if on_grid else (len(x),)
            x = x.reshape(-1, x.shape[-1]) if on_grid else x
            schema = self.schema or Schema.guess(x, given)
            summary = self.summarise(schema.read(x, given).load()).reshape(*lead, -1)
            parts = as_array(theta, "theta").astype(float), summary
            depth = max(array.ndim for array in parts)
            return self.evaluate(*(array[(None,) * (depth - array.ndim)] for array in parts))
        names = self.parameters or as_theta(theta)[1]
        return evaluate_pairs(
            self.summarise, self.paired, self.schema or Schema.guess(x, given), names, theta, x, given
        )

    def __repr__(self) -> str:
        return f"{self.name}({type(getattr(self, 'model', self)).__name__})"


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodRatio(Statistic):
    model: RatioModel
    space: Space | None
    name = "likelihood_ratio"
    piles_up = True

    def within(self, space: Space, sample: Blocks) -> Statistic:
        return replace(self, space=space)

    def summarise(self, blocks: Blocks) -> Array:
        summary, space = self.model.summarise(blocks), self.space or self.model.fitted.space
        return np.column_stack([summary, self.model.best_fit(summary, space.lower, space.upper)[1]])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        return 2 * np.maximum(summary[..., -1] - self.model.score(theta, summary[..., :-1]), 0)


@dataclass(frozen=True, eq=False, repr=False)
class Waldo(Statistic):
    model: Model
    variance: bool
    name = "waldo"

    def summarise(self, blocks: Blocks) -> Array:
        """The centre, and a matrix that whitens the distance from it."""
        centre, covariance = self.model.moments(self.model.summarise(blocks))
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
        lead = np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1])
        theta, x = (
            np.broadcast_to(a, (*lead, a.shape[-1])).reshape(-1, a.shape[-1]) for a in (theta, summary)
        )
        return -2 * self.model.log_density(theta[:, None], x).reshape(lead) if len(x) else np.empty(lead)

    def draws(self, summary: Array) -> tuple[Array, Array]:
        draws = self.model.sample(summary, self.model.samples)
        return draws, np.ones(draws.shape[:2])


@dataclass(frozen=True, eq=False, repr=False)
class Function(Statistic):
    """A user's ``f(theta, x)``. The summary is x itself, flattened."""

    function: Callable[..., Any]
    shapes: dict[str, tuple[int, ...]]  # of one row of each part of x
    wants_given: bool = False
    piles_up = None

    def within(self, space: Space, sample: Blocks) -> Statistic:
        tables = tables_of(sample, self.function)
        shapes = {key: table.values[0].reshape(table.row_shape).shape for key, table in tables.items()}
        wants_given = GIVEN in shapes and GIVEN in inspect.signature(self.function).parameters
        bound = Function(self.function, shapes, wants_given)
        summary = bound.summarise(sample)[np.arange(5) % len(next(iter(sample.values())))]
        points = space.lower + space.width * np.linspace(0.2, 0.8, 7)[:, None]
        pairs = bound.evaluate(points[:5], summary)
        try:
            grid = np.diagonal(bound.evaluate(points[None], summary[:, None]))
        except (ValueError, IndexError) as error:
            raise ValueError(f"{_BROADCAST} On a grid it raised: {error}") from error
        if not np.allclose(grid, pairs, rtol=1e-4, atol=1e-6 * np.nanmedian(np.abs(pairs)), equal_nan=True):
            raise ValueError(f"{_BROADCAST} On a grid it gave other values than on pairs.")
        return bound

    def summarise(self, blocks: Blocks) -> Array:
        return np.hstack([blocks[key].values for key in self.shapes], dtype=float)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        cuts = np.cumsum([np.prod(shape) for shape in self.shapes.values()])[:-1]
        parts = zip(self.shapes.items(), np.split(summary, cuts, axis=-1), strict=True)
        x = {key: part.reshape(*part.shape[:-1], *shape) for (key, shape), part in parts}
        extra = {GIVEN: x.pop(GIVEN)} if GIVEN in x else {}
        lead = np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1])
        if 0 in lead:
            return np.empty(lead)
        values = self.function(
            theta, x.get(SOLE, x) if len(x) == 1 else x, **(extra if self.wants_given else {})
        )
        values = as_array(values, "The statistic").astype(float, copy=False)
        if values.shape not in (lead, (*lead, 1)):
            raise ValueError(f"{_BROADCAST} It gave shape {values.shape} where {lead} was due.")
        return values.reshape(lead)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


_BROADCAST = (
    "A statistic takes theta (..., d) and x (..., k), and must broadcast over the leading axes: "
    "index with [..., 0], and sum with axis=-1."
)


@dataclass(frozen=True, eq=False, repr=False)
class Profiled(Statistic):
    """A statistic of the parameters of interest alone: the least of `full` over the nuisances."""

    full: Statistic
    space: Space
    interest: list[int]
    flat: bool  # `full` ignores the nuisances

    @classmethod
    def of(cls, full: Statistic, space: Space, interest: list[int], sample: Blocks) -> Profiled:
        summary = full.summarise(sample)[:32, None]
        points = space.sample(32, np.random.default_rng(0))
        moved = points[::-1].copy()
        moved[:, interest] = points[:, interest]
        flat = np.array_equal(*(full.evaluate(theta[None], summary) for theta in (points, moved)))
        return cls(full, space, interest, flat)

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return not self.flat

    @property
    def piles_up(self) -> bool | None:  # type: ignore[override]
        return self.full.piles_up

    def summarise(self, blocks: Blocks) -> Array:
        return self.full.summarise(blocks)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        others = [i for i in range(len(self.space)) if i not in self.interest]
        order = np.argsort(self.interest + others)
        lower, upper = self.space.lower[others], self.space.upper[others]

        def joined(own: Array, nuisance: Array) -> Array:
            lead = np.broadcast_shapes(own.shape[:-1], nuisance.shape[:-1])
            parts = [np.broadcast_to(part, (*lead, part.shape[-1])) for part in (own, nuisance)]
            return np.concatenate(parts, axis=-1)[..., order]

        if self.flat:
            return self.full.evaluate(joined(theta, (lower + upper) / 2), summary)
        lead = np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1])
        theta, summary = (
            np.broadcast_to(a, (*lead, a.shape[-1])).reshape(-1, 1, a.shape[-1]) for a in (theta, summary)
        )

        def over_nuisances(rows: Array, points: Array) -> Array:
            return self.full.evaluate(joined(theta[rows], points), summary[rows])

        return search(over_nuisances, len(theta), lower, upper)[1].reshape(lead)

    def __repr__(self) -> str:
        return f"{self.full!r}, profiled"


def as_statistic(statistic: Any) -> Statistic:
    if isinstance(statistic, Statistic):
        return statistic
    if isinstance(statistic, Model) or not callable(statistic):
        raise ValueError(
            f"A {type(statistic).__name__} is not a statistic. Give likelihood_ratio(model), waldo(model), "
            "or a function f(theta, x)."
        )
    return Function(statistic, {})


def likelihood_ratio(model: Any, space: Space | None = None) -> Statistic:
    """-2 log [L(θ) / max L], maximised inside the space: Feldman-Cousins ordering, and ACORE for odds.

    Calibration sets the space; until then it is `space`, or the range of the training θ.
    """
    return LikelihoodRatio(_with_likelihood(model, "likelihood_ratio"), space)


def waldo(model: Any, *, variance: bool = True) -> Statistic:
    """(E[θ|x] - θ)ᵀ V[θ|x]⁻¹ (E[θ|x] - θ), or without `variance` the plain squared distance.

    For a model of the likelihood, the centre is its maximum, and this is the Wald statistic.
    """
    _require_model(model, "waldo")
    if not model.ready or (variance and hasattr(model, "regressor")):
        model.fitted  # noqa: B018 (raises, with the remedy)
    return Waldo(model, variance)


def bayes_factor(model: Any) -> Statistic:
    """-2 log [L(θ) / mean L], averaged over the training θ in log space (BFF)."""
    return BayesFactor(_with_likelihood(model, "bayes_factor"))


def posterior_density(model: Any) -> Statistic:
    """-2 log p(θ|x), under the distribution of the training θ."""
    if hasattr(model, "log_posterior") and model.fitted:
        return MixtureDensity(model)
    if hasattr(getattr(model, "posterior", None), "log_prob_batched"):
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
    return model.fitted and model
