"""Axes, labels and rows: what every figure needs."""

import textwrap
from collections.abc import Callable, Sequence
from functools import singledispatch
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from neyman.data.axes import Log
from neyman.data.inputs import as_theta, check_lengths
from neyman.data.space import Space
from neyman.numerics import Array

GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 0.9}
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' names are text, never TeX


@singledispatch
def draw(result: Any, ax: Any, **options: Any) -> Any:
    """Draw on `ax`, or on a new figure, and return the axes. Several panels take the place of `ax`."""
    raise ValueError(f"A {type(result).__name__} has no figure. Plot the columns of its .to_frame().")


def on_its_scales(result: Any, ax: Any, **options: Any) -> Any:
    """`draw`, with a logarithmic axis for each parameter of the result's space that has one."""
    drawn = draw(result, ax, **options)
    for name, axis in getattr(getattr(result, "space", None), "axes", {}).items():
        for panel in np.ravel(drawn) if isinstance(axis, Log) else ():
            labels = {"xscale": panel.get_xlabel(), "yscale": panel.get_ylabel()}
            panel.set(**{scale: "log" for scale, label in labels.items() if label in (name, f"True {name}")})
    return drawn


def axes(ax: Any, size: tuple[float, float] | None = None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.figure(figsize=size, layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise ValueError(f"ax must be one Matplotlib Axes; got a {type(ax).__name__}.")
    return ax


def panels(ax: Any, cells: Sequence[tuple[int, int]]) -> list[Axes]:
    """Axes at these (row, column) cells of a grid in the place of `ax`, unless `ax` lists enough already."""
    if isinstance(ax, list | tuple | np.ndarray):
        if np.size(ax) != len(cells):
            raise ValueError(f"This figure has {len(cells)} panels. Give as many axes, or one to divide.")
        return list(np.ravel(np.array(ax, dtype=object)))
    if len(cells) == 1:
        return [axes(ax)]
    rows, columns = (int(last) + 1 for last in np.max(cells, axis=0))
    ax = axes(ax, (3.2 * columns, 2.8 * rows))
    if (place := ax.get_subplotspec()) is None:
        raise ValueError(f"Only a subplot can be divided. Give one, or a list of {len(cells)} axes.")
    figure, grid = ax.figure, place.subgridspec(rows, columns)
    ax.remove()
    return [figure.add_subplot(grid[cell]) for cell in cells]


def each(ax: Any, count: int, paint: Callable[[Axes, int], Any]) -> Any:
    """A panel for each of `count` parameters, three to a row."""
    made = panels(ax, [divmod(j, 3) for j in range(count)])
    for j, panel in enumerate(made):
        paint(panel, j)
    return made[0] if count == 1 else np.array(made)


def pairwise(
    ax: Any, names: Sequence[str], paint: Callable[[Axes, list[int]], Any], truth: Array | None, title: str
) -> Any:
    """A triangle of panels, one for each pair of parameters, with a cross at each true value."""
    pairs = list(combinations(range(len(names)), 2))
    made = panels(ax, [(j - 1, i) for i, j in pairs])
    for panel, (i, j) in zip(made, pairs, strict=True):
        paint(panel, [i, j])
        if truth is not None:
            panel.plot(truth[:, i], truth[:, j], "kx")
        annotate(panel, names[i], names[j], title if panel is made[0] else None)
    return made[0] if len(made) == 1 else np.array(made)


def annotate(ax: Axes, x: str | None = None, y: str | None = None, title: str | None = None) -> Axes:
    """Write the names that are given, and a legend if anything has a label."""
    for write, text, width in (ax.set_xlabel, x, 50), (ax.set_ylabel, y, 36), (ax.set_title, title, 50):
        if text is not None:
            write(textwrap.fill(text, width, max_lines=3), fontsize="medium", **_PLAIN)
    if ax.get_legend_handles_labels()[0]:
        for entry in ax.legend(fontsize="small", loc="best").get_texts():
            entry.set(**_PLAIN)
    return ax


def next_colour(ax: Axes, color: Any = None, label: str | None = None) -> Any:
    """`color`, or else the axes' next one, with a legend entry if there is a label."""
    return ax.plot([], [], color=color, label=label)[0].get_color()


def chosen_rows(rows: Any, count: int, most: int) -> tuple[Array, str]:
    """Row numbers, by default the first `most`, and words for the title if that leaves some out."""
    if rows is not None:
        return np.atleast_1d(np.arange(count)[rows]), ""
    return np.arange(min(count, most)), f" (first {most} of {count:,})" if count > most else ""


def true_values(truth: Any, names: Sequence[str], result: Any, rows: Array) -> Array | None:
    """The true θ of these rows of `result`, if they were given."""
    if truth is None:
        return None
    values = as_theta(truth, names)[0]
    check_lengths(truth=values, result=result)
    return values[rows]


def positions(ax: Axes, rows: Array, name: str, truth: Array | None = None) -> Array:
    """Where rows stand on the horizontal axis: at their true values, with the diagonal, or their numbers."""
    if truth is None:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.set_xlim(rows.min(initial=0) - 0.7, rows.max(initial=0) + 0.7)
        annotate(ax, "Observation", name)
        return rows
    ax.plot(*[np.sort(truth[:, 0])] * 2, **GUIDE)
    annotate(ax, f"True {name}", name)
    return truth[:, 0]


def grid(space: Space, count: int) -> Array:
    """(count, count, 2) points that fill a rectangle."""
    return np.stack(np.meshgrid(*space.grid(count).T), axis=-1)
