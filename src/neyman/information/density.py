"""Past what contrast can resolve: log q(θ|x) - log p(θ), with a normalised q and an estimate of p.

For one parameter p is exactly normal. For more, nearest neighbours measure how far it is from normal.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from neyman.data import Table
from neyman.data.input_check import as_pairs
from neyman.information.contrast import Terms
from neyman.information.copula import Canonical
from neyman.information.ranked import Sample, is_continuous
from neyman.models.mixture import MixturePosterior
from neyman.numerics import Array

LogRatio = Callable[[Sample, Sample], Array]  # log q(θ|x) over the normal density of θ, on held-out rows

_REFERENCE = 8_192
_NEAR, _FAR = 4, 32


def density_terms(critic: str, log_ratio: LogRatio, seed: int, sample: Sample) -> Iterator[Terms]:
    """Terms fold by fold; none if θ has no density that these rows can show."""
    if not is_continuous(sample.theta).all():
        return
    rng = np.random.default_rng(seed)
    # Ranks lie on a lattice, on which a density could grow without limit. Noise can only lose information.
    theta = sample.theta + rng.normal(size=sample.theta.shape) * 3 / len(sample)
    sample = replace(sample, theta=_whitened(theta, sample.weights))
    if (excess := _log_over_normal(sample.theta, sample.weights, rng)) is None:
        return
    for training, held in sample.folds():
        values, excess = log_ratio(training, held) - excess[: len(held)], excess[len(held) :]
        yield Terms(values, np.zeros(len(held)), held.weights, held.groups, critic)


def gaussian_ratio(training: Sample, held: Sample) -> Array:
    axes = Canonical.fit(training.theta, training.x, training.weights)
    theta, predicted = axes.residuals(held.theta, held.x)
    return (theta**2 * axes.noise - (theta - predicted) ** 2 - np.log(axes.noise)).sum(axis=1) / 2


def mixture_ratio(training: Sample, held: Sample, seed: int) -> Array:
    def parts(sample: Sample) -> dict[str, Any]:
        sets = {} if sample.sets is None else sample.sets.load()
        scores = {"scores": Table(sample.x)} if sample.x.size else {}
        return {f"set {key}": block for key, block in sets.items()} | scores

    model = MixturePosterior(components=2, max_steps=3_000, seed=seed)
    model.fit_pairs(
        as_pairs(training.theta, parts(training), weights=training.weights, groups=training.groups)
    )
    log_normal = -(held.theta**2 + np.log(2 * np.pi)).sum(axis=1) / 2
    return model.log_posterior(held.theta, model.summarise(parts(held))) - log_normal


def _whitened(values: Array, weights: Array) -> Array:
    values = values - np.average(values, axis=0, weights=weights)
    return values @ np.linalg.inv(np.linalg.cholesky((values.T * weights) @ values / weights.sum())).T


def _log_over_normal(theta: Array, weights: Array, rng: np.random.Generator) -> Array | None:
    """log p(θ) less its normal value, or None if it depends on the scale, as on a curve or a thin sheet."""
    n, d = theta.shape
    if d == 1:
        return np.zeros(n)
    size = min(n, _REFERENCE)
    normal = _whitened(rng.normal(size=(size, d)), np.ones(size))
    usual, _ = NearestNeighbors(n_neighbors=_FAR).fit(normal).kneighbors(theta)
    index = NearestNeighbors(n_neighbors=_FAR).fit(theta[:size])
    found = [index.kneighbors(), *([index.kneighbors(theta[size:])] if n > size else [])]
    distances, neighbours = map(np.concatenate, zip(*found, strict=True))
    near, far = (d * np.log(usual / distances))[:, [_NEAR - 1, _FAR - 1]].T
    if abs(np.average(near - far, weights=weights)) > 0.25:
        return None
    return near + np.log(weights[neighbours].mean(axis=1) / weights[:size].mean())
