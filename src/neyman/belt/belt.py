"""The confidence belt: a statistic with its null distribution, and everything that follows from the two."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from neyman.belt.inversion import Pieces, invert
from neyman.belt.limits import Limits, OneSided, Significance, band_rows, limits, significance
from neyman.belt.regions import Regions
from neyman.belt.scan import first_scan
from neyman.data import Blocks, Sets, offsets_of
from neyman.data.inputs import as_table, as_theta, check_level
from neyman.data.pairs import Conditions, Dropped, condition_values
from neyman.data.results import draw
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.data.support import Support
from neyman.models.model import row_by_row
from neyman.null.calibration import Calibration
from neyman.null.edges import Edges
from neyman.null.learned import Null, accepted
from neyman.null.learning import learn_null
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows, in_place
from neyman.numerics.optimise import spread
from neyman.numerics.progress import progress
from neyman.numerics.samples import effective_size
from neyman.simulation import map_ordered
from neyman.statistics import Statistic

MAX_REGION_PARAMETERS = 10
SLACK = 0.002  # a θ this near the space is on its bound, since a space taken from pairs falls just short


class Summarised(NamedTuple):
    """A chunk of observations. `summary` and `conditions` hold the usable rows only."""

    usable: Array
    unusual: Array
    summary: Array
    conditions: Array


@dataclass(frozen=True, eq=False, repr=False)
class Belt:
    """Tests of every θ in `space`, the parameters of interest. One belt serves every level.

    Wherever x is taken, `given=` passes known conditions that came apart from x in the simulations.
    """

    statistic: Statistic
    space: Space
    null: Null
    schema: Schema
    conditions: Conditions
    support: Support
    pairs: Calibration | None  # None where the null distribution is assumed and not calibrated
    edges: Edges | None
    dropped: Dropped
    seed: int

    def pvalue(self, theta: Any, x: Any, *, given: Any = None) -> Array:
        """(n,) p-values, row by row. One θ, or one x, serves every row.

        NaN for an x that is unusable, and for a θ outside the space.
        """

        def test(theta: Array, blocks: Blocks) -> Array:
            summary, conditions = self.statistic.summarise(blocks), self._conditions_of(blocks)
            known = np.isfinite(np.hstack([theta, conditions])).all(axis=1)
            return in_place(self.null.pvalue(theta[known], summary[known], conditions[known]), known)

        return row_by_row(test, self.schema, self._parameters(theta), x, given)

    def covers(self, theta: Any, x: Any, level: float = 0.9, *, given: Any = None) -> Array:
        """(n,) whether each θ lies in the region of its x."""
        self.null.check(check_level(level))
        return accepted(self.pvalue(theta, x, given=given), level)

    def critical_value(self, theta: Any, level: float = 0.9, *, given: Any = None) -> Array:
        """(n,) the largest value of the statistic that accepts each θ, at the conditions in `given`."""
        self.null.check(check_level(level))
        theta = self._parameters(theta)
        known = np.empty((1, 0)) if given is None else as_table(given, "given").values
        if known.shape[1] != len(self.conditions):
            raise ValueError(
                f"This belt has {len(self.conditions)} known conditions: pass their values as given=."
            )
        inside, known = np.isfinite(theta).all(axis=1), np.broadcast_to(known, (len(theta), known.shape[1]))
        return in_place(self.null.critical(theta[inside], known[inside], level), inside)

    def region(self, x: Any, level: float = 0.9, *, given: Any = None, executor: Any = None) -> Regions:
        """The confidence region of each observation. With `executor`, chunks of rows run on its workers."""
        self.null.check(check_level(level))
        if len(self.space) > MAX_REGION_PARAMETERS:
            raise ValueError(
                f"Regions are limited to {MAX_REGION_PARAMETERS} parameters, not {len(self.space)}. "
                "Choose some with interest=, or use pvalue and covers."
            )
        observations, nodes = self.schema.read(x, given), self._nodes
        rows = 1 << 17 >> 5 * min(len(self.space) - 1, 2)
        chunks = observations.chunks(most=rows if executor is None else min(rows, len(observations) // 8 + 1))
        parts, flags, start = [], [], 0
        with progress("Regions", len(observations)) as advance:
            for pieces, usable, unusual in map_ordered(
                partial(self._invert_chunk, level, nodes), chunks, executor
            ):
                parts.append(pieces._replace(owner=start + np.flatnonzero(usable)[pieces.owner]))
                flags.append((unusual, ~usable))
                start += len(usable)
                advance(len(usable))

        def accepts(row: int, theta: Array) -> Array:
            one = self.summarise(observations[[row]].load())
            return self.null.excess(one.summary, one.conditions, level)(np.zeros(1, int), theta[None])[0]

        merged = Pieces(*map(np.concatenate, zip(*parts, strict=True)))
        unusual, unusable = map(np.concatenate, zip(*flags, strict=True))
        return Regions(self.space, level, merged, unusual, unusable, accepts)

    def upper_limit(self, x: Any, level: float = 0.95, *, cls: bool = True, given: Any = None) -> Limits:
        """One-sided upper limits, with the band expected at the lower bound of the space.

        With `cls`, each p-value is divided by that of the lower bound, so that a downward fluctuation
        cannot exclude what the experiment has no sensitivity to. That only ever adds coverage.
        """
        return limits(self, self.chunks(x, given), check_level(level), 1, cls)

    def lower_limit(self, x: Any, level: float = 0.95, *, cls: bool = False, given: Any = None) -> Limits:
        """One-sided lower limits: `upper_limit` mirrored."""
        return limits(self, self.chunks(x, given), check_level(level), -1, cls)

    def significance(self, x: Any, null: float | None = None, *, given: Any = None) -> Significance:
        """How strongly each x favours a value above `null`: by default 0, or else the space's lower bound."""
        return significance(self, self.chunks(x, given), null)

    def summarise(self, blocks: Blocks) -> Summarised:
        usable, blocks = self.schema.keep_usable(blocks)
        summary = self.statistic.summarise(blocks)
        unusual = self.support.unusual(blocks)
        known = self._conditions_of(blocks)
        somewhere = np.tile(self.space.lower + 0.382 * self.space.width, (len(summary), 1))
        sound = ~np.isnan(self.statistic.paired(somewhere, summary)) & np.isfinite(known).all(axis=1)
        usable[usable] = sound
        return Summarised(usable, in_place(unusual[sound], usable, False), summary[sound], known[sound])

    def _conditions_of(self, blocks: Blocks) -> Array:
        """NaN for a row whose conditions are missing, or beyond those at which the belt was calibrated."""
        known = condition_values(self.conditions, blocks)
        if self.pairs is not None and self.conditions:
            least, most = self.pairs.conditions.min(axis=0), self.pairs.conditions.max(axis=0)
            slack = 0.05 * (most - least) + 1e-6 * np.abs(most)
            known[~((known >= least - slack) & (known <= most + slack)).all(axis=1)] = np.nan
        return known

    def chunks(self, x: Any, given: Any) -> Iterator[Summarised]:
        return map(self.summarise, self.schema.read(x, given).chunks())

    def one_sided(self, direction: int) -> tuple[OneSided, Null]:
        """The statistic that rejects θ above (1) or below (-1) the best fit, with its null distribution."""
        if len(self.space) != 1:
            raise ValueError(
                f"Limits and significance concern one parameter. Choose it from {self.space} with interest=."
            )
        if self.pairs is None or self.edges is None:
            raise ValueError("Limits and significance need a calibrated belt: use calibrate or toys.")
        if direction not in self._one_sided:
            statistic = OneSided(self.statistic, self.edges, direction)
            self._one_sided[direction] = statistic, self._calibrate_signed(statistic, self.pairs)
        return self._one_sided[direction]

    def _calibrate_signed(self, statistic: OneSided, pairs: Calibration) -> Null:
        return learn_null(statistic, replace(pairs, summary=statistic.extend(pairs.summary)), self.seed)

    def typical_at(self, value: float, direction: int) -> Array:
        """(5, m, k) summaries of observations at each σ of the band that θ = `value` gives."""
        assert self.pairs is not None
        statistic, null = self.one_sided(direction)
        nearest = self.pairs.summary[np.argsort(np.abs(self.pairs.theta[:, 0] - value))[:3_000]]
        below = null.pvalue(np.full((len(nearest), 1), value), statistic.extend(nearest), nearest[:, :0])
        return nearest[band_rows(below, 1 if null.discrete else 3)]

    def simulations_near(self, value: float) -> tuple[float, float]:
        """The calibration pairs within about 2σ of `value`, which vouch for its tail, and all of them."""
        assert self.pairs is not None and self.edges is not None
        resolution = np.interp(value, [self.space.lower[0], self.space.upper[0]], self.edges.resolution[:, 0])
        distance = np.abs(self.pairs.theta[:, 0] - value)
        near = distance <= max(2 * resolution, np.sort(distance)[20])
        return effective_size(self.pairs.weights[near]), len(near)

    @cached_property
    def _one_sided(self) -> dict[int, tuple[OneSided, Null]]:
        return {}

    def _parameters(self, theta: Any) -> Array:
        """The parameters of interest, from those or from all of them. NaN outside the space."""
        table = as_table(theta, "theta")
        full = self.pairs.original if self.pairs else ()
        if table.names is None and len(self.space) < len(full) == table.values.shape[1]:
            theta = replace(table, names=full)
        values = as_theta(theta, self.space.names)[0]
        inside = self.space.contains(values, SLACK)
        if np.isfinite(values).any() and not inside.any():
            raise ValueError(
                f"theta lies outside {self.space}, where nothing is claimed. Calibrate on a wider space."
            )
        return np.where(inside[:, None], values.clip(self.space.lower, self.space.upper), np.nan)

    def _invert_chunk(self, level: float, nodes: Array, blocks: Blocks) -> tuple[Pieces, Array, Array]:
        chunk = self.summarise(blocks)
        rows = same = np.arange(len(chunk.summary))
        if self.null.discrete:  # counts repeat
            both = np.hstack([chunk.summary, chunk.conditions])
            rows, same = distinct_rows(both)
        excess = self.null.excess(chunk.summary[rows], chunk.conditions[rows], level)
        pieces = self.invert(excess, len(rows), nodes)
        by_row = Sets(
            np.arange(len(pieces.owner)), offsets_of(np.bincount(pieces.owner, minlength=len(rows)))
        )
        copies = by_row[same]
        return (
            Pieces(copies.owners, *(part[copies.values] for part in pieces[1:])),
            chunk.usable,
            chunk.unusual,
        )

    def invert(self, excess: Any, n: int, nodes: Array | None = None) -> Pieces:
        return invert(excess, n, self.space, self._nodes if nodes is None else nodes)

    @cached_property
    def _nodes(self) -> Array:
        return first_scan(self.null, self.space, self.pairs)

    def signature(self) -> Array:
        """Answers on a few rows, by which `load` recognises the user's own objects."""
        points = self.space.lower + self.space.width * spread(5, len(self.space))
        return self.statistic.evaluate(points[None], self.statistic.summarise(self.support.examples)[:, None])

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {self.statistic!r} on {self.space}: {self.null}"

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Critical values against θ."""
        return draw(self, ax, **options)
