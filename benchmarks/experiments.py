"""Measurements from samples of events, against exact answers and pyhf.

python benchmarks/experiments.py search EVENTS FIRST LAST   # new samples for each seed
python benchmarks/experiments.py hgg FOLDER | h4l FOLDER | workspaces | speed
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

import neyman as ny
from neyman import problems
from neyman.data import Table

LEVELS = np.array([0.6827, 0.95])


def search(events, first, last):
    problem, truths, covered, lengths, seconds = problems.search(), (0, 1, 2.5), [], [], []
    for seed in range(int(first), int(last) + 1):
        start, rng = time.perf_counter(), np.random.default_rng((seed, 9))
        analysis = ny.fit(problem.experiment(int(events), seed), seed=seed)
        seconds.append(time.perf_counter() - start)
        for mu in truths:
            rate, shift = rng.normal(size=(2, 250))
            x = analysis.belt.read(
                [problem.observe(mu, *each, rng) for each in zip(rate, shift, strict=True)],
                auxiliary={"rate": rng.normal(rate), "shift": rng.normal(shift)},
            )
            covered.append((analysis.pvalue(mu, x)[:, None] > 1 - LEVELS).mean(axis=0))
        lengths.append(analysis.region(x[:60], 0.6827).size.mean() / 2 / problem.exact_error(truths[-1]))
    covered = np.reshape(covered, (-1, len(truths), 2))
    for mu, mean, error in zip(truths, covered.mean(axis=0), stats.sem(covered), strict=True):
        print(f"mu = {mu}: coverage {mean.round(3)} ± {error.round(3)}")
    print(f"length / exact {np.mean(lengths):.3f} ± {stats.sem(lengths):.3f}; first fit {seconds[0]:.0f} s")


def hgg(folder):
    def signal(variation="", **options):
        events = ny.read_table(Path(folder, "mc_part3.root"), key=f"ggH_Tag0{variation}")
        return ny.Sample(events.CMS_hgg_mass, 138_000 * events.weight, **options)

    def falling(parameters):
        weights = np.exp(-parameters["slope"] * mass)
        return weights / weights.sum()

    systematics = {
        name: (signal(f"_{name}Up01Sigma"), signal(f"_{name}Down01Sigma")) for name in ("scale", "smear")
    }
    for line in Path(folder, "datacard_part3.txt").read_text().splitlines():
        if " lnN " in line:
            name, _, size, _ = line.split()
            ends = [float(end) for end in size.split("/")]
            systematics[name] = (ends[-1], ends[0] if len(ends) > 1 else 1 / ends[0])
    mass, observed = (
        np.linspace(100, 180, 1_000_000),
        [ny.read_table(Path(folder, "data_part1.root")).CMS_hgg_mass],
    )
    space = ny.Space(r=(0, 4), slope=(0.04, 0.06), n=(9_000, 10_500))
    for chosen in ({}, systematics):
        samples = {
            "ggH": signal(scale="r", systematics=chosen),
            "continuum": ny.Sample(mass, falling, scale="n"),
        }
        analysis = ny.fit(ny.Experiment(samples, space), interest="r")
        region, value = analysis.region(observed, 0.6827), analysis.estimate(observed).value[0, 0]
        print(
            f"r = {value:.3f} {region.upper[0, 0] - value:+.3f} {region.lower[0, 0] - value:+.3f}",
            analysis.trusted,
        )


def h4l(folder):
    others = [
        "Z1_mass",
        "Z2_mass",
        "Higgs_pt",
        "Z1_pt",
        "Z2_pt",
        "theta_star",
        "Phi",
        "Phi1",
        "theta1",
        "theta2",
    ]
    folder = Path(folder).resolve()
    for features in (["Higgs_mass"], ["Higgs_mass", *others]):
        text = f"""
            features = {features}
            ranges = {{ Higgs_mass = [110, 160] }}
            parameters = {{ mu = [0, 8] }}
            observed = {{ files = '{folder}/Run*.root', unique = ["run", "Higgs_mass", "Z1_mass"] }}
            samples.higgs = {{ files = '{folder}/SMHiggs*.root', weights = "Weight", scale = "mu" }}
            samples.zz = {{ files = '{folder}/ZZ*.root', weights = "Weight" }}
        """
        with tempfile.TemporaryDirectory() as work:
            Path(work, "h4l.toml").write_text(text)
            subprocess.run(
                [sys.executable, "-m", "neyman", "measure", "h4l.toml", "-o", "a"], cwd=work, check=True
            )
            analysis = ny.load(Path(work, "a"))
        toys = analysis.model(np.ones((500, 1)), np.random.default_rng(0))
        print(f"Expected 68% length: {analysis.region(Table(toys), 0.6827).size.mean():.3f}\n")


def workspaces(toys=600):
    """pyhf's CLs by toys, at our 80% limit."""
    import pyhf

    pyhf.set_backend("jax")
    for kind in problems.WORKSPACES:
        spec, start = problems.workspace(kind), time.perf_counter()
        workspace, analysis = pyhf.Workspace(spec), ny.fit(ny.Experiment.from_pyhf(spec))
        model = workspace.model()
        data = workspace.data(model)
        limit = analysis.upper_limit(data[: model.config.nmaindata], 0.8).value[0]
        print(
            f"{kind}: {time.perf_counter() - start:.0f} s, trusted {analysis.trusted}, limit {limit:.3f};",
            end=" ",
        )
        count = int(toys) // (8 if kind == "large" else 1)
        toy = pyhf.infer.calculators.ToyCalculator(data, model, ntoys=count, track_progress=False)
        both, alone, found = toy.pvalues(toy.teststatistic(limit), *toy.distributions(limit))
        error = found * np.sqrt(((1 - both) / both + (1 - alone) / alone) / count)
        print(
            f"pyhf's CLs {found:.3f} ± {error:.3f}, asymptotically "
            f"{pyhf.infer.hypotest(limit, data, model):.3f}",
            flush=True,
        )


def speed():
    """Each toy is drawn, and fitted with and without μ held."""
    import pyhf

    spec = problems.workspace("shapes")
    analysis = ny.fit(ny.Experiment.from_pyhf(spec), n=2_000)
    model, statistic, theta = analysis.model, analysis.belt.statistic, np.ones((50_000, 1))
    start = time.perf_counter()
    statistic.paired(theta, statistic.summarise({"x": Table(model(theta, np.random.default_rng(0)))}))
    ours = len(theta) / (time.perf_counter() - start)
    for backend in ("numpy", "jax"):
        pyhf.set_backend(backend)
        workspace = pyhf.Workspace(spec)
        data = workspace.data(model := workspace.model())
        for count in (2, 100):  # the first compiles
            start = time.perf_counter()
            pyhf.infer.calculators.ToyCalculator(
                data, model, ntoys=count, track_progress=False
            ).distributions(1.0)
        theirs = 2 * count / (time.perf_counter() - start)
        print(f"toys a second: {ours:,.0f}; pyhf on {backend} {theirs:.0f}; ratio {ours / theirs:.0f}")


if __name__ == "__main__":
    ny.show_progress(False)
    globals()[sys.argv[1]](*sys.argv[2:])
