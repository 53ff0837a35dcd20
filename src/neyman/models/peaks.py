"""Models that are sums of Gaussians in θ: their maxima, and whether they have more than one."""

import numpy as np
from scipy.special import softmax

from neyman.data import Blocks
from neyman.data.glossary import explained
from neyman.models.model import RatioModel
from neyman.models.neural import Network
from neyman.nets.training import History
from neyman.numerics import Array
from neyman.numerics.optimise import descend
from neyman.numerics.threads import over_rows


@explained
class GaussianSum(RatioModel):
    network: Network
    components: int

    @property
    def _centre_is_maximum(self) -> bool:
        return False

    @property
    def history(self) -> History:
        """The loss on training and on held-out pairs, against the number of steps."""
        self.require_fitted()
        return self.network.history

    def summarise(self, blocks: Blocks) -> Array:
        return self.network.summarise(blocks)

    def peaks(self, summary: Array) -> tuple[Array, Array]:
        """Centres (components, n, d) and covariances (components, n, d, d), in the units of θ."""
        peaks, scale = self.network.head.peaks(summary), self.network.scale
        centre, root = peaks.centre.transpose(1, 2, 0), peaks.root.transpose(2, 3, 0, 1)
        inverse = 1 / root if root.shape[-1] == 1 else np.linalg.inv(root)
        factor = inverse * scale.slope(centre)[..., None, :]
        return scale.invert(centre), np.einsum("...ki,...kj->...ij", factor, factor)

    def centre(self, summary: Array) -> Array | None:
        centres, covariance = self.peaks(summary)
        masses = self.network.head.peaks(summary).height + np.linalg.slogdet(covariance)[1] / 2
        return (softmax(masses, axis=0)[..., None] * centres).sum(axis=0)

    def best_fit(self, summary: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        centres, covariance = self.peaks(summary)
        inside = centres.clip(lower, upper)
        scores = self.score(inside, summary[None])
        best = scores.argmax(axis=0), np.arange(len(summary))
        theta, top = inside[best], scores[best]
        # A single peak is known exactly inside the box, and in one dimension on its edge too.
        on_edge = (theta.shape[1] > 1) & (theta != centres[best]).any(axis=1)
        rough = on_edge | (not self._centre_is_maximum)
        errors = np.sqrt(np.diagonal(covariance[best][rough], axis1=1, axis2=2))
        theta[rough], least = descend(self._negated(summary[rough]), theta[rough], lower, upper, errors / 4)
        top[rough] = -least
        return theta, top

    def is_ambiguous(self, summary: Array) -> Array:
        if self.components == 1:
            return np.zeros(len(summary), dtype=bool)
        space = self.fitted.space
        centres = self.peaks(summary)[0].clip(space.lower, space.upper)
        return over_rows(lambda r: self._has_rival(centres[:, r], summary[r]), len(summary), 6 * len(centres))
