"""A distribution as a table of its quantiles, in which any value can be looked up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.numerics import Array
from neyman.numerics.optimise import count_leading


@dataclass(frozen=True, eq=False)
class QuantileTable:
    """Rising `quantiles`, (m,) or (rows, m), and the (m,) `scores` that they stand for."""

    quantiles: Array
    scores: Array

    def quantile(self, row: Array) -> Callable[[Any], Array]:
        """From a column of the table to its value in each `row`. A fractional row lies between two."""
        below = row.astype(int)
        share, above = row - below, (below + 1).clip(max=len(self.quantiles) - 1)
        if not share.any():
            return lambda column: self.quantiles[below, column]
        return lambda column: (
            (1 - share) * self.quantiles[below, column] + share * self.quantiles[above, column]
        )

    def look_up(self, values: Array, row: Array | None = None) -> tuple[Array, Array]:
        """The score of each value, held at the table's ends, and how far beyond those the value lies."""
        if row is None:
            return np.interp(values, self.quantiles, self.scores), values - values.clip(
                *self.quantiles[[0, -1]]
            )
        quantile = self.quantile(row)
        inside = values.clip(quantile(0), quantile(-1))
        column = count_leading(lambda i: quantile(i) < inside, inside.shape, len(self.scores) - 1).clip(1)
        low, high = quantile(column - 1), quantile(column)
        share = (inside - low) / (high - low).clip(1e-300)
        return self.scores[column - 1] + share * np.diff(self.scores)[column - 1], values - inside


def row_at(theta: Array, nodes: Array) -> Array:
    """The fractional row of each θ, in a table that has a row for each node."""
    return np.interp(theta, nodes, np.arange(len(nodes)))
