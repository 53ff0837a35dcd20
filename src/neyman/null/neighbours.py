"""A check of the smooth null against the pairs near each θ, and its repair where the two disagree.

Where many x give nearly the same statistic, as with counts beside a continuous feature, a boosted tree or an
estimate that saturates, the distribution has steps that move with θ. No smoother follows those. But p(x|θ) is
still smooth in θ, so the x of neighbouring pairs, all tested at one θ, show the steps where they belong.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from neyman.null.continuous import OneTail, TwoTails
from neyman.numerics import Array
from neyman.numerics.quantile_table import QuantileTable, row_at
from neyman.numerics.samples import at_most
from neyman.numerics.smoothing import Axis
from neyman.numerics.threads import over_rows
from neyman.statistics import Statistic

_RUNGS = 257  # quantiles kept at each node
_WATCHED = np.array([0.55, 0.62, 0.68, 0.74, 0.8, 0.85, 0.9, 0.93, 0.96])  # levels at which the two compare
_BLUR = 5e-4  # above the relative error of interpolating between nodes
_HARMLESS = 0.05  # an error in the normal score, which costs under 0.01 in coverage at 90%
_BEYOND = 3  # neighbours past the last rung
_LEAST_NEIGHBOURS, _MOST_NEIGHBOURS = 100, 20_000
# Misfits, where sampling alone gives about 1: the alarms at any node and over all, and what earns no trust.
_LOCAL_ALARM, _OVERALL_ALARM, _NOISE = 12.0, 2.2, 1.25


@dataclass(frozen=True, eq=False)
class Repaired:
    smooth: OneTail | TwoTails
    nodes: Array
    quantiles: Array  # (nodes, rungs) of the statistic
    sizes: Array  # effective neighbours of each node
    trust: Array  # the share of the score that they give

    def at(self, points: Array, margin: Array | None = None) -> Callable[[Array], Array]:
        smooth, levels = self.smooth.at(points), self.levels(points[:, 0])
        size, trust = (np.interp(points[:, 0], self.nodes, part) for part in (self.sizes, self.trust))

        def score(statistic: Array) -> Array:
            inside, level = levels(statistic)
            z = ndtri(level)
            error = np.sqrt(level * (1 - level) * 2 * np.pi / size) * np.exp(z * z / 2)
            z -= (1.6 * (error - _HARMLESS)).clip(0, 0.5)
            # Past the neighbours' reach, the smooth tail carries on from where they end.
            return smooth(statistic) + trust * (z - smooth(inside)) - (0 if margin is None else margin)

        return score

    def levels(self, theta: Array) -> Callable[[Array], tuple[Array, Array]]:
        """From the statistic to the nearest value in the table's range, and the share below that."""
        table, row = QuantileTable(self.quantiles, np.linspace(0, 1, _RUNGS)), row_at(theta, self.nodes)
        size, (least, most) = np.interp(theta, self.nodes, self.sizes), map(table.quantile(row), (0, -1))

        def level(statistic: Array) -> tuple[Array, Array]:
            height, _ = table.look_up(_below_ties(statistic, most - least), row)
            return statistic.clip(least, most + _BLUR * (most - least)), _level(height, size)

        return level


def _below_ties(statistic: Array, span: Array) -> Array:
    statistic = statistic.clip(-1e100, 1e100)
    return statistic - _BLUR * np.minimum(np.abs(statistic), span)


def _level(height: Array, size: Array | float) -> Array:
    """From 0 to 1, the levels that `size` pairs resolve, in steps of equal sampling error."""
    end = np.arcsin(np.sqrt(_BEYOND / np.maximum(size, 4 * _BEYOND)))
    return np.sin(end + height * (np.pi / 2 - 2 * end)) ** 2


