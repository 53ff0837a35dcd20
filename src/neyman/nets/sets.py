"""Encoders for ragged sets: a network Φ on each element, summed over the set."""

from dataclasses import dataclass
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from neyman.data import Sets, Table, find_columns
from neyman.data.glossary import explained
from neyman.data.scaling import Features
from neyman.data.schema import Part
from neyman.nets.layers import MLP, activate
from neyman.nets.ragged import pack_elements, pooled, sum_by_set
from neyman.nets.table_reader import TableReader
from neyman.numerics import Array

_MOST_CODES = 32  # a column of whole numbers with no more values than this is also read as categories
_ID_NAMES = ("pid", "pdgid")


@explained
@dataclass(frozen=True)
class ParticleFlow:
    """An encoder for sets: Σᵢ Φ(elementᵢ), for columns in any units, beside the set's size.

    The first column that is never negative, such as pT, is an amount: it weights half of Φ's outputs, and its
    sum and mean are features too. With no such column, the sums and means of all are.

    Args:
        sizes: the widths of the layers of Φ.
        pid: False leaves out the column named pid or pdgId.
        columns: names or positions of the columns to read; by default all.
    """

    sizes: tuple[int, ...] = (32, 32)
    pid: bool = True
    columns: tuple[str | int, ...] | None = None
    forms: ClassVar[tuple[str, ...]] = ("Sets", "Cells")

    def build(self, sample: Sets, part: Part, rng: np.random.Generator) -> tuple[SetReader, Flow]:
        """The half that scales and packs a batch, and the untrained network. A model calls this."""
        columns = find_columns(self.columns or part.columns, part.columns, "the sets")
        if not self.pid:
            if not (ids := [i for i, name in enumerate(part.columns) if name.casefold() in _ID_NAMES]):
                raise ValueError(
                    f"pid=False, but none of the columns {part.columns} is named pid or pdgId. "
                    "Choose the ones to read with columns=."
                )
            columns = [i for i in columns if i not in ids]
        if not columns:
            raise ValueError("Without pid, no column is left to read. Choose more with columns=.")
        values = some_elements(sample)
        codes = {str(i): seen for i in columns if len(seen := _codes(values[:, i]))}
        amounts = [i for i in columns if str(i) not in codes and values[:, i].min() >= 0 < values[:, i].max()]
        return _build(sample, columns, codes, amounts[0] if amounts else None, True, self.sizes, rng)


@explained
@dataclass(frozen=True)
class EnergyFlow:
    """An encoder for sets: Σᵢ energyᵢ Φ(anglesᵢ), beside Σᵢ energyᵢ. It is infrared and collinear safe.

    Args:
        sizes: the widths of the layers of Φ.
        energy: the name or position of the column of energies, which are never negative.
        angles: the names or positions of the columns that Φ reads.
    """

    sizes: tuple[int, ...] = (32, 32)
    energy: str | int = 0
    angles: tuple[str | int, ...] = (1, 2)
    forms: ClassVar[tuple[str, ...]] = ("Sets", "Cells")

    def build(self, sample: Sets, part: Part, rng: np.random.Generator) -> tuple[SetReader, Flow]:
        """The half that scales and packs a batch, and the untrained network. A model calls this."""
        energy, *angles = find_columns([self.energy, *self.angles], part.columns, "the sets")
        values = some_elements(sample)[:, energy]
        if energy in angles or not angles or not values.min() >= 0 < values.max():
            raise ValueError(
                "EnergyFlow needs an energy that is never negative, and other columns as angles; it took "
                f"{part.columns[energy]!r} and {[part.columns[i] for i in angles]}. "
                "Name them with energy= and angles=."
            )
        return _build(sample, angles, {}, energy, False, self.sizes, rng)


