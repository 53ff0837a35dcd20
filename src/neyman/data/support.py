"""Recognising an observation that is unlike anything simulated."""

from dataclasses import dataclass

import numpy as np

from neyman.data.blocks import Blocks, Table, as_numbers
from neyman.data.observations import Observations
from neyman.data.scaling import Scale
from neyman.numerics import Array
from neyman.numerics.samples import at_most
from neyman.numerics.threads import serial_blas

_LANDMARKS = 48
_DIRECTIONS = 64


@dataclass(frozen=True, eq=False)
class Support:
    """Where the simulations lie: a range for each column, and balls around landmarks for the whole."""

    scale: Scale
    lower: Array
    upper: Array
    whiten: Array
    landmarks: Array
    reach: float
    examples: Blocks  # a few rows, on which a saved model is checked when it is loaded

    @classmethod
    @serial_blas()
    def of(cls, x: Observations) -> Support:
        chunks = x.sample(100_000).chunks()
        first = as_numbers(next(chunks))
        values = np.concatenate([first, *map(as_numbers, chunks)]) if first.shape[1] <= 200 else first
        scale = Scale.of(values[at_most(4_000, len(values))])
        scaled = np.nan_to_num(scale(values), posinf=0, neginf=0)
        # The thinner a tail, the further past the last simulation an ordinary observation can fall.
        ends = np.quantile(scaled, [0, min(10 / len(scaled), 0.2), max(1 - 10 / len(scaled), 0.8), 1], axis=0)
        slack = 0.1 * (ends[3] - ends[0])
        lower, upper = 2 * ends[0] - ends[1] - slack, 2 * ends[3] - ends[2] + slack

        some = scaled[at_most(4_000, len(scaled))]
        _, spread, directions = np.linalg.svd(some / np.sqrt(len(some)), full_matrices=False)
        whiten = directions[:_DIRECTIONS].T / np.hypot(spread[:_DIRECTIONS], 0.01)
        points = some @ whiten
        chosen, nearest = [], (points**2).sum(axis=1) + 1e30
        for _ in range(_LANDMARKS):
            chosen.append(points[nearest.argmax()])
            nearest = np.minimum(nearest, ((points - chosen[-1]) ** 2).sum(axis=1))
        landmarks = np.array(chosen)
        reach = np.quantile(_distance(scaled[:20_000] @ whiten, landmarks), 0.9995)
        return cls(scale, lower, upper, whiten, landmarks, float(2 * reach + 0.3), x.sample(8).load())

    @serial_blas()
    def unusual(self, blocks: Blocks) -> Array:
        scaled = np.nan_to_num(self.scale(as_numbers(blocks)), posinf=0, neginf=0).clip(-1e9, 1e9)
        outside = ((scaled < self.lower) | (scaled > self.upper)).any(axis=1)
        for block in blocks.values():
            if isinstance(block, Table) and block.names:
                outside |= (block.values[:, [block.names.index(n) for n in block.labels]] < 0).any(axis=1)
        return outside | (_distance(scaled @ self.whiten, self.landmarks) > self.reach)


def _distance(points: Array, landmarks: Array) -> Array:
    """From each point to its nearest landmark."""
    offsets = (landmarks**2).sum(axis=1)[:, None]
    parts = np.array_split(points, len(points) // 2_048 + 1)
    nearest = np.concatenate([(offsets - 2 * landmarks @ part.T).min(axis=0) for part in parts])
    return np.sqrt((nearest + (points**2).sum(axis=1)).clip(0))
