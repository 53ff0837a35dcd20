"""A simulator's identity: a hash of its source and settings, the same in every process and every Python."""

import hashlib
import inspect
import sys
from collections.abc import Mapping
from functools import partial
from logging import Logger
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from neyman.simulation.definitions import read_definition

_PLAIN = (type(None), int, float, complex, str, bytes, range, slice, np.generic, PurePath)


def identify(simulator: Any) -> str:
    """The simulator's own `identity` attribute, or else its name and a hash of its outline."""
    if hasattr(simulator, "identity"):
        return str(simulator.identity)
    return f"{name_of(simulator)}-{digest(outline(simulator).encode())}"


def name_of(simulator: Any) -> str:
    inner = simulator.func if isinstance(simulator, partial) else simulator
    return getattr(inner, "__name__", type(inner).__name__)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def outline(simulator: Any) -> str:
    """The code that the simulator leads to, in its own package or the script, and the values it reads."""
    home = _package(simulator.func if isinstance(simulator, partial) else simulator)
    seen: dict[int, Any] = {}

    def of(value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, list | tuple):
            return [of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(of(item)) for item in value)
        if isinstance(value, Mapping):
            return of(sorted(value.items(), key=lambda item: repr(item[0])))
        if id(value) in seen:
            return list(seen).index(id(value))
        seen[id(value)] = value
        return of(_parts(value, home))

    return repr(of(simulator))


def _parts(value: Any, home: str) -> Any:
    """What an object is made of. Of other packages, only names and public attributes count."""
    ours = _package(value if isinstance(value, FunctionType | type) else type(value)) in (home, "__main__")
    match value:
        case ModuleType(__name__=name) | Logger(name=name):  # either leads to the whole process
            return name
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return value.fget
        case FunctionType() if ours:
            text, names, _ = read_definition(value.__code__)
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            scope = value.__globals__ | {name: cell.cell_contents for name, cell in cells}
            return text, value.__defaults__, value.__kwdefaults__, {n: scope[n] for n in names & scope.keys()}
        case type() if ours:
            return value.__bases__, {n: m for n, m in vars(value).items() if not _is_generated(value, n)}
        case FunctionType() | type():
            standard = _package(value) in sys.stdlib_module_names  # whose modules move between versions
            return standard or value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)
        case object(__array__=_):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            return array.tolist() if array.dtype == object else (array.shape, digest(array.tobytes()))
        case object(__wrapped__=wrapped) if not ours:
            return wrapped
    call = getattr(type(value).__call__, "__code__", None)
    state = read_definition(call).state if call else set()
    names = {*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())}
    settings = {
        n: getattr(value, n, None) for n in names if f"self.{n}" not in state and (ours or n[0] != "_")
    }
    return type(value), getattr(value, "__name__", None), settings


def _is_generated(kind: type, name: str) -> bool:
    """Whether Python added this member, as it does for a dataclass. What it adds varies with its version."""
    code = getattr(inspect.unwrap(vars(kind)[name]), "__code__", None)
    written = name == "__call__" or (code and code.co_qualname.endswith(f"{kind.__name__}.{name}"))
    return name[0] == name[-1] == "_" and not written


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]
