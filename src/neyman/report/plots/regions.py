"""Confidence regions: intervals, outlines, and projections onto each pair of parameters."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.belt.regions import Piece, Regions
from neyman.numerics import Array
from neyman.numerics.optimise import search
from neyman.report.plots import canvas


def draw_regions(
    regions: Regions,
    ax: Any,
    *,
    rows: Any = None,
    truth: Any = None,
    points: int | None = None,
    color: Any = None,
    label: Any = None,
) -> Any:
    """`points` is the number of θ, along each axis, at which a piece's outline is tested."""
    names, d = regions.space.names, len(regions.space)
    rows, note = canvas.chosen_rows(rows, len(regions), {1: 50, 2: 10}.get(d, 1))
    truth = canvas.true_values(truth, names, regions)
    blank = int((regions.pieces[rows] == 0).sum())
    title = f"{100 * regions.level:.6g}% regions{note}" + f", {blank} empty or unusable" * bool(blank)
    if d == 1:
        ax = canvas.axes(ax)
        at = canvas.positions(ax, rows, names[0], truth)
        bars = [(a, p.lower[0], p.upper[0]) for a, row in zip(at, rows, strict=True) for p in regions[row]]
        ax.vlines(*np.reshape(bars, (-1, 3)).T, color=canvas.next_colour(ax, color, label), linewidth=2.5)
        return canvas.legend(canvas.name_axes(ax, None, None, title))

    def outlines(panel: Axes, pair: list[int]) -> None:
        shared = canvas.next_colour(panel, color, label) if color or label else None
        for row in rows:
            outline(panel, regions, row, pair, shared or canvas.next_colour(panel), points)
        if truth is not None:
            panel.plot(*truth[rows][:, pair].T, **canvas.TRUTH)
        canvas.legend(canvas.name_axes(panel, None, None, title if pair == [0, 1] else None))

    return canvas.pairwise(ax, names, outlines)


def outline(
    ax: Axes, regions: Regions, row: int, pair: list[int], colour: Any, points: int | None = None
) -> None:
    space = regions.space
    for piece in regions[row]:
        margin = 0.04 * (piece.upper - piece.lower) + 1e-12 * space.width
        lower, upper = np.clip([piece.lower - margin, piece.upper + margin], space.lower, space.upper)
        nodes = canvas.grid(lower[pair], upper[pair], points or (121 if len(space) == 2 else 25))
        excess = _projected(regions, row, piece, pair, nodes.reshape(-1, 2)).reshape(nodes.shape[:2])
        x, y, excess = nodes[..., 0], nodes[..., 1], np.nan_to_num(excess, nan=9).clip(-1, 9)
        if not (excess < 0).any():  # thinner than the grid
            ax.plot(*(piece.lower + piece.upper)[pair] / 2, "+", color=colour)
            continue
        ax.contourf(x, y, excess, [-2, 0], colors=[colour], alpha=0.25)
        if (excess > 0).any():
            ax.contour(x, y, excess, [0], colors=[colour], linewidths=1.2)
    ax.use_sticky_edges = False
    ax.autoscale()


def _projected(regions: Regions, row: int, piece: Piece, pair: list[int], nodes: Array) -> Array:
    """The least excess over the other parameters, at each of the pair's (m, 2) values."""
    others = [j for j in range(len(regions.space)) if j not in pair]
    if not others:
        return regions.accepts(row, nodes)

    def excess(which: Array, rest: Array) -> Array:
        theta = np.empty((len(which), rest.shape[1], len(regions.space)))
        theta[..., pair], theta[..., others] = nodes[which, None], rest
        return regions.accepts(row, theta.reshape(-1, theta.shape[2])).reshape(theta.shape[:2])

    return search(excess, len(nodes), piece.lower[others], piece.upper[others])[1]
