"""One observation beside its best fit: the counts, the nuisances' pulls, and where the error comes from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.data.results import Result
from neyman.experiments.likelihood import Data
from neyman.experiments.model import BinnedModel
from neyman.numerics import Array

DATA, SAMPLES = "data statistics", "simulated statistics"


@dataclass(frozen=True, eq=False, repr=False)
class Impacts(Result):
    """The nuisances, from the one that matters most to `parameter`, which is `value` ± `error`.

    `pull` is each one's best value less its measurement, and `constraint` its fitted error, both in units of
    the measurement's error; they are NaN for a free one. `up` and `down` are the shifts of the parameter when
    the nuisance is held one fitted error from its best value. `sources` splits the error in quadrature.
    """

    parameter: str
    value: float
    error: float
    names: tuple[str, ...]
    pull: Array
    constraint: Array
    up: Array
    down: Array
    sources: dict[str, float]

    def heading(self) -> str:
        parts = {name: self.sources[name] for name in (DATA, SAMPLES)}
        parts["systematics"] = float(
            np.linalg.norm([size for name, size in self.sources.items() if name not in parts])
        )
        split = ", ".join(f"{size:.3g} from {name}" for name, size in parts.items())
        return f"{self.parameter} = {self.value:.4g} ± {self.error:.3g}, by the curvature: {split}"

    def columns(self) -> dict[str, Any]:
        return {
            "nuisance": self.names,
            "pull": self.pull,
            "constraint": self.constraint,
            "impact_up": self.up,
            "impact_down": self.down,
            "error": [self.sources.get(name, np.nan) for name in self.names],
        }


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Result):
    """The `observed` count in each bin, and the (samples, bins) `expected` ones at the best fit, with the
    `error` of their sum."""

    channels: tuple[str, ...]  # of each bin
    samples: tuple[str, ...]
    observed: Array
    expected: Array
    error: Array

    def heading(self) -> str:
        return (
            f"{self.observed.sum():,.0f} observed events, and {self.expected.sum():,.1f} expected at the "
            "best fit"
        )

    def columns(self) -> dict[str, Any]:
        columns = {
            "channel": self.channels,
            "observed": self.observed,
            "expected": self.expected.sum(axis=0),
            "error": self.error,
        }
        return columns | {
            f"expected {name}": row for name, row in zip(self.samples, self.expected, strict=True)
        }


def _best_fit(model: BinnedModel, rows: Array) -> tuple[Data, Array, Array]:
    if len(rows) != 1 or not np.isfinite(rows).all():
        raise ValueError(f"This is for one usable observation, and x has {len(rows):,}. Give it as [events].")
    data = model.likelihood.data(rows)
    point = model.modes(data)[0][0]
    return data, point, model.likelihood.covariance(point, data)[0]


def prediction(model: BinnedModel, rows: Array) -> Prediction:
    likelihood, (data, point, covariance) = model.likelihood, _best_fit(model, rows)
    slopes, channels = (
        likelihood.slopes(point)[0],
        tuple(name for name, count in likelihood.bins for _ in range(count)),
    )
    error = np.sqrt(((slopes @ covariance) * slopes).sum(axis=1) + likelihood.variance)
    return Prediction(channels, likelihood.samples, data.counts[0], likelihood.yields(point)[0], error)


def impacts(model: BinnedModel, rows: Array, parameter: str) -> Impacts:
    likelihood, (data, point, covariance) = model.likelihood, _best_fit(model, rows)
    (j,), errors, live = (
        model.space.index(parameter),
        np.sqrt(np.diagonal(covariance)),
        likelihood.constrained,
    )
    others = [k for k in np.flatnonzero(errors).tolist() if k != j]
    both = Data(*(np.repeat(part, 2, axis=0) for part in data))
    shifts = np.zeros((len(others), 2))
    for i, k in enumerate(others):
        start = np.repeat(point, 2, axis=0)
        start[:, k] += [errors[k], -errors[k]]
        shifts[i] = (
            likelihood.maximum(both, start.clip(likelihood.lower, likelihood.upper), [k])[0][:, j]
            - point[0, j]
        )

    widths, centres = np.full((2, len(errors)), np.nan)
    widths[live] = np.where(np.isnan(likelihood.exposures), likelihood.errors, likelihood.exposures**-0.5)
    centres[live] = data.measured[0] / np.nan_to_num(likelihood.exposures, nan=1)
    # Each source's part is how far the estimate moves when that one measurement moves by its own error.
    rate = likelihood.rate(likelihood.yields(point).sum(axis=1), data)[0][0].clip(0.01)
    response = likelihood.slopes(point)[0] @ covariance[j] / (rate + likelihood.variance)
    sources = {DATA: np.sqrt(response**2 @ rate), SAMPLES: np.sqrt(response**2 @ likelihood.variance)}
    sources |= {likelihood.names[k]: abs(covariance[j, k]) / widths[k] for k in live if k != j}
    order = np.argsort(-np.abs(shifts).max(axis=1, initial=0))
    ranked = np.array(others, dtype=int)[order]
    return Impacts(
        model.space.names[j],
        float(point[0, j]),
        float(errors[j]),
        tuple(likelihood.names[k] for k in ranked),
        ((point[0] - centres) / widths)[ranked],
        (errors / widths)[ranked],
        shifts[order, 0],
        shifts[order, 1],
        {name: float(size) for name, size in sources.items()},
    )
