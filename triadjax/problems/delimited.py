"""Finding the table in a CSV file: its delimiter, its header and its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from triadjax.problems.tables import NUMBER, check_size

if TYPE_CHECKING:
    import pandas as pd

CSV_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_CSV_BYTES = 2**28
MAX_CSV_COLUMNS = 10_000

_VALUE = re.compile(f"{NUMBER}|true|false|nan", re.IGNORECASE)


def read_csv(path: Path) -> "pd.DataFrame":
    """The cells as text, indexed by line. Columns are named by the header, or numbered if there is none."""
    import pandas as pd

    check_size("bytes", path.stat().st_size, MAX_CSV_BYTES, "save it as Parquet or .npz")
    with path.open(encoding="utf-8-sig", newline="") as file:
        delimiter = _delimiter(list(islice(_lines(file), 200)))
        file.seek(0)
        rows = _rows(_lines(file), delimiter)
        head = list(islice(rows, 200))
        header, titled, body = _split_head(head)
        width, frames = max(len(header), len(body[0][1]) if body else 0), []
        check_size("columns", width, MAX_CSV_COLUMNS, "save it as .npz")
        while body:
            for line, cells in body:
                if len(cells) != width:
                    raise ValueError(f"line {line} has {len(cells)} cells, but the table has {width} columns")
            lines, table = zip(*body, strict=True)
            frames.append(pd.DataFrame(list(table), pd.Index(lines, name="line"), dtype="str"))
            body = list(islice(rows, 1 + 2**18 // width))
    if not frames:
        raise ValueError("it has no rows of numbers")
    frame = pd.concat(frames)
    if header:
        frame.columns = pd.Index([""] * (width - len(header)) + header)  # R writes no name over its row names
    elif titled and delimiter == "," and width == 2 and frame[1].str.fullmatch(r"\d+").all():
        raise ValueError("this could be one column with decimal commas, or two; use decimal points, or name both")
    spare = [not (header and name.strip()) and (cells.str.strip() == "").all() for name, cells in frame.items()]
    frame = frame.loc[:, ~np.array(spare)]
    _check_decimal_marks(frame, delimiter)
    return frame


def _lines(file: TextIO) -> Iterator[str]:
    longest = 64 * MAX_CSV_COLUMNS
    while line := file.readline(longest):
        if len(line) == longest:
            raise ValueError(f"a line is too long for the limit of {MAX_CSV_COLUMNS:,} columns; save it as .npz")
        yield line


def _rows(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its line number."""
    lines = map(str.strip, lines) if delimiter == " " else lines
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))


def _count_values(cells: list[str]) -> int:
    return sum(bool(_VALUE.fullmatch(cell.strip().replace("−", "-"))) for cell in cells[:200])


def _count_names(cells: list[str]) -> int:
    return sum(any(map(str.isalnum, cell)) for cell in cells)


def _delimiter(lines: list[str]) -> str:
    """The first that splits most lines into cells with a number among them. A comma may be a decimal mark."""
    for delimiter in "\t;|, ":
        split = Counter(len(cells) > 1 for _, cells in _rows(lines, delimiter) if _count_values(cells))
        if split[True] > split[False]:
            return delimiter
    return ";"


def _split_head(rows: list[tuple[int, list[str]]]) -> tuple[list[str], bool, list[tuple[int, list[str]]]]:
    """The header, whether other lines come before the data, and the data."""
    width = max(Counter(len(cells) for _, cells in reversed(rows)).most_common(1), default=(0, 0))[0]
    filled = max((_count_values(cells) for _, cells in rows), default=0)
    first = next((n for n, (_, cells) in enumerate(rows) if 2 * _count_values(cells) > filled), len(rows))
    if first < len(rows):
        corner, *others = (cell.strip() for cell in rows[first][1])
        first += not corner and bool(others) and others == [str(n) for n in range(len(others))]  # as pandas names them
    fitting = [(line, cells) for line, cells in rows[:first] if width - 1 <= len(cells) <= width]
    headers = [(line, cells) for line, cells in fitting if _count_names(cells) >= max(filled - 1, min(filled, 2))]
    if not headers:
        return [], first > 0, rows[first:]
    line, header = headers[-1]
    if line != rows[first - 1][0]:
        raise ValueError(f"line {rows[first - 1][0]} is neither the header nor a row of numbers; remove it")
    if width > 2 and len(headers) > 1 and headers[-2][0] == line - 1 and _count_names(headers[-2][1]) == width:
        raise ValueError(f"line {line - 1} and line {line} could each be the header; keep one")
    return header, first > 1, rows[first:]


def _check_decimal_marks(frame: "pd.DataFrame", delimiter: str) -> None:
    """Refuse a comma or point that may group thousands."""

    def find(pattern: str) -> str:
        found = (cells[cells.str.fullmatch(rf"\s*[-+−]?{pattern}\s*")] for _, cells in frame.items())
        return next((f"{cells.iloc[0]!r} on line {cells.index[0]}" for cells in found if len(cells)), "")

    has_commas = any(cells.str.contains(",", regex=False).any() for _, cells in frame.items())  # far quicker than find
    if not (has_commas and (comma := find(r"\d*,\d+([eE].*)?"))):
        return
    if point := find(r"\d*\.\d+([eE].*)?"):
        raise ValueError(f"it has both {comma} and {point}; use one decimal mark, and no thousands separator")
    if delimiter != ";" and not find(r"(0?,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)([eE].*)?"):
        raise ValueError(f"the comma in {comma} may group thousands or mark decimals; write a point, or no mark")
