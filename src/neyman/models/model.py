"""What every model shares: reading its inputs, and the public methods built on a summary of each x."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from neyman.data import Blocks
from neyman.data.auxiliary import drawn
from neyman.data.blocks import default_names
from neyman.data.glossary import explained, parameters_of
from neyman.data.input_check import read_x, row_by_row, schema_of
from neyman.data.inputs import as_theta
from neyman.data.pairs import Dropped, Pairs
from neyman.data.results import Estimate, Information
from neyman.data.schema import Schema
from neyman.data.screening import screened
from neyman.data.space import Space
from neyman.data.support import Support
from neyman.models.prior import Prior
from neyman.numerics import Array
from neyman.numerics.arrays import in_place
from neyman.numerics.optimise import Batched, derivatives, search
from neyman.numerics.samples import at_most, mean_and_error
from neyman.numerics.threads import over_rows, serial_blas

_INFORMATION_SCORES = 8e6  # a sharp likelihood takes many scores for each pair, and so gets fewer pairs


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What a model keeps of its training pairs."""

    space: Space
    schema: Schema
    support: Support
    prior: Prior
    dropped: Dropped

    @classmethod
    def of(cls, pairs: Pairs) -> TrainingSet:
        space = pairs.range
        prior = Prior.of(pairs.theta, pairs.weights)
        return cls(space, pairs.schema, Support.of(pairs.x), prior, pairs.dropped)


