"""The default model: a Gaussian Ansatz with one peak or several, as held-out pairs prefer."""

from __future__ import annotations

from typing import Any

from neyman.data.pairs import Pairs
from neyman.models.ansatz import GaussianAnsatz
from neyman.nets.training import Diverged, standard_error
from neyman.numerics.threads import in_background

_WORTHWHILE = 0.004  # nats; for less, one peak is kept, since it is faster and its estimate is exact
_SHORTEST_TRIAL = 1_500  # steps, which outlast the warm-up


def best_ansatz(pairs: Pairs, **settings: Any) -> GaussianAnsatz:
    def train(components: int, **changed: Any) -> GaussianAnsatz:
        return GaussianAnsatz(components=components, **settings | changed).fit_pairs(pairs)

    single = None
    try:
        if len(pairs.names) <= 3:  # a small network keeps only one core busy
            with in_background(lambda: train(4)) as rival:
                single = train(1)
            return _better(single, rival.result())
        # Two peaks are slow to settle here, so they get a full training only if a like one shows a gain.
        single = train(1)
        trial = _better(single, train(2, max_steps=max(int(1.3 * single.history.step[-1]), _SHORTEST_TRIAL)))
        return single if trial is single else _better(trial, train(2))
    except Diverged:
        if single is None:
            raise
        return single


def _better(first: GaussianAnsatz, second: GaussianAnsatz) -> GaussianAnsatz:
    gains = first.network.held_out - second.network.held_out  # the same batches, so the noise cancels
    return second if gains.mean() > _WORTHWHILE + standard_error(gains, first.history.repeats) else first
