"""Saved models: one safetensors file, whose header describes a tree of known classes. There is no pickle.

The names and fields of `stored_classes` are the format. Changing one that a release has stored needs a new
`VERSION`, and a migration of the tree in `load`.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import pkgutil
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy

from neyman.data.atomic import atomic
from neyman.data.space import Space
from neyman.files.estimators import estimator_from_bytes, estimator_to_bytes
from neyman.models.model import Model
from neyman.numerics import Array

VERSION = 1
_PACKAGES = ("belt", "checks", "data", "models", "nets", "null", "numerics", "statistics")
_MODULES = ("analysis",)
_FITTED_HERE = ("estimators", "odds")  # fields that hold copies which the user does not have
_LIBRARIES = ("neyman", "jax", "numpy", "scipy", "scikit-learn")


@cache
def stored_classes() -> dict[str, type]:
    """The only classes that a file can hold: the package's own records and models, by name."""
    names = [f"neyman.{name}" for name in _MODULES]
    for package in _PACKAGES:
        path = import_module(f"neyman.{package}").__path__
        names += [f"neyman.{package}.{found.name}" for found in pkgutil.iter_modules(path)]
    return {
        kind.__name__: kind
        for name in names
        for kind in vars(import_module(name)).values()
        if isinstance(kind, type) and kind.__module__ == name and name != "neyman.null.toys"
        if dataclasses.is_dataclass(kind) or issubclass(kind, Model | Space)
    }


def save(thing: Any, path: str | Path) -> None:
    """Write an analysis, a belt or a fitted model. The file appears whole, or not at all."""
    if type(thing).__name__ not in stored_classes() or not hasattr(thing, "signature"):
        raise ValueError(
            f"An analysis, a calibrated belt or a fitted model can be saved; a {type(thing).__name__} cannot."
        )
    writer = _Writer()
    tree = {
        "root": writer.encode(thing),
        "signature": writer.encode(thing.signature() if writer.outside else None),
    }
    tree |= {
        "outside": [_describe(item) for item in writer.outside],
        "versions": {n: metadata.version(n) for n in _LIBRARIES},
    }
    text = json.dumps(tree)
    header = {
        "format": "neyman",
        "version": str(VERSION),
        "tree": text,
        "sha256": _digest(text, writer.arrays),
    }
    with atomic(path) as draft:
        draft.write_bytes(safetensors.numpy.save(writer.arrays, header))


def load(path: str | Path, *objects: Any) -> Any:
    """Read what `save` wrote. `objects` are the user's own functions and networks, which no file holds.

    They are given back in the order that the error lists them, and must give the answers that they gave then.
    """
    tree, arrays = _read(Path(path).expanduser())
    if len(objects) != len(tree["outside"]):
        wanted = ", ".join(map(str, tree["outside"])) or "nothing"
        raise ValueError(
            f"{path} needs back what it could not store: {wanted}. Pass them to load, after the path."
        )
    try:
        reader = _Reader(arrays, objects)
        thing, expected = reader.decode(tree["root"]), reader.decode(tree["signature"])
    except (LookupError, TypeError, AttributeError, RecursionError, ImportError) as error:
        raise ValueError(
            f"{path} cannot be rebuilt ({error!r}). It is damaged, or needs a library that is missing."
        ) from error
    if not hasattr(thing, "signature"):
        raise ValueError(f"{path} is damaged: it holds no analysis, belt or model.")
    if objects:
        differs = f"What was passed to load is not what {path} was saved with: {', '.join(tree['outside'])}."
        try:
            found = thing.signature()
        except Exception as error:  # the user's object can raise anything
            raise ValueError(f"{differs} It raised {error!r}.") from error
        tolerance = 1e-4 * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).mean(axis=0)
        if (
            found.shape != expected.shape
            or not np.isclose(found, expected, 1e-4, tolerance, equal_nan=True).all()
        ):
            raise ValueError(f"{differs} It gives other answers.")
    return thing


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Check the name and the working folder.")
    damaged = f"{path} is damaged, or is not a neyman model. Restore it from a copy, or fit again."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = int(header["version"]) if header["format"] == "neyman" else 0
            arrays = {key: file.get_tensor(key) for key in file.keys()} if version == VERSION else {}  # noqa: SIM118
        tree = json.loads(header["tree"]) if version == VERSION else {}
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise ValueError(damaged) from error
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this neyman's {VERSION}. Upgrade neyman."
        )
    whole = version == VERSION and header.get("sha256") == _digest(header["tree"], arrays)
    if not (whole and isinstance(tree, dict) and isinstance(tree.get("outside"), list)):
        raise ValueError(damaged)
    return tree, arrays


