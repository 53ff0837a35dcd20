"""The Waldo study of muon energy: three views of a calorimeter, and three kinds of interval from each."""

from pathlib import Path
from typing import Any

import numpy as np

from neyman.belt.calibrate import calibrate
from neyman.belt.rivals import prediction_sets
from neyman.choosing import best_ansatz
from neyman.data import Observations
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_observations
from neyman.files.muons import read_muons
from neyman.models.regression import Regression
from neyman.numerics import Array
from neyman.problems.comparison import ONE_SIGMA, Study, bin_edges, coverage_figure, judge, measured
from neyman.problems.muons.calorimeter import SPACE
from neyman.problems.muons.stand_in import stand_in
from neyman.problems.muons.summaries import energy_sum, features
from neyman.simulation import simulate
from neyman.statistics import likelihood_ratio, waldo

_VIEWS: dict[str, Any] = {"Energy sum": energy_sum, "28 features": features, "Cells": as_observations}
_KINDS = ("prediction sets", "Waldo", "Ansatz")
_LEAST_MUONS = 500
_TRAINING_SHARE = 0.6  # of the muons that are not in the test; the rest calibrate


@explained
def muon_study(
    path: str | Path | None,
    output: str | Path,
    *,
    n: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
) -> Study:
    """Compare 68.3% intervals for a muon's energy. Prints tables, and returns a `Study` of them.

    Args:
        path: a muon file, of which a fifth is the test; or None for the stand-in, tested on `n` more muons.
        output: the folder to write the tables and the figure to.
        n: the number of muons; by default all of a file, or 100,000 from the stand-in.
        max_steps: the most training steps of each Ansatz. By default each ends once it stops gaining.
    """
    trees, study = _boosted_trees(), Study(output)
    energy, cells, known = _muons(path, n, seed)
    if known < _LEAST_MUONS:
        raise ValueError(f"The study needs {_LEAST_MUONS} muons to learn from, and has {known}. Give more.")
    training, calibration, test = np.split(np.arange(len(energy)), [int(_TRAINING_SHARE * known), known])
    print(f"{len(training):,} muons to train, {len(calibration):,} to calibrate, {len(test):,} to test")

    information, intervals = {}, {}
    for view, summarise in _VIEWS.items():
        x = as_observations(summarise(cells))
        pairs, held_out = (as_pairs(energy[rows], x[rows], space=SPACE) for rows in (training, test))
        regression = Regression(None if view == "Cells" else trees, seed=seed).fit_pairs(pairs)
        ansatz = best_ansatz(
            pairs, as_pairs(energy[calibration], x[calibration], space=SPACE), max_steps=max_steps, seed=seed
        )
        nats = ansatz.information_in(held_out)
        information[view] = measured("information", nats.value, nats.error)
        for kind, statistic in ("Waldo", waldo(regression)), ("Ansatz", likelihood_ratio(ansatz)):
            belt = calibrate(statistic, energy[calibration], x[calibration], space=SPACE, seed=seed)
            study.belts[f"{view}, {kind}"] = belt
        sets = study.belts | {f"{view}, prediction sets": prediction_sets(regression, SPACE)}
        edges = bin_edges(held_out.theta, 1_000)
        for name in (f"{view}, {kind}" for kind in _KINDS):
            intervals[name] = judge(sets[name], held_out, ONE_SIGMA, edges, "True energy (GeV)")

    study.add_table("information", "Mutual information in nats", information)
    study.add_intervals(intervals)
    columns = {kind.capitalize(): {view: intervals[f"{view}, {kind}"] for view in _VIEWS} for kind in _KINDS}
    study.add_figure("coverage", coverage_figure(columns))
    return study


def _boosted_trees() -> Any:
    try:
        from xgboost import XGBRegressor
    except ModuleNotFoundError as error:
        raise ValueError("The muon study needs XGBoost: pip install 'neyman[all]'.") from error
    return XGBRegressor(
        n_estimators=300, max_depth=3, learning_rate=0.03, subsample=0.5, min_child_weight=20, n_jobs=1
    )


def _muons(path: str | Path | None, n: int | None, seed: int) -> tuple[Array, Observations, int]:
    """Energies and cells in random order, and how many of them come before the test."""
    if path is None:
        n = 100_000 if n is None else n
        (energy, cells), (more, others) = (simulate(stand_in, SPACE, n, seed=(seed, part)) for part in (0, 1))
        return np.append(energy, more), as_observations(cells).followed_by(as_observations(others)), n
    muons = read_muons(path)
    if muons.cells is None or np.isnan(muons.energy).any():
        raise ValueError(f"{path} lacks the cells, or the true energies. Give a file that has both.")
    rows = np.random.default_rng(seed).permutation(len(muons.energy))[:n]
    return muons.energy[rows], as_observations(muons.cells)[rows], int(0.8 * len(rows))
