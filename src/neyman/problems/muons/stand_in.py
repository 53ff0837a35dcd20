"""A fast stand-in for Geant4: a bent track that ionises, and the showers of what it radiates.

The shapes are textbook approximations, with strengths tuned to a Geant4 sample.
"""

from typing import NamedTuple

import numpy as np

from neyman.data import Cells, join
from neyman.files.muons import GRID
from neyman.numerics import Array
from neyman.problems.muons.calorimeter import BEAM, BENDING, CELLS, LAYERS, SIDE, THICKNESS, index_of

RADIATION_LENGTH = 8.92
CRITICAL_ENERGY = 0.0096
SOFTEST = 0.01  # smaller losses count as ionisation
LOSS_BINS = 48
BATCH = 250  # muons at a time, which bounds the memory that their spots take


class Part(NamedTuple):
    share: float  # of a shower's energy
    radius: float  # mm, in x and in y
    spot: float  # GeV in one spot, at most


# The halo is drawn coarsely, just under the 0.1 GeV of a hot cell: its energy then takes far fewer cells.
CORE, HALO = Part(0.57, 1.9, 0.049), Part(0.43, 11.0, 0.09)


def stand_in(theta: Array, rng: np.random.Generator) -> Cells:
    """Simulate muons, and return the (50, 32, 32) `Cells` that each one hits, with deposits in GeV.

    Args:
        theta: (n, 1) energies, from 10 to 20,000 GeV.
        rng: the NumPy `Generator` to draw from.
    """
    energy = np.asarray(theta, dtype=float).ravel()
    if not 0 < len(energy) == len(theta) or not ((energy >= 10) & (energy <= 20_000)).all():
        raise ValueError("The stand-in takes one parameter, the energy. Give it in GeV, from 10 to 20,000.")
    return join([_batch(energy[start : start + BATCH], rng) for start in range(0, len(energy), BATCH)])


def _batch(energy: Array, rng: np.random.Generator) -> Cells:
    track = _tracks(energy, rng)
    muon, layer = np.divmod(np.arange(len(energy) * LAYERS), LAYERS)
    ionisation = (muon, layer, track[muon, layer], rng.gumbel(0.0435, 0.003, len(muon)))
    radiator, loss = _losses(energy, rng)
    start = rng.uniform(0, LAYERS, len(loss))
    showers = [_spots(part, radiator, loss, start, track, rng) for part in (CORE, HALO)]
    muon, layer, place, deposit = map(np.concatenate, zip(ionisation, *showers, strict=True))

    x, y = index_of(place.real), index_of(place.imag)
    inside = (x >= 0) & (x < SIDE) & (y >= 0) & (y < SIDE)
    keys, hit = np.unique((muon * CELLS + (layer * SIDE + y) * SIDE + x)[inside], return_inverse=True)
    offsets = np.searchsorted(keys, np.arange(len(energy) + 1) * CELLS)
    return Cells.from_hits(keys % CELLS, np.bincount(hit, deposit[inside]), offsets, GRID)


def _tracks(energy: Array, rng: np.random.Generator) -> Array:
    """x + iy in the middle of each layer, after bending and multiple scattering."""
    n = len(energy)
    entry = rng.uniform(-BEAM, BEAM, (n, 2)).view(complex)
    charge = rng.choice([-1, 1], (n, 1))
    kick = 0.0136 * np.sqrt(THICKNESS / RADIATION_LENGTH)  # GeV across the track, in one layer
    scattering = kick * rng.normal(size=(n, 2 * LAYERS)).view(complex)
    angle = np.cumsum(scattering - charge * BENDING * THICKNESS, axis=1) / energy[:, None]
    return entry + THICKNESS * (np.cumsum(angle, axis=1) - angle)


def _losses(energy: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each discrete loss: its muon and its energy. Counts are Poisson, in bins of log energy."""
    step = np.log(energy / SOFTEST)[:, None] / LOSS_BINS
    loss = SOFTEST * np.exp(step * (np.arange(LOSS_BINS) + 0.5))
    v = loss / energy[:, None]
    # Losses in the whole block, for each unit of log energy.
    saturation = 1 / (1 + (5 / energy[:, None]) ** 0.6)
    pairs = 0.75 * saturation * np.log1p(0.016 / v) / (1 + v / 0.0088) / (1 + 0.025 / loss)
    bremsstrahlung = 0.0105 * (4 / 3 * (1 - v) + v**2)
    delta_rays = 0.107 / loss
    counts = rng.poisson((pairs + bremsstrahlung + delta_rays) * step)
    muon, position = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), LOSS_BINS)
    size = SOFTEST * np.exp(step[muon, 0] * (position + rng.random(len(muon))))
    # Losses are drawn independently, so on rare occasions they add up to more than the muon has.
    return muon, size / np.maximum(np.bincount(muon, size, len(energy)) / (0.9 * energy), 1)[muon]


def _spots(
    part: Part, muon: Array, loss: Array, start: Array, track: Array, rng: np.random.Generator
) -> tuple[Array, ...]:
    """One part of each shower, as equal spots of energy: their muon, layer, x + iy and energy."""
    expected = part.share * loss / np.minimum(0.05 * loss**0.4, part.spot)
    shower = np.repeat(np.arange(len(loss)), (expected + rng.random(len(loss))).astype(int))
    peak = np.maximum(np.log(loss / CRITICAL_ENERGY) - 0.5, 0)  # in radiation lengths
    depth = 2 * RADIATION_LENGTH * rng.standard_gamma((1 + peak / 2)[shower])
    layer = (start[shower] + depth / THICKNESS).astype(int)
    shower, layer = shower[layer < LAYERS], layer[layer < LAYERS]

    spread = part.radius * rng.lognormal(0, 0.7, len(shower))
    place = track[muon[shower], layer] + spread * rng.normal(size=2 * len(shower)).view(complex)
    return muon[shower], layer, place, (part.share * loss / expected)[shower]
