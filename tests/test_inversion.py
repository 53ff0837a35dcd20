"""The inversion, on shapes whose answers are known."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from neyman import Space
from neyman.belt.inversion import invert


def pieces_of(excess, d, nodes=25):
    space = Space(**{f"t{i}": (-10, 10) for i in range(d)})
    scan = np.linspace(space.lower, space.upper, nodes)
    return invert(
        lambda rows, points: np.broadcast_to(excess(points), (len(rows), points.shape[1])), 1, space, scan
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.floats(-9, 9), st.floats(-5, -0.1), st.sampled_from([np.positive, np.sqrt, lambda t: np.log2(1 + t)])
)
def test_an_interval_of_any_width(centre, power, shape):
    half = 10**power
    pieces = pieces_of(lambda t: shape(((t[..., 0] - centre) / half) ** 2) - 1, 1)
    np.testing.assert_allclose(
        np.ravel([pieces.lower, pieces.upper]), [centre - half, centre + half], atol=1e-4 * half
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-3, 0.4), st.floats(1, 30), st.floats(0, np.pi))
def test_an_ellipse_of_any_size_and_tilt(centre, power, ratio, angle):
    radii, (c, s) = 10**power / np.array([1, ratio]), (np.cos(angle), np.sin(angle))
    turn = np.array([[c, -s], [s, c]])
    pieces = pieces_of(lambda t: (((t - centre) @ turn / radii) ** 2).sum(axis=-1) - 1, 2)
    assert pieces.size == pytest.approx([np.pi * radii.prod()], rel=0.05)
    np.testing.assert_allclose(pieces.upper[0] - centre, np.linalg.norm(turn * radii, axis=1), rtol=0.01)


@pytest.mark.parametrize("d", [2, 3])
def test_a_needle_is_one_piece(d):
    radii, turn = (
        np.array([0.5] + [0.002] * (d - 1)),
        np.linalg.qr(np.random.default_rng(0).normal(size=(d, d)))[0],
    )
    pieces = pieces_of(lambda t: (((t - 1.3) @ turn / radii) ** 2).sum(axis=-1) - 1, d, 13)
    np.testing.assert_allclose(pieces.upper - 1.3, [np.linalg.norm(turn * radii, axis=1)], rtol=0.01)


def test_a_thin_ring_is_one_piece():
    pieces = pieces_of(lambda t: ((np.linalg.norm(t, axis=-1) - 4) / 0.15) ** 2 - 1, 2)
    assert pieces.size == pytest.approx([2 * np.pi * 4 * 0.3], rel=0.04)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_separate_pieces_and_no_piece(d):
    def two(t):
        return np.minimum(((t - 4) ** 2).sum(axis=-1), ((t + 3) ** 2).sum(axis=-1)) / 0.25 - 1

    pieces = pieces_of(two, d, 13)
    np.testing.assert_allclose(pieces.lower, np.outer([-3.5, 3.5], np.ones(d)), atol=0.02)
    assert len(pieces_of(lambda t: two(t) + 2, d, 13).owner) == 0


@pytest.mark.parametrize("angle", [0.3, 0.8, 1.3, 2.5])
def test_the_extent_reaches_the_tip_of_a_thin_horn(angle):
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def horned(t):  # a disc of radius 3, and a horn that tapers to a point at 8
        u, v = t @ along, t @ across
        return np.minimum((u * u + v * v) / 9, np.abs(v) / 0.6 + np.abs(u - 4) / 4) - 1

    pieces = pieces_of(horned, 2)
    np.testing.assert_allclose(pieces.upper.max(axis=0), np.maximum(8 * along, 3), atol=0.15)
    np.testing.assert_allclose(pieces.lower.min(axis=0), np.minimum(8 * along, -3), atol=0.15)


def test_every_funnel_in_five_dimensions_is_found_and_measured():
    """Four mirror images, each of which widens towards one end."""

    def excess(rows, points):
        a, b, *rest = np.moveaxis(points, -1, 0)
        spread = 0.3 * np.exp((np.abs(a) - 1.5) / 2)
        squares = (
            (np.abs(a) - 1.5) ** 2 + (np.abs(b) - 1.5) ** 2 + sum(c**2 for c in rest) / (4 * spread) ** 2
        )
        return np.broadcast_to(squares - 1, (len(rows), points.shape[1]))

    space = Space(**dict.fromkeys("abcde", (-3, 3)))
    pieces, points = (
        invert(excess, 1, space, space.grid(9)),
        space.sample(1_000_000, np.random.default_rng(0)),
    )
    inside = points[excess([0], points[None])[0] <= 0]
    assert len(pieces.owner) == 4
    assert pieces.size.sum() == pytest.approx(len(inside) / len(points) * 6**5, rel=0.06)
    assert ((inside[:, None] >= pieces.lower) & (inside[:, None] <= pieces.upper)).all(axis=2).any(
        axis=1
    ).mean() > 0.999
