"""Pairs as the critics see them: every column of a table replaced by the normal scores of its ranks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from neyman.data import Array, Observations, Table

FOLDS = 4
_FEW_LEVELS = 12  # a numeric column with no more values than this may be a code for categories

Column = tuple[Array, bool]  # the values, and whether they stand for text


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in random order. `sets` holds the parts of x that need an encoder, if there are any."""

    theta: Array
    x: Array
    sets: Observations | None
    weights: Array

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: Array | slice) -> Sample:
        sets = None if self.sets is None else self.sets[rows]
        return Sample(self.theta[rows], self.x[rows], sets, self.weights[rows])

    def folds(self) -> Iterable[tuple[Sample, Sample]]:
        """(training, held out) for each fold. The held-out rows, end to end, are the sample."""
        rows = np.arange(len(self))
        return ((self[np.delete(rows, held)], self[held]) for held in np.array_split(rows, FOLDS))


def columns_of(table: Table) -> list[Column]:
    names = table.names or [""] * table.values.shape[1]
    return [(values, name in table.labels) for name, values in zip(names, table.values.T, strict=True)]


def normal_scores(columns: Sequence[Column], weights: Array) -> Array:
    """Standardised features that depend only on the order of each column's values, and on its gaps."""
    features = [feature for column in columns for feature in _features(*column, weights)]
    scores = np.column_stack(features or [np.empty((len(weights), 0))])
    scores -= np.average(scores, axis=0, weights=weights)
    return scores / np.sqrt(weights @ scores**2 / weights.sum())


def _features(values: Array, is_text: bool, weights: Array) -> list[Array]:
    known = ~np.isnan(values)
    levels, codes = np.unique(values[known], return_inverse=True)
    features = [] if known.all() or not known.any() else [known.astype(float)]
    if len(levels) > 1 and not is_text:
        mass = np.bincount(codes, weights[known])
        middles = (np.cumsum(mass) - mass / 2) / mass.sum()
        features.append(np.zeros(len(values)))
        features[-1][known] = ndtri(middles.clip(0.25 / len(values), 1 - 0.25 / len(values)))[codes]
    if len(levels) > 1 if is_text else 2 < len(levels) <= _FEW_LEVELS:
        features += [(values == level).astype(float) for level in levels]
    return features
