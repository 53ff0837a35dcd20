"""Handing x to other libraries' estimators and networks in the form that they expect."""

import sys
from typing import Any

import numpy as np

from neyman.data import Blocks, Table
from neyman.data.blocks import AUXILIARY, match_columns
from neyman.data.glossary import parameters_of
from neyman.data.inputs import as_array
from neyman.data.pairs import Pairs
from neyman.data.scaling import Features
from neyman.numerics import Array
from neyman.numerics.threads import on_calling_thread


def tables_of(blocks: Blocks, user: Any) -> dict[str, Table]:
    if not all(isinstance(block, Table) for block in blocks.values()):
        raise ValueError(
            f"{user if isinstance(user, str) else type(user).__name__} takes a table, not sets or cells. "
            "Compute features of each observation first, or use a built-in network."
        )
    return blocks  # type: ignore[return-value]


def scaled_features(pairs: Pairs, user: Any) -> dict[str, Features]:
    sample = tables_of(pairs.x.sample(10_000).load(), user)
    return {key: Features.of(table, pairs.schema.parts[key], {}) for key, table in sample.items()}


def apply_features(features: dict[str, Features], blocks: Any) -> Array:
    return np.concatenate([scale(blocks[key]) for key, scale in features.items()], axis=1)


def as_given(blocks: Blocks, user: Any, frame: bool = False) -> Any:
    """x in its own units: an array, or a data frame if `user` knows columns by name."""
    tables = [table for key, table in tables_of(blocks, user).items() if key != AUXILIARY]
    known = getattr(user, "feature_names_in_", None)
    if len(tables) > 1:
        names = tuple(name for table in tables for name in table.names or ())
        values = np.hstack([table.values for table in tables])
        labels = {name: texts for table in tables for name, texts in table.labels.items()}
        tables = [Table(values, names if len(names) == values.shape[1] else None, labels)]
    table = tables[0]
    if known is not None:
        invented = all(name == f"Column_{i}" for i, name in enumerate(known))  # LightGBM's, for an array
        table = match_columns(Table(table.values) if invented else table, list(known), len(known), "x")
    if table.names is None or not (frame or known is not None):
        return table.values.reshape(len(table), *table.row_shape) if len(table) else table.values
    import pandas as pd

    result = pd.DataFrame(table.values, columns=list(table.names))
    for name, texts in table.labels.items():
        result[name] = pd.Categorical.from_codes(result[name].fillna(-1).astype(int), list(texts))
    return result


def predict(predictor: Any, x: Any) -> Array:
    """(n, d) predictions of an estimator, a torch network or a plain function."""
    torch = sys.modules.get("torch")
    if torch and isinstance(predictor, torch.nn.Module):
        like = next(predictor.parameters(), torch.empty(0))
        modes = {module: module.training for module in predictor.modules()}
        try:
            with torch.no_grad():
                result = predictor.eval()(torch.tensor(x, dtype=like.dtype, device=like.device))
        finally:
            for module, mode in modes.items():
                module.training = mode
    else:
        result = on_calling_thread(getattr(predictor, "predict", predictor), x)
    values = as_array(result, "The prediction").astype(float)
    if values.shape[:1] != (len(x),):
        raise ValueError(f"The predictor gave shape {values.shape} for {len(x)} rows. It must give (n, d).")
    return values.reshape(len(x), -1)


def fresh_copy(estimator: Any, seed: int) -> Any:
    """An unfitted copy, seeded unless the user has seeded it."""
    from sklearn.base import clone

    copy = clone(estimator, safe=False)
    parameters = copy.get_params() if hasattr(copy, "get_params") else {}
    unseeded = {
        name: seed for name, value in parameters.items() if name.endswith("random_state") and value is None
    }
    return copy.set_params(**unseeded) if unseeded else copy


def fit_weighted(estimator: Any, x: Any, y: Array, weights: Array, seed: int) -> Any:
    """The fitted estimator; of a search, the best one. One that takes no weights gets rows drawn by them."""
    if np.ptp(weights) == 0:
        estimator.fit(x, y)
    elif keyword := _weight_keyword(estimator):
        estimator.fit(x, y, **{keyword: weights / weights.mean()})
    else:
        rng = np.random.default_rng(seed)
        places = (np.arange(len(y)) + rng.random()) / len(y) * weights.sum()
        rows = np.searchsorted(np.cumsum(weights), places).clip(max=len(y) - 1)
        estimator.fit(x.iloc[rows] if hasattr(x, "iloc") else x[rows], y[rows])
    return getattr(estimator, "best_estimator_", estimator)


def _weight_keyword(estimator: Any) -> str | None:
    """The argument of `fit` that carries weights to the last step, if every estimator inside takes them."""
    if hasattr(estimator, "steps"):
        name, last = estimator.steps[-1]
        return (inner := _weight_keyword(last)) and f"{name}__{inner}"
    settings = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
    inside = [settings.get(name) for name in ("estimator", "regressor", "final_estimator")]
    inside += [member for _, member in settings.get("estimators", ())]
    keywords = {_weight_keyword(member) for member in inside if hasattr(member, "fit")}
    takes = parameters_of(estimator.fit)
    if "sample_weight" in takes:
        return "sample_weight" if keywords <= {"sample_weight"} else None
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    alone = len(keywords) == 1 and ("estimators" not in settings or keywords == {"sample_weight"})
    return keywords.pop() if passes_on and alone else None
