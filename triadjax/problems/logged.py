"""Logged transitions, with no model behind them."""

import os
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from triadjax.problems import checks, delimited, files, log_columns, tables

MAX_ENTRIES = 250_000_000
MAX_TABULAR_STATES = 4096
_SUFFIXES = (*delimited.CSV_SUFFIXES, ".parquet", ".npz")
_ENTRIES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class Log:
    """Checked transitions, from `read_log`. It shares the source's memory, so leave that unchanged while it is in use.

    A log has either state ids, with an optional `table` of features for each, or feature `vectors`.
    """

    name: str
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # the episode is cut here: by a time limit, or because another one follows
    rho: np.ndarray
    probabilities: tuple[np.ndarray, np.ndarray] | None = None  # the target's and the behaviour's
    episode: np.ndarray | None = None
    ids: tuple[np.ndarray, np.ndarray] | None = None  # now and next
    table: np.ndarray | None = None
    vectors: tuple[list[np.ndarray], list[np.ndarray]] | None = None  # now and next, as (rows, k) parts side by side
    gamma: float | None = None
    action: Any = None  # unchecked: only a replay on a known problem reads it

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        kind = "feature vectors" if self.ids is None else "state ids"
        return f"Log({self.name!r}, transitions={len(self):,}, {kind}, features={self.dim}, gamma={self.gamma})"

    @property
    def dim(self) -> int:
        if self.vectors is not None:
            return sum(part.shape[1] for part in self.vectors[0])
        assert self.ids is not None
        return _count_states(self.ids) if self.table is None else self.table.shape[1]

    def feature_table(self) -> np.ndarray:
        """The features of each state id: one weight per state, unless a table was given."""
        if self.table is None and self.dim > MAX_TABULAR_STATES:
            raise ValueError(
                f"{self.name} has state ids up to {self.dim - 1:,}, and the limit for one weight per state is "
                f"{MAX_TABULAR_STATES:,}; give features, with a row for each state"
            )
        return np.eye(self.dim) if self.table is None else self.table

    def features_at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fresh copies of the feature vectors of these ascending rows, and of the next ones: 0 after termination."""
        assert self.vectors is not None
        index = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
        now, following = (np.concatenate([part[index].T for part in side], dtype=float).T for side in self.vectors)
        following[self.terminated[index]] = 0
        return now, following

    def batches(self, rows: np.ndarray, weight: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Features, next features and weights of these ascending rows, a few at a time; repeats may be pooled."""
        length = max(256, _ENTRIES_AT_ONCE // self.dim)
        if self.ids is None:
            for part in np.split(rows, range(length, len(rows), length)):
                yield *self.features_at(part), weight[part]
            return
        table = np.pad(self.feature_table(), ((0, 1), (0, 0)))
        following = np.where(self.terminated[rows], len(table) - 1, self.ids[1][rows])
        import pandas as pd

        kind, pairs = pd.factorize(self.ids[0][rows] * len(table) + following)
        pooled = np.bincount(kind, weight[rows])
        for first in range(0, len(pairs), length):
            now, following = np.divmod(pairs[first : first + length], len(table))
            yield table[now], table[following], pooled[first : first + length]


def is_log(source: Any) -> bool:
    """Whether `source` is, or names a file of, logged transitions rather than a problem."""
    if not isinstance(source, str | os.PathLike):
        import pandas as pd

        return isinstance(source, Log | pd.DataFrame | Mapping)
    path = Path(source)
    if path.suffix.lower() != ".npz":
        return path.suffix.lower() in _SUFFIXES
    with tables.blaming(path), zipfile.ZipFile(path) as archive:
        names = [tables.plain(Path(name).stem) for name in archive.namelist()]
    return "transitions" not in names and any("next" in name or name == "terminated" for name in names)


def read_log(
    source: Any,
    *,
    features: Any = None,
    gamma: float | None = None,
    rho: Any = None,
    columns: Mapping[str, str] | None = None,
    name: str | None = None,
) -> Log:
    """Logged transitions, a row each, from a DataFrame, a dict of arrays, or a .csv, .parquet or .npz file.

    It needs `reward`, `terminated`, and either ids in `state` and `next_state` or features in pairs of columns such as
    `x` and `next_x`, whose cells are numbers or vectors. Off-policy data also has `rho`, or `target_probability` and
    `behavior_probability`. `truncated`, `episode` and `gamma` are optional.

    Args:
        features: for state ids, an (S, d) matrix or its CSV file; one weight per state if not given.
        gamma: the discount, unless it is given later.
        rho: the importance ratios, in place of the log's own; 1 says that none are needed.
        columns: your names for ours, such as {"done": "terminated"}.
        name: shown in reports.
    """
    fields = partial(log_columns.fields, renames=columns or {}, has_table=features is not None, has_rho=rho is not None)
    if isinstance(source, Log):
        if columns is not None:
            raise ValueError("columns renames a table's columns, but this log has been read; give it with the table")
        log = source
    elif isinstance(source, str | os.PathLike):
        with tables.blaming(path := Path(source)):
            log = Log(path.stem, **fields(_load(path)))
    elif is_log(source):
        log = Log("log", **fields(source))
    else:
        raise ValueError(f"a log must be a DataFrame, a dict of arrays or a file's path, got {source!r:.80}")
    if rho is not None:
        ratios = checks.shaped("rho", rho, (len(log),) if np.ndim(rho) else (), "one number, or one for each row")
        checks.require("rho", ratios, ratios >= 0, "cannot be negative")
        log = replace(log, rho=np.broadcast_to(ratios, len(log)), probabilities=None)
    if features is not None:
        log = replace(log, table=_table(log, features))
    if gamma is not None:
        log = replace(log, gamma=checks.fraction("gamma", gamma))
    return replace(log, name=str(name or log.name))


def _load(path: Path) -> Any:
    suffix = files.suffix_of(path, _SUFFIXES)
    if suffix in delimited.CSV_SUFFIXES:
        return delimited.read_csv(path)
    return (tables.read_npz if suffix == ".npz" else tables.read_parquet)(path, MAX_ENTRIES)


def _count_states(ids: tuple[np.ndarray, np.ndarray]) -> int:
    return int(max(side.max() for side in ids)) + 1


def _table(log: Log, features: Any) -> np.ndarray:
    if log.ids is None:
        raise ValueError(f"features gives a row for each state id, but {log.name} has feature vectors and no ids")
    states = _count_states(log.ids)
    if isinstance(features, str | os.PathLike):
        features = files.read_features(features)
    table = checks.numbers("features", features)
    if table.ndim != 2 or len(table) < states:
        raise ValueError(
            f"features has shape {table.shape}, but must be (states, d) with a row for each id from 0 to {states - 1}"
        )
    return table
