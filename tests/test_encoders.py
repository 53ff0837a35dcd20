"""Encoders for sets and cells: their symmetries, their packing, and that every neural model takes them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import neyman as ny
from neyman.analysis import save
from neyman.data import Cells, Observations, Sets, Table, join, offsets_of
from neyman.data.input_check import as_pairs
from neyman.data.schema import Schema
from neyman.models import neural
from neyman.nets import batches, ragged, training
from neyman.nets.encoders import build_encoders

NAMES = ("pt", "y", "phi", "pid")
NOISE = 0.05


def toy_jets(n, seed):
    """Photons are measured at half their pT, so only a network that reads pid can reach `NOISE`."""
    rng = np.random.default_rng(seed)
    truth, sizes = rng.uniform(500, 1000, n), rng.integers(2, 9, n)
    owners = np.repeat(np.arange(n), sizes)
    share, pid = rng.exponential(size=len(owners)), rng.choice([22, 211], len(owners))
    pt = share * (truth * rng.normal(1, NOISE, n) / np.bincount(owners, share))[owners] / (1 + (pid == 22))
    values = np.column_stack([pt, rng.normal(0, 0.1, (len(pt), 2)), pid])
    return truth, Sets(values, offsets_of(sizes), NAMES)


def sets_of(*arrays):
    return Sets(np.concatenate(arrays), offsets_of([len(array) for array in arrays]), NAMES)


def untrained(encoder, sample):
    """The function from a block to its features, as it is before training."""
    schema = Schema.of(Observations.of({"x": sample}))
    readers, trunk, _ = build_encoders({"x": sample}, schema, encoder, None, np.random.default_rng(0))
    run = eqx.filter_jit(lambda trunk, packed: trunk({"x": jax.tree.map(lambda array: array[0], packed)}))
    return lambda block: np.asarray(run(trunk, readers["x"].pack(block, 1)))


def same(a, b):
    return np.allclose(a, b, rtol=1e-4, atol=1e-5)


JETS = toy_jets(500, 0)[1]
JET = JETS[int(JETS.sizes.argmax())]


@pytest.fixture(scope="module")
def trained():
    return ny.GaussianAnsatz(max_steps=900).fit(*toy_jets(6_000, 1))


def test_the_default_learns_from_raw_particles_and_their_id(trained):
    truth, jets = toy_jets(4_000, 2)
    total = np.bincount(jets.owners, jets.values[:, 0])
    assert np.std(total / truth) / np.mean(total / truth) > 3 * NOISE
    assert np.std(trained.estimate(jets).value[:, 0] / truth) < 1.2 * NOISE


def test_a_row_does_not_depend_on_its_company(trained):
    huge = np.tile(JET, (20_000, 1))
    alone, together = trained.estimate([JET]), trained.estimate([huge, JET[:0], JET, *JETS])
    assert same(alone.value[0], together.value[2])
    assert np.isfinite(together.value).all() and np.isfinite(together.error).all()
    assert together.unusual[:3].tolist() == [True, True, False]


def test_new_numbers_of_rows_compile_nothing(trained):
    trained.estimate(JETS[:5])
    before = neural._summarise._cache_size(), training._RUN_LARGE._cache_size()
    for rows in (1, 255, 257, 500):
        trained.estimate(JETS[:rows])
    ny.GaussianAnsatz(max_steps=1).fit(*toy_jets(5_000, 3))
    assert (neural._summarise._cache_size(), training._RUN_LARGE._cache_size()) == before


def test_a_saved_set_model_gives_the_same_estimates(trained, tmp_path):
    save(trained, tmp_path / "model.neyman")
    assert np.array_equal(
        ny.load(tmp_path / "model.neyman").estimate(JETS).value, trained.estimate(JETS).value
    )


@pytest.mark.parametrize("encoder", [ny.ParticleFlow(), ny.ParticleFlow(pid=False), ny.EnergyFlow()])
def test_order_does_not_matter_and_id_only_where_it_is_read(encoder):
    relabelled, moved = JET.copy(), JET + [0, 0.1, 0, 0]
    relabelled[:, 3] = 233 - JET[:, 3]
    plain, reverse, other_id, elsewhere = untrained(encoder, JETS)(sets_of(JET, JET[::-1], relabelled, moved))
    assert same(plain, reverse) and not same(plain, elsewhere)
    assert same(plain, other_id) == (encoder != ny.ParticleFlow())


@pytest.mark.parametrize(("encoder", "safe"), [(ny.EnergyFlow(), True), (ny.ParticleFlow(), False)])
def test_only_energy_flow_is_infrared_and_collinear_safe(encoder, safe):
    soft = np.vstack([JET, np.tile([1e-9, 3.0, -2.0, 22], (50, 1))])
    split = np.vstack([JET * [0.3, 1, 1, 1], JET * [0.7, 1, 1, 1]])
    plain, *changed = untrained(encoder, JETS)(sets_of(JET, soft, split))
    assert [same(plain, features) for features in changed] == [safe, safe]


@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_units_do_not_matter(unit):
    scaled = Sets(JETS.values * [unit, unit, unit, 1], JETS.offsets, NAMES)
    assert np.allclose(untrained(None, scaled)(scaled), untrained(None, JETS)(JETS), atol=1e-3)


def test_pooling_is_a_plain_sum_that_skips_padding():
    sizes = np.array([0, 3, 2 * ragged.TILE, 0, 40, 0])
    sets = Sets(np.random.default_rng(0).normal(size=(sizes.sum(), 2)), offsets_of(sizes))
    (elements,), (owners,) = ragged.pack_elements(sets, sets.values, 1, usual_size=2_000)
    tiles = []

    def network(tile):
        jax.debug.callback(lambda: tiles.append(1))
        return jnp.cos(tile)

    sums = np.asarray(ragged.pooled(network, elements, owners, len(sets)))
    jax.effects_barrier()
    assert same(sums, [np.cos(one).sum(axis=0) for one in sets])
    assert len(tiles) == 3 < len(owners) / ragged.TILE
    assert same(ragged.sum_by_set(sets, sets.values), [one.sum(axis=0) for one in sets])


class OneSet(eqx.Module):
    phi: eqx.nn.MLP

    def __call__(self, elements, mask):
        return jnp.sum(jax.vmap(self.phi)(elements), axis=0, where=mask[:, None])


class Packed(eqx.Module):
    phi: eqx.nn.MLP

    def __call__(self, elements, owners, rows):
        return jax.ops.segment_sum(jax.vmap(self.phi)(elements), owners, rows)


@pytest.fixture(scope="module")
def phi():
    return eqx.nn.MLP(4, 8, 16, 1, key=jax.random.key(0))


def test_the_forms_of_a_users_module_agree(phi):
    block = join([JETS[:20], sets_of(JET[:0], np.tile(JET, (9, 1)))])
    element, padded, packed = (untrained(module, JETS)(block) for module in (phi, OneSet(phi), Packed(phi)))
    assert np.allclose(padded, packed, atol=1e-4) and np.allclose(
        element * JETS.sizes.mean(), packed, atol=1e-4
    )
    assert untrained(phi, Table(JETS.values))(Table(JET)).shape == (len(JET), 8)


def test_a_users_module_is_trained_beside_a_table(phi):
    truth, jets = toy_jets(3_000, 4)
    x = {"jet": np.random.default_rng(0).normal(size=(len(jets), 2)), "particles": jets}
    model = ny.MixturePosterior(components=1, encoder={"particles": Packed(phi)}, max_steps=600).fit(truth, x)
    assert np.std(model.estimate(x).value[:, 0] - truth) < 0.6 * truth.std()
    kept = model.network.trunk.modules["particles"].module.phi
    assert not np.allclose(kept.layers[0].weight, phi.layers[0].weight, atol=1e-2)


@pytest.mark.parametrize(
    ("encoder", "block", "message"),
    [
        ("pfn", JETS, "not an encoder"),
        (ny.ParticleFlow, JETS, "not an encoder"),
        ({"tracks": ny.ParticleFlow()}, JETS, "the parts of x are"),
        (ny.ParticleFlow(), Table(JETS.values), "reads Sets"),
        (ny.CellNetwork(), JETS, "reads Cells"),
        (ny.ParticleFlow(sizes=()), JETS, "one or more layers"),
        (ny.ParticleFlow(columns=("mass",)), JETS, "no column 'mass'"),
        (ny.ParticleFlow(pid=False), Sets(JETS.values, JETS.offsets), "columns="),
        (ny.ParticleFlow(pid=False, columns=("pid",)), JETS, "no column is left"),
        (ny.EnergyFlow(energy="y", angles=("phi",)), JETS, "never negative"),
        (None, Sets(JET[:0], np.zeros(9, int)), "Every set is empty"),
        (eqx.nn.Identity(), Table(np.full((200, 2), [1, np.nan])), "has gaps"),
        (OneSet(None), Table(JETS.values), "takes 2 arguments"),
        (eqx.nn.Lambda(lambda element: element @ np.ones((3, 2))), JETS, "failed on 4 columns"),
    ],
)
def test_a_wrong_encoder_is_refused(encoder, block, message):
    with pytest.raises(ValueError, match=message):
        untrained(encoder, block)


def toy_showers(n, seed):
    """Ten hits with signed values, along a track whose slope in x is θ. Only their places carry it."""
    rng = np.random.default_rng(seed)
    slope, z = rng.uniform(-1, 1, n), np.arange(10)
    x = np.round(8 + slope[:, None] * (z - 4.5) + rng.normal(0, 0.5, (n, 10))).astype(int).clip(0, 15)
    cell = np.ravel_multi_index((np.broadcast_to(z, x.shape), rng.integers(0, 4, x.shape), x), (10, 4, 16))
    return slope, Cells.from_hits(cell.ravel(), rng.normal(size=10 * n), 10 * np.arange(n + 1), (10, 4, 16))


def test_cells_are_read_alike_dense_sparse_and_in_any_order():
    cells = toy_showers(300, 0)[1]
    dense = np.zeros((3, *cells.grid), np.float32)  # the last event is empty
    dense[(cells[:2].owners, *cells[:2].values[:, :3].astype(int).T)] = cells[:2].values[:, 3]
    hits = np.vstack([cells[0][::-1], np.float32([[2, 0, 0, 0]]), cells[1]])  # with a hit of value 0
    encode = untrained(None, cells)
    features = encode(Cells.from_dense(dense))
    assert same(features, encode(Cells(hits, np.array([0, 11, 21, 21]), grid=cells.grid)))
    assert np.isfinite(features).all() and not same(features[0], features[1])


@pytest.mark.parametrize("model", [ny.GaussianAnsatz(max_steps=600), ny.RatioClassifier(max_steps=600)])
def test_models_learn_the_geometry_of_cells(model, tmp_path):
    save(model.fit(*toy_showers(3_000, 1)), tmp_path / "model.neyman")
    # A fitted line has an error of 0.064 in slope, which is 2.1 nats.
    assert ny.load(tmp_path / "model.neyman").information(*toy_showers(1_000, 2)).value > 1.5


def test_condensing_once_changes_nothing(monkeypatch):
    slope, cells = toy_showers(300, 1)
    pairs = as_pairs(slope, cells)
    once = ny.GaussianAnsatz(max_steps=1).fit_pairs(pairs).estimate(cells).value
    monkeypatch.setattr(batches, "_CONDENSED_BYTES", 0)
    assert np.allclose(once, ny.GaussianAnsatz(max_steps=1).fit_pairs(pairs).estimate(cells).value, atol=1e-4)
