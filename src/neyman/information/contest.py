"""Critics are tried from the simplest up, and one replaces another only by beating it on held-out rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from neyman.information.contrast import Terms, contrast_terms
from neyman.information.copula import best_freedom, gaussian, student
from neyman.information.density import density_terms, gaussian_ratio, mixture_ratio
from neyman.information.network import axes_for, network
from neyman.information.ranked import FOLDS, Sample
from neyman.numerics.forks import uses_jax
from neyman.numerics.samples import mean_and_error

Method = Callable[[Sample], Iterator[Terms]]  # fits one fold at a time, on demand

_SHARP = 4.0  # nats short of log(rows), from which densities are tried
_SATURATED = 0.15  # the crowding from which contrast gives only a lower bound
_RISE = 0.4  # nats gained from four times the rows, past which the estimate has not settled
_NETWORK_REACH = 4.0  # nats, past which a network's own precision may be what limits it
_LEAST_TO_QUARTER = 800
_MOST_FOR_MIXTURE = 8  # parameters


class Contest:
    """The leading `method` and its `terms`, which are `learned` if they beat every closed form.

    `saturated` says that x is too sharp to resolve, and `rising` that more rows would give more.
    """

    learned = saturated = rising = False

    def __init__(self, sample: Sample, method: Method) -> None:
        self.sample, self.method, self.terms = sample, method, Terms.joined(method(sample))

    def enter(self, method: Method, costly: bool = False) -> bool:
        """Whether `method` takes the lead. A costly one stops at a first fold that adds nothing."""
        folds = method(self.sample)
        first = next(folds, None)
        if first is None or (costly and not first.beats(self.terms, errors=0.5)):
            return False
        terms = Terms.joined([first, *folds])
        if won := terms.beats(self.terms):
            self.method, self.terms = method, terms
        return won

    def is_sharp(self) -> bool:
        """Whether contrast is near its limit, with rows enough to check a density in its place."""
        rows = len(self.sample)
        return rows >= _LEAST_TO_QUARTER and bool(self.terms.mean > np.log(min(rows, 16_384)) - _SHARP)

    def is_rising(self) -> bool:
        """Whether the leader finds much less in a quarter of the rows."""
        if self.terms.mean < _RISE or len(self.sample) < _LEAST_TO_QUARTER:
            return False
        quarter = next(self.method(self.sample[: len(self.sample) // 4].reranked().sharpened()), None)
        if quarter is None:
            return True
        gains = self.terms.values[: len(quarter.values)] - quarter.values
        rise, error = mean_and_error(gains, quarter.weights, quarter.groups)
        return rise > _RISE + error


@uses_jax
def hold_contest(sample: Sample, seed: int) -> Contest:
    sample = sample.sharpened()
    contest = Contest(sample, partial(contrast_terms, "Gaussian copula", gaussian))
    if not sample.theta.size or not (sample.x.size or sample.sets):
        return contest
    sparse = contest.enter(partial(contrast_terms, "sparse Gaussian copula", partial(gaussian, sparse=True)))
    if freedom := best_freedom(sample):
        contest.enter(partial(contrast_terms, "Student-t copula", partial(student, freedom=freedom)))
    if contest.is_sharp():
        contest.enter(partial(density_terms, "Gaussian density", gaussian_ratio, seed))
    closed_form = contest.terms.mean

    if closed_form < np.log(len(sample) / FOLDS):  # the most that contrast can show
        fit = partial(network, axes=axes_for(sample), sparse=sparse, rng=np.random.default_rng(seed))
        contest.enter(partial(contrast_terms, "network", fit), costly=True)
    crowded = contest.terms.crowding > _SATURATED  # never so for the Gaussian density
    if contest.is_sharp() and sample.theta.shape[1] <= _MOST_FOR_MIXTURE:
        ratio = partial(mixture_ratio, seed=seed)
        contest.enter(partial(density_terms, "mixture density", ratio, seed), costly=True)
    contest.learned = contest.terms.mean > closed_form
    contest.saturated = crowded or contest.terms.mean > max(_NETWORK_REACH, closed_form + _RISE / 2)
    contest.rising = not contest.saturated and contest.is_rising()
    return contest
