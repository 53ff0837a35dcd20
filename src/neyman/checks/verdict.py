"""From all the checks to one verdict, which says what it vouches for."""

from typing import Any, NamedTuple

import numpy as np

from neyman.belt.belt import Belt
from neyman.checks.columns import poorly_covered, unused_share
from neyman.checks.coverage import Coverage, tolerance_at
from neyman.checks.held_out import FALSE_ALARMS, Check
from neyman.data.pairs import condition_names
from neyman.data.screening import Notes
from neyman.data.space import Space

# By the kind of probe: the tolerances by which it must fall short, and what that means. A second fit has
# nodes twice as far apart, and a model's draws are not the real thing, so those two get more room.
_PROBES = {
    "simulator": (
        1,
        "fail",
        "at {level} they cover {worst}, the worst place that a search with the simulator found. {advice}",
    ),
    "between": (
        4,
        "fail",
        "the pairs lie on a grid, and when nodes were left out, the {level} sets covered {worst}. "
        "Simulate more values between the nodes.",
    ),
    "nuisances": (2, "fail", "at {level} they cover {worst}. Confirm the result with toys."),
    "model": (
        3,
        "inconclusive",
        "the pairs show no under-coverage, but on the model's own draws the {level} sets cover {worst}. "
        "Check there with a simulator, or give more pairs.",
    ),
}
_OPENINGS = {"fail": "DO NOT TRUST these intervals: ", "inconclusive": "INCONCLUSIVE: "}
_OVER = 0.4  # of 1 - level, by which the mean coverage may exceed the level without a remark
_UNUSED = 0.15  # of the variance of the pulls


class Verdict(NamedTuple):
    status: str  # "pass", "fail" or "inconclusive"
    text: str


def judged(checks: list[Coverage], check: Check, space: Space, notes: Notes) -> Verdict:
    """Fail if a level or a probe fails, or a column gives θ away. Pass if most levels pass."""

    def doubted(status: str, reason: str) -> Verdict:
        return Verdict(status, _OPENINGS[status] + reason)

    if notes.giveaways:
        return doubted("fail", notes.about_giveaways())
    if not checks:
        return doubted(
            "inconclusive", "too few of the pairs are independent for any usual level. Give more objects."
        )
    if failed := [one for one in checks if not one.ok]:
        return doubted(
            "fail", f"at {percent(failed[0].level)} they cover {failed[0].worst}. {_cause(failed[0], check)}"
        )
    for probe in check.probes:
        tolerances, status, text = _PROBES[probe.kind]
        if not len(probe.index):
            return doubted(
                "inconclusive",
                "the pairs lie on too few values of θ to check between them. Simulate more values.",
            )
        for one in checks:
            chance, worst = probe.worst(one.level, tolerances)
            if chance * len(checks) < FALSE_ALARMS:
                on_bound = any(
                    worst.ranges.get(name, [None])[0] in ends for name, ends in space.bounds.items()
                )
                advice = (
                    "The fit extrapolates on a bound: give a wider space than you need."
                    if on_bound
                    else "Raise n."
                )
                return doubted(status, text.format(level=percent(one.level), worst=worst, advice=advice))
    if sum(one.verdict == "pass" for one in checks) <= len(checks) / 2:
        return doubted(
            "inconclusive",
            f"no under-coverage was found, but {checks[0].effective_size:,.0f} check pairs cannot rule it "
            "out. "
            "Give more pairs, or check on further ones.",
        )
    return Verdict(
        "pass",
        f"The intervals can be trusted at {listed([percent(one.level) for one in checks])}, within {space}.",
    )


def _cause(failed: Coverage, check: Check) -> str:
    if check.order is None:
        return "These pairs differ there from those of the calibration: drift names the columns that moved."
    if failed.worst.count > 0.3 * len(failed.theta):
        return "That is most of the pairs, as happens when rows are related: name their objects in groups=."
    ends = dict(zip(failed.names, np.ptp(failed.theta, axis=0), strict=True))
    volume = np.prod([(b - a) / (ends[name] or 1) for name, (a, b) in failed.worst.ranges.items()])
    if failed.worst.count < 0.3 * volume * len(failed.theta):
        return "Few pairs lie there: simulate more of them, or narrow the space."
    return (
        "The statistic's distribution changes there faster than the pairs resolve: give more, or use toys "
        "there."
    )


