"""Could any distribution of θ have given this batch of observations?

Take from each observation's residuals all that another θ could explain. What is left does not depend on θ,
so its mean and its spread in each column must be those of simulations with the same estimates.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from neyman.checks.coverage import chance_of
from neyman.checks.misfit import Misfit, Rows
from neyman.data.results import Result
from neyman.numerics import Array
from neyman.numerics.smoothing import Basis
from neyman.numerics.threads import serial_blas

MOST_ROWS = 20_000  # of a batch; the simulations that it is compared with are fewer
ALARM = 0.01
_BEYOND = 3.0  # σ outside the space
_LEAK = 0.2
_KINDS = ("mean", "spread")


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Result):
    """The `pvalue` of the hypothesis that the simulations gave a batch, under any distribution of θ.

    If it is below 0.01, `columns` names those at fault, from the worst. Where the batch cannot tell which of
    several it is, all of them are named. The table has each column's shifts, in σ of one observation.
    """

    pvalue: float
    columns: tuple[str, ...] = field()  # type: ignore[assignment]
    count: int
    table: dict[str, Any]

    @property
    def ok(self) -> bool:
        """Whether the batch is like the simulations."""
        return self.pvalue >= ALARM

    def __float__(self) -> float:
        return self.pvalue

    def heading(self) -> str:
        if self.ok:
            return f"No drift: {self.count:,} observations are like the simulations (p = {self.pvalue:.2g})."
        chance = f"p = {self.pvalue:.2g}" if self.pvalue > 1e-15 else "p < 1e-15"
        return (
            f"DRIFT: no distribution of the parameters gives these {self.count:,} observations ({chance}), "
            f"so their intervals may not cover. Look at {', '.join(self.columns[:10])}."
        )

    def to_frame(self) -> Any:
        """A row for each column of x."""
        import pandas as pd

        return pd.DataFrame(self.table)


@serial_blas()
def drift(misfit: Misfit, batch: Rows, names: list[str]) -> Drift:
    """`names` are those of the columns in `batch`."""
    expected, weights, n = misfit.expected, misfit.weights, len(batch.best)
    owners = np.append(np.arange(len(names)), expected.may_miss)
    (usual, _), (seen, along) = _parted(misfit, misfit.held), _parted(misfit, batch)
    # Each column beside what the others predict for it, which is the best test of a fault in it alone.
    size = np.sqrt(np.average((usual @ expected.whiten) ** 2, axis=0, weights=weights))
    size = np.maximum(size, 0.1 * np.linalg.norm(expected.whiten, axis=0))  # θ can absorb all of a column
    usual, seen = ((part @ expected.whiten / size).clip(-4, 4) for part in (usual, seen))
    # On a bound, what θ could explain does not average out, and its direction is not known exactly.
    leak = _LEAK * float(np.linalg.norm(along.mean(axis=0)))
    shift, scores = _compared(
        misfit, batch, np.hstack([usual, np.abs(usual)]), np.hstack([seen, np.abs(seen)]), leak
    )
    shift, scores = shift.reshape(2, -1), scores.reshape(2, -1)

    # A shift that θ absorbs shows only by going past the bounds more often than a θ on them would.
    own = _parted(misfit, Rows(misfit.held.numbers, misfit.truth))[1]
    limit = max(np.quantile((own**2).sum(axis=1), 0.99), _BEYOND**2)
    outside = (along**2).sum(axis=1) > limit
    beyond = float(chance_of(np.array(n - outside.sum()), np.array(n), 0.97))

    tests = 2 * scores.size / 0.9  # both signs of each, and a tenth of the chance for `beyond`
    pvalue = min(tests * ndtr(-np.abs(scores).max()), 10 * beyond, 1.0)
    faults = _at_fault(
        scores,
        np.corrcoef(usual.T + 1e-9 * np.cos(np.arange(len(usual)))).reshape(len(size), -1),
        -ndtri(ALARM / tests),
    )
    if not faults and pvalue < ALARM:
        moved = np.abs(along[outside]).mean(axis=0)
        faults = [j for j in np.argsort(-moved) if moved[j] > moved.max() / 2]
    table: dict[str, Any] = {"column": [*names, *(f"{names[j]} is missing" for j in expected.may_miss)]}
    for kind, *parts in zip(_KINDS, shift, scores, strict=True):
        table |= dict(zip((f"{kind}_shift", f"{kind}_significance"), parts, strict=True))
    return Drift(float(pvalue), tuple(dict.fromkeys(names[owners[j]] for j in faults)), n, table)


def _parted(misfit: Misfit, rows: Rows) -> tuple[Array, Array]:
    """The residuals that no change of θ could explain, and the rest."""
    expected = misfit.expected
    straight = expected.straighten(rows.best)
    residuals = expected.residuals(rows.numbers, straight)
    slopes = expected.directions(straight, len(expected.straighten.space))
    bend = slopes.swapaxes(1, 2) @ slopes + 0.1 * np.eye(slopes.shape[2])
    along = (slopes @ np.linalg.solve(bend, slopes.swapaxes(1, 2) @ residuals[..., None]))[..., 0]
    return residuals - along, along


def _compared(misfit: Misfit, batch: Rows, usual: Array, seen: Array, leak: float) -> tuple[Array, Array]:
    """How far the batch's means are from those of simulations with its estimates, and by how many errors."""
    straighten, weights = misfit.expected.straighten, misfit.weights
    basis = Basis.around(straighten(misfit.held.best), coarse=True)
    design, wanted = (
        basis.design(straighten(misfit.held.best)),
        basis.design(straighten(batch.best)).mean(axis=0),
    )
    inverse = np.linalg.inv((design.T * weights) @ design + np.eye(design.shape[1]))
    coefficients = inverse @ (design.T * weights) @ usual
    left, shift = usual - design @ coefficients, seen.mean(axis=0) - wanted @ coefficients
    # The estimate is not all that x says of θ. So any trend with the true θ that remains is allowed for.
    trend = basis.design(straighten(misfit.truth))[:, np.isin(basis.scales, _smoothest(basis))]
    slack = np.quantile(np.abs(trend @ np.linalg.lstsq(trend, left)[0]), 0.99, axis=0) + leak
    variance = np.maximum(left.var(axis=0), seen.var(axis=0)).clip(0.1) * (
        1 / len(seen) + wanted @ inverse @ wanted
    )
    return shift, np.sign(shift) * (np.abs(shift) - slack).clip(0) / np.sqrt(variance)


def _smoothest(basis: Basis) -> list[int]:
    """The terms of a parabola along each axis."""
    return [0, *(i + 1 for i, term in enumerate(basis.terms) if len(term) == 1 and -3 < term[0][1] < 0)]


def _at_fault(scores: Array, correlation: Array, threshold: float) -> list[int]:
    """The worst column, those that are as bad, and then those that it does not explain."""
    scores, faults = scores.copy(), list[int]()
    while len(faults) < scores.shape[1] and (worst := np.abs(scores).max()) > threshold:
        j = int(np.abs(scores).max(axis=0).argmax())
        twins = (np.abs(correlation[j]) > 0.9) & (np.abs(scores).max(axis=0) > 0.8 * worst)
        faults += [j, *(i for i in np.flatnonzero(twins).tolist() if i != j)]
        explained = 1.5 * worst * np.abs(correlation[j])
        scores = (np.abs(scores) - explained).clip(0)
        scores[:, faults] = 0
    return faults
