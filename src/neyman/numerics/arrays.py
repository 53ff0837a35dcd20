"""Rows of arrays: broadcast, told apart, and put back in place."""

from typing import Any

import numpy as np

from neyman.numerics import Array


def flattened(theta: Array, summary: Array) -> tuple[tuple[int, ...], Array, Array]:
    """The shape to which their leading axes broadcast, and both as that many rows."""
    lead = np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1])
    theta, summary = (
        np.broadcast_to(a, (*lead, a.shape[-1])).reshape(np.prod(lead, dtype=int), a.shape[-1])
        for a in (theta, summary)
    )
    return lead, theta, summary


def row_keys(rows: Array) -> Array:
    """(n,) hashes of the rows."""
    bits = np.ascontiguousarray(rows + 0.0, dtype=float).view(np.uint64)
    keys = np.zeros(len(rows), dtype=np.uint64)
    for column in bits.T:
        keys = (keys ^ column) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(32)
    return keys


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """The first place of each different row, and which of those each row is."""
    return np.unique(row_keys(rows), return_index=True, return_inverse=True)[1:]


def in_place(values: Array, usable: Array, fill: Any = np.nan) -> Array:
    """Results for the usable rows, spread back over all rows."""
    if usable.all():
        return values
    spread = np.full((len(usable), *values.shape[1:]), fill, dtype=values.dtype)
    spread[usable] = values
    return spread
