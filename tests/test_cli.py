import io
import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, needs_shared

import neyman as ny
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
        printed = run("fit sims.csv --parameters z --missing -9999 -o m")
        assert "Not learning from name:" in printed and "Not learning from row:" in printed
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


@pytest.fixture
def fit_at_once(neyman, monkeypatch):
    """`neyman fit` reads its file and saves what it remembers, but takes the model that is there already."""
    monkeypatch.setattr(ny, "fit", lambda *pairs, **settings: ny.load("m"))
    return lambda arguments: neyman(f"fit {arguments} --parameters z --missing -9999 --id name -o again")


FEW = galaxies(12, 4).round(3).drop(columns="row").assign(name=[f"Вега{i}" for i in range(12)])
AS_TEXT = FEW.to_csv(index=False)
ROWS = AS_TEXT.partition("\n")[2]
NEED_OPTIONS = {
    "--names name,z,g,c": ROWS,
    "--names name,z,g,c --header 0": ROWS,
    "--names name,z,g,c --header 2": "Night 3\nname,z,c,g\n" + ROWS,
    "--names 'name, z, g, c'": "#z,g,c\n" + ROWS,
    "--header 2": "name,z,c,g\n" + AS_TEXT,
    "--delimiter :": AS_TEXT.replace(",", ":"),
    "--decimal ,": FEW.assign(c=-9999, z=1.234, g=1.567).to_csv(index=False, sep="\t", decimal=","),
    "--encoding cp1251": AS_TEXT.encode("cp1251"),
    "--key sims": None,
}


@pytest.mark.parametrize("options", NEED_OPTIONS)
def test_infer_reads_what_fit_read_and_files_laid_out_otherwise(neyman, fit_at_once, options):
    content, path = NEED_OPTIONS[options], Path("odd.txt")
    if content is None:
        with pd.ExcelWriter(path := Path("odd.xlsx")) as book:
            FEW[::-1].to_excel(book, sheet_name="others", index=False)
            FEW.to_excel(book, sheet_name="sims", index=False)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = FEW.assign(c=-9999, z=1.234, g=1.567) if "decimal" in options else FEW
    table[["c", "name", "g", "z"]].to_csv("plain.csv", index=False)
    table.to_excel("plain.xlsx", index=False)
    fit_at_once(f"{path} {options}")
    neyman("infer m plain.csv plain.csv plain.csv -o expected.csv")
    neyman(f"infer again {path} plain.csv plain.xlsx -o found.csv")
    pd.testing.assert_frame_equal(pd.read_csv("found.csv"), pd.read_csv("expected.csv"))


def test_check_reads_what_fit_read(neyman, fit_at_once):
    Path("bare.csv").write_text(Path("more.csv").read_text().partition("\n")[2])
    fit_at_once("bare.csv --names name,row,z,g,c")
    assert neyman("check m more.csv") in neyman("check again bare.csv")
    Path("other.csv").write_text("a,b,d,e,f\nx,1,2,3,4\n")
    assert "no column 'g'" in neyman("infer again other.csv", status=2)
    Path("typo.csv").write_text("x,1,2,3,4\nx,1,2,3,4\nx,1,2,oops,4\nx,1,2,5,4\n")
    assert "Line 3 of typo.csv has 'oops'" in neyman("infer again typo.csv", status=2)


def test_ids_and_text_that_look_like_other_things(neyman):
    FEW.assign(name="12.00.00", flags=3, note="1,5 GeV").to_csv("times.csv", index=False)
    neyman("infer m times.csv -o out.csv")
    assert set(pd.read_csv("out.csv").name) == {"12.00.00"}
    neyman("infer m times.csv --id flags,z -o out.csv")
    assert pd.read_csv("out.csv").input_z.equals(FEW.z)


def test_a_model_that_remembers_no_options(neyman):
    source = {"files": ["sims.csv"], "ids": ("name", "row"), "weights": None, "missing": ["-9999"]}
    replace(ny.load("m"), source=source).save("early")
    assert neyman("infer early observed.csv") == neyman("infer m observed.csv")


