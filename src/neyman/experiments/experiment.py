"""An experiment: its channels, the samples in each, and the parameters that they depend on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from neyman.data import Table
from neyman.data.glossary import explained
from neyman.data.space import Space
from neyman.experiments.processes import Process, process_of, table_of
from neyman.experiments.workspaces import Workspace

MOST_SYSTEMATICS = 1_000
SOLE_CHANNEL = "events"


class Channel(NamedTuple):
    columns: Table  # with no rows
    processes: list[Process]


@explained
class Experiment:
    """What was simulated for a measurement or a search. `fit` turns it into an `Analysis`.

    An observation is then a table of events, or with channels a dict of such tables.

    Args:
        samples: a `Sample` or `Templates` for each process, by name; or a dict of such dicts, by channel.
        space: a `Space` of the parameters that the samples depend on. The systematics add their own.
    """

    space: Space
    channels: dict[str, Channel]
    workspace: Workspace | None = None

    def __init__(self, samples: Mapping[str, Any], space: Space) -> None:
        if not isinstance(space, Space) or not isinstance(samples, Mapping) or not samples:
            raise ValueError(
                'Give samples by name and a Space, as in Experiment({"s": Sample(...)}, Space(mu=(0, 5))).'
            )
        nested = all(isinstance(each, Mapping) for each in samples.values())
        self.space = space
        self.channels = {
            str(name): _channel(each, space, f"{name}/" * nested)
            for name, each in (samples if nested else {SOLE_CHANNEL: samples}).items()
        }
        if len(self.systematics) > MOST_SYSTEMATICS:
            raise ValueError(
                f"There are {len(self.systematics):,} systematics, and the limit is {MOST_SYSTEMATICS:,}."
            )

    @classmethod
    def from_pyhf(cls, workspace: Any, space: Space | None = None, *, measurement: str | None = None) -> Self:
        """From a HistFactory workspace in pyhf's JSON format. An observation is a row of bin counts, with the
        channels in alphabetical order as in pyhf, or a dict of counts by channel.

        Args:
            workspace: a dict, or the path of a JSON file.
            space: the parameters of interest and their ranges. By default it is the measurement's one.
            measurement: the name of one of the workspace's measurements; by default the first.
        """
        self = cls.__new__(cls)
        self.workspace = Workspace.read(
            Path(workspace) if isinstance(workspace, str) else workspace, measurement
        )
        self.space, self.channels = space or self.workspace.default_space(), {}
        return self

    @property
    def systematics(self) -> list[str]:
        """The names of the samples' constrained nuisances."""
        processes = [process for channel in self.channels.values() for process in channel.processes]
        return list(dict.fromkeys(name for each in processes for name in (*each.rates, *each.shapes)))

    def __repr__(self) -> str:
        if self.workspace:
            return f"Experiment from a workspace, on {self.space}"
        names = ", ".join(process.name for channel in self.channels.values() for process in channel.processes)
        return f"Experiment of {names} on {self.space}, with {len(self.systematics)} systematics"


def _channel(samples: Mapping[str, Any], space: Space, prefix: str) -> Channel:
    if not samples:
        raise ValueError(f"The channel {prefix[:-1]!r} has no samples. Give it some, or leave it out.")
    name, first = next(iter(samples.items()))
    try:
        columns = table_of(first)[:0]
    except ValueError as error:
        raise ValueError(f"In the sample {prefix + str(name)!r}: {error}") from error
    return Channel(
        columns, [process_of(f"{prefix}{name}", each, space, columns) for name, each in samples.items()]
    )
