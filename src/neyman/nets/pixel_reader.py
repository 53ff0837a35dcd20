"""Pixels brought to order one, and the measurements of them that need no training.

Principal components follow smooth changes of the whole. Matched filters at several scales find the strongest
feature, wherever it lies. The power at each scale describes noise and texture.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import fft

from neyman.data import Cells, Table
from neyman.data.schema import Part
from neyman.nets.table_reader import TableReader
from neyman.numerics import Array
from neyman.numerics.samples import at_most
from neyman.numerics.threads import over_rows

_MOST_COMPONENTS = 24
_SOFT_LIMIT = 12.0  # standard deviations, past which a pixel grows as a logarithm


@dataclass(frozen=True, eq=False)
class PixelReader:
    shape: tuple[int, ...]  # of a row as it comes
    channels_first: bool
    typical: Array  # each pixel's median, with the channels last
    unit: Array  # of each channel
    marks_gaps: bool  # whether a further channel for each says where it has no finite value
    components: Array  # (pixels, f)
    measured: TableReader

    @classmethod
    def of(
        cls, sample: Any, shape: tuple[int, ...], first: bool, part: Part, rng: np.random.Generator
    ) -> PixelReader:
        pixels = _pixels(sample, shape, first)[at_most(1_000, len(sample))].astype(float)
        finite, grid = np.isfinite(pixels), tuple(range(pixels.ndim - 1))
        typical = np.ma.median(np.ma.masked_invalid(pixels), axis=0).filled(0)
        offsets = np.where(finite, np.abs(pixels - typical), 0)
        unit = np.sqrt(np.mean(np.minimum(offsets, np.quantile(offsets, 0.9999, axis=grid)) ** 2, axis=grid))
        gaps, later = bool(part.may_miss.any() or part.may_be_infinite.any()), np.empty(0)
        reader = cls(shape, first, typical, np.where(unit > 0, unit, 1), gaps, later, later)  # type: ignore[arg-type]
        scaled = reader._scaled(sample)
        reader = replace(reader, components=_above_noise(scaled, rng))
        measured = Table(over_rows(lambda rows: reader._measure(scaled[rows]), len(scaled), scaled.shape[1]))
        return replace(reader, measured=TableReader.of(measured, Part.of(measured), {}))

    @property
    def layout(self) -> tuple[int, ...]:
        return *self.typical.shape[:-1], self.typical.shape[-1] * (1 + self.marks_gaps)

    def known(self, block: Any) -> Array:
        return self.condense(block)[:, : len(self.measured.mean)]

    def condense(self, block: Any) -> Array:
        def some(rows: Array) -> Array:
            scaled = self._scaled(block[rows])
            return np.hstack([self.measured.known(Table(self._measure(scaled))), scaled])

        return over_rows(some, len(block), self.typical.size)

    def pack(self, block: Any, steps: int) -> Array:
        return self.condense(block).reshape(steps, len(block) // steps, -1)

    def _scaled(self, block: Any) -> Array:
        values = ((_pixels(block, self.shape, self.channels_first) - self.typical) / self.unit).astype(
            np.float32
        )
        gaps = ~np.isfinite(values)
        values[gaps] = 0
        far = np.abs(values) > _SOFT_LIMIT
        values[far] = np.sign(values[far]) * _SOFT_LIMIT * (1 + np.log(np.abs(values[far]) / _SOFT_LIMIT))
        return (np.concatenate([values, gaps], axis=-1) if self.marks_gaps else values).reshape(
            len(block), -1
        )

    def _measure(self, scaled: Array) -> Array:
        pixels = scaled.reshape(-1, *self.layout)[..., : len(self.unit)]
        return np.hstack([scaled @ self.components, *_by_scale(np.moveaxis(pixels, -1, 1))])


def _pixels(block: Any, shape: tuple[int, ...], channels_first: bool) -> Array:
    values = block.values
    if isinstance(block, Cells):
        values = np.zeros((len(block), *block.grid), block.values.dtype)
        values[block.owners, *block.values[:, :3].T.astype(int)] = block.values[:, 3]
    values = values.reshape(-1, *shape)
    return np.moveaxis(values, 1, -1) if channels_first else values


def _above_noise(values: Array, rng: np.random.Generator) -> Array:
    """The principal axes that noise alone would not give."""
    from sklearn.utils.extmath import randomized_svd

    count, seed = min(2 * _MOST_COMPONENTS, *values.shape), int(rng.integers(2**31))
    _, sizes, axes = randomized_svd(values - values.mean(axis=0), count, n_iter=3, random_state=seed)
    return axes[: np.clip((sizes > 1.1 * sizes[-1]).sum(), 1, _MOST_COMPONENTS)].T.copy()


def _by_scale(pixels: Array) -> list[Array]:
    """From (n, channels, *grid): where the strongest feature is, its height at each scale, and the powers."""
    n, grid = len(pixels), pixels.shape[2:]
    waves = fft.dctn(pixels, axes=(axes := range(2, pixels.ndim)), norm="ortho")
    index = np.indices(grid, dtype=np.float32)
    square = sum((np.pi * k / size) ** 2 for k, size in zip(index, grid, strict=True))
    widths = 2.0 ** np.arange(max(int(np.log2(min(grid) / 8)), 1) + 1)  # pixels
    filters = np.array([np.exp(-square * width**2 / 2) for width in widths], np.float32)
    unit = filters / np.sqrt(np.mean(filters.reshape(len(widths), -1) ** 2, axis=1)).reshape(
        -1, *[1] * len(grid)
    )
    smooth = np.stack([fft.idctn(waves * one, axes=axes, norm="ortho") for one in unit], axis=1)
    smooth, places = smooth.reshape(*smooth.shape[:3], -1), index.reshape(len(grid), -1).T
    evidence = np.square(smooth).sum(axis=2) / 2
    weights = _softmax(evidence.reshape(n, -1)).reshape(evidence.shape).sum(axis=1)
    heights = smooth.reshape(n, -1, len(places)) @ weights[..., None]
    power = np.square(waves).reshape(n, -1, len(places))
    bands = -np.diff([np.ones(grid, np.float32), *filters], axis=0, append=0).reshape(len(widths) + 1, -1)
    found = [weights @ places, heights[..., 0], np.log(power @ bands.T + 1e-3).reshape(n, -1)]
    found.append(_summit(evidence.reshape(n, len(widths), *grid)))
    if len(grid) == 1:  # the strongest tone, which no short filter can time well
        tones = np.abs(fft.rfft(pixels, 4 * grid[0])) ** 2
        tones = tones.sum(axis=1) / grid[0]
        found += [
            _softmax(tones) @ np.arange(tones.shape[1])[:, None],
            np.sqrt(tones.max(axis=1, keepdims=True)),
        ]
    return found


def _summit(evidence: Array) -> Array:
    """(n, axes) the place of the highest of (n, scales, *grid) values, to a fraction of a pixel."""
    n, *shape = evidence.shape
    top, places = np.array(np.unravel_index(evidence.reshape(n, -1).argmax(axis=1), shape)), []
    for axis in range(1, len(shape)):
        three = np.repeat(top[:, None], 3, axis=1)
        three[axis] = top[axis].clip(1, shape[axis] - 2) + np.arange(-1, 2)[:, None]
        before, here, after = np.log(evidence[np.arange(n), *three.clip(0)] + 1e-3)
        places.append(
            three[axis, 1] + ((after - before) / (4 * here - 2 * (before + after)).clip(1e-3)).clip(-1, 1)
        )
    return np.column_stack(places)


def _softmax(logits: Array) -> Array:
    weights = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -40))
    return weights / weights.sum(axis=1, keepdims=True)
