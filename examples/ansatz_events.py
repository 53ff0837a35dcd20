"""Many events from one voltage: the estimate, and intervals that shrink as 1/√n."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import neyman as ny
from neyman.problems import voltmeter

TRUTH, SIZES = 1.5, np.array([1, 3, 10, 30, 100, 300])


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem = voltmeter()
    single = ny.fit(simulator=problem, space=problem.space, n=int(60_000 * scale))
    pooled = single.for_events(problem, (1, 300), n=int(40_000 * scale))
    readings = np.random.default_rng(1).normal(TRUTH, 1, (300, 1))
    runs = [readings[:size] for size in SIZES]
    estimate, regions = pooled.estimate(runs), pooled.region(runs, 0.6827)
    print(estimate, regions, sep="\n")

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    ax = figure.subplots()
    ax.fill_between(
        SIZES, regions.lower[:, 0], regions.upper[:, 0], alpha=0.3, label="calibrated 68% interval"
    )
    ax.errorbar(SIZES, estimate.value[:, 0], estimate.error[:, 0], fmt="o", label="estimate")
    ax.axhline(TRUTH, color="grey", linestyle="--", label="true voltage")
    ax.set(xscale="log", xlabel="Events", ylabel="Voltage")
    ax.legend()
    figure.savefig(Path(folder, "ansatz_events.png"), dpi=80)
    return {"runs": runs, "estimate": estimate, "regions": regions}


if __name__ == "__main__":
    main()
