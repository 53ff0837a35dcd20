import gzip
import subprocess
import sys
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
from astropy.table import Table
from hypothesis import given, settings, strategies as st

from neyman.files import arrays, delimited
from neyman.files.reader import read_rows
from neyman.files.rows import gather
from neyman.files.tables import read_chunks, read_table

DATA = Path(__file__).parents[2] / "shared" / "data"
CLEAN = "id,z,u,kind\n007,0.125,19.25,star\n9223372036854775807,1.5,-18.5,géante\n13,0.25,1234.5,star\n"
EXPECTED = pd.DataFrame(
    {
        "id": ["007", "9223372036854775807", "13"],
        "z": [0.125, 1.5, 0.25],
        "u": [19.25, -18.5, 1234.5],
        "kind": ["star", "géante", "star"],
    }
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


UNTIDY = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "runs of spaces": "  " + CLEAN.replace(",", "    ").replace("\n", " \n "),
    "hash": "#" + CLEAN,
    "hash and spaces": "# made by a simulator, version 3\n# " + CLEAN.replace(",", " "),
    "title": "Galaxies, run 3\n\n" + CLEAN,
    "title over a hash": "Galaxies\n# " + CLEAN.replace("kind\n", "kind\n# a remark\n"),
    "padded title": "Galaxies,,,\n,,,\n" + CLEAN,
    "title over spaces": "Galaxies of run 3, from the second night\n" + CLEAN.replace(",", " "),
    "comments": "# a note\n" * 80 + CLEAN.replace("star\n", "star\n# a note\n"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank lines": CLEAN.replace("\n", "\n\n  \n"),
    "trailing columns and rows": CLEAN.replace("\n", ",,\n") + ",,,,,\n,,,,,\n",
    "letter case": CLEAN.replace("id,z,u,kind", "ID, Z ,U,Kind"),
    "order": EXPECTED.iloc[:, ::-1].to_csv(index=False),
    "saved index": EXPECTED.to_csv(),
    "other spellings": CLEAN.replace("-", "−").replace("0.125", "1.25D-01").replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_text_reads_as_the_clean_file(saved, form):
    columns = list(EXPECTED) if form in ("letter case", "order") else None
    pd.testing.assert_frame_equal(read_table(saved(UNTIDY[form]), columns=columns, text=["ID"]), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("#a b\n1 2 3\n4 5 6\n", r"3 values, but its header \(line 1\) has 2 names.*--names"),
        ("a,b,c\n1,2\n3,4\n", "2 values, but its header"),
        ("1,2\n3,4\n", "no header line"),
        ("a,b\nGeV,mm\n1,2\n3,4\n", "Lines 1 and 2 .* could each be the header"),
        ("a,b\n1,2\n\n3,oops\n5,6\n", "Line 4 .* 'oops' in the column 'b'"),
        ('a,b\n"x\ny",2\nz,oops\nw,6\nv,7\n', "Line 4 .* 'oops'"),
        ("a,b\n1,2\n3\n5,6\n7,8\n", "Line 3 .* 1 fields, not 2"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "Line 3 .* unmatched quote"),
        ("a\tb\n1,234\t2\n5,678\t4\n", "decimals or thousands"),
        ("a;b\n1,5;2\n1.234;4\n", "Line 3 .* '1.234'"),
        ("a,b\n12 GeV,1\n13 GeV,2\n", "Line 2 .* '12 GeV'"),
        ("id,b\nx,1\ny,2\nTotal,3\n", "Line 4 .* totals"),
        ("a,a\n1,2\n3,4\n", "2 columns 'a'"),
        ("a,,c\n1,2,3\n4,5,6\n", "column 2, which has no name"),
        ("z\n0,5\n1,25\n", "--delimiter"),
    ],
)
def test_a_fault_is_named(saved, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(content))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("#a b\n1 2 3\n", {"names": ["a", "b", "c"]}, {"a": [1], "b": [2], "c": [3]}),
        ("1,2\n3,4\n", {"names": ["a", "b"]}, {"a": [1, 3], "b": [2, 4]}),
        ("--,2\n3,4\n", {"names": ["a", "b"], "missing": ["--"]}, {"a": [None, 3], "b": [2, 4]}),
        ("400,500\n3,4\n", {"header": 1}, {"400": [3], "500": [4]}),
        ("a\tb\n1,234\t2\n", {"decimal": ","}, {"a": [1.234], "b": [2]}),
        ("z\n0,5\n1,25\n", {"delimiter": ";"}, {"z": [0.5, 1.25]}),
        ("jet pt\n0.5\n1.25\n3\n", {}, {"jet pt": [0.5, 1.25, 3]}),
        ("a,b\n1,дом\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": [1], "b": ["дом"]}),
        (
            "a,b\n1,-9999.0\n--,NA\n3,4\n",
            {"missing": [-9999, "--"]},
            {"a": [1, None, 3], "b": [None, None, 4]},
        ),
        ("a,b\n,\n1,2\n,\n\n3,\n,\n", {}, {"a": [None, 1, None, 3], "b": [None, 2, None, None]}),
        ("a,b\n1,2\n3,\n", {"columns": ["b"]}, {"b": [2, None]}),
        ("id,b\n#1,2\nNA,3\n", {"text": ["id"]}, {"id": ["#1", "NA"], "b": [2, 3]}),
        ("a,b\nTrue,1\nFALSE,2\n", {}, {"a": [1, 0], "b": [1, 2]}),
        ('a,b,c\n1,"x\ny",2\n3,z,4\n', {}, {"a": [1, 3], "b": ["x\ny", "z"], "c": [2, 4]}),
        ("a,b\n", {}, {"a": [], "b": []}),
    ],
)
def test_options_and_gaps(saved, content, options, expected):
    pd.testing.assert_frame_equal(
        read_table(saved(content), **options), pd.DataFrame(expected), check_dtype=False
    )


