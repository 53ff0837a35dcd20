"""Rows of x that are loaded only when they are needed, from memory or from a store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from neyman.data.blocks import Blocks, join
from neyman.numerics import Array
from neyman.numerics.samples import at_most


class Source(Protocol):
    """Where rows are kept: in memory, or in a store that need not fit in it."""

    def __len__(self) -> int: ...
    def take(self, rows: Array) -> Blocks: ...


@dataclass(frozen=True, eq=False)
class InMemory:
    blocks: Blocks

    def __len__(self) -> int:
        return len(next(iter(self.blocks.values())))

    def take(self, rows: Array) -> Blocks:
        return {key: block[rows] for key, block in self.blocks.items()}


@dataclass(frozen=True, eq=False)
class Observations:
    """Some rows of a source. Indexing copies nothing; `load` does."""

    source: Source
    rows: Array

    @classmethod
    def of(cls, source: Source | Blocks) -> Observations:
        held = InMemory(source) if isinstance(source, dict) else source
        return cls(held, np.arange(len(held)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Observations:
        return Observations(self.source, self.rows[rows])

    def map(self, change: Callable[[Blocks], Blocks]) -> Observations:
        """These rows, changed as they are loaded."""
        return Observations.of(_Derived(len(self), partial(self._changed, change)))

    def beside(self, other: Observations) -> Observations:
        """The parts of both, row for row."""
        return Observations.of(_Derived(len(self), partial(self._merged, other)))

    def followed_by(self, other: Observations) -> Observations:
        return Observations.of(_Derived(len(self) + len(other), partial(self._joined, other)))

    def load(self) -> Blocks:
        return self.source.take(self.rows)

    def sample(self, n: int) -> Observations:
        """At most `n` rows, spread over all of them."""
        return self[at_most(n, len(self))]

    def numbers_a_row(self) -> float:
        probe = self.sample(64)
        return max(sum(block.values.size for block in probe.load().values()) / max(len(probe), 1), 1)

    def chunks(self, numbers: int = 4_000_000, most: int = 1 << 18) -> Iterator[Blocks]:
        """Load in order, about `numbers` numbers or at `most` rows at a time. No rows give one chunk."""
        step = int(np.clip(numbers / self.numbers_a_row(), 1, most))
        return (self[start : start + step].load() for start in range(0, max(len(self), 1), step))

    def _changed(self, change: Callable[[Blocks], Blocks], rows: Array) -> Blocks:
        return change(self[rows].load())

    def _merged(self, other: Observations, rows: Array) -> Blocks:
        return self[rows].load() | other[rows].load()

    def _joined(self, other: Observations, rows: Array) -> Blocks:
        late = rows >= len(self)
        first, second = self[rows[~late]].load(), other[rows[late] - len(self)].load()
        back = np.argsort(np.argsort(late, kind="stable"))
        return {key: join([first[key], second[key]])[back] for key in first}


@dataclass(frozen=True, eq=False)
class _Derived:
    length: int
    take: Any  # from rows to their blocks

    def __len__(self) -> int:
        return self.length
