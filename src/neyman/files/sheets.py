"""Spreadsheets, which are untidy as text is, but know which of their cells are numbers."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from neyman.files.delimited import count_rows
from neyman.files.header import COMMENT, HASH, HEAD, find_header
from neyman.files.sources import Choose, Layout, Raw, pick
from neyman.files.values import COMMA_NUMBER, COMMA_OR_THOUSANDS


def read_sheet(path: Path, layout: Layout, choose: Choose) -> Iterator[Raw]:
    rows = {line: row for line, row in enumerate(_cells(path, layout.key), 1) if any(map(_spelled, row))}
    if not rows:
        raise ValueError(f"{path} is empty. Check the step that wrote it.")
    comments = {line for line, row in rows.items() if re.match(COMMENT, ",".join(map(str, row[:2])))}
    plain = [line for line in rows if line not in comments and line >= (layout.header or 0)]
    last = max(plain[:HEAD], default=max(rows))
    head = {
        line: [re.sub(HASH, "", _spelled(row[0])), *map(_spelled, row[1:])]
        for line, row in rows.items()
        if line <= last
    }
    header, names = find_header(head, comments, layout, path)
    lines = np.array([line for line in plain if line > header], dtype=int)
    columns = [[rows[line][position] for line in lines] for position in range(len(names))]
    marks = [layout.decimal or _decimal(column) for column in columns]
    fields = [
        pa.array([_spelled(cell, mark) for cell in column], pa.string())
        for column, mark in zip(columns, marks, strict=True)
    ]
    count_rows(fields, names, lines, path)
    chosen = choose(names)
    yield Raw(
        {name: fields[position] for name, position in chosen.items()},
        lines,
        commas=[name for name, position in chosen.items() if marks[position] == ","],
        numeric=[name for name, position in chosen.items() if _mostly_numbers(columns[position])],
    )


def _cells(path: Path, key: str | None) -> list[list[Any]]:
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    cells = {name: sheet.to_python(skip_empty_area=False) for name, sheet in sheets.items() if sheet.height}
    # A sheet of notes is no rival to the sheet that holds the numbers.
    numeric = [name for name, rows in cells.items() if any(map(_is_number, chain.from_iterable(rows)))]
    return cells[pick(key, numeric if numeric and not key else list(cells), "sheet", path)]


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float)


def _mostly_numbers(column: list[Any]) -> bool:
    return 2 * sum(map(_is_number, column)) > sum(cell != "" for cell in column)


def _spelled(cell: Any, decimal: str = ".") -> str:
    """A cell as text. A number keeps every digit, and takes the decimal mark of the text around it."""
    return repr(cell).removesuffix(".0").replace(".", decimal) if _is_number(cell) else str(cell).strip()


def _decimal(column: list[Any]) -> str:
    """The mark of the numbers that were typed as text. 1,234 shows none, and is refused later."""
    texts = (cell.strip() for cell in column if isinstance(cell, str))
    plain = (
        re.fullmatch(COMMA_NUMBER, text) and not re.fullmatch(COMMA_OR_THOUSANDS, text) for text in texts
    )
    return "," if any(plain) else "."
