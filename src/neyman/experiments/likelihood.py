"""The likelihood of counts in bins, as HistFactory has it, and its maxima for many data sets at once.

The yield of sample s in bin b is (nominal + shape changes) × rate changes × linear factors × a curve in θ.
Each count is Poisson about the sum over samples, and each constrained parameter has a measurement of its own.
The samples' statistical error is one more normal nuisance for each bin, which is profiled in closed form.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from neyman.experiments.curves import Curve
from neyman.numerics import Array
from neyman.numerics.climbing import Place, climb
from neyman.numerics.threads import over_rows

_TINY = 1e-10
_AT_ONCE = 4_096  # rows that climb together, and so share the last steps that only a few still take


class Data(NamedTuple):
    counts: Array  # (n, bins)
    measured: Array  # (n, constrained parameters)
    offsets: Array  # (n, bins) of the samples' own histograms, in their errors; 0 for real data


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Its P parameters start with those of the space. It has S samples and B bins."""

    names: tuple[str, ...]
    lower: Array  # (P,); equal to `upper` for a parameter that is fixed
    upper: Array
    start: Array
    constrained: Array  # the parameters that have a measurement
    measured: Array  # the value of each
    errors: Array  # of each, if it is normal; else NaN
    exposures: Array  # τ, if it is Poisson about τ times the parameter; else NaN
    samples: tuple[str, ...]
    bins: tuple[tuple[str, int], ...]  # each channel, and how many it has
    nominal: Array  # (S, B)
    shapes: Array  # the parameters that change shapes
    changes: Array  # (2, shapes, S, B) up and down, less the nominal
    rates: Array  # (entries, 2): a sample and a parameter
    ends: Array  # (entries, 2): the factors for up and down
    factors: Array  # (layers, S, B) the parameter that multiplies each yield; -1 for none
    curves: tuple[tuple[int, Curve], ...]  # by sample
    variance: Array  # (B,) from the samples' finite sizes

    def data(self, rows: Array) -> Data:
        """From rows that hold its three parts side by side."""
        return Data(*np.split(rows, np.cumsum([self.nominal.shape[1], len(self.constrained)]), axis=1))

    def rows_of(self, counts: Array) -> Array:
        """Real data: these (n, B) counts, and the nominal measurements."""
        return np.hstack([counts, np.tile(self.measured, (len(counts), 1)), np.zeros(counts.shape)])

    def draw(self, point: Array, rng: np.random.Generator) -> Array:
        """A pseudo-experiment at each of the (n, P) points."""
        values, normal = point[:, self.constrained], np.isnan(self.exposures)
        measured = rng.normal(values, np.nan_to_num(self.errors))
        measured[:, ~normal] = rng.poisson((values * self.exposures)[:, ~normal])
        mean = over_rows(lambda rows: self.yields(point[rows]).sum(axis=1), len(point), self._cost)
        return np.hstack(
            [rng.poisson(mean.clip(0)), measured, rng.normal(size=mean.shape) * (self.variance > 0)]
        )

    def yields(self, point: Array) -> Array:
        """(n, S, B) expected counts."""
        return self._yields(point, with_slopes=False)[0]

    def _yields(self, point: Array, with_slopes: bool) -> tuple[Array, Array]:
        """The yields, and the (n, B, P) slopes of their sum."""
        n, (S, B), ones = len(point), self.nominal.shape, np.ones((len(point), 1))
        alpha, (odd, even) = point[:, self.shapes], self._shape_parts
        bend, bend_slope = _shape_bend(alpha)
        base = self.nominal + (alpha @ odd.reshape(-1, S * B) + bend @ even.reshape(-1, S * B)).reshape(
            n, S, B
        )
        log_rate, rate_slope = _rate_change(point[:, self.rates[:, 1]], np.log(self.ends), self._rate_series)
        scale = np.exp(log_rate @ np.eye(S)[self.rates[:, 0]])[..., None]
        values = np.hstack([np.where(np.abs(point) < _TINY, _TINY, point), ones])
        for layer in self.factors:
            scale = scale * values[:, layer if np.ptp(layer, axis=1).any() else layer[:, :1]]
        along = {s: curve(point) for s, curve in self.curves}
        whole = np.broadcast_to(scale, base.shape).copy() if along else scale
        for s, histogram in along.items():
            whole[:, s] *= histogram
        yields = base * whole
        if not with_slopes:
            return yields, np.empty(0)

        # How each sample's logarithm changes, for the parameters that multiply all its bins alike.
        relative = np.zeros((n, S, len(self.names) + 1))
        relative[:, *self.rates.T] = rate_slope
        by_bin = [(s, row) for layer in self.factors for s, row in enumerate(layer) if np.ptp(row)]
        for s, j in ((s, row[0]) for layer in self.factors for s, row in enumerate(layer) if not np.ptp(row)):
            relative[:, s, j] += 1 / values[:, j]
        slopes = yields.swapaxes(1, 2) @ relative
        for s, row in by_bin:
            slopes[:, np.arange(B), row] += yields[:, s] / values[:, row]
        if len(self.shapes):
            weights = np.broadcast_to(whole, base.shape).transpose(2, 0, 1)
            straight, bent = ((weights @ part.transpose(2, 1, 0)).swapaxes(0, 1) for part in (odd, even))
            bent *= bend_slope[:, None]
            slopes[..., self._shape_places] += straight + bent
        for s, curve in self.curves:
            slopes[..., curve.axes] += (base * scale)[:, s, :, None] * curve.slopes(point, along[s])
        return yields, slopes[..., :-1]

    @cached_property
    def _shape_parts(self) -> tuple[Array, Array]:
        up, down = self.changes
        return (up - down) / 2, (up + down) / 16

    @cached_property
    def _shape_places(self) -> slice | Array:
        """A slice is far quicker to index with, and they usually follow one another."""
        return (
            slice(self.shapes[0], self.shapes[-1] + 1) if (np.diff(self.shapes) == 1).all() else self.shapes
        )

    @cached_property
    def _rate_series(self) -> Array:
        """(6, entries) of the polynomial that meets each exponential, with two derivatives, at α = ±1."""
        powers, rows, targets = np.arange(1.0, 7), [], []
        for side, end in zip((1, -1), self.ends.T, strict=True):
            falling = [powers**0, powers, powers * (powers - 1)]
            rows += [falling[order] * side ** (powers + order) for order in range(3)]
            targets += [end * (side * np.log(end)) ** order - (order == 0) for order in range(3)]
        return np.linalg.solve(rows, targets)

    @property
    def _cost(self) -> int:
        return self.nominal.shape[1] * (len(self.names) + len(self.samples)) // 4 + 1

    def rate(self, mean: Array, data: Data) -> tuple[Array, Array]:
        """Each bin's Poisson mean with the samples' error profiled, and the slope of the log-likelihood in
        `mean`."""
        blurred, v = self.variance > 0, self.variance
        if not blurred.any():
            return (rate := mean.clip(_TINY)), data.counts / rate - 1
        centre = mean + np.sqrt(v) * data.offsets
        rate = np.where(
            blurred, (centre - v + np.sqrt((centre - v) ** 2 + 4 * data.counts * v)) / 2, mean
        ).clip(_TINY)
        return rate, np.where(blurred, (rate - centre) / v.clip(1e-300), data.counts / rate - 1)

    def height(self, point: Array, data: Data, mean: Array | None = None) -> Array:
        """(n,) the log-likelihood, less that of a model that fits perfectly."""
        rate, slope = self.rate(self.yields(point).sum(axis=1) if mean is None else mean, data)
        values, normal = point[:, self.constrained], np.isnan(self.exposures)
        pulls = ((values - data.measured) / self.errors)[:, normal]
        side = _poisson(data.measured[:, ~normal], (values * self.exposures)[:, ~normal].clip(_TINY))
        return _poisson(data.counts, rate) + side - ((pulls**2).sum(axis=1) + slope**2 @ self.variance) / 2

    def of_measurements(self, points: Array, measured: Array) -> Array:
        """(n, m) the log-likelihood of each row's measurements at each point, less terms in the row alone."""
        values, normal = points[:, self.constrained], np.isnan(self.exposures)
        natural = np.where(normal, values / self.errors**2, np.log(values.clip(_TINY)))
        return measured @ natural.T - np.where(
            normal, (values / self.errors) ** 2 / 2, values * self.exposures
        ).sum(axis=1)

    def place(self, rows: Array, point: Array, data: Data, free: list[int]) -> Place:
        """The height at each point, with its slope and Fisher's curvature along the `free` parameters."""
        normal, P = np.isnan(self.exposures), len(self.names)
        chosen = slice(free[0], free[-1] + 1) if free and (np.diff(free) == 1).all() else free

        def table(some: Array) -> Array:
            at, own = point[some], Data(*(part[rows[some]] for part in data))
            yields, slopes = self._yields(at, with_slopes=True)
            mean, slopes = yields.sum(axis=1), slopes[..., chosen]
            rate, pull = self.rate(mean, own)
            values = at[:, self.constrained]
            slope, bend = np.zeros((2, len(some), P))
            slope[:, self.constrained] = np.where(
                normal,
                (own.measured - values) / self.errors**2,
                own.measured / values.clip(_TINY) - self.exposures,
            )
            bend[:, self.constrained] = np.where(normal, self.errors**-2, self.exposures / values.clip(1e-3))
            # No step is longer than the box, and an all but empty bin does not freeze its parameters.
            bend += 1 / (self.upper - self.lower).clip(_TINY) ** 2
            weighted = slopes / (rate.clip(0.01) + self.variance)[..., None]
            curvature = (slopes.swapaxes(1, 2) @ weighted).reshape(len(some), len(free) ** 2)
            curvature[:, :: len(free) + 1] += bend[:, chosen]
            slope = slope[:, chosen] + (pull[:, None] @ slopes)[:, 0]
            return np.column_stack([self.height(at, own, mean), slope, curvature])

        height, slope, curvature = np.split(
            over_rows(table, len(rows), self._cost), [1, 1 + len(free)], axis=1
        )
        return Place(point, height[:, 0], slope, curvature.reshape(len(rows), len(free), len(free)))

    def maximum(self, data: Data, start: Array, held: list[int]) -> tuple[Array, Array]:
        """The (n, P) best points with the parameters `held` as in `start`, and their heights."""
        free = [j for j in np.flatnonzero(self.lower < self.upper).tolist() if j not in held]
        if not free or not len(start):
            return start, self.height(start, data)
        at = partial(self.place, data=data, free=free)

        def climbed(rows: Array) -> Array:
            found = climb(at, rows, start[rows], self.lower, self.upper, free)
            return np.column_stack([found.theta, found.height])

        found = over_rows(climbed, len(start), max(len(free) ** 2 // 32, 1 + (1 << 16) // _AT_ONCE))
        return found[:, :-1], found[:, -1]

    def starts(self, theta: Array, data: Data) -> Array:
        """(n, P) points with these first parameters, and each other at its own measurement."""
        points = np.tile(self.start, (len(theta), 1))
        points[:, self.constrained] = data.measured / np.nan_to_num(self.exposures, nan=1)
        points[:, : theta.shape[1]] = theta
        return points.clip(self.lower, self.upper)

    def covariance(self, point: Array, data: Data) -> Array:
        """(n, P, P) from Fisher's information, and 0 for a parameter that is fixed."""
        free, result = np.flatnonzero(self.lower < self.upper), np.zeros((*point.shape, point.shape[1]))
        result[:, free[:, None], free] = np.linalg.inv(
            self.place(np.arange(len(point)), point, data, free.tolist()).curvature
        )
        return result

    def slopes(self, point: Array) -> Array:
        """(n, B, P) of the expected counts."""
        return self._yields(point, with_slopes=True)[1]


def _poisson(counts: Array, rate: Array) -> Array:
    return (counts * np.log(rate) - xlogy(counts, counts) - rate + counts).sum(axis=1)


def _shape_bend(alpha: Array) -> tuple[Array, Array]:
    """8|α|, rounded off between -1 and 1, and its slope. With it a shape is linear on either side."""
    inner = alpha.clip(-1, 1)
    square = inner * inner
    return square * (15 + square * (3 * square - 10)) + 8 * np.abs(alpha - inner), inner * (
        30 + square * (18 * square - 40)
    )


def _rate_change(alpha: Array, log_ends: Array, series: Array) -> tuple[Array, Array]:
    """The logarithm of a factor, and its slope. It is exponential beyond ±1, and a polynomial between."""
    inner = alpha.clip(-1, 1)
    value, slope = series[-1] * inner**0, 0 * inner
    for coefficient in (*series[-2::-1], 1.0):
        value, slope = value * inner + coefficient, slope * inner + value
    value = value.clip(_TINY)
    return np.log(value) + np.where(alpha > 0, log_ends[:, 0], -log_ends[:, 1]) * (
        alpha - inner
    ), slope / value
