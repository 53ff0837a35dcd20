"""Bins that keep what the events say of the parameters of interest.

An event's influence on an estimate is its score, less all that the nuisances could mimic. Bins lose nothing
where that is constant within each, so they are clusters of it, at several values of θ at once.
"""

from dataclasses import dataclass, replace

import numpy as np

from neyman.data.space import Space
from neyman.experiments.densities import Densities, Labelled, labelled, learn_densities
from neyman.experiments.experiment import Experiment
from neyman.numerics import Array
from neyman.numerics.optimise import spread
from neyman.numerics.samples import at_most
from neyman.numerics.threads import over_rows

_BINS, _MOST_BINS = 20, 48  # for a score along one direction, and along several
_LEAST_IN_A_BIN = 10  # effective simulated events
_FLOOR = 0.02  # of a density's mean over the references, which keeps a score finite
_OTHERS = 0.3  # how much the parameters of the space count that are not of interest
_CLUSTERED = 30_000


@dataclass(frozen=True, eq=False)
class Binning:
    densities: Densities | None  # None for a channel that is only counted
    totals: Array  # (outputs, R): from the network's outputs to the density at each reference
    slopes: Array  # (outputs, R, d): and to that density times the influence on each parameter
    centres: Array  # (bins, R × d)

    def scores(self, values: Array) -> Array:
        assert self.densities is not None
        outputs = self.densities(values)
        influence = (outputs @ self.slopes.reshape(len(self.slopes), -1)).reshape(
            len(values), *self.slopes.shape[1:]
        )
        return (influence / _floored(outputs @ self.totals)[..., None]).reshape(
            len(values), self.centres.shape[1]
        )

    def __call__(self, values: Array) -> Array:
        """(n,) the bin of each event."""
        if len(self.centres) == 1:
            return np.zeros(len(values), dtype=int)
        return over_rows(lambda rows: _nearest(self.scores(values[rows]), self.centres), len(values), 16)


def references_in(experiment: Experiment) -> Array:
    """(R, d) the values of θ at which the bins are made to be good."""
    space = experiment.space
    nodes = [
        len(p.nodes[1]) for channel in experiment.channels.values() for p in channel.processes if p.nodes
    ]
    if len(space) == 1:
        return space.at(
            np.linspace(0, 1, max(nodes))[:, None] if nodes else np.array([[0, 0.1, 0.3, 0.55, 0.8, 1]]).T
        )
    return space.at((1.2 * spread(32 if max(nodes, default=0) > 8 else 16, len(space)) - 0.1).clip(0, 1))


def learn_bins(experiment: Experiment, wanted: list[int], rng: np.random.Generator) -> dict[str, Binning]:
    """For each channel, from its training events alone."""
    space, references, systematics = experiment.space, references_in(experiment), experiment.systematics
    (R, d), counted = references.shape, Binning(None, np.empty(0), np.empty(0), np.zeros((1, 1)))
    sets = {
        name: labelled(channel.processes, space, references, systematics)
        for name, channel in experiment.channels.items()
    }
    learned = {
        name: learn_densities(each, rng)
        for name, each in sets.items()
        if any(one.totals.any() for one in each)
    }

    def by_reference(matrix: Array) -> Array:
        """(outputs, R, P): the slopes in every parameter."""
        shared = np.repeat(matrix[:, None, R + R * d :], R, axis=1)
        return np.concatenate([matrix[:, R : R + R * d].reshape(-1, R, d), shared], axis=2)

    information = np.tile(np.diag(np.append(_prior_precision(space), np.ones(len(systematics)))), (R, 1, 1))
    for name, (densities, matrix, chance) in learned.items():
        values, rows = np.vstack([each.values for each in sets[name]]), at_most(_CLUSTERED, len(chance))
        outputs, slopes = densities(values[rows]), by_reference(matrix)
        weights = chance[rows, None] / chance[rows].sum() / _floored(outputs @ matrix[:, :R])
        for r in range(R):
            information[r] += slopes[:, r].T @ ((outputs.T * weights[:, r]) @ outputs) @ slopes[:, r]
    covariance = np.linalg.inv(information)[..., :d]
    influence = covariance / np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))[:, None]
    influence *= np.where(np.isin(np.arange(d), wanted), 1, _OTHERS)

    binnings = dict.fromkeys(experiment.channels, counted)
    for name, (densities, matrix, _) in learned.items():
        slopes = np.einsum("orp,rpd->ord", by_reference(matrix), influence)
        binnings[name] = _clustered(
            Binning(densities, matrix[:, :R], slopes, np.zeros((1, R * d))), sets[name], rng
        )
    return binnings


def _prior_precision(space: Space) -> Array:
    return np.array(
        [
            getattr(axis, "error", width) ** -2.0
            for axis, width in zip(space.axes.values(), space.width, strict=True)
        ]
    )


def _floored(totals: Array) -> Array:
    return np.maximum(totals, _FLOOR * np.abs(totals).mean(axis=1, keepdims=True) + 1e-30)


def _nearest(scores: Array, centres: Array) -> Array:
    return ((centres**2).sum(axis=1) - 2 * scores @ centres.T).argmin(axis=1)


def _clustered(binning: Binning, sets: list[Labelled], rng: np.random.Generator) -> Binning:
    from sklearn.cluster import KMeans

    sets = [each for each in sets if each.totals.any()]
    scores, totals = (
        binning.scores(np.vstack([each.values for each in sets])),
        np.vstack([each.totals for each in sets]),
    )
    spare = np.repeat([each.spare for each in sets], [len(each.size) for each in sets])
    rows, weights = at_most(_CLUSTERED, len(scores)), np.abs(totals).mean(axis=1) + 1e-300
    spreads = np.linalg.eigvalsh(np.atleast_2d(np.cov(scores[rows].T, aweights=weights[rows])))
    count = _MOST_BINS if spreads[:-1].sum() > 0.15 * spreads.sum() else _BINS
    count = min(count, len(np.unique(scores[rows].round(6), axis=0)))
    clusters = KMeans(count, n_init=1, random_state=int(rng.integers(2**31))).fit(
        scores[rows], sample_weight=weights[rows]
    )
    centres, index = clusters.cluster_centers_, _nearest(scores, clusters.cluster_centers_)

    # A bin that rests on a handful of simulated events goes, and its events join their next nearest ones.
    steady = np.repeat([each.steady for each in sets], [len(each.size) for each in sets])
    typical = totals.mean(axis=1) * (steady | ~steady.any())
    while len(centres) > 1:
        sums, squares = (np.bincount(index, w, len(centres)) for w in (typical, typical**2 / spare))
        effective = sums.clip(0) ** 2 / squares.clip(1e-300)
        if effective[worst := effective.argmin()] >= _LEAST_IN_A_BIN:
            break
        centres, moved = np.delete(centres, worst, axis=0), index == worst
        index -= index > worst
        index[moved] = _nearest(scores[moved], centres)
    main = np.linalg.svd(centres - centres.mean(axis=0))[2][0]
    return replace(binning, centres=centres[np.argsort(centres @ (main * np.sign(main.sum() or 1)))])
