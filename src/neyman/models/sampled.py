"""A posterior that can only be sampled, such as one from the sbi package."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.glossary import explained
from neyman.data.inputs import as_array
from neyman.data.pairs import Pairs
from neyman.models.foreign import as_given
from neyman.models.model import Model
from neyman.numerics import Array
from neyman.numerics.progress import progress

_DRAWS_PER_BATCH = 100_000


@explained
class SampledPosterior(Model):
    """The mean and covariance of draws from a trained posterior. It needs no fitting.

    The noise of the draws is part of the statistic, so it is calibrated with it and costs no coverage.

    Args:
        posterior: an sbi posterior, or ``sampler(x, samples, rng)`` that gives (n, samples, d) for (n, k).
        samples: the number of draws for each observation.
    """

    least_pairs = 2

    def __init__(self, posterior: Any, *, samples: int = 500, seed: int = 0) -> None:
        self.posterior, self.samples, self.seed = posterior, samples, seed

    @property
    def ready(self) -> bool:
        return True

    def _learn(self, pairs: Pairs) -> None:
        """Fitting only records the names and the range of the pairs."""

    def sample(self, x: Array, count: int) -> Array:
        """(n, count, d) draws, the same for the same batch.

        Args:
            x: an (n, k) array.
            count: the number of draws for each row.
        """
        rng = np.random.default_rng([self.seed, zlib.crc32(x.tobytes())])
        if hasattr(self.posterior, "sample_batched"):
            import torch

            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.manual_seed(int(rng.integers(2**63)))
                # Rejection can run for ever on an x that the posterior puts outside its prior.
                direct = (
                    {"reject_outside_prior": False} if hasattr(self.posterior, "posterior_estimator") else {}
                )
                observed = torch.tensor(x, dtype=torch.float32)
                draws = self.posterior.sample_batched(
                    (count,), x=observed, show_progress_bars=False, **direct
                )
            return as_array(draws, "The posterior's draws").swapaxes(0, 1)
        if not callable(self.posterior):
            raise ValueError("posterior must be an sbi posterior, or a function sampler(x, samples, rng).")
        draws = as_array(self.posterior(x, count, rng), "The sampler's draws")
        if draws.shape[:2] != (len(x), count):
            raise ValueError(f"The sampler gave shape {draws.shape}; it must give ({len(x)}, {count}, d).")
        return draws.reshape(len(x), count, -1).astype(float)

    def summarise(self, blocks: Blocks) -> Array:
        x = as_given(blocks, self)
        if len(x) == 0:
            d = self.sample(np.zeros((1, *x.shape[1:])), 2).shape[2]
            return np.empty((0, d + d * d))
        parts, step = [], max(1, _DRAWS_PER_BATCH // self.samples)
        with progress("Sampling the posterior", len(x)) as advance:
            for start in range(0, len(x), step):
                draws = self.sample(x[start : start + step], self.samples)
                mean = draws.mean(axis=1)
                centred = draws - mean[:, None]
                covariance = centred.swapaxes(1, 2) @ centred / (self.samples - 1)
                parts.append(np.hstack([mean, covariance.reshape(len(mean), -1)]))
                advance(len(mean))
        return np.concatenate(parts)

    def log_density(self, theta: Array, x: Array) -> Array:
        """(n, m) values of an sbi posterior's log-density.

        Args:
            theta: (n, m, d) values.
            x: an (n, k) array.
        """
        import torch

        at, observed = (torch.tensor(array, dtype=torch.float32) for array in (theta.swapaxes(0, 1), x))
        values = self.posterior.log_prob_batched(at, observed, norm_posterior=False)
        return as_array(values, "The posterior's density").T
