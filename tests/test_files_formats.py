"""Nulls, scales, links and types in the formats that store them."""

import awkward as ak
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from astropy import units
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.masked import Masked
from numpy import nan

from neyman.files import arrays
from neyman.files.tables import read_table


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(arrays, "CELLS", 16)
    monkeypatch.chdir(tmp_path)


def assert_reads(path, expected, **options):
    table = read_table(path, **options)
    np.testing.assert_equal(table.where(table.notna(), nan).to_dict("list"), expected)


def write_fits(kind, form, width, data, **cards):
    """One column, byte by byte, so that no library's habits come into it."""
    layout = {"XTENSION": kind, "BITPIX": 8, "NAXIS": 2, "NAXIS1": width, "NAXIS2": len(data) // width}
    layout |= {"PCOUNT": 0, "GCOUNT": 1, "TFIELDS": 1, "TTYPE1": "a", "TFORM1": form}
    layout |= {"TBCOL1": 1} if kind == "TABLE" else {}
    header = fits.Header(layout | {f"{name}1": value for name, value in cards.items()})
    with open("a.fits", "wb") as file:  # noqa: PTH123
        file.write((fits.PrimaryHDU().header.tostring() + header.tostring()).encode())
        file.write(data.ljust(2880, b" " if kind == "TABLE" else b"\0"))
    return "a.fits"


@pytest.mark.parametrize(
    ("form", "stored", "cards", "expected"),
    [
        ("I", [1, -99, 2], {"TNULL": -99}, [1, nan, 2]),
        ("I", [74, -32768, -8], {"TSCAL": 0.25, "TNULL": -32768}, [18.5, nan, -2]),
        ("I", [0, 10, 20], {"TZERO": 10, "TNULL": 10}, [10, nan, 30]),
        ("I", [-32763, 32767, -1], {"TZERO": 32768, "TNULL": 32767}, [5, nan, 32767]),
        ("I", [-32763, -32768, 0], {"TZERO": 32768, "TNULL": -32768}, [5, nan, 32768]),
        ("I", [2, -1, 4], {"TZERO": 32768, "TSCAL": 0.5, "TNULL": -1}, [32769, nan, 32770]),
        ("J", [-(2**31), 0, 1], {"TZERO": 2**31, "TNULL": 1}, [0, 2**31, nan]),
        ("K", [2**63 - 2, 0, -(2**63)], {"TZERO": 2**63}, [2**64 - 2, 2**63, 0]),
        ("K", [1, 2, 3], {"TZERO": 100, "TNULL": 2}, [101, nan, 103]),
        ("B", [0, 255, 130], {"TZERO": -128, "TNULL": 255}, [-128, nan, 2]),
        ("E", [1, nan, 2], {"TSCAL": 2, "TZERO": 1}, [3, nan, 5]),
        ("L", [ord("T"), 0, ord("F")], {}, [1, nan, 0]),
    ],
)
def test_fits_nulls_are_found_before_scaling(form, stored, cards, expected):
    stored = np.array(stored, {"I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4"}.get(form, "u1"))
    assert_reads(write_fits("BINTABLE", form, stored.itemsize, stored.tobytes(), **cards), {"a": expected})


@pytest.mark.filterwarnings("ignore:Invalid keyword for column")
@pytest.mark.parametrize("null", [-99.9, "-99.9"])
def test_a_fits_null_that_the_standard_does_not_allow(null):
    assert_reads(
        write_fits("BINTABLE", "E", 4, np.array([1, -99.9], ">f4").tobytes(), TNULL=null), {"a": [1, nan]}
    )


def test_fits_text_bits_vectors_and_lists():
    assert_reads(write_fits("BINTABLE", "4A", 4, b"ab\0x\0xyzcd  "), {"a": ["ab", nan, "cd"]})
    assert_reads(write_fits("BINTABLE", "2X", 1, b"\x80\x40"), {"a0": [1, 0], "a1": [0, 1]})
    vectors = write_fits("BINTABLE", "2B", 2, bytes([1, 9, 9, 4]), TNULL=9, TSCAL=0.5)
    assert_reads(vectors, {"a0": [0.5, nan], "a1": [nan, 2]})
    columns = [fits.Column("a", "PJ()", array=[[1], [2, 3]]), fits.Column("b", "J", array=[4, 5])]
    fits.BinTableHDU.from_columns(columns).writeto("lists.fits")
    assert_reads("lists.fits", {"b": [4, 5]}, columns=["b"])
    with pytest.raises(ValueError, match="holds lists"):
        read_table("lists.fits")


@pytest.mark.parametrize(
    ("form", "cells", "cards", "expected"),
    [
        ("F6.2", b"  1.50-99           1850", {"TNULL": "-99"}, [1.5, nan, nan, 18.5]),
        ("I6", b"     0   ***           7", {"TNULL": "***"}, [0, nan, nan, 7]),
        ("I6", b"     4     0", {"TNULL": "0", "TSCAL": 0.5, "TZERO": 1}, [3, nan]),
        ("D6.1", b"1.5D+2  NODA", {"TNULL": "NODA"}, [150, nan]),
        ("A6", b"star  ?     ", {"TNULL": "?"}, ["star", nan]),
    ],
)
def test_fits_ascii_nulls(form, cells, cards, expected):
    assert_reads(write_fits("TABLE", form, 6, cells, **cards), {"a": expected})


def test_an_unsigned_null_that_may_mean_two_values_is_refused():
    Table({"a": MaskedColumn(np.uint16([5, 1, 32768]), mask=[0, 1, 0], fill_value=0)}).write("a.fits")
    with pytest.raises(ValueError, match="both 0 and 32768.*--missing"):
        read_table("a.fits")
    assert_reads("a.fits", {"a": [5, nan, 32768]}, missing=[0])
    assert_reads("a.fits", {"a": [5, 0, nan]}, missing=["32768"])


@pytest.mark.filterwarnings("ignore:Attribute `__serialized_columns__`")
@pytest.mark.parametrize("form", ["nulls.fits", "masks.fits", "a.h5", "bare.h5", "a.parquet"])
def test_what_astropy_masks_is_missing(form):
    gap = np.array([False, True, False])
    table = QTable({kind: MaskedColumn([1, 2, 3], mask=gap, dtype=kind) for kind in ("f4", "i4", "u2", "u8")})
    table["length"] = Masked([1, 2, 3] * units.m, gap)
    expected = dict.fromkeys(table.colnames, [1, nan, 3]) | {"kind": ["a", nan, "c"]}
    table["kind"] = MaskedColumn(["a", "b", "c"], mask=gap)
    if form != "a.parquet":
        table["v"] = MaskedColumn([[1, 2], [3, 4], [5, 6]], mask=np.column_stack([gap, ~gap]))
        expected |= {"v0": [1, nan, 5], "v1": [nan, 4, nan]}
    if form == "bare.h5":
        del table["length"], expected["length"]
    options = {"masks.fits": {"serialize_method": "data_mask"}, "bare.h5": {"path": "t"}}
    options["a.h5"] = {"path": "t", "serialize_meta": True}
    table.write(form, **options.get(form, {}))
    assert_reads(form, expected)
    assert_reads(form, {"i4": [1, nan, 3]}, columns=["i4"])


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.int16([74, -1, 0]), {"scale_factor": 0.25, "add_offset": [1], "_FillValue": -1}, [19.5, nan, 1]),
        (np.float32([1, -99.9, 7]), {"missing_value": [-99.9, 7]}, [1, nan, nan]),
        (np.int16([0, 5, 11]), {"valid_range": [1, 10], "scale_factor": 100}, [nan, 500, nan]),
        (np.int16([0, 5, 11]), {"valid_min": 0, "valid_max": 5}, [0, 5, nan]),
        (np.int8([-56, -1, 3]), {"_Unsigned": np.bytes_("true"), "_FillValue": np.int8(-1)}, [200, nan, 3]),
    ],
)
def test_hdf5_in_the_cf_conventions(stored, attributes, expected):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("a", data=stored).attrs.update(attributes)
    assert_reads("a.h5", {"a": expected})


