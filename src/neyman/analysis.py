"""What `fit` returns, and `save` and `load`."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, Concatenate

from neyman.belt.belt import Belt
from neyman.belt.calibrate import marginal_belt, toys
from neyman.checks.coverage import Coverage, coverage
from neyman.checks.held_out import Check, converted, run_check
from neyman.checks.verdict import verdict_in_words
from neyman.data.glossary import explained
from neyman.data.pairs import Dropped
from neyman.data.results import Estimate, Information, draw
from neyman.data.screening import Notes, screened
from neyman.data.space import Space
from neyman.files.saved import records
from neyman.models.events import Repeated
from neyman.models.model import Model
from neyman.null.protocol import accepted
from neyman.simulation import Simulator

LEVELS = (0.6827, 0.9, 0.95)


def _of_the_belt[**P, R](method: Callable[Concatenate[Belt, P], R]) -> Callable[Concatenate[Any, P], R]:
    return wraps(method)(lambda analysis, /, *args, **kwargs: method(analysis.belt, *args, **kwargs))


@explained
@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A trained `model`, its `belt`, and the evidence that the belt covers. Print it for the verdict.

    `space` holds every parameter, and `belt.space` those of interest. `information` is what the model
    captures, `sizes` counts the pairs of each stage, and `dropped` the rows that could not be used. `notes`
    says what was grouped, and which columns are suspect.
    """

    model: Any
    belt: Belt
    check: Check
    information: Information | None
    space: Space
    sizes: dict[str, int]
    dropped: Dropped
    seed: int
    notes: Notes = field(default_factory=Notes)
    source: dict[str, Any] = field(default_factory=dict)  # the files and options of `neyman fit`

    region = _of_the_belt(Belt.region)
    pvalue = _of_the_belt(Belt.pvalue)
    covers = _of_the_belt(Belt.covers)
    critical_value = _of_the_belt(Belt.critical_value)
    upper_limit = _of_the_belt(Belt.upper_limit)
    lower_limit = _of_the_belt(Belt.lower_limit)
    significance = _of_the_belt(Belt.significance)

    def estimate(self, x: Any, *, given: Any = None, auxiliary: Any = None) -> Estimate:
        """The estimate for each observation: `.value` and `.error` are (n, p), in the units of θ.

        For a model of the likelihood these are its maximum and curvature. Only regions are calibrated.
        """
        if self.model is None:
            raise ValueError(
                "This analysis has a statistic but no model, so it gives regions and no estimate."
            )
        estimate = self.model.estimate(self.belt.read(x, given, auxiliary))
        return estimate.of(self.belt.space.names)

    def coverage(self, level: float = 0.9) -> Coverage:
        """How often the regions held the truth in the check, along every parameter and known condition."""
        self.belt.null.check(level)
        check, groups = self.check, False if self.check.groups is None else self.check.groups
        return coverage(
            check.theta, accepted(check.pvalue, level), level, weights=check.weights, groups=groups
        )

    def checked_on(
        self,
        theta: Any,
        x: Any,
        *,
        weights: Any = None,
        given: Any = None,
        groups: Any = None,
        auxiliary: Any = None,
    ) -> Analysis:
        """The same analysis, with its check and verdict redone on other pairs that it has not seen.

        Args:
            auxiliary: the measurements of `Constrained` parameters, by name. By default they are drawn.
        """
        given, schema = self.belt.known_apart(given), self.belt.schema
        pairs, _ = screened(
            theta,
            x,
            weights=weights,
            given=given,
            groups=groups,
            space=self.space,
            schema=schema,
            auxiliary=auxiliary,
        )
        check = run_check(self.model, self.belt, pairs.require(10, "a check"))
        return replace(
            self, check=check, sizes=self.sizes | {"check": len(pairs)}, dropped=self.dropped + pairs.dropped
        )

    def marginal(self, interest: Any) -> Analysis:
        """The analysis of some parameters, with all the others as nuisances.

        It calibrates and checks again from the same pairs, and trains nothing.

        Args:
            interest: the name of a parameter, or a list of names.
        """
        belt, convert = marginal_belt(self.belt, interest, self.seed)
        check = converted(self.check, belt, convert(self.check.summary))
        return replace(self, belt=belt, check=check, sizes=self.sizes | {"check": len(check.pvalue)})

    def toys(self, simulator: Simulator, n: int = 10_000, *, seed: int = 0, executor: Any = None) -> Belt:
        """The same statistic as a `Belt` by direct Monte Carlo, to confirm the interval that is published.

        Args:
            n: the number of toys at each θ.
        """
        if self.belt.conditions:
            raise ValueError(
                "Toys cannot fix known conditions. Call neyman.toys with a simulator that holds them fixed."
            )
        statistic = getattr(self.belt.statistic, "full", self.belt.statistic)
        return toys(
            statistic, simulator, self.space, n, interest=self.belt.space.names, seed=seed, executor=executor
        )

    def for_events(
        self,
        simulator: Simulator,
        events: Any,
        n: int = 40_000,
        *,
        estimator: str = "maximum",
        seed: int = 0,
        executor: Any = None,
    ) -> Analysis:
        """An analysis of observations that each hold many independent events, as a list of (mᵢ, k) arrays.

        This model is kept, and its log-ratios are added over the events.

        Args:
            simulator: ``sim(theta, rng)``, which returns one event for each row of θ.
            events: how many an observation holds: a number, or (least, most).
            n: the number of such observations that are simulated, to calibrate and check at each size. A
                fifth as many again measure the model's bias.
            estimator: "maximum" of the summed log-ratio, or "weighted_mean" of the events' own estimates.
        """
        from neyman.fitting import fit_events

        return fit_events(self, Repeated(simulator, events), n, estimator, seed, executor)

    def save(self, path: str | Path) -> None:
        """Write the analysis as one file, which `load` reads."""
        save(self, path)

    def report(self, path: str | Path, figures: str | Path | None = None) -> Path:
        """Write one self-contained HTML file that starts with the verdict, and return its path.

        Args:
            figures: a folder that gets each figure as a PDF, and its numbers as a CSV.
        """
        return import_module("neyman.report.page").write_report(self, path, figures)  # it lies above this

    def plot(self, ax: Any = None, level: float = 0.9) -> Any:
        """Draw `coverage` against θ, and return the axes."""
        return draw(self.coverage(level), ax)

    @property
    def levels(self) -> list[float]:
        """The levels that the verdict rests on: 68.27, 90 and 95%, where the calibration resolves them."""
        return [level for level in LEVELS if not self.belt.null.obstacle(level)]

    def verdict(self) -> str:
        """In plain words, whether the intervals can be trusted."""
        return verdict_in_words([self.coverage(level) for level in self.levels], self.notes)

    def __repr__(self) -> str:
        nuisances = [name for name in self.space.names if name not in self.belt.space.names]
        checks = [self.coverage(level) for level in self.levels]
        lines = [verdict_in_words(checks, self.notes), "", f"Space        {self.belt.space}"]
        lines += [f"Nuisances    {self.space.select(self.space.index(nuisances))}"] if nuisances else []
        lines.append(f"Features     {self.belt.schema}")
        lines += [f"Sentinels    {self.notes.about_sentinels()}"] if self.notes.sentinels else []
        lines += [f"Model        {self.model!r}"] if self.model else []
        lines.append(f"Belt         {self.belt.statistic!r}, {self.belt.null}")
        stages = ", ".join(f"{n:,} to {stage}" for stage, n in self.sizes.items())
        lines.append(f"Pairs        {stages}. {self.dropped}")
        lines += [f"Grouped      {self.notes.grouped}"] if self.notes.grouped else []
        lines += [f"Information  {self.information.heading().partition(': ')[2]}"] if self.information else []
        for check in checks:
            lines.append(
                f"At {100 * check.level:.4g}%".ljust(13)
                + f"{check.verdict}: covered {check.mean:.3f}; worst {check.worst}"
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


@explained
def save(thing: Analysis | Belt | Model, path: str | Path) -> None:
    """Write one file, which appears whole or not at all. It holds simulated rows, and no code.

    Args:
        thing: an analysis, a belt other than that of toys, or a fitted model.
    """
    if isinstance(thing, Analysis):
        records.write(path, thing.model, thing.belt, thing)
    elif isinstance(thing, Belt) and not thing.null.simulates:
        records.write(path, belt=thing)
    elif isinstance(thing, Model) and thing.require_fitted():
        records.write(path, model=thing)
    else:
        kind = "belt of toys" if isinstance(thing, Belt) else type(thing).__name__
        raise ValueError(f"An analysis, a calibrated belt or a fitted model can be saved; a {kind} cannot.")


@explained
def load(path: str | Path, *objects: Any) -> Any:
    """Read the analysis, belt or model that `save` wrote, with this release or any earlier one.

    If the method of calibration has changed since, it calibrates again from the stored pairs, and says so.

    Args:
        objects: your own functions and networks, which no file holds, in the order that the error lists
            them. They must give the answers that they gave when the file was saved. A fitted estimator may
            follow, in place of a stored one that fails under a newer scikit-learn.
    """
    model, belt, rest = records.read(path, objects)
    return Analysis(model, belt, **rest) if belt and rest else belt or model
