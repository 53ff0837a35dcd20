"""A tree of plain values as one safetensors file: JSON in the header, and each array named by its place.

What JSON cannot hold is a mapping with one of these keys: $array, $list (a plain list is read as a tuple),
$items (for keys that are not plain text), $estimator, and $object (the user's own, which is not stored).
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

import equinox as eqx
import jax
import numpy as np
import safetensors
import safetensors.numpy

from neyman.data.atomic import atomic
from neyman.files.saved.estimators import estimator_to_bytes
from neyman.numerics import Array

VERSION = 2


def write_file(path: str | Path, tree: Any, arrays: dict[str, Array]) -> None:
    text = json.dumps(tree)
    header = {"format": "neyman", "version": str(VERSION), "tree": text, "sha256": digest(text, arrays)}
    with atomic(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, header))


def read_file(path: Path) -> tuple[int, Any, dict[str, Array]]:
    """The format's version, the tree and the arrays."""
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Check the name and the working folder.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
        version = int(header["version"]) if header["format"] == "neyman" else 0
        if 0 < version <= VERSION:
            arrays = safetensors.numpy.load_file(path)
            if header["sha256"] == digest(header["tree"], arrays):
                return version, json.loads(header["tree"]), arrays
    except safetensors.SafetensorError, KeyError, ValueError, TypeError, RecursionError:
        version = 0
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than this neyman's {VERSION}. Upgrade neyman."
        )
    raise ValueError(f"{path} is damaged, or is not a neyman model. Restore it from a copy, or fit again.")


def digest(text: str, arrays: dict[str, Array]) -> str:
    found = hashlib.sha256(text.encode())
    for key, array in sorted(arrays.items()):
        found.update(f"{key} {array.dtype} {array.shape}".encode())
        found.update(array.tobytes())
    return found.hexdigest()


@dataclass
class Packer:
    """Turns a tree into JSON, and collects its `arrays` and the user's own `objects`."""

    arrays: dict[str, Array] = field(default_factory=dict)
    objects: list[Any] = field(default_factory=list)
    estimators: dict[int, bytes | None] = field(default_factory=dict)  # by id

    def pack(self, item: Any, place: str) -> Any:
        item = item.item() if isinstance(item, np.generic) else item
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, np.ndarray | jax.Array):
            self.arrays[place] = np.array(item, order="C")
            return {"$array": place}
        if type(item) in (tuple, list):
            parts = [self.pack(part, f"{place}/{i}") for i, part in enumerate(item)]
            return parts if isinstance(item, tuple) else {"$list": parts}
        if isinstance(item, dict):
            if all(isinstance(key, str) and not key.startswith("$") for key in item):
                return {key: self.pack(part, f"{place}/{quote(key, safe='')}") for key, part in item.items()}
            return {"$items": self.pack(tuple(item.items()), place)}
        if id(item) not in self.estimators:
            self.estimators[id(item)] = estimator_to_bytes(item)
        if stored := self.estimators[id(item)]:
            return {"$estimator": self.pack(np.frombuffer(stored, np.uint8), place)}
        if isinstance(item, eqx.Module):  # its weights are stored, and any module with its layers will do
            weights = tuple(jax.tree.leaves(eqx.filter(item, eqx.is_array)))
            return {"$object": self._number(item, jax.tree.structure), "weights": self.pack(weights, place)}
        return {"$object": self._number(item, id)}

    def _number(self, item: Any, identity: Callable[[Any], Any]) -> int:
        if identity(item) not in map(identity, self.objects):
            self.objects.append(item)
        return list(map(identity, self.objects)).index(identity(item))


def unpack(
    node: Any, arrays: dict[str, Array], objects: Sequence[Any], estimator: Callable[[bytes], Any]
) -> Any:
    """The reverse of `Packer.pack`. Each array serves once, so that memory cannot outgrow the file."""
    inner = partial(unpack, arrays=arrays, objects=objects, estimator=estimator)
    match node:
        case list():
            return tuple(map(inner, node))
        case {"$array": place}:
            return arrays.pop(place)
        case {"$list": parts}:
            return list(inner(parts))
        case {"$items": items}:
            return dict(inner(items))
        case {"$estimator": stored}:
            return estimator(inner(stored).tobytes())
        case {"$object": number, "weights": stored}:
            return _with_weights(objects[number], inner(stored))
        case {"$object": number}:
            return objects[number]
        case dict():
            return {key: inner(part) for key, part in node.items()}
    return node


def _with_weights(module: Any, stored: tuple[Array, ...]) -> Any:
    weights, rest = eqx.partition(module, eqx.is_array)
    if [w.shape for w in jax.tree.leaves(weights)] != [w.shape for w in stored]:
        raise ValueError("The module passed to load has other layers than the one that was saved.")
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(weights), stored), rest)
