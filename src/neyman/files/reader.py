"""Any supported file as rows of parameters, features and IDs: the command line's one way in."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from neyman.data import find_columns
from neyman.files import binary, mod, nanoaod
from neyman.files.jets import JetFormat, jet_chunks
from neyman.files.rows import Rows
from neyman.files.sources import Paths, expand, listed, reading
from neyman.files.tables import read_chunks, reader_of

_JET_OPTIONS = {"particles", "gen_pt", "eta", "quality", "max_particles"}


def read_rows(
    paths: Paths,
    *,
    parameters: Sequence[str] = (),
    features: Sequence[str] | None = None,
    ids: Sequence[str] = (),
    extra: Sequence[str] = (),
    **options: Any,
) -> Iterator[Rows]:
    """Chunks of tables, MOD files or NanoAOD files. `rows.gather` joins them.

    Args:
        parameters: none for observations. Jets are then read without their truth.
        features: by default, all the other columns of a table, or a jet's pT, η and φ.
        ids: kept exactly, and not learned from.
        extra: read, and not learned from, such as weights.
        options: those of `read_chunks` for tables, or the cuts and ``particles=True`` for jets.
            One that is None, False or empty counts as not given.
    """
    files = expand(paths)
    parameters, ids, extra = listed(parameters), listed(ids), listed(extra)
    named = [*ids, *parameters, *extra, *listed(features)]
    given = {name: value for name, value in options.items() if value is not False and listed(value)}
    form = None if "key" in given else _jet_format(files[0])
    if misplaced := sorted(given.keys() - _JET_OPTIONS if form else given.keys() & _JET_OPTIONS):
        kind = "jets" if form else "a table, not MOD or NanoAOD jets"
        raise ValueError(f"The option {misplaced[0]} does not apply: {files[0]} holds {kind}. Leave it out.")
    if form:
        roles = {"parameters": parameters, "features": features, "ids": ids, "extra": extra}
        yield from jet_chunks(form, files, truth=bool(parameters), **{"particles": False, **roles, **given})
        return
    text = [*ids, *listed(given.pop("text", ()))]
    for table in read_chunks(files, columns=None if features is None else named, text=text, **given):
        stored = list(table.columns)
        positions = find_columns(named, stored, str(files[0]))
        if len(set(positions)) < len(named):
            raise ValueError(f"A column is named twice in {', '.join(named)}. Give each column one role.")
        others = [name for position, name in enumerate(stored) if position not in positions]
        table = table.rename(columns={stored[i]: name for i, name in zip(positions, named, strict=True)})
        yield Rows(table, parameters, others if features is None else listed(features), ids)


def _jet_format(path: Path) -> JetFormat | None:
    with reading(path):
        if reader_of(path) is binary.read_hdf5 and mod.is_mod(path):
            return mod.MOD
        if reader_of(path) is binary.read_root and nanoaod.is_nanoaod(path):
            return nanoaod.NANOAOD
    return None