def test_hdf5_links_are_followed(tmp_path):
    (tmp_path / "run").mkdir()
    with h5py.File("run/other.h5", "w") as file:
        file["far/x"] = [5, 6]
    with h5py.File("run/a.h5", "w") as file:
        file["raw/pt"], file["table/eta"] = [1, 2], [3, 4]
        file["table/hard"], file["table/soft"] = file["raw/pt"], h5py.SoftLink("/raw/pt")
        file["table/outer"] = h5py.ExternalLink("other.h5", "/far/x")
        file["table/circle"], file["latest"] = h5py.SoftLink("/"), h5py.SoftLink("/table")
        file["raw/broken"] = h5py.SoftLink("/nowhere")
        layout = h5py.VirtualLayout((2,), int)
        layout[:] = h5py.VirtualSource("other.h5", "far/x", (2,))
        file.create_virtual_dataset("virtual/x", layout)
    expected = {"eta": [3, 4], "hard": [1, 2], "outer": [5, 6], "soft": [1, 2]}
    assert_reads("run/a.h5", expected, key="table")
    assert_reads("run/a.h5", expected, key="latest")
    assert_reads("run/a.h5", {"soft": [1, 2]}, key="table/soft")
    assert_reads("run/a.h5", {"x": [5, 6]}, key="virtual")
    (tmp_path / "run/other.h5").unlink()
    for key, name in {"raw": "broken", "table": "outer", "virtual": "x"}.items():
        with pytest.raises(ValueError, match=f"'{name}' in .* is a link to data that are not there"):
            read_table("run/a.h5", key=key)


