"""What valid regions cost: how often they exclude a wrong value, and how large they are."""

from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.checks.profiles import Column, Profile, axis_column, mean, named_theta, profile
from neyman.data.glossary import explained
from neyman.data.inputs import as_theta, check_lengths, check_level
from neyman.null.protocol import accepted
from neyman.numerics import Array
from neyman.numerics.samples import effective_size


@explained
def power(
    belt: Any,
    theta0: Any,
    theta: Any,
    x: Any,
    level: float = 0.9,
    *,
    along: Any = None,
    bins: Any = 10,
    weights: Any = None,
    given: Any = None,
) -> Profile:
    """The chance that the test rejects `theta0`, as a `Profile`. Where θ = `theta0` it is 1 - level.

    Give pairs that the belt has not seen. By default the bins are in the first parameter of interest.

    Args:
        theta0: the one value under test: a number, or one row of the parameters of interest.
    """
    belt = belt_of(belt)
    belt.null.check(check_level(level))
    point = as_theta(theta0, belt.space.names)[0]
    if len(point) != 1:
        raise ValueError(
            f"theta0 is the one value under test, and {len(point):,} were given. It comes first."
        )
    axis, pvalue = _axis(belt, theta, along), belt.pvalue(point, x, given=given)
    check_lengths(theta=axis.values, x=pvalue)
    rejected = np.where(np.isnan(pvalue), np.nan, ~accepted(pvalue, level))
    tested = ", ".join(map("{} = {:.6g}".format, belt.space.names, point[0], strict=True))
    quantity = f"Power to reject {tested} at {100 * level:.6g}%"
    return profile(quantity, _share, rejected, axis, bins, weights, 1 - level)


@explained
def expected_size(
    belt: Any,
    theta: Any,
    x: Any,
    level: float = 0.9,
    *,
    along: Any = None,
    bins: Any = 10,
    weights: Any = None,
    given: Any = None,
) -> Profile:
    """The mean length, area or volume of the regions in the units of θ, as a `Profile`. An empty one is 0.

    Give pairs that the belt has not seen. By default the bins are in the first parameter of interest.
    """
    belt = belt_of(belt)
    axis, size = _axis(belt, theta, along), belt.region(x, level, given=given).size
    check_lengths(theta=axis.values, x=size)
    return size_profile(size, len(belt.space), level, axis, bins, weights)


def size_profile(size: Array, d: int, level: float, along: Column, bins: Any, weights: Any) -> Profile:
    kind = {1: "length", 2: "area"}.get(d, "volume")
    return profile(f"Mean {kind} at {100 * level:.4g}%", mean, size, along, bins, weights)


def belt_of(source: Any) -> Belt:
    belt = getattr(source, "belt", source)
    if not isinstance(belt, Belt):
        raise ValueError(f"Give a belt or an analysis, from calibrate or fit; got a {type(source).__name__}.")
    return belt


def _axis(belt: Belt, theta: Any, along: Any) -> Column:
    theta, names = named_theta(theta, belt.space.names, belt.pairs.original if belt.pairs else ())
    first = belt.space.names[0]
    return axis_column(along, theta, names, names.index(first) if first in names else 0)


def _share(values: Array, weights: Array) -> tuple[float, float]:
    """A bin where every row agrees has no scatter, but its share is still not known exactly."""
    share, error = mean(values, weights)
    return share, max(error, 1 / (effective_size(weights) + 1))
