import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import skops.io
from helpers import distance, voltmeter_analysis
from hypothesis import given, settings, strategies as st
from sklearn.preprocessing import FunctionTransformer

import neyman as ny
from neyman import problems
from neyman.files import archive
from neyman.files.estimators import estimator_from_bytes

STORED = Path(__file__).parent / "stored"
X = [-5.5, 0.3, 2.0]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "v.neyman"
    voltmeter_analysis().save(path)
    return path


def rewritten(path, target, version="1", tree=None):
    """A file with a valid checksum, as anyone can make."""
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata()
    arrays, text = safetensors.numpy.load_file(path), header["tree"] if tree is None else json.dumps(tree)
    header |= {"version": version, "tree": text, "sha256": archive._digest(text, arrays)}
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
        ny.load(rewritten(saved, tmp_path / "new", version="2"))


@pytest.mark.parametrize(
    "root",
    [
        {"class": "Path", "fields": {}},
        {"class": "Belt", "fields": {}},
        {"list": [{"array": "0"}] * 2},
        {"same": 3},
        {"estimator": "0"},
        "text",
    ],
)
def test_a_file_builds_only_known_classes(saved, tmp_path, root):
    with pytest.raises(ValueError, match="damaged|safely"):
        ny.load(rewritten(saved, tmp_path / "odd", tree={"root": root, "signature": None, "outside": []}))


def test_an_estimator_that_names_a_function_is_not_loaded():
    with pytest.raises(ValueError, match="safely"):
        estimator_from_bytes(skops.io.dumps(FunctionTransformer(json.dumps)))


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
def test_files_of_every_format_version_give_their_old_answers(path):
    recorded, analysis = json.loads(path.with_suffix(".json").read_text()), ny.load(path)
    np.testing.assert_allclose(analysis.region(recorded["x"]).upper, recorded["upper"], rtol=1e-3)
    np.testing.assert_allclose(analysis.estimate(recorded["x"]).value, recorded["value"], rtol=1e-3)


def test_the_stored_classes_keep_their_fields():
    """Changing one of them changes the format: raise its version, and migrate."""
    classes = archive.stored_classes()
    for name, fields in json.loads((STORED / f"fields-{archive.VERSION}.json").read_text()).items():
        assert [field.name for field in dataclasses.fields(classes[name])] == fields
