"""Users' arrays, frames and sets, converted to blocks."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np

from neyman.data.blocks import (
    SOLE,
    Block,
    Cells,
    Sets,
    Table,
    default_names,
    find_columns,
    match_columns,
    offsets_of,
)
from neyman.data.observations import Observations
from neyman.numerics import Array

MAX_FEATURES = 20_000


def as_array(data: Any, what: str) -> Array:
    """Native floats from anything array-like. Masked entries become NaN."""
    if hasattr(data, "detach"):
        data = data.detach().cpu().double()
    try:
        array = np.asanyarray(data)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        single = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        return np.asarray(np.ma.filled(array.astype(np.float32 if single else float, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must hold real numbers ({error}). Text goes in a data frame.") from error


def as_block(data: Any, what: str = "x") -> Block:
    """A table, sets or cells, according to the form of `data`."""
    if isinstance(data, Table | Sets):
        return data
    if "awkward" in sys.modules and isinstance(data, sys.modules["awkward"].Array):
        return _from_awkward(data, what)
    if isinstance(data, list | tuple) and len(data) and (first := _fields(data[0])):
        return _from_columns(
            {name: [(_fields(row) or {}).get(name, np.nan) for row in data] for name in first}, what
        )
    if getattr(getattr(data, "dtype", None), "names", None):
        return _from_columns({name: data[name] for name in data.dtype.names}, what)
    frame = (
        None
        if isinstance(data, np.ndarray)
        else nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    )
    if isinstance(frame, nw.Series):
        if frame.dtype in (nw.Object, nw.List) and len(frame) and np.ndim(frame[0]):
            return _from_ragged(frame.to_list(), what)
        table = _from_columns({str(frame.name): frame}, what)
        return table if frame.name or table.labels else replace(table, names=None)
    if isinstance(frame, nw.DataFrame):
        table = _from_columns({str(name): frame.get_column(name) for name in frame.columns}, what)
        return replace(table, names=None) if frame.columns == list(range(len(frame.columns))) else table
    if _is_ragged(data):
        return _from_ragged(data, what)
    array = as_array(data, what)
    if array.ndim == 4:
        return Cells.from_dense(array)
    width = int(np.prod(array.shape[1:]))
    _check_width(width, what)
    return Table(array.reshape(-1, width), row_shape=array.shape[1:] if array.ndim > 2 else (-1,))


def as_observations(x: Any) -> Observations:
    """Observations from one block, or from a dict of them. A dict of plain columns is one table."""
    if isinstance(x, Observations):
        return x
    if not isinstance(x, Mapping):
        return Observations.of({SOLE: as_block(x)})
    if all(_is_column(part) for part in x.values()):
        return Observations.of({SOLE: _from_columns(x, "x")})
    blocks = {str(key): as_block(part, f"x[{key!r}]") for key, part in x.items()}
    check_lengths(**{f"x[{key!r}]": block for key, block in blocks.items()})
    return Observations.of(blocks)


def as_table(data: Any, what: str) -> Table:
    table = _from_columns(data, what) if isinstance(data, Mapping) else as_block(data, what)
    if not isinstance(table, Table):
        raise ValueError(f"{what} must be an (n,) or (n, d) array or a data frame, not ragged sets or cells.")
    return table


def as_row(data: Any, names: Sequence[str] | None) -> Any:
    """One row that carries names, as a table of those wanted. Anything else stays as it is.

    A pandas row is a Series, as a column is. With one column wanted, only its name tells the two apart.
    """
    if not names or isinstance(data, Mapping) or not (fields := _fields(data)):
        return data
    if len(names) == 1 and names[0].casefold() not in map(str.casefold, fields):
        return data
    labels = list(fields)
    return _from_columns(
        {labels[i]: fields[labels[i]] for i in find_columns(names, labels, "the row")}, "the row"
    )


def _fields(row: Any) -> Mapping[str, Any] | None:
    """The values of a dict, a named tuple, or a pandas Series with text for its index."""
    if hasattr(row, "_asdict"):
        return row._asdict()
    if (
        getattr(row, "ndim", None) == 1
        and getattr(getattr(row, "index", None), "inferred_type", "") == "string"
    ):
        return row.to_dict()
    return row if isinstance(row, Mapping) else None


def as_theta(theta: Any, names: Sequence[str] | None = None) -> tuple[Array, tuple[str, ...]]:
    """(n, d) parameters and their names. With `names`, the columns are those, in that order."""
    table = as_table(as_row(theta, names), "theta")
    if names is None:
        names = table.names or default_names("theta", table.values.shape[1])
    else:
        table = match_columns(table, names, len(names), "theta", one_row=is_flat(theta))
    if table.labels:
        raise ValueError(f"The parameter {next(iter(table.labels))!r} holds text. Parameters are numbers.")
    return table.values.astype(float, copy=False), tuple(names)


def as_weights(weights: Any, n: int, signed: bool = False) -> Array:
    if weights is None:
        return np.ones(n)
    weights = as_array(weights, "weights").astype(float).ravel()
    check_lengths(pairs=range(n), weights=weights)
    if (weights < 0).any() and not signed:
        raise ValueError(
            f"Negative weights are not supported here, and {(weights < 0).sum():,} were given. Only fit, "
            "calibrate, coverage and experiments take them."
        )
    if (weights < 0).any() and (total := weights[np.isfinite(weights)].sum()) <= 0:
        raise ValueError(
            f"The weights add up to {total:.4g}. Some may be negative, but their sum must be positive."
        )
    return weights


def check_level(level: float) -> float:
    if np.ndim(level) or not 0 < level < 1:
        hint = f" For {level:g}%, use {level / 100:g}." if np.ndim(level) == 0 and 1 < level < 100 else ""
        raise ValueError(f"level must be one number between 0 and 1; got {level}.{hint}")
    return float(level)


def check_lengths(**parts: Any) -> None:
    if len({len(part) for part in parts.values()}) > 1:
        lengths = " and ".join(f"{name} has {len(part):,} rows" for name, part in parts.items())
        raise ValueError(f"The lengths differ: {lengths}. Give each the same rows, in the same order.")


def is_flat(data: Any) -> bool:
    """Whether `data` is a bare list of numbers, which may be one row as well as one column."""
    if isinstance(data, list | tuple):
        return len(data) > 0 and np.ndim(data[0]) == 0 and not isinstance(data[0], Mapping)
    return getattr(data, "ndim", None) == 1 and not getattr(getattr(data, "dtype", None), "names", None)


def _check_width(width: int, what: str) -> None:
    if not 0 < width <= MAX_FEATURES:
        raise ValueError(f"{what} has {width:,} columns. Give between 1 and {MAX_FEATURES:,}.")


def _is_column(data: Any) -> bool:
    if isinstance(data, Table | Sets) or _is_ragged(data):
        return False
    return not getattr(data, "fields", None) and (data.ndim if hasattr(data, "ndim") else np.ndim(data)) <= 1


def _is_ragged(data: Any) -> bool:
    if not (isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype == object)):
        return False
    shapes = {np.shape(item) for item in data}
    return not any(len(s) in (0, 3) for s in shapes) and (len(shapes) > 1 or any(len(s) == 2 for s in shapes))


def _from_columns(columns: Mapping[Any, Any], what: str) -> Table:
    _check_width(len(columns), what)
    numbers, labels = {}, {}
    for key, column in columns.items():
        name = str(key)
        if isinstance(column, nw.Series):
            text = column.dtype in (nw.String, nw.Categorical, nw.Enum)
            if text:
                absent, column = column.is_null().to_numpy(), np.array(column.to_list(), dtype=str)
            else:
                plain = column.dtype.is_numeric() or column.dtype == nw.Boolean
                native = column.to_numpy()
                column = column.cast(nw.Float64).to_numpy() if plain and native.dtype == object else native
        else:
            column = column if hasattr(column, "detach") else np.atleast_1d(np.asanyarray(column))
            text, absent = getattr(column.dtype, "kind", "") in ("U", "S"), np.zeros(len(column), dtype=bool)
        if text:
            seen, codes = np.unique(column[~absent].astype(str), return_inverse=True)
            labels[name] = tuple(seen.tolist())
            column = np.full(len(column), np.nan)
            column[~absent] = codes
        numbers[name] = as_array(column, f"The column {name!r} of {what}")
        if numbers[name].ndim != 1:
            raise ValueError(f"The column {name!r} of {what} holds arrays. Give it as a part of a dict.")
    check_lengths(**numbers)
    return Table(np.column_stack(list(numbers.values())), tuple(numbers), labels)


def _from_ragged(sets: Sequence[Any], what: str) -> Sets:
    arrays = [as_array(item, what) for item in sets]
    filled = [array.reshape(len(array), -1) for array in arrays if array.size]
    widths = {array.shape[1] for array in filled}
    if len(widths) > 1:
        raise ValueError(f"The sets in {what} have {sorted(widths)} columns. Give every set the same ones.")
    return Sets(np.concatenate(filled or [np.empty((0, 1))]), offsets_of([len(array) for array in arrays]))


def _from_awkward(data: Any, what: str) -> Block:
    import awkward as ak

    parts = {name: data[name] for name in data.fields} or {"": data}
    first = next(iter(parts.values()))
    if len({part.ndim for part in parts.values()}) > 1:
        raise ValueError(f"{what} mixes per-event fields and lists. Give them as separate parts of a dict.")
    if first.ndim == 1 and data.fields:
        return _from_columns({name: ak.to_numpy(part) for name, part in parts.items()}, what)
    if first.ndim == 1 or (not data.fields and first.ndim != 3 and "var" not in str(data.type)):
        return as_block(ak.to_numpy(data), what)
    values = np.column_stack([as_array(ak.to_numpy(ak.flatten(part)), what) for part in parts.values()])
    sizes = ak.to_numpy(ak.fill_none(ak.num(first), 0))
    return Sets(values, offsets_of(sizes), tuple(data.fields) or None)
