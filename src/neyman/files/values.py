"""Stored cells become numbers or text, in the same way for every format."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from neyman.files.sources import Raw

COMMA_NUMBER = r"[+−-]?\d*,\d+([eE][+-]?\d+)?"
COMMA_OR_THOUSANDS = r"\D?[1-9]\d{0,2},\d{3}"
_ABSENT = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null")
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# Anything meant as a number, readable or not: 1,234.5 or (18) or 12 GeV must not pass as a category.
_NUMERAL = r"(?i)^([(<>~$€+−-]*[.,]?\pN[\pN\pZ.,']*([ed][+−-]?\d+)?([)%-]| \pL+)?|[+-]?inf|true|false)$"
_RESPELLINGS = {"−": "-", r"(?i)^true$": "1", r"(?i)^false$": "0", r"([\d.])[dD]([+-]?\d+)$": r"\1e\2"}
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def are_numerals(cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, _NUMERAL)


def absent_words(missing: Sequence[str | float]) -> list[str]:
    """The cells, in lower case, that stand for no value."""
    return [*_ABSENT, *(str(value).strip().lower() for value in missing)]


def sentinels(missing: Sequence[str | float]) -> list[float]:
    """The numbers that stand for no value."""
    return pd.to_numeric(pd.Series(absent_words(missing), dtype=object), errors="coerce").dropna().tolist()


def as_categories(cells: pa.Array, missing: Sequence[str | float]) -> pa.Array:
    """Text in one spelling, with null where it stands for no value."""
    cells = _present(cells, missing)
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    coded = cells.dictionary_encode()  # Arrow's own NFC leaves accents apart before version 26
    texts = [unicodedata.normalize("NFC", text) for text in coded.dictionary.to_pylist()]
    return pa.array(texts).take(coded.indices)


class Converter:
    """Turns chunks into frames. A column's first values settle whether it holds numbers or text."""

    def __init__(self, missing: Sequence[str | float]) -> None:
        self._missing, self._sentinels = missing, sentinels(missing)
        self._is_numeric: dict[str, bool] = {}

    def frame(self, raw: Raw, text: Sequence[str], path: Path, rows_before: int) -> pd.DataFrame:
        columns, exact = {}, {}
        self._is_numeric = dict.fromkeys(raw.numeric, True) | self._is_numeric
        for name, cells in raw.columns.items():
            if pa.types.is_dictionary(cells.type):
                cells = cells.dictionary_decode()
            if pa.types.is_nested(cells.type):
                raise ValueError(f"The column {name!r} of {path} holds lists. Choose columns without it.")
            if name in text:
                cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
                cells = _blank(cells, pc.equal(cells, ""))
            elif pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
                self._is_numeric.setdefault(name, True)
                cells = self._without_sentinels(cells)
                if cells.null_count and pa.types.is_integer(cells.type) and not _fits_a_float(cells):
                    exact[name] = cells.to_pandas(types_mapper=_NULLABLE.get)
            else:
                cells, stray = self._parse(name, cells.cast(pa.string()), "," if name in raw.commas else ".")
                if stray is not None:
                    row = rows_before + stray + 1
                    place = f"Row {row}" if raw.lines is None else f"Line {raw.lines[stray]}"
                    raise ValueError(
                        f"{place} of {path} has {cells[stray].as_py()[:60]!r} in the column {name!r}, which "
                        "holds numbers. Correct it, declare it with missing= (--missing), give the decimal "
                        "mark with decimal= (--decimal), or read the column as text with text= (--text)."
                    )
            columns[name] = cells
        return pa.table(columns).to_pandas().assign(**exact)

    def _parse(self, name: str, cells: pa.Array, decimal: str) -> tuple[pa.Array, int | None]:
        """Numbers or categories; or else the cells, with the position of one that should be a number."""
        if self._is_numeric.get(name, True) and decimal == ".":
            with suppress(pa.ArrowInvalid):  # clean numbers need none of the slower steps below
                numbers = _blank(cells, pc.equal(cells, "")).cast(pa.float64())
                if pc.any(pc.is_finite(numbers)).as_py():
                    self._is_numeric[name] = True
                    return self._without_sentinels(numbers), None
        cells = _present(cells, self._missing)
        if name not in self._is_numeric and cells.null_count < len(cells):
            self._is_numeric[name] = pc.mean(are_numerals(cells.unique().drop_null())).as_py() >= 0.5
        if not self._is_numeric.get(name, True):
            return as_categories(cells, ()), None
        spelled = cells
        if decimal == ",":  # a point then marks thousands or is a slip, so it must not parse
            spelled = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        if not pc.all(pc.match_substring_regex(spelled, _NUMBER)).as_py():
            for pattern, replacement in _RESPELLINGS.items():
                spelled = pc.replace_substring_regex(spelled, pattern, replacement)
            stray = pc.index(pc.match_substring_regex(spelled, _NUMBER), False).as_py()
            if stray >= 0:
                return cells, stray
        return self._without_sentinels(spelled.cast(pa.float64())), None

    def _without_sentinels(self, numbers: pa.Array) -> pa.Array:
        for sentinel in self._sentinels:
            # A Python float is compared in the column's precision: -99.9 in float32 is another number.
            numbers = _blank(numbers, pa.array(numbers.to_numpy(zero_copy_only=False) == float(sentinel)))
        return numbers


def _present(cells: pa.Array, missing: Sequence[str | float]) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    return _blank(cells, pc.is_in(pc.utf8_lower(cells), pa.array(absent_words(missing))))


def _fits_a_float(integers: pa.Array) -> bool:
    """pandas holds integers with gaps as floats, which have 53 bits."""
    return all(abs(end or 0) <= 2**53 for end in pc.min_max(integers).as_py().values())


def _blank(cells: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, cells.type), cells)
