"""The values of the nuisances that an observation allows.

A regression gives each nuisance from the observation's summary, and leaves a share u of its variance
unexplained. That leans towards the mean by u of the way. Pushed back out by the factor 1 + u, it leans by u².
So the whole range, shrunk towards this guess by u², holds the truth apart from noise. A nuisance that x says
nothing of keeps its whole range.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import spread
from neyman.numerics.samples import at_most
from neyman.numerics.threads import over_rows

_MOST_COLUMNS = 120  # of a summary; every statistic has what matters first
_REACH = 2.5  # errors of the guess, from its place to a corner of the box
_HANDICAP = 0.02  # σ, for a candidate that lies one error from the guess
_MOST_PLACES = 16
_KNOTS = np.linspace(0.001, 0.999, 17)


@dataclass(frozen=True, eq=False)
class Allowed:
    lower: Array  # (q,) the nuisances' bounds
    upper: Array
    quantiles: Array  # (columns, knots) of the summaries
    regression: Array  # (features, q)
    unexplained: Array  # (q,) u
    error: Array  # (q,) of the guess
    places: Array  # (candidates, q) shares of the way across a box, at which the tests are made

    @classmethod
    def of(cls, nuisances: Array, summary: Array, space: Space) -> Allowed:
        """From the pairs' (n, q) true nuisances, which `space` bounds."""
        rows, q = at_most(20_000, len(summary)), len(space)
        nuisances, summary = nuisances[rows], _finite(summary[rows, : min(_MOST_COLUMNS, len(rows) // 30)])
        quantiles, later = np.quantile(summary, _KNOTS, axis=0).T, np.empty(0)
        unfitted = cls(space.lower, space.upper, quantiles, later, later, later, across_a_box(q, 256))
        design = unfitted._features(summary)
        regression = np.linalg.solve(design.T @ design + 1e-3 * np.eye(design.shape[1]), design.T @ nuisances)
        n, k = design.shape
        variance = (nuisances - design @ regression).var(axis=0) * (n + k) / (n - k)  # as on new pairs
        unexplained = (variance / nuisances.var(axis=0).clip(1e-300)).clip(max=1)
        regression *= 1 + unexplained
        regression[0] -= unexplained * nuisances.mean(axis=0)
        return replace(unfitted, regression=regression, unexplained=unexplained, error=np.sqrt(variance))

    def _features(self, summary: Array) -> Array:
        """Each column as it is, by its rank, and by its logarithm if it has one."""
        features = [np.ones(len(summary))]
        for values, knots in zip(_finite(summary[:, : len(self.quantiles)]).T, self.quantiles, strict=True):
            if knots[-1] > knots[0]:
                values = values.clip(knots[0], knots[-1])
                features += [np.interp(values, knots[[0, -1]], [-1, 1]), np.interp(values, knots, _KNOTS)]
                features += [np.log(values / knots[8])] if 0 < 10 * knots[0] < knots[-1] else []
        return np.column_stack(features)

    def boxes(self, summary: Array) -> Array:
        """(n, 3, q): the lower end, the guess and the upper end, for each observation."""
        guess = over_rows(lambda rows: self._features(summary[rows]) @ self.regression, len(summary), 16)
        guess = guess.clip(self.lower, self.upper)
        noise = _REACH * self.error / np.sqrt(len(self.error))
        lower = guess - self.unexplained**2 * (guess - self.lower) - noise
        upper = guess + self.unexplained**2 * (self.upper - guess) + noise
        return np.stack([lower, guess, upper], axis=1).clip(self.lower, self.upper)

    def whole(self, n: int) -> Array:
        """`boxes`, where there is no observation, and so no guess."""
        return np.tile([self.lower, np.full(len(self.lower), np.nan), self.upper], (n, 1, 1))

    def candidates(self, boxes: Array) -> Array:
        """(n, candidates, q) values to test."""
        return boxes[:, :1] * (1 - self.places) + boxes[:, 2:] * self.places

    def handicap(self, candidates: Array, boxes: Array) -> Array:
        """(n, candidates) added to their normal scores, so that a far one must matter more to count."""
        pulls = np.nan_to_num(candidates - boxes[:, 1:2]) * (1 - self.unexplained) / self.error.clip(1e-300)
        distance = (pulls**2).sum(axis=2)
        return _HANDICAP * (distance - distance.min(axis=1, keepdims=True))

    def thinned(self, scores: Callable[[Allowed], Array]) -> Allowed:
        """With only the places that matter. `scores` gives (n, candidates) normal scores of some pairs."""
        table, chosen = scores(self), list[int]()
        reached = np.full(len(table), np.inf)
        while (
            len(chosen) < _MOST_PLACES
            and np.quantile(reached - table.min(axis=1), 0.98, method="lower") > 0.02
        ):
            chosen.append(int(np.minimum(reached[:, None], table).sum(axis=0).argmin()))
            reached = np.minimum(reached, table[:, chosen[-1]])
        return replace(self, places=self.places[chosen])


def across_a_box(q: int, count: int) -> Array:
    """Points that fill the unit box, its faces and its corners."""
    if q == 1:
        return spread(min(count, 33), 1)
    unit = spread(count // 2, q)
    return np.unique(np.vstack([(1.4 * unit - 0.2).clip(0, 1), unit.round()]), axis=0)


def _finite(summary: Array) -> Array:
    return np.nan_to_num(summary).clip(-1e100, 1e100)
