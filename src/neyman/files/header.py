"""Where a table starts in its first lines, and what its columns are called."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from neyman.files.sources import Layout
from neyman.files.values import absent_words, are_numerals

HEAD = 50  # lines, comments apart, that show a file's layout
COMMENT = r"^\s*#(\s|#|$)"  # "#12" may be an ID and "#N/A" a value, so neither starts one
HASH = r"^ *#+ *"  # what may stand before the first name

Lines = dict[int, list[str]]  # line number -> cells


def find_header(lines: Lines, comments: set[int], layout: Layout, path: Path) -> tuple[int, list[str]]:
    """The header's line, or 0, and a name for each field of a row: empty where there is none."""
    absent = absent_words(layout.missing)
    header = _header_line(lines, comments, absent, path) if layout.header is None else layout.header
    if header and header not in lines:
        raise ValueError(f"Line {header} of {path} is empty. Give header= (--header) the line of the names.")
    if not header and not layout.names:
        raise ValueError(
            f"{path} has no header line. Name its columns with names= (--names), or, if the names are "
            "numbers, give their line with header= (--header)."
        )
    names = list(layout.names or lines[header][: _span(lines[header])])
    rows = [cells for line, cells in lines.items() if line > header and line not in comments and any(cells)]
    width = _usual_width(rows) if rows else len(names)
    filled = max((_span(cells) for cells in rows if len(cells) == width), default=0)
    if not filled <= len(names) <= width:
        source = "names= has" if layout.names else f"its header (line {header}) has"
        raise ValueError(
            f"The rows of {path} have {filled} values, but {source} {len(names)} "
            f"{'name' if len(names) == 1 else 'names'}, so the columns cannot be told apart. Name them all "
            "with names= (--names), or give the separator with delimiter= (--delimiter)."
        )
    return header, names + [""] * (width - len(names))


def _header_line(lines: Lines, comments: set[int], absent: list[str], path: Path) -> int:
    """The line with words above the columns of numbers."""
    body = {line: cells for line, cells in lines.items() if line not in comments and any(cells)}
    if not body:
        return max(lines)
    width = _usual_width(list(body.values()))
    kinds = {line: _kinds(cells, width, absent) for line, cells in lines.items()}
    full = [line for line, cells in body.items() if len(cells) == width]
    late = np.array([kinds[line] for line in full[len(full) // 2 :]])  # clear of any titles
    numeric = (late > 0).any(axis=0) & (late.sum(axis=0) >= 0)
    if not numeric.any():
        return full[0]
    first_row = next((line for line in full if kinds[line][numeric].sum() > 0), full[-1] + 1)
    worded = [line for line in lines if line < first_row and (kinds[line][numeric] < 0).any()]
    span = max((_span(body[line]) for line in full if line >= first_row), default=width)
    fitting = [line for line in worded if span <= _span(lines[line]) <= width]
    plain = [line for line in worded if line not in comments]
    header = max(plain or worded, default=0)
    if header not in fitting or header in comments:  # then a title or a remark, if a comment fits
        header = max((line for line in fitting if line > max(plain, default=0)), default=header)
    # A row of units or of group names looks just like the names.
    if header in fitting and header - 1 in fitting and (header in comments) == (header - 1 in comments):
        raise ValueError(
            f"Lines {header - 1} and {header} of {path} could each be the header. Give the right one with "
            "header= (--header), and start a line of units below it with '# '."
        )
    return header


def _kinds(cells: list[str], width: int, absent: list[str]) -> np.ndarray:
    """For each column, 1 for a number, -1 for a word and 0 for nothing."""
    cells = (cells + [""] * width)[:width]
    present = np.array([cell.lower() not in absent for cell in cells])
    return present * np.where(are_numerals(pa.array(cells)), 1, -1)


def _usual_width(rows: Sequence[list[str]]) -> int:
    """The commonest number of fields. Later rows count for more, as titles come first."""
    votes: Counter[int] = Counter()
    for position, cells in enumerate(rows):
        votes[len(cells)] += position + 1
    return max(votes, key=lambda width: (votes[width], width))


def _span(cells: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(cells) if cell), default=0)
