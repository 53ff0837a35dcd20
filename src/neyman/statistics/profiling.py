"""From a statistic of every parameter to one of the parameters of interest alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.space import Space
from neyman.models.density import MODES
from neyman.models.likelihood import NeuralLikelihood
from neyman.models.peaks import GaussianSum
from neyman.numerics import Array
from neyman.numerics.arrays import flattened
from neyman.numerics.optimise import search
from neyman.statistics.builtin import LikelihoodRatio, Waldo
from neyman.statistics.statistic import Statistic

_HOPELESS = 12.0  # nats below the best, from which a mode decides no test


@dataclass(frozen=True, eq=False, repr=False)
class Profiled(Statistic):
    """A statistic of the parameters of interest alone: the least of `full` over the nuisances."""

    full: Statistic
    space: Space
    interest: list[int]
    flat: bool  # `full` ignores the nuisances

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return not self.flat

    @property
    def piles_up(self) -> bool | None:  # type: ignore[override]
        return self.full.piles_up

    def summarise(self, blocks: Blocks) -> Array:
        return self.full.summarise(blocks)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        others = _others(self.space, self.interest)
        lower, upper = self.space.lower[others], self.space.upper[others]
        joined = partial(_joined, positions=self.interest + others)
        if self.flat:
            return self.full.evaluate(joined(theta, (lower + upper) / 2), summary)
        lead, theta, summary = flattened(theta, summary)

        def over_nuisances(rows: Array, points: Array) -> Array:
            return self.full.evaluate(joined(theta[rows, None], points), summary[rows, None])

        return search(over_nuisances, len(theta), lower, upper)[1].reshape(lead)

    def __repr__(self) -> str:
        return f"{self.full!r}, profiled"


@dataclass(frozen=True, eq=False, repr=False)
class PeakProfile(Statistic):
    """The profile likelihood ratio of a sum of Gaussians, with the nuisances set by each peak's quadratic.

    A nuisance that the data measure may pass its bounds. Holding it there would make the statistic's
    distribution depend on it, and covering the worst case would then lengthen every interval.
    """

    full: LikelihoodRatio
    space: Space
    interest: list[int]
    piles_up = True

    def summarise(self, blocks: Blocks) -> Array:
        return self.from_model(self.full.model.summarise(blocks))

    def of_model(self, summary: Array) -> Array:
        model: Any = self.full.model
        return summary[:, : model.network.width]

    def from_model(self, own: Array) -> Array:
        model: Any = self.full.model
        others = _others(self.space, self.interest)
        centre, covariance = model.peaks(own)
        order = self.interest + others
        centre, covariance, p = centre[..., order], covariance[..., order, :][..., order], len(self.interest)
        error, width = np.sqrt(np.diagonal(covariance, axis1=2, axis2=3))[..., p:], self.space.width[others]
        slack = 3 * error * (2 - 3 * error / width).clip(0, 1)
        slopes = np.linalg.solve(covariance[..., :p, :p], covariance[..., :p, p:])
        precision = np.linalg.inv(covariance)[..., p:, p:]
        pulls = precision / np.diagonal(precision, axis1=2, axis2=3)[..., None]
        parts = [
            part.reshape(*centre.shape[:2], np.prod(part.shape[2:]))
            for part in (centre, slack, slopes, pulls)
        ]
        summary = np.hstack([own, *np.concatenate(parts, axis=2), np.zeros((len(own), 1))])
        box = self.space.select(self.interest)
        summary[:, -1] = -search(
            lambda r, t: -self._score(t, summary[r, None]), len(own), box.lower, box.upper
        )[1]
        return summary

    def _score(self, theta: Array, summary: Array) -> Array:
        model: Any = self.full.model
        others = _others(self.space, self.interest)
        p, q, lead = len(self.interest), len(others), summary.shape[:-1]
        own, peaks = np.split(summary[..., :-1], [model.network.width], axis=-1)
        scores = []
        for peak in np.split(peaks, model.components, axis=-1):
            centre, free, slack, slopes, pulls = np.split(peak, np.cumsum([p, q, q, p * q]), axis=-1)
            lower, upper = self.space.lower[others] - slack, self.space.upper[others] + slack
            free = free + ((theta - centre)[..., None] * slopes.reshape(*lead, p, q)).sum(axis=-2)
            held = free.clip(lower, upper)
            for j in list(range(q)) * (2 * (q > 1)):  # the others make up for one that is held
                pull = (pulls[..., j * q : (j + 1) * q] * (held - free)).sum(axis=-1)
                held[..., j] = (held[..., j] - pull).clip(lower[..., j], upper[..., j])
            scores.append(model.score(_joined(theta, held, self.interest + others), own))
        return np.max(scores, axis=0)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        return 2 * np.maximum(summary[..., -1] - self._score(theta, summary), 0)

    def __repr__(self) -> str:
        return f"{self.full!r}, profiled"


@dataclass(frozen=True, eq=False, repr=False)
class ModeProfile(Statistic):
    """The profile likelihood ratio of a `NeuralLikelihood`: the nuisances climb from each mode's ridge."""

    full: LikelihoodRatio
    space: Space
    interest: list[int]
    piles_up = True
    costly = True

    def summarise(self, blocks: Blocks) -> Array:
        return self.from_model(self.full.model.summarise(blocks))

    def of_model(self, summary: Array) -> Array:
        return self._parts(summary)[0]

    def from_model(self, own: Array) -> Array:
        """x; each mode, with the slopes of its nuisances, or NaN; and the highest score."""
        model: Any = self.full.model
        others = _others(self.space, self.interest)
        centres, heights = model.density.modes(own, self.space.lower, self.space.upper)
        ridges = np.full((*heights.shape, len(self.space) + len(self.interest) * len(others)), np.nan)
        mode, row = np.nonzero(heights > heights[0] - _HOPELESS)
        covariance = model.density.covariance(centres[mode, row], own[row])[:, self.interest]
        slopes = np.linalg.solve(covariance[..., self.interest], covariance[..., others])
        ridges[mode, row] = np.hstack(
            [centres[mode, row], slopes.reshape(len(row), ridges.shape[2] - len(self.space))]
        )
        return np.column_stack([own, *ridges, heights[0]])

    def _parts(self, summary: Array) -> list[Array]:
        d, p = len(self.space), len(self.interest)
        return np.split(summary, [-MODES * (d + p * (d - p)) - 1, -1], axis=1)

    def minimum(self, summary: Array, space: Space) -> tuple[Array, Array]:
        return self._parts(summary)[1][:, self.interest], np.zeros(len(summary))

    def evaluate(self, theta: Array, summary: Array) -> Array:
        model: Any = self.full.model
        lead, theta, summary = flattened(theta, summary)
        others, d, p = _others(self.space, self.interest), len(self.space), len(self.interest)
        own, ridges, top = self._parts(summary)
        best = np.full(len(theta), -np.inf)
        for ridge in np.split(ridges, MODES, axis=1):
            if not len(rows := np.flatnonzero(~np.isnan(ridge[:, 0]))):
                break
            starts, slopes = ridge[rows, :d], ridge[rows, d:].reshape(-1, p, d - p)
            starts[:, others] += ((theta[rows] - starts[:, self.interest])[..., None] * slopes).sum(axis=1)
            starts[:, self.interest] = theta[rows]
            reached = model.density.profile(starts, own[rows], top[rows, 0], self.space, others)
            best[rows] = np.maximum(best[rows], reached)
        return 2 * np.maximum(top[:, 0] - best, 0).reshape(lead)

    def __repr__(self) -> str:
        return f"{self.full!r}, profiled"


