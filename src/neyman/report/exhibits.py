"""The report's figures, each with its caption and the numbers that it shows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from neyman.belt.belt import MAX_REGION_PARAMETERS
from neyman.checks.closure import pulls, resolution, response
from neyman.checks.coverage import Coverage
from neyman.checks.power import size_profile
from neyman.checks.profiles import Column
from neyman.models.ensemble import SeedEnsemble
from neyman.numerics.samples import at_most
from neyman.report.plots import belts, coverage, performance

if TYPE_CHECKING:
    from neyman.analysis import Analysis

_MOST_MAPS = 3


class Exhibit(NamedTuple):
    kind: str  # files are named after this, and never after a user's column
    caption: str
    paint: Callable[[Axes], Any]
    numbers: pd.DataFrame


def coverage_exhibits(analysis: Analysis, checks: list[Coverage]) -> Iterator[Exhibit]:
    names = checks[0].names
    table = pd.concat([check.to_frame().assign(level=check.level) for check in checks])

    def curves(name: str, ax: Axes) -> None:
        for check in checks:
            check.plot(ax, along=[name], label=f"{100 * check.level:.4g}%")

    for name in names:
        caption = f"Against {name}: counts with 68% errors, and a smooth fit with a simultaneous 95% band."
        yield Exhibit("coverage", caption, partial(curves, name), table[table["parameter"] == name])
    main = min(checks, key=lambda check: (check.ok, abs(check.level - 0.9)))
    leading = {*analysis.belt.space.names, *main.worst.ranges}
    pairs = sorted(
        combinations(names, 2),
        key=lambda pair: (main.ok or set(pair) != set(main.worst.ranges), -len(leading & set(pair))),
    )
    for pair in pairs[:_MOST_MAPS]:
        for check in checks if len(pairs) == 1 else [main]:
            caption = (
                f"Over {pair[0]} and {pair[1]}: counts as dots, on a smooth fit. Red is below the level."
                + " A box marks the worst part." * (not check.ok and set(check.worst.ranges) <= set(pair))
            )
            cells = coverage.cells(coverage.marginal(check, [names.index(name) for name in pair]))
            numbers = pd.DataFrame(cells).assign(x_is=pair[0], y_is=pair[1], level=check.level)
            yield Exhibit("coverage-map", caption, partial(check.plot, along=list(pair)), numbers)


def size_exhibits(analysis: Analysis, checks: list[Coverage]) -> Iterator[Exhibit]:
    belt, check, d = analysis.belt, analysis.check, len(analysis.belt.space)
    if d > MAX_REGION_PARAMETERS:
        return
    # Regions cost far more with each dimension, so fewer are measured.
    rows = at_most({1: 2_000, 2: 300}.get(d, 40), len(check.summary))
    theta, conditions = np.split(check.theta.values[rows], [len(analysis.space)], axis=1)
    sizes = {one.level: belt.region_sizes(check.summary[rows], conditions, one.level) for one in checks}

    def overlay(profiles: dict[float, Any], ax: Axes) -> None:
        for level, profile in profiles.items():
            profile.plot(ax, label=f"{100 * level:.4g}%")
        ax.set_ylabel(profile.quantity.partition(" at ")[0])

    for name, j in zip(belt.space.names, analysis.space.index(belt.space.names), strict=True):
        along = Column(name, theta[:, j])
        profiles = {
            level: size_profile(size, d, level, along, _bins(len(rows)), np.abs(check.weights[rows]))
            for level, size in sizes.items()
        }
        numbers = pd.concat([profile.to_frame().assign(level=level) for level, profile in profiles.items()])
        caption = f"Against the true {name}, for {len(rows):,} of the check pairs."
        yield Exhibit("size", caption, partial(overlay, profiles), numbers)


def estimate_exhibits(analysis: Analysis) -> Iterator[Exhibit]:
    if (estimate := analysis.check.estimate) is None:
        return
    estimate, n = estimate.of(analysis.belt.space.names), min(len(estimate), len(analysis.check.theta))
    theta = analysis.check.theta[:n]
    estimate = replace(estimate, value=estimate.value[:n], covariance=estimate.covariance[:n], stretch=1.0)
    for name in analysis.belt.space.names:
        options: Any = {"parameter": name, "bins": _bins(n), "weights": np.abs(analysis.check.weights[:n])}
        for kind, profile in (
            ("response", response(theta, estimate, **options)),
            ("resolution", resolution(theta, estimate, **options)),
        ):
            yield Exhibit(kind, f"{profile.heading()}.", profile.plot, profile.to_frame())
        pulled = pulls(theta, estimate, **options)
        edges, density = performance.pull_histogram(pulled)
        numbers = pd.DataFrame({"from": edges[:-1], "to": edges[1:], "density": density})
        caption = pulled.heading().rpartition(". In bins")[0] + ". The dashed curve is N(0, 1)."
        yield Exhibit("pulls", caption, pulled.plot, numbers)


def belt_exhibits(analysis: Analysis, checks: list[Coverage]) -> Iterator[Exhibit]:
    belt, levels = analysis.belt, [check.level for check in checks]
    for j, name in enumerate(belt.space.names):
        theta = belts.slice_of(belt, j)
        numbers = {f"critical_{level:g}": belts.critical_values(belt, theta, level) for level in levels}
        caption = (
            f"A value of {name} is in the region when its statistic is at most this."
            + " The other parameters of interest are at their centres." * (len(belt.space) > 1)
            + " The known conditions are at their medians." * bool(belt.conditions)
        )
        paint = partial(belts.draw_slice, belt, j=j, levels=levels)
        yield Exhibit("belt", caption, paint, pd.DataFrame({name: theta[:, j]} | numbers))


def training_exhibits(model: Any) -> Iterator[Exhibit]:
    for member in model.members if isinstance(model, SeedEnsemble) else [model]:
        if (
            history := getattr(
                getattr(member, "network", None) or getattr(member, "density", None), "history", None
            )
        ) is not None:
            caption = f"{history.heading()}. Compare the curves' trends: their levels can differ by design."
            yield Exhibit("history", caption, history.plot, history.to_frame())


def _bins(rows: int) -> int:
    return int(np.clip(rows // 50, 2, 10))
