"""One small saved thing of every kind, made through the public interface alone.

    python tests/recipes.py FOLDER

writes each of them, and its answers, with the neyman that is installed. Run it at a release to pin that
release's format. `RandomState` draws the data because NumPy never changes its stream.
"""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import neyman as ny

QUICK = {"hidden": (8,), "max_steps": 300}


def line(n, rng):
    theta = rng.uniform(0, 8, (n, 1))
    return theta, rng.normal(theta)


def plane(n, rng):
    theta = pd.DataFrame(rng.uniform(0, 8, (n, 2)), columns=["b", "mu"])
    return theta, rng.normal(np.column_stack([theta.b, theta.mu + theta.b / 2]))


def untidy(n, rng):
    """Text, an angle, a heavy tail and gaps."""
    theta, kind = rng.uniform(0, 8, n), rng.choice(["near", "far"], n)
    reading = rng.normal(theta, np.where(kind == "near", 0.7, 1.4))
    tail = np.where(rng.rand(n) < 0.2, np.nan, np.exp(rng.normal(theta)))
    return theta, pd.DataFrame(
        {"reading": reading, "kind": kind, "angle": rng.uniform(0, 6, n), "tail": tail}
    )


def jets(n, rng):
    theta = rng.uniform(2, 10, n)
    sets = [
        np.column_stack([rng.exponential(t, m), rng.normal(0, 0.1, (m, 2)), rng.choice([22, 211], m)])
        for t, m in zip(theta, 1 + rng.poisson(theta), strict=True)
    ]
    return theta, {"jet": rng.normal(theta, 3)[:, None], "particles": sets}


def cells(n, rng):
    theta = rng.uniform(2, 10, n)
    return theta, rng.exponential(theta[:, None, None, None], (n, 3, 2, 2)) * (rng.rand(n, 3, 2, 2) < 0.7)


def runs(n, rng):
    theta = rng.uniform(0, 8, n)
    return theta, [rng.normal(t, 1, (m, 1)) for t, m in zip(theta, rng.randint(1, 6, n), strict=True)]


def counts_over_background(n, rng):
    mu, background = rng.uniform(0, 8, n), rng.uniform(1, 3, n)
    return mu, pd.DataFrame({"count": rng.poisson(mu + background), "background": background})


def count_beside_noise(n, rng):
    theta = rng.uniform(0, 5, (n, 1))
    return theta, np.column_stack([rng.poisson(theta + 1), rng.normal(size=n)])


def distance(theta, x):
    return ((x - theta) ** 2).sum(axis=-1)


def of_the_signal(theta, x):
    return (x[..., 1] - x[..., 0] / 2 - theta[..., 1]) ** 2


def of_the_excess(theta, x):
    return (x[..., 0] - x[..., 1] - theta[..., 0]) ** 2 / (x[..., 0] + 1)


def nearly_of_the_count(theta, x):
    return (x[..., 0] - 1 - theta[..., 0]) ** 2 / (x[..., 0] + 1) + 0.01 * x[..., 1] ** 2


def shrunk(x):
    return 0.8 * x


def sampler(x, samples, rng):
    return x[:, None] + np.linspace(-1.7, 1.7, samples)[:, None]


class Posterior:
    """The part of an sbi posterior that gives its density."""

    def log_prob_batched(self, theta, x, norm_posterior):
        return -((theta - x) ** 2).sum(axis=-1) / 2


class Padded(eqx.Module):
    phi: eqx.nn.Linear

    def __call__(self, elements, mask):
        return (jax.vmap(self.phi)(elements) * mask[:, None]).mean(axis=0)


class Packed(Padded):
    def __call__(self, elements, owners, rows):
        return jax.ops.segment_sum(jax.vmap(self.phi)(elements), owners, rows) / 10


class Recipe(NamedTuple):
    draw: Callable
    make: Callable  # from theta and x
    objects: tuple = ()  # what load takes back
    needs: str = "numpy"
    n: int = 600

    def made(self):
        return self.make(*self.draw(self.n, np.random.RandomState(0)))

    def answers(self, thing):
        theta, x = self.draw(60, np.random.RandomState(1))
        found = {}
        if hasattr(thing, "estimate") and getattr(thing, "model", thing) is not None:
            estimate = thing.estimate(x)
            found |= {"value": estimate.value, "error": estimate.resolution, "unusual": estimate.unusual}
        if hasattr(thing, "log_ratio"):
            found["log_ratio"] = thing.log_ratio(theta, x)
        if hasattr(thing, "pvalue"):
            found["pvalue"] = thing.pvalue(theta, x)
        if hasattr(thing, "coverage"):
            found["coverage"] = [thing.coverage().mean, thing.coverage().effective_size]
        return {name: np.asarray(values).tolist() for name, values in found.items()}


def trained(model):
    return lambda theta, x: model().fit(theta, x)


def analysed(model=lambda: None, **options):
    return lambda theta, x: ny.fit(theta, x, model=model(), **options)


def calibrated(statistic, **options):
    return lambda theta, x: ny.calibrate(statistic, theta, x, **options)


def assumed(sets):
    return lambda theta, x: sets(ny.MixturePosterior(components=2, **QUICK).fit(theta, x))