def repaired(
    smooth: OneTail | TwoTails, statistic: Statistic, axis: Axis, theta: Array, summary: Array, weights: Array
) -> OneTail | TwoTails | Repaired:
    """`smooth` itself, unless the neighbours of some θ contradict it. θ is (n,), the only parameter."""
    windows = _Windows.of(statistic, axis, theta, summary, weights)
    if windows is None or not windows.contradict(smooth):
        return smooth
    errors, sizes, quantiles = windows.against(smooth, np.arange(len(windows.nodes)))
    misfit = _misfit(errors, sizes)
    measured = np.convolve(sizes == 0, [1, 1, 1], "same") == 0
    table = Repaired(smooth, windows.nodes, quantiles, sizes.clip(1), measured.astype(float))
    # Where p(x|θ) changes within a window, the table is what is wrong, and each pair's own θ shows that.
    own_misfit = 1.5 * windows.smoothed(windows.own_misfit(table))
    trust = 1 - own_misfit.clip(_NOISE) / np.maximum(windows.smoothed(misfit), misfit / 2).clip(1)
    return replace(table, trust=trust.clip(0) * measured) if (trust > 0).any() else smooth


class _Windows(NamedTuple):
    """Pairs in the order of θ, and nodes among them. Places and centres are θ counted in σ."""

    statistic: Statistic
    theta: Array
    summary: Array
    weights: Array
    places: Array
    nodes: Array
    centres: Array
    reach: float

    @classmethod
    def of(
        cls, statistic: Statistic, axis: Axis, theta: Array, summary: Array, weights: Array
    ) -> _Windows | None:
        """None if too few pairs lie within σ of each other."""
        if len(theta) < 4 * _LEAST_NEIGHBOURS:
            return None
        order = np.argsort(theta)
        theta, summary = theta[order], summary[order]
        knots, distance = _distances(statistic, axis, theta, summary)
        density = len(theta) / distance[-1]
        reach = 1.1 * (density / 3_000) ** (-1 / 9)  # this power balances bias and noise
        if density * reach < _LEAST_NEIGHBOURS:
            return None
        count = 8 * int(np.clip(5 * distance[-1], 64, 128)) + 1
        centres = distance[-1] * (1 - np.cos(np.linspace(0, np.pi, count))) / 2
        places, nodes = np.interp(theta, knots, distance), np.interp(centres, distance, knots)
        return cls(statistic, theta, summary, weights[order], places, nodes, centres, reach)

    def around(self, node: int) -> tuple[slice, Array, float]:
        """The rows near a node, their weights in a local quadratic regression, and their effective number.

        That is 0 where too few values of θ lie near.
        """
        start, stop = np.searchsorted(self.places, self.centres[node] + np.array([-1, 1]) * self.reach)
        rows = slice(start, stop, (stop - start) // _MOST_NEIGHBOURS + 1)
        offset = (self.places[rows] - self.centres[node]) / self.reach
        kernel, powers = self.weights[rows] * (1 - offset**2), np.array([offset**0, offset, offset**2])
        shares = kernel * (np.linalg.inv((powers * kernel) @ powers.T + 1e-6 * np.eye(3))[0] @ powers)
        determined = abs(shares.sum() - 1) < 1e-3 and shares @ shares < 0.05
        return rows, shares, 1 / (shares @ (shares / self.weights[rows])) if determined else 0.0

    def measure(self, node: int) -> Array:
        """The effective size, the watched quantiles and the shares below them, and then the rungs."""
        rows, shares, size = self.around(node)
        if not size:
            return np.zeros(1 + 2 * len(_WATCHED) + _RUNGS)
        values = self.statistic.evaluate(self.nodes[node, None, None], self.summary[rows]).clip(-1e100, 1e100)
        order = np.argsort(values)
        values, below = values[order], np.maximum.accumulate(np.append(0, np.cumsum(shares[order])))
        levels = _WATCHED, _level(np.linspace(0, 1, _RUNGS), size)
        watched, rungs = (values[np.searchsorted(below[1:-1], level)] for level in levels)
        watched = _below_ties(watched, np.ptp(rungs))
        return np.hstack([size, watched, below[np.searchsorted(values, watched)], rungs])

    def against(self, smooth: OneTail | TwoTails, chosen: Array) -> tuple[Array, Array, Array]:
        """By how much `smooth` over-covers at these nodes and the watched levels; and the sizes and rungs."""
        table = over_rows(lambda rows: np.array([*map(self.measure, chosen[rows])]), len(chosen), 4_096)
        size, watched, found, rungs = np.split(table, 1 + len(_WATCHED) * np.arange(3), axis=1)
        score = smooth.at(np.repeat(self.nodes[chosen], len(_WATCHED))[:, None])
        return found - ndtr(score(watched.ravel())).reshape(found.shape), size[:, 0], rungs

    def contradict(self, smooth: OneTail | TwoTails) -> bool:
        """The evidence must be strong, since the neighbours are noisier than a fit that is right, and
        stronger still if the sets would shrink."""
        some = np.arange(0, len(self.nodes), 16)
        errors, sizes, _ = self.against(smooth, some)
        overall = np.average(_misfit(errors, sizes), weights=np.gradient(self.centres[some]))
        local = _misfit(np.minimum(errors, 0.7 * errors), sizes).max()
        return bool(local > _LOCAL_ALARM or overall > _OVERALL_ALARM)

    def own_misfit(self, table: Repaired) -> Array:
        """At each node, that of the pairs around it when each is tested at its own θ."""
        theta = self.theta[:, None]

        def accepted(rows: Array) -> Array:
            values = self.statistic.evaluate(theta[rows], self.summary[rows])
            return table.levels(self.theta[rows])(values)[1][:, None] < _WATCHED

        hits, some = over_rows(accepted, len(theta), 8), range(0, len(self.nodes), 4)
        misfit = [
            _misfit(shares @ hits[rows] - _WATCHED, size) for rows, shares, size in map(self.around, some)
        ]
        return np.interp(self.centres, self.centres[some], misfit)

    def smoothed(self, values: Array) -> Array:
        nearness = _nearness(self.centres, 0.3 * self.reach) * np.gradient(self.centres)
        return nearness @ values / nearness.sum(axis=1)


def _misfit(errors: Array, size: Array | float) -> Array:
    """χ² for each watched level, from the errors in the shares below them."""
    return size * (errors**2 / (_WATCHED * (1 - _WATCHED))).mean(axis=-1)


def _distances(statistic: Statistic, axis: Axis, theta: Array, summary: Array) -> tuple[Array, Array]:
    """Values of θ, and by how many σ the distribution of x has moved up to each. θ is sorted."""
    some = at_most(12_000, len(theta))
    theta, summary = theta[some], summary[some]
    values = statistic.evaluate(axis.at(np.linspace(0, 1, 16))[:, None, None], summary[None])
    ranks = [np.unique_all(row) for row in values]
    scores = ndtri(
        np.transpose([(np.cumsum(r.counts) - r.counts / 2)[r.inverse_indices] for r in ranks]) / len(theta)
    )
    runs = np.array_split(np.arange(len(theta)), int(np.clip(len(theta) // 200, 6, 64)))
    means, variances = (np.array([f(scores[run], axis=0) for run in runs]) for f in (np.mean, np.var))
    shifts = np.diff(means, axis=0) ** 2 / ((variances[1:] + variances[:-1]) / 2).clip(1e-6)
    steps = np.sqrt((np.quantile(shifts, 0.8, axis=1) - 2 / len(runs[0])).clip(1e-3))  # less their noise
    middles = np.array([theta[run].mean() for run in runs])
    nearness = _nearness(np.cumsum(steps) - steps / 2, 0.5)  # a kink in this map would bias the regression
    rate = (nearness @ steps) / (nearness @ np.diff(middles) + 1e-9 * np.ptp(axis.knots))
    knots = np.concatenate([axis.knots[:1], middles, axis.knots[-1:]])
    return knots, np.append(0, np.cumsum(np.pad(rate, 1, "edge") * np.diff(knots)))


def _nearness(places: Array, width: float) -> Array:
    return np.exp(-((np.subtract.outer(places, places) / width) ** 2) / 2)
