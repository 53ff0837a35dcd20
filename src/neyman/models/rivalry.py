"""Which of two likelihoods is the better, on pairs that neither was trained on."""

from typing import Any

import numpy as np

from neyman.data.pairs import Pairs
from neyman.models.ansatz import GaussianAnsatz
from neyman.models.model import RatioModel
from neyman.numerics import Array
from neyman.numerics.samples import mean_and_error
from neyman.numerics.threads import over_rows

_ROWS, _DECOYS = 4_000, 15


def advantage(challenger: RatioModel, holder: GaussianAnsatz, pairs: Pairs, seed: int) -> tuple[float, float]:
    """How many more nats the challenger gives the true θ among decoys, and the standard error of that.

    Half the decoys are θ of other pairs, and half lie within a few of the holder's errors, since no other
    pair need be near enough to test a sharp likelihood. They are drawn around a point that is itself drawn
    around the truth, so that only the likelihood and the prior can tell the truth from them.
    """
    pairs, rng, training = pairs.sample(_ROWS), np.random.default_rng(seed), holder.fitted
    summaries = [np.concatenate([m.summarise(x) for x in pairs.x.chunks()]) for m in (challenger, holder)]
    theta, space, (n, d) = pairs.theta[:, None], training.space, pairs.theta.shape
    scale, peaks = holder.network.scale, holder.network.head.peaks(summaries[1])
    root = peaks.root[:, :, peaks.height.argmax(axis=0), np.arange(n)].transpose(2, 0, 1)
    steps = 1.2 * rng.normal(size=(n, 1 + _DECOYS, d)) @ np.linalg.inv(root)
    near = np.concatenate([scale(theta), scale(theta) + steps[:, :1] + steps[:, 1:]], axis=1)
    inside = np.insert(
        space.contains(scale.invert(near[:, 1:]).reshape(-1, d)).reshape(n, -1), 0, True, axis=1
    )
    log_prior = np.log(scale.slope(near)).sum(axis=2) + training.prior.log_density(scale.invert(near))
    near = scale.invert(near).clip(space.lower, space.upper)
    far = np.concatenate([theta, pairs.theta[rng.integers(n, size=(n, _DECOYS))]], axis=1)

    def nats(model: RatioModel, summary: Array, points: Array, prior: Array) -> Array:
        scores = (
            over_rows(lambda rows: model.score(points[rows], summary[rows, None]), n, 8 * _DECOYS) + prior
        )
        return (scores[:, 0] - np.logaddexp.reduce(scores, axis=1)).clip(-10)

    gains: Any = sum(
        nats(challenger, summaries[0], *decoys) - nats(holder, summaries[1], *decoys)
        for decoys in ((near, np.where(inside, log_prior, -np.inf)), (far, np.zeros(1)))
    )
    return mean_and_error(gains / 2, pairs.weights, pairs.groups)
