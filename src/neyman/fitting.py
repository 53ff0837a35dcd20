"""`fit`, and every choice that it makes: how the pairs are shared out, which model, and which statistic."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from neyman.analysis import Analysis
from neyman.belt.belt import SLACK, Belt
from neyman.belt.calibrate import (
    BOUNDS_SHARE,
    belt_from,
    check_filled,
    check_simulated,
    extended,
    parameters_taken,
)
from neyman.belt.further_draws import default_proposal, on_bounds, where_it_matters
from neyman.checks.held_out import run_check
from neyman.data.blocks import SOLE
from neyman.data.glossary import explained, parameters_of
from neyman.data.input_check import as_pairs
from neyman.data.pairs import Pairs
from neyman.data.screening import screened
from neyman.data.space import Space
from neyman.models.ansatz import GaussianAnsatz
from neyman.models.events import IndependentEvents, Repeated
from neyman.models.likelihood import ADEQUATE, NeuralLikelihood
from neyman.models.model import Model, RatioModel
from neyman.models.prior import Prior
from neyman.models.rivalry import advantage
from neyman.nets.encoders import encoders_for, suitable
from neyman.nets.pixels import ImageNetwork, SeriesNetwork
from neyman.nets.training import Diverged
from neyman.numerics import Array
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
MOST_PROFILED = 10  # parameters; with more, only a model of x given θ learns the nuisances too
_WORTHWHILE = 0.004  # nats; for less, the simpler model is kept, since it is faster
_PILOT = 1_000  # observations of many events, which measure a bias to a few hundredths of σ
_FEW_PAIRS = 12_000  # under which several trainings on a wide x are averaged
_RACE = 30_000  # pairs on which encoders are compared
_HOPELESS = 0.1  # nats behind, from which a model gets no second try
_MOST_FORWARD = 48  # columns of x whose distribution is worth trying to learn
_TRIAL = 3_000  # steps; half as many outlast the warm-up
_MEMBERS = 5
_CLEARLY_SHORTER = 0.98  # the mean size of regions, over that of the likelihood ratio's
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
        model: by default a `GaussianAnsatz` or a `NeuralLikelihood`, as held-out pairs prefer. A copy of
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
    chooses = model is None and make is not None
    trains = chooses or (model is not None and model.training is None and model.learns)
    tested = model if make else own_model  # once fitted, it decides which columns count, and in what order
    schema = tested.training.schema if tested and tested.training else None
    rng = np.random.default_rng((seed, 1))
    with open_executor(executor) as workers:
        at_bounds = 0
        if simulator is not None:
            space, n = check_simulated(theta, x, weights, groups, space, n)
            groups, at_bounds = False, int(n * BOUNDS_SHARE / 2) * (store is None)
            proposal = default_proposal(space) if proposal is None and store is None else proposal
            theta, x = simulate(
                simulator,
                space,
                n - at_bounds * (1 + 3 * chooses),
                seed=seed,
                proposal=proposal,
                executor=workers,
                store=store,
            )
        elif n is not None or proposal is not None:
            raise ValueError("n and proposal need a simulator. Give one, or leave them out.")
        pairs, notes = screened(
            theta, x, weights=weights, given=given, groups=groups, space=space, schema=schema
        )
        pairs.require(LEAST_PAIRS - 4 * at_bounds, "fit")
        training, calibration, checking = pairs.split(_shares(pairs) if trains else [0, 0.8], rng)
        if space is None:  # nothing is claimed where no calibration pair lies
            space = Space.around(pairs.names, calibration.theta)
            checking = checking[space.contains(checking.theta, SLACK)]
        check_filled(calibration, space)
        wanted = space.of_interest(interest)
        ordinary, unseen, drawn = training, _taken(calibration, wanted), len(calibration)
        if simulator is not None:
            for_null = on_bounds(space, at_bounds, rng, proposal)
            for_model = on_bounds(space, at_bounds * chooses, rng, proposal)
            calibration = extended(calibration, simulator, for_null, (seed, 1), workers)
            training = replace(training, dropped=calibration.dropped)
            training = extended(training, simulator, for_model, (seed, 6), workers)

        if chooses:
            model = best_model(training, calibration, wanted, encoder=encoder, periodic=periodic, seed=seed)
            # A likelihood does not depend on where its θ lie, but the mean over them should not move.
            learned = space.index(model.fitted.space.names)
            model.training = replace(
                model.fitted, prior=Prior.of(ordinary.theta[:, learned], ordinary.weights)
            )
            unseen = calibration.of_parameters(learned)
            if simulator is not None and at_bounds:
                further = where_it_matters(model, calibration, space, wanted, 2 * at_bounds, rng)
                calibration = extended(calibration, simulator, further, (seed, 7), workers)
                training = replace(training, dropped=calibration.dropped)

    if model is not None and model.training is None:  # one that came trained only notes names and ranges
        model = copy.copy(model).fit_pairs(_taken(ordinary, wanted) if trains else unseen)
    if model is not None and trains:
        model.require_informative(unseen)
    calibrated = partial(belt_from, pairs=calibration, space=space, interest=interest, seed=seed)
    if statistic is None and make is likelihood_ratio:
        belt = _best_belt(model, calibrated, unseen.theta[:drawn])
    else:
        belt = calibrated(make(model) if make else as_statistic(statistic))
    information = None
    if isinstance(model, RatioModel):
        information = model.information_in(_as_taken_by(model, checking, belt))
    check = run_check(model, belt, checking)
    sizes = {"train": len(training), "calibrate": len(calibration), "check": len(checking)}
    return Analysis(model, belt, check, information, space, sizes, training.dropped, seed, notes)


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
        _as_taken_by(single.model, pilot, single.belt)
    )
    return fit(
        simulator=repeated, space=space, n=n, interest=names, model=model, executor=executor, seed=seed
    )


def _taken(pairs: Pairs, wanted: list[int]) -> Pairs:
    return pairs.of_parameters(wanted) if len(pairs.names) > MOST_PROFILED else pairs


def _width(pairs: Pairs) -> float:
    return sum(len(part.columns) if part.form == "Table" else np.inf for part in pairs.schema.parts.values())


def _shares(pairs: Pairs) -> list[float]:
    """Of training and calibration. Wide or ragged x takes more learning, and no more calibration."""
    simple = _width(pairs) <= 4
    calibration = min(0.52 if simple else 0.32, 200_000 / len(pairs))
    return [1 - calibration - min(0.15 if simple else 0.13, 100_000 / len(pairs)), calibration]


def best_model(pairs: Pairs, unseen: Pairs, wanted: list[int], **settings: Any) -> RatioModel:
    """A Gaussian Ansatz, unless a model of x given θ does measurably better on the `unseen` pairs."""
    if len(pairs.names) > max(MOST_PROFILED, len(wanted)) and (
        model := _adequate_likelihood(pairs, **settings)
    ):
        return model
    pairs, unseen = _taken(pairs, wanted), _taken(unseen, wanted)
    if settings["encoder"] is not None or _width(pairs) > _MOST_FORWARD:
        return best_ansatz(pairs, unseen, **settings)
    seed, trial = settings["seed"], max(_TRIAL, len(pairs) // 32)

    def forward(components: int) -> Any:
        model = NeuralLikelihood(components=components, periodic=settings["periodic"], seed=seed)
        return model.fit_pairs(pairs)

    # An Ansatz that is as good as an adequate forward model gets there soon.
    ansatz, likelihood = _side_by_side(
        partial(_ansatz, pairs, **settings, max_steps=trial), partial(forward, 1)
    )
    lead, error = advantage(likelihood, ansatz, unseen, seed) if likelihood else (-np.inf, 0.0)
    adequate = lead > -error and likelihood.density.misfit < ADEQUATE
    if adequate and lead > _WORTHWHILE + error and len(pairs.names) > 1:
        return likelihood
    if ansatz.history.step[-1] >= trial:
        ansatz = _ansatz(pairs, **settings)
    ansatz.max_steps = None
    if adequate and lead <= _WORTHWHILE + error:
        return ansatz
    mixed = not adequate and lead > -_HOPELESS
    ansatz, mixture = _side_by_side(
        partial(_with_more_peaks, ansatz, pairs, unseen), lambda: mixed and forward(4)
    )
    if mixture and mixture.history.held_out.min() < likelihood.history.held_out.min() - _WORTHWHILE:
        likelihood = mixture
    return _better(ansatz, likelihood, unseen)


def _adequate_likelihood(pairs: Pairs, encoder: Any, **settings: Any) -> NeuralLikelihood | None:
    """Only a model of x given θ can profile very many nuisances. It serves if its residuals are normal."""
    if encoder is not None or _width(pairs) > _MOST_FORWARD + len(pairs.names):
        return None
    model = NeuralLikelihood(components=1, **settings).fit_pairs(pairs)
    return model if model.density.misfit < ADEQUATE else None


def best_ansatz(pairs: Pairs, unseen: Pairs, **settings: Any) -> GaussianAnsatz:
    """With the encoder, and the number of peaks, that the `unseen` pairs prefer."""
    options = {key: suitable(block) for key, block in pairs.x.sample(64).load().items()}
    if settings.get("encoder") is None and any(len(each) > 1 for each in options.values()):
        return _with_better_encoder(pairs, unseen, options, **settings)
    if len(pairs.names) > 3:
        return _with_more_peaks(_ansatz(pairs, **settings), pairs, unseen)
    single, several = _side_by_side(*(partial(_ansatz, pairs, **settings, components=k) for k in (1, 4)))
    return _better(single, several, unseen)


def _ansatz(pairs: Pairs, components: int = 1, **settings: Any) -> GaussianAnsatz:
    """Few pairs of a wide x leave much to the chance of one training, so several are averaged."""
    few = components == 1 and len(pairs) < _FEW_PAIRS and _width(pairs) > 4
    settings.setdefault("members", _MEMBERS if few and not _has_pixels(pairs, settings) else 1)
    return GaussianAnsatz(components=components, **settings).fit_pairs(pairs)


def _has_pixels(pairs: Pairs, settings: dict[str, Any]) -> bool:
    chosen = encoders_for(settings.get("encoder"), pairs.schema, pairs.x.sample(64).load())
    return any(isinstance(one, SeriesNetwork | ImageNetwork) for one in chosen.values())


def _with_better_encoder(
    pairs: Pairs, unseen: Pairs, options: dict[str, Any], **settings: Any
) -> GaussianAnsatz:
    """Where the form of x is ambiguous, as that of a spectrum and a wide table are."""
    other = {key: each[1] for key, each in options.items() if len(each) > 1}
    some, encoder = pairs.sample(_RACE), other[SOLE] if list(options) == [SOLE] else other
    alone: Any = settings | {"members": 1}
    # The first candidate gets a short trial, since it is slow to give up where it is the wrong one.
    usual, rival = _side_by_side(
        partial(_ansatz, some, **{"max_steps": _TRIAL // 2} | alone),
        partial(_ansatz, some, **alone | {"encoder": encoder}),
    )
    winner = _better(usual, rival, unseen)
    if winner is usual or len(pairs) > _RACE:
        winner = _ansatz(pairs, **settings | {"encoder": winner.encoder})
    slow = winner.encoder is not None and _has_normal_pulls(winner, unseen)
    return winner if slow else _with_more_peaks(winner, pairs, unseen)


def _has_normal_pulls(model: GaussianAnsatz, pairs: Pairs) -> bool:
    """One peak across two branches gives pulls with no tails. One that misses a branch gives long tails."""
    some = pairs.sample(2_000)
    estimate = model.estimate(some.x)
    pulls = np.abs(estimate.value - some.theta) / estimate.error
    return bool(np.all((np.mean(pulls > 4, axis=0) < 0.01) & (np.mean(pulls < 0.5, axis=0) > 0.25)))


def _with_more_peaks(single: GaussianAnsatz, pairs: Pairs, unseen: Pairs) -> GaussianAnsatz:
    def train(components: int, **changed: Any) -> GaussianAnsatz:
        return _ansatz(pairs, **single.settings() | changed | {"components": components, "members": 1})

    try:
        if len(pairs.names) <= 3:
            return _better(single, train(4), unseen)
        # Two peaks are slow to settle here, so they get a full training only if a like one shows a gain.
        trial = train(2, max_steps=max(int(1.3 * single.history.step[-1]), _TRIAL // 2))
        return single if _better(single, trial, unseen) is single else _better(trial, train(2), unseen)
    except Diverged:
        return single


def _side_by_side(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[Any, Any]:
    """Two trainings, since a small network keeps only one core busy. The second is None if it diverges."""
    with in_background(second) as other:
        own = first()
    try:
        return own, other.result()
    except Diverged:
        return own, None


def _better(holder: GaussianAnsatz, challenger: Any, unseen: Pairs) -> Any:
    lead, error = advantage(challenger, holder, unseen, holder.seed) if challenger else (0, 0)
    return challenger if lead > _WORTHWHILE + error else holder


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


def _best_belt(model: Any, calibrated: Callable[[Statistic], Belt], theta: Array) -> Belt:
    """Of the likelihood ratio, or of the Bayes factor if that gives clearly shorter regions.

    `theta` is that of the first calibration pairs: those that came from the user's own distribution.
    """
    usual: Any = calibrated(likelihood_ratio(model))
    pairs = usual.pairs
    # Only pairs that crowd into part of a 1-D space give the Bayes factor more power.
    if len(pairs.space) > 1 or Axis.of(theta[:, 0], *pairs.space.lower, *pairs.space.upper).is_even:
        return usual
    other, rows = calibrated(bayes_factor(model)), at_most(1_000, len(theta))

    def mean_size(belt: Any) -> float:
        return belt.region_sizes(belt.pairs.summary[rows], pairs.conditions[rows], 0.9) @ pairs.weights[rows]

    return other if mean_size(other) < _CLEARLY_SHORTER * mean_size(usual) else usual


def _as_taken_by(model: Model, pairs: Pairs, belt: Any) -> Pairs:
    space = belt.pairs.parameters
    return pairs.of_parameters(
        parameters_taken(model.fitted.space.names, space, space.index(belt.space.names))
    )
