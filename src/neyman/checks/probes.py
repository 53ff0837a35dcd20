"""Coverage by brute force at a few θ."""

from dataclasses import dataclass

import numpy as np

from neyman.checks.coverage import Worst, binomial_error, chance_of, counts_in, tolerance_at
from neyman.null.protocol import accepted
from neyman.numerics import Array


@dataclass(frozen=True, eq=False)
class Probe:
    """Many tests at each of a few places.

    Its `kind` is "simulator", for the worst θ that a search found; "model", for the same with the model's own
    draws; "between", for nodes of a grid that a second fit left out; or "nuisances", for an experiment's.
    """

    kind: str
    names: tuple[str, ...]
    places: Array  # (m, d); NaN for a parameter that takes any value
    index: Array  # (n,) the place of each test
    pvalue: Array
    weights: Array

    def worst(self, level: float, tolerances: float) -> tuple[float, Worst]:
        """The chance of so low a coverage anywhere, were it short by this many tolerances; and the place."""
        hits, count = counts_in(
            self.index, accepted(self.pvalue, level), self.weights, np.ones(len(self.index))
        )
        chances = chance_of(hits, count, level - tolerances * tolerance_at(level))
        i = int(np.lexsort((hits / count.clip(1e-9) + (count == 0), chances.clip(1e-15)))[0])
        ranges = {
            name: (v, v)
            for name, v in zip(self.names, self.places[i].tolist(), strict=True)
            if not np.isnan(v)
        }
        error = float(binomial_error(hits[i], count[i]))
        return chances[i] * len(count), Worst(
            ranges, self.places[i], hits[i] / count[i], error, int((self.index == i).sum())
        )
