"""The Waldo study of muon energy: three views of a calorimeter, and three kinds of interval from each."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from neyman.belt.calibrate import calibrate
from neyman.belt.rivals import prediction_sets
from neyman.data import Observations
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_observations
from neyman.files.muons import read_muons
from neyman.fitting import best_ansatz
from neyman.models.regression import Regression
from neyman.numerics import Array
from neyman.problems.comparison import (
    ONE_SIGMA,
    Intervals,
    Study,
    bin_edges,
    draw_curves,
    measured,
    panels,
    shuffled_parts,
)
from neyman.problems.muons.calorimeter import SPACE
from neyman.problems.muons.stand_in import stand_in
from neyman.problems.muons.summaries import energy_sum, features
from neyman.simulation import simulate
from neyman.statistics import likelihood_ratio, waldo

_VIEWS: dict[str, Any] = {"Energy sum": energy_sum, "28 features": features, "Cells": as_observations}
_KINDS = ("prediction sets", "Waldo", "Ansatz")
_LEAST_MUONS = 500


def muon_study(path: str | Path | None, output: str | Path, *, n: int | None = None, seed: int = 0) -> Study:
    """Compare intervals at 68.3% for a muon's energy. Prints tables, and writes them to `output`.

    path: a muon file, of which a fifth is the test; or None for the stand-in, which is tested on `n` more.
    n: the number of muons; by default all of a file, or 100,000 from the stand-in.
    """
    trees = _boosted_trees()
    study = Study.at(output)
    energy, cells, known = (
        _stand_in(100_000 if n is None else n, seed) if path is None else _read(path, n, seed)
    )
    if known < _LEAST_MUONS:
        raise ValueError(f"The study needs {_LEAST_MUONS} muons to learn from, and has {known}. Give more.")
    training, calibration, test = np.split(np.arange(len(energy)), [int(0.6 * known), known])
    print(f"{len(training):,} muons to train, {len(calibration):,} to calibrate, {len(test):,} to test")

    information, intervals = {}, {}
    for view, summarise in _VIEWS.items():
        x = as_observations(summarise(cells))
        pairs, held_out = (as_pairs(energy[rows], x[rows], space=SPACE) for rows in (training, test))
        regression = Regression(None if view == "Cells" else trees, seed=seed).fit_pairs(pairs)
        ansatz = best_ansatz(pairs, seed=seed)
        nats = ansatz.information_in(held_out)
        information[view] = measured("information", nats.value, nats.error)
        belts = [
            calibrate(statistic, energy[calibration], x[calibration], space=SPACE, seed=seed)
            for statistic in (waldo(regression), likelihood_ratio(ansatz))
        ]
        for kind, belt in zip(_KINDS, [prediction_sets(regression, SPACE), *belts], strict=True):
            name, edges = f"{view}, {kind}", bin_edges(held_out.theta, 1_000)
            intervals[name] = Intervals.of(belt, held_out, ONE_SIGMA, edges, "True energy (GeV)")
        study.belts.update({f"{view}, {kind}": belt for kind, belt in zip(_KINDS[1:], belts, strict=True)})

    study.add_table("information", "Mutual information in nats", information)
    study.add_intervals(intervals)
    figure, axes = panels(2, 3, sharex=True, sharey="row")
    for (top, bottom), kind in zip(axes.T, _KINDS, strict=True):
        judged = {view: intervals[f"{view}, {kind}"] for view in _VIEWS}
        draw_curves(top, {view: one.coverage for view, one in judged.items()}, kind.capitalize(), legend=True)
        draw_curves(bottom, {view: one.length for view, one in judged.items()})
    study.add_figure("coverage", figure)
    return study


def _boosted_trees() -> Any:
    try:
        from xgboost import XGBRegressor
    except ModuleNotFoundError as error:
        raise ValueError("The muon study needs XGBoost: pip install 'neyman[all]'.") from error
    return XGBRegressor(
        n_estimators=300, max_depth=3, learning_rate=0.03, subsample=0.5, min_child_weight=20, n_jobs=1
    )


def _stand_in(n: int, seed: int) -> tuple[Array, Observations, int]:
    """Energies and cells in random order, and how many of them come before the test."""
    (energy, cells), (more, others) = (simulate(stand_in, SPACE, n, seed=(seed, part)) for part in (0, 1))
    return (
        np.concatenate([energy, more])[:, 0],
        as_observations(cells).followed_by(as_observations(others)),
        n,
    )


def _read(path: str | Path, n: int | None, seed: int) -> tuple[Array, Observations, int]:
    muons = read_muons(path)
    if muons.cells is None or np.isnan(muons.energy).any():
        raise ValueError(f"{path} lacks the cells, or the true energies. Give a file that has both.")
    rows = shuffled_parts(len(muons.energy), [], seed)[0][:n]
    return muons.energy[rows], as_observations(muons.cells)[rows], int(0.8 * len(rows))
