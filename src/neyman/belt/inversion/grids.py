"""Two or three parameters: windows that close in on each piece."""

import numpy as np
from scipy import ndimage

from neyman.belt.inversion.extents import Outline, directions, refined
from neyman.belt.inversion.pieces import ZOOMS, Pieces, evaluate
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, lattice
from neyman.numerics.threads import over_rows

_MOST_NODES = 1_000_000  # in one window


def on_grids(
    f: Batched, rows: Array, space: Space, count: int, steps: int, smooth: bool, log: Array
) -> Pieces:
    """Shrink windows around whatever may be inside until it fills them, and measure it there.

    A row that cannot be resolved gets no pieces. `log` marks the axes that are logarithms.
    """
    d, found = len(space), []
    unresolved: list[int] = []
    owner, boxes = rows, np.tile([space.lower, space.upper], (len(rows), 1, 1))
    for zoom in range(ZOOMS):
        values = _scan(f, owner, boxes, count, shared=zoom == 0)
        inside, (hopeful, possible) = values <= 0, _candidates(values)
        spills = _touches_rim(inside, boxes, space)
        leads, closer = _closer_boxes(owner, boxes, hopeful, possible, spills, space)
        before, after = (
            np.bincount(who - rows[0], np.prod((b[:, 1] - b[:, 0]) / space.width, axis=1), len(rows))
            for who, b in ((owner, boxes), (leads, closer))
        )
        restless = np.union1d(
            rows[(after > 0) & (after < 0.45 ** (d / 2) * before)], owner[spills.any(axis=(1, 2))]
        )

        settled = ~np.isin(owner, restless) & hopeful.any(axis=_axes(d))
        thin = settled & _is_thin(inside, possible) & smooth
        plain = settled & ~thin
        found.append(_measure(owner[plain], boxes[plain], values[plain], log))
        for w in np.flatnonzero(thin):
            box, fine, resolved = _sharpened(
                f, owner[w : w + 1], boxes[w], values[w : w + 1], possible[w : w + 1]
            )
            unresolved += [] if resolved else [owner[w]]
            found.append(_measure(owner[w : w + 1], box, fine, log))
        if not len(restless):
            break
        owner, boxes = leads[np.isin(leads, restless)], closer[np.isin(leads, restless)]
    outline = Outline(*map(np.concatenate, zip(*found, strict=True)))
    kept = ~np.isin(outline.owner, [*unresolved, *restless])
    return refined(f, Outline(*(part[kept] for part in outline)), space, steps, smooth)


def _candidates(values: Array) -> tuple[Array, Array]:
    """Nodes that are inside or at the bottom of a dip; and also those beside a valley that passes between."""
    axes = _axes(values.ndim - 1)
    inside, rise = values <= 0, _nearby(values, np.maximum) - values
    hopeful = inside | ((values <= _nearby(values, np.minimum)) & (rise > 0.02 * values))
    possible = hopeful | (values < 0.8 * rise)
    crowded = (possible.mean(axis=axes) > 0.4) & ~inside.any(axis=axes)  # so steep that this is no lead
    possible[crowded] = hopeful[crowded]
    return hopeful, possible


