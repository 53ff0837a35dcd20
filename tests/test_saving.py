import json
import re
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from helpers import allowance, distance, voltmeter_analysis
from hypothesis import given, settings, strategies as st
from recipes import RECIPES

import neyman as ny
from neyman import problems
from neyman.files.saved import container
from neyman.null.learned import LearnedNull

STORED = Path(__file__).parent / "stored"
X = [-5.5, 0.3, 2.0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "v.neyman"
    voltmeter_analysis().save(path)
    return path


def tree_of(path):
    return container.read_file(path)[1]


def rewritten(path, target, version="2", tree=None):
    """A file with a valid checksum, as anyone can make."""
    arrays, text = safetensors.numpy.load_file(path), json.dumps(tree_of(path) if tree is None else tree)
    header = {"format": "neyman", "version": version, "tree": text, "sha256": container.digest(text, arrays)}
    safetensors.numpy.save_file(arrays, target, header)
    return target


def test_a_new_process_gives_identical_answers(saved):
    answers = f"[a.region({X}).upper.tolist(), a.estimate({X}).error.tolist(), "
    answers += f"a.upper_limit({X}).value.tolist(), repr(a)]"
    code = f"import neyman, sys; a = neyman.load(sys.argv[1]); print(ascii({answers}))"
    output = subprocess.run(
        [sys.executable, "-c", code, saved], capture_output=True, text=True, check=True
    ).stdout
    assert output.strip() == ascii(eval(answers, {"a": voltmeter_analysis()}))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(0, 0.999), st.booleans())
def test_any_damage_is_noticed(saved, place, cut):
    data = bytearray(saved.read_bytes())
    at = int(place**4 * len(data))  # most often in the header
    data[at:] = b"" if cut else bytes([data[at] ^ 0x41]) + data[at + 1 :]
    (damaged := saved.with_name("damaged")).write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        ny.load(damaged)


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    with pytest.raises(ValueError, match="Upgrade neyman"):
        ny.load(rewritten(saved, tmp_path / "new", version="3"))


@pytest.mark.parametrize(
    "change",
    [
        {"model": {"kind": "pathlib.Path"}},
        {"statistic": {"kind": "likelihood_ratio"}},
        {"seed": {"$array": "calibration/theta"}},  # a second use of one array
        {"seed": {"$estimator": {"$array": "null/span"}}, "null": {}},
        {"model": {"$object": 0}},
    ],
)
def test_a_file_builds_only_known_records(saved, tmp_path, change):
    with pytest.raises(ValueError, match="damaged|safely"):
        ny.load(rewritten(saved, tmp_path / "odd", tree=tree_of(saved) | change))


def test_a_version_1_file_cannot_multiply_itself(saved, tmp_path):
    node = {"class": "Dropped", "fields": {}}
    for number in range(40):
        node = {"class": "Dropped", "fields": {"first": node, "second": {"same": number}}}
    tree = {"root": node, "signature": None, "outside": [], "versions": {}}
    with pytest.raises(ValueError, match="repeat without end"):
        ny.load(rewritten(saved, tmp_path / "odd", "1", tree))


def test_a_file_holds_the_documented_records_and_no_class_name(saved):
    manual = (STORED.parents[1] / "docs/saving.md").read_text("utf-8")
    assert [name for name in tree_of(saved) if f"`{name}`" not in manual] == []
    assert not re.search(r'"_\w|[A-Z][a-z]+', json.dumps(tree_of(saved)))


