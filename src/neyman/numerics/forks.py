"""JAX hangs in a process that was forked after it started, and cannot be started again there.

So in such a process, as in a pool whose start method is "fork", JAX's work goes to a fresh interpreter.
"""

import os
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from neyman.numerics.watchdog import Failure, Watched

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = "jax" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def uses_jax[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For a function that changes none of its arguments."""

    @wraps(function)
    def anywhere(*arguments: P.args, **options: P.kwargs) -> R:
        if not _forked:
            return function(*arguments, **options)
        result = _interpreter(os.getpid())(anywhere, arguments, options)
        if isinstance(result, Failure):
            raise ValueError(f"The network's process {result.reason}. Start workers by 'spawn', not 'fork'.")
        if isinstance(result, Exception):
            raise result
        return result

    return anywhere


@cache
def _interpreter(process: int) -> Watched:
    return Watched(_outcome, timeout=0)


def _outcome(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    try:
        return function(*arguments, **options)
    except Exception as error:  # raised again in the process that asked
        return error
