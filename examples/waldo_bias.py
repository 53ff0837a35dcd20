"""θ ~ N(0, 2²) and x ~ N(θ, 1): a prediction is pulled to the prior's centre, and its sets under-cover."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LinearRegression

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem, n = ny.problems.gaussian(-6, 6), int(20_000 * scale)
    prior = np.random.default_rng(0).normal(0, 2, (n, 1))
    model = ny.Regression(LinearRegression()).fit(prior, problem(prior, np.random.default_rng(1)))
    pairs = problem.sample(n, seed=2)
    belts = {
        "Wald": ny.calibrate(lambda theta, x: (x - theta)[..., 0] ** 2, *pairs, space=problem.space),
        "Waldo": ny.calibrate(ny.waldo(model), *pairs, space=problem.space),
        "Prediction": ny.prediction_sets(model, problem.space),
    }
    theta, x = problem.sample(5 * n, seed=3)
    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    checks = {}
    for name, belt in belts.items():
        regions = belt.region(x)
        check = checks[name] = ny.coverage(theta, belt.covers(theta, x))
        ny.response(theta, (regions.lower + regions.upper) / 2, bins=20).plot(left, label=name)
        check.plot(right, label=name)
        print(f"{name:10} length {regions.size.mean():.2f}; {check.verdict}, worst {check.worst}")
    left.set_ylabel("Centre of the 90% set - true theta")
    figure.savefig(Path(folder, "waldo_bias.png"), dpi=80)
    return checks


if __name__ == "__main__":
    main()