def test_another_revision_calibrates_and_checks_again(saved, tmp_path, caplog, monkeypatch):
    fresh, (theta, x) = voltmeter_analysis(), problems.voltmeter().sample(500, seed=3)
    assert (ny.load(saved).pvalue(theta, x) == fresh.pvalue(theta, x)).all() and not caplog.text
    stale = rewritten(saved, tmp_path / "stale", tree=tree_of(saved) | {"null": {"revision": 0, "other": 1}})
    np.testing.assert_allclose(ny.load(stale).pvalue(theta, x), fresh.pvalue(theta, x), atol=1e-6)
    assert "calibrated again" in caplog.text

    # The verdict must be that of the new null: here, one that halves every p-value.
    exact = LearnedNull._pvalue
    monkeypatch.setattr(LearnedNull, "_pvalue", lambda *arguments: exact(*arguments) / 2)
    assert ny.load(stale).coverage(0.9).mean == pytest.approx(fresh.coverage(0.8).mean)
    old = ny.load(STORED / "models-1/function.neyman", *RECIPES["function"].objects)
    assert old.coverage(0.9).mean == pytest.approx(0.8, abs=allowance(0.8, 2_000, 9_600))
    assert old.sizes["check"] == 2_000  # version 1 kept no more of them in a form that can be tested again


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", lambda path, data: (path.write_text("half"), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        voltmeter_analysis().save(saved)
    assert saved.read_bytes() == before


def test_a_function_is_taken_back_and_checked(tmp_path):
    belt = ny.calibrate(distance, *problems.gaussian().sample(2_000))
    ny.save(belt, tmp_path / "belt")
    assert ny.load(tmp_path / "belt", distance).region([0.0]).size == belt.region([0.0]).size
    with pytest.raises(ValueError, match="needs back.*distance"):
        ny.load(tmp_path / "belt")
    with pytest.raises(ValueError, match="other answers"):
        ny.load(tmp_path / "belt", lambda theta, x: distance(theta, 1.01 * x))


def test_a_users_encoder_keeps_its_trained_weights(tmp_path):
    def encoder(seed):
        return eqx.nn.MLP(1, 4, 8, 1, key=jax.random.key(seed))

    model = ny.GaussianAnsatz(encoder=encoder(0), max_steps=300).fit(*problems.voltmeter().sample(1_000))
    ny.save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        ny.load(tmp_path / "model", encoder(1)).estimate(X).value, model.estimate(X).value
    )


@pytest.mark.parametrize("path", sorted(STORED.glob("*.neyman")), ids=lambda path: path.stem)
def test_default_fits_of_format_version_1_give_their_old_answers(path):
    recorded, analysis = json.loads(path.with_suffix(".json").read_text()), ny.load(path)
    regions = analysis.region(recorded["x"])
    error = (regions.upper - regions.lower) / np.sqrt(analysis.belt.null.size)
    assert (np.abs(regions.upper - recorded["upper"]) < 2 * error).all()
    np.testing.assert_allclose(analysis.estimate(recorded["x"]).value, recorded["value"], rtol=1e-3)


@pytest.mark.parametrize("name", RECIPES)
def test_every_kind_of_version_1_file_gives_its_old_answers_and_is_saved_again(name, tmp_path, caplog):
    recipe, path = RECIPES[name], STORED / "models-1" / f"{name}.neyman"
    pytest.importorskip(recipe.needs)
    recorded = json.loads(path.with_suffix(".json").read_text())
    found = recipe.answers(thing := ny.load(path, *recipe.objects))
    assert found.keys() == recorded.keys()
    pairs = getattr(getattr(thing, "belt", thing), "pairs", None)
    for key, values in recorded.items():
        if key == "pvalue" and pairs:  # a smooth fit with k coefficients errs by about √(k / n) / 2
            assert (np.isnan(found[key]) == np.isnan(values)).all()
            assert (
                np.sqrt(np.nanmean(np.subtract(found[key], values) ** 2)) < np.sqrt(36 / len(pairs.theta)) / 2
            )
        elif key == "coverage":
            assert found[key][0] == pytest.approx(values[0], abs=1 / np.sqrt(len(pairs.theta)))
            assert found[key][1] == pytest.approx(values[1]) or found[key][1] == 2_000
        else:
            np.testing.assert_allclose(found[key], values, rtol=1e-3, atol=1e-4)

    caplog.clear()
    ny.save(thing, tmp_path / "again")
    np.testing.assert_equal(recipe.answers(again := ny.load(tmp_path / "again", *recipe.objects)), found)
    assert repr(again) == repr(thing) and not caplog.text
