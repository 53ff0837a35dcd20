"""A posterior as a mixture of Gaussians, with its moments in closed form."""

from typing import Any

import numpy as np

from neyman.data.glossary import explained
from neyman.data.pairs import Pairs
from neyman.models.neural import default_hidden, train_network
from neyman.models.peaks import GaussianSum
from neyman.nets.critic import Critic, Objective
from neyman.nets.encoders import Trunk
from neyman.nets.heads import GaussianHead
from neyman.numerics import Array


@explained
class MixturePosterior(GaussianSum):
    """p(θ|x) = Σₖ wₖ(x) N(θ; μₖ(x), Σₖ(x)), fitted by maximum likelihood.

    Its estimate is the posterior mean and covariance, which carry the distribution of the training θ.
    Its log-ratio divides that distribution out again.

    Args:
        components: the number of Gaussians.
    """

    def __init__(
        self,
        *,
        components: int = 4,
        hidden: tuple[int, ...] | None = None,
        max_steps: int | None = None,
        encoder: Any = None,
        periodic: Any = None,
        seed: int = 0,
    ) -> None:
        self.components, self.hidden, self.max_steps = components, hidden, max_steps
        self.encoder, self.periodic, self.seed = encoder, periodic, seed

    def _learn(self, pairs: Pairs) -> None:
        if self.components < 1:
            raise ValueError(f"components must be 1 or more; got {self.components}.")

        def build(trunk: Trunk, features: Array, theta: Array, rng: np.random.Generator) -> Critic:
            hidden = self.hidden or default_hidden(features.shape[1], theta.shape[1] * self.components)
            return Critic(trunk, GaussianHead(features, theta, tuple(hidden), self.components, False, rng))

        self.network = train_network(
            pairs,
            build,
            Objective(None),
            seed=self.seed,
            encoder=self.encoder,
            periodic=self.periodic,
            warp=False,
            max_steps=self.max_steps,
        )

    def log_posterior(self, theta: Array, summary: Array) -> Array:
        """(n,) log p(θ|x), for an (n, d) array of θ."""
        scale = self.network.scale
        return -self.network.head.density_loss(scale(theta), summary) - np.log(scale.unit).sum()

    def score(self, theta: Array, summary: Array) -> Array:
        return self.log_posterior(theta, summary) - self.fitted.prior.log_density(theta)

    def _mixture(self, summary: Array) -> tuple[Array, Array, Array]:
        centres, covariances = self.peaks(summary)
        if self.components == 1:
            return np.ones(centres.shape[:2]), centres, covariances
        weights = self.network.head.peaks(summary).height + np.linalg.slogdet(covariances)[1] / 2
        weights = np.exp(weights - weights.max(axis=0))
        return weights / weights.sum(axis=0), centres, covariances

    def moments(self, summary: Array) -> tuple[Array, Array]:
        weights, centres, covariances = self._mixture(summary)
        mean = np.einsum("cn,cnd->nd", weights, centres)
        spread = (centres - mean)[..., None] * (centres - mean)[..., None, :]
        return mean, np.einsum("cn,cnij->nij", weights, covariances + spread)

    def draws(self, summary: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """(n, m, d) posterior draws with (n, m) weights. Every row uses the same random numbers.

        Args:
            count: m, the number of draws for each observation.
        """
        weights, centres, covariances = self._mixture(summary)
        noise = rng.normal(size=(self.components, 1, count // self.components, centres.shape[2]))
        draws = centres[:, :, None] + noise @ np.linalg.cholesky(covariances).swapaxes(-1, -2)
        return np.concatenate(draws, axis=1), np.repeat(weights.T, noise.shape[2], axis=1)
