"""Where observations put θ: estimates, confidence regions and likelihood scans."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.belt.regions import Piece, Regions
from neyman.checks.scans import LikelihoodScan, surroundings
from neyman.data.axes import Integer
from neyman.data.results import Estimate
from neyman.numerics import Array
from neyman.numerics.optimise import search
from neyman.report.plots import canvas

_CIRCLE = np.array([f(np.linspace(0, 2 * np.pi, 121)) for f in (np.cos, np.sin)])


@canvas.draw.register
def draw_estimate(
    estimate: Estimate, ax: Any, *, rows: Any = None, truth: Any = None, color: Any = None, label: Any = None
) -> Any:
    """Error bars, or for several parameters the ellipses whose projections they are."""
    rows, note = canvas.chosen_rows(rows, len(estimate), 50)
    truth = canvas.true_values(truth, estimate.names, estimate, rows)
    value, title = estimate.value[rows], f"Estimates ± 1σ{note}"
    if len(estimate.names) == 1:
        ax = canvas.axes(ax)
        at = canvas.positions(ax, rows, estimate.names[0], truth)
        ax.errorbar(at, value[:, 0], estimate.error[rows, 0], fmt="o", ms=3, color=color, label=label)
        return canvas.annotate(ax, title=title)

    def ellipses(panel: Axes, pair: list[int]) -> None:
        colour = canvas.next_colour(panel, color, label)
        covariances = estimate.covariance[np.ix_(rows, pair, pair)]
        for centre, covariance in zip(value[:, pair], covariances, strict=True):
            if np.isfinite(covariance).all():
                variances, directions = np.linalg.eigh(covariance)
                panel.plot(*centre[:, None] + directions * np.sqrt(variances.clip(0)) @ _CIRCLE, color=colour)
        panel.plot(*value[:, pair].T, ".", color=colour)

    return canvas.pairwise(ax, estimate.names, ellipses, truth, title)


@canvas.draw.register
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
    truth = canvas.true_values(truth, names, regions, rows)
    blank = int((regions.pieces[rows] == 0).sum())
    title = f"{100 * regions.level:.6g}% regions{note}" + f", {blank} empty or unusable" * bool(blank)
    if d == 1:
        ax = canvas.axes(ax)
        at = canvas.positions(ax, rows, names[0], truth)
        bars = [(a, p.lower[0], p.upper[0]) for a, row in zip(at, rows, strict=True) for p in regions[row]]
        ends = "round" if regions.space.are(Integer).any() else "butt"  # so that one whole value shows
        ax.vlines(
            *np.reshape(bars, (-1, 3)).T,
            color=canvas.next_colour(ax, color, label),
            linewidth=2.5,
            capstyle=ends,
        )
        return canvas.annotate(ax, title=title)

    def outlines(panel: Axes, pair: list[int]) -> None:
        shared = canvas.next_colour(panel, color, label) if color or label else None
        for row in rows:
            _outline(panel, regions, row, pair, shared or canvas.next_colour(panel), points)

    return canvas.pairwise(ax, names, outlines, truth, title)


@canvas.draw.register
def draw_likelihood_scan(scan: LikelihoodScan, ax: Any) -> Axes:
    ax, contour = canvas.axes(ax), scan.contour
    exact = canvas.next_colour(ax, label="T - 1/2 contour")
    if len(contour.space) == 2:
        _outline(ax, contour, 0, [0, 1], exact, None)
        draw_estimate(scan.estimate, ax, label="Gaussian error")
        return canvas.annotate(ax, title="Likelihood scan")
    theta = surroundings(contour, margin=1).grid(401)[:, 0]
    value, error = scan.estimate.value[0, 0], scan.estimate.error[0, 0]
    ax.plot(theta, scan.at(theta), color=exact)
    for piece in contour[0]:
        ax.axvspan(piece.lower[0], piece.upper[0], color=exact, alpha=0.15, linewidth=0)
    gaussian = canvas.next_colour(ax, label="Gaussian error")
    ax.plot(theta, -(((theta - value) / error) ** 2) / 2, "--", color=gaussian)
    ax.errorbar(value, -0.5, xerr=error, fmt="o", capsize=3, color=gaussian)
    ax.set_ylim(-3, 0.2)
    return canvas.annotate(ax, contour.space.names[0], "T less its maximum", "Likelihood scan")


def _outline(ax: Axes, regions: Regions, row: int, pair: list[int], colour: Any, points: int | None) -> None:
    space = regions.space
    for piece in regions[row]:
        nodes = canvas.grid(
            space.near(piece.lower, piece.upper, 0.04).select(pair),
            points or (121 if len(space) == 2 else 25),
        )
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
