"""From the checks at several levels to one verdict."""

from neyman.checks.coverage import Coverage


def overall_verdict(checks: list[Coverage]) -> str:
    """Fail if any level fails, and pass if most pass."""
    verdicts = [check.verdict for check in checks]
    if "fail" in verdicts:
        return "fail"
    return "pass" if verdicts.count("pass") > len(verdicts) / 2 else "inconclusive"


def verdict_in_words(checks: list[Coverage]) -> str:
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
