"""How `fit` spends the simulations that it does not draw from the proposal."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.calibrate import BOUNDS_SHARE
from neyman.belt.further_draws import on_bounds, where_it_matters
from neyman.checks.held_out import Check
from neyman.checks.probes import Probe
from neyman.checks.searches import LEAST_DRAWS, worst_place
from neyman.data.input_check import as_pairs
from neyman.data.pairs import Dropped, Pairs
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.simulation import Simulator, simulate_at

_SEARCH_SHARE, _MOST_SEARCHED = 0.1, 30_000


class Budget(NamedTuple):
    null_bounds: int  # calibration pairs on faces and corners
    model_bounds: int  # training pairs there
    further: int  # calibration pairs that the trained model places
    search: int  # draws that look for the worst θ

    @classmethod
    def of(cls, n: int, chooses: bool, interest: int) -> Budget:
        """`chooses` is false for the user's own model or statistic, whose training `fit` leaves alone."""
        part, search = int(n * BOUNDS_SHARE / 2), min(int(n * _SEARCH_SHARE), _MOST_SEARCHED)
        return cls(
            part, part * chooses, part * chooses * (1 + (interest == 1)), search * (search >= LEAST_DRAWS)
        )


@dataclass(frozen=True, eq=False)
class Draws:
    simulator: Simulator
    space: Space
    proposal: Any
    budget: Budget
    seed: int
    executor: Any
    rng: np.random.Generator
    lost: list[Dropped] = field(default_factory=list)

    def with_bounds(self, training: Pairs, calibration: Pairs) -> tuple[Pairs, Pairs]:
        for_null, for_model = (on_bounds(self.space, n, self.rng, self.proposal) for n in self.budget[:2])
        return self._extended(training, for_model, 6), self._extended(calibration, for_null, 1)

    def where_it_matters(self, model: Any, calibration: Pairs, wanted: list[int]) -> Pairs:
        if not (n := self.budget.further):
            return calibration
        return self._extended(
            calibration, where_it_matters(model, calibration, self.space, wanted, n, self.rng), 7
        )

    def worst_place(self, belt: Belt, check: Check, like: Pairs) -> Probe | None:
        def simulated(theta: Array, number: int) -> Pairs:
            return self._pairs(theta, 8 + number, like)

        return worst_place("simulator", simulated, belt, check, self.space, self.budget.search, self.rng)

    def dropped(self, first: Pairs) -> Dropped:
        """The rows of all these draws that could not be used."""
        return sum(self.lost, first.dropped)

    def _extended(self, pairs: Pairs, theta: Array, stream: int) -> Pairs:
        return pairs.followed_by(self._pairs(theta, stream, pairs)) if len(theta) else pairs

    def _pairs(self, theta: Array, stream: int, like: Pairs) -> Pairs:
        x = simulate_at(self.simulator, theta, seed=(self.seed, stream), executor=self.executor)
        pairs = as_pairs(theta, x, space=like.space, schema=like.schema)
        self.lost.append(pairs.dropped)
        return pairs
