"""The one inversion: from a test at every θ to the set of θ that pass, with no grid from the user.

`excess(rows, points)` is at most 0 inside a region. A coarse scan finds everything that might be inside,
dips between its nodes included, and each find is then examined on its own scale.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from neyman.data import Array
from neyman.optimise import Batched, crossing, derivatives, descend, spread
from neyman.parallel import over_rows
from neyman.space import Space

_ZOOMS = 12
_MOST_NODES = 1_000_000  # in one window


class Pieces(NamedTuple):
    """Connected pieces: the row that each belongs to, its bounding box and its size."""

    owner: Array
    lower: Array
    upper: Array
    size: Array


def invert(
    excess: Batched, n: int, space: Space, nodes: Array, steps: int = 40, smooth: bool = True
) -> Pieces:
    """`nodes` (m, d) holds the first scan's values along each axis; `steps` limits refinement of an end.

    Without `smooth`, dips are taken for noise, and only followed for a row that has nothing inside.
    """
    d = len(space)

    def distance(rows: Array, points: Array) -> Array:  # close to linear near an end point
        values = excess(rows, points)
        return np.sqrt(np.fmin(values + 1, 1e200).clip(0)) - 1

    def solve(rows: Array) -> Array:
        if d == 1:
            pieces = _intervals(distance, rows, nodes[:, 0], steps, smooth)
        elif d <= 3:
            pieces = _on_grids(distance, rows, space, len(nodes), steps)
            if smooth and len(missed := np.setdiff1d(rows, pieces.owner)):  # a needle can elude every grid
                found = zip(pieces, _from_minima(excess, distance, missed, space), strict=True)
                pieces = Pieces(*map(np.concatenate, found))
        else:
            pieces = _from_minima(excess, distance, rows, space)
        table = np.column_stack(pieces)
        return table[np.lexsort((table[:, 1], table[:, 0]))]

    table = over_rows(solve, n, len(nodes) ** min(d, 3), 1 << 18) if n else np.empty((0, 2 + 2 * d))
    return Pieces(table[:, 0].astype(int), table[:, 1 : 1 + d], table[:, 1 + d : -1], table[:, -1])


def _evaluate(f: Batched, rows: Array, points: Array) -> Array:
    """`f` in runs that stay in cache."""
    shared = len(points) == 1
    return over_rows(lambda r: f(rows[r], points if shared else points[r]), len(rows), points.shape[1])


def _intervals(f: Batched, rows: Array, nodes: Array, steps: int, smooth: bool) -> Pieces:
    grid, found = nodes[None], []
    for zoom in range(_ZOOMS):
        values = _evaluate(f, rows, grid[..., None])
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


def _on_grids(f: Batched, rows: Array, space: Space, count: int, steps: int) -> Pieces:
    """Shrink windows around whatever may be inside until it fills them, and measure it there.

    A row that cannot be resolved gets no pieces.
    """
    d, found, unresolved = len(space), [], []
    owner, boxes = rows, np.tile([space.lower, space.upper], (len(rows), 1, 1))
    for zoom in range(_ZOOMS):
        values = _scan(f, owner, boxes, count, shared=zoom == 0)
        inside, (hopeful, possible) = values <= 0, _candidates(values)
        labels = _label(possible)

        leads: dict[int, list[Array]] = {}
        worthwhile = np.bincount(labels[hopeful], minlength=labels.max() + 1) > 0
        cell, restless = (boxes[:, 1] - boxes[:, 0]) / (count - 1), set()
        spills = _touches_rim(inside, boxes, space)
        for label, (window, *spans) in enumerate(ndimage.find_objects(labels), 1):
            w = window.start
            if not worthwhile[label]:
                continue
            index = np.array([[s.start - 1 for s in spans], [s.stop for s in spans]])
            index = index + np.array([[-1], [1]]) * spills[w] * (count // 2) if spills[w].any() else index
            index = np.where(spills[w], index, index.clip(0, count - 1))
            box = (boxes[w, 0] + index * cell[w]).clip(space.lower, space.upper)
            leads.setdefault(int(owner[w]), []).append(box)
            if spills[w].any():
                restless.add(int(owner[w]))
        leads = {row: _merge(found_boxes) for row, found_boxes in leads.items()}
        before = np.bincount(owner - rows[0], np.prod(cell * (count - 1) / space.width, axis=1))
        for row, merged in leads.items():
            if (
                sum(np.prod((box[1] - box[0]) / space.width) for box in merged)
                < 0.45 ** (d / 2) * before[row - rows[0]]
            ):
                restless.add(row)

        settled = ~np.isin(owner, list(restless)) & hopeful.any(axis=_axes(d))
        thin = settled & _is_thin(values) & (steps > 20)  # toys cannot afford a finer grid
        found.append(
            _measure(f, owner[settled & ~thin], boxes[settled & ~thin], values[settled & ~thin], steps)
        )
        for w in np.flatnonzero(thin):
            box, fine = _sharpened(f, owner[w : w + 1], boxes[w], values[w : w + 1])
            if 0 < np.sum(fine <= 0) < max(30, 0.5 ** (d - 1) * 0.8 * _candidates(fine)[1].sum()):
                unresolved.append(owner[w])
            found.append(_measure(f, owner[w : w + 1], box, fine, steps))
        if not restless:
            break
        owner = np.array([row for row in sorted(restless) for _ in leads[row]])
        boxes = np.array([box for row in sorted(restless) for box in leads[row]])
    pieces = Pieces(*map(np.concatenate, zip(*found, strict=True)))
    return Pieces(*(part[~np.isin(pieces.owner, [*unresolved, *restless])] for part in pieces))


def _candidates(values: Array) -> tuple[Array, Array]:
    """Nodes that are inside or at the bottom of a dip; and also those beside a valley that passes between."""
    axes = _axes(values.ndim - 1)
    inside, rise = values <= 0, _nearby(values, np.maximum) - values
    hopeful = inside | ((values <= _nearby(values, np.minimum)) & (rise > 0.02 * values))
    possible = hopeful | (values < 0.8 * rise)
    crowded = (possible.mean(axis=axes) > 0.4) & ~inside.any(axis=axes)  # so steep that this is no lead
    possible[crowded] = hopeful[crowded]
    return hopeful, possible


def _is_thin(values: Array) -> Array:
    """Whether much of what might be inside is rim, so that the grid is too coarse for the piece."""
    axes = _axes(values.ndim - 1)
    return np.sum(values <= 0, axis=axes) < (0.72 if len(axes) == 2 else 0.3) * _candidates(values)[1].sum(
        axis=axes
    )


def _sharpened(f: Batched, owner: Array, box: Array, values: Array) -> tuple[Array, Array]:
    """One window on ever finer grids, cropped to the piece and evaluated only near it."""
    d = values.ndim - 1
    for _ in range(24):
        if not _is_thin(values)[0] or values.size * 2**d > _MOST_NODES:
            break
        near = _nearby(_nearby(_candidates(values)[1], np.maximum), np.maximum)
        index = np.argwhere(near[0])
        ends = np.array([index.min(axis=0), index.max(axis=0)])
        unit, crop = ends / (np.array(values.shape[1:]) - 1), (slice(None), *map(slice, ends[0], ends[1] + 1))
        box, values, near = box[0] * (1 - unit) + box[1] * unit, values[crop], near[crop].astype(np.float32)
        for axis in _axes(d):  # a node between every two
            values, near = _halved(values, axis), _halved(near, axis)
        unit = np.argwhere(near[0] == 1) / (np.array(values.shape[1:]) - 1)
        points = box[0] * (1 - unit) + box[1] * unit
        values[near == 1] = over_rows(lambda rows, p=points: f(owner, p[None, rows])[0], len(points))  # type: ignore[misc]
    return box[None], values


def _halved(values: Array, axis: int) -> Array:
    doubled = np.repeat(values, 2, axis=axis).swapaxes(0, axis)
    return ((doubled[:-1] + doubled[1:]) / 2).swapaxes(0, axis)


def _axes(d: int) -> tuple[int, ...]:
    return tuple(range(1, d + 1))


def _scan(f: Batched, owner: Array, boxes: Array, count: int, shared: bool = False) -> Array:
    d = boxes.shape[2]
    unit = np.indices([count] * d).reshape(d, -1).T / (count - 1)
    boxes = boxes[:1] if shared else boxes
    return _evaluate(f, owner, boxes[:, :1] * (1 - unit) + boxes[:, 1:] * unit).reshape(-1, *[count] * d)


def _nearby(values: Array, pick: np.ufunc) -> Array:
    """The least or greatest of each node and its neighbours."""
    for axis in range(1, values.ndim):
        source = values.swapaxes(0, axis)
        result = source.copy(order="K")
        pick(result[1:], source[:-1], out=result[1:])
        pick(result[:-1], source[1:], out=result[:-1])
        values = result.swapaxes(0, axis)
    return values


def _label(mask: Array) -> Array:
    """Connected components within each window."""
    structure = np.zeros([3] * mask.ndim, dtype=bool)
    structure[1] = True
    return ndimage.label(mask, structure)[0]


def _touches_rim(inside: Array, boxes: Array, space: Space) -> Array:
    """(windows, 2, d): whether the region runs out of a window, other than at a bound of the space."""
    d = len(space)
    faces = [[inside.take(end, axis=j + 1).any(axis=_axes(d - 1)) for j in range(d)] for end in (0, -1)]
    return np.transpose(faces, (2, 0, 1)) & (np.abs(boxes - [space.lower, space.upper]) > 1e-9 * space.width)


def _merge(boxes: list[Array]) -> list[Array]:
    merged: list[Array] = []
    while boxes:
        box = boxes.pop()
        overlap = [
            i for i, other in enumerate(merged) if (box[0] < other[1]).all() and (other[0] < box[1]).all()
        ]
        if overlap:
            other = merged.pop(overlap[0])
            boxes.append(np.array([np.minimum(box[0], other[0]), np.maximum(box[1], other[1])]))
        else:
            merged.append(box)
    return merged


def _measure(f: Batched, owner: Array, boxes: Array, values: Array, steps: int) -> Pieces:
    """The pieces in each window: sizes from the part of each cell that is inside, and refined extents."""
    d, count = boxes.shape[2], np.array(values.shape[1:])
    if not (values <= 0).any():
        return Pieces(owner[:0], np.empty((0, d)), np.empty((0, d)), np.empty(0))
    cell = (boxes[:, 1] - boxes[:, 0]) / (count - 1)
    slope = np.sqrt(sum(g * g for g in np.gradient(values.clip(max=3), axis=_axes(d)))).clip(1e-12)
    share = (0.5 - values / slope).clip(0, 1)
    labels = _label(share > 0)
    for axis in _axes(d):
        share.swapaxes(0, axis)[[0, -1]] /= 2
    index = np.argwhere(values <= 0)
    kept, first, piece = np.unique(labels[tuple(index.T)], return_index=True, return_inverse=True)
    window, depth = index[first, 0], values[tuple(index.T)]
    size = np.bincount(labels.ravel(), share.ravel())[kept] * cell[window].prod(axis=1)

    ends = np.empty((2, len(kept), d))
    for side, sign in enumerate((-1, 1)):
        for j in range(d):
            reach = sign * index[:, 1 + j] - depth / (2 + 2 * np.abs(depth))  # deepest of the outermost
            order = np.lexsort((reach, piece))
            inner = index[order[np.cumsum(np.bincount(piece)) - 1]]
            outer = inner + sign * np.eye(d + 1, dtype=int)[1 + j]
            outer[:, 1:] = outer[:, 1:].clip(0, count - 1)
            cut = (outer != inner).any(axis=1)
            a, b = (boxes[window, 0] + node[:, 1:] * cell[window] for node in (inner, outer))
            a = np.where(inner[:, 1:] == count - 1, boxes[window, 1], a)
            known = values[tuple(inner[cut].T)], values[tuple(outer[cut].T)]
            a[cut] = crossing(f, owner[window[cut]], a[cut], b[cut], *known, steps)
            ends[side, :, j] = a[:, j]
    return Pieces(owner[window], ends[0], ends[1], size)


def _from_minima(excess: Batched, distance: Batched, rows: Array, space: Space) -> Pieces:
    """One piece for each separate minimum, measured by profiling and sampling."""
    d, tries = len(space), 4
    scan = space.lower + space.width * spread(512, d)
    starts = scan[np.argsort(_evaluate(excess, rows, scan[None]), axis=1)[:, :tries]]
    repeated = np.repeat(rows, tries)
    minima, depth = descend(
        lambda r, p: excess(repeated[r], p), starts.reshape(-1, d), space.lower, space.upper, space.width / 8
    )
    minima, separate = minima.reshape(-1, tries, d), (depth <= 0).reshape(-1, tries)
    for i in range(tries):
        for j in range(i):
            path = np.linspace(minima[:, i], minima[:, j], 7, axis=1)
            separate[:, i] &= ~(separate[:, j] & (excess(rows, path) <= 0).all(axis=1))
    owner, centre = repeated[separate.ravel()], minima[separate]
    depth, n = distance(owner, centre[:, None])[:, 0], len(owner)
    if not n:
        return Pieces(owner, centre, centre, depth)

    step = np.tile(space.width / 20, (n, 1))
    for _ in range(3):  # match the stencil to the piece
        hessian = derivatives(excess, owner, centre.clip(space.lower + step, space.upper - step), step)[1]
        bend, axes = np.linalg.eigh(hessian)
        shape = (
            (axes / np.abs(bend).clip(1e-3)[:, None]) @ axes.swapaxes(1, 2) * step[:, None] * step[..., None]
        )
        step = np.minimum(
            step / np.sqrt(np.abs(np.diagonal(hessian, axis1=1, axis2=2)).clip(1e-2)), space.width / 4
        )
    radius = np.sqrt(2 * np.diagonal(shape, axis1=1, axis2=2))

    piece, side, axis = (a.ravel() for a in np.indices((n, 2, d)))
    fixed, lean = np.eye(d, dtype=bool)[axis], shape[piece, axis] / shape[piece, axis, axis][:, None]

    extremes = centre[piece]

    def profile(which: Array, points: Array) -> Array:
        value, at = points[:, 0], piece[which]
        start = centre[at] + lean[which] * (value - centre[at, axis[which], None])
        lower, upper = (np.where(fixed[which], value, bound) for bound in (space.lower, space.upper))
        extremes[which], least = descend(
            lambda r, p: excess(owner[at[r]], p), start, lower, upper, step[at] / 2
        )
        return np.sqrt((least + 1).clip(0))[:, None] - 1

    bound, inner, f_inner = (
        np.array([space.lower, space.upper])[side, axis],
        centre[piece, axis],
        depth[piece],
    )
    outer, f_outer, open_ended = inner.copy(), f_inner.copy(), np.arange(len(piece))
    for stretch in 1.3 * 3.0 ** np.arange(12):
        w = open_ended
        inner[w], f_inner[w] = outer[w], f_outer[w]
        outer[w] = centre[piece[w], axis[w]] + (2 * side[w] - 1) * stretch * radius[piece[w], axis[w]]
        outer[w] = outer[w].clip(space.lower[axis[w]], space.upper[axis[w]])
        f_outer[w] = profile(w, outer[w, None, None])[:, 0]
        if not len(open_ended := w[(f_outer[w] <= 0) & (outer[w] != bound[w])]):
            break
    cut = np.flatnonzero(f_outer > 0)
    outer[cut] = crossing(profile, cut, inner[cut, None], outer[cut, None], f_inner[cut], f_outer[cut], 4)[
        :, 0
    ]
    lower, upper = outer.reshape(n, 2, d).swapaxes(0, 1)

    normal = ndtri(spread(2_049, d)[1:].clip(1e-9, 1 - 1e-9))
    # The line between an ellipsoid's two extremes along an axis is a row of its correlation matrix.
    chords = np.diff(extremes.reshape(n, 2, d, d), axis=1)[:, 0] / (upper - lower)[:, None].clip(1e-300)
    sizes, axes = np.linalg.eigh((chords + chords.swapaxes(1, 2)).clip(-2, 2) / 2)
    factor = np.linalg.cholesky((axes * np.hypot(sizes, 0.03)[:, None]) @ axes.swapaxes(1, 2))
    factor *= ((upper - lower) / 2 / np.sqrt(d - 1))[..., None]
    points = (lower + upper)[:, None] / 2 + normal @ factor.swapaxes(1, 2)
    within = ((points >= lower[:, None]) & (points <= upper[:, None])).all(axis=2)
    within &= _evaluate(excess, owner, points.clip(space.lower, space.upper)) <= 0
    volume = np.diagonal(factor, axis1=1, axis2=2).prod(axis=1) * (2 * np.pi) ** (d / 2)
    return Pieces(owner, lower, upper, volume * (within * np.exp((normal**2).sum(axis=1) / 2)).mean(axis=1))
