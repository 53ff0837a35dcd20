"""Convolutions on ever coarser grids, where a softmax over the positions reports what is there, and where."""

import math
from itertools import pairwise, product
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from neyman.nets.layers import Dense, activate

_POSITIONS = {1: 64, 2: 6}  # along each axis of the finest grid, at most
_STRIDES = {1: (2, 4), 2: (2,)}  # to each coarser grid
_HEADS, _REPORTED = 2, 3  # softmaxes on each of those, and the numbers that each reports beside its position


class Pyramid(eqx.Module):
    filters: tuple[Dense, ...]
    reports: tuple[Dense, ...]
    layout: tuple[int, ...] = eqx.field(static=True)  # the grid, and the number of channels
    strides: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    known: int = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __init__(
        self, layout: tuple[int, ...], known: int, sizes: tuple[int, int], rng: np.random.Generator
    ) -> None:
        *grid, channels = layout
        axes, self.layout, self.known = len(grid), layout, known
        self.strides = (
            tuple(-(-size // _POSITIONS[axes]) for size in grid),
            *((s,) * axes for s in _STRIDES[axes]),
        )
        widths = pairwise([channels, sizes[0], *[sizes[1]] * len(_STRIDES[axes])])
        self.filters = tuple(
            Dense(2**axes * math.prod(stride) * before, after, rng, gain=1.5)
            for stride, (before, after) in zip(self.strides, widths, strict=True)
        )
        self.reports = tuple(
            Dense(sizes[1], _HEADS * (1 + axes + _REPORTED), rng, 0.5) for _ in _STRIDES[axes]
        )
        self.width = known + len(self.reports) * (_HEADS * (axes + _REPORTED) + sizes[1])

    def __call__(self, packed: Any) -> Any:
        features, values = [packed[:, : self.known]], packed[:, self.known :].reshape(-1, *self.layout)
        for layer, stride, report in zip(self.filters, self.strides, (None, *self.reports), strict=True):
            values = activate(_convolved(values, layer, stride))
            if report:
                features += _pooled(values, report)
        return jnp.concatenate(features, axis=1)


def _convolved(values: Any, layer: Dense, stride: tuple[int, ...]) -> Any:
    """Filters two strides wide, as one matrix product: XLA's own convolution is slow to differentiate."""
    n, axes = len(values), len(stride)
    grid = [-(-size // step) for size, step in zip(values.shape[1:], stride, strict=False)]
    spare = [
        (count + 1) * step - size for count, step, size in zip(grid, stride, values.shape[1:], strict=False)
    ]
    values = jnp.pad(values, [(0, 0), *((extra // 2, extra - extra // 2) for extra in spare), (0, 0)])
    tiles = values.reshape(
        n, *np.ravel([(count + 1, step) for count, step in zip(grid, stride, strict=True)]), -1
    )
    tiles = jnp.moveaxis(tiles, range(1, 2 * axes, 2), range(1, axes + 1)).reshape(n, *np.add(grid, 1), -1)
    corners = product(*[(slice(-1), slice(1, None))] * axes)
    return layer(jnp.concatenate([tiles[:, *corner] for corner in corners], axis=-1))


def _pooled(values: Any, report: Dense) -> list[Any]:
    """The mean over the grid; and for each head, what it finds and where, refined by what it sees there."""
    n, grid = len(values), values.shape[1:-1]
    places = np.stack(np.meshgrid(*((np.arange(m) + 0.5) / m for m in grid), indexing="ij"), -1).reshape(
        -1, len(grid)
    )
    values = values.reshape(n, len(places), -1)
    outputs = report(values).reshape(n, len(places), _HEADS, -1)
    attention, shift, found = jnp.split(outputs, [1, 1 + len(grid)], axis=-1)
    weights = jax.nn.softmax(4 * attention, axis=1)
    where = 4 * (places[:, None].astype(np.float32) - 0.5 + shift / np.float32(grid))
    return [
        values.mean(axis=1),
        (weights * jnp.concatenate([where, found], axis=-1)).sum(axis=1).reshape(n, -1),
    ]
