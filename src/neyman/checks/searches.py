"""Coverage where the pairs do not look: at the worst θ that a search finds, and between a grid's nodes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from neyman.belt.belt import Belt
from neyman.belt.calibrate import LEAST_PAIRS, summarised
from neyman.checks.held_out import Check
from neyman.checks.probes import Probe
from neyman.data.input_check import as_pairs
from neyman.data.pairs import Pairs
from neyman.data.space import Space
from neyman.models.likelihood import ADEQUATE, NeuralLikelihood
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows
from neyman.statistics import Statistic

LEAST_DRAWS = 900
_ROUNDS = (32, 6, 2)  # the candidates in each, which share a third of the draws
_CORNERS, _FACES = 12, 6
_OWN_DRAWS = 4_500


def worst_place(
    kind: str,
    simulated: Callable[[Array, int], Pairs],
    belt: Belt,
    check: Check,
    space: Space,
    draws: int,
    rng: np.random.Generator,
) -> Probe | None:
    """Successive halving. Only the last round is kept, so that choosing the worst does not bias it.

    ``simulated(theta, round)`` gives pairs at those θ.
    """
    if not draws:
        return None
    places = _suspects(space, check, rng)
    places = places[belt.claims(places[:, space.index(belt.space.names)])]
    for number, count in enumerate(_ROUNDS):
        share = draws // len(_ROUNDS) + draws % len(_ROUNDS) * (number == 0)
        pairs = simulated(np.resize(places[:count], (share, len(space))), number)
        pvalue = _pvalues(belt, pairs) if len(pairs) else np.empty(0)
        if not (tested := ~np.isnan(pvalue)).any():
            return None
        first, index = distinct_rows(pairs.theta[tested])
        probe = Probe(
            kind, space.names, pairs.theta[tested][first], index, pvalue[tested], np.ones(len(index))
        )
        scores = np.bincount(index, (-ndtri(probe.pvalue)).clip(0, 2.5)) / np.bincount(index)
        places = probe.places[np.argsort(-scores)]
    return probe


def on_own_draws(
    model: Any, belt: Belt, check: Check, space: Space, rng: np.random.Generator
) -> Probe | None:
    """A good model of x given θ can stand in for a simulator. It shows what a smooth null has blurred, though
    not where the model itself is wrong."""
    if not isinstance(model, NeuralLikelihood) or model.density.misfit > ADEQUATE or belt.conditions:
        return None
    if model.fitted.space.names != space.names:
        return None

    def simulated(theta: Array, _: int) -> Pairs:
        return as_pairs(theta, model.sample(theta, rng), space=space, schema=belt.schema)

    return worst_place("model", simulated, belt, check, space, _OWN_DRAWS, rng)


def between_nodes(
    training: Pairs,
    calibration: Pairs,
    retrained: Callable[[Pairs], Statistic],
    calibrated: Callable[[Statistic, Pairs], Belt],
) -> Probe:
    """Train and calibrate again without up to two inner nodes of each axis, and test at those."""
    d, places = len(calibration.names), []
    for j, nodes in calibration.grid.items():
        inner = {len(nodes) // 3, len(nodes) - 1 - len(nodes) // 3} if len(nodes) > 6 else {len(nodes) // 2}
        places += [np.where(np.arange(d) == j, nodes[i], np.nan) for i in sorted(inner) if len(nodes) > 2]
    left_out = np.reshape(places, (-1, d))
    matches = [(pairs.theta[:, None] == left_out).any(axis=2) for pairs in (training, calibration)]
    others, tested = calibration[~matches[1].any(axis=1)], matches[1].any(axis=1)
    if len(others) < 2 * LEAST_PAIRS or not tested.any():
        return Probe("between", calibration.names, left_out, np.empty(0, dtype=int), np.empty(0), np.empty(0))
    belt = calibrated(retrained(training[~matches[0].any(axis=1)]), others)
    pvalue, index = _pvalues(belt, calibration[tested]), matches[1][tested].argmax(axis=1)
    sound = ~np.isnan(pvalue)
    return Probe(
        "between",
        calibration.names,
        left_out,
        index[sound],
        pvalue[sound],
        calibration.weights[tested][sound],
    )


def _suspects(space: Space, check: Check, rng: np.random.Generator) -> Array:
    """Where the search starts: the check's worst places, and then corners, faces and the interior."""
    d = len(space)
    corners = rng.permutation(np.unique(rng.integers(2, size=(8 * _CORNERS, d)), axis=0))[:_CORNERS]
    faces = rng.random((_FACES * (d > 1), d))
    faces[np.arange(len(faces)), rng.integers(d, size=len(faces))] = np.arange(len(faces)) % 2
    unit = np.vstack([corners, faces, rng.random((_ROUNDS[0], d))])
    return space.rounded(np.vstack([check.coverage(0.8).worst.theta[:d], space.at(unit)]))


def _pvalues(belt: Belt, pairs: Pairs) -> Array:
    summary, known = summarised(belt.statistic, replace(pairs, conditions=belt.conditions), "Checking")
    return belt.pvalue_of(
        pairs.theta[:, [pairs.names.index(name) for name in belt.space.names]], summary, known
    )