def test_blocks_join_up(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 16)
    rows = [
        ",," if 70 <= i < 90 else f'{i},{i / 4},"a\nb"' if i > 95 else f"{i},{i / 4}," for i in range(120)
    ]
    path = saved("\n".join(["n,x,note", *rows, *[",,"] * 30]))
    assert len(list(read_chunks(path))) > 10
    table = read_table(path)
    np.testing.assert_array_equal(table["n"], [np.nan if 70 <= i < 90 else i for i in range(120)])
    assert table["note"].dtype == EXPECTED["kind"].dtype
    assert table["note"].dropna().tolist() == ["a\nb"] * 24
    with pytest.raises(ValueError, match="Line 102 .* 'oops'"):
        read_table(saved("a,b\n" + "1,2\n" * 100 + "oops,2\n"))


def test_a_glob_reads_in_order_and_matches_columns_by_name(saved, tmp_path):
    saved("B;A\n4;3\n", "part10.csv")
    saved("a,b\n1,2\n", "part2.csv")
    saved(gzip.compress(b"a,b\n5,6\n"), "part11.csv.gz")
    assert read_table(tmp_path / "part*").to_dict("list") == {"a": [1, 3, 5], "b": [2, 4, 6]}
    with pytest.raises(ValueError, match="no column 'b' in .*other.csv"):
        read_table([tmp_path / "part2.csv", saved("a\n1\n", "other.csv")])
    with pytest.raises(ValueError, match="There is no file"):
        read_table(tmp_path / "nothing*")


@seeded
@given(
    rows=st.integers(1, 4).flatmap(
        lambda k: st.lists(
            st.lists(st.floats(allow_nan=False), min_size=k, max_size=k), min_size=1, max_size=8
        )
    ),
    style=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("   ", "."), ("|", ".")]),
    top=st.sampled_from(["", "#", "# ", "A title\n\n"]),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_numbers_survive_any_style_exactly(tmp_path_factory, rows, style, top, end, encoding):
    names = list("abcd"[: len(rows[0])])
    delimiter, decimal = style if len(names) > 1 else (",", ".")
    lines = [names, *([repr(value).replace(".", decimal) for value in row] for row in rows)]
    path = tmp_path_factory.getbasetemp() / "styled.txt"
    path.write_bytes((top + end.join(delimiter.join(line) for line in lines)).encode(encoding))
    pd.testing.assert_frame_equal(read_table(path), pd.DataFrame(rows, columns=names), check_exact=True)


