"""One ordered map over this process, local processes, any `concurrent.futures` executor, or Dask."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from neyman.data.glossary import explained
from neyman.simulation.portable import Portable

_AHEAD = 4  # tasks in flight for each worker: enough that one slow task does not idle the others


@dataclass(frozen=True)
class Workers:
    """An open executor. `count` is a function because a cluster grows and shrinks while it works."""

    pool: Executor
    count: Callable[[], int]
    can_cancel: bool = True


@explained
@contextmanager
def open_executor(executor: Any) -> Iterator[Workers | None]:
    """Start workers once for many calls: ``with open_executor(4) as workers``.

    It yields what to pass as ``executor=``. Only what is started here is closed when the block ends.
    """
    if executor is None or isinstance(executor, Workers):
        yield executor
    elif isinstance(executor, Executor):
        yield Workers(executor, lambda: getattr(executor, "_max_workers", 64))
    elif hasattr(executor, "get_executor"):
        yield Workers(executor.get_executor(pure=False), lambda: sum(executor.nthreads().values()))
    elif isinstance(executor, str):
        from distributed import Client

        with Client(executor, set_as_default=False) as client, open_executor(client) as workers:
            yield workers
    elif isinstance(executor, Integral) and int(executor) >= 1:
        from loky import ProcessPoolExecutor  # starts fresh interpreters: a fork would deadlock JAX

        pool = ProcessPoolExecutor(int(executor))
        try:
            yield Workers(
                pool, lambda: int(executor), can_cancel=False
            )  # loky then fails to kill its workers
        finally:
            pool.shutdown(kill_workers=True)
    else:
        raise ValueError(
            "executor must be None, a positive number of processes, a concurrent.futures.Executor, "
            f"a Dask Client or a scheduler's address; got {executor!r}."
        )


def map_ordered(function: Callable[[Any], Any], items: Iterable[Any], executor: Any = None) -> Generator[Any]:
    """Yield ``function(item)`` in order, reading only a few items a worker ahead."""
    with open_executor(executor) as workers:
        if workers is None:
            yield from map(function, items)
            return
        portable = Portable(function)
        pending: deque[Future[Any]] = deque()
        try:
            for item in items:
                pending.append(workers.pool.submit(portable, item))
                while len(pending) > _AHEAD and len(pending) > _AHEAD * workers.count():
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            if workers.can_cancel:
                for future in pending:
                    future.cancel()
