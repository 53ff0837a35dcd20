"""Problems whose likelihood is sharp, has many modes, or hides in hundreds of pixels."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import ndimage, stats
from scipy.special import xlog1py, xlogy

from neyman.data.space import Space
from neyman.numerics import Array
from neyman.problems.problem import Problem


def slcp() -> Problem:
    """Four draws from a 2-D normal with mean (θ₀, θ₁), widths θ₂² and θ₃², and correlation tanh θ₄.

    It is the "simple likelihood, complex posterior" of Papamakarios, Sterratt and Murray (2019).
    """

    def widths(theta: Array) -> Array:
        return np.sqrt(theta[..., None, 2:4] ** 4 + 1e-6)

    def simulate(theta: Array, rng: Generator) -> Array:
        z = rng.normal(size=(len(theta), 4, 2))
        z[..., 1] = z[..., 0] * np.tanh(theta[:, 4:]) + z[..., 1] / np.cosh(theta[:, 4:])
        return (theta[:, None, :2] + widths(theta) * z).reshape(-1, 8)

    def log_likelihood(theta: Array, x: Array) -> Array:
        z = (x.reshape(*x.shape[:-1], 4, 2) - theta[..., None, :2]) / widths(theta)
        second = z[..., 1] * np.cosh(theta[..., 4:]) - z[..., 0] * np.sinh(theta[..., 4:])
        log_width = np.log(widths(theta).prod(axis=-1) / np.cosh(theta[..., 4:]))
        return -((z[..., 0] ** 2 + second**2) / 2 + log_width).sum(axis=-1)

    return Problem(Space(**{f"theta{i}": (-3, 3) for i in range(5)}), simulate, log_likelihood)


_SIR_PRIOR = [stats.lognorm(0.5, scale=0.4), stats.lognorm(0.2, scale=0.125)]
_SIR_ENDS = np.log([prior.ppf([0.001, 0.999]) for prior in _SIR_PRIOR])
_SIR_NODES = 241


@cache
def _infected() -> Array:
    """(10, nodes, nodes) spline coefficients of the log of the share infected, over log β and log γ."""
    beta, gamma = np.exp(np.meshgrid(*(np.linspace(a, b, _SIR_NODES) for a, b in _SIR_ENDS), indexing="ij"))

    def rates(logs: Array) -> Array:
        return np.array([-beta * np.exp(logs[1]), beta * np.exp(logs[0]) - gamma])

    logs, days = np.log([1 - 1e-6, 1e-6])[:, None, None] + 0 * beta, []
    for step in range(9 * 34 + 1):  # Runge and Kutta's, in half days
        days += [logs[1]] * (step % 34 == 0)
        first = rates(logs)
        second = rates(logs + first / 4)
        third = rates(logs + second / 4)
        logs = logs + (first + 2 * second + 2 * third + rates(logs + third / 2)) / 12
    return np.array([ndimage.spline_filter(day, mode="nearest") for day in days])


def sir() -> Problem:
    """An epidemic with contact rate β and recovery rate γ: the infected among 1,000 tested, every 17 days.

    Its `proposal` is the log-normal prior of Lueckmann and others (2021), and the space holds 99.8% of each.
    """

    def share(theta: Array) -> Array:
        index = (
            ((np.log(theta) - _SIR_ENDS[:, 0]) / np.ptp(_SIR_ENDS, axis=1) * (_SIR_NODES - 1))
            .reshape(-1, 2)
            .T
        )
        logs = [ndimage.map_coordinates(day, index, prefilter=False, mode="nearest") for day in _infected()]
        return np.exp(np.transpose(logs)).reshape(*theta.shape[:-1], 10)

    def log_likelihood(theta: Array, x: Array) -> Array:
        infected = share(theta)
        return (xlogy(x, infected) + xlog1py(1_000 - x, -infected)).sum(axis=-1)

    space = Space(beta=tuple(np.exp(_SIR_ENDS[0])), gamma=tuple(np.exp(_SIR_ENDS[1])))
    return Problem(space, lambda t, rng: rng.binomial(1_000, share(t)), log_likelihood, proposal=_SIR_PRIOR)


def oscillation() -> Problem:
    """Feldman and Cousins' neutrino experiment: five bins of energy, each with 100 background events.

    s2 is sin²(2θ), and dm2 is Δm² in eV². The flight is 600 to 1,000 m, and the energy 10 to 60 GeV.
    """
    nodes, energy = np.linspace(0, 3, 1_201), np.arange(10, 60, 10)[:, None] + (np.arange(40) + 0.5) / 4
    phase = 2 * 1.27 * 10 ** nodes[:, None, None] / energy  # for each km
    turned = (0.5 - (np.sin(phase) - np.sin(0.6 * phase)) / (0.8 * phase)).mean(axis=-1)

    def rates(theta: Array) -> Array:
        shares = [np.interp(np.log10(theta[..., 1]), nodes, column) for column in turned.T]
        return 100 + 10_000 * theta[..., :1] * np.stack(shares, axis=-1)

    return Problem(
        Space(s2=(1e-4, 1), dm2=(1, 1_000)),
        lambda theta, rng: rng.poisson(rates(theta)),
        lambda theta, x: (xlogy(x, rates(theta)) - rates(theta)).sum(axis=-1),
        proposal=[stats.loguniform(1e-4, 1), stats.loguniform(1, 1_000)],
    )


def _pixels(space: Space, mean: Callable[[Array], Array], shape: tuple[int, ...]) -> Problem:
    """`mean` gives flat pixels, and each has a noise of 0.1. The likelihood takes them flat."""
    return Problem(
        space,
        lambda theta, rng: rng.normal(mean(theta), 0.1).astype(np.float32).reshape(-1, *shape),
        lambda theta, x: -50 * ((x - mean(theta)) ** 2).sum(axis=-1),
    )


def spectrum() -> Problem:
    """One absorption line, of unknown position, depth and width, in 500 pixels."""
    pixels = np.linspace(0, 1, 500)

    def mean(theta: Array) -> Array:
        return 1 - theta[..., 1:2] * np.exp(-(((pixels - theta[..., :1]) / theta[..., 2:]) ** 2) / 2)

    return _pixels(Space(position=(0.1, 0.9), depth=(0.2, 0.8), width=(0.005, 0.02)), mean, (500,))


def galaxy() -> Problem:
    """A 32 × 32 image of an exponential disc, with its radius in pixels and two ellipticities."""
    y, x = np.indices((32, 32)).reshape(2, -1) - 15.5

    def mean(theta: Array) -> Array:
        radius, plus, cross = np.split(theta, 3, axis=-1)
        return np.exp(-np.hypot((1 - plus) * x - cross * y, (1 + plus) * y - cross * x) / radius)

    return _pixels(Space(radius=(2, 5), e1=(-0.3, 0.3), e2=(-0.3, 0.3)), mean, (32, 32))
