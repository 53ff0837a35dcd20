"""HistFactory workspaces in pyhf's JSON format, read and written. pyhf itself is not needed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neyman.data.space import Space
from neyman.experiments.assembly import Assembly
from neyman.experiments.likelihood import Likelihood
from neyman.numerics import Array

_FREE, _NEAR_ONE = (0.0, 10.0, 1.0), (1e-10, 10.0, 1.0)  # pyhf's bounds and starts


@dataclass(frozen=True, eq=False)
class Workspace:
    text: str  # JSON
    measurement: int

    @classmethod
    def read(cls, source: Path | Mapping[str, Any], measurement: str | None) -> Workspace:
        try:
            text = (
                source.expanduser().read_text("utf-8-sig")
                if isinstance(source, Path)
                else json.dumps(dict(source))
            )
            names = [each["name"] for each in json.loads(text).get("measurements", ())]
            workspace = cls(text, names.index(measurement) if measurement in names else 0)
            workspace._assembled()
        except (OSError, LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise ValueError(
                f"This is no HistFactory workspace in pyhf's JSON format ({error!r})."
            ) from error
        if measurement and measurement not in names:
            raise ValueError(f"The workspace has no measurement {measurement!r}. It has {', '.join(names)}.")
        return workspace

    @property
    def _config(self) -> dict[str, Any]:
        """A bare model has no measurement, and pyhf then takes mu."""
        spec = json.loads(self.text)
        if not spec.get("measurements"):
            return {"poi": "mu", "parameters": spec.get("parameters", [])}
        return spec["measurements"][self.measurement]["config"]

    def default_space(self) -> Space:
        poi, parameters = self._config["poi"], self._assembled().parameters
        if poi not in parameters:
            raise ValueError(
                f"No sample of the workspace depends on its parameter of interest, {poi!r}. Give a space."
            )
        return Space(**{poi: parameters[poi][:2]})

    def likelihood(self, space: Space) -> Likelihood:
        assembly = self._assembled()
        for name, (lower, upper) in space.bounds.items():
            if name not in assembly.parameters:
                raise ValueError(f"The workspace has no parameter {name!r}.")
            assembly.parameters[name] = (
                lower,
                upper,
                float(np.clip(assembly.parameters[name][2], lower, upper)),
            )
        return assembly.likelihood(space.names)

    def observed(self) -> Array | None:
        """Its own counts, if it has any."""
        spec = json.loads(self.text)
        counts = {each["name"]: each["data"] for each in spec.get("observations", ())}
        names = sorted(channel["name"] for channel in spec["channels"])
        return (
            np.concatenate([counts[name] for name in names], dtype=float)
            if set(names) <= set(counts)
            else None
        )

    def _assembled(self) -> Assembly:
        channels = sorted(json.loads(self.text)["channels"], key=lambda channel: channel["name"])
        entries = [(channel["name"], sample) for channel in channels for sample in channel["samples"]]
        bins = {channel["name"]: len(channel["samples"][0]["data"]) for channel in channels}
        assembly = Assembly([f"{channel}/{sample['name']}" for channel, sample in entries], bins)
        statistical: dict[
            str, dict[str, Array]
        ] = {}  # by modifier and channel: the summed yields and variances
        for s, (channel, sample) in enumerate(entries):
            if len(nominal := np.array(sample["data"], dtype=float)) != bins[channel]:
                raise ValueError(
                    f"The sample {assembly.samples[s]!r} has {len(nominal)} bins, and its channel "
                    f"{bins[channel]}."
                )
            assembly.nominal[s, assembly.span(channel)] = nominal
            for modifier in sample["modifiers"]:
                _add(assembly, s, channel, nominal, modifier, statistical)
        for name, sums in statistical.items():
            total, variance = np.hstack(list(sums.values()))
            for i, error in enumerate(np.sqrt(variance) / np.where(total > 0, total, np.inf)):
                assembly.parameters[f"{name}[{i}]"] = _NEAR_ONE if error else (1.0, 1.0, 1.0)
                assembly.constraints[f"{name}[{i}]"] = 1.0, error, np.nan
        for settings in self._config["parameters"]:
            _configure(assembly, settings)
        return assembly


def _add(
    assembly: Assembly, s: int, channel: str, nominal: Array, modifier: Any, statistical: dict[str, Any]
) -> None:
    name, kind, data = modifier["name"], modifier["type"], modifier.get("data")
    each = [f"{name}[{i}]" for i in range(len(nominal))]
    if kind == "normsys":
        assembly.add_rate(s, name, data["hi"], data["lo"])
    elif kind == "histosys":
        assembly.add_shape(s, channel, name, data["hi_data"] - nominal, data["lo_data"] - nominal)
    elif kind in ("normfactor", "lumi", "shapefactor"):
        each = each if kind == "shapefactor" else [name]
        assembly.parameters |= dict.fromkeys(each, _FREE)
        assembly.add_factor(s, channel, each)
        assembly.constraints |= {name: (1.0, np.nan, np.nan)} if kind == "lumi" else {}
    elif kind == "shapesys":
        for key, value, error in zip(each, nominal, data, strict=True):
            exposure = (value / error) ** 2 if value > 0 and error > 0 else 0.0
            assembly.parameters[key] = _NEAR_ONE if exposure else (1.0, 1.0, 1.0)
            assembly.constraints[key] = exposure, np.nan, exposure
        assembly.add_factor(s, channel, each)
    elif kind == "staterror":
        sums = statistical.setdefault(name, {})
        sums[channel] = sums.get(channel, 0) + np.array([nominal, np.square(data)])
        before = sum(part.shape[1] for other, part in sums.items() if other != channel)
        assembly.add_factor(s, channel, [f"{name}[{before + i}]" for i in range(len(nominal))])
    else:
        raise ValueError(f"The sample {assembly.samples[s]!r} has a modifier of the unknown type {kind!r}.")


def _configure(assembly: Assembly, settings: dict[str, Any]) -> None:
    name = settings["name"]
    for i, key in enumerate(key for key in assembly.parameters if key == name or key.startswith(f"{name}[")):
        lower, upper, start = assembly.parameters[key]
        start = settings["inits"][i] if "inits" in settings else start
        lower, upper = settings["bounds"][i] if "bounds" in settings and lower < upper else (lower, upper)
        assembly.parameters[key] = (start, start, start) if settings.get("fixed") else (lower, upper, start)
        if key in assembly.constraints:
            given = zip(("auxdata", "sigmas", "factors"), assembly.constraints[key], strict=True)
            value, error, exposure = (
                settings[field][i] if field in settings else old for field, old in given
            )
            assembly.constraints[key] = value, error, exposure


def exported(
    likelihood: Likelihood, variances: Array, interest: tuple[str, ...], d: int, counts: Array | None
) -> dict[str, Any]:
    """A likelihood that was made from samples, whose first d parameters are those of the space."""
    if likelihood.curves:
        raise ValueError(
            f"The sample {likelihood.samples[likelihood.curves[0][0]]!r} depends on the parameters through "
            "a function "
            "or templates, which HistFactory cannot hold. Only scale= by a parameter's name can be exported."
        )
    if (likelihood.constrained < d).any():
        raise ValueError(
            "HistFactory cannot hold a Constrained parameter of the space. Make it a systematic."
        )
    channels, start = [], 0
    for channel, count in likelihood.bins:
        span, start = slice(start, start + count), start + count
        own = np.flatnonzero(variances[:, span].any(axis=1)).tolist()
        channels.append(
            {"name": channel, "samples": [_sample(likelihood, variances, s, channel, span) for s in own]}
        )
    counts = likelihood.yields(likelihood.start[None]).sum(axis=(0, 1)) if counts is None else counts
    parts = np.split(counts, np.cumsum([count for _, count in likelihood.bins])[:-1])
    parameters = [
        {"name": name, "bounds": [[likelihood.lower[j], likelihood.upper[j]]], "inits": [likelihood.start[j]]}
        for j, name in enumerate(likelihood.names[:d])
    ]
    workspace = {
        "channels": channels,
        "observations": [
            {"name": name, "data": part.tolist()}
            for (name, _), part in zip(likelihood.bins, parts, strict=True)
        ],
        "measurements": [{"name": poi, "config": {"poi": poi, "parameters": parameters}} for poi in interest],
        "version": "1.0.0",
    }
    return json.loads(json.dumps(workspace))  # plain numbers


def _sample(likelihood: Likelihood, variances: Array, s: int, channel: str, span: slice) -> dict[str, Any]:
    nominal, names = likelihood.nominal[s, span], likelihood.names
    modifiers: list[tuple[str, str, Any]] = [
        (names[j], "normfactor", None) for j in likelihood.factors[:, s, span.start] if j >= 0
    ]
    for (sample, j), (up, down) in zip(likelihood.rates, likelihood.ends, strict=True):
        modifiers += [(names[j], "normsys", {"hi": up, "lo": down})] * int(sample == s)
    for j, (up, down) in zip(
        likelihood.shapes, likelihood.changes[:, :, s, span].swapaxes(0, 1), strict=True
    ):
        data = {"hi_data": (nominal + up).tolist(), "lo_data": (nominal + down).tolist()}
        modifiers += [(names[j], "histosys", data)] * int(up.any() or down.any())
    if likelihood.variance[span].any():
        modifiers.append((f"staterror_{channel}", "staterror", np.sqrt(variances[s, span]).tolist()))
    return {
        "name": likelihood.samples[s].removeprefix(f"{channel}/"),
        "data": nominal.tolist(),
        "modifiers": [dict(zip(("name", "type", "data"), each, strict=True)) for each in modifiers],
    }
