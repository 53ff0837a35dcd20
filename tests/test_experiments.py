"""Measurements from samples of events, against exact unbinned likelihoods."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, allowance, needs_shared
from scipy import stats

import neyman as ny
from neyman import problems

SEARCH = problems.search()


@cache
def analysis():
    return ny.fit(SEARCH.experiment(30_000, seed=0), n=20_000)


def test_a_search_is_as_sharp_as_the_unbinned_likelihood_and_covers():
    rng, fitted = np.random.default_rng(1), analysis()
    for mu, shift in (1.5, 0.0), (0.0, 1.0):
        x = [SEARCH.observe(mu, 0.0, shift, rng) for _ in range(600)]
        auxiliary = {"rate": rng.normal(size=600), "shift": rng.normal(shift, size=600)}
        assert fitted.covers(mu, x, 0.6827, auxiliary=auxiliary).mean() > 0.6827 - allowance(
            0.6827, 600, 3_000
        )
    x = [SEARCH.observe(2.5, 0.0, 0.0, rng) for _ in range(100)]
    assert fitted.region(x, 0.6827).size.mean() == pytest.approx(2 * SEARCH.exact_error(2.5), rel=0.1)
    assert fitted.trusted and "rate" in fitted.verdict()


def test_everything_works_on_one_observation_and_after_saving(tmp_path):
    fitted, events = analysis(), SEARCH.observe(2.5, 0.0, 0.0, np.random.default_rng(2))
    fitted.save(tmp_path / "a")
    again = ny.load(tmp_path / "a")
    assert again.region([events]).upper == fitted.region(events[["c", "a", "b"]]).upper
    estimate, impacts = again.estimate([events]), again.impacts([events])
    assert impacts.value == pytest.approx(estimate.value[0, 0]) and set(impacts.names) == {"rate", "shift"}
    assert np.linalg.norm(list(impacts.sources.values())) == pytest.approx(impacts.error, rel=0.01)
    assert np.abs(impacts.up) == pytest.approx(
        [impacts.sources[n] for n in impacts.names] / impacts.constraint, rel=0.3, abs=0.01
    )
    scan = ny.likelihood_scan(again, [events])
    assert (scan.upper - scan.lower)[0] == pytest.approx(2 * impacts.error, rel=0.1)
    assert again.prediction([events]).observed.sum() == len(events)
    assert again.goodness_of_fit([events]).pvalue[0] > 0.001
    assert again.goodness_of_fit([events[events.a < 0]]).unusual[0]
    confirmed = again.toys(n=3_000).pvalue(0.7, [events])[0]
    assert confirmed == pytest.approx(again.pvalue(0.7, [events])[0], abs=allowance(0.5, 3_000, 3_000))


def counting(background):
    modifiers = [{"name": "mu", "type": "normfactor", "data": None}]
    samples = [
        {"name": "s", "data": [1.0], "modifiers": modifiers},
        {"name": "b", "data": [background], "modifiers": []},
    ]
    return ny.Experiment.from_pyhf({"channels": [{"name": "c", "samples": samples}]}, ny.Space(mu=(0, 40)))


def test_counts_give_the_exact_limits_and_five_sigma():
    fitted, counts = ny.fit(counting(3.0), n=20_000), np.array([7, 11, 16])
    found = fitted.significance(counts)
    assert found.value == pytest.approx(stats.norm.isf(stats.poisson.sf(counts - 1, 3)), abs=0.06)
    assert found.value[2] > 5 and not found.is_bound.any()
    assert fitted.upper_limit([1, 3, 6]).value == pytest.approx([3.64, 5.40, 8.90], rel=0.06)


@pytest.mark.parametrize("width", [8.0, 0.8])
def test_a_mass_from_templates_covers_between_them(width):
    rng = np.random.default_rng(0)
    templates = {m: ny.Sample(rng.normal(m, width, 40_000), 0.05) for m in (168, 170, 172, 174, 176)}
    fitted = ny.fit(
        ny.Experiment({"top": ny.Templates("mass", templates)}, ny.Space(mass=(168, 176))), n=8_000
    )
    x = [rng.normal(171.1, width, rng.poisson(2_000)) for _ in range(400)]
    assert fitted.covers(171.1, x, 0.9).mean() > 0.9 - allowance(0.9, 400, 2_000)
    assert fitted.region(x[:20], 0.6827).size.mean() == pytest.approx(2 * width / np.sqrt(2_000), rel=0.15)


def test_two_couplings_that_interfere_in_two_channels():
    def density(x, c):
        return (1 + c["a"] * x + c["b"] * (x * x - 1 / 3)) ** 2

    rng = np.random.default_rng(0)
    grids = {"left": rng.uniform(-1, 0, 20_000), "right": rng.uniform(0, 1, 20_000)}
    samples = {name: {"all": ny.Sample(x, lambda c, x=x: density(x, c) / 40)} for name, x in grids.items()}
    fitted = ny.fit(ny.Experiment(samples, ny.Space(a=(-0.5, 0.5), b=(-0.5, 0.5))), n=8_000)
    truth, x = {"a": 0.2, "b": -0.1}, np.linspace(-1, 1, 2_001)
    events = rng.choice(x, 1_010, p=density(x, truth) / density(x, truth).sum()) + rng.uniform(
        -4e-4, 4e-4, 1_010
    )
    region = fitted.region([{"left": events[events < 0], "right": events[events > 0]}], 0.9)
    information = 4 * 1_000 * np.array([[1 / 3, 0], [0, 4 / 45]])
    assert region.size[0] == pytest.approx(np.pi * 4.605 / np.sqrt(np.linalg.det(information)), rel=0.2)
    with pytest.raises(ValueError, match="lacks 'right'"):
        fitted.region([{"left": events[events < 0]}])
    with pytest.raises(ValueError, match="HistFactory cannot hold"):
        fitted.to_pyhf()


def test_repeated_and_impossible_events_are_reported():
    events = SEARCH.observe(1.0, 0.0, 0.0, np.random.default_rng(3))
    with pytest.warns(UserWarning, match="7 of the observed rows"):
        analysis().estimate([pd.concat([events, events[:7]])])
    events.loc[0, "b"] = 500
    with pytest.raises(ValueError, match="1 observed events .* no sample has any.* b in"):
        analysis().region([events])


X = pd.DataFrame({"m": np.linspace(0, 1, 50)})


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        (ny.Sample(X.rename(columns={"m": "pt"})), "its columns are"),
        (ny.Sample(X[:0]), "it is empty"),
        (ny.Sample(X, scale="nu"), "unknown parameter 'nu'"),
        (ny.Sample(X, lambda p: p["slope"] * X.m), "unknown parameter 'slope'"),
        (ny.Sample(X, np.ones(7)), "7 values of weights"),
        (ny.Sample(X, -1.0), "must be positive"),
        (ny.Sample(X, 100.0, scale=lambda p: 1 - p["mu"]), "yield negative at mu = 5"),
        (ny.Sample(X, systematics={"jes": (ny.Sample(X[:0]), ny.Sample(X))}), "'jes', it is empty"),
        (ny.Sample(X, systematics={"mu": 0.1}), "name of a parameter"),
        (ny.Templates("mu", {1: ny.Sample(X), 2: ny.Sample(X)}), "must span"),
    ],
)
def test_a_mistake_names_the_sample_and_the_cause(sample, message):
    with pytest.raises(ValueError, match=f"sample 'zz'.*{message}"):
        ny.fit(ny.Experiment({"signal": ny.Sample(X, scale="mu"), "zz": sample}, ny.Space(mu=(0, 5))))


def test_negative_weights_in_ordinary_pairs():
    """A narrow normal, less a share of a wider one, plus that share again with other draws."""
    rng, n = np.random.default_rng(0), 30_000
    theta, kind = rng.uniform(-5, 5, n), rng.choice(3, n, p=[0.7, 0.15, 0.15])
    x, weights = rng.normal(theta, np.where(kind, 2.0, 1.0)), np.where(kind == 2, -1.0, 1.0)
    fitted = ny.fit(theta, x, weights=weights, space=ny.Space(mu=(-5, 5)))
    found = problems.brute_force(fitted, problems.voltmeter(), [-5, 0, 3], [0.6827, 0.9])
    assert (np.abs(found - [0.6827, 0.9]) < allowance(np.array([0.6827, 0.9]), 10_000, 1_000)).all()
    assert fitted.coverage().ok and fitted.coverage().effective_size == pytest.approx(
        0.49 * 0.58 * n, rel=0.05
    )
    assert fitted.estimate([0.0]).error[0, 0] == pytest.approx(1, rel=0.1)


@needs_shared
def test_the_diphoton_peak():
    def read(file, key):
        return ny.read_table(SHARED / "hgg" / file, key=key)

    def signal(variation="", **options):
        events = read("mc_part3.root", f"ggH_Tag0{variation}")
        return ny.Sample(events.CMS_hgg_mass, 138_000 * events.weight, **options)

    mass = np.linspace(100, 180, 400_000)

    def falling(p):
        weights = np.exp(-p["slope"] * mass)
        return weights / weights.sum()

    samples = {"ggH": signal(scale="r"), "continuum": ny.Sample(mass, falling, scale="n")}
    space = ny.Space(r=(0, 4), slope=(0.03, 0.07), n=(9_000, 10_500))
    fitted, observed = (
        ny.fit(ny.Experiment(samples, space), interest="r", n=10_000),
        read("data_part1.root", None).CMS_hgg_mass,
    )
    region = fitted.region([observed], 0.6827)
    found = [fitted.estimate([observed]).value[0, 0], region.lower[0, 0], region.upper[0, 0]]
    assert found == pytest.approx([1.548, 1.338, 1.761], abs=0.05)


TOML = """
features = ["a", "b", "c"]
ranges = { a = [-3, 3] }
parameters = { mu = [0, 5] }
observed = { files = ["data.csv", "again.csv"], unique = ["a", "b"] }

