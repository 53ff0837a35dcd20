"""A figure for every result. Nothing here changes Matplotlib's settings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from neyman.belt.belt import Belt
from neyman.belt.limits import Limits, Significance
from neyman.belt.regions import Regions
from neyman.checks.closure import Pulls
from neyman.checks.coverage import Band, Coverage
from neyman.checks.gaussian_core import GaussianFit
from neyman.checks.profiles import Profile
from neyman.checks.scans import LikelihoodScan, PValueCurve
from neyman.data.results import Estimate, Information
from neyman.nets.training import History
from neyman.report.plots import belts, coverage, observations, performance, regions, scans

_PAINTERS: dict[type, Callable[..., Any]] = {
    Band: coverage.draw_band,
    Belt: belts.draw_belt,
    Coverage: coverage.draw_coverage,
    Estimate: observations.draw_estimate,
    History: performance.draw_history,
    Information: performance.draw_information,
    Limits: observations.draw_limits,
    Regions: regions.draw_regions,
    Significance: observations.draw_significance,
    GaussianFit: performance.draw_gaussian_fit,
    LikelihoodScan: scans.draw_likelihood_scan,
    Profile: performance.draw_profile,
    Pulls: performance.draw_pulls,
    PValueCurve: scans.draw_pvalue_curve,
}


def draw(result: Any, ax: Any = None, **options: Any) -> Any:
    """Draw on `ax`, or on a new figure, and return the axes. Several panels take the place of `ax`."""
    for kind in type(result).__mro__:
        if kind in _PAINTERS:
            return _PAINTERS[kind](result, ax, **options)
    raise ValueError(f"A {type(result).__name__} has no figure. Plot the columns of its .to_frame().")