def test_categories_are_read_as_fit_read_them(neyman):
    rng = np.random.default_rng(0)
    z, kind = rng.uniform(0, 2, 1_500), rng.choice(["ge\u0301ante", "7", "star", "NA"], 1_500)
    pd.DataFrame({"z": z, "g": rng.normal(z + (kind == "7"), 0.1), "kind": kind}).to_csv(
        "kinds.csv", index=False
    )
    neyman("fit kinds.csv --parameters z -o kinds")
    neyman("infer kinds kinds.csv -o out.csv")
    expected = ny.load("kinds").estimate(ny.read_table("kinds.csv")).value[:, 0]
    np.testing.assert_allclose(pd.read_csv("out.csv").z, expected, rtol=1e-5)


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
    assert "Wrote 5,000 rows" in neyman("infer counts.neyman counts -o out.csv")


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


@pytest.mark.parametrize(("encoding", "sign"), [("cp1252", "±"), ("ascii", "+/-")])
def test_a_pipe_that_lacks_characters(neyman, monkeypatch, encoding, sign):
    def printed(line):
        pipe = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", pipe)
            neyman(line)
        return pipe.buffer.getvalue().decode(encoding)

    for command in ("", "demo", "infer", "check", "information", "simulate", "jets", "muons"):
        assert "Usage" in printed(f"{command} --help")
    assert "|eta|" in printed("fit --help")
    FEW.assign(name="Δя").to_csv("greek.csv", index=False)
    assert r"Delta\u044f" in printed("infer m greek.csv")
    monkeypatch.setattr(ny, "mutual_information", lambda *pairs, **settings: "1 ± 2")
    assert printed("information more.csv --parameters z").strip() == f"1 {sign} 2"


@pytest.mark.every_choice
def test_demo(neyman):
    assert "The intervals can be trusted" in neyman("demo")
    assert Path("neyman-demo.png").stat().st_size > 10_000


@needs_shared
def test_real_files(neyman):
    assert "--names" in neyman(f"fit {SHARED}/SDSS_MGS.train --parameters zs -o sdss", status=2)
    options = "--eta 2.4 --gen-pt 0:inf --id Jet_area"
    neyman(f"fit {SHARED}/NanoAODv5_sample.root --parameters gen_jet_pt {options} -o jets")
    neyman(f"infer jets {SHARED}/nanoAOD_2015_CMS_Open_Data_ttbar.root -o jets.parquet")
    central = ny.read_nanoaod(SHARED / "nanoAOD_2015_CMS_Open_Data_ttbar.root", truth=False, eta=2.4).table
    assert len(pd.read_parquet("jets.parquet")) == len(central) < 537
    assert "Jet_area" in pd.read_parquet("jets.parquet")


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


def test_columns_that_give_theta_away_are_left_out_and_groups_are_kept(neyman):
    table = galaxies(1_000, 5).drop(columns=["row", "c"])
    table = table.assign(z_gen=table.z, eventNumber=np.arange(1_000) // 2, field=np.arange(1_000) * 7 % 500)
    table.loc[3, "z"] = -999
    table.to_csv("leaky.csv", index=False)
    printed = neyman("fit leaky.csv --parameters z --groups field -o leaky")
    assert "z_gen: it gives z away" in printed and "eventNumber: it identifies rows" in printed
    assert "Features     g\n" in printed and "500 groups with the same field" in printed
    assert "1 with z = -999" in printed
    assert "DO NOT TRUST these intervals: z_gen" in neyman(
        "fit leaky.csv --parameters z --features g,z_gen -o leakier"
    )
    table.assign(field=np.arange(1_000) % 2).to_csv("few.csv", index=False)
    assert "Too few independent" in neyman("check leaky few.csv", status=2)
    assert "500 groups" in neyman("information leaky.csv --parameters z --features g --groups field")
