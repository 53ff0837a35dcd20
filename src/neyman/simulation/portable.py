"""Sending a function to workers, which need not have been started in the user's folder."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from neyman.simulation.identity import digest


class Portable:
    """A function that is pickled once, by value if need be, and unpickled once on each worker.

    So lambdas travel, and whatever the function sets up or compiles on a worker serves its next task.
    """

    __name__ = "neyman"  # what Dask calls the tasks

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, item: Any) -> Any:
        return self.function(item)

    @cached_property
    def parcel(self) -> _Parcel:
        if (script := sys.modules["__main__"]).__name__ == "__mp_main__":  # as multiprocessing renames it
            cloudpickle.register_pickle_by_value(script)
        # Those of a script, and of a notebook or the command line.
        folders = (str(Path(sys.path[0]).absolute()), str(Path.cwd()))
        return _Parcel(cloudpickle.dumps(self.function), folders, _modules_in(folders))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.parcel.pickled, self.parcel.folders, self.parcel.modules)


@dataclass(frozen=True)
class _Parcel:
    """It is opened only when called, since Dask's scheduler unpickles each task but lacks users' modules."""

    pickled: bytes
    folders: tuple[str, ...]
    modules: tuple[tuple[str, str], ...]

    def __call__(self, item: Any) -> Any:
        return _open(self)(item)


@lru_cache(maxsize=4)
def _open(parcel: _Parcel) -> Callable[[Any], Any]:
    sys.path += [folder for folder in parcel.folders if folder not in sys.path]
    function = cloudpickle.loads(parcel.pickled)
    for name, version in parcel.modules:
        if name in sys.modules and _version(sys.modules[name]) != version:
            raise ValueError(
                f"A worker has another version of the module {name} than this process has. Restart "
                "whichever of them imported it before it was last edited."
            )
    return function


def _modules_in(folders: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """The modules imported from these folders, but not from a virtual environment that lies in one."""
    found = []
    for name, module in sys.modules.copy().items():
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        top = name.partition(".")[0]
        if file.startswith(folders) and file.startswith(tuple(f"{f}{os.sep}{top}" for f in folders)):
            found.append((name, _version(module)))
    return tuple(found)


def _version(module: ModuleType) -> str:
    """A hash of the module's file when it was first seen. It is kept on the spec, which a reload replaces."""
    spec: Any = module.__spec__
    if not hasattr(spec, "neyman_version"):
        with suppress(AttributeError, TypeError, OSError):  # it has no file, or no longer
            spec.neyman_version = digest(Path(spec.origin).read_bytes())
    return getattr(spec, "neyman_version", "")
