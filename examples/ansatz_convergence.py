"""Ten trainings with each of three losses, in the talk's architecture. One that diverges counts as 0 nats."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neyman as ny
from neyman.nets.training import Diverged


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem, n = ny.problems.voltmeter(), int(20_000 * scale)
    pairs, held_out = problem.sample(n), problem.sample(n, seed=1)
    figure, information = Figure((10, 3.4), layout="constrained"), {}
    for loss, ax in zip(("dv", "nwj", "nwj-regularised"), figure.subplots(1, 3, sharey=True), strict=True):
        found = information[loss] = np.zeros(max(1, int(10 * scale)))
        for seed in range(len(found)):
            model = ny.GaussianAnsatz(loss=loss, architecture="talk", max_steps=n // 10, seed=seed)
            with suppress(Diverged):
                found[seed] = model.fit(*pairs).information(*held_out).value
                ax.plot(model.history.step, -model.history.held_out, color="C0", linewidth=0.8)
        ax.set(title=loss, xlabel="Step", ylabel="Held-out bound [nats]", ylim=(0, 1.2))
        print(f"{loss:16}{found.min():.3f} to {found.max():.3f} nats; {(found == 0).sum()} diverged")
    figure.savefig(Path(folder, "ansatz_convergence.png"), dpi=80)
    return information


if __name__ == "__main__":
    main()