def _digest(text: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(text.encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _describe(item: Any) -> str:
    return getattr(item, "__qualname__", type(item).__qualname__)


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.outside: list[Any] = []
        self.numbers: dict[int, int] = {}

    def _keep(self, array: Any) -> str:
        key = str(len(self.arrays))
        self.arrays[key] = np.array(array, order="C")
        return key

    def encode(self, item: Any, field: str = "") -> Any:
        if isinstance(item, np.generic):
            item = item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, np.ndarray | jax.Array):
            return {"array": self._keep(item)}
        if type(item) in (list, tuple):
            return {type(item).__name__: [self.encode(part, field) for part in item]}
        if isinstance(item, dict):
            return {"dict": [[self.encode(key), self.encode(value, field)] for key, value in item.items()]}
        if id(item) in self.numbers:
            return {"same": self.numbers[id(item)]}
        node = self._encode_object(item, field)
        self.numbers[id(item)] = len(self.numbers)
        return node

    def _encode_object(self, item: Any, field: str) -> dict[str, Any]:
        kind = type(item)
        if stored_classes().get(kind.__name__) is kind:
            names = (
                [f.name for f in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else vars(item)
            )
            return {"class": kind.__name__, "fields": {n: self.encode(getattr(item, n), n) for n in names}}
        if (stored := estimator_to_bytes(item)) is not None:
            return {"estimator": self._keep(np.frombuffer(stored, np.uint8))}
        if field in _FITTED_HERE:
            raise ValueError(
                f"The fitted copies of {kind.__name__} cannot be stored safely. Fit it yourself and pass "
                "it in fitted, so that load can take it back; or use scikit-learn, XGBoost or LightGBM."
            )
        if isinstance(item, eqx.Module):  # its weights are stored; load takes back only its structure
            layers: Any = jax.tree.structure(item)
            twins = [i for i, other in enumerate(self.outside) if layers == jax.tree.structure(other)]
            self.outside += [] if twins else [item]
            weights = [self._keep(leaf) for leaf in jax.tree.leaves(eqx.filter(item, eqx.is_array))]
            return {"outside": twins[0] if twins else len(self.outside) - 1, "weights": weights}
        self.outside.append(item)
        return {"outside": len(self.outside) - 1}


class _Reader:
    def __init__(self, arrays: dict[str, Array], outside: tuple[Any, ...]) -> None:
        self.arrays, self.outside = arrays, outside
        self.built: list[Any] = []

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return self.arrays.pop(node["array"])  # once each, so memory cannot outgrow the file
        if "list" in node:
            return list(map(self.decode, node["list"]))
        if "tuple" in node:
            return tuple(map(self.decode, node["tuple"]))
        if "dict" in node:
            return {self.decode(key): self.decode(value) for key, value in node["dict"]}
        if "same" in node:
            return self.built[node["same"]]
        item = self._decode_object(node)
        self.built.append(item)
        return item

    def _decode_object(self, node: dict[str, Any]) -> Any:
        if "estimator" in node:
            return estimator_from_bytes(self.arrays.pop(node["estimator"]).tobytes())
        if "weights" in node:
            weights, rest = eqx.partition(self.outside[node["outside"]], eqx.is_array)
            stored = [self.arrays.pop(key) for key in node["weights"]]
            if [w.shape for w in jax.tree.leaves(weights)] != [w.shape for w in stored]:
                raise ValueError("The module passed to load has other layers than the one that was saved.")
            return eqx.combine(jax.tree.unflatten(jax.tree.structure(weights), stored), rest)
        if "outside" in node:
            return self.outside[node["outside"]]
        kind = stored_classes()[node["class"]]
        if dataclasses.is_dataclass(kind) and set(node["fields"]) != {
            f.name for f in dataclasses.fields(kind)
        }:
            raise KeyError(f"the fields of {node['class']}")
        item: Any = object.__new__(kind)
        vars(item).update({name: self.decode(value) for name, value in node["fields"].items()})
        return item
