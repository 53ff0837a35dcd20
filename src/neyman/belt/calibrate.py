"""`calibrate` and `toys`: from a statistic and pairs, or a simulator, to a belt."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.further_draws import adaptive_draws, default_proposal, on_bounds
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_table
from neyman.data.pairs import Pairs, condition_values
from neyman.data.screening import screened
from neyman.data.space import Space
from neyman.data.support import Support
from neyman.null.calibration import Calibration, Outcomes, interest_first
from neyman.null.edges import Edges
from neyman.null.logarithmic import learned
from neyman.null.regressors import LEVELS, Regressors
from neyman.null.toys import ToyNull
from neyman.numerics import Array
from neyman.numerics.progress import progress
from neyman.simulation import Simulator, open_executor, simulate, simulate_at
from neyman.statistics import Statistic, as_statistic, profiled
from neyman.statistics.function import Function
from neyman.statistics.profiling import reprofiled

LEAST_PAIRS = 100
BOUNDS_SHARE = 0.1  # of simulated calibration pairs, put on the bounds, where a fit has least support
_ROUNDS = 3


@explained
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
    groups: Any = None,
    regressor: Any = None,
    levels: Sequence[float] = LEVELS,
    adaptive: bool = False,
    observed: Any = None,
    executor: Any = None,
    store: Any = None,
    seed: int = 0,
) -> Belt:
    """Learn the distribution of `statistic` at every θ, and return the `Belt` that follows from it.

    Give pairs (theta, x) that the statistic was not trained on, or else a simulator and a space.

    Args:
        statistic: what is tested, such as `likelihood_ratio(model)` or `waldo(model)`; or your own
            ``f(theta, x)``, which broadcasts over leading axes and is large where θ fits badly.
        space: a `Space`: the names and bounds of the parameters. With pairs, it defaults to their range.
        n: the number of pairs to simulate; by default 100,000.
        regressor: a quantile regressor to use in place of the built-in estimate, or a function from a level
            to one.
        levels: the confidence levels at which `regressor` is fitted. Those between them are interpolated.
        adaptive: whether to spend 70% of the draws where the critical value is least certain.
        observed: observations, in the form of x. Draws then go where they decide the edges of their regions.
    """
    statistic = as_statistic(statistic)
    regressors = None if regressor is None else Regressors.of(regressor, levels, seed)
    build = partial(belt_from, statistic, interest=interest, seed=seed, regressors=regressors)
    checked = partial(screened, weights=weights, given=given, space=space, schema=statistic.schema)
    if simulator is None:
        if adaptive or observed is not None or n is not None or proposal is not None:
            raise ValueError(
                "n, proposal, adaptive and observed need a simulator. Give one, or leave them out."
            )
        if space is None and statistic.parameters:  # take the model's names for columns that have none
            table = as_table(theta, "theta") if theta is not None else None
            if table and table.names is None and table.values.shape[1] == len(statistic.parameters):
                theta = replace(table, names=statistic.parameters)
        pairs, notes = checked(theta, x, groups=groups)
        pairs.require(LEAST_PAIRS, "calibration")
        (notes if statistic.training else replace(notes, giveaways={})).warn()
        return build(pairs, space or Space.around(pairs.names, pairs.theta))

    space, n = check_simulated(theta, x, weights, groups, space, n)
    adaptive = adaptive or observed is not None
    spread = default_proposal(space) if proposal is None and store is None else proposal
    if adaptive and store is not None:
        raise ValueError("A store holds draws from one proposal, so it cannot be adaptive. Leave one out.")
    later = int(n * (0.7 if adaptive else BOUNDS_SHARE * (proposal is None and store is None)))
    with open_executor(executor) as workers:
        first = simulate(
            simulator, space, n - later, seed=(seed, 2), proposal=spread, executor=workers, store=store
        )
        pairs, rng = checked(*first, groups=False)[0], np.random.default_rng((seed, 2))
        for step, part in enumerate(np.array_split(np.arange(later), _ROUNDS if adaptive else 1)):
            if adaptive:
                more = adaptive_draws(build(pairs, space), space, len(part), observed, rng)
            else:
                more = on_bounds(space, len(part), rng, spread)
            pairs = extended(pairs, simulator, more, (seed, 3, step), workers)
    return build(pairs, space)


@explained
def toys(
    statistic: Any,
    simulator: Simulator,
    space: Space,
    n: int = 10_000,
    *,
    interest: Any = None,
    seed: int = 0,
    executor: Any = None,
) -> Belt:
    """A `Belt` by direct Monte Carlo, which simulates afresh at each θ that it tests.

    Its p-value, (1 + toys with T ≥ t) / (1 + n), is valid for any n. With nuisances, it is the largest over
    up to 33 values of them that the observation allows. A region stops early at each θ that is clearly in or
    out, and so spends its simulations near the end points.

    Args:
        statistic: what is tested, such as `likelihood_ratio(model)` or `waldo(model)`; or your own
            ``f(theta, x)``, which broadcasts over leading axes and is large where θ fits badly.
        n: the number of toys at each θ.
    """
    stack = ExitStack()  # workers stay up for as long as the belt lives
    executor = stack.enter_context(open_executor(executor))
    draws = simulate(simulator, space, int(np.clip(n // 5, 60, 2_000)), seed=(seed, 1), executor=executor)
    pilot = as_pairs(*draws, space=space, schema=as_statistic(statistic).schema)
    bound, pairs = calibration_of(statistic, pilot.require(30, "starting toys"), space, interest)
    null = ToyNull(bound, pairs, Edges.of(bound, pairs), simulator, pilot.schema, n, seed, executor)
    weakref.finalize(null, stack.close)
    return Belt(null, pilot.schema, (), Support.of(pilot.x), pilot.dropped)


def check_simulated(
    theta: Any, x: Any, weights: Any, groups: Any, space: Space | None, n: int | None
) -> tuple[Space, int]:
    if theta is not None or x is not None or weights is not None or not (groups is None or groups is False):
        raise ValueError("Give either pairs (theta, x, weights, groups) or a simulator, not both.")
    if space is None:
        raise ValueError("A simulator needs a space, such as space=Space(mu=(0, 20)).")
    return space, 100_000 if n is None else n


def extended(pairs: Pairs, simulator: Simulator, theta: Array, seed: Any, executor: Any) -> Pairs:
    """`pairs`, and new ones simulated at `theta`."""
    if not len(theta):
        return pairs
    more = as_pairs(
        theta,
        simulate_at(simulator, theta, seed=seed, executor=executor),
        space=pairs.space,
        schema=pairs.schema,
    )
    return pairs.followed_by(more)


def belt_from(
    statistic: Statistic, pairs: Pairs, space: Space, interest: Any, seed: int, regressors: Any = None
) -> Belt:
    implied = getattr(getattr(statistic, "model", None), "conditions", ())
    pairs = replace(pairs.require(LEAST_PAIRS, "calibration"), conditions=pairs.conditions + implied)
    null = learned(*calibration_of(statistic, pairs, space, interest), seed, regressors)
    return Belt(null, pairs.schema, pairs.conditions, Support.of(pairs.x), pairs.dropped)


def marginal_belt(belt: Belt, interest: Any, seed: int) -> tuple[Belt, Callable[[Array], Array]]:
    """The belt of other parameters of interest from the same pairs, and from old summaries to new ones."""
    pairs: Any = belt.pairs
    names = pairs.parameters.select(_of_interest(pairs.parameters, interest)).names
    statistic, convert = reprofiled(belt.statistic, belt.space, names, pairs.summary[:32])
    theta = pairs.theta[:, pairs.space.index(pairs.original)][:, interest_first(pairs.parameters, names)]
    pairs = replace(pairs, of_interest=names, theta=theta, summary=convert(pairs.summary))
    return replace(belt, null=learned(statistic, pairs, seed, None)), convert


def _of_interest(space: Space, interest: Any) -> list[int]:
    wanted = space.of_interest(interest)
    if not wanted or len(set(wanted)) < len(wanted):
        raise ValueError(f"interest must name one or more different parameters of {space}; got {interest!r}.")
    return wanted


def calibration_of(
    statistic: Any, pairs: Pairs, space: Space, interest: Any
) -> tuple[Statistic, Calibration]:
    """The statistic as a function of the parameters of interest, and the pairs as it sees them."""
    statistic, sample = as_statistic(statistic), pairs.x.sample(64).load()
    if isinstance(statistic, Function):
        statistic = statistic.with_room_for(pairs.x)
    wanted = _of_interest(space, interest)
    taken = parameters_taken(statistic.parameters, space, wanted)
    statistic = statistic.within(space.select(taken), sample)
    if taken != wanted:
        statistic = profiled(
            statistic, space.select(taken), [taken.index(i) for i in wanted], statistic.summarise(sample)
        )
    check_filled(pairs, space)

    summary, known = summarised(statistic, pairs, "Calibrating")
    if not np.isfinite(known).all():
        raise ValueError(
            "The known conditions (given=) have missing values or infinities. Fill them, or drop those rows."
        )
    names = space.select(wanted).names
    theta = pairs.theta[:, interest_first(space, names)]
    return statistic, Calibration(
        space, names, theta, summary, known, pairs.weights, pairs.groups, Outcomes.of(pairs)
    )


def summarised(statistic: Statistic, pairs: Pairs, label: str) -> tuple[Array, Array]:
    """Each x as the statistic sees it, and its known conditions."""
    summaries, conditions = [], []
    with progress(label, len(pairs)) as advance:
        for blocks in pairs.x.chunks():
            summaries.append(statistic.summarise(blocks))
            conditions.append(condition_values(pairs.conditions, blocks))
            advance(len(summaries[-1]))
    return np.concatenate(summaries), np.concatenate(conditions)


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


def check_filled(pairs: Pairs, space: Space) -> None:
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
