"""Checked (θ, x) pairs, and the record of the rows that could not be used."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data.axes import Integer
from neyman.data.blocks import as_numbers, match_columns, recode
from neyman.data.inputs import as_row, as_table, is_flat
from neyman.data.observations import Observations
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.samples import along_curve, at_most, cancelled, effective_size, split_rows

Conditions = tuple[tuple[str, int], ...]  # where each known condition is: (part of x, column)
_MOST_NODES = 40
_COMPARED = 6  # columns of θ, and of x, by which pairs count as similar
SIZE = -1  # in place of a column: the logarithm of the number of elements in a set


@dataclass(frozen=True)
class Dropped:
    """How many rows were left out, by reason, and the parameters that unusable x's depend on."""

    reasons: dict[str, int]
    depends_on: tuple[str, ...] = ()

    @property
    def total(self) -> int:
        return sum(self.reasons.values())

    def __add__(self, other: Dropped) -> Dropped:
        return replace(self, reasons=dict(Counter(self.reasons) + Counter(other.reasons)))

    def __str__(self) -> str:
        if not self.total:
            return "No rows were dropped."
        text = f"Dropped {self.total:,} rows: " + "; ".join(f"{n:,} {why}" for why, n in self.reasons.items())
        if self.depends_on:
            text += (
                f". The share of failed rows depends on {', '.join(self.depends_on)}: "
                "results hold for an observation that did not fail"
            )
        return text + "."


@dataclass(frozen=True, eq=False)
class Pairs:
    theta: Array
    names: tuple[str, ...]
    x: Observations
    weights: Array
    schema: Schema
    conditions: Conditions
    dropped: Dropped
    groups: Array | None = None  # a number that related rows share
    space: Space | None = None  # if one was declared; it may hold further parameters

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: Array | slice) -> Pairs:
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self, theta=self.theta[rows], x=self.x[rows], weights=self.weights[rows], groups=groups
        )

    @property
    def range(self) -> Space:
        """The smallest space that holds θ, with the kinds of axis that were declared."""
        return Space.around(self.names, self.theta, self.space)

    @property
    def grid(self) -> dict[int, Array]:
        """The nodes of each continuous parameter that takes only a few values, by its position."""
        whole = self.range.are(Integer)
        few = {j: np.unique(values) for j, values in enumerate(self.theta.T) if not whole[j]}
        return {j: nodes for j, nodes in few.items() if len(nodes) <= _MOST_NODES}

    @property
    def independent(self) -> int:
        """The number of groups, where a row that is related to no other is one."""
        return len(self) if self.groups is None else len(np.unique(self.groups))

    @property
    def effective_size(self) -> float:
        return effective_size(self.weights)

    def sample(self, n: int) -> Pairs:
        return self[at_most(n, len(self))]

    def positive(self) -> Pairs:
        """With each negative weight taken off those of similar pairs, since a network learns from chances."""
        if self.weights.min(initial=0) >= 0:
            return self
        numbers = np.concatenate([as_numbers(blocks)[:, :_COMPARED] for blocks in self.x.chunks()])
        order, weights = (
            along_curve(np.hstack([self.theta[:, :_COMPARED], np.nan_to_num(numbers)])),
            np.empty(len(self)),
        )
        weights[order] = cancelled(self.weights[order])
        return replace(self, weights=weights)[weights > 0]

    def of_parameters(self, columns: list[int]) -> Pairs:
        return replace(self, theta=self.theta[:, columns], names=tuple(self.names[i] for i in columns))

    def followed_by(self, other: Pairs) -> Pairs:
        """For pairs without groups, as a simulator gives them."""
        return replace(
            self,
            theta=np.concatenate([self.theta, other.theta]),
            x=self.x.followed_by(other.x),
            weights=np.concatenate([self.weights, other.weights]),
            dropped=self.dropped + other.dropped,
        )

    def split(self, shares: list[float], rng: np.random.Generator) -> list[Pairs]:
        """Random disjoint parts with these shares of the rows, and a last one with the rest."""
        return [self[rows] for rows in split_rows(len(self), shares, self.groups, rng)]

    def require(self, least: int, purpose: str) -> Pairs:
        if len(self) < least or self.effective_size < least - 0.5:
            worth = f", worth {self.effective_size:,.0f} unweighted" if len(self) >= least else ""
            dropped = f" {self.dropped}" if self.dropped.total else ""
            raise ValueError(
                f"Too few pairs: {purpose} needs at least {least:,}, and {len(self):,} are usable{worth}."
                f"{dropped} Give or simulate more."
            )
        if self.groups is not None:
            groups = effective_size(np.bincount(self.groups, self.weights))
            if groups < least / 4 - 0.5:
                raise ValueError(
                    f"Too few independent pairs: {purpose} needs {least / 4:,.0f} groups of related rows, "
                    f"and these {len(self):,} rows form {groups:,.0f}. Give more objects. If rows that "
                    "share a θ were simulated independently, pass groups=False, or --groups none."
                )
        return self


def condition_values(conditions: Conditions, blocks: Any) -> Array:
    rows = len(next(iter(blocks.values())))
    columns = (np.log(blocks[key].sizes) if i == SIZE else blocks[key].values[:, i] for key, i in conditions)
    return np.column_stack([np.empty((rows, 0)), *columns])


def condition_names(conditions: Conditions, schema: Schema) -> list[str]:
    def name(key: str, i: int) -> str:
        return "log(events)" if i == SIZE else schema.column_names(key)[i]

    return [name(key, i) for key, i in conditions]


def conditions_from(given: Any, conditions: Conditions, schema: Schema) -> Array:
    """(n, g) values of the known conditions alone, matched by name and with their text numbered as in x."""
    if given is None or not conditions:
        if conditions or given is not None:
            raise ValueError(
                f"This belt has {len(conditions)} known conditions: pass their values as given=."
            )
        return np.empty((1, 0))
    names = tuple(condition_names(conditions, schema))
    labels = {name: texts for key, _ in conditions for name, texts in schema.parts[key].labels.items()}
    table = match_columns(as_table(as_row(given, names), "given"), names, len(names), "given", is_flat(given))
    return recode(table, {name: labels.get(name, ()) for name in table.labels}).values