def ansatz(**settings):
    return lambda: ny.GaussianAnsatz(**QUICK, **settings)


def encoded(module):
    return Recipe(jets, trained(ansatz(encoder=module)), (module,), n=300)


def weighted_and_conditional(theta, x):
    model = ny.GaussianAnsatz(periodic=["angle"], **QUICK)
    return ny.fit(theta, x, model=model, given="kind", weights=1 + theta / 8)


def with_another_model(theta, x):
    statistic = ny.waldo(ny.Regression(shrunk), variance=False)
    return ny.fit(theta, x, model=ny.GaussianAnsatz(**QUICK), statistic=statistic)


def boosted(library, name, **settings):
    def model():
        return ny.Regression(getattr(import_module(library), name)(n_estimators=5, max_depth=2, **settings))

    return Recipe(line, trained(model), needs=library, n=300)


LINEAR, POSTERIOR = eqx.nn.Linear(4, 3, key=jax.random.key(0)), Posterior()
TREES = HistGradientBoostingRegressor(loss="quantile", quantile=0.5, max_iter=5, max_depth=2)
RECIPES = {
    "ansatz": Recipe(untidy, weighted_and_conditional, n=1_500),
    "ansatz-talk": Recipe(line, trained(ansatz(architecture="talk"))),
    "ansatz-profiled": Recipe(plane, analysed(ansatz(components=2), interest="mu"), n=1_000),
    "ansatz-bayes": Recipe(line, analysed(ansatz(), statistic="bayes_factor")),
    "ansatz-posterior": Recipe(line, analysed(ansatz(), statistic="posterior_density")),
    "mixture": Recipe(line, analysed(lambda: ny.MixturePosterior(**QUICK), statistic="posterior_density")),
    "classifier": Recipe(plane, analysed(lambda: ny.RatioClassifier(width=8, max_steps=300), interest="mu")),
    "classifier-sklearn": Recipe(line, analysed(lambda: ny.RatioClassifier(QuadraticDiscriminantAnalysis()))),
    "regression": Recipe(plane, analysed(ny.Regression, interest="mu")),
    "regression-forest": Recipe(line, trained(lambda: ny.Regression(RandomForestRegressor(2, max_depth=3)))),
    "regression-pipeline": Recipe(
        line, trained(lambda: ny.Regression(make_pipeline(StandardScaler(), LinearRegression())))
    ),
    "regression-fitted": Recipe(line, lambda t, x: ny.Regression(LinearRegression().fit(x, t)).fit(t, x)),
    "regression-function": Recipe(line, analysed(lambda: ny.Regression(shrunk)), (shrunk,)),
    "regression-xgboost": boosted("xgboost", "XGBRegressor"),
    "regression-lightgbm": boosted("lightgbm", "LGBMRegressor", verbose=-1),
    "two-models": Recipe(line, with_another_model, (shrunk,)),
    "sampled": Recipe(line, analysed(lambda: ny.SampledPosterior(sampler, samples=9)), (sampler,)),
    "sampled-density": Recipe(
        line, calibrated(ny.posterior_density(ny.SampledPosterior(POSTERIOR))), (POSTERIOR,), "torch"
    ),
    "ensemble": Recipe(line, analysed(lambda: ny.SeedEnsemble(ansatz()(), 2))),
    "events": Recipe(runs, analysed(lambda: ny.IndependentEvents(ansatz()()))),
    "particle-flow": Recipe(jets, trained(ansatz(encoder=ny.ParticleFlow((4, 4)))), n=300),
    "energy-flow": Recipe(jets, analysed(ansatz(encoder={"particles": ny.EnergyFlow((4,))}))),
    "cell-network": Recipe(cells, trained(ansatz(encoder=ny.CellNetwork((4,)))), n=300),
    "own-rows": Recipe(
        line, trained(ansatz(encoder=(rows := eqx.nn.MLP(1, 2, 4, 1, key=jax.random.key(0))))), (rows,)
    ),
    "own-elements": encoded(LINEAR),
    "own-padded": encoded(Padded(LINEAR)),
    "own-packed": encoded(Packed(LINEAR)),
    "function": Recipe(line, analysed(statistic=distance), (distance,), n=12_000),
    "function-plane": Recipe(plane, calibrated(distance), (distance,)),
    "function-flat": Recipe(plane, calibrated(of_the_signal, interest="mu"), (of_the_signal,)),
    "function-counts": Recipe(
        counts_over_background, calibrated(of_the_excess, given="background"), (of_the_excess,), n=2_000
    ),
    "function-steps": Recipe(
        count_beside_noise, calibrated(nearly_of_the_count), (nearly_of_the_count,), n=10_000
    ),
    "quantile-regressor": Recipe(line, calibrated(distance, regressor=TREES, levels=[0.5, 0.9]), (distance,)),
    "prediction-sets": Recipe(line, assumed(ny.prediction_sets)),
    "credible-regions": Recipe(line, assumed(ny.credible_regions)),
}

if __name__ == "__main__":
    for name, recipe in RECIPES.items():
        path, thing = Path(sys.argv[1], name), recipe.made()
        ny.save(thing, path.with_suffix(".neyman"))
        path.with_suffix(".json").write_text(json.dumps(recipe.answers(thing)) + "\n")
