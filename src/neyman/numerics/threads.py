"""Using every core of this machine for NumPy work."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from neyman.numerics import Array

_CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
_worker = threading.local()
_limiting = threading.Lock()
_libraries = cache(ThreadpoolController)


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS's own threads gain nothing on small matrices, and on a busy machine they wait for seconds."""
    if not _limiting.acquire(blocking=False):  # already in force
        yield
        return
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _limiting.release()


def on_cores(work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    if len(items) < 2 or hasattr(_worker, "busy"):
        return list(map(work, items))
    pool = ThreadPoolExecutor(_CORES, initializer=lambda: setattr(_worker, "busy", True))
    try:
        with serial_blas():
            return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def in_background(work: Callable[[], Any]) -> Iterator[Future[Any]]:
    """Run `work` beside the block. If the block is interrupted, `work` ends at its next `stop_point`."""
    abandoned = threading.Event()
    with ThreadPoolExecutor(1, initializer=lambda: setattr(_worker, "abandoned", abandoned)) as pool:
        try:
            future = pool.submit(work)
            yield future
            wait([future])
        finally:
            abandoned.set()


def stop_point() -> None:
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


def over_rows(work: Callable[[Array], Array], n: int, cost: int = 1, budget: int = 1 << 16) -> Array:
    """``work(rows)`` on runs of rows small enough to stay in cache, concatenated."""
    return np.concatenate(
        on_cores(work, np.array_split(np.arange(n), max(1, min(n, -(-n * cost // budget)))))
    )
