"""Calibration by a quantile regressor of the user's choice, as in LF2I."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from neyman.data.scaling import Scale
from neyman.models.foreign import fit_weighted, fresh_copy, predict
from neyman.numerics import Array

LEVELS = (0.5, 0.6827, 0.9, 0.95, 0.99)


@dataclass(frozen=True, eq=False)
class Quantiles:
    """One regressor a level. Their predictions are sorted, so that regions nest, and interpolated."""

    estimators: list[Any]
    levels: Array
    scale: Scale
    unit: float

    def check(self, level: float) -> None:
        if not self.levels[0] <= level <= self.levels[-1]:
            raise ValueError(
                f"The regressor was fitted at {self.levels}. Add {level} to levels= in calibrate."
            )

    def at(self, points: Array) -> Callable[[Array], Array]:
        if not len(points):
            return lambda t: t
        ladder = self.unit * np.sort(
            np.hstack([predict(e, self.scale(points)) for e in self.estimators]), axis=1
        )
        ladder = np.column_stack([ladder[:, 0] - self.unit, ladder, ladder[:, -1] + 10 * self.unit])
        ladder += 1e-9 * self.unit * np.arange(ladder.shape[1])
        scores = ndtri(self.levels)
        # Past the last level nothing is known, so the p-value all but stops falling there.
        scores = np.concatenate([[scores[0] - 2], scores, [scores[-1] + 1e-3]])

        def score(t: Array) -> Array:
            rung = (ladder < t[:, None]).sum(axis=1).clip(1, len(scores) - 1)
            low, high = ladder[np.arange(len(t)), rung - 1], ladder[np.arange(len(t)), rung]
            return scores[rung - 1] + np.diff(scores)[rung - 1] * ((t - low) / (high - low)).clip(-1, 1)

        return score


def fit_quantiles(
    regressor: Any, levels: list[float], seed: int, points: Array, t: Array, weights: Array
) -> Quantiles:
    scale, unit = Scale.of(points), float(np.subtract(*np.quantile(t, [0.9, 0.1]))) or 1.0
    fits = [
        fit_weighted(_at_level(regressor, level, seed), scale(points), t / unit, weights)
        for level in sorted(levels)
    ]
    return Quantiles(fits, np.array(sorted(levels)), scale, unit)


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
