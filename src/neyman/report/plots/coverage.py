"""Coverage: counts beside a smooth estimate, along one parameter or over two."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.patches import Rectangle

from neyman.checks.coverage import Band, Coverage
from neyman.data import find_columns
from neyman.data.inputs import as_theta, check_lengths
from neyman.numerics import Array
from neyman.report.plots import canvas

_LEAST_IN_CELL = 10


@canvas.draw.register
def draw_coverage(
    check: Coverage, ax: Any, *, along: Any = None, color: Any = None, label: Any = None
) -> Any:
    """`along` names one parameter for a curve, or two for a map. By default all are shown."""
    columns = find_columns(check.names if along is None else along, check.names, "the check")
    title = f"Coverage at {100 * check.level:.4g}%: {check.verdict}"
    if len(columns) == 2:
        return _map(marginal(check, columns), canvas.axes(ax), title, check)

    def curve(panel: Axes, j: int) -> None:
        own = marginal(check, [columns[j]])
        theta, table = own.space.grid(200)[:, 0], own.columns()
        colour = canvas.next_colour(panel, color, label)
        draw_band(own.at(theta), panel, theta=theta, color=colour)
        reach = np.abs(np.array([table["lower"], table["upper"]]) - table["coverage"])
        centre, half = (table["from"] + table["to"]) / 2, (table["to"] - table["from"]) / 2
        panel.errorbar(centre, table["coverage"], reach, half, fmt="o", ms=3, elinewidth=0.8, color=colour)
        panel.axhline(check.level, **canvas.GUIDE)
        # A labelled curve shares its axes, and one verdict would not be true of them all.
        canvas.annotate(panel, own.names[0], None, None if label or j else title)

    return canvas.each(ax, len(columns), curve)


@canvas.draw.register
def draw_band(band: Band, ax: Any, *, theta: Any = None, color: Any = None, label: Any = None) -> Axes:
    """Against `theta`, the one parameter at which it was evaluated, or else against the row."""
    ax = canvas.axes(ax)
    at, names = as_theta({"Row": np.arange(len(band.value))} if theta is None else theta)
    check_lengths(theta=at.ravel(), band=band.value)
    at, order = np.sort(at[:, 0]), np.argsort(at[:, 0])
    (line,) = ax.plot(at, band.value[order], color=color, label=label, linewidth=1.2)
    ax.fill_between(at, band.lower[order], band.upper[order], color=line.get_color(), alpha=0.2, linewidth=0)
    return canvas.annotate(ax, names[0], "Coverage")


def marginal(check: Coverage, columns: list[int]) -> Coverage:
    """The check along these parameters alone."""
    if columns == list(range(len(check.names))):
        return check
    return replace(check, names=tuple(check.names[j] for j in columns), theta=check.theta[:, columns])


def cells(check: Coverage) -> dict[str, Array]:
    """For two parameters: the centre, pairs and coverage of each cell of a square grid."""
    side = int(np.clip(np.sqrt(len(check.theta) / 150), 2, 10))
    (count, across, up), (total, *_), (hits, *_) = (
        np.histogram2d(check.theta[:, 0], check.theta[:, 1], check.space.grid(side + 1).T, weights=weights)
        for weights in (None, check.weights, check.weights * check.covered)
    )
    x, y = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in (across, up)), indexing="ij")
    kept = count >= _LEAST_IN_CELL
    return {"x": x[kept], "y": y[kept], "count": count[kept], "coverage": hits[kept] / total[kept]}


def _map(check: Coverage, ax: Axes, title: str, whole: Coverage) -> Axes:
    """Red is under-coverage. The smooth estimate is left grey where there are no pairs to support it."""
    colours: dict[str, Any] = {"cmap": "RdBu", "norm": CenteredNorm(check.level, min(1 - check.level, 0.15))}
    side = int(np.clip(np.sqrt(len(check.theta) / 12), 2, 20))
    count, across, up = np.histogram2d(check.theta[:, 0], check.theta[:, 1], check.space.grid(side + 1).T)
    nodes = canvas.grid(check.space, 4 * side + 1)
    centres = (nodes[1:, 1:] + nodes[:-1, :-1]) / 2
    smooth = check.at(centres.reshape(-1, 2)).value.reshape(centres.shape[:2])
    smooth[np.kron(count.T, np.ones((4, 4))) == 0] = np.nan
    mesh = ax.pcolormesh(nodes[..., 0], nodes[..., 1], smooth, rasterized=True, **colours)
    x, y, _, counted = cells(check).values()
    ax.scatter(x, y, 45, counted, edgecolors="0.3", linewidths=0.5, **colours)
    if not whole.ok and set(whole.worst.ranges) <= set(check.names):
        spans = zip(check.names, (across, up), strict=True)
        (x0, x1), (y0, y1) = (whole.worst.ranges.get(name, edges[[0, -1]]) for name, edges in spans)
        ax.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, edgecolor="k", linewidth=1.5))
    ax.set_facecolor("0.8")
    ax.figure.colorbar(mesh, ax=ax, label="Coverage", extend="both" if check.level < 0.85 else "min")
    return canvas.annotate(ax, check.names[0], check.names[1], title)
