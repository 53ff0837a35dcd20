"""The profile likelihood ratio of an experiment, and its far tail."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from neyman.data import SOLE, Blocks, Table
from neyman.data.inputs import as_observations
from neyman.data.space import Space
from neyman.experiments.likelihood import Data
from neyman.experiments.model import BinnedModel
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows, flattened
from neyman.statistics import Statistic

_LADDER = np.arange(1.0, 7.6, 0.25)  # σ, at which toys are thrown to reach the tail
_TOYS_A_RUNG = 400
_CELLS = 8  # across a free nuisance's range, within each of which observations share those toys


@dataclass(frozen=True, eq=False, repr=False)
class BinnedRatio(Statistic):
    """A summary holds the θ of each mode, or NaN; the greatest height; and the row of data."""

    binned: BinnedModel
    interest: list[int]
    name = "profile_likelihood_ratio"
    costly = True
    piles_up = True

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.binned.space.select(self.interest).names

    def prepared(self, x: Any, auxiliary: Any) -> tuple[Any, Any]:
        return as_observations(Table(self.binned.rows(x, auxiliary))), None

    def summarise(self, blocks: Blocks) -> Array:
        rows, d = blocks[SOLE].values.astype(float), len(self.binned.space)
        points, heights = self.binned.modes(self.binned.likelihood.data(rows))
        return np.column_stack(
            [*np.where(np.isfinite(heights)[..., None], points[..., :d], np.nan), heights[0], rows]
        )

    def _parts(self, summary: Array) -> tuple[list[Array], Array, Data]:
        likelihood = self.binned.likelihood
        modes, top, rows = np.split(
            summary, np.array([-1, 0]) - 2 * likelihood.nominal.shape[1] - len(likelihood.constrained), axis=1
        )
        return (
            np.split(modes, modes.shape[1] // len(self.binned.space), axis=1),
            top[:, 0],
            likelihood.data(rows),
        )

    def deviance(self, summary: Array) -> Array:
        """(n,) -2 log of the likelihood at the best fit over that of a model that fits perfectly."""
        return -2 * self._parts(summary)[1]

    def minimum(self, summary: Array, space: Space) -> tuple[Array, Array]:
        return summary[:, self.interest], np.zeros(len(summary))

    def evaluate(self, theta: Array, summary: Array) -> Array:
        lead, theta, summary = flattened(theta, summary)
        top = self._parts(summary)[1]
        return 2 * np.maximum(top - self._profiled(theta, summary)[1], 0).reshape(lead)

    def _profiled(self, theta: Array, summary: Array) -> tuple[Array, Array]:
        """The best points with these values of interest, and their heights."""
        likelihood, (modes, _, data) = self.binned.likelihood, self._parts(summary)
        points, heights = np.zeros((len(theta), len(likelihood.names))), np.full(len(theta), -np.inf)
        for mode in modes[: 1 if len(self.interest) == len(self.binned.space) else None]:
            rows = np.flatnonzero(~np.isnan(mode[:, 0]))
            start, own = mode[rows], Data(*(part[rows] for part in data))
            start[:, self.interest] = theta[rows]
            found, reached = likelihood.maximum(own, likelihood.starts(start, own), self.interest)
            better = reached > heights[rows]
            points[rows[better]], heights[rows[better]] = found[better], reached[better]
        return points, heights

    def rare(self, null: float, summary: Array) -> Array:
        space, j = self.binned.space, self.interest[0]
        at_null = np.full((len(summary), 1), null)
        theta = self._profiled(at_null, summary)[0][:, : len(space)]
        step = space.width / _CELLS
        theta = space.lower + step * (((theta - space.lower) // step).clip(0, _CELLS - 1) + 0.5)
        theta[:, j] = null
        first, same = distinct_rows(theta)
        t, p = self.evaluate(at_null, summary), np.empty(len(summary))
        for i, point in enumerate(theta[first]):
            values, weights = self._weighted_toys(point)
            p[same == i] = np.append(np.cumsum(weights[::-1])[::-1], 0)[
                np.searchsorted(values, t[same == i] * (1 - 1e-4))
            ]
        return p

    def _weighted_toys(self, theta: Array) -> tuple[Array, Array]:
        """Sorted values of the statistic, for toys with ever more signal, and their weights under none."""
        known = vars(self).setdefault("_tails", {})
        if theta.tobytes() in known:
            return known[theta.tobytes()]
        model, j, rng = self.binned, self.interest[0], np.random.default_rng(0)
        likelihood, truth = model.likelihood, model.truth(theta[None])
        rungs = np.vstack([truth, *(self._ladder(start) for start in self._signals(truth, rng))])
        rows = likelihood.draw(
            np.repeat(rungs, max(_TOYS_A_RUNG * len(_LADDER) // len(rungs), 20), axis=0), rng
        )
        data, means = likelihood.data(rows), likelihood.yields(rungs).sum(axis=1).clip(1e-10)
        # Each toy's likelihood at every rung, apart from the terms that they all share.
        heights = (
            data.counts @ np.log(means).T
            - means.sum(axis=1)
            + likelihood.of_measurements(rungs, data.measured)
        )
        weights = np.exp(heights[:, 0] - logsumexp(heights, axis=1)) * len(rungs) / len(rows)
        summary = self.summarise({SOLE: Table(rows)})
        values = self.evaluate(np.full((len(rows), 1), theta[j]), summary) * (summary[:, j] > theta[j])
        return known.setdefault(theta.tobytes(), (np.sort(values), weights[np.argsort(values)]))

    def _signals(self, truth: Array, rng: np.random.Generator) -> Array:
        """`truth`, with many values of any parameter that means nothing without signal, such as its mass."""
        space, slopes = self.binned.space, self.binned.likelihood.slopes(truth)[0]
        idle = [
            j
            for j in range(len(space))
            if j not in self.interest and np.abs(slopes[:, j]).sum() * space.width[j] < 1e-4
        ]
        starts = np.repeat(truth, 24 if idle else 1, axis=0)
        starts[:, idle] = space.at(
            (rng.permuted(np.tile(np.arange(len(starts)), (len(space), 1)), axis=1).T + 0.5) / len(starts)
        )[:, idle]
        return starts

    def _ladder(self, start: Array) -> Array:
        """Points at each σ of the ladder from `start`. The nuisances move with the signal as their fitted
        values do, since that is where the likeliest fluctuations lie."""
        likelihood, j = self.binned.likelihood, self.interest[0]
        covariance = likelihood.covariance(
            start[None], likelihood.data(likelihood.rows_of(likelihood.yields(start[None]).sum(axis=1)))
        )[0]
        steps = (likelihood.upper[j] - start[j]) * np.geomspace(1e-6, 1, 200)[:, None]
        path = (start + steps * covariance[j] / covariance[j, j]).clip(likelihood.lower, likelihood.upper)
        data = likelihood.data(likelihood.rows_of(likelihood.yields(path).sum(axis=1).clip(0)))
        data.measured[:] = path[:, likelihood.constrained] * np.nan_to_num(likelihood.exposures, nan=1)
        sigmas = np.sqrt(
            np.maximum.accumulate(-2 * likelihood.height(np.tile(start, (len(path), 1)), data)).clip(0)
        )
        return path[np.searchsorted(sigmas[:-1], _LADDER)]

    def of_interest(self, names: tuple[str, ...]) -> BinnedRatio:
        return replace(self, interest=self.binned.space.index(names))

    def __repr__(self) -> str:
        return f"{self.name}(BinnedModel)"
