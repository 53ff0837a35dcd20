"""What the built-in networks share: encoders, batches, and the call to the training loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np

from neyman.data import Array, Block, Blocks, Sets
from neyman.nets.critic import Critic, Objective
from neyman.nets.encoders import Reader, build_encoders
from neyman.nets.groups import Groups
from neyman.nets.training import History, Plan, compiled, full_precision, train
from neyman.pairs import Pairs
from neyman.scaling import Scale

_BATCH = 256
_CONDENSED_BYTES = 1 << 29  # beyond this, rows are condensed afresh for each batch
_HELD_OUT_SHARES = [1, 1, 1 / 4, 1 / 32]


@dataclass(frozen=True, eq=False)
class Network:
    """A trained critic, with the scaling of its inputs."""

    critic: Critic
    readers: dict[str, Reader]
    scale: Scale
    width: int  # of a summary
    history: History
    held_out: Array  # the loss on each held-out batch; networks with one seed and objective share batches

    def summarise(self, blocks: Blocks) -> Array:
        n = len(next(iter(blocks.values())))
        if n == 0:
            return np.empty((0, self.width))
        size = 2_048 if _all_tables(self.critic) else _BATCH
        arrays, rest = eqx.partition(self.critic, eqx.is_array)
        leaves, structure = jax.tree.flatten(rest)
        run = partial(_summarise, (tuple(leaves), structure), jax.device_put(arrays))
        results = []
        for start in range(0, n, size):
            batch = {
                key: r.pack(_filled(blocks[key][start : start + size], size), 1)
                for key, r in self.readers.items()
            }
            results.append(run(jax.tree.map(lambda array: array[0], batch)))
        return np.concatenate(results, dtype=float)[:n]

    def score(self, theta: Array, summary: Array) -> Array:
        return self.critic.head.score(self.scale(theta), summary)


@partial(compiled, static_argnums=0)
@full_precision()
def _summarise(static: Any, arrays: Any, packed: Any) -> Any:
    return eqx.combine(arrays, jax.tree.unflatten(static[1], static[0])).summarise(packed)


def _filled(block: Block, rows: int) -> Block:
    """`block` with `rows` rows, so that one compiled shape serves. Empty sets cost nothing to encode."""
    if isinstance(block, Sets):
        return replace(block, offsets=np.pad(block.offsets, (0, rows - len(block)), mode="edge"))
    return block if len(block) == rows else block[np.arange(rows) % len(block)]


def _all_tables(critic: Critic) -> bool:
    return all(module is None for module in critic.trunk.modules.values())


def default_hidden(features: int, d: int) -> tuple[int, ...]:
    return (32, 32) if features + d <= 2 else (64, 64) if features + d <= 12 else (128, 128)


def _packer(pairs: Pairs, readers: dict[str, Reader], scale: Scale, length: int) -> Callable[[Array], Any]:
    """A function from groups of rows to a run of `length` batches."""
    condensed = {}
    for key, reader in readers.items():
        condense = getattr(reader, "condense", None)
        if condense and len(pairs) * condense(pairs.x[:1].load()[key]).nbytes < _CONDENSED_BYTES:
            condensed[key] = np.concatenate([condense(blocks[key]) for blocks in pairs.x.chunks()])

    def pack(groups: Array) -> Any:
        rows = groups.ravel()
        packed = {key: values[rows].reshape(length, _BATCH, -1) for key, values in condensed.items()}
        if rest := readers.keys() - condensed.keys():
            blocks = pairs.x[rows].load()
            packed |= {key: readers[key].pack(blocks[key], length) for key in rest}
        return scale(pairs.theta[rows]).astype(np.float32).reshape(length, _BATCH, -1), packed

    return pack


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
    held = held[:: -(-len(held) // 32_768)]
    scale = Scale.of(training.theta[:: -(-len(training) // 10_000)], warp)
    sample = training[:: -(-len(training) // 10_000)]
    readers, trunk, features = build_encoders(sample.x.load(), pairs.schema, encoder, periodic, rng)
    critic = build(trunk, features, scale(sample.theta), rng)
    length = 32 if _all_tables(critic) else 8
    per_run = length * _BATCH // objective.group

    # Only the normalised loss is indifferent to how groups are chosen; the others need random ones.
    free = objective.loss == "dv"
    shares: list[Any] = [1 if free else None]
    entropy = len(pairs.names) * (1 + np.log(2 * np.pi)) / 2

    def focus(surprise: float) -> None:
        """Contrast with nearer θ as the model sharpens, so that some of them stay plausible."""
        share = objective.group / 8 * np.exp(min(surprise - entropy, 0))
        if free:
            shares[:] = [1] if share > 0.5 else [1, share, share]

    def batches() -> Iterator[Any]:
        pack = _packer(training, readers, scale, length)
        groups = Groups(training.theta, training.weights, objective.group, rng)
        while True:
            drawn = groups.mix(shares, per_run)
            for start in range(0, min(len(drawn) - per_run + 1, 16 * per_run), per_run):
                yield pack(drawn[start : start + per_run])

    rows_per_run = length * _BATCH
    held_runs = -(-len(held) // rows_per_run)
    held_groups = Groups(held.theta, held.weights, objective.group, held_rng)
    ladder = _HELD_OUT_SHARES if free else [None]
    drawn = held_groups.mix(ladder, held_runs * per_run)  # type: ignore[arg-type]
    pack_held = _packer(held, readers, scale, length)
    held_out = [pack_held(drawn[i * per_run : (i + 1) * per_run]) for i in range(held_runs)]
    columns = features.shape[1] if _all_tables(critic) else 0  # each is one more way to memorise the pairs
    # An encoder would otherwise memorise a few thousand pairs before the warm-up is over.
    encoder_rate = float(np.clip(len(training) / 4e6, 2e-4, 3e-3))
    several = (
        free and getattr(critic.head, "components", 1) > 1
    )  # peaks share out a density more surely than a ratio
    plan = Plan(
        rate=learning_rate or (1e-2 if _all_tables(critic) else encoder_rate),
        decay=min(0.03 + 60 * max(columns, 5) / len(training), 0.5) if l2 is None else 0.0,
        l2=l2 or 0.0,
        runs_per_round=int(np.clip(len(training) / rows_per_run / 3, held_runs, 8 * held_runs)),
        patience=int(np.clip(2 * len(training) / _BATCH, 256, 768)),
        large=not _all_tables(critic),
        warm_steps=int(np.clip(10 * len(training) / _BATCH, 128, 768)) if several else 128,
        repeats=held_runs * rows_per_run / len(held),
        max_steps=max_steps or max(12_000, 30 * len(training) // _BATCH),
    )
    critic, history, losses = train(critic, objective, batches(), held_out, plan, focus)
    width = critic.head.summarise(features[:1]).shape[1]
    return Network(Critic(critic.trunk, critic.head), readers, scale, width, history, losses)
