"""From the checks at several levels to one verdict."""

from neyman.checks.coverage import Coverage
from neyman.data.screening import Notes


def overall_verdict(checks: list[Coverage], notes: Notes) -> str:
    """Fail if any level fails or a column gives θ away, and pass if most levels pass."""
    verdicts = [check.verdict for check in checks]
    if "fail" in verdicts or notes.giveaways:
        return "fail"
    return "pass" if verdicts.count("pass") > len(verdicts) / 2 else "inconclusive"


def verdict_in_words(checks: list[Coverage], notes: Notes) -> str:
    if notes.giveaways:
        return f"DO NOT TRUST these intervals: {notes.about_giveaways()}"
    if not checks:
        return "INCONCLUSIVE: too few of the pairs are independent for any usual level. Give more objects."
    if failed := [check for check in checks if not check.ok]:
        return (
            f"DO NOT TRUST these intervals: at {100 * failed[0].level:.4g}% they cover "
            f"{failed[0].worst}. Simulate more pairs there, or narrow the space."
        )
    if overall_verdict(checks, notes) == "pass":
        return "The intervals can be trusted: they passed the coverage check on pairs set aside for it."
    return (
        f"INCONCLUSIVE: no under-coverage was found, but {checks[0].effective_size:,.0f} check pairs "
        "cannot rule it out. Give more pairs, or check on further ones."
    )
