"""How short the default regions are on the hard problems, beside the exact answers. Levels are 90%.

python benchmarks/hard.py [--seeds 0 1 2] [PROBLEM ...]
"""

import argparse
import time
from functools import cache

import numpy as np
from scipy import interpolate, stats

import neyman as ny
from neyman import problems
from neyman.numerics.optimise import descend


def fitted(problem, n, seed, **options):
    start = time.perf_counter()
    analysis = ny.fit(
        simulator=problem, space=problem.space, proposal=problem.proposal, n=n, seed=seed, **options
    )
    print(f"  {analysis.model!r}, {time.perf_counter() - start:.0f} s: ", end="")
    return analysis


@cache
def exact_construction(name):
    """For two parameters and counts: a fine grid in the logarithms, and whether each node accepts an x."""
    problem, rng = getattr(problems, name)(), np.random.default_rng(99)
    lower, upper = np.log([problem.space.lower, problem.space.upper])

    def grid(count):
        return np.exp(
            np.stack(np.meshgrid(*np.linspace(lower, upper, count).T, indexing="ij"), -1).reshape(-1, 2)
        )

    def linear(nodes):  # these log-likelihoods are linear in x
        k = problem(nodes[:1], rng).shape[1]
        values = problem.log_likelihood(nodes, np.eye(k + 1, k, -1)[:, None])
        return values[1:] - values[0], values[0]

    coarse, fine = grid(250), grid(1_200)
    (slopes, constant), (fine_slopes, fine_constant) = linear(coarse), linear(fine)

    def highest(x):
        starts = np.log(coarse[(x @ slopes + constant).argmax(axis=1)])
        step = (upper - lower) / 1_000
        return -descend(
            lambda r, at: -problem.log_likelihood(np.exp(at), x[r, None]), starts, lower, upper, step
        )[1]

    critical = []
    for theta in grid(13):
        x = problem(np.tile(theta, (500, 1)), rng)
        critical.append(np.quantile(highest(x) - problem.log_likelihood(theta, x), 0.9))
    critical = interpolate.interpn(
        np.linspace(lower, upper, 13).T,
        np.reshape(critical, (13, 13)),
        np.log(fine),
        bounds_error=False,
        fill_value=None,
    )

    def drops(x):
        values = x @ fine_slopes + fine_constant
        return values.max() - values

    return problem, fine, critical, drops


def area(name, n, seed):
    """The median ratio of areas in the logarithms of θ, counted wherever the exact drop is under 40."""
    problem, nodes, critical, drops = exact_construction(name)
    analysis, rng, ratios = fitted(problem, n, seed), np.random.default_rng((seed, 7)), []
    for x in problem.sample(100, seed + 1_000)[1]:
        drop = drops(x)
        rows = rng.choice(near := np.flatnonzero(drop < 40), min(len(near), 4_000), replace=False)
        ratios.append(analysis.covers(nodes[rows], x[None]).sum() / max((drop <= critical)[rows].sum(), 1))
    print(f"median area / exact {np.median(ratios):.3f}; upper decile {np.quantile(ratios, 0.9):.2f}")


def slcp(seed):
    """The fifth root of the volume, over that of the highest-density region under a flat prior."""
    problem, rng, sizes = problems.slcp(), np.random.default_rng((seed, 7)), []
    analysis = fitted(problem, 50_000, seed)
    for x in problem.sample(48, seed + 1_000)[1]:
        proposal = stats.multivariate_t([0, 0, 1.5, 1.5, 0], 2 * np.eye(5), df=4)
        for power in 0.03, 0.1, 0.3, 0.5, 0.5:  # close in on one of the four mirror images
            theta = proposal.rvs(20_000, random_state=rng)
            theta = theta[problem.space.contains(theta) & (theta[:, 2:4] > 0).all(axis=1)]
            volume, log_density = 4 / proposal.pdf(theta) / 20_000, problem.log_likelihood(theta, x)
            density = np.exp(log_density - log_density.max())
            weights = np.exp(power * (log_density - log_density.max())) * volume
            spread = np.cov(theta.T, aweights=weights, ddof=0) + 0.05 * proposal.shape
            proposal = stats.multivariate_t(np.average(theta, axis=0, weights=weights), spread, df=4)
        order = np.argsort(-density)
        mass = np.cumsum((density * volume)[order])
        theta[:, 2:4] *= rng.choice([-1, 1], (len(theta), 2))
        ours = 4 * volume[::4] @ analysis.covers(theta[::4], x[None])
        sizes.append([ours, np.interp(0.9 * mass[-1], mass, np.cumsum(volume[order]))])
    ours, exact = np.sum(np.array(sizes) ** (1 / 5), axis=0)
    print(f"width {ours / exact:.3f}")


