"""Formats that store typed columns: Parquet, ROOT, HDF5, FITS and NumPy's."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neyman.files.sources import Choose, Layout, Raw, pick

CELLS = 1 << 21  # values read at a time
_FLAT_BRANCH = r"(std::)?(bool|float|double|(Float16|Double32|u?int\d+)_t|string)|char\*"


def read_parquet(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        chosen = {name: names[position] for name, position in choose(names).items()}
        batches = file.iter_batches(_step(len(chosen)), columns=list(chosen.values()), use_threads=False)
        for batch in (
            batches if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], file.schema_arrow)]
        ):
            yield Raw({name: batch[stored] for name, stored in chosen.items()})


def read_root(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    import awkward as ak

    with open_root(path) as file:
        tree = file[pick(layout.key, trees(file), "tree", path)]
        names = flat_branches(tree)
        chosen = {name: names[position] for name, position in choose(names).items()}
        for rows in slices(tree.num_entries, _step(len(chosen))):
            arrays = {name: branch(tree, stored, rows) for name, stored in chosen.items()}
            yield Raw({name: ak.to_arrow(array, extensionarray=False) for name, array in arrays.items()})


def open_root(path: Path) -> Any:
    import uproot

    # A Path is never taken for a URL or for "file:tree". Nothing is read twice, so nothing is cached.
    return uproot.open(path.resolve(), handler=uproot.MemmapSource, array_cache=None)


def trees(file: Any) -> list[str]:
    return [name for name, kind in file.classnames(cycle=False).items() if re.search("TTree|[Tt]uple", kind)]


def flat_branches(tree: Any) -> list[str]:
    return [item.name for item in tree.values(recursive=False) if re.fullmatch(_FLAT_BRANCH, item.typename)]


def branch(tree: Any, name: str, rows: slice) -> Any:
    return tree[name].array(entry_start=rows.start, entry_stop=rows.stop)


def read_hdf5(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    import h5py

    with h5py.File(path, "r") as file:
        found: list[str] = []
        file.visit(found.append)
        datasets = [name for name in found if isinstance(file[name], h5py.Dataset) and file[name].ndim]
        groups = sorted({name.rpartition("/")[0] for name in datasets})
        if layout.key is None and "" in groups:
            node = file
        else:
            node = file["/" + pick(layout.key, groups + datasets if layout.key else groups, "table", path)]
        if "pandas_type" in node.attrs:
            raise ValueError(f"{path} is in pandas' own HDF5 layout. Save the frame with to_parquet instead.")
        members = [node] if isinstance(node, h5py.Dataset) else node.values()
        arrays = {item.name.rpartition("/")[2]: item for item in members if item.name[1:] in datasets}
        yield from _read_arrays(arrays, path, choose)


def read_fits(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    from astropy.io import fits
    from astropy.table import Table

    with fits.open(path) as file:
        tables = [i for i, hdu in enumerate(file) if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
        names = [file[i].name for i in tables]
        labels = [
            name if name and names.count(name) == 1 else str(i) for i, name in zip(tables, names, strict=True)
        ]
        hdu = file[tables[labels.index(pick(layout.key, labels, "table", path))]]
        table = Table.read(hdu, mask_invalid=False, unit_parse_strict="silent")
        yield from _read_arrays({name: column.data for name, column in table.columns.items()}, path, choose)


def read_npy(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    yield from _read_arrays({"column": np.lib.format.open_memmap(path, mode="r")}, path, choose)


def read_npz(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        names = [pick(layout.key, file.files, "array", path)] if layout.key else file.files
        yield from _read_arrays({name: file[name] for name in names}, path, choose)


def slices(length: int, step: int) -> Iterator[slice]:
    """Consecutive rows. No rows give one empty slice."""
    return (slice(start, min(start + step, length)) for start in range(0, max(length, 1), step))


def _step(width: int) -> int:
    return max(1, CELLS // max(width, 8))


def _read_arrays(arrays: Mapping[str, Any], path: Path, choose: Choose) -> Iterator[Raw]:
    """Columns from arrays that can be sliced by row: a record gives its fields, and (n, k) gives k."""
    places = []  # (column name, array, field, position in the row)
    for key, array in arrays.items():
        for field in (array.dtype.names or [None]) if array.ndim else []:
            shape = array.shape[1:] + (array.dtype[field].shape if field else ())
            name = field or key
            places += [
                (f"{name}{i}" if shape else name, key, field, i) for i in range(np.prod(shape, dtype=int))
            ]
    chosen = {name: places[position][1:] for name, position in choose([place[0] for place in places]).items()}
    lengths = {key: len(arrays[key]) for key, _, _ in chosen.values()}
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{key} has {length:,}" for key, length in lengths.items())
        raise ValueError(f"The arrays in {path} differ in their rows: {sizes}. Choose columns of one length.")
    for rows in slices(max(lengths.values()), _step(sum(place[1] in lengths for place in places))):
        parts = {key: arrays[key][rows] for key in lengths}
        columns = {}
        for name, (key, field, position) in chosen.items():
            part = parts[key][field] if field else parts[key]
            column = part[:, *np.unravel_index(position, part.shape[1:] or (1,))] if part.ndim > 1 else part
            columns[name] = _to_arrow(column)
        yield Raw(columns)


def _to_arrow(column: Any) -> pa.Array:
    native = np.float32 if column.dtype == np.float16 else column.dtype.newbyteorder("=")
    return pa.array(np.array(column, dtype=native), mask=np.ma.getmaskarray(column))
