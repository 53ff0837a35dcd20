"""Losses on a table of scores: ``table[j, ..., i]`` is T(xᵢ, θⱼ) within a group, and `own` is T(xᵢ, θᵢ).

Each is minus a lower bound on the mutual information, except `logistic`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from neyman.nets.layers import logsumexp


def donsker_varadhan(own: Any, table: Any) -> Any:
    """E[T] - log E[exp T], with the best A(x) put in: the one that normalises each x's scores."""
    losses = logsumexp(table, axis=0) - own - np.log(len(table))
    return jnp.mean(tempered(losses, 6.0))


def nwj(own: Any, table: Any) -> Any:
    """The f-divergence form, E[T] - E[exp T] + 1."""
    return _mean_of_others(jnp.exp(table)) - 1 - jnp.mean(own)


def regularised_nwj(own: Any, table: Any) -> Any:
    """The f-divergence form, with a penalty that holds E[exp T] near 1."""
    return nwj(own, table) + 0.1 * jnp.log(_mean_of_others(jnp.exp(table))) ** 2


def logistic(own: Any, table: Any) -> Any:
    """Cross-entropy of telling true pairs from shuffled ones. T is the log-odds."""
    return jnp.mean(jax.nn.softplus(-own)) + _mean_of_others(jax.nn.softplus(table))


def tempered(losses: Any, limit: float) -> Any:
    """Losses that grow only logarithmically past `limit`, so that one outlier cannot outweigh the rest."""
    return jnp.minimum(losses, limit) + 3 * jnp.log1p(jnp.maximum(losses - limit, 0) / 3)


def _mean_of_others(table: Any) -> Any:
    size = len(table)
    return jnp.mean(table * (1 - np.eye(size, dtype=np.float32))[:, None]) * size / (size - 1)


LOSSES = {"dv": donsker_varadhan, "nwj": nwj, "nwj-regularised": regularised_nwj, "logistic": logistic}
