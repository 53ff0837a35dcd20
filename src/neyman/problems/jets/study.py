"""The Gaussian Ansatz study of jet energy calibration, with the coverage of its error bars."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from neyman.belt.calibrate import calibrate
from neyman.belt.rivals import prediction_sets
from neyman.checks.closure import resolution, response
from neyman.checks.gaussian_core import gaussian_fit
from neyman.choosing import best_ansatz
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_observations
from neyman.data.related import group_numbers
from neyman.data.space import Space
from neyman.files.mod import is_mod, read_mod
from neyman.files.sources import reading
from neyman.nets.sets import EnergyFlow, ParticleFlow
from neyman.numerics import Array
from neyman.numerics.samples import split_rows
from neyman.problems import comparison
from neyman.problems.comparison import ONE_SIGMA, Study, bin_edges, coverage_figure, judge, measured, panels
from neyman.problems.jets.standard import numerical_inversion, tabulated_resolution
from neyman.report.plots import canvas
from neyman.statistics import likelihood_ratio

ENCODERS = {"DNN": None, "EFN": EnergyFlow(), "PFN": ParticleFlow(pid=False), "PFN-PID": ParticleFlow()}
_SHARES = (0.55, 0.2)  # to train and to calibrate; the rest are the test
_BIN = 50.0  # GeV; also the width of the slice
_CORE = 0.2  # either side of the median response
_LEAST_IN_SLICE = 30
_TRUE_PT = "Generator pT (GeV)"

Estimates = dict[str, Array]  # by method, (2, n): the pT and the predicted resolution of each jet, in GeV


@explained
def jet_study(
    folder: str | Path,
    output: str | Path,
    *,
    models: Sequence[str] = tuple(ENCODERS),
    near: float = 700.0,
    max_jets: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    gen_pt: tuple[float, float] = (500.0, 1000.0),
    eta: float = 2.4,
    quality: int = 2,
    max_particles: int = 150,
) -> Study:
    """Compare calibrations of simulated jets. Prints tables, and returns a `Study` of tables and figures.

    Args:
        folder: a folder of MOD files, one file, or a pattern.
        output: the folder to write the tables and figures to.
        models: which of DNN, EFN, PFN and PFN-PID to train.
        near: the generator pT, in GeV, at which fitted and predicted resolutions are compared.
        max_jets: use only this many jets, chosen at random.
        gen_pt: keep jets with a generator pT in this range, in GeV, ends included.
        eta: keep jets with a smaller absolute pseudorapidity.
        quality: keep jets of at least this quality; 2 is medium.
        max_particles: read this many of each jet's hardest particles.
    """
    if isinstance(models, str) or not models or set(models) - set(ENCODERS):
        raise ValueError(f"models is a list of some of {list(ENCODERS)}; got {models!r}.")
    cuts: Any = {"gen_pt": gen_pt, "eta": eta, "quality": quality, "max_particles": max_particles}
    jets = read_mod(_files(folder), particles=set(models) != {"DNN"}, **cuts)
    truth, pt, jet_eta, own = (
        jets.table[["gen_jet_pt", "jet_pt", "jet_eta", "corrected_pt"]].to_numpy(float).T
    )
    used = np.random.default_rng(seed).permutation(len(truth))[: max_jets or None]
    events: Any = group_numbers(jets.groups)
    parts = split_rows(len(used), _SHARES, events[used], np.random.default_rng(seed))
    training, calibration, test = (used[rows] for rows in parts)
    unseen = np.concatenate([calibration, test])
    in_slice = np.abs(truth[unseen] - near) <= _BIN / 2
    if in_slice.sum() < _LEAST_IN_SLICE:
        raise ValueError(
            f"Only {in_slice.sum()} held-out jets lie within {_BIN / 2:g} GeV of {near:g} GeV. "
            f"Give more jets, or another near= between {truth.min():.0f} and {truth.max():.0f}."
        )
    study = Study(output)
    print(f"{len(training):,} jets to train, {len(calibration):,} to calibrate, {len(test):,} to test")

    space, edges = Space(gen_jet_pt=(truth.min(), truth.max())), bin_edges(truth, _BIN)
    estimates, information, intervals = {}, {}, {}
    for name in models:
        x = as_observations(jets.x if ENCODERS[name] else {"jet": jets.x["jet"]})
        pairs = as_pairs(truth[training], x[training], groups=events[training], space=space)
        model = best_ansatz(
            pairs,
            as_pairs(truth[calibration], x[calibration], space=space),
            encoder=ENCODERS[name],
            max_steps=max_steps,
            seed=seed,
        )
        estimate, nats = (
            model.estimate(x[unseen]),
            model.information(truth[unseen], x[unseen], groups=events[unseen]),
        )
        estimates[name] = np.hstack([estimate.value, estimate.error]).T
        information[name] = measured("information", nats.value, nats.error)
        belt = calibrate(
            likelihood_ratio(model),
            truth[calibration],
            x[calibration],
            groups=events[calibration],
            space=space,
            seed=seed,
        )
        study.belts[name], pairs = belt, as_pairs(truth[test], x[test], groups=events[test], space=space)
        intervals[f"{name} ±1σ"] = judge(prediction_sets(model, space), pairs, ONE_SIGMA, edges, _TRUE_PT)
        for level in ONE_SIGMA, 0.95:
            intervals[f"{name} {level:.0%}"] = judge(belt, pairs, level, edges, _TRUE_PT)
    inverted = numerical_inversion(truth, pt, jet_eta, training)
    for name, corrected in ("File's correction", own), ("Numerical inversion", inverted):
        error = tabulated_resolution(truth[training], corrected[training], corrected[unseen])
        estimates[name] = np.array([corrected[unseen], error])

    study.add_table("information", "Mutual information in nats", information)
    # Scaling each jet to `near` keeps the slice's own width out of the fit, so the slice can be wide.
    scale = near / truth[unseen][in_slice]
    _add_slice(study, {name: found[:, in_slice] * scale for name, found in estimates.items()}, near)
    _add_closure(study, estimates, truth[unseen], jet_eta[unseen], edges)
    study.add_intervals(intervals)
    kinds = {"Raw ±1σ": "±1σ", "Calibrated 68%": "68%"}
    columns = {title: {name: intervals[f"{name} {kind}"] for name in models} for title, kind in kinds.items()}
    study.add_figure("coverage", coverage_figure(columns))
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


def _add_slice(study: Study, estimates: Estimates, near: float) -> None:
    figure, (left, right) = panels(1, 2)
    figure.set_figwidth(11)
    least, most = np.quantile([error for _, error in estimates.values()], [0.002, 0.99])
    fits, predicted = {}, {}
    for name, (value, error) in estimates.items():
        fits[name], predicted[name] = gaussian_fit(value), gaussian_fit(error)
        fits[name].plot(left, label=name)
        right.hist(error, 40, range=(least, most), density=True, histtype="step", label=name)
    left.set_ylim(top=1.6 * left.get_ylim()[1])  # room for the legend
    for ax, table, quantity, found in (
        (left, "gaussian_fit", f"calibrated pT at {near:g} GeV", fits),
        (right, "predicted_resolution", f"predicted resolution at {near:g} GeV", predicted),
    ):
        canvas.annotate(ax, quantity[0].upper() + quantity[1:], "Density")
        rows = {name: fit.to_frame().drop(columns="count").iloc[0] for name, fit in found.items()}
        study.add_table(table, f"Gaussian fit to the {quantity}", rows)
    study.add_figure("slice", figure)


def _add_closure(study: Study, estimates: Estimates, truth: Array, eta: Array, edges: Array) -> None:
    figure, axes = panels(2, 2, sharex="col", sharey="row")
    for row, measure, quantity in zip(axes, (response, resolution), ("scale", "resolution"), strict=True):
        for ax, along, bins in zip(row, ({_TRUE_PT: truth}, {"Jet η": eta}), (edges, 12), strict=True):
            curves = {}
            for name, (pt, _) in estimates.items():
                # Without this cut, the few jets that lost most of their pT would decide the resolution.
                core = np.abs(pt / truth / np.median(pt / truth) - 1) < _CORE
                curve = measure(truth, pt, relative=True, along=along, bins=bins, weights=core)
                curves[name] = replace(curve, quantity=f"Jet energy {quantity}, core")
            comparison.draw_curves(ax, curves, legend=ax is axes[1, 0])
    study.add_figure("scale_and_resolution", figure)
