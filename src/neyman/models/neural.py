"""What the built-in networks share: encoders, batches, and the call to the training loop."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from neyman.data import Block, Blocks, Sets
from neyman.data.pairs import Pairs
from neyman.data.scaling import Scale
from neyman.nets.batches import BATCH, Batches
from neyman.nets.critic import Critic, Objective
from neyman.nets.encoders import Reader, Trunk, build_encoders
from neyman.nets.pixels import Pyramid
from neyman.nets.training import (
    Diverged,
    History,
    Plan,
    Static,
    compiled,
    full_precision,
    standard_error,
    train,
)
from neyman.numerics import Array
from neyman.numerics.forks import uses_jax

_HELD_OUT_SHARES: list[Any] = [1, 1, 1 / 4, 1 / 32]


@dataclass(frozen=True, eq=False)
class Network:
    """A trained trunk and head, with the scaling of its inputs."""

    trunk: Trunk
    head: Any
    fellows: tuple[Critic, ...]  # further trainings, whose summaries are averaged with this one's
    readers: dict[str, Reader]
    scale: Scale
    width: int  # of a summary
    history: History

    @uses_jax
    def summarise(self, blocks: Blocks) -> Array:
        n = len(next(iter(blocks.values())))
        if n == 0:
            return np.empty((0, self.width))
        size = 2_048 if _all_tables(self.trunk) else BATCH
        critics = Critic(self.trunk, self.head), *self.fellows
        members = (eqx.partition((one.trunk, one.head), eqx.is_array) for one in critics)
        runs = [partial(_summarise, Static.of(rest), jax.device_put(arrays)) for arrays, rest in members]
        results = []
        for start in range(0, n, size):
            batch = {
                key: r.pack(_filled(blocks[key][start : start + size], size), 1)
                for key, r in self.readers.items()
            }
            results.append([run(jax.tree.map(lambda array: array[0], batch)) for run in runs])
        return np.concatenate([np.mean(each, axis=0, dtype=float) for each in results])[:n]

    def score(self, theta: Array, summary: Array) -> Array:
        return self.head.score(self.scale(theta), summary)


@partial(compiled, static_argnums=0)
@full_precision()
def _summarise(static: Any, arrays: Any, packed: Any) -> Any:
    trunk, head = eqx.combine(arrays, static.tree())
    return head.summarise(trunk(packed))


def _filled(block: Block, rows: int) -> Block:
    """`block` with `rows` rows, so that one compiled shape serves. Empty sets cost nothing to encode."""
    if isinstance(block, Sets):
        return replace(block, offsets=np.pad(block.offsets, (0, rows - len(block)), mode="edge"))
    return block if len(block) == rows else block[np.arange(rows) % len(block)]


def _all_tables(trunk: Trunk) -> bool:
    return all(module is None for module in trunk.modules.values())


def default_hidden(features: int, d: int) -> tuple[int, ...]:
    return (32, 32) if features + d <= 2 else (64, 64) if features + d <= 12 else (128, 128)


def held_out(pairs: Pairs, rng: np.random.Generator) -> list[Pairs]:
    """The pairs that stop the training, and those that are trained on."""
    return pairs.split([float(np.clip(1_000 / len(pairs), 0.08, 0.15))], rng)


@uses_jax
def train_network(
    pairs: Pairs,
    build: Any,
    objective: Objective,
    *,
    seed: int,
    encoder: Any,
    periodic: Any,
    warp: bool,
    learning_rate: float | None = None,
    l2: float | None = None,
    max_steps: int | None = None,
    members: int = 1,
) -> Network:
    """Train ``build(trunk, features, scaled θ, rng)``, a critic, on `pairs`. Each member holds out others."""
    split_rng, held_rng, rng = np.random.default_rng(seed).spawn(3)
    held, training = held_out(pairs, split_rng)
    sample = training.sample(10_000)
    scale = Scale.of_parameters(sample.theta, pairs.range, True) if warp else Scale.of(sample.theta, False)
    readers, trunk, features = build_encoders(sample.x.load(), pairs.schema, encoder, periodic, rng)
    if pixels := any(isinstance(module, Pyramid) for module in trunk.modules.values()):
        # So sharp a likelihood has few rivals among the other pairs, and its flanks learn noise from them.
        objective = replace(objective, trace=0.1, plainness=10.0)
    encoded = not _all_tables(trunk)
    batches = Batches(readers, scale, 8 if encoded else 32, objective.group)

    # Only the normalised loss is indifferent to how groups are chosen; the others need random ones.
    free = objective.loss == "dv"
    entropy = len(pairs.names) * (1 + np.log(2 * np.pi)) / 2

    def trained(held: Pairs, training: Pairs) -> tuple[Critic, History]:
        critic, shares = build(trunk, features, scale(sample.theta), rng), list[Any]([1 if free else None])

        def focus(density_loss: float) -> None:
            """Contrast with nearer θ as the model sharpens, so that some of them stay plausible."""
            share = objective.group / 8 * np.exp(min(density_loss - entropy, 0))
            if free:
                shares[:] = [1] if share > 0.5 else [1, share, share]

        held = held.sample(min(32_768, batches.window(held)))
        runs, n = batches.once(held, _HELD_OUT_SHARES if free else [None], held_rng), len(training)
        columns = 0 if encoded else features.shape[1]  # each is one more way to memorise the pairs
        # Several peaks share out a density more surely than a ratio, so they warm up on it for longer.
        several = free and getattr(critic.head, "components", 1) > 1
        steps = max_steps or max(2_000 if pixels else 12_000, (10 if pixels else 30) * n // BATCH)
        round_runs = min(
            max(n / 3 / batches.rows, len(runs) * (6 if pixels else 1)),
            min(1_024, steps / 6) / batches.length,
        )
        plan = Plan(
            # A fast encoder would memorise a few thousand pairs before the warm-up is over.
            rate=learning_rate or (float(np.clip(n / 4e6, 2e-4, 3e-3)) if encoded and not pixels else 1e-2),
            decay=min(0.03 + 60 * max(columns, 5) / training.independent, 0.5) if l2 is None else 0.0,
            l2=l2 or 0.0,
            runs_per_round=max(int(round_runs), 1),
            patience=int(np.clip(2 * n / BATCH, 256, 768)),
            large=encoded and not pixels,
            rotated=pixels,
            warm_steps=int(np.clip(10 * n / BATCH, 128, 768)) if several else 128 if objective.loss else 1,
            repeats=len(runs) * batches.rows / held.independent,
            max_steps=steps,
        )
        endless = batches.endless(training, shares, rng)
        result, history, (before, after) = train(critic, objective, endless, runs, plan, focus)
        lost = after - before
        if free and not learning_rate and lost.mean() > max(0.1, 3 * standard_error(lost, plan.repeats)):
            # It has memorised a few pairs, and the straight line that it started from is better.
            return replace(critic, slope=None), replace(history, kept_step=0)
        # Each contrast is zero for a network that ignores x.
        if objective.loss not in (None, "logistic") and after.mean() > 0.5 + 3 * standard_error(
            after, plan.repeats
        ):
            raise Diverged("Training diverged: the network is worse than none. Lower the learning_rate.")
        # An early step may have been kept, from before a learning rate that is too high wrecked the network.
        ending = max(after.mean(), np.median(history.held_out[-5:]))
        if (
            free
            and learning_rate
            and min(before.mean() + 3 * standard_error(before, 1), after.mean()) < min(4 * ending, -0.1)
        ):
            raise Diverged("Training ended little better than a constant guess. Lower the learning_rate.")
        return result, history

    critic, history = trained(held, training)
    fellows = tuple(trained(*held_out(pairs, split_rng))[0] for _ in range(members - 1))
    width = critic.head.summarise(features[:1]).shape[1]
    return Network(critic.trunk, critic.head, fellows, readers, scale, width, history)
