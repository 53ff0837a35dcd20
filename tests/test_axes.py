"""Logarithmic, periodic, integer and constrained parameters, from the draws to the figure."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import allowance, distance
from scipy import stats

import neyman as ny
from neyman.belt.inversion import invert
from neyman.cli.options import parse_space
from neyman.problems import brute_force

Z = stats.norm.ppf(0.95)
SPACE = ny.Space(
    m=ny.Log(1, 1e4), phi=ny.Periodic(0, 360), k=ny.Integer(0, 4), jes=ny.Constrained(1, 0.1), b=(0, 2)
)


def test_each_axis_is_drawn_on_its_own_scale_and_stored(tmp_path):
    theta, _ = ny.simulate(lambda theta, rng: rng.normal(theta), SPACE, 4_000, store=tmp_path / "store")
    assert np.mean(theta[:, 0] < 10) == pytest.approx(0.25, abs=0.03)
    assert np.unique(theta[:, 2], return_counts=True)[1] == pytest.approx([800] * 5, abs=100)
    assert np.ptp(theta[:, 3]) == pytest.approx(0.8, abs=0.01)
    assert ny.open_store(tmp_path / "store").space == SPACE != ny.Space(**SPACE.bounds)
    typed = "m=log:1:1e4,phi=periodic:0:360,k=integer:0:4,jes=constrained:1:0.1,b=0:2"
    assert (
        ny.Space(**parse_space([typed]))
        == SPACE
        == eval(repr(SPACE), {n: getattr(ny, n) for n in dir(ny) if n[0].isupper()})
    )


@pytest.mark.parametrize("axis", [ny.Log(0, 1), ny.Integer(0, 2.5), ny.Constrained(1, 0), ny.Periodic(1, 1)])
def test_an_impossible_axis_is_refused(axis):
    with pytest.raises(ValueError, match="'?a'?[= ]"):
        ny.Space(a=axis)


def test_sizes_are_in_the_users_units():
    for d in 1, 2, 4:
        space = ny.Space(m=ny.Log(1e-3, 1e3), **dict.fromkeys("abc"[: d - 1], (-3, 3)))

        def excess(rows, points):
            return (
                np.log(points[..., 0] / 0.01) ** 2
                + (points[..., 1:] ** 2).sum(axis=-1)
                - 1
                + 0 * rows[:, None]
            )

        pieces, u = invert(excess, 1, space, space.grid(25)), np.linspace(-1, 1, 10_001)
        across = {1: 1, 2: 2 * np.sqrt(1 - u * u), 4: 4 / 3 * np.pi * (1 - u * u) ** 1.5}[d]
        assert [pieces.lower[0, 0], pieces.upper[0, 0]] == pytest.approx([0.01 / np.e, 0.01 * np.e], rel=0.01)
        assert pieces.size == pytest.approx(np.trapezoid(0.01 * np.exp(u) * across, u), rel=0.04)


def test_pieces_join_across_the_ends_and_between_whole_values():
    space = ny.Space(phi=ny.Periodic(0, 360), k=ny.Integer(0, 9))

    def excess(rows, points):
        turned = (points[..., 0] - np.array([350, 180])[rows, None] + 180) % 360 - 180
        return (
            (turned / 30) ** 2
            + np.minimum(np.abs(points[..., 1] - 2), np.abs(points[..., 1] - 9)) ** 2 * 0.75
            - 1
        )

    pieces = invert(excess, 2, space, space.grid(25))
    assert pieces.owner.tolist() == [0, 0, 1, 1]
    np.testing.assert_allclose(pieces.lower, [[320, 1], [320, 8], [150, 1], [150, 8]], atol=0.01)
    np.testing.assert_allclose(pieces.upper, [[380, 3], [380, 9], [210, 3], [210, 9]], atol=0.01)
    assert pieces.size == pytest.approx([120, 90] * 2, abs=0.01)


@pytest.mark.parametrize(
    "axis", [ny.Log(1e-3, 1e3), pytest.param((1e-3, 1e3), marks=pytest.mark.every_choice)]
)
def test_six_decades(axis, tmp_path):
    def simulator(theta, rng):
        return theta * rng.lognormal(0, 0.2, theta.shape)

    ny.fit(simulator=simulator, space=ny.Space(m=axis), n=20_000).save(tmp_path / "a")
    analysis, values = ny.load(tmp_path / "a"), np.array([0.003, 1, 300])
    regions = analysis.region(values)
    assert np.log(regions.upper / regions.lower) == pytest.approx(0.4 * Z, rel=0.1)
    assert analysis.upper_limit(values, cls=False).value / values == pytest.approx(np.exp(0.2 * Z), rel=0.06)
    found = brute_force(analysis, simulator, [1e-3, 0.003, 1, 1e3], n=3_000)
    assert found.min() > 0.9 - allowance(0.9, 3_000, 1_000) and np.isnan(analysis.pvalue([1e-4, 1], 1.0)[0])
    if isinstance(axis, ny.Log):
        assert (
            regions.plot().get_yscale()
            == analysis.plot().get_xscale()
            == analysis.belt.plot().get_xscale()
            == "log"
        )
        plt.close("all")


@pytest.mark.every_choice
def test_an_angle():
    def simulator(theta, rng):
        return rng.normal(3 * np.hstack([np.cos(theta), np.sin(theta)]))

    analysis = ny.fit(simulator=simulator, space=ny.Space(phi=ny.Periodic(-np.pi, np.pi)), n=20_000)
    regions, half = analysis.region([[-3, 0.0], [3, 0.0]]), np.arccos(1 - Z**2 / 18)
    assert regions.pieces.tolist() == [1, 1] and not regions.at_edge.any()
    np.testing.assert_allclose(
        np.hstack([regions.lower, regions.upper]) - [[np.pi], [0]], [[-half, half]] * 2, atol=0.07
    )
    assert np.abs(analysis.estimate([[-3, 0.3], [-3, -0.3]]).value[:, 0] - [3.04, -3.04]).max() < 0.06
    assert analysis.pvalue(3.3, [[-3, 0]]) == pytest.approx(analysis.pvalue(3.3 - 2 * np.pi, [[-3, 0]]))
    assert brute_force(analysis, simulator, [-np.pi, 0, 3], n=3_000) == pytest.approx(
        0.9, abs=allowance(0.9, 3_000, 2_000)
    )
    with pytest.raises(ValueError, match="no limits"):
        analysis.upper_limit([[3, 0]])


def test_a_whole_number():
    def simulator(theta, rng):
        assert (theta % 1 == 0).all()
        return rng.normal(theta)

    def statistic(theta, x):
        assert (theta % 1 == 0).all()
        return distance(theta, x)

    space = ny.Space(k=ny.Integer(0, 9))
    analysis = ny.fit(simulator=simulator, space=space, n=12_000)
    for belt in (
        analysis,
        ny.calibrate(statistic, simulator=simulator, space=space, n=6_000),
        ny.toys(statistic, simulator, space, 1_000),
    ):
        regions = belt.region([4.2, 5.5])
        assert np.column_stack([regions.lower, regions.upper, regions.size, regions.pieces])[0].tolist() == [
            3,
            5,
            3,
            1,
        ]
        assert np.isnan(belt.pvalue([4, 4.5], 4.2)).tolist() == [False, True]
    assert analysis.estimate([4.2]).value == 4
    assert brute_force(analysis, simulator, [0, 5, 9], n=3_000).min() > 0.9 - allowance(0.9, 3_000, 600)


def test_a_constrained_nuisance(tmp_path):
    def simulator(theta, rng):
        return rng.normal(theta.sum(axis=1), 0.3)

    space = ny.Space(mu=(0, 10), shift=ny.Constrained(1, 0.4))
    ny.fit(simulator=simulator, space=space, n=20_000).save(tmp_path / "a")
    analysis = ny.load(tmp_path / "a")
    assert analysis.belt.space.names == ("mu",)
    regions = analysis.region([6.0], auxiliary={"shift": [1, 1.5]})
    np.testing.assert_allclose(
        np.hstack([regions.lower, regions.upper]) - [[5], [4.5]], [[-Z / 2, Z / 2]] * 2, atol=0.12
    )
    assert analysis.region([6.0]).lower[0] == regions.lower[0]
    assert analysis.estimate([6.0], auxiliary={"shift": 0.5}).value == pytest.approx(5.5, abs=0.06)
    found = brute_force(analysis, simulator, [[5, 1], [2, 0], [8, 2]], n=3_000)
    assert found.min() > 0.9 - allowance(0.9, 3_000, 2_000) and found.max() < 0.95
    assert analysis.toys(simulator, 300).pvalue(5 + Z / 2, [6.0]) == pytest.approx(0.12, abs=0.06)
    with pytest.raises(ValueError, match="no column 'mu'"):
        analysis.region([6.0], auxiliary={"mu": 1})
