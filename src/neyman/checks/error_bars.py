"""Error bars that hold the truth 68% of the time, from a model's own and its pulls on held-out pairs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, erf

from neyman.data.results import Estimate
from neyman.numerics import Array
from neyman.numerics.samples import effective_size, equal_bins

ONE_SIGMA = float(erf(0.5**0.5))
_IN_A_BIN, _MOST_BINS = 400, 10
_LEAST = 50  # pulls that can set a factor


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """The factor on the errors of one parameter."""

    places: Array  # values of the parameter
    factors: Array  # at those
    ambiguous: float | None  # for an estimate that has a rival, whose pulls are of another kind

    @classmethod
    def of(cls, truth: Array, value: Array, error: Array, ambiguous: Array, weights: Array) -> ErrorBars:
        """From (n,) arrays."""
        sound = np.isfinite(value) & np.isfinite(error) & (error > 0)
        pulls = np.abs(value - truth) / np.where(sound, error, 1)
        apart = (
            sound & ambiguous & ((sound & ambiguous).sum() >= _LEAST) & ((sound & ~ambiguous).sum() >= _LEAST)
        )
        rival = _factor(pulls[apart], weights[apart]) if apart.any() else None
        # An estimate that is held at a bound errs less than its error says, which is no reason to shrink
        # that.
        room = np.minimum(truth - value[sound].min(initial=np.inf), value[sound].max(initial=-np.inf) - truth)
        clear = sound & ~apart & (room > error)
        kept = clear if clear.sum() > (sound & ~apart).sum() / 4 else sound & ~apart
        truth, value, pulls, weights = (part[kept] for part in (truth, value, pulls, weights))
        if not len(truth):
            return cls(np.zeros(1), np.ones(1), None)
        index = equal_bins(truth, int(np.clip(len(truth) // _IN_A_BIN, 1, _MOST_BINS)))[1]
        bins = [np.flatnonzero(index == i) for i in np.unique(index)]
        places, overall = np.array([np.median(truth[rows]) for rows in bins]), _factor(pulls, weights)
        held = np.array([np.average(pulls[rows] <= overall, weights=weights[rows]) for rows in bins])
        misfit = (held - ONE_SIGMA) ** 2 @ [effective_size(weights[rows]) for rows in bins]
        own = np.average(pulls <= 1, weights=weights)
        if abs(own - ONE_SIGMA) < 2 * np.sqrt(ONE_SIGMA * (1 - ONE_SIGMA) / effective_size(weights)):
            overall = 1.0  # a factor would only add its noise
        factors = np.full(len(bins), overall)
        if len(bins) > 1 and chdtrc(len(bins) - 1, misfit / ONE_SIGMA / (1 - ONE_SIGMA)) < 0.01:
            for _ in range(2):  # the factor is read at the estimate, but must be right at each true value
                left = pulls / np.interp(value, places, factors)
                changes = np.log([_factor(left[rows], weights[rows]) for rows in bins])
                factors *= np.exp(np.convolve(np.pad(changes, 1, "edge"), [0.2, 0.6, 0.2], "valid"))
        return cls(places, factors, rival)

    def at(self, value: Array, ambiguous: Array) -> Array:
        usual = np.interp(np.nan_to_num(value), self.places, self.factors)
        return np.where(ambiguous, self.ambiguous, usual) if self.ambiguous else usual


def stretched(estimate: Estimate, bars: list[ErrorBars]) -> Estimate:
    """With each parameter's errors times its factor. The correlations stay."""
    stretch = np.column_stack(
        [one.at(v, estimate.ambiguous) for one, v in zip(bars, estimate.value.T, strict=True)]
    )
    return replace(
        estimate, covariance=estimate.covariance * stretch[:, None] * stretch[..., None], stretch=stretch
    )


def _factor(pulls: Array, weights: Array) -> float:
    """A whole-valued estimate is often exactly right, and its error should not vanish for that."""
    order = np.argsort(pulls)
    below = np.maximum.accumulate(np.cumsum(weights[order]))
    return float(pulls[order][np.searchsorted(below[:-1], ONE_SIGMA * weights.sum())]) * (1 + 1e-9) or 1.0
