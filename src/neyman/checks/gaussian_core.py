"""A Gaussian fitted to the core of a distribution, such as the estimates in a slice of the true value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import truncnorm

from neyman.checks.profiles import finite_rows, left_out_note, one_column
from neyman.data.glossary import explained
from neyman.data.inputs import check_lengths
from neyman.data.results import Estimate, Result
from neyman.numerics import Array
from neyman.numerics.samples import effective_size

_LEAST_ROWS = 20
_RESAMPLES = 200


@dataclass(frozen=True, eq=False, repr=False)
class GaussianFit(Result):
    """`mean` and `width` with their errors, fitted within `core` widths of the mean.

    `values` and `weights` are the slice's rows, worth `count` unweighted ones. `left_out` were not finite.
    """

    name: str
    mean: float
    mean_error: float
    width: float
    width_error: float
    core: float
    count: float
    values: Array
    weights: Array
    left_out: int

    def heading(self) -> str:
        return (
            f"Gaussian fit to {self.name}: mean {self.mean:.6g} ± {self.mean_error:.2g}, "
            f"width {self.width:.4g} ± {self.width_error:.2g}, "
            f"from {self.count:,.0f} effective rows{left_out_note(self.left_out)}"
        )

    def columns(self) -> dict[str, Any]:
        names = "mean", "mean_error", "width", "width_error", "count"
        return {name: [getattr(self, name)] for name in names}

    def __repr__(self) -> str:
        return self.heading()


@explained
def gaussian_fit(
    values: Any,
    *,
    along: Any = None,
    between: tuple[float, float] | None = None,
    core: float = 2.0,
    weights: Any = None,
) -> GaussianFit:
    """A `GaussianFit` to the core of `values`, by unbinned maximum likelihood, with errors from a bootstrap.

    Args:
        values: (n,) numbers, or an `Estimate` of one parameter.
        along: (n,) values, such as the true ones, that choose a slice of the rows.
        between: the (lower, upper) ends of that slice, which are included.
        core: how many widths the fit reaches from its own mean, so that tails do not inflate the width.
            It is at least 1.5, and ``math.inf`` uses every row.
    """
    if (along is None) != (between is None):
        raise ValueError("A slice needs both along= and between=, as in along=theta, between=(695, 705).")
    if not core >= 1.5:
        raise ValueError(f"A core of {core} widths is too flat to fix a width. Give 1.5 or more.")
    if isinstance(values, Estimate):
        values = dict(zip(values.names, values.value.T, strict=True))
    name, values = one_column(values, "values")
    position = values if along is None else one_column(along, "along").values
    check_lengths(values=values, along=position)
    (values, position, weights), left_out = finite_rows(values, position, weights=weights)
    lower, upper = (-np.inf, np.inf) if between is None else between
    rows = np.flatnonzero((position >= lower) & (position <= upper))
    rows = rows[np.argsort(values[rows])]
    values, weights = values[rows], weights[rows]
    if (count := effective_size(weights) if len(rows) else 0) < _LEAST_ROWS - 1e-6:
        raise ValueError(
            f"A Gaussian fit needs {_LEAST_ROWS} rows, and has {count:.0f}. Give more, or widen the slice."
        )

    rng, shrinkage = np.random.default_rng(0), float(truncnorm(-core, core).std())
    mean, width = _fit(values, weights, core, shrinkage)
    if width == 0:
        raise ValueError(f"Most rows of {name} hold one value, which no Gaussian fits. Use resolution.")
    resampled = (weights * rng.exponential(size=len(rows)) for _ in range(_RESAMPLES))
    errors = np.std([_fit(values, drawn, core, shrinkage) for drawn in resampled], axis=0).tolist()
    return GaussianFit(name, mean, errors[0], width, errors[1], core, count, values, weights, left_out)


def _fit(values: Array, weights: Array, core: float, shrinkage: float) -> tuple[float, float]:
    """For sorted values. A Gaussian cut at ±`core` widths keeps its mean, and `shrinkage` of its width."""
    total = np.cumsum(weights)
    low, mean, high = values[np.searchsorted(total, total[-1] * np.array([0.1587, 0.5, 0.8413]))]
    width, window = (high - low) / 2, None
    for _ in range(100):
        if not width:
            break
        rows = slice(*np.searchsorted(values, [mean - core * width, mean + core * width]))
        if rows == window:
            break
        window, mean = rows, np.average(values[rows], weights=weights[rows])
        width = np.sqrt(np.average((values[rows] - mean) ** 2, weights=weights[rows])) / shrinkage
    return float(mean), float(width)
