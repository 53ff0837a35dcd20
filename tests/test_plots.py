import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from test_performance import exact

import neyman as ny
from neyman.belt.limits import Limits, Significance
from neyman.data.results import Estimate, Information, Result
from neyman.nets.training import History

TEX = "$x_{$"
FLAGS = np.zeros((4, 3), dtype=bool)
RADIUS = {1: 1.6449, 2: 2.1460, 3: 2.5003}  # of a 90% region of a unit Gaussian


def subplot():
    return Figure(layout="constrained").add_subplot()


def space(d):
    return ny.Space(**{TEX + "_" * j: (-6, 6) for j in range(d)})


def model(d):
    return exact(ny.problems.gaussian(dimensions=d))


def wald(d):
    return ny.prediction_sets(model(d), space(d))


def check(d, n=3_000):
    """Coverage is 0.9, except for 0.6 where the first parameter is above 3."""
    rng = np.random.default_rng(0)
    theta = space(d).sample(n, rng)
    covered = rng.random(n) < np.where(theta[:, 0] > 3, 0.6, 0.9)
    return ny.coverage(dict(zip(space(d).names, theta.T, strict=True)), covered)


TRUE = np.linspace(-3, 3, 200)
MEASURED = np.random.default_rng(0).normal(TRUE)
ENDS = np.array([2.0, np.inf, np.nan])
RESULTS = {
    **{f"estimate{d}": lambda d=d: model(d).estimate(np.eye(d)).of(space(d).names) for d in (1, 2, 3)},
    **{f"regions{d}": lambda d=d: wald(d).region([[0] * d, [np.nan] * d, [50] * d]) for d in (1, 2, 3)},
    **{f"coverage{d}": lambda d=d: check(d) for d in (1, 2, 3)},
    **{f"belt{d}": lambda d=d: wald(d) for d in (1, 2, 3)},
    **{f"scan{d}": lambda d=d: ny.likelihood_scan(model(d), [[0] * d], space=space(d)) for d in (1, 2)},
    "band": lambda: check(1).at(TRUE),
    "limits": lambda: Limits(
        TEX,
        "upper",
        0.95,
        True,
        ENDS,
        np.array([1, 2, 3, 4, np.inf]),
        np.isinf(ENDS),
        np.isnan(ENDS),
        FLAGS[0],
        *FLAGS[:2],
    ),
    "significance": lambda: Significance(TEX, 0, np.array([1, 0.1, 1e-3]), np.isnan(ENDS), 1, *FLAGS[:2]),
    "information": lambda: Information(1.0, 0.1),
    "history": lambda: History(np.arange(3), -np.arange(3), -np.arange(3), 1),
    "response": lambda: ny.response({TEX: TRUE}, MEASURED, bins=[-9, -8, 0, 3]),
    "pulls": lambda: ny.pulls({TEX: TRUE}, MEASURED, np.ones(200)),
    "fit": lambda: ny.gaussian_fit({TEX: MEASURED}),
    "pvalues": lambda: ny.pvalue_curve(wald(1), [0.0]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_draws_with_names_as_text_and_leaves_the_settings(name):
    ax = subplot()
    figure, before = ax.figure, dict(mpl.rcParams.copy().find_all("^(?!backend)"))
    drawn = np.ravel(RESULTS[name]().plot(ax))
    figure.savefig(io.BytesIO(), format="svg")  # this raises if the name is read as TeX
    assert all(panel.figure is figure and panel.has_data() for panel in drawn)
    assert dict(mpl.rcParams.copy().find_all("^(?!backend)")) == before
    if name not in ("band", "information", "history"):
        assert TEX in drawn[0].get_xlabel() + drawn[0].get_ylabel() + drawn[0].get_title()


def test_intervals_stand_at_their_true_values():
    ax = wald(1).region([0.0, 2.0]).plot(subplot(), truth=[-1, 1])
    expected = [[[-1, -RADIUS[1]], [-1, RADIUS[1]]], [[1, 2 - RADIUS[1]], [1, 2 + RADIUS[1]]]]
    assert np.array(ax.collections[0].get_segments()) == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize("d", [2, 3])
def test_outlines_and_projections_of_a_ball_are_its_circles(d):
    centre = np.array([1.0, -2.0, 0.5])[:d]
    panels = np.ravel(wald(d).region([centre]).plot(subplot()))
    for panel, pair in zip(panels, ([0, 1], [0, 2], [1, 2]), strict=False):
        points = panel.collections[-1].get_paths()[0].vertices
        assert np.linalg.norm(points - centre[pair], axis=1) == pytest.approx(RADIUS[d], rel=0.01)


def test_an_ellipse_lies_one_sigma_from_its_centre():
    covariance = np.array([[4.0, -1.5], [-1.5, 1.0]])
    ax = Estimate(("a", "b"), np.array([[1.0, 2.0]]), covariance[None], *FLAGS[:3, :1]).plot(subplot())
    offsets = max((line.get_xydata() for line in ax.lines), key=len) - [1, 2]
    assert (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1) == pytest.approx(1)


def test_a_map_and_a_curve_put_the_dip_where_it_is():
    result = check(2, 10_000)
    mesh, dots = result.plot(subplot()).collections
    columns = mesh.get_array().mean(axis=0)
    assert columns[-10:].mean() < 0.7 < 0.85 < columns[:40].mean()
    assert dots.get_array()[dots.get_offsets()[:, 0] > 3].max() < 0.75
    counts = result.plot(subplot(), along=TEX).containers[0].lines[0].get_ydata()
    assert list(counts) == list(result.table.query("parameter == @TEX")["coverage"])


def test_a_figure_says_when_it_leaves_rows_out():
    regions = wald(1).region(TRUE)
    assert "first 50 of 200" in regions.plot(subplot()).get_title()
    assert len(regions.plot(subplot(), rows=slice(None)).collections[0].get_segments()) == 200


def test_without_axes_a_new_figure_is_made():
    plt = pytest.importorskip("matplotlib.pyplot")
    figure = check(3).plot()[0].figure
    assert figure is plt.gcf() and len(figure.axes) == 3
    plt.close(figure)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Result().plot(subplot()), "has no figure"),
        (lambda: check(3).plot([subplot()]), "3 panels"),
        (lambda: check(1).plot(Figure()), "one Matplotlib Axes"),
        (lambda: check(1).plot(subplot(), along="eta"), "eta"),
        (lambda: wald(1).region(TRUE).plot(subplot(), truth=TRUE[1:]), "lengths differ"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()
