"""Dense layers that run on JAX arrays in training and on NumPy arrays afterwards.

They are initialised with NumPy, because drawing each weight in JAX would cost a compilation.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import equinox as eqx
import numpy as np
from jax.lax import stop_gradient


class Dense(eqx.Module):
    weight: Any
    bias: Any

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator, gain: float = 1.0) -> None:
        self.weight = rng.normal(0, gain / np.sqrt(max(inputs, 1)), (inputs, outputs)).astype(np.float32)
        self.bias = rng.normal(0, gain / 2, outputs).astype(np.float32)

    def __call__(self, inputs: Any) -> Any:
        rows = int(np.prod(inputs.shape[:-1]))  # one matrix product, whatever the leading axes
        outputs = inputs.reshape(rows, inputs.shape[-1]) @ self.weight + self.bias
        return outputs.reshape(*inputs.shape[:-1], len(self.bias))


class MLP(eqx.Module):
    layers: tuple[Dense, ...]
    relu: bool = eqx.field(static=True)

    def __init__(
        self, sizes: Sequence[int], rng: np.random.Generator, relu: bool = False, last_gain: float = 0.05
    ) -> None:
        gains = [1.0] * (len(sizes) - 2) + [last_gain]
        self.layers = tuple(Dense(a, b, rng, g) for (a, b), g in zip(pairwise(sizes), gains, strict=True))
        self.relu = relu

    def __call__(self, inputs: Any) -> Any:
        for layer in self.layers[:-1]:
            inputs = activate(layer(inputs), self.relu)
        return self.layers[-1](inputs)

    def transposed(self, inputs: Any) -> Any:
        """(outputs, n) for (n, k) inputs."""
        for layer in self.layers[:-1]:
            inputs = activate(layer(inputs), self.relu)
        return self.layers[-1].weight.T @ inputs.T + self.layers[-1].bias[:, None]

    def linearised(self, inputs: Any, changes: Any) -> Any:
        """(outputs, n, 1 + m) at (n, k) NumPy inputs, and to first order after each of (m, n, k) changes."""
        for layer in self.layers[:-1]:
            before = layer(inputs)
            gate = 0.5 + 0.5 * np.tanh(before / 2)
            inputs, changes = before * gate, changes @ layer.weight
            changes *= gate + inputs * (1 - gate)
        outputs = self.layers[-1](inputs).astype(float)[None]
        return np.concatenate([outputs, outputs + changes @ self.layers[-1].weight]).T.copy()


def activate(inputs: Any, relu: bool = False) -> Any:
    xp = inputs.__array_namespace__()
    if relu:
        return xp.maximum(inputs, 0)
    half = inputs / 2
    return half + half * xp.tanh(half)  # SiLU, in a form that cannot overflow


def constant(array: Any) -> Any:
    """`array`, held fixed in training."""
    if isinstance(array, np.ndarray):
        return array
    return stop_gradient(array)


def total(terms: Any) -> Any:
    """The sum over a short first axis, written out so that it fuses with the arithmetic around it."""
    return reduce(add, (terms[i] for i in range(len(terms))))


def logsumexp(values: Any, axis: int = 0) -> Any:
    xp = values.__array_namespace__()
    if values.shape[axis] == 1:
        return xp.squeeze(values, axis)
    top = xp.max(constant(values), axis=axis, keepdims=True)
    return xp.log(xp.sum(xp.exp(values - top), axis=axis)) + xp.squeeze(top, axis)
