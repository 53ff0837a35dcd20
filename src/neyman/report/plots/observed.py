"""Checks on the observed data: goodness of fit, and drift."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.checks.drift import Drift
from neyman.checks.misfit import GoodnessOfFit
from neyman.report.plots import canvas

_MOST_COLUMNS = 20


@canvas.draw.register
def draw_goodness_of_fit(result: GoodnessOfFit, ax: Any, *, color: Any = None, label: Any = None) -> Axes:
    """The p-values in order, against those that chance would give."""
    ax, found = canvas.axes(ax), np.sort(result.pvalue[~result.unusable]).clip(1e-12)
    expected = (np.arange(len(found)) + 1) / (len(found) + 1)
    ax.loglog(expected, found, ".", color=color, label=label, rasterized=True)
    ax.plot(*[[expected.min(initial=0.5), 1]] * 2, **canvas.GUIDE)
    return canvas.annotate(ax, "Expected p-value", "Observed p-value", result.heading())


@canvas.draw.register
def draw_drift(result: Drift, ax: Any) -> Axes:
    """The shifts of the columns that moved most."""
    ax, table = canvas.axes(ax), result.table
    worst = np.argsort(-np.maximum(*(np.abs(table[f"{kind}_significance"]) for kind in ("mean", "spread"))))
    worst = worst[:_MOST_COLUMNS][::-1]
    for kind, marker in ("mean", "o"), ("spread", "s"):
        ax.plot(table[f"{kind}_shift"][worst], range(len(worst)), marker, label=kind.capitalize())
    ax.set_yticks(range(len(worst)), [table["column"][j] for j in worst], parse_math=False)
    ax.axvline(0, **canvas.GUIDE)
    return canvas.annotate(ax, "Shift, in σ of one observation", None, f"Drift: p = {result.pvalue:.2g}")
