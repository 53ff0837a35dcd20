"""A network for the densities of a channel's events: at several θ, and their slopes in every parameter.

Every such density is a sum over sets of events, each with its own weights. A softmax says which set an event
is likely to come from, and a regression gives the mean of its weights there. So no weight has to be positive.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from neyman.data import Table
from neyman.data.scaling import Features
from neyman.data.schema import Part
from neyman.data.space import Space
from neyman.experiments.processes import Events, Process
from neyman.nets.batches import BATCH
from neyman.nets.layers import MLP, logsumexp
from neyman.nets.training import Plan, train
from neyman.numerics import Array
from neyman.numerics.forks import uses_jax
from neyman.numerics.samples import at_most
from neyman.numerics.threads import over_rows

_MOST_EVENTS = 400_000  # of all the sets together
_MOST_PATTERNS = 12  # in the weights of one set
_FAINT = 0.01  # a pattern that changes the weights by less is left out
_STEP = 0.02  # of a parameter's range
_RUN = 32


class Labelled(NamedTuple):
    """The training events of one set."""

    values: Array
    size: Array  # (n,) a positive weight
    totals: Array  # (n, R) the weights at each reference θ
    patterns: Array  # (n, m) what the network predicts for this set
    loadings: Array  # (1 + m, columns): each column's weight over `size`, from 1 and the patterns
    spare: float  # the events that fill the bins, for each of these
    steady: bool = True  # whether its process is there at every θ, as a background is


@dataclass(frozen=True, eq=False)
class Densities:
    features: Features
    network: MLP
    owners: Array  # the set that each pattern belongs to

    def __call__(self, values: Array) -> Array:
        """(n, sets + patterns), of which every density over that of the training events is a linear
        function."""

        def of(rows: Array) -> Array:
            outputs = self.network.transposed(self.features(Table(values[rows])))
            logits, patterns = np.split(outputs, [len(outputs) - len(self.owners)])
            chances = np.exp(logits - logsumexp(logits))
            return np.vstack([chances, chances[self.owners] * patterns]).T

        return over_rows(of, len(values), 32)


def labelled(
    processes: list[Process], space: Space, references: Array, systematics: list[str]
) -> list[Labelled]:
    """The columns are the density at each of R references; its slope there in each of d parameters; and then
    its slope in each systematic."""
    budget = max(_MOST_EVENTS // sum(len(p.parts) + 2 * len(p.shapes) for p in processes), 2_000)
    return [each for process in processes for each in _sets(process, space, references, systematics, budget)]


def _sets(
    process: Process, space: Space, references: Array, systematics: list[str], budget: int
) -> Iterator[Labelled]:
    (R, d), unit = references.shape, np.eye(len(space))
    steps = _STEP * np.minimum(space.width, np.where(space.lower > 0, 10 * references, np.inf))
    if process.nodes:  # the noise of single templates would swamp a short step
        steps[:, process.nodes[0]] = np.diff(process.nodes[1]).mean()
    tables: dict[
        int, tuple[Events, Array, Array]
    ] = {}  # by the events, which variations of the weights share

    def columns_of(events: Events) -> tuple[Array, Array]:
        if (key := id(events.values)) not in tables:
            rows = np.flatnonzero(events.trains)
            rows = rows[at_most(budget, len(rows))]
            tables[key] = events, rows, np.zeros((len(rows), R + R * d + len(systematics)))
        return tables[key][1:]

    def weights(events: Events, theta: Array) -> Array:
        rows = columns_of(events)[0]
        return events.weights(theta)[rows] * (
            events.scale(theta) * process.scale(space, theta) * len(events.values) / max(len(rows), 1)
        )

    def typical(events: Events) -> Array:
        return np.mean([weights(events, theta) for theta in references[at_most(3, R)]], axis=0)

    for part in process.parts:
        table = columns_of(part)[1]
        for r, theta in enumerate(references):
            table[:, r] = weights(part, theta)
            for j in range(d):
                low, high = (
                    (theta + side * steps[r] * unit[j]).clip(space.lower, space.upper) for side in (-1, 1)
                )
                table[:, R + r * d + j] = (weights(part, high) - weights(part, low)) / (high - low)[j]
        for name, (up, down) in process.rates.items():
            table[:, R + R * d + systematics.index(name)] = table[:, :R].mean(axis=1) * (up - down) / 2
    for name, ends in process.shapes.items():
        for sign, events in zip((0.5, -0.5), ends, strict=True):
            columns_of(events)[1][:, R + R * d + systematics.index(name)] += sign * typical(events)
    yields = np.abs(sum(table[:, :R].sum(axis=0) for _, _, table in tables.values()))
    for events, rows, table in tables.values():
        if table.any():
            one = _compressed(events.values[rows], table, R, (~events.trains).sum() / len(rows))
            yield one._replace(steady=bool(np.min(yields) > np.max(yields) / 10))


def _compressed(values: Array, table: Array, R: int, spare: float) -> Labelled:
    norms = np.abs(table).sum(axis=0)
    relative = table / np.where(norms > 0, norms, 1)
    size = np.abs(relative[:, :R] if norms[:R].any() else relative).sum(axis=1)
    size = size / size.sum() + 0.01 / len(size)
    size /= size.sum()
    ratios = relative / size[:, None]
    mean = size @ ratios
    strengths, axes = np.linalg.eigh(((ratios - mean).T * size) @ (ratios - mean))
    kept = np.flatnonzero(strengths > _FAINT**2)[-_MOST_PATTERNS:]
    patterns, loadings = (
        (ratios - mean) @ axes[:, kept] / np.sqrt(strengths[kept]),
        (axes[:, kept] * np.sqrt(strengths[kept])).T,
    )
    return Labelled(
        values, size, table[:, :R], patterns.astype(np.float32), np.vstack([mean, loadings]) * norms, spare
    )


@uses_jax
def learn_densities(sets: list[Labelled], rng: np.random.Generator) -> tuple[Densities, Array, Array]:
    """The network; the (outputs, columns) matrix that turns its outputs into densities; and each event's
    share of the training events' distribution."""
    nominal = np.array([each.totals.any() for each in sets])
    shares = np.where(nominal, 1, min(1, nominal.sum() / max((~nominal).sum(), 1)))
    shares = shares / shares.sum()
    values = np.vstack([each.values for each in sets])
    sample = Table(values[at_most(20_000, len(values))])
    features = Features.of(sample, Part.of(sample), {})
    owners = np.repeat(np.arange(len(sets)), [each.patterns.shape[1] for each in sets])
    label = np.repeat(np.arange(len(sets)), [len(each.size) for each in sets])
    targets = np.zeros((len(values), len(owners)), np.float32)
    for j, each in enumerate(sets):
        targets[np.ix_(label == j, owners == j)] = each.patterns
    chance = np.concatenate([share * each.size for share, each in zip(shares, sets, strict=True)])
    inputs, held = features(Table(values)), rng.random(len(values)) < 0.15

    def runs(rows: Array) -> Iterator[Any]:
        below = np.cumsum(chance[rows]) / chance[rows].sum()
        while True:
            picked = rows[np.searchsorted(below[:-1], rng.random((_RUN, BATCH)))]
            which = label[picked][..., None]
            masks = (which == np.arange(len(sets))), (which == owners)
            yield inputs[picked], *(mask.astype(np.float32) for mask in masks), targets[picked]

    held_runs, n = runs(np.flatnonzero(held)), int((~held).sum())
    plan = Plan(
        rate=1e-2,
        decay=min(0.01 + 300 / n, 0.5),
        l2=0.0,
        runs_per_round=int(np.clip(n // 20_000, 2, 8)),
        patience=512,
        max_steps=6_000,
        warm_steps=1,
        repeats=3 * _RUN * BATCH / held.sum(),
    )
    network = MLP((inputs.shape[1], 64, 64, len(sets) + len(owners)), rng)
    network = train(
        network, _loss, runs(np.flatnonzero(~held)), [next(held_runs) for _ in range(3)], plan, lambda _: None
    )[0]
    loadings = [each.loadings / share for share, each in zip(shares, sets, strict=True)]
    matrix = np.vstack([*(each[:1] for each in loadings), *(each[1:] for each in loadings)])
    return Densities(features, network, owners), matrix, chance


def _loss(network: MLP, batch: Any, warm: Any, fade: Any) -> tuple[Any, Any]:
    inputs, chosen, own, targets = batch
    logits, patterns = jnp.split(network(inputs), [chosen.shape[1]], axis=1)
    misses = (own * (patterns - targets) ** 2).sum(axis=1) / jnp.sqrt(own.sum(axis=1) + 1) / 2
    loss = jnp.mean(misses - (chosen * jax.nn.log_softmax(logits)).sum(axis=1))
    return loss, loss
