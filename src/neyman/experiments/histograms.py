"""From samples and their bins to a likelihood. Only events that did not train the bins fill them."""

from dataclasses import replace
from itertools import combinations_with_replacement
from math import factorial

import numpy as np
from scipy.special import chdtri

from neyman.data.axes import Constrained
from neyman.data.space import Space
from neyman.experiments.assembly import Assembly
from neyman.experiments.binning import Binning
from neyman.experiments.curves import Curve
from neyman.experiments.experiment import Experiment
from neyman.experiments.likelihood import Likelihood
from neyman.experiments.processes import Events, Process
from neyman.numerics import Array
from neyman.numerics.optimise import spread

_NEGLIGIBLE = 0.005  # of the variance of the data, from which that of the samples is left out
_GROUPS = 16  # of events, whose scatter gives the noise in a variation
_SPLINE_ERROR = 0.04  # of the fourth difference between templates


class Filler:
    """Histograms of the sets of events in one channel."""

    def __init__(self, binning: Binning, space: Space) -> None:
        self.binning, self.count = binning, len(binning.centres)
        self.points = space.at(spread(8, len(space) + 1)[:, 1:])  # over which a histogram is averaged
        self._bins: dict[int, Array] = {}
        self._fixed: dict[int, tuple[Array, Array]] = {}

    def bins(self, events: Events) -> Array:
        """Of the events that fill them."""
        if (key := id(events.values)) not in self._bins:
            self._bins[key] = self.binning(events.values[~events.trains])
        return self._bins[key]

    def unscaled(self, events: Events, theta: Array) -> tuple[Array, Array]:
        """The (bins,) sums of the weights, and their variances. All the events give the total."""
        if id(events) in self._fixed:
            return self._fixed[id(events)]
        weights = events.weights(theta)
        own = weights[~events.trains]
        stretch = np.abs(weights).sum() / (np.abs(own).sum() or 1)
        sums, sizes, squares = (
            np.bincount(self.bins(events), w, self.count) for w in (own, np.abs(own), own**2)
        )
        sums = stretch * sums + (weights.sum() - stretch * own.sum()) * sizes / (sizes.sum() or 1)
        result = sums, stretch**2 * squares
        return result if events.varies else self._fixed.setdefault(id(events), result)

    def of(self, parts: tuple[Events, ...], theta: Array) -> Array:
        """(2, bins): the yields of a process, and their variances."""
        scales = [part.scale(theta) for part in parts]
        return np.sum(
            [np.array([[s], [s * s]]) * self.unscaled(p, theta) for s, p in zip(scales, parts, strict=True)],
            axis=0,
        )

    def mean(self, events: Events) -> Array:
        return np.mean([self.unscaled(events, theta)[0] for theta in self.points], axis=0)

    def noise(self, nominal: Events, varied: Events) -> Array:
        """(bins,) the variance of their difference. It is small if the same events stand in the same rows."""
        tables = []
        for events in nominal, varied:
            rows = np.flatnonzero(~events.trains)
            weights = np.mean(
                [events.weights(theta)[rows] for theta in self.points[: 8 if events.varies else 1]], axis=0
            )
            sums = np.bincount(rows % _GROUPS * self.count + self.bins(events), weights, _GROUPS * self.count)
            tables.append(sums.reshape(_GROUPS, -1) * len(events.trains) / len(rows))
        return _GROUPS * np.var(tables[1] - tables[0], axis=0, ddof=1)


def likelihood_of(experiment: Experiment, binnings: dict[str, Binning]) -> tuple[Likelihood, Array]:
    """And the (S, B) variances of its samples."""
    space, entries = (
        experiment.space,
        [(name, p) for name, channel in experiment.channels.items() for p in channel.processes],
    )
    fillers = {name: Filler(binning, space) for name, binning in binnings.items()}
    assembly = Assembly(
        [p.name for _, p in entries], {name: filler.count for name, filler in fillers.items()}
    )
    middle = space.at(np.full(len(space), 0.5))
    for (name, axis), centre in zip(space.axes.items(), middle, strict=True):
        assembly.parameters[name] = (
            axis.lower,
            axis.upper,
            1.0 if axis.lower <= 0 and 1 < axis.upper <= 100 else centre,
        )
        assembly.constraints |= (
            {name: (axis.value, axis.error, np.nan)} if isinstance(axis, Constrained) else {}
        )

    yields, variances = np.zeros((2, *assembly.nominal.shape))
    for s, (channel, process) in enumerate(entries):
        filler, span = fillers[channel], assembly.span(channel)
        each = np.array([filler.of(process.parts, theta) for theta in filler.points])
        scales = np.array([process.scale(space, theta) for theta in filler.points])
        yields[s, span], variances[s, span] = (
            np.abs(each[:, 0].T * scales).min(axis=1),
            each[:, 1].mean(axis=0),
        )
        assembly.variance[span] += scales**2 @ each[:, 1] / len(scales)
    expected = yields.sum(axis=0)
    if (assembly.variance < _NEGLIGIBLE * expected).all():
        assembly.variance[:] = 0
    for s, (channel, process) in enumerate(entries):
        _add(assembly, s, channel, process, fillers[channel], space, expected)
    likelihood = assembly.likelihood(space.names)
    _check_yields(likelihood, space)
    return likelihood, variances


