"""Adam in the eigenbasis of each layer's gradients (SOAP: Vyas and others, arXiv:2409.11321).

A sharp likelihood needs a network that is right to a part in a thousand. Plain Adam is slow there, as the
directions that matter last are combinations of many weights.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

_LONGEST = 300  # a longer side of a matrix keeps its own axes
_MOMENTUM, _MEMORY = 0.9, 0.99


class State(NamedTuple):
    count: Any
    mean: Any
    square: Any  # in the rotated basis
    products: Any  # for each side of each matrix, the running mean of G Gᵀ or Gᵀ G
    bases: Any


def _sides(weights: list[Any]) -> list[tuple[int, int]]:
    """(leaf, axis) of all that is rotated."""
    matrices = [(i, w.shape) for i, w in enumerate(weights) if w.ndim == 2]
    return [(i, axis) for i, shape in matrices for axis in (0, 1) if 1 < shape[axis] <= _LONGEST]


def initial(weights: Any) -> State:
    leaves = jax.tree.leaves(weights)
    zeros = np.zeros(sum(w.size for w in leaves), np.float32)
    eyes = [np.eye(leaves[i].shape[axis], dtype=np.float32) for i, axis in _sides(leaves)]
    return State(np.float32(0), zeros, zeros, [0 * eye for eye in eyes], eyes)


def refreshed(state: State) -> State:
    """With the bases brought up to date. Once in a few dozen steps is enough."""
    products = [np.asarray(product) for product in state.products]
    return state._replace(bases=[np.linalg.eigh(np.nan_to_num(product))[1] for product in products])


def scale_by_soap(unravel: Callable[[Any], Any]) -> optax.GradientTransformation:
    """For weights that are one vector, which `unravel` turns back into layers."""

    def rotated(flat: Any, bases: list[Any]) -> Any:
        leaves = jax.tree.leaves(unravel(flat))
        for (i, axis), basis in zip(_sides(leaves), bases, strict=True):
            leaves[i] = leaves[i] @ basis if axis else basis.T @ leaves[i]
        return ravel_pytree(leaves)[0]

    def update(gradient: Any, state: State, _: Any = None) -> tuple[Any, State]:
        leaves, count = jax.tree.leaves(unravel(gradient)), state.count + 1
        new = [leaves[i].T @ leaves[i] if axis else leaves[i] @ leaves[i].T for i, axis in _sides(leaves)]
        products = optax.incremental_update(new, state.products, 1 - _MEMORY)
        mean = optax.incremental_update(gradient, state.mean, 1 - _MOMENTUM)
        square = optax.incremental_update(rotated(gradient, state.bases) ** 2, state.square, 1 - _MEMORY)
        step = rotated(mean, state.bases) / (jnp.sqrt(square / (1 - _MEMORY**count)) + 1e-8)
        back = rotated(step.clip(-1, 1), [basis.T for basis in state.bases])
        return back, State(count, mean, square, products, state.bases)

    return optax.GradientTransformation(initial, update)
