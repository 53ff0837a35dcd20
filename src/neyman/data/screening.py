"""What the input check adds for users' own pairs: related rows are grouped, and suspect columns named."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from neyman.data.input_check import as_pairs
from neyman.data.pairs import Dropped, Pairs
from neyman.data.related import group_numbers, groups_shown_by, without_copies
from neyman.data.space import Space
from neyman.data.suspects import gives_away, sentinels

_NUMBERS = 2_000_000  # of x, that are searched
_ROWS = 20_000


@dataclass(frozen=True)
class Notes:
    """What was grouped, the columns that give a parameter away, and the sentinels in each column of x."""

    grouped: str = ""
    giveaways: dict[str, str] = field(default_factory=dict)
    sentinels: dict[str, list[float]] = field(default_factory=dict)

    def about_giveaways(self) -> str:
        if not self.giveaways:
            return ""
        found = "; ".join(f"{column} gives {name} away" for column, name in self.giveaways.items())
        return (
            f"{found}, as a copy of the truth or a row number does. Real data will not. Leave it out of x, "
            "or name it in given= if it is really known."
        )

    def about_sentinels(self) -> str:
        if not self.sentinels:
            return ""
        found = [f"{value:g} in {column}" for column, values in self.sentinels.items() for value in values]
        return (
            f"Far from all other values: {', '.join(found[:10])}. If that stands for no value, make it NaN, "
            "as read_table(missing=) and --missing do."
        )

    def warn(self) -> None:
        """For results that print no summary."""
        for text in filter(None, [self.about_giveaways(), self.about_sentinels()]):
            warnings.warn(text, stacklevel=3)


def screened(
    theta: Any, x: Any, *, groups: Any, space: Space | None = None, **rest: Any
) -> tuple[Pairs, Notes]:
    """`as_pairs`, with its `groups` as the user gives them: labels, None to look for them, or False."""
    pairs = as_pairs(theta, x, groups=group_numbers(groups), space=space, signed=True, **rest)
    if len(pairs) < 10:
        return pairs, Notes()
    pairs = _without_sentinels(pairs) if space is None else pairs
    if groups is None:
        pairs = replace(pairs, groups=groups_shown_by(pairs.theta))
    if groups is not False:
        pairs = without_copies(pairs, pairs.theta)
    grouped = ""
    if pairs.independent == len(pairs):
        pairs = replace(pairs, groups=None)
    else:
        shared = ", ".join(pairs.names) if groups is None else getattr(groups, "name", None) or "label"
        grouped = (
            f"{len(pairs):,} rows in {pairs.independent:,} groups with the same {shared}, each kept together"
        )
    return pairs, Notes(grouped, *_suspects(pairs))


def _without_sentinels(pairs: Pairs) -> Pairs:
    for j, name in enumerate(pairs.names):
        for value in sentinels(pairs.theta[:, j]):
            marked = np.isclose(pairs.theta[:, j], value, rtol=1e-6, atol=0)
            why = f"with {name} = {value:g}, taken for a gap (if it is real, give a space that holds it)"
            pairs = replace(pairs[~marked], dropped=pairs.dropped + Dropped({why: int(marked.sum())}))
    return pairs


def _suspects(pairs: Pairs) -> tuple[dict[str, str], dict[str, list[float]]]:
    giveaways, marked = dict[str, str](), {}
    some = pairs.sample(int(np.clip(_NUMBERS / pairs.x.numbers_a_row(), 200, _ROWS)))
    for key, table in some.x.load().items():
        if (part := pairs.schema.parts[key]).form != "Table":
            continue
        names = pairs.schema.column_names(key)
        for parameter, values in zip(pairs.names, some.theta.T, strict=True):
            found = np.flatnonzero(gives_away(values, table.values, names))
            giveaways |= {names[j]: parameter for j in found if (key, j) not in pairs.conditions}
        for name, column, own in zip(names, table.values.T, part.columns, strict=True):
            if own not in part.labels and (values := sentinels(column)):
                marked[name] = values
    return giveaways, marked
