"""The energy sum and the 28 features of Kieseler et al. (2022), on the hits of many muons at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from neyman.data import Cells
from neyman.data.glossary import explained
from neyman.data.inputs import as_array, as_observations
from neyman.files.muons import GRID
from neyman.numerics import Array
from neyman.numerics.progress import progress
from neyman.problems.muons.calorimeter import BENDING, LAYERS, SIDE, THICKNESS, centre_of, index_of

# In single precision, as cells are: a cell stored as 0.1 is not above 0.1.
HOT, FAINT = float(np.float32(0.1)), float(np.float32(0.01))
MAX_MEASURED = 10_000.0

_SPREAD = ("rmom", "rmom1", "r2m", "r2m1", "r2m2", "r2m3", "r2m4", "r2m5")
_ON_TRACK = ("nclu", "ncellmax", "eclumax", "maxdepthx", "maxdepthy", "maxdepthz", "epercell", "avgcells")
_OFF_TRACK = ("nclu1", "ncellmax1", "eclumax1", "epercell1", "avgcells_off_trk")
FEATURES = ("eabove", *_SPREAD, *_ON_TRACK, *_OFF_TRACK, "ymom", "xmom", "emeas", "maxsum", "eb1", "ea1")
GROUPS = {
    "sums": ["eabove", "eb1", "ea1"],
    "moments": [*_SPREAD, "ymom", "xmom", "emeas"],
    "clusters": [*_ON_TRACK, *_OFF_TRACK, "maxsum"],
}


@explained
def energy_sum(cells: Any, threshold: float = HOT) -> Array:
    """(n,) the energy that each muon left, in GeV. A failed simulation gives NaN.

    Args:
        threshold: only cells above this many GeV count.
    """
    deposits = ((part.owners, part.values[:, 3], len(part)) for part in _parts(cells))
    return np.concatenate([np.bincount(muon, e * (e > threshold), n) for muon, e, n in deposits])


@explained
def features(cells: Any, entry: Any = None) -> pd.DataFrame:
    """A frame of each muon's 28 `FEATURES`, in GeV, mm and cells. A failed simulation gives NaN.

    Args:
        entry: (n, 2) the x and y in mm at which each muon entered. Left out, it is the centre of the
            hottest cell in the first layer, so that the features depend on the cells alone.
    """
    cells = as_observations(cells)
    if entry is not None:
        entry = as_array(entry, "entry")
        if entry.shape != (len(cells), 2) or not (np.abs(entry) < centre_of(np.array(SIDE - 0.5))).all():
            raise ValueError(f"entry must be ({len(cells)}, 2): x and y in mm, on the calorimeter's face.")
    tables, done = [], 0
    with progress("Muon features", len(cells)) as advance:
        for part in _parts(cells):
            hits = _Hits(part, None if entry is None else entry[done : done + len(part)])
            found = _sums(hits) | _moments(hits) | _clusters(hits)
            tables.append(np.column_stack([found[name] for name in FEATURES]))
            tables[-1][hits.failed] = np.nan
            done += len(part)
            advance(len(part))
    return pd.DataFrame(np.concatenate(tables), columns=list(FEATURES))


def _parts(cells: Any) -> Iterator[Cells]:
    for blocks in as_observations(cells).chunks(1_000_000):
        part, *others = blocks.values()
        if others or not isinstance(part, Cells) or part.grid != GRID:
            raise ValueError(f"Give the calorimeter alone: Cells, or an array, of shape (n, *{GRID}).")
        yield part


class _Hits:
    """Flat arrays with one entry a hit, in order of muon."""

    def __init__(self, cells: Cells, entry: Array | None) -> None:
        self.n, owners = len(cells), cells.owners
        finite = np.isfinite(cells.values).all(axis=1)
        self.failed = owners[~finite]
        self.muon, values = owners[finite], cells.values[finite]
        self.z, self.y, self.x = values[:, :3].T.astype(np.int64, order="C")
        self.energy = values[:, 3].astype(float)
        self.hot = self.energy > HOT
        self.entry = self._first_hit() if entry is None else entry

    def _first_hit(self) -> Array:
        face, first = np.zeros((self.n, SIDE, SIDE)), self.z == 0
        face[:, SIDE // 2, SIDE // 2] = 1e-30  # wins only if the first layer is empty
        face[self.muon[first], self.x[first], self.y[first]] = self.energy[first]
        return centre_of(np.column_stack(np.divmod(face.reshape(self.n, SIDE**2).argmax(axis=1), SIDE)))

    def total(self, values: Array) -> Array:
        return np.bincount(self.muon, values, self.n)

    def means(self, values: Array, weights: Array, region: Array, regions: int) -> Array:
        """(regions, n) weighted means."""
        place, size = region * self.n + self.muon, regions * self.n
        means = _ratio(np.bincount(place, values * weights, size), np.bincount(place, weights, size))
        return means.reshape(regions, self.n)


def _ratio(above: Array, below: Array, empty: float = 0.0) -> Array:
    return np.divide(above, below, out=np.full(len(above), empty), where=below != 0)


def _sums(hits: _Hits) -> dict[str, Array]:
    bands = {"eabove": hits.hot, "eb1": hits.energy <= FAINT, "ea1": (hits.energy > FAINT) & ~hits.hot}
    return {name: hits.total(hits.energy * band) for name, band in bands.items()}


def _moments(hits: _Hits) -> dict[str, Array]:
    x, y, z = centre_of(hits.x), centre_of(hits.y), (hits.z + 0.5) * THICKNESS
    dx, dy = x - hits.entry[hits.muon, 0], y - hits.entry[hits.muon, 1]
    energy, hot, squared = hits.energy, hits.energy * hits.hot, dx**2 + dy**2
    found = {"xmom": hits.total(energy * dx), "ymom": hits.total(energy * dy)}
    found["rmom"] = _ratio(np.hypot(found["xmom"], found["ymom"]), hits.total(energy))
    found["rmom1"] = _ratio(np.hypot(hits.total(hot * dx), hits.total(hot * dy)), hits.total(hot))
    found["r2m"] = _ratio(hits.total(energy * squared), hits.total(energy))
    by_depth = hits.means(squared, energy, np.minimum(z / 400, 4).astype(int), 5)
    found |= {f"r2m{i}": mean for i, mean in enumerate(by_depth, 1)}

    # The circle that is centred on the front face's plane and meets the centroids of both halves.
    weight = energy * np.exp(-np.abs(y - centre_of(index_of(hits.entry[:, 1]))[hits.muon]) / 50)
    (x1, x2), (z1, z2) = (hits.means(axis, weight, hits.z // (LAYERS // 2), 2) for axis in (x, z))
    centre = _ratio(x2**2 + z2**2 - x1**2 - z1**2, 2 * (x2 - x1), empty=np.inf)
    measured = np.minimum(BENDING * np.hypot(x1 - centre, z1), MAX_MEASURED)
    return found | {"emeas": np.where((z1 > 0) & (z2 > 0), measured, 0)}


def _clusters(hits: _Hits) -> dict[str, Array]:
    muon, z, y, x, energy = (a[hits.hot] for a in (hits.muon, hits.z, hits.y, hits.x, hits.energy))
    cluster = _join_by_faces(muon, z, y, x)
    size, content = np.bincount(cluster), np.bincount(cluster, energy)
    owner = _largest(cluster, muon, len(size)).astype(int)
    column = index_of(hits.entry)[muon]
    on_track = np.bincount(cluster, (x == column[:, 0]) & (y == column[:, 1])) > 0
    extents = [_largest(cluster, a, len(size)) + _largest(cluster, 99 - a, len(size)) - 99 for a in (x, y, z)]

    def describe(chosen: Array, *more: Array) -> list[Array]:
        count = np.bincount(owner[chosen], minlength=hits.n)
        cells, most, *others = (_largest(owner[chosen], a[chosen], hits.n) for a in (size, content, *more))
        mean_size = _ratio(np.bincount(owner[chosen], size[chosen], hits.n), count)
        return [count, cells, most, *others, _ratio(most, cells), mean_size]

    values = describe(on_track, *extents) + describe(~on_track)
    return dict(zip(_ON_TRACK + _OFF_TRACK, values, strict=True)) | {"maxsum": _largest_window(hits)}


def _largest(group: Array, values: Array, groups: int) -> Array:
    largest = np.zeros(groups)
    np.maximum.at(largest, group, values.astype(float))
    return largest


def _join_by_faces(muon: Array, z: Array, y: Array, x: Array) -> Array:
    """A cluster number for each cell."""
    side = SIDE + 1  # a spare cell on each axis keeps opposite faces, and muons, apart
    key = ((muon * (LAYERS + 1) + z) * side + y) * side + x
    pairs = [np.intersect1d(key, key + step, return_indices=True)[1:] for step in (1, side, side**2)]
    first, second = np.concatenate(pairs, axis=1)
    touching = coo_array((np.ones(len(first)), (first, second)), shape=(len(key), len(key)))
    return connected_components(touching, directed=False)[1]


def _largest_window(hits: _Hits) -> Array:
    """The most energy in 3 x 3 x 3 cells, once the clusters are gone."""
    side = SIDE + 2  # with two spare cells, no window joins opposite faces, and shifts can be flat
    cell, energy = (hits.z * side + hits.y) * side + hits.x, np.where(hits.hot, 0, hits.energy)
    offsets, largest = np.searchsorted(hits.muon, np.arange(hits.n + 1)), np.empty(hits.n)
    for muon in range(hits.n):  # one dense grid fits in the processor's cache, where a batch would not
        own, grid = slice(*offsets[muon : muon + 2]), np.zeros((LAYERS + 1) * side**2, dtype=np.float32)
        grid[cell[own]] = energy[own]
        for step in (side**2, side, 1):
            grid = grid[: -2 * step] + grid[step:-step] + grid[2 * step :]
        largest[muon] = grid.max()
    return largest
