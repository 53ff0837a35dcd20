"""The calibration pairs, as a belt keeps them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neyman.data import Table
from neyman.data.pairs import Conditions, Pairs
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Rows of x that recur once their conditions are set aside, such as counts over a known background."""

    tables: dict[str, Table]
    conditions: Conditions

    @classmethod
    def of(cls, pairs: Pairs) -> Outcomes | None:
        if not pairs.conditions or any(part.form != "Table" for part in pairs.schema.parts.values()):
            return None
        some = cls(pairs.x.sample(5_000).load(), pairs.conditions).bare()  # type: ignore[arg-type]
        repeats = len(distinct_rows(some)[0]) < 0.95 * len(some)
        return cls(pairs.x.load(), pairs.conditions) if repeats else None  # type: ignore[arg-type]

    def __getitem__(self, rows: Array) -> Outcomes:
        return replace(self, tables={key: table[rows] for key, table in self.tables.items()})

    def bare(self) -> Array:
        """The columns that are not conditions."""
        known = {key: [i for part, i in self.conditions if part == key] for key in self.tables}
        return np.hstack([np.delete(table.values, known[key], axis=1) for key, table in self.tables.items()])

    def under(self, conditions: Array) -> dict[str, Table]:
        """Every outcome under each row of `conditions` in turn."""
        count = len(next(iter(self.tables.values())))
        values = {
            key: np.tile(table.values.astype(float), (len(conditions), 1))
            for key, table in self.tables.items()
        }
        for (key, i), column in zip(self.conditions, conditions.T, strict=True):
            values[key][:, i] = np.repeat(column, count)
        return {key: replace(table, values=values[key]) for key, table in self.tables.items()}


@dataclass(frozen=True, eq=False)
class Calibration:
    """The parameters of interest come first in `space` and `theta`, and each x is its summary."""

    parameters: Space  # in the user's order
    of_interest: tuple[str, ...]
    theta: Array
    summary: Array
    conditions: Array
    weights: Array
    groups: Array | None
    outcomes: Outcomes | None

    def __getitem__(self, rows: Array) -> Calibration:
        names = "theta", "summary", "conditions", "weights", "groups", "outcomes"
        return replace(self, **{n: part[rows] for n in names if (part := getattr(self, n)) is not None})

    @cached_property
    def space(self) -> Space:
        return self.parameters.select(interest_first(self.parameters, self.of_interest))

    @property
    def interest(self) -> int:
        return len(self.of_interest)

    @property
    def nuisances(self) -> Space | None:
        others = range(self.interest, len(self.space))
        return self.space.select(others) if others else None

    @property
    def original(self) -> tuple[str, ...]:
        return self.parameters.names

    @property
    def points(self) -> Array:
        return np.hstack([self.theta, self.conditions])


def interest_first(space: Space, of_interest: tuple[str, ...]) -> list[int]:
    return space.index([*of_interest, *(name for name in space.names if name not in of_interest)])
