"""Heads turn the features of x into a short summary, and score any θ against that summary.

The summary is computed once for each x, so that scoring many θ costs no further pass of the encoder.
θ is scaled, (..., d), and summaries are (..., k), with leading axes that broadcast.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from neyman.nets.layers import MLP, Dense, activate, constant, logsumexp, total
from neyman.numerics import Array

_SHAPE_PENALTY = 0.003
_LOG_2PI = float(np.log(2 * np.pi))


class Peaks(NamedTuple):
    """Gaussian components. Small axes come first, so that the long ones are contiguous."""

    height: Any  # (components, ...): the log of the value at the centre
    centre: Any  # (d, components, ...): B(x)
    root: Any  # (d, d, components, ...): L(x), with C(x, B) = -L Lᵀ

    def whiten(self, theta: Any) -> Any:
        """Lᵀ(θ - B), of shape (d, components, ...)."""
        return total([self.root[j] * (theta[..., j] - self.centre[j]) for j in range(len(self.centre))])


class Head(eqx.Module):
    def summarise(self, features: Any) -> Any:
        raise NotImplementedError

    def score(self, theta: Any, summary: Any) -> Any:
        raise NotImplementedError

    def density_loss(self, theta: Any, summary: Any) -> Any:
        """Minus the log-density of θ under the head's Gaussians, where it has them."""
        return 0 * summary[..., 0]

    def penalty(self, summary: Any) -> Any:
        return 0.0


