"""A summed log-likelihood as a polynomial in θ, so that an observation of any size has a short summary.

Up to four parameters it is a Chebyshev series over the whole space. With more that would take too many nodes,
and it is the quadratic about the maximum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.data import Sets
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.numerics import Array
from neyman.numerics.optimise import derivatives, descend, lattice
from neyman.numerics.threads import over_rows

_NODES = {1: 40, 2: 14, 3: 7, 4: 5}  # along each parameter
_FIRST_EVENTS, _CURVATURE_EVENTS = 32, 512  # of an observation: to find its maximum roughly, and its shape
_STEP = 0.01  # of a finite difference, where the space is (-1, 1)


@dataclass(frozen=True, eq=False)
class Polynomials:
    space: Space

    def unit(self, theta: Array) -> Array:
        """θ on (-1, 1), along each axis's own scale."""
        scale = Straightening(self.space)
        return (2 * (scale(theta) - scale.straight.lower) / scale.straight.width - 1).clip(-1, 1)

    def theta(self, unit: Array) -> Array:
        scale = Straightening(self.space)
        return scale.invert(scale.straight.lower + scale.straight.width * (unit + 1) / 2)

    @property
    def orders(self) -> Array:
        """(K,) the degree of each term."""
        d = len(self.space)
        return lattice(_NODES[d], d).sum(axis=1) if d in _NODES else np.repeat([1, 2], [d, d * (d + 1) // 2])

    def __call__(self, unit: Array) -> Array:
        """(..., K) terms."""
        if (d := len(self.space)) not in _NODES:
            i, j = np.triu_indices(d)
            return np.concatenate([unit, unit[..., i] * unit[..., j]], axis=-1)
        result = np.ones((*unit.shape[:-1], 1))
        for values in np.moveaxis(unit, -1, 0):
            terms = np.polynomial.chebyshev.chebvander(values, _NODES[d] - 1)
            size = result.shape[-1] * terms.shape[-1]
            result = (result[..., None] * terms[..., None, :]).reshape(*unit.shape[:-1], size)
        return result

    def of_sums(self, model: Any, events: Sets) -> Array:
        """(n, K) coefficients. `events` holds the model's summary of each event."""
        if (d := len(self.space)) not in _NODES:
            return over_rows(lambda rows: self._quadratics(model, events[rows]), len(events), 8_192)
        roots = np.cos(np.pi * (lattice(_NODES[d], d) + 0.5) / _NODES[d])
        nodes, owners = self.theta(roots)[None], events.owners

        def add(rows: Array) -> Array:
            starts = np.flatnonzero(np.diff(owners[rows], prepend=-1))
            sums = np.add.reduceat(model.score(nodes, events.values[rows, None]), starts)
            return np.column_stack([owners[rows[starts]], sums])

        parts = over_rows(add, len(owners), len(roots))
        sums = np.add.reduceat(parts[:, 1:], np.searchsorted(parts[:, 0], np.arange(len(events))))
        return np.linalg.solve(self(roots), sums.T).T

    def _quadratics(self, model: Any, events: Sets) -> Array:
        n, d, sizes = len(events), len(self.space), events.sizes
        place = np.arange(min(_FIRST_EVENTS, sizes.max()))
        first = events.values[events.offsets[:-1, None] + np.minimum(place, sizes[:, None] - 1)]

        def of_first(rows: Array, unit: Array) -> Array:
            scores = model.score(self.theta(unit)[:, :, None], first[rows, None])
            return -(scores * (place < sizes[rows, None, None])).sum(axis=2)

        edge, step = np.full(d, 1 - _STEP), np.full((n, d), _STEP)
        centre = descend(of_first, np.zeros((n, d)), -edge, edge, 20 * step)[0]
        slope, bend, _ = derivatives(of_first, np.arange(n), centre, step)
        for row in np.flatnonzero(sizes > len(place)):
            found = self._refined(model, events[row], centre[row], slope[row], bend[row])
            centre[row], slope[row], bend[row] = found
        bend, (i, j) = _positive(bend) / _STEP**2, np.triu_indices(d)
        return np.hstack(
            [(bend @ centre[..., None])[..., 0] - slope / _STEP, -bend[:, i, j] / (1 + (i == j))]
        )

    def _refined(
        self, model: Any, events: Array, centre: Array, slope: Array, bend: Array
    ) -> tuple[Array, ...]:
        """One observation's centre, slope and bend after three steps of Newton's method on every event."""
        d, few = len(centre), events[:_CURVATURE_EVENTS]

        def cost(some: Array, unit: Array) -> Any:
            parts = np.array_split(some, len(some) // 4_096 + 1)
            return -sum(model.score(self.theta(unit)[:, None], part[None]).sum(axis=1) for part in parts)

        def of_few(_: Array, unit: Array) -> Array:
            return cost(few, unit[0])[None] * len(events) / len(few)

        for turn in range(3):
            centre = (centre - _STEP * np.linalg.solve(_positive(bend), slope)).clip(_STEP - 1, 1 - _STEP)
            if turn < 2:
                bend = derivatives(of_few, np.zeros(1), centre[None], np.full((1, d), _STEP))[1][0]
            values = cost(events, centre + 1e-6 * np.eye(d + 1, d, -1))
            slope = (values[1:] - values[0]) * _STEP / 1e-6
        return centre, slope, bend


def _positive(bend: Array) -> Array:
    sizes, axes = np.linalg.eigh(bend)
    return (axes * np.abs(sizes).clip(0.1 * _STEP**2)[..., None, :]) @ axes.swapaxes(-1, -2)
