"""Later files are read as `fit` read the simulations, as far as they are laid out alike."""

import codecs
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from neyman.analysis import Analysis
from neyman.cli.options import as_typed, parse_reading
from neyman.data import SOLE
from neyman.files.reader import read_rows
from neyman.files.rows import Rows
from neyman.files.sources import Layout, expand
from neyman.files.tables import stored_names
from neyman.files.values import as_categories

_LAYOUT = ("key", "names", "header", "encoding", "delimiter", "decimal")  # describe one file
_CUTS = ("gen_pt", "eta", "quality", "max_particles")  # describe the jets that the model is for


def remembered(paths: list[str], reading: dict[str, Any]) -> dict[str, Any]:
    """What to save of the options for reading `paths`, as plain JSON values."""
    source = {"missing": reading.get("missing")}
    source["options"] = {name: as_typed(reading[name]) for name in (*_LAYOUT, *_CUTS) if name in reading}
    if reading.keys() & {"names", "header"}:
        headers = {_own_header(path, reading) for path in expand(paths)}
        source["headers"] = [list(header) for header in sorted(headers)]
    return source


def features_of(analysis: Analysis) -> list[str] | None:
    names = getattr(_table_of(analysis), "names", None)
    return list(names) if names else None


def read_as_fitted(
    analysis: Analysis, paths: list[str], quiet: bool = False, **options: Any
) -> Iterator[Rows]:
    """`read_rows`, with the options of `fit` where `options` has none."""
    saved, labels = (
        parse_reading(analysis.source.get("options", {})),
        getattr(_table_of(analysis), "labels", {}),
    )
    if not options.get("parameters"):  # observations have no truth to cut on
        saved.pop("gen_pt", None)
    inherited = {
        "missing": analysis.source.get("missing"),
        "particles": "particles" in analysis.belt.schema.parts,
    }
    inherited |= {name: saved[name] for name in _CUTS if name in saved}
    options = inherited | options | {"text": [*options.get("text", ()), *labels]}
    earlier = {name: saved[name] for name in _LAYOUT if name in saved and name not in options}
    headers = [tuple(header) for header in analysis.source.get("headers", ())]
    for layout, alike in groupby(expand(paths), lambda path: _layout_of(path, earlier, headers, options)):
        files = list(alike)
        if not quiet and (choices := [name for name in ("key", "names") if name in earlier]):
            used = (f"{'with' if name in layout else 'without'} the --{name} of fit" for name in choices)
            print(f"Reading {files[0]} {' and '.join(used)}.", file=sys.stderr)
        for rows in read_rows(files, **options, **layout):
            categories = {
                name: _as_in_fit(rows.table[name], known, options["missing"] or ())
                for name, known in labels.items()
            }
            yield replace(rows, table=rows.table.assign(**categories))


def present(analysis: Analysis, paths: list[str], role: str, reading: dict[str, Any]) -> list[str]:
    """Of the columns that `fit` took in a role, such as "ids", those that the first file has too."""
    first, options = [str(expand(paths)[0])], reading | {"features": features_of(analysis)}
    return [
        name
        for name in analysis.source.get(role) or ()
        if _opens(read_as_fitted(analysis, first, quiet=True, ids=[name], **options))
    ]


def _table_of(analysis: Analysis) -> Any:
    parts = analysis.belt.schema.parts
    return parts.get(SOLE) or parts.get("jet")


def _layout_of(
    path: Path, earlier: dict[str, Any], headers: list[tuple[str, ...]], options: dict[str, Any]
) -> dict[str, Any]:
    """As many of the earlier options as suit this file.

    A wrong option makes a file unreadable, with two exceptions. Names go by position, so they suit only
    a file with the same header, or the same lack of one. And most encodings can read any bytes.
    """
    if "encoding" in earlier and _is_utf8(path):
        earlier = {name: value for name, value in earlier.items() if name != "encoding"}
    if not earlier:
        return {}
    wanted = {name.casefold() for name in options["features"] or ()}
    closest = None
    for chosen in (names for size in range(len(earlier), -1, -1) for names in combinations(earlier, size)):
        layout = {name: earlier[name] for name in chosen}
        header, names = _own_header(path, options | layout), (options | layout).get("names")
        if names and layout.keys() & {"names", "header"} and header not in headers:
            continue
        if wanted <= {name.casefold() for name in names or header}:
            if _opens(read_rows(path, **options, **layout)):
                return layout
            closest = layout if closest is None else closest
    return closest or {}  # reading with it names the fault


def _own_header(path: Path, options: dict[str, Any]) -> tuple[str, ...]:
    layout = {name: options[name] for name in _LAYOUT if name in options and name != "names"}
    return tuple(
        name.casefold() for name in stored_names(path, Layout(**layout, missing=options.get("missing") or ()))
    )


def _opens(chunks: Iterator[Rows]) -> bool:
    try:
        next(chunks)
    except ValueError:
        return False
    return True


def _is_utf8(path: Path) -> bool:
    with pa.input_stream(path) as stream:
        try:
            for _ in codecs.iterdecode(iter(lambda: stream.read(1 << 20), b""), "utf-8"):
                pass
        except UnicodeError:
            return False
    return True


def _as_in_fit(column: pd.Series, known: Sequence[str], missing: Sequence[str]) -> pd.Series:
    """A category is read as exact text, as a few rows of it may look like numbers. This tidies it again."""
    tidy = as_categories(pa.array(column.astype("string"), pa.string()), missing).to_pandas()
    return column.where(column.isin(known), tidy.set_axis(column.index))
