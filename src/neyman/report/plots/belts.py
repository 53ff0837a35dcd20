"""A belt's critical values against θ."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.belt.belt import Belt
from neyman.data.axes import Log
from neyman.numerics import Array
from neyman.report.plots import canvas


@canvas.draw.register
def draw_belt(belt: Belt, ax: Any, *, level: Any = 0.9, given: Any = None, points: int | None = None) -> Any:
    """A curve for each `level`; for two parameters and one level, a map.

    Each curve holds the other parameters at the centre of the space. Known conditions are held at `given`,
    or else at their medians.
    """
    space, levels = belt.space, np.atleast_1d(level)
    if len(space) == 2 and len(levels) == 1:
        ax, nodes = canvas.axes(ax), canvas.grid(space, points or 40)
        values = critical_values(belt, nodes.reshape(-1, 2), levels[0], given).reshape(nodes.shape[:2])
        mesh = ax.pcolormesh(nodes[..., 0], nodes[..., 1], values, rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label=f"Critical value at {100 * levels[0]:.4g}%")
        return canvas.annotate(ax, space.names[0], space.names[1])
    return canvas.each(ax, len(space), lambda panel, j: draw_slice(belt, panel, j, levels, given, points))


def draw_slice(belt: Belt, ax: Axes, j: int, levels: Any, given: Any = None, points: Any = None) -> Axes:
    theta = slice_of(belt, j, points)
    for level in levels:
        ax.plot(theta[:, j], critical_values(belt, theta, level, given), label=f"{100 * level:.4g}%")
    if belt.space.are(Log)[j]:
        ax.set_xscale("log")
    return canvas.annotate(ax, belt.space.names[j], "Critical value")


def slice_of(belt: Belt, j: int, points: int | None = None) -> Array:
    """θ along one axis, through the centre of the space."""
    space = belt.space
    theta = np.tile(space.at(np.full(len(space), 0.5)), (points or 201, 1))
    theta[:, j] = space.grid(len(theta))[:, j]
    return theta


def critical_values(belt: Belt, theta: Array, level: float, given: Any = None) -> Array:
    if given is None and belt.conditions and belt.pairs is not None:
        medians = np.quantile(belt.pairs.conditions, [0.5], axis=0, method="lower")
        return belt.null.critical(theta, np.repeat(medians, len(theta), axis=0), belt.null.check(level))
    return belt.critical_value(theta, level, given=given)
