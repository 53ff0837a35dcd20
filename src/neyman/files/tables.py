"""One reader for tables in every format."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from neyman.data import find_columns
from neyman.files import binary, delimited, fits, hdf5, sheets
from neyman.files.arguments import same_arguments_as
from neyman.files.sources import Choose, Layout, Paths, Raw, expand, listed, reading
from neyman.files.values import Converter

Reader = Callable[[Path, Layout, Choose], Iterator[Raw]]
READERS: dict[str, Reader] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], binary.read_parquet),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], hdf5.read_hdf5),
    **dict.fromkeys([".fits", ".fit", ".fts", ".fits.gz"], fits.read_fits),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], sheets.read_sheet),
    ".npy": binary.read_npy,
    ".npz": binary.read_npz,
    ".root": binary.read_root,
}


def read_chunks(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    text: Sequence[str] = (),
    missing: Sequence[str | float] = (),
    names: Sequence[str] | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    key: str | None = None,
) -> Iterator[pd.DataFrame]:
    """The rows of the files, in order, as one data frame after another. No rows give one empty frame.

    The suffix gives the format: Parquet, HDF5, ROOT, FITS, NumPy, a spreadsheet, or else delimited text.

    Args:
        paths: a file, a glob pattern such as "part*.csv", or a list of either.
        columns: those to read, in any letter case; they come back spelled and ordered as here.
            By default, those of the first file.
        text: columns to keep exactly as written, such as IDs.
        missing: numbers or words that stand for no value, beside an empty cell, NaN, NA, N/A and null.
        names: a name for every column, in place of the file's.
        header: the line that holds the names, counted from 1; 0 for none. By default it is found.
        delimiter: one character, "tab", or "space" for any run of white space. By default it is found.
        decimal: the decimal mark, "." or ",". By default it is found.
        encoding: that of a text file. By default, whichever of UTF-8, UTF-16 and Windows-1252 fits.
        key: the sheet, tree, FITS extension, HDF5 group or array, where a file has several.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    layout = Layout(listed(names), header, delimiter, decimal, encoding, key, listed(missing))
    wanted, converter, total = listed(columns), Converter(layout.missing), 0
    for path in expand(paths):
        rows = 0
        with reading(path):
            for raw in reader_of(path)(path, layout, partial(_choose, wanted, layout.names, path)):
                wanted = list(raw.columns)
                as_text = [wanted[i] for i in find_columns(listed(text), wanted, str(path))]
                frame = converter.frame(raw, as_text, path, rows)
                frame.index += total
                rows, total = rows + len(frame), total + len(frame)
                if len(frame):
                    yield frame
    if not total:
        yield frame


@same_arguments_as(read_chunks)
def read_table(*args: Any, **options: Any) -> pd.DataFrame:
    """All the rows of one or more files, as a data frame in which missing values are NaN.

    The suffix gives the format: Parquet, HDF5, ROOT, FITS, NumPy, a spreadsheet, or else delimited text.
    """
    return concatenate(list(read_chunks(*args, **options)))


def stored_names(path: Path, layout: Layout) -> list[str]:
    """The names that a file gives its own columns, whatever its rows hold. Empty if it gives none."""
    found: list[str] = []

    def take_first(names: Sequence[str]) -> dict[str, int]:
        found.extend(names)
        return {"first": 0}

    with suppress(ValueError), reading(path):
        next(reader_of(path)(path, layout, take_first))
    return found


def reader_of(path: Path) -> Reader:
    """By the suffix. Text goes by too many to list."""
    name = path.name.lower()
    return next((read for suffix, read in READERS.items() if name.endswith(suffix)), delimited.read_text)


def concatenate(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    # A chunk in which a text column is all missing holds it as floats, which would make it `object`.
    return pd.concat(frames, ignore_index=True).infer_objects()


def _choose(wanted: list[str], names: Sequence[str], path: Path, stored: Sequence[str]) -> dict[str, int]:
    if names:
        if len(names) != len(stored) and "" not in stored:
            raise ValueError(f"{path} has {len(stored)} columns, but names= (--names) has {len(names)}.")
        stored = names
    wanted = wanted or [name for name in stored if name]  # a nameless first column is a saved row index
    if not wanted:
        raise ValueError(f"{path} has no columns of numbers or text. Check that it is the right file.")
    positions, counts = find_columns(wanted, stored, str(path)), Counter(stored)
    if name := next((stored[i] for i in positions if counts[stored[i]] > 1), None):
        raise ValueError(f"{path} has {counts[name]} columns {name!r}. Rename them with names= (--names).")
    if len(set(positions)) < len(positions):
        raise ValueError(f"A column of {path} is named twice in {', '.join(wanted)}. Give each one role.")
    return dict(zip(wanted, positions, strict=True))
