"""Estimators from an older scikit-learn, in the form that it now reads. `load` tests their answers."""

import io
from typing import Any

import numpy as np

from neyman.data.glossary import parameters_of

_MOST_FEATURES = 100_000
# What trees and forests have had since scikit-learn 1.10, with no categorical feature.
_OF_CATEGORIES = ("is_categorical_", "_categorical_encoder", "_preprocessor", "_categorical_counts")


def upgrade_tree(node: dict[str, Any], entries: dict[str, bytes]) -> None:
    """Give a tree from before scikit-learn 1.10 its numbers of categories and its kinds of split.

    `node` is its record in skops's schema, and `entries` are the files of the archive. Both are changed.
    """
    from sklearn.tree._tree import NODE_DTYPE

    arguments, name = node["__reduce__"]["args"]["content"], node["content"]["content"]["nodes"]["file"]
    if len(arguments) != 3:
        return
    if (features := int(arguments[0]["content"])) > _MOST_FEATURES:
        raise ValueError(f"a tree has {features:,} features")
    old = np.load(io.BytesIO(entries[name]))
    nodes = np.zeros(len(old), NODE_DTYPE)
    nodes[list(old.dtype.names)] = old
    nodes["split_kind"] = np.where(old["left_child"] < 0, -1, 0)  # a leaf, or a split at a threshold
    categories = f"categories-{features}.npy"
    entries[name], entries[categories] = _saved(nodes), _saved(np.full(features, -1))
    arguments.append(arguments[1] | {"file": categories, "__id__": None})


def with_new_settings(estimator: Any) -> Any:
    """The estimator, in which each part has the default of any setting that was added after it was stored."""
    from sklearn.base import BaseEstimator

    pending, seen = [estimator], set()
    while pending:
        if id(part := pending.pop()) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, list | tuple) or (isinstance(part, np.ndarray) and part.dtype == object):
            pending.extend(part.flat if isinstance(part, np.ndarray) else part)
        elif isinstance(part, BaseEstimator):
            pending.extend(vars(part).values())
            settings = parameters_of(type(part)).values()
            added = {
                p.name: p.default for p in settings if p.default is not p.empty and not hasattr(part, p.name)
            }
            fitted = "categorical_features" in added and hasattr(part, "n_features_in_")
            vars(part).update(dict.fromkeys(_OF_CATEGORIES * fitted) | added)
    return estimator


def _saved(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()
