"""Rows of a file, with each column's role."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from neyman.data import Sets, join
from neyman.files.tables import concatenate


@dataclass(frozen=True, eq=False)
class Rows:
    """n rows of a file, which unpack as ``theta, x``.

    Attributes:
        table: a data frame of every column that was read. One without a role is only carried along.
        parameters: the names of the columns of θ.
        features: the names of the columns of x.
        ids: the names of the columns that identify a row.
        particles: each jet's candidates, as n `Sets` of (pt, y, phi, pid), or None.
        are_jets: whether the rows come from MOD or NanoAOD files.
        grouped_by: the names of the columns on which related rows agree.
    """

    table: pd.DataFrame
    parameters: list[str]
    features: list[str]
    ids: list[str]
    particles: Sets | None = None
    are_jets: bool = False
    grouped_by: Sequence[str] = ()

    @property
    def theta(self) -> pd.DataFrame | None:
        """The parameters, as an (n, d) data frame; None for observations."""
        return self.table[self.parameters] if self.parameters else None

    @property
    def x(self) -> Any:
        """The features: an (n, k) data frame, or for jets ``{"jet": frame, "particles": sets}``."""
        if not self.are_jets:
            return self.table[self.features]
        jet = {"jet": self.table[self.features]} if self.features else {}
        return jet if self.particles is None else {**jet, "particles": self.particles}

    @property
    def groups(self) -> pd.Series | None:
        """(n,) labels that related rows share, such as the jets of one event; None if no columns give them.

        The series is named after its columns. A group has the same label in every chunk.
        """
        if not self.grouped_by:
            return None
        columns = self.table[list(self.grouped_by)]
        if unlabelled := int(columns.isna().all(axis=1).sum()):
            raise ValueError(
                f"{unlabelled:,} rows have nothing in {', '.join(columns)}, so their group is unknown. "
                "Give each a label: a row that is related to no other gets one of its own."
            )
        if columns.shape[1] == 1:
            return columns.iloc[:, 0]
        return pd.util.hash_pandas_object(columns, index=False).rename(", ".join(columns))

    def __iter__(self) -> Iterator[Any]:
        return iter((self.theta, self.x))


def gather(chunks: Iterable[Rows]) -> Rows:
    """All the chunks as one."""
    parts = list(chunks)
    particles = None if parts[0].particles is None else join([part.particles for part in parts])
    return replace(parts[0], table=concatenate([part.table for part in parts]), particles=particles)
