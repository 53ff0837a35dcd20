"""A simulator's identity: the same in every process, and different when its code or settings differ."""

from __future__ import annotations

import dis
import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from logging import Logger
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (type(None), int, float, complex, str, bytes, range, slice, np.generic, PurePath)


def identify(simulator: Any) -> str:
    """The simulator's own `identity` attribute, or else its name and a hash of what it is made of."""
    if hasattr(simulator, "identity"):
        return str(simulator.identity)
    inner = simulator.func if isinstance(simulator, partial) else simulator
    name = getattr(inner, "__name__", type(inner).__name__)
    return f"{name}-{digest(repr(_Outline(_package(inner)).of(simulator)).encode())}"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class _Outline:
    """Nested lists with no address or file name. Code from other packages is known by name only."""

    def __init__(self, package: str) -> None:
        self.packages = {package}
        self.seen: dict[int, Any] = {}

    def of(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, Logger):  # it leads to every other logger in the process
            return value.name
        if isinstance(value, FunctionType | type) or hasattr(value, "__dict__"):
            if id(value) in self.seen:
                return list(self.seen).index(id(value))
            self.seen[id(value)] = value
        if isinstance(value, list | tuple):
            return [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.of(item)) for item in value)
        if isinstance(value, Mapping):
            return [[self.of(key), self.of(value[key])] for key in sorted(value, key=repr)]
        if isinstance(value, partial):
            return self.of([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.of([value.__func__, value.__self__])
        if isinstance(value, property):
            return self.of(value.fget)
        if isinstance(value, CodeType):
            return [value.co_code, value.co_names, self.of(value.co_consts)]
        if isinstance(value, FunctionType | type):
            return self.definition(value)
        if hasattr(value, "__array__"):
            array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
            return (
                self.of(array.tolist()) if array.dtype == object else [array.shape, digest(array.tobytes())]
            )
        if hasattr(value, "__wrapped__"):
            return self.of(value.__wrapped__)
        return self.of([type(value), getattr(value, "__name__", None), self.settings(value)])

    def definition(self, value: FunctionType | type) -> Any:
        if _package(value) not in self.packages:
            return [value.__module__, value.__qualname__, self.of(getattr(value, "__wrapped__", None))]
        if isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if not name.startswith("__")}
            return self.of([members, vars(value).get("__call__"), value.__bases__])
        code = value.__code__
        scope = value.__globals__ | {
            name: cell.cell_contents
            for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True)
        }
        read = {step.argval for step in _steps(code) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
        used = {name: scope[name] for name in read - _written(code) if name in scope}
        return self.of([code, value.__defaults__, value.__kwdefaults__, used])

    def settings(self, instance: Any) -> dict[str, Any]:
        """An object's attributes, less those that calling it changes, and the insides of others' objects."""
        call = getattr(type(instance).__call__, "__code__", None)
        state = _written(call) if call else set()
        names = [*getattr(instance, "__dict__", ()), *getattr(instance, "__slots__", ())]
        ours = _package(type(instance)) in self.packages
        kept = [name for name in names if name not in state and (ours or not name.startswith("_"))]
        return {name: getattr(instance, name, None) for name in kept}


def _package(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def _written(code: CodeType) -> set[str]:
    """Names that the code assigns or appends to. They hold state, such as a tally, and not settings."""
    steps = list(_steps(code))
    assigned = {s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")}
    return assigned | {before.argval for before, step in pairwise(steps) if step.argval == "append"}
