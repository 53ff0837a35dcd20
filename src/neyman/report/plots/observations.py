"""Figures with a mark for each observation: estimates, limits and significances."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.belt.limits import Limits, Significance
from neyman.data.results import Estimate
from neyman.report.plots import canvas

_CIRCLE = np.array([f(np.linspace(0, 2 * np.pi, 121)) for f in (np.cos, np.sin)])


def draw_estimate(
    estimate: Estimate, ax: Any, *, rows: Any = None, truth: Any = None, color: Any = None, label: Any = None
) -> Any:
    """Error bars, or for several parameters the ellipses whose projections they are."""
    rows, note = canvas.chosen_rows(rows, len(estimate), 50)
    truth = canvas.true_values(truth, estimate.names, estimate)
    value, title = estimate.value[rows], f"Estimates ± 1σ{note}"
    if len(estimate.names) == 1:
        ax = canvas.axes(ax)
        at = canvas.positions(ax, rows, estimate.names[0], truth)
        ax.errorbar(at, value[:, 0], estimate.error[rows, 0], fmt="o", ms=3, color=color, label=label)
        return canvas.legend(canvas.name_axes(ax, None, None, title))

    def ellipses(panel: Axes, pair: list[int]) -> None:
        colour = canvas.next_colour(panel, color, label)
        for centre, covariance in zip(
            value[:, pair], estimate.covariance[np.ix_(rows, pair, pair)], strict=True
        ):
            if np.isfinite(covariance).all():
                variances, directions = np.linalg.eigh(covariance)
                panel.plot(*centre[:, None] + directions * np.sqrt(variances.clip(0)) @ _CIRCLE, color=colour)
        panel.plot(*value[:, pair].T, ".", color=colour)
        if truth is not None:
            panel.plot(*truth[rows][:, pair].T, **canvas.TRUTH)
        canvas.legend(canvas.name_axes(panel, None, None, title if pair == [0, 1] else None))

    return canvas.pairwise(ax, estimate.names, ellipses)


def draw_limits(limits: Limits, ax: Any, *, rows: Any = None) -> Axes:
    """Observed limits on the expected band. One beyond the space is an arrow at the edge of the figure."""
    ax, (rows, note) = canvas.axes(ax), canvas.chosen_rows(rows, len(limits.value), 50)
    at, value = canvas.positions(ax, rows, limits.name), limits.value[rows]
    ax.plot(at, np.where(np.isfinite(value), value, np.nan), "ko", ms=4, label="Observed")
    if not np.isnan(limits.expected).all():
        ax.update_datalim([(0, limit) for limit in limits.expected if np.isfinite(limit)], updatex=False)
        ax.margins(y=0.2)
        band = limits.expected.clip(*ax.get_ylim())
        ax.set_ylim(ax.get_ylim())
        ax.axhspan(band[0], band[4], color="#f5d76e", label="Expected ± 2σ")
        ax.axhspan(band[1], band[3], color="#7fbf7b", label="Expected ± 1σ")
        ax.axhline(band[2], **canvas.GUIDE | {"color": "k"})
    upper = limits.side == "upper"
    _mark_edge(ax, at[limits.beyond_space[rows]], upper, "^" if upper else "v", "Beyond the space")
    _mark_edge(ax, at[limits.empty[rows]], not upper, "x", "All excluded")
    return canvas.legend(canvas.name_axes(ax, None, None, limits.heading().splitlines()[0] + note))


def _mark_edge(ax: Axes, at: Any, top: bool, marker: str, label: str) -> None:
    if len(at):
        height = np.full(len(at), 0.97 if top else 0.03)
        ax.plot(at, height, "k" + marker, transform=ax.get_xaxis_transform(), label=label, scaley=False)


def draw_significance(significance: Significance, ax: Any, *, rows: Any = None) -> Axes:
    ax, (rows, note) = canvas.axes(ax), canvas.chosen_rows(rows, len(significance.pvalue), 50)
    at, z, bound = canvas.positions(ax, rows, "Z"), significance.value[rows], significance.is_bound[rows]
    (dots,) = ax.plot(at[~bound], z[~bound], "o", ms=4)
    if bound.any():
        ax.plot(at[bound], z[bound], "^", color=dots.get_color(), label="At least: the simulations end here")
    _mark_edge(ax, at[z == -np.inf], False, "v", "p = 1")
    for sigma in 0, 3, 5:
        ax.axhline(sigma, **canvas.GUIDE)
    return canvas.legend(canvas.name_axes(ax, None, None, significance.heading().splitlines()[0] + note))
