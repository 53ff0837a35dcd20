"""Refusing a simulator that seeds itself.

Two calls on many copies of one θ, with different `rng`, are independent if the simulator is sound. The rows
of one call can then come in any order, which bounds the chance that the calls agree row by row.
"""

import math
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from neyman.data import Block, Sets
from neyman.numerics import Array
from neyman.numerics.watchdog import Failure
from neyman.simulation.chunks import Runner, generator
from neyman.simulation.executors import map_ordered
from neyman.simulation.forms import settle, to_blocks
from neyman.simulation.identity import name_of, outline

ROWS = (3, 16, 64, 256, 1024)  # in each call of a round. A slow simulator that looks sound gets one round
SECONDS = 0.5  # a call that takes longer is made only on suspicion
CHANCE = 1e-6  # that two calls of a sound simulator agree. A third call must then agree too
TRIES = 8  # values of θ, as the simulator may fail at some
STEP = 0.002  # between neighbouring θ, as a share of the way to the farthest one
SEEDERS = r"\b(default_rng|Random|RandomState|PRNGKey)\b|[sS]eed"


def check_seeding(runner: Runner, theta: Array, seed: np.random.SeedSequence, executor: Any) -> None:
    """Raise if the simulator seeds itself. It is tried where it will run, on some of `theta`."""
    points = generator(seed, 0).choice(theta, TRIES)
    far = theta[np.abs(theta - points[0]).sum(axis=1).argmax()]
    [fault] = map_ordered(runner, [partial(_find_fault, points, far, len(theta), seed)], executor)
    if fault:
        raise ValueError(
            f"The simulator {name_of(runner.simulator)} seeds itself: {fault}, so intervals from it would be "
            "wrong. Draw all noise from its argument rng. Seed any other generator or program from rng on "
            "each call, as in torch.manual_seed(int(rng.integers(2**63)))."
        )


def _find_fault(
    points: Array, far: Array, n: int, seed: np.random.SeedSequence, runner: Runner
) -> str | None:
    trial = _Trial(runner, generator(seed, 1))
    for point in points:
        with suppress(ValueError, TypeError, RecursionError):  # no verdict; the run itself reports failures
            return trial.fault_at(point, far, n)
    return None


class _Trial:
    def __init__(self, runner: Runner, rng: np.random.Generator) -> None:
        self.runner, self.rng = runner, rng
        self.pace = (runner.timeout or 0) / ROWS[0]  # seconds a row, as last measured

    def observe(self, theta: Array) -> Array:
        """One call with a new generator, as (n, k) numbers."""
        started = time.monotonic()
        x = self.runner.attempt(theta, self.rng.spawn(1)[0], extra_seconds=2 * self.pace * len(theta))
        if x is None or isinstance(x, Failure):
            raise ValueError("The call failed.")
        self.pace = (time.monotonic() - started) / len(theta)
        blocks, forms = to_blocks(x)
        numbers = np.hstack([_numbers(settle(block, forms[key])) for key, block in blocks.items()])
        if len(numbers) != len(theta) or np.isnan(numbers).any(axis=1).all():
            raise ValueError("The call gave no usable row for each θ.")
        return np.nan_to_num(numbers, posinf=0, neginf=0)

    def fault_at(self, point: Array, far: Array, n: int) -> str | None:
        for rows, more in zip(ROWS, (*ROWS[1:], math.inf), strict=True):
            theta = np.tile(point, (rows, 1))
            first, second = self.observe(theta), self.observe(theta)
            if self.agree(first, second) and self.agree(first, self.observe(theta)):
                return "calls with different rng repeat the same noise, row by row"
            same = np.array_equal(first, second)
            repeated = first[:, _is_noise(first) & (first == second).all(axis=0)]
            suspect = repeated.size and (same or (repeated % 1).any())  # counts often agree by chance
            cheap = more * self.pace < SECONDS and more <= max(n / 30, ROWS[2] * same)
            if not cheap and not (suspect and more <= ROWS[3]):
                break
        if same and not _varies(first).any() and self.is_scrambled(point, far):
            return "its noise is fixed by theta, whatever rng is"
        return None

    def agree(self, first: Array, second: Array) -> bool:
        """Whether a noisy column is repeated, or correlated, beyond chance."""
        if first.shape != second.shape or not (noise := _is_noise(first)).any():
            return False
        first, second, rows = first[:, noise], second[:, noise], len(first)
        needed = math.log(noise.sum() / CHANCE)
        correlation = np.mean(self.ranks(first) * self.ranks(second), axis=0).max()
        repeated = first.T[(first == second).all(axis=0)]
        return correlation > math.sqrt(2 * needed / rows) or any(_log_orders(c) > needed for c in repeated)

    def ranks(self, values: Array) -> Array:
        """Of mean 0 and variance 1 in each column, with ties broken at random."""
        shuffled = self.rng.permutation(len(values))
        ranks = shuffled[values[shuffled].argsort(axis=0, kind="stable")].argsort(axis=0)
        return (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)

    def is_scrambled(self, point: Array, far: Array) -> bool:
        """Whether a function of θ alone both seeds a generator and zigzags between neighbouring θ.

        Neither is enough: a sound function may build a fixed random matrix, or be chaotic.
        """
        if not re.search(SEEDERS, outline(self.runner.simulator)):
            return False
        x = self.observe(point + STEP * np.arange(ROWS[1])[:, None] * (far - point))
        steps = np.sign(np.diff(x[:, _varies(x)], axis=0)).T
        return any(np.count_nonzero(np.diff(step[step != 0])) >= 5 for step in steps)  # noise turns 9 times


def _numbers(block: Block) -> Array:
    if not isinstance(block, Sets):
        return block.values.astype(float)
    sums = [np.bincount(block.owners, column, len(block)) for column in block.values.T]
    return np.column_stack([block.sizes, *sums]).astype(float)


def _varies(values: Array) -> Array:
    """Beyond rounding, in which vector arithmetic can give equal rows a few different values."""
    changes = np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0)
    return (np.ptp(values, axis=0) > 1e-5 * np.abs(values).max(axis=0)) | (changes >= 8)


def _is_noise(values: Array) -> Array:
    """The columns that vary, with no pattern from row to row such as an event number has."""
    centred = (values - values.mean(axis=0)) / np.maximum(np.abs(values).max(axis=0), 1e-300)
    neighbours = np.abs((centred[1:] * centred[:-1]).sum(axis=0))
    return _varies(values) & (neighbours < 3 / math.sqrt(len(values)) * (centred**2).sum(axis=0))


def _log_orders(values: Array) -> float:
    """The logarithm of the number of distinct orders that `values` can come in."""
    counts = np.unique(values, return_counts=True)[1]
    return math.lgamma(len(values) + 1) - sum(math.lgamma(count + 1) for count in counts)
