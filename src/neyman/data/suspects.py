"""Columns that are no measurement: those that give θ away, and values that stand for a gap."""

import re

import numpy as np

from neyman.numerics import Array

_ID_NAME = re.compile(
    r"(?i)(.*id|unnamed.*|(index|idx|row|event|evt|entry|object|obj)[ _]?(number|num|no|nr)?|)"
)
_NINES = re.compile(r"9{2,}0*|10{9,}")  # the digits of -99, 99.99, 9.9e9 or 1e30
_FAR = 2.0  # times the range of the other values
_OUTERMOST = 3  # values at each end that may be sentinels
_MANY = 20  # different values, above those of a grid or a flag


def numbers_rows(name: str, column: Array) -> bool:
    """Whether a column, in the order of its file, is a row number or an ID."""
    column = column[np.isfinite(column)]
    if len(column) < 2 or (column % 1).any():
        return False
    steps, share = np.diff(column), len(np.unique(column)) / len(column)
    counts_up = (steps > 0).all() or (np.isin(steps, (0, 1)).all() and share > 0.1)
    return bool(counts_up or (_ID_NAME.fullmatch(name) and share > 0.1 and len(column) > 50))


def gives_away(parameter: Array, x: Array, names: tuple[str, ...]) -> Array:
    """(k,) whether each column follows the (n,) parameter without noise, or numbers rows in its order."""
    order = np.argsort(parameter, kind="stable")
    moves = np.diff(parameter[order]) > 0
    rows = order[np.append(True, moves)] if moves.mean() > 0.1 else order  # rounding leaves ties in no order
    with np.errstate(invalid="ignore"):
        steps = np.diff(x[rows], axis=0)
    turns = (np.sign(steps[1:]) * np.sign(steps[:-1]) < 0).sum(axis=0)
    found = np.zeros(len(names), dtype=bool)
    for j in np.flatnonzero(turns < 0.1 * len(rows)):  # noise turns at two steps in three
        found[j] = _noiseless(parameter[rows], x[rows, j])
    for j in np.flatnonzero(~found & (np.ptp(x[:50], axis=0) != 0) & (x[:50] == x[:50].round()).all(axis=0)):
        found[j] = numbers_rows(names[j], x[:, j]) and _correlated(order, x[:, j])
    return found


def _noiseless(parameter: Array, column: Array) -> bool:
    """The parameter is sorted. A column that is mostly one value would pass by chance."""
    known = np.isfinite(column)
    counts, steps = np.unique(column[known], return_counts=True)[1], np.diff(column[known])
    if len(counts) < 3 or counts.max() > len(column) / 2:
        return False
    within_nodes = np.diff(parameter[known]) == 0
    labels_nodes = within_nodes.mean() > 0.9 and not steps[within_nodes].any()
    return bool(labels_nodes or (len(counts) >= 5 and np.count_nonzero(np.diff(steps[steps != 0] > 0)) <= 1))


def _correlated(order: Array, column: Array) -> bool:
    ranks = np.searchsorted(np.sort(column), column[order])
    return bool(abs(np.corrcoef(ranks, np.arange(len(order)))[0, 1]) > 5 / np.sqrt(len(order)))


def sentinels(column: Array) -> list[float]:
    """Values far from all the others that no measurement would give, such as -999, or -1 for a distance."""
    distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    many, whole = len(distinct) > _MANY, distinct % 1 == 0
    ends = np.union1d(np.arange(len(distinct))[:_OUTERMOST], np.arange(len(distinct))[-_OUTERMOST:])
    made_up = [
        i
        for i in ends
        if _NINES.fullmatch(np.format_float_positional(abs(distinct[i]), trim="-").replace(".", ""))
        or (many and (counts[i] > 1 or (whole[i] and whole.mean() < 0.5)))
    ]
    rest = np.delete(distinct, made_up).astype(float)
    if len(rest) < 2:
        return []
    least, most = rest[0] - _FAR * np.ptp(rest), rest[-1] + _FAR * np.ptp(rest)
    negative = many and rest[0] >= 0 and whole.mean() < 0.5
    return [
        float(str(value))  # the digits as written, and not those of single precision
        for value in distinct[made_up]
        if not least <= value <= most or (negative and value % 1 == 0 and value < -0.1 * np.ptp(rest))
    ]
