"""The distribution that the training θ came from, as far as the pairs show it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.numerics.samples import along_curve
from neyman.numerics.threads import over_rows

_DRAWS = 1 << 14


@dataclass(frozen=True, eq=False)
class Prior:
    """Training θ, ordered so that the first 2ᵏ of them are an even sample for any k."""

    draws: Array

    @classmethod
    def of(cls, theta: Array, weights: Array) -> Prior:
        bits = int(np.log2(min(len(theta), _DRAWS)))
        order = along_curve(theta)
        positions = (np.arange(1 << bits) + 0.5) / (1 << bits) * weights.sum()
        evenly = order[np.searchsorted(np.maximum.accumulate(np.cumsum(weights[order])), positions)]
        # Bit reversal halves the gaps at each doubling; the mask starts in the middle of each gap.
        index = np.arange(1 << bits)
        reversed_bits = sum((index >> bit & 1) << (bits - 1 - bit) for bit in range(bits))
        return cls(theta[evenly[reversed_bits ^ (0x5555 >> (15 - bits))]])

    def log_mean(self, f: Batched, n: int) -> tuple[Array, Array]:
        """log E[exp f] for `n` problems, and the draws that each took: more where few of them matter."""
        d = self.draws.shape[1]
        result, used, pending = np.empty(n), np.empty(n), np.arange(n)
        count = 128 if d == 1 else 512
        while len(pending):
            count = min(count, len(self.draws))

            def sums(rows: Array, pending: Array = pending, count: int = count) -> Array:
                values = f(pending[rows], self.draws[None, :count])
                top = values.max(axis=1)
                weights = np.exp(values - top[:, None])
                return np.column_stack([top + np.log(weights.mean(axis=1)), weights.sum(axis=1)])

            result[pending], weight = over_rows(sums, len(pending), count).T
            used[pending] = count
            pending = pending[(weight < (6 if d == 1 else 20)) & (count < len(self.draws))]
            count *= 4
        return result, used

    def log_density(self, theta: Array) -> Array:
        """A smooth estimate: interpolated marginals, joined by a Gaussian copula."""
        n, d = self.draws.shape
        levels = (1 - np.cos(np.linspace(0, np.pi, int(np.clip(n ** (1 / 3), 4, 24)) + 1))) / 2
        total, scores, sample = np.zeros(theta.shape[:-1]), [], []
        for draws, values in zip(self.draws.T, np.moveaxis(theta, -1, 0), strict=True):
            knots, first = np.unique(np.quantile(draws, levels), return_index=True)
            cumulative = np.append(levels[first[:-1]], 1.0)
            middles = (knots[1:] + knots[:-1]) / 2
            total += np.interp(values, middles, np.log(np.diff(cumulative) / np.diff(knots)))
            scores.append(ndtri(np.interp(values, knots, cumulative).clip(1 / n, 1 - 1 / n)))
            sample.append(ndtri(np.interp(draws, knots, cumulative).clip(1 / n, 1 - 1 / n)))
        correlation = np.corrcoef(sample).reshape(d, d)
        correlation = np.where(np.abs(correlation) > 4 / np.sqrt(n), correlation, 0) + 1e-9 * np.eye(d)
        z = np.stack(scores, axis=-1)
        quadratic = ((z @ (np.linalg.inv(correlation) - np.eye(d))) * z).sum(axis=-1)
        return total - (quadratic + np.linalg.slogdet(correlation)[1]) / 2
