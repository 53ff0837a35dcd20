"""The columns of x in a check: where coverage is poor along them, and what the model leaves unused."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from neyman.checks.coverage import chance_of, counts_in
from neyman.data import SOLE, Table
from neyman.data.blocks import as_numbers
from neyman.data.observations import Observations
from neyman.data.schema import Schema
from neyman.numerics import Array
from neyman.numerics.samples import equal_bins
from neyman.numerics.smoothing import Basis

MOST_COLUMNS = 128
_POOR = 0.07  # below the level, and measurably so
_FALSE_ALARMS = 0.01
_THE_MEASUREMENT = 0.9  # a rank correlation with the estimate, from which a column is no mere condition
_RANDOM_FEATURES = 48


class Poor(NamedTuple):
    column: str
    where: str
    coverage: float


def numbers_of(x: Observations, schema: Schema) -> Table:
    """A row of numbers for each observation. A set gives its size and its means. Of very many columns, such
    as pixels, neighbours are averaged."""
    names, labels = list[str](), dict[str, Any]()
    for key, part in schema.parts.items():
        of = f" of {key}" * (key != SOLE)
        own = schema.column_names(key)
        names += own if part.form == "Table" else [f"size{of}", *(f"mean {name}{of}" for name in own)]
        labels |= part.labels
    starts = np.arange(0, len(names), -(-len(names) // MOST_COLUMNS))
    if len(starts) == len(names):
        return Table(np.concatenate([*map(as_numbers, x.chunks())]), tuple(names), labels)
    sizes = np.diff(starts, append=len(names))
    means = [
        np.add.reduceat(np.nan_to_num(as_numbers(blocks), posinf=0, neginf=0), starts, axis=1) / sizes
        for blocks in x.chunks()
    ]
    return Table(
        np.concatenate(means),
        tuple(f"{names[i]} to {names[i + m - 1]}" for i, m in zip(starts, sizes, strict=True)),
    )


def poorly_covered(
    numbers: Table, measured: Array, covered: Array, weights: Array, inflation: Array, level: float
) -> list[Poor]:
    """From the worst: the fifths of a column, its texts, and its missing values, that fall well short.

    A column that all but equals one of `measured`, the estimates or else θ, is left out, since coverage at a
    fixed x need not be the level.
    """
    found, columns = [], numbers.values.T
    for name, values in zip(numbers.names or (), columns if len(columns) > 1 else (), strict=False):
        there = np.isfinite(values)
        index, places = np.zeros(len(values), dtype=int), ["is missing"]
        if name in numbers.labels:
            index[there] = values[there] + 1
            places += [f"is {text!r}" for text in numbers.labels[name]]
        elif (
            there.sum() > 10
            and np.ptp(values[there])
            and _likeness(values[there], measured[there]) < _THE_MEASUREMENT
        ):
            edges, bins = equal_bins(values[there], 5)
            index[there] = bins + 1
            ends = [
                (values[index == i + 1].min(initial=edges[-1]), values[index == i + 1].max(initial=edges[0]))
                for i in range(bins.max() + 1)
            ]
            places += [f"is {a:.4g}" if a == b else f"is in [{a:.4g}, {b:.4g}]" for a, b in ends]
        else:
            index, places = there.astype(int), [*places, "is present"]
        hits, count = counts_in(index, covered, weights, inflation)
        chances = chance_of(hits, count, level - _POOR)
        if chances[i := chances.argmin()] * len(count) * len(columns) < _FALSE_ALARMS:
            found.append(Poor(name, places[i], hits[i] / count[i]))
    return sorted(found, key=lambda poor: poor.coverage)


def unused_share(numbers: Array, truth: Array, value: Array, error: Array) -> float:
    """The share of the variance of an estimate's pulls that x still explains, less three of its errors."""
    sound = np.isfinite(value) & np.isfinite(error) & (error > 0)
    numbers, truth, value, error = numbers[sound], truth[sound], value[sound], error[sound]
    if len(value) < 500:
        return 0.0
    pulls, scores = ((truth - value) / error).clip(-4, 4), _normal_scores(numbers)
    known = _normal_scores(np.column_stack([value, error]))
    # The prior makes a pull depend on the estimate itself, which is no loss.
    before = Basis.around(known).design(known)
    rng = np.random.default_rng(0)
    mixed = scores @ rng.normal(size=(scores.shape[1], _RANDOM_FEATURES)) / np.sqrt(scores.shape[1])
    after = np.hstack([before, scores, np.tanh(mixed + rng.normal(size=_RANDOM_FEATURES))])
    losses = [_left_out_residuals(design, pulls) ** 2 for design in (before, after)]
    gain = losses[0] - losses[1]
    return float((gain.mean() - 3 * gain.std() / np.sqrt(len(gain))) / max(losses[0].mean(), 1e-12))


def _left_out_residuals(design: Array, values: Array) -> Array:
    """Of a ridge regression, each as if its row had been left out."""
    solved = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T)
    return (values - design @ (solved @ values)) / (1 - (design * solved.T).sum(axis=1))


def _normal_scores(columns: Array) -> Array:
    ranks = [np.searchsorted(np.sort(values), values) for values in columns.T]
    return ndtri((np.transpose(ranks) + 0.5) / len(columns)).clip(-3, 3)


def _likeness(values: Array, theta: Array) -> float:
    scores = _normal_scores(np.column_stack([values, theta[:, np.ptp(theta, axis=0) > 0]]))
    return float(np.abs(np.corrcoef(scores.T).reshape(scores.shape[1], -1)[0, 1:]).max(initial=0))
