"""The fitted null, as a cache. It is read only at the `REVISION` that wrote it, so it may change freely."""

from neyman.files.saved.data_records import SPACE, TABLE
from neyman.files.saved.layouts import Layout, by_name, later, one_of, optional, record, several
from neyman.null.atoms import Atoms
from neyman.null.calibration import Outcomes
from neyman.null.conditional import Conditional, Ranks
from neyman.null.continuous import OneTail, Root, Signing, TwoTails
from neyman.null.edges import Edges
from neyman.null.evidence import Evidence
from neyman.null.learned import LearnedNull
from neyman.null.neighbours import Repaired
from neyman.null.nuisances import Allowed
from neyman.null.patches import Patches
from neyman.numerics.smoothing import Axis, Basis

OUTCOMES = record(Outcomes, "conditions", tables=by_name(TABLE))
_AXES = several(record(Axis, "knots positions"))
_BASIS = record(Basis, "terms", axes=_AXES)
_TREND = optional(lambda trend: (_BASIS.write(trend[0]), trend[1]), lambda n: (_BASIS.read(n[0]), n[1]))
_EDGES = record(Edges, "unit resolution piles_up", space=SPACE, trend=_TREND)
_ROOT, _RANKS = record(Root, "origin unit"), record(Ranks, "quantiles scores")
_CONDITIONAL = record(Conditional, "coefficients knots shapes freedom", basis=_BASIS, scores=_RANKS)
_CONTINUOUS: Layout = one_of(
    one_tail=record(OneTail, scale=one_of(root=_ROOT, ranks=_RANKS), edges=_EDGES, conditional=_CONDITIONAL),
    two_tails=record(TwoTails, scale=record(Signing, root=_ROOT, edges=_EDGES), conditional=_CONDITIONAL),
    repaired=record(Repaired, "nodes quantiles sizes trust", smooth=later(lambda: _CONTINUOUS)),
)
_ATOMS = record(Atoms, "summary complete coefficients imprecision", outcomes=OUTCOMES, basis=_BASIS)
CACHE = record(
    LearnedNull,
    "span size",
    edges=_EDGES,
    axes=_AXES,
    continuous=_CONTINUOUS,
    atoms=_ATOMS,
    evidence=record(Evidence, "lower upper orders root usual least caution"),
    patches=record(Patches, "centres widths heights", axes=_AXES),
    allowed=record(Allowed, "lower upper quantiles regression unexplained error places"),
)
