"""Samples, checked and in one form: a process is a sum of sets of events, whose weights depend on θ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data import Table
from neyman.data.blocks import match_columns
from neyman.data.inputs import as_array, as_table
from neyman.data.space import Space
from neyman.experiments.samples import Sample, Templates
from neyman.numerics import Array

_TRAINING_SHARE, _MOST_TRAINING, _LEAST_TRAINING = 0.3, 60_000, 30
_FAR_APART = 0.6  # widths of a feature, by which its mean may move from one template to the next
_MOST_TEMPLATES = 33


class _Parameters(dict[str, float]):
    """Values by name, with a clear error for any other."""

    def __init__(self, space: Space, theta: Array) -> None:
        super().__init__(zip(space.names, theta.tolist(), strict=True))

    def __missing__(self, name: str) -> float:
        raise ValueError(f"it asks for the unknown parameter {name!r}. The space has {', '.join(self)}.")


@dataclass(frozen=True, eq=False)
class Events:
    values: Array  # (n, k)
    weights: Callable[[Array], Array]  # from θ to (n,)
    scale: Callable[[Array], float]
    trains: Array  # (n,) which of them train the bins; the others fill them
    varies: bool  # whether the weights depend on θ


@dataclass(frozen=True, eq=False)
class Process:
    name: str
    parts: tuple[Events, ...]
    factor: str | None  # a parameter that multiplies it, which `parts` leave out
    rates: dict[str, tuple[float, float]]  # systematics, as factors for up and down
    shapes: dict[str, tuple[Events, Events]]  # and as events, to be compared with `nominal`
    nominal: Events
    nodes: tuple[int, Array] | None = None  # of templates: the parameter, and its values

    def scale(self, space: Space, theta: Array) -> float:
        return float(theta[space.names.index(self.factor)]) if self.factor else 1.0


def process_of(name: str, given: Any, space: Space, columns: Table) -> Process:
    """`columns` is a table whose columns every sample must have."""
    try:
        if isinstance(given, Templates):
            return _interpolated(name, given, space, columns)
        return _single(name, given, space, columns)
    except ValueError as error:
        raise ValueError(f"In the sample {name!r}: {error}") from error


def table_of(sample: Any) -> Table:
    """The events of a sample, or of its first template."""
    sample = next(iter(sample.samples.values()), None) if isinstance(sample, Templates) else sample
    if not isinstance(sample, Sample):
        raise ValueError(f"it is a {type(sample).__name__}. Give a Sample, or Templates of them.")
    if not len(sample.x) or not len(table := as_table(sample.x, "x")):
        raise ValueError("it is empty. Give it events, or leave it out.")
    if table.labels:
        raise ValueError(f"the column {next(iter(table.labels))!r} holds text. Make its values channels.")
    return table


def _single(name: str, sample: Sample, space: Space, columns: Table) -> Process:
    factor = sample.scale if isinstance(sample.scale, str) else None
    if factor:
        _Parameters(space, space.lower)[factor]
    nominal = _events(replace(sample, scale=None) if factor else sample, space, columns)
    if not (nominal.varies or sample.scale) and (total := nominal.weights(space.lower).sum()) <= 0:
        raise ValueError(f"its weights add up to {total:.4g}, and a yield must be positive.")
    rates, shapes = {}, {}
    for key, change in (sample.systematics or {}).items():
        if key in space.names:
            raise ValueError(f"the systematic {key!r} has the name of a parameter. Rename one of them.")
        ends = (1 + change, 1 - change) if isinstance(change, float | int | np.floating) else change
        if not isinstance(ends, tuple | list) or len(ends) != 2:
            raise ValueError(f"the systematic {key!r} must be a relative size, or a pair (up, down).")
        if all(isinstance(end, float | int | np.floating) for end in ends):
            if not all(0 < end < np.inf for end in ends):
                raise ValueError(
                    f"the systematic {key!r} gives the factors {tuple(ends)}, which must be positive."
                )
            rates[key] = float(ends[0]), float(ends[1])
            continue
        try:
            up, down = (_varied(nominal, end, space, columns) for end in ends)
        except ValueError as error:
            raise ValueError(f"for the systematic {key!r}, {error}") from error
        shapes[key] = up, down
    return Process(name, (nominal,), factor, rates, shapes, nominal)


def _varied(nominal: Events, end: Any, space: Space, columns: Table) -> Events:
    if isinstance(end, Sample):
        varied = replace(_events(replace(end, scale=None), space, columns), scale=nominal.scale)
    else:
        varied = replace(nominal, weights=_weigher(end, space, len(nominal.values)), varies=callable(end))
    if varied.varies != nominal.varies:
        raise ValueError("the weights must be a function of the parameters exactly if the nominal ones are.")
    return varied


def _events(sample: Sample, space: Space, columns: Table) -> Events:
    table, width = table_of(sample), columns.values.shape[1]
    if table.values.shape[1] != width or (
        table.names and columns.names and set(table.names) != set(columns.names)
    ):
        raise ValueError(
            f"its columns are {table.names or table.values.shape[1]}, and those of the first sample are "
            f"{columns.names or width}. Give all the same ones."
        )
    values, n = match_columns(table, columns.names, width, "x").values, len(table)
    # Evenly spread and the same for any length, so that varied copies of the events are parted alike.
    trains = np.arange(n) * 0.6180339887498949 % 1 < min(_TRAINING_SHARE, _MOST_TRAINING / n)
    scale = _weigher(1.0 if sample.scale is None else sample.scale, space, 1, "scale")
    weights = _weigher(sample.weights, space, n)
    return Events(
        values,
        weights,
        lambda theta: float(scale(theta)[0]),
        trains & (trains.sum() >= _LEAST_TRAINING),
        callable(sample.weights),
    )


def _weigher(given: Any, space: Space, n: int, what: str = "weights") -> Callable[[Array], Array]:
    def checked(values: Any) -> Array:
        values = as_array(1.0 if values is None else values, what).astype(float).ravel()
        if len(values) not in (1, n):
            raise ValueError(f"it has {len(values):,} values of {what}, where {n:,} are expected.")
        if not np.isfinite(values).all():
            raise ValueError(f"NaN or infinity is among its {what}.")
        return np.broadcast_to(values, n)

    if not callable(given):
        fixed = checked(given)
        return lambda theta: fixed

    def weights(theta: Array) -> Array:
        return checked(given(_Parameters(space, theta)))

    for theta in space.grid(3):  # so that a mistake shows now, with the sample's name
        weights(theta)
    return weights


def _interpolated(name: str, templates: Templates, space: Space, columns: Table) -> Process:
    from scipy.interpolate import CubicSpline

    _Parameters(space, space.lower)[templates.parameter]
    j, nodes = space.names.index(templates.parameter), np.array(sorted(templates.samples), dtype=float)
    if len(nodes) < 2 or space.lower[j] < nodes[0] or nodes[-1] < space.upper[j]:
        raise ValueError(
            f"its templates are at {nodes.tolist()}, and must span {space.select([j])}. Narrow the space, "
            "or add some."
        )
    members = [_single(name, templates.samples[key], space, columns) for key in sorted(templates.samples)]
    if len({member.factor for member in members}) > 1:
        raise ValueError("its templates have different scales. Give all the same one.")
    middle = members[int(np.abs(nodes - (space.lower[j] + space.upper[j]) / 2).argmin())]
    nodes, parts = _closer_together(nodes, [member.nominal for member in members], space)
    spline = CubicSpline(nodes, np.eye(len(nodes)))

    def weighted(i: int, events: Events) -> Events:
        return replace(events, scale=lambda theta: events.scale(theta) * float(spline(theta[j])[i]))

    return replace(middle, parts=tuple(weighted(*each) for each in enumerate(parts)), nodes=(j, nodes))


def _closer_together(nodes: Array, parts: list[Events], space: Space) -> tuple[Array, list[Events]]:
    """A peak that moves by its own width cannot be blended. Further templates are then made by moving the
    events of the two nearest ones."""
    middle = (space.lower + space.upper) / 2
    means, widths = np.stack([_moments(part.values, part.weights(middle)) for part in parts], axis=1)
    moves = np.abs(np.diff(means, axis=0)) / np.maximum(widths[1:], widths[:-1]).clip(1e-300)
    if not (moving := moves.max(axis=0) > _FAR_APART).any():
        return nodes, parts
    steps = int(min(np.ceil(moves.max() / _FAR_APART), max((_MOST_TEMPLATES - 1) // (len(nodes) - 1), 1)))
    finer = np.interp(np.arange((len(nodes) - 1) * steps + 1) / steps, np.arange(len(nodes)), nodes)
    made = [
        _between(parts[i], parts[i + 1], step / steps, (means[i + 1] - means[i]) * moving)
        for i in range(len(parts) - 1)
        for step in range(steps)
    ]
    return finer, [*made, parts[-1]]


def _between(first: Events, second: Events, share: float, shift: Array) -> Events:
    if not share:
        return first

    def weights(theta: Array) -> Array:
        sides = zip((first, second), (1 - share, share), strict=True)
        return np.concatenate([side.weights(theta) * side.scale(theta) * part for side, part in sides])

    values = np.vstack([first.values + share * shift, second.values - (1 - share) * shift])
    return Events(values, weights, lambda theta: 1.0, np.append(first.trains, second.trains), True)


def _moments(values: Array, weights: Array) -> tuple[Array, Array]:
    values = np.ma.masked_invalid(values)
    mean: Any = np.ma.average(values, axis=0, weights=weights)
    return mean.filled(0), np.sqrt(
        np.abs(np.ma.average((values - mean) ** 2, axis=0, weights=weights).filled(0))
    )
