"""The likelihood ratio as the odds of a classifier between true and shuffled pairs."""

from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.glossary import explained
from neyman.data.pairs import Pairs
from neyman.data.scaling import Scale
from neyman.models.foreign import apply_features, fit_weighted, fresh_copy, scaled_features
from neyman.models.model import RatioModel
from neyman.models.neural import train_network
from neyman.nets.critic import Critic, Objective
from neyman.nets.encoders import Trunk
from neyman.nets.heads import JointHead
from neyman.numerics import Array
from neyman.numerics.arrays import flattened
from neyman.numerics.threads import on_calling_thread, over_rows


@explained
class RatioClassifier(RatioModel):
    """Parameterised odds: log P(true | θ, x) / P(shuffled | θ, x) is log p(x|θ)/p(x).

    Args:
        classifier: None for the built-in network, or a scikit-learn-style classifier with `predict_proba`,
            of which a copy is fitted.
        width: of the built-in network's layers.
    """

    # It learns a network, or else the other three.
    network: Any = None
    features: Any = None
    scale: Any = None
    odds: Any = None

    def __init__(
        self,
        classifier: Any = None,
        *,
        width: int = 48,
        max_steps: int | None = None,
        encoder: Any = None,
        periodic: Any = None,
        seed: int = 0,
    ) -> None:
        self.classifier, self.width, self.max_steps = classifier, width, max_steps
        self.encoder, self.periodic, self.seed = encoder, periodic, seed

    def _learn(self, pairs: Pairs) -> None:
        if self.classifier is None:

            def build(trunk: Trunk, features: Array, theta: Array, rng: np.random.Generator) -> Critic:
                return Critic(trunk, JointHead(features.shape[1], theta.shape[1], self.width, rng))

            self.network = train_network(
                pairs,
                build,
                Objective("logistic", 4),
                seed=self.seed,
                encoder=self.encoder,
                periodic=self.periodic,
                warp=True,
                max_steps=self.max_steps,
            )
            return
        if not hasattr(self.classifier, "predict_proba"):
            raise ValueError(f"{type(self.classifier).__name__} has no predict_proba, so it gives no odds.")
        self.features, self.scale = scaled_features(pairs, self.classifier), Scale.of(pairs.theta)
        theta, x = self.scale(pairs.theta), apply_features(self.features, pairs.x.load())
        others = np.random.default_rng(self.seed).choice(
            theta, len(theta), p=pairs.weights / pairs.weights.sum()
        )
        inputs = np.block([[theta, x], [others, x]])
        labels, weights = np.repeat([1, 0], len(x)), np.tile(pairs.weights, 2)
        self.odds = fit_weighted(fresh_copy(self.classifier, self.seed), inputs, labels, weights, self.seed)

    def summarise(self, blocks: Blocks) -> Array:
        if self.classifier is None:
            return self.network.summarise(blocks)
        return apply_features(self.features, blocks).astype(float)

    def score(self, theta: Array, summary: Array) -> Array:
        if self.classifier is None:
            return self.network.score(theta, summary).astype(float)
        lead, *parts = flattened(self.scale(theta), summary)
        inputs = np.hstack(parts)
        chances = on_calling_thread(self.odds.predict_proba, inputs) if len(inputs) else np.empty((0, 2))
        logs = np.log(chances.astype(float).clip(1e-12))
        return (logs[:, 1] - logs[:, 0]).reshape(lead)

    def moments(self, summary: Array) -> tuple[Array, Array]:
        """The maximum, and the curvature across the width of the peak, since trees have no derivatives."""
        space, draws = self.fitted.space, self.fitted.prior.draws[:256]
        theta, top = self.best_fit(summary, space.lower, space.upper)

        def spread(rows: Array) -> Array:
            weights = np.exp(self.score(draws[None], summary[rows, None]) - top[rows, None]) + 1e-300
            offsets = draws - theta[rows, None]
            return np.einsum("nm,nmi,nmj->nij", weights / weights.sum(axis=1)[:, None], offsets, offsets)

        width = over_rows(spread, len(theta), len(draws)) + np.diag((1e-4 * space.width) ** 2)
        curvature = self._curvature(summary, theta, np.sqrt(np.diagonal(width, axis1=1, axis2=2)))
        return theta, np.where(np.isnan(curvature), width, curvature)

    def is_ambiguous(self, summary: Array) -> Array:
        draws = self.fitted.prior.draws[:32, None]

        def check(rows: Array) -> Array:
            return self._has_rival(np.repeat(draws, len(rows), axis=1), summary[rows])

        return over_rows(check, len(summary), 200)
