"""Critics are tried from the simplest up, and one replaces another only by beating it on held-out rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from neyman.information.contrast import Scores, Terms, contrast
from neyman.information.copula import best_freedom, gaussian, student
from neyman.information.network import axes_for, network
from neyman.information.sample import Sample

_SPARSE = "sparse Gaussian copula"


def best_terms(sample: Sample, seed: int) -> Terms:
    """The cross-fitted terms of the best critic."""

    def folds(name: str, fit: Callable[[Sample, Sample], Scores]) -> Iterator[Terms]:
        return (contrast(fit(training, held), held.weights, name) for training, held in sample.folds())

    best = Terms.joined(folds("Gaussian copula", gaussian))
    if not sample.theta.size or not (sample.x.size or sample.sets):
        return best
    rivals = {_SPARSE: partial(gaussian, sparse=True)}
    if freedom := best_freedom(sample):
        rivals["Student-t copula"] = partial(student, freedom=freedom)
    for name, fit in rivals.items():
        if (terms := Terms.joined(folds(name, fit))).beats(best):
            best = terms

    rng = np.random.default_rng(seed)
    fit = partial(network, axes=axes_for(sample), sparse=best.critic == _SPARSE, rng=rng)
    trained = folds("network", fit)
    # Where the first network adds nothing, the other folds' are not trained.
    first = next(trained)
    if first.beats(best, errors=0.5) and (terms := Terms.joined([first, *trained])).beats(best):
        best = terms
    return best
