"""From a critic's scores to each pair's share of the information.

A pair's term is T(θᵢ, xᵢ) - log meanⱼ exp T(θⱼ, xᵢ) over held-out θⱼ, its own included. Whatever the
critic, the mean of these terms does not exceed the information, and for the true log-ratio it tends to it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from neyman.information.ranked import Sample
from neyman.numerics import Array
from neyman.numerics.samples import mean_and_error

Scores = Callable[[Array], Array]  # for some held-out rows, the table [i, j] of T(θⱼ, xᵢ)

_GROUP_SIZES = (256, 1_024, 4_096)
_RESOLVED = 0.02  # an own share below which a larger group changes nothing
_LEAST_RATIO = -10.0  # added to every critic's ratio, as a log, so that one outlier cannot sink the mean


@dataclass(frozen=True, eq=False)
class Terms:
    """What each held-out pair contributes, and how much of its normalisation is its own θ."""

    values: Array
    own_share: Array
    weights: Array
    critic: str

    @classmethod
    def joined(cls, folds: Iterable[Terms]) -> Terms:
        parts = list(folds)
        fields = zip(*((part.values, part.own_share, part.weights) for part in parts), strict=True)
        values, own_share, weights = map(np.concatenate, fields)
        return cls(values, own_share, weights, parts[0].critic)

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @property
    def crowding(self) -> float:
        """From 0, where many other θ compete with the true one, to 1, where none does."""
        return float(np.average(self.own_share, weights=self.weights))

    def beats(self, rival: Terms, errors: float = 1.0) -> bool:
        """Whether these terms are measurably higher than the rival's, on the rows that both have."""
        gain, error = mean_and_error(self.values - rival.values[: len(self.values)], self.weights)
        return gain > errors * error


def contrast_terms(critic: str, fit: Callable[[Sample, Sample], Scores], sample: Sample) -> Iterator[Terms]:
    """Terms fold by fold, from groups that grow until enough θ in them compete."""
    for training, held in sample.folds():
        scores, n = fit(training, held), len(held)
        for size in _GROUP_SIZES:
            groups = np.array_split(np.arange(n), -(-n // size))
            terms = Terms.joined(_within(scores(rows), held.weights[rows], critic) for rows in groups)
            if terms.crowding < _RESOLVED or size >= n:
                break
        yield terms


def _within(table: Array, weights: Array, critic: str) -> Terms:
    prior = weights / weights.sum()
    table -= table.max(axis=1, keepdims=True)
    own = table.diagonal().astype(float)
    mean = np.exp(np.maximum(table, -80, dtype=np.float32)) @ prior.astype(np.float32)
    own_share = prior * np.exp(own) / mean - prior
    # A finite group lowers the mean by half the own share, to first order (as in Miller and Madow's entropy).
    return Terms(np.logaddexp(own - np.log(mean), _LEAST_RATIO) + own_share / 2, own_share, weights, critic)
