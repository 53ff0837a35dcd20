"""How good estimates and regions are, beyond whether they cover."""

from neyman.performance.closure import Pulls, pulls, resolution, response
from neyman.performance.gaussian import GaussianFit, gaussian_fit
from neyman.performance.power import expected_size, power
from neyman.performance.profiles import Profile
from neyman.performance.scans import LikelihoodScan, PValueCurve, likelihood_scan, pvalue_curve

__all__ = [
    "GaussianFit",
    "LikelihoodScan",
    "PValueCurve",
    "Profile",
    "Pulls",
    "expected_size",
    "gaussian_fit",
    "likelihood_scan",
    "power",
    "pulls",
    "pvalue_curve",
    "resolution",
    "response",
]
