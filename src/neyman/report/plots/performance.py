"""Figures of a whole sample or training: profiles, pulls, fits, information and history."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.stats import norm

from neyman.checks.closure import Pulls
from neyman.checks.gaussian_core import GaussianFit
from neyman.checks.profiles import Profile
from neyman.data.results import Information
from neyman.nets.training import History
from neyman.numerics import Array
from neyman.report.plots import canvas


@canvas.draw.register
def draw_profile(profile: Profile, ax: Any, *, color: Any = None, label: Any = None) -> Axes:
    ax, edges, centre = canvas.axes(ax), profile.edges, profile.centre
    reach = np.abs([centre - edges[:-1], edges[1:] - centre])
    style = {"fmt": "o", "ms": 3.5, "elinewidth": 0.9, "color": color, "label": label}
    ax.errorbar(centre, profile.value, profile.error, np.where(np.isfinite(reach), reach, 0), **style)
    if profile.ideal is not None:
        ax.axhline(profile.ideal, **canvas.GUIDE)
    return canvas.annotate(ax, profile.along, profile.quantity)


@canvas.draw.register
def draw_pulls(pulls: Pulls, ax: Any, *, binned: bool = False, color: Any = None, label: Any = None) -> Axes:
    """Their histogram beside N(0, 1), or with `binned` their mean and width in each bin."""
    ax = canvas.axes(ax)
    if binned:
        draw_profile(pulls.mean, ax, label="Mean")
        draw_profile(pulls.width, ax, label="Width")
        return canvas.annotate(ax, None, f"Pulls of {pulls.name}")
    edges, density = pull_histogram(pulls)
    ax.stairs(density, edges, color=canvas.next_colour(ax, color, label), linewidth=1.3)
    curve = np.linspace(edges[0], edges[-1], 200)
    ax.plot(curve, norm.pdf(curve), **canvas.GUIDE)
    return canvas.annotate(ax, f"Pull of {pulls.name} (end bins hold the rest)", "Density")


def pull_histogram(pulls: Pulls) -> tuple[Array, Array]:
    edges = np.linspace(-5, 5, 41 if len(pulls.values) > 1_000 else 21)
    return edges, np.histogram(pulls.values.clip(-5, 5), edges, weights=pulls.weights, density=True)[0]


@canvas.draw.register
def draw_gaussian_fit(fit: GaussianFit, ax: Any, *, color: Any = None, label: Any = None) -> Axes:
    ax, shape = canvas.axes(ax), norm(fit.mean, fit.width)
    edges = fit.mean + fit.width * np.linspace(-5, 5, int(np.clip(np.sqrt(fit.count), 12, 50)) + 1)
    shares = fit.weights / fit.weights.sum()
    colour = canvas.next_colour(ax, color, f"{f'{label}: ' if label else ''}{fit.mean:.4g} ± {fit.width:.3g}")
    ax.stairs(np.histogram(fit.values, edges, weights=shares)[0] / np.diff(edges), edges, color=colour)
    inside = shares[np.abs(fit.values - fit.mean) <= fit.core * fit.width].sum()
    core = fit.mean + fit.width * min(fit.core, 5) * np.linspace(-1, 1, 200)
    ax.plot(core, shape.pdf(core) * inside / (2 * norm.cdf(fit.core) - 1), color=colour)
    return canvas.annotate(ax, fit.name, "Density")


@canvas.draw.register
def draw_information(information: Information, ax: Any, *, color: Any = None, label: Any = None) -> Axes:
    """One bar, below any that are there already, so that several can be compared."""
    ax = canvas.axes(ax, (5, 2))
    place, value = -len(ax.patches), information.value
    ax.barh(place, value, 0.6, xerr=information.error, capsize=3, color=color, label=label)
    text = f"{'at least ' * information.lower_bound}{value:.3f} ± {information.error:.3f}"
    ax.text(0, place + 0.33, text, va="bottom")
    ax.set(yticks=[], ylim=(place - 0.6, 0.8))
    return canvas.annotate(ax, f"Mutual information ({information.unit})")


@canvas.draw.register
def draw_history(history: History, ax: Any, *, color: Any = None, label: Any = None) -> Axes:
    """The held-out loss is solid, with a dot at the network that was kept; the training loss is dotted."""
    ax = canvas.axes(ax)
    (line,) = ax.plot(history.step, history.held_out, color=color, label=label or "Held out")
    ax.plot(history.step, history.training, ":", color=line.get_color(), label=None if label else "Training")
    kept = np.interp(history.kept_step, history.step, history.held_out)
    ax.plot(history.kept_step, kept, "o", color=line.get_color(), label=None if label else "Kept")
    return canvas.annotate(ax, "Step", "Loss")