class GaussianHead(Head):
    """A sum of Gaussians in θ, each exp(height + ½ (θ - B)ᵀ C (θ - B)).

    With `shaped`, C depends on θ: each whitened residual u becomes v = u exp(m(u)) + bend(u), and the
    exponent is -½|v|². m and the bend vanish at u = 0 with v'(0) = 1, so B stays the maximum and L Lᵀ the
    curvature, while the flanks can be skewed, heavy, steep or curved.
    """

    network: MLP
    shortcut: Dense
    regression: Any
    residual: Any
    inverse_residual: Any
    inverse_reach: Any
    components: int = eqx.field(static=True)
    shaped: bool = eqx.field(static=True)

    def __init__(
        self,
        features: Array,
        theta: Array,
        hidden: tuple[int, ...],
        components: int,
        shaped: bool,
        rng: np.random.Generator,
    ) -> None:
        """Start at the least-squares answer, so that even a very sharp likelihood is of order one."""
        (n, k), d = features.shape, theta.shape[1]
        self.components, self.shaped = components, shaped
        design = np.column_stack([features, np.ones(n)]).astype(float)
        regression, weights = np.zeros((k + 1, d)), np.ones((n, d))
        if k < n / 20:
            regression, weights = _regression(design, theta)
        errors = (theta - design @ regression) * np.sqrt(weights)
        residual = np.linalg.cholesky(errors.T @ errors / n + 1e-10 * np.eye(d))
        self.regression, self.residual = regression.astype(np.float32), residual.astype(np.float32)
        self.inverse_residual = np.linalg.inv(residual).astype(np.float32)

        known = features.any(axis=0)  # an encoder's outputs are not known yet
        reach = np.linalg.norm(features, axis=1).max(initial=1.0)
        self.inverse_reach = (known / reach).astype(np.float32)

        outputs = 1 + d + d * d + shaped * d * (2 + d + len(_bends(d)))
        self.network = MLP((k, *hidden, outputs * components), rng)
        self.shortcut = Dense(k, d, rng, gain=0.0)
        if components > 1:
            starts = rng.normal(size=(d, components))
            starts = (starts - starts.mean(axis=1, keepdims=True)) / starts.std(axis=1, keepdims=True)
            self.network.layers[-1].bias[components : (1 + d) * components] = 0.6 * starts.ravel()

    def summarise(self, features: Any) -> Any:
        xp, n, d = features.__array_namespace__(), len(features), len(self.residual)
        # Past the training data the centre goes on in a straight line, and the rest stays as it was.
        beyond = xp.sqrt(
            xp.maximum(xp.sum((constant(features * self.inverse_reach)) ** 2, axis=1, keepdims=True), 1)
        )
        # Components and rows share one axis: XLA's reductions are far slower beside an axis of length 1.
        outputs = self.network(features / beyond).T.reshape(-1, self.components * n)
        weight, shift, root, shape = xp.split(outputs, [1, 1 + d, 1 + d + d * d])
        regression, residual, inverse = map(constant, (self.regression, self.residual, self.inverse_residual))
        linear = (features @ regression[:-1] + regression[-1]).T + residual @ self.shortcut(features).T
        centre = xp.tile(linear, self.components) + residual @ shift

        # A symmetric root, close to the exponential of the outputs. It turns smoothly with a tilted peak,
        # where a triangular one would jerk, and its determinant is still exact.
        log_diagonal = root[:: d + 1].clip(-12, 12)
        eye, below = (np.tri(d, k=k, dtype=np.float32)[..., None] for k in (0, -1))
        root = (root.reshape(d, d, -1) * (below / 2) + (eye - below)) * xp.exp(log_diagonal / 4)
        root = inverse.T @ _gram(_gram(root)).reshape(d, -1)
        log_volume = total(log_diagonal) + xp.sum(xp.log(xp.diagonal(inverse)))
        weight = weight.reshape(-1, n)
        offset = logsumexp(weight)  # the free part of A(x), kept out of the density
        parts = [offset, weight - offset + log_volume.reshape(-1, n), centre, root, xp.tanh(shape / 2)]
        return xp.concatenate([part.reshape(-1, n) for part in parts]).T

    def _unpack(self, summary: Any) -> tuple[Peaks, Any]:
        xp, d, lead = summary.__array_namespace__(), len(self.residual), summary.shape[:-1]
        rows = xp.moveaxis(summary, -1, 0)[1:]
        rows = rows.reshape(len(rows) // self.components, self.components, *lead)
        height, centre, root, shape = xp.split(rows, [1, 1 + d, 1 + d + d * d])
        return Peaks(height[0], centre, root.reshape(d, d, self.components, *lead)), shape

    def peaks(self, summary: Any) -> Peaks:
        return self._unpack(summary)[0]

    def penalty(self, summary: Any) -> Any:
        """Noise in the flanks would move the peak and its curvature, so they must earn their shape."""
        return _SHAPE_PENALTY * abs(self._unpack(summary)[1]).sum() / len(summary) / self.components

    def score(self, theta: Any, summary: Any) -> Any:
        peaks, shape = self._unpack(summary)
        if single := self.components == 1:  # again, no axis of length 1
            peaks, shape = Peaks(peaks.height[0], peaks.centre[:, 0], peaks.root[:, :, 0]), shape[:, 0]
        u = peaks.whiten(theta)
        v = _reshape_flanks(u, shape) if self.shaped else u
        exponent = peaks.height - 0.5 * total(v * v)
        return summary[..., 0] + (exponent if single else logsumexp(exponent))

    def density_loss(self, theta: Any, summary: Any) -> Any:
        peaks = self.peaks(summary)
        u = peaks.whiten(theta)
        return 0.5 * len(u) * _LOG_2PI - logsumexp(peaks.height - 0.5 * total(u * u))


def _regression(design: Array, theta: Array) -> tuple[Array, Array]:
    """Least squares, and each row's weight. A few wild rows that hide a far sharper line are set aside."""

    def fitted(weights: Array, values: Array) -> Array:
        weighted = design.T * weights
        return np.linalg.solve(
            weighted @ design + 1e-6 * len(design) * np.eye(design.shape[1]), weighted @ values
        )

    regression, weights = fitted(np.ones(len(theta)), theta), np.ones(theta.shape)
    for j, values in enumerate(theta.T):
        errors = values - design @ regression[:, j]
        if (usual := np.median(np.abs(errors))) > 0.3 * errors.std():  # a normal scatter gives 0.67
            continue
        for _ in range(8):
            trust = 1 / (1 + (errors / (4 * np.median(np.abs(errors)) + 1e-12)) ** 2) ** 2
            errors = values - design @ (line := fitted(trust, values))
        if np.median(np.abs(errors)) < usual / 2:
            regression[:, j], weights[:, j] = line, trust
    return regression, weights


def _inner(a: Any, b: Any) -> Any:
    """aᵀb over the first two axes."""
    return total([a[k][:, None] * b[k] for k in range(len(a))])


@jax.custom_vjp
def _gram(a: Any) -> Any:
    """aᵀa. Its gradient is one more such product, where the automatic one takes 2d slow reductions."""
    return _inner(a, a)


_gram.defvjp(lambda a: (_inner(a, a), a), lambda a, g: (_inner(a.swapaxes(0, 1), g + g.swapaxes(0, 1)),))


def _reshape_flanks(u: Any, shape: Any) -> Any:
    """Straighten a curved ridge, and then stretch the flanks across it."""
    xp, d = u.__array_namespace__(), len(u)
    tail, tilt, skew, bend = xp.split(shape, [d, 2 * d, 2 * d + d * d])
    if d > 1:
        sides = u / xp.sqrt(1 + total(u * u) / 36)  # quadratic out to about 6σ, and linear beyond
        u = u + sum(bend[i * d : (i + 1) * d] * (u[j] * sides[k]) for i, (j, k) in enumerate(_bends(d)))
    spread = 1 + u * u / 4
    side = u / (2 * xp.sqrt(spread))  # from -1 to 1
    # Far out the result grows as a positive power of |u|, so no second maximum appears.
    stretch = 0.5 * xp.log(spread) * (xp.exp(2 * tail + tilt * side) - 1)
    for j in range(d):
        stretch = stretch + 2 * skew[j * d : (j + 1) * d] * side[j]
    return u * xp.exp(xp.minimum(stretch, 5.0))


def _bends(d: int) -> list[tuple[int, int]]:
    """Products of residuals that may be added to each one. In a plane all are, so no direction is special."""
    return [(0, 0), (0, 1), (1, 1)] if d == 2 else [(j, j) for j in range(d) if d > 1]


class TalkHead(Head):
    """The original Gaussian Ansatz: A, B and C as separate ReLU networks, of which C also sees θ."""

    a: MLP
    b: MLP
    c: MLP

    def __init__(self, features: int, d: int, hidden: tuple[int, ...], rng: np.random.Generator) -> None:
        self.a, self.b = (MLP((features, *hidden, n), rng, relu=True) for n in (1, d))
        self.c = MLP((features + d, *hidden, d * d), rng, relu=True)

    @property
    def _dimension(self) -> int:
        return len(self.b.layers[-1].bias)

    def summarise(self, features: Any) -> Any:
        parts = [self.a(features), self.b(features), features]
        return features.__array_namespace__().concatenate(parts, axis=-1)

    def peaks(self, summary: Any, theta: Any = None) -> Peaks:
        xp, d = summary.__array_namespace__(), self._dimension
        centre, features = summary[..., 1 : 1 + d], summary[..., 1 + d :]
        theta = centre if theta is None else theta
        lead = np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1])
        inputs = [xp.broadcast_to(part, (*lead, part.shape[-1])) for part in (features, theta)]
        raw = self.c(xp.concatenate(inputs, axis=-1)).reshape(*lead, d, d)
        root = xp.where(np.eye(d, dtype=bool), xp.exp(raw.clip(-20, 20)), raw * np.tri(d, dtype=np.float32))
        root = xp.moveaxis(root, (-2, -1), (0, 1))
        return Peaks(summary[None, ..., 0], xp.moveaxis(centre, -1, 0)[:, None], root[:, :, None])

    def score(self, theta: Any, summary: Any) -> Any:
        peaks = self.peaks(summary, theta)
        return peaks.height[0] - 0.5 * (peaks.whiten(theta)[:, 0] ** 2).sum(axis=0)

    def density_loss(self, theta: Any, summary: Any) -> Any:
        xp, d, peaks = summary.__array_namespace__(), self._dimension, self.peaks(summary)
        log_volume = sum(xp.log(peaks.root[j, j, 0]) for j in range(d))
        return 0.5 * (d * _LOG_2PI + (peaks.whiten(theta)[:, 0] ** 2).sum(axis=0)) - log_volume


class JointHead(Head):
    """A free-form network on θ and x together."""

    from_x: MLP
    from_theta: Dense
    joint: MLP

    def __init__(self, features: int, d: int, width: int, rng: np.random.Generator) -> None:
        self.from_x = MLP((features, width, width), rng, last_gain=1.0)
        self.from_theta = Dense(d, width, rng, gain=2.0)
        self.joint = MLP((width, width, 1), rng)

    def summarise(self, features: Any) -> Any:
        return self.from_x(features)

    def score(self, theta: Any, summary: Any) -> Any:
        hidden = summary.astype(np.float32) + self.from_theta(theta.astype(np.float32))
        return 4 * self.joint(activate(hidden))[..., 0]
