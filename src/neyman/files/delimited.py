"""Delimited text, however untidy."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from neyman.files.header import COMMENT, HASH, HEAD, Lines, find_header
from neyman.files.sources import Choose, Layout, Raw
from neyman.files.values import COMMA_NUMBER, COMMA_OR_THOUSANDS
from neyman.numerics import Array

BLOCK = 1 << 22  # characters parsed at a time
_NO_DELIMITER = "\x1f"


def read_text(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    import chardet

    with pa.input_stream(path) as stream:
        start = stream.read(BLOCK)
    # Left to choose among all encodings, a detector takes a few accents for Big5 or Cyrillic.
    usual = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
    found = chardet.detect(start, include_encodings=usual, empty_input_encoding="utf-8")["encoding"]
    encoding = layout.encoding or found
    if encoding is None:
        raise ValueError(f"{path} is not text. Give it the suffix of its format, such as .parquet or .h5.")
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding=encoding) as file:
            yield from _read(file, path, layout, choose)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not all in {encoding}. Give its encoding with encoding= (--encoding), such as cp1252."
        ) from error


def _read(file: TextIO, path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    head, plain = [], []
    for line in file:
        head.append(line.removeprefix("\ufeff"))
        if line.strip() and not re.match(COMMENT, line) and len(head) >= (layout.header or 0):
            plain.append(head[-1])
        if len(plain) >= HEAD:
            break
    if not "".join(head).strip():
        raise ValueError(f"{path} is empty. Check the step that wrote it.")
    delimiter = _delimiter(layout.delimiter, plain or head)
    comments = {number for number, line in enumerate(head, 1) if re.match(COMMENT, line)}
    lines = _records(head, delimiter)
    header, names = find_header(lines, comments, layout, path)
    cells = (
        cell for number, row in lines.items() if number > header and number not in comments for cell in row
    )
    decimal = layout.decimal or _decimal(cells, delimiter, path)
    chosen = choose(names)
    commas = chosen if decimal == "," else ()

    empty: list[Array] = []  # lines of bare separators: rows if a value follows, and otherwise padding
    first = header + 1
    for text in _blocks("".join(head[header:]), file):
        fields, numbers = _parse(text, first, delimiter, len(names), path)
        first += text.count("\n")
        end = count_rows(fields, names, numbers, path)
        while end and empty:
            held = empty.pop(0)
            yield Raw(dict.fromkeys(chosen, pa.repeat("", len(held))), held)
        yield Raw({name: fields[position][:end] for name, position in chosen.items()}, numbers, commas)
        empty += [numbers[end:]] if end < len(numbers) else []


def count_rows(fields: list[pa.Array], names: list[str], numbers: Array, path: Path) -> int:
    """The rows up to the last that holds a value. A value without a name and a row of totals are refused."""
    filled = [pc.not_equal(pc.ascii_trim_whitespace(field), "") for field in fields]
    for position in range(1, len(names)):
        if not names[position] and (row := pc.index(filled[position], True).as_py()) >= 0:
            raise ValueError(
                f"Line {numbers[row]} of {path} has a value in column {position + 1}, which has no name. "
                "Name every column, in the file or with names= (--names)."
            )
    end = int(np.flatnonzero(reduce(pc.or_, filled)).max(initial=-1)) + 1
    totals = np.flatnonzero(pc.match_substring_regex(fields[0], r"(?i)^ *(grand )?totals?:? *$"))
    if totals.tolist() == [end - 1]:
        raise ValueError(f"Line {numbers[end - 1]} of {path} is a row of totals. Start it with '# '.")
    return end


def _delimiter(given: str | None, lines: list[str]) -> str:
    if given is None:
        import clevercsv

        # Twenty late lines are enough, and are clear of any titles.
        sample = "".join(line[:2000].rstrip("\n") + "\n" for line in lines[len(lines) // 4 :][-20:])
        dialect = clevercsv.Sniffer().sniff(sample, delimiters=",;\t| ")
        return (dialect and dialect.delimiter) or _NO_DELIMITER
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(given, given)


def _records(head: list[str], delimiter: str) -> Lines:
    """The cells of each row, by the line on which it starts, and without a leading #."""
    bare = (re.sub(HASH, "", line) for line in head)
    reader = csv.reader(
        (" ".join(line.split()) for line in bare) if delimiter == " " else bare, delimiter=delimiter
    )
    records, start = {}, 0
    for cells in reader:
        if head[start].strip():
            records[start + 1] = [cell.strip() for cell in cells]
        start = reader.line_num
    return records


def _decimal(cells: Iterable[str], delimiter: str, path: Path) -> str:
    commas = [cell for cell in cells if re.fullmatch(COMMA_NUMBER, cell)]
    if commas and delimiter != ";" and all(re.fullmatch(COMMA_OR_THOUSANDS, cell) for cell in commas):
        raise ValueError(
            f"The comma in {commas[0]!r} in {path} may mark decimals or thousands. For decimals, give "
            "decimal=',' (--decimal ,). For thousands, save the file without them."
        )
    return "," if commas else "."


def _blocks(start: str, file: TextIO) -> Iterator[str]:
    """Whole rows, a block at a time. There is always a first block."""
    for text in chain([start + file.read(BLOCK)], iter(lambda: file.read(BLOCK), "")):
        text += file.readline()
        if text.count('"') % 2:  # inside a quoted line break
            for line in islice(file, 1000):
                text += line
                if line.count('"') % 2:
                    break
        yield text


def _parse(text: str, first: int, delimiter: str, width: int, path: Path) -> tuple[list[pa.Array], Array]:
    """A block's fields as text, by column, and the line on which each row starts."""
    lines = pc.split_pattern(pa.array([text]), "\n").flatten()
    if delimiter == " ":
        lines = pc.binary_join(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines)), " ")
    blank = "^ *$" if delimiter == "\t" else r"^\s*$"
    kept = pc.invert(pc.match_substring_regex(lines, f"{blank}|{COMMENT}"))
    lines, numbers = lines.filter(kept), first + np.flatnonzero(kept)
    if not len(lines):
        return [lines] * width, numbers
    body = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes()
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(body) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        _row_starts(lines, numbers, delimiter, width, path)
        raise
    if len(table) != len(lines):
        numbers = _row_starts(lines, numbers, delimiter, width, path)
    return [column.combine_chunks() for column in table.columns], numbers


def _row_starts(lines: pa.Array, numbers: Array, delimiter: str, width: int, path: Path) -> Array:
    """The slow walk through a block whose rows are not its lines, or to name the line at fault."""
    reader, starts = csv.reader(lines.to_pylist(), delimiter=delimiter, strict=True), [0]
    try:
        for cells in reader:
            if len(cells) != width:
                raise ValueError(
                    f"Line {numbers[starts[-1]]} of {path} has {len(cells)} fields, not {width}: "
                    f"{delimiter.join(cells)[:60]!r}. Correct it, or start it with '# ' to leave it out."
                )
            starts.append(reader.line_num)
    except csv.Error as error:
        raise ValueError(f"Line {numbers[starts[-1]]} of {path} has an unmatched quote. Close it.") from error
    return numbers[starts[:-1]]
