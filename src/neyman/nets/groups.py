"""Choosing the rows whose θ are contrasted with each other.

Any choice that looks at θ alone leaves the contrastive optimum at the true likelihood. So a group can be
spread evenly over θ, which lowers the noise, or drawn from neighbours, which resolves a sharp likelihood.
Weights enter here and nowhere else: a row is drawn in proportion to its weight.
"""

import numpy as np

from neyman.numerics import Array
from neyman.numerics.samples import along_curve

_MOST_ROWS = 1 << 17  # in one pass; more pairs are subsampled afresh each time


class Groups:
    def __init__(self, theta: Array, weights: Array, size: int, rng: np.random.Generator) -> None:
        self.order = along_curve(theta)
        self.cumulative = None if np.ptp(weights) == 0 else np.cumsum(weights[self.order]) / weights.sum()
        self.size, self.rng = size, rng

    def draw(self, share: float | None) -> Array:
        """One pass over the rows as (groups, size), each group spanning `share` of them. None: at random."""
        n, size, rng = len(self.order), self.size, self.rng
        count = -(-min(n, _MOST_ROWS) // size)
        windows = 1 if share is None else int(np.clip(round(1 / share), 1, count))
        depth = -(-count // windows)
        total = windows * size * depth
        positions = (np.arange(total) + rng.random(total if total < n - size * windows else 1)) / total
        if self.cumulative is None:
            rows = self.order[(positions * n).astype(int)]
        else:
            rows = self.order[np.searchsorted(self.cumulative, positions).clip(max=n - 1)]
        if share is None:
            return rng.permutation(rows).reshape(-1, size)
        strata = np.roll(rows, rng.integers(total)).reshape(windows, size, depth)
        return rng.permuted(strata, axis=2).transpose(0, 2, 1).reshape(-1, size)

    def mix(self, shares: list[float | None], least: int) -> Array:
        """At least `least` groups in random order, from as many passes at each of `shares`."""
        passes: list[Array] = []
        while sum(map(len, passes)) < least:
            passes += [self.draw(share) for share in shares]
        groups = np.concatenate(passes)
        return groups[self.rng.permutation(len(groups))]
