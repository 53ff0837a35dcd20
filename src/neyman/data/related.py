"""Rows that are not independent: copies of one row, and one object observed several times.

Ties alone show nothing, since a grid, counts and rounded values have them too. All of those lie on a lattice,
and the lattice says how many ties to expect.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from neyman.data.blocks import as_numbers
from neyman.data.pairs import Dropped, Pairs
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows, row_keys

_SIGNIFICANT = 5.0  # standard errors
_PILE = 0.05  # a value with this share of the rows is a node or a bound, and not one object
_LEAST_CELLS = 100  # of a lattice whose counts are compared; a shorter one may be a grid of unequal samples
_COLUMNS = 8  # of x that are searched for repeats


def group_numbers(labels: Any) -> Array | None:
    """A number for each row, from one or several columns of labels. None and False give no numbers."""
    if labels is None or labels is False:
        return None
    import pandas as pd

    if np.ndim(labels) == 0 and not isinstance(labels, dict):
        raise ValueError(f"groups takes a label for each row, such as table['event']; got {labels!r}.")
    frame = pd.DataFrame(labels if isinstance(labels, dict | pd.DataFrame) else np.asarray(labels, object))
    if unlabelled := int(frame.isna().all(axis=1).sum()):
        raise ValueError(
            f"{unlabelled:,} rows have no label in groups. Give a row that is related to no other its own."
        )
    return frame.groupby(list(frame.columns), sort=False, dropna=False).ngroup().to_numpy()


def groups_shown_by(theta: Array) -> Array | None:
    """A number for each row that rows with one θ share, if θ repeats more than chance and a grid explain."""
    if len(np.unique(theta[:, 0])) == len(theta):
        return None
    first, group = distinct_rows(theta)
    sizes = np.bincount(group)
    piled = sizes > _PILE * len(theta)
    if not (sizes[~piled] > 1).any() or not any(map(repeats_beyond_chance, theta[~piled[group]].T)):
        return None
    return np.where(piled[group], len(first) + np.arange(len(theta)), group)


def without_copies(pairs: Pairs, theta: Array) -> Pairs:
    """Each set of identical rows as one row with all their weight. `theta` is that of each pair."""
    if len(np.unique(theta[:, 0])) == len(theta):
        return pairs
    chunks = [(row_keys(x), x[:, :_COLUMNS].copy()) for x in map(as_numbers, pairs.x.chunks())]
    keys, columns = map(np.concatenate, zip(*chunks, strict=True))
    _, first, outcome, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    # An x that different θ or groups give is an outcome that recurs, such as a count.
    source = theta if pairs.groups is None else np.column_stack([theta, pairs.groups])
    elsewhere = np.bincount(outcome, (source != source[first[outcome]]).any(axis=1)) > 0
    copied = (sizes > 1) & (sizes <= _PILE * len(theta)) & ~elsewhere
    if not copied.any() or (pairs.groups is None and not any(map(repeats_beyond_chance, columns.T))):
        return pairs
    original = np.where(copied[outcome], first[outcome], np.arange(len(theta)))
    kept = np.unique(original)
    merged = Dropped({"exact copies of other rows, which took their weight": len(theta) - len(kept)})
    weights = np.bincount(original, pairs.weights, len(theta))
    return replace(pairs, weights=weights, dropped=pairs.dropped + merged)[kept]


def repeats_beyond_chance(values: Array) -> bool:
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 5:
        return False
    # Independent draws on a lattice repeat no more often than they leave evenly spaced neighbours. A
    # spacing that changes smoothly, as on a logarithmic grid, counts as even.
    steps = np.diff(np.log(np.diff(distinct.astype(float))))
    even, repeated = (
        np.mean((np.abs(steps[1:]) < 0.01) | (np.abs(np.diff(steps)) < 0.01)),
        np.mean(counts > 1),
    )
    if repeated - even > _SIGNIFICANT * np.sqrt((repeated + even) / len(distinct)):
        return True
    # On a full lattice their counts scatter as Poisson's do, whose root has a variance of 1/4.
    scatter = np.median(np.abs(np.diff(np.sqrt(counts), 2))) / (0.6745 * np.sqrt(6 / 4))
    return len(distinct) >= _LEAST_CELLS and bool(scatter > 1.1 + 1.5 * _SIGNIFICANT / np.sqrt(len(distinct)))
