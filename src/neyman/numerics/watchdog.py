"""A time limit that holds even in compiled code: the function runs in a child process, which can die.

The child is a plain subprocess because Dask's workers are daemons, which `multiprocessing` forbids
to have children.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle


class Failure(NamedTuple):
    reason: str


class Watched:
    """Calls `function` in a child that is kept between calls. A hang or a crash returns a `Failure`.

    A `timeout` of 0 sets no limit.
    """

    def __init__(self, function: Callable[..., Any], timeout: float) -> None:
        self.function, self.timeout = function, timeout
        self.thread = threading.local()  # each thread of a worker has its own child

    def __reduce__(self) -> tuple[Any, ...]:
        return Watched, (self.function, self.timeout)

    def __call__(self, *arguments: Any, extra_seconds: float = 0) -> Any:
        if not hasattr(self.thread, "child"):
            self.thread.child = _Child(self.function)
        child = self.thread.child
        try:
            return child.ask((arguments, self.timeout + extra_seconds))
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            del self.thread.child
            status = child.process.wait()
            child.close()
            if status == -signal.SIGALRM:
                return Failure(f"took over {self.timeout:g} s")
            return Failure(f"crashed with exit status {status}")


class _Child:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # so that programs which the simulator starts are stopped with it
        )
        self.close = weakref.finalize(self, _stop, self.process)
        try:
            self.ask(function)
        except (EOFError, BrokenPipeError) as error:
            raise ValueError(
                "With timeout=, the simulator runs in a new process, and it could not be loaded there "
                "(see the traceback above). Define it in a module that can be imported, or drop timeout."
            ) from error

    def ask(self, message: Any) -> Any:
        cloudpickle.dump(message, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), process, suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def serve() -> None:
    """The child's loop. Nothing handles the alarm, so the kernel ends the process whatever it is doing."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the simulator prints must stay out of the replies
    function = pickle.load(requests)
    reply = None
    with suppress(EOFError, BrokenPipeError):
        while True:
            cloudpickle.dump(reply, replies)
            replies.flush()
            sys.stdout.flush()
            arguments, timeout = pickle.load(requests)
            signal.setitimer(signal.ITIMER_REAL, timeout)
            reply = function(*arguments)
            signal.setitimer(signal.ITIMER_REAL, 0)
