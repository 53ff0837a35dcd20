"""Readers that share their arguments show them all in `help()` and to editors, from one definition."""

import inspect
from collections.abc import Callable
from typing import Any

from neyman.data.glossary import explained

_ARGS = "\n\nArgs:\n"


def explained_by[**P, R](*others: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Explain the arguments that a function's docstring leaves out as `others` do."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parts = [(inspect.getdoc(one) or "").partition(_ARGS) for one in (*others, function)]
        function.__doc__ = parts[-1][0] + _ARGS + "\n".join(listed for _, _, listed in parts)
        return explained(function)

    return decorate


def same_arguments_as[**P, R](other: Callable[P, Any]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """Give a function that hands all its arguments to `other` the signature and explanations of `other`."""

    def decorate(function: Any) -> Callable[P, R]:
        result = inspect.signature(function).return_annotation
        function.__signature__ = inspect.signature(other).replace(return_annotation=result)
        return explained_by(other)(function)

    return decorate
