"""The records of a saved file. They hold the evidence, and the fitted null is only a cache beside them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.rivals import Credibility
from neyman.checks.held_out import Check, redone
from neyman.data.results import Estimate, Information
from neyman.files.saved import version1
from neyman.files.saved.container import Packer, read_file, unpack, write_file
from neyman.files.saved.data_records import DROPPED, SCHEMA, SPACE, SUPPORT, TABLE
from neyman.files.saved.layouts import PLAIN, Layout, later, one_of, record, several
from neyman.files.saved.model_records import FITTED_COPY, MODEL
from neyman.files.saved.null_cache import CACHE, OUTCOMES
from neyman.models.ensemble import EnsembleEstimate
from neyman.models.model import Model
from neyman.null.assumed import ChiSquare
from neyman.null.calibration import Calibration
from neyman.null.learned import REVISION, LearnedNull
from neyman.null.regressors import Regressors
from neyman.numerics import Array
from neyman.numerics.optimise import spread
from neyman.statistics.builtin import (
    BayesFactor,
    LikelihoodRatio,
    MixtureDensity,
    PosteriorDensity,
    SampledDensity,
    Waldo,
)
from neyman.statistics.function import Function
from neyman.statistics.profiling import PeakProfile, Profiled

_CALIBRATION = record(
    Calibration, "of_interest theta summary conditions weights", parameters=SPACE, outcomes=OUTCOMES
)
_REGRESSORS = record(Regressors, "levels", estimators=several(FITTED_COPY))
_ESTIMATE = "names value covariance ambiguous unusual unusable"
_ESTIMATES = one_of(
    estimate=record(Estimate, _ESTIMATE), ensemble_estimate=record(EnsembleEstimate, f"{_ESTIMATE} spread")
)
_OF_A_BELT = {"schema": SCHEMA, "conditions": PLAIN, "support": SUPPORT, "dropped": DROPPED}
_OF_AN_ANALYSIS = {
    "check": record(Check, "weights summary pvalue", theta=TABLE, estimate=_ESTIMATES),
    "information": record(Information, "value error lower_bound unit"),
    "sizes": PLAIN,
    "dropped": DROPPED,
    "source": PLAIN,
}
_LIBRARIES = ("neyman", "jax", "numpy", "scipy", "scikit-learn")


def _statistic(own: Any) -> Layout:
    """A statistic's model is stored in it only if that is not the file's `own`."""
    model = Layout(
        lambda m: None if m is own else MODEL.write(m), lambda n: own if n is None else MODEL.read(n)
    )
    inner, positions = later(lambda: _statistic(own)), several(PLAIN, list)
    profile = {"full": inner, "space": SPACE, "interest": positions}
    return one_of(
        likelihood_ratio=record(LikelihoodRatio, model=model, space=SPACE),
        waldo=record(Waldo, "variance", model=model, interest=positions.at("kept")),
        bayes_factor=record(BayesFactor, model=model),
        posterior_density=record(PosteriorDensity, model=model),
        mixture_density=record(MixtureDensity, model=model),
        sampled_density=record(SampledDensity, model=model),
        credibility=record(Credibility, density=inner),
        function=record(Function, "function shapes wants_given"),
        profiled=record(Profiled, **profile, ignores_nuisances=PLAIN.at("flat")),
        peak_profile=record(PeakProfile, **profile),
    )


def write(path: str | Path, model: Any = None, belt: Any = None, analysis: Any = None) -> None:
    tree = {"model": MODEL.write(model)}
    if belt:
        tree |= {"space": SPACE.write(belt.space), "statistic": _statistic(model).write(belt.statistic)}
        tree["observations"] = {
            name: layout.write(getattr(belt, name)) for name, layout in _OF_A_BELT.items()
        }
    if belt and belt.pairs:
        tree |= {"calibration": _CALIBRATION.write(belt.pairs), "seed": belt.null.seed}
        tree["regressors"] = _REGRESSORS.write(belt.null.regressors)
        tree["null"] = {"revision": REVISION, **CACHE.write(belt.null)}
    if analysis:
        tree["analysis"] = {
            name: layout.write(getattr(analysis, name)) for name, layout in _OF_AN_ANALYSIS.items()
        }
    packer = Packer()
    packed = {name: packer.pack(node, name) for name, node in tree.items()}
    if packer.objects:
        theta = belt and belt.space.lower + belt.space.width * spread(5, len(belt.space))
        packed["answers"] = packer.pack({"theta": theta, **_answers(model, belt, theta)}, "answers")
    packed["objects"] = [getattr(item, "__qualname__", type(item).__qualname__) for item in packer.objects]
    packed["written_by"] = {name: metadata.version(name) for name in _LIBRARIES}
    write_file(path, packed, packer.arrays)


def read(path: str | Path, objects: Sequence[Any]) -> tuple[Any, Belt | None, dict[str, Any] | None]:
    """The model, the belt, and the other fields of the analysis, as far as the file has them."""
    version, packed, arrays = read_file(Path(path).expanduser())
    try:
        if len(objects) != len(wanted := packed["outside" if version == 1 else "objects"]):
            raise ValueError(
                f"{path} needs back what it could not store: {', '.join(wanted) or 'nothing'}. "
                "Pass them to load, after the path."
            )
        if packed.get("null", {}).get("revision") != REVISION:
            packed.pop("null", None)
        unpacked = partial(unpack, arrays=arrays, objects=objects)
        return _rebuilt(path, version1.migrated(packed, unpacked) if version == 1 else unpacked(packed))
    except (LookupError, TypeError, AttributeError, RecursionError, ImportError) as error:
        raise ValueError(
            f"{path} cannot be rebuilt ({error!r}). It is damaged, or needs a library that is missing."
        ) from error


def _rebuilt(path: str | Path, tree: dict[str, Any]) -> tuple[Any, Belt | None, dict[str, Any] | None]:
    model, belt = MODEL.read(tree["model"]), None
    if "statistic" in tree:
        assumed = ChiSquare(_statistic(model).read(tree["statistic"]), SPACE.read(tree["space"]))
        belt = Belt(assumed, **{name: f.read(tree["observations"][name]) for name, f in _OF_A_BELT.items()})
    elif not isinstance(model, Model):
        raise KeyError("model")
    if "answers" in tree:
        _check_answers(path, tree, model, belt)
    if belt is None or "calibration" not in tree:
        return model, belt, None

    evidence = (
        belt.statistic,
        _CALIBRATION.read(tree["calibration"]),
        tree["seed"],
        _REGRESSORS.read(tree["regressors"]),
    )
    null = (
        LearnedNull(*evidence, **vars(CACHE.read(tree["null"])))
        if "null" in tree
        else LearnedNull.fit(*evidence)
    )
    belt, fields = replace(belt, null=null), None
    if "analysis" in tree:
        fields = {name: layout.read(tree["analysis"][name]) for name, layout in _OF_AN_ANALYSIS.items()}
        fields |= {"space": null.pairs.parameters, "seed": null.seed}
    if "null" not in tree:
        if fields:
            fields["check"] = redone(fields["check"], belt)
            fields["sizes"] = fields["sizes"] | {"check": len(fields["check"].pvalue)}
        logging.getLogger("neyman").warning(
            f"{path} was saved by another release, so it was calibrated again from its stored pairs. "
            "Save it again to keep the result."
        )
    return model, belt, fields


def _answers(model: Any, belt: Any, theta: Any) -> dict[str, Array]:
    """On a few stored rows. By these, `read` recognises the user's own objects."""
    found = {}
    if model and model.training:
        found["model"] = model.summarise(model.training.support.examples)
    if belt:
        summary = belt.statistic.summarise(belt.support.examples)
        found["statistic"] = belt.statistic.evaluate(theta[None], summary[:, None])
    return found


def _check_answers(path: str | Path, tree: dict[str, Any], model: Any, belt: Any) -> None:
    differs = f"What was passed to load is not what {path} was saved with: {', '.join(tree['objects'])}."
    try:
        answers = _answers(model, belt, tree["answers"]["theta"])
    except Exception as error:  # the user's object can raise anything
        raise ValueError(f"{differs} It raised {error!r}.") from error
    for name in answers.keys() & tree["answers"].keys():
        found, expected = answers[name], tree["answers"][name]
        tolerance = 1e-4 * np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).mean(axis=0)
        same = found.shape == expected.shape and np.isclose(found, expected, 1e-4, tolerance, equal_nan=True)
        # A search over nuisances may end in another local minimum than that of another release.
        if np.mean(same) < (0.5 if name == "statistic" and belt.statistic.costly else 1):
            raise ValueError(f"{differs} It gives other answers.")
