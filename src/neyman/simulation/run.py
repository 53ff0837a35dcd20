"""Draw parameters and simulate them, in chunks whose edges and random numbers no executor can change."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from neyman.data import Observations
from neyman.data.glossary import explained
from neyman.data.inputs import as_theta
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.progress import progress
from neyman.simulation.chunks import Chunk, Runner, Simulated, Simulator, Task, generator
from neyman.simulation.executors import map_ordered, open_executor
from neyman.simulation.forms import Forms, common_forms, from_blocks
from neyman.simulation.identity import digest, identify
from neyman.simulation.replay import reproduces
from neyman.simulation.seeding import check_seeding
from neyman.simulation.store import (
    check_origin,
    chunk_path,
    read_manifest,
    read_rows,
    sole_writer,
    write_chunk,
    write_manifest,
)

# Rows in a chunk, and the row up to which that holds. A chunk is at most 5% of the rows before it, so a
# run of any length spreads evenly over workers in few calls, and a round n ends exactly on an edge.
CHUNK_SIZES = {1: 50, 2: 100, 5: 200, 10: 500, 20: 1000, 50: 2000, 100: 5000, 200: 10_000, 500: 20_000}
LARGEST_CHUNK = 1000
PAGE = 1000  # rows of theta drawn at once
CHUNKS_AT = 32  # chunks in one call of `simulate_at`
HOPELESS = 500  # a run stops if this many rows fail before any succeeds
MAX_LOADED = 2**30  # bytes of a store that `simulate` returns in memory

# By id, the simulators that `simulate` has accepted. Toys call `simulate_at` too often to check each time.
_accepted: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Draws(tuple[Array, Any]):
    """The pair ``(theta, x)``: an (n, d) array, and n observations in the form that the simulator gave.

    `failures` maps the index of each failed row, whose x is NaN, to the reason.
    """

    failures: dict[int, str]


@explained
def simulate(
    simulator: Simulator,
    space: Space,
    n: int,
    *,
    seed: int | Sequence[int] = 0,
    proposal: Any = None,
    executor: Any = None,
    store: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Draws:
    """Draw `n` values of θ in `space`, and simulate an observation at each.

    Returns ``(theta, x)``: an (n, d) array, and x in the form that the simulator gave it. From a store
    of over 1 GiB, x is `Observations`, which stay on disk. A row that raises, returns NaN or takes too
    long keeps its place with x all NaN, and the result's `failures` maps its index to the reason.
    Infinity in a table is kept. A simulator that seeds itself is refused, after a few extra rows.

    Args:
        n: the number of rows. A larger n extends a smaller one.
        seed: a whole number, not negative, or a sequence of them. It gives the same draws on every executor.
    """
    if not isinstance(space, Space):
        raise ValueError(f"space must be a Space, such as Space(mu=(0, 20)); got {space!r}.")
    if not isinstance(n, Integral) or n < 1:
        raise ValueError(f"n must be a positive whole number of rows; got {n!r}.")
    runner, edges = Runner(simulator, timeout), chunk_edges(n)
    theta_seed, x_seed = _stream(seed, 0), _stream(seed, 1)
    pages = range(0, edges[-1], PAGE)
    theta = np.concatenate([space.sample(PAGE, generator(theta_seed, page), proposal) for page in pages])
    tasks = [Task(a, theta[a:b], x_seed) for a, b in pairwise(edges)]
    check = partial(check_seeding, runner, theta[: max(n, 100)], _stream(seed, 3))

    if store is None:
        with open_executor(executor) as workers:
            check(workers)
            source, fits = Simulated.in_memory(list(_run(runner, tasks, workers, min(n, HOPELESS)))), True
    else:
        folder = Path(store).expanduser()
        origin = {
            "space": space.to_plain(),
            "seed": np.asarray(seed).tolist(),
            # A proposal is known by its draws, in single precision so that another machine agrees.
            "proposal": "uniform" if proposal is None else digest(theta[:16].astype("<f4").tobytes()),
            "simulator": identify(simulator),
        }
        writes = not all(chunk_path(folder, task.start).exists() for task in tasks)
        with sole_writer(folder) if writes else nullcontext(), open_executor(executor) as workers:
            _fill(folder, origin, runner, tasks, check, workers, min(n, HOPELESS))
        theta, source = read_rows(folder, n)
        on_disk = sum(chunk_path(folder, task.start).stat().st_size for task in tasks)
        fits = max(on_disk, n * _dense_bytes(source.forms)) <= MAX_LOADED

    with suppress(TypeError):  # not every object can be referred to weakly
        _accepted[id(simulator)] = simulator
    x = from_blocks(source.head(n), source.forms) if fits else Observations.of(source)[:n]
    pairs = Draws((theta[:n], x))
    pairs.failures = {row: reason for row, reason in source.failures.items() if row < n}
    if pairs.failures:
        logging.getLogger("neyman").warning(
            f"{len(pairs.failures):,} of {n:,} simulations failed, and their x is NaN. "
            f"{_commonest(pairs.failures.values())} The result's .failures has every reason."
        )
    return pairs


@explained
def simulate_at(
    simulator: Simulator,
    theta: Any,
    *,
    seed: int | Sequence[int],
    executor: Any = None,
    timeout: float | None = None,
    least_rows: int = 1,
) -> Observations:
    """Simulate one observation at each row of `theta`.

    Returns n `Observations`. Failed rows are NaN, with their reasons in ``.source.failures``.

    Args:
        seed: a whole number, not negative, or a sequence of them. It gives the same draws on every executor.
        least_rows: the fewest rows in one call of the simulator, for when each call has a fixed cost.
    """
    theta, stream = as_theta(theta)[0], _stream(seed, 2)
    if not len(theta):
        raise ValueError("theta has no rows. Give at least one.")
    size = max(-(-len(theta) // CHUNKS_AT), least_rows)
    tasks = [Task(start, theta[start : start + size], stream) for start in range(0, len(theta), size)]
    runner = Runner(simulator, timeout)
    with open_executor(executor) as workers:
        if id(simulator) not in _accepted:
            check_seeding(runner, theta, _stream(seed, 3), workers)
        return Observations.of(Simulated.in_memory(list(_run(runner, tasks, workers, len(theta)))))


def chunk_edges(n: int) -> list[int]:
    """Where chunks start, up to the first edge at or after row `n`."""
    edges = [0]
    for size, until in (CHUNK_SIZES | {LARGEST_CHUNK: n}).items():
        while edges[-1] < min(until, n):
            edges.append(edges[-1] + size)
    return edges


def _fill(
    folder: Path,
    origin: dict[str, Any],
    runner: Runner,
    tasks: list[Task],
    check: Callable[[Any], None],
    workers: Any,
    patience: int,
) -> None:
    """Simulate the tasks that a store lacks."""
    missing = [task for task in tasks if not chunk_path(folder, task.start).exists()]
    manifest = read_manifest(folder)
    if manifest:
        runner.keeps_infinity = manifest["keeps_infinity"]  # two rules in one store would bias it
        check_origin(folder, manifest, origin, partial(reproduces, runner, folder, tasks[0].seed, workers))
    origin = origin | {"keeps_infinity": runner.keeps_infinity}
    outdated = manifest and manifest["simulator"] != origin["simulator"]
    if not manifest or outdated or (missing and manifest["version"] == 1):  # later stores were checked
        check(workers)
    if outdated and os.access(folder, os.W_OK):
        write_manifest(folder, origin)
    with closing(_run(runner, missing, workers, patience if len(missing) == len(tasks) else None)) as chunks:
        for chunk in chunks:
            write_chunk(folder, origin, chunk)


def _run(runner: Runner, tasks: list[Task], executor: Any, patience: int | None) -> Generator[Chunk]:
    """Chunks in order. Stop if the first `patience` rows all fail, having yielded none of them."""
    held: list[Chunk] = []
    forms: Forms = {}
    with (
        progress("Simulating", sum(len(task.theta) for task in tasks)) as advance,
        closing(map_ordered(runner, tasks, executor)) as chunks,
    ):
        for chunk in chunks:
            advance(len(chunk.theta))
            forms = common_forms(forms, chunk.forms)
            held.append(chunk)
            if forms or patience is None:
                yield from held
                held = []
            elif chunk.start + len(chunk.theta) >= patience:
                reasons = [reason for failed in held for reason in failed.failures.values()]
                raise ValueError(
                    f"The simulator failed for every one of the first {len(reasons):,} rows. "
                    f"{_commonest(reasons)} It is called as sim(theta, rng), with an (n, d) array "
                    "and a numpy.random.Generator, and must return n observations without NaN."
                )


def _stream(seed: Any, purpose: int) -> np.random.SeedSequence:
    words = list(seed) if np.ndim(seed) == 1 else [seed]
    if not all(isinstance(word, Integral) and int(word) >= 0 for word in words):
        raise ValueError(f"seed must be a non-negative integer, or a sequence of them; got {seed!r}.")
    # NumPy pads entropy with zeros, so only the length tells (1,) from (1, 0).
    return np.random.SeedSequence([int(word) for word in words], spawn_key=(purpose, len(words)))


def _commonest(reasons: Iterable[str]) -> str:
    reason, count = Counter(reasons).most_common(1)[0]
    return f"The commonest reason ({count:,}): {reason}."


def _dense_bytes(forms: Forms) -> int:
    """A row's size as arrays, which for dense cells is far above its size on disk."""
    return sum(4 * int(np.prod(form.shape or ())) for form in forms.values() if form.kind == "array")
