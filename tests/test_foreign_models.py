"""Other libraries' estimators and posteriors: weighted, seeded, stored, and read back safely."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import skops.io
from helpers import distance
from recipes import RECIPES
from scipy import stats
from sklearn import ensemble
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import neyman as ny
from neyman import problems
from neyman.files.saved.estimators import estimator_from_bytes, estimator_to_bytes
from neyman.models.foreign import fit_weighted, fresh_copy

X = [-2.0, 0.5]
MEMBERS = [("line", Ridge()), ("tree", DecisionTreeRegressor(min_samples_leaf=100))]
SCALED = make_pipeline(StandardScaler(), Ridge())
ESTIMATORS = {
    "nested pipeline": make_pipeline(StandardScaler(), SCALED),
    "neighbours": KNeighborsRegressor(200),
    "search": GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, scoring="neg_mean_squared_error"),
    "search of a pipeline": GridSearchCV(SCALED, {"ridge__alpha": [0.1, 1]}),
    "stack": ensemble.StackingRegressor(MEMBERS),
    "stack of pipelines": ensemble.StackingRegressor([("scaled", SCALED)]),
    "vote": ensemble.VotingRegressor(MEMBERS),
    "vote with neighbours": ensemble.VotingRegressor([*MEMBERS, ("near", KNeighborsRegressor(200))]),
    "splines": make_pipeline(SplineTransformer(), Ridge()),
    "target": TransformedTargetRegressor(SCALED, transformer=StandardScaler()),
    "bagging": ensemble.BaggingRegressor(Ridge(), 3),
    "boosting": ensemble.GradientBoostingRegressor(n_estimators=40, max_depth=1, learning_rate=0.3),
    "perceptron": MLPRegressor(hidden_layer_sizes=(4,), solver="lbfgs", tol=0.01),
}


@pytest.mark.filterwarnings("ignore:The scoring")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_weights_reach_every_estimator_and_it_is_stored(name):
    rng = np.random.default_rng(0)
    x, side = rng.uniform(-1, 1, (4_000, 1)), rng.choice([-1, 1], 4_000)
    fitted = fit_weighted(fresh_copy(ESTIMATORS[name], 0), x, x[:, 0] + side, 2.0 + side, 0)
    assert fitted.predict(x).mean() == pytest.approx(0.5, abs=0.08)  # 3 to 1, for +1 against -1
    assert (estimator_from_bytes(estimator_to_bytes(fitted)).predict(x) == fitted.predict(x)).all()


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        ESTIMATORS["search"],
        GaussianProcessRegressor(kernels.DotProduct() + kernels.WhiteKernel(), optimizer=None),
    ],
)
def test_a_model_with_an_estimator_is_saved(estimator, fitted, tmp_path):
    theta, x = problems.gaussian().sample(300)
    model = ny.Regression(fresh_copy(estimator, 0).fit(x, theta[:, 0]) if fitted else estimator).fit(theta, x)
    ny.save(model, tmp_path / "model")
    assert (ny.load(tmp_path / "model").estimate(X).error == model.estimate(X).error).all()


def crafted(loader, name, content):
    module, _, kind = name.rpartition(".")
    archive, data = zipfile.ZipFile(io.BytesIO(skops.io.dumps(content))), io.BytesIO()
    inner = json.loads(archive.read("schema.json"))
    node = inner if loader == inner["__loader__"] else inner | {"content": inner, "__id__": 1}
    with zipfile.ZipFile(data, "w") as out:
        out.writestr(
            "schema.json", json.dumps(node | {"__class__": kind, "__module__": module, "__loader__": loader})
        )
        for entry in set(archive.namelist()) - {"schema.json"}:
            out.writestr(entry, archive.read(entry))
    return data.getvalue()


def test_nothing_that_an_estimator_names_is_called(tmp_path):
    arguments = "w", -1, None, None, ".txt", "made-", str(tmp_path), False
    for data in (
        crafted("ConstructorFromReduceNode", "lightgbm.basic.NamedTemporaryFile", arguments),
        crafted("ConstructorFromReduceNode", "builtins.bytearray", (1_000,)),
        crafted("ConstructorFromReduceNode", "xgboost.core.Booster", ()),
        crafted("ObjectNode", "lightgbm.basic.Path", {}),
        crafted("ListNode", "lightgbm.basic.Booster", []),
        crafted("NdArrayNode", "numpy.bytes_", np.array(1_000)),
        skops.io.dumps(FunctionTransformer(json.dumps)),
    ):
        with pytest.raises(ValueError, match="safely"):
            estimator_from_bytes(data)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("version", [1, 2])
def test_an_estimator_that_no_longer_works_can_be_handed_back(version, tmp_path, monkeypatch, caplog):
    theta, x = RECIPES["regression-fitted"].draw(600, np.random.RandomState(0))
    line, path = (
        LinearRegression().fit(x, theta),
        Path(__file__).parent / "stored/models-1/regression-fitted.neyman",
    )
    if version == 2:
        ny.fit(*problems.gaussian().sample(2_000), model=ny.Regression(line)).save(path := tmp_path / "a")
    before = ny.load(path)
    monkeypatch.setattr(LinearRegression, "__setstate__", lambda self, state: None)  # its fields were renamed
    opened = ny.load(path)
    with pytest.raises(ValueError, match=r"stored with scikit-learn \d.*pass the fitted estimator"):
        opened.estimate(X)
    with pytest.raises(ValueError, match="would lose"):
        ny.save(opened, tmp_path / "b")
    assert "stored with scikit-learn" in caplog.text
    np.testing.assert_allclose(ny.load(path, line).estimate(X).value, before.estimate(X).value)
    if version == 2:
        assert opened.verdict() == before.verdict()
        with pytest.raises(ValueError, match="other answers"):
            ny.load(path, LinearRegression().fit(2 * x, theta))


def test_limits_use_the_users_regressor(tmp_path):
    theta, x = problems.gaussian(0, 10).sample(20_000)

    def trees(level):
        return ensemble.HistGradientBoostingRegressor(
            loss="quantile", quantile=level, max_iter=20, min_samples_leaf=4_000
        )

    ny.save(ny.calibrate(distance, theta, x, regressor=trees, levels=[0.9]), tmp_path / "belt")
    belt = ny.load(tmp_path / "belt", distance)
    exact = [4 + 1.645, 0.5 + stats.norm.isf(0.05 * stats.norm.cdf(0.5))]
    assert belt.upper_limit([4.0, 0.5]).value == pytest.approx(exact, abs=0.15)
    assert belt.significance([2.0, 6.0]).is_bound.tolist() == [False, True]
    shifted = ny.calibrate(distance, theta, x, regressor=lambda level: trees(level**0.2), levels=[0.9])
    assert shifted.upper_limit([4.0], cls=False).value == pytest.approx(
        4 + stats.norm.ppf(0.95**0.2), abs=0.15
    )


@pytest.fixture(scope="module")
def exact_potential():
    """The exact posterior of a unit Gaussian under a flat prior, in the form that sbi samples from."""
    sbi, torch = pytest.importorskip("sbi.utils"), pytest.importorskip("torch")
    from sbi.inference.potentials.base_potential import BasePotential

    class Exact(BasePotential):
        def __call__(self, theta, track_gradients=True):
            return (-((theta - self.x_o) ** 2).sum(axis=-1) / 2 + self.prior.log_prob(theta)).reshape(-1)

    return Exact(sbi.BoxUniform(-6 * torch.ones(1), 6 * torch.ones(1)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["MCMCPosterior", "RejectionPosterior", "ImportanceSamplingPosterior"])
def test_sbi_posteriors_are_seeded_and_reload(kind, exact_potential, tmp_path):
    from sbi import inference

    settings = {
        "MCMCPosterior": {"warmup_steps": 5, "num_chains": 10, "thin": 1, "init_strategy": "proposal"}
    }
    settings["RejectionPosterior"] = {"num_iter_to_find_max": 2, "num_samples_to_find_max": 1_000}
    posterior = getattr(inference, kind)(exact_potential, exact_potential.prior, **settings.get(kind, {}))
    model = ny.SampledPosterior(posterior, samples=200).fit(*problems.gaussian().sample(4))
    estimate = model.estimate(X)
    assert np.hstack([estimate.value[:, 0], estimate.error[:, 0]]) == pytest.approx([*X, 1, 1], abs=0.35)
    ny.save(model, tmp_path / "model")
    assert (ny.load(tmp_path / "model", posterior).estimate(X).value == estimate.value).all()
    density = ny.posterior_density(model)([0.0, 0.5], X)
    assert density == pytest.approx(-2 * stats.norm.logpdf([2, 0]), abs=0.15)
    if kind == "ImportanceSamplingPosterior":
        regions = ny.credible_regions(ny.SampledPosterior(posterior, samples=2_000)).region(X)
        assert regions.size == pytest.approx(3.29, abs=0.25)


def test_a_trained_posterior_needs_no_pairs_of_its_own(tmp_path):
    def sampler(x, samples, rng):
        return x[:, None] + stats.norm.ppf((np.arange(samples)[:, None] + 0.5) / samples)

    model = ny.SampledPosterior(sampler)
    sizes = ny.fit(*problems.gaussian().sample(2_000), model=model).sizes
    assert sizes["train"] == 0 and sizes["calibrate"] == 2_000
    ny.save(ny.prediction_sets(model, ny.Space(mu=(-6, 6))), tmp_path / "sets")
    sizes = ny.load(tmp_path / "sets", sampler).region([*X, np.nan]).size
    assert sizes == pytest.approx([3.29, 3.29, np.nan], abs=0.01, nan_ok=True)
