"""Simulations on disk: a folder with a manifest and one Arrow IPC file for each chunk of rows."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neyman.data import Block, Blocks, Cells, Observations, Sets, Table, offsets_of
from neyman.data.atomic import atomic, make_folder
from neyman.data.glossary import explained
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.simulation.chunks import Chunk, Simulated
from neyman.simulation.forms import Form, Forms, common_forms, drain

VERSION = 2  # covers the files, the simulator's hash, and the random streams and chunk edges
MANIFEST = "store.json"
LOCK = ".lock"


class Stored(NamedTuple):
    """The n rows of a store, as ``(theta, x, space, failures)``.

    `theta` is an (n, d) array in the order of `space`. `x` stays on disk, and ``x[rows].load()`` reads
    some of it. `failures` maps the index of each failed row, whose x is NaN, to the reason.
    """

    theta: Array
    x: Observations
    space: Space
    failures: dict[int, str]


@explained
def open_store(path: str | os.PathLike[str]) -> Stored:
    """Read the finished rows of a store, even while a run fills it. Returns ``(theta, x, space, failures)``.

    Args:
        path: the folder that was given to `simulate` as `store`.
    """
    folder = Path(path).expanduser()
    space = Space.from_plain(_manifest(folder)["space"])
    theta, source = read_rows(folder)
    return Stored(theta, Observations.of(source), space, source.failures)


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None for a folder that is yet to be filled."""
    return _manifest(folder) if folder.is_file() or any(folder.glob("[!.]*")) else None


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Keep other runs from writing. The system holds the lock, so it ends when the process does."""
    from filelock import FileLock, Timeout

    read_manifest(folder)  # leave nothing in a folder that is not a store
    try:
        held = FileLock(make_folder(folder) / LOCK).acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another run is writing to the store {folder}. Wait for it to end, or use a new folder."
        ) from None
    with held:
        yield


def check_origin(
    folder: Path, manifest: dict[str, Any], origin: dict[str, Any], reproduces: Callable[[], bool]
) -> None:
    """Refuse a store that holds simulations of another origin."""
    for key, value in origin.items():
        if json.dumps(manifest[key]) == json.dumps(value):
            continue
        remedy = f"Use the same {key}, or a new folder."
        if key == "simulator":
            # Version 1 made the hash after the name in another way, so there the rows must decide.
            names = {re.sub("-[0-9a-f]{16}$", "-", identity) for identity in (manifest[key], value)}
            if manifest["version"] == 1 and len(names) == 1 and reproduces():
                continue
            remedy += f" If it does simulate the same thing, set simulator.identity = {manifest[key]!r}."
        raise ValueError(f"The store {folder} has another {key}: {manifest[key]}, not {value}. {remedy}")


def chunk_path(folder: Path, start: int) -> Path:
    return folder / f"rows-{start:012d}.arrow"


def chunk_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("rows-*.arrow"))


def write_manifest(folder: Path, origin: dict[str, Any]) -> None:
    with atomic(folder / MANIFEST) as draft:
        draft.write_text(json.dumps({"format": "neyman store", "version": VERSION} | origin, indent=2))


def write_chunk(folder: Path, origin: dict[str, Any], chunk: Chunk) -> None:
    import pyarrow as pa

    if not (folder / MANIFEST).exists():
        write_manifest(folder, origin)

    def rows(values: Array) -> Any:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    reasons = [chunk.failures.get(row) for row in range(chunk.start, chunk.start + len(chunk.theta))]
    ok = np.array([reason is None for reason in reasons])
    columns = {"theta": rows(chunk.theta), "failure": pa.array(reasons, pa.string())}
    parts = {}
    for key, block in chunk.blocks.items():
        sizes = np.zeros(len(ok), dtype=np.int64)
        sizes[ok] = block.sizes if isinstance(block, Sets) else block.values.shape[1]
        values = rows(block.values) if isinstance(block, Sets) else pa.array(block.values.ravel())
        columns[f"x.{key}"] = pa.LargeListArray.from_arrays(offsets_of(sizes), values, mask=pa.array(~ok))
        parts[key] = {"block": type(block).__name__, "labels": getattr(block, "labels", {})}
        parts[key]["row_shape"] = getattr(block, "row_shape", ())
        parts[key]["form"] = chunk.forms[key]._asdict()
    batch = pa.record_batch(columns, metadata={"neyman": json.dumps({"start": chunk.start, "parts": parts})})
    with (
        atomic(chunk_path(folder, chunk.start)) as draft,
        pa.OSFile(str(draft), "wb") as file,  # a writer that is given a path leaves its file open
        pa.ipc.new_file(file, batch.schema) as writer,
    ):
        writer.write(batch)


def read_chunk(path: Path) -> Chunk:
    """A chunk whose blocks are mapped, not read: only the pages that are used are loaded."""
    import pyarrow as pa

    try:
        with pa.memory_map(str(path)) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{path} is damaged ({error}). Delete it, and simulate again to refill it."
        ) from error
    start, parts = json.loads(batch.schema.metadata[b"neyman"]).values()
    ok = batch["failure"].is_null().to_numpy(zero_copy_only=False)
    reasons = batch["failure"].drop_null().to_pylist()
    forms = {key: Form(**_with_tuples(part["form"])) for key, part in parts.items()}
    blocks = {key: _block(batch[f"x.{key}"], ok, part, forms[key]) for key, part in parts.items()}
    failures = dict(zip((start + np.flatnonzero(~ok)).tolist(), reasons, strict=True))
    return Chunk(start, _matrix(batch["theta"]), blocks, forms, failures)


def read_rows(folder: Path, n: float = np.inf) -> tuple[Array, Simulated]:
    """Theta and a source for the chunks that hold the first `n` rows."""
    thetas, paths, counts, rows = [], [], [], 0
    forms: Forms = {}
    failures: dict[int, str] = {}
    for path in chunk_paths(folder):
        if rows >= n:
            break
        if path != chunk_path(folder, rows):
            raise ValueError(f"{chunk_path(folder, rows)} is missing. Simulate again to refill the store.")
        chunk = read_chunk(path)
        thetas.append(chunk.theta.copy())  # a view would keep every file mapped
        forms, rows = common_forms(forms, chunk.forms), rows + len(chunk.theta)
        failures |= chunk.failures
        if chunk.blocks:
            paths.append(path.resolve())
            counts.append(len(chunk.theta) - len(chunk.failures))
    if not paths:
        raise ValueError(f"The store {folder} holds no usable row among those asked for. Simulate more.")
    return np.concatenate(thetas), Simulated.of(_Files(paths, offsets_of(counts), forms), forms, failures)


@dataclass(frozen=True, eq=False)
class _Files:
    """The rows that succeeded. A file is mapped only while rows are copied from it."""

    paths: list[Path]
    offsets: Array
    forms: Forms

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def take(self, rows: Array) -> Blocks:
        wanted, order = np.unique(rows, return_inverse=True)
        by_file = np.split(wanted, np.searchsorted(wanted, self.offsets[1:-1]))
        parts = [
            {
                key: block[by_file[i] - self.offsets[i]]
                for key, block in read_chunk(self.paths[i]).blocks.items()
            }
            for i in [i for i, chosen in enumerate(by_file) if len(chosen)] or [0]
        ]
        blocks = drain(parts, self.forms)
        return blocks if np.array_equal(rows, wanted) else {key: b[order] for key, b in blocks.items()}


def _manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise ValueError(
            f"{folder} is not a store: it has no {MANIFEST}. Give a store, or a new folder to fill."
        )
    manifest = json.loads((folder / MANIFEST).read_text())
    if manifest.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"The store {folder} has format version {manifest.get('version')}, and this neyman reads "
            f"up to {VERSION}. Use the release that wrote it."
        )
    return {"keeps_infinity": False} | manifest  # version 1 had no such entry


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}


def _matrix(rows: Any) -> Array:
    return rows.values.to_numpy().reshape(-1, rows.type.list_size)


def _block(column: Any, ok: Array, part: dict[str, Any], form: Form) -> Block:
    if part["block"] == "Table":
        values = column.values.to_numpy().reshape(-1, form.width)
        return Table(values, form.names, _with_tuples(part["labels"]), tuple(part["row_shape"]))
    sets = (_matrix(column.values), column.offsets.to_numpy()[np.append(ok, True)], form.names)
    return Cells(*sets, grid=form.shape or ()) if part["block"] == "Cells" else Sets(*sets)
