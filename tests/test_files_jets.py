import inspect
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pytest
import uproot

from neyman.files import mod, nanoaod
from neyman.files.mod import read_mod
from neyman.files.nanoaod import read_nanoaod
from neyman.files.reader import read_rows
from neyman.files.rows import gather

DATA = Path(__file__).parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="needs the sample files")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, request):
    if "sample" not in request.node.name:
        monkeypatch.setattr(mod, "JETS", 2)
        monkeypatch.setattr(nanoaod, "EVENTS", 2)


def write_mod(path, without=(), **numbers):
    """Jets 0 and 5 pass. The others fail on matching, generator pT, η and quality, in that order."""
    tables = {
        "jets_i": {"quality": [2, 3, 3, 3, 1, 3], "evn": 2**62 + np.arange(6), **numbers},
        "jets_f": {
            "jec": [1.1] * 6,
            "jet_pt": [600.0, 601, 602, 603, 604, 605],
            "jet_eta": [0.5, 0, 0, -2.5, 0, 1],
            "jet_phi": [6.2, 0, 0, 0, 0, 0],
            "gen_jet_pt": [700, -1, 499, 700, 700, 1000],
        },
        "pfcs": {
            "pid": [22, 211, -211, 130],
            "pt": [1, 6, 3, 9],
            "y": [1.5, 0.5, 0.5, 0],
            "phi": [0.1, -0.1, 2 * np.pi - 0.1, 0],
        },
    }
    with h5py.File(path, "w") as file:
        for name, columns in tables.items():
            columns = {key: value for key, value in columns.items() if key not in without}
            if name not in without:
                file[name] = np.column_stack(list(columns.values()))
                file[name].attrs["cols"] = np.array(list(columns), dtype="S")
        file["pfcs_index"] = np.uint32([0, 3, 4, 4, 4, 4, 4])
    return path


def write_nanoaod(path, without=()):
    branches = {
        "run": [1, 1, 1],
        "luminosityBlock": [2, 2, 2],
        "event": [10, 11, 12],
        "rho": [5.0, 6, 7],
        "Jet_pt": [[100.0, 50, 20], [], [80, 30]],
        "Jet_rawFactor": [[0.25, 0, 0], [], [0, 0.5]],
        "Jet_eta": [[0.0, 3, 0], [], [0, 0]],
        "Jet_phi": [[0.0, 0, 0], [], [0, 0]],
        "Jet_genJetIdx": [[1, 0, 2], [], [-1, 0]],
        "GenJet_pt": [[55.0, 95], [7], [33]],
        "JetPFCands_jetIdx": [[1, 0, 0], [], [1]],
        "JetPFCands_pFCandsIdx": [[0, 2, 1], [], [0]],
        "PFCands_pt": [[50.0, 72, 3], [1], [15]],
        "PFCands_eta": [[3.0, 0, 1], [0], [0]],
        "PFCands_phi": [[0.0, 0, 0], [0], [0]],
        "PFCands_mass": [[0.0, 0, 4], [0], [0]],
        "PFCands_pdgId": [[22, 211, 130], [22], [11]],
    }
    arrays = {name: ak.Array(values) for name, values in branches.items() if name not in without}
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: array.type.content for name, array in arrays.items()}).extend(arrays)
    return path


def test_mod_cuts_ids_and_particles(tmp_path):
    jets = read_mod(write_mod(tmp_path / "a.h5"))
    theta, x = jets
    assert theta.to_dict("list") == {"gen_jet_pt": [700, 1000]}
    assert x["jet"].to_dict("list") == {"jet_pt": [600, 605], "jet_eta": [0.5, 1], "jet_phi": [6.2, 0]}
    assert jets.table[jets.ids].iloc[1].tolist() == [str(tmp_path / "a.h5"), 2**62 + 5, 5]
    np.testing.assert_allclose(jets.table["corrected_pt"], [660, 665.5])
    particles = x["particles"]
    assert (particles.names, particles.values.dtype) == (("pt", "y", "phi", "pid"), np.float32)
    assert particles.sizes.tolist() == [3, 0]
    expected = [[6, -0.1, -0.02, 211], [3, -0.1, -0.02, -211], [1, 0.9, 0.18, 22]]
    np.testing.assert_allclose(particles[0], expected, atol=1e-6)
    np.testing.assert_allclose(
        read_mod(tmp_path / "a.h5", max_particles=2).particles[0], expected[:2], atol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"gen_pt": (-5, 800)}, [0, 2]),
        ({"eta": 3}, [0, 3, 5]),
        ({"quality": 0}, [0, 4, 5]),
        ({"truth": False}, [0, 1, 2, 5]),
    ],
)
def test_mod_cuts_are_adjustable(tmp_path, options, kept):
    paths = [write_mod(tmp_path / name) for name in ("a.h5", "b.h5")]
    assert read_mod(paths, **options).table["jet"].tolist() == kept * 2


@pytest.mark.parametrize("read", [read_mod, mod.mod_chunks, read_nanoaod, nanoaod.nanoaod_chunks, read_rows])
def test_help_shows_and_explains_the_cuts(read):
    assert {"gen_pt", "eta", "quality"} < inspect.signature(read).parameters.keys()
    assert "eta: keep jets with a smaller" in read.__doc__


