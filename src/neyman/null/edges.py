"""What the bounds of the space do to a likelihood ratio.

Maximised inside the space, it piles up at zero within a few σ of a bound. That layer can be too thin to
learn from pairs, so its effect on a Gaussian measurement is removed analytically, and the rest is learned.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from neyman.data.axes import Periodic
from neyman.data.space import Space
from neyman.null.calibration import Calibration
from neyman.numerics import Array
from neyman.numerics.optimise import derivatives, search
from neyman.numerics.samples import along_curve, at_most
from neyman.numerics.smoothing import Basis, Smoother
from neyman.statistics import Statistic

_NEAREST = 300  # pairs that measure the resolution at a bound
_FAR = 9.0  # σ; beyond this a bound has no effect that a belt can resolve


@dataclass(frozen=True, eq=False)
class Edges:
    space: Space
    unit: float  # of the statistic, in which it is about χ²
    resolution: Array  # (2, d): σ at the lower and upper bound of each parameter
    piles_up: bool
    trend: tuple[Basis, Array] | None  # the logarithm of σ's dependence on the known conditions

    @classmethod
    def of(cls, statistic: Statistic, pairs: Calibration) -> Edges:
        space, theta = pairs.space.select(range(pairs.interest)), pairs.theta[:, : pairs.interest]
        summary, conditions = pairs.summary, pairs.conditions
        count, d = min(_NEAREST, len(theta) // 3), len(space)
        order = np.argsort(theta, axis=0).T
        rows = np.stack([order[:, :count], order[:, -count:]]).ravel()
        some = at_most(2_000, len(theta))
        values = np.nan_to_num(statistic.paired(theta[some], summary[some]))
        least, low, high = np.quantile(values, [0.01, 0.15, 0.9], method="lower")
        unit = (high - min(least, 0)) / chdtri(d, 0.1)
        unit = 1.0 if 0.6 < unit < 1.6 or not unit > 0 else float(unit)

        against = statistic.against(summary[rows])
        # The mean curvature across about one σ. The step grows towards that: from above, it would land in
        # a heavy tail, which curves the other way.
        step = np.broadcast_to(space.width / 2_000, (2 * d, d))
        for _ in range(6):
            steps = np.repeat(step, count, axis=0)
            centre = theta[rows].clip(space.lower + steps, space.upper - steps)
            each = derivatives(against, np.arange(len(rows)), centre, steps)[1].reshape(2 * d, count, d, d)
            bend = (each / (2 * unit)).clip(-50, 50).mean(axis=1)
            along = np.diagonal(bend, axis1=1, axis2=2).clip(0.01)
            sizes, axes = np.linalg.eigh(bend)
            sigma = step * np.sqrt((axes**2 / sizes.clip(1e-4)[:, None]).sum(axis=2))
            sigma = np.minimum(sigma, 4 * step / np.sqrt(along))  # a curved ridge can average to no curvature
            step = np.minimum(0.7 * step / np.sqrt(along), space.width / 4)
        resolution = np.minimum(np.diagonal(sigma.reshape(2, d, d), axis1=1, axis2=2), 3 * space.width)

        piles_up = statistic.piles_up
        if piles_up is None:
            best, minima = search(against, len(rows), space.lower, space.upper)
            held = minima[((best == space.lower) | (best == space.upper)).any(axis=1)]
            piles_up = bool(len(held) > 4 and low > 0 and np.quantile(np.abs(held), 0.9) < 0.01 * high)
        trend = None
        if piles_up and conditions.shape[1]:
            steps = np.broadcast_to(step.mean(axis=0), theta[some].shape)
            centre = theta[some].clip(space.lower + steps, space.upper - steps)
            bends = derivatives(statistic.against(summary[some]), np.arange(len(centre)), centre, steps)[1]
            trend = _trend(conditions[some], np.trace(bends, axis1=1, axis2=2), conditions[rows])
        return cls(space, unit, resolution, piles_up, trend)

    def distances(self, points: Array) -> Array:
        """(..., 2, d) distances to the bounds, in σ. `points` start with θ, and may end with conditions."""
        theta, resolution = points[..., : len(self.space)], self.resolution
        if self.trend and points.shape[-1] > len(self.space):
            basis, coefficients = self.trend
            resolution = (
                resolution * np.exp(basis.predict(points[:, -len(basis.axes) :], coefficients))[:, None, None]
            )
        room = np.stack([theta - self.space.lower, self.space.upper - theta], axis=-2) / resolution
        return np.where(self.space.are(Periodic), 10 * _FAR, room)

    def inset(self, theta: Array) -> Array:
        """θ kept just off the bounds, on which all the best fits that are held there would tie."""
        margin = np.minimum((0.002 if self.trend else 0.02) * self.resolution, 0.01 * self.space.width)
        return theta.clip(self.space.lower + margin[0], self.space.upper - margin[1])

    def signed_root(self, value: Array, rising: Array, distances: Array) -> Array:
        """For one parameter: positive where θ is above the best fit, and with the bounds' hold released."""
        room = distances[..., 0]
        root = release(np.sqrt(value.clip(0) / self.unit), np.where(rising, room[..., 0], room[..., 1]))
        return np.where(rising, root, -root)

    def unfold(self, root: Array, distances: Array, noise: Array | None = None) -> Array:
        """The root of a likelihood ratio, as the χ₁ variable that is equally rare for a Gaussian.

        `noise`, uniform on (0, 1), spreads the pile at zero over the values that it stands for.
        """
        d, capped = distances.shape[2], root.clip(1e-9, _FAR)
        share = (capped * min(1, np.sqrt(1.3 / d)))[:, None, None]
        chances = np.zeros((d + 1, len(root)))  # of each number of directions that no bound holds
        chances[0] = 1
        for free in (ndtr(-release(share, distances)) / ndtr(-share)).mean(axis=1).T:
            chances = chances * (1 - free) + np.roll(chances, 1, axis=0) * free
        tail = (chances[1:] * _chi_square_tails(d, capped)).sum(axis=0)
        pile = 1 if noise is None else tail + noise * (1 - tail)
        return -ndtri(np.where(root > 1e-9, tail, pile).clip(1e-300, 1) / 2) + (root - _FAR).clip(0)


def _trend(conditions: Array, bends: Array, at_bounds: Array) -> tuple[Basis, Array]:
    smoother = Smoother(Basis.around(conditions, coarse=True), conditions)
    logs = np.log(bends.clip(1e-4 * np.abs(bends).mean()))
    noise = np.var(np.diff(logs[along_curve(conditions)])) / 2 + 1e-4
    coefficients = -smoother.fit(logs, np.full(len(logs), 1 / noise)).coefficients / 2
    coefficients[0] += np.log(np.exp(-2 * smoother.basis.predict(at_bounds, coefficients)).mean()) / 2
    return smoother.basis.pruned(coefficients)


def release(root: Array, distance: Array) -> Array:
    """How many σ away a Gaussian's best fit would be, were it not held at a bound `distance` σ away."""
    distance = distance.clip(1e-9)
    return np.where(root > distance, (root * root + distance * distance) / (2 * distance), root)


def _chi_square_tails(d: int, root: Array) -> Array:
    """P(χ²ₖ > root²) for k = 1 to d, by the recurrence in k."""
    half = root * root / 2
    tails = [2 * ndtr(-root), np.exp(-half)]
    steps = [tails[1] * root * np.sqrt(2 / np.pi), tails[1] * half]
    for k in range(1, d - 1):
        tails.append(tails[k - 1] + steps[k - 1])
        steps.append(steps[k - 1] * half / (k / 2 + 1))
    return np.stack(tails[:d])
