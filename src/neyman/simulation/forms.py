"""What a simulator returned, as blocks, and the way back to the form in which it came."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from neyman.data import SOLE, Block, Blocks, Cells, Sets, Table, join, offsets_of
from neyman.data.inputs import as_array, as_observations
from neyman.numerics import Array


class Form(NamedTuple):
    """How one part of the output was given. `shape` is a row's, and None where rows differ."""

    kind: str  # array, vectors, list, block, columns, records, awkward, or a data frame library
    shape: tuple[int, ...] | None
    names: tuple[str, ...] | None
    width: int  # of the block; 0 while every set has been empty
    in_dict: bool


Forms = dict[str, Form]


def to_blocks(x: Any) -> tuple[Blocks, Forms]:
    parts = {str(key): part for key, part in x.items()} if isinstance(x, Mapping) else {SOLE: x}
    ready = {key: _vectors_as_sets(part) for key, part in parts.items()}
    blocks = as_observations(ready if isinstance(x, Mapping) else ready[SOLE]).source.blocks  # type: ignore[attr-defined]
    in_dict = isinstance(x, Mapping) and list(blocks) == list(parts)
    return blocks, {key: _form(parts[key] if in_dict else x, block, in_dict) for key, block in blocks.items()}


def common_forms(first: Forms, second: Forms) -> Forms:
    """The forms that describe two outputs together. An output with no usable row has none."""
    if first == second or not first or not second:
        return first or second
    common = {key: _widen(form, second.get(key, form)) for key, form in first.items()}
    if common != {key: _widen(form, first.get(key, form)) for key, form in second.items()}:
        raise ValueError(
            f"The simulator's output changed from {_describe(first)} to {_describe(second)}. "
            "Return the same form, columns and shape of row from every call."
        )
    return common


def drain(parts: Sequence[Blocks], forms: Forms) -> Blocks:
    """Join `parts` along their rows, leaving them empty."""
    return {key: _drain([part.pop(key) for part in parts], form.width) for key, form in forms.items()}


def _drain(blocks: list[Any], width: int) -> Block:
    """Sets are freed as they are copied, since `join` would need room for all of them twice."""
    if isinstance(blocks[0], Table):
        return join(blocks)
    offsets = offsets_of(np.concatenate([block.sizes for block in blocks]))
    dtype = np.result_type(*{block.values.dtype for block in blocks})
    whole = replace(blocks[0], values=np.empty((offsets[-1], max(width, 1)), dtype), offsets=offsets)
    end = offsets[-1]
    while blocks:
        values = blocks.pop().values
        whole.values[end - len(values) : end] = values.reshape(-1, max(width, 1))
        end -= len(values)
    return whole


def settle(block: Block, form: Form) -> Block:
    """Vectors that all turned out to have one length are a table."""
    if form.kind == "vectors" and form.shape is not None:
        return Table(block.values.reshape(len(block), *form.shape))
    return block


def from_blocks(blocks: Blocks, forms: Forms) -> Any:
    parts = {key: _restore(blocks[key], form) for key, form in forms.items()}
    return parts if next(iter(forms.values())).in_dict else parts[SOLE]


def _is_vectors(data: Any) -> bool:
    listed = isinstance(data, list | tuple) or (isinstance(data, np.ndarray) and data.dtype == object)
    return listed and len(data) > 0 and all(np.ndim(item) == 1 for item in data)


def _vectors_as_sets(data: Any) -> Any:
    """A few vectors may have one length by chance, so they are sets until every row has been seen."""
    if not _is_vectors(data):
        return data
    vectors = [as_array(item, "x") for item in data]
    return Sets(np.concatenate(vectors)[:, None], offsets_of([len(vector) for vector in vectors]))


def _form(data: Any, block: Block, in_dict: bool) -> Form:
    kind, shape = "array", block.grid if isinstance(block, Cells) else None
    if isinstance(data, Table | Sets):
        kind = "block"
    elif isinstance(data, Mapping):
        kind = "columns"
    elif _is_vectors(data):
        lengths = {len(vector) for vector in data}
        kind, shape = "vectors", (tuple(lengths) if len(lengths) == 1 and 0 not in lengths else None)
    elif type(data).__module__.startswith("awkward"):
        kind, shape = "awkward", (block.values.shape[1:] if data.ndim > 1 + isinstance(block, Sets) else ())
    elif type(block) is Sets:
        kind = "list"
    elif isinstance(data, np.ndarray) and data.dtype.names:
        kind = "records"
    elif not isinstance(data, np.ndarray) and nw.dependencies.is_into_dataframe(data):
        kind = nw.from_native(data).implementation.value
    else:
        shape = tuple(np.shape(data)[1:])
    return Form(kind, shape, block.names, block.values.shape[1] if block.values.size else 0, in_dict)


def _widen(form: Form, other: Form) -> Form:
    if form.kind == "list" and other.kind == "vectors" and not other.width:
        return form
    if form.kind == "vectors" and not form.width and other.kind == "list":  # [] for an empty set
        return other
    ragged = form.kind == "vectors" and form.shape != other.shape
    return form._replace(shape=None if ragged else form.shape, width=form.width or other.width)


def _describe(forms: Forms) -> str:
    return ", ".join(f"{key} ({f.kind}, rows of {f.names or f.shape or f.width})" for key, f in forms.items())


def _restore(block: Block, form: Form) -> Any:
    if form.kind == "block":
        return block
    if isinstance(block, Cells):
        return _dense(block)
    if form.kind == "awkward":
        import awkward as ak

        rows = ak.Array(_columns(block) if block.names else block.values.reshape(-1, *form.shape or ()))
        return ak.unflatten(rows, block.sizes) if isinstance(block, Sets) else rows
    if isinstance(block, Sets):
        return [item[:, 0] for item in block] if form.kind == "vectors" else list(block)
    if form.shape is not None:
        values = _columns(block).popitem()[1] if block.labels else block.values
        return values.reshape(len(block), *form.shape)
    columns = _columns(block)
    if form.kind == "records":
        return np.rec.fromarrays(list(columns.values()), dtype=[(n, c.dtype) for n, c in columns.items()])
    if form.kind == "columns":
        return columns
    listed = {name: c.tolist() if name in block.labels else c for name, c in columns.items()}
    for name in block.labels:
        listed[name] = [text or None for text in listed[name]]
    return nw.from_dict(listed, backend=form.kind).to_native()  # type: ignore[arg-type]


def _columns(block: Block) -> dict[str, Array]:
    names = block.names or map(str, range(block.values.shape[1]))
    columns = dict(zip(names, block.values.T, strict=True))
    for name, labels in getattr(block, "labels", {}).items():
        columns[name] = np.array([*labels, ""])[np.nan_to_num(columns[name], nan=-1).astype(int)]
    return columns


def _dense(cells: Cells) -> Array:
    dense = np.zeros((len(cells), *cells.grid), dtype=cells.values.dtype)
    failed = np.isnan(cells.values[:, 0])
    hits, owners = cells.values[~failed], cells.owners
    dense[(owners[~failed], *hits[:, :3].astype(int).T)] = hits[:, 3]
    dense[owners[failed]] = np.nan
    return dense
