"""FITS tables. Nulls are marked in the stored values, so those are decoded here: astropy scales too early."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from neyman.files.arrays import read_arrays
from neyman.files.sources import Choose, Layout, Raw, pick
from neyman.files.values import sentinels


def read_fits(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    from astropy.io import fits

    with fits.open(path, character_as_bytes=True) as file:
        tables = [i for i, hdu in enumerate(file) if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        names = [file[i].name for i in tables]
        labels = [
            name if name and names.count(name) == 1 else str(i) for i, name in zip(tables, names, strict=True)
        ]
        hdu = file[tables[labels.index(pick(layout.key, labels, "table", path))]]
        records, columns = hdu.data.view(np.ndarray), {column.name: column for column in hdu.columns}
        # Bits and lists of varying length are packed, so astropy opens those.
        arrays = {
            name: hdu.data[name] if column.format.format in "XPQ" else records[name]
            for name, column in columns.items()
        }

        @cache
        def decoder(name: str) -> Callable[[Any], Any]:
            # From the header, as astropy forgets a TNULL that the standard does not allow, such as a float's.
            column, null = columns[name], hdu.header.get(f"TNULL{list(columns).index(name) + 1}", "")
            if isinstance(hdu, fits.TableHDU):
                return partial(_from_ascii, column, str(null))
            if isinstance(null, str):
                null = next(iter(sentinels([null])), None)
            return partial(_from_binary, column, _stored_null(column, null, arrays[name], layout, path))

        yield from read_arrays(arrays, path, choose, lambda name, stored: decoder(name)(stored))


def _from_binary(column: Any, null: float | None, stored: Any) -> Any:
    if column.format.format == "L":  # T, F, or a zero byte for null
        return np.ma.array(stored == ord("T"), mask=stored == 0)
    if column.format.format not in "BIJKED":
        return stored
    return np.ma.array(_physical(column, stored), mask=null is not None and stored == null)


def _from_ascii(column: Any, null: str, cells: Any) -> Any:
    cells = np.strings.strip(cells)
    absent = (cells == b"") | (cells == null.strip().encode())
    if column.format.format == "A" or not len(cells):
        return np.ma.array(cells, mask=absent)
    cells = np.strings.replace(np.where(absent, b"0", cells), b"D", b"E")
    if column.format.format in "IJ":
        numbers = cells.astype(np.int64)
    else:  # as in Fortran, 1850 in the format F6.2 is 18.50
        numbers = cells.astype(float) / np.where(
            np.strings.count(cells, b"."), 1, 10.0**column.format.precision
        )
    return np.ma.array(_physical(column, numbers), mask=absent)


def _physical(column: Any, stored: Any) -> Any:
    """TZERO + TSCAL × stored."""
    if zero := _unsigned_zero(column, stored):  # exactly, as a float cannot hold 64 bits
        return stored.astype(f"u{stored.itemsize}") ^ zero
    if (column.bscale or 1) == 1 and not column.bzero:
        return stored
    return stored.astype(float) * (column.bscale or 1) + (column.bzero or 0)


def _unsigned_zero(column: Any, stored: Any) -> int | None:
    """The offset by which unsigned integers are stored as signed ones, if the column holds such."""
    zero = 1 << (8 * stored.itemsize - 1)
    return zero if stored.dtype.kind == "i" and (column.bscale or 1, column.bzero) == (1, zero) else None


def _stored_null(column: Any, null: float | None, stored: Any, layout: Layout, path: Path) -> float | None:
    """The stored value that stands for null.

    By the standard this is TNULL. For unsigned integers, astropy writes TNULL with the offset added.
    """
    zero, missing = _unsigned_zero(column, stored), sentinels(layout.missing)
    if null is None or zero is None or null == zero - 1 or not (stored == null - zero).any():
        return null  # zero - 1 is the largest unsigned value, the usual choice under the standard
    if not (stored == null).any() or null in missing:
        return null - zero
    if null + zero in missing:
        return null
    raise ValueError(
        f"The column {column.name!r} of {path} holds both {null} and {null + zero}, and its TNULL may mean "
        f"either. Give the one that means no value with missing= (--missing): {null} if astropy wrote it."
    )
