"""Named columns of numbers, as people save them. A file's size is checked before anything is loaded."""

import csv
import json
import math
import re
import tomllib
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+| ?%)?|[-+]?inf"

_TRUTH = {"true": "1", "yes": "1", "t": "1", "y": "1", "false": "0", "no": "0", "f": "0", "n": "0"}
_MISSING = ("", "na", "n/a", "nan", "<na>", "null", "none")
_BAD_CONTENT = ValueError, EOFError, RecursionError, NotImplementedError, csv.Error, zipfile.BadZipFile, zlib.error
_ROW_LABEL = re.compile(r"|unnamed_\d+|index|index_level_\d+|idx|id|row_?(id|names?|number)|no|nr")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with a file into one ValueError that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(f"{path}: this is not UTF-8 text; save it again as that ('CSV UTF-8' in Excel)") from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise ValueError(f"{path}: this is not valid {path.suffix[1:].upper()}: {error}") from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from None
    except _BAD_CONTENT as error:
        raise ValueError(f"{path}: {error}") from None


def check_size(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise ValueError(f"it has {size:,} {what} and the limit is {limit:,}; {remedy}")


def plain(name: Any) -> str:
    """A header or key without its case, spaces and punctuation: "Next State" and "nextState" are next_state."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", str(name))
    return re.sub(r"[\W_]+", "_", words.lower()).strip("_")


def unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A dict, unless a later value would silently replace an earlier one."""
    result: dict[str, Any] = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"{name} is given twice; keep one")
        result[name] = value
    return result


def labels_rows(name: Any) -> bool:
    """Whether this is what a spreadsheet or a data frame calls its row numbers."""
    return bool(_ROW_LABEL.fullmatch(plain(name)))


def read_npz(path: Path, most_entries: int) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        entries = 0
        for member in archive.infolist():
            if member.flag_bits & 1 or not member.filename.endswith(".npy"):
                raise ValueError(f"{member.filename} is not a plain array; write the file with numpy.savez")
            with archive.open(member) as stream:
                first = np.lib.format.read_magic(stream) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
                shape, _, dtype = header(stream)
            if dtype.hasobject:
                raise ValueError(f"{member.filename[:-4]} holds pickled objects, which are never loaded; save numbers")
            entries += abs(math.prod(shape)) * max(1, -(-dtype.itemsize // 8))
    check_size("numbers", entries, most_entries, "save fewer")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def read_parquet(path: Path, most_entries: int) -> dict[str, Any]:
    """Each column as a Series or, if it holds vectors, as a (rows, d) array."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(path)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    entries = sum(max(chunk.num_values, chunk.total_uncompressed_size // 16) for chunk in chunks)
    check_size("numbers", entries, most_entries, "save fewer rows or columns")
    texts = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}

    def vectors(name: str) -> np.ndarray:
        matrix, row = np.empty((0, 0)), 0
        for batch in file.iter_batches(4096, columns=[name], use_threads=False):
            block = stacked(name, batch.column(0).to_numpy(zero_copy_only=False), matrix.shape[1], row)
            matrix = matrix if row else np.empty((metadata.num_rows, block.shape[1]), block.dtype)
            matrix[row : row + len(block)], row = block, row + len(block)
        return matrix

    def column(field: Any) -> Any:
        if pa.types.is_nested(field.type):
            return vectors(field.name)
        values = file.read([field.name], use_threads=False).column(0).to_pandas().copy()
        pa.default_memory_pool().release_unused()
        return values

    # Text stays in its dictionary, where a long value repeated in every row takes no more memory than on disk.
    with pq.ParquetFile(path, read_dictionary=list(texts), buffer_size=2**20, pre_buffer=False) as file:
        return unique((field.name, column(field)) for field in file.schema_arrow)


def stacked(name: str, cells: np.ndarray, width: int = 0, first_row: int = 0) -> np.ndarray:
    """(rows, d) from cells that each hold a vector. A cell that holds none gives NaN."""
    lengths = np.array([len(cell) if isinstance(cell, list | tuple | np.ndarray) else 0 for cell in cells])
    width = width or lengths[np.argmax(lengths > 0)]
    if (uneven := (lengths != width) & (lengths > 0)).any():
        row = int(np.argmax(uneven))
        raise ValueError(f"{name} has {lengths[row]} numbers in row {first_row + row}, but {width} in earlier rows")
    matrix = np.full((len(cells), width), np.nan)
    matrix[lengths > 0] = numeric(name, np.array(cells[lengths > 0].tolist()))
    return matrix


def numeric(name: str, column: Any) -> np.ndarray:
    """A column as real numbers, without a copy if it holds them already. True is 1, and an empty cell is NaN."""
    import pandas as pd

    if not isinstance(column, pd.Series):
        array = np.asarray(column)
        if array.dtype.kind in "biuf":
            return array
        if array.ndim != 1:
            raise ValueError(f"{name} must be real numbers, got {array.dtype} values")
        column = pd.Series(array)
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = numeric(name, pd.Series(column.cat.categories))
        return np.append(categories, np.nan)[column.cat.codes]  # an empty cell has the code −1
    if column.dtype.kind in "biuf":
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind == "O" and len(present := column.dropna()) and np.ndim(present.iloc[0]):
        return stacked(name, column.to_numpy())
    text = column.astype("str").fillna("").str.strip().str.lower().str.replace("−", "-")
    if not (valid := text.str.fullmatch(NUMBER)).all():
        text = text.replace(_TRUTH | dict.fromkeys(_MISSING, "nan"))
        valid = text.str.fullmatch(f"{NUMBER}|nan")
    if not valid.all():
        row = int(np.argmin(valid))
        raise ValueError(f"{name} is {column.iloc[row]!r:.40} {place(column, row)}, but must be a number")
    text = text.str.replace(",", ".").str.lstrip("+").str.replace("%", "e-2").str.replace(" ", "")
    return text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def place(column: Any, row: int) -> str:
    """Where a user finds this row: its line in a text file, or else its position."""
    index = getattr(column, "index", None)
    return f"on line {column.index[row]}" if getattr(index, "name", None) == "line" else f"in row {row}"
