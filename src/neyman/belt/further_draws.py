"""Where to spend further simulations."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.limits import no_signal
from neyman.data.axes import Bounds, Log, Periodic
from neyman.data.pairs import Pairs
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.numerics import Array
from neyman.numerics.smoothing import Basis, Smoother

_MEASURED = 2_000  # pairs whose errors show where the likelihood is sharp
_DECADES = 300  # the ratio of plain bounds from which uniform draws would leave the low end unseen


@dataclass(frozen=True)
class _EveryDecade:
    """Uniform draws, of which half are spread evenly in the logarithm instead."""

    space: Space
    wide: Array

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        theta = self.space.sample(size, random_state)
        lower, upper = self.space.lower[self.wide], self.space.upper[self.wide]
        unit, chosen = random_state.random((2, size, len(lower)))
        theta[:, self.wide] = np.where(chosen < 0.5, lower * (upper / lower) ** unit, theta[:, self.wide])
        return theta


def default_proposal(space: Space) -> Any:
    """None, for the space's own draws, unless plain bounds span several decades."""
    plain = np.array([type(axis) is Bounds for axis in space.axes.values()])
    wide = plain & (space.lower > 0) & (space.upper > _DECADES * space.lower)
    return _EveryDecade(space, wide) if wide.any() else None


def on_bounds(space: Space, n: int, rng: np.random.Generator, proposal: Any = None) -> Array:
    """Draws pushed to a face of the space, and a share of them on to its edges and corners."""
    theta, bounded = space.sample(n, rng, proposal), np.flatnonzero(~space.are(Periodic))
    if not len(bounded):
        return theta
    pushed = (rng.random(theta.shape) < rng.random((n, 1)) ** 2) & ~space.are(Periodic)
    pushed[np.arange(n), rng.choice(bounded, n)] = True
    return np.where(pushed, np.where(rng.random(theta.shape) < 0.5, space.lower, space.upper), theta)


def where_it_matters(
    model: Any, pairs: Pairs, space: Space, wanted: list[int], n: int, rng: np.random.Generator
) -> Array:
    """Draws for a trained model's null: where its likelihood is sharpest, and where limits are set."""
    some, scale = pairs.sample(_MEASURED), Straightening(space.logarithmic_for(pairs.theta))
    estimate, (lower, upper) = model.estimate(some.x), (scale.straight.lower, scale.straight.upper)
    taken = space.index(estimate.names)
    stretch = np.where(scale.space.are(Log), some.theta, 1)[:, taken]
    sharpness = np.nan_to_num(np.prod(stretch / estimate.error.clip(1e-100), axis=1))
    sharpness = sharpness.clip(max=np.quantile(sharpness, 0.98)) + 1e-300
    chosen = scale(some.theta[rng.choice(len(some), n, p=sharpness / sharpness.sum())])
    moved = rng.normal(chosen, (upper - lower) * len(some) ** (-1 / len(space)) / 2)
    inside = (lower <= moved) & (moved <= upper)
    theta = scale.invert(np.where(inside, moved, chosen))
    if len(wanted) == 1 and not space.are(Periodic)[j := wanted[0]]:
        # Limits lie within a few errors of no signal, and the model may be far too blunt there to tell.
        null, half = no_signal(space.select(wanted), None, 1), n // 2
        nearest = np.argsort(np.abs(some.theta[:, j] - null))[:30]
        error = np.nan_to_num(np.median(estimate.error[nearest, taken.index(j)]))
        steps = np.where(np.arange(half) % 2, rng.uniform(0, 4, half), 10 ** rng.uniform(-2, 0, half))
        theta[:half, j] = null + steps * min(error, (space.upper[j] - null) / 4)
    return space.rounded(theta)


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
