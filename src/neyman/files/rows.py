"""Rows of a file, with each column's role."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from neyman.data import Sets, join
from neyman.files.tables import concatenate


@dataclass(frozen=True, eq=False)
class Rows:
    """Unpacks as ``theta, x``. Columns of `table` without a role are only carried along."""

    table: pd.DataFrame
    parameters: list[str]
    features: list[str]
    ids: list[str]
    particles: Sets | None = None
    are_jets: bool = False

    @property
    def theta(self) -> pd.DataFrame | None:
        return self.table[self.parameters] if self.parameters else None

    @property
    def x(self) -> Any:
        """The features: a frame, or for jets ``{"jet": frame, "particles": sets}``."""
        if not self.are_jets:
            return self.table[self.features]
        jet = {"jet": self.table[self.features]} if self.features else {}
        return jet if self.particles is None else {**jet, "particles": self.particles}

    def __iter__(self) -> Iterator[Any]:
        return iter((self.theta, self.x))


def gather(chunks: Iterable[Rows]) -> Rows:
    """All the chunks as one."""
    parts = list(chunks)
    particles = None if parts[0].particles is None else join([part.particles for part in parts])
    return replace(parts[0], table=concatenate([part.table for part in parts]), particles=particles)
