"""Spectra, time series and images, against Fisher's bound."""

import numpy as np
import pytest

import neyman as ny
from neyman import choosing, problems
from neyman.data.inputs import as_block
from neyman.nets.encoders import suitable

SERIES, IMAGE, CELLS = ny.SeriesNetwork(), ny.ImageNetwork(), ny.CellNetwork()


@pytest.mark.parametrize(
    ("shape", "encoders"),
    [
        ((12,), [None]),
        ((500,), [None, SERIES]),
        ((3, 200), [None, SERIES]),
        ((200, 12), [IMAGE, SERIES]),
        ((32, 32), [IMAGE]),
        ((3, 16, 16), [CELLS, IMAGE]),
        ((20, 20, 20), [CELLS]),
    ],
)
def test_the_form_of_x_gives_the_candidates(shape, encoders):
    assert suitable(as_block(np.ones((2, *shape)))) == encoders


@pytest.mark.every_choice
def test_fit_finds_a_line_in_a_spectrum_with_channels_and_gaps(tmp_path, monkeypatch):
    def simulator(theta, rng):
        line = np.exp(-((np.arange(100) - theta) ** 2) / 8)
        x = rng.normal(line[:, None] * np.array([[1], [-500]]), [[0.2], [100]])
        return np.where(np.arange(100) == 3, np.where(rng.random((len(x), 2, 1)) < 0.5, np.nan, x), x)

    rng = np.random.default_rng(0)
    theta = rng.uniform(10, 90, (4_000, 1))
    monkeypatch.setattr(
        choosing, "GaussianAnsatz", lambda **rest: ny.GaussianAnsatz(**rest | {"max_steps": 1_000})
    )
    monkeypatch.setattr(choosing, "_with_more_peaks", lambda single, *pairs: single)
    ny.fit(theta, simulator(theta, rng)).save(tmp_path / "a")
    analysis, bound = ny.load(tmp_path / "a"), 1 / np.sqrt(50 * np.sqrt(np.pi) / 4)
    assert analysis.model.encoder == SERIES
    sizes = analysis.region(simulator(theta[:300], rng)).size
    assert np.median(sizes) == pytest.approx(3.29 * bound, rel=0.25)


@pytest.mark.parametrize("channels", [False, True])
def test_an_image_is_read_as_one(channels):
    def pairs(n, seed):
        rng, (y, x) = np.random.default_rng(seed), np.indices((16, 16))
        theta = rng.uniform(4, 11, (n, 2))
        spot = np.exp(-((y - theta[:, :1, None]) ** 2 + (x - theta[:, 1:, None]) ** 2) / 4.5)
        return theta, rng.normal(np.stack([spot, spot], -1) / 2**0.5 if channels else spot, 0.1)

    model = ny.GaussianAnsatz(encoder=IMAGE if channels else None, max_steps=300).fit(*pairs(2_500, 1))
    theta, x = pairs(1_000, 2)
    assert np.std(model.estimate(x).value - theta) < 1.3 * 0.1 * np.sqrt(2 / np.pi)


def test_a_wrong_shape_is_refused():
    with pytest.raises(ValueError, match=r"\(n, height, width\).*\(500,\)"):
        ny.GaussianAnsatz(encoder=IMAGE).fit(*problems.spectrum().sample(100))
