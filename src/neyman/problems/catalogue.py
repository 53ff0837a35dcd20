"""The talks' problems, and others that break learned calibration in known ways."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import xlogy

from neyman.data.space import Space
from neyman.numerics import Array
from neyman.problems.problem import Problem


def _normal(space: Space, mean: Callable[[Array], Array], width: Callable[[Array], Array]) -> Problem:
    def simulate(theta: Array, rng: Generator) -> Array:
        return rng.normal(mean(theta), width(theta))

    def log_likelihood(theta: Array, x: Array) -> Array:
        return (-(((x - mean(theta)) / width(theta)) ** 2) / 2 - np.log(width(theta))).sum(axis=-1)

    return Problem(space, simulate, log_likelihood)


def _shifted(space: Space, noise: Callable[..., Array], log_density: Callable[[Array], Array]) -> Problem:
    """x is θ plus ``noise(rng, shape)``, whose log-density is known."""
    return Problem(space, lambda t, rng: t + noise(rng, t.shape), lambda t, x: log_density(x - t)[..., 0])


def _poisson(space: Space, rates: Callable[[Array], Array], interest: Any = None) -> Problem:
    def log_likelihood(theta: Array, x: Array) -> Array:
        return (xlogy(x, rates(theta)) - rates(theta)).sum(axis=-1)

    return Problem(space, lambda theta, rng: rng.poisson(rates(theta)), log_likelihood, interest)


def gaussian(lower: float = -6, upper: float = 6, dimensions: int = 1) -> Problem:
    """x ~ N(θ, I).

    Args:
        lower: the lower bound of each parameter.
        upper: the upper bound of each parameter.
        dimensions: the number of parameters, and of columns in x.
    """
    names = ["theta"] if dimensions == 1 else [f"theta{i}" for i in range(dimensions)]
    return _normal(Space(**dict.fromkeys(names, (lower, upper))), lambda theta: theta, np.ones_like)


def voltmeter() -> Problem:
    """A voltage in (-5, 5), read with a noise of 1 V. The information is 1.064 nats."""
    return _normal(Space(voltage=(-5, 5)), lambda theta: theta, np.ones_like)


def varying_resolution() -> Problem:
    """x ~ N(θ, (0.1 + 0.15 θ)²)."""
    return _normal(Space(theta=(0, 10)), lambda theta: theta, lambda theta: 0.1 + 0.15 * theta)


def two_branches() -> Problem:
    """x ~ N(θ², 0.5²): the sign of θ cannot be measured."""
    return _normal(Space(theta=(-3, 3)), np.square, lambda theta: np.full_like(theta, 0.5))


def skewed() -> Problem:
    """x is θ less a Gumbel variable: a long low tail, as in a calorimeter."""
    return _shifted(Space(theta=(0, 10)), lambda rng, shape: -rng.gumbel(size=shape), lambda z: z - np.exp(z))


def heavy_tailed() -> Problem:
    """x is θ plus half a Student-t variable with 3 degrees of freedom."""
    return _shifted(
        Space(theta=(-5, 5)),
        lambda rng, shape: rng.standard_t(3, shape) / 2,
        lambda z: -2 * np.log1p((2 * z) ** 2 / 3),
    )


def pareto() -> Problem:
    """The shape of a Pareto distribution with minimum 1, from one draw."""

    def simulate(theta: Array, rng: Generator) -> Array:
        return np.exp(np.minimum(rng.exponential(size=theta.shape) / theta.clip(1e-9), 600))

    return Problem(
        Space(shape=(0, 60)), simulate, lambda t, x: (np.log(t.clip(1e-9)) - t * np.log(x))[..., 0]
    )


def gaussian_mixture() -> Problem:
    """x ~ ½ N(θ, I) + ½ N(θ, 0.01 I), in two dimensions."""

    def simulate(theta: Array, rng: Generator) -> Array:
        return theta + rng.normal(size=theta.shape) * rng.choice([1, 0.1], (len(theta), 1))

    def log_likelihood(theta: Array, x: Array) -> Array:
        square = ((x - theta) ** 2).sum(axis=-1)
        return np.logaddexp(-square / 2, np.log(100) - 50 * square)

    return Problem(Space(theta0=(-10, 10), theta1=(-10, 10)), simulate, log_likelihood)


def two_moons() -> Problem:
    """Each x is explained by two thin crescents of θ."""

    def shift(theta: Array) -> Array:
        a, b = theta[..., 0], theta[..., 1]
        return np.stack([0.25 - np.abs(a + b) / np.sqrt(2), (b - a) / np.sqrt(2)], axis=-1)

    def simulate(theta: Array, rng: Generator) -> Array:
        angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, len(theta)), rng.normal(0.1, 0.01, len(theta))
        return shift(theta) + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])

    def log_likelihood(theta: Array, x: Array) -> Array:
        offset = x - shift(theta)
        radius = np.linalg.norm(offset, axis=-1).clip(0.03)
        return -(((radius - 0.1) / 0.01) ** 2) / 2 - np.log(radius) - 1e3 * (offset[..., 0] < 0)

    return Problem(Space(theta0=(-1, 1), theta1=(-1, 1)), simulate, log_likelihood)


def polar() -> Problem:
    """A point in the plane, measured as (r, φ) with noises 0.25 and π/12. Declare column 1 periodic."""
    noise = np.array([0.25, np.pi / 12])

    def coordinates(theta: Array) -> Array:
        return np.stack([np.linalg.norm(theta, axis=-1), np.arctan2(theta[..., 1], theta[..., 0])], axis=-1)

    def wrapped(values: Array) -> Array:
        return np.stack([values[..., 0], (values[..., 1] + np.pi) % (2 * np.pi) - np.pi], axis=-1)

    return Problem(
        Space(a=(-4, 4), b=(-4, 4)),
        lambda theta, rng: wrapped(rng.normal(coordinates(theta), noise)),
        lambda theta, x: -((wrapped(x - coordinates(theta)) / noise) ** 2).sum(axis=-1) / 2,
    )


def counting(background: float = 3, upper: float = 20) -> Problem:
    """n ~ Poisson(μ + background).

    Args:
        background: the known mean count of the background.
        upper: the upper bound of μ, which starts at 0.
    """
    return _poisson(Space(mu=(0, upper)), lambda theta: theta + background)


def binomial(trials: int = 20) -> Problem:
    """k ~ Binomial(trials, p), for p in (0, 1).

    Args:
        trials: the number of trials in one observation.
    """

    def log_likelihood(theta: Array, x: Array) -> Array:
        return (xlogy(x, theta) + xlogy(trials - x, 1 - theta))[..., 0]

    return Problem(Space(p=(0, 1)), lambda theta, rng: rng.binomial(trials, theta), log_likelihood)


def on_off(signal: float = 15, background: float = 70) -> Problem:
    """n_on ~ Poisson(signal μ + background ν) and n_off ~ Poisson(background ν). ν is a nuisance.

    Args:
        signal: the mean count of the signal at μ = 1. μ lies in (0, 5).
        background: the mean count of the background in each region at ν = 1. ν lies in (0.6, 1.4).
    """
    matrix = np.array([[signal, 0], [background, background]])
    return _poisson(Space(mu=(0, 5), nu=(0.6, 1.4)), lambda theta: theta @ matrix, ("mu",))


def five_nuisances() -> Problem:
    """A signal region with five backgrounds, each with a control region of its own."""
    matrix = np.zeros((6, 6))
    matrix[:, 0], matrix[range(1, 6), range(1, 6)] = [15, 30, 20, 10, 5, 5], [90, 40, 40, 20, 10]
    space = Space(mu=(0, 5), **{f"nu{i}": (0.6, 1.4) for i in range(1, 6)})
    return _poisson(space, lambda theta: theta @ matrix, ("mu",))