@explained
class Model:
    """Constructors only store settings. `fit` learns, and returns the model."""

    training: TrainingSet | None = None
    least_pairs = 50
    learns = True  # False for one that came trained, which pairs only tell their names and range

    def fit(
        self,
        theta: Any,
        x: Any,
        *,
        weights: Any = None,
        given: Any = None,
        groups: Any = None,
        space: Space | None = None,
    ) -> Self:
        """Learn from pairs, and return this model. Rows that cannot be used are counted in `dropped`.

        Args:
            space: a `Space`, if the kinds of its axes matter, or to leave out the pairs beyond it.
        """
        pairs, notes = screened(theta, x, weights=weights, given=given, groups=groups, space=space)
        self.fit_pairs(pairs)
        notes.warn()
        if self.learns:
            self.require_informative(pairs)
        return self

    @serial_blas()
    def fit_pairs(self, pairs: Pairs) -> Self:
        """`fit`, on pairs that are checked already."""
        pairs = pairs.require(self.least_pairs, f"training a {type(self).__name__}").positive()
        training = TrainingSet.of(pairs)
        self.training = None  # a training that fails leaves no half-made model
        self._learn(pairs)
        self.training = training
        return self

    def _learn(self, pairs: Pairs) -> None:
        raise NotImplementedError

    def require_informative(self, pairs: Pairs) -> None:
        """Undo the fit, with an error, unless it tells which of two θ gave which x better than a guess."""
        for most in (500, 5_000, 200_000):  # only a weak dependence needs many rows
            some = pairs.sample(most)
            summary = np.concatenate([self.summarise(blocks) for blocks in some.x.chunks()])
            order = np.random.default_rng(0).permutation(len(some))
            other = order[::-1][np.argsort(order)]  # rows swap their θ two by two
            lead = self._closeness(some.theta, summary) - self._closeness(some.theta[other], summary)
            gains = np.log(2) - np.logaddexp(0, -np.nan_to_num(lead + lead[other]).clip(-5, 50))
            gain, error = mean_and_error(gains, some.weights)
            if gain > max(3 * error, 3 / len(some)):
                return
            if len(some) == len(pairs):
                break
        self.training = None
        raise ValueError(
            f"Training ended no better than a constant guess: {self!r} learned nothing about "
            f"{', '.join(pairs.names)}. Check that theta and x have the same rows in the same order, and "
            "that x depends on theta. Then use the default settings, or give more pairs."
        )

    def _closeness(self, theta: Array, summary: Array) -> Array:
        """(n,) the log-likelihood of each θ, up to a term in x alone."""
        centre, covariance = self.moments(summary)
        return -((theta - centre) ** 2 / np.diagonal(covariance, axis1=1, axis2=2)).sum(axis=1) / 2

    def summarise(self, blocks: Blocks) -> Array:
        """(n, k) numbers that hold all that the model needs to know of each x."""
        raise NotImplementedError

    def moments(self, summary: Array) -> tuple[Array, Array]:
        """The centre (n, d) and covariance (n, d, d). By default the summary is these, side by side."""
        d = int(np.sqrt(summary.shape[1]))
        return summary[:, :d], summary[:, d:].reshape(-1, d, d)

    def is_ambiguous(self, summary: Array) -> Array:
        """(n,) whether a second, separate θ fits about as well as the best."""
        return np.zeros(len(summary), dtype=bool)

    def _estimates(self, summary: Array) -> tuple[Array, Array, Array]:
        return *self.moments(summary), self.is_ambiguous(summary)

    @property
    def ready(self) -> bool:
        """Whether it can give estimates."""
        return self.training is not None

    @property
    def fitted(self) -> TrainingSet:
        """What it keeps of its training pairs. This is an error before `fit`."""
        return self.require_fitted()

    def require_fitted(self) -> TrainingSet:
        """`fitted`, as a check."""
        if self.training is None:
            raise ValueError(f"This {type(self).__name__} is not fitted. Call .fit(theta, x) first.")
        return self.training

    @property
    def dropped(self) -> Dropped:
        """The training rows that could not be used, by reason."""
        return self.fitted.dropped

    def estimate(self, x: Any, *, given: Any = None, auxiliary: Any = None) -> Estimate:
        """The estimate of θ for each observation: `.value` and `.error` are (n, d), in the units of θ."""
        schema = schema_of(x, given) if self.ready and not self.training else self.fitted.schema
        parts = []
        for usable, blocks in schema.usable_chunks(read_x(x, given, schema, auxiliary)):
            summary = self.summarise(blocks)
            unusual = (
                self.training.support.unusual(blocks) if self.training else np.zeros(len(summary), dtype=bool)
            )
            *moments, ambiguous = self._estimates(summary)
            flags = [in_place(flag, usable, False) for flag in (ambiguous, unusual)]
            parts.append([*(in_place(m, usable) for m in moments), *flags, ~usable])
        value, *rest = (np.concatenate(field) for field in zip(*parts, strict=True))
        names = self.training.space.names if self.training else default_names("theta", value.shape[1])
        return Estimate(names, self.training.space.rounded(value) if self.training else value, *rest)

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in parameters_of(type(self))}

    def __repr__(self) -> str:
        defaults = parameters_of(type(self))
        changed = [f"{n}={v!r}" for n, v in self.settings().items() if repr(v) != repr(defaults[n].default)]
        return f"{type(self).__name__}({', '.join(changed)})"


