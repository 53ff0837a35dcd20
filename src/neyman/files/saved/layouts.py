"""The notation in which the format is written down, so that one statement serves to write and to read.

A layout names each stored field. It is the only tie between a file and the code: when the code changes, the
layout is pointed at the new attributes, and the file stays as it is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Layout(NamedTuple):
    write: Callable[[Any], Any]  # from an object to plain values
    read: Callable[[Any], Any]
    attribute: str | None = None  # where a record finds it, if not under the field's name
    makes: Any = None

    def at(self, attribute: str) -> Self:
        return self._replace(attribute=attribute)


PLAIN = Layout(lambda value: value, lambda node: node)


def optional(write: Callable[[Any], Any], read: Callable[[Any], Any], makes: Any = None) -> Layout:
    """A layout that leaves None as it is."""
    return Layout(
        lambda v: None if v is None else write(v), lambda n: None if n is None else read(n), None, makes
    )


def record(makes: type, plain: str = "", /, **nested: Layout) -> Layout:
    """An object as the fields listed in `plain`, and those that have layouts of their own."""
    fields = dict.fromkeys(plain.split(), PLAIN) | nested

    def write(thing: Any) -> dict[str, Any]:
        return {name: f.write(getattr(thing, f.attribute or name)) for name, f in fields.items()}

    def read(node: dict[str, Any]) -> Any:
        thing: Any = object.__new__(makes)  # a network's constructor would draw new weights
        vars(thing).update({f.attribute or name: f.read(node[name]) for name, f in fields.items()})
        return thing

    return optional(write, read, makes)


def one_of(**kinds: Layout) -> Layout:
    """One of several records, told apart by the field `kind`. An object of the user's own passes as it is."""

    def write(thing: Any) -> Any:
        kind = next((name for name, layout in kinds.items() if type(thing) is layout.makes), None)
        return {"kind": kind, **kinds[kind].write(thing)} if kind else thing

    return Layout(write, lambda node: kinds[node["kind"]].read(node) if isinstance(node, dict) else node)


def several(layout: Layout, container: Any = tuple) -> Layout:
    return optional(lambda items: tuple(map(layout.write, items)), lambda n: container(map(layout.read, n)))


def by_name(layout: Layout) -> Layout:
    return optional(
        lambda items: {name: layout.write(item) for name, item in items.items()},
        lambda nodes: {name: layout.read(node) for name, node in nodes.items()},
    )


def later(layout: Callable[[], Layout]) -> Layout:
    """For a layout that holds itself."""
    return Layout(lambda value: layout().write(value), lambda node: layout().read(node))
