"""The one training loop: warm up, train until held-out pairs stop improving, then anneal.

Only a run of steps of fixed shape is compiled, so the number of rows never causes a new compilation, and
the pairs can stream from disk.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from neyman.data.results import Result
from neyman.nets import soap
from neyman.numerics import Array
from neyman.numerics.progress import progress
from neyman.numerics.threads import CORES, cores, stop_point

_GAIN = 1e-3  # nats; less does not count as progress, and the bar rises as training drags on
_ADAM = optax.scale_by_adam(b2=0.99)
_AVERAGING = 0.02  # the share of each step in the running average of the weights

if cores() < CORES:  # XLA sizes its own pool when it starts, and knows none of the usual limits
    os.environ.setdefault("PJRT_NPROC", str(cores()))

# Small networks spend longer in the compiler than in training, and these settings shorten that.
compiled = partial(
    jax.jit, compiler_options={"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
)


@contextmanager
def full_precision() -> Iterator[None]:
    """By default a GPU multiplies matrices with 10 bits, and a model would give other answers on a CPU."""
    with jax.default_matmul_precision("highest"):
        yield


class Static(NamedTuple):
    """The parts of a network that are not arrays, in a form that is quick to hash."""

    structure: Any
    leaves: tuple[Any, ...]

    @classmethod
    def of(cls, parts: Any) -> Static:
        return cls(jax.tree.structure(parts), tuple(jax.tree.leaves(parts)))

    def tree(self) -> Any:
        return jax.tree.unflatten(*self)


class Diverged(ValueError):
    """Training produced no usable model."""


@dataclass(frozen=True, eq=False, repr=False)
class History(Result):
    """The loss on the training pairs and on held-out pairs, against the number of steps."""

    step: Array
    training: Array
    held_out: Array
    kept_step: int

    def heading(self) -> str:
        return f"Training ran for {self.step[-1]:,} steps, and kept the network of step {self.kept_step:,}"

    def columns(self) -> dict[str, Any]:
        return {"step": self.step, "training": self.training, "held_out": self.held_out}


@dataclass(frozen=True)
class Plan:
    rate: float
    decay: float  # shrinks the weights, apart from the gradient
    l2: float  # a penalty on the weights, inside the loss
    runs_per_round: int  # between two looks at the held-out pairs
    patience: int  # the fewest steps without a gain before annealing starts
    max_steps: int
    large: bool = False  # whether the steps outweigh their compilation
    rotated: bool = False  # whether Adam runs in each layer's eigenbasis, which is slower and more precise
    warm_steps: int = 128
    repeats: float = 1.0  # how often a held-out pair appears in the held-out batches


def _optimiser(decay: Any, l2: Any, scaling: optax.GradientTransformation) -> optax.GradientTransformation:
    return optax.chain(
        # One wild row must not end the training.
        optax.stateless(lambda gradient, _: jnp.where(jnp.abs(gradient) < 1e15, gradient, 0)),
        optax.add_decayed_weights(2 * l2),
        optax.clip_by_global_norm(2.0),
        scaling,
        optax.add_decayed_weights(decay),
    )


@full_precision()
def _run(objective: Any, static: Any, fixed: Any, state: Any, batches: Any, schedule: Any) -> Any:
    """A step on each batch. The weights become one vector, with which the optimiser compiles in no time."""
    integers, decay, l2 = fixed
    weights, average, moments = state
    flat, unravel = ravel_pytree(weights)
    optimiser = _optimiser(
        decay, l2, soap.scale_by_soap(unravel) if isinstance(moments, soap.State) else _ADAM
    )
    nothing = optax.EmptyState()

    def loss(flat: Any, *arguments: Any) -> Any:
        return objective(eqx.combine(unravel(flat), integers, static.tree()), *arguments)

    def step(state: Any, inputs: Any) -> Any:
        flat, average, moments = state
        batch, (rate, warm, fade) = inputs
        values, gradient = jax.value_and_grad(loss, has_aux=True)(flat, batch, warm, fade)
        update, (*_, moments, _) = optimiser.update(gradient, (*[nothing] * 3, moments, nothing), flat)
        flat = flat - rate * update
        return (flat, optax.incremental_update(flat, average, _AVERAGING), moments), jnp.stack(values)

    (flat, average, moments), values = jax.lax.scan(
        step, (flat, ravel_pytree(average)[0], moments), (batches, schedule)
    )
    return (unravel(flat), unravel(average), moments), values


_RUN_SMALL, _RUN_LARGE = (jit(_run, static_argnums=(0, 1)) for jit in (compiled, jax.jit))


def train(
    network: Any,
    objective: Any,
    batches: Iterator[Any],
    held_out: list[Any],
    plan: Plan,
    on_round: Callable[[float], None],
) -> tuple[Any, History, Array]:
    """The best network, its history, and its (2, batches) held-out losses before and after training.

    `batches` and `held_out` give runs of batches, stacked. `on_round` hears the held-out mean of the second
    value that `objective` returns.
    """
    weights, others = eqx.partition(network, eqx.is_inexact_array)
    weights, (integers, rest) = jax.tree.map(np.float32, weights), eqx.partition(others, eqx.is_array)
    named = jax.tree.leaves_with_path(weights)
    decays = np.concatenate([np.full(w.size, str(path[-1]) == ".weight", np.float32) for path, w in named])
    fixed = jax.device_put((integers, plan.decay * decays, plan.l2 * decays))
    run = partial(_RUN_LARGE if plan.large else _RUN_SMALL, objective, Static.of(rest), fixed)
    adam = optax.ScaleByAdamState(np.int32(0), 0 * decays, 0 * decays)
    moments = soap.initial(weights) if plan.rotated else adam
    state, held_out = jax.device_put(((weights, weights, moments), held_out))

    length = len(held_out[0][0])
    round_steps, still = (
        length * plan.runs_per_round,
        jax.device_put(tuple(np.zeros((3, length), np.float32))),
    )
    untrained = np.concatenate([run(state, batch, still)[1] for batch in held_out])[:, 0]
    log: list[tuple[int, float, float]] = []
    best: Any = None
    least, precision = np.inf, min(1, 3 / np.sqrt(plan.runs_per_round))
    done, improved, anneal_from, anneal_to = 0, plan.warm_steps, np.inf, np.inf
    with progress("Training") as advance:
        while done < anneal_to:
            losses = []
            for _ in range(plan.runs_per_round):
                stop_point()
                schedule = _schedule(done + np.arange(length), plan, anneal_from, anneal_to)
                state, values = run(state, next(batches), jax.device_put(schedule))
                losses.append(values)
                done += length
                if plan.rotated and done % 32 == 0:
                    state = (*state[:2], jax.device_put(soap.refreshed(state[2])))
            averaged = (state[1], *state[1:])
            values = np.concatenate([run(averaged, batch, still)[1] for batch in held_out])
            score, trained = float(values[:, 0].mean()), np.concatenate(losses)[:, 0]
            if np.isfinite(trained).mean() < 0.9 or np.isnan(score):
                raise Diverged(
                    f"Training diverged at step {done:,}: the loss is not finite. "
                    "Use the default loss, or a lower learning_rate."
                )
            log.append((done, float(trained[np.isfinite(trained)].mean()), score))
            on_round(float(values[:, 1].mean()))
            advance(round_steps)

            if score < least - _GAIN * (1 + done / round_steps / 40) * precision:
                least, improved = score, max(done, improved)
            # A later network has seen more and moves less, so it wins unless it is measurably worse. One from
            # the warm-up, which pulls towards the prior, sets no standard.
            best = best if done > plan.warm_steps else None
            error = standard_error(values[:, 0] - best[1], plan.repeats) if best else np.inf
            if best is None or score < best[0] + max(error, min(3 * error, 0.005)):
                kept = (done, state[1], values[:, 0])
            if best is None or score < best[0]:
                best = (score, values[:, 0])
            patience = max(2 * round_steps, plan.patience, 0.3 * done)
            if anneal_to == np.inf and (done - improved >= patience or done >= plan.max_steps * 2 / 3):
                anneal_from, anneal_to = done, done + max(min(done // 2, plan.max_steps - done), round_steps)

    step, training, scores = map(np.array, zip(*log, strict=True))
    trained = eqx.combine(jax.tree.map(np.array, kept[1]), others)
    return trained, History(step, training, scores, kept[0]), np.stack([untrained, kept[2]])


def _schedule(steps: Array, plan: Plan, anneal_from: float, anneal_to: float) -> tuple[Array, ...]:
    """At each step: the learning rate, and the objective's `warm` and `fade`."""
    left = ((anneal_to - steps) / (anneal_to - anneal_from)).clip(0) if steps[0] >= anneal_from else steps**0
    rate, warm = plan.rate * np.minimum((steps + 1) / 32, left), (2 - 2 * steps / plan.warm_steps).clip(0, 1)
    return tuple(np.array([rate, warm, (2 * left - 1).clip(0, 1)], np.float32))


def standard_error(losses: Array, repeats: float) -> float:
    return float(losses.std() * np.sqrt(repeats / len(losses)))
