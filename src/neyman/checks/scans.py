"""One observation, seen across θ: its likelihood and its p-value."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtr

from neyman.belt.inversion import invert
from neyman.belt.regions import Regions
from neyman.checks.power import belt_of
from neyman.data import Blocks
from neyman.data.glossary import explained
from neyman.data.input_check import read_x
from neyman.data.inputs import as_theta
from neyman.data.observations import Observations
from neyman.data.results import Estimate, Result, flag_text
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.experiments.model import BinnedModel
from neyman.numerics import Array
from neyman.statistics import Statistic, likelihood_ratio

_NODES = {1: 385, 2: 97}


@explained
@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodScan(Result):
    """The `contour` within which T(x, θ) is less than ½ below its maximum, beside the Gaussian `estimate`.

    `lower` and `upper` (d,) enclose the contour, and equal value ± error where the likelihood is Gaussian.
    Neither is calibrated; regions are.
    """

    estimate: Estimate
    contour: Regions
    lower: Array
    upper: Array

    @property
    def space(self) -> Space:
        """Where it was scanned."""
        return self.contour.space

    def at(self, theta: Any) -> Array:
        """(n,) the log-likelihood T(x, θ) at each θ, less its maximum in the space."""
        return -(self.contour.accepts(0, as_theta(theta, self.contour.space.names)[0]) + 1) / 2

    def heading(self) -> str:
        return f"Likelihood scan in {self.contour.space}: the Gaussian error, and the T - 1/2 contour"

    def columns(self) -> dict[str, Any]:
        return {
            "parameter": self.contour.space.names,
            "value": self.estimate.value[0],
            "error": self.estimate.error[0],
            "lower": self.lower,
            "upper": self.upper,
            "pieces": self.contour.pieces[0],
            "flags": flag_text(ambiguous=self.estimate.ambiguous, **self.contour.flags)[0],
        }


@dataclass(frozen=True, eq=False, repr=False)
class PValueCurve(Result):
    """The (m,) `pvalue` at each `theta`. The region at any level is where it exceeds 1 - level."""

    name: str
    theta: Array
    pvalue: Array
    space: Space

    def heading(self) -> str:
        return f"p-values of {self.name} for one observation"

    def columns(self) -> dict[str, Any]:
        return {self.name: self.theta, "pvalue": self.pvalue}


@explained
def likelihood_scan(
    model: Any, x: Any, *, space: Space | None = None, given: Any = None, auxiliary: Any = None
) -> LikelihoodScan:
    """A `LikelihoodScan` of one observation, over one or two parameters.

    Args:
        model: a fitted model that gives a likelihood ratio, or an `Analysis` that has one. That of an
            experiment is profiled over all its other parameters.
        x: one observation, such as ``x[i : i + 1]``.
        space: where to scan. By default it is the analysis's space, or the range of the training θ.
    """
    if isinstance(getattr(model, "model", None), BinnedModel):  # every other parameter is profiled
        space, x = space or model.belt.space, model.belt.read(x, given, auxiliary)
        statistic = model.belt.statistic.of_interest(space.names)
        return _scan(statistic, _only_row(model.belt.schema, x), model.model.estimate(x), space)
    if hasattr(model, "belt"):
        model, space = model.model, space or (model.belt.space if model.belt.space == model.space else None)
    trained = likelihood_ratio(model).training
    assert trained is not None
    space = space or trained.space
    if set(space.names) == set(trained.space.names):
        space = space.select(space.index(trained.space.names))
    if len(space) != len(trained.space) or len(space) not in _NODES:
        raise ValueError(
            f"A scan needs a model of one or two parameters, and their space. It has {trained.space.names}, "
            f"and the space has {space.names}. Use regions and their projections for more."
        )
    statistic, x = likelihood_ratio(model, space), read_x(x, given, trained.schema, auxiliary)
    return _scan(statistic, _only_row(trained.schema, x), model.estimate(x), space)


def _scan(statistic: Statistic, row: Blocks, estimate: Estimate, space: Space) -> LikelihoodScan:
    if len(space) not in _NODES:
        raise ValueError(f"A scan is over one or two parameters. Choose them from {space} with space=.")
    twice_the_drop = statistic.against(statistic.summarise(row))

    def excess(rows: Array, points: Array) -> Array:
        return twice_the_drop(rows, points) - 1

    estimate = estimate.of(space.names)
    pieces = invert(excess, 1, space, space.grid(_NODES[len(space)]))
    level, flags = float(chdtr(len(space), 1)), (estimate.unusual, estimate.unusable)
    contour = Regions(space, level, pieces, *flags, lambda row, at: excess(np.array([row]), at[None])[0])
    return LikelihoodScan(estimate, contour, contour.lower[0], contour.upper[0])


@explained
def pvalue_curve(
    belt: Any, x: Any, theta: Any = None, *, given: Any = None, auxiliary: Any = None
) -> PValueCurve:
    """A `PValueCurve`: one observation's p-value against the one parameter of interest.

    Args:
        x: one observation, such as ``x[i : i + 1]``.
        theta: the (m,) values to test. By default they are 201 in and around the 90% region.
    """
    belt = belt_of(belt)
    if len(belt.space) != 1:
        raise ValueError(f"A p-value curve is for one parameter, not {belt.space}. Use region(x).plot().")
    _only_row(belt.schema, x := belt.read(x, given, auxiliary))
    if theta is None:
        theta = np.unique(surroundings(belt.region(x)).grid(201))
    theta = as_theta(theta, belt.space.names)[0]
    return PValueCurve(belt.space.names[0], theta[:, 0], belt.pvalue(theta, x), belt.space)


def surroundings(region: Regions, margin: float = 0.6) -> Space:
    """A box around one region, with `margin` of its extent on each side. The space, if it has no extent."""
    space, lower, upper = region.space, region.lower[0], region.upper[0]
    return space.near(lower, upper, margin) if (upper > lower).all() else space


def _only_row(schema: Schema, observations: Observations) -> Blocks:
    if len(observations) != 1:
        raise ValueError(f"A scan is of one observation, and x has {len(observations):,}. Give x[i : i + 1].")
    blocks = observations.load()
    if not schema.usable(blocks).all():
        raise ValueError("The observation has NaN or infinity, so it cannot be scanned. Fill the gap.")
    return blocks
