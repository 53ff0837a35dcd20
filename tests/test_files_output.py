import csv
import json

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from neyman.files.output import write_table

FIRST = pd.DataFrame({"id": ["007"], "z": [np.nan], "pieces": [[]], "flag": [True]})
SECOND = pd.DataFrame(
    {
        "id": ['é,"b"', "-12"],
        "z": [0.1 + 0.2, -np.inf],
        "pieces": [[[0.5, 1], [2, np.inf]], None],
        "flag": False,
    }
)
RECORDS = [
    {"id": "007", "z": None, "pieces": [], "flag": True},
    {"id": 'é,"b"', "z": 0.1 + 0.2, "pieces": [[0.5, 1], [2, np.inf]], "flag": False},
    {"id": "-12", "z": -np.inf, "pieces": None, "flag": False},
]


def csv_records(path):
    parse = {"id": str, "z": float, "pieces": json.loads, "flag": json.loads}
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    return [{name: parse[name](cell) if cell else None for name, cell in row.items()} for row in rows]


READ = {
    ".csv": csv_records,
    ".json": lambda path: json.loads(path.read_text(), parse_constant=pytest.fail),
    ".parquet": lambda path: pq.read_table(path).to_pylist(),
}


@pytest.mark.parametrize("suffix", READ)
def test_values_and_pieces_survive(tmp_path, suffix):
    assert write_table(iter([FIRST, SECOND]), path := tmp_path / f"out{suffix}") == 3
    assert READ[suffix](path) == RECORDS
    assert write_table(FIRST[:0], path) == 0
    assert READ[suffix](path) == []


@pytest.mark.parametrize("suffix", READ)
def test_an_interrupt_leaves_the_old_file_and_nothing_else(tmp_path, suffix):
    def frames():
        yield SECOND
        raise KeyboardInterrupt

    (path := tmp_path / f"out{suffix}").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(frames(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_text_cannot_become_a_formula(tmp_path):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1"]
    write_table(
        pd.DataFrame({"=name": cells, "kind": pd.Categorical(cells), "z": -1.5}), tmp_path / "out.csv"
    )
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=name", "kind", "z"]
    assert rows == [[f"'{cell}", f"'{cell}", "-1.5"] for cell in cells]


def test_an_input_is_never_replaced(tmp_path):
    (source := tmp_path / "in.csv").write_text("kept")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in ("in.csv", "soft.csv", "hard.csv"):
        with pytest.raises(ValueError, match="would overwrite the input"):
            write_table(FIRST, tmp_path / name, inputs=[source])
    with pytest.raises(ValueError, match="would overwrite the input"):
        write_table(FIRST, source, inputs=tmp_path / "in*")
    assert source.read_text() == "kept"


def test_permissions_are_the_usual_ones_or_the_old_files(tmp_path):
    (tmp_path / "usual").touch()
    write_table(FIRST, path := tmp_path / "out.csv")
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    write_table(FIRST, path)
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("frames", "name", "message"),
    [
        ([FIRST], "out.txt", "End it in .csv"),
        ([FIRST], "nowhere/out.csv", "no folder"),
        ([FIRST, FIRST[["z"]]], "out.csv", "same, distinct columns"),
        ([], "out.parquet", "nothing to write"),
    ],
)
def test_a_fault_is_named(tmp_path, frames, name, message):
    with pytest.raises(ValueError, match=message):
        write_table(frames, tmp_path / name)
    assert not list(tmp_path.iterdir())
