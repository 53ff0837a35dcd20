"""Where a search for the best θ should start: a linear guess at θ from x, in each of many cells of the space.

Within a small cell, θ and x are jointly about normal. So one matrix product tells which cells could
have given an x.
"""

from dataclasses import dataclass

import numpy as np

from neyman.numerics import Array

_MOST_FEATURES = 40
_MOST_LEVELS = 10  # halvings of the space


@dataclass(frozen=True, eq=False)
class Atlas:
    projection: Array  # (k, f) onto the main directions of x
    quadratic: Array  # (terms, cells): log p(x | cell), as coefficients of `_terms`
    linear: Array  # (cells, f + 1, d): the guess
    boxes: Array  # (cells, 2, d), to which the guess is held

    @classmethod
    def of(cls, inputs: Array, d: int, x: Array) -> Atlas:
        """`inputs` are the d scaled parameters and then any conditions, which the (n, k) `x` holds too."""
        projection = np.linalg.eigh(np.cov(x.T).reshape(x.shape[1], -1))[1][:, -_MOST_FEATURES:]
        f = projection.shape[1]
        levels = int(np.clip(np.log2(len(x) / (16 + 4 * f)), 0, min(_MOST_LEVELS, 4 + 3 * inputs.shape[1])))
        cells = np.arange(len(x) >> levels << levels)[None]
        for _ in range(levels):
            widest = inputs[cells].std(axis=1).argmax(axis=1)
            order = inputs[cells, widest[:, None]].argsort(axis=1)
            cells = np.take_along_axis(cells, order, axis=1).reshape(2 * len(cells), -1)
        theta, x = inputs[cells, :d], x[cells] @ projection
        mean, centre = x.mean(axis=1, keepdims=True), theta.mean(axis=1, keepdims=True)
        offsets = (x - mean).swapaxes(1, 2) / cells.shape[1]
        precision = np.linalg.inv(offsets @ (x - mean) + 1e-5 * np.eye(f))
        slope, pull = precision @ offsets @ theta, (mean @ precision)[:, 0]
        constant = (np.linalg.slogdet(precision)[1] - (pull * mean[:, 0]).sum(axis=1)) / 2
        i, j = np.triu_indices(f)
        quadratic = np.column_stack([-precision[:, i, j] * np.where(i == j, 0.5, 1), pull, constant]).T
        lower, upper = theta.min(axis=1), theta.max(axis=1)
        boxes = np.stack([1.5 * lower - upper / 2, 1.5 * upper - lower / 2], axis=1)
        return cls(
            projection, quadratic.copy(), np.concatenate([slope, centre - mean @ slope], axis=1), boxes
        )

    def guesses(self, x: Array, count: int) -> tuple[Array, Array]:
        """(n, count, d) values of θ from the likeliest cells, and the log-density of x in each of those."""
        x = x @ self.projection
        (i, j), affine = np.triu_indices(x.shape[1]), np.column_stack([x, np.ones(len(x))])
        heights = np.hstack([x[:, i] * x[:, j], affine]) @ self.quadratic
        count = min(count, heights.shape[1])
        cells = np.argpartition(heights, -count, axis=1)[:, -count:]
        theta = (affine[:, None, None] @ self.linear[cells])[:, :, 0]
        return theta.clip(*np.moveaxis(self.boxes[cells], 2, 0)), np.take_along_axis(heights, cells, axis=1)
