"""The migration from format version 1, a tree of that release's class names and fields, to today's records.

The fitted null is left behind, so that `load` calibrates again.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from neyman.numerics import Array
from neyman.numerics.samples import at_most

_KINDS = {  # the others are their class's name in lower case, with underscores
    **{"TableReader": "table", "SetReader": "sets", "CellReader": "cells", "OwnReader": "own"},
    **{"Flow": "sets", "AlongLayers": "cells", "Adapter": "own"},
    **{"GaussianHead": "gaussian", "TalkHead": "talk", "JointHead": "joint"},
}
_RENAMED = {
    "Critic": {"trunk": "encoders"},
    "Network": {
        "readers": "inputs",
        "scale": "theta_scale",
        "width": "summary_width",
    },
    "Regression": {"spread": "residuals"},
    "Waldo": {"kept": "interest"},
    "Profiled": {"flat": "ignores_nuisances"},
}
_NEURAL = "max_steps encoder periodic seed"
_SETTINGS = {
    "GaussianAnsatz": f"{_NEURAL} components hidden loss architecture l2 l1 learning_rate members",
    "MixturePosterior": f"{_NEURAL} components hidden",
    "RatioClassifier": f"{_NEURAL} classifier width",
    "Regression": "regressor encoder seed",
    "SampledPosterior": "posterior samples seed",
    "SeedEnsemble": "model size seed",
    "IndependentEvents": "model estimator",
}
_MOST_FIELDS = (
    1_000_000  # once repeated parts are written out, as a file that refers to them must not explode
)


def migrated(tree: dict[str, Any], unpack: Callable[[Any], Any]) -> dict[str, Any]:
    """`unpack` gives the array, estimator or user's object that a node of version 2 stands for."""
    plain = _Tree(unpack).plain
    root, signature = plain(tree["root"]), plain(tree["signature"])
    analysis = root if root["kind"] == "analysis" else {}
    belt = analysis.get("belt", root if root["kind"] == "belt" else None)
    model = analysis.get("model") if belt else root
    records = {"model": model, "objects": tree["outside"], "written_by": tree["versions"]}
    if signature is not None:
        records["answers"] = {
            "statistic" if belt else "model": signature,
            "theta": belt and _probes(belt["space"]),
        }
    if belt:
        records |= {"space": belt["space"], "statistic": belt["statistic"], "observations": belt}
    if model and belt and isinstance(statistic := belt["statistic"], dict):
        for part in (statistic, statistic.get("full")):  # the file's own model is not repeated in these
            if isinstance(part, dict) and part.get("model") is model:
                part["model"] = None
    if belt and (pairs := belt["pairs"]):
        pairs["parameters"] = {name: pairs["space"][name] for name in pairs["original"]}
        pairs["of_interest"] = tuple(belt["space"])
        # The stored rows are among the pairs, so an estimator has left its answers in their summaries.
        records.setdefault("answers", {"summary": pairs["summary"][at_most(8, len(pairs["summary"]))]})
        fitted = belt["null"]["continuous"] or {}
        records |= {
            "calibration": pairs,
            "seed": belt["seed"],
            "regressors": fitted | {"one_sided": None} if "estimators" in fitted else None,
        }
    return records | ({"analysis": analysis} if analysis else {})


def _probes(bounds: dict[str, tuple[float, float]]) -> Array:
    """The five θ at which a statistic's answers were recorded: the start of a Kronecker sequence."""
    (lower, upper), d = np.transpose(list(bounds.values())), len(bounds)
    if d == 1:
        return np.linspace(lower, upper, 5)
    root = np.roots([1, *[0] * (d - 1), -1, -1]).real.max()
    return lower + (upper - lower) * ((0.5 + np.arange(5)[:, None] / root ** np.arange(1, d + 1)) % 1)


class _Tree:
    def __init__(self, unpack: Callable[[Any], Any]) -> None:
        self.unpack, self.fields = unpack, 0
        self.numbered: list[tuple[Any, int]] = []  # each object as it ended, and the fields in it

    def plain(self, node: Any) -> Any:
        before, self.fields = self.fields, self.fields + 1
        match node:
            case {"array": place}:
                return self.unpack({"$array": place})
            case {"list": items}:
                return list(map(self.plain, items))
            case {"tuple": items}:
                return tuple(map(self.plain, items))
            case {"dict": items}:
                return {self.plain(key): self.plain(value) for key, value in items}
            case {"same": number}:
                item, fields = self.numbered[number]
                self.fields += fields
                if self.fields > _MOST_FIELDS:
                    raise RecursionError("its parts repeat without end")
                return item
            case {"estimator": place}:
                item = self.unpack({"$estimator": {"$array": place}})
            case {"outside": number, "weights": places}:
                item = self.unpack({"$object": number, "weights": [{"$array": place} for place in places]})
            case {"outside": number}:
                item = self.unpack({"$object": number})
            case {"class": name, "fields": fields}:
                item = self._record(name, fields)
            case _:
                return node
        self.numbered.append((item, self.fields - before))
        return item

    def _record(self, name: str, nodes: dict[str, Any]) -> dict[str, Any]:
        fields = {_RENAMED.get(name, {}).get(key, key): self.plain(node) for key, node in nodes.items()}
        if name == "Space":
            return dict(zip(fields["names"], zip(fields["lower"], fields["upper"], strict=True), strict=True))
        if name in ("Part", "Features"):
            fields["may_be_infinite"] = np.zeros((2, len(fields["may_miss"])), bool)
            fields["nominal"] = None
        if name == "Function":
            fields |= {"wants_auxiliary": False, "whole": None, "longest": {}}
        if name == "IndependentEvents":
            fields |= {"estimator": "weighted_mean", "gain": 1.0}
        if name == "GaussianAnsatz":
            fields["members"] = 1
        if name in ("Calibration", "Check"):
            fields["groups"] = None
        if name == "Check":
            fields |= {"numbers": None, "order": None, "probes": ()}
        if name == "Analysis":
            fields["first_check"] = None
            fields["notes"] = {"grouped": "", "giveaways": {}, "sentinels": {}}
        if name == "Network":
            fields |= fields["critic"] | {"fellows": ()}
        if name in _SETTINGS:
            if "dict" in (nodes.get("encoder") or ()):
                fields["encoder"] = {"kind": "by_part", "parts": fields["encoder"]}
            settings = {key: fields[key] for key in _SETTINGS[name].split()}
            fields = {
                "settings": settings,
                "training": fields.get("seen"),
                "weights": defaultdict(lambda: None, fields),
            }
        return fields | {"kind": _KINDS.get(name, re.sub(r"\B(?=[A-Z])", "_", name).lower())}
