"""The standard calibration of jets, to compare with."""

import numpy as np

from neyman.checks.gaussian_core import gaussian_fit
from neyman.numerics import Array
from neyman.numerics.samples import equal_bins

_JETS_A_BIN = 500


def numerical_inversion(true: Array, pt: Array, eta: Array, training: Array) -> Array:
    """Every jet's corrected pT: the mean response of the `training` rows, pt / true, is fitted and inverted.

    The fit is a + b log(true pT) in bins of η. It conditions on the true pT, so the spectrum does not enter.
    """
    edges, groups = _bins(eta[training], 16)
    lines = [np.polyfit(np.log(true[training[g]]), (pt / true)[training[g]], 1) for g in groups]
    slope, intercept = np.array(lines)[np.digitize(eta, edges[1:-1])].T
    corrected = pt
    for _ in range(20):  # the response changes slowly, so this converges at once
        corrected = pt / (intercept + slope * np.log(corrected))
    return corrected


def tabulated_resolution(true: Array, corrected: Array, at: Array) -> Array:
    """The resolution in GeV at the corrected pT `at`, from a table of the core width of corrected / true."""
    edges, groups = _bins(true, 10)
    widths = [gaussian_fit((corrected / true)[rows]).width for rows in groups]
    return at * np.interp(at, (edges[:-1] + edges[1:]) / 2, widths)


def _bins(values: Array, most: int) -> tuple[Array, list[Array]]:
    """The edges of equally filled bins, and the rows in each."""
    edges, index = equal_bins(values, int(np.clip(len(values) // _JETS_A_BIN, 1, most)))
    return edges, [index == i for i in range(len(edges) - 1)]
