"""The forms that observations take: tables, ragged sets and sparse cells, alone or several together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from neyman.numerics import Array


def find_columns(wanted: str | Sequence[str | int], names: Sequence[str], where: str) -> list[int]:
    """Positions of `wanted` in `names`. Letter case counts only where it tells two columns apart."""
    exact = {name: i for i, name in enumerate(names)}
    positions = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if not isinstance(name, str):
            matches = [int(name)] if 0 <= name < len(names) else []
        elif name in exact:
            matches = [exact[name]]
        else:
            matches = [i for i, other in enumerate(names) if other.casefold() == name.casefold()]
        if len(matches) != 1:
            listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
            raise ValueError(f"There is no column {name!r} in {where}. Its columns are: {listed}.")
        positions += matches
    return positions


@dataclass(frozen=True, eq=False)
class Table:
    """(n, k) numbers. A text column holds positions in its entry of `labels`; missing is NaN."""

    values: Array
    names: tuple[str, ...] | None = None
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    row_shape: tuple[int, ...] = (-1,)  # of a row before it was flattened

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> Table:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class Sets:
    """Ragged sets, end to end: set i is ``values[offsets[i]:offsets[i + 1]]``, of shape (mᵢ, k).

    Args:
        values: (Σ mᵢ, k) the elements of all n sets, in any units.
        offsets: (n + 1,) the row at which each set starts, and then the number of rows.
        names: the k columns, if they have names.
    """

    values: Array
    offsets: Array
    names: tuple[str, ...] | None = None

    @property
    def sizes(self) -> Array:
        """(n,) the number of elements in each set."""
        return np.diff(self.offsets)

    @property
    def owners(self) -> Array:
        """For each element, the set that it belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Array]:
        return (self.values[a:b] for a, b in zip(self.offsets[:-1], self.offsets[1:], strict=True))

    def __getitem__(self, rows: Any) -> Any:
        """One set as an array, or several as sets."""
        starts, stops = self.offsets[:-1][rows], self.offsets[1:][rows]
        if np.ndim(starts) == 0:
            return self.values[starts:stops]
        offsets = offsets_of(stops - starts)
        elements = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        return replace(self, values=self.values.take(elements, axis=0), offsets=offsets)


@dataclass(frozen=True, eq=False)
class Cells(Sets):
    """Sparse (n, z, y, x) grids: each event is the set of its cells that are not zero.

    Args:
        values: (hits, 4) rows of (z, y, x, value): a cell's three indices, and its content in any units.
        offsets: (n + 1,) the row at which each event starts, and then the number of rows.
        names: the four columns.
        grid: the number of cells along z, y and x.
    """

    names: tuple[str, ...] | None = ("z", "y", "x", "value")
    grid: tuple[int, ...] = ()

    @classmethod
    def from_hits(cls, cell: Array, value: Array, offsets: Array, grid: Sequence[int]) -> Self:
        """Cells from lists of hits, without ever making the dense grid.

        Args:
            cell: (hits,) flat indices into `grid`.
            value: (hits,) their contents.
            offsets: (n + 1,) event i owns hits ``offsets[i]:offsets[i + 1]``.
            grid: the number of cells along z, y and x.
        """
        values = np.empty((len(cell), 4), dtype=np.float32)
        values[:, 0], values[:, 1], values[:, 2] = np.unravel_index(cell, tuple(grid))
        values[:, 3] = value
        return cls(values, np.asarray(offsets, dtype=np.int64), grid=tuple(map(int, grid)))

    @classmethod
    def from_dense(cls, dense: Array) -> Self:
        """Cells from full grids.

        Args:
            dense: (n, z, y, x) contents.
        """
        flat = dense.reshape(len(dense), np.prod(dense.shape[1:]))
        event, cell = np.nonzero(flat)
        offsets = offsets_of(np.bincount(event, minlength=len(dense)))
        return cls.from_hits(cell, flat[event, cell], offsets, dense.shape[1:])


Block = Table | Sets
Blocks = dict[str, Block]
SOLE = "x"  # the key of observations that came as one block, not as a dict
GIVEN = "given"  # the key of known conditions that came apart from x
AUXILIARY = "auxiliary"  # the key of the measurements of constrained parameters


def offsets_of(sizes: Any) -> Array:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def recode(table: Table, labels: Mapping[str, tuple[str, ...]]) -> Table:
    """The same table with its text numbered as in `labels`. Text that is not there becomes -1."""
    if table.labels == labels:
        return table
    values = table.values.copy()
    for name, known in labels.items():
        position = {label: i for i, label in enumerate(known)}
        codes = np.array([position.get(label, -1) for label in table.labels.get(name, ())] + [np.nan])
        column = values[:, (table.names or ()).index(name)]
        column[:] = codes[np.nan_to_num(column, nan=-1).astype(int)]
    return replace(table, values=values, labels=dict(labels))


def join(parts: Sequence[Any]) -> Any:
    """Concatenate blocks of one form along their rows."""
    first = parts[0]
    if isinstance(first, Sets):
        offsets = offsets_of(np.concatenate([part.sizes for part in parts]))
        return replace(first, values=np.concatenate([part.values for part in parts]), offsets=offsets)
    text = {name for part in parts for name in part.labels}
    labels = {name: tuple(sorted({s for part in parts for s in part.labels.get(name, ())})) for name in text}
    return replace(
        first, values=np.concatenate([recode(part, labels).values for part in parts]), labels=labels
    )


def as_numbers(blocks: Blocks) -> Array:
    """(n, k): each table as it is, and each set as its size and the mean of its elements."""
    columns = []
    for block in blocks.values():
        if isinstance(block, Table):
            columns.append(block.values)
        else:
            owners = block.owners
            sums = [np.bincount(owners, column, len(block)) for column in block.values.T]
            columns.append(np.column_stack([block.sizes, *(sums / block.sizes.clip(1))]))
    return np.concatenate(columns, axis=1, dtype=float)


def default_names(stem: str, count: int) -> tuple[str, ...]:
    return (stem,) if count == 1 else tuple(f"{stem}{i}" for i in range(count))


def match_columns(
    block: Any, names: Sequence[str] | None, width: int, what: str, one_row: bool = False
) -> Any:
    """`block` with the columns seen before: by name where both have names, or else by position."""
    if names and block.names:
        columns = find_columns(names, block.names, what)
        values = block.values if columns == list(range(len(block.names))) else block.values[:, columns]
        if isinstance(block, Sets):
            return replace(block, values=values, names=tuple(names))
        found = {name: block.names[i] for name, i in zip(names, columns, strict=True)}
        return Table(
            values, tuple(names), {n: block.labels[f] for n, f in found.items() if f in block.labels}
        )
    values = block.values
    if values.size == 0 or (one_row and values.size == width):
        values = values.reshape(-1, width)
    if values.shape[1] != width:
        expected = f"{width} ({', '.join(names[:20])})" if names else width
        raise ValueError(f"{what} has {values.shape[1]} columns, but {expected} are expected. Give the same.")
    return replace(block, values=values, names=tuple(names) if names else None)


def shape_of(block: Any) -> tuple[int, ...]:
    """Of one row of a table or of cells."""
    return (
        block.grid
        if isinstance(block, Cells)
        else np.empty(block.values.shape[1]).reshape(block.row_shape).shape
    )
