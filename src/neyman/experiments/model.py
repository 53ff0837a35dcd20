"""The model of an experiment: its bins, its likelihood, its best fits and its pseudo-experiments."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neyman.data import SOLE, Table, find_columns
from neyman.data.inputs import as_observations, as_row, as_table
from neyman.data.observations import Observations
from neyman.data.results import Estimate
from neyman.data.space import Space
from neyman.experiments.binning import learn_bins
from neyman.experiments.experiment import Experiment
from neyman.experiments.histograms import likelihood_of
from neyman.experiments.likelihood import Data, Likelihood
from neyman.experiments.observed import Counter, bin_counts, counted
from neyman.experiments.workspaces import Workspace, exported
from neyman.numerics import Array
from neyman.numerics.arrays import in_place
from neyman.numerics.optimise import spread
from neyman.numerics.threads import over_rows

_MODES = 3  # starts, where the yields are not linear in θ
_APART = 0.25  # of the space, between two of them
_HOPELESS = 12.0  # nats below the best


@dataclass(frozen=True, eq=False, repr=False)
class BinnedModel:
    """A row of data holds the counts, the measurements of the nuisances, and the offsets of the samples."""

    space: Space
    likelihood: Likelihood
    counters: dict[str, Counter]  # by channel; none for a workspace
    variances: Array  # (S, B) of the samples
    workspace: Workspace | None
    trained: int  # the events that made the bins
    training = None  # it has learned from no pairs

    @classmethod
    def of(cls, experiment: Experiment, wanted: list[int], seed: int) -> BinnedModel:
        space, workspace = experiment.space, experiment.workspace
        if workspace:
            return cls(space, workspace.likelihood(space), {}, np.empty(0), workspace, 0)
        binnings, middle = (
            learn_bins(experiment, wanted, np.random.default_rng(seed)),
            space.at(np.full(len(space), 0.5)),
        )
        counters = {
            name: Counter.of(channel, binnings[name], middle, space)
            for name, channel in experiment.channels.items()
        }
        trained = sum(
            int(part.trains.sum())
            for each in experiment.channels.values()
            for p in each.processes
            for part in p.parts
        )
        likelihood, variances = likelihood_of(experiment, binnings)
        return cls(space, likelihood, counters, variances, None, trained)

    def __repr__(self) -> str:
        samples, bins = self.likelihood.nominal.shape
        return (
            f"BinnedModel({bins} bins, {samples} samples, {len(self.likelihood.names) - len(self.space)} "
            "further nuisances)"
        )

    def rows(self, x: Any, auxiliary: Any = None) -> Array:
        """(n, ...) rows of data, from observations as the user has them."""
        likelihood = self.likelihood
        if isinstance(x, Observations | Table):  # they are such rows already
            return as_observations(x).load()[SOLE].values
        counts = counted(x, self.counters) if self.counters else bin_counts(x, dict(likelihood.bins))
        if (
            impossible := (counts > 0)
            & ~likelihood.nominal.any(axis=0)
            & ~likelihood.changes.any(axis=(0, 1, 2))
        ).any():
            raise ValueError(
                f"Events were observed in bin {np.argwhere(impossible)[0, 1]}, where no sample has any."
            )
        rows = likelihood.rows_of(counts)
        if auxiliary is None:
            return rows
        names = [likelihood.names[j] for j in likelihood.constrained]
        table = as_table(as_row(auxiliary, names), "auxiliary")
        rows = np.repeat(rows, len(table), axis=0) if len(rows) == 1 else rows
        if len(table) not in (1, len(rows)) or (not table.names and table.values.shape[1] != len(names)):
            raise ValueError(f"Give auxiliary= by name, with one value or {len(rows):,} for each.")
        rows[
            :,
            counts.shape[1]
            + np.array(find_columns(table.names or names, names, "the constrained nuisances")),
        ] = table.values
        return rows

    def truth(self, theta: Array) -> Array:
        """(n, P) the points at which toys are thrown. A workspace's further nuisances fit its own observed
        counts best there, and any others are nominal."""
        likelihood, d = self.likelihood, len(self.space)
        if self._ridge is None:
            return np.hstack([theta, np.tile(likelihood.start[d:], (len(theta), 1))])
        if d > 1:
            data = likelihood.data(np.repeat(self._ridge, len(theta), axis=0))
            return likelihood.maximum(data, likelihood.starts(theta, data), list(range(d)))[0]
        return np.column_stack(
            [theta, *(np.interp(theta[:, 0], self._ridge[:, 0], values) for values in self._ridge.T[1:])]
        )

    @cached_property
    def _ridge(self) -> Array | None:
        """For one parameter, the best points along it. For more, the observed row."""
        counts, likelihood = self.workspace.observed() if self.workspace else None, self.likelihood
        if counts is None or len(self.space) > 1:
            return None if counts is None else likelihood.rows_of(counts[None])
        theta = self.space.at(np.linspace(0, 1, 65)[:, None] ** 2)
        data = likelihood.data(likelihood.rows_of(np.tile(counts, (len(theta), 1))))
        return likelihood.maximum(data, likelihood.starts(theta, data), [0])[0]

    def __call__(self, theta: Array, rng: np.random.Generator) -> Array:
        """A pseudo-experiment at each θ, so that it serves as a simulator."""
        return self.likelihood.draw(self.truth(theta), rng)

    @cached_property
    def _scan(self) -> tuple[Array, Array]:
        """Values of θ from which a fit may start, and the expected counts at each."""
        theta = self.space.at(spread(65 if len(self.space) == 1 else 512, len(self.space)))
        return theta, self.likelihood.yields(self.truth(theta)).sum(axis=1).clip(1e-3)

    def modes(self, data: Data) -> tuple[Array, Array]:
        """(modes, n, P) maxima and their heights, from the highest down. One that is hopeless has -∞."""
        likelihood, (theta, expected) = self.likelihood, self._scan
        unit, starts = spread(len(theta), len(self.space)), []

        def best_apart(rows: Array) -> Array:
            heights, chosen = data.counts[rows] @ np.log(expected).T - expected.sum(axis=1), []
            for _ in range(_MODES if likelihood.curves else 1):
                chosen.append(heights.argmax(axis=1))
                heights[np.abs(unit[chosen[-1], None] - unit).max(axis=2) < _APART] = -np.inf
            return np.transpose(chosen)

        for chosen in over_rows(best_apart, len(data.counts), len(theta) // 4).T:
            starts.append(likelihood.maximum(data, likelihood.starts(theta[chosen], data), []))
        points, heights = map(np.array, zip(*starts, strict=True))
        order = np.argsort(-heights, axis=0), np.arange(heights.shape[1])
        points, heights = points[order], heights[order]
        for i in range(1, len(points)):
            same = (
                (np.abs(points[i] - points[:i])[..., : len(self.space)] < 0.02 * self.space.width)
                .all(axis=2)
                .any(axis=0)
            )
            heights[i, same | (heights[i] < heights[0] - _HOPELESS)] = -np.inf
        return points, heights

    def estimate(self, x: Any, *, auxiliary: Any = None) -> Estimate:
        """The best fit of each observation, with the covariance that Fisher's information gives there."""
        rows, d = self.rows(x, auxiliary), len(self.space)
        usable = np.isfinite(rows).all(axis=1)
        data = self.likelihood.data(rows[usable])
        points, heights = self.modes(data)

        def covariance(some: Array) -> Array:
            return self.likelihood.covariance(points[0, some], Data(*(part[some] for part in data)))[
                :, :d, :d
            ]

        found = points[0, :, :d], over_rows(covariance, len(data.counts), points.shape[2] ** 2 // 8 + 1)
        ambiguous = in_place((heights[1:] > heights[0] - 2).any(axis=0), usable, False)
        value, covariances = (in_place(part, usable) for part in found)
        return Estimate(
            self.space.names,
            self.space.rounded(value),
            covariances,
            ambiguous,
            np.zeros(len(rows), dtype=bool),
            ~usable,
        )

    def to_pyhf(self, counts: Array | None, interest: tuple[str, ...]) -> dict[str, Any]:
        if not self.workspace:
            return exported(self.likelihood, self.variances, interest, len(self.space), counts)
        workspace, bins = json.loads(self.workspace.text), self.likelihood.bins
        if counts is not None:
            parts = np.split(counts, np.cumsum([count for _, count in bins])[:-1])
            workspace["observations"] = [
                {"name": name, "data": part.tolist()} for (name, _), part in zip(bins, parts, strict=True)
            ]
        return workspace
