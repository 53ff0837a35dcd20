"""Several trainings of one model, to tell what the training leaves uncertain from what the data do."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neyman.data import Blocks
from neyman.data.glossary import explained
from neyman.data.pairs import Pairs
from neyman.data.results import Estimate
from neyman.models.model import Model
from neyman.numerics import Array


@dataclass(frozen=True, eq=False, repr=False)
class EnsembleEstimate(Estimate):
    """`error` is the resolution. `spread` (n, d) is the standard deviation of one training's estimate."""

    spread: Array

    def of(self, names: tuple[str, ...]) -> Estimate:
        chosen = super().of(names)
        if not set(names) <= set(self.names):
            return chosen
        assert isinstance(chosen, EnsembleEstimate)
        return replace(chosen, spread=self.spread[:, [self.names.index(name) for name in names]])

    def columns(self) -> dict[str, Any]:
        columns = super().columns()
        flags = columns.pop("flags")
        spreads = {f"{name}_spread": spread for name, spread in zip(self.names, self.spread.T, strict=True)}
        return columns | spreads | {"flags": flags}


@explained
class SeedEnsemble(Model):
    """Several trainings of one model on the same pairs, which differ only in their seed.

    The estimate and its covariance are the means over `members`. The `.spread` between them is reported
    apart: it leaves out any error that they share, such as that of the training sample.

    Args:
        model: an unfitted neyman model that has a seed.
        size: the number of trainings, at least 2.
    """

    members: list[Model]

    def __init__(self, model: Model, size: int = 5, *, seed: int = 0) -> None:
        self.model, self.size, self.seed = model, size, seed

    def _learn(self, pairs: Pairs) -> None:
        if not isinstance(self.model, Model) or "seed" not in self.model.settings():
            raise ValueError(
                f"SeedEnsemble takes a neyman model with a seed, such as Regression(); got {self.model!r}."
            )
        if not isinstance(self.size, int | np.integer) or self.size < 2:
            raise ValueError(f"A spread needs two or more trainings; got size={self.size!r}.")
        self.members = []
        for seed in np.random.default_rng(self.seed).integers(2**30, size=self.size):
            member: Any = copy.copy(self.model)
            member.seed = int(seed)
            self.members.append(member.fit_pairs(pairs))

    def summarise(self, blocks: Blocks) -> Array:
        moments = [member.moments(member.summarise(blocks)) for member in self.members]
        centre, covariance = (np.mean(parts, axis=0) for parts in zip(*moments, strict=True))
        return np.hstack([centre, covariance.reshape(len(centre), centre.shape[1] ** 2)])

    def estimate(self, x: Any, *, given: Any = None, auxiliary: Any = None) -> EnsembleEstimate:
        names = self.fitted.space.names
        each = [member.estimate(x, given=given, auxiliary=auxiliary) for member in self.members]
        values = np.array([estimate.value for estimate in each])
        return EnsembleEstimate(
            names,
            values.mean(axis=0),
            np.mean([estimate.covariance for estimate in each], axis=0),
            np.any([estimate.ambiguous for estimate in each], axis=0),
            each[0].unusual,
            each[0].unusable,
            values.std(axis=0, ddof=1),
        )
