"""Each example, at a small scale, against the exact answer or the claim in docs/examples.md."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import allowance
from matplotlib.image import imread
from scipy import stats

ROOT = Path(__file__).parents[1]
Z = stats.norm.ppf(0.95)
INFORMATION = 1.064  # of the voltmeter, in nats


@pytest.fixture
def run(request, tmp_path, capsys):
    """Runs the example that the test is named after, and sees that it prints and draws."""
    name = request.node.name.removeprefix("test_")

    def run(scale):
        found = runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](scale, tmp_path)
        printed = capsys.readouterr().out
        assert re.search(r"\d\.\d", printed) and not re.search(r"\bnan\b", printed, re.I)
        assert imread(tmp_path / f"{name}.png").std() > 0.05
        return found

    return run


def test_every_example_is_documented_and_tested():
    names = re.findall(
        r"^## .*\n\n`examples/(\w+)\.py`", (ROOT / "docs/examples.md").read_text("utf-8"), re.M
    )
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*names, "geant4_muons"}
    for name in names:
        assert f"test_{name}" in globals()
        assert (ROOT / f"docs/figures/{name}.png").stat().st_size < 80_000


def assert_covers(check, pairs, rows=slice(None)):
    """`pairs` calibrated the whole space, and the rows get their share of them."""
    covered = check.covered[rows]
    behind = pairs * len(covered) / len(check.covered)
    assert covered.mean() == pytest.approx(0.9, abs=allowance(0.9, len(covered), behind))


def test_waldo_bias(run):
    checks = run(0.5)
    theta = np.abs(checks["Prediction"].theta[:, 0])
    ends = theta > 5
    # The prediction is 0.8 x ± Z √0.8, and misses θ by N(0.2 θ, 0.8²).
    miss = stats.norm(0.2 * theta[ends], 0.8)
    exact = np.mean(miss.cdf(Z * 0.8**0.5) - miss.cdf(-Z * 0.8**0.5))
    assert checks["Prediction"].covered[ends].mean() == pytest.approx(
        exact, abs=allowance(exact, 8_000, 2_000)
    )
    assert checks["Prediction"].verdict == "fail"
    for name in "Wald", "Waldo":
        assert_covers(checks[name], 10_000)
        assert_covers(checks[name], 10_000, ends)


def test_waldo_priors(run):
    (flat, flat_check), (peaked, peaked_check) = run(0.3).values()
    # The 2,000 pairs around θ = 40 fix a length to 2%.
    assert [flat.value[5], peaked.value[5]] == pytest.approx([2 * Z, 2.67], rel=0.08)
    assert (peaked.value[[0, -1]] > 1.5 * flat.value[[0, -1]]).all()
    for check in flat_check, peaked_check:
        assert_covers(check, 6_000)
        assert_covers(check, 6_000, np.abs(check.theta[:, 0] - 40) > 3)


def test_waldo_mixture(run):
    checks = run(0.1)
    assert checks["N(0, 2I)", "Credible"].mean < 0.75
    assert checks["N(0, 2I)", "Waldo"].mean > 0.9 - allowance(0.9, 1_200, 5_000)
    assert_covers(checks["Uniform", "Credible"], 5_000)
    assert_covers(checks["Uniform", "Waldo"], 5_000)


def test_waldo_pareto(run):
    powers = run(0.25)
    assert powers["With the variance", 5].value[0] == pytest.approx(0.44, abs=allowance(0.44, 670, 670))
    assert powers["Without", 5].value[0] < 0.02 + allowance(0.02, 670, 670)
    assert np.abs(powers["With the variance", 30].value - powers["Without", 30].value).mean() < 0.03
    for (_, tested), power in powers.items():
        near = np.abs(power.centre - tested) < tested / 5
        slack = allowance(0.1, *[670 * near.sum()] * 2)
        assert 0.08 - slack < power.value[near].mean() < 0.1 + slack  # 10,000 pairs get a margin of 0.02


def test_ansatz_voltmeter(run):
    found = run(0.5)
    assert found["information"].value == pytest.approx(INFORMATION, abs=4 * found["information"].error)
    # A volt holds 5,000 pairs, which fix an offset to 0.014 V and a width to 1%, or half as well at a bound.
    assert found["rms"] < 4 * 0.014
    assert found["error"] == pytest.approx(1, abs=4 * 0.02)


def test_ansatz_priors(run):
    moved, x = run(0.2), np.linspace(-5, 5, 101)
    exact = stats.truncnorm(-5 - x, 5 - x, x).mean() - x / (1 + 2.5**-2)
    error = 1 / np.sqrt(1_000)  # of an offset, from the pairs in one volt under both priors
    assert moved["Posterior mean"] == pytest.approx(np.sqrt(np.mean(exact**2)), abs=2 * error)
    assert moved["Gaussian Ansatz"] < 4 * error


def test_ansatz_extrapolation(run):
    x, estimate = run(0.1).values()
    inside, far = np.abs(x) <= 4, np.abs(x) >= 8
    assert estimate.unusual[[0, -1]].all() and not estimate.unusual[np.abs(x) <= 6].any()
    assert 0 < estimate.spread[inside].mean() < estimate.spread[far].mean()
    assert estimate.value[inside, 0] == pytest.approx(x[inside], abs=4 / np.sqrt(1_000))
    assert estimate.error[far].mean() == pytest.approx(1, abs=0.2)


def test_ansatz_polar(run):
    r, phi, estimate, misfit = run(0.05).values()
    for part in estimate.value, estimate.covariance:
        assert part[phi == np.pi] == pytest.approx(part[phi == -np.pi], abs=1e-4)
    exact = r[:, None] * np.column_stack([np.cos(phi), np.sin(phi)])
    assert np.sqrt(np.mean(((estimate.value - exact) / estimate.error) ** 2)) < 0.3
    assert np.median(misfit) < 0.4  # 0.15 from twenty times the pairs


def test_ansatz_events(run):
    runs, estimate, regions = run(0.1).values()
    root = np.sqrt([len(readings) for readings in runs])
    # The 600 training pairs in a volt fix an offset to 0.04 V and a width to 3%.
    assert estimate.value[:, 0] == pytest.approx([readings.mean() for readings in runs], abs=4 * 0.04)
    assert estimate.error[:, 0] * root == pytest.approx(1, abs=4 * 0.03)
    # The 4,000 calibration pairs fix a length to 1.5%, and to 5% at one number of events.
    # So few also get a margin, which adds 7%.
    assert np.mean(regions.size / 2 * root) == pytest.approx(1.07, abs=0.1)
    assert regions.size / 2 * root == pytest.approx(1.07, abs=4 * 0.05)


def test_ansatz_convergence(run):
    information = np.concatenate(list(run(0.1).values()))
    assert information == pytest.approx([INFORMATION] * 3, abs=4 * 0.75 / np.sqrt(2_000))
    assert np.ptp(information) < 0.03  # on the same pairs, whose fluctuation cancels
