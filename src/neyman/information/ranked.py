"""Pairs as the critics see them: every column of a table replaced by the normal scores of its ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from neyman.data import Observations, Table
from neyman.numerics import Array
from neyman.numerics.samples import between_groups

FOLDS = 4
_FEW_LEVELS = 12  # a numeric column with no more values than this may be a code for categories
_FEW_CELLS = 64  # combinations of such columns that can each have a feature

Column = tuple[Array, bool]  # the values, and whether they stand for text


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in random order, those of a group together. `sets` holds any parts of x that need an encoder."""

    theta: Array
    x: Array
    sets: Observations | None
    weights: Array
    groups: Array  # a row that is related to no other is one

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: Array | slice) -> Sample:
        sets = None if self.sets is None else self.sets[rows]
        return Sample(self.theta[rows], self.x[rows], sets, self.weights[rows], self.groups[rows])

    def folds(self) -> Iterable[tuple[Sample, Sample]]:
        """(training, held out) for each fold. The held-out rows, end to end, are the sample."""
        return ((self[np.delete(np.arange(len(self)), held)], self[held]) for held in self.fold_rows())

    def fold_rows(self) -> list[Array]:
        cuts = np.cumsum([len(rows) for rows in np.array_split(self.groups, FOLDS)])[:-1]
        return np.split(np.arange(len(self)), between_groups(cuts, self.groups))

    def interleaved(self) -> Array:
        """The rows in an order that takes one from each group in turn."""
        place = np.arange(len(self))
        starts = np.maximum.accumulate(place * (np.diff(self.groups, prepend=-1) != 0))
        return np.argsort(place - starts, kind="stable")

    def reranked(self) -> Sample:
        """With the continuous columns as these rows alone would have scored them."""
        scores = np.hstack([self.theta, self.x])
        smooth = is_continuous(scores)
        scores[:, smooth] = normal_scores([(column, False) for column in scores.T[smooth]], self.weights)
        return self._with(scores)

    def sharpened(self) -> Sample:
        """With the noise of ranking taken out of columns that the others predict about as precisely.

        Normal scores are off by about 2/√n, which would hide a sharper relation among several columns. Each
        such column loses the part of its residual that is a function of the column itself (backfitting).
        """
        scores, n = np.hstack([self.theta, self.x]), len(self)
        weights, k = self.weights / self.weights.sum(), scores.shape[1]
        if not 1 < k <= min(n / 20, 256):
            return self
        smooth = is_continuous(scores)
        for _ in range(8):
            precision = np.linalg.inv((scores.T * weights) @ scores + 1e-10 * np.eye(k))
            for j in np.flatnonzero(smooth & (precision.diagonal() > max(n / 150, 20))):
                column, residual = scores[:, j], scores @ precision[j] / precision[j, j]
                bins = np.unique(np.floor(column * np.sqrt(n) / 12), return_inverse=True)[1]
                middle, mean = (
                    np.bincount(bins, v * weights) / np.bincount(bins, weights) for v in (column, residual)
                )
                scores[:, j] = _standardised(column - np.interp(column, middle, mean), weights)
        return self._with(scores)

    def _with(self, scores: Array) -> Sample:
        theta, x = np.split(scores, [self.theta.shape[1]], axis=1)
        return replace(self, theta=theta, x=x)


def is_continuous(scores: Array) -> Array:
    """For each column, whether hardly any of its values are tied."""
    return (np.diff(np.sort(scores, axis=0), axis=0) == 0).mean(axis=0) < 0.02


def columns_of(table: Table) -> list[Column]:
    names = table.names or [""] * table.values.shape[1]
    return [(values, name in table.labels) for name, values in zip(names, table.values.T, strict=True)]


def normal_scores(columns: Sequence[Column], weights: Array) -> Array:
    """Standardised features that depend only on the order of each column's values, and on its gaps."""
    features = [feature for column in columns for feature in _features(*column, weights)]
    features += _combinations(columns)
    return _standardised(np.column_stack(features or [np.empty((len(weights), 0))]), weights)


def _combinations(columns: Sequence[Column]) -> list[Array]:
    """Marks for each combination of the discrete columns: a parity shows in no single one of them."""
    coded = (np.unique(values, return_inverse=True) for values, _ in columns)
    discrete = [codes for levels, codes in coded if 1 < len(levels) <= _FEW_LEVELS]
    if len(discrete) < 2:
        return []
    cells, cell = np.unique(np.column_stack(discrete), axis=0, return_inverse=True)
    few = len(cells) <= min(_FEW_CELLS, len(cell) / 50)
    return [(cell.ravel() == i).astype(float) for i in range(len(cells) * few)]


def _standardised(scores: Array, weights: Array) -> Array:
    scores = scores - weights @ scores / weights.sum()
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
