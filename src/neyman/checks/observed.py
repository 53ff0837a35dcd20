"""What held-out pairs say of new observations: their error bars, their goodness of fit, and their drift."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.checks.columns import numbers_of
from neyman.checks.drift import MOST_ROWS, Drift, drift
from neyman.checks.error_bars import ErrorBars, stretched
from neyman.checks.held_out import Check
from neyman.checks.misfit import GoodnessOfFit, Misfit, Rarity, Rows
from neyman.data.observations import Observations
from neyman.data.pairs import condition_names, condition_values
from neyman.data.results import Estimate
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.numerics import Array
from neyman.numerics.arrays import in_place

_LEAST_PAIRS = 100
_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class Observer:
    model: Any
    belt: Belt
    space: Space
    pulls: Check  # the pairs that calibrate the error bars
    check: Check  # and those that observations are compared with

    def calibrated(self, estimate: Estimate) -> Estimate:
        return stretched(estimate, self._bars) if self._bars else estimate

    @cached_property
    def _bars(self) -> list[ErrorBars]:
        check = self.pulls
        if (
            check.estimate is None
            or (estimate := check.estimate.of(self.belt.space.names)).names != self.belt.space.names
        ):
            return []
        n = min(len(estimate), len(check.theta))
        truth = check.theta.values[:n, self.space.index(estimate.names)]
        value = truth + self._offsets(estimate.value[:n], truth)
        columns = zip(truth.T, value.T, estimate.error[:n].T, strict=True)
        return [ErrorBars.of(*each, estimate.ambiguous[:n], check.weights[:n]) for each in columns]

    def _offsets(self, value: Array, truth: Array) -> Array:
        """The short way round, for a periodic parameter."""
        middle = (self.belt.space.lower + self.belt.space.upper) / 2
        return self.belt.space.wrapped(middle + value - truth) - middle

    def goodness_of_fit(self, x: Observations, estimate: Estimate | None = None) -> GoodnessOfFit:
        misfit, parts = self._required(), []
        for start in range(0, max(len(x), 1), _AT_ONCE):
            some = slice(start, start + _AT_ONCE)
            usable, rows = self._rows(x[some], estimate and estimate.of(self._estimated.names).value[some])
            parts.append([in_place(part, usable) for part in misfit.test(rows)])
        return GoodnessOfFit(*map(np.concatenate, zip(*parts, strict=True)))

    def unusual(self, x: Observations, estimate: Estimate | None = None) -> Any:
        """With no more columns than parameters only their range can be wrong, and the belt watches that."""
        if not self.can_judge or len(self._measured) <= len(self._estimated):
            return False
        return self.goodness_of_fit(x, estimate).unusual

    def drift(self, x: Observations) -> Drift:
        misfit, (_, rows) = self._required(), self._rows(x.sample(MOST_ROWS))
        if not len(rows.best):
            raise ValueError("No observation is usable, so there is nothing to test for drift.")
        names: Any = self.check.numbers and self.check.numbers.names
        return drift(misfit, rows, [names[j] for j in self._measured])

    @property
    def can_judge(self) -> bool:
        """Whether it holds enough rows of x for `goodness_of_fit` and `drift`."""
        return self.check.numbers is not None and len(self.check.numbers) >= _LEAST_PAIRS

    def _required(self) -> Misfit:
        if not self.can_judge:
            raise ValueError(
                "This analysis keeps too few rows of x to compare observations with, as those of release "
                "0.1 do. "
                f"Fit again, or call checked_on with at least {_LEAST_PAIRS} new pairs."
            )
        return self._misfit

    @cached_property
    def _estimated(self) -> Space:
        """The parameters that an observation gives a best value of."""
        names = self.check.estimate.names if self.check.estimate else ()
        return (
            self.space.select(self.space.index(names))
            if names and set(names) <= set(self.space.names)
            else self.belt.space
        )

    @cached_property
    def _measured(self) -> list[int]:
        """The columns that are no known condition."""
        known, numbers = condition_names(self.belt.conditions, self.belt.schema), self.check.numbers
        return [j for j, name in enumerate(numbers and numbers.names or ()) if name not in known]

    @cached_property
    def _misfit(self) -> Misfit:
        check: Any = self.check
        n, space = len(check.numbers), self._estimated
        truth, known = (
            check.theta.values[:n, self.space.index(space.names)],
            check.theta.values[:n, len(self.space) :],
        )
        value = check.estimate.value if check.estimate else self._best(check.summary[: min(n // 2, 2_000)])
        best = np.hstack([value.clip(space.lower, space.upper), known[: len(value)]])
        scales = space.logarithmic_for(truth)
        return Misfit.of(
            check.numbers.values[:, self._measured],
            np.hstack([truth, known]),
            best,
            check.weights[:n],
            scales,
        )

    def _best(self, summary: Array) -> Array:
        return self.belt.statistic.minimum(summary, self.belt.space)[0]

    def _rows(self, x: Observations, value: Any = None) -> tuple[Array, Rows]:
        """Which observations are usable, and those as the tests see them."""
        schema, space = self.belt.schema, self._estimated
        if self.check.estimate is None:
            value = np.concatenate(
                [
                    in_place(self._best(self.belt.statistic.summarise(blocks)), usable)
                    for usable, blocks in schema.usable_chunks(x)
                ]
            )
        elif value is None:
            value = self.model.estimate(x).of(space.names).value
        known = np.concatenate([condition_values(self.belt.conditions, blocks) for blocks in x.chunks()])
        best = np.hstack([value.clip(space.lower, space.upper), known])
        usable = np.isfinite(best).all(axis=1)
        return usable, Rows(numbers_of(x, schema).values[usable][:, self._measured], best[usable])


class ExperimentObserver(Observer):
    """An experiment has a likelihood for every count, so its deviance is the measure of its fit."""

    @property
    def can_judge(self) -> bool:
        return False

    def goodness_of_fit(self, x: Observations, estimate: Estimate | None = None) -> GoodnessOfFit:
        statistic: Any = self.belt.statistic
        usable, blocks = self.belt.schema.keep_usable(x.load())
        summary, scale = statistic.summarise(blocks), Straightening(self.space)
        values = statistic.deviance(summary)
        found = self._rarity.pvalue(values, scale(summary[:, : len(self.space)])), values
        return GoodnessOfFit(*(in_place(part, usable) for part in found))

    def unusual(self, x: Observations, estimate: Estimate | None = None) -> Any:
        return self.goodness_of_fit(x).unusual

    def drift(self, x: Observations) -> Drift:
        raise ValueError(
            "An experiment has one observation, and no batch that could drift. Use goodness_of_fit."
        )

    @cached_property
    def _rarity(self) -> Rarity:
        pairs: Any = self.belt.pairs
        values, scale = self.belt.statistic.deviance(pairs.summary), Straightening(self.space)  # type: ignore[attr-defined]
        return Rarity.of(
            values, scale(pairs.theta[:, pairs.space.index(self.space.names)]), pairs.weights, scale.straight
        )
