"""How observations move as a faint signal grows, for CLs limits.

After a downward fluctuation, CLs is a ratio of two chances that few pairs have seen. Where all faint signals
rank the observations alike, one statistic v serves them all, and its distribution is fitted as

    P(V ≤ v | θ) = Φ(h(v) exp(-β s) - s),  with  s = a [(1 + (θ - θ₀) / b)ᵞ - 1].

h is free, so only the ranks of v matter. The common pairs fix s and β, which then hold in the tail too.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, xlogy

from neyman.null.one_sided import OneSided
from neyman.numerics import Array
from neyman.numerics.samples import at_most, equal_bins

_RUN = 60  # pairs that are compared with those nearest to no signal, to find how far a faint signal reaches
_WEAKER = 0.01  # in the correlation of ranks with θ
_CUTS = ndtr(np.linspace(-3.6, 1.4, 26))  # shares of the pairs below each value at which h is free
_RAREST = 4  # pairs below the lowest of them
_LOUD = 2.8  # σ; few pairs without signal have a stronger excess
_MISFIT = 0.01  # χ² a pair, beyond what chance gives, from which the fit is not used
_HARMLESS = 0.03  # a relative error in s; any more is taken off it twice
_TIE = 1e-5


class Ranking(NamedTuple):
    """v: how far an observation favours `signal`, or else the model's estimate. A learned likelihood can turn
    back in its far tail, where the estimate goes on falling."""

    statistic: OneSided
    null: float  # θ₀
    signal: float

    def __call__(self, summary: Array) -> Array:
        centre = self.statistic.base.centre(summary[:, :-2])
        if centre is None:
            return _favouring(self.statistic, self.null, self.signal, summary)
        return self.statistic.direction * centre[:, 0]


@dataclass(frozen=True, eq=False)
class Faint:
    ranking: Ranking
    reach: float  # of the fitted pairs from θ₀
    cuts: Array  # values of v
    heights: Array  # h at each
    shape: Array  # log s at the reach, log b in units of the reach, γ, β
    error: float  # the relative one of s

    @classmethod
    def of(
        cls, statistic: OneSided, theta: Array, summary: Array, weights: Array, null: float
    ) -> Faint | None:
        """From (n,) θ. None if the pairs do not show such a family."""
        direction, space = statistic.direction, statistic.edges.space
        distance = direction * (theta - null)
        rows = np.flatnonzero(distance >= 0)[np.argsort(distance[distance >= 0], kind="stable")]
        if len(rows) < 10 * _RUN:
            return None
        sigma = np.interp(null, [*space.lower, *space.upper], statistic.edges.resolution[:, 0])
        signals = null + direction * min(sigma, distance.max() / 4) * np.array([2, 0.5, 4])
        v = _favouring(statistic, null, signals[0], summary[rows])
        runs = np.median(v[: len(v) // _RUN * _RUN].reshape(-1, _RUN), axis=1)
        clear = np.flatnonzero(runs > np.quantile(v[: 2 * _RUN], 0.975))  # about 2σ out
        rows = rows[distance[rows] <= 3.5 * distance[rows[clear[0] * _RUN + _RUN // 2 if len(clear) else -1]]]
        reach, some = distance[rows[-1]], rows[at_most(2_000, len(rows))]
        if len(rows) < 5 * _RUN or not reach:
            return None

        ranking, far = Ranking(statistic, null, signals[0]), np.flatnonzero(distance > reach)
        # Where a strong signal can look like none, as with two branches, no limit may stop short of it.
        far = far[at_most(4_000, len(far))]
        if np.sum(ranking(summary[far]) <= np.median(ranking(summary[rows[: 2 * _RUN]]))) > 2 + 1e-3 * len(
            far
        ):
            return None
        each = [ranking(summary[some]), *(_favouring(statistic, null, s, summary[some]) for s in signals)]
        ranks = np.array([np.searchsorted(np.sort(values), values) for values in (distance[some], *each)])
        if not np.ptp(ranks, axis=1).all():
            return None
        own, *others = np.corrcoef(ranks)[0, 1:]
        if own < max(others) - _WEAKER:  # the signals do not rank alike, and one ranking would lose power
            return None
        fitted = _fit(distance[rows] / reach, ranking(summary[rows]), weights[rows])
        return cls(ranking, reach, *fitted) if fitted else None

    def height(self, summary: Array) -> tuple[Array, Array]:
        """h for each observation, and whether it is rarer than the pairs resolve. NaN for a clear signal."""
        v = self.ranking(summary)
        h = np.interp(v, self.cuts, self.heights, right=np.inf)
        return np.where(h < _LOUD, h, np.nan), v < self.cuts[0] - 2 * _TIE * np.abs(self.cuts[0])

    def resolves(self, h: Array, level: float) -> Array:
        """Whether each observation's limit lies among the pairs that were fitted."""
        end = self.ranking.null + self.ranking.statistic.direction * self.reach
        return self.excess(h, np.array(end), level) > 0

    def excess(self, h: Array, theta: Array, level: float) -> Array:
        """At most 0 where CLs allows θ."""
        return self._score(h, theta) + ndtri((1 - level) * ndtr(h))

    def _score(self, h: Array, theta: Array) -> Array:
        """The normal score of the p-value of θ."""
        distance = (self.ranking.statistic.direction * (theta - self.ranking.null) / self.reach).clip(0)
        # Past the fitted pairs the score only has to go on rising.
        s = _signal(distance.clip(max=1), self.shape) + np.log(distance.clip(1))
        return -_below(h, s / (1 + 2 * max(self.error - _HARMLESS, 0)), self.shape)