def reach(checks: list[Coverage], check: Check, limits: Coverage | None) -> list[str]:
    """How small a shortfall the check could have seen, and what else it has looked at."""
    main = min(checks, key=lambda one: abs(one.level - 0.9))

    def visible(count: float, errors: float) -> str:
        return f"{tolerance_at(main.level) + errors * np.sqrt(main.level * (1 - main.level) / count):.2f}"

    text = (
        f"At {percent(main.level)}, the check would have seen a shortfall of "
        f"{visible(main.effective_size / 5, 4)} over a fifth of the pairs"
    )
    kinds = {probe.kind: probe for probe in check.probes}
    if probe := kinds.get("simulator"):
        text += (
            f", or of {visible(len(probe.index) / len(probe.places), 3)} at the worst θ that a search with "
            "the simulator found"
        )
    sentences = [text + "."]
    if probe := kinds.get("nuisances"):
        sentences.append(f"The sets also covered with each of {listed(list(probe.names))} at ±2σ.")
    if "between" in kinds:
        sentences.append(
            "The pairs lie on a grid, and the sets also covered at nodes that a second fit left out."
        )
    if limits and limits.ok:
        sentences.append(
            f"Upper limits at {percent(limits.level)} were checked too, and lower limits and significances "
            "were not."
        )
    elif limits:
        sentences.append(
            f"Upper limits are not vouched for: at {percent(limits.level)} they cover {limits.worst}. "
            "Confirm them with toys."
        )
    return sentences


def remarks(checks: list[Coverage], check: Check, belt: Belt) -> list[str]:
    """What a user should know whatever the verdict."""
    sentences = [f"Nothing is claimed where no pair lies: {belt.gaps}."] if belt.gaps else []
    null: Any = belt.null
    if not belt.gaps and (corner := null.unreached()) is not None:
        where = listed(
            [f"{name} = {value:.4g}" for name, value in zip(null.pairs.space.names, corner, strict=True)]
        )
        sentences.append(
            f"Too few pairs lie near {where} to vouch for that end of the space. Simulate more there if it "
            "matters."
        )
    if not checks:
        return sentences
    main = min(checks, key=lambda one: abs(one.level - 0.9))
    if main.mean - main.level > _OVER * (1 - main.level) + 2 * np.sqrt(0.09 / main.effective_size):
        causes = {
            "the data are discrete": belt.null.discrete,
            "they must hold at every value of the nuisances": belt.pairs and belt.pairs.nuisances,
            "few pairs call for a wide margin": True,
        }
        cause = next(text for text, holds in causes.items() if holds)
        sentences.append(f"The {percent(main.level)} sets over-cover, at {main.mean:.3f}, since {cause}.")
    if check.numbers is None:
        return sentences

    first, n = checks[0], min(len(check.numbers), len(checks[0].theta))
    known, numbers = condition_names(belt.conditions, belt.schema), check.numbers[:n]
    # Where few estimates were kept, the true values stand in for the rest.
    measured = first.theta[:n, : len(first.names) - len(known)]
    if check.estimate and len(check.estimate) >= n:
        measured = np.nan_to_num(check.estimate.value[:n])
    poor = poorly_covered(
        numbers, measured, first.covered[:n], first.weights[:n], first.inflation[:n], first.level
    )
    if poor := [one for one in poor if one.column not in known][:3]:
        places = listed([f"{one.coverage:.2f} where {one.column} {one.where}" for one in poor])
        sentences.append(
            f"Coverage at each θ is an average over the rest of x: the {percent(first.level)} sets cover "
            f"{places}. "
            f"If that is a known condition, and no measure of θ, fit with given={poor[0].column!r}."
        )
    if check.estimate:
        estimate, n = check.estimate.of(belt.space.names), min(n, len(check.estimate))
        for name, value, error in zip(estimate.names, estimate.value.T, estimate.error.T, strict=True):
            truth = first.theta[:n, first.names.index(name)] if name in first.names else value[:0]
            if (
                len(truth)
                and (share := unused_share(numbers.values[:n], truth, value[:n], error[:n])) > _UNUSED
            ):
                sentences.append(
                    f"The model loses information: x still explains {share:.0%} of the variance of its "
                    f"errors in {name}, "
                    "so the intervals are longer than they need be. Give it more pairs or more steps, or "
                    "use another."
                )
    return sentences


def percent(level: float) -> str:
    return f"{100 * level:.4g}%"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
