"""Any predictor of θ, with a conditional covariance learned from its held-out residuals."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data import Blocks, Observations, Table
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.pairs import Pairs
from neyman.data.scaling import Features
from neyman.models.foreign import apply_features, as_given, fit_weighted, fresh_copy, predict, scaled_features
from neyman.models.mixture import MixturePosterior
from neyman.models.model import Model
from neyman.numerics import Array
from neyman.numerics.samples import split_rows


@dataclass(frozen=True, eq=False)
class Estimators:
    """One copy of the user's estimator for each parameter."""

    estimators: list[Any]
    features: dict[str, Features] | None  # None for a pipeline, which does its own preparation
    origin: Array
    unit: Array

    @classmethod
    def fit(cls, estimator: Any, pairs: Pairs, seed: int) -> Estimators:
        # Trees and kernels have absolute thresholds, so both sides are brought to order one.
        unit, mean = pairs.theta.std(axis=0), pairs.theta.mean(axis=0)
        origin = np.where(np.abs(mean) > 10 * unit, pairs.theta.min(axis=0) - unit, 0)
        prepares = hasattr(estimator, "steps") or hasattr(getattr(estimator, "estimator", None), "steps")
        copies = cls([estimator], None if prepares else scaled_features(pairs, estimator), origin, unit)
        x, targets = copies._inputs(pairs.x.load()), ((pairs.theta - origin) / unit).T
        fits = [fit_weighted(fresh_copy(estimator, seed), x, y, pairs.weights, seed) for y in targets]
        return replace(copies, estimators=fits)

    def _inputs(self, blocks: Blocks) -> Any:
        if self.features is None:
            return as_given(blocks, self.estimators[0], frame=True)
        return apply_features(self.features, blocks)

    def __call__(self, blocks: Blocks) -> Array:
        x = self._inputs(blocks)
        return self.origin + self.unit * np.hstack([predict(estimator, x) for estimator in self.estimators])


@explained
class Regression(Model):
    """E[θ|x] from `regressor`, and Cov[θ|x] from residuals that the regressor has not been fitted to.

    Args:
        regressor: None for the built-in network, which takes any x. An unfitted scikit-learn-style estimator
            is cross-fitted, and the folds' predictions are averaged. A fitted one, a torch network or a
            function from (n, k) to (n, d) is used as it is; give `fit` pairs that it was not trained on.
    """

    folds: list[Any]
    spread: MixturePosterior

    def __init__(self, regressor: Any = None, *, encoder: Any = None, seed: int = 0) -> None:
        self.regressor, self.encoder, self.seed = regressor, encoder, seed

    @property
    def ready(self) -> bool:
        """Whether it can predict. Its covariance still needs `fit`."""
        return self.training is not None or self._came_trained()

    def _came_trained(self) -> bool:
        if hasattr(self.regressor, "is_fitted"):  # CatBoost
            return bool(self.regressor.is_fitted())
        if not hasattr(self.regressor, "__sklearn_tags__"):
            learned = any(name.endswith("_") for name in getattr(self.regressor, "__dict__", ()))
            return self.regressor is not None and (learned or not hasattr(self.regressor, "fit"))
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(self.regressor)
        except NotFittedError:
            return False
        return True

    def _learn(self, pairs: Pairs) -> None:
        if not (self.regressor is None or callable(self.regressor) or hasattr(self.regressor, "predict")):
            raise ValueError(f"{self.regressor!r} has no predict method, and is not a function.")
        self.folds = []
        if self._came_trained():
            predictions = np.concatenate([self._predict(blocks) for blocks in pairs.x.chunks()])
        else:
            count, predictions = 2 if self.regressor is None else 3, np.empty_like(pairs.theta)
            rng = np.random.default_rng(self.seed)
            for held in split_rows(len(pairs), [1 / count] * (count - 1), pairs.groups, rng):
                self.folds.append(fold := self._fit_fold(pairs[np.delete(np.arange(len(pairs)), held)]))
                predictions[held] = np.concatenate(
                    [_fold_mean(fold, part) for part in pairs.x[held].chunks()]
                )
        if predictions.shape != pairs.theta.shape or not np.isfinite(predictions).all():
            raise ValueError(
                f"The regressor must predict finite values of shape {pairs.theta.shape}, one column a "
                f"parameter; it gave shape {predictions.shape}."
            )
        narrow = all(p.form == "Table" and len(p.columns) <= 200 for p in pairs.schema.parts.values())
        if narrow and self.regressor is None:
            residuals = replace(pairs, theta=pairs.theta - predictions, space=None)
        else:
            clues = {**(pairs.x.load() if narrow else {}), "prediction": Table(predictions)}
            residuals = as_pairs(
                pairs.theta - predictions, Observations.of(clues), weights=pairs.weights, groups=pairs.groups
            )
        self.spread = MixturePosterior(components=1, seed=self.seed).fit_pairs(residuals)

    def require_informative(self, pairs: Pairs) -> None:
        if self.folds:  # a predictor that came trained is the user's to judge
            super().require_informative(pairs)

    def _fit_fold(self, pairs: Pairs) -> Any:
        if self.regressor is None:
            model = MixturePosterior(components=1, encoder=self.encoder, seed=self.seed + len(self.folds))
            return model.fit_pairs(pairs)
        return Estimators.fit(self.regressor, pairs, self.seed)

    def _predict(self, blocks: Blocks) -> Array:
        if getattr(self, "folds", None):
            return np.mean([_fold_mean(fold, blocks) for fold in self.folds], axis=0)
        return predict(self.regressor, as_given(blocks, self.regressor))

    def summarise(self, blocks: Blocks) -> Array:
        """The prediction, and then the covariance, which is the identity before `fit`."""
        n = len(next(iter(blocks.values())))
        if n == 0 and self.training:
            return np.empty((0, len(self.training.space) * (len(self.training.space) + 1)))
        mean = self._predict(blocks)
        if self.training is None:
            return np.hstack([mean, np.tile(np.eye(mean.shape[1]).ravel(), (n, 1))])
        clues = self.spread.fitted.schema.conform({**blocks, "prediction": Table(mean)})
        bias, covariance = self.spread.moments(self.spread.summarise(clues))
        return np.hstack([mean, (covariance + bias[:, :, None] * bias[:, None]).reshape(n, -1)])

    def estimate(self, x: Any, *, given: Any = None, auxiliary: Any = None) -> Any:
        self.require_fitted()
        return super().estimate(x, given=given, auxiliary=auxiliary)


def _fold_mean(fold: Any, blocks: Blocks) -> Array:
    return fold(blocks) if isinstance(fold, Estimators) else fold.moments(fold.summarise(blocks))[0]
