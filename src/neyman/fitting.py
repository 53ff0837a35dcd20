"""`fit`, which shares out the pairs, and then trains, calibrates and checks."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from neyman.analysis import Analysis
from neyman.belt.calibrate import (
    belt_from,
    check_filled,
    check_simulated,
    parameters_taken,
)
from neyman.belt.further_draws import default_proposal
from neyman.checks.held_out import cross_validation
from neyman.checks.searches import between_nodes, on_own_draws
from neyman.choosing import best_belt, best_model, learned_part, width_of
from neyman.data.glossary import explained, parameters_of
from neyman.data.input_check import as_pairs
from neyman.data.pairs import Pairs
from neyman.data.screening import screened
from neyman.data.space import Space
from neyman.experiments.experiment import Experiment
from neyman.measuring import fit_experiment
from neyman.models.events import IndependentEvents, Repeated
from neyman.models.model import Model, RatioModel
from neyman.models.prior import Prior
from neyman.simulation import Simulator, open_executor, simulate
from neyman.spending import Budget, Draws
from neyman.statistics import (
    Statistic,
    as_statistic,
    bayes_factor,
    likelihood_ratio,
    posterior_density,
    waldo,
)

LEAST_PAIRS = 400
_ENOUGH_TO_CALIBRATE = 250_000
_PILOT = 1_000  # observations of many events, which measure a bias to a few hundredths of σ
_INFORMED = 20_000  # pairs that measure the information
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
    """Train a model on some of the pairs. Calibrate its test on the others, and cross-check the coverage.

    Give at least 400 pairs (theta, x), or a simulator and a space, or an `Experiment`. The `Analysis` that
    comes back has regions with P(θ in the region of x | θ) ≥ level at every θ in the space, and at every
    value of `given`.

    Args:
        space: a `Space`: the names and bounds of the parameters. With pairs, it defaults to their range.
        n: the number of pairs to simulate; by default 100,000. For an experiment, that of toys.
        model: by default a `GaussianAnsatz` or a `NeuralLikelihood`, as held-out pairs prefer. A copy of
            an unfitted model is trained; a fitted one is used as it is, and must not have seen these pairs.
        statistic: `likelihood_ratio`, `waldo`, `bayes_factor` or `posterior_density`, or its name; or your
            own ``f(theta, x)``, which needs no model. By default it is the likelihood ratio, or the Bayes
            factor if that gives clearly shorter regions, or Waldo for a model without a likelihood.
    """
    if isinstance(theta, Experiment):
        others = (
            x,
            simulator,
            space,
            proposal,
            given,
            weights,
            groups,
            model,
            statistic,
            encoder,
            periodic,
            store,
        )
        if any(other is not None for other in others):
            raise ValueError(
                "An experiment takes only interest, n and seed. The observed events go to the analysis."
            )
        return fit_experiment(theta, interest, n, seed)
    make = _statistic_maker(statistic, model)
    if model is not None and (not isinstance(model, Model) or encoder is not None or periodic is not None):
        raise ValueError(
            "model must be a neyman model, such as Regression(estimator), and takes encoder= itself."
        )
    own_model = getattr(statistic, "model", None) if isinstance(statistic, Statistic) else None
    model = model or own_model
    chooses = model is None and make is not None
    trains = chooses or (model is not None and model.training is None and model.learns)
    tested = model if make else own_model  # once fitted, it decides which columns count, and in what order
    schema = tested.training.schema if tested and tested.training else None
    rng, draws = np.random.default_rng((seed, 1)), None
    with open_executor(executor) as workers:
        if simulator is not None:
            space, n = check_simulated(theta, x, weights, groups, space, n)
            proposal = default_proposal(space) if proposal is None and store is None else proposal
            budget = Budget.of(n * (store is None), chooses, len(space.of_interest(interest)))
            groups, draws = False, Draws(simulator, space, proposal, budget, seed, workers, rng)
            theta, x = simulate(
                simulator, space, n - sum(budget), seed=seed, proposal=proposal, executor=workers, store=store
            )
        elif n is not None or proposal is not None:
            raise ValueError("n and proposal need a simulator. Give one, or leave them out.")
        pairs, notes = screened(
            theta, x, weights=weights, given=given, groups=groups, space=space, schema=schema
        )
        pairs.require(LEAST_PAIRS - (sum(draws.budget) if draws else 0), "fit")
        ordinary, unseen = pairs.split([_training_share(pairs) * trains], rng)
        space = space or Space.around(pairs.names, unseen.theta)  # nothing is claimed beyond those
        check_filled(unseen, space)
        wanted = space.of_interest(interest)
        training, calibration = draws.with_bounds(ordinary, unseen) if draws else (ordinary, unseen)

        if chooses:
            model = best_model(training, calibration, wanted, encoder=encoder, periodic=periodic, seed=seed)
            # A likelihood does not depend on where its θ lie, but the mean over them should not move.
            learned = space.index(model.fitted.space.names)
            model.training = replace(
                model.fitted, prior=Prior.of(ordinary.theta[:, learned], ordinary.weights)
            )
            calibration = draws.where_it_matters(model, calibration, wanted) if draws else calibration
        elif (
            model is not None and model.training is None
        ):  # one that came trained only notes names and ranges
            model = copy.copy(model).fit_pairs(learned_part(ordinary if trains else unseen, wanted))
        if model is not None and trains:
            model.require_informative(_as_taken_by(model, unseen, space, wanted))

        calibrated = partial(belt_from, space=space, interest=interest, seed=seed)
        if statistic is None and make is likelihood_ratio and not pairs.grid:
            belt = best_belt(model, partial(calibrated, pairs=calibration), unseen.theta)
        else:
            belt = calibrated(make(model) if make else as_statistic(statistic), calibration)
        check = cross_validation(model, belt, calibration, len(unseen))
        probes = [draws.worst_place(belt, check, calibration) if draws else None]
        if pairs.grid:
            retrained = partial(_retrained, model if trains else None, belt, make, space, wanted)
            probes.append(between_nodes(training, calibration, retrained, calibrated))
        if not probes[0] and (pairs.grid or len(space) > 1):
            probes.append(on_own_draws(model, belt, check, space, rng))

    information = None
    if isinstance(model, RatioModel):
        information = model.information_in(_as_taken_by(model, unseen.sample(_INFORMED), space, wanted))
    sizes = {"train": len(training), "calibrate": len(calibration), "check": len(calibration)}
    sizes |= {"search for the worst θ": draws.budget.search} if draws and draws.budget.search else {}
    check = replace(check, probes=tuple(filter(None, probes)))
    return Analysis(
        model,
        belt,
        check,
        information,
        space,
        sizes,
        draws.dropped(pairs) if draws else pairs.dropped,
        seed,
        notes,
    )


def _retrained(model: Any, belt: Any, make: Any, space: Space, wanted: list[int], pairs: Pairs) -> Statistic:
    """The belt's kind of statistic, from a model that knows only these pairs. With no `model`, its own."""
    if model is None or make is None:
        return getattr(belt.statistic, "full", belt.statistic)
    return make(copy.copy(model).fit_pairs(_as_taken_by(model, pairs, space, wanted)))


