"""The input check: one pass from what a user gives to rows that every later step can rely on.

x is converted to blocks (`inputs.py`), joined by its known conditions, and brought to the columns of a schema
(`schema.py`). Of pairs, the rows that cannot be used are then dropped and counted, and
`screening.py` looks for related rows and suspect columns.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from neyman.data.auxiliary import beside, drawn, with_constraints
from neyman.data.blocks import GIVEN, SOLE, Blocks
from neyman.data.inputs import as_observations, as_row, as_table, as_theta, as_weights, check_lengths, is_flat
from neyman.data.observations import Observations
from neyman.data.pairs import Conditions, Dropped, Pairs
from neyman.data.schema import Part, Schema
from neyman.data.space import MAX_PARAMETERS, Space
from neyman.numerics import Array
from neyman.numerics.arrays import in_place


def read_x(x: Any, given: Any = None, schema: Schema | None = None, auxiliary: Any = None) -> Observations:
    """Observations in the columns of `schema`, or else in their own."""
    x = _conformed(x, given, schema)[0]
    return x if auxiliary is None else beside(x, auxiliary, schema)


def as_pairs(
    theta: Any,
    x: Any,
    *,
    weights: Any = None,
    given: Any = None,
    groups: Array | None = None,
    space: Space | None = None,
    schema: Schema | None = None,
    auxiliary: Any = None,
    signed: bool = False,
) -> Pairs:
    """The usable pairs. `given` names columns of x, or holds values; `schema` is that of a fitted model."""
    if theta is None or x is None:
        raise ValueError("Give both theta and x, or else a simulator and a space.")
    theta, names = as_theta(theta, space.names if space else None)
    if len(names) > MAX_PARAMETERS:
        raise ValueError(
            f"theta has {len(names):,} columns; the limit is {MAX_PARAMETERS}. It comes before x."
        )
    x, schema, conditions = _conformed(x, given, schema, new_conditions=True)
    check_lengths(theta=theta, x=x, **({} if groups is None else {"groups": groups}))
    weights, theta = as_weights(weights, len(theta), signed), space.wrapped(theta) if space else theta
    if (measured := drawn(space, theta) if auxiliary is None else auxiliary) is not None:
        schema = with_constraints(schema, space)
        x = beside(x, measured, schema)

    known = np.isfinite(theta).all(axis=1)
    usable = np.concatenate([schema.usable(blocks) for blocks in x.chunks()])
    tests = {
        "with NaN or infinity in theta": known,
        "with NaN or infinity in x": usable,
        "with a zero, NaN or infinite weight": (weights != 0) & np.isfinite(weights),
        "outside the space": space.contains(theta) if space else known,
    }
    keep, reasons = np.ones(len(theta), dtype=bool), {}
    for reason, passed in tests.items():
        if lost := int((keep & ~passed).sum()):
            reasons[reason] = lost
        keep &= passed
    depends = [n for n, column in zip(names, theta[known].T, strict=True) if _varies(usable[known], column)]
    pairs = Pairs(
        theta, names, x, weights, schema, conditions, Dropped(reasons, tuple(depends)), groups, space
    )
    return pairs if keep.all() else pairs[keep]


def row_by_row(
    answer: Callable[[Array, Blocks], Array], schema: Schema, theta: Array, x: Any, given: Any
) -> Array:
    """`answer` for each pair, with NaN for rows that cannot be used. One θ, or one x, serves every row."""
    x = read_x(x, given, schema)
    x = x[np.zeros(len(theta), dtype=int)] if len(x) == 1 else x
    theta = np.broadcast_to(theta, (len(x), theta.shape[1])) if len(theta) == 1 else theta
    check_lengths(theta=theta, x=x)
    results, start = [], 0
    for usable, blocks in schema.usable_chunks(x):
        rows, start = theta[start : start + len(usable)][usable], start + len(usable)
        results.append(in_place(answer(rows, blocks), usable))
    return np.concatenate(results)


def schema_of(x: Any, given: Any = None) -> Schema:
    """For observations that come with no simulations to compare them to."""
    return _conformed(x, given, None)[1]


def _conformed(
    x: Any, given: Any, schema: Schema | None, new_conditions: bool = False
) -> tuple[Observations, Schema, Conditions]:
    """With `new_conditions`, `given` may name columns, and add a part that `schema` lacks."""
    apart = schema.parts.get(GIVEN) if schema else None
    by_name = names_columns(given) and not apart and (new_conditions or schema is not None)
    x = as_observations(_oriented(x, schema))
    if given is not None and not by_name:
        values = Observations.of({GIVEN: as_table(_as_part(given, apart), "given")})
        values = values[np.zeros(len(x), dtype=int)] if len(values) == 1 else values
        check_lengths(x=x, given=values)
        x = x.beside(values)
    if schema is None:
        schema = Schema.of(x)
    elif new_conditions and given is not None:
        own = Schema.of(x)
        holders = [key for key, _ in own.locate(given)] if by_name else [GIVEN]
        schema = Schema(schema.parts | {key: own.parts[key] for key in holders if key not in schema.parts})
    schema.conform(x[:1].load())  # the rest is loaded later, and a mismatch should show now
    conditions = schema.locate(given) if by_name and new_conditions else ()
    if GIVEN in schema.parts:
        conditions += tuple((GIVEN, i) for i in range(len(schema.parts[GIVEN].columns)))
    return x.map(schema.conform), schema, conditions


def _oriented(x: Any, schema: Schema | None) -> Any:
    """Some shapes can be read in two ways, and the schema settles which."""
    if schema is None:
        return x
    if isinstance(x, Mapping) and SOLE not in schema.parts:
        return {key: as_row(x[key], getattr(schema.parts.get(key), "names", None)) for key in x}
    return _as_part(x, schema.parts.get(SOLE))


def _as_part(data: Any, part: Part | None) -> Any:
    if part and part.form == "Table":
        data = as_row(data, part.names)
        one_row = is_flat(data) and len(data) == len(part.columns) > 1
        return as_table(data, "x").values.T if one_row else data
    return (
        list(data)
        if part and part.form == "Sets" and isinstance(data, np.ndarray) and data.ndim == 3
        else data
    )


def names_columns(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return len(given) <= MAX_PARAMETERS and all(isinstance(item, str | int) for item in given)
    return isinstance(given, str)


def _varies(passed: Array, column: Array) -> bool:
    """Whether the share that passed differs between fifths of `column` (χ² test at 0.1%)."""
    if passed.all() or passed.sum() < 5:
        return False
    fifths = np.array_split(passed[np.argsort(column)], 5)
    rate = passed.mean()
    return sum(len(f) * (f.mean() - rate) ** 2 for f in fifths) / (rate * (1 - rate)) > 18.47
