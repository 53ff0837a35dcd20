"""What observations looked like when they were learned from, so that later ones are read the same way."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.data.blocks import (
    AUXILIARY,
    GIVEN,
    SOLE,
    Block,
    Blocks,
    Cells,
    Sets,
    Table,
    default_names,
    find_columns,
    match_columns,
    recode,
)
from neyman.data.observations import Observations
from neyman.numerics import Array

MAX_CATEGORIES = 1_000
ENOUGH_MISSING = 30  # a column with fewer gaps, or infinities, than this cannot teach what they mean
INFINITIES = (-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Part:
    """The form and columns of one block."""

    form: str
    names: tuple[str, ...] | None
    labels: dict[str, tuple[str, ...]]
    may_miss: Array
    may_be_infinite: Array  # (2, k), in the order of INFINITIES
    grid: tuple[int, ...]
    nominal: Array | None = None  # the row that stands in where x lacks this part

    @classmethod
    def of(cls, block: Block) -> Part:
        width = block.values.shape[1]
        if isinstance(block, Sets):
            never = np.zeros((2, width), bool)
            return cls(type(block).__name__, block.names, {}, never[0], never, getattr(block, "grid", ()))
        labels = {}
        for name, texts in block.labels.items():
            codes = block.values[:, (block.names or ()).index(name)]
            labels[name] = tuple(texts[int(code)] for code in np.unique(codes[~np.isnan(codes)]))
            if len(labels[name]) > min(MAX_CATEGORIES, len(block) / 2):
                raise ValueError(
                    f"The column {name!r} holds {len(labels[name]):,} different texts, too many for a "
                    "category. If it identifies rows, leave it out of the features."
                )
        missing = np.isnan(block.values)
        gaps = missing[~missing.all(axis=1)].sum(axis=0)
        infinite = np.array([(block.values == value).sum(axis=0) for value in INFINITIES])
        return cls("Table", block.names, labels, gaps >= ENOUGH_MISSING, infinite >= ENOUGH_MISSING, ())

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names or default_names("x", len(self.may_miss))

    def conform(self, block: Any, what: str) -> Block:
        if type(block).__name__ != self.form or getattr(block, "grid", ()) != self.grid:
            got = _describe(type(block).__name__, getattr(block, "grid", ()))
            raise ValueError(
                f"{what} is {got}, but was {_describe(self.form, self.grid)} in the simulations."
            )
        block = match_columns(block, self.names, len(self.may_miss), what)
        if isinstance(block, Sets):
            return block
        for name in block.labels.keys() ^ self.labels.keys():
            if not np.isnan(block.values[:, self.columns.index(name)]).all():
                now, then = ("text", "numbers") if name in block.labels else ("numbers", "text")
                raise ValueError(f"The column {name!r} of {what} holds {now}, but {then} in the simulations.")
        return recode(block, self.labels)

    def usable(self, block: Block) -> Array:
        finite = np.isfinite(block.values)
        if finite.all():
            return np.ones(len(block), dtype=bool)
        if isinstance(block, Sets):
            return np.bincount(block.owners[~finite.all(axis=1)], minlength=len(block)) == 0
        known = finite | ((block.values == np.reshape(INFINITIES, (2, 1, 1))) & self.may_be_infinite[:, None])
        known = known.any(axis=0)
        return np.all(known | (np.isnan(block.values) & self.may_miss), axis=1) & np.any(known, axis=1)


@dataclass(frozen=True, eq=False)
class Schema:
    """The parts of an observation, by name. With none, observations are taken as they come."""

    parts: dict[str, Part]

    @classmethod
    def of(cls, x: Observations) -> Schema:
        blocks = x.sample(2_000).load()
        if all(isinstance(block, Table) and block.values.shape[1] <= 200 for block in blocks.values()):
            blocks = x.sample(200_000).load()
        return cls({key: Part.of(block) for key, block in blocks.items()})

    def column_names(self, key: str) -> tuple[str, ...]:
        """Those of one part, for messages."""
        part = self.parts[key]
        return part.names or tuple(f"{key}[{i}]" for i in range(len(part.columns)))

    def __str__(self) -> str:
        def listed(key: str) -> str:
            part, names = self.parts[key], self.column_names(key)
            columns = ", ".join(names[:30]) + f" and {len(names) - 30:,} more" * (len(names) > 30)
            columns = columns if part.names else f"{len(names):,} unnamed column" + "s" * (len(names) > 1)
            form = "" if part.form == "Table" else f"{part.form.lower()} of "
            return f"{key}: " * (key != SOLE) + form + columns

        return "; ".join(map(listed, self.parts))

    def locate(self, wanted: Any) -> tuple[tuple[str, int], ...]:
        """Where columns of tables are, as (part, position)."""
        tables = {key: part.columns for key, part in self.parts.items() if part.form == "Table"}
        places = [(key, i) for key, columns in tables.items() for i in range(len(columns))]
        return tuple(places[i] for i in find_columns(wanted, [tables[key][i] for key, i in places], "x"))

    def conform(self, blocks: Blocks) -> Blocks:
        if AUXILIARY not in blocks and (part := self.parts.get(AUXILIARY)) and part.nominal is not None:
            rows = len(next(iter(blocks.values())))
            blocks = blocks | {AUXILIARY: Table(np.tile(part.nominal, (rows, 1)), part.names)}
        if absent := [key for key in self.parts if key not in blocks]:
            if absent == [GIVEN]:
                raise ValueError("The simulations came with known conditions: pass given= here too.")
            raise ValueError(f"x lacks {absent[0]!r}. The simulations had the parts {list(self.parts)}.")
        return {
            key: part.conform(blocks[key], key if key in (SOLE, GIVEN) else f"x[{key!r}]")
            for key, part in self.parts.items()
        } or blocks

    def usable(self, blocks: Blocks) -> Array:
        """Rows without a gap or an infinity where the simulations had none."""
        parts = self.parts or {key: Part.of(block[:0]) for key, block in blocks.items()}
        return np.logical_and.reduce([part.usable(blocks[key]) for key, part in parts.items()])

    def keep_usable(self, blocks: Blocks) -> tuple[Array, Blocks]:
        """Which rows are usable, and those rows."""
        usable = self.usable(blocks)
        return usable, blocks if usable.all() else {key: block[usable] for key, block in blocks.items()}

    def usable_chunks(self, x: Observations) -> Iterator[tuple[Array, Blocks]]:
        return map(self.keep_usable, x.chunks())


def _describe(form: str, grid: tuple[int, ...]) -> str:
    return {Table.__name__: "a table", Sets.__name__: "ragged sets", Cells.__name__: f"{grid} cells"}[form]
