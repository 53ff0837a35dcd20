"""What observations exclude: limits, significances, and p-values against θ."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.belt.limits import Limits, Significance
from neyman.checks.scans import PValueCurve
from neyman.report.plots import canvas


@canvas.draw.register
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
    return canvas.annotate(ax, title=limits.heading().splitlines()[0] + note)


def _mark_edge(ax: Axes, at: Any, top: bool, marker: str, label: str) -> None:
    if len(at):
        height = np.full(len(at), 0.97 if top else 0.03)
        ax.plot(at, height, "k" + marker, transform=ax.get_xaxis_transform(), label=label, scaley=False)


@canvas.draw.register
def draw_significance(significance: Significance, ax: Any, *, rows: Any = None) -> Axes:
    ax, (rows, note) = canvas.axes(ax), canvas.chosen_rows(rows, len(significance.pvalue), 50)
    at, z, bound = canvas.positions(ax, rows, "Z"), significance.value[rows], significance.is_bound[rows]
    (dots,) = ax.plot(at[~bound], z[~bound], "o", ms=4)
    if bound.any():
        ax.plot(at[bound], z[bound], "^", color=dots.get_color(), label="At least: the simulations end here")
    _mark_edge(ax, at[z == -np.inf], False, "v", "p = 1")
    for sigma in 0, 3, 5:
        ax.axhline(sigma, **canvas.GUIDE)
    return canvas.annotate(ax, title=significance.heading().splitlines()[0] + note)


@canvas.draw.register
def draw_pvalue_curve(
    curve: PValueCurve, ax: Any, *, level: Any = (0.6827, 0.9), color: Any = None, label: Any = None
) -> Axes:
    ax, order = canvas.axes(ax), np.argsort(curve.theta)
    ax.plot(curve.theta[order], curve.pvalue[order], color=color, label=label)
    at_side = ax.get_yaxis_transform()
    for one in np.atleast_1d(level):
        ax.axhline(1 - one, **canvas.GUIDE)
        ax.text(0.99, 1 - one, f"{100 * one:.4g}%", transform=at_side, ha="right", va="bottom")
    ax.set_ylim(0, 1.03)
    return canvas.annotate(ax, curve.name, "p-value")
