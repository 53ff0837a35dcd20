"""A table as the input of a network."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neyman.data import Table
from neyman.data.scaling import Features
from neyman.data.schema import Part
from neyman.numerics import Array
from neyman.numerics.threads import over_rows


@dataclass(frozen=True, eq=False)
class TableReader:
    features: Features
    mean: Array
    whiten: Array | None

    @classmethod
    def of(cls, sample: Table, part: Part, periods: Mapping[int, float]) -> TableReader:
        features = Features.of(sample, part, periods)
        values = features(sample)
        mean, whiten = values.mean(axis=0), None
        if 1 < values.shape[1] <= len(values) / 20:
            # Differences between correlated columns, such as colours, are otherwise slow to learn.
            spread, directions = np.linalg.eigh(np.cov(values.T))
            whiten = ((directions / np.sqrt(spread + 0.03)) @ directions.T).astype(np.float32)
        return cls(features, mean, whiten)

    def pack(self, block: Table, steps: int) -> Array:
        values = over_rows(lambda rows: self.features(block[rows]), len(block), len(self.mean), 1 << 18)
        values -= self.mean
        values = values if self.whiten is None else values @ self.whiten
        return values.reshape(steps, -1, values.shape[1])

    def known(self, block: Table) -> Array:
        return self.pack(block, 1)[0]