def extents(problem, truth, n, seed):
    """Each mean extent, over that of the χ² ellipsoid from Fisher's information."""
    analysis, rng, d = fitted(problem, n, seed), np.random.default_rng((seed, 7)), len(truth)
    x = problem(np.tile(truth, (4_000, 1)), rng)
    steps, flat = np.diag(1e-6 * problem.space.width), x.reshape(len(x), 1, -1).astype(float)
    slopes = (problem.log_likelihood(truth + steps, flat) - problem.log_likelihood(truth - steps, flat)) / 2
    covariance = np.linalg.inv(np.cov((slopes / steps.diagonal()).T).reshape(d, d))
    regions = analysis.region(x[:30])
    ratios = (regions.upper - regions.lower).mean(axis=0) / (
        2 * np.sqrt(stats.chi2.ppf(0.9, d) * covariance.diagonal())
    )
    print(f"extents / exact {ratios.round(2)}; coverage there {analysis.covers(truth, x).mean():.3f}")


def decay():
    times = np.linspace(0, 4, 500)
    return problems.Problem(
        ny.Space(rate=(0.5, 3)),
        lambda theta, rng: rng.normal(2 * np.exp(-theta * times), 0.1),
        lambda theta, x: -50 * ((x - 2 * np.exp(-theta * times)) ** 2).sum(axis=-1),
    )


def many_events(seed):
    """A peak 14 GeV wide, whose mass is sought within 6 GeV from 2,000 events."""

    def event(theta, rng):
        return rng.normal(theta, 14)

    start, rng, exact = time.perf_counter(), np.random.default_rng((seed, 7)), 14 / np.sqrt(2_000)
    single = ny.fit(simulator=event, space=ny.Space(m=(169.5, 175.5)), n=200_000, seed=seed)
    pooled = single.for_events(event, events=2_000, n=1_000, seed=seed)
    print(f"  {single.model!r}, {time.perf_counter() - start:.0f} s: ", end="")
    for mass in 170.5, 172.5, 174.5:
        runs = rng.normal(mass, 14, (200, 2_000, 1))
        estimate = pooled.estimate(list(runs))
        bias = np.mean(estimate.value - runs.mean(axis=1)) / exact
        error, scatter = estimate.error.mean() / exact, estimate.value.std() / exact
        print(f"bias {bias:+.2f}σ, error {error:.2f}, scatter {scatter:.2f}", end="; ")
    print()


def polar(seed):
    """The median relative error of the covariance, in the Frobenius norm."""
    analysis = fitted(problems.polar(), 100_000, seed, periodic=[1])
    r, phi = (a.ravel() for a in np.meshgrid(np.linspace(1, 3.5, 6), np.linspace(-3, 3, 13)))
    radial, across = np.column_stack([np.cos(phi), np.sin(phi)]), np.column_stack([-np.sin(phi), np.cos(phi)])
    axes = np.stack([0.25 * radial, np.pi / 12 * r[:, None] * across], axis=2)
    exact = axes @ axes.swapaxes(1, 2)
    found = analysis.estimate(np.column_stack([r, phi])).covariance
    errors = np.linalg.norm(found - exact, axis=(1, 2)) / np.linalg.norm(exact, axis=(1, 2))
    print(f"median error of the covariance {np.median(errors):.3f}")


STUDIES = {
    "oscillation": lambda seed: area("oscillation", 100_000, seed),
    "sir": lambda seed: area("sir", 30_000, seed),
    "slcp": slcp,
    "spectrum": lambda seed: extents(problems.spectrum(), np.array([0.3, 0.5, 0.012]), 20_000, seed),
    "galaxy": lambda seed: extents(problems.galaxy(), np.array([3.5, 0.1, -0.1]), 20_000, seed),
    "decay": lambda seed: extents(decay(), np.array([1.5]), 8_000, seed),
    "many_events": many_events,
    "polar": polar,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(STUDIES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for name in arguments.names:
        print(name, flush=True)
        for seed in arguments.seeds:
            STUDIES[name](seed)
