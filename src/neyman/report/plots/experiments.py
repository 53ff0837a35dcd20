"""An experiment's counts against its prediction, and its nuisances."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.experiments.impacts import Impacts, Prediction
from neyman.report.plots import canvas

_MOST_NUISANCES = 15


@canvas.draw.register
def draw_prediction(result: Prediction, ax: Any) -> Axes:
    """The samples are stacked, with the largest at the bottom. Dashed lines part the channels."""
    ax, edges = canvas.axes(ax), np.arange(len(result.observed) + 1) - 0.5
    processes: dict[str, Any] = {}
    for name, row in zip(result.samples, result.expected, strict=True):
        processes[name.rpartition("/")[2]] = processes.get(name.rpartition("/")[2], 0) + row
    below = np.zeros(len(result.observed))
    for name, row in sorted(processes.items(), key=lambda each: -each[1].sum()):
        ax.stairs(below + row, edges, baseline=below, fill=True, label=name)
        below = below + row
    ax.stairs(
        below + result.error,
        edges,
        baseline=below - result.error,
        fill=True,
        color="0.3",
        alpha=0.3,
        label="Error",
    )
    ax.errorbar(
        edges[1:] - 0.5,
        result.observed,
        np.sqrt(result.observed),
        fmt="ko",
        ms=3,
        elinewidth=0.8,
        label="Data",
    )
    for i in np.flatnonzero(np.not_equal(result.channels[1:], result.channels[:-1])):
        ax.axvline(i + 0.5, **canvas.GUIDE)
    if below.max() > 30 * max(below.min(), 1):
        ax.set(yscale="log", ylim=(max(below.min() / 3, 0.1), None))
    return canvas.annotate(ax, "Bin", "Events")


@canvas.draw.register
def draw_impacts(result: Impacts, ax: Any) -> Any:
    """Pulls on the left, and impacts on the right."""
    left, right = canvas.panels(ax, [(0, 0), (0, 1)])
    shown = np.arange(min(len(result.names), _MOST_NUISANCES))
    left.errorbar(result.pull[shown], shown, xerr=result.constraint[shown], fmt="ko", ms=3, elinewidth=0.8)
    left.axvspan(-1, 1, color="0.9")
    left.set_yticks(shown, [result.names[i] for i in shown], parse_math=False, fontsize="small")
    for shifts, label in (result.up, "+1σ"), (result.down, "-1σ"):
        right.barh(shown, shifts[shown], 0.6, label=label)
    right.set_yticks([])
    for panel in left, right:
        panel.set_ylim(len(shown) - 0.4, -0.6)
    return np.array([canvas.annotate(left, "Pull"), canvas.annotate(right, f"Shift of {result.parameter}")])