@dataclass(frozen=True, eq=False)
class Elements:
    """Which columns Φ sees, and what multiplies its outputs."""

    columns: Array
    features: Features
    codes: dict[str, Array]  # the categories, by column position
    amount: int | None  # the column that weights a sum, such as pT
    unit: float  # its mean
    counted: bool  # whether elements also count equally, which is not infrared and collinear safe

    @property
    def weightings(self) -> int:
        return self.counted + (self.amount is not None)

    def __call__(self, values: Array) -> Array:
        """The weights, and then the inputs of Φ."""
        values = np.asfortranarray(values)  # NumPy is slow along a short axis
        weights = [np.ones(len(values))] * self.counted
        weights += [] if self.amount is None else [values[:, self.amount] / self.unit]
        categories = [values[:, int(i)] == code for i, seen in self.codes.items() for code in seen]
        inputs = self.features(Table(values[:, self.columns]))
        return np.array([*weights, *inputs.T, *categories], dtype=np.float32).T

    def totals(self, sets: Sets) -> Table:
        """Few, since each one that says nothing helps a network to memorise its training sets."""
        sums = sum_by_set(sets, sets.values[:, self.columns if self.amount is None else [self.amount]])
        sizes = sets.sizes[:, None]
        return Table(np.hstack([sizes, sums, sums / sizes.clip(1)]) if self.counted else sums)


@dataclass(frozen=True, eq=False)
class SetReader:
    elements: Elements
    totals: TableReader
    usual_size: float

    def known(self, block: Sets) -> Array:
        return self.totals.known(self.elements.totals(block))

    def pack(self, block: Sets, steps: int) -> tuple[Array, Array, Array]:
        elements, owners = pack_elements(block, self.elements(block.values), steps, self.usual_size)
        elements[..., : self.elements.weightings] /= self.usual_size  # sums of order one
        return self.totals.pack(self.elements.totals(block), steps), elements, owners


class Flow(eqx.Module):
    """The totals, and then the sums of Φ. Its outputs take the weightings in turn."""

    phi: MLP
    weightings: int = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __call__(self, packed: Any) -> Any:
        totals, elements, owners = packed
        sums = pooled(self._weighted, elements, owners, len(totals))
        # A sum has no bound, and one outlying set would overflow the head.
        return jnp.concatenate([totals, jnp.arcsinh(sums)], axis=1)

    def _weighted(self, tile: Any) -> Any:
        outputs = activate(self.phi(tile[:, self.weightings :]), relu=True)
        first = np.arange(outputs.shape[1]) % self.weightings == 0
        return outputs * jnp.where(first, tile[:, :1], tile[:, self.weightings - 1 : self.weightings])


def some_elements(sample: Sets) -> Array:
    """Enough elements to learn their scales from."""
    if not len(sample.values):
        raise ValueError("Every set is empty, so there is nothing to learn from. Leave this part out of x.")
    count = min(len(sample.values), 50_000)
    return sample.values[np.random.default_rng(0).choice(len(sample.values), count, replace=False)]


def check_sizes(sizes: Any) -> tuple[int, ...]:
    if np.ndim(sizes) != 1 or not len(sizes) or min(sizes) < 1:
        raise ValueError(f"sizes lists the widths of one or more layers, such as (64, 64); got {sizes}.")
    return tuple(sizes)


def _codes(column: Array) -> Array:
    seen = np.unique(column)
    return seen if 1 < len(seen) <= _MOST_CODES and (seen % 1 == 0).all() else seen[:0]


def _build(
    sample: Sets,
    columns: list[int],
    codes: dict[str, Array],
    amount: int | None,
    counted: bool,
    sizes: tuple[int, ...],
    rng: np.random.Generator,
) -> tuple[SetReader, Flow]:
    values = some_elements(sample)
    inputs = Table(values[:, columns])
    unit = 1.0 if amount is None else float(values[:, amount].mean(dtype=float))
    elements = Elements(
        np.array(columns), Features.of(inputs, Part.of(inputs), {}), codes, amount, unit, counted
    )
    totals = elements.totals(sample)
    reader = SetReader(elements, TableReader.of(totals, Part.of(totals), {}), float(sample.sizes.mean()))
    phi = MLP(
        (elements(values[:1]).shape[1] - elements.weightings, *check_sizes(sizes)),
        rng,
        relu=True,
        last_gain=1.0,
    )
    return reader, Flow(phi, elements.weightings, reader.known(sample[:1]).shape[1] + sizes[-1])
