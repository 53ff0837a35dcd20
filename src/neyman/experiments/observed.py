"""From what an experiment observed to counts in its bins."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import pdtrc

from neyman.data import Sets, Table
from neyman.data.blocks import default_names, match_columns
from neyman.data.inputs import as_array, as_table
from neyman.data.related import repeats_beyond_chance
from neyman.data.scaling import Scale
from neyman.experiments.binning import Binning
from neyman.experiments.experiment import Channel
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows
from neyman.numerics.samples import at_most


@dataclass(frozen=True, eq=False)
class Counter:
    """What counts the events of one channel."""

    binning: Binning
    names: tuple[str, ...] | None
    scale: Scale
    ends: Array  # (2, k) the least and the greatest simulated value of each column
    may_miss: Array
    heaviest: float  # the greatest yield that one simulated event stands for

    @classmethod
    def of(cls, channel: Channel, binning: Binning, theta: Array, space: Any) -> Counter:
        parts = [
            (part, process.scale(space, theta)) for process in channel.processes for part in process.parts
        ]
        finite = [np.ma.masked_invalid(part.values) for part, _ in parts]
        ends = [
            np.min([v.min(axis=0).filled(np.inf) for v in finite], axis=0),
            np.max([v.max(axis=0).filled(-np.inf) for v in finite], axis=0),
        ]
        sample = np.vstack([part.values[at_most(2_000, len(part.values))] for part, _ in parts])
        heaviest = max(np.abs(part.weights(theta) * part.scale(theta) * scale).max() for part, scale in parts)
        may_miss = np.any([np.ma.getmaskarray(v).any(axis=0) for v in finite], axis=0)
        return cls(
            binning, channel.columns.names, Scale.of(sample), np.array(ends), may_miss, float(heaviest)
        )

    def counts(self, tables: list[Any], channel: str) -> Array:
        """(n, bins) for the events of n observations."""
        each = [self._checked(table, channel) for table in tables]
        owners, count = np.repeat(np.arange(len(each)), [len(v) for v in each]), len(self.binning.centres)
        index = self.binning(np.vstack([np.empty((0, len(self.may_miss))), *each]))
        if repeats := next(filter(None, map(repeated, each[:20])), 0):
            warnings.warn(
                f"{repeats:,} of the observed rows in {channel!r} repeat an earlier one. If they are the "
                "same events, "
                "as overlapping trigger streams give, drop them: each counts again, and fakes an excess.",
                stacklevel=2,
            )
        return (
            np.bincount(owners * count + index, minlength=len(each) * count).reshape(-1, count).astype(float)
        )

    def _checked(self, events: Any, channel: str) -> Array:
        k, what = len(self.may_miss), f"the observed table of {channel!r}"
        if not isinstance(events, Mapping) and not len(events):
            return np.empty((0, k))
        values = match_columns(as_table(events, what), self.names, k, what).values.astype(float)
        missing, (lower, upper) = ~np.isfinite(values), self.scale(self.ends)
        scaled = self.scale(np.where(missing, self.ends[0], values))
        outside = ((values < self.ends[0]) | (values > self.ends[1])) & ~missing
        far = (scaled < 2 * lower - upper) | (scaled > 2 * upper - lower) | (missing & ~self.may_miss)
        # A few events lie past the last simulated one by chance.
        many = outside.any(axis=0) & (
            pdtrc((outside.sum(axis=0) - 1).clip(0), 10 * self.heaviest + 0.05) < 1e-6
        )
        if (wrong := many | far.any(axis=0)).any():
            j, name = (j := int(wrong.argmax())), (self.names or default_names("x", k))[j]
            raise ValueError(
                f"{(outside | far)[:, j].sum():,} observed events in {channel!r} lie where no sample has "
                "any: every sample has "
                f"{name} in [{self.ends[0, j]:.6g}, {self.ends[1, j]:.6g}]. Select the data as the samples "
                "were, or add a sample."
            )
        return values


def repeated(values: Array) -> int:
    """The number of rows that repeat another, if chance does not explain them."""
    if len(values) < 2 or not (count := len(values) - len(distinct_rows(np.nan_to_num(values))[0])):
        return 0
    fine = sum(len(np.unique(column)) > len(values) / 3 and (column % 1 != 0).any() for column in values.T)
    return count if fine > 1 or any(map(repeats_beyond_chance, values.T)) else 0


def counted(x: Any, counters: dict[str, Counter]) -> Array:
    """(n, bins) from a list of observations, or from a single one."""
    several = isinstance(x, Sets) or (isinstance(x, np.ndarray) and x.ndim == 3)
    several = several or (isinstance(x, list | tuple) and not (len(x) and np.isscalar(x[0])))
    observations = list(x) if several else [x]
    if isinstance(x, Sets):
        observations = [Table(events, x.names) for events in observations]

    def part(one: Any, name: str) -> Any:
        if (
            isinstance(one, Mapping)
            and name in one
            and (len(counters) > 1 or name not in (counters[name].names or ()))
        ):
            return one[name]
        if len(counters) > 1:
            raise ValueError(
                f"An observation is a dict with a table for each of {', '.join(counters)}, and lacks "
                f"{name!r}."
            )
        return one

    return np.hstack(
        [
            counter.counts([part(one, name) for one in observations], name)
            for name, counter in counters.items()
        ]
    )


def bin_counts(x: Any, bins: dict[str, int]) -> Array:
    """(n, bins) from rows of counts, or from dicts of them by channel."""
    rows = [x] if isinstance(x, Mapping) else x
    if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        if absent := [name for row in rows for name in bins if name not in row]:
            raise ValueError(
                f"An observation has counts for each of {', '.join(bins)}, and lacks {absent[0]!r}."
            )
        rows = [np.concatenate([np.ravel(row[name]) for name in bins]) for row in rows]
    counts, width = as_array(rows, "The counts").astype(float), sum(bins.values())
    counts = counts.reshape(-1, 1) if width == 1 and counts.ndim < 2 else np.atleast_2d(counts)
    if counts.ndim != 2 or counts.shape[1] != width or (counts < 0).any():
        raise ValueError(
            f"An observation is a row of {width} counts, none of them negative, and no auxiliary data."
        )
    return counts
