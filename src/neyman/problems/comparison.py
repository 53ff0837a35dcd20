"""What the two studies share: judging intervals on held-out pairs, and writing tables and figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neyman.belt.belt import Belt
from neyman.checks.profiles import Column, Profile, mean, profile
from neyman.data.atomic import atomic, check_output, make_folder
from neyman.data.pairs import Pairs
from neyman.numerics import Array
from neyman.report.plots import canvas

ONE_SIGMA = 0.6827
_REGIONS = 25_000  # enough for a mean length; coverage needs more rows, and no inversion


class Intervals(NamedTuple):
    """Coverage and mean length in bins of the true value, and a `summary` of both over all the bins."""

    coverage: Profile
    length: Profile
    summary: dict[str, float]


class Study:
    """A study's results, in dicts by name: `tables`, the paths of `figures`, and the calibrated `belts`.

    Each table and figure is also a CSV or PNG file in the folder `output`.
    """

    def __init__(self, output: str | Path) -> None:
        self.output = make_folder(output)
        check_output(self.output / "information.csv")
        self.tables: dict[str, pd.DataFrame] = {}
        self.figures: dict[str, Path] = {}
        self.belts: dict[str, Belt] = {}

    def add_table(self, name: str, title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
        """Keep the table `name`, which has a row for each method, and print it under `title`."""
        self._keep(name, pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis("method"))
        print(f"\n{title}\n{_with_errors(self.tables[name]).to_string(index_names=False)}", flush=True)

    def add_figure(self, name: str, figure: Figure) -> None:
        """Write a Matplotlib `figure` as `name`.png."""
        self.figures[name] = self.output / f"{name}.png"
        with atomic(self.figures[name]) as path:
            figure.savefig(path, dpi=80)

    def add_intervals(self, intervals: Mapping[str, Intervals]) -> None:
        """Keep each method's coverage and length, as the tables "intervals" and "bins"."""
        summary = {name: judged.summary for name, judged in intervals.items()}
        self.add_table("intervals", "Coverage, its extremes over the bins, and mean length in GeV", summary)
        by_bin = {
            name: coverage.to_frame()[["from", "to", "count"]].assign(
                **measured("coverage", coverage.value, coverage.error),
                **measured("length", length.value, length.error),
            )
            for name, (coverage, length, _) in intervals.items()
        }
        self._keep("bins", pd.concat(by_bin, names=["method", "bin"]))

    def _keep(self, name: str, table: pd.DataFrame) -> None:
        self.tables[name] = table
        with atomic(self.output / f"{name}.csv") as path:
            table.to_csv(path)

    def __repr__(self) -> str:
        return f"Study(tables {list(self.tables)} and figures {list(self.figures)} in {self.output})"


def judge(belt: Belt, pairs: Pairs, level: float, edges: Array, along: str) -> Intervals:
    """`pairs` are in random order, and the belt has not seen them."""
    truth = pairs.theta[:, 0]
    covered, size = belt.covers(truth, pairs.x, level), belt.region(pairs.x[:_REGIONS], level).size
    coverage = profile("Coverage", mean, covered, Column(along, truth), edges, None, level)
    length = profile("Mean length (GeV)", mean, size, Column(along, truth[:_REGIONS]), edges, None)
    summary = measured("coverage", *mean(covered, np.ones(len(covered))))
    summary |= {"least": np.nanmin(coverage.value), "most": np.nanmax(coverage.value)}
    return Intervals(coverage, length, summary | measured("length", *mean(size, np.ones(len(size)))))


def measured(name: str, value: Any, error: Any) -> dict[str, Any]:
    return {name: value, f"{name}_error": error}


def bin_edges(truth: Array, step: float) -> Array:
    return step * np.arange(np.floor(truth.min() / step), np.ceil(truth.max() / step) + 1)


def panels(rows: int, columns: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4 * columns, 3.3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def draw_curves(ax: Any, profiles: Mapping[str, Profile], legend: bool, title: str | None = None) -> None:
    """One line for each profile. Points with bars in both directions would hide each other."""
    for name, curve in profiles.items():
        ax.errorbar(
            curve.centre, curve.value, curve.error, fmt=".-", linewidth=1, label=name if legend else None
        )
    if curve.ideal is not None:
        ax.axhline(curve.ideal, **canvas.GUIDE)
    canvas.annotate(ax, curve.along, curve.quantity, title)


def coverage_figure(columns: Mapping[str, Mapping[str, Intervals]]) -> Figure:
    """Coverage above length, with a column for each title and a curve for each method under it."""
    figure, axes = panels(2, len(columns), sharex=True, sharey="row")
    for (top, bottom), (title, methods) in zip(axes.T, columns.items(), strict=True):
        draw_curves(
            top, {name: judged.coverage for name, judged in methods.items()}, legend=True, title=title
        )
        draw_curves(bottom, {name: judged.length for name, judged in methods.items()}, legend=False)
    return figure


def _with_errors(table: pd.DataFrame) -> pd.DataFrame:
    def text(value: float, error: float) -> str:
        decimals = max(int(1 - np.floor(np.log10(error))), 0) if error > 0 else 3
        return f"{value:.{decimals}f} ± {error:.{decimals}f}"

    shown = table.map("{:.3f}".format)
    for name in table:
        if f"{name}_error" in table:
            shown[name] = table[name].combine(table[f"{name}_error"], text)
            del shown[f"{name}_error"]
    return shown
