"""The shape of a Pareto distribution, θ ~ U(0, 60), from one draw: Waldo with and without the variance."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem, n = ny.problems.pareto(), int(40_000 * scale)

    def simulator(theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.log(np.log(problem(theta, rng)))  # x itself spans hundreds of decades

    model = ny.MixturePosterior().fit(*ny.simulate(simulator, problem.space, n, seed=0))
    theta, x = ny.simulate(simulator, problem.space, 2 * n, seed=2)
    figure = Figure((9, 3.6), layout="constrained")
    axes, powers = figure.subplots(1, 2), {}
    for name, variance in ("With the variance", True), ("Without", False):
        statistic = ny.waldo(model, variance=variance)
        belt = ny.calibrate(statistic, simulator=simulator, space=problem.space, n=n, seed=1)
        for tested, ax in zip((5, 30), axes, strict=True):
            power = powers[name, tested] = ny.power(belt, tested, theta, x, bins=np.linspace(0, 60, 31))
            power.plot(ax, label=name)
            print(f"{name:18} mean power to reject {tested}: {power.value.mean():.3f}")
    figure.savefig(Path(folder, "waldo_pareto.png"), dpi=80)
    return powers


if __name__ == "__main__":
    main()
