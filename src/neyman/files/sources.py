"""What the readers of all formats share: finding files, naming faults, and the raw form of a chunk."""

import glob
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

Paths = str | Path | Iterable[str | Path]
Choose = Callable[[Sequence[str]], dict[str, int]]  # a file's column names -> {name to use: position}

_EXTRAS = {
    "astropy": "tables",
    "awkward": "physics",
    "h5py": "physics",
    "python_calamine": "tables",
    "uproot": "physics",
}


@dataclass(frozen=True)
class Raw:
    """Some rows of the chosen columns, with their types as stored."""

    columns: dict[str, pa.Array]
    lines: Any = None  # where each row stands in a text file
    commas: Collection[str] = ()  # the columns whose decimal mark is a comma
    numeric: Collection[str] = ()  # the columns of text that the file says are numbers


@dataclass(frozen=True)
class Layout:
    """What a user can say about a file to settle an ambiguity. See `read_chunks`."""

    names: Sequence[str] = ()
    header: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    key: str | None = None
    missing: Sequence[str | float] = ()


def listed(names: Any) -> list[Any]:
    """One name or number, several, or None, as a list."""
    return [] if names is None else [names] if isinstance(names, str | Path | int | float) else list(names)


def distinct(*names: Any) -> list[str]:
    """Names and lists of names as one list, in which each comes once."""
    return list(dict.fromkeys(name for some in names for name in listed(some)))


def expand(paths: Paths) -> list[Path]:
    """The files that paths and glob patterns name. A pattern's matches come in order: 2 before 10."""
    files: list[Path] = []
    for path in (Path(path).expanduser() for path in listed(paths)):
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name the files in it, or a pattern such as {path}/*.h5.")
        found = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        if not found:
            raise ValueError(f"There is no file {path}. Check the name and the working folder.")
        files += map(Path, sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name)))
    if not files:
        raise ValueError("No files were given. Name at least one.")
    return files


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Make whatever goes wrong with `path` a ValueError that names it."""
    try:
        yield
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get((error.name or "").partition(".")[0], "all")
        raise ValueError(f"Reading {path} needs {error.name}: pip install 'neyman[{extra}]'.") from error
    except MemoryError:
        raise
    except Exception as error:  # each library has exceptions of its own for a damaged file
        if type(error) is ValueError and str(path) in str(error):
            raise
        cause = " ".join(str(error).split())[:200]
        raise ValueError(
            f"Cannot read {path} ({cause}). Check that it is not truncated, and that its suffix is right."
        ) from error


def pick(key: str | None, available: Sequence[str], kind: str, path: Path) -> str:
    """The sheet, tree or table that `key` names, or else the only one."""
    matches = [name for name in available if key is None or name.casefold() == key.strip("/").casefold()]
    if len(matches) == 1:
        return matches[0]
    if not available:
        raise ValueError(f"{path} holds no {kind}. Check that it is the right file.")
    problem = f"more than one {kind}" if matches else f"no {kind} {key!r}"
    raise ValueError(f"{path} holds {problem}. Choose with key= (--key) from: {', '.join(available[:40])}.")
