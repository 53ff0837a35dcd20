"""Any supported file as rows of parameters, features and IDs: the command line's one way in."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from neyman.data import find_columns
from neyman.files import binary, hdf5, mod, nanoaod
from neyman.files.arguments import explained_by
from neyman.files.jets import JetFormat
from neyman.files.rows import Rows
from neyman.files.sources import Paths, distinct, expand, listed, reading
from neyman.files.tables import read_chunks, reader_of


@explained_by(JetFormat.chunks, read_chunks)
def read_rows(
    paths: Paths,
    *,
    parameters: Sequence[str] = (),
    features: Sequence[str] | None = None,
    ids: Sequence[str] = (),
    extra: Sequence[str] = (),
    groups: Sequence[str] = (),
    text: Sequence[str] = (),
    missing: Sequence[str | float] = (),
    names: Sequence[str] | None = None,
    header: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    key: str | None = None,
    particles: bool = False,
    gen_pt: tuple[float, float] | None = None,
    eta: float | None = None,
    quality: int | None = None,
    max_particles: int | None = None,
) -> Iterator[Rows]:
    """Tables, MOD files or NanoAOD files, as one chunk of `Rows` after another. `rows.gather` joins them.

    The arguments from `text` to `key` are for tables, and those after them for jets, whose default cuts are
    those of `read_mod` and `read_nanoaod`. With `key`, a file of jets is read as a table.

    Args:
        parameters: the columns of θ. Observations have none, and jets are then read without their truth.
        features: the columns of x; by default all the others of a table, or a jet's pT, η and φ.
        ids: columns that are kept exactly, and not learned from.
        extra: columns that are read, and not learned from, such as weights.
        groups: columns on which related rows agree, which give `Rows.groups`. They are kept exactly, are not
            learned from, and may be IDs too. By default a table has no groups, and jets go by their event.
    """
    files = expand(paths)
    parameters, ids, extra = listed(parameters), listed(ids), listed(extra)
    layout = _given(names=names, header=header, delimiter=delimiter, decimal=decimal, encoding=encoding)
    layout |= _given(missing=missing, key=key)
    cuts = _given(particles=particles, gen_pt=gen_pt, eta=eta, quality=quality, max_particles=max_particles)
    form = None if "key" in layout else _jet_format(files[0])
    if misplaced := sorted(layout | _given(text=text) if form else cuts):
        kind = "jets" if form else "a table, not MOD or NanoAOD jets"
        raise ValueError(f"The option {misplaced[0]} does not apply: {files[0]} holds {kind}. Leave it out.")
    if form:
        cuts |= {"truth": bool(parameters), "particles": bool(particles), "groups": groups}
        yield from form.chunks(files, parameters=parameters, features=features, ids=ids, extra=extra, **cuts)
        return
    as_id = {name.casefold(): name for name in ids}
    groups = distinct([as_id.get(name.casefold(), name) for name in listed(groups)])
    exact = [*ids, *(name for name in groups if name not in ids)]
    named = [*exact, *parameters, *extra, *listed(features)]
    wanted = None if features is None else named
    for table in read_chunks(files, columns=wanted, text=[*exact, *listed(text)], **layout):
        stored = list(table.columns)
        positions = find_columns(named, stored, str(files[0]))
        if len(set(positions)) < len(named):
            raise ValueError(f"A column is named twice in {', '.join(named)}. Give each column one role.")
        others = [name for position, name in enumerate(stored) if position not in positions]
        table = table.rename(columns={stored[i]: name for i, name in zip(positions, named, strict=True)})
        yield Rows(
            table, parameters, others if features is None else listed(features), ids, grouped_by=groups
        )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not False and listed(value)}


def _jet_format(path: Path) -> JetFormat | None:
    with reading(path):
        if reader_of(path) is hdf5.read_hdf5 and mod.is_mod(path):
            return mod.MOD
        if reader_of(path) is binary.read_root and nanoaod.is_nanoaod(path):
            return nanoaod.NANOAOD
    return None