def profiled(full: Statistic, space: Space, interest: list[int], sample: Array) -> Statistic:
    """`interest` holds positions in `space`, which `full` takes. `sample` holds a few of its summaries."""
    if isinstance(full, Waldo):
        return replace(full, kept=interest)
    if isinstance(full, LikelihoodRatio) and len(interest) < len(space):
        if isinstance(full.model, GaussianSum):
            return PeakProfile(full, space, interest)
        if isinstance(full.model, NeuralLikelihood):
            return ModeProfile(full, space, interest)
    summary = sample[:32, None]
    points = space.sample(32, np.random.default_rng(0))
    moved = points[::-1].copy()
    moved[:, interest] = points[:, interest]
    flat = np.array_equal(full.evaluate(points[None], summary), full.evaluate(moved[None], summary))
    return Profiled(full, space, interest, flat)


def reprofiled(
    statistic: Any, tested: Space, names: tuple[str, ...], sample: Array
) -> tuple[Statistic, Callable[[Array], Array]]:
    """From a statistic of `tested` to one of `names`, and from its summaries to the new one's."""
    if hasattr(statistic, "of_interest"):  # its summaries serve any
        return statistic.of_interest(names), np.asarray
    full = getattr(statistic, "full", statistic)
    space = tested if full is statistic else statistic.space
    if missing := [name for name in names if name not in space.names]:
        raise ValueError(f"{statistic!r} keeps nothing of {missing[0]!r}. Fit again, with that in interest=.")
    interest = space.index(names)
    if isinstance(full, Waldo):
        kept = [(full.kept or range(len(space)))[i] for i in interest]
        return replace(full, kept=kept), partial(full.narrowed, d=len(space), kept=interest)
    if hasattr(statistic, "of_model"):
        sample = full.from_model(statistic.of_model(sample))
    new: Any = full if names == space.names else profiled(full, space, interest, sample)
    source = full if isinstance(statistic, Profiled) else statistic
    target = full if isinstance(new, Profiled) else new
    return new, lambda summary: summary if source is target else target.from_model(source.of_model(summary))


def _others(space: Space, interest: list[int]) -> list[int]:
    return [i for i in range(len(space)) if i not in interest]


def _joined(own: Array, nuisances: Array, positions: list[int]) -> Array:
    lead = np.broadcast_shapes(own.shape[:-1], nuisances.shape[:-1])
    parts = [np.broadcast_to(part, (*lead, part.shape[-1])) for part in (own, nuisances)]
    return np.concatenate(parts, axis=-1)[..., np.argsort(positions)]
