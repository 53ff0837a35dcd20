"""From pairs, in memory or on disk, to runs of batches in the fixed shapes that training compiles."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from neyman.data import Observations
from neyman.data.pairs import Pairs
from neyman.data.scaling import Scale
from neyman.nets.encoders import Reader
from neyman.nets.groups import Groups
from neyman.numerics import Array

BATCH = 256
_CONDENSED_BYTES = 1 << 29  # up to this, each row is condensed only once
_WINDOW = 1 << 24  # numbers of x that are loaded at a time
_SLABS = 128  # of consecutive rows, in a window


@dataclass(frozen=True, eq=False)
class Batches:
    readers: dict[str, Reader]
    scale: Scale
    length: int  # batches in a run
    group: int  # rows whose θ are contrasted

    @property
    def rows(self) -> int:
        """In one run."""
        return self.length * BATCH

    def window(self, pairs: Pairs) -> int:
        """The rows that may be loaded at a time."""
        return max(int(_WINDOW / pairs.x.numbers_a_row()), self.rows)

    def endless(self, pairs: Pairs, shares: list[Any], rng: np.random.Generator) -> Iterator[Any]:
        """Runs of groups that span `shares` of the pairs. The caller may change `shares` as they go."""
        if self._condensable(pairs) == list(self.readers):
            return self._runs(pairs, shares, rng)
        if (count := len(pairs) // self.window(pairs)) < 2:
            return self._runs(_loaded(pairs), shares, rng)
        return chain.from_iterable(
            islice(self._runs(_loaded(pairs[rows]), shares, rng), max(round(len(rows) / self.rows), 1))
            for rows in _windows(len(pairs), count, rng)
        )

    def once(self, pairs: Pairs, shares: list[Any], rng: np.random.Generator) -> list[Any]:
        """The fewest runs that have room for every pair."""
        count, per_run = -(-len(pairs) // self.rows), self.rows // self.group
        drawn = Groups(pairs.theta, pairs.weights, self.group, rng).mix(shares, count * per_run)
        return list(map(self._packer(_loaded(pairs)), np.split(drawn[: count * per_run], count)))

    def _runs(self, pairs: Pairs, shares: list[Any], rng: np.random.Generator) -> Iterator[Any]:
        pack, per_run = self._packer(pairs), self.rows // self.group
        groups = Groups(pairs.theta, pairs.weights, self.group, rng)
        while True:
            drawn = groups.mix(shares, per_run)
            for start in range(0, min(len(drawn) - per_run + 1, 16 * per_run), per_run):
                yield pack(drawn[start : start + per_run])

    def _condensable(self, pairs: Pairs) -> list[str]:
        first = pairs.x[:1].load()
        return [
            key
            for key, reader in self.readers.items()
            if hasattr(reader, "condense")
            and len(pairs) * reader.condense(first[key]).nbytes < _CONDENSED_BYTES
        ]

    def _packer(self, pairs: Pairs) -> Callable[[Array], Any]:
        """A function from groups of rows to one run."""
        readers: dict[str, Any] = self.readers
        condensed = {
            key: np.concatenate([readers[key].condense(blocks[key]) for blocks in pairs.x.chunks()])
            for key in self._condensable(pairs)
        }

        def pack(groups: Array) -> Any:
            rows, shape = groups.ravel(), (self.length, BATCH, -1)
            packed = {key: values[rows].reshape(shape) for key, values in condensed.items()}
            if rest := readers.keys() - condensed.keys():
                blocks = pairs.x[rows].load()
                packed |= {key: readers[key].pack(blocks[key], self.length) for key in rest}
            return self.scale(pairs.theta[rows]).astype(np.float32).reshape(shape), packed

        return pack


def _windows(n: int, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """All rows in `count` random windows, again and again. They come in slabs, since rows drawn one by one
    from a store would each open a file."""
    slabs = np.array_split(np.arange(n), _SLABS * count)
    while True:
        for chosen in np.sort(rng.permutation(len(slabs)).reshape(count, _SLABS)):
            yield np.concatenate([slabs[i] for i in chosen])


def _loaded(pairs: Pairs) -> Pairs:
    return replace(pairs, x=Observations.of(pairs.x.load()))
