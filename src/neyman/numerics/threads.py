"""Using this machine's cores for NumPy work, as far as the user's thread limits allow."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from neyman.numerics import Array

CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
_worker = threading.local()
_blas = cache(lambda: ThreadpoolController().select(user_api="blas"))
_limiting = SimpleNamespace(lock=threading.Lock(), cores_before=None)


def cores() -> int:
    """The threads that may run. BLAS's own number follows the usual variables, and `threadpool_limits`."""
    stated = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    limits = [int(stated)] if stated.isdigit() and int(stated) else []
    return _limiting.cores_before or min([CORES, *limits, *(one["num_threads"] for one in _blas().info())])


@contextmanager
def serial_blas() -> Iterator[None]:
    """BLAS's own threads gain nothing on small matrices, and on a busy machine they wait for seconds."""
    if not _limiting.lock.acquire(blocking=False):  # already in force
        yield
        return
    try:
        _limiting.cores_before = cores()
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.cores_before = None
        _limiting.lock.release()


def on_cores(work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    if len(items) < 2 or hasattr(_worker, "errands"):
        return list(map(work, items))
    with serial_blas():
        if cores() == 1:
            return list(map(work, items))
        errands: queue.SimpleQueue[Any] = queue.SimpleQueue()
        pool = ThreadPoolExecutor(cores(), initializer=lambda: setattr(_worker, "errands", errands))
        futures = [pool.submit(work, item) for item in items]
        for future in futures:
            future.add_done_callback(errands.put)
        try:
            _serve(errands, len(futures))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            _refuse(errands, futures)
            raise
        pool.shutdown()
        return [future.result() for future in futures]


def _serve(errands: queue.SimpleQueue[Any], pending: int) -> None:
    """Run what the workers hand over until they have finished, or one has failed."""
    while pending:
        if isinstance(message := errands.get(), Future):
            message.result()
            pending -= 1
        else:
            call, reply = message
            try:
                reply.set_result(call())
            except BaseException as error:
                reply.set_exception(error)


def _refuse(errands: queue.SimpleQueue[Any], futures: list[Future[Any]]) -> None:
    while not all(future.done() for future in futures):
        if not isinstance(message := errands.get(), Future):
            message[1].cancel()


def on_calling_thread(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call code of the user's, which need not be thread-safe, on the thread that called the package."""
    owner = getattr(function, "__self__", function)
    if not hasattr(_worker, "errands") or getattr(owner, "thread_safe", False):
        return function(*arguments, **options)
    reply: Future[Any] = Future()
    _worker.errands.put((partial(function, *arguments, **options), reply))
    return reply.result()


@contextmanager
def in_background(work: Callable[[], Any]) -> Iterator[Any]:
    """Run `work` beside the block, for `.result()` after it. An interruption ends it at a `stop_point`."""
    if cores() == 1:
        yield SimpleNamespace(result=work)
        return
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
