import json

import h5py
import numpy as np
import pytest
from helpers import SHARED
from scipy import ndimage
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import cross_val_predict

from neyman.data import Cells
from neyman.problems.muons import FEATURES, GRID, GROUPS, SPACE, energy_sum, features, read_muons, stand_in
from neyman.simulation import simulate

SAMPLE = SHARED / "muons_geant4.h5"
ACROSS, DEPTH = (np.arange(32) - 15.5) * 3.75, (np.arange(50) + 0.5) * 40.64


@pytest.fixture(scope="module")
def geant4():
    if not SAMPLE.exists():
        pytest.skip("the Geant4 sample is not here")
    return read_muons(SAMPLE)


@pytest.fixture(scope="module")
def simulated():
    theta, cells = simulate(stand_in, SPACE, 4000)
    return theta[:, 0], cells


def dense(cells):
    grid = np.zeros((len(cells), *GRID), dtype=np.float32)
    grid[(cells.owners, *cells.values[:, :3].astype(int).T)] = cells.values[:, 3]
    return grid


def slow_features(grid, entry):
    """The definitions, one muon at a time, on the dense grid."""
    z, y, x = np.meshgrid(DEPTH, ACROSS, ACROSS, indexing="ij")
    dx, dy, hot, faint, e = x - entry[0], y - entry[1], grid > 0.1, grid <= 0.01, grid.astype(float)
    ix, iy = (np.abs(ACROSS - position).argmin() for position in entry)

    def mean(values, weights):
        return np.average(values, weights=weights) if weights.any() else 0

    found = {"eabove": e[hot].sum(), "eb1": e[faint].sum(), "ea1": e[~faint & ~hot].sum()}
    found |= {"xmom": (e * dx).sum(), "ymom": (e * dy).sum(), "r2m": mean(dx**2 + dy**2, e)}
    for name, weights in (("rmom", e), ("rmom1", e * hot)):
        found[name] = np.hypot(mean(dx, weights), mean(dy, weights))
    for i, (front, back) in enumerate([(0, 400), (400, 800), (800, 1200), (1200, 1600), (1600, 9999)], 1):
        found[f"r2m{i}"] = mean(dx**2 + dy**2, e * (z > front) * (z < back))

    labels, count = ndimage.label(hot)
    track = set(labels[:, iy, ix]) - {0}
    for names, chosen in (
        (["nclu", "ncellmax", "eclumax", "epercell", "avgcells"], track),
        (
            ["nclu1", "ncellmax1", "eclumax1", "epercell1", "avgcells_off_trk"],
            set(range(1, count + 1)) - track,
        ),
    ):
        sizes = [(labels == label).sum() for label in chosen] or [0]
        most = max((e[labels == label].sum() for label in chosen), default=0)
        values = [len(chosen), max(sizes), most, most / max(*sizes, 1), np.mean(sizes)]
        found |= dict(zip(names, values, strict=True))
    for axis, name in enumerate("zyx"):
        found[f"maxdepth{name}"] = max((np.ptp(np.nonzero(labels == i)[axis]) for i in track), default=0)
    found["maxsum"] = 27 * ndimage.uniform_filter(e * ~hot, 3, mode="constant").max()

    # Points on a circle about (c, 0) obey x² + z² = 2cx + R² - c².
    weights = e * np.exp(-np.abs(y - ACROSS[iy]) / 50)
    points = np.array([[mean(x, weights * half), mean(z, weights * half)] for half in (z < 1016, z > 1016)])
    c, rest = np.linalg.solve(np.c_[2 * points[:, 0], np.ones(2)], (points**2).sum(axis=1))
    return found | {"emeas": min(0.3 * 2 * np.sqrt(rest + c**2) / 1000, 10_000)}


def test_features_follow_their_definitions(simulated):
    rng = np.random.default_rng(0)
    grids = dense(simulated[1][:12])
    grids[:2, [0, 49], 31, 31] = grids[:2, 7, 8, 31] = grids[:2, 7, 9, 0] = (
        0.5  # adjacent only when flattened
    )
    grids[2, 7, 8, 31] = grids[2, 7, 9, 0] = 0.1
    entry = rng.uniform(-2, 2, (12, 2))
    found = features(grids, entry)
    assert list(found) == list(FEATURES) and sorted(sum(GROUPS.values(), [])) == sorted(FEATURES)
    for i, grid in enumerate(grids):
        assert found.iloc[i].to_dict() == pytest.approx(slow_features(grid, entry[i]), rel=1e-5, abs=1e-9)
    np.testing.assert_allclose(energy_sum(grids), found["eabove"])


def test_features_do_not_depend_on_the_other_muons(simulated):
    cells, entry = simulated[1][:1500], np.random.default_rng(0).uniform(-2, 2, (1500, 2))
    np.testing.assert_allclose(features(cells, entry)[-3:], features(cells[-3:], entry[-3:]))


def test_the_entry_point_defaults_to_the_hottest_front_cell():
    grid = np.zeros((1, *GRID))
    grid[0, 0, 15, 17], grid[0, 0, 3, 3], grid[0, 9, 15, 17] = 0.05, 0.01, 3
    assert features(grid).equals(features(grid, [[ACROSS[17], ACROSS[15]]]))


