"""One chunk of rows through the simulator, with its failures kept apart."""

import traceback
from collections.abc import Callable, Container, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from neyman.data import Block, Blocks, Observations, Sets, Table, join
from neyman.data.observations import InMemory, Source
from neyman.numerics import Array
from neyman.numerics.watchdog import Failure, Watched
from neyman.simulation.forms import Forms, common_forms, drain, settle, to_blocks

Simulator = Callable[[Array, np.random.Generator], Any]
NOT_FINITE = "returned NaN or infinity"


class Task(NamedTuple):
    """Rows from `start` on. Their random numbers depend on `seed` and `start` alone."""

    start: int
    theta: Array
    seed: np.random.SeedSequence


class Chunk(NamedTuple):
    """`blocks` holds only the rows that succeeded; `failures` gives the reason for each other row."""

    start: int
    theta: Array
    blocks: Blocks
    forms: Forms
    failures: dict[int, str]


def generator(seed: np.random.SeedSequence, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key)))


class Runner:
    """Turns tasks into chunks, wherever it is sent."""

    def __init__(self, simulator: Simulator, timeout: float | None) -> None:
        if not callable(simulator):
            raise ValueError(f"The simulator must be a function sim(theta, rng); got {type(simulator)}.")
        if timeout is not None and not 0 < timeout < np.inf:
            raise ValueError(f"timeout is the seconds that one row may take, or None; got {timeout}.")
        self.simulator, self.timeout = simulator, timeout
        self.watched = None if timeout is None else Watched(partial(_attempt, simulator), timeout)
        self.keeps_infinity = True

    def __call__(self, job: Task | Callable[[Runner], Any]) -> Any:
        """A task's chunk. Other work comes as a function, so that a worker sets up only one simulator."""
        if callable(job):
            return job(self)
        # A time limit for each row needs a call for each row.
        return self.together(job) if self.watched is None else self.row_by_row(job)

    def attempt(self, theta: Array, rng: np.random.Generator, extra_seconds: float = 0) -> Any:
        if self.watched is None:
            return _attempt(self.simulator, theta, rng)
        return self.watched(theta, rng, extra_seconds=extra_seconds)

    def together(self, task: Task) -> Chunk:
        start, theta, seed = task
        x = self.attempt(theta, generator(seed, 0, start), (self.timeout or 0) * (len(theta) - 1))
        if len(theta) > 1 and isinstance(x, Failure):
            return self.row_by_row(task)
        return _chunk(start, theta, x, self.keeps_infinity)

    def row_by_row(self, task: Task) -> Chunk:
        chunks = [
            _chunk(row, one, self.attempt(one, generator(task.seed, 1, row)), self.keeps_infinity)
            for row, one in enumerate(task.theta[:, None], task.start)
        ]
        return merge(chunks)


def merge(chunks: Sequence[Chunk]) -> Chunk:
    forms = reduce(common_forms, (chunk.forms for chunk in chunks))
    return Chunk(
        chunks[0].start,
        np.concatenate([chunk.theta for chunk in chunks]),
        drain([chunk.blocks for chunk in chunks if chunk.blocks], forms),
        forms,
        {row: reason for chunk in chunks for row, reason in chunk.failures.items()},
    )


@dataclass(frozen=True, eq=False)
class Simulated:
    """A source of all the rows of a run, in which each failed row is NaN."""

    succeeded: Source
    positions: Array  # of each row in `succeeded`; -1 if it failed
    forms: Forms
    failures: dict[int, str]

    @classmethod
    def of(cls, succeeded: Source, forms: Forms, failures: dict[int, str]) -> Simulated:
        ok = np.ones(len(succeeded) + len(failures), dtype=bool)
        ok[list(failures)] = False
        positions = _positions(ok)
        # Vectors may be a table's rows, so their infinities were kept. Only now are some known to be sets.
        others = [key for key, form in forms.items() if form.kind != "vectors" or form.shape]
        if len(others) < len(forms):
            usable = np.concatenate(
                [_usable_rows(part, others) for part in Observations.of(succeeded).chunks()]
            )
            lost = np.flatnonzero(ok)[~usable]
            positions[lost] = -1
            failures = dict(sorted((failures | dict.fromkeys(lost.tolist(), NOT_FINITE)).items()))
        return cls(succeeded, positions, forms, failures)

    @classmethod
    def in_memory(cls, chunks: Sequence[Chunk]) -> Simulated:
        whole = merge(chunks)
        return cls.of(InMemory(whole.blocks), whole.forms, whole.failures)

    def __len__(self) -> int:
        return len(self.positions)

    def head(self, n: int) -> Blocks:
        """The first `n` rows, with no copy if those are all that memory holds."""
        if isinstance(self.succeeded, InMemory) and n == len(self) and not self.failures:
            return {key: settle(block, self.forms[key]) for key, block in self.succeeded.blocks.items()}
        return self.take(np.arange(n))

    def take(self, rows: Array) -> Blocks:
        positions = self.positions[rows]
        ok = positions >= 0
        blocks = self.succeeded.take(positions[ok])
        return {key: _with_gaps(settle(block, self.forms[key]), ok) for key, block in blocks.items()}


def _attempt(simulator: Simulator, theta: Array, rng: np.random.Generator) -> Any:
    try:
        return simulator(theta.copy(), rng)
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})")


def _chunk(start: int, theta: Array, x: Any, keeps_infinity: bool) -> Chunk:
    if x is None:
        x = Failure("returned None")
    if isinstance(x, Failure):
        return Chunk(start, theta, {}, {}, dict.fromkeys(range(start, start + len(theta)), x.reason))
    blocks, forms = to_blocks(x)
    if (returned := len(InMemory(blocks))) != len(theta):
        raise ValueError(
            f"The simulator returned {returned:,} rows for {len(theta):,} rows of theta. Return one "
            "observation for each row, along the first axis, and keep that axis when there is one row."
        )
    tables = [
        key for key, block in blocks.items() if isinstance(block, Table) or forms[key].kind == "vectors"
    ]
    ok = _usable_rows(blocks, tables if keeps_infinity else ())
    if ok.all():
        return Chunk(start, theta, deepcopy(blocks), forms, {})  # the simulator may reuse its buffers
    failures = dict.fromkeys((start + np.flatnonzero(~ok)).tolist(), NOT_FINITE)
    if not ok.any():
        return Chunk(start, theta, {}, {}, failures)
    return Chunk(start, theta, InMemory(blocks).take(np.flatnonzero(ok)), forms, failures)


def _usable_rows(blocks: Blocks, may_be_infinite: Container[str]) -> Array:
    ok = np.ones(len(InMemory(blocks)), dtype=bool)
    for key, block in blocks.items():
        bad = np.isnan(block.values) if key in may_be_infinite else ~np.isfinite(block.values)
        if bad.any():
            rows = np.flatnonzero(bad.any(axis=1))
            ok[block.owners[rows] if isinstance(block, Sets) else rows] = False
    return ok


def _positions(ok: Array) -> Array:
    return np.where(ok, np.cumsum(ok) - 1, -1)


def _with_gaps(block: Block, ok: Array) -> Block:
    """`block` at the places where `ok`, and NaN at the others."""
    if ok.all():
        return block
    gap = replace(block, values=np.full((1, block.values.shape[1]), np.nan, dtype=block.values.dtype))
    if isinstance(gap, Sets):
        gap = replace(gap, offsets=np.array([0, 1]))
    return join([block, gap])[_positions(ok)]
