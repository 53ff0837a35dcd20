"""What `fit` returns, and `save` and `load`."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from importlib import import_module
from pathlib import Path
from typing import Any, Concatenate

import numpy as np

from neyman.belt.belt import Belt
from neyman.belt.calibrate import marginal_belt, toys
from neyman.checks.coverage import Coverage
from neyman.checks.drift import Drift
from neyman.checks.held_out import Check, limit_coverage, redone, run_check
from neyman.checks.misfit import GoodnessOfFit
from neyman.checks.observed import ExperimentObserver, Observer
from neyman.checks.verdict import Verdict, judged, reach, remarks
from neyman.data import Table, find_columns
from neyman.data.glossary import explained
from neyman.data.pairs import Dropped
from neyman.data.results import Estimate, Information, draw
from neyman.data.screening import Notes, screened
from neyman.data.space import Space
from neyman.experiments.impacts import Impacts, Prediction, impacts, prediction
from neyman.experiments.model import BinnedModel
from neyman.files.saved import records
from neyman.models.events import Repeated
from neyman.models.model import Model
from neyman.simulation import Simulator

LEVELS = (0.6827, 0.9, 0.95)


def _of_the_belt[**P, R](method: Callable[Concatenate[Belt, P], R]) -> Callable[Concatenate[Any, P], R]:
    return wraps(method)(lambda analysis, /, *args, **kwargs: method(analysis.belt, *args, **kwargs))


def _with_misfits[**P, R](method: Callable[Concatenate[Belt, P], R]) -> Callable[Concatenate[Any, P], R]:
    """A method of the belt, with the observations that fit badly flagged `unusual` as well."""

    @wraps(method)
    def flagged(analysis: Any, /, x: Any, *args: Any, **options: Any) -> Any:
        result: Any = method(analysis.belt, x, *args, **options)  # type: ignore[arg-type]
        misfits = analysis.observer.unusual(
            analysis.belt.read(x, options.get("given"), options.get("auxiliary"))
        )
        return replace(result, unusual=result.unusual | misfits)

    return flagged  # type: ignore[return-value]


@explained
@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """A trained `model`, its `belt`, and the evidence that the belt covers. Print it for the verdict.

    `space` holds every parameter, and `belt.space` those of interest. `information` is what the model
    captures, `sizes` counts the pairs of each stage (the same ones calibrate and check), and `dropped` the
    rows that could not be used. `notes` says what was grouped, and which columns are suspect.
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
    first_check: Check | None = None  # that of `fit`, once `checked_on` has taken its place

    region = _with_misfits(Belt.region)
    pvalue = _of_the_belt(Belt.pvalue)
    covers = _of_the_belt(Belt.covers)
    critical_value = _of_the_belt(Belt.critical_value)
    upper_limit = _with_misfits(Belt.upper_limit)
    lower_limit = _with_misfits(Belt.lower_limit)
    significance = _with_misfits(Belt.significance)

    def estimate(self, x: Any, *, given: Any = None, auxiliary: Any = None) -> Estimate:
        """The estimate for each observation: `.value` and `.error` are (n, p), in the units of θ.

        The errors are calibrated, so that value ± error holds the truth 68% of the time. `.resolution` keeps
        the model's own: for a likelihood, the curvature at its maximum.
        """
        if self.model is None:
            raise ValueError(
                "This analysis has a statistic but no model, so it gives regions and no estimate."
            )
        x = self.belt.read(x, given, auxiliary)
        whole = self.model.estimate(x)
        estimate = self.observer.calibrated(whole.of(self.belt.space.names))
        outside = ~self.belt.claims(estimate.value, slack=0) & ~estimate.unusable
        return replace(estimate, outside=outside, unusual=estimate.unusual | self.observer.unusual(x, whole))

    def goodness_of_fit(self, x: Any, *, given: Any = None, auxiliary: Any = None) -> GoodnessOfFit:
        """Can any θ in the space have given each observation? Its `.pvalue` is (n,), and needs no truth."""
        return self.observer.goodness_of_fit(self.belt.read(x, given, auxiliary))

    def drift(self, x: Any, *, given: Any = None, auxiliary: Any = None) -> Drift:
        """Can any distribution of θ have given this batch? See its `.pvalue`, and the `.columns` at fault."""
        return self.observer.drift(self.belt.read(x, given, auxiliary))

    @cached_property
    def observer(self) -> Observer:
        """What judges observations by the held-out pairs: their errors, their fit and their drift."""
        first = self.first_check or self.check
        if isinstance(self.model, BinnedModel):
            return ExperimentObserver(self.model, self.belt, self.space, first, first)
        return Observer(self.model, self.belt, self.space, first, first if first.numbers else self.check)

    def coverage(self, level: float = 0.9, *, along: str | None = None) -> Coverage:
        """How often the regions held the truth in the check, along every parameter and known condition.

        Args:
            along: the name of a column of x, or of a parameter, to count along in place of those. Coverage is
                promised along a column only if it is among the known conditions.
        """
        self.belt.null.check(level)
        if along is None:
            return self._checks.get(level) or self.check.coverage(level)
        theta, numbers = self.check.theta, self.check.numbers or Table(np.empty((0, 0)), ())
        names = [
            *(theta.names or ()),
            *(n if n not in (theta.names or ()) else f"x: {n}" for n in numbers.names or ()),
        ]
        (j,) = find_columns([along], names, "the check")
        values = [*theta.values.T, *numbers.values.T][j]
        rows = np.flatnonzero(np.isfinite(values[: len(theta)]))
        return self.check.coverage(level, Table(values[rows, None], (names[j],)), rows)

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
        x, auxiliary = self.belt.statistic.prepared(x, auxiliary)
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
        if gaps := self.belt.gaps:
            inside = gaps.hold(pairs.theta[:, self.space.index(self.belt.space.names)])
            pairs = replace(
                pairs[~inside],
                dropped=pairs.dropped + Dropped({"in a gap of the calibration pairs": int(inside.sum())}),
            )
        check = run_check(self.model, self.belt, pairs.require(10, "a check"))
        sizes, dropped = self.sizes | {"check": len(pairs)}, self.dropped + pairs.dropped
        return replace(
            self, check=check, first_check=self.first_check or self.check, sizes=sizes, dropped=dropped
        )

    def marginal(self, interest: Any) -> Analysis:
        """The analysis of some parameters, with all the others as nuisances.

        It calibrates and checks again from the same pairs, and trains nothing.

        Args:
            interest: the name of a parameter, or a list of names.
        """
        belt, convert = marginal_belt(self.belt, interest, self.seed)
        check = redone(self.check, belt, convert(self.check.summary))
        return replace(self, belt=belt, check=check, sizes=self.sizes | {"check": len(check.pvalue)})

    def impacts(self, x: Any, parameter: str | None = None, *, auxiliary: Any = None) -> Impacts:
        """For one observation of an experiment: the nuisances' pulls and impacts, and the error by source.

        Args:
            parameter: whose error is split; by default the first of interest.
        """
        return impacts(self._binned, self._binned.rows(x, auxiliary), parameter or self.belt.space.names[0])

    def prediction(self, x: Any, *, auxiliary: Any = None) -> Prediction:
        """For one observation of an experiment: its counts in the bins, beside those of the best fit."""
        return prediction(self._binned, self._binned.rows(x, auxiliary))

    def to_pyhf(self, x: Any = None) -> dict[str, Any]:
        """An experiment's likelihood as a HistFactory workspace, which `json.dump` writes and pyhf reads.

        Args:
            x: one observation. By default the workspace holds the expected counts.
        """
        return self._binned.to_pyhf(None if x is None else self.prediction(x).observed, self.belt.space.names)

    @property
    def _binned(self) -> BinnedModel:
        if not isinstance(self.model, BinnedModel):
            raise ValueError(
                "This needs the bins and the nuisances of an experiment. Use fit(Experiment(...))."
            )
        return self.model

    def toys(
        self, simulator: Simulator | None = None, n: int = 10_000, *, seed: int = 0, executor: Any = None
    ) -> Belt:
        """The same statistic as a `Belt` by direct Monte Carlo, to confirm the interval that is published.

        Args:
            simulator: ``sim(theta, rng)``. An experiment needs none.
            n: the number of toys at each θ.
        """
        simulator = simulator or self._binned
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

    def report(self, path: str | Path, figures: str | Path | None = None, *, observed: Any = None) -> Path:
        """Write one self-contained HTML file that starts with the verdict, and return its path.

        Args:
            figures: a folder that gets each figure as a PDF, and its numbers as a CSV.
            observed: one observation of an experiment, whose result then comes first.
        """
        return import_module("neyman.report.page").write_report(
            self, path, figures, observed
        )  # it lies above this

    def plot(self, ax: Any = None, level: float = 0.9) -> Any:
        """Draw `coverage` against θ, and return the axes."""
        return draw(self.coverage(level), ax)

    @property
    def levels(self) -> list[float]:
        """The levels that the verdict rests on: 68.27, 90 and 95%, where the calibration resolves them."""
        return [level for level in LEVELS if not self.belt.null.obstacle(level)]

    @cached_property
    def _checks(self) -> dict[float, Coverage]:
        return {level: self.check.coverage(level) for level in self.levels}

    @cached_property
    def judgement(self) -> Verdict:
        """The verdict's `.status`, which is "pass", "fail" or "inconclusive", and its first sentence."""
        return judged(list(self._checks.values()), self.check, self.space, self.notes)

    @cached_property
    def remarks(self) -> list[str]:
        """The verdict's further sentences: how far it reaches, and what else the check has found."""
        checks = list(self._checks.values())
        vouched = reach(checks, self.check, limit_coverage(self.belt, self.seed)) if self.trusted else []
        return vouched + remarks(checks, self.check, self.belt)

    @property
    def trusted(self) -> bool:
        """Whether the verdict is that the intervals can be trusted."""
        return self.judgement.status == "pass"

    @property
    def stages(self) -> str:
        """`sizes`, in words."""
        sizes = dict(self.sizes)
        if self.check.order is not None:
            sizes = {
                "calibrate and cross-check" if stage == "calibrate" else stage: n
                for stage, n in sizes.items()
                if stage != "check"
            }
        return ", ".join(f"{n:,} to {stage}" for stage, n in sizes.items())

    def verdict(self) -> str:
        """In plain words, whether the intervals can be trusted, and what that vouches for."""
        return "\n".join([self.judgement.text, *self.remarks])

    def __repr__(self) -> str:
        nuisances = [name for name in self.space.names if name not in self.belt.space.names]
        checks = self._checks.values()
        lines = [self.verdict(), "", f"Space        {self.belt.space}"]
        lines += [f"Nuisances    {self.space.select(self.space.index(nuisances))}"] if nuisances else []
        lines += [] if isinstance(self.model, BinnedModel) else [f"Features     {self.belt.schema}"]
        lines += [f"Sentinels    {self.notes.about_sentinels()}"] if self.notes.sentinels else []
        lines += [f"Model        {self.model!r}"] if self.model else []
        lines.append(f"Belt         {self.belt.statistic!r}, {self.belt.null}")
        lines.append(f"Pairs        {self.stages}. {self.dropped}")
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
