"""The confidence belt: a statistic with its null distribution, and everything that follows from the two."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from neyman.belt.first_scan import first_scan
from neyman.belt.gaps import Gaps
from neyman.belt.inversion import Pieces, invert
from neyman.belt.limits import Limits, Significance, limits, no_signal, significance
from neyman.belt.regions import Regions
from neyman.data import Blocks, Sets, offsets_of
from neyman.data.axes import Periodic
from neyman.data.blocks import GIVEN
from neyman.data.glossary import explained
from neyman.data.input_check import names_columns, read_x, row_by_row
from neyman.data.inputs import as_row, as_table, as_theta, check_lengths
from neyman.data.observations import Observations
from neyman.data.pairs import Conditions, Dropped, condition_names, condition_values, conditions_from
from neyman.data.results import draw
from neyman.data.schema import Schema
from neyman.data.space import Space
from neyman.data.support import Support
from neyman.null.calibration import Calibration
from neyman.null.protocol import CalibratedNull, Null, accepted
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows, flattened, in_place
from neyman.numerics.optimise import Batched
from neyman.numerics.progress import progress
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


@explained
@dataclass(frozen=True, eq=False, repr=False)
class Belt:
    """Tests of every θ in `space`, and the regions and limits that follow. One belt serves every level.

    It comes from `calibrate` or `toys`, or as the `.belt` of an analysis. Wherever θ is taken, it holds the
    p parameters of interest, or else all the parameters.
    """

    null: Null
    schema: Schema
    conditions: Conditions
    support: Support | None  # None for a posterior that was trained elsewhere
    dropped: Dropped

    @property
    def statistic(self) -> Statistic:
        """T(θ, x), as a function of the parameters of interest. Large values reject."""
        return self.null.statistic

    @property
    def space(self) -> Space:
        """The parameters of interest."""
        return self.null.space

    @property
    def pairs(self) -> Calibration | None:
        """The calibration pairs, with each x as the statistic sees it; None if there was no calibration."""
        return self.null.pairs

    @cached_property
    def gaps(self) -> Gaps | None:
        """The parts of the space that the pairs leave out, where nothing is claimed, if there are any."""
        if self.pairs is None or self.null.simulates:
            return None
        return Gaps.of(self.pairs.theta[:, : len(self.space)], self.null.scanned)

    def pvalue(self, theta: Any, x: Any, *, given: Any = None, auxiliary: Any = None) -> Array:
        """(n,) p-values, P(T ≥ T(θ, x) | θ), row by row. One θ, or one x, serves every row of the other.

        With nuisances it is the largest over them. It is NaN for an unusable x, and for θ outside the
        space or in one of its `gaps`.
        """

        def test(theta: Array, blocks: Blocks) -> Array:
            summary = self.statistic.summarise(blocks)
            return self.pvalue_of(theta, summary, condition_values(self.conditions, blocks))

        return row_by_row(test, self.schema, self._parameters(theta), self.read(x, given, auxiliary), None)

    def pvalue_error(self, theta: Any, x: Any) -> Array:
        """(n,) Monte Carlo standard errors of `pvalue`, √(p (1 - p) / toys). Only `toys` have them."""
        return self.null.pvalue_error(self.pvalue(theta, x))

    def covers(
        self, theta: Any, x: Any, level: float = 0.9, *, given: Any = None, auxiliary: Any = None
    ) -> Array:
        """(n,) whether each θ lies in the region of its x, that is, whether its p-value exceeds 1 - level."""
        self.null.check(level)
        return accepted(self.pvalue(theta, x, given=given, auxiliary=auxiliary), level)

    def critical_value(self, theta: Any, level: float = 0.9, *, given: Any = None) -> Array:
        """(n,) the largest value of the statistic at which each θ is accepted.

        Args:
            given: the values of the known conditions, if there are any: (n, g), or one row for every θ.
                Named ones are matched by name. Beyond those of the calibration, the result is NaN.
        """
        self.null.check(level)
        theta = self._parameters(theta)
        known = conditions_from(given, self.conditions, self.schema)
        if len(theta) != 1 != len(known):
            check_lengths(theta=theta, given=known)
        _, theta, known = flattened(theta, known)
        inside = self.claims(theta) & self._calibrated_at(known)
        return in_place(self.null.critical(theta[inside], known[inside], level), inside)

    def region(
        self, x: Any, level: float = 0.9, *, given: Any = None, auxiliary: Any = None, executor: Any = None
    ) -> Regions:
        """The confidence region of each observation: every θ in the space whose p-value exceeds 1 - level.

        Its `.lower` and `.upper` are (n, p), in the units of θ, for up to 10 parameters of interest.
        """
        self.null.check(level)
        if len(self.space) > MAX_REGION_PARAMETERS:
            raise ValueError(
                f"Regions are limited to {MAX_REGION_PARAMETERS} parameters, not {len(self.space)}. "
                "Choose some with interest=, or use pvalue and covers."
            )
        observations = self.read(x, given, auxiliary)
        _ = self._nodes, self.gaps  # found here, and not by each worker
        rows = 1 << 17 >> 5 * min(len(self.space) - 1, 2)
        chunks = observations.chunks(most=rows if executor is None else min(rows, len(observations) // 8 + 1))
        parts, flags, start = [], [], 0
        with progress("Regions", len(observations)) as advance:
            for pieces, usable, unusual, at_gap in map_ordered(
                partial(self._invert_chunk, level), chunks, executor
            ):
                parts.append(pieces._replace(owner=start + np.flatnonzero(usable)[pieces.owner]))
                flags.append((unusual, ~usable, at_gap))
                start += len(usable)
                advance(len(usable))

        merged = Pieces(*map(np.concatenate, zip(*parts, strict=True)))
        unusual, unusable, at_gap = map(np.concatenate, zip(*flags, strict=True))
        accepts = partial(self._accepts, observations, level) if len(self.space) > 1 else None
        return Regions(self.space, level, merged, unusual, unusable, accepts, at_gap)

    def upper_limit(
        self,
        x: Any,
        level: float = 0.95,
        *,
        cls: bool = True,
        null: float | None = None,
        given: Any = None,
        auxiliary: Any = None,
    ) -> Limits:
        """(n,) one-sided upper limits on the one parameter of interest, with the band expected for no signal.

        Args:
            cls: whether to exclude by CLs = p(θ) / p(no signal), so that a downward fluctuation cannot
                exclude what the experiment has no sensitivity to. It only adds coverage.
            null: the value of θ that stands for no signal. By default it is 0, or else the lower bound.
        """
        return self._limits(1, self.summarised(x, given, auxiliary), level, cls, null)

    def lower_limit(
        self,
        x: Any,
        level: float = 0.95,
        *,
        cls: bool = False,
        null: float | None = None,
        given: Any = None,
        auxiliary: Any = None,
    ) -> Limits:
        """(n,) one-sided lower limits on the one parameter of interest: `upper_limit` mirrored.

        Args:
            cls: whether to exclude by p(θ) / p(no signal).
            null: the value of θ that stands for no signal. By default it is 0, or else the upper bound.
        """
        return self._limits(-1, self.summarised(x, given, auxiliary), level, cls, null)

    def significance(
        self, x: Any, null: float | None = None, *, given: Any = None, auxiliary: Any = None
    ) -> Significance:
        """(n,) how strongly each x favours θ above `null`: Z = Φ⁻¹(1 - p) in σ, from a one-sided p-value.

        Args:
            null: the value of θ that stands for no signal. By default it is 0, or else the lower bound.
        """
        if self.gaps and len(self.space) == 1 and self.gaps.hold(np.array([no_signal(self.space, null, 1)])):
            raise ValueError(f"No signal lies in a gap of the pairs ({self.gaps}). Simulate there.")
        return significance(
            self._one_sided(-1), self.statistic.rare, self.summarised(x, given, auxiliary), null
        )

    def summarised(self, x: Any, given: Any = None, auxiliary: Any = None) -> Iterator[Summarised]:
        """The observations as the null distribution takes them, a chunk of rows at a time."""
        return map(self._summarise, self.read(x, given, auxiliary).chunks())

    def pvalue_of(self, theta: Array, summary: Array, conditions: Array) -> Array:
        """`pvalue`, for observations that are summarised already and an (n, p) array of θ."""
        known = self.claims(theta) & self._calibrated_at(conditions)
        theta = self.space.wrapped(theta[known]).clip(self.space.lower, self.space.upper)
        return in_place(self.null.pvalue(theta, summary[known], conditions[known]), known)

    def region_sizes(self, summary: Array, conditions: Array, level: float) -> Array:
        """(n,) the length, area or volume of the regions of observations that are summarised already."""
        pieces = self._invert(self._excess(summary, conditions, level), len(summary))
        return np.bincount(pieces.owner, pieces.size, len(summary))

    def plot(self, ax: Any = None, *, level: Any = 0.9, given: Any = None, points: int | None = None) -> Any:
        """Draw the critical values against θ, and return the axes.

        Args:
            level: one confidence level, or several.
            given: the values at which known conditions are held; by default their medians.
            points: the number of θ along each axis.
        """
        return draw(self, ax, level=level, given=given, points=points)

    def _accepts(self, observations: Observations, level: float, row: int, theta: Array) -> Array:
        one = self._summarise(observations[[row]].load())
        return self._excess(one.summary, one.conditions, level)(
            np.zeros(1, int), self.space.rounded(theta)[None]
        )[0]

    def read(self, x: Any, given: Any = None, auxiliary: Any = None) -> Observations:
        """The observations, checked, in the columns of the simulations."""
        x, auxiliary = self.statistic.prepared(x, auxiliary)
        return read_x(x, self.known_apart(given), self.schema, auxiliary)

    def known_apart(self, given: Any) -> Any:
        """`given`, if the conditions come apart from x. If they are its columns, it may only name them."""
        names = condition_names(self.conditions, self.schema)
        if given is None or not names or GIVEN in self.schema.parts:
            return given
        if not names_columns(given) or not set(self.schema.locate(given)) <= set(self.conditions):
            raise ValueError(f"Put the known conditions ({', '.join(names)}) in x, and leave given= out.")
        return None

    def _summarise(self, blocks: Blocks) -> Summarised:
        usable, blocks = self.schema.keep_usable(blocks)
        summary, unusual = (
            self.statistic.summarise(blocks),
            self.support.unusual(blocks) if self.support else np.zeros(usable.sum(), dtype=bool),
        )
        known = condition_values(self.conditions, blocks)
        somewhere = np.tile(self.space.at(np.full(len(self.space), 0.382)), (len(summary), 1))
        sound = ~np.isnan(self.statistic.paired(somewhere, summary)) & self._calibrated_at(known)
        usable[usable] = sound
        return Summarised(usable, in_place(unusual[sound], usable, False), summary[sound], known[sound])

    def claims(self, theta: Array, slack: float = SLACK) -> Array:
        """(n,) whether each θ of an (n, p) array lies in the space, and in none of its gaps.

        Args:
            slack: widens each side of the space by this share of its range.
        """
        inside = self.null.scanned.contains(theta, slack)
        return inside & ~self.gaps.hold(self.space.wrapped(theta)) if self.gaps else inside

    def _excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        excess = self.null.excess(summary, conditions, level)
        return self.gaps.closed(excess) if self.gaps else excess

    def _limits(self, direction: int, chunks: Iterator[Summarised], *settings: Any) -> Limits:
        found = limits(self._one_sided(direction), self._invert, chunks, *settings)
        if not self.gaps:
            return found
        value, expected = (self.gaps.across(part, direction) for part in (found.value, found.expected))
        return replace(
            found,
            value=value,
            expected=expected,
            is_bound=found.is_bound | self.gaps.hold(found.value[:, None]),
        )

    def _calibrated_at(self, conditions: Array) -> Array:
        """False for a row whose conditions are missing, or beyond those of the calibration pairs."""
        if self.pairs is None or not self.conditions:
            return np.ones(len(conditions), dtype=bool)
        least, most = self.pairs.conditions.min(axis=0), self.pairs.conditions.max(axis=0)
        slack = 0.05 * (most - least) + 1e-6 * np.abs(most)
        return ((conditions >= least - slack) & (conditions <= most + slack)).all(axis=1)

    def _one_sided(self, direction: int) -> CalibratedNull:
        if len(self.space) != 1:
            raise ValueError(
                f"Limits and significance concern one parameter. Choose it from {self.space} with interest=."
            )
        if self.space.are(Periodic).any():
            raise ValueError(f"{self.space} has no upper or lower side, and so no limits. Use region.")
        if direction not in self._sides:
            self._sides[direction] = self.null.one_sided(direction)
        return self._sides[direction]

    @cached_property
    def _sides(self) -> dict[int, CalibratedNull]:
        return {}

    def _parameters(self, theta: Any) -> Array:
        """The parameters of interest, from those or from all of them. NaN outside the space."""
        theta = as_row(theta, self.space.names)
        table = as_table(theta, "theta")
        full = self.pairs.original if self.pairs else ()
        if table.names is None and len(self.space) < len(full) == table.values.shape[1]:
            theta = replace(table, names=full)
        values = self.space.wrapped(as_theta(theta, self.space.names)[0])
        inside = self.null.scanned.contains(values, SLACK)
        if np.isfinite(values).any() and not inside.any():
            raise ValueError(
                f"theta lies outside {self.space}, where nothing is claimed. Calibrate on a wider space."
            )
        return np.where(inside[:, None], values.clip(self.space.lower, self.space.upper), np.nan)

    def _invert_chunk(self, level: float, blocks: Blocks) -> tuple[Pieces, Array, Array, Array]:
        chunk = self._summarise(blocks)
        rows = same = np.arange(len(chunk.summary))
        if self.null.discrete:  # counts repeat
            rows, same = distinct_rows(np.hstack([chunk.summary, chunk.conditions]))
        observed = chunk.summary[rows], chunk.conditions[rows], level
        pieces, at_gap = self._invert(self._excess(*observed), len(rows)), np.zeros(len(rows), dtype=bool)
        if self.gaps:  # a region reaches one if it would be larger without them
            whole = self._invert(self.null.excess(*observed), len(rows))
            sizes = [np.bincount(each.owner, each.size, len(rows)) for each in (pieces, whole)]
            at_gap = sizes[1] > sizes[0] * (1 + 1e-4 * 5 ** len(self.space))
        counts = np.bincount(pieces.owner, minlength=len(rows))
        copies = Sets(np.arange(len(pieces.owner)), offsets_of(counts))[same]
        pieces = Pieces(copies.owners, *(part[copies.values] for part in pieces[1:]))
        return pieces, chunk.usable, chunk.unusual, in_place(at_gap[same], chunk.usable, False)

    def _invert(self, excess: Batched, n: int) -> Pieces:
        return invert(excess, n, self.null.scanned, self._nodes, frugal=self.null.simulates)

    @cached_property
    def _nodes(self) -> Array:
        return first_scan(self.null)

    def __repr__(self) -> str:
        return f"Belt of {self.statistic!r} on {self.space}: {self.null}"
