"""The default model: a Gaussian Ansatz with one peak or several, as held-out pairs prefer."""

from __future__ import annotations

from typing import Any

from neyman.models.ansatz import GaussianAnsatz
from neyman.nets.training import Diverged, standard_error
from neyman.pairs import Pairs
from neyman.parallel import in_background

_WORTHWHILE = 0.004  # nats; for less, one peak is kept, since it is faster and its estimate is exact


def best_ansatz(pairs: Pairs, **settings: Any) -> GaussianAnsatz:
    def train(components: int) -> GaussianAnsatz:
        return GaussianAnsatz(components=components, **settings).fit_pairs(pairs)

    # A small network keeps only one core busy.
    with in_background(lambda: train(4 if len(pairs.names) <= 3 else 2)) as rival:
        single = train(1)
    if isinstance(rival.exception(), Diverged):
        return single
    several = rival.result()
    gains = single.network.held_out - several.network.held_out  # the same batches, so the noise cancels
    return several if gains.mean() > _WORTHWHILE + standard_error(gains, single.history.repeats) else single
