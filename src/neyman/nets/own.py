"""A user's Equinox module as the encoder. Its arguments say what it is given.

``module(row)`` maps one row of a table, or one element of a set, to features; a set's are summed.
``module(elements, mask)`` maps one set, padded to (m, k), to features.
``module(elements, owners, rows)`` maps a batch, end to end, to (rows, width). Padding has the owner `rows`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from neyman.data import Block, Sets, Table
from neyman.data.glossary import parameters_of
from neyman.data.scaling import Scale
from neyman.data.schema import Part
from neyman.nets.ragged import pack_elements, pooled, power_of_two
from neyman.nets.sets import some_elements
from neyman.numerics import Array


@dataclass(frozen=True, eq=False)
class OwnModule:
    module: Any
    forms: ClassVar[tuple[str, ...]] = ("Table", "Sets", "Cells")

    def build(self, sample: Block, part: Part, rng: np.random.Generator) -> tuple[OwnReader, Adapter]:
        parameters = parameters_of(self.module).values() if callable(self.module) else ()
        count = sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)
        layouts = ("rows",) if isinstance(sample, Table) else ("elements", "padded", "packed")
        name = type(self.module).__name__
        if not 1 <= count <= len(layouts):
            raise ValueError(
                f"{name} takes {count} arguments. Make it take (row) for a table; or (element), "
                "(elements, mask) or (elements, owners, rows) for sets."
            )
        if isinstance(sample, Sets):
            values, usual, largest = some_elements(sample), sample.sizes.mean(), sample.sizes.max()
        elif part.may_miss.any():
            raise ValueError(
                f"The table has gaps, which {name} would get as NaN. Fill them, or use no encoder."
            )
        else:
            values, usual, largest = sample.values, 1, 1
        reader = OwnReader(layouts[count - 1], Scale.of(values, warp=False), float(usual), int(largest))
        batch = jax.tree.map(lambda array: array[0], reader.pack(sample[:2], 1))
        try:
            shape = eqx.filter_eval_shape(Adapter(self.module, reader.layout, 0), batch).shape
        except (TypeError, ValueError, IndexError) as error:
            raise ValueError(
                f"{name} failed on {values.shape[1]} columns ({error}). Make it map them to a vector."
            ) from error
        if len(shape) != 2 or shape[0] != 2:
            raise ValueError(f"{name} gave shape {shape} for 2 observations. Make it give a vector for each.")
        return reader, Adapter(self.module, reader.layout, shape[1])


@dataclass(frozen=True, eq=False)
class OwnReader:
    """Each column is standardised, and nothing else is done to it."""

    layout: str
    scale: Scale
    usual_size: float
    largest_size: int

    def known(self, block: Block) -> Array:
        return np.empty((len(block), 0), np.float32)

    def pack(self, block: Any, steps: int) -> Any:
        values, rows = self.scale(block.values).astype(np.float32), len(block) // steps
        if self.layout == "rows":
            return values.reshape(steps, rows, -1)
        if self.layout == "padded":
            room = power_of_two(max(self.largest_size, block.sizes.max()))
            mask = np.arange(room) < block.sizes.reshape(steps, rows, 1)
            padded = np.zeros((*mask.shape, values.shape[1]), np.float32)
            padded[mask] = values
            return padded, mask
        shares = np.full((steps, rows, 1), 1 / self.usual_size, np.float32)
        return *pack_elements(block, values, steps, self.usual_size), shares


class Adapter(eqx.Module):
    module: Any
    layout: str = eqx.field(static=True)
    width: int = eqx.field(static=True)

    def __call__(self, packed: Any) -> Any:
        if self.layout == "rows":
            return jax.vmap(self.module)(packed)
        if self.layout == "padded":
            return jax.vmap(self.module)(*packed)
        elements, owners, shares = packed
        if self.layout == "packed":
            return self.module(elements, owners, len(shares))
        return shares * pooled(jax.vmap(self.module), elements, owners, len(shares))
