"""From calibration pairs to the smooth part of a null distribution, and its repairs."""

from typing import NamedTuple

import numpy as np

from neyman.null.calibration import Calibration
from neyman.null.continuous import OneTail, TwoTails, learn_continuous
from neyman.null.edges import Edges
from neyman.null.evidence import Evidence
from neyman.null.neighbours import Repaired, repaired
from neyman.null.one_sided import OneSided
from neyman.null.patches import Patches
from neyman.numerics import Array
from neyman.numerics.smoothing import Basis, Smoother
from neyman.numerics.threads import over_rows
from neyman.statistics import Statistic

_PLAIN = 70  # effective coefficients, with which a fit along one axis needs no margin yet


class Measured(NamedTuple):
    """All that is asked of the statistic at each pair's own θ, which can be costly."""

    t: Array
    edges: Edges
    sides: tuple[Array, Array] | None  # for one parameter: t just off the bounds, and whether it rises with θ

    @classmethod
    def of(cls, statistic: Statistic, pairs: Calibration) -> Measured:
        theta, summary = pairs.theta[:, : pairs.interest], pairs.summary
        t = statistic.paired(theta, summary)
        if np.isnan(t).any() or not np.isfinite(t).any():
            raise ValueError(
                f"The statistic is NaN or infinite for {(~np.isfinite(t)).sum():,} pairs. Make it finite."
            )
        if isinstance(statistic, OneSided):  # it has allowed for the bounds already
            return cls(t, statistic.edges, None)
        edges = Edges.of(statistic, pairs)
        if pairs.interest > 1:
            return cls(t, edges, None)
        inset, step = edges.inset(theta), 0.001 * min(edges.resolution.min(), edges.space.width[0])
        here, moved = t.copy(), (inset != theta)[:, 0]
        here[moved] = statistic.paired(inset[moved], summary[moved])
        return cls(t, edges, (here, statistic.paired(inset + step, summary) > here))

    def rows(self, rows: Array) -> Measured:
        return Measured(self.t[rows], self.edges, self.sides and (self.sides[0][rows], self.sides[1][rows]))


def basis_for(pairs: Calibration, edges: Edges | None) -> Basis:
    """A layer at each bound is only noise, unless pairs lie on the bounds or the resolution there is fine."""
    points = pairs.points
    layered = np.mean((points == points.min(axis=0)) | (points == points.max(axis=0)), axis=0) > 0.004
    if edges:
        layered[: pairs.interest] |= (edges.resolution < edges.space.width / 40).any(axis=0)
    return Basis.around(
        points, pairs.space.bounds.values(), ends=np.flatnonzero(layered & (len(points) > 1_000)).tolist()
    )


def learn_rest(
    statistic: Statistic,
    pairs: Calibration,
    measured: Measured,
    whole: Array,
    left: Array,
    basis: Basis,
    seed: int,
) -> tuple[OneTail | TwoTails | Repaired, Evidence, Patches]:
    """The distribution over the x that do not recur, and its margins.

    `whole` is the precision of each pair, of which the share `left` is not among the atoms.
    """
    precision = whole * left
    rows, axis = precision > 0, basis.axes[0]
    points, summary, precision = pairs.points[rows], pairs.summary[rows], precision[rows]
    t, bounded, sides = measured.rows(rows)
    edges = None if isinstance(statistic, OneSided) else bounded
    rng = np.random.default_rng(seed)
    smooth = learn_continuous(Smoother(basis, points), points, t, precision, edges, sides, rng)
    alone = points.shape[1] == 1 and not statistic.costly
    fitted = repaired(smooth, statistic, axis, points[:, 0], summary, precision) if alone else smooth
    scores = over_rows(lambda some: fitted.at(points[some])(t[some]), len(t), 8)
    # A signed statistic is followed well. So is one axis, unless outcomes recur or the fit needs much
    # detail. A null changes less along nuisances and conditions than along further parameters of interest.
    d, p, freedom = points.shape[1], pairs.interest, smooth.conditional.freedom
    rough = np.clip(max(10 * (1 - left.mean()), freedom / _PLAIN - 1), 0, 1)
    blurred = 0 if edges is None else rough if d == 1 else 0.75 if p < d else 1
    evidence = Evidence.of(pairs.points, whole, pairs.space, freedom, blurred)
    return fitted, evidence, Patches.of(basis.axes, points, scores, precision)
