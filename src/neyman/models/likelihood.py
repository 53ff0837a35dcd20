"""A model of x given θ."""

from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.axes import Periodic
from neyman.data.blocks import AUXILIARY, GIVEN, SOLE, Table
from neyman.data.glossary import explained
from neyman.data.inputs import as_theta
from neyman.data.pairs import Pairs, conditions_from
from neyman.models.density import Density, train_density
from neyman.models.foreign import as_given
from neyman.models.model import RatioModel
from neyman.nets.training import History
from neyman.numerics import Array
from neyman.numerics.arrays import flattened

ADEQUATE = 0.02  # nats that the residuals of one component may leave unexplained
_MOST_CURVED = 10  # parameters; the observed curvature takes d² scores, so more get Fisher's


@explained
class NeuralLikelihood(RatioModel):
    """p(x|θ) for a table: a network gives the columns' centres, widths, skews, tails and correlations.

    Where the likelihood is sharp or has many modes, θ is a hard function of x, and x is an easy one of θ.
    Counts and censored values have the probability of their interval. Gaps, infinities and texts have
    probabilities of their own. Known conditions are inputs beside θ. The estimate is the global maximum of
    the likelihood within the range of the training θ, and its covariance the curvature there.

    Args:
        components: the number of such distributions in a mixture. By default it is one, or four if the
            residuals of one show that more are needed.
    """

    density: Density

    def __init__(
        self,
        *,
        components: int | None = None,
        hidden: tuple[int, ...] | None = None,
        max_steps: int | None = None,
        periodic: Any = None,
        seed: int = 0,
    ) -> None:
        self.components, self.hidden, self.max_steps = components, hidden, max_steps
        self.periodic, self.seed = periodic, seed

    def _learn(self, pairs: Pairs) -> None:
        if self.components is not None and self.components < 1:
            raise ValueError(f"components must be 1 or more; got {self.components}.")
        settings = self.settings()
        self.density = train_density(pairs, **settings | {"components": self.components or 1})
        if self.components is None and self.density.misfit > ADEQUATE:
            mixture = train_density(pairs, **settings | {"components": 4})
            self.density = min(self.density, mixture, key=lambda density: density.history.held_out.min())

    @property
    def history(self) -> History:
        """-log p(x|θ) on training and on held-out pairs, against the number of steps."""
        self.require_fitted()
        return self.density.history

    def summarise(self, blocks: Blocks) -> Array:
        return self.density.summarise(blocks)

    def score(self, theta: Array, summary: Array) -> Array:
        return self.density.score(theta, summary)

    def best_fit(self, summary: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        theta, heights = self.density.modes(summary, lower, upper)
        return theta[0], heights[0]

    def moments(self, summary: Array) -> tuple[Array, Array]:
        return self._estimates(summary)[:2]

    def is_ambiguous(self, summary: Array) -> Array:
        return self._estimates(summary)[2]

    def _estimates(self, summary: Array) -> tuple[Array, Array, Array]:
        """All from one search for the modes."""
        theta, heights = self.density.modes(summary, self.fitted.space.lower, self.fitted.space.upper)
        ambiguous = heights[1] > heights[0] - 2
        candidates = np.where(np.isfinite(heights)[..., None], theta, theta[0])
        ambiguous[ambiguous] = self._has_rival(candidates[:, ambiguous], summary[ambiguous])
        return theta[0], self._covariance(theta[0], summary), ambiguous

    def _covariance(self, theta: Array, summary: Array) -> Array:
        space, expected = self.fitted.space, self.density.covariance(theta, summary)
        if len(space) > _MOST_CURVED:
            return expected
        step = np.minimum(0.5 / np.sqrt(_diagonal(np.linalg.inv(expected))), space.width / 8)
        inside = np.where(space.are(Periodic), theta, theta.clip(space.lower + step, space.upper - step))
        # On a bound or a flat ridge the curvature says little, and the expected one serves.
        observed = self._curvature(summary, inside, step)
        agree: Any = np.abs(np.log(_diagonal(observed) / _diagonal(expected))) < 1.5
        return np.where(agree.all(axis=1)[:, None, None], observed, expected)

    def sample(self, theta: Any, rng: Any = None, *, given: Any = None) -> Any:
        """One draw of x for each θ, in the form and units of the training x. So it serves as a simulator.

        Args:
            rng: a NumPy `Generator`, or a seed. By default it is the model's seed.
            given: the values of the known conditions, if there are any: (n, g), or one row for every θ.
        """
        training = self.fitted
        theta = as_theta(theta, training.space.names)[0]
        known = conditions_from(given, self.density.conditions, training.schema)
        _, theta, known = flattened(theta, known)
        values = self.density.draw(theta, known, np.random.default_rng(self.seed if rng is None else rng))
        widths = np.cumsum([len(part.columns) for part in training.schema.parts.values()])
        tables = zip(training.schema.parts.items(), np.split(values, widths[:-1], axis=1), strict=True)
        x = {
            key: as_given({key: Table(v, part.names, part.labels)}, self, frame=True)
            for (key, part), v in tables
            if key not in (GIVEN, AUXILIARY)
        }
        return x[SOLE] if list(x) == [SOLE] else x


def _diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=1, axis2=2)
