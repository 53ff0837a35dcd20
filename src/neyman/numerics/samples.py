"""What any sample of rows needs: thinning, ordering, binning, and weights."""

from collections.abc import Sequence

import numpy as np

from neyman.numerics import Array


def at_most(most: int, n: int) -> Array:
    """Row numbers spread over `n` rows. No fixed stride, which would see one value of a θ that cycles."""
    stride = max(-(-n // most), 1)
    steps = np.arange(n // stride)
    return ((steps + steps * 0.6180339887 % 1) * stride).astype(int)


def effective_size(weights: Array, inflation: Array | float = 1.0) -> float:
    """The number of independent, unweighted rows that would be as precise (Kish)."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2 * inflation).sum())


def variance_inflation(values: Array, points: Array, groups: Array | None) -> Array:
    """(n,) 1 + ρ (m - 1): how many rows it takes, in a group of m, to tell as much as an independent one.

    ρ is the correlation of `values` within groups, apart from their trend over `points`, plus its error.
    """
    if groups is None:
        return np.ones(len(values))
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    residual, couples = values.astype(float), (sizes * (sizes - 1.0)).sum()
    for rows in np.array_split(along_curve(points), max(1, len(sizes) // 50)):
        residual[rows] -= residual[rows].mean()
    if not couples or not residual.any():
        return sizes[group].astype(float)
    products = (np.bincount(group, residual) ** 2).sum() - residual @ residual
    correlation = products / couples / np.mean(residual**2) + np.sqrt(2 / couples)
    return 1 + np.clip(correlation, 0, 1) * (sizes[group] - 1)


def mean_and_error(values: Array, weights: Array, groups: Array | None = None) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    shifts = (values - mean) * (weights / weights.sum())
    return float(mean), float(np.linalg.norm(shifts if groups is None else np.bincount(groups, shifts)))


def shuffled(n: int, groups: Array | None, rng: np.random.Generator) -> Array:
    """The rows in a random order, in which those of each group follow one another."""
    if groups is None:
        return rng.permutation(n)
    return np.argsort(rng.permutation(groups.max() + 1)[groups], kind="stable")


def between_groups(cuts: Array, groups: Array | None) -> Array:
    """Places at which to cut `shuffled` rows, each moved to the nearest end of a group."""
    if groups is None:
        return cuts
    ends = np.concatenate([[0], np.flatnonzero(np.diff(groups)) + 1, [len(groups)]])
    return ends[np.abs(ends[:, None] - cuts).argmin(axis=0)]


def split_rows(
    n: int, shares: Sequence[float], groups: Array | None, rng: np.random.Generator
) -> list[Array]:
    """Random parts with these shares of the rows, and a last one with the rest. No group is parted."""
    order = shuffled(n, groups, rng)
    cuts = between_groups((np.cumsum(shares) * n).astype(int), None if groups is None else groups[order])
    return [np.sort(rows) for rows in np.split(order, cuts)]


def equal_bins(values: Array, count: int) -> tuple[Array, Array]:
    """Edges that hold about equally many values, and the bin of each value."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="lower"))
    if len(edges) <= count:  # repeated values: the highest gets a bin of its own
        edges = np.append(edges, edges[-1])
    return edges, np.searchsorted(edges[1:-1], values, side="right")


def along_curve(theta: Array) -> Array:
    """An order in which neighbours are close in every parameter (the Z-order of their ranks)."""
    n, d = theta.shape
    if d == 1:
        return np.argsort(theta[:, 0])
    bits = min(10, 62 // d)
    ranks = (theta.argsort(axis=0).argsort(axis=0) << bits) // n
    code = np.zeros(n, dtype=np.int64)
    for bit in range(bits):
        code |= ((ranks >> bit & 1) << (bit * d + np.arange(d))).sum(axis=1)
    return np.argsort(code)


def local_precision(points: Array, weights: Array, inflation: Array, values: Array | None = None) -> Array:
    """Weights rescaled to count as independent rows. A weight that depends on θ alone then cancels.

    None is negative: such a weight is taken off those of nearby rows, and first of those with like `values`.
    """
    if np.ptp(weights) == 0 and np.ptp(inflation) == 0:
        return 1 / inflation
    order, precision = along_curve(points), np.empty(len(weights))
    for rows in np.array_split(order, max(1, len(order) // 500)):
        rows = rows if values is None else rows[np.argsort(values[rows], kind="stable")]
        local = weights[rows] / np.abs(weights[rows]).max()
        precision[rows] = cancelled(local) * local.sum() / (local**2 * inflation[rows]).sum()
    return precision


def cancelled(weights: Array) -> Array:
    """Weights that are not negative, and whose running sum stays as near as it can to that of these."""
    if weights.min() >= 0:
        return weights
    running, total = np.append(0, np.cumsum(weights)), max(weights.sum(), 0)
    rising = np.maximum.accumulate(running) + np.minimum.accumulate(running[::-1])[::-1]
    rising[[0, -1]] = 0, 2 * total
    return np.diff((rising / 2).clip(0, total))