def _closer_boxes(
    owner: Array, boxes: Array, hopeful: Array, possible: Array, spills: Array, space: Space
) -> tuple[Array, Array]:
    """A box around each find, widened where the region runs out of its window, and the row that owns it."""
    labels, count = _label(possible), possible.shape[1]
    spans = ndimage.find_objects(labels)
    ends = [[(s.start, s.stop) for s in spans[label - 1]] for label in np.unique(labels[hopeful])]
    corners = np.array(ends, dtype=int).reshape(-1, len(space) + 1, 2).swapaxes(1, 2)
    window, index, outward = corners[:, 0, 0], corners[..., 1:], np.array([[-1], [1]])
    index = np.where(spills[window], index + outward * (count // 2), (index - [[1], [0]]).clip(0, count - 1))
    lower, upper = boxes[window, :1], boxes[window, 1:]
    closer, owner = (
        (lower + index * (upper - lower) / (count - 1)).clip(space.lower, space.upper),
        owner[window],
    )
    groups = np.split(closer, np.flatnonzero(np.diff(owner)) + 1)
    merged = [group if len(group) < 2 else _merge(list(group)) for group in groups]
    return np.repeat(np.unique(owner), list(map(len, merged)) if len(owner) else 0), np.concatenate(merged)


def _is_thin(inside: Array, possible: Array, slack: float = 1.0) -> Array:
    """Whether much of what might be inside is rim, so that the grid is too coarse for the piece."""
    axes = _axes(inside.ndim - 1)
    return inside.sum(axis=axes) < slack * (0.68 if len(axes) == 2 else 0.3) * possible.sum(axis=axes)


def _sharpened(
    f: Batched, owner: Array, box: Array, values: Array, possible: Array
) -> tuple[Array, Array, bool]:
    """One window on ever finer grids, cropped to the piece and evaluated only near it; and whether that
    resolved it."""
    d = values.ndim - 1
    for _ in range(24):
        if not _is_thin(values <= 0, possible)[0] or values.size * 2**d > _MOST_NODES:
            break
        near = _nearby(_nearby(possible, np.maximum), np.maximum)
        index = np.argwhere(near[0])
        ends = np.array([index.min(axis=0), index.max(axis=0)])
        unit, crop = (
            ends / (np.array(values.shape[1:]) - 1),
            (slice(None), *map(slice, ends[0], ends[1] + 1, strict=True)),
        )
        box, values, near = box[0] * (1 - unit) + box[1] * unit, values[crop], near[crop].astype(np.float32)
        for axis in _axes(d):  # a node between every two
            values, near = _halved(values, axis), _halved(near, axis)
        unit = np.argwhere(near[0] == 1) / (np.array(values.shape[1:]) - 1)
        points = box[0] * (1 - unit) + box[1] * unit
        values[near == 1] = over_rows(lambda rows, p=points: f(owner, p[None, rows])[0], len(points))  # type: ignore[misc]
        possible = _candidates(values)[1]
    inside = values <= 0
    return (
        box[None],
        values,
        bool(not inside.any() or (inside.sum() >= 30 and not _is_thin(inside, possible, 0.6)[0])),
    )


def _halved(values: Array, axis: int) -> Array:
    doubled = np.repeat(values, 2, axis=axis).swapaxes(0, axis)
    return ((doubled[:-1] + doubled[1:]) / 2).swapaxes(0, axis)


def _axes(d: int) -> tuple[int, ...]:
    return tuple(range(1, d + 1))


def _scan(f: Batched, owner: Array, boxes: Array, count: int, shared: bool = False) -> Array:
    d = boxes.shape[2]
    unit = lattice(count, d) / (count - 1)
    boxes = boxes[:1] if shared else boxes
    return evaluate(f, owner, boxes[:, :1] * (1 - unit) + boxes[:, 1:] * unit).reshape(-1, *[count] * d)


def _nearby(values: Array, pick: np.ufunc) -> Array:
    """The least or greatest of each node and its neighbours. SciPy's filters take 2 to 9 times as long."""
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


def _measure(owner: Array, boxes: Array, values: Array, log: Array) -> Outline:
    """The pieces in each window: sizes from the part of each cell that is inside, and the outermost nodes."""
    d, count = boxes.shape[2], np.array(values.shape[1:])
    cell = (boxes[:, 1] - boxes[:, 0]) / (count - 1)
    slope = np.sqrt(sum(g * g for g in np.gradient(values.clip(max=3), axis=_axes(d)))).clip(1e-12)
    share = (0.5 - values / slope).clip(0, 1)
    labels = _label(share > 0)
    for axis in _axes(d):
        share.swapaxes(0, axis)[[0, -1]] /= 2
        if log[axis - 1]:
            stretch = np.exp(
                np.linspace(boxes[:, 0, axis - 1], boxes[:, 1, axis - 1], count[axis - 1], axis=1)
            )
            np.moveaxis(share, (0, axis), (-2, -1))[:] *= stretch
    index = np.argwhere(values <= 0)
    kept, first, piece = np.unique(labels[tuple(index.T)], return_index=True, return_inverse=True)
    window, nodes, depth = index[first, 0], index[:, 1:], values[tuple(index.T)]
    size = np.bincount(labels.ravel(), share.ravel())[kept] * cell[window].prod(axis=1)

    last, tie = np.cumsum(np.bincount(piece)) - 1, depth / (2 + 2 * np.abs(depth))  # the deepest wins a tie
    inner = np.stack([nodes[np.lexsort((nodes @ way - tie, piece))[last]] for way in directions(d)], axis=1)
    ends = np.stack([inner, (inner + directions(d)).clip(0, count - 1)], axis=2)
    w = window[:, None, None]
    points = np.where(ends == count - 1, boxes[w, 1], boxes[w, 0] + ends * cell[w])
    return Outline(owner[window], size, cell[window], points, values[w, *np.moveaxis(ends, -1, 0)])
