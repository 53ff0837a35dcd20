"""Options that several commands share, and how their text is read."""

import functools
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from neyman.data.axes import KINDS


def split(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def _range(text: str) -> tuple[float, float]:
    try:
        lower, upper = map(float, text.split(":"))
    except ValueError:
        raise BadParameter(f"A range is written LOWER:UPPER, as in 0:20; got {text!r}.") from None
    return lower, upper


def parse_space(texts: list[str]) -> dict[str, Any]:
    parts = [part.rpartition("=") for text in texts for part in split(text)]
    if not all(name for name, _, _ in parts):
        raise BadParameter("A space is written NAME=LOWER:UPPER, as in mu=0:20,b=1:9.")
    return {name: _axis(bounds) for name, _, bounds in parts}


def _axis(text: str) -> Any:
    kind, _, numbers = text.partition(":")
    if ":" not in numbers:
        return _range(text)
    if kind.lower() not in KINDS:
        raise BadParameter(f"An axis is one of {', '.join(KINDS)}, as in m=log:1:1000; got {text!r}.")
    return KINDS[kind.lower()](*_range(numbers))


def find_simulator(text: str) -> Any:
    module, _, name = text.rpartition(":")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(import_module(module.removesuffix(".py").replace("/", ".")), name)
    except Exception as error:  # importing runs the user's code
        raise ValueError(
            f"Cannot load the simulator {text!r} ({error!r}). Write it as module:function."
        ) from error


def _option(help: str, panel: str | None = None) -> Any:
    return Option(help=help, rich_help_panel=panel, show_default=False)


SPACE_HELP = "Bounds, as in mu=0:20,m=log:1:1000,phi=periodic:0:360,k=integer:0:5,jes=constrained:0:1."
Sims = Annotated[list[str], Argument(help="Files or patterns of simulated pairs, or a store.")]
ModelFile = Annotated[Path, Argument(help="A file written by `neyman fit`.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write.")]
Level = Annotated[float, Option(help="The confidence level.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Parameters = Annotated[str | None, _option("The columns that hold θ, separated by commas.")]
Features = Annotated[str | None, _option("The columns that hold x. By default, all the others.")]
Given = Annotated[str | None, _option("Columns that are known conditions.")]
Weights = Annotated[str | None, _option("The column of event weights.")]
Groups = Annotated[
    str | None,
    _option("Columns on which related rows agree, such as an object's ID; 'none' if there are none."),
]
Ids = Annotated[
    str | None, Option("--id", "--ids", help="Columns to carry to the output, and not learn from.")
]
Spaces = Annotated[list[str] | None, Option("--space", help=SPACE_HELP)]
Report = Annotated[Path | None, _option("Also write an HTML report here.")]
Workers = Annotated[int | None, Option(min=1, help="Run on this many local processes.")]
Scheduler = Annotated[str | None, _option("Run on the Dask scheduler at this address.")]

# name: (type, how the text is read, help)
_READING: dict[str, tuple[type, Callable[[Any], Any], str]] = {
    "missing": (str, split, "Values that stand for no value, such as -9999."),
    "names": (str, split, "A name for every column, in place of the file's."),
    "text": (str, split, "Columns to read as text."),
    "header": (int, int, "The line that holds the names; 0 for none."),
    "delimiter": (str, str, "One character, 'tab' or 'space'."),
    "decimal": (str, str, "'.' or ','."),
    "encoding": (str, str, "The text encoding."),
    "key": (str, str, "The sheet, tree, extension or group to read."),
    "particles": (bool, bool, "Jets: read their particles too."),
    "gen_pt": (str, _range, "Jets: the range of generator pT, as in 500:1000."),
    "eta": (float, float, "Jets: the largest |η|."),
    "quality": (int, int, "Jets: the lowest quality."),
    "max_particles": (int, int, "Jets: the most particles kept."),
}


def parse_reading(typed: dict[str, Any]) -> dict[str, Any]:
    return {name: _READING[name][1](text) for name, text in typed.items() if text is not None}


def as_typed(value: Any) -> str:
    """The text that `parse_reading` turns into `value`."""
    if isinstance(value, tuple):
        return ":".join(map(str, value))
    return ",".join(value) if isinstance(value, list) else str(value)


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading files, which reach it as one dict, `reading`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        reading = parse_reading({name: arguments.pop(name) for name in _READING})
        command(**arguments, reading=reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    shared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, _option(text, "Reading files")],
        )
        for name, (kind, _, text) in _READING.items()
    ]
    run.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in own + shared}
    return run
