"""Each peer beside this library, on the same data, in fresh processes, with compilation included.

python benchmarks/speed.py [TASK ...] [--no-lf2i] [--no-ansatz] [--no-by_hand]
"""

import sys

import numpy as np
from peers import run
from scipy import stats

from neyman import problems


def voltmeter():
    theta, x = problems.voltmeter().sample(100_000, 2027)
    data = {"theta": theta, "x": x, "grid": np.linspace(-4, 4, 161)[:, None]}

    def judge(result):
        errors = np.sqrt(
            np.mean([(result["value"] - data["grid"][:, 0]) ** 2, (result["error"] - 1) ** 2], axis=1)
        )
        return "rms error {:.3f}, of σ {:.3f}".format(*errors)

    return data, judge


def waldo(problem, prior, points, toys, observed):
    data = dict(zip(("theta", "x"), problem.sample(20_000, 1, prior), strict=True))
    data["theta2"], data["x2"] = problem.sample(20_000, 2)
    data["theta3"] = np.repeat(points, toys, axis=0).astype(float)
    data["x3"] = problem(data["theta3"], np.random.default_rng(2027))
    data["observed"] = problem.sample(observed, 3)[1]

    def judge(result):
        if "precision" in result:
            return f"end points to {result['precision']:.1g}"
        found = result["covered"].reshape(len(points), toys).mean(axis=1)
        return f"least coverage {found.min():.3f}, rms error {np.sqrt(np.mean((found - 0.9) ** 2)):.3f}"

    return data, judge


def line():
    return waldo(problems.gaussian(), stats.norm(0, 2), np.linspace(-6, 6, 25)[:, None], 10_000, 100_000)


def plane():
    points = [[0, 0], [5, -5], [10, 0], [-9, 9], [10, 10]]
    return waldo(problems.gaussian_mixture(), None, np.array(points), 1_000, 1_000)


def check(draws=4):
    rng = np.random.default_rng(2027)
    shapes = {
        "flat": lambda a, b: np.full_like(a, 0.9),
        "slope": lambda a, b: 0.85 + 0.1 * a,
        "dip": lambda a, b: 0.9 - 0.08 * np.exp(-((a - 0.3) ** 2 + (b - 0.3) ** 2) / 0.03),
        "hole": lambda a, b: 0.9 - 0.3 * np.exp(-((a - 0.7) ** 2 + (b - 0.7) ** 2) / 0.01),
        "corner": lambda a, b: 0.92 - 0.3 * (a * b) ** 4,
    }
    theta = rng.random((draws, len(shapes), 20_000, 2))
    truth = np.array([[f(*t.T) for f, t in zip(shapes.values(), draw, strict=True)] for draw in theta])
    covered = rng.random(truth.shape) < truth

    def judge(result):
        errors = np.sqrt(np.mean((result["estimate"].reshape(truth.shape) - truth) ** 2, axis=(0, 2)))
        each = ", ".join(f"{name} {error:.4f}" for name, error in zip(shapes, errors, strict=True))
        return f"{draws * len(shapes)} samples, rms error {np.sqrt(np.mean(errors**2)):.4f}: {each}"

    return {"theta": theta.reshape(-1, 20_000, 2), "covered": covered.reshape(-1, 20_000)}, judge


TASKS = {  # data, peers, and which clock counts
    "voltmeter": (voltmeter, ["ansatz"], "seconds"),
    "waldo_search": (line, ["lf2i"], "seconds"),
    "waldo_levels": (line, ["lf2i"], "process"),
    "regions_1d": (line, ["lf2i"], "seconds"),
    "check": (check, ["lf2i"], "seconds"),
    "regions_2d": (plane, ["lf2i"], "seconds"),
    "waldo_2d": (plane, ["by_hand", "lf2i"], "seconds"),
}


def main(arguments):
    for task in [name for name in arguments if name in TASKS] or TASKS:
        make, peers, clock = TASKS[task]
        data, judge = make()
        ours = sorted((run("neyman", task, data) for _ in range(3)), key=lambda result: result[clock])[1]
        for name in ["neyman", *(peer for peer in peers if f"--no-{peer}" not in arguments)]:
            result = ours if name == "neyman" else run(name, task, data)
            print(
                f"{task:13}{name:8}{result[clock]:8.2f} s {result[clock] / ours[clock]:6.1f}× "
                f"{result['memory']:6.0f} MiB  {judge(result)}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
