"""Many independent events from one θ."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data import SOLE, Blocks, Sets, Table, offsets_of
from neyman.data.blocks import AUXILIARY
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_table
from neyman.data.pairs import SIZE, Conditions, Pairs
from neyman.models.model import RatioModel
from neyman.models.polynomials import Polynomials
from neyman.numerics import Array

MOST_PARAMETERS = 10
_ESTIMATORS = ("maximum", "weighted_mean")


@explained
class IndependentEvents(RatioModel):
    """For observations that are each a set of events: a list of (mᵢ, k) arrays.

    The events' log-ratios are added, so the prior is not counted mᵢ times. A network's bias does not
    shrink with mᵢ: `fit` measures and removes what it can, and a belt on this model is calibrated at each
    number of events.

    Args:
        model: a model of one event's likelihood, for up to 10 parameters. If unfitted, a copy is trained.
        estimator: "maximum" is that of the summed log-ratio within the space, with its curvature.
            "weighted_mean" is (ΣC)⁻¹ ΣC·B over the events' own estimates B, with covariance -(ΣC)⁻¹. That is
            biased where one event says little.
    """

    conditions: Conditions = ((SOLE, SIZE),)

    def __init__(self, model: Any, *, estimator: str = "maximum") -> None:
        self.model, self.estimator = model, estimator

    @property
    def _of_one(self) -> Any:
        return self.trained or self.model

    @property
    def _polynomials(self) -> Polynomials:
        return Polynomials(self._of_one.fitted.space)

    def _learn(self, pairs: Pairs) -> None:
        if not isinstance(self.model, RatioModel):
            raise ValueError(
                f"Adding up events needs a likelihood, which {type(self.model).__name__} does not give."
            )
        if AUXILIARY in pairs.schema.parts:
            raise ValueError(
                "A constrained parameter is measured once, and not with each event, so events cannot add up. "
                "Give it plain bounds, or fit whole observations without IndependentEvents."
            )
        if {key: part.form for key, part in pairs.schema.parts.items()} != {SOLE: "Sets"}:
            raise ValueError("Give each observation as its events: x is a list of (events, features) arrays.")
        if self.estimator not in _ESTIMATORS:
            raise ValueError(f"estimator must be one of {_ESTIMATORS}; got {self.estimator!r}.")
        if len(pairs.names) > MOST_PARAMETERS:
            raise ValueError(f"Events can be added up for at most {MOST_PARAMETERS} parameters.")
        self.trained = None
        if self.model.training is None:
            sets: Any = pairs.x.load()[SOLE]
            groups = sets.owners if pairs.groups is None else pairs.groups[sets.owners]
            theta, weights = Table(pairs.theta[sets.owners], pairs.names), pairs.weights[sets.owners]
            events = as_pairs(theta, Table(sets.values, sets.names), weights=weights, groups=groups)
            self.trained = copy.copy(self.model).fit_pairs(replace(events, space=pairs.space))
        self.bias, self.gain = np.zeros(len(self._polynomials.orders)), 1.0
        self._correct(pairs)

    def _correct(self, pairs: Pairs) -> None:
        """At the true θ, an exact log-likelihood's slope has mean zero, and its curvature for a variance."""
        polynomials, parts = self._polynomials, [(self._sums(x), x[SOLE].sizes) for x in pairs.x.chunks()]  # type: ignore[union-attr]
        coefficients, sizes = map(np.concatenate, zip(*parts, strict=True))
        unit, steps = polynomials.unit(pairs.theta).clip(-0.999, 0.999), 1e-3 * np.eye(len(pairs.names))
        up, down = (np.stack([polynomials(unit + sign * h) for h in steps]) for sign in (1, -1))
        design = (up - down) * np.sqrt(sizes)[:, None] / 1e-3
        slope = np.einsum("jnk,nk->jn", design, coefficients) / sizes
        flat = design.reshape(-1, design.shape[2])
        ridge = np.diag(300.0 * (1 + polynomials.orders) ** 3)  # expects a smooth bias of a few per cent of σ
        self.bias = np.linalg.solve(flat.T @ flat + ridge, flat.T @ slope.ravel())

        each = coefficients / sizes[:, None] - self.bias
        bend = np.einsum("jnk,nk->jn", 2 * polynomials(unit) - up - down, each) * 4 / 1e-6
        inner = (np.abs(unit) < 0.9).T  # a polynomial's curvature is poor near its ends
        square = (slope - design @ self.bias) ** 2 * inner
        ratios = (bend * inner).sum(axis=1) / square.sum(axis=1)
        self.gain = float(ratios.mean().clip(0.3, 3) ** (1 / (1 + 200 / slope.size)))

    def _events(self, blocks: Blocks) -> Sets:
        """The model's summary of each event."""
        sets: Any = blocks[SOLE]
        if (sets.sizes == 0).any():
            raise ValueError("An observation has no events. Each needs at least one.")
        events = self._of_one.fitted.schema.conform({SOLE: Table(sets.values, sets.names)})
        return Sets(self._of_one.summarise(events), sets.offsets)

    def _sums(self, blocks: Blocks) -> Array:
        return self._polynomials.of_sums(self._of_one, self._events(blocks))

    def summarise(self, blocks: Blocks) -> Array:
        """The summed log-ratio as a polynomial; for the weighted mean, after that and its covariance."""
        sets: Any = blocks[SOLE]
        d, averaged = len(self._of_one.fitted.space), self.estimator == "weighted_mean"
        if not len(sets):
            return np.empty((0, averaged * (d + d * d) + len(self.bias)))
        coefficients = self.gain * (self._sums(blocks) - sets.sizes[:, None] * self.bias)
        if not averaged:
            return coefficients
        centre, covariance = self._of_one.moments(self._events(blocks).values)
        precision = np.linalg.inv(covariance)
        pull, total = (
            np.add.reduceat(part, sets.offsets[:-1]) for part in (precision @ centre[..., None], precision)
        )
        covariance = np.linalg.inv(total)
        return np.hstack([(covariance @ pull)[..., 0], covariance.reshape(len(sets), -1), coefficients])

    def moments(self, summary: Array) -> tuple[Array, Array]:
        if self.estimator == "weighted_mean":
            return super().moments(summary[:, : -len(self.bias)])
        space = self._of_one.fitted.space
        theta, _ = self.best_fit(summary, space.lower, space.upper)
        step = (
            space.at(np.minimum((unit := self._polynomials.unit(theta) / 2 + 0.5) + 0.02, 1))
            - space.at((unit - 0.02).clip(0))
        ) / 2
        step = np.where(step > 0, step, 0.5)
        covariance = self._curvature(summary, theta.clip(space.lower + step, space.upper - step), step)
        return theta, np.where(np.isnan(covariance), np.diag(space.width**2), covariance)

    def score(self, theta: Array, summary: Array) -> Array:
        terms = self._polynomials(self._polynomials.unit(theta))
        return np.einsum("...k,...k->...", terms, summary[..., -len(self.bias) :])


@dataclass(frozen=True)
class Repeated:
    """A simulator of whole observations, each of `events` events: a number, or a range (least, most)."""

    simulator: Any
    events: Any

    def __post_init__(self) -> None:
        ends = np.ravel(self.events)
        if np.shape(self.events) not in ((), (2,)) or not 1 <= ends[0] <= ends[-1] <= 100_000:
            raise ValueError(
                f"events is a number from 1 to 100,000, or a range such as (1, 1000); got {self.events!r}."
            )

    def __call__(self, theta: Array, rng: np.random.Generator) -> Sets:
        least, most = np.broadcast_to(self.events, 2)
        # Evenly in the logarithm, with extra weight on both ends, where a fit has least support.
        power = rng.uniform(-0.08, 1.08, len(theta)).clip(0, 1)
        sizes = np.round(least * (most / least) ** power).astype(int)
        table = as_table(self.simulator(np.repeat(theta, sizes, axis=0), rng), "Each event")
        return Sets(table.values, offsets_of(sizes), table.names)