def write_sheet(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


@pytest.mark.parametrize("note", ["1,5", "1,234", "1.5", 'one"\n\n# two', "Total"])
def test_a_spreadsheets_numbers_stay_numbers(note):
    path = write_sheet(["a", "note"], [1.5, "fine"], [1.234, note], [1e-7, "good"], [2, "poor"])
    expected = {"a": [1.5, 1.234, 1e-7, 2], "note": ["fine", note, "good", "poor"]}
    assert_reads(path, expected)
    assert_reads(path, expected, decimal=",")


def test_text_among_a_spreadsheets_numbers():
    path = write_sheet(["# a", "b"], [1.25, "0.5"], ["# a remark"], ["2,5", 4.5])
    assert_reads(path, {"a": [1.25, 2.5], "b": [0.5, 4.5]})
    with pytest.raises(ValueError, match="Line 3 .* '1,234'.*--decimal"):
        read_table(write_sheet(["a"], [1.25], ["1,234"]))
    path = write_sheet(["n"], [0], [0], ["lost"], [0], ["broken"], [0], [0])
    with pytest.raises(ValueError, match="Line 4 .* 'lost'"):
        read_table(path)
    assert_reads(path, {"n": [0, 0, nan, 0, nan, 0, 0]}, missing=["lost", "broken"])


def test_a_gap_does_not_round_large_integers():
    pq.write_table(pa.table({"id": [2**60 + 1, None], "half": np.float16([1, 2])}), "a.parquet")
    table = read_table("a.parquet", missing=[2])
    assert table["id"].dropna().tolist() == [2**60 + 1]
    np.testing.assert_array_equal(table["half"], [1, nan])


def test_an_rntuple():
    with uproot.recreate("a.root") as file:
        file.mkrntuple("events", {"a": np.arange(5, dtype="f4"), "s": ak.Array(list("vwxyz"))})
    assert_reads("a.root", {"a": [0, 1, 2, 3, 4], "s": list("vwxyz")})
