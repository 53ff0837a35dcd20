"""Where to spend further simulations."""

from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.smoothing import Basis, Smoother


def on_bounds(space: Space, n: int, rng: np.random.Generator) -> Array:
    """Points on the faces of the space, a share of them on its edges and corners."""
    unit = rng.uniform(-0.1, 1.1, (n, len(space))).clip(0, 1)
    unit[np.arange(n), rng.integers(len(space), size=n)] = rng.integers(2, size=n)
    return space.lower * (1 - unit) + space.upper * unit


def adaptive_draws(belt: Belt, space: Space, n: int, observed: Any, rng: np.random.Generator) -> Array:
    """Draws in proportion to the variance of the fitted null, times how much it matters to `observed`."""
    assert belt.pairs is not None
    pairs, count = belt.pairs, max(20_000, 4 * n)
    candidates = np.vstack([pairs.space.sample(count, rng), on_bounds(pairs.space, count // 10, rng)])
    basis = Basis.around(candidates[:count], pairs.space.bounds.values())
    gram = Smoother(basis, pairs.theta).gram(np.ones(len(pairs.theta)))
    root = np.linalg.cholesky(np.linalg.inv(gram + 100 * np.eye(len(gram))))  # wiggles of 0.1σ are plausible
    need = (basis.predict(candidates, root) ** 2).sum(axis=1)
    if observed is not None:
        chunk = next(belt.summarised(observed))
        scores = belt.null.scores(chunk.summary, chunk.conditions)  # type: ignore[attr-defined]
        z = scores(np.arange(min(len(chunk.summary), 16)), candidates[None, :, : pairs.interest])
        need *= np.exp(-((z - 1.3) ** 2) / 2).max(axis=0, initial=0) + 1e-4  # the usual levels' end points
    chosen = candidates[rng.choice(len(candidates), n, p=need / need.sum())]
    return chosen[:, pairs.space.index(space.names)]
