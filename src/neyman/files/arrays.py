"""Arrays and records as columns: what NumPy's formats, HDF5 and FITS share."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neyman.files.sources import Choose, Raw

CELLS = 1 << 21  # values read at a time
MASK = ".mask"  # astropy stores the mask of a column z as a column z.mask of booleans

Decode = Callable[[str, Any], Any]  # (an array's name, some rows as stored) -> their values, masked if null


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive rows. No rows give one empty slice."""
    return (slice(start, min(start + step, length)) for start in range(0, max(length, 1), step))


def rows_at_a_time(width: int) -> int:
    return max(1, CELLS // max(width, 8))


def read_arrays(
    arrays: Mapping[str, Any], path: Path, choose: Choose, decode: Decode = lambda key, rows: rows
) -> Iterator[Raw]:
    """Columns from arrays that can be sliced by row: a record gives its fields, and (n, k) gives k."""
    places, masks = [], set()  # a place is (column name, array, field, position in the row)
    for key, array in arrays.items():
        for field in (array.dtype.names or [None]) if array.ndim else []:
            name, kind = (field, array.dtype[field]) if field else (key, array.dtype)
            if name.endswith(MASK) and name.removesuffix(MASK) in (array.dtype.names or arrays):
                first = decode(key, array[:1])
                if (first[field] if field else first).dtype == bool:
                    masks.add((key, field))
                    continue
            shape = array.shape[1:] + kind.shape
            count = np.prod(shape, dtype=int)
            places += [(f"{name}{i}" if shape else name, key, field, i) for i in range(count)]
    chosen = {name: places[position][1:] for name, position in choose([place[0] for place in places]).items()}
    lengths = {key: len(arrays[key]) for key, _, _ in chosen.values()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{key} has {length:,}" for key, length in lengths.items())
        raise ValueError(f"The arrays in {path} differ in their rows: {sizes}. Choose columns of one length.")
    needed = [*lengths, *(key + MASK for key in lengths if (key + MASK, None) in masks)]
    for rows in slices(max(lengths.values()), rows_at_a_time(sum(place[1] in lengths for place in places))):
        parts = {key: decode(key, arrays[key][rows]) for key in needed}
        columns = {}
        for name, (key, field, position) in chosen.items():
            column = _column(parts, (key, field), position)
            mask = (key, field + MASK) if field else (key + MASK, None)
            if mask in masks:
                column = np.ma.masked_where(_column(parts, mask, position), column)
            native = np.float32 if column.dtype == np.float16 else column.dtype.newbyteorder("=")
            columns[name] = pa.array(np.array(column, dtype=native), mask=np.ma.getmaskarray(column))
        yield Raw(columns)


def _column(parts: Mapping[str, Any], source: tuple[str, str | None], position: int) -> Any:
    key, field = source
    part = parts[key][field] if field else parts[key]
    return part[:, *np.unravel_index(position, part.shape[1:])] if part.ndim > 1 else part
