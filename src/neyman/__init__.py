"""Frequentist inference from simulations."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without JAX.
_HOMES = {
    "analysis": ["Analysis", "fit"],
    "belt.belt": ["Belt"],
    "belt.calibration": ["calibrate"],
    "belt.regions": ["Regions"],
    "belt.rivals": ["credible_regions", "prediction_sets"],
    "belt.toys": ["toys"],
    "diagnostics": ["coverage"],
    "information": ["information_gain", "mutual_information"],
    "files.archive": ["load", "save"],
    "files.mod": ["read_mod"],
    "files.nanoaod": ["read_nanoaod"],
    "files.tables": ["read_table"],
    "models.events": ["IndependentEvents"],
    "models.classifier": ["RatioClassifier"],
    "models.mixture": ["MixturePosterior"],
    "models.regression": ["Regression"],
    "models.sampled": ["SampledPosterior"],
    "nets.cells": ["CellNetwork"],
    "nets.sets": ["EnergyFlow", "ParticleFlow"],
    "models.ensemble": ["SeedEnsemble"],
    "performance": [
        "expected_size",
        "gaussian_fit",
        "likelihood_scan",
        "power",
        "pulls",
        "pvalue_curve",
        "resolution",
        "response",
    ],
    "files.correctionlib": ["write_correctionlib"],
    "progress": ["show_progress"],
    "simulation": ["open_store", "simulate"],
    "statistics": ["bayes_factor", "likelihood_ratio", "posterior_density", "waldo"],
    "data": ["Cells", "Sets"],
    "models.ansatz": ["GaussianAnsatz"],
    "space": ["Space"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name == "problems":
        return import_module("neyman.problems")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'neyman' has no attribute {name!r}")
    return getattr(import_module(f"neyman.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
