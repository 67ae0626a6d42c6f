"""A sweep's folder: written a chunk at a time, by any number of processes, and read back lazily.

docs/reference/format.md describes the files. Every later version must go on opening them.
"""

import io
import json
import os
import shutil
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng.zlib_ng import crc32  # zlib's checksum, ten times as fast

from triadjax.engine.result import Result
from triadjax.problems import Problem

if TYPE_CHECKING:
    from triadjax.engine.compute import Part

FORMAT = 1
REPORT = "report.html"
_MANIFEST = "provenance/manifest.json"
_SUFFIXES = {"summary": "parquet", "runs": "parquet", "weights": "arrow", "curves": "arrow", "receipts": "json"}
_DRAFTS = ".drafts"
_BLOCK_BYTES = 2**19


def load(path: str | os.PathLike[str]) -> Result:
    """The result stored in this folder, which is read only as it is asked for. A partial one opens with a warning."""
    result = Store(path).result()
    if not result.complete:
        warnings.warn(
            f"{path} is partial: {result.finished:,} of {result.info['configurations']:,} configurations are "
            "finished; run the same sweep again to complete it",
            stacklevel=2,
        )
    return result


@dataclass
class StoredPiece:
    """A finished chunk. Each file is checked against the receipt before it is first believed."""

    store: "Store"
    configurations: range
    files: dict[str, dict[str, int]]
    seconds: float
    _verified: dict[str, tuple[int, int]] = field(default_factory=dict)

    def intact(self, name: str) -> bool:
        path = self.store.file(name, self.configurations.start)
        try:
            status = path.stat()
            version = status.st_ino, status.st_mtime_ns  # another sweep may since have replaced the folder
            if self._verified.get(name) != version and _signature(path) == self.files[name]:
                self._verified[name] = version
        except FileNotFoundError:
            return False
        return self._verified.get(name) == version

    def columns(self, table: str) -> list[str]:
        return pq.read_schema(self._file(table)).names

    def table(self, table: str, columns: list[str] | None) -> pd.DataFrame:
        with pq.ParquetFile(self._file(table)) as file:
            return file.read(columns).to_pandas()

    def weights(self) -> np.ndarray:
        return _read_arrays(self._file("weights"))["weights"]

    def curves(self) -> dict[str, np.ndarray]:
        return _read_arrays(self._file("curves"))

    def _file(self, name: str) -> Path:
        path = self.store.file(name, self.configurations.start)
        if not self.intact(name):
            raise ValueError(f"{path} is damaged or has been replaced; run the same sweep again to recompute it")
        return path


