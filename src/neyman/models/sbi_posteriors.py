"""Seeded draws and densities from each kind of posterior in the sbi package."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy.special import logsumexp

from neyman.data.inputs import as_array
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows

_PRIOR_DRAWS = 4_096


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    """sbi draws from the global generators of torch and, for MCMC, of NumPy. Both are put back."""
    import torch

    before = np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(2**63)))
            np.random.seed(rng.integers(2**32))  # noqa: NPY002
            yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def _tensor(array: Array) -> Any:
    import torch

    return torch.tensor(array, dtype=torch.float32)


def sample(posterior: Any, x: Array, count: int, rng: np.random.Generator) -> Array:
    """(n, count, d) draws for (n, k) observations."""
    options: dict[str, Any] = {"show_progress_bars": False}
    if hasattr(posterior, "posterior_estimator"):  # rejection can run for ever on an x far outside the prior
        options["reject_outside_prior"] = False
    with _seeded(rng):
        try:
            draws = posterior.sample_batched((count,), x=_tensor(x), **options)
            return as_array(draws, "The posterior's draws").swapaxes(0, 1)
        except NotImplementedError:
            if hasattr(posterior, "oversampling_factor"):  # importance sampling would give weighted draws
                options["method"] = "sir"
            rows = (posterior.sample((count,), x=_tensor(row[None]), **options) for row in x)
            return np.array([as_array(draws, "The posterior's draws") for draws in rows])


def has_density(posterior: Any) -> bool:
    return hasattr(posterior, "log_prob_batched") or hasattr(posterior, "potential_fn")


def prior_draws(posterior: Any) -> Array:
    with _seeded(np.random.default_rng(0)):
        return as_array(posterior.potential_fn.prior.sample((_PRIOR_DRAWS,)), "The prior's draws")


def log_density(posterior: Any, theta: Array, x: Array) -> Array:
    """(n, m) values for (n, m, d) θ. A posterior with only a potential is normalised over its prior."""
    if hasattr(posterior, "log_prob_batched"):
        values = posterior.log_prob_batched(_tensor(theta.swapaxes(0, 1)), _tensor(x), norm_posterior=False)
        return as_array(values, "The posterior's density").T
    draws, result = prior_draws(posterior), np.empty(theta.shape[:2])
    prior = as_array(posterior.potential_fn.prior.log_prob(_tensor(draws)), "The prior's density")
    first, observation = distinct_rows(x)
    for i, row in enumerate(x[first]):
        points = np.vstack([draws, *theta[observation == i]])
        values = as_array(posterior.potential(_tensor(points), x=_tensor(row[None])), "The potential").ravel()
        evidence = logsumexp(values[: len(draws)] - prior, b=1 / len(draws))
        result[observation == i] = values[len(draws) :].reshape(-1, theta.shape[1]) - evidence
    return result
