"""HistFactory workspaces, against pyhf."""

import json

import numpy as np
import pytest
from test_experiments import SEARCH, analysis

import neyman as ny
from neyman import problems

pyhf = pytest.importorskip("pyhf")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def in_pyhfs_order(model, names, point):
    values = dict(zip(names, point, strict=True))
    return [values.get(name, values.get(f"{name}[0]")) for name in model.config.par_names]


@pytest.mark.parametrize("kind", problems.WORKSPACES)
def test_the_likelihood_is_pyhfs(kind, tmp_path):
    (path := tmp_path / "w.json").write_text(json.dumps(spec := problems.workspace(kind)))
    experiment, workspace = ny.Experiment.from_pyhf(str(path)), pyhf.Workspace(spec)
    likelihood, model = experiment.workspace.likelihood(experiment.space), workspace.model()
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(6, len(likelihood.names))) * np.where(likelihood.lower < 0, 1.2, 0.1)
    points = (likelihood.start + steps).clip(likelihood.lower, likelihood.upper)
    data = likelihood.data(likelihood.rows_of(np.tile(experiment.workspace.observed(), (6, 1))))
    ours = likelihood.height(points, data)
    theirs = np.array(
        [model.logpdf(in_pyhfs_order(model, likelihood.names, p), workspace.data(model))[0] for p in points]
    )
    np.testing.assert_allclose(ours - ours[0], theirs - theirs[0], atol=1e-8)

    free = np.flatnonzero(likelihood.lower < likelihood.upper).tolist()
    direction = np.zeros(len(likelihood.names))
    direction[free] = 1e-6 * rng.normal(size=len(free))
    change = (likelihood.height(points + direction, data) - likelihood.height(points - direction, data)) / 2
    np.testing.assert_allclose(
        likelihood.place(np.arange(6), points, data, free).slope @ direction[free], change, rtol=1e-4
    )


def test_limits_agree_with_pyhfs_where_counts_are_large():
    spec = problems.workspace("shapes")
    workspace, fitted = pyhf.Workspace(spec), ny.fit(ny.Experiment.from_pyhf(spec), n=20_000)
    model, counts = workspace.model(), {each["name"]: each["data"] for each in spec["observations"]}
    limits = fitted.upper_limit(counts)
    for value, band in [(limits.value[0], None), (limits.expected[2], 2)]:
        observed, expected = pyhf.infer.hypotest(
            value, workspace.data(model), model, return_expected_set=True
        )
        assert float(observed if band is None else expected[band]) == pytest.approx(0.05, rel=0.25)
    assert fitted.to_pyhf(counts) == spec


def test_an_exported_workspace_gives_the_same_fit():
    events = SEARCH.observe(2.0, 0.0, 0.0, np.random.default_rng(4))
    workspace = pyhf.Workspace(analysis().to_pyhf([events]))
    model, ours = workspace.model(), analysis().impacts([events])
    data = workspace.data(model)
    assert pyhf.infer.mle.fit(data, model)[model.config.poi_index] == pytest.approx(
        ours.value, abs=0.05 * ours.error
    )
    assert float(
        pyhf.infer.test_statistics.tmu_tilde(
            1.0,
            data,
            model,
            model.config.suggested_init(),
            model.config.suggested_bounds(),
            model.config.suggested_fixed(),
        )
    ) == pytest.approx(analysis().belt.statistic(1.0, [events])[0], rel=0.05)


@pytest.mark.parametrize(
    ("source", "message"), [("absent.json", "no HistFactory"), ({"channels": 3}, "no HistFactory")]
)
def test_what_is_no_workspace_is_refused(source, message):
    with pytest.raises(ValueError, match=message):
        ny.Experiment.from_pyhf(source)
