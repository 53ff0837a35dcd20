"""From calibration pairs to the smooth part of a null distribution, and its repairs."""

import numpy as np

from neyman.null.calibration import Calibration
from neyman.null.continuous import OneTail, TwoTails, learn_continuous
from neyman.null.edges import Edges
from neyman.null.evidence import Evidence
from neyman.null.neighbours import Repaired, repaired
from neyman.null.patches import Patches
from neyman.numerics import Array
from neyman.numerics.smoothing import Basis, Smoother
from neyman.numerics.threads import over_rows
from neyman.statistics import Statistic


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
    t: Array,
    whole: Array,
    left: Array,
    basis: Basis,
    edges: Edges | None,
    seed: int,
) -> tuple[OneTail | TwoTails | Repaired, Evidence, Patches]:
    """The distribution over the x that do not recur, and its margins.

    `whole` is the precision of each pair, of which the share `left` is not among the atoms.
    """
    precision = whole * left
    rows, axis = precision > 0, basis.axes[0]
    points, summary, precision = pairs.points[rows], pairs.summary[rows], precision[rows]
    sides = _sides(statistic, edges, points[:, :1], summary) if edges and pairs.interest == 1 else None
    rng = np.random.default_rng(seed)
    smooth = learn_continuous(Smoother(basis, points), points, t[rows], precision, edges, sides, rng)
    alone, t = points.shape[1] == 1 and not statistic.costly, t[rows]
    fitted = repaired(smooth, statistic, axis, points[:, 0], summary, precision) if alone else smooth
    scores = over_rows(lambda some: fitted.at(points[some])(t[some]), len(t), 8)
    # One smooth axis is followed well, and so is a signed statistic. The largest p-value over some
    # nuisances holds half a margin already.
    blurred = (points.shape[1] > 1 or not rows.all()) * (edges is not None) / (2 if pairs.nuisances else 1)
    evidence = Evidence.of(pairs.points, whole, pairs.space, smooth.conditional.freedom, blurred)
    return fitted, evidence, Patches.of(basis.axes, points, scores, precision)


def _sides(statistic: Statistic, edges: Edges, theta: Array, summary: Array) -> tuple[Array, Array]:
    """The statistic just off the bounds, and whether it rises with θ."""
    theta, step = edges.inset(theta), 0.001 * min(edges.resolution.min(), edges.space.width[0])
    here = statistic.paired(theta, summary)
    return here, statistic.paired(theta + step, summary) > here
