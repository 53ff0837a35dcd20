"""Tables out: CSV, Parquet and JSON, a frame at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from neyman.data import offsets_of
from neyman.data.atomic import atomic
from neyman.files.sources import Paths, expand


def write_table(frames: pd.DataFrame | Iterable[pd.DataFrame], path: str | Path, inputs: Paths = ()) -> int:
    """Write a table to a file, which appears only when it is whole. Returns the number of rows.

    Args:
        frames: a data frame, or a stream of them with the same columns. A column may hold lists.
        path: the file to write. Its suffix, .csv, .parquet or .json, gives the format.
        inputs: files or glob patterns that must not be replaced, even through a link.
    """
    write = _WRITERS.get(Path(path).suffix.lower())
    if write is None:
        raise ValueError(f"Cannot tell a format from the name {path}. End it in {', '.join(_WRITERS)}.")
    rows = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal rows
        names = None
        for frame in [frames] if isinstance(frames, pd.DataFrame) else frames:
            names = list(frame.columns) if names is None else names
            if list(frame.columns) != names or not frame.columns.is_unique:
                raise ValueError(f"Give every frame the same, distinct columns; got {list(frame.columns)}.")
            rows += len(frame)
            yield pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
        if names is None:
            raise ValueError(f"There is nothing to write to {path}. Give at least one frame.")

    with atomic(path, expand(inputs) if inputs else ()) as temporary:
        write(tables(), temporary)
    return rows


def _write_csv(tables: Iterator[pa.Table], path: Path) -> None:
    with path.open("wb") as file:
        for position, table in enumerate(tables):
            columns = [_for_csv(column.combine_chunks()) for column in table.columns]
            names = _for_csv(pa.array(table.column_names)).to_pylist()
            options = pyarrow.csv.WriteOptions(include_header=position == 0)
            pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _for_csv(column: pa.Array) -> pa.Array:
    if _is_number(column.type):
        return column
    text = _as_json(column, null=None) if pa.types.is_nested(column.type) else column.cast(pa.string())
    # A leading apostrophe makes a spreadsheet show text, not run it. An ID such as -12 is harmless as it is.
    formula = pc.and_not(
        pc.match_substring_regex(text, r"^([\t\r]|\s*[=+@-])"),
        pc.match_substring_regex(text, r"^[+-][\d.]+$"),
    )
    return pc.if_else(formula, _joined("'", text), text)


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    import pyarrow.parquet as pq

    # A column of nothing but empty lists has no type yet, so its rows wait for a frame that shows it.
    held = next(tables)
    while any("null" in str(kind) for kind in held.schema.types) and (more := next(tables, None)) is not None:
        held = pa.concat_tables([held, more], promote_options="permissive")
    with pq.ParquetWriter(path, held.schema) as writer:
        for table in chain([held], tables):
            writer.write_table(table.cast(held.schema))


def _write_json(tables: Iterator[pa.Table], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for position, table in enumerate(table for table in tables if len(table)):
            parts: list[pa.Array | str] = []
            for name, column in zip(table.column_names, table.columns, strict=True):
                parts += [f"{', ' if parts else '{'}{json.dumps(name)}: ", _as_json(column.combine_chunks())]
            file.write((",\n" if position else "\n") + ",\n".join(_joined(*parts, "}").to_pylist()))
        file.write("\n]\n")


def _as_json(column: pa.Array, null: str | None = "null") -> pa.Array:
    """Each value as JSON, with every digit."""
    if pa.types.is_nested(column.type):
        offsets = offsets_of(pc.list_value_length(column).fill_null(0).to_numpy())
        lists = pa.LargeListArray.from_arrays(offsets, _as_json(column.flatten()), mask=column.is_null())
        text = _joined("[", pc.binary_join(lists, ", "), "]")
    elif pa.types.is_floating(column.type):  # JSON has no infinity, but parsers round 1e999 to it
        text = pc.if_else(pc.is_nan(column), None, column.cast(pa.string()))
        text = pc.replace_substring(text, "inf", "1e999")
    elif _is_number(column.type):
        text = column.cast(pa.string())
    else:
        coded = column.cast(pa.string()).dictionary_encode()
        text = pa.array(map(json.dumps, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
    return text.fill_null(pa.scalar(null, pa.string()))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet, ".json": _write_json}
