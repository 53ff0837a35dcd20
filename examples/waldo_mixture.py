"""x ~ ½ N(θ, I) + ½ N(θ, 0.01 I): credible regions hold on average over the prior, and Waldo's everywhere."""

from pathlib import Path

from matplotlib.figure import Figure
from scipy import stats

import neyman as ny


def main(scale: float = 1.0, folder: str | Path = ".") -> dict:
    problem, n = ny.problems.gaussian_mixture(), int(50_000 * scale)
    theta, x = problem.sample(int(12_000 * scale), seed=2)
    priors = {"N(0, 2I)": stats.multivariate_normal([0, 0], 2), "Uniform": None}
    figure, checks = Figure((11, 6), layout="constrained"), {}
    for (name, prior), (first, *maps) in zip(priors.items(), figure.subplots(2, 3), strict=True):
        model = ny.MixturePosterior().fit(*problem.sample(n, proposal=prior))
        belts = {
            "Credible": ny.credible_regions(model, problem.space),
            "Waldo": ny.calibrate(ny.waldo(model), simulator=problem, space=problem.space, n=n, seed=1),
        }
        for (kind, belt), ax in zip(belts.items(), maps, strict=True):
            check = checks[name, kind] = ny.coverage(theta, belt.covers(theta, x))
            belt.region([[0, 0], [4, 4]]).plot(first, label=kind)
            check.plot(ax).set_title(f"{kind}: {check.verdict}")
            print(f"{name:9}{kind:9}{check.verdict}: covered {check.mean:.3f}, worst {check.worst}")
        first.set_title(f"Prior {name}: x = (0, 0) and (4, 4)")
    figure.savefig(Path(folder, "waldo_mixture.png"), dpi=80)
    return checks


if __name__ == "__main__":
    main()
