"""A function's source, without what cannot change its results: comments, layout, docstrings and hints."""

import ast
import linecache
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_HINTS = ("annotation", "returns")


class Definition(NamedTuple):
    text: Any
    reads: set[str]  # the names outside it whose values are its settings
    state: set[str]  # what it assigns or appends to, such as a tally


@lru_cache(maxsize=1024)  # so that editing a file does not change what is known of code that is loaded
def read_definition(code: CodeType) -> Definition:
    names = {*code.co_freevars, *(name for part in _within(code) for name in part.co_names)}
    if (tree := _find(code)) is None:  # as in `python -c`: only the compiled form tells two functions apart
        constants = [[c for c in part.co_consts if not isinstance(c, CodeType)] for part in _within(code)]
        return Definition(
            [constants, [(part.co_code, part.co_names) for part in _within(code)]], names, set()
        )
    used, state = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.Name():
                used.add(node.id)
            case ast.Global() | ast.Nonlocal():
                state.update(node.names)
            case (ast.Attribute(ctx=ast.Store()) as target) | ast.Attribute(value=target, attr="append"):
                state.add(ast.unparse(target))
    return Definition(_plain(tree), (names & used) - state, state)


def _find(code: CodeType) -> ast.AST | None:
    """The def or lambda that `code` came from. None if its source is gone, or was edited since it ran."""
    linecache.checkcache(code.co_filename)
    with suppress(SyntaxError, IndexError):
        file = ast.parse("".join(linecache.getlines(code.co_filename)))
        units = [file.body, *([statement] for statement in file.body)]  # a notebook compiles them one by one
        if any(code in _within(compile(ast.Module(unit, []), "", "exec")) for unit in units):
            return [node for node in ast.walk(file) if _holds(node, code)][-1]  # the innermost
    return None


def _holds(node: ast.AST, code: CodeType) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.Lambda):
        return False
    first, last = (node.body, node.body) if isinstance(node, ast.Lambda) else (node.body[0], node.body[-1])
    start, end = (first.lineno, first.col_offset), (last.end_lineno, last.end_col_offset)
    places = [place for place in code.co_positions() if None not in place]
    return any(start <= (top, left) < (bottom, right) <= end for top, bottom, left, right in places)


def _within(code: CodeType) -> list[CodeType]:
    return [code, *(part for c in code.co_consts if isinstance(c, CodeType) for part in _within(c))]


def _plain(node: Any) -> Any:
    """Not `ast.dump`, which shows the empty fields that each new Python adds."""
    if isinstance(node, list):
        return [
            _plain(n) for n in node if not (isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant))
        ]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {k: _plain(v) for k, v in ast.iter_fields(node) if k not in _HINTS and v not in (None, [])}
    return type(node).__name__, fields
