"""A simulator with its exact answer, and coverage by brute force."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.checks.power import belt_of
from neyman.data.auxiliary import drawn
from neyman.data.glossary import explained
from neyman.data.inputs import as_theta
from neyman.data.space import Space
from neyman.null.protocol import accepted
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows
from neyman.numerics.optimise import lattice, search
from neyman.numerics.threads import over_rows


@explained
@dataclass(frozen=True)
class Problem:
    """A simulator with its exact likelihood. It can be given wherever a simulator is taken.

    Args:
        log_likelihood: log p(x|θ), less terms in x alone, from (..., d) θ and (..., k) x that broadcast.
    """

    space: Space
    simulator: Callable[[Array, np.random.Generator], Array]
    log_likelihood: Callable[[Array, Array], Array]
    interest: tuple[str, ...] | None = None
    proposal: Any = None

    def __call__(self, theta: Array, rng: np.random.Generator) -> Array:
        return self.simulator(theta, rng)

    def sample(self, n: int, seed: int = 0, proposal: Any = None) -> tuple[Array, Array]:
        """Pairs: (n, d) θ and (n, k) x.

        Args:
            n: the number of pairs.
        """
        rng = np.random.default_rng(seed)
        theta = self.space.sample(n, rng, self.proposal if proposal is None else proposal)
        return theta, self.simulator(theta, rng)

    def likelihood_ratio(self, theta: Array, x: Array) -> Array:
        """The exact statistic, -2 log [L(θ) / max L], with the maximum inside the space.

        Args:
            theta: a (..., d) array.
            x: a (..., k) array. The leading axes of the two broadcast, and give the shape of the result.
        """
        flat = x.reshape(-1, x.shape[-1])
        first, same = distinct_rows(flat)
        distinct = flat[first]

        def cost(rows: Array, points: Array) -> Array:
            return -self.log_likelihood(points, distinct[rows, None])

        least = search(cost, len(distinct), self.space.lower, self.space.upper)[1][same].reshape(x.shape[:-1])
        return 2 * np.maximum(-self.log_likelihood(theta, x) - least, 0)

    def exact_size(self, x: Array, level: float = 0.9, nodes: int = 200, toys: int = 4_000) -> Array:
        """(n,) the length, area or volume of each x's region in the exact likelihood-ratio construction.

        Args:
            x: an (n, k) array of observations.
            nodes: the number of θ along each axis of a grid over the space.
            toys: the number of simulations that set the critical value at each of them.
        """
        d = len(self.space)
        grid = self.space.lower + self.space.width * (lattice(nodes, d) + 0.5) / nodes
        rng = np.random.default_rng(0)
        drawn = (self.likelihood_ratio(t, self(np.tile(t, (toys, 1)), rng)) for t in grid)
        critical = np.array([np.quantile(values, level, method="higher") for values in drawn])

        def share_inside(rows: Array) -> Array:
            return np.mean(self.likelihood_ratio(grid[None], x[rows, None]) <= critical + 1e-9, axis=1)

        return over_rows(share_inside, len(x), len(grid)) * self.space.width.prod()


@explained
def brute_force(
    belt: Any, simulator: Any, theta: Any, level: Any = 0.9, n: int = 10_000, seed: int = 0
) -> Array:
    """The coverage at each θ, counted in fresh simulations: (m,), or (m, levels) for several levels.

    Args:
        theta: the (m,) or (m, d) true values, nuisances included.
        level: a confidence level between 0 and 1, or a list of them.
        n: the number of simulations at each θ. A coverage c has the error √(c (1 - c) / n).
    """
    rng, results = np.random.default_rng((seed, 99)), []
    for point in as_theta(theta)[0]:
        repeated = np.tile(point, (n, 1))
        x, pairs = simulator(repeated, rng), belt_of(belt).pairs
        p = belt.pvalue(repeated, x, auxiliary=drawn(pairs.parameters if pairs else None, repeated, rng))
        results.append(accepted(p, np.asarray(level)[..., None]).mean(axis=-1))
    return np.array(results)
