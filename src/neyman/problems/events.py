"""A search in samples of events, whose true densities are known."""

from dataclasses import dataclass

import numpy as np

from neyman.data.glossary import explained
from neyman.data.space import Space
from neyman.experiments.experiment import Experiment
from neyman.experiments.samples import Sample
from neyman.numerics import Array

SIGNAL, BACKGROUND = 30.0, 1_000.0
_CENTRE, _WIDTH = np.array([1.2, 0.8, -0.6]), np.array([0.5, 0.7, 0.8])
_RATE, _SHIFT = 0.1, np.array([0.05, 0.03, 0.0])  # of the background, for one σ
_NEGATIVE = 0.12


@explained
@dataclass(frozen=True)
class Search:
    """30 signal events over 1,000, in three normal features, with an uncertain background rate and shift."""

    space = Space(mu=(0, 5))

    def observe(self, mu: float, rate: float, shift: float, rng: np.random.Generator) -> object:
        """One observation, as a data frame of events.

        Args:
            mu: the signal's strength.
            rate: the true value of that nuisance, in σ.
            shift: and of the other.
        """
        signal = rng.normal(_CENTRE, _WIDTH, (rng.poisson(mu * SIGNAL), 3))
        background = rng.normal(shift * _SHIFT, 1, (rng.poisson(BACKGROUND * (1 + _RATE * rate)), 3))
        return _frame(np.vstack([signal, background]))

    def experiment(self, n: int = 100_000, seed: int = 0) -> Experiment:
        """New samples, in which 12% of the weights are negative.

        Args:
            n: the number of simulated background events. There are 20,000 of signal.
        """
        rng = np.random.default_rng(seed)
        events = rng.normal(_CENTRE, _WIDTH, (20_000, 3)), rng.normal(size=(n, 3))
        signs = [np.where(rng.random(len(each)) < _NEGATIVE, -1.0, 1.0) for each in events]
        weights = [
            total * each / (len(each) * (1 - 2 * _NEGATIVE))
            for total, each in zip((SIGNAL, BACKGROUND), signs, strict=True)
        ]
        shifted = tuple(Sample(_frame(events[1] + side * _SHIFT), weights[1]) for side in (1, -1))
        background = Sample(_frame(events[1]), weights[1], systematics={"rate": _RATE, "shift": shifted})
        return Experiment(
            {"signal": Sample(_frame(events[0]), weights[0], scale="mu"), "background": background},
            self.space,
        )

    def exact_error(self, mu: float) -> float:
        """The error of μ that the unbinned likelihood gives, by Fisher's information.

        Args:
            mu: the signal's true strength.
        """
        x = np.random.default_rng(0).normal(size=(1_000_000, 3))
        ratio = (
            SIGNAL
            / BACKGROUND
            * np.exp((x**2 - ((x - _CENTRE) / _WIDTH) ** 2).sum(axis=1) / 2)
            / _WIDTH.prod()
        )
        slopes = np.column_stack([ratio, np.full(len(x), _RATE), x @ _SHIFT])
        information = BACKGROUND * (slopes.T / (1 + mu * ratio)) @ slopes / len(x) + np.diag([0, 1, 1])
        return float(np.sqrt(np.linalg.inv(information)[0, 0]))


def search() -> Search:
    """A `Search`: 30 signal events over 1,000, from weighted samples."""
    return Search()


def _frame(values: Array) -> object:
    import pandas as pd

    return pd.DataFrame(values, columns=["a", "b", "c"])
