"""One observation's likelihood and p-value against θ."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from neyman.checks.scans import LikelihoodScan, PValueCurve, surroundings
from neyman.report.plots import canvas
from neyman.report.plots.observations import draw_estimate
from neyman.report.plots.regions import outline


def draw_likelihood_scan(scan: LikelihoodScan, ax: Any) -> Axes:
    ax, contour = canvas.axes(ax), scan.contour
    exact = canvas.next_colour(ax, label="T - 1/2 contour")
    if len(contour.space) == 2:
        outline(ax, contour, 0, [0, 1], exact)
        draw_estimate(scan.estimate, ax, label="Gaussian error")
        return canvas.name_axes(ax, None, None, "Likelihood scan")
    theta = np.linspace(*surroundings(contour, margin=1), 401)[:, 0]
    value, error = scan.estimate.value[0, 0], scan.estimate.error[0, 0]
    ax.plot(theta, scan.at(theta), color=exact)
    for piece in contour[0]:
        ax.axvspan(piece.lower[0], piece.upper[0], color=exact, alpha=0.15, linewidth=0)
    gaussian = canvas.next_colour(ax, label="Gaussian error")
    ax.plot(theta, -(((theta - value) / error) ** 2) / 2, "--", color=gaussian)
    ax.errorbar(value, -0.5, xerr=error, fmt="o", capsize=3, color=gaussian)
    ax.set_ylim(-3, 0.2)
    return canvas.legend(
        canvas.name_axes(ax, contour.space.names[0], "T less its maximum", "Likelihood scan")
    )


def draw_pvalue_curve(
    curve: PValueCurve, ax: Any, *, level: Any = (0.6827, 0.9), color: Any = None, label: Any = None
) -> Axes:
    ax, order = canvas.axes(ax), np.argsort(curve.theta)
    ax.plot(curve.theta[order], curve.pvalue[order], color=color, label=label)
    for one in np.atleast_1d(level):
        ax.axhline(1 - one, **canvas.GUIDE)
        ax.text(
            0.99, 1 - one, f"{100 * one:.4g}%", transform=ax.get_yaxis_transform(), ha="right", va="bottom"
        )
    ax.set_ylim(0, 1.03)
    return canvas.legend(canvas.name_axes(ax, curve.name, "p-value"))
