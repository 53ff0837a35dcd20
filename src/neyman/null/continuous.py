"""The null distribution of a continuous statistic, learned from pairs.

The less a distribution changes with θ, the better it is learned. So the statistic is first put on the scale
where it changes least: its root, its ranks, or for one parameter its signed root, whose two tails are then
added. `at(points, margin)` gives a function from the statistic to its normal score.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from neyman.null.conditional import BOTH_TAILS, UPPER_TAIL, Conditional, Ranks
from neyman.null.edges import Edges
from neyman.numerics import Array
from neyman.numerics.samples import at_most
from neyman.numerics.smoothing import Smoother
from neyman.numerics.threads import over_rows


@dataclass(frozen=True, eq=False)
class Root:
    origin: float
    unit: float

    def __call__(self, statistic: Array) -> Array:
        relative = ((statistic - self.origin) / self.unit).clip(-1e100, 1e100)
        return np.sign(relative) * np.sqrt(np.abs(relative))


@dataclass(frozen=True, eq=False)
class OneTail:
    scale: Root | Ranks | None
    edges: Edges | None
    conditional: Conditional

    def at(self, points: Array, margin: Array | None = None) -> Callable[[Array], Array]:
        score, edges = self.conditional.at(points, margin), self.edges
        distances = edges.distances(points) if edges else points

        def scored(statistic: Array) -> Array:
            y = (
                statistic.clip(-1e100, 1e100)
                if self.scale is None
                else self.scale(statistic.clip(-1e300, 1e300))
            )
            return score(edges.unfold(y, distances) if edges else y)

        return scored


@dataclass(frozen=True, eq=False)
class Signing:
    """From a statistic, and whether it rises with θ, to a variable that is close to normal."""

    root: Root
    edges: Edges | None

    def at(self, points: Array) -> Callable[[Array, Array], Array]:
        distances = self.edges.distances(points) if self.edges else points

        def signed(statistic: Array, rising: Array) -> Array:
            if self.edges is None:
                return np.where(rising, 1, -1) * self.root(statistic).clip(0)
            return self.edges.signed_root(statistic.clip(max=1e100), rising, distances)

        return signed


@dataclass(frozen=True, eq=False)
class TwoTails:
    scale: Signing
    conditional: Conditional

    def at(self, points: Array, margin: Array | None = None) -> Callable[[Array], Array]:
        score, signed = self.conditional.at(points), self.scale.at(points)

        def scored(statistic: Array) -> Array:
            high, low = (score(signed(statistic, np.array(rising))) for rising in (True, False))
            tail = (ndtr(-high) + ndtr(low)).clip(1e-15, 1 - 1e-9)
            return np.maximum(-ndtri(tail), np.minimum(high, -low) - 1) - (0 if margin is None else margin)

        return scored


def learn_continuous(
    smoother: Smoother,
    points: Array,
    statistic: Array,
    precision: Array,
    edges: Edges | None,
    sides: tuple[Array, Array] | None,
    rng: np.random.Generator,
) -> OneTail | TwoTails:
    """`edges` is None for a statistic that is signed already. `sides` holds, for one parameter, the statistic
    just off the bounds, and whether it rises with θ."""
    finite = np.isfinite(statistic)
    statistic = statistic.clip(statistic[finite].min(), statistic[finite].max())
    if edges is None:
        return OneTail(None, None, Conditional.fit(smoother, statistic, precision, BOTH_TAILS))
    d, pile = len(edges.space), edges if edges.piles_up else None
    root = Root(0.0 if pile else min(float(statistic.min()), 0.0), edges.unit)
    ranks = Ranks.of(statistic, precision, lambda below: np.sqrt(chdtri(d, 1 - below)))
    if pile:
        ranks = Ranks(ranks.quantiles, np.where(ranks.quantiles > 0, ranks.scores, 0.0))
    distinct, group, counts = np.unique(statistic, return_inverse=True, return_counts=True)
    tied, noise = (counts[group] > 4) & ((statistic > 0) | (pile is None)), rng.random(len(statistic))

    def one_tail(scale: Root | Ranks) -> OneTail:
        y = scale(statistic)
        if tied.any():  # spread each tie upwards, so that its lowest end, where it is judged, is safe
            following = np.append(distinct[1:], 2 * distinct[-1] - np.median(distinct))[group]
            y = y + tied * noise * (scale(following) - y)
        if pile:
            y = pile.unfold(y, pile.distances(points), noise)
        return OneTail(scale, pile, Conditional.fit(smoother, y, precision, UPPER_TAIL))

    if tied.mean() > 0.02 or not finite.all():
        return one_tail(ranks)
    if sides is None:
        fits: list[OneTail | TwoTails] = [one_tail(scale) for scale in (ranks, root)[: 1 if pile else 2]]
    else:
        signing = Signing(root, pile)
        inset, (values, rising) = np.hstack([edges.inset(points[:, :1]), points[:, 1:]]), sides
        y = over_rows(lambda rows: signing.at(inset[rows])(values[rows], rising[rows]), len(inset), 8)
        fits = [TwoTails(signing, Conditional.fit(smoother, y, precision, BOTH_TAILS)), one_tail(ranks)]
    if len(fits) == 1:
        return fits[0]
    return min(fits, key=lambda fit: _akaike(fit, points, statistic, precision))


def _akaike(fit: OneTail | TwoTails, points: Array, statistic: Array, precision: Array) -> float:
    """Akaike's criterion, with the statistic in bins so that scales can be compared."""
    some = at_most(40_000, len(points))
    points, statistic, precision = points[some], statistic[some], precision[some] * len(points) / len(some)
    cuts = np.concatenate([[-np.inf], np.quantile(statistic, ndtr(np.linspace(0, 2.6, 14))), [np.inf]])
    score, bins = fit.at(points), np.searchsorted(cuts, statistic).clip(1)
    lower = np.where(bins == 1, 0, ndtr(score(cuts[bins - 1])))
    # Two tails spend half their freedom on a sign that these bins do not see.
    freedom = fit.conditional.freedom / (2 if isinstance(fit, TwoTails) else 1)
    return float(freedom - precision @ np.log((ndtr(score(cuts[bins])) - lower).clip(1e-6)))
