"""Coverage at 90% by brute force, bounds included, beside lf2i and tuned CatBoost.

    python benchmarks/coverage [PROBLEM ...] [--seeds 5] [--alone] [--simulator]

`fit` runs on 60,000 pairs (100,000 with nuisances). The peers calibrate the same statistic on the same
calibration pairs. For counts and nuisances only under-coverage enters the rms error.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import neyman as ny
from neyman import problems
from neyman.data import Table

sys.path.insert(0, str(Path(__file__).parents[1]))
from peers import run  # noqa: E402

PROBLEMS = {
    name: getattr(problems, name)()
    for name in [
        "voltmeter",
        "skewed",
        "heavy_tailed",
        "two_branches",
        "varying_resolution",
        "counting",
        "binomial",
        "gaussian_mixture",
        "two_moons",
        "on_off",
        "five_nuisances",
    ]
} | {
    "gaussian_2d": problems.gaussian(-5, 5, 2),
    "gaussian_5d": problems.gaussian(-5, 5, 5),
    "on_off_low": problems.on_off(2, 3),
}
COUNTS = ("counting", "binomial", "on_off_low")


def test_points(space, name):
    if name in ("counting", "binomial"):
        unit = np.linspace(0, 1, 101)[:, None]
    elif len(space) == 1:
        unit = np.r_[0, 0.02, 0.05, np.linspace(0.1, 0.9, 17), 0.95, 0.98, 1][:, None]
    elif len(space) == 2:
        unit = np.array([(a, b) for a in (0, 0.1, 0.35, 0.6, 0.85, 1) for b in (0, 0.2, 0.45, 0.7, 0.95, 1)])
    else:
        unit = np.random.default_rng(0).uniform(-0.2, 1.2, (24, len(space))).clip(0, 1)
    return space.lower + space.width * unit


def study(name, seed, options):
    """Coverage at each test point for each calibrator, and the analysis."""
    problem = PROBLEMS[name]
    n, settings = (
        100_000 if problem.interest else 60_000,
        {"space": problem.space, "interest": problem.interest, "seed": seed},
    )
    analysis = (
        ny.fit(simulator=problem, n=n, **settings)
        if options.simulator
        else ny.fit(*problem.sample(n, 500 + seed), **settings)
    )
    belt, grid, rng = analysis.belt, test_points(problem.space, name), np.random.default_rng(900 + seed)
    toys, p = 20_000 if len(problem.space) == 1 else 8_000, len(belt.space)

    def statistic(point):
        x = problem(np.tile(point, (toys, 1)), rng).astype(float)
        return belt.statistic.evaluate(point[None, :p], belt.statistic.summarise({"x": Table(x)}))

    found = {"neyman": problems.brute_force(belt, problem, grid, n=toys, seed=seed)}
    if not options.alone:
        values = np.array([statistic(point) for point in grid])
        data = {
            "theta": belt.pairs.theta,
            "t": belt.statistic.paired(belt.pairs.theta[:, :p], belt.pairs.summary),
        }
        others = np.tile(problem.space.sample(64 if problem.interest else 1, rng), (len(grid), 1, 1))
        others[:, :, :p] = grid[:, None, :p]  # the peers, too, take the worst case over the nuisances
        for peer in ("lf2i", "by_hand"):
            critical = run(peer, "critical", data | {"grid": others.reshape(-1, grid.shape[1])})["critical"]
            found[peer] = np.mean(values <= critical.reshape(len(grid), -1).max(axis=1)[:, None], axis=1)
    return found, analysis


def size_ratio(name, analyses):
    problem = PROBLEMS[name]
    if problem.interest or len(problem.space) > 2 or name == "two_moons":
        return "-"
    x = problem.sample(2_000 if len(problem.space) == 1 else 200, 77)[1]
    exact = problem.exact_size(x, **({} if len(problem.space) == 1 else {"nodes": 25, "toys": 500})).mean()
    return f"{np.mean([analysis.region(x).size.mean() for analysis in analyses]) / exact:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--simulator", action="store_true", help="give fit the simulator, not pairs")
    options = parser.parse_args()
    for name in options.problems:
        results, analyses = zip(*(study(name, seed, options) for seed in range(options.seeds)), strict=True)
        line = f"{name:19}size/exact {size_ratio(name, analyses):6}"
        for calibrator in results[0]:
            found = np.array([result[calibrator] for result in results])
            errors = (found - 0.9).clip(max=0 if name in COUNTS or PROBLEMS[name].interest else 1)
            line += f" | {calibrator.replace('by_hand', 'CatBoost')} least {found.min():.3f}"
            line += f" rms {np.sqrt(np.mean(errors**2)):.4f}"
            line += f" most {found.max():.3f} mean {found.mean():.3f}" * (calibrator == "neyman")
        print(line, flush=True)


main()
