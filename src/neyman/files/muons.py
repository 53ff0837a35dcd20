"""Muons in the 51,200-cell calorimeter, from the published fold files or from a list of hits."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neyman.data import Cells, join, offsets_of
from neyman.numerics import Array

GRID = (50, 32, 32)  # layers in z, cells in y, cells in x


@dataclass(frozen=True, eq=False, repr=False)
class Muons:
    """n muons. What a file does not hold is None.

    Attributes:
        energy: (n,) true energies in GeV; NaN where the file has no truth.
        cells: the energy in each cell in GeV, as `Cells` indexed (z, y, x).
        features: a data frame of the published features. They are standardised, so not in GeV or mm.
        charge: (n,) charges, +1 or -1.
        entry: (n, 2) x and y at which each muon enters, in mm from the axis.
        faint_energy: (n,) GeV in cells too faint to be listed.
    """

    energy: Array
    cells: Cells | None
    features: pd.DataFrame | None = None
    charge: Array | None = None
    entry: Array | None = None
    faint_energy: Array | None = None

    def __repr__(self) -> str:
        held = ", ".join(name for name, value in vars(self).items() if value is not None)
        return f"Muons({len(self.energy):,} rows of {held})"


def read_muons(path: str | Path, *, folds: Sequence[int] | None = None, threshold: float = 0.0) -> Muons:
    """The muons of an HDF5 file, as `Muons`.

    Args:
        path: a file in the published layout of folds, or one that lists hits.
        folds: the numbers of the folds to read from a published file; by default all.
        threshold: keep only the cells with more than this energy, in GeV.
    """
    import h5py

    if not h5py.is_hdf5(path):
        raise ValueError(f"{path} is missing, or is not HDF5. Give the path of a muon file.")
    with h5py.File(path) as file:
        present = sorted(int(name.removeprefix("fold_")) for name in file if name.startswith("fold_"))
        if folds is not None and not (len(folds) and set(folds) <= set(present)):
            raise ValueError(f"{path} has the folds {present}; got {list(folds)}. Choose among them.")
        if present:
            return _read_folds(file, present if folds is None else folds, threshold)
        if "hits_index" in file:
            return _read_hits(file, threshold)
        held = ", ".join(list(file)[:10])
        raise ValueError(f"{path} holds {held}. Give a muon file: it has fold_0, or hits_index.")


def _read_hits(file: Any, threshold: float) -> Muons:
    energy, value = file["energy"][:], file["hit_energy"][:]
    muon = np.repeat(np.arange(len(energy)), np.diff(file["hits_index"][:]))
    z, x, y = np.unravel_index(file["hit_cell"][:], GRID)
    dropped = np.bincount(muon, np.where(value > threshold, 0, value), len(energy))
    return Muons(
        energy,
        _cells(len(energy), muon, z, x, y, value, threshold),
        charge=file["charge"][:],
        entry=np.column_stack([file["entry_x"][:], file["entry_y"][:]]),
        faint_energy=file["faint_energy"][:] + dropped,
    )


def _read_folds(file: Any, folds: Sequence[int], threshold: float) -> Muons:
    names = json.loads(file["meta_data/cont_feats"][()])
    energies, cells, features = [], [], []
    for fold in (file[f"fold_{i}"] for i in folds):
        energies.append(fold["targets"][:].astype(float).ravel())
        if names and "inputs" in fold:
            features.append(fold["inputs"][:])
        if "matrix_inputs" in fold:
            value, muon, _, z, x, y = fold["matrix_inputs"][:]
            if (value < 0).any():
                raise ValueError(
                    f"{file.filename} has cells of negative energy, so a mean was subtracted from them. "
                    "Write the file without that option."
                )
            cells.append(_cells(len(energies[-1]), muon.astype(int), z, x, y, value, threshold))
    if {len(cells), len(features)} - {0, len(folds)}:
        raise ValueError(
            f"Some folds of {file.filename} lack cells or features. Read them apart, with folds=."
        )
    energy = np.concatenate(energies)
    return Muons(
        np.where(energy > 0, energy, np.nan),
        join(cells) if cells else None,
        pd.DataFrame(np.concatenate(features), columns=names) if features else None,
    )


def _cells(n: int, muon: Array, z: Array, x: Array, y: Array, value: Array, threshold: float) -> Cells:
    """The files index cells as (z, x, y), and `Cells` as (z, y, x)."""
    kept = np.flatnonzero(value > threshold)
    kept = kept[np.argsort(muon[kept], kind="stable")]
    cell = np.ravel_multi_index([axis[kept].astype(int) for axis in (z, y, x)], GRID)
    return Cells.from_hits(cell, value[kept], offsets_of(np.bincount(muon[kept], minlength=n)), GRID)