@seeded
@given(content=st.text('ab12.,;" \t\n#-', max_size=40))
def test_any_text_gives_a_table_or_a_named_fault(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "noise.txt"
    path.write_text(content)
    try:
        assert len(read_table(path)) <= content.count("\n")
    except ValueError as error:
        assert str(path) in str(error)
        assert "Cannot read" not in str(error)


def write(frame, path):
    arrays = {name: np.array(frame[name].tolist(), dtype=str if name == "kind" else None) for name in frame}
    match path.suffix:
        case ".parquet":
            frame.set_axis([5, 3, 9]).to_parquet(path)
        case ".xlsx":
            frame.astype({"id": str}).to_excel(path, index=False, startrow=2, startcol=1)
        case ".npz":
            np.savez(path, **arrays)
        case ".npy":
            np.save(path, np.rec.fromarrays(list(arrays.values()), names=list(arrays)))
        case ".fits":
            Table(arrays).write(path)
        case ".h5":
            with h5py.File(path, "w") as file:
                for name, array in arrays.items():
                    file[f"run/{name}"] = array.astype("S") if name == "kind" else array
        case ".root":
            with uproot.recreate(path) as file:
                file["tree"] = {**arrays, "kind": frame["kind"].tolist()}


FORMATS = [".parquet", ".xlsx", ".npz", ".npy", ".fits", ".h5", ".root"]
TYPED = pd.DataFrame({"id": [7, 2**63 - 1, 13], "z": [0.1, -9999, 1 / 3], "kind": ["star", "galaxy", "star"]})


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_table(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(arrays, "CELLS", 16)
    write(TYPED, path := tmp_path / f"table{suffix}")
    expected = TYPED.assign(id=["7", "9223372036854775807", "13"], z=[0.1, np.nan, 1 / 3])
    table = read_table(path, text=["id"], missing=[-9999])
    pd.testing.assert_frame_equal(table, expected, check_exact=True, check_like=True)
    assert list(read_table(path, columns=["KIND", "z"])) == ["KIND", "z"]


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_truncated_file_is_named(tmp_path, suffix):
    write(TYPED, path := tmp_path / f"table{suffix}")
    path.write_bytes(path.read_bytes()[: 5780 if suffix == ".fits" else path.stat().st_size // 20])
    with pytest.raises(ValueError, match=f"table{suffix}"):
        read_table(path)


def test_arrays_spread_into_columns(tmp_path):
    np.savez(tmp_path / "a.npz", z=np.float32([1, -99.9]), x=np.arange(4).reshape(2, 2).astype(">f8"), seed=3)
    table = read_table(tmp_path / "a.npz", missing=[-99.9])
    assert list(table) == ["z", "x0", "x1"]
    np.testing.assert_array_equal(table, [[1, 0, 1], [np.nan, 2, 3]])
    assert list(read_table(tmp_path / "a.npz", key="x", names=["a", "b"])) == ["a", "b"]
    np.savez(tmp_path / "b.npz", z=np.ones(2), x=np.ones(3))
    with pytest.raises(ValueError, match="z has 2, x has 3"):
        read_table(tmp_path / "b.npz")


def test_a_workbook_with_notes_and_an_error_cell(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["From night three"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"a": [1, 2, 3], "b": [4, "#DIV/0!", 6]}).to_excel(book, sheet_name="data", index=False)
    np.testing.assert_array_equal(read_table(tmp_path / "a.xlsx")["b"], [4, np.nan, 6])


def test_one_of_several_trees_is_chosen_by_key(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        for value, name in enumerate(["one", "two"]):
            tree = file.mktree(name, {"z": "f4", "hits": "var * float64"})
            tree.extend({"z": np.float32([value]), "hits": ak.Array([[1.0, 2.0]])})
    with pytest.raises(ValueError, match="--key.*one, two"):
        read_table(tmp_path / "a.root")
    assert read_table(tmp_path / "a.root", key="two").to_dict("list") == {"z": [1], "nhits": [2]}


def test_a_missing_library_names_its_extra(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ValueError, match=r"neyman\[physics\]"):
        read_table(saved("", "a.h5"))


def test_rows_have_roles(saved):
    rows = gather(read_rows(saved(CLEAN), parameters=["Z"], ids=["id"], particles=False, names=None))
    theta, x = rows
    assert (list(theta), list(x), rows.table["id"][0]) == (["Z"], ["u", "kind"], "007")
    with pytest.raises(ValueError, match="one role"):
        gather(read_rows(saved(CLEAN), parameters=["z"], features=["Z", "u"]))
    with pytest.raises(ValueError, match="eta does not apply"):
        gather(read_rows(saved(CLEAN), eta=2.4))


def test_groups_are_read_exactly_and_are_no_features(saved):
    big = 2**63 - 1
    path = saved(f"field,star,z,u\n1,{big},1,2\n1,{big - 1},3,4\n01,{big},5,6\n1,{big},7,8\n")
    rows = gather(read_rows(path, parameters=["z"], ids=["Star"], groups=["field", "star"]))
    assert (rows.features, rows.ids, rows.groups.name) == (["u"], ["Star"], "field, Star")
    assert rows.groups.factorize()[0].tolist() == [0, 1, 2, 0]
    assert gather(read_rows(path, groups="field")).groups.tolist() == ["1", "1", "01", "1"]
    assert gather(read_rows(path)).groups is None
    with pytest.raises(ValueError, match="one role"):
        gather(read_rows(path, features=["field"], groups=["field"]))
    with pytest.raises(ValueError, match="1 rows have nothing in star"):
        _ = gather(read_rows(saved("star,u\na,1\n,2\n"), groups=["star"])).groups


def test_reading_imports_nothing_heavy():
    code = "import sys, neyman.files.reader, neyman.files.output; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"jax", "h5py", "uproot", "awkward", "astropy"} & set(modules.split())


@pytest.mark.skipif(not DATA.exists(), reason="needs the SDSS files")
def test_sdss_short_header_is_refused_until_named():
    names = list(read_table(DATA / "SDSS_MGS.test"))
    with pytest.raises(ValueError, match="19 values, but its header .* 18 names.*--names"):
        read_table(DATA / "SDSS_MGS.train")
    np.testing.assert_array_equal(
        read_table(DATA / "SDSS_MGS.train", names=names), np.loadtxt(DATA / "SDSS_MGS.train")
    )
