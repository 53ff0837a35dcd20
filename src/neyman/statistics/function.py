"""A statistic that the user has written."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.data import GIVEN, SOLE, Blocks
from neyman.data.inputs import as_array
from neyman.data.space import Space
from neyman.models.foreign import tables_of
from neyman.models.model import Model
from neyman.numerics import Array
from neyman.numerics.threads import on_calling_thread
from neyman.statistics.statistic import Statistic


@dataclass(frozen=True, eq=False, repr=False)
class Function(Statistic):
    """A user's ``f(theta, x)``. The summary is x itself, flattened."""

    function: Callable[..., Any]
    shapes: dict[str, tuple[int, ...]]  # of one row of each part of x
    wants_given: bool = False
    piles_up = None

    def within(self, space: Space, sample: Blocks) -> Statistic:
        tables = tables_of(sample, self.function)
        shapes = {key: table.values[0].reshape(table.row_shape).shape for key, table in tables.items()}
        wants_given = GIVEN in shapes and GIVEN in inspect.signature(self.function).parameters
        bound = Function(self.function, shapes, wants_given)
        summary = bound.summarise(sample)[np.arange(5) % len(next(iter(sample.values())))]
        points = space.lower + space.width * np.linspace(0.2, 0.8, 7)[:, None]
        pairs = bound.evaluate(points[:5], summary)
        try:
            grid = np.diagonal(bound.evaluate(points[None], summary[:, None]))
        except (ValueError, IndexError) as error:
            raise ValueError(f"{_BROADCAST} On a grid it raised: {error}") from error
        if not np.allclose(grid, pairs, rtol=1e-4, atol=1e-6 * np.nanmedian(np.abs(pairs)), equal_nan=True):
            raise ValueError(f"{_BROADCAST} On a grid it gave other values than on pairs.")
        return bound

    def summarise(self, blocks: Blocks) -> Array:
        return np.hstack([blocks[key].values for key in self.shapes], dtype=float)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        cuts = np.cumsum([np.prod(shape) for shape in self.shapes.values()])[:-1]
        parts = zip(self.shapes.items(), np.split(summary, cuts, axis=-1), strict=True)
        x = {key: part.reshape(*part.shape[:-1], *shape) for (key, shape), part in parts}
        extra = {GIVEN: x.pop(GIVEN)} if GIVEN in x else {}
        lead = np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1])
        if 0 in lead:
            return np.empty(lead)
        values = on_calling_thread(
            self.function, theta, x.get(SOLE, x) if len(x) == 1 else x, **(extra if self.wants_given else {})
        )
        values = as_array(values, "The statistic").astype(float, copy=False)
        if values.shape not in (lead, (*lead, 1)):
            raise ValueError(f"{_BROADCAST} It gave shape {values.shape} where {lead} was due.")
        return values.reshape(lead)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


_BROADCAST = (
    "A statistic takes theta (..., d) and x (..., k), and must broadcast over the leading axes: "
    "index with [..., 0], and sum with axis=-1."
)


def as_statistic(statistic: Any) -> Statistic:
    if isinstance(statistic, Statistic):
        return statistic
    if isinstance(statistic, Model) or not callable(statistic):
        raise ValueError(
            f"A {type(statistic).__name__} is not a statistic. Give likelihood_ratio(model), waldo(model), "
            "or a function f(theta, x)."
        )
    return Function(statistic, {})
