"""The inputs that vary between configurations, and which configurations share them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Axis:
    """An input that varies: a table of its values (leading axis), and the row that each configuration uses."""

    values: Any
    index: np.ndarray

    @staticmethod
    def of(column: Any, count: int) -> "Axis":
        """From one number, or one for each configuration."""
        if np.ndim(column) == 0:
            return Axis(np.array([column]), np.zeros(count, int))
        return Axis(*np.unique(column, return_inverse=True))

    def take(self, rows: Any) -> "Axis":
        return Axis(self.values, self.index[rows])

    def expand(self) -> Any:
        if isinstance(self.values, np.ndarray):
            return self.values[self.index]
        return jax.tree.map(lambda table: table[self.index], self.values)


def combinations(indices: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of these index columns in sorted order: (a row for each, the number of each row)."""
    key, span = np.zeros(count, np.int64), 1
    if count == 1:
        return key, key
    for index in indices:
        low = int(index.min())
        if (extent := int(index.max()) - low + 1) == 1:
            continue
        if span * extent > 2**62:
            key, span = np.unique(key, return_inverse=True)[1], count
        key *= extent
        key += index - low if low else index
        span *= extent
    if span > 4 * count:
        return np.unique(key, return_index=True, return_inverse=True)[1:]
    rows = np.full(span, -1)
    rows[key] = np.arange(count)
    return rows[rows >= 0], (np.cumsum(rows >= 0) - 1)[key]


def groups(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct label, with the positions that have it."""
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else ():
        yield int(labels[rows[0]]), rows
