"""`fit` for an experiment: bins from the samples, and then the same null and check as any other analysis."""

from dataclasses import replace

import numpy as np

from neyman.analysis import Analysis
from neyman.belt.belt import Belt
from neyman.belt.calibrate import belt_from
from neyman.belt.further_draws import default_proposal, on_bounds, where_it_matters
from neyman.checks.held_out import cross_validation
from neyman.checks.probes import Probe
from neyman.checks.searches import worst_place
from neyman.data import SOLE, Table
from neyman.data.input_check import as_pairs
from neyman.data.pairs import Pairs
from neyman.experiments.experiment import Experiment
from neyman.experiments.model import BinnedModel
from neyman.experiments.statistic import BinnedRatio
from neyman.numerics import Array

_TOYS, _FEWER_TOYS, _MANY = 40_000, 16_000, 40  # the latter for that many parameters or more
_ON_BOUNDS, _FURTHER, _SEARCHED = 0.1, 0.2, 0.15
_ESTIMATED = 5_000
_PULLED, _PULL = 4, 2.0  # the nuisances that matter most are checked at this many σ


def fit_experiment(experiment: Experiment, interest: object, n: int | None, seed: int) -> Analysis:
    space, rng = experiment.space, np.random.default_rng((seed, 1))
    wanted = space.of_interest(interest)
    model = BinnedModel.of(experiment, wanted, seed)
    n = n or (_TOYS if len(model.likelihood.names) < _MANY else _FEWER_TOYS)

    def toys(theta: Array, _: int = 0) -> Pairs:
        return as_pairs(Table(theta, space.names), Table(model(theta, rng)))

    ordinary, proposal = int(n * (1 - _ON_BOUNDS - _FURTHER)), default_proposal(space)
    pairs = toys(space.sample(ordinary, rng, proposal)).require(100, "calibration")
    further = where_it_matters(model, pairs, space, wanted, int(n * _FURTHER), rng)
    pairs = pairs.followed_by(
        toys(np.vstack([further, on_bounds(space, n - ordinary - len(further), rng, proposal)]))
    )
    belt = replace(
        belt_from(BinnedRatio(model, wanted), pairs, space, space.select(wanted).names, seed), support=None
    )

    check = cross_validation(None, belt, pairs, ordinary)
    assert check.order is not None
    probes = (
        worst_place("simulator", toys, belt, check, space, int(n * _SEARCHED), rng),
        _pulled(model, belt, int(n * _SEARCHED), rng),
    )
    estimate = model.estimate(pairs.x[check.order[: min(ordinary, _ESTIMATED)]])
    check = replace(check, numbers=None, estimate=estimate, probes=tuple(filter(None, probes)))
    sizes = {"train": model.trained, "calibrate": len(pairs), "check": len(pairs)}
    return Analysis(model, belt, check, None, space, sizes, pairs.dropped, seed)


def _pulled(model: BinnedModel, belt: Belt, draws: int, rng: np.random.Generator) -> Probe | None:
    """The null was learned at one value of each further nuisance. This tests it at others."""
    likelihood, space, wanted = model.likelihood, model.space, model.space.index(belt.space.names)
    middle = model.truth(space.at(np.full((1, len(space)), 0.3)))
    covariance = likelihood.covariance(
        middle, likelihood.data(likelihood.rows_of(likelihood.yields(middle).sum(axis=1)))
    )[0]
    errors = np.sqrt(np.diagonal(covariance))
    impact = np.abs(covariance[wanted] / errors[wanted, None]).max(axis=0) / errors.clip(1e-300)
    chosen = [k for k in np.argsort(-impact).tolist() if k >= len(space) and errors[k]][:_PULLED]
    if not chosen:
        return None
    widths = errors.copy()
    widths[likelihood.constrained] = np.where(
        np.isnan(likelihood.exposures), likelihood.errors, likelihood.exposures**-0.5
    )
    moved, index = np.repeat(chosen, 2), np.arange(draws) % (2 * len(chosen))
    values = (middle[0, moved] + np.tile([-_PULL, _PULL], len(chosen)) * widths[moved]).clip(
        likelihood.lower[moved], likelihood.upper[moved]
    )
    points = model.truth(space.sample(draws, rng))
    points[np.arange(draws), moved[index]] = values[index]
    summary = belt.statistic.summarise({SOLE: Table(likelihood.draw(points, rng))})
    pvalue = belt.pvalue_of(points[:, wanted], summary, np.empty((draws, 0)))
    places = np.where(moved[:, None] == chosen, values[:, None], np.nan)
    return Probe(
        "nuisances", tuple(likelihood.names[k] for k in chosen), places, index, pvalue, np.ones(draws)
    )
