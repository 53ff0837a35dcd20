"""The standard calibration of jets, to compare with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neyman.checks.gaussian_core import gaussian_fit
from neyman.numerics import Array
from neyman.numerics.samples import equal_bins

_JETS_A_BIN = 500


@dataclass(frozen=True, eq=False)
class NumericalInversion:
    """Fits the mean response, measured over true pT, as a + b log(true pT) in bins of η, and inverts it.

    It conditions on the true pT, so that the spectrum of the training jets does not enter.
    """

    edges: Array
    lines: Array  # (bins, 2): b and a

    @classmethod
    def fit(cls, true: Array, pt: Array, eta: Array) -> NumericalInversion:
        edges, index = _bins(eta, 16)
        lines = [
            np.polyfit(np.log(true[index == i]), (pt / true)[index == i], 1) for i in range(len(edges) - 1)
        ]
        return cls(edges, np.array(lines))

    def __call__(self, pt: Array, eta: Array) -> Array:
        slope, intercept = self.lines[np.digitize(eta, self.edges[1:-1])].T
        true = pt
        for _ in range(20):  # the response changes slowly, so this converges at once
            true = pt / (intercept + slope * np.log(true))
        return true


def tabulated_resolution(true: Array, corrected: Array, at: Array) -> Array:
    """The resolution in GeV that a table against pT predicts for jets whose corrected pT is `at`.

    The table holds the width of the Gaussian core of corrected / true.
    """
    edges, index = _bins(true, 10)
    widths = [gaussian_fit((corrected / true)[index == i]).width for i in range(len(edges) - 1)]
    return at * np.interp(at, (edges[:-1] + edges[1:]) / 2, widths)


def _bins(values: Array, most: int) -> tuple[Array, Array]:
    return equal_bins(values, int(np.clip(len(values) // _JETS_A_BIN, 1, most)))