@explained
class RatioModel(Model):
    """A model of the likelihood: `score` is log p(x|θ), up to a term in x alone."""

    def score(self, theta: Array, summary: Array) -> Array:
        """log p(x|θ), up to a term in x alone.

        Args:
            theta: (..., d) values.
            summary: (..., k) rows from `summarise`, with as many leading axes as `theta`. They broadcast.
        """
        raise NotImplementedError

    def _closeness(self, theta: Array, summary: Array) -> Array:
        return self.score(theta, summary)

    def best_fit(self, summary: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The (n, d) θ with the highest score in a box, and the (n,) scores there.

        Args:
            lower: (d,) the box's least corner.
            upper: (d,) its greatest.
        """
        theta, value = search(self._negated(summary), len(summary), lower, upper)
        return theta, -value

    def centre(self, summary: Array) -> Array | None:
        """The (n, d) means of the likelihood, if it has any that no bound holds back."""
        return None

    def _negated(self, summary: Array) -> Batched:
        return lambda rows, points: -self.score(points, summary[rows, None])

    def _curvature(self, summary: Array, theta: Array, step: Array) -> Array:
        """Minus the inverse Hessian of the score. NaN where θ is not at a maximum."""

        def invert(rows: Array) -> Array:
            _, hessian, _ = derivatives(self._negated(summary), rows, theta[rows], step[rows])
            bend, axes = np.linalg.eigh(hessian)
            inverse = (axes / np.where(bend > 0, bend, np.nan)[:, None]) @ axes.transpose(0, 2, 1)
            return inverse * step[rows, :, None] * step[rows, None]

        return over_rows(invert, len(theta), theta.shape[1] ** 2 + 2)

    def _has_rival(self, candidates: Array, summary: Array) -> Array:
        """Whether one of `candidates` (m, n, d) scores within 2σ of the best, across a valley."""
        heights = self.score(candidates, summary[None])
        best = candidates[heights.argmax(axis=0), np.arange(len(summary))]
        path = best + np.linspace(0.15, 0.85, 5)[:, None, None, None] * (candidates - best)
        valley = self.score(path, summary[None, None]).min(axis=0)
        return ((heights > heights.max(axis=0) - 2) & (valley < heights - 0.5)).any(axis=0)

    def log_evidence(self, summary: Array) -> Array:
        """The log of the mean of exp(score) over the training θ: minus A(x)."""
        return self._mean_over_prior(summary)[0]

    def _mean_over_prior(self, summary: Array) -> tuple[Array, Array]:
        return self.fitted.prior.log_mean(lambda rows, at: self.score(at, summary[rows, None]), len(summary))

    def log_ratio(self, theta: Any, x: Any, *, given: Any = None, auxiliary: Any = None) -> Array:
        """(n,) log p(x|θ)/p(x) in nats, row by row. One θ, or one x, serves all rows of the other."""

        def normalised(theta: Array, blocks: Blocks) -> Array:
            summary = self.summarise(blocks)
            return self.score(theta, summary) - self.log_evidence(summary)

        training = self.fitted
        theta, x = as_theta(theta, training.space.names)[0], read_x(x, given, training.schema, auxiliary)
        return row_by_row(normalised, training.schema, training.space.wrapped(theta), x, None)

    def information(
        self, theta: Any, x: Any, *, weights: Any = None, given: Any = None, groups: Any = None
    ) -> Information:
        """E[log p(x|θ)/p(x)] in nats: the mutual information that the model captures, in unseen pairs."""
        training = self.fitted
        theta, _ = as_theta(theta, training.space.names)
        options = {"weights": weights, "given": given, "auxiliary": drawn(training.space, theta)}
        pairs, _ = screened(theta, x, groups=groups, schema=training.schema, **options)
        return self.information_in(pairs.require(20, "the information"))

    def information_in(self, pairs: Pairs) -> Information:
        """`information`, of pairs that are checked already."""
        pairs, prior = pairs.sample(100_000), self.fitted.prior
        x = pairs.x.map(self.fitted.schema.conform)
        summary = np.concatenate([self.summarise(blocks) for blocks in x.chunks()])
        needed = self._mean_over_prior(summary[at_most(50, len(summary))])[1].mean()
        affordable = _INFORMATION_SCORES / needed / max(summary.shape[1] / 6, 1)
        rows = at_most(int(max(affordable, 250)), len(pairs))
        own = self.score(pairs.theta[rows], summary[rows])
        mean, draws = self._mean_over_prior(summary[rows])
        # With its own θ among the others, a pair cannot claim more than the draws can show.
        terms = own - np.where(draws < len(prior.draws), mean, np.logaddexp(mean, own - np.log(draws)))
        terms = np.logaddexp(terms + np.log1p(-1e-4), np.log(1e-4))  # still a bound, and safe from outliers
        capped = np.mean(terms > np.log(len(prior.draws)) - 1.5) > 0.1
        used = pairs[rows]
        return Information(*mean_and_error(terms, used.weights, used.groups), bool(capped))
