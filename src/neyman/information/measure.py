"""The public functions: inputs checked, and terms turned into a value with its error."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neyman.data import Observations, Table, join
from neyman.data.glossary import explained
from neyman.data.input_check import as_pairs
from neyman.data.inputs import as_observations, as_table, check_lengths
from neyman.data.pairs import Dropped, Pairs
from neyman.data.related import group_numbers, groups_shown_by, without_copies
from neyman.data.results import Information
from neyman.data.schema import Part, Schema
from neyman.information.contest import hold_contest
from neyman.information.ranked import FOLDS, Column, Sample, columns_of, normal_scores
from neyman.numerics import Array
from neyman.numerics.samples import effective_size, mean_and_error, shuffled

_NATS_IN = {"nats": 1.0, "bits": float(np.log(2))}
_LEAST_PAIRS, _MOST_PAIRS = 100, 250_000


@dataclass(frozen=True, repr=False)
class Measured(Information):
    """`Information`, with the name of the `critic` that measured it and the rows that were `dropped`."""

    critic: str = ""
    dropped: Dropped = field(default_factory=lambda: Dropped({}))
    quantity: str = "Mutual information"
    grouped: str = ""

    def heading(self) -> str:
        heading = super().heading().replace(Measured.quantity, self.quantity)
        return "\n".join(filter(None, [heading, self.grouped, str(self.dropped) * bool(self.dropped.total)]))


@explained
def mutual_information(
    theta: Any,
    x: Any,
    *,
    given: Any = None,
    weights: Any = None,
    groups: Any = None,
    unit: str = "nats",
    seed: int = 0,
) -> Measured:
    """I(θ; x) = E log [p(θ, x) / (p(θ) p(x))], cross-fitted, as a `.value` with its standard `.error`.

    The error is statistical: dependence that no critic learns from these pairs lowers the value. Only the
    order of the values in a table's column matters.

    Args:
        theta: n rows of numbers or text, in any number of columns.
        given: names of columns of x, or (n, g) values. The result is then I(θ; x, given) - I(θ; given).
    """
    found = _measure(theta, x, None, given, weights, groups, unit, seed)
    quantity = found.quantity if given is None else "Conditional information"
    return replace(found, value=max(found.value, 0.0), quantity=quantity)


@explained
def information_gain(
    theta: Any,
    x: Any,
    baseline: Any,
    *,
    given: Any = None,
    weights: Any = None,
    groups: Any = None,
    unit: str = "nats",
    seed: int = 0,
) -> Measured:
    """I(θ; x) - I(θ; baseline), for two representations of the same events, row for row.

    The difference is taken event by event, so the fluctuations that both share are not in its error.
    The result has the form that `mutual_information` gives, and can be negative.

    Args:
        theta: n rows of numbers or text, in any number of columns.
        baseline: the other representation, in any form that x can take.
        given: names of columns of x, or (n, g) values, which both representations then include.
    """
    if baseline is None:
        raise ValueError("Give a baseline to compare x with, or use mutual_information(theta, x).")
    return replace(
        _measure(theta, x, baseline, given, weights, groups, unit, seed), quantity="Information gain"
    )


def _measure(
    theta: Any, x: Any, baseline: Any, given: Any, weights: Any, groups: Any, unit: str, seed: int
) -> Measured:
    if unit not in _NATS_IN:
        raise ValueError(f'unit must be "nats" or "bits"; got {unit!r}.')
    sample, reference, dropped = _samples(
        theta, x, baseline, given, weights, groups, np.random.default_rng(seed)
    )
    best = hold_contest(sample, seed)
    values, learned, capped = best.terms.values, best.learned, best.saturated or best.rising
    if reference is not None:
        subtracted, what = hold_contest(reference, seed), "given" if baseline is None else "the baseline"
        if subtracted.saturated or (subtracted.rising and subtracted.terms.mean > np.log(len(sample)) / 2):
            raise ValueError(
                f"Alone, {what} fixes theta more sharply than {len(sample):,} pairs can resolve, so no "
                "difference from it can be measured. Leave out any copy of theta, or give more pairs."
            )
        if subtracted.rising:
            warnings.warn(
                f"The information in {what} is still rising with the number of pairs, so this difference "
                "can be off by more than its error, either way. Give more pairs, or fewer columns.",
                stacklevel=3,
            )
        values = values - subtracted.terms.values
        learned, capped = learned or subtracted.learned, capped and not subtracted.rising
    value, error = np.average(values, weights=sample.weights), _error(values, sample, learned)
    nats = _NATS_IN[unit]
    count = len(np.unique(sample.groups))
    grouped = f"The {len(sample):,} rows were kept together in {count:,} groups." * (count < len(sample))
    return Measured(
        float(value / nats), error / nats, capped, unit, best.terms.critic, dropped, grouped=grouped
    )


def _error(values: Array, sample: Sample, learned: bool) -> float:
    _, error = mean_and_error(values, sample.weights, sample.groups)
    if learned:  # one training can go better than another, which only the folds' means show
        means = [np.average(values[rows], weights=sample.weights[rows]) for rows in sample.fold_rows()]
        error = max(error, np.std(means, ddof=1) / np.sqrt(FOLDS))
    # Near independence the terms vanish, and what remains is the scatter of the fit itself.
    size = effective_size(np.bincount(sample.groups, sample.weights))
    floor = np.sqrt(sample.theta.shape[1] * max(sample.x.shape[1], 1) / 2) / size
    return float(np.hypot(error, floor))


def _samples(
    theta: Any, x: Any, baseline: Any, given: Any, weights: Any, groups: Any, rng: np.random.Generator
) -> tuple[Sample, Sample | None, Dropped]:
    """The usable rows, shuffled: with x and the conditions, and with what is to be subtracted."""
    if theta is None:
        raise ValueError("Give both theta and x.")
    table = as_table(theta, "theta")
    Part.of(table)  # refuses text that identifies rows
    # Row numbers stand in for θ, which may here be wider than a model's, or hold text.
    numbers = np.where(np.isfinite(table.values).all(axis=1), np.arange(len(table)), np.nan)
    pairs = as_pairs(numbers, x, weights=weights, given=given, groups=group_numbers(groups))
    values, other = table.values[pairs.require(_LEAST_PAIRS, "the information").theta[:, 0].astype(int)], None
    if groups is None:
        pairs = replace(pairs, groups=groups_shown_by(values))
    if groups is not False and baseline is None:
        pairs = without_copies(pairs, values)
    if baseline is not None:
        check_lengths(theta=table, baseline=(baseline := as_observations(baseline)))
        other = as_pairs(numbers, baseline, weights=weights)
        shared = np.isin(pairs.theta[:, 0], other.theta[:, 0])
        lost = Dropped({"with NaN or infinity in the baseline": int((~shared).sum())})
        pairs = replace(pairs[shared], dropped=pairs.dropped + lost)
        other = other[np.isin(other.theta[:, 0], pairs.theta[:, 0])]
    pairs = replace(pairs, dropped=Dropped(pairs.dropped.reasons))
    order = shuffled(len(pairs.require(_LEAST_PAIRS, "the information")), pairs.groups, rng)[:_MOST_PAIRS]
    pairs = pairs[order]
    groups = np.arange(len(pairs)) if pairs.groups is None else pairs.groups
    weights = pairs.weights / pairs.weights.max()
    scores = normal_scores(columns_of(table[pairs.theta[:, 0].astype(int)]), weights)

    def sample(columns: list[Column], sets: Observations | None) -> Sample:
        return Sample(scores, normal_scores(columns, weights), sets, weights, groups)

    columns, sets = _parts(pairs)
    conditions = [columns[place] for place in pairs.conditions]
    reference = sample(conditions, None) if conditions and other is None else None
    if other is not None:
        others, other_sets = _parts(other[order])
        reference = sample([*others.values(), *conditions], other_sets)
    return sample(list(columns.values()), sets), reference, pairs.dropped


def _parts(pairs: Pairs) -> tuple[dict[tuple[str, int], Column], Observations | None]:
    """The columns of x's tables by their place, and its other parts, which stay where they are stored."""
    tables = [key for key, part in pairs.schema.parts.items() if part.form == Table.__name__]
    chunks = [{key: blocks[key] for key in tables} for blocks in pairs.x.chunks()] if tables else []
    columns = {
        (key, i): column
        for key in tables
        for i, column in enumerate(columns_of(join([chunk[key] for chunk in chunks])))
    }
    rest = {key: part for key, part in pairs.schema.parts.items() if key not in tables}
    return columns, pairs.x.map(Schema(rest).conform) if rest else None
