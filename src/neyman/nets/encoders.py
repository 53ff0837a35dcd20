"""What an encoder is, and how the parts of an observation become one row of features."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, runtime_checkable

import equinox as eqx
import numpy as np

from neyman.data import Blocks
from neyman.data.blocks import Cells, Sets, shape_of
from neyman.data.schema import Part, Schema
from neyman.nets.cells import CellNetwork
from neyman.nets.own import OwnModule
from neyman.nets.pixels import LEAST_SIDE, ImageNetwork, SeriesNetwork
from neyman.nets.sets import ParticleFlow
from neyman.nets.table_reader import TableReader
from neyman.numerics import Array


class Reader(Protocol):
    """The half of an encoder that runs in NumPy: it scales a block and lays it out in fixed shapes.

    A reader that turns each row into a fixed number of values, at some cost, also has ``condense(block)``,
    which gives them as (n, k). Training then does that once for each row.
    """

    def pack(self, block: Any, steps: int) -> Any:
        """Split the rows into `steps` equal batches: arrays with `steps` as their first axis."""

    def known(self, block: Any) -> Array:
        """The leading features, which training does not change. A head starts from a regression on them."""


@runtime_checkable
class Encoder(Protocol):
    forms: ClassVar[tuple[str, ...]]  # of the parts that it can read

    def build(self, sample: Any, part: Part, rng: np.random.Generator) -> tuple[Reader, Any]:
        """A reader, and a module with a `width` that maps one packed batch to (rows, width) features."""


_LEAST_PIXELS = 49


def suitable(block: Any) -> list[Any]:
    """The encoders that this form of x calls for, the default first. None reads a table column by column."""
    if isinstance(block, Sets) and not isinstance(block, Cells):
        return [ParticleFlow()]
    shape = shape_of(block)
    if isinstance(block, Cells):
        ends, filled = sorted(shape[::2]), block.sizes.mean() > np.prod(shape) / 2
        image = filled and ends[0] <= 2 * LEAST_SIDE and min(shape[1], ends[1]) >= LEAST_SIDE
        return [CellNetwork(), ImageNetwork()][: 1 + image]
    if block.labels or np.prod(shape) < _LEAST_PIXELS or len(shape) > 2:
        return [None]
    if len(shape) == 1 or min(shape) < LEAST_SIDE:
        return [None, SeriesNetwork()]
    return [ImageNetwork(), SeriesNetwork()][: 1 + (max(shape) > 3 * min(shape))]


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
    modules: dict[str, Any] = {}
    known = []
    periods = periods_of(periodic, schema)
    choices = encoders_for(encoder, schema, sample)
    for key, part in sorted(schema.parts.items()):
        block: Any = sample[key]
        if (chosen := choices[key]) is None:
            readers[key], modules[key] = TableReader.of(block, part, periods.get(key, {})), None
        elif key in periods:
            raise ValueError(f"periodic= does not reach the encoder of {key!r}. Give it the sine and cosine.")
        else:
            readers[key], modules[key] = chosen.build(block, part, rng)
        fixed = readers[key].known(block)
        learned = 0 if chosen is None else modules[key].width - fixed.shape[1]
        known.append(np.pad(fixed, [(0, 0), (0, learned)]))
    return readers, Trunk(modules), np.concatenate(known, axis=1)


def encoders_for(encoder: Any, schema: Schema, sample: Blocks) -> dict[str, Encoder | None]:
    """The encoder of each part. A single one serves every part that is no table, or else the sole part."""
    forms = {key: part.form for key, part in schema.parts.items()}
    if not isinstance(encoder, Mapping):
        ragged = [key for key, form in forms.items() if form != "Table"]
        ragged = ragged or [key for key in forms if suitable(sample[key]) != [None]]
        if encoder is not None and not ragged and len(forms) > 1:
            raise ValueError(
                f"x has the tables {list(forms)}. Say which one to encode: encoder={{name: ...}}."
            )
        encoder = dict.fromkeys(ragged or forms, encoder)
    if unknown := [key for key in encoder if key not in forms]:
        raise ValueError(f"encoder names {unknown[0]!r}, but the parts of x are {list(forms)}. Use those.")
    return {
        key: _resolve(encoder.get(key), key, form) or suitable(sample[key])[0] for key, form in forms.items()
    }


def _resolve(encoder: Any, key: str, form: str) -> Encoder | None:
    if encoder is None:
        return None
    if isinstance(encoder, eqx.Module):
        return OwnModule(encoder)
    if isinstance(encoder, type) or not isinstance(encoder, Encoder):
        raise ValueError(
            f"{encoder!r} is not an encoder. Give ParticleFlow(), EnergyFlow(), CellNetwork(), "
            "SeriesNetwork(), ImageNetwork() or an Equinox module, or a dict of these by part."
        )
    if form not in encoder.forms:
        raise ValueError(
            f"{type(encoder).__name__} reads {' or '.join(encoder.forms)}, but {key!r} is {form}. "
            "Leave encoder= out, or give it as a dict by part."
        )
    return encoder


def periods_of(periodic: Any, schema: Schema) -> dict[str, dict[int, float]]:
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
