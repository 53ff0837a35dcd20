"""What any sample of rows needs: thinning, and weighted means."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def at_most(most: int, n: int) -> NDArray[Any]:
    """Row numbers spread over `n` rows. No fixed stride, which would see one value of a θ that cycles."""
    stride = max(-(-n // most), 1)
    steps = np.arange(n // stride)
    return ((steps + steps * 0.6180339887 % 1) * stride).astype(int)


def effective_size(weights: NDArray[Any]) -> float:
    """The number of unweighted rows that would be as precise (Kish)."""
    relative = weights / weights.max()
    return float(relative.sum() ** 2 / (relative**2).sum())


def mean_and_error(values: NDArray[Any], weights: NDArray[Any]) -> tuple[float, float]:
    mean = np.average(values, weights=weights)
    return float(mean), float(np.linalg.norm((values - mean) * (weights / weights.sum())))
