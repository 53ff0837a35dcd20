"""Many independent events from one θ."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.data import SOLE, Blocks, Sets, Table, offsets_of
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_table
from neyman.data.pairs import SIZE, Conditions, Pairs
from neyman.models.model import RatioModel
from neyman.numerics import Array
from neyman.numerics.optimise import lattice
from neyman.numerics.threads import over_rows

_NODES = {1: 40, 2: 14, 3: 7, 4: 5}  # along each parameter


@explained
class IndependentEvents(RatioModel):
    """For observations that are each a set of events: a list of (mᵢ, k) arrays.

    The events' log-ratios are added, so the prior is not counted mᵢ times. A network's bias does not
    shrink with mᵢ: `fit` measures and removes what it can, and a belt on this model is calibrated at each
    number of events. The estimate is the precision-weighted mean, (ΣC)⁻¹ ΣC·B, with covariance -(ΣC)⁻¹.

    Args:
        model: a model of one event's likelihood, for up to 4 parameters. If unfitted, a copy is trained.
    """

    conditions: Conditions = ((SOLE, SIZE),)

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def _of_one(self) -> Any:
        return self.trained or self.model

    def _learn(self, pairs: Pairs) -> None:
        if not isinstance(self.model, RatioModel):
            raise ValueError(
                f"Adding up events needs a likelihood, which {type(self.model).__name__} does not give."
            )
        if {key: part.form for key, part in pairs.schema.parts.items()} != {SOLE: "Sets"}:
            raise ValueError("Give each observation as its events: x is a list of (events, features) arrays.")
        self.trained = None
        if self.model.training is None:
            sets: Any = pairs.x.load()[SOLE]
            groups = sets.owners if pairs.groups is None else pairs.groups[sets.owners]
            theta, weights = Table(pairs.theta[sets.owners], pairs.names), pairs.weights[sets.owners]
            events = as_pairs(theta, Table(sets.values, sets.names), weights=weights, groups=groups)
            self.trained = copy.copy(self.model).fit_pairs(events)
        if len(self._of_one.fitted.space) not in _NODES:
            raise ValueError(f"Events can be added up for at most {max(_NODES)} parameters.")
        self.bias = np.zeros(_NODES[len(pairs.names)] ** len(pairs.names))
        self.bias = self._fit_bias(pairs)

    def _fit_bias(self, pairs: Pairs) -> Array:
        """The function whose slope is an event's mean slope at the true θ: zero for an exact model."""
        space, d = self._of_one.fitted.space, len(pairs.names)
        coefficients = np.concatenate([self.summarise(blocks) for blocks in pairs.x.chunks()])[:, d + d * d :]
        sizes = np.concatenate([blocks[SOLE].sizes for blocks in pairs.x.chunks()])  # type: ignore[union-attr]
        theta = pairs.theta.clip(space.lower + 2e-4 * space.width, space.upper - 2e-4 * space.width)
        steps = np.diag(1e-4 * space.width)
        slopes = np.stack([self._polynomials(theta + h) - self._polynomials(theta - h) for h in steps]) / 2e-4
        design = (slopes * np.sqrt(sizes)[:, None]).reshape(-1, slopes.shape[2])
        response = (np.einsum("jnk,nk->jn", slopes, coefficients) / np.sqrt(sizes)).ravel()
        order = lattice(_NODES[d], d).sum(axis=1)
        ridge = np.diag(300.0 * (1 + order) ** 3)  # expects a smooth bias of a few per cent of σ
        return np.linalg.solve(design.T @ design + ridge, design.T @ response)

    def _polynomials(self, theta: Array) -> Array:
        """(..., K) products of Chebyshev polynomials on the space of the training θ."""
        space = self._of_one.fitted.space
        unit = (2 * (theta - space.lower) / space.width - 1).clip(-1, 1)
        result = np.ones((*theta.shape[:-1], 1))
        for j in range(len(space)):
            terms = np.polynomial.chebyshev.chebvander(unit[..., j], _NODES[len(space)] - 1)
            size = result.shape[-1] * terms.shape[-1]
            result = (result[..., None] * terms[..., None, :]).reshape(*theta.shape[:-1], size)
        return result

    def summarise(self, blocks: Blocks) -> Array:
        """The estimate, its covariance, and the summed log-ratio as a polynomial."""
        sets: Any = blocks[SOLE]
        training = self._of_one.fitted
        d, count = len(training.space), _NODES[len(training.space)]
        if (sets.sizes == 0).any():
            raise ValueError("An observation has no events. Each needs at least one.")
        if not len(sets):
            return np.empty((0, d + d * d + count**d))
        roots = np.cos(np.pi * (lattice(count, d) + 0.5) / count)
        nodes = training.space.lower + training.space.width * (roots + 1) / 2
        each = self._of_one.summarise(training.schema.conform({SOLE: Table(sets.values, sets.names)}))

        def add(rows: Array) -> Array:
            start, stop = sets.offsets[rows[0]], sets.offsets[rows[-1] + 1]
            events = each[start:stop]
            scores = over_rows(
                lambda r: self._of_one.score(nodes[None], events[r, None]), len(events), len(nodes)
            )
            centre, covariance = self._of_one.moments(events)
            precision = np.linalg.inv(covariance) if d > 1 else 1 / covariance
            parts = [(precision @ centre[..., None])[..., 0], precision.reshape(len(events), -1), scores]
            return np.add.reduceat(np.hstack(parts), sets.offsets[rows] - start)

        sums = over_rows(add, len(sets), int(sets.sizes.mean()) * 4)
        covariance = np.linalg.inv(sums[:, d : d + d * d].reshape(-1, d, d))
        centre = (covariance @ sums[:, :d, None])[..., 0]
        coefficients = (
            np.linalg.solve(self._polynomials(nodes), sums[:, d + d * d :].T).T
            - sets.sizes[:, None] * self.bias
        )
        return np.hstack([centre, covariance.reshape(len(sets), -1), coefficients])

    def moments(self, summary: Array) -> tuple[Array, Array]:
        d = len(self._of_one.fitted.space)
        return super().moments(summary[:, : d + d * d])

    def score(self, theta: Array, summary: Array) -> Array:
        d = theta.shape[-1]
        return np.einsum("...k,...k->...", self._polynomials(theta), summary[..., d + d * d :])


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
