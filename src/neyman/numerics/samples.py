"""What any sample of rows needs: thinning, ordering, binning, and weights."""

import numpy as np

from neyman.numerics import Array


def at_most(most: int, n: int) -> Array:
    """Row numbers spread over `n` rows. No fixed stride, which would see one value of a θ that cycles."""
    stride = max(-(-n // most), 1)
    steps = np.arange(n // stride)
    return ((steps + steps * 0.6180339887 % 1) * stride).astype(int)


def effective_size(weights: Array) -> float:
    """The number of unweighted rows that would be as precise (Kish)."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def mean_and_error(values: Array, weights: Array) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    return float(mean), float(np.linalg.norm((values - mean) * (weights / weights.sum())))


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


def local_precision(points: Array, weights: Array) -> Array:
    """Weights rescaled to count as rows. A weight that depends on θ alone then cancels."""
    if np.ptp(weights) == 0:
        return np.ones(len(weights))
    order, precision = along_curve(points), np.empty(len(weights))
    for rows in np.array_split(order, max(1, len(order) // 500)):
        local = weights[rows] / weights[rows].max()
        precision[rows] = local * local.sum() / (local**2).sum()
    return precision
