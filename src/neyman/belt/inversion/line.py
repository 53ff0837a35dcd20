"""One parameter: intervals, with their end points as roots."""

import numpy as np

from neyman.belt.inversion.pieces import ZOOMS, Pieces, evaluate
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, crossing


def on_line(f: Batched, rows: Array, nodes: Array, steps: int, smooth: bool) -> Pieces:
    grid, found = nodes[None], []
    for zoom in range(ZOOMS):
        values = evaluate(f, rows, grid[..., None])
        grid, last = np.broadcast_to(grid, values.shape), values.shape[1] - 1
        inside = np.pad(values <= 0, ((0, 0), (1, 1)))
        window, node = np.nonzero(inside[:, 1:] != inside[:, :-1])  # starts and ends, alternating
        starts = np.arange(len(node)) % 2 == 0
        inner, outer = node - ~starts, (node - starts).clip(0, last)
        ends, cut = grid[window, inner], inner != outer
        at_inner, at_outer = (window[cut], inner[cut]), (window[cut], outer[cut])
        brackets = grid[at_inner][:, None], grid[at_outer][:, None], values[at_inner], values[at_outer]
        ends[cut] = crossing(f, rows[window[cut]], *brackets, steps)[:, 0]
        found.append((rows[window[::2]], ends[::2], ends[1::2]))

        falling = np.pad(values[:, 1:] < values[:, :-1], ((0, 0), (1, 1)), constant_values=(True, False))
        window, node = np.nonzero(falling[:, :-1] & ~falling[:, 1:] & ~inside[:, 1:-1])
        before, after = (node - 1).clip(0), (node + 1).clip(max=last)
        depth = values[window, node]
        steep = np.maximum(values[window, before], values[window, after]) - depth > 0.02 * depth
        if not smooth:
            steep &= (zoom < 4) & (depth == values.min(axis=1)[window])
        if zoom:  # a dip on the rim of a window was the slope of its parent's
            steep &= ((node > 0) | (grid[window, 0] == nodes[0])) & (
                (node < last) | (grid[window, -1] == nodes[-1])
            )
        if not steep.any():
            break
        window, before, after = window[steep], before[steep], after[steep]
        rows, grid = rows[window], np.linspace(grid[window, before], grid[window, after], 9, axis=1)
    owner, lower, upper = map(np.concatenate, zip(*found, strict=True))
    return Pieces(owner, lower[:, None], upper[:, None], upper - lower)
