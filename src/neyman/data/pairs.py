"""Checked (θ, x) pairs, and the record of the rows that could not be used."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data.blocks import GIVEN
from neyman.data.inputs import as_observations, as_theta, as_weights, check_lengths
from neyman.data.observations import Observations
from neyman.data.schema import Schema, with_given
from neyman.data.space import MAX_PARAMETERS, Space
from neyman.numerics import Array
from neyman.numerics.samples import at_most, effective_size

Conditions = tuple[tuple[str, int], ...]  # where each known condition is: (part of x, column)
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

    def __len__(self) -> int:
        return len(self.theta)

    def __getitem__(self, rows: Array | slice) -> Pairs:
        return replace(self, theta=self.theta[rows], x=self.x[rows], weights=self.weights[rows])

    @property
    def effective_size(self) -> float:
        return effective_size(self.weights)

    def sample(self, n: int) -> Pairs:
        return self[at_most(n, len(self))]

    def of_parameters(self, columns: list[int]) -> Pairs:
        return replace(self, theta=self.theta[:, columns], names=tuple(self.names[i] for i in columns))

    def followed_by(self, other: Pairs) -> Pairs:
        return replace(
            self,
            theta=np.concatenate([self.theta, other.theta]),
            x=self.x.followed_by(other.x),
            weights=np.concatenate([self.weights, other.weights]),
            dropped=self.dropped + other.dropped,
        )

    def read_as(self, schema: Schema) -> Pairs:
        """With x in the columns of `schema`, and then any known conditions that it lacks."""
        if schema is self.schema:
            return self
        extra = {key: self.schema.parts[key] for key, _ in self.conditions if key not in schema.parts}
        merged = Schema(schema.parts | extra)
        conditions = tuple(
            merged.locate(part.columns[i])[0]
            if (part := self.schema.parts[key]).names and merged.parts[key].names
            else (key, i)
            for key, i in self.conditions
        )
        pairs = as_pairs(self.theta, self.x, weights=self.weights, schema=merged)
        return replace(pairs, names=self.names, conditions=conditions, dropped=self.dropped + pairs.dropped)

    def split(self, shares: list[float], rng: np.random.Generator) -> list[Pairs]:
        """Random disjoint parts with these shares of the rows, and a last one with the rest."""
        cuts = (np.cumsum(shares) * len(self)).astype(int)
        return [self[np.sort(rows)] for rows in np.split(rng.permutation(len(self)), cuts)]

    def require(self, least: int, purpose: str) -> Pairs:
        if len(self) < least or self.effective_size < least - 0.5:
            worth = f", worth {self.effective_size:,.0f} unweighted" if len(self) >= least else ""
            dropped = f" {self.dropped}" if self.dropped.total else ""
            raise ValueError(
                f"Too few pairs: {purpose} needs at least {least:,}, and {len(self):,} are usable{worth}."
                f"{dropped} Give or simulate more."
            )
        return self


def as_pairs(
    theta: Any,
    x: Any,
    *,
    weights: Any = None,
    given: Any = None,
    space: Space | None = None,
    schema: Schema | None = None,
) -> Pairs:
    """Check pairs, and drop those that cannot be used. `given` names columns of x, or holds values."""
    if theta is None or x is None:
        raise ValueError("Give both theta and x, or else a simulator and a space.")
    theta, names = as_theta(theta, space.names if space else None)
    if len(names) > MAX_PARAMETERS:
        raise ValueError(
            f"theta has {len(names):,} columns; the limit is {MAX_PARAMETERS}. It comes before x."
        )
    by_name = _names_columns(given)
    x = schema.read(x, given) if schema else with_given(as_observations(x), None if by_name else given)
    check_lengths(theta=theta, x=x)
    if not schema:
        schema = Schema.of(x)
        x = schema.read(x)
    weights = as_weights(weights, len(theta))

    known = np.isfinite(theta).all(axis=1)
    usable = np.concatenate([schema.usable(blocks) for blocks in x.chunks()])
    tests = {
        "with NaN or infinity in theta": known,
        "with NaN or infinity in x": usable,
        "with a zero, NaN or infinite weight": (weights > 0) & np.isfinite(weights),
        "outside the space": space.contains(theta) if space else known,
    }
    keep, reasons = np.ones(len(theta), dtype=bool), {}
    for reason, passed in tests.items():
        if lost := int((keep & ~passed).sum()):
            reasons[reason] = lost
        keep &= passed
    depends = [n for n, column in zip(names, theta[known].T, strict=True) if _varies(usable[known], column)]
    conditions = schema.locate(given) if by_name else ()
    if GIVEN in schema.parts:
        conditions += tuple((GIVEN, i) for i in range(len(schema.parts[GIVEN].columns)))
    pairs = Pairs(theta, names, x, weights, schema, conditions, Dropped(reasons, tuple(depends)))
    return pairs if keep.all() else pairs[keep]


def condition_values(conditions: Conditions, blocks: Any) -> Array:
    rows = len(next(iter(blocks.values())))
    columns = (np.log(blocks[key].sizes) if i == SIZE else blocks[key].values[:, i] for key, i in conditions)
    return np.column_stack([np.empty((rows, 0)), *columns])


def condition_names(conditions: Conditions, schema: Schema) -> list[str]:
    def name(key: str, i: int) -> str:
        part = schema.parts[key]
        return "log(events)" if i == SIZE else part.columns[i] if part.names else f"{key}[{i}]"

    return [name(key, i) for key, i in conditions]


def _names_columns(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return len(given) <= MAX_PARAMETERS and all(isinstance(item, str | int) for item in given)
    return isinstance(given, str)


def _varies(passed: Array, column: Array) -> bool:
    """Whether the share that passed differs between fifths of `column` (χ² test at 0.1%)."""
    if passed.all() or passed.sum() < 5:
        return False
    fifths = np.array_split(passed[np.argsort(column)], 5)
    rate = passed.mean()
    return sum(len(f) * (f.mean() - rate) ** 2 for f in fifths) / (rate * (1 - rate)) > 18.47
