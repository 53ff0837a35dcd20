"""What the bounds of the space do to a likelihood ratio.

Maximised inside the space, it piles up at zero within a few σ of a bound. That layer can be too thin to
learn from pairs, so its effect on a Gaussian measurement is removed analytically, and the rest is learned.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from neyman.data import Array
from neyman.optimise import search
from neyman.space import Space
from neyman.statistics import Statistic

_NEAREST = 400  # pairs that measure the resolution at a bound
_FAR = 9.0  # σ; beyond this a bound has no effect that a belt can resolve


@dataclass(frozen=True, eq=False)
class Edges:
    space: Space
    resolution: Array  # (2, d): σ at the lower and upper bound of each parameter
    piles_up: bool

    @classmethod
    def of(cls, statistic: Statistic, space: Space, theta: Array, summary: Array) -> Edges:
        count, d = min(_NEAREST, len(theta) // 3), len(space)
        order = np.argsort(theta, axis=0).T
        rows = np.stack([order[:, :count], order[:, -count:]])
        best, least = search(statistic.against(summary[rows.ravel()]), rows.size, space.lower, space.upper)
        own = np.arange(d), slice(None), np.arange(d)
        best = best.reshape(2, d, count, d)
        resolution = np.empty((2, d))
        for side, inward in enumerate((1, -1)):
            # Errors away from a bound are not cut by it. The small ones also ignore a second branch.
            for j, errors in enumerate(inward * (best[side][own] - theta[rows[side]][own])):
                errors = errors[errors > 0]
                resolution[side, j] = np.quantile(errors, 0.4) / 0.524 if len(errors) else space.width[j]
        on_bound = ((best == space.lower) | (best == space.upper)).any(axis=-1).ravel()
        typical = np.quantile(statistic.paired(theta[:2_000], summary[:2_000]), [0.15, 0.9], method="lower")
        vanishes = (
            np.quantile(np.abs(least[on_bound]), 0.9) < 0.01 * typical[1] if on_bound.sum() > 4 else False
        )
        return cls(space, resolution, statistic.piles_up or bool(vanishes and typical[0] > 0))

    def distances(self, theta: Array) -> Array:
        """(n, 2, d) distances to the bounds, in σ."""
        return np.stack([theta - self.space.lower, self.space.upper - theta], axis=1) / self.resolution

    def unfold(self, root: Array, distances: Array, noise: Array | None = None) -> Array:
        """The root of a likelihood ratio, as the χ₁ variable that is equally rare for a Gaussian.

        `noise`, uniform on (0, 1), spreads the pile at zero over the values that it stands for.
        """
        d, capped = distances.shape[2], root.clip(1e-9, _FAR)
        share = (capped * min(1, np.sqrt(1.3 / d)))[:, None, None]
        reach = np.minimum(distances.clip(1e-12), share)
        free = (ndtr(-(share**2 + reach**2) / (2 * reach)) / ndtr(-share)).mean(axis=1)
        if d == 1:
            tail = free[:, 0] * 2 * ndtr(-capped)
        else:
            chances = np.zeros((d + 1, len(root)))  # of each number of free directions
            chances[0] = 1
            for share_free in free.T:
                chances = chances * (1 - share_free) + np.roll(chances, 1, axis=0) * share_free
            tail = (chances[1:] * _chi_square_tails(d, capped)).sum(axis=0)
        pile = 1 if noise is None else tail + noise * (1 - tail)
        return -ndtri(np.where(root > 1e-9, tail, pile).clip(1e-300, 1) / 2) + (root - _FAR).clip(0)


def _chi_square_tails(d: int, root: Array) -> Array:
    """P(χ²ₖ > root²) for k = 1 to d, by the recurrence in k."""
    half = root * root / 2
    tails = [2 * ndtr(-root), np.exp(-half)]
    steps = [tails[1] * root * np.sqrt(2 / np.pi), tails[1] * half]
    for k in range(1, d - 1):
        tails.append(tails[k - 1] + steps[k - 1])
        steps.append(steps[k - 1] * half / (k / 2 + 1))
    return np.stack(tails[:d])
