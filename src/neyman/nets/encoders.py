"""What an encoder is, and how the parts of an observation become one row of features."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import equinox as eqx
import numpy as np

from neyman.data import Array, Block, Blocks, Table
from neyman.scaling import Features
from neyman.schema import Part, Schema


class Reader(Protocol):
    """The half of an encoder that runs in NumPy: it scales a block and lays it out in fixed shapes."""

    def pack(self, block: Any, steps: int) -> Any:
        """Split the rows into `steps` equal batches: arrays with `steps` as their first axis."""


class Encoder(Protocol):
    def build(self, sample: Any, part: Part, rng: np.random.Generator) -> tuple[Reader, Any]:
        """A reader, and a module with a `width` that maps one packed batch to (rows, width) features."""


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
        values = self.features(block) - self.mean
        values = values if self.whiten is None else values @ self.whiten
        return values.reshape(steps, -1, values.shape[1])


class Trunk(eqx.Module):
    """The features of every part, side by side. A table without an encoder is its own features."""

    modules: dict[str, Any]

    def __call__(self, packed: dict[str, Any]) -> Any:
        parts = [packed[key] if m is None else m(packed[key]) for key, m in sorted(self.modules.items())]
        return parts[0].__array_namespace__().concatenate(parts, axis=1)


def build_encoders(
    sample: Blocks, schema: Schema, encoder: Any, periodic: Any, rng: np.random.Generator
) -> tuple[dict[str, Reader], Trunk, Array]:
    """Readers, the trunk, and the sample's features as far as they are known before training."""
    readers: dict[str, Reader] = {}
    modules, known = {}, []
    periods = _periods(periodic, schema)
    for key, part in sorted(schema.parts.items()):
        chosen = _choose(encoder, key, sample[key], schema)
        if chosen is None:
            readers[key], modules[key] = TableReader.of(sample[key], part, periods.get(key, {})), None  # type: ignore[arg-type]
            known.append(readers[key].pack(sample[key], 1)[0])
        else:
            readers[key], modules[key] = chosen.build(sample[key], part, rng)
            known.append(np.zeros((len(sample[key]), modules[key].width), dtype=np.float32))
    return readers, Trunk(modules), np.concatenate(known, axis=1)


def _choose(encoder: Any, key: str, block: Block, schema: Schema) -> Encoder | None:
    if isinstance(block, Table):
        return None
    raise ValueError("Ragged sets and cells need an encoder.")


def _periods(periodic: Any, schema: Schema) -> dict[str, dict[int, float]]:
    """`periodic` lists columns that are angles in radians, or maps columns to their periods."""
    if periodic is None:
        return {}
    if not isinstance(periodic, Mapping):
        periodic = dict.fromkeys([periodic] if isinstance(periodic, str | int) else periodic, 2 * np.pi)
    periods: dict[str, dict[int, float]] = {}
    for (key, column), period in zip(schema.locate(list(periodic)), periodic.values(), strict=True):
        if not np.isscalar(period) or not 0 < period < np.inf:  # type: ignore[operator]
            raise ValueError(f"A period is one positive number, such as 360 for degrees; got {period}.")
        periods.setdefault(key, {})[column] = period  # type: ignore[assignment]
    return periods
