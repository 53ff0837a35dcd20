"""`fit`, and every choice that it makes: how the pairs are shared out, which model, and which statistic."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from neyman.analysis import Analysis
from neyman.belt.belt import SLACK, Belt
from neyman.belt.calibrate import BOUNDS_SHARE, belt_from, check_simulated, extended, parameters_taken
from neyman.belt.further_draws import on_bounds
from neyman.checks.held_out import run_check
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.pairs import Pairs
from neyman.data.screening import screened
from neyman.data.space import Space
from neyman.models.ansatz import GaussianAnsatz
from neyman.models.events import IndependentEvents, Repeated
from neyman.models.model import Model, RatioModel
from neyman.nets.training import Diverged, standard_error
from neyman.numerics.samples import at_most
from neyman.numerics.smoothing import Axis
from neyman.numerics.threads import in_background
from neyman.simulation import Simulator, open_executor, simulate
from neyman.statistics import (
    Statistic,
    as_statistic,
    bayes_factor,
    likelihood_ratio,
    posterior_density,
    waldo,
)

LEAST_PAIRS = 400
MOST_PROFILED = 10  # parameters; with more, the model learns those of interest alone
_WORTHWHILE = 0.004  # nats; for less, one peak is kept, since it is faster and its estimate is exact
_SHORTEST_TRIAL = 1_500  # steps, which outlast the warm-up
_CLEARLY_SHORTER = 0.97  # the mean size of regions, over that of the likelihood ratio's
_STATISTICS: dict[str, Callable[..., Statistic]] = {
    f.__name__: f for f in (likelihood_ratio, waldo, bayes_factor, posterior_density)
}


@explained
def fit(
    theta: Any = None,
    x: Any = None,
    *,
    simulator: Simulator | None = None,
    space: Space | None = None,
    n: int | None = None,
    proposal: Any = None,
    interest: Any = None,
    given: Any = None,
    weights: Any = None,
    groups: Any = None,
    model: Model | None = None,
    statistic: Any = None,
    encoder: Any = None,
    periodic: Any = None,
    executor: Any = None,
    store: Any = None,
    seed: int = 0,
) -> Analysis:
    """Train a model, calibrate its test and check the coverage, each on its own share of the pairs.

    Give at least 400 pairs (theta, x), or else a simulator and a space. The `Analysis` that comes back has
    regions with P(θ in the region of x | θ) ≥ level at every θ in the space, and at every value of `given`.

    Args:
        space: a `Space`: the names and bounds of the parameters. With pairs, it defaults to their range.
        n: the number of pairs to simulate; by default 100,000.
        model: by default a `GaussianAnsatz`, with one peak or several as held-out pairs prefer. A copy of
            an unfitted model is trained; a fitted one is used as it is, and must not have seen these pairs.
        statistic: `likelihood_ratio`, `waldo`, `bayes_factor` or `posterior_density`, or its name; or your
            own ``f(theta, x)``, which needs no model. By default it is the likelihood ratio, or the Bayes
            factor if that gives clearly shorter regions, or Waldo for a model without a likelihood.
    """
    make = _statistic_maker(statistic, model)
    if model is not None and (not isinstance(model, Model) or encoder is not None or periodic is not None):
        raise ValueError(
            "model must be a neyman model, such as Regression(estimator), and takes encoder= itself."
        )
    own_model = getattr(statistic, "model", None) if isinstance(statistic, Statistic) else None
    model = model or own_model
    trains = make is not None if model is None else model.training is None and model.learns
    tested = model if make else own_model  # once fitted, it decides which columns count, and in what order
    schema = tested.training.schema if tested and tested.training else None
    rng = np.random.default_rng((seed, 1))
    with open_executor(executor) as workers:
        at_bounds = 0
        if simulator is not None:
            space, n = check_simulated(theta, x, weights, groups, space, n)
            groups = False
            at_bounds = int(n * BOUNDS_SHARE / 2) * (proposal is None and store is None)
            theta, x = simulate(
                simulator, space, n - at_bounds, seed=seed, proposal=proposal, executor=workers, store=store
            )
        elif n is not None or proposal is not None:
            raise ValueError("n and proposal need a simulator. Give one, or leave them out.")
        pairs, notes = screened(
            theta, x, weights=weights, given=given, groups=groups, space=space, schema=schema
        )
        pairs.require(LEAST_PAIRS - at_bounds, "fit")
        training, calibration, checking = pairs.split(_shares(pairs) if trains else [0, 0.8], rng)
        if space is None:  # nothing is claimed where no calibration pair lies
            space = Space.around(pairs.names, calibration.theta)
            checking = checking[space.contains(checking.theta, SLACK)]
        wanted = space.index(space.names if interest is None else interest)
        if simulator is not None:
            calibration = extended(
                calibration, simulator, on_bounds(space, at_bounds, rng), (seed, 1), workers
            )

    if trains:
        training = _taken(training, wanted)
        if model is None:
            model = best_ansatz(training, encoder=encoder, periodic=periodic, seed=seed)
        else:
            model = copy.copy(model).fit_pairs(training)
        model.require_informative(_taken(calibration, wanted))
    elif model is not None and model.training is None:
        model = copy.copy(model).fit_pairs(_taken(calibration, wanted))  # which records only names and ranges
    calibrated = partial(belt_from, pairs=calibration, space=space, interest=interest, seed=seed)
    if statistic is None and make is likelihood_ratio:
        belt = _best_belt(model, calibrated)
    else:
        belt = calibrated(make(model) if make else as_statistic(statistic))
    information = None
    if isinstance(model, RatioModel):
        information = model.information_in(_as_taken_by(model, checking, belt))
    check = run_check(model, belt, checking)
    sizes = {"train": len(training), "calibrate": len(calibration), "check": len(checking)}
    return Analysis(model, belt, check, information, space, sizes, calibration.dropped, seed, notes)


def fit_events(single: Analysis, repeated: Repeated, n: int, seed: int, executor: Any) -> Analysis:
    """`Analysis.for_events`."""
    space, names = single.space, single.belt.space.names
    simulate(repeated.simulator, space, 1, seed=(seed, 5))  # refuses one that seeds itself
    pilot = as_pairs(
        *simulate(repeated, space, max(n // 5, 100), seed=(seed, 4), executor=executor), space=space
    )
    model = IndependentEvents(single.model).fit_pairs(_as_taken_by(single.model, pilot, single.belt))
    return fit(
        simulator=repeated, space=space, n=n, interest=names, model=model, executor=executor, seed=seed
    )


def _taken(pairs: Pairs, wanted: list[int]) -> Pairs:
    return pairs.of_parameters(wanted) if len(pairs.names) > MOST_PROFILED else pairs


def _shares(pairs: Pairs) -> list[float]:
    """Of training and calibration. Wide or ragged x takes more learning, and no more calibration."""
    simple = sum(len(p.columns) if p.form == "Table" else 100 for p in pairs.schema.parts.values()) <= 4
    calibration = min(0.52 if simple else 0.32, 200_000 / len(pairs))
    return [1 - calibration - min(0.15 if simple else 0.13, 100_000 / len(pairs)), calibration]


def best_ansatz(pairs: Pairs, **settings: Any) -> GaussianAnsatz:
    """A Gaussian Ansatz with one peak or several, as held-out pairs prefer."""

    def train(components: int, **changed: Any) -> GaussianAnsatz:
        return GaussianAnsatz(components=components, **settings | changed).fit_pairs(pairs)

    single = None
    try:
        if len(pairs.names) <= 3:  # a small network keeps only one core busy
            with in_background(lambda: train(4)) as rival:
                single = train(1)
            return _better(single, rival.result())
        # Two peaks are slow to settle here, so they get a full training only if a like one shows a gain.
        single = train(1)
        trial = _better(single, train(2, max_steps=max(int(1.3 * single.history.step[-1]), _SHORTEST_TRIAL)))
        return single if trial is single else _better(trial, train(2))
    except Diverged:
        if single is None:
            raise
        return single


def _better(first: GaussianAnsatz, second: GaussianAnsatz) -> GaussianAnsatz:
    gains = first.network.held_out - second.network.held_out  # the same batches, so the noise cancels
    return second if gains.mean() > _WORTHWHILE + standard_error(gains, first.history.repeats) else first


def _statistic_maker(statistic: Any, model: Any) -> Callable[[Any], Statistic] | None:
    """What turns the trained model into a statistic, or None if `statistic` is one already."""
    if statistic is None:
        return likelihood_ratio if model is None or isinstance(model, RatioModel) else waldo
    if isinstance(statistic, str):
        if statistic not in _STATISTICS:
            raise ValueError(f"There is no statistic {statistic!r}. Choose from {', '.join(_STATISTICS)}.")
        return _STATISTICS[statistic]
    if isinstance(statistic, Statistic) or not callable(statistic):
        return None
    required = [p for p in inspect.signature(statistic).parameters.values() if p.default is p.empty]
    return statistic if len(required) == 1 and required[0].kind is not required[0].VAR_POSITIONAL else None


def _best_belt(model: Any, calibrated: Callable[[Statistic], Belt]) -> Belt:
    """Of the likelihood ratio, or of the Bayes factor if that gives clearly shorter regions."""
    usual: Any = calibrated(likelihood_ratio(model))
    pairs = usual.pairs
    # Only pairs that crowd into part of a 1-D space give the Bayes factor more power.
    if len(pairs.space) > 1 or Axis.of(pairs.theta[:, 0], *pairs.space.lower, *pairs.space.upper).is_even:
        return usual
    other, rows = calibrated(bayes_factor(model)), at_most(1_000, len(pairs.theta))

    def mean_size(belt: Any) -> float:
        return belt.region_sizes(belt.pairs.summary[rows], pairs.conditions[rows], 0.9) @ pairs.weights[rows]

    return other if mean_size(other) < _CLEARLY_SHORTER * mean_size(usual) else usual


def _as_taken_by(model: Model, pairs: Pairs, belt: Any) -> Pairs:
    space = belt.pairs.parameters
    return pairs.of_parameters(
        parameters_taken(model.fitted.space.names, space, space.index(belt.space.names))
    )
