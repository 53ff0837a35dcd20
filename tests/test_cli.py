import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared

from neyman.cli import main


def galaxies(n, seed, noise=0.1):
    rng = np.random.default_rng(seed)
    z = np.sort(rng.uniform(0, 2, n))
    colour = np.where(rng.random(n) < 0.2, -9999, rng.normal(z, 0.3))
    return pd.DataFrame(
        {
            "name": [f"g{i:05}" for i in range(n)],
            "row": range(n),
            "z": z,
            "g": rng.normal(z, noise),
            "c": colour,
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    galaxies(8_000, 0).to_csv(folder / "sims.csv", index=False)
    galaxies(2_000, 1).to_csv(folder / "more.csv", index=False)
    galaxies(50, 2).drop(columns="z").to_csv(folder / "observed.csv", index=False)
    return folder


@pytest.fixture
def neyman(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["neyman", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output.out + output.err

    if not Path("m").exists():
        assert "Not learning from name, row" in run("fit sims.csv --parameters z --missing -9999 -o m")
    return run


def test_infer_writes_one_row_each_in_order(neyman):
    neyman("infer m more.csv --level 0.8 -o out.csv")
    found, truth = pd.read_csv("out.csv"), pd.read_csv("more.csv")
    assert list(found) == ["name", "row", "z", "z_error", "z_lower", "z_upper", "pieces", "flags"]
    assert found.name.equals(truth.name)
    assert truth.z.between(found.z_lower, found.z_upper).mean() == pytest.approx(0.8, abs=0.045)
    assert not found["flags"].str.contains("unus").any()  # the sentinel is remembered


def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_result(neyman):
    observed = pd.read_csv("observed.csv")
    observed.rename(columns=str.upper).iloc[:, ::-1].to_csv(
        "excel.csv", sep=";", decimal=",", index=False, encoding="utf-16"
    )
    observed.to_csv("spaces.txt", sep=" ", index=False)
    observed.to_parquet("observed.parquet")
    results = [
        neyman(f"infer m {name}") for name in ("observed.csv", "excel.csv", "spaces.txt", "observed.parquet")
    ]
    assert len(set(results)) == 1


def test_pieces_limits_and_bad_rows(neyman):
    Path("odd.csv").write_text("name,g,c\n=cmd(),1.0,1.0\nb,,1.0\nc,500,1.0\n")
    neyman("infer m odd.csv --pieces --upper-limit --significance -o out.json")
    good, missing, far = json.loads(Path("out.json").read_text())
    assert good["z_pieces_upper"] == [good["z_upper"]]
    assert 1 < good["z_upper_limit"] < good["z_upper"]
    assert (missing["z"], missing["flags"]) == (None, "unusable")
    assert "unusual" in far["flags"]


def test_check_exits_with_1_on_under_coverage(neyman):
    galaxies(2_000, 3, noise=0.2).to_csv("worse.csv", index=False)
    assert "FAIL" not in neyman("check m more.csv")
    assert "FAIL" in neyman("check m worse.csv", status=1)


def test_a_store_from_simulate_feeds_fit(neyman):
    Path("mine.py").write_text("def counts(theta, rng):\n    return rng.poisson(theta + 3)\n")
    neyman("simulate mine:counts --space mu=0:20 -n 5000 -o counts")
    assert "discrete outcomes" in neyman("fit counts -o counts.neyman")
    Path("seen.csv").write_text("n\n10\n")
    neyman("infer counts.neyman seen.csv -o out.csv")
    assert pd.read_csv("out.csv").mu_upper[0] == pytest.approx(13.5, abs=1.2)  # Feldman and Cousins


def test_options_choose_among_the_columns_of_a_store(neyman):
    Path("two.py").write_text(
        "def both(theta, rng):\n    return {'u': rng.normal(theta[:, 0]), 'v': rng.normal(theta[:, 1])}\n"
    )
    neyman("simulate two:both --space a=-5:5,b=-5:5 -n 2000 -o both")

    def nats(options):
        return float(neyman(f"information both --parameters a {options}").split(": ")[1].split()[0])

    assert nats("--features u") == pytest.approx(1.064, abs=0.08)
    assert nats("--features v") < 0.01
    assert nats("--features u,v --baseline v") == pytest.approx(1.064, abs=0.08)
    assert "--weights does not apply to a store" in neyman("fit both --weights u -o m2", status=2)


def test_the_manuals_commands_run(neyman):
    page = (Path(__file__).parents[1] / "docs/commands.md").read_text()
    for line in re.findall(r"^neyman (.*)", page, re.M):
        neyman(line)
    assert "<html" in Path("report.html").read_text()


def test_demo(neyman):
    assert "The intervals can be trusted" in neyman("demo")
    assert Path("neyman-demo.png").stat().st_size > 10_000


@needs_shared
def test_real_files(neyman):
    assert "--names" in neyman(f"fit {SHARED}/SDSS_MGS.train --parameters zs -o sdss", status=2)
    neyman(f"fit {SHARED}/NanoAODv5_sample.root --parameters gen_jet_pt -o jets")
    neyman(f"infer jets {SHARED}/nanoAOD_2015_CMS_Open_Data_ttbar.root -o jets.parquet")
    assert len(pd.read_parquet("jets.parquet")) == 537


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("infer m observed.csv --level 90", "use 0.9"),
        ("infer m observed.csv -o observed.csv", "overwrite the input"),
        ("infer sims.csv observed.csv", "not a neyman model"),
        ("infer m absent.csv", "no file"),
        ("fit sims.csv --parameters redshift -o n", "no column 'redshift'"),
        ("fit sims.csv -o n", "--parameters"),
        ("fit observed.csv --parameters g -o n", "Too few pairs"),
        ("simulate absent:f --space a=0:1 -n 5 -o s", "module:function"),
        ("simulate mine:counts --space a=0 -n 5 -o s", "LOWER:UPPER"),
    ],
)
def test_a_mistake_gets_a_message(neyman, line, message):
    assert message in neyman(line, status=2)
