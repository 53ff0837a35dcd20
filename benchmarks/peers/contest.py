"""How a contestant is run: `python SCRIPT TASK DATA.npz RESULT.npz`, in a fresh process."""

import sys
import time
from contextlib import contextmanager

import numpy as np

_seconds = []


@contextmanager
def timed():
    start = time.perf_counter()
    yield
    _seconds.append(time.perf_counter() - start)
    _seconds.append(time.time())


def serve(tasks):
    """A task times its work with `timed`, and returns what is needed to judge its accuracy."""
    task, data, result = sys.argv[1:]
    answers = tasks[task](dict(np.load(data)))
    np.savez(result, seconds=_seconds[0], finished=_seconds[1], **answers)
