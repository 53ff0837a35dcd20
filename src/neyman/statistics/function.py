"""A statistic that the user has written."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neyman.data import GIVEN, SOLE, Blocks
from neyman.data.axes import Integer
from neyman.data.blocks import AUXILIARY, Block, Sets, shape_of
from neyman.data.glossary import parameters_of
from neyman.data.inputs import as_array
from neyman.data.observations import Observations
from neyman.data.space import Space
from neyman.models.model import Model
from neyman.numerics import Array
from neyman.numerics.threads import on_calling_thread
from neyman.statistics.statistic import Statistic

_MOST_NUMBERS = 400_000_000  # of padded events that a calibration may hold


@dataclass(frozen=True, eq=False, repr=False)
class Function(Statistic):
    """A user's ``f(theta, x)``. The summary is x itself, flattened, with each set padded by NaN."""

    function: Callable[..., Any]
    shapes: dict[str, tuple[int, ...]]  # of one row of each part of x
    wants_given: bool = False
    wants_auxiliary: bool = False
    whole: Array | None = None  # the parameters that are integers
    longest: dict[str, int] = field(default_factory=dict)  # the most events that each ragged part can hold
    piles_up = None

    @property
    def costly(self) -> bool:  # type: ignore[override]
        return bool(self.longest)

    def with_room_for(self, x: Observations) -> Function:
        """For sets like these, and the larger ones that chance may bring."""
        ragged = {key: block for key, block in x[:1].load().items() if isinstance(block, Sets)}
        longest = dict.fromkeys(ragged, 0)
        for blocks in x.chunks() if ragged else ():
            longest = {key: max(size, int(blocks[key].sizes.max())) for key, size in longest.items()}  # type: ignore[union-attr]
        longest = {key: size + int(3 * size**0.5) for key, size in longest.items()}
        if len(x) * sum(size * ragged[key].values.shape[1] for key, size in longest.items()) > _MOST_NUMBERS:
            raise ValueError(
                f"A statistic of your own keeps the events of every pair, and these exceed {_MOST_NUMBERS:,} "
                "numbers. Give fewer pairs, or reduce each observation to a table's row first."
            )
        return replace(self, longest=longest)

    def within(self, space: Space, sample: Blocks) -> Statistic:
        shapes = {
            key: (self.longest[key], block.values.shape[1]) if isinstance(block, Sets) else shape_of(block)
            for key, block in sample.items()
        }
        wants = (key in shapes and key in parameters_of(self.function) for key in (GIVEN, AUXILIARY))
        whole = space.are(Integer) if space.are(Integer).any() else None
        bound = Function(self.function, shapes, next(wants), next(wants), whole, self.longest)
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
        return np.hstack([_flat(blocks[key], shape) for key, shape in self.shapes.items()], dtype=float)

    def evaluate(self, theta: Array, summary: Array) -> Array:
        lead = np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1])
        if 0 in lead:
            return np.empty(lead)
        theta = theta if self.whole is None else np.where(self.whole, theta.round(), theta)
        return (
            on_calling_thread(self._one_by_one, theta, summary, lead)
            if self.longest
            else self._called(theta, summary, lead)
        )

    def _one_by_one(self, theta: Array, summary: Array, lead: tuple[int, ...]) -> Array:
        """Sets differ in size, so each is given alone, with every θ that it is tested at."""
        theta, result = np.broadcast_to(theta, (*lead, theta.shape[-1])), np.empty(lead)
        rows = (1,) * (len(lead) + 1 - summary.ndim) + summary.shape[:-1]
        for index, row in zip(np.ndindex(rows), summary.reshape(-1, summary.shape[-1]), strict=True):
            place = tuple(i if size > 1 else slice(None) for i, size in zip(index, rows, strict=True))
            at = theta[place].reshape(-1, theta.shape[-1])
            result[place] = self._called(at, row, (len(at),)).reshape(result[place].shape)
        return result

    def _called(self, theta: Array, summary: Array, lead: tuple[int, ...]) -> Array:
        x, start = {}, 0
        for key, shape in self.shapes.items():
            x[key] = summary[..., start : (start := start + math.prod(shape))].reshape(
                *summary.shape[:-1], *shape
            )
        for key in self.longest:
            if np.isinf(x[key][0, 0]):
                return np.full(lead, np.nan)
            x[key] = x[key][~np.isnan(x[key][:, 0])]
        apart = {key: x.pop(key, None) for key in (GIVEN, AUXILIARY)}
        extra = {
            key: part
            for (key, part), wanted in zip(
                apart.items(), (self.wants_given, self.wants_auxiliary), strict=True
            )
            if wanted
        }
        values = on_calling_thread(self.function, theta, x.get(SOLE, x) if len(x) == 1 else x, **extra)
        values = as_array(values, "The statistic").astype(float, copy=False)
        if values.shape not in (lead, (*lead, 1)):
            raise ValueError(f"{_BROADCAST} It gave shape {values.shape} where {lead} was due.")
        return values.reshape(lead)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def _flat(block: Block, shape: tuple[int, ...]) -> Array:
    """A set with too many events becomes infinities, and so has no value."""
    if not isinstance(block, Sets):
        return block.values
    padded, sizes = np.full((len(block), *shape), np.nan), block.sizes
    padded[sizes > shape[0]] = np.inf
    padded[(np.arange(shape[0]) < sizes[:, None]) & (sizes <= shape[0])[:, None]] = block[
        sizes <= shape[0]
    ].values
    return padded.reshape(len(block), math.prod(shape))


_BROADCAST = (
    "A statistic takes theta (..., d) and x (..., k), and must broadcast over the leading axes: "
    "index with [..., 0], and sum with axis=-1. Ragged x comes one observation at a time, as (events, k)."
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
