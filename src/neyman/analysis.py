"""`fit`: split the pairs, train, calibrate and check."""

from __future__ import annotations

import copy
import html
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neyman.belt.belt import SLACK, Belt
from neyman.belt.calibrate import BOUNDS_SHARE, belt_from, check_simulated, extended, parameters_taken
from neyman.belt.choice import default_belt, statistic_maker
from neyman.belt.further_draws import on_bounds
from neyman.belt.limits import Limits, Significance
from neyman.belt.regions import Regions
from neyman.checks.coverage import Coverage, coverage, overall_verdict
from neyman.checks.held_out import Check, run_check
from neyman.data.inputs import check_level
from neyman.data.pairs import Dropped, Pairs, as_pairs
from neyman.data.results import Estimate, Information, draw
from neyman.data.space import Space
from neyman.files.archive import save
from neyman.models.choice import best_ansatz
from neyman.models.events import IndependentEvents, Repeated
from neyman.models.model import Model, RatioModel
from neyman.null.learned import accepted
from neyman.null.toys import ToyBelt, toys
from neyman.numerics import Array
from neyman.simulation import Simulator, open_executor, simulate
from neyman.statistics import Statistic, as_statistic, likelihood_ratio

LEAST_PAIRS = 400
MOST_PROFILED = 10
LEVELS = (0.6827, 0.9, 0.95)  # the summary reports these, where the calibration resolves them


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A trained model, its belt, and the evidence that the belt covers. Print it for the verdict.

    Tests, regions, limits and significance are those of its `belt`.
    """

    model: Any
    belt: Belt
    check: Check
    information: Information | None
    space: Space  # every parameter; `belt.space` has those of interest
    sizes: dict[str, int]
    dropped: Dropped
    seed: int
    source: dict[str, Any] = field(default_factory=dict)  # the files and options of `neyman fit`

    def estimate(self, x: Any, *, given: Any = None) -> Estimate:
        if self.model is None:
            raise ValueError(
                "This analysis has a statistic but no model, so it gives regions and no estimate."
            )
        estimate = self.model.estimate(self.belt.schema.read(x, given))
        return estimate.of(self.belt.space.names)

    def region(self, x: Any, level: float = 0.9, **options: Any) -> Regions:
        return self.belt.region(x, level, **options)

    def pvalue(self, theta: Any, x: Any, **options: Any) -> Array:
        return self.belt.pvalue(theta, x, **options)

    def covers(self, theta: Any, x: Any, level: float = 0.9, **options: Any) -> Array:
        return self.belt.covers(theta, x, level, **options)

    def critical_value(self, theta: Any, level: float = 0.9, **options: Any) -> Array:
        return self.belt.critical_value(theta, level, **options)

    def upper_limit(self, x: Any, level: float = 0.95, **options: Any) -> Limits:
        return self.belt.upper_limit(x, level, **options)

    def lower_limit(self, x: Any, level: float = 0.95, **options: Any) -> Limits:
        return self.belt.lower_limit(x, level, **options)

    def significance(self, x: Any, null: float | None = None, **options: Any) -> Significance:
        return self.belt.significance(x, null, **options)

    def coverage(self, level: float = 0.9) -> Coverage:
        """The check on the pairs set aside for it, along every parameter and known condition."""
        self.belt.null.check(check_level(level))
        return coverage(
            self.check.theta, accepted(self.check.pvalue, level), level, weights=self.check.weights
        )

    def checked_on(self, theta: Any, x: Any, *, weights: Any = None, given: Any = None) -> Analysis:
        """The same analysis, with its check redone on other pairs."""
        pairs = as_pairs(theta, x, weights=weights, given=given, space=self.space, schema=self.belt.schema)
        check = run_check(self.model, self.belt, pairs.require(10, "a check"))
        return replace(
            self, check=check, sizes=self.sizes | {"check": len(pairs)}, dropped=self.dropped + pairs.dropped
        )

    def toys(self, simulator: Simulator, n: int = 10_000, *, seed: int = 0, executor: Any = None) -> ToyBelt:
        """The same statistic, calibrated by direct Monte Carlo: to confirm the interval that is published."""
        if self.belt.conditions:
            raise ValueError(
                "Toys cannot fix known conditions. Call neyman.toys with a simulator that holds them fixed."
            )
        statistic = getattr(self.belt.statistic, "full", self.belt.statistic)
        return toys(
            statistic, simulator, self.space, n, interest=self.belt.space.names, seed=seed, executor=executor
        )

    def for_events(
        self, simulator: Simulator, events: Any, n: int = 40_000, *, seed: int = 0, executor: Any = None
    ) -> Analysis:
        """An analysis of observations that each hold `events` independent events: a number, or (least, most).

        This model is kept. `n` such observations are simulated, to calibrate and check at each size, and a
        fifth as many again to measure the model's bias.
        """
        repeated = Repeated(simulator, events)
        pilot = as_pairs(
            *simulate(repeated, self.space, max(n // 5, 100), seed=(seed, 4), executor=executor),
            space=self.space,
        )
        model = IndependentEvents(self.model).fit_pairs(
            pilot.of_parameters(_columns_of(self.model, self.belt, self.space))
        )
        names = self.belt.space.names
        return fit(
            simulator=repeated,
            space=self.space,
            n=n,
            interest=names,
            model=model,
            executor=executor,
            seed=seed,
        )

    def save(self, path: str | Path) -> None:
        save(self, path)

    def signature(self) -> Array:
        return self.belt.signature()

    def report(self, path: str | Path, **options: Any) -> Path:
        """Write one self-contained HTML file that starts with the verdict."""
        from neyman.report.page import write_report

        return write_report(self, path, **options)

    def plot(self, ax: Any = None, level: float = 0.9) -> Any:
        return draw(self.coverage(level), ax)

    @property
    def levels(self) -> list[float]:
        return [level for level in LEVELS if self.belt.null.resolves(level)]  # type: ignore[attr-defined]

    def verdict(self) -> str:
        """In plain words, whether the intervals can be trusted."""
        checks = [self.coverage(level) for level in self.levels]
        if failed := [check for check in checks if not check.ok]:
            return (
                f"DO NOT TRUST these intervals: at {100 * failed[0].level:.4g}% they cover "
                f"{failed[0].worst}. Simulate more pairs there, or narrow the space."
            )
        if overall_verdict(checks) == "pass":
            return "The intervals can be trusted: they passed the coverage check on pairs set aside for it."
        return (
            f"INCONCLUSIVE: no under-coverage was found, but {checks[0].effective_size:,.0f} check pairs "
            "cannot rule it out. Give more pairs, or check on further ones."
        )

    def __repr__(self) -> str:
        nuisances = [name for name in self.space.names if name not in self.belt.space.names]
        lines = [self.verdict(), "", f"Space        {self.belt.space}"]
        lines += [f"Nuisances    {self.space.select(self.space.index(nuisances))}"] if nuisances else []
        lines += [f"Model        {self.model!r}"] if self.model else []
        lines.append(f"Belt         {self.belt.statistic!r}, {self.belt.null}")
        lines.append(
            "Pairs        "
            + ", ".join(f"{n:,} to {stage}" for stage, n in self.sizes.items())
            + f". {self.dropped}"
        )
        lines += [f"Information  {self.information.heading().partition(': ')[2]}"] if self.information else []
        for check in map(self.coverage, self.levels):
            lines.append(
                f"At {100 * check.level:.4g}%".ljust(13)
                + f"{check.verdict}: covered {check.mean:.3f}; worst {check.worst}"
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def fit(
    theta: Any = None,
    x: Any = None,
    *,
    simulator: Simulator | None = None,
    space: Space | None = None,
    n: int | None = None,
    proposal: Any = None,
    interest: Any = None,
    given: Any = None,
    weights: Any = None,
    model: Model | None = None,
    statistic: Any = None,
    encoder: Any = None,
    periodic: Any = None,
    executor: Any = None,
    store: Any = None,
    seed: int = 0,
) -> Analysis:
    """Train, calibrate and check, each on its own share of the pairs, or of `n` draws from `simulator`.

    interest: the parameters that regions are for; the rest are nuisances.
    given: columns of x, or separate values, that are known; coverage then holds at each of their values.
    model: by default a Gaussian Ansatz, with one peak or several as held-out pairs prefer. A copy of an
        unfitted model is trained; a fitted one is used as it is, and must not have seen these pairs.
    statistic: `likelihood_ratio` where the model has a likelihood and `waldo` where not; or either of those,
        `bayes_factor` or `posterior_density`, or its name; or your own ``f(theta, x)``, which needs no model.
    """
    make = statistic_maker(statistic, model)
    if model is not None and (not isinstance(model, Model) or encoder is not None or periodic is not None):
        raise ValueError(
            "model must be a neyman model, such as Regression(estimator), and takes encoder= itself."
        )
    if model is None and isinstance(statistic, Statistic):
        model = getattr(statistic, "model", None)
    trains = make is not None if model is None else model.seen is None
    rng = np.random.default_rng((seed, 1))
    with open_executor(executor) as workers:
        extra = 0
        if simulator is not None:
            space, n = check_simulated(theta, x, weights, space, n)
            extra = int(n * BOUNDS_SHARE / 2) * (proposal is None and store is None)
            theta, x = simulate(
                simulator, space, n - extra, seed=seed, proposal=proposal, executor=workers, store=store
            )
        elif n is not None or proposal is not None:
            raise ValueError("n and proposal need a simulator. Give one, or leave them out.")
        pairs = as_pairs(theta, x, weights=weights, given=given, space=space).require(
            LEAST_PAIRS - extra, "fit"
        )
        training, calibration, checking = pairs.split(_shares(pairs) if trains else [0, 0.8], rng)
        if space is None:  # nothing is claimed where no calibration pair lies
            space = Space.around(pairs.names, calibration.theta)
            checking = checking[space.contains(checking.theta, SLACK)]
        wanted = space.index(space.names if interest is None else interest)
        if simulator is not None:
            calibration = extended(calibration, simulator, on_bounds(space, extra, rng), (seed, 1), workers)

    if trains:
        if len(space) > MOST_PROFILED:  # the likelihood is then averaged over the nuisances
            training = training.of_parameters(wanted)
        if model is None:
            model = best_ansatz(training, encoder=encoder, periodic=periodic, seed=seed)
        else:
            model = copy.copy(model).fit_pairs(training)
    calibrated = partial(belt_from, pairs=calibration, space=space, interest=interest, seed=seed)
    if statistic is None and make is likelihood_ratio:
        belt = default_belt(model, calibrated)
    else:
        belt = calibrated(make(model) if make else as_statistic(statistic))
    checking = checking.read_as(belt.schema)
    information = None
    if isinstance(model, RatioModel):
        information = model.information_in(checking.of_parameters(_columns_of(model, belt, space)))
    sizes = {"train": len(training), "calibrate": len(calibration), "check": len(checking)}
    return Analysis(
        model, belt, run_check(model, belt, checking), information, space, sizes, calibration.dropped, seed
    )


def _columns_of(model: Model, belt: Belt, space: Space) -> list[int]:
    return parameters_taken(model.fitted.space.names, space, space.index(belt.space.names))


def _shares(pairs: Pairs) -> list[float]:
    """Of training and calibration. Wide or ragged x takes more learning, and no more calibration."""
    simple = (
        sum(len(part.columns) if part.form == "Table" else 100 for part in pairs.schema.parts.values()) <= 4
    )
    calibration = min(0.52 if simple else 0.32, 200_000 / len(pairs))
    return [1 - calibration - min(0.15 if simple else 0.13, 100_000 / len(pairs)), calibration]
