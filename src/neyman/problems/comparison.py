"""What the two studies share: judging intervals on held-out pairs, and writing tables and figures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Tables and figures by name, which are also files in `output`, and the calibrated belts."""

    output: Path
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    figures: dict[str, Path] = field(default_factory=dict)
    belts: dict[str, Belt] = field(default_factory=dict)

    @classmethod
    def at(cls, output: str | Path) -> Study:
        folder = make_folder(output)
        check_output(folder / "information.csv")
        return cls(folder)

    def add_table(self, name: str, title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
        table = self.tables[name] = pd.DataFrame.from_dict(dict(rows), orient="index").rename_axis("method")
        with atomic(self.output / f"{name}.csv") as path:
            table.to_csv(path)
        print(f"\n{title}\n{_with_errors(table).to_string(index_names=False)}", flush=True)

    def add_figure(self, name: str, figure: Figure) -> None:
        self.figures[name] = self.output / f"{name}.png"
        with atomic(self.figures[name]) as path:
            figure.savefig(path, dpi=80)

    def add_intervals(self, intervals: Mapping[str, Intervals]) -> None:
        summary = {name: judged.summary() for name, judged in intervals.items()}
        self.add_table("intervals", "Coverage, its extremes over the bins, and mean length in GeV", summary)
        by_bin = {name: judged.by_bin() for name, judged in intervals.items()}
        self.tables["bins"] = pd.concat(by_bin, names=["method", "bin"])
        with atomic(self.output / "bins.csv") as path:
            self.tables["bins"].to_csv(path)

    def __repr__(self) -> str:
        return f"Study(tables {list(self.tables)} and figures {list(self.figures)} in {self.output})"


@dataclass(frozen=True, eq=False)
class Intervals:
    """Coverage and mean length: in bins of the true value, and as (value, error) over all of them."""

    coverage: Profile
    length: Profile
    overall_coverage: tuple[float, float]
    overall_length: tuple[float, float]

    @classmethod
    def of(cls, belt: Belt, pairs: Pairs, level: float, edges: Array, along: str) -> Intervals:
        """`pairs` are in random order, and the belt has not seen them."""
        truth = pairs.theta[:, 0]
        covered = belt.covers(truth, pairs.x, level).astype(float)
        length = belt.region(pairs.x[:_REGIONS], level).size
        return cls(
            profile("Coverage", mean, covered, Column(along, truth), edges, None, level),
            profile("Mean length (GeV)", mean, length, Column(along, truth[:_REGIONS]), edges, None),
            _plain_mean(covered),
            _plain_mean(length),
        )

    def summary(self) -> dict[str, float]:
        extremes = {"least": np.nanmin(self.coverage.value), "most": np.nanmax(self.coverage.value)}
        return (
            measured("coverage", *self.overall_coverage) | extremes | measured("length", *self.overall_length)
        )

    def by_bin(self) -> pd.DataFrame:
        coverage, length = self.coverage, self.length
        bins = {"from": coverage.edges[:-1], "to": coverage.edges[1:], "count": coverage.count}
        bins |= measured("coverage", coverage.value, coverage.error)
        return pd.DataFrame(bins | measured("length", length.value, length.error))


def _plain_mean(values: Array) -> tuple[float, float]:
    return mean(values, np.ones(len(values)))


def measured(name: str, value: Any, error: Any) -> dict[str, Any]:
    return {name: value, f"{name}_error": error}


def shuffled_parts(n: int, shares: Sequence[float], seed: int) -> list[Array]:
    """Row numbers in these shares, and then the rest. Every method in a study gets the same ones."""
    return np.split(np.random.default_rng(seed).permutation(n), (np.cumsum(shares) * n).astype(int))


def bin_edges(truth: Array, step: float) -> Array:
    return step * np.arange(np.floor(truth.min() / step), np.ceil(truth.max() / step) + 1)


def panels(rows: int, columns: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4 * columns, 3.3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def draw_curves(
    ax: Any, profiles: Mapping[str, Profile], title: str | None = None, legend: bool = False
) -> None:
    """One line for each profile. Points with bars in both directions would hide each other."""
    for name, curve in profiles.items():
        ax.errorbar(curve.centre, curve.value, curve.error, fmt=".-", linewidth=1, label=name)
    if curve.ideal is not None:
        ax.axhline(curve.ideal, **canvas.GUIDE)
    canvas.name_axes(ax, curve.along, curve.quantity, title)
    if legend:
        canvas.legend(ax)


def _with_errors(table: pd.DataFrame) -> pd.DataFrame:
    def text(value: float, error: float) -> str:
        decimals = max(int(1 - np.floor(np.log10(error))), 0) if error > 0 else 3
        return f"{value:.{decimals}f} ± {error:.{decimals}f}"

    return pd.DataFrame(
        {
            name: table[name].combine(table[f"{name}_error"], text)
            if f"{name}_error" in table
            else table[name].map("{:.3f}".format)
            for name in table
            if not name.endswith("_error")
        }
    )
