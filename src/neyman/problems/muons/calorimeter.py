"""A block of lead tungstate in a magnetic field. Lengths are in mm and energies in GeV."""

import numpy as np

from neyman.data.space import Space
from neyman.files.muons import GRID
from neyman.numerics import Array

SPACE = Space(energy=(50, 8000))
LAYERS, SIDE = GRID[:2]
CELLS = LAYERS * SIDE * SIDE
PITCH = 3.75  # of a cell, in x and y
THICKNESS = 40.64  # of a layer
BEAM = 2.0  # muons enter along z, within this distance of the axis in x and in y
BENDING = 0.3 * 2 / 1000  # momentum over radius of curvature, in 2 T along y


def centre_of(index: Array) -> Array:
    """The x or y of a cell's centre."""
    return (index - (SIDE - 1) / 2) * PITCH


def index_of(position: Array) -> Array:
    """The cell at an x or y. Outside the block, it is not in ``range(SIDE)``."""
    return np.floor(position / PITCH + SIDE / 2).astype(np.int64)
