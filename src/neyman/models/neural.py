"""What the built-in networks share: encoders, batches, and the call to the training loop."""

from __future__ import annotations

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
from neyman.nets.critic import Objective
from neyman.nets.encoders import Reader, Trunk, build_encoders
from neyman.nets.training import History, Plan, Static, compiled, full_precision, train
from neyman.numerics import Array
from neyman.numerics.forks import uses_jax

_HELD_OUT_SHARES: list[Any] = [1, 1, 1 / 4, 1 / 32]


@dataclass(frozen=True, eq=False)
class Network:
    """A trained trunk and head, with the scaling of its inputs."""

    trunk: Trunk
    head: Any
    readers: dict[str, Reader]
    scale: Scale
    width: int  # of a summary
    history: History
    held_out: Array  # the loss on each held-out batch; networks with one seed and objective share batches

    @uses_jax
    def summarise(self, blocks: Blocks) -> Array:
        n = len(next(iter(blocks.values())))
        if n == 0:
            return np.empty((0, self.width))
        size = 2_048 if _all_tables(self.trunk) else BATCH
        arrays, rest = eqx.partition((self.trunk, self.head), eqx.is_array)
        run = partial(_summarise, Static.of(rest), jax.device_put(arrays))
        results = []
        for start in range(0, n, size):
            batch = {
                key: r.pack(_filled(blocks[key][start : start + size], size), 1)
                for key, r in self.readers.items()
            }
            results.append(run(jax.tree.map(lambda array: array[0], batch)))
        return np.concatenate(results, dtype=float)[:n]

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
) -> Network:
    """Train ``build(trunk, features, scaled θ, rng)``, a critic, on `pairs`."""
    split_rng, held_rng, rng = np.random.default_rng(seed).spawn(3)
    held, training = pairs.split([float(np.clip(1_000 / len(pairs), 0.08, 0.15))], split_rng)
    sample = training.sample(10_000)
    scale = Scale.of(sample.theta, warp)
    readers, trunk, features = build_encoders(sample.x.load(), pairs.schema, encoder, periodic, rng)
    critic = build(trunk, features, scale(sample.theta), rng)
    encoded = not _all_tables(trunk)
    batches = Batches(readers, scale, 8 if encoded else 32, objective.group)

    # Only the normalised loss is indifferent to how groups are chosen; the others need random ones.
    free = objective.loss == "dv"
    shares: list[Any] = [1 if free else None]
    entropy = len(pairs.names) * (1 + np.log(2 * np.pi)) / 2

    def focus(density_loss: float) -> None:
        """Contrast with nearer θ as the model sharpens, so that some of them stay plausible."""
        share = objective.group / 8 * np.exp(min(density_loss - entropy, 0))
        if free:
            shares[:] = [1] if share > 0.5 else [1, share, share]

    held = held.sample(min(32_768, batches.window(held)))
    held_out = batches.once(held, _HELD_OUT_SHARES if free else [None], held_rng)
    n, checked = len(training), len(held_out)
    columns = 0 if encoded else features.shape[1]  # each is one more way to memorise the pairs
    # Several peaks share out a density more surely than a ratio, so they warm up on it for longer.
    several = free and getattr(critic.head, "components", 1) > 1
    max_steps = max_steps or max(12_000, 30 * n // BATCH)
    longest_round = min(1_024, max_steps / 6)
    plan = Plan(
        # A fast encoder would memorise a few thousand pairs before the warm-up is over.
        rate=learning_rate or (float(np.clip(n / 4e6, 2e-4, 3e-3)) if encoded else 1e-2),
        decay=min(0.03 + 60 * max(columns, 5) / training.independent, 0.5) if l2 is None else 0.0,
        l2=l2 or 0.0,
        runs_per_round=max(int(min(max(n / 3 / batches.rows, checked), longest_round / batches.length)), 1),
        patience=int(np.clip(2 * n / BATCH, 256, 768)),
        large=encoded,
        warm_steps=int(np.clip(10 * n / BATCH, 128, 768)) if several else 128,
        repeats=checked * batches.rows / held.independent,
        max_steps=max_steps,
    )
    critic, history, losses = train(
        critic, objective, batches.endless(training, shares, rng), held_out, plan, focus
    )
    width = critic.head.summarise(features[:1]).shape[1]
    return Network(critic.trunk, critic.head, readers, scale, width, history, losses)
