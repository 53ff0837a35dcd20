"""The outside measurements of constrained parameters, which travel as one more part of x."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from neyman.data.axes import Constrained
from neyman.data.blocks import AUXILIARY, Table, find_columns
from neyman.data.inputs import as_row, as_table
from neyman.data.observations import Observations
from neyman.data.schema import Part, Schema
from neyman.data.space import Space
from neyman.numerics import Array


def constraints(space: Space | None) -> dict[str, Constrained]:
    return {name: a for name, a in (space.axes if space else {}).items() if isinstance(a, Constrained)}


def with_constraints(schema: Schema, space: Space | None) -> Schema:
    if not (axes := constraints(space)):
        return schema
    values = np.array([axis.value for axis in axes.values()])
    part = replace(Part.of(Table(values[None], tuple(axes))), nominal=values)
    return Schema(schema.parts | {AUXILIARY: part})


def drawn(
    space: Space | None, theta: Array, rng: np.random.Generator | None = None
) -> dict[str, Array] | None:
    """A measurement of each constrained parameter, for (n, d) true values. By default they seed the draws."""
    if space is None or not (axes := constraints(space)):
        return None
    rng = rng or np.random.default_rng(zlib.crc32(np.ascontiguousarray(theta).tobytes()))
    return {name: rng.normal(theta[:, space.names.index(name)], axis.error) for name, axis in axes.items()}


def beside(x: Observations, auxiliary: Any, schema: Schema | None) -> Observations:
    """x with these measurements, and the nominal ones for the rest. One row of either serves every row."""
    part = schema.parts.get(AUXILIARY) if schema else None
    if part is None or part.nominal is None:
        raise ValueError(
            "auxiliary= replaces the measurements of Constrained parameters, and there are none."
        )
    table = as_table(as_row(auxiliary, part.columns), "auxiliary")
    places = find_columns(table.names or part.columns, part.columns, "the constrained parameters")
    if table.values.shape[1] != len(places):
        raise ValueError(f"Give auxiliary= by name, as in {{{part.columns[0]!r}: values}}.")
    x = x[np.zeros(len(table), dtype=int)] if len(x) == 1 else x
    if len(table) not in (1, len(x)):
        raise ValueError(f"The lengths differ: x has {len(x):,} rows and auxiliary has {len(table):,}.")
    values = np.tile(part.nominal, (len(x), 1))
    values[:, places] = table.values
    return x.beside(Observations.of({AUXILIARY: Table(values, part.names)}))
