"""`help()` explains every public name, method and argument."""

import inspect
import re

import pytest

import neyman as ny
from neyman.data.results import Result
from neyman.files import mod, nanoaod, output, reader, tables
from neyman.problems import jets, muons
from neyman.problems.muons.study import muon_study
from neyman.simulation import open_executor, simulate_at
from neyman.statistics import Statistic


def offered(module):
    return [thing for name in dir(module) if name[0] != "_" and callable(thing := getattr(module, name))]


def descendants(kind):
    return [one for child in kind.__subclasses__() for one in (child, *descendants(child))]


# What users call, and then what they are only handed.
CALLED = [
    *(thing for module in (ny, ny.problems, jets, muons) for thing in offered(module)),
    *(mod.mod_chunks, nanoaod.nanoaod_chunks, output.write_table, reader.read_rows, tables.read_chunks),
    *(muon_study, open_executor, simulate_at),
]
HANDED = [ny.Analysis, ny.Belt, muons.Muons, Statistic]
HANDED += [kind for kind in descendants(Result) if kind.__module__.startswith("neyman.")]


def unexplained(function, arguments=True):
    text = inspect.getdoc(function) or ""
    if not text or text.startswith(f"{function.__name__}("):  # a dataclass makes one up
        return [function.__qualname__]
    names = set(inspect.signature(function).parameters) - {"self"} if arguments else ()
    return [f"{function.__qualname__}: {n}" for n in names if not re.search(rf"^ +{n}: \S", text, re.M)]


@pytest.mark.parametrize("thing", dict.fromkeys(CALLED + HANDED), ids=lambda thing: thing.__name__)
def test_help_explains_every_argument(thing):
    missing = unexplained(thing, arguments=thing not in HANDED)
    for name, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        if name[0] != "_" and (inspect.isfunction(member) or inspect.ismethod(member)):
            missing += unexplained(member)
        elif name[0] != "_" and inspect.isdatadescriptor(member) | hasattr(member, "attrname"):
            missing += [name] * (not inspect.getdoc(member))
    assert missing == []


def test_own_and_shared_arguments_come_in_the_order_of_the_signature():
    listed = re.findall(r"^    (\w+): ", inspect.getdoc(ny.fit), re.M)
    assert listed == list(inspect.signature(ny.fit).parameters)
    assert "cls: bool = True" in str(inspect.signature(ny.Analysis.upper_limit)).replace("'", "")
