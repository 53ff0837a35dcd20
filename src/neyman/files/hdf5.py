"""Tables in HDF5: the datasets of a group, or the fields of one dataset."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from neyman.files.arrays import read_arrays
from neyman.files.sources import Choose, Layout, Raw, pick

_ASTROPY_NOTES = ".__table_column_meta__"  # ends the name of a dataset that describes a table


def read_hdf5(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    import h5py

    with h5py.File(path, "r") as file:
        datasets = list(_datasets(file, "", []))
        groups = sorted({name.rpartition("/")[0] for name in datasets})
        if layout.key:
            table = pick(layout.key, groups + datasets, "table", path)
        elif "" in groups:
            table = ""
        else:  # a group with several names is one table
            table = pick(None, list({file[name]: name for name in groups}.values()), "table", path)
        node = file["/" + table]
        if "pandas_type" in node.attrs:
            raise ValueError(f"{path} is in pandas' own HDF5 layout. Save the frame with to_parquet instead.")
        if isinstance(node, h5py.Dataset):
            arrays = {table.rpartition("/")[2]: node}
        else:
            arrays = {name: item for name, item in node.items() if item is None or _is_array(name, item)}
        for name, dataset in arrays.items():
            if dataset is None or not _has_its_sources(dataset):
                raise ValueError(
                    f"{name!r} in {path} is a link to data that are not there. Restore them, or remove it."
                )
        yield from read_arrays(arrays, path, choose, lambda name, rows: _unpacked(rows, arrays[name].attrs))


def _datasets(group: Any, prefix: str, above: list[Any]) -> Iterator[str]:
    """Every path to an array, through links of any kind. h5py's `visit` gives one name, and skips links."""
    import h5py

    above = [*above, group]
    for name, item in group.items():
        if isinstance(item, h5py.Group) and item not in above:
            yield from _datasets(item, f"{prefix}{name}/", above)
        elif _is_array(name, item):
            yield prefix + name


def _is_array(name: str, item: Any) -> bool:
    return getattr(item, "ndim", 0) > 0 and not name.endswith(_ASTROPY_NOTES)


def _has_its_sources(dataset: Any) -> bool:
    """A virtual dataset whose source is gone reads as zeros, with no error."""
    import h5py

    own = Path(dataset.file.filename)
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        places = [own] if source.file_name == "." else [own.parent / source.file_name, Path(source.file_name)]
        if not (found := next(filter(Path.exists, places), None)):
            return False
        with h5py.File(found, "r") as file:
            if file.get(source.dset_name) is None:
                return False
    return True


def _unpacked(stored: Any, attributes: Any) -> Any:
    """Values by the CF conventions, which netCDF writes: nulls are marked before the values are scaled."""
    if stored.dtype.kind not in "iuf":
        return stored
    kind = stored.dtype
    unsigned = kind.kind == "i" and np.ravel(attributes.get("_Unsigned")).astype(str)[0].lower() == "true"
    meant = np.dtype(f"u{kind.itemsize}") if unsigned else kind

    def marks(name: str) -> Any:
        values = np.ravel(attributes.get(name, []))
        return values.astype(meant) if unsigned or kind.kind == "f" else values  # as the data were rounded

    values = stored.astype(meant, copy=False)
    null = np.isin(values, marks("_FillValue")) | np.isin(values, marks("missing_value"))
    for lowest in (*marks("valid_min"), *marks("valid_range")[:1]):
        null |= values < lowest
    for highest in (*marks("valid_max"), *marks("valid_range")[1:]):
        null |= values > highest
    if "scale_factor" in attributes or "add_offset" in attributes:
        values = values.astype(float) * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0)
    return np.ma.array(values, mask=null)