class Store:
    """A chunk is named by its first configuration, and counts as finished once its receipt is there."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise ValueError(f"a sweep's folder must be a path, such as 'results/baird', got {path!r:.80}")
        self.path = Path(path).expanduser().absolute()
        self._clock, self._clock_lock = time.perf_counter(), threading.Lock()

    def file(self, name: str, first: int) -> Path:
        return self.path / name / f"{first:010d}.{_SUFFIXES[name]}"

    def manifest(self) -> dict[str, Any]:
        path = self.path / _MANIFEST
        if not path.is_file():
            raise ValueError(f"{self.path} holds no sweep: it has no {_MANIFEST}; give the folder that a sweep wrote")
        try:
            manifest = json.loads(path.read_bytes())
            if (version := manifest["format"]) <= FORMAT:
                return {key: dict(manifest[key]) for key in ("fingerprint", "info")}
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is damaged; restore it, or sweep into another folder") from None
        raise ValueError(f"{self.path} has format {version}, and this triadjax reads up to {FORMAT}; upgrade triadjax")

    def check(self, fingerprint: dict[str, str]) -> bool:
        """Whether this sweep has been begun here. Refuses a folder that holds anything that it would overwrite."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"out must be a folder, but {self.path} is a file")
        # Listed first, since another shard may be making the manifest and then these.
        taken = [name for name in ("provenance", *_SUFFIXES, REPORT) if (self.path / name).exists()]
        if not taken:
            return False
        if not (self.path / _MANIFEST).exists():
            raise ValueError(f"{self.path} already has {taken[0]}, which no sweep wrote; choose another folder")
        stored = self.manifest()["fingerprint"]
        if changed := [name for name in fingerprint if stored.get(name) != fingerprint[name]]:
            raise ValueError(
                f"{self.path} holds a different sweep (it differs in: {', '.join(changed)}); nothing was changed. "
                "Choose another folder, or delete that one to start again"
            )
        return True

    def claim(self, fingerprint: dict[str, str], info: dict[str, Any], inputs: dict[str, dict[str, Any]]) -> None:
        """Begin this sweep here, or join it. Of processes that begin at once, one wins and the others must match it."""
        if not self.check(fingerprint):
            draft = self._draft("provenance")
            try:
                with self._explaining():
                    draft.mkdir()
                    for name, arrays in inputs.items():
                        np.savez(draft / name, **arrays)
                    _write_json({"format": FORMAT, "fingerprint": fingerprint, "info": info}, draft / "manifest.json")
                    for path in draft.iterdir():
                        _flush(path)
                    draft.rename(self.path / "provenance")  # fails if the winner's folder is there
            except OSError:
                if not self.check(fingerprint):
                    raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def piece(self, first: int) -> StoredPiece | None:
        """The chunk, if it has a receipt and its files have the sizes on it."""
        try:
            receipt = json.loads(self.file("receipts", first).read_bytes())
            files = {name: receipt["files"][name] for name in _SUFFIXES if name != "receipts"}
            sized = all(self.file(name, first).stat().st_size == file["bytes"] for name, file in files.items())
            piece = StoredPiece(self, range(first, first + receipt["configurations"]), files, receipt["seconds"])
            return piece if sized and receipt.pop("crc32") == _checksum(receipt) else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def has(self, first: int) -> bool:
        """Whether the chunk is finished and every byte of it is as it was written."""
        piece = self.piece(first)
        return piece is not None and all(piece.intact(name) for name in piece.files)

    def write(self, first: int, part: "Part", machine: dict[str, Any]) -> None:
        writers = {
            "summary": partial(_write_table, part.summary),
            "runs": partial(_write_table, part.runs),
            "weights": partial(_write_arrays, {"weights": part.weights}),
            "curves": partial(_write_arrays, part.curves()),
        }
        if self.has(first):  # an overlapping shard was quicker
            return
        try:
            files = {name: self.publish(self.file(name, first), write) for name, write in writers.items()}
            with self._clock_lock:
                began, self._clock = self._clock, time.perf_counter()
                seconds = self._clock - began
            receipt = {"configurations": len(part.summary), "files": files, "seconds": seconds, "machine": machine}
            self.publish(self.file("receipts", first), partial(_write_json, receipt | {"crc32": _checksum(receipt)}))
        except FileNotFoundError:  # such a shard may also have tidied our draft away
            if not self.has(first):
                raise

    def publish(self, path: Path, write: Callable[[Path], Any]) -> Any:
        """Make `path` appear whole or not at all, and return what `write` does."""
        draft = self._draft(path.name)
        try:
            with self._explaining():
                written = write(draft)
                _flush(draft)
                path.parent.mkdir(exist_ok=True)
                draft.replace(path)
                return written
        finally:
            draft.unlink(missing_ok=True)

    def tidy(self) -> None:
        """Delete what killed processes left of chunks that have since been finished."""
        for draft in (self.path / _DRAFTS).glob("*.*"):
            first = draft.name.split(".")[1]
            if first.isdigit() and self.piece(int(first)):
                draft.unlink(missing_ok=True)

    def result(self) -> Result:
        info = self.manifest()["info"]
        receipts = sorted((self.path / "receipts").glob(f"{'[0-9]' * 10}.json"))
        pieces = [piece for receipt in receipts if (piece := self.piece(int(receipt.stem)))]
        info["seconds"] = sum(piece.seconds for piece in pieces)
        return Result(pieces, info, partial(_read_problem, self.path / "provenance/problem.npz"), self.path)

    def _draft(self, name: str) -> Path:
        with self._explaining():
            (self.path / _DRAFTS).mkdir(parents=True, exist_ok=True)
        return self.path / _DRAFTS / f"{uuid.uuid4().hex}.{name}"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise OSError(
                error.errno,
                f"cannot write to {self.path}: {cause}. Finished chunks are safe; put that right and run the same "
                "sweep again to resume",
            ) from error


def _read_problem(path: Path) -> Problem | None:
    if not path.exists():
        return None
    with np.load(path) as arrays:
        return Problem(**{name: array[()] for name, array in arrays.items()})


def _flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file)
        if path.suffix == ".arrow" and hasattr(os, "posix_fadvise"):
            # Most curves are never read, and the next chunk is written faster into pages that this one gives up.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _signature(path: Path) -> dict[str, int]:
    size = checksum = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            size, checksum = size + len(block), crc32(block, checksum)
    return {"bytes": size, "crc32": checksum}


class _SigningFile(io.BufferedWriter):
    """Works out its own `_signature`, from each block while that is in the processor's cache."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.signature = {"bytes": 0, "crc32": 0}

    def write(self, content: Any) -> int:
        view = memoryview(content)
        for start in range(0, len(view), _BLOCK_BYTES):
            block = view[start : start + _BLOCK_BYTES]
            self.signature["crc32"] = crc32(block, self.signature["crc32"])
            self.signature["bytes"] += super().write(block)
        return len(view)


def _checksum(receipt: dict[str, Any]) -> int:
    return crc32(json.dumps(receipt, sort_keys=True).encode())


def _write_json(content: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(content, indent=1), encoding="utf-8")


def _write_table(frame: pd.DataFrame, path: Path) -> dict[str, int]:
    words = [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
    with _SigningFile(path) as file:
        pq.write_table(table, file, compression="none", use_dictionary=words, write_statistics=["configuration"])
    return file.signature


def _write_arrays(arrays: dict[str, np.ndarray], path: Path) -> dict[str, int]:
    """Each array as a column of nested fixed-size lists, which Arrow writes without encoding."""
    columns = {}
    for name, array in arrays.items():
        columns[name] = pa.array(array.ravel())
        for length in array.shape[:0:-1]:
            columns[name] = pa.FixedSizeListArray.from_arrays(columns[name], length)
    batch = pa.record_batch(columns)
    with _SigningFile(path) as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)
    return file.signature


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with pa.memory_map(str(path)) as file:
        batch = pa.ipc.open_file(file).get_batch(0)
    arrays = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        shape = [len(column)]
        while pa.types.is_fixed_size_list(column.type):
            shape, column = [*shape, column.type.list_size], column.flatten()
        arrays[name] = column.to_numpy().reshape(shape)
    return arrays
