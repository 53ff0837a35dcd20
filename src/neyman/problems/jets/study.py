"""The Gaussian Ansatz study of jet energy calibration, with the coverage of its error bars."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neyman.belt.calibrate import calibrate
from neyman.belt.rivals import prediction_sets
from neyman.checks.closure import resolution, response
from neyman.checks.gaussian_core import GaussianFit, gaussian_fit
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_observations
from neyman.data.space import Space
from neyman.files.mod import is_mod, read_mod
from neyman.files.rows import Rows
from neyman.files.sources import reading
from neyman.fitting import best_ansatz
from neyman.nets.sets import EnergyFlow, ParticleFlow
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
from neyman.problems.jets.standard import NumericalInversion, tabulated_resolution
from neyman.report.plots import canvas
from neyman.statistics import likelihood_ratio

ENCODERS = {"DNN": None, "EFN": EnergyFlow(), "PFN": ParticleFlow(pid=False), "PFN-PID": ParticleFlow()}
_SHARES = (0.55, 0.2)  # to train and to calibrate; the rest are the test
_BIN = 50.0  # GeV; also the width of the slice
_CORE = 0.2  # either side of the median response
_LEAST_IN_SLICE = 30
_TRUE_PT = "Generator pT (GeV)"


class Calibrated(NamedTuple):
    """One method's pT and predicted resolution, in GeV, for the jets that were not trained on."""

    value: Array
    error: Array


def jet_study(
    folder: str | Path,
    output: str | Path,
    *,
    models: Sequence[str] = tuple(ENCODERS),
    near: float = 700.0,
    max_jets: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    **cuts: Any,
) -> Study:
    """Compare calibrations of the simulated jets in `folder`. Prints tables, and writes them to `output`.

    folder: of MOD files; or else a file, or a pattern.
    models: which of DNN, EFN, PFN and PFN-PID to train.
    near: the generator pT, in GeV, at which fitted and predicted resolutions are compared.
    max_jets, max_steps: use fewer jets, chosen at random, or train for less long.
    cuts: gen_pt, eta, quality and max_particles, as in `read_mod`.
    """
    if isinstance(models, str) or not models or set(models) - set(ENCODERS):
        raise ValueError(f"models is a list of some of {list(ENCODERS)}; got {models!r}.")
    jets = read_mod(_files(folder), particles=set(models) != {"DNN"}, **cuts)
    truth, eta = (jets.table[name].to_numpy(float) for name in ("gen_jet_pt", "jet_eta"))
    count = min(len(truth), max_jets or len(truth))
    used = shuffled_parts(len(truth), [], seed)[0][:count]
    training, calibration, test = (used[rows] for rows in shuffled_parts(count, _SHARES, seed))
    unseen = np.concatenate([calibration, test])
    in_slice = np.abs(truth[unseen] - near) <= _BIN / 2
    if in_slice.sum() < _LEAST_IN_SLICE:
        raise ValueError(
            f"Only {in_slice.sum()} held-out jets lie within {_BIN / 2:g} GeV of {near:g} GeV. "
            f"Give more jets, or another near= between {truth.min():.0f} and {truth.max():.0f}."
        )
    study = Study.at(output)
    print(f"{len(training):,} jets to train, {len(calibration):,} to calibrate, {len(test):,} to test")

    space, edges = Space(gen_jet_pt=(truth.min(), truth.max())), bin_edges(truth, _BIN)
    estimates, information, intervals = {}, {}, {}
    for name in models:
        x = as_observations(jets.x if ENCODERS[name] else {"jet": jets.x["jet"]})
        pairs = as_pairs(truth[training], x[training], space=space)
        model = best_ansatz(pairs, encoder=ENCODERS[name], max_steps=max_steps, seed=seed)
        estimate, nats = model.estimate(x[unseen]), model.information(truth[unseen], x[unseen])
        estimates[name] = Calibrated(estimate.value[:, 0], estimate.error[:, 0])
        information[name] = measured("information", nats.value, nats.error)
        belt = calibrate(likelihood_ratio(model), truth[calibration], x[calibration], space=space, seed=seed)
        study.belts[name], pairs = belt, as_pairs(truth[test], x[test], space=space)
        for kind, sets, level in (
            ("±1σ", prediction_sets(model, space), ONE_SIGMA),
            ("68%", belt, ONE_SIGMA),
            ("95%", belt, 0.95),
        ):
            intervals[f"{name} {kind}"] = Intervals.of(sets, pairs, level, edges, _TRUE_PT)
    estimates |= _standard(jets, training, unseen)

    study.add_table("information", "Mutual information in nats", information)
    # Scaling each jet to `near` keeps the slice's own width out of the fit, so the slice can be wide.
    scaled = {
        name: np.array(found)[:, in_slice] * near / truth[unseen][in_slice]
        for name, found in estimates.items()
    }
    _add_slice(study, {name: Calibrated(*found) for name, found in scaled.items()}, near)
    _add_closure(study, estimates, truth[unseen], eta[unseen], edges)
    study.add_intervals(intervals)
    _add_coverage(study, intervals, models)
    return study


