"""From files to what the library takes, and from its results to tables."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from neyman.analysis import Analysis
from neyman.checks.drift import MOST_ROWS
from neyman.cli.recall import features_of, present, read_as_fitted
from neyman.data import SOLE, Blocks, Observations, Table, find_columns, join, offsets_of
from neyman.data.blocks import match_columns
from neyman.data.inputs import as_observations, as_theta
from neyman.data.results import flag_text
from neyman.data.space import Space
from neyman.data.suspects import gives_away, numbers_rows, sentinels
from neyman.files.reader import read_rows
from neyman.files.rows import Rows, gather
from neyman.numerics.samples import at_most
from neyman.simulation import open_store

_BATCH = 10  # observations; fewer have only their own flags


class Simulations(NamedTuple):
    theta: Any
    x: Any
    weights: Any = None
    groups: Any = None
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
    groups: list[str],
    reading: dict[str, Any],
    given: list[str] | None = None,
    read: Callable[..., Iterator[Rows]] = read_rows,
) -> Simulations:
    if is_store(paths):
        store = _open_store(paths[0], **reading, weights=weights, groups=groups)
        theta = pd.DataFrame(store.theta, columns=store.space.names)
        x = _stored_columns(store.x, features) if features else store.x
        return Simulations(theta, x, groups=False, space=store.space)
    if not parameters:
        raise ValueError("Say which columns hold θ, as in --parameters z.")
    extra = [weights] if weights else []
    independent = groups == ["none"]
    options = reading | {"ids": ids, "extra": extra, "groups": [] if independent else groups}
    rows = gather(read(paths, parameters=parameters, features=features, **options))
    found = _no_measurements(rows, given or []) if features is None and not rows.are_jets else {}
    for name, reason in found.items():
        print(f"Not learning from {name}: {reason}. --features overrides this.", file=sys.stderr)
    rows = replace(rows, features=[name for name in rows.features if name not in found])
    if found and not rows.features:
        raise ValueError("No column is left to learn from. Add a measured one, or name one in --features.")
    weighted, labels = rows.table[weights] if weights else None, False if independent else rows.groups
    return Simulations(rows.theta, rows.x, weighted, labels, (*ids, *found))


def _open_store(path: str, **options: Any) -> Any:
    if given := [name for name, value in options.items() if value not in (None, [])]:
        raise ValueError(f"--{given[0]} does not apply to a store. Leave it out.")
    return open_store(path)


def _stored_columns(x: Observations, names: list[str]) -> Table:
    first = x[:1].load()
    if list(first) != [SOLE] or not isinstance(first[SOLE], Table) or not first[SOLE].names:
        raise ValueError("Columns can be chosen only from a store whose x is one table with names.")
    return join([match_columns(blocks[SOLE], names, len(names), "the store") for blocks in x.chunks()])


def _no_measurements(rows: Rows, given: list[str]) -> dict[str, str]:
    """Features that would predict θ in the simulations, and never in the data, each with the reason."""
    found, theta = {}, as_theta(rows.theta)[0]
    some = at_most(20_000, len(theta))
    for name in (name for name in rows.features if name.casefold() not in map(str.casefold, given)):
        column = rows.table[name]
        is_text = not pd.api.types.is_numeric_dtype(column)
        values = column.factorize()[0].astype(float) if is_text else column.to_numpy(float, na_value=np.nan)
        if column.nunique() > 0.9 * len(column) if is_text else numbers_rows(name, values):
            found[name] = "it identifies rows"
        for parameter, truth in zip(rows.parameters, theta[some].T, strict=True):
            known = np.isfinite(truth) & ~np.isin(truth, sentinels(truth))
            if name not in found and gives_away(truth[known], values[some][known, None], (name,))[0]:
                found[name] = f"it gives {parameter} away"
    return found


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


class DriftWatch:
    """Keeps an even sample of the chunks that pass through it, to test for drift at the end."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.stride = analysis, 1
        self.kept: list[Blocks] = []

    def __call__(self, chunk: tuple[pd.DataFrame, Any]) -> tuple[pd.DataFrame, Any]:
        x = self.analysis.belt.read(chunk[1])
        self.kept.append(x.sample(max(len(x) // self.stride, 1)).load())
        while len(x := self._sample()) > min(2 * MOST_ROWS, max(4e6 / x.numbers_a_row(), 500)):
            self.kept, self.stride = [x.sample(len(x) // 2 + 1).load()], 2 * self.stride
        return chunk

    def _sample(self) -> Observations:
        return Observations.of({key: join([blocks[key] for blocks in self.kept]) for key in self.kept[0]})

    def finding(self) -> str:
        """Empty if there is no batch to test."""
        if not self.kept or not self.analysis.observer.can_judge:
            return ""
        x = self._sample()
        return (
            self.analysis.drift(x).heading()
            if self.analysis.belt.schema.usable(x.load()).sum() >= _BATCH
            else ""
        )


def inferred(
    analysis: Analysis, level: float, pieces: bool, extras: list[str], chunk: tuple[pd.DataFrame, Any]
) -> pd.DataFrame:
    """One row for each observation, in order. `extras` names further methods of the analysis."""
    carried, x = chunk[0], as_observations(chunk[1])
    estimate, regions = analysis.estimate(x), analysis.belt.region(x, level)
    columns: dict[str, Any] = {}
    for j, name in enumerate(regions.space.names):
        columns |= {name: estimate.value[:, j], f"{name}_error": estimate.error[:, j]}
        columns |= {f"{name}_lower": regions.lower[:, j], f"{name}_upper": regions.upper[:, j]}
        for side in ("lower", "upper") if pieces else ():
            ends = np.ascontiguousarray(getattr(regions.parts, side)[:, j])
            lists = pa.ListArray.from_arrays(offsets_of(regions.pieces), ends)
            columns[f"{name}_pieces_{side}"] = pd.arrays.ArrowExtensionArray(lists)
    flags = regions.flags | {
        "unusual": regions.unusual | estimate.unusual,
        "ambiguous": estimate.ambiguous,
        "outside": estimate.outside,
    }
    for method in extras:
        result = analysis.significance(x) if method == "significance" else getattr(analysis, method)(x, level)
        columns |= {name: values for name, values in result.columns().items() if name != "flags"}
        for flag in ["is_bound"] + ["beyond_space"] * (method != "significance"):
            flags[flag] = flags.get(flag, False) | getattr(result, flag)
    columns |= {"pieces": regions.pieces, "flags": flag_text(**flags)}
    carried = carried.rename(columns={name: f"input_{name}" for name in columns})
    return pd.concat([carried, pd.DataFrame(columns)], axis=1)


def space_of(bounds: dict[str, Any], theta: pd.DataFrame) -> Space:
    """Parameters that `bounds` does not name span their values, sentinels apart."""
    names = list(theta.columns)
    columns = zip(names, as_theta(theta)[0].T, strict=True)
    real = {name: v[np.isfinite(v) & ~np.isin(v, sentinels(v))] for name, v in columns}
    spans: dict[str, Any] = {
        name: (float(values.min()), float(values.max())) for name, values in real.items()
    }
    chosen = [names[i] for i in find_columns(list(bounds), names, "the parameters")]
    return Space(**(spans | dict(zip(chosen, bounds.values(), strict=True))))
