"""The encoder for sparse 3-D cells. Its work grows with the number of hits, not with the grid."""

from dataclasses import dataclass
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from neyman.data import Cells, Observations, Table
from neyman.data.glossary import explained
from neyman.data.scaling import Scale
from neyman.data.schema import Part
from neyman.nets.layers import MLP, activate
from neyman.nets.sets import check_sizes, some_elements
from neyman.nets.table_reader import TableReader
from neyman.numerics import Array

_KNOTS = 12


@explained
@dataclass(frozen=True)
class CellNetwork:
    """An encoder for cells: soft histograms of their values and layer sums, and a network along z.

    The network sees each layer's sum, occupancy, centre, width and depth, with the sums of its neighbours,
    and its outputs are averaged over the layers.

    Args:
        sizes: the widths of that network's own layers.
    """

    sizes: tuple[int, ...] = (16, 16)
    forms: ClassVar[tuple[str, ...]] = ("Cells",)

    def build(self, sample: Cells, part: Part, rng: np.random.Generator) -> tuple[CellReader, AlongLayers]:
        """The half that scales and packs a batch, and the untrained network. A model calls this."""
        values = Spectrum.of(some_elements(sample)[:, 3])
        sums = Spectrum.of(_by_layer(sample, _layer_of(sample), sample.values[:, 3]))
        events, layers = _describe(sample, values, sums)
        flat = layers.reshape(-1, layers.shape[2])
        reader = CellReader(values, sums, TableReader.of(events, Part.of(events), {}), Scale.of(flat, False))
        phi = MLP((flat.shape[1] + 2, *check_sizes(self.sizes)), rng, last_gain=1.0)
        known = reader.events.known(events[:1]).shape[1]
        return reader, AlongLayers(phi, sample.grid[0], known, known + self.sizes[-1])


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Overlapping triangular bins for values of either sign that span decades."""

    unit: float
    knots: Array

    @classmethod
    def of(cls, values: Array) -> Spectrum:
        values = values[values != 0]
        if not len(values):
            return cls(1.0, np.arange(_KNOTS, dtype=float))
        unit = float(np.quantile(np.abs(values), 0.01))
        quantiles = np.quantile(np.arcsinh(values / unit), np.linspace(0.001, 0.999, _KNOTS))
        # Quantiles resolve the bulk, and even steps the tail.
        steps = np.linspace(quantiles[0], max(quantiles[-1], quantiles[0] + 0.1), _KNOTS)
        return cls(unit, (quantiles + steps) / 2)

    def log(self, values: Array) -> Array:
        return np.arcsinh(values / self.unit)

    def counts(self, values: Array, owners: Array, rows: int) -> Array:
        position = np.interp(self.log(values), self.knots, np.arange(_KNOTS))
        below = np.minimum(position.astype(int), _KNOTS - 2)
        bins, share = owners * _KNOTS + below, position - below
        counts = np.bincount(bins, 1 - share, rows * _KNOTS) + np.bincount(bins + 1, share, rows * _KNOTS)
        return counts.reshape(rows, _KNOTS)


@dataclass(frozen=True, eq=False)
class CellReader:
    values: Spectrum
    sums: Spectrum
    events: TableReader
    layers: Scale

    def known(self, block: Cells) -> Array:
        return self.events.known(_describe(block, self.values, self.sums)[0])

    def condense(self, block: Cells) -> Array:
        events, layers = _describe(block, self.values, self.sums)
        layers = self.layers(layers).clip(-12, 12).reshape(len(block), -1)
        return np.concatenate([self.events.known(events), layers], axis=1, dtype=np.float32)

    def pack(self, block: Cells, steps: int) -> Array:
        return self.condense(block).reshape(steps, len(block) // steps, -1)


class AlongLayers(eqx.Module):
    phi: MLP
    depth: int = eqx.field(static=True)
    known: int = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __call__(self, packed: Any) -> Any:
        layers = packed[:, self.known :].reshape(len(packed), self.depth, -1)
        sums = jnp.pad(layers[..., :1], [(0, 0), (1, 1), (0, 0)], mode="edge")
        outputs = activate(self.phi(jnp.concatenate([layers, sums[:, :-2], sums[:, 2:]], axis=2)))
        return jnp.concatenate([packed[:, : self.known], outputs.mean(axis=1)], axis=1)


def _layer_of(cells: Cells) -> Array:
    return cells.owners * cells.grid[0] + cells.values[:, 0].astype(int)


def _by_layer(cells: Cells, layer: Array, weights: Array | None) -> Array:
    return np.bincount(layer, weights, len(cells) * cells.grid[0]).reshape(len(cells), cells.grid[0])


def _describe(cells: Cells, values: Spectrum, sums: Spectrum) -> tuple[Table, Array]:
    """Numbers for each event, and (events, layers, k) numbers for each of its layers."""
    parts = [
        _describe_some(chunk["x"], values, sums) for chunk in Observations.of({"x": cells}).chunks(1 << 20)
    ]
    events, layers = map(np.concatenate, zip(*parts, strict=True))
    return Table(events), layers


def _describe_some(cells: Any, values: Spectrum, sums: Spectrum) -> tuple[Array, Array]:
    n, depth = len(cells), cells.grid[0]
    _, y, x, value = np.array(cells.values.T, dtype=float, order="C")
    layer, size = _layer_of(cells), np.abs(value)
    y, x = y - (cells.grid[1] - 1) / 2, x - (cells.grid[2] - 1) / 2
    total, count, mass = (_by_layer(cells, layer, weights) for weights in (value, value != 0, size))
    divisor = np.where(mass > 0, mass, 1)
    mean_y, mean_x, square = (_by_layer(cells, layer, size * u) / divisor for u in (y, x, x * x + y * y))
    width = np.sqrt((square - mean_y**2 - mean_x**2).clip(0))
    z = np.broadcast_to(np.arange(depth), total.shape)
    layers = np.stack([sums.log(total), np.log1p(count), mean_y, mean_x, width, z], axis=2)
    hit = value != 0
    events = [
        np.sqrt(values.counts(value[hit], cells.owners[hit], n)),
        sums.counts(total.ravel(), np.repeat(np.arange(n), depth), n),
        sums.log(total.sum(axis=1, keepdims=True)),
        total.sum(axis=1, keepdims=True),
    ]
    return np.hstack(events), layers