def _add(
    assembly: Assembly, s: int, channel: str, process: Process, filler: Filler, space: Space, expected: Array
) -> None:
    span = assembly.span(channel)
    largest = max(abs(process.scale(space, end)) for end in (space.lower, space.upper))

    def histogram(theta: Array) -> Array:
        whole = np.zeros(len(expected))
        whole[span] = filler.of(process.parts, theta)[0]
        return whole

    first, *others = map(histogram, filler.points)
    if constant := all(np.array_equal(first, other) for other in others):
        assembly.nominal[s] = first
    elif curve := Curve.through(
        lambda theta: largest * histogram(theta), space, np.sqrt(expected + assembly.variance + 0.01)
    ):
        assembly.nominal[s, span] = 1
        assembly.curves.append((s, replace(curve, coefficients=curve.coefficients / largest)))
        _check_templates(process, filler, expected[span], largest)
    else:
        raise ValueError(
            f"The sample {process.name!r} changes too abruptly over {space} to be followed. Narrow the space."
        )
    if process.factor:
        assembly.add_factor(s, channel, [process.factor])
    for name, (up, down) in process.rates.items():
        assembly.add_rate(s, name, up, down)

    nominal = filler.mean(process.nominal)
    for name, ends in process.shapes.items():
        varied = [filler.mean(end) for end in ends]
        # The change of the total is a factor, which no value of the nuisance can make negative.
        rates = [each.sum() / nominal.sum() if nominal.sum() else 0 for each in varied]
        rates = rates if min(rates) > 0 else [1, 1]
        assembly.add_rate(s, name, *rates)
        changes = [each / rate - nominal for each, rate in zip(varied, rates, strict=True)]
        for i, end in enumerate(ends):
            if end.values is not process.nominal.values:
                changes[i] = _smoothed(
                    changes[i], nominal, filler.noise(process.nominal, end), filler.binning.centres
                )
        unit = (
            process.nominal.scale(filler.points[0])
            if constant
            else nominal / (nominal**2 + (1e-6 * nominal.max()) ** 2 + 1e-300)
        )
        assembly.add_shape(s, channel, name, *(change * unit for change in changes))


def _smoothed(change: Array, nominal: Array, variance: Array, centres: Array) -> Array:
    """Noise in a variation would let the data pin its nuisance down. So the relative change becomes the
    simplest polynomial, in the place of each bin, that is within that noise."""
    error = np.sqrt(variance + 0.3 * np.abs(nominal) * variance.sum() / np.abs(nominal).sum() + 1e-300)
    left, sizes, _ = np.linalg.svd(centres - centres.mean(axis=0), full_matrices=False)
    places = left[:, sizes >= 0.3 * sizes[0]][:, :3]
    places = np.column_stack(
        [np.ones(len(places)), 2 * places.argsort(axis=0).argsort(axis=0) / len(places) - 1]
    )
    for degree in range(1, 7):
        terms = combinations_with_replacement(range(places.shape[1]), degree)
        design = np.column_stack([places[:, term].prod(axis=1) for term in terms]) * nominal[:, None]
        if (freedom := len(change) - design.shape[1]) < 2:
            break
        fitted = design @ np.linalg.lstsq(design / error[:, None], change / error)[0]
        if (((change - fitted) / error) ** 2).sum() < chdtri(freedom, 0.2):
            return fitted
    return change


def _check_templates(process: Process, filler: Filler, expected: Array, scale: float) -> None:
    if not process.nodes or len(nodes := process.nodes[1]) < 4:
        return
    order, worst = min(len(nodes) - 1, 4), 0.0
    sums, variances = np.stack([filler.unscaled(part, filler.points[0]) for part in process.parts], axis=1)
    sums, variances = scale * sums, scale**2 * variances
    for i in range(len(nodes) - order):
        own = slice(i, i + order + 1)
        # The divided difference of these nodes, in units of their spacing.
        weights = (
            factorial(order)
            * np.linalg.inv(np.vander((nodes[own] - nodes[i]) / np.diff(nodes[own]).mean()))[0]
        )
        squares = (weights @ sums[own]) ** 2 - weights**2 @ variances[own]
        worst = max(
            worst,
            _SPLINE_ERROR**2
            * (squares / np.maximum(expected, np.abs(sums[own]).mean(axis=0)).clip(0.01)).sum(),
        )
    if worst > 1:
        raise ValueError(
            f"The templates of the sample {process.name!r} are too far apart: between them the prediction "
            "could be "
            f"wrong by {np.sqrt(worst):.1f}σ. Simulate more values."
        )


def _check_yields(likelihood: Likelihood, space: Space) -> None:
    theta = space.at((1.4 * spread(256, len(space)) - 0.2).clip(0, 1))
    yields = likelihood.yields(np.hstack([theta, np.tile(likelihood.start[len(space) :], (len(theta), 1))]))
    slack = 3 * np.sqrt(likelihood.variance) + 1e-3 * np.abs(yields).sum(axis=1) + 0.01
    i, b = np.unravel_index((yields.sum(axis=1) / slack).argmin(), slack.shape)
    if yields[i, :, b].sum() < -slack[i, b]:
        where = ", ".join(f"{name} = {value:.4g}" for name, value in zip(space.names, theta[i], strict=True))
        raise ValueError(
            f"The sample {likelihood.samples[yields[i, :, b].argmin()]!r} makes the expected yield negative "
            f"at {where}. "
            "Narrow the space to where it is positive."
        )
