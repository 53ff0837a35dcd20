"""A first guess at a likelihood ratio's distribution, from the likelihood that it implies.

Near a bound, or where two branches meet, the distribution has kinks and near-ties that move with θ and that
no smoother can follow. Weighting every calibration x by its likelihood at θ reproduces them. The pairs' own
θ then have only a small, smooth error left to correct.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from neyman.null.edges import Edges
from neyman.numerics import Array
from neyman.numerics.quantile_table import QuantileTable, row_at
from neyman.numerics.samples import at_most
from neyman.numerics.smoothing import Axis
from neyman.numerics.threads import over_rows
from neyman.statistics import Statistic

_SCORES = np.linspace(-2.8, 2.8, 29)
_POOL = 32_768
_MOST_NODES = 257


@dataclass(frozen=True, eq=False)
class Reweighted:
    nodes: Array
    quantiles: Array  # (nodes, scores), of the statistic's root
    signed: bool  # false where there are several branches, so that no side of the best fit can be named

    @classmethod
    def of(
        cls, statistic: Statistic, edges: Edges, axis: Axis, theta: Array, summary: Array, weights: Array
    ) -> Reweighted | None:
        """None if the likelihood is too sharp for a table."""
        count = int(max(65, 2 * edges.space.width[0] / edges.resolution.min()))
        if count > 2 * _MOST_NODES:
            return None
        pool = at_most(_POOL, len(theta))
        theta, summary, weights = theta[pool, 0], summary[pool], weights[pool]
        positions = (1 - np.cos(np.linspace(0, np.pi, min(count, _MOST_NODES)))) / 2
        nodes = np.unique(edges.inset(axis.at(positions)[:, None]))
        against = statistic.against(summary)
        values = over_rows(lambda rows: against(rows, nodes[None, :, None]), len(theta), len(nodes))
        values = values.T.clip(0, 1e6)

        likelihood = np.exp((values.min(axis=0) - values) / (2 * 2.0 ** np.round(np.log2(edges.unit))))
        prior = np.bincount(np.searchsorted((nodes[1:] + nodes[:-1]) / 2, theta), weights, len(nodes))
        likelihood *= weights / (prior @ likelihood).clip(1e-9)
        rising = np.gradient(values, nodes, axis=0) > 0
        minima = (rising[1:] & ~rising[:-1] & (values[1:] < 6 * edges.unit)).sum(axis=0)
        signed = bool(np.mean(minima > 1) < 0.02)
        roots = (
            edges.signed_root(values, rising, edges.distances(nodes[:, None, None]))
            if signed
            else np.sqrt(values / edges.unit)
        )

        levels, quantiles, sizes = ndtr(_SCORES), [], []
        for root, weight in zip(roots, likelihood, strict=True):
            kept = weight > 1e-4 * weight.max()
            order = np.argsort(root[kept])
            root, weight = root[kept][order], weight[kept][order] / weight[kept].sum()
            quantiles.append(np.interp(levels, np.cumsum(weight) - weight / 2, root))
            sizes.append(1 / (weight @ weight))
        # Where a node differs from the typical one by no more than its own noise, the typical one is better.
        table, typical = np.array(quantiles), np.average(quantiles, axis=0, weights=prior + 1e-9)
        below = np.array([np.interp(typical, row, levels) for row in table])
        misfit = np.array(sizes) * ((below - levels) ** 2 / (levels * (1 - levels))).mean(axis=1)
        trust = (1 - 2 / misfit.clip(2))[:, None]
        return cls(nodes, trust * table + (1 - trust) * typical + 1e-9 * _SCORES, signed)

    def at(self, theta: Array) -> Callable[[Array], Array]:
        """From the root at each θ to its normal score."""
        table, row = QuantileTable(self.quantiles, _SCORES), row_at(theta, self.nodes)

        def score(root: Array) -> Array:
            inside, beyond = table.look_up(root, row)
            return inside + np.arcsinh(beyond)

        return score
