"""The TOML file that describes an experiment: its parameters, its samples' files, and its data."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from neyman.data import find_columns
from neyman.data.axes import KINDS
from neyman.data.space import Space
from neyman.experiments.experiment import Experiment
from neyman.experiments.observed import repeated
from neyman.experiments.samples import Sample, Templates
from neyman.files.tables import read_table

_CHANNEL = {"features", "ranges", "samples", "observed"}
_SOURCE = {"files", "key"}
_WEIGHTED = _SOURCE | {"weights", "factor"}


class Described(NamedTuple):
    experiment: Experiment
    observed: Any  # None if the file names no data
    interest: list[str] | None
    files: list[str]
    notes: list[str]


def read_analysis(path: Path) -> Described:
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
        return _described(settings, path.parent)
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error
    except KeyError as error:
        raise ValueError(f"{path} lacks an entry {error}. docs/experiments.md shows them all.") from error
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"An entry of {path} is of the wrong kind ({error}). See docs/experiments.md."
        ) from error


def _described(settings: dict[str, Any], folder: Path) -> Described:
    if "workspace" in settings:
        _only(settings, {"workspace", "measurement", "parameters"}, "the file")
        space, source = (
            _space(settings["parameters"]) if "parameters" in settings else None,
            folder / settings["workspace"],
        )
        experiment = Experiment.from_pyhf(source, space, measurement=settings.get("measurement"))
        return Described(
            experiment, experiment.workspace and experiment.workspace.observed(), None, [str(source)], []
        )
    _only(settings, _CHANNEL | {"parameters", "interest", "channels"}, "the file")
    shared, samples, observed = {key: settings[key] for key in _CHANNEL if key in settings}, {}, {}
    files, notes = list[str](), list[str]()
    for name, own in settings.get("channels", {"": {}}).items():
        _only(own, _CHANNEL, f"the channel {name!r}")
        own = shared | own
        reader = _Reader(folder, own["features"], own.get("ranges", {}), files)
        samples[name] = {key: reader.process(key, entry) for key, entry in own["samples"].items()}
        if "observed" in own:
            observed[name] = reader.observed(own["observed"], notes)
    experiment = Experiment(samples.get("", samples), _space(settings["parameters"]))
    return Described(
        experiment, [observed.get("", observed)] if observed else None, settings.get("interest"), files, notes
    )


def _space(parameters: Mapping[str, Any]) -> Space:
    axes: Any = {
        name: KINDS[a[0]](*a[1:]) if isinstance(a[0], str) else tuple(a) for name, a in parameters.items()
    }
    return Space(**axes)


def _only(entries: Mapping[str, Any], known: set[str], where: str) -> None:
    """A misspelt entry must not be passed over."""
    if unknown := sorted(entries.keys() - known):
        raise ValueError(f"In {where}, {unknown[0]!r} is no entry. Choose from {', '.join(sorted(known))}.")


@dataclass(frozen=True)
class _Reader:
    folder: Path
    features: list[str]
    ranges: dict[str, list[float]]
    files: list[str]  # all that have been read

    def process(self, name: str, entry: dict[str, Any]) -> Sample | Templates:
        try:
            if "templates" not in entry:
                return self._sample(entry)
            shared = {key: value for key, value in entry.items() if key not in ("templates", "at")}
            return Templates(
                entry["templates"], {float(at): self._sample(shared | own) for at, own in entry["at"].items()}
            )
        except ValueError as error:
            raise ValueError(f"In the sample {name!r}: {error}") from error

    def _sample(self, entry: dict[str, Any]) -> Sample:
        _only(entry, _WEIGHTED | {"scale", "systematics"}, "its table")
        nominal, systematics = self._weighted(entry), {}
        for name, change in entry.get("systematics", {}).items():
            if isinstance(change, dict):
                _only(change, {"up", "down"}, f"the systematic {name!r}")
                change = tuple(self._varied(entry, change[side]) for side in ("up", "down"))
            systematics[name] = change
        return Sample(nominal.x, nominal.weights, entry.get("scale"), systematics)

    def _varied(self, entry: dict[str, Any], change: dict[str, Any]) -> Any:
        """What `change` leaves out is as in the nominal `entry`."""
        _only(change, _WEIGHTED, "a variation")
        sample = self._weighted(entry | change)
        return sample if change.keys() & _SOURCE else sample.weights

    def _weighted(self, entry: dict[str, Any]) -> Sample:
        table = self._table(entry, [entry["weights"]] if "weights" in entry else [])
        weights = _column(table, entry["weights"]) if "weights" in entry else pd.Series(1.0, table.index)
        return Sample(self._features(table), entry.get("factor", 1.0) * weights.to_numpy(float))

    def observed(self, entry: dict[str, Any], notes: list[str]) -> pd.DataFrame:
        _only(entry, _SOURCE | {"unique"}, "observed")
        table = self._table(entry, unique := entry.get("unique", []))
        if unique:
            repeats = table.iloc[:, find_columns(unique, list(table), "the data")].duplicated()
            table = table[~repeats]
            notes.append(
                f"Dropped {repeats.sum():,} observed rows that repeat another's {', '.join(unique)}."
            )
        elif count := repeated(self._features(table).to_numpy(float)):
            raise ValueError(
                f"{count:,} observed rows repeat an earlier one, which would fake an excess. Name the "
                "columns that "
                'identify an event under [observed], as in unique = ["run", "event"].'
            )
        return self._features(table)

    def _table(self, entry: dict[str, Any], further: list[str]) -> pd.DataFrame:
        names = [entry["files"]] if isinstance(entry["files"], str) else entry["files"]
        self.files.extend(paths := [str(self.folder / Path(name).expanduser()) for name in names])
        table = read_table(
            paths, columns=list(dict.fromkeys([*self.features, *self.ranges, *further])), key=entry.get("key")
        )
        for name, (lower, upper) in self.ranges.items():
            table = table[_column(table, name).between(lower, upper)]
        return table

    def _features(self, table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({name: _column(table, name) for name in self.features})


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    return table.iloc[:, find_columns([name], list(table), "the file")[0]]
