"""Users' scikit-learn, XGBoost and LightGBM estimators as bytes (skops), audited before they are read."""

import io
import json
import warnings
import zipfile
from dataclasses import dataclass
from typing import Any

from neyman.files.saved.older_estimators import upgrade_tree, with_new_settings
from neyman.files.saved.trusted import ALLOCATING, TRUSTED

_UNSAFE = "The estimator in this file cannot be loaded safely"


class Unsafe(ValueError):
    """An estimator holds something that is not trusted, and so was not built."""


@dataclass(frozen=True)
class Unavailable:
    """Stands for an estimator that no longer works, so that the rest of its file can be used."""

    reason: str

    def predict(self, x: Any) -> Any:
        raise ValueError(self.reason)

    predict_proba = predict

    def __repr__(self) -> str:
        return "<unavailable estimator>"


def estimator_to_bytes(estimator: Any) -> bytes | None:
    """None if it is not such an estimator, or holds something that could not be read back safely."""
    if isinstance(estimator, Unavailable):
        raise ValueError(f"Saving would lose an estimator. {estimator.reason}")
    if type(estimator).__module__.partition(".")[0] not in ("sklearn", "xgboost", "lightgbm"):
        return None
    import skops.io

    try:
        data = skops.io.dumps(estimator)
        estimator_from_bytes(data)
    except Exception:  # each library has exceptions of its own
        return None
    return data


def estimator_from_bytes(data: bytes) -> Any:
    import skops.io

    try:
        data, nodes = _audited(data)
    except (zipfile.BadZipFile, LookupError, ValueError, TypeError) as error:
        raise Unsafe(f"{_UNSAFE}: {error}.") from error
    unknown = skops.io.get_untrusted_types(data=data)
    suspect = {*unknown, *ALLOCATING}
    if refused := sorted({name for loader, name in nodes if name in suspect - TRUSTED[loader]}):
        raise Unsafe(f"{_UNSAFE}: it refers to {', '.join(refused[:5])}.")
    # The libraries warn of any other version, but `load` tests the estimator against its stored answers.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return with_new_settings(skops.io.loads(data, trusted=[name for _, name in nodes if name in unknown]))


def _audited(data: bytes) -> tuple[bytes, set[tuple[str, str]]]:
    """The archive as skops may read it, and the (loader, name) of all that it would build."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > len(data):
            raise ValueError("it is compressed")
        entries = {name: archive.read(name) for name in set(archive.namelist())}
    schema = json.loads(entries["schema.json"], object_hook=_without_generator)
    nodes, sizes, trees = set(), dict[Any, int](), []

    def size(node: Any) -> int:
        """In bytes, at the least, with each part counted as often as it is referred to."""
        if not isinstance(node, dict | list):
            return 1
        if isinstance(node, list) or not isinstance(node.get("__loader__"), str):
            return sum(map(size, node if isinstance(node, list) else node.values()))
        nodes.add((node["__loader__"], name := f"{node['__module__']}.{node['__class__']}"))
        if node["__loader__"] not in TRUSTED:
            raise ValueError(f"it would call {name}")
        trees.extend([node] * (node["__loader__"] == "TreeNode"))
        number, own = node.get("__id__"), size(list(node.values()))
        if number and number in sizes:
            return max(own, sizes[number])
        sizes[number] = own
        return own + len(entries.get(node.get("file", ""), b""))

    if size(schema) > 2 * len(data):
        raise ValueError("its parts repeat without end")
    for tree in trees:
        upgrade_tree(tree, entries)
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as archive:
        for name, content in (entries | {"schema.json": json.dumps(schema).encode()}).items():
            archive.writestr(name, content)
    return copy.getvalue(), nodes


def _without_generator(node: dict[str, Any]) -> dict[str, Any]:
    """A random generator served only to fit, and building one would allocate what the file asks for."""
    nothing = {"__class__": "str", "__module__": "builtins", "__loader__": "JsonNode", "content": "null"}
    return nothing if node.get("__loader__") == "RandomGeneratorNode" else node


def require_storable(estimator: Any) -> Any:
    """A copy that was fitted here must be stored, since the user has none to give back."""
    if estimator_to_bytes(estimator) is None:
        raise ValueError(
            f"The fitted copies of {type(estimator).__name__} cannot be stored safely. Fit it yourself and "
            "pass it in fitted, so that load can take it back; or use scikit-learn, XGBoost or LightGBM."
        )
    return estimator