def _files(folder: str | Path) -> Any:
    path = Path(folder).expanduser()
    if not path.is_dir():
        return path

    files = []
    for file in sorted(path.rglob("*.h5")):
        with reading(file):
            files += [file] * is_mod(file)
    if not files:
        raise ValueError(f"{folder} holds no MOD file (*.h5, with jets_f). Give the folder of the SIM files.")
    return files


def _standard(jets: Rows, training: Array, unseen: Array) -> dict[str, Calibrated]:
    true, pt, eta, own = jets.table[["gen_jet_pt", "jet_pt", "jet_eta", "corrected_pt"]].to_numpy(float).T
    inverted = NumericalInversion.fit(true[training], pt[training], eta[training])(pt, eta)
    return {
        name: Calibrated(value[unseen], tabulated_resolution(true[training], value[training], value[unseen]))
        for name, value in (("File's correction", own), ("Numerical inversion", inverted))
    }


def _row(fit: GaussianFit) -> dict[str, float]:
    return measured("mean", fit.mean, fit.mean_error) | measured("width", fit.width, fit.width_error)


def _add_slice(study: Study, estimates: dict[str, Calibrated], near: float) -> None:
    figure, (left, right) = panels(1, 2)
    figure.set_figwidth(11)
    least, most = np.quantile([found.error for found in estimates.values()], [0.002, 0.99])
    fits, predicted = {}, {}
    for name, (value, error) in estimates.items():
        fit = gaussian_fit(value)
        fits[name], predicted[name] = _row(fit), _row(gaussian_fit(error))
        fit.plot(left, label=name)
        right.hist(error, 40, range=(least, most), density=True, histtype="step", label=name)
    canvas.name_axes(left, f"Calibrated pT at {near:g} GeV", "Density")
    left.set_ylim(top=1.6 * left.get_ylim()[1])  # room for the legend
    canvas.legend(canvas.name_axes(right, f"Predicted resolution at {near:g} GeV", "Density"))
    study.add_table("gaussian_fit", f"Gaussian fit to the calibrated pT at {near:g} GeV", fits)
    study.add_table(
        "predicted_resolution", f"Gaussian fit to the predicted resolution at {near:g} GeV", predicted
    )
    study.add_figure("slice", figure)


def _in_core(ratio: Array) -> Array:
    """Without this cut, the few jets that lost most of their pT would decide the resolution."""
    return np.abs(ratio / np.median(ratio) - 1) < _CORE


def _add_closure(
    study: Study, estimates: dict[str, Calibrated], truth: Array, eta: Array, edges: Array
) -> None:
    figure, axes = panels(2, 2, sharex="col", sharey="row")
    for row, measure, quantity in zip(axes, (response, resolution), ("scale", "resolution"), strict=True):
        for ax, along, bins in zip(row, ({_TRUE_PT: truth}, {"Jet η": eta}), (edges, 12), strict=True):
            curves = {
                name: replace(
                    measure(
                        truth,
                        found.value,
                        relative=True,
                        along=along,
                        bins=bins,
                        weights=_in_core(found.value / truth),
                    ),
                    quantity=f"Jet energy {quantity}, core",
                )
                for name, found in estimates.items()
            }
            draw_curves(ax, curves, legend=ax is axes[1, 0])
    study.add_figure("scale_and_resolution", figure)


def _add_coverage(study: Study, intervals: dict[str, Intervals], models: Sequence[str]) -> None:
    figure, axes = panels(2, 2, sharex=True, sharey="row")
    for (top, bottom), kind, title in zip(axes.T, ("±1σ", "68%"), ("Raw ±1σ", "Calibrated 68%"), strict=True):
        draw_curves(top, {name: intervals[f"{name} {kind}"].coverage for name in models}, title)
        draw_curves(bottom, {name: intervals[f"{name} {kind}"].length for name in models}, legend=True)
    study.add_figure("coverage", figure)
