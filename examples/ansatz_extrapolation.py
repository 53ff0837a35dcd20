"""The voltmeter beyond its prior, U(-5, 5): the spread between trainings grows where the pairs run out."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    pairs = ny.problems.voltmeter().sample(int(100_000 * scale))
    x = np.linspace(-10, 10, 81)
    estimate = ny.SeedEnsemble(ny.GaussianAnsatz(), 5).fit(*pairs).estimate(x)
    print(estimate.to_frame().set_axis(x).loc[[0, 5, 6, 7, 8, 10]].round(3))

    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    shift, spread = estimate.value[:, 0] - x, estimate.spread[:, 0]
    left.plot(x, shift)
    left.fill_between(x, shift - spread, shift + spread, alpha=0.3, label="Spread between trainings")
    left.plot(x[estimate.unusual], shift[estimate.unusual], "rx", label="Flagged unusual")
    right.plot(x, estimate.error[:, 0])
    for ax, name in (left, "Estimate - x [V]"), (right, "Resolution [V]"):
        ax.axvspan(-5, 5, color="0.92", zorder=0, label="The prior")
        ax.set(xlabel="Reading x [V]", ylabel=name)
    left.legend(fontsize="small")
    figure.savefig(Path(folder, "ansatz_extrapolation.png"), dpi=80)
    return {"x": x, "estimate": estimate}


if __name__ == "__main__":
    main()
