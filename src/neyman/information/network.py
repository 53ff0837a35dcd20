"""A critic that learns: both sides are embedded, starting from the canonical axes of the Gaussian copula.

T(θ, x) = b(θ) + log Σₖ exp(hₖ(x) - ((1 + qₖ)^pₖ - 1) / pₖ),   qₖ = ½ |(u(θ) - μₖ(x)) / σₖ(x)|²

The power p(x) runs from heavy tails, through the Gaussian at 1, to hard edges. q is a product of a vector
from θ and one from x, so that a whole table costs one matrix product.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from neyman.data.schema import Schema
from neyman.information.contrast import Scores
from neyman.information.copula import Canonical
from neyman.information.ranked import Sample
from neyman.nets.batches import BATCH
from neyman.nets.encoders import Reader, Trunk, build_encoders
from neyman.nets.groups import Groups
from neyman.nets.layers import MLP, Dense, constant, logsumexp
from neyman.nets.training import Plan, compiled, full_precision, train
from neyman.numerics import Array
from neyman.numerics.samples import between_groups

_GROUP = 32
_WIDTH, _AXES, _COMPONENTS = 48, 8, 2
_WAVES = (1, 2, 4, 8)


class Embedding(eqx.Module):
    """The critic. Its number of axes and its widths set its shapes, which all folds share."""

    trunk: Trunk | None
    of_theta: MLP
    of_x: MLP
    linear_theta: Dense
    linear_x: Dense
    start_theta: Array
    start_x: Array
    width: Array

    def __init__(self, start: Canonical, axes: int, trunk: Trunk | None, rng: np.random.Generator) -> None:
        d, k = len(start.of_theta), len(start.of_x)
        correlation = _padded(start.correlation[None], 1, axes)[0]
        self.trunk = trunk
        self.start_theta = _padded(start.of_theta[:, : max(len(start.correlation), d * (d <= axes))], d, axes)
        self.start_x = _padded(start.of_x, k, axes) * correlation
        self.width = np.sqrt((1 - correlation**2).clip(1e-4))
        d, k = (_expand(np.ones((1, i))).shape[1] for i in (d, k))
        self.of_theta = MLP((d, _WIDTH, _WIDTH, axes + 1), rng, last_gain=0.5)
        self.of_x = MLP((k, _WIDTH, _WIDTH, _COMPONENTS * (2 * axes + 2)), rng, last_gain=0.2)
        self.linear_theta, self.linear_x = Dense(d, axes, rng, gain=0.0), Dense(k, axes, rng, gain=0.0)

    def embed_theta(self, theta: Any) -> Any:
        """(n, 2 axes + 2): u, u², 1, and the term in θ alone."""
        xp, inputs = theta.__array_namespace__(), _expand(theta)
        outputs = self.of_theta(inputs)
        shift = outputs[:, 1:] + self.linear_theta(inputs)
        u = theta @ constant(self.start_theta) + constant(self.width) * shift
        alone = outputs[:, :1] + xp.sum(u * u, axis=1, keepdims=True) / 2
        return xp.concatenate([u, u * u, xp.ones_like(alone), alone], axis=1)

    def embed_x(self, x: Any) -> Any:
        """(components, n, 2 axes + 3): the coefficients of u, u² and 1 in the distance, then p and h."""
        xp, inputs, width = x.__array_namespace__(), _expand(x), constant(self.width)
        outputs = xp.moveaxis(self.of_x(inputs).reshape(len(x), _COMPONENTS, -1), 1, 0)
        height, power, shift, sharpness = xp.split(outputs, [1, 2, 2 + len(width)], axis=2)
        centre = x @ constant(self.start_x) + width * (shift + self.linear_x(inputs))
        precision = xp.exp(8 * xp.tanh(sharpness / 8)) / width**2
        square = xp.sum(precision * centre**2, axis=2, keepdims=True) / 2
        power = xp.exp(2 * xp.tanh(power / 2))
        return xp.concatenate([-precision * centre, precision / 2, square, power, height], axis=2)

    def features(self, x: Any, packed: Any) -> Any:
        return x if self.trunk is None else jnp.concatenate([x, self.trunk(packed)], axis=1)


def _expand(scores: Any) -> Any:
    """Add what small networks are slow to find: fine structure in few columns, and the size of many."""
    xp, d = scores.__array_namespace__(), scores.shape[1]
    parts = [scores]
    if d <= 8:
        rank = xp.tanh(0.83 * scores)  # nearly uniform
        parts += [rank, *(f(np.pi * k * rank) / 2 for k in _WAVES[: 8 // d] for f in (xp.sin, xp.cos))]
    if d > 2:
        parts += [xp.log(xp.mean(scores * scores, axis=1, keepdims=True) + 0.1) * (d / 2) ** 0.5]
    return xp.concatenate(parts, axis=1)


def _padded(matrix: Array, rows: int, columns: int) -> Array:
    matrix = matrix[:, :columns].astype(np.float32)
    return np.pad(matrix, ((0, rows - len(matrix)), (0, columns - matrix.shape[1])))


def _table(of_theta: Any, of_x: Any) -> Any:
    xp, of_theta = of_x.__array_namespace__(), of_theta.swapaxes(-1, -2)
    distance = xp.maximum(of_x[..., :-2] @ of_theta[..., :-1, :], 0)
    power, height = of_x[..., -2:-1], of_x[..., -1:]
    fall = (xp.exp(xp.minimum(power * xp.log(1 + distance), 20.0)) - 1) / power
    return logsumexp(height - fall, axis=0) + of_theta[..., -1:, :]


def _objective(critic: Embedding, batch: Any, warm: Any, fade: Any) -> tuple[Any, Any]:
    """Minus the contrastive bound within groups, with a penalty that switches off idle columns."""
    theta, x, packed, lasso = batch
    of_theta, of_x = critic.embed_theta(theta), critic.embed_x(critic.features(x, packed))
    groups = BATCH // _GROUP, _GROUP, -1
    table = _table(of_theta.reshape(groups), of_x.reshape(_COMPONENTS, *groups))
    own = jnp.sum(table * np.eye(_GROUP, dtype=np.float32), axis=2)
    loss = jnp.mean(logsumexp(table, axis=2) - own) - np.log(_GROUP)
    penalty: Any = 0.0
    for network, linear in ((critic.of_theta, critic.linear_theta), (critic.of_x, critic.linear_x)):
        squares = jnp.sum(network.layers[0].weight ** 2, axis=1) + jnp.sum(linear.weight**2, axis=1)
        penalty += jnp.sum(jnp.log(jnp.sqrt(squares + 1e-6) + 0.3))
    return loss + lasso * penalty, loss


def axes_for(sample: Sample) -> int:
    """Room for every correlated axis, and for more that only a network can find."""
    found = (Canonical.fit(sample.theta, sample.x, sample.weights).correlation > 0.1).sum()
    return _AXES * (1 + (int(found) + 3) // _AXES)


def network(training: Sample, held: Sample, axes: int, sparse: bool, rng: np.random.Generator) -> Scores:
    cut = int(np.clip(len(training) / 8, min(200, len(training) / 4), 8_192))
    cut = int(between_groups(np.array([cut]), training.groups)[0]) or cut
    watched, training = training[:cut], training[cut:]
    readers: dict[str, Reader] = {}
    first, trunk, length = training, None, 32
    if training.sets is not None:
        first, sets = training[:10_000], training.sets[:10_000]
        readers, trunk, known = build_encoders(sets.load(), Schema.of(sets), None, None, rng)
        first, length = replace(first, x=np.hstack([first.x, known])), 8
    start = Canonical.fit(first.theta, first.x, first.weights, sparse)
    critic = Embedding(start, axes, trunk, rng)
    per_run = length * BATCH // _GROUP

    def pack(part: Sample, steps: int) -> tuple[Array, Array, Any]:
        theta, x = (side.astype(np.float32).reshape(steps, BATCH, -1) for side in (part.theta, part.x))
        blocks = {} if part.sets is None else part.sets.load()
        return theta, x, {key: reader.pack(blocks[key], steps) for key, reader in readers.items()}

    def runs(part: Sample, shares: list[Any], lasso: float) -> Iterator[Any]:
        leading = part.theta @ start.of_theta[:, : np.clip(len(start.correlation), 1, 4)]
        groups = Groups(leading if leading.size else part.theta[:, :4], part.weights, _GROUP, rng)
        while True:
            drawn = groups.mix(shares, per_run)
            for at in range(0, len(drawn) - per_run + 1, per_run):
                rows = drawn[at : at + per_run].ravel()
                yield *pack(part[rows], length), np.full(length, lasso, np.float32)

    shares: list[Any] = [1]

    def focus(loss: float) -> None:
        """Contrast with nearer θ once the critic tells most of a group apart."""
        shares[:] = [1] if loss > -1.5 else [1, 1 / 8, 1 / 64]

    watching = runs(watched, [1, 1, 1 / 8], 0.0)
    held_out = [next(watching) for _ in range(-(-cut // (length * BATCH)))]
    plan = Plan(
        rate=1e-2,
        decay=0.1,
        l2=0.0,
        runs_per_round=max(96 // length, 3 * len(held_out)),
        patience=max(192, 2 * len(training) // BATCH),
        max_steps=max(3_000, 20 * len(training) // BATCH),
    )
    batches = runs(training, shares, 0.2 / np.sqrt(len(training)))
    critic, _, _ = train(critic, _objective, batches, held_out, plan, focus)

    features = held.x
    if trunk is not None:
        steps = -(-len(held) // BATCH)
        run = compiled(lambda batches: jax.lax.map(lambda batch: critic.features(*batch), batches))
        with full_precision():
            features = np.concatenate(run(pack(held[np.arange(steps * BATCH) % len(held)], steps)[1:]))
    of_theta, of_x = critic.embed_theta(held.theta), critic.embed_x(features.astype(float))
    return lambda rows: _table(of_theta[rows], of_x[:, rows])
