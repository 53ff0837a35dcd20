"""The jet and muon studies at a small size, and the export to correctionlib."""

import correctionlib
import numpy as np
import pandas as pd
import pytest
from correctionlib.schemav2 import CorrectionSet
from helpers import SHARED, needs_shared

import neyman as ny
from neyman.problems.jets import jet_study
from neyman.problems.jets.standard import numerical_inversion, tabulated_resolution
from neyman.problems.muons.study import muon_study

NOISE = 0.05


def toy_jets(n, seed, spectrum=1.0):
    rng = np.random.default_rng(seed)
    true, eta = 500 + 500 * rng.random(n) ** spectrum, rng.uniform(-2.4, 2.4, n)
    response = 0.85 + 0.1 * np.log(true / 700) + 0.03 * eta
    return true, pd.DataFrame({"jet_eta": eta, "jet_pt": true * response * rng.normal(1, NOISE, n)})


def pulls(study, method, level, calibration_share=np.inf):
    """Of the coverage in each bin, each two and all, with the errors of the test and the calibration."""
    bins, found = study.tables["bins"].loc[method], []
    counts = np.array([bins["count"], bins["count"] * bins["coverage"]])
    for width in 1, 2, len(bins):
        count, covered = counts.reshape(2, -1, width).sum(axis=2)
        error = np.sqrt(level * (1 - level) / count * (1 + 1 / calibration_share))
        found.extend((covered / count - level) / error)
    return np.array(found)


def assert_covers(study, method, level, calibration_share):
    """Within 3.5 errors, and one more above: a belt widens its sets where it has few pairs."""
    found = pulls(study, method, level, calibration_share)
    assert found.min() > -3.5 and found.max() < 4.5


def test_numerical_inversion_closes_whatever_the_spectrum():
    (steep, first), (true, jets) = toy_jets(40_000, 0, spectrum=3), toy_jets(40_000, 1)
    eta, pt = pd.concat([first, jets]).to_numpy().T
    corrected = numerical_inversion(np.append(steep, true), pt, eta, training=np.arange(40_000))[40_000:]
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
    assert resolution == pytest.approx((estimate.resolution / estimate.value)[:, 0], rel=0.02)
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


@needs_shared
def test_the_jet_study(tmp_path, capsys):
    study = jet_study(
        SHARED / "jets_delphes_sim_0.h5", tmp_path, models=["DNN"], max_jets=30_000, max_steps=600
    )
    nats, error = study.tables["information"].loc["DNN"]
    assert abs(nats - 0.919) < 4 * error
    fits = study.tables["gaussian_fit"]
    assert list(fits.index) == ["DNN", "File's correction", "Numerical inversion"]
    # The fits to all the jets, from docs/jets.md.
    assert (np.abs(fits["mean"] - [695.1, 695.3, 725.8]) < 4 * fits["mean_error"]).all()
    assert (np.abs(fits["width"] - [38.1, 37.7, 40.4]) < 4 * fits["width_error"]).all()
    assert_covers(study, "DNN 68%", 0.6827, 0.8)
    assert_covers(study, "DNN 95%", 0.95, 0.8)
    assert pulls(study, "DNN ±1σ", 0.6827).min() < -10
    assert f"{nats:.4f} ± {error:.4f}" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "gaussian_fit.csv", index_col=0).to_numpy() == pytest.approx(
        fits.to_numpy()
    )
    assert [path.read_bytes()[1:4] for path in study.figures.values()] == [b"PNG"] * 3


def test_the_muon_study(tmp_path, monkeypatch):
    """Coverage may fall short by 0.04 overall, by 0.08 in each 2 TeV, and by 0.11 in each TeV."""
    # Training takes the time, and calibration gives the test its power.
    monkeypatch.setattr("neyman.problems.muons.study._TRAINING_SHARE", 0.25)
    monkeypatch.setattr(
        "neyman.problems.muons.study.best_ansatz",
        lambda pairs, _, **rest: ny.GaussianAnsatz(**rest).fit_pairs(pairs),
    )
    study = muon_study(None, tmp_path, n=4_000, max_steps=100)
    for view in ("Energy sum", "28 features", "Cells"):
        assert_covers(study, f"{view}, Waldo", 0.6827, 0.75)
        assert_covers(study, f"{view}, Ansatz", 0.6827, 0.75)
        assert pulls(study, f"{view}, prediction sets", 0.6827).min() < -7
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


@needs_shared
def test_a_slice_outside_the_jets_is_refused_before_training(tmp_path):
    with pytest.raises(ValueError, match="near="):
        jet_study(SHARED, tmp_path, models=["DNN"], near=100)
