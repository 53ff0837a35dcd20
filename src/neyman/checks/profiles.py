"""A mean or a width in bins of one column, with weights and errors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neyman.data import find_columns
from neyman.data.inputs import as_table, as_theta, as_weights, check_lengths
from neyman.data.results import Result
from neyman.numerics import Array
from neyman.numerics.samples import effective_size, equal_bins, mean_and_error

LEAST_ROWS = 5  # effective rows in a bin; the scatter of fewer gives no usable error

Measure = Callable[[Array, Array], tuple[float, float]]  # (values, weights) to a number and its error


class Column(NamedTuple):
    name: str
    values: Array


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Result):
    """`value` ± `error` in the bins between `edges`, and NaN in a bin with under five effective rows.

    `centre` is each bin's mean position and `count` its effective number of rows. `ideal` is the value to
    compare with, if there is one. `left_out` counts rows with NaN or infinity. `quantity` and `along` name
    the axes. `edges` has one entry more than there are bins, and the other arrays have one for each.
    """

    quantity: str
    along: str
    edges: Array
    centre: Array
    count: Array
    value: Array
    error: Array
    ideal: float | None
    left_out: int

    def heading(self) -> str:
        return f"{self.quantity} against {self.along}{left_out_note(self.left_out)}"

    def columns(self) -> dict[str, Any]:
        measured = {name: getattr(self, name) for name in ("centre", "count", "value", "error")}
        return {"from": self.edges[:-1], "to": self.edges[1:]} | measured


def left_out_note(count: int) -> str:
    return f" ({count:,} rows with NaN or infinity are left out)" if count else ""


def profile(
    quantity: str,
    measure: Measure,
    values: Array,
    along: Column,
    bins: Any,
    weights: Any,
    ideal: float | None = None,
) -> Profile:
    """`bins` is a number of equally filled bins, or their edges."""
    check_lengths(theta=values, along=along.values)
    (values, position, weights), left_out = finite_rows(values, along.values, weights=weights)
    edges, index = _bins(position, bins)
    table = np.full((len(edges) - 1, 4), [np.nan, 0, np.nan, np.nan])
    for i in np.intersect1d(index, np.arange(len(table))):
        rows = index == i
        table[i, :2] = np.average(position[rows], weights=weights[rows]), effective_size(weights[rows])
        if table[i, 1] > LEAST_ROWS - 1e-6:
            table[i, 2:] = measure(values[rows], weights[rows])
    centre, count, value, error = table.T
    if not count.any():
        raise ValueError(
            f"No row falls in the bins: {along.name} runs from {position.min():.6g} to {position.max():.6g}. "
            "Give edges in that range."
        )
    return Profile(quantity, along.name, edges, centre, count, value, error, ideal, left_out)


def finite_rows(*columns: Array, weights: Any) -> tuple[list[Array], int]:
    """The columns and weights of the rows that count, and how many others were not finite."""
    table = np.array([*columns, as_weights(weights, len(columns[0]))])
    finite = np.isfinite(table).all(axis=0)
    if not (kept := finite & (table[-1] > 0)).any():
        raise ValueError("No row has finite values and a positive weight. Check the inputs for NaN.")
    return list(table[:, kept]), int((~finite).sum())


def _bins(position: Array, bins: Any) -> tuple[Array, Array]:
    if isinstance(bins, int | np.integer) and bins > 0:
        return equal_bins(position, int(bins))
    edges = np.asarray(bins, dtype=float)
    if edges.ndim != 1 or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError(f"bins must be a positive whole number, or rising edges; got {bins!r}.")
    return edges, np.searchsorted(edges, position, side="right") - 1 - (position == edges[-1])


def mean(values: Array, weights: Array) -> tuple[float, float]:
    (centre, error), n = mean_and_error(values, weights), effective_size(weights)
    return centre, error * (n / (n - 1)) ** 0.5


def width(values: Array, weights: Array) -> tuple[float, float]:
    """The standard deviation. Its error comes from the fourth moment, so that heavy tails count."""
    n = effective_size(weights)
    variance, error = mean((values - np.average(values, weights=weights)) ** 2 * n / (n - 1), weights)
    return variance**0.5, error / (2 * variance**0.5) if variance else 0.0


def one_column(data: Any, what: str) -> Column:
    table = as_table(data, what)
    if table.values.shape[1] != 1 or table.labels:
        raise ValueError(f"{what} must be one column of numbers, with a value for each row.")
    return Column(table.names[0] if table.names else what, table.values[:, 0].astype(float))


def axis_column(along: Any, theta: Array, names: tuple[str, ...], default: int = 0) -> Column:
    """What to bin in: a parameter, by name or by default, or any other column."""
    if along is not None and not isinstance(along, str):
        return one_column(along, "along")
    j = default if along is None else find_columns(along, names, "theta")[0]
    return Column(names[j], theta[:, j])


def named_theta(theta: Any, *known: tuple[str, ...]) -> tuple[Array, tuple[str, ...]]:
    """θ with its own names, or else with the first of `known` that has one for each column."""
    table = as_table(theta, "theta")
    fitting = [names for names in known if len(names) == table.values.shape[1]]
    return as_theta(table, fitting[0] if fitting and not table.names else None)
