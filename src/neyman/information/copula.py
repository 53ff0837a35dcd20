"""Critics in closed form: Gaussian and Student-t copulas, through shrunk canonical correlations."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln, ndtr, stdtrit

from neyman.information.contrast import Scores
from neyman.information.ranked import Sample
from neyman.numerics import Array
from neyman.numerics.samples import effective_size

_MOST_COLUMNS = 512
_FREEDOMS = (24.0, 12, 8, 5.5, 4, 3, 2, 1.4, 1, 0.7)
_GRID = np.linspace(-6, 6, 601)


@dataclass(frozen=True, eq=False)
class Canonical:
    """Linear maps that whiten θ and x, and the correlations of their leading axes on new rows."""

    of_theta: Array
    of_x: Array
    correlation: Array

    @classmethod
    def fit(cls, theta: Array, x: Array, weights: Array, sparse: bool = False) -> Canonical:
        """With `sparse`, from only the columns that are clearly correlated with the other side."""
        n, root = effective_size(weights), np.sqrt(weights / weights.sum())[:, None]
        theta, x = theta * root, x * root
        cross = theta.T @ x
        clear = (np.sqrt(2 * np.log(cross.size + 1)) + 1) / np.sqrt(n) if sparse else -1
        left = _whiten(theta, np.abs(cross).max(axis=1, initial=0) - clear, n)
        right = _whiten(x, np.abs(cross).max(axis=0, initial=0) - clear, n)
        u, seen, vt = np.linalg.svd(left.T @ cross @ right)
        return cls(left @ u, right @ vt.T, _on_new_rows(seen, (len(u) - 1) / n, (len(vt) - 1) / n))

    @property
    def noise(self) -> Array:
        """The variance that x leaves along each correlated axis of θ."""
        return (1 - self.correlation**2).clip(1e-10)

    def residuals(self, theta: Array, x: Array) -> tuple[Array, Array]:
        """θ and its prediction from x, along the correlated axes, in units of the noise."""
        k, width = len(self.correlation), np.sqrt(self.noise)
        return theta @ self.of_theta[:, :k] / width, x @ self.of_x[:, :k] * self.correlation / width


def _whiten(rooted: Array, relevance: Array, n: float) -> Array:
    """A map to uncorrelated axes, from as many of the relevant columns as n rows can support."""
    kept = np.argsort(-relevance)[: min((relevance > 0).sum(), int(n / 5), _MOST_COLUMNS)]
    spread, axes = np.linalg.eigh(rooted[:, kept].T @ rooted[:, kept])
    real = spread > 1e-9
    whiten = np.zeros((len(relevance), real.sum()))
    whiten[kept] = axes[:, real] / np.sqrt(spread[real])
    return whiten


def _on_new_rows(seen: Array, a: float, b: float) -> Array:
    """Sample correlations, less what the freedom of `a` and `b` columns a row adds to them.

    A true squared correlation t is seen as (t(1 - a) + a)(t(1 - b) + b)/t, along axes that are somewhat
    off. Those that chance alone could give are dropped.
    """
    if not len(seen):
        return seen
    excess, product = seen.clip(max=1) ** 2 - a * (1 - b) - b * (1 - a), (1 - a) * (1 - b)
    excess = excess[excess > 2 * np.sqrt(a * b * product)]
    t = ((excess + np.sqrt(excess**2 - 4 * a * b * product)) / (2 * product)).clip(max=1)
    found = 1 - a * b * (1 - t) ** 2 / (product * t**2)
    return found.clip(0) * np.sqrt(t / ((1 + a / (1 - a) * (1 / t - 1)) * (1 + b / (1 - b) * (1 / t - 1))))


def gaussian(training: Sample, held: Sample, sparse: bool = False) -> Scores:
    axes = Canonical.fit(training.theta, training.x, training.weights, sparse)
    theta, predicted = axes.residuals(held.theta, held.x)
    offset = theta**2 @ (axes.noise - 1) / 2
    return lambda rows: predicted[rows] @ theta[rows].T + offset[rows]


def student(training: Sample, held: Sample, freedom: float) -> Scores:
    """θ and x share a random scale, so that they inform on each other even when uncorrelated."""
    theta, x = _as_student(training.theta, freedom), _as_student(training.x, freedom)
    shrink = np.sqrt(_robust_fit(np.hstack([theta, x]), training.weights, freedom)[0])[:, None]
    axes = Canonical.fit(theta * shrink, x * shrink, training.weights)

    theta, x = _as_student(held.theta, freedom), _as_student(held.x, freedom)
    own, other = (((side @ to) ** 2).sum(axis=1) for side, to in ((theta, axes.of_theta), (x, axes.of_x)))
    theta, predicted = axes.residuals(theta, x)
    of_theta, of_x = own + theta**2 @ (1 - axes.noise), freedom + other + (predicted**2).sum(axis=1)
    power = (freedom + axes.of_theta.shape[1]) / 2

    def scores(rows: Array) -> Array:
        joint = of_x[rows, None] + of_theta[rows] - 2 * predicted[rows] @ theta[rows].T
        joint = np.log(joint.clip(freedom, out=joint), out=joint)
        return power * np.log(freedom + own[rows]) - (power + axes.of_x.shape[1] / 2) * joint

    return scores


def best_freedom(sample: Sample) -> float | None:
    """The degrees of freedom of the likeliest Student-t copula, or None if its tails are nearly normal."""
    sample = sample[:4_000]
    scores = np.hstack([sample.theta, sample.x])
    if not sample.x.size or scores.shape[1] > min(len(sample) / 10, _MOST_COLUMNS / 2):
        return None
    best, highest = _FREEDOMS[0], -np.inf
    for freedom in _FREEDOMS:
        values = _as_student(scores, freedom)
        marginals = _log_student(values**2, 1, freedom).sum(axis=1)
        likelihood = sample.weights @ (_robust_fit(values, sample.weights, freedom)[1] - marginals)
        if likelihood < highest:
            break
        best, highest = freedom, likelihood
    return None if best == _FREEDOMS[0] else best


def _as_student(scores: Array, freedom: float) -> Array:
    return np.sinh(np.interp(scores, _GRID, np.arcsinh(stdtrit(freedom, ndtr(_GRID)))))


def _robust_fit(values: Array, weights: Array, freedom: float) -> tuple[Array, Array]:
    """Each row's weight in the scatter matrix of a Student-t, and its log-density."""
    d, weights = values.shape[1], weights / weights.sum()
    distance = (values**2).sum(axis=1)
    for _ in range(6):
        trust = (freedom + d) / (freedom + distance)
        trust /= weights @ trust
        root = np.linalg.cholesky((values.T * (weights * trust)) @ values + 1e-9 * np.eye(d))
        distance = ((values @ np.linalg.inv(root).T) ** 2).sum(axis=1)
    return trust, _log_student(distance, d, freedom) - np.log(root.diagonal()).sum()


def _log_student(distance: Array, d: int, freedom: float) -> Array:
    constant = gammaln((freedom + d) / 2) - gammaln(freedom / 2) - d / 2 * np.log(freedom * np.pi)
    return constant - (freedom + d) / 2 * np.log1p(distance / freedom)