[samples.signal]
files = "signal.parquet"
factor = 0.01
scale = "mu"

[samples."<b>background"]
files = "background.parquet"
weights = "w"
systematics = { rate = 0.1, tilt = { up = { weights = "w_up" }, down = { weights = "w_down" } } }
"""


def test_the_command_line_measures_and_reports(tmp_path, monkeypatch, capsys):
    from neyman.cli.commands import measure

    rng = np.random.default_rng(0)
    monkeypatch.chdir(tmp_path)
    SEARCH.observe(100, -10, 0, rng).to_parquet("signal.parquet")
    background = SEARCH.observe(0, 90, 0, rng)
    background.assign(w=0.1, w_up=0.1 + background.c / 200, w_down=0.1 - background.c / 200).to_parquet(
        "background.parquet"
    )
    (events := SEARCH.observe(3, 0, 0, rng)).to_csv("data.csv", index=False)
    events[:40].to_csv("again.csv", index=False)
    (file := tmp_path / "analysis.toml").write_text(TOML)
    measure(file, tmp_path / "a.neyman", tmp_path / "report.html", tmp_path / "w.json")
    printed, page = capsys.readouterr().out, (tmp_path / "report.html").read_text("utf-8")
    assert "Dropped 40 observed rows" in printed and "95% CLs upper limit" in printed
    assert ny.load("a.neyman").estimate([events[events.a.abs() <= 3]]).value[0, 0] == pytest.approx(
        3, abs=1.5
    )
    assert all(f'alt="{kind} figure"' in page for kind in ("prediction", "scan", "limit", "impacts"))
    assert ny.Experiment.from_pyhf("w.json").space == ny.Space(mu=(0, 5))
    for old, new, message in [
        (', unique = ["a", "b"]', "", "40 observed rows repeat"),
        ("scale =", "scal =", "'signal'.*'scal' is no entry"),
    ]:
        file.write_text(TOML.replace(old, new))
        with pytest.raises(ValueError, match=message):
            measure(file)
