"""The Gaussian Ansatz: a likelihood whose maximum and curvature can be read off."""

from typing import Any

import numpy as np

from neyman.data.glossary import explained
from neyman.data.pairs import Pairs
from neyman.models.neural import default_hidden, train_network
from neyman.models.peaks import GaussianSum
from neyman.nets.critic import Critic, Objective
from neyman.nets.encoders import Trunk
from neyman.nets.heads import GaussianHead, TalkHead
from neyman.nets.layers import MLP
from neyman.numerics import Array

_LOSSES = ("dv", "nwj", "nwj-regularised")
_TALK_HIDDEN = (32,) * 4


@explained
class GaussianAnsatz(GaussianSum):
    """T(x, θ) = A(x) + (θ - B(x))·D(x) + ½ (θ - B(x))ᵀ C(x, θ) (θ - B(x)), fitted to log p(x|θ)/p(x).

    C is negative definite and D ends at exactly zero, so B is the maximum-likelihood estimate and
    -C(x, B)⁻¹ its covariance. Neither depends on the distribution of the training θ.

    Args:
        components: above 1, exp T is a sum of such terms, which can follow several branches.
        members: above 1, that many networks of one peak are trained, and their B and C are averaged. This
            gets more from a few thousand pairs.
        loss: "dv" (Donsker-Varadhan), "nwj" (f-divergence) or "nwj-regularised".
        architecture: "default", or "talk" for separate ReLU networks of 4 × 32 with both penalties.
        l2: a penalty on the squared weights, in place of the default weight decay.
        l1: a penalty on |D|. With it, D is free in training and then faded out; without, it is always zero.
        learning_rate: Adam's largest step. By default it is 0.01 for tables, and lower with an encoder.
    """

    def __init__(
        self,
        *,
        components: int = 1,
        members: int = 1,
        hidden: tuple[int, ...] | None = None,
        loss: str = "dv",
        architecture: str = "default",
        l2: float | None = None,
        l1: float | None = None,
        learning_rate: float | None = None,
        max_steps: int | None = None,
        encoder: Any = None,
        periodic: Any = None,
        seed: int = 0,
    ) -> None:
        self.components, self.hidden, self.loss, self.architecture = components, hidden, loss, architecture
        self.l2, self.l1, self.learning_rate, self.max_steps = l2, l1, learning_rate, max_steps
        self.members, self.encoder, self.periodic, self.seed = members, encoder, periodic, seed

    def _learn(self, pairs: Pairs) -> None:
        if self.loss not in _LOSSES:
            raise ValueError(f"loss must be one of {_LOSSES}; got {self.loss!r}.")
        talk = self.architecture == "talk"
        if (
            (self.architecture != "default" and not talk)
            or self.components < 1
            or (talk and self.components > 1)
        ):
            raise ValueError('architecture is "default", with 1 or more components, or "talk", with 1.')
        if self.members < 1 or (self.members > 1 and (talk or self.components > 1)):
            raise ValueError(
                "members is 1 or more, and above 1 only for the default architecture with one component."
            )
        l1 = 1e-4 if talk and self.l1 is None else self.l1
        l2 = 1e-6 if talk and self.l2 is None else self.l2

        def build(trunk: Trunk, features: Array, theta: Array, rng: np.random.Generator) -> Critic:
            k, d = features.shape[1], theta.shape[1]
            hidden = tuple(self.hidden or (_TALK_HIDDEN if talk else default_hidden(k, d * self.components)))
            if talk:
                head: Any = TalkHead(k, d, hidden, rng)
            else:
                head = GaussianHead(features, theta, hidden, self.components, True, rng)
            return Critic(trunk, head, None if l1 is None else MLP((k, *hidden, d), rng, relu=talk))

        self.network = train_network(
            pairs,
            build,
            Objective(self.loss, 8 if talk else 16, l1 or 0.0),
            seed=self.seed,
            encoder=self.encoder,
            periodic=self.periodic,
            warp=True,
            learning_rate=self.learning_rate,
            l2=l2,
            max_steps=self.max_steps,
            members=self.members,
        )

    @property
    def _centre_is_maximum(self) -> bool:
        return self.components == 1

    def score(self, theta: Array, summary: Array) -> Array:
        return self.network.score(theta, summary)

    def moments(self, summary: Array) -> tuple[Array, Array]:
        centres, covariance = self.peaks(summary)
        if self.components == 1:
            return centres[0], covariance[0]
        space = self.fitted.space
        theta, _ = self.best_fit(summary, space.lower - space.width / 2, space.upper + space.width / 2)
        errors = np.sqrt(np.diagonal(covariance, axis1=2, axis2=3))
        nearest = (np.abs(theta - centres) / errors).max(axis=2).argmin(axis=0), np.arange(len(theta))
        found = covariance[nearest]
        for _ in range(2):  # across a whole σ, since a sum of peaks has ripples
            step = 1 / np.sqrt(np.diagonal(np.linalg.inv(found), axis1=1, axis2=2))
            curvature = self._curvature(summary, theta, step)
            found = np.where(np.isnan(curvature), found, curvature)
        return theta, found
