"""The choices that `fit` makes on held-out pairs: which model, and which statistic."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.data.blocks import SOLE
from neyman.data.pairs import Pairs
from neyman.models.ansatz import GaussianAnsatz
from neyman.models.likelihood import ADEQUATE, NeuralLikelihood
from neyman.models.model import RatioModel
from neyman.models.rivalry import advantage
from neyman.nets.encoders import encoders_for, suitable
from neyman.nets.pixels import ImageNetwork, SeriesNetwork
from neyman.nets.training import Diverged
from neyman.numerics import Array
from neyman.numerics.samples import at_most
from neyman.numerics.smoothing import Axis
from neyman.numerics.threads import in_background
from neyman.statistics import (
    Statistic,
    bayes_factor,
    likelihood_ratio,
)

MOST_PROFILED = 10  # parameters; with more, only a model of x given θ learns the nuisances too
_WORTHWHILE = 0.004  # nats; for less, the simpler model is kept, since it is faster
_FEW_PAIRS = 12_000  # under which several trainings on a wide x are averaged
_RACE = 30_000  # pairs on which encoders are compared
_HOPELESS = 0.1  # nats behind, from which a model gets no second try
_MOST_FORWARD = 48  # columns of x whose distribution is worth trying to learn
_TRIAL = 3_000  # steps; half as many outlast the warm-up
_MEMBERS = 5
_CLEARLY_SHORTER = 0.98  # the mean size of regions, over that of the likelihood ratio's


def learned_part(pairs: Pairs, wanted: list[int]) -> Pairs:
    return pairs.of_parameters(wanted) if len(pairs.names) > MOST_PROFILED else pairs


def width_of(pairs: Pairs) -> float:
    return sum(len(part.columns) if part.form == "Table" else np.inf for part in pairs.schema.parts.values())


def best_model(pairs: Pairs, unseen: Pairs, wanted: list[int], **settings: Any) -> RatioModel:
    """A Gaussian Ansatz, unless a model of x given θ does measurably better on the `unseen` pairs."""
    if len(pairs.names) > max(MOST_PROFILED, len(wanted)) and (
        model := _adequate_likelihood(pairs, **settings)
    ):
        return model
    pairs, unseen = learned_part(pairs, wanted), learned_part(unseen, wanted)
    if model := _across_a_coarse_grid(pairs, **settings):
        return model
    if settings["encoder"] is not None or width_of(pairs) > _MOST_FORWARD:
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


def _across_a_coarse_grid(pairs: Pairs, encoder: Any, **settings: Any) -> NeuralLikelihood | None:
    """Where x tells the nodes apart, a model of θ given x learns steps. One of x given θ stays smooth."""
    grid = pairs.grid
    if not grid or encoder is not None or width_of(pairs) > _MOST_FORWARD:
        return None
    model = NeuralLikelihood(**settings).fit_pairs(pairs)
    errors = np.nanmedian(model.estimate(pairs.x.sample(300)).error, axis=0)
    return model if any(errors[j] < np.diff(nodes).max() for j, nodes in grid.items()) else None


def _adequate_likelihood(pairs: Pairs, encoder: Any, **settings: Any) -> NeuralLikelihood | None:
    """Only a model of x given θ can profile very many nuisances. It serves if its residuals are normal."""
    if encoder is not None or width_of(pairs) > _MOST_FORWARD + len(pairs.names):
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
    few = components == 1 and len(pairs) < _FEW_PAIRS and width_of(pairs) > 4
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


def best_belt(model: Any, calibrated: Callable[[Statistic], Belt], theta: Array) -> Belt:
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