def _favouring(statistic: OneSided, null: float, signal: float, summary: Array) -> Array:
    """How much better `signal` fits each observation than `null` does."""
    ends = [statistic.base.paired(np.full((len(summary), 1), end), summary[:, :-2]) for end in (null, signal)]
    return np.nan_to_num(ends[0].clip(max=1e100) - ends[1].clip(max=1e100))


def _signal(distance: Array, shape: Array) -> Array:
    size, knee, power = np.exp(shape[0]), np.exp(shape[1]), shape[2]
    return size * np.expm1(power * np.log1p(distance / knee)) / np.expm1(power * np.log1p(1 / knee))


def _below(h: Array, s: Array, shape: Array) -> Array:
    return h * np.exp(-shape[3] * s.clip(max=6)) - s


def _fit(distance: Array, v: Array, weights: Array) -> tuple[Array, Array, Array, float] | None:
    """Maximum likelihood, on a table of the pairs by their distance from θ₀ and by v."""
    from scipy.optimize import least_squares  # a slow import, which only limits need

    cuts = np.unique(np.sort(v)[(_CUTS * len(v)).astype(int).clip(_RAREST - 1)])
    cuts += _TIE * np.abs(cuts)
    row = equal_bins(distance, 30)[1] * 32 + (distance * 31).astype(
        int
    )  # no row is wide, or holds most pairs
    row = np.unique(row, return_inverse=True)[1]
    table = np.zeros((row.max() + 1, len(cuts) + 1))
    np.add.at(table, (row, np.searchsorted(cuts, v)), weights)
    totals, places = (
        table.sum(axis=1, keepdims=True),
        np.bincount(row, distance * weights) / np.bincount(row, weights),
    )

    def expected(values: Array) -> Array:
        heights, shape = _unpacked(values)
        below = ndtr(_below(heights, _signal(places, shape)[:, None], shape))
        return totals * np.diff(below, axis=1, prepend=0, append=1).clip(1e-12)

    def residuals(values: Array) -> Array:
        mean = expected(values)
        deviance = 2 * (mean - table + xlogy(table, table / mean))
        prior = (values[-3:] - [-1, 1, 0]) / [3, 0.5, 0.15]  # about linear, with a constant spread
        return np.append(np.sign(table - mean) * np.sqrt(deviance.clip(0)), prior)

    start = ndtri(np.searchsorted(np.sort(v), cuts) / (len(v) + 1)) * 1.8 + 2.5
    values = np.hstack([start[0], np.log(np.diff(start).clip(1e-3)), np.log(5), -1, 0.99, 0])
    with np.errstate(all="ignore"):
        result = least_squares(residuals, values, max_nfev=60, ftol=1e-6)
    heights, shape = _unpacked(result.x)
    mean = expected(result.x)
    full = mean > 2
    freedom = full.sum() - full.any(axis=1).sum() - len(values)
    strays = xlogy(table, table / mean)[mean < 1e-3].sum()  # heavy tails put pairs where none may be
    surplus = ((table - mean) ** 2 / mean)[full].sum() - chdtri(max(freedom, 1), 0.003)
    if freedom < 1 or surplus > _MISFIT * totals.sum() or strays > 15:
        return None
    middle = places[np.abs(_signal(places, shape) - 2).argmin()]
    slope = (
        np.log([_signal(middle, shape + step) / _signal(middle, shape) for step in 1e-5 * np.eye(4)]) / 1e-5
    )
    covariance = np.linalg.pinv(result.jac.T @ result.jac)[-4:, -4:]
    return cuts, heights, shape, float(np.sqrt(slope @ covariance @ slope))


def _unpacked(values: Array) -> tuple[Array, Array]:
    """The rising heights, and the shape."""
    return np.cumsum(np.append(values[0], np.exp(values[1:-4]))), values[-4:]
