"""A posterior that can only be sampled, such as one from the sbi package."""

import zlib
from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.glossary import explained
from neyman.data.inputs import as_array
from neyman.data.pairs import Pairs
from neyman.models import sbi_posteriors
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
    learns = False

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
            return sbi_posteriors.sample(self.posterior, x, count, rng)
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
        return sbi_posteriors.log_density(self.posterior, theta, x)
