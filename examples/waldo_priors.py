"""x ~ N(θ, 1) with two priors: a good one shortens Waldo's sets, and a bad one costs no coverage."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem, n = ny.problems.gaussian(35, 45), int(20_000 * scale)
    theta, x = problem.sample(2 * n, seed=2)
    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    results = {}
    for name, prior in ("U(35, 45)", None), ("N(40, 1)", stats.norm(40, 1)):
        model = ny.MixturePosterior().fit(*problem.sample(n, proposal=prior))
        belt = ny.calibrate(ny.waldo(model), simulator=problem, space=problem.space, n=n, seed=1)
        size = ny.expected_size(belt, theta, x, bins=np.linspace(35, 45, 12))
        check = ny.coverage(theta, belt.covers(theta, x))
        results[name] = size, check
        size.plot(left, label=name)
        check.plot(right, label=name)
        print(f"{name:10} length at 40: {size.value[5]:.2f}; {check.verdict}, worst {check.worst}")
    figure.savefig(Path(folder, "waldo_priors.png"), dpi=80)
    return results


if __name__ == "__main__":
    main()
