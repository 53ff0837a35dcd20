"""From files to what the library takes, and from its results to tables."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from neyman.analysis import Analysis
from neyman.cli.recall import features_of, present, read_as_fitted
from neyman.data import SOLE, Observations, Table, find_columns, join, offsets_of
from neyman.data.blocks import match_columns
from neyman.data.inputs import as_observations
from neyman.data.results import flag_text
from neyman.data.space import Space
from neyman.files.reader import read_rows
from neyman.files.rows import Rows, gather
from neyman.simulation import open_store

_ID_NAME = re.compile(r"(?i)(.*id|index|idx|row|event|evt|entry|unnamed.*|)")


class Simulations(NamedTuple):
    theta: Any
    x: Any
    weights: Any = None
    ids: tuple[str, ...] = ()
    space: Space | None = None


def is_store(paths: list[str]) -> bool:
    return len(paths) == 1 and any(Path(paths[0]).glob("rows-*.arrow"))


def read_simulations(
    paths: list[str],
    parameters: list[str],
    features: Any,
    ids: list[str],
    weights: str | None,
    reading: dict[str, Any],
    read: Callable[..., Iterator[Rows]] = read_rows,
) -> Simulations:
    if is_store(paths):
        store = _open_store(paths[0], **reading, weights=weights)
        theta = pd.DataFrame(store.theta, columns=store.space.names)
        x = _stored_columns(store.x, features) if features else store.x
        return Simulations(theta, x, space=store.space)
    if not parameters:
        raise ValueError("Say which columns hold θ, as in --parameters z.")
    extra = [weights] if weights else []
    rows = gather(read(paths, parameters=parameters, features=features, ids=ids, extra=extra, **reading))
    found = [name for name in rows.features if features is None and _identifies_rows(name, rows.table[name])]
    if found:
        note = f"Not learning from {', '.join(found)}: it identifies rows. --features overrides this."
        print(note, file=sys.stderr)
        rows, ids = replace(rows, features=[name for name in rows.features if name not in found]), ids + found
    return Simulations(rows.theta, rows.x, rows.table[weights] if weights else None, tuple(ids))


def _open_store(path: str, **options: Any) -> Any:
    if given := [name for name, value in options.items() if value not in (None, [])]:
        raise ValueError(f"--{given[0]} does not apply to a store. Leave it out.")
    return open_store(path)


def _stored_columns(x: Observations, names: list[str]) -> Table:
    first = x[:1].load()
    if list(first) != [SOLE] or not isinstance(first[SOLE], Table) or not first[SOLE].names:
        raise ValueError("Columns can be chosen only from a store whose x is one table with names.")
    return join([match_columns(blocks[SOLE], names, len(names), "the store") for blocks in x.chunks()])


def _identifies_rows(name: str, column: pd.Series) -> bool:
    """A row number in a file sorted by θ would predict θ in the simulations, and never in the data."""
    if not pd.api.types.is_numeric_dtype(column):
        return column.nunique() > 0.9 * len(column)
    whole = bool((column.dropna() % 1 == 0).all())
    counts_up = column.is_monotonic_increasing and column.is_unique
    return whole and (
        counts_up or (bool(_ID_NAME.fullmatch(name)) and column.nunique() > 0.4 * len(column) > 20)
    )


def observations(
    analysis: Analysis, paths: list[str], ids: list[str], reading: dict[str, Any]
) -> Iterator[tuple[pd.DataFrame, Any]]:
    """Chunks of (the ID columns, x)."""
    if is_store(paths):
        for blocks in _open_store(paths[0], id=ids, **reading).x.chunks():
            x = Observations.of(blocks)
            yield pd.DataFrame(index=range(len(x))), x
        return
    ids = ids or present(analysis, paths, "ids", reading)
    for rows in read_as_fitted(analysis, paths, features=features_of(analysis), ids=ids, **reading):
        yield rows.table[rows.ids].reset_index(drop=True), rows.x


def inferred(
    analysis: Analysis, level: float, pieces: bool, extras: list[str], chunk: tuple[pd.DataFrame, Any]
) -> pd.DataFrame:
    """One row for each observation, in order. `extras` names further methods of the analysis."""
    carried, x = chunk[0], as_observations(chunk[1])
    estimate, regions = analysis.estimate(x), analysis.region(x, level)
    columns: dict[str, Any] = {}
    for j, name in enumerate(regions.space.names):
        columns |= {name: estimate.value[:, j], f"{name}_error": estimate.error[:, j]}
        columns |= {f"{name}_lower": regions.lower[:, j], f"{name}_upper": regions.upper[:, j]}
        for side in ("lower", "upper") if pieces else ():
            ends = np.ascontiguousarray(getattr(regions.parts, side)[:, j])
            lists = pa.ListArray.from_arrays(offsets_of(regions.pieces), ends)
            columns[f"{name}_pieces_{side}"] = pd.arrays.ArrowExtensionArray(lists)
    flags = regions.flags | {"ambiguous": estimate.ambiguous}
    for method in extras:
        result = analysis.significance(x) if method == "significance" else getattr(analysis, method)(x, level)
        columns |= {name: values for name, values in result.columns().items() if name != "flags"}
        flag = "is_bound" if method == "significance" else "beyond_space"
        flags[flag] = flags.get(flag, False) | getattr(result, flag)
    columns |= {"pieces": regions.pieces, "flags": flag_text(**flags)}
    carried = carried.rename(columns={name: f"input_{name}" for name in columns})
    return pd.concat([carried, pd.DataFrame(columns)], axis=1)


def space_of(bounds: dict[str, tuple[float, float]], theta: pd.DataFrame) -> Space:
    """Parameters that `bounds` does not name span their values."""
    names = list(theta.columns)
    spans = {name: (float(theta[name].min()), float(theta[name].max())) for name in names}
    chosen = [names[i] for i in find_columns(list(bounds), names, "the parameters")]
    return Space(**(spans | dict(zip(chosen, bounds.values(), strict=True))))