def fit_events(
    single: Analysis, repeated: Repeated, n: int, estimator: str, seed: int, executor: Any
) -> Analysis:
    """`Analysis.for_events`."""
    space, names = single.space, single.belt.space.names
    simulate(repeated.simulator, space, 1, seed=(seed, 5))  # refuses one that seeds itself
    pilot = as_pairs(
        *simulate(repeated, space, max(n // 5, min(n, _PILOT)), seed=(seed, 4), executor=executor),
        space=space,
    )
    model = IndependentEvents(single.model, estimator=estimator).fit_pairs(
        _as_taken_by(single.model, pilot, space, space.index(names))
    )
    return fit(
        simulator=repeated, space=space, n=n, interest=names, model=model, executor=executor, seed=seed
    )


def _training_share(pairs: Pairs) -> float:
    """Wide or ragged x takes more learning, and no more calibration."""
    return max(0.42 if width_of(pairs) <= 4 else 0.58, 1 - _ENOUGH_TO_CALIBRATE / len(pairs))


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
    required = [p for p in parameters_of(statistic).values() if p.default is p.empty]
    return statistic if len(required) == 1 and required[0].kind is not required[0].VAR_POSITIONAL else None


def _as_taken_by(model: Model, pairs: Pairs, space: Space, wanted: list[int]) -> Pairs:
    return pairs.of_parameters(parameters_taken(model.fitted.space.names, space, wanted))
