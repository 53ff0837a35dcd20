"""Estimates against the truth: response, resolution and pulls."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neyman.checks import profiles
from neyman.checks.profiles import Column, Profile, axis_column, mean, named_theta, one_column, profile, width
from neyman.data import find_columns
from neyman.data.glossary import explained
from neyman.data.inputs import as_theta, check_lengths
from neyman.data.results import Estimate, Result
from neyman.numerics import Array


@dataclass(frozen=True, eq=False, repr=False)
class Pulls(Result):
    """The pulls of the usable rows, as `values`, and their `mean` and `width` in bins: ideally 0 and 1."""

    name: str
    values: Array
    weights: Array
    mean: Profile
    width: Profile

    def heading(self) -> str:
        centre, spread = ("{:.3f} ± {:.3f}".format(*f(self.values, self.weights)) for f in (mean, width))
        note = profiles.left_out_note(self.mean.left_out)
        return f"Pulls of {self.name}: mean {centre}, width {spread}. In bins of {self.mean.along}{note}"

    def columns(self) -> dict[str, Any]:
        columns = self.mean.columns()
        del columns["value"], columns["error"]
        for key, part in ("mean", self.mean), ("width", self.width):
            columns |= {key: part.value, f"{key}_error": part.error}
        return columns


@explained
def response(
    theta: Any,
    estimate: Any,
    *,
    relative: bool = False,
    parameter: str | None = None,
    along: Any = None,
    bins: Any = 10,
    weights: Any = None,
) -> Profile:
    """The mean of estimate - true in bins, as a `Profile` in the units of θ.

    Args:
        relative: take the mean of estimate / true instead. For jets, that is the energy scale.
    """
    matched = _match(theta, estimate, parameter, along)
    quantity = f"Mean of estimated {'/' if relative else '-'} true {matched.name}"
    return profile(quantity, mean, matched.offsets(relative), matched.along, bins, weights, float(relative))


@explained
def resolution(
    theta: Any,
    estimate: Any,
    *,
    relative: bool = False,
    parameter: str | None = None,
    along: Any = None,
    bins: Any = 10,
    weights: Any = None,
) -> Profile:
    """The standard deviation of estimate - true in bins, as a `Profile` in the units of θ.

    Args:
        relative: take that of estimate / true over its mean, so that shrinking every estimate gains nothing.
    """
    matched = _match(theta, estimate, parameter, along)
    quantity = f"{'Relative resolution' if relative else 'Resolution'} of {matched.name}"
    measure = _relative_width if relative else width
    return profile(quantity, measure, matched.offsets(relative), matched.along, bins, weights)


@explained
def pulls(
    theta: Any,
    estimate: Any,
    error: Any = None,
    *,
    parameter: str | None = None,
    along: Any = None,
    bins: Any = 10,
    weights: Any = None,
) -> Pulls:
    """`Pulls`, (estimate - true) / error, which show whether the stated errors describe the scatter.

    Args:
        error: (n,) positive errors, in the units of θ. By default they are those of the `Estimate`.
    """
    matched = _match(theta, estimate, parameter, along)
    error = matched.error if error is None else one_column(error, "error").values
    if error is None:
        raise ValueError("Pulls need errors. Give an Estimate, or pass error=.")
    check_lengths(estimate=matched.value, error=error)
    if (error <= 0).any():
        raise ValueError(f"Errors must be positive, and {(error <= 0).sum():,} are not. Drop those rows.")
    values = (matched.value - matched.true) / np.where(np.isinf(error), np.nan, error)
    means = profile(f"Mean pull of {matched.name}", mean, values, matched.along, bins, weights, 0.0)
    widths = profile(f"Pull width of {matched.name}", width, values, matched.along, bins, weights, 1.0)
    (values, _, weights), _ = profiles.finite_rows(values, matched.along.values, weights=weights)
    return Pulls(matched.name, values, weights, means, widths)


class _Matched(NamedTuple):
    name: str
    true: Array
    value: Array
    error: Array | None
    along: Column

    def offsets(self, relative: bool) -> Array:
        if relative and (self.true <= 0).any() and (self.true >= 0).any():
            raise ValueError(
                f"The true {self.name} reaches zero, where a ratio means nothing. Use relative=False."
            )
        return self.value / self.true if relative else self.value - self.true


def _match(theta: Any, estimate: Any, parameter: str | None, along: Any) -> _Matched:
    """One parameter's true and estimated values."""
    if isinstance(estimate, Estimate):
        theta, names = named_theta(theta, estimate.names)
        estimate = estimate.of(names)
        estimated, values, errors = estimate.names, estimate.value, estimate.error
    else:
        theta, names = as_theta(theta)
        estimated = (parameter,) if parameter and as_theta(estimate)[0].shape[1] == 1 else names
        values = as_theta(estimate, estimated if len(estimated) > 1 else None)[0]
        errors = None
    check_lengths(theta=theta, estimate=values)
    if values.shape[1] != len(estimated):
        raise ValueError(f"The estimate has {values.shape[1]} columns and theta has one. Give the same.")
    if parameter is None and len(estimated) > 1:
        raise ValueError(f"There are several parameters. Choose one of {estimated} with parameter=.")
    name = parameter or estimated[0]
    (i,), (j,) = find_columns(name, names, "theta"), find_columns(name, estimated, "the estimate")
    error = None if errors is None else errors[:, j]
    return _Matched(names[i], theta[:, i], values[:, j], error, axis_column(along, theta, names, i))


def _relative_width(values: Array, weights: Array) -> tuple[float, float]:
    ratio = values / np.average(values, weights=weights)
    spread = width(ratio, weights)[0]
    if not spread:
        return 0.0, 0.0
    # Each row moves both the width and the mean that divides it.
    return spread, mean((ratio - 1) ** 2 / (2 * spread) - spread * ratio, weights)[1]