def test_jets_are_grouped_by_event(tmp_path):
    def numbered(rows):
        return rows.groups.factorize()[0].tolist()

    same = {"evn": [7] * 6, "rn": [1, 1, 2, 2, 2, 1], "lbn": [1, 1, 1, 2, 1, 1]}
    paths = [write_mod(tmp_path / name, **same) for name in ("a.h5", "b.h5")]
    assert numbered(read_mod(paths, truth=False, eta=3)) == [0, 0, 1, 2, 0, 3, 3, 4, 5, 3]
    assert numbered(read_mod(paths, truth=False, groups=["rn"])) == [0, 0, 1, 0] * 2
    paths = [write_nanoaod(tmp_path / name) for name in ("a.root", "b.root")]
    assert numbered(gather(read_rows(paths))) == [0, 0, 0, 1, 1, 2, 2, 2, 3, 3]
    assert numbered(gather(read_rows(paths, groups=["file"]))) == [0] * 5 + [1] * 5


def test_nanoaod_matching_and_candidates(tmp_path):
    path = write_nanoaod(tmp_path / "a.root")
    jets = read_nanoaod(path, particles=True, features=["jet_pt", "RHO"])
    assert jets.theta["gen_jet_pt"].tolist() == [95, 55, 33]
    assert jets.x["jet"].to_dict("list") == {"jet_pt": [75, 50, 15], "RHO": [5, 5, 7]}
    assert jets.table[["event", "jet", "corrected_pt"]].values.tolist() == [
        [10, 0, 100],
        [10, 1, 50],
        [12, 1, 30],
    ]
    assert [jet[:, 3].tolist() for jet in jets.particles] == [[211, 130], [22], [11]]
    energy, pz = np.hypot(3 * np.cosh(1), 4), 3 * np.sinh(1)
    assert np.diff(jets.particles[0][:, 1]) == pytest.approx(np.arctanh(pz / energy), abs=1e-6)
    assert len(read_nanoaod(path, eta=2.4).table) == 2


@pytest.mark.parametrize(
    ("write", "name", "truth", "count"),
    [(write_mod, "a.h5", "gen_jet_pt", 4), (write_nanoaod, "a.root", "GenJet_pt", 5)],
)
def test_collisions_are_read_without_truth(tmp_path, write, name, truth, count):
    path = write(tmp_path / name, without=[truth])
    theta, x = gather(read_rows(path))
    assert (theta, list(x), len(x["jet"])) == (None, ["jet"], count)
    with pytest.raises(ValueError, match=rf"{name} has no generator truth \({truth}\)"):
        gather(read_rows(path, parameters=["gen_jet_pt"]))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        gather(read_rows(path))


@pytest.mark.parametrize(
    ("write", "without", "options", "message"),
    [
        (write_mod, ["pfcs"], {"particles": True}, "no particles"),
        (write_mod, ["jec"], {}, "no column 'jec'"),
        (write_mod, [], {"gen_pt": (1, 2)}, "needs the truth"),
        (write_mod, [], {"features": ["gen_jet_pt"]}, "cannot be a feature"),
        (write_mod, [], {"eta": 0}, "None of the 6 jets"),
        (write_mod, [], {"decimal": ","}, "decimal does not apply"),
        (write_nanoaod, ["Jet_rawFactor"], {}, "no branch Jet_rawFactor"),
        (write_nanoaod, ["JetPFCands_jetIdx"], {"particles": True}, "no particles"),
        (write_nanoaod, [], {"features": ["Jet_genJetIdx"]}, "cannot be a feature"),
    ],
)
def test_a_fault_is_named(tmp_path, write, without, options, message):
    path = write(tmp_path / ("a.h5" if write is write_mod else "a.root"), without)
    with pytest.raises(ValueError, match=message):
        gather(read_rows(path, **options))


@needs_data
@pytest.mark.parametrize(
    ("name", "jets", "matched"),
    [("nanoAOD_2015_CMS_Open_Data_ttbar", 537, 362), ("NanoAODv5_sample", 9020, 6872), ("pfnano", 64, 52)],
)
def test_nanoaod_sample_counts(name, jets, matched):
    assert len(read_nanoaod(DATA / f"{name}.root", truth=False).table) == jets
    assert len(read_nanoaod(DATA / f"{name}.root").table) == matched


@needs_data
def test_pfnano_sample_candidates_add_up_to_the_raw_jet():
    _, x = read_nanoaod(DATA / "pfnano.root", particles=True)
    total = [abs((jet[:, 0] * np.exp(1j * jet[:, 2])).sum()) for jet in x["particles"]]
    np.testing.assert_allclose(total, x["jet"]["jet_pt"], rtol=0.002)


@needs_data
def test_mod_sample_count():
    # The sample's count is 113,077, and five of its rounded values lie exactly on the ends of the range.
    assert len(read_mod(DATA / "jets_delphes_sim_*.h5", particles=False).table) == pytest.approx(
        113_077, abs=5
    )
