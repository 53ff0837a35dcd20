"""Progress bars: on standard error, only on a terminal, and only for work that takes a while."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_DELAY = 0.5  # seconds before a bar appears
_screen = threading.Lock()  # one bar at a time: the first to ask keeps the screen
_wanted = not os.environ.get("NEYMAN_QUIET")


def show_progress(wanted: bool) -> None:
    """Turn progress bars on or off. Setting ``NEYMAN_QUIET=1`` turns them off from the start.

    Args:
        wanted: whether to show them.
    """
    global _wanted
    _wanted = wanted


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield ``advance(amount)``."""
    visible = _wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    started, done, bar = time.monotonic(), 0.0, None

    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal done, bar
            done += amount
            if bar is None and visible and time.monotonic() - started > _DELAY and _screen.acquire(False):
                from rich.console import Console
                from rich.progress import Progress

                stack.callback(_screen.release)
                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(label, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield advance
