"""Accuracy on the talks' experiments, with default settings.

python benchmarks/accuracy.py [STUDY ...]
"""

import sys

import numpy as np
from scipy import stats
from sklearn.ensemble import RandomForestRegressor

import neyman as ny
from neyman import problems
from neyman.problems import brute_force


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def summary(found):
    return (
        f"least {np.min(found):.3f}, most {np.max(found):.3f}, rms error {rms(np.subtract(found, 0.9)):.4f}"
    )


def square(bound, count):
    return np.stack(np.meshgrid(*[np.linspace(-bound, bound, count)] * 2), axis=-1).reshape(-1, 2)


def voltmeter():
    grid = np.linspace(-4, 4, 161)
    for prior, exact in ((stats.uniform(-5, 10), 1.064), (stats.norm(0, 2.5), 0.991)):
        errors = []
        for seed in range(20):
            rng = np.random.default_rng(700 + seed)
            theta = prior.rvs((2, 100_000), random_state=rng)
            x = rng.normal(theta)
            model = ny.GaussianAnsatz(seed=seed).fit(theta[0], x[0])
            estimate, information = model.estimate(grid), model.information(theta[1], x[1])
            errors.append(
                [rms(estimate.value[:, 0] - grid), rms(estimate.error - 1), abs(information.value - exact)]
            )
        print(
            f"{prior.dist.name}: estimate, σ, information: mean {np.mean(errors, 0).round(4)},",
            f"worst {np.max(errors, 0).round(4)}",
        )


def levels():
    wanted = np.array([0.68, 0.9, 0.95])
    for problem in (problems.voltmeter(), problems.skewed()):
        interior = problem.space.lower + problem.space.width * np.linspace(0.1, 0.9, 17)[:, None]
        errors = []
        for seed in range(5):
            analysis = ny.fit(*problem.sample(60_000, 800 + seed), seed=seed)
            errors.append(brute_force(analysis, problem, interior, wanted, 40_000, seed) - wanted)
        print(f"{problem.space}: worst error at {wanted}: {np.abs(errors).max(axis=(0, 1)).round(3)}")


def waldo():
    problem = problems.gaussian()
    for regressor in (None, RandomForestRegressor(30, n_jobs=-1)):
        found = []
        for seed in range(5 if regressor is None else 2):
            theta = np.random.default_rng(seed).normal(0, 2, (20_000, 1))
            model = ny.Regression(regressor, seed=seed).fit(
                theta, problem(theta, np.random.default_rng(50 + seed))
            )
            belt = ny.calibrate(
                ny.waldo(model), *problem.sample(20_000, 100 + seed), space=problem.space, seed=seed
            )
            found.append(brute_force(belt, problem, np.linspace(-6, 6, 25), n=20_000, seed=seed))
        print(f"{type(regressor).__name__ if regressor is not None else 'default'}: {summary(found)}")


def mixture():
    problem, grid = problems.gaussian_mixture(), square(10, 7)
    for seed in range(3):
        theta = np.random.default_rng(seed).normal(0, 2**0.5, (50_000, 2))
        model = ny.MixturePosterior(seed=seed).fit(theta, problem(theta, np.random.default_rng(50 + seed)))
        belt = ny.calibrate(ny.waldo(model), *problem.sample(50_000, 100 + seed), space=problem.space)
        credible = brute_force(ny.credible_regions(model, problem.space), problem, grid[:1], n=500)[0]
        print(
            f"N(0, 2I): {summary(brute_force(belt, problem, grid, seed=seed))};",
            f"credible in a corner {credible:.2f}",
        )
    model = ny.MixturePosterior().fit(*problem.sample(50_000, 7))
    belt = ny.calibrate(ny.waldo(model), *problem.sample(50_000, 8), space=problem.space)
    inner = np.random.default_rng(9).uniform(-6, 6, (300, 2))
    exact = np.pi * stats.chi2.ppf(0.8, 2)  # all of the narrow half, and 80% of the wide one
    print(
        f"uniform: {summary(brute_force(belt, problem, grid))};",
        f"area / exact {belt.region(inner).size.mean() / exact:.3f}",
    )


def adaptive():
    """Errors on the edge of one observation's region, and over the whole space."""
    problem, observed = problems.gaussian(-10, 10, 2), np.array([[4.0, -3.0]])

    def statistic(theta, x):  # a biased estimator, whose null distribution changes all over the space
        return ((x + np.sin(x / 2) - theta) ** 2).sum(axis=-1)

    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ring = observed + np.sin(observed / 2) + 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    designs = {
        "uniform, 20,000": lambda seed: {"theta": (p := problem.sample(20_000, seed))[0], "x": p[1]},
        "adaptive, 10,000": lambda seed: {"simulator": problem, "n": 10_000, "adaptive": True},
        "observed, 10,000": lambda seed: {"simulator": problem, "n": 10_000, "observed": observed},
    }
    for name, design in designs.items():
        belts = [ny.calibrate(statistic, space=problem.space, seed=seed, **design(seed)) for seed in range(6)]
        errors = [
            rms([brute_force(belt, problem, at) - 0.9 for belt in belts]) for at in (ring, square(10, 6))
        ]
        print(f"{name}: rms error {errors[0]:.4f} on the region's edge, {errors[1]:.4f} overall")


def events():
    for problem in (problems.gaussian(0, 10), problems.skewed()):
        events_of(problem, np.random.default_rng(5))


def events_of(problem, rng):
    pooled = ny.fit(simulator=problem, space=problem.space, n=60_000).for_events(problem, (1, 1_000))
    for count in (1, 10, 1_000):
        found = [
            pooled.covers(v, list(problem(np.full((2_000, count, 1), v), rng))).mean()
            for v in (0.0, 2.0, 5.0, 10.0)
        ]
        print(f"{count} events, at θ = 0, 2, 5 and 10: {np.round(found, 3)} ± 0.007")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["voltmeter", "levels", "waldo", "mixture", "adaptive", "events"]:
        print(f"== {name}", flush=True)
        globals()[name]()
