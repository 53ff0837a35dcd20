"""Recognising the simulator of a version 1 store by its rows, since the hash there cannot be made again."""

import logging
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neyman.data import Sets
from neyman.simulation.chunks import Chunk, Runner, Task
from neyman.simulation.executors import map_ordered
from neyman.simulation.store import chunk_paths, read_chunk

LEAST_ROWS = 20  # replayed however long they take
SECONDS = 10  # after which no more are replayed


def reproduces(runner: Runner, folder: Path, seed: np.random.SeedSequence, executor: Any) -> bool:
    """Whether the simulator gives the stored rows again."""
    chunks = map(read_chunk, chunk_paths(folder))
    jobs = (partial(_replay, chunk, seed) for chunk in chunks if not _was_stopped(chunk))
    rows, deadline = 0, time.monotonic() + SECONDS
    with closing(map_ordered(runner, jobs, executor)) as replays:
        for same, usable in replays:
            if not same:
                return False
            rows += usable
            if rows >= LEAST_ROWS and time.monotonic() > deadline:
                logging.getLogger("neyman").warning(
                    f"The store {folder} is from an earlier release, and this simulator gives its first "
                    f"{rows:,} rows again. If it has changed in a way that they miss, use a new folder."
                )
                break
    return rows > 0


def _was_stopped(chunk: Chunk) -> bool:
    return any(reason.startswith(("took over", "crashed")) for reason in chunk.failures.values())


def _replay(stored: Chunk, seed: np.random.SeedSequence, runner: Runner) -> tuple[bool, int]:
    """A store does not say whether a chunk had a time limit, which changes its random numbers."""
    task = Task(stored.start, stored.theta, seed)
    other = runner.row_by_row if runner.timeout is None else runner.together
    return any(_same(run(task), stored) for run in (runner, other)), len(stored.theta) - len(stored.failures)


def _same(chunk: Chunk, stored: Chunk) -> bool:
    def layout(one: Chunk) -> Any:
        parts = [b.sizes.tolist() if isinstance(b, Sets) else b.labels for b in one.blocks.values()]
        return list(one.failures), one.forms, parts

    return layout(chunk) == layout(stored) and all(
        np.allclose(block.values, stored.blocks[key].values, rtol=1e-6, atol=0)  # machines round differently
        for key, block in chunk.blocks.items()
    )
