"""The voltmeter, trained on two priors: the Ansatz gives the same estimate, and a regression does not."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem, n, rng = ny.problems.voltmeter(), int(100_000 * scale), np.random.default_rng(0)
    priors = {"U(-5, 5)": rng.uniform(-5, 5, (n, 1)), "N(0, 2.5²)": rng.normal(0, 2.5, (n, 1))}
    x = np.linspace(-5, 5, 101)
    figure, moved = Figure((9, 3.6), layout="constrained"), {}
    models = {"Gaussian Ansatz": ny.GaussianAnsatz(), "Posterior mean": ny.MixturePosterior()}
    for (kind, model), ax in zip(models.items(), figure.subplots(1, 2, sharey=True), strict=True):
        shifts = [
            model.fit(theta, problem(theta, rng)).estimate(x).value[:, 0] - x for theta in priors.values()
        ]
        ax.plot(x, np.transpose(shifts), label=list(priors))
        ax.set(title=kind, xlabel="Reading x [V]", ylabel="Estimate - x [V]")
        ax.legend()
        moved[kind] = np.sqrt(np.mean(np.diff(shifts, axis=0) ** 2))
        print(f"{kind}: the estimates differ by {moved[kind]:.3f} V rms")
    figure.savefig(Path(folder, "ansatz_priors.png"), dpi=80)
    return moved


if __name__ == "__main__":
    main()
