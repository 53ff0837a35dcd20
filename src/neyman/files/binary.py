"""Formats that store typed columns: Parquet, ROOT and NumPy's."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neyman.files.arrays import MASK, read_arrays, rows_at_a_time, slices
from neyman.files.sources import Choose, Layout, Raw, pick

_FLAT_BRANCH = r"(std::)?(bool|float|double|(Float16|Double32|u?int\d+)_t|string)|char\*"


def read_parquet(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        schema = file.schema_arrow
        flags = {field.name for field in schema if field.type == pa.bool_()}
        masks = {name + MASK for name in schema.names} & flags
        names = [name for name in schema.names if name not in masks and not name.startswith("__index_level_")]
        chosen = {name: names[position] for name, position in choose(names).items()}
        needed = [*chosen.values(), *(name + MASK for name in chosen.values() if name + MASK in masks)]
        batches = file.iter_batches(rows_at_a_time(len(needed)), columns=needed, use_threads=False)
        for batch in batches if file.metadata.num_rows else [pa.RecordBatch.from_pylist([], schema)]:
            columns = {name: batch[stored] for name, stored in chosen.items()}
            for name, stored in chosen.items():
                if stored + MASK in masks:
                    columns[name] = pc.if_else(batch[stored + MASK], None, columns[name])
            yield Raw(columns)


def read_root(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    import awkward as ak

    with open_root(path) as file:
        tree = file[pick(layout.key, trees(file), "tree", path)]
        names = flat_branches(tree)
        chosen = {name: names[position] for name, position in choose(names).items()}
        for rows in slices(tree.num_entries, rows_at_a_time(len(chosen))):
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


def read_npy(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    yield from read_arrays({"column": np.lib.format.open_memmap(path, mode="r")}, path, choose)


def read_npz(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
        names = [pick(layout.key, file.files, "array", path)] if layout.key else file.files
        yield from read_arrays({name: file[name] for name in names}, path, choose)