def test_empty_failed_and_foreign_input():
    grids = np.zeros((2, *GRID))
    grids[1] = np.nan
    np.testing.assert_equal(features(grids).to_numpy(), [[0] * 28, [np.nan] * 28])
    np.testing.assert_equal(energy_sum(grids), [0, np.nan])
    with pytest.raises(ValueError, match="shape"):
        features(np.ones((2, 32, 32, 50)))
    with pytest.raises(ValueError, match="entry must be"):
        features(grids, [[0, 0]])
    with pytest.raises(ValueError, match="in GeV"):
        stand_in(np.array([[0.05]]), np.random.default_rng(0))


def test_the_stand_in_fits_in_memory(simulated):
    energy, cells = simulated
    assert cells.values.nbytes / len(cells) * 100_000 < 0.75 * 2**30
    assert (energy_sum(cells, 0) < energy).all() and (cells.values[:, 3] > 0).all()


def test_the_pattern_tells_more_than_the_sum(simulated):
    energy, cells = simulated
    table = features(cells)
    model = HistGradientBoostingRegressor(max_iter=60, max_depth=3)
    errors = [(cross_val_predict(model, x, energy, cv=2) - energy) ** 2 for x in (table[["eabove"]], table)]
    gain = errors[0] - errors[1]
    assert gain.mean() > 3 * gain.std() / np.sqrt(len(gain))


def test_the_stand_in_matches_geant4(geant4):
    """Within 15%, allowing for the stand-in's own sampling error through the ranks of the limits."""
    rng = np.random.default_rng(0)
    totals = energy_sum(geant4.cells, 0) + geant4.faint_energy
    for rows in np.array_split(np.argsort(geant4.energy), 4):
        cells = stand_in(np.tile(geant4.energy[rows], 2)[:, None], rng)
        for real, fast in (
            (totals[rows], energy_sum(cells, 0)),
            (energy_sum(geant4.cells[rows]), energy_sum(cells)),
        ):
            for q in (0.1, 0.5, 0.9):
                target, error = np.quantile(real, q), 3 * np.sqrt(q * (1 - q) / len(fast))
                assert np.mean(fast < 0.85 * target) - error < q < np.mean(fast < 1.15 * target) + error


def test_geant4_muons_bend_in_x(geant4):
    slow = np.flatnonzero(geant4.energy < 200)
    table = features(geant4.cells[slow], geant4.entry[slow])
    assert np.mean(table["xmom"] * geant4.charge[slow] < 0) > 0.5 + 5 * 0.5 / np.sqrt(len(slow))


def test_the_hit_list_layout(tmp_path):
    with h5py.File(tmp_path / "hits.h5", "w") as file:
        file.update(energy=[100.0, 200.0], charge=[1, -1], entry_x=[0.5, 1], entry_y=[-1.0, 2])
        file.update(hits_index=[0, 0, 2], hit_energy=[0.5, 0.0625], faint_energy=[1.0, 2.0])
        file["hit_cell"] = np.array([49 * 1024 + 2 * 32 + 3, 7], dtype=np.uint16)
    muons = read_muons(tmp_path / "hits.h5", threshold=0.1)
    assert [item.tolist() for item in muons.cells] == [[], [[49, 3, 2, 0.5]]]
    assert muons.faint_energy.tolist() == [1, 2.0625] and muons.entry.tolist() == [[0.5, -1], [1, 2]]


def test_the_published_layout(simulated, tmp_path):
    path, energy, cells = tmp_path / "folds.hdf5", simulated[0][:22].astype(np.float32), simulated[1][:22]
    table, rng = np.arange(22 * 28, dtype=np.float32).reshape(22, 28), np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["meta_data/cont_feats"] = json.dumps(FEATURES)
        for i, rows in enumerate(np.arange(22).reshape(11, 2)):
            z, y, x, value = cells[rows].values.T
            hits = rng.permutation([value, cells[rows].owners, 0 * z, z, x, y], axis=1).astype(np.float32)
            file.create_group(f"fold_{i}").update(
                inputs=table[rows], targets=energy[rows], matrix_inputs=hits
            )
    muons = read_muons(path)
    assert isinstance(muons.cells, Cells) and list(muons.features) == list(FEATURES)
    np.testing.assert_equal([muons.energy, muons.features.to_numpy()], [energy, table])
    np.testing.assert_array_equal(dense(muons.cells), dense(cells))

    with h5py.File(path, "a") as file:
        del file["fold_10/matrix_inputs"]
        file["fold_10/targets"][1] = -1
        file["fold_0/matrix_inputs"][0, 0] = -0.5
    muons = read_muons(path, folds=[10])
    np.testing.assert_equal([muons.energy, muons.cells], [[energy[20], np.nan], None])
    for folds, message in (([0], "a mean was subtracted"), ([11], "has the folds"), ([1, 10], "Some folds")):
        with pytest.raises(ValueError, match=message):
            read_muons(path, folds=folds)
    with pytest.raises(ValueError, match="not HDF5"):
        read_muons(__file__)
