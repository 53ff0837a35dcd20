"""Calibration by a quantile regressor of the user's choice, as in LF2I."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from neyman.data.inputs import check_level
from neyman.data.scaling import Scale
from neyman.models.foreign import fit_weighted, fresh_copy, predict
from neyman.numerics import Array
from neyman.numerics.quantile_table import QuantileTable

LEVELS = (0.5, 0.6827, 0.9, 0.95, 0.99)
_ONE_SIDED_LEVELS = ndtr(np.linspace(-2.5, 3.5, 13))  # CLs is a ratio of p-values, which may be any two


@dataclass(frozen=True, eq=False)
class Regressors:
    """The user's regressor, unfitted, set to each of the rising `levels`, and to those that limits need."""

    estimators: tuple[Any, ...]
    levels: Array
    one_sided: Regressors | None = None

    @classmethod
    def of(cls, regressor: Any, levels: Sequence[float], seed: int) -> Regressors:
        def at(rising: Array) -> tuple[Any, ...]:
            return tuple(_at_level(regressor, float(level), seed) for level in rising)

        rising = np.array(sorted(map(check_level, levels)))
        return cls(at(rising), rising, cls(at(_ONE_SIDED_LEVELS), _ONE_SIDED_LEVELS))

    def fit(self, points: Array, t: Array, weights: Array, seed: int) -> Quantiles:
        scale, unit = Scale.of(points), float(np.subtract(*np.quantile(t, [0.9, 0.1]))) or 1.0
        fits = (
            fit_weighted(fresh_copy(e, seed), scale(points), t / unit, weights, seed) for e in self.estimators
        )
        return Quantiles(tuple(fits), self.levels, scale, unit, self.one_sided)


@dataclass(frozen=True, eq=False)
class Quantiles:
    """One fitted regressor a level. Their predictions are sorted, so that regions nest, and interpolated."""

    estimators: tuple[Any, ...]
    levels: Array
    scale: Scale
    unit: float
    one_sided: Regressors | None

    def at(self, points: Array, margin: None = None) -> Callable[[Array], Array]:
        if not len(points):
            return lambda t: t
        predicted = np.sort(np.hstack([predict(e, self.scale(points)) for e in self.estimators]), axis=1)
        # Past the last level nothing is known, so the p-value all but stops falling there.
        quantiles = np.column_stack([predicted[:, 0] - 1, predicted, predicted[:, -1] + 10])
        scores = np.hstack([ndtri(self.levels[0]) - 2, ndtri(self.levels), ndtri(self.levels[-1]) + 1e-3])
        table = QuantileTable(self.unit * (quantiles + 1e-9 * np.arange(len(scores))), scores)
        return lambda t: table.look_up(t, np.arange(len(t)))[0]


def _at_level(regressor: Any, level: float, seed: int) -> Any:
    if not hasattr(regressor, "fit"):
        return fresh_copy(regressor(level), seed)
    copy = fresh_copy(regressor, seed)
    settings = copy.get_params()
    if type(copy).__name__ == "QuantileRegressor" or settings.get("loss") == "quantile":
        return copy.set_params(**{"quantile" if "quantile" in settings else "alpha": level})
    if settings.get("objective") in ("quantile", "reg:quantileerror"):
        return copy.set_params(
            **{"alpha" if settings["objective"] == "quantile" else "quantile_alpha": level}
        )
    raise ValueError(
        f"{type(copy).__name__} is not set to a quantile loss that neyman knows. Give a function from the "
        'level to a regressor, such as lambda level: GradientBoostingRegressor(loss="quantile", alpha=level).'
    )
