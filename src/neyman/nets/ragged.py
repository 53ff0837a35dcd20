"""Ragged sets in fixed shapes, with no work spent on padding.

The elements of a batch lie end to end, in tiles. There is room for more tiles than a batch needs, so one
compiled shape serves, and empty tiles are skipped. A tile fits the processor's cache, and is large
enough for two cores to share.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neyman.data import Sets
from neyman.numerics import Array

TILE = 2048  # elements


def power_of_two(least: float) -> int:
    return 1 << max(int(np.ceil(least)) - 1, 0).bit_length()


def pack_elements(sets: Sets, values: Array, steps: int, usual_size: float) -> tuple[Array, Array]:
    """`values`, one row an element, as (steps, room, k); and the row that owns each, or `rows` for none."""
    rows = len(sets) // steps
    cuts = sets.offsets[::rows]
    room = power_of_two(max(TILE, 1.25 * rows * usual_size, np.diff(cuts).max()))
    packed = np.zeros((steps, room, values.shape[1]), np.float32)
    owners = np.full((steps, room), rows, np.int32)
    everyone = np.repeat(np.tile(np.arange(rows, dtype=np.int32), steps), sets.sizes)
    for step, (start, stop) in enumerate(zip(cuts[:-1], cuts[1:], strict=True)):
        packed[step, : stop - start], owners[step, : stop - start] = values[start:stop], everyone[start:stop]
    return packed, owners


def pooled(network: Callable[[Any], Any], elements: Any, owners: Any, rows: int) -> Any:
    """Σ network(element) over each set, as (rows, width). `network` maps (TILE, k) to (TILE, width)."""

    def add(total: Any, tile: Any) -> tuple[Any, None]:
        values, owner = tile
        return jax.lax.cond(
            owner[0] < rows,
            lambda: total.at[owner].add(network(values), mode="drop", indices_are_sorted=True),
            lambda: total,
        ), None

    tiles = elements.reshape(-1, TILE, elements.shape[1]), owners.reshape(-1, TILE)
    width = jax.eval_shape(lambda: network(tiles[0][0])).shape[1]
    # Computing a tile again for its gradient is faster than fetching its activations from memory.
    return jax.lax.scan(jax.checkpoint(add, prevent_cse=False), jnp.zeros((rows, width)), tiles)[0]


def sum_by_set(sets: Sets, values: Array) -> Array:
    """Column sums of `values`, one row an element, over each set."""
    filled = sets.sizes > 0
    sums = np.zeros((len(sets), values.shape[1]))
    sums[filled] = np.add.reduceat(values[: sets.offsets[-1]], sets.offsets[:-1][filled], dtype=float)
    return sums
