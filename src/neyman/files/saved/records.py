"""The records of a saved file. They hold the evidence, and the fitted null is only a cache beside them."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from neyman.belt.belt import Belt
from neyman.belt.rivals import Credibility
from neyman.checks.held_out import Check, redone
from neyman.checks.probes import Probe
from neyman.data.results import Estimate, Information
from neyman.data.screening import Notes
from neyman.experiments.statistic import BinnedRatio
from neyman.files.saved import version1
from neyman.files.saved.answers import answers, check_answers
from neyman.files.saved.container import Packer, read_file, unpack, write_file
from neyman.files.saved.data_records import DROPPED, SCALE, SCHEMA, SPACE, SUPPORT, TABLE
from neyman.files.saved.estimators import Unavailable, Unsafe, estimator_from_bytes
from neyman.files.saved.layouts import PLAIN, Layout, later, one_of, record, several
from neyman.files.saved.model_records import FITTED_COPY, MODEL
from neyman.files.saved.null_cache import CACHE, OUTCOMES
from neyman.models.ensemble import EnsembleEstimate
from neyman.models.model import Model
from neyman.null.assumed import ChiSquare
from neyman.null.calibration import Calibration
from neyman.null.learned import REVISION
from neyman.null.logarithmic import learned
from neyman.null.regressors import Quantiles, Regressors
from neyman.statistics.builtin import (
    BayesFactor,
    LikelihoodRatio,
    MixtureDensity,
    PosteriorDensity,
    SampledDensity,
    Waldo,
)
from neyman.statistics.function import Function
from neyman.statistics.profiling import ModeProfile, PeakProfile, Profiled

_CALIBRATION = record(
    Calibration, "of_interest theta summary conditions weights groups", parameters=SPACE, outcomes=OUTCOMES
)
_UNFITTED = record(Regressors, "levels", estimators=several(FITTED_COPY))
_REGRESSORS = record(
    Quantiles, "levels unit", estimators=several(FITTED_COPY), scale=SCALE, one_sided=_UNFITTED
)
_ESTIMATE = "names value covariance ambiguous unusual unusable"
_ESTIMATES = one_of(
    estimate=record(Estimate, _ESTIMATE), ensemble_estimate=record(EnsembleEstimate, f"{_ESTIMATE} spread")
)
_PROBES = several(record(Probe, "kind names places index pvalue weights"))
_CHECK = record(
    Check,
    "weights groups summary pvalue order",
    theta=TABLE,
    numbers=TABLE,
    estimate=_ESTIMATES,
    probes=_PROBES,
)
_OF_A_BELT = {"schema": SCHEMA, "conditions": PLAIN, "support": SUPPORT, "dropped": DROPPED}
_OF_AN_ANALYSIS = {
    "check": _CHECK,
    "first_check": _CHECK,
    "information": record(Information, "value error lower_bound unit"),
    "sizes": PLAIN,
    "dropped": DROPPED,
    "notes": record(Notes, "grouped giveaways sentinels"),
    "source": PLAIN,
}
_ESTIMATOR_LIBRARIES = ("scikit-learn", "xgboost", "xgboost-cpu", "lightgbm")

Contents = tuple[Any, Belt | None, dict[str, Any] | None]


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
        function=record(Function, "function shapes wants_given wants_auxiliary whole longest"),
        profiled=record(Profiled, **profile, ignores_nuisances=PLAIN.at("flat")),
        binned_ratio=record(BinnedRatio, binned=model, interest=positions),
        mode_profile=record(ModeProfile, **profile),
        peak_profile=record(PeakProfile, **profile),
    )


def write(path: str | Path, model: Any = None, belt: Any = None, analysis: Any = None) -> None:
    tree = {"model": MODEL.write(model)}
    if belt:
        tree |= {"space": SPACE.write(belt.space), "statistic": _statistic(model).write(belt.statistic)}
        tree["observations"] = {
            name: layout.write(getattr(belt, name)) for name, layout in _OF_A_BELT.items()
        }
    if null := belt and belt.pairs and getattr(belt.null, "inner", belt.null):
        tree |= {"calibration": _CALIBRATION.write(belt.pairs), "seed": null.seed}
        tree["regressors"] = _REGRESSORS.write(null.regressors)
        tree["null"] = {"revision": REVISION, **CACHE.write(null)}
    if analysis:
        tree["analysis"] = {
            name: layout.write(getattr(analysis, name)) for name, layout in _OF_AN_ANALYSIS.items()
        }
    packer = Packer()
    packed = {name: packer.pack(node, name) for name, node in tree.items()}
    if packer.objects or any(packer.estimators.values()):
        packed["answers"] = packer.pack(answers(model, belt, null and null.regressors), "answers")
    packed["objects"] = [getattr(item, "__qualname__", type(item).__qualname__) for item in packer.objects]
    packed["written_by"] = _versions()
    write_file(path, packed, packer.arrays)


def read(path: str | Path, objects: Sequence[Any]) -> Contents:
    """The model, the belt, and the other fields of the analysis, as far as the file has them."""
    version, packed, arrays = read_file(Path(path).expanduser())

    def tree_with(estimator: Callable[[bytes], Any]) -> dict[str, Any]:
        unpacked = partial(unpack, arrays=dict(arrays), objects=objects, estimator=cache(estimator))
        return version1.migrated(packed, unpacked) if version == 1 else unpacked(packed)

    try:
        if packed.get("null", {}).get("revision") != REVISION:
            packed.pop("null", None)
        wanted, stored = packed["outside" if version == 1 else "objects"], list[bytes]()
        tree = tree_with(stored.append) if len(objects) >= len(wanted) else {}
        if len(objects) not in (len(wanted), len(wanted) + len(stored)):
            raise ValueError(
                f"{path} needs back what it could not store: {', '.join(wanted) or 'nothing'}. Pass them to "
                "load, after the path." + f" Its estimators ({len(stored)}) may follow." * bool(stored)
            )
        if handed_back := list(objects[len(wanted) :]):
            return _rebuilt(path, tree_with(lambda _: handed_back.pop(0)), check=True)
        return _with_estimators(path, tree_with, tree) if stored else _rebuilt(path, tree, bool(wanted))
    except (LookupError, TypeError, AttributeError, RecursionError, ImportError) as error:
        raise ValueError(
            f"{path} cannot be rebuilt ({error!r}). It is damaged, or needs a library that is missing."
        ) from error


def _with_estimators(path: str | Path, tree_with: Callable[[Any], Any], outline: dict[str, Any]) -> Contents:
    """With the stored estimators, or without them if they no longer give their answers."""
    try:
        return _rebuilt(path, tree_with(estimator_from_bytes), check=True)
    except Exception as error:  # each library has exceptions of its own
        then = {name: v for name, v in outline["written_by"].items() if name in _ESTIMATOR_LIBRARIES}
        if then.items() <= _versions().items() and (outline["objects"] or isinstance(error, Unsafe)):
            raise
        unavailable = Unavailable(
            f"The estimator in {path} was stored with {', '.join(map(' '.join, then.items()))}, and fails "
            f"here ({error.__cause__ or error}). Install that version, or pass the fitted estimator to load."
        )
    contents = _rebuilt(path, tree_with(lambda _: unavailable), check=False)
    logging.getLogger("neyman").warning(unavailable.reason)
    return contents


def _versions() -> dict[str, str]:
    found = {}
    for name in ("neyman", "jax", "numpy", "scipy", *_ESTIMATOR_LIBRARIES):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _rebuilt(path: str | Path, tree: dict[str, Any], check: bool) -> Contents:
    """`check` says whether to test the parts that are not the package's own against their answers."""
    model, belt = MODEL.read(tree["model"]), None
    if "statistic" in tree:
        assumed = ChiSquare(_statistic(model).read(tree["statistic"]), SPACE.read(tree["space"]))
        belt = Belt(assumed, **{name: f.read(tree["observations"][name]) for name, f in _OF_A_BELT.items()})
    elif not isinstance(model, Model):
        raise KeyError("model")
    regressors = _REGRESSORS.read(tree.get("regressors"))
    if check:
        check_answers(path, tree.get("answers", {}), tree["objects"], model, belt, regressors)
    if belt is None or "calibration" not in tree:
        return model, belt, None

    evidence = belt.statistic, _CALIBRATION.read(tree["calibration"]), tree["seed"], regressors
    null = learned(*evidence, vars(CACHE.read(tree["null"])) if "null" in tree else None)
    belt, fields = replace(belt, null=null), None
    if "analysis" in tree:
        fields = {name: layout.read(tree["analysis"][name]) for name, layout in _OF_AN_ANALYSIS.items()}
        fields |= {"space": null.pairs.parameters, "seed": tree["seed"]}
    if "null" not in tree:
        if fields:
            fields["check"] = redone(fields["check"], belt)
            fields["sizes"] = fields["sizes"] | {"check": len(fields["check"].pvalue)}
        logging.getLogger("neyman").warning(
            f"{path} was saved by another release, so it was calibrated again from its stored pairs. "
            "Save it again to keep the result."
        )
    return model, belt, fields
