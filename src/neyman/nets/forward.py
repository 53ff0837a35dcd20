"""A network from θ to the distribution of a table's row. It runs on JAX arrays and on NumPy arrays.

In each component, column j has the residual uⱼ = (xⱼ - μⱼ) / σⱼ + Σᵢ Aⱼᵢ (xᵢ - μᵢ) / σᵢ, summed over earlier
columns i. A skew and a power for each tail then turn uⱼ into a standard normal zⱼ. All of these depend on θ.
A count or a censored value has the probability of its interval. Small axes come first, so that the long ones
are contiguous.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from neyman.data.measurements import Observed
from neyman.nets.layers import MLP, constant, logsumexp
from neyman.numerics import Array

_MOST_COUPLED = 12  # columns whose correlations may change with θ; those of more are constant
_WAVES = 24  # frequencies, shared out among the parameters
_FAR = 18.0  # nats, or 6σ, past which a column counts for ever less, so that no one value can veto a θ
_LOG_2PI = float(np.log(2 * np.pi))


class Shape(NamedTuple):
    """The distribution at each θ. The first five are (k, components, ...)."""

    mean: Any
    log_precision: Any  # -log σ
    skew: Any
    left: Any  # the power of each tail: 1 for a normal one, and less for a heavier one
    right: Any
    coupling: Any  # (couples, components, ...): A below its diagonal, if it depends on θ
    log_weight: Any  # (components, ...)
    states: Any  # for each column that has any, (1 + states, ...) log-probabilities


class Forward(eqx.Module):
    network: MLP
    regression: Any  # the least-squares mean, from which the network starts
    spread: Any
    frequencies: Any  # (d, waves)
    coupling: Any
    components: int = eqx.field(static=True)
    direct: tuple[bool, ...] = eqx.field(
        static=True
    )  # which inputs enter as they are; a periodic one does not
    turns: tuple[float, ...] = eqx.field(static=True)
    states: tuple[int, ...] = eqx.field(static=True)
    numeric: tuple[bool, ...] = eqx.field(static=True)
    coarse: bool = eqx.field(static=True)

    def __init__(
        self,
        inputs: Array,
        observed: Observed,
        columns: Any,
        periods: Array,
        hidden: tuple[int, ...],
        components: int,
        rng: np.random.Generator,
    ) -> None:
        """`inputs` are the scaled θ and then any conditions, and `periods` those of θ, or 0."""
        d, k = len(periods), len(observed.value)
        self.components, self.coarse, self.turns = components, columns.coarse, tuple(map(float, columns.turn))
        self.states, self.numeric = tuple(map(len, columns.states)), tuple(map(bool, columns.numeric))
        self.direct = tuple(map(bool, np.append(periods, np.zeros(inputs.shape[1] - d)) == 0))
        first = 2 * np.pi / np.where(periods > 0, periods, 2 * np.ptp(inputs[:, :d], axis=0))
        harmonics = 1 + np.arange(max(_WAVES // d, 1))
        # On a grid, a wave that the nodes do not resolve would be free to do anything between them.
        nodes = np.array([len(np.unique(values)) for values in inputs[:, :d].T])
        resolved = (3 * harmonics < nodes[:, None]) | ((periods > 0)[:, None] & (harmonics == 1))
        self.frequencies = (np.outer(first, harmonics) * resolved).astype(np.float32)

        design = np.column_stack([inputs * self.direct, np.ones(len(inputs))])
        value = (observed.value * (observed.state == 0)).T
        regression = np.linalg.lstsq(design, value * (columns.turn == 0))[0]
        self.regression = regression.astype(np.float32)
        self.spread = (value - design @ regression).std(axis=0).clip(1e-5).astype(np.float32)
        self.coupling = np.zeros((k * (k > _MOST_COUPLED),) * 2, np.float32)
        self.network = MLP((self._features(inputs[:1]).shape[1], *hidden, sum(self._sizes)), rng)
        if components > 1:
            self.network.layers[-1].bias[: k * components] = 0.5 * rng.normal(size=k * components)

    @property
    def _sizes(self) -> list[int]:
        """Of the parts of the network's output, in the order that `shape` takes them."""
        k, m = len(self.turns), self.components
        couplings = k * (k - 1) // 2 * (k <= _MOST_COUPLED)
        return [*[k * m] * 5, k * m * any(self.turns), couplings * m, m, *(n + 1 for n in self.states if n)]

    def _features(self, inputs: Any) -> Any:
        """Waves let a small network follow fine structure. The faster they are, the fainter."""
        xp, (d, waves) = inputs.__array_namespace__(), self.frequencies.shape
        phase = inputs[:, :d, None] * constant(self.frequencies)
        strength = (1 + np.arange(waves, dtype=np.float32)) ** -1.5
        parts = [(wave(phase) * strength).reshape(len(inputs), d * waves) for wave in (xp.sin, xp.cos)]
        return xp.concatenate([inputs * np.array(self.direct), *parts], axis=1)

    def shape(self, inputs: Any) -> Shape:
        """At (..., d + g) inputs."""
        rows = inputs.reshape(np.prod(inputs.shape[:-1], dtype=int), inputs.shape[-1])
        return self._shape_from(self.network.transposed(self._features(rows)), inputs)

    def shape_nearby(self, inputs: Array) -> Shape:
        """`shape`, at (n, m, d + g) inputs that lie a tiny step from each row's first. The layers then run
        once a row, and in single precision."""
        features = self._features(inputs[:, 0].astype(np.float32))
        steps = (inputs[:, 1:] - inputs[:, :1]).swapaxes(0, 1).astype(np.float32)
        sines, cosines = np.split(features[:, len(self.direct) :], 2, axis=1)
        d, waves = self.frequencies.shape
        turns = np.repeat(steps[..., :d], waves, axis=2) * self.frequencies.ravel()
        changes = np.concatenate([steps * np.array(self.direct), turns * cosines, -turns * sines], axis=2)
        outputs = self.network.linearised(features, changes)
        return self._shape_from(outputs.reshape(len(outputs), inputs[..., 0].size), inputs)

    def _shape_from(self, outputs: Any, inputs: Any) -> Shape:
        xp, lead, m = inputs.__array_namespace__(), inputs.shape[:-1], self.components
        inputs = inputs.reshape(np.prod(lead, dtype=int), inputs.shape[-1])
        outputs = xp.split(outputs, np.cumsum(self._sizes)[:-1])
        shift, sharpness, skew, left, right, across, coupling = (
            part.reshape(len(part) // m, m, *lead) for part in outputs[:7]
        )
        regression, spread = constant(self.regression), _along(constant(self.spread), shift)
        mean = ((inputs * np.array(self.direct)) @ regression[:-1] + regression[-1]).T
        mean = mean.reshape(len(mean), 1, *lead) + spread * shift
        if any(self.turns):  # the direction of a vector, which has no cut
            turns = _along(np.array(self.turns, np.float32), shift)
            mean = xp.where(turns > 0, xp.arctan2(shift, across + 0.1) * turns / (2 * np.pi), mean)
        logits = [outputs[7], *(4 * part for part in outputs[8:])]
        weight, *states = ((part - logsumexp(part)).reshape(len(part), *lead) for part in logits)
        left, right = (xp.exp(1.5 * xp.tanh(side / 3)) for side in (left, right))
        log_precision = 14 * xp.tanh(sharpness / 7) - xp.log(spread)
        return Shape(mean, log_precision, 0.9 * xp.tanh(skew / 2), left, right, coupling, weight, states)

    def complexity(self, shape: Shape) -> Any:
        """A penalty that switches off each wave, and each dependence on θ, that is no more than noise."""
        parts = jnp.concatenate([shape.log_precision, shape.skew, shape.left, shape.right, shape.coupling])
        waves = self.network.layers[0].weight[len(self.direct) :]
        changes, sizes = jnp.sqrt(parts.var(axis=-1) + 1e-5), jnp.sqrt((waves**2).sum(axis=1) + 1e-5)
        shapes = jnp.concatenate([shape.skew, shape.left - 1, shape.right - 1, shape.coupling]).mean(axis=-1)
        return (
            0.35 * jnp.log(changes + 0.05).sum()
            + 0.15 * jnp.log(jnp.sqrt(shapes**2 + 1e-5) + 0.05).sum()
            + 0.5 * jnp.log(sizes + 0.3).sum()
        )

    def residuals(self, shape: Shape, observed: Observed) -> tuple[Any, Any]:
        """u, and the precision 1 / σ."""
        xp, k = shape.mean.__array_namespace__(), len(self.turns)
        offset, precision = observed.value[:, None] - shape.mean, xp.exp(shape.log_precision)
        if any(self.turns):
            turns = _along(np.array(self.turns, np.float32), offset)
            offset = offset - turns * xp.round(offset / np.where(turns > 0, turns, np.inf))
        plain = offset * precision
        if any(self.states):
            plain = plain * (observed.state == 0)[:, None]
        if k > _MOST_COUPLED:
            return plain + _times(self.coupling * np.tri(k, k=-1, dtype=np.float32), plain), precision
        later, earlier = (np.eye(k, dtype=np.float32)[index] for index in np.tril_indices(k, -1))
        return plain + _times(later.T, shape.coupling * _times(earlier, plain)) if k > 1 else plain, precision

    def terms(self, shape: Shape, observed: Observed) -> tuple[Any, Any]:
        """The log-density of each component, with its weight; and z."""
        xp = shape.mean.__array_namespace__()
        u, precision = self.residuals(shape, observed)
        z, log_slope = normalised(u, shape)
        terms = log_slope + shape.log_precision - _tempered(z * z / 2) - _LOG_2PI / 2
        if self.coarse:
            ends = (
                u + (end - observed.value)[:, None] * precision for end in (observed.lower, observed.upper)
            )
            interval = _log_between(*(normalised(end, shape, slope=False)[0] for end in ends))
            terms = xp.where((observed.lower < observed.upper)[:, None], -_tempered(-interval), terms)
        if any(self.turns):  # the tails that pass the far side of the circle are cut off
            half = _along(np.array([turn / 2 or 1e4 for turn in self.turns], np.float32), u) * precision
            terms = terms - _log_between(*(normalised(end, shape, slope=False)[0] for end in (-half, half)))
        if any(self.states):
            counts = (observed.state == 0)[:, None] & _along(np.array(self.numeric), u)
            terms, z = terms * counts, z * counts
        return shape.log_weight + terms.sum(axis=0), z

    def log_density(self, shape: Shape, observed: Observed) -> Any:
        return logsumexp(self.terms(shape, observed)[0]) + self._of_states(shape, observed)

    def with_residuals(self, shape: Shape, observed: Observed) -> tuple[Array, Array]:
        """(n, m) log-densities, and quantities whose slopes J make JᵀJ about Fisher's information.

        The components count by their shares at the first of each row's m points.
        """
        terms, z = self.terms(shape, observed)
        density = logsumexp(terms)
        share = np.exp((terms - density)[..., :1] / 2)
        parts = [
            share * np.sign(z) * np.sqrt(2 * _tempered(z * z / 2)),
            share * shape.log_precision * _along(np.array(self.numeric), z),
        ]
        parts += [2 * np.exp(chances / 2) for chances in (shape.log_weight, *shape.states)]
        residuals = np.concatenate([part.reshape(np.prod(part.shape[:-2]), *density.shape) for part in parts])
        return density + self._of_states(shape, observed), residuals

    def _of_states(self, shape: Shape, observed: Observed) -> Any:
        result: Any = 0.0
        columns = [j for j, count in enumerate(self.states) if count]
        for j, chances in zip(columns, shape.states, strict=True):
            result = result + sum(chance * (observed.state[j] == i) for i, chance in enumerate(chances))
        return result


def _tempered(nats: Any) -> Any:
    xp = nats.__array_namespace__()
    return xp.minimum(nats, _FAR) + _FAR * xp.log(xp.maximum(nats, _FAR) / _FAR)


def _along(values: Any, like: Any) -> Any:
    """A value for each column, shaped to broadcast with `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _times(matrix: Any, array: Any) -> Any:
    """A product over the first axis. XLA is far slower to pick rows out one by one."""
    return (matrix @ array.reshape(len(array), np.prod(array.shape[1:]))).reshape(
        len(matrix), *array.shape[1:]
    )


def normalised(u: Any, shape: Shape, slope: bool = True) -> tuple[Any, Any]:
    """z, and log dz/du."""
    xp = u.__array_namespace__()
    root = xp.sqrt(1 + u * u)
    v = u + shape.skew * (root - 1)
    power, square = xp.where(v > 0, shape.right, shape.left), v * v / 4
    stretch = xp.minimum((power - 1) / 2 * xp.log(1 + square), 8.0)
    z = v * xp.exp(stretch)
    return z, slope and stretch + xp.log((1 + shape.skew * u / root) * (1 + power * square) / (1 + square))


def _log_between(lower: Any, upper: Any) -> Any:
    """log [Φ(upper) - Φ(lower)], with Φ(z) as the logistic function of z √(8/π + z²/4): right to 0.001."""
    xp = lower.__array_namespace__()
    a, b = (z * xp.sqrt(8 / np.pi + z * z / 4) for z in (lower.clip(-1e4, 1e4), upper.clip(-1e4, 1e4)))
    half = xp.tanh(xp.maximum(b - a, 1e-7) / 2)
    width = 2 * half / (1 + half)  # 1 - exp(a - b)
    return (
        xp.log(width / ((1 + xp.exp(-abs(a))) * (1 + xp.exp(-abs(b))))) - xp.maximum(a, 0) + xp.minimum(b, 0)
    )


def draw(
    network: Forward, shape: Shape, record: Callable[[Array], Array], rng: np.random.Generator
) -> Observed:
    """One row for each of n θ. `record` rounds and censors (k, n) scaled values, as the columns are."""
    k, _, n = shape.mean.shape
    chosen, rows = _choice(shape.log_weight, rng), np.arange(n)
    one = Shape._make([*(part[:, chosen, rows] for part in shape[:5]), *shape[5:]])
    earlier = np.tril_indices(k, -1)[1]
    state = np.zeros((k, n))
    for j, chances in zip(np.flatnonzero(network.states).tolist(), shape.states, strict=True):
        state[j] = _choice(chances, rng) if network.numeric[j] else 1 + _choice(chances[1:], rng)

    z = rng.normal(size=(k, n))
    power, log_z = np.where(z > 0, one.right, one.left), np.log(np.abs(z))
    log_v = log_z
    for _ in range(8):  # Newton's method; log z is close to linear in log v
        square = np.exp(2 * log_v) / 4
        log_v = log_v - (log_v + (power - 1) / 2 * np.log1p(square) - log_z) * (1 + square) / (
            1 + power * square
        )
    v = np.sign(z) * np.exp(log_v) + one.skew
    u = (v - one.skew * np.sqrt(v * v + 1 - one.skew**2)) / (1 - one.skew**2)

    value, precision = one.mean.copy(), np.exp(one.log_precision)
    for j in range(k):  # each column leans on the earlier ones as they were recorded
        value[j] += u[j] / precision[j]
        if j < k - 1:
            seen = record(value)[j] if network.coarse else value[j]
            lean = (
                network.coupling[j + 1 :, j, None]
                if k > _MOST_COUPLED
                else shape.coupling[earlier == j][:, chosen, rows]
            )
            u[j + 1 :] -= lean * (seen - one.mean[j]) * precision[j] * (state[j] == 0)
    return Observed(value, value, value, state)


def _choice(log_chances: Array, rng: np.random.Generator) -> Array:
    return (log_chances + rng.gumbel(size=log_chances.shape)).argmax(axis=0)
