"""`calibrate`: from a statistic and pairs, or a simulator, to a belt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.further_draws import adaptive_draws, on_bounds
from neyman.data import GIVEN
from neyman.data.inputs import as_table, check_level
from neyman.data.pairs import Pairs, as_pairs, condition_values
from neyman.data.space import Space
from neyman.data.support import Support
from neyman.null.calibration import Calibration, Outcomes
from neyman.null.edges import Edges
from neyman.null.learning import learn_null
from neyman.null.regressors import LEVELS, fit_quantiles
from neyman.numerics import Array
from neyman.numerics.progress import progress
from neyman.simulation import Simulator, open_executor, simulate, simulate_at
from neyman.statistics import Statistic, as_statistic, profiled

LEAST_PAIRS = 100
BOUNDS_SHARE = 0.1  # of simulated calibration pairs, put on the bounds, where a fit has least support
_ROUNDS = 3


def calibrate(
    statistic: Any,
    theta: Any = None,
    x: Any = None,
    *,
    space: Space | None = None,
    simulator: Simulator | None = None,
    n: int | None = None,
    proposal: Any = None,
    interest: Any = None,
    given: Any = None,
    weights: Any = None,
    regressor: Any = None,
    levels: Sequence[float] = LEVELS,
    adaptive: bool = False,
    observed: Any = None,
    executor: Any = None,
    store: Any = None,
    seed: int = 0,
) -> Belt:
    """Learn the distribution of `statistic` at every θ, from pairs that it was not trained on.

    interest: the parameters that regions are for. The rest are nuisances, and sets cover at all their values.
    given: columns of x, or separate values, that are known; coverage then holds at each of their values.
    regressor: a quantile regressor to use in place of the built-in estimate, fitted at each of `levels`.
    adaptive: spend a simulator's `n` draws where the critical value is least certain, and, if there are
        `observed` data, where it decides the edge of their regions.
    """
    statistic = as_statistic(statistic)
    quantiles = (
        None if regressor is None else partial(fit_quantiles, regressor, list(map(check_level, levels)), seed)
    )
    build = partial(belt_from, statistic, interest=interest, seed=seed, quantiles=quantiles)
    if simulator is None:
        if adaptive or observed is not None or n is not None or proposal is not None:
            raise ValueError(
                "n, proposal, adaptive and observed need a simulator. Give one, or leave them out."
            )
        if space is None and statistic.parameters:  # take the model's names for columns that have none
            table = as_table(theta, "theta") if theta is not None else None
            if table and table.names is None and table.values.shape[1] == len(statistic.parameters):
                theta = replace(table, names=statistic.parameters)
        pairs = as_pairs(theta, x, weights=weights, given=given, space=space).require(
            LEAST_PAIRS, "calibration"
        )
        return build(pairs, space or Space.around(pairs.names, pairs.theta))

    space, n = check_simulated(theta, x, weights, space, n)
    adaptive = adaptive or observed is not None
    if adaptive and store is not None:
        raise ValueError("A store holds draws from one proposal, so it cannot be adaptive. Leave one out.")
    later = int(n * (0.7 if adaptive else BOUNDS_SHARE * (proposal is None and store is None)))
    with open_executor(executor) as workers:
        first = simulate(
            simulator, space, n - later, seed=(seed, 2), proposal=proposal, executor=workers, store=store
        )
        pairs, rng = as_pairs(*first, given=given, space=space), np.random.default_rng((seed, 2))
        for step, part in enumerate(np.array_split(np.arange(later), _ROUNDS if adaptive else 1)):
            if adaptive:
                more = adaptive_draws(build(pairs, space), space, len(part), observed, rng)
            else:
                more = on_bounds(space, len(part), rng)
            pairs = extended(pairs, simulator, more, (seed, 3, step), workers)
    return build(pairs, space)


def check_simulated(
    theta: Any, x: Any, weights: Any, space: Space | None, n: int | None
) -> tuple[Space, int]:
    if theta is not None or x is not None or weights is not None:
        raise ValueError("Give either pairs (theta, x, weights) or a simulator, not both.")
    if space is None:
        raise ValueError("A simulator needs a space, such as space=Space(mu=(0, 20)).")
    return space, 100_000 if n is None else n


def extended(pairs: Pairs, simulator: Simulator, theta: Array, seed: Any, executor: Any) -> Pairs:
    """`pairs`, and new ones simulated at `theta`."""
    if not len(theta):
        return pairs
    more = as_pairs(theta, simulate_at(simulator, theta, seed=seed, executor=executor), schema=pairs.schema)
    return pairs.followed_by(more)


def belt_from(
    statistic: Statistic, pairs: Pairs, space: Space, interest: Any, seed: int, quantiles: Any = None
) -> Belt:
    pairs.require(LEAST_PAIRS, "calibration")
    if statistic.schema:  # the model decides which columns count, and in what order
        pairs = pairs.read_as(statistic.schema)
    implied = getattr(getattr(statistic, "model", None), "conditions", ())
    pairs = replace(pairs, conditions=pairs.conditions + implied)
    statistic, calibration, edges = calibration_of(statistic, pairs, space, interest)
    null = learn_null(statistic, calibration, seed, edges, quantiles=quantiles)
    support = Support.of(pairs.x)
    return Belt(
        statistic,
        edges.space,
        null,
        pairs.schema,
        pairs.conditions,
        support,
        calibration,
        edges,
        pairs.dropped,
        seed,
    )


def calibration_of(
    statistic: Any, pairs: Pairs, space: Space, interest: Any
) -> tuple[Statistic, Calibration, Edges]:
    """The statistic as a function of the parameters of interest, and the pairs as it sees them."""
    statistic, sample = as_statistic(statistic), pairs.x.sample(64).load()
    wanted = space.index(space.names if interest is None else interest)
    if not wanted or len(set(wanted)) < len(wanted):
        raise ValueError(f"interest must name one or more different parameters of {space}; got {interest!r}.")
    taken = parameters_taken(statistic.parameters, space, wanted)
    statistic = statistic.within(space.select(taken), sample)
    if taken != wanted:
        statistic = profiled(statistic, space.select(taken), [taken.index(i) for i in wanted], sample)
    _check_filled(pairs, space)

    summaries, conditions = [], []
    with progress("Calibrating", len(pairs)) as advance:
        for blocks in pairs.x.chunks():
            summaries.append(statistic.summarise(blocks))
            conditions.append(condition_values(pairs.conditions, blocks))
            advance(len(summaries[-1]))
    order = wanted + [i for i in range(len(space)) if i not in wanted]
    theta, summary, known = pairs.theta[:, order], np.concatenate(summaries), np.concatenate(conditions)
    if np.isnan(known).any():
        raise ValueError(
            f"The known conditions ({GIVEN}=) have missing values. Fill them, or drop those rows."
        )
    calibration = Calibration(
        space.select(order),
        len(wanted),
        space.names,
        theta,
        summary,
        known,
        pairs.weights,
        Outcomes.of(pairs),
    )
    return (
        statistic,
        calibration,
        Edges.of(statistic, space.select(wanted), theta[:, : len(wanted)], summary, known),
    )


def parameters_taken(names: tuple[str, ...] | None, space: Space, wanted: list[int]) -> list[int]:
    """The columns that a model of `names` takes: by name, or else all, or else those of interest."""
    if names and set(names) <= set(space.names) and set(wanted) <= set(space.index(names)):
        return space.index(names)
    if names is None or len(names) == len(space):
        return list(range(len(space)))
    if len(names) == len(wanted):
        return wanted
    raise ValueError(
        f"The model was fitted to {names}, which are neither all of {space} nor those of interest."
    )


def _check_filled(pairs: Pairs, space: Space) -> None:
    """A belt that reached far past its pairs would be an extrapolation."""
    for name, values, lower, upper in zip(
        space.names, np.sort(pairs.theta, axis=0).T, space.lower, space.upper, strict=True
    ):
        for gap, spacing in (
            (values[0] - lower, values[9] - values[0]),
            (upper - values[-1], values[-1] - values[-10]),
        ):
            if gap > max(0.02 * (upper - lower), 10 * spacing):
                raise ValueError(
                    f"The pairs span {name} from {values[0]:.6g} to {values[-1]:.6g}, but the space is "
                    f"({lower:g}, {upper:g}). Narrow the space, or simulate over all of it."
                )
