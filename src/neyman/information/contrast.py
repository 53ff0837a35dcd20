"""From a critic's scores to each pair's share of the information.

A pair's term is T(θᵢ, xᵢ) - log meanⱼ exp T(θⱼ, xᵢ) over held-out θⱼ, its own included. Whatever the
critic, the mean of these terms does not exceed the information, and for the true log-ratio it tends to it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from neyman.information.ranked import Sample
from neyman.numerics import Array
from neyman.numerics.samples import mean_and_error

Scores = Callable[[Array], Array]  # for some held-out rows, the table [i, j] of T(θⱼ, xᵢ)

_BLOCK_SIZES = (256, 1_024, 4_096)
_RESOLVED = 0.02  # an own share below which a larger block changes nothing
_LEAST_RATIO = -10.0  # added to every critic's ratio, as a log, so that one outlier cannot sink the mean


@dataclass(frozen=True, eq=False)
class Terms:
    """What each held-out pair contributes, and how much of its normalisation is its own θ."""

    values: Array
    own_share: Array
    weights: Array
    groups: Array
    critic: str

    @classmethod
    def joined(cls, folds: Iterable[Terms]) -> Terms:
        parts = list(folds)
        fields = zip(
            *((part.values, part.own_share, part.weights, part.groups) for part in parts), strict=True
        )
        values, own_share, weights, groups = map(np.concatenate, fields)
        return cls(values, own_share, weights, groups, parts[0].critic)

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @property
    def crowding(self) -> float:
        """From 0, where many other θ compete with the true one, to 1, where none does."""
        return float(np.average(self.own_share, weights=self.weights))

    def beats(self, rival: Terms, errors: float = 1.0) -> bool:
        """Whether these terms are measurably higher than the rival's, on the rows that both have."""
        gain, error = mean_and_error(
            self.values - rival.values[: len(self.values)], self.weights, self.groups
        )
        return gain > errors * error


def contrast_terms(critic: str, fit: Callable[[Sample, Sample], Scores], sample: Sample) -> Iterator[Terms]:
    """Terms fold by fold, from blocks of rows that grow until enough θ in them compete."""
    for training, held in sample.folds():
        scores, order = fit(training, held), held.interleaved()
        values, own_share = np.empty((2, len(held)))
        for size in _BLOCK_SIZES:
            for rows in np.array_split(order, -(-len(held) // size)):
                values[rows], own_share[rows] = _within(scores(rows), held.weights[rows], held.groups[rows])
            terms = Terms(values, own_share, held.weights, held.groups, critic)
            if terms.crowding < _RESOLVED or size >= len(held):
                break
        yield terms


def _within(table: Array, weights: Array, groups: Array) -> tuple[Array, Array]:
    """Each row's term, and the share of its normalisation that the θ of its own group have."""
    prior = weights / weights.sum()
    table -= table.max(axis=1, keepdims=True)
    own, ratios = table.diagonal().astype(float), np.exp(np.maximum(table, -80, dtype=np.float32))
    mean = ratios @ prior.astype(np.float32)
    own_share = prior * np.exp(own) / mean - prior
    if len(np.unique(groups)) < len(groups):
        own_share = ((ratios / mean[:, None] - 1) * (groups[:, None] == groups)) @ prior
    # A finite block lowers the mean by half the own share, to first order (as in Miller and Madow's entropy).
    return np.logaddexp(own - np.log(mean), _LEAST_RATIO) + own_share / 2, own_share
