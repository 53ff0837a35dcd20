"""The jet and muon studies at a small size, and the export to correctionlib."""

from pathlib import Path

import correctionlib
import numpy as np
import pandas as pd
import pytest
from correctionlib.schemav2 import CorrectionSet

import neyman as ny
from neyman.problems.jets import jet_study
from neyman.problems.jets.standard import NumericalInversion, tabulated_resolution
from neyman.problems.muons.study import muon_study

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the samples are not here")
NOISE = 0.05


def toy_jets(n, seed, spectrum=1.0):
    rng = np.random.default_rng(seed)
    true, eta = 500 + 500 * rng.random(n) ** spectrum, rng.uniform(-2.4, 2.4, n)
    response = 0.85 + 0.1 * np.log(true / 700) + 0.03 * eta
    return true, pd.DataFrame({"jet_eta": eta, "jet_pt": true * response * rng.normal(1, NOISE, n)})


def covers_in_every_bin(study, method, level, calibration_share):
    """Within four standard errors, of the test's count and of the calibration's."""
    bins = study.tables["bins"].loc[method]
    error = np.sqrt(level * (1 - level) / bins["count"] * (1 + 1 / calibration_share))
    return (np.abs(bins["coverage"] - level) < 4 * error).all()


def test_numerical_inversion_closes_whatever_the_spectrum():
    true, jets = toy_jets(40_000, 0, spectrum=3)
    calibration = NumericalInversion.fit(true, jets.jet_pt.to_numpy(), jets.jet_eta.to_numpy())
    true, jets = toy_jets(40_000, 1)
    corrected = calibration(jets.jet_pt.to_numpy(), jets.jet_eta.to_numpy())
    for along in (true, jets.jet_eta):
        scale = ny.response(true, corrected, relative=True, along=along, bins=4)
        assert (np.abs(scale.value - 1) < 4 * 2 * scale.error).all()  # the fit's own error is the larger
    # Inverting a response that rises with pT narrows the noise by its logarithmic slope.
    expected = 700 * NOISE / (1 + 0.1 / 0.85)
    assert tabulated_resolution(true, corrected, np.array([700.0])) == pytest.approx(expected, rel=0.06)


@pytest.fixture(scope="module")
def analysis():
    true, jets = toy_jets(4_000, 2)
    return ny.fit(true, {"jet": jets}, model=ny.GaussianAnsatz(max_steps=600))


@pytest.mark.parametrize("file", ["jec.json", "jec.json.gz"])
def test_correctionlib_gives_the_estimates(analysis, tmp_path, file):
    ny.write_correctionlib(analysis, tmp_path / file)
    corrections, jets = correctionlib.CorrectionSet.from_file(str(tmp_path / file)), toy_jets(2_000, 3)[1]
    estimate, columns = analysis.estimate({"jet": jets}), jets.to_numpy().T
    factor, resolution = (corrections[name].evaluate(*columns) for name in ("jec", "jec_resolution"))
    assert factor * jets.jet_pt.to_numpy() == pytest.approx(estimate.value[:, 0], rel=NOISE / 10)
    assert resolution == pytest.approx((estimate.error / estimate.value)[:, 0], rel=0.02)
    with pytest.raises(RuntimeError, match="bounds"):
        corrections["jec"].evaluate(0.0, 30.0)


def test_correctionlib_takes_edges_and_can_clamp(analysis, tmp_path):
    path, edges = tmp_path / "jec.json", {"jet_pt": [500, 600, 700], "jet_eta": [-1, 0, 1, 2]}
    ny.write_correctionlib(analysis, path, edges=edges, name="scale", clamp=True)
    scale = CorrectionSet.model_validate_json(path.read_text()).to_evaluator()["scale"]
    expected = (
        analysis.estimate({"jet": pd.DataFrame({"jet_eta": [1.5], "jet_pt": [550]})}).value.item() / 550
    )
    assert scale.evaluate(2.3, 30.0) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pt": "energy"}, "pt="),
        ({"edges": {"jet_eta": [1, 0]}}, "that rise"),
        ({"edges": {"jet_pt": [-5, 500]}}, "negative"),
        ({"edges": {"area": [0, 1]}}, "no column 'area'"),
    ],
)
def test_correctionlib_refuses_bad_settings(analysis, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        ny.write_correctionlib(analysis, tmp_path / "jec.json", **options)
    assert not list(tmp_path.iterdir())


def test_correctionlib_refuses_what_it_cannot_hold(tmp_path):
    true, jets = toy_jets(200, 4)
    with pytest.raises(ValueError, match="fitted model"):
        ny.write_correctionlib(ny.GaussianAnsatz(), tmp_path / "jec.json")
    with pytest.raises(ValueError, match="named numbers"):
        ny.write_correctionlib(
            ny.GaussianAnsatz(max_steps=1).fit(true, jets.to_numpy()), tmp_path / "jec.json"
        )


@needs_data
def test_the_jet_study(tmp_path, capsys):
    study = jet_study(
        DATA / "jets_delphes_sim_0.h5", tmp_path, models=["DNN"], max_jets=12_000, max_steps=600
    )
    nats, error = study.tables["information"].loc["DNN"]
    assert abs(nats - 0.917) < 4 * error
    fits = study.tables["gaussian_fit"]
    assert list(fits.index) == ["DNN", "File's correction", "Numerical inversion"]
    assert (np.abs(fits["mean"] - 700) < fits["width"]).all() and fits["width"].between(20, 60).all()
    assert covers_in_every_bin(study, "DNN 68%", 0.6827, 0.8) and covers_in_every_bin(
        study, "DNN 95%", 0.95, 0.8
    )
    assert not covers_in_every_bin(study, "DNN ±1σ", 0.6827, np.inf)
    assert f"{nats:.3f} ± {error:.3f}" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "gaussian_fit.csv", index_col=0).to_numpy() == pytest.approx(
        fits.to_numpy()
    )
    assert [path.read_bytes()[1:4] for path in study.figures.values()] == [b"PNG"] * 3


def test_the_muon_study(tmp_path):
    study = muon_study(None, tmp_path, n=1_500)
    for view in ("Energy sum", "28 features", "Cells"):
        assert covers_in_every_bin(study, f"{view}, Waldo", 0.6827, 0.4)
        assert covers_in_every_bin(study, f"{view}, Ansatz", 0.6827, 0.4)
    assert not covers_in_every_bin(study, "Energy sum, prediction sets", 0.6827, np.inf)
    length = study.tables["intervals"]["length"]
    assert length["Cells, Waldo"] < length["Energy sum, Waldo"]
    assert study.figures["coverage"].is_file()


def test_the_studies_refuse_bad_input(tmp_path):
    with pytest.raises(ValueError, match="holds no MOD file"):
        jet_study(tmp_path, tmp_path / "out")
    with pytest.raises(ValueError, match="models is a list"):
        jet_study(tmp_path, tmp_path / "out", models=["CNN"])
    with pytest.raises(ValueError, match="needs 500 muons"):
        muon_study(None, tmp_path, n=20)
    (tmp_path / "taken").touch()
    with pytest.raises(ValueError, match="Cannot make the folder"):
        muon_study(None, tmp_path / "taken")


@needs_data
def test_a_slice_outside_the_jets_is_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match="near="):
        jet_study(DATA, tmp_path, models=["DNN"], near=100)
