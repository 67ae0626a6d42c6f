"""Outer products that are kept as their factors, so that a sum of them is a matrix product.

The mean of δx over steps, for many weight vectors at once, then never forms a vector for each step and weight vector.
All arrays here have equal ranks, and broadcast against one another.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np


@dataclass(frozen=True)
class Products:
    """Σ a × b."""

    terms: list[tuple[np.ndarray, np.ndarray]]

    @staticmethod
    def of(value: "np.ndarray | Products") -> "Products":
        return value if isinstance(value, Products) else Products([(np.ones((1,) * value.ndim, value.dtype), value)])

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(factor.shape for term in self.terms for factor in term))

    def negated(self) -> "Products":
        return Products([(-a, b) if a.size < b.size else (a, -b) for a, b in self.terms])

    def bound(self) -> "Products":
        """The sum of the terms' absolute values."""
        return Products([(np.abs(a), np.abs(b)) for a, b in self.terms])

    def times(self, factor: np.ndarray) -> "Products":
        def growth(other: np.ndarray) -> tuple[float, int]:
            return math.prod(map(max, factor.shape[1:], other.shape[1:])) / max(other[0].size, 1), other.size

        return Products([(a * factor, b) if growth(a) < growth(b) else (a, b * factor) for a, b in self.terms])

    def sum(self, axes: tuple[int, ...]) -> np.ndarray:
        shape = self.shape
        return reduce(np.add, [contract(a, b, axes, [shape[axis] for axis in axes]) for a, b in self.terms])


def multiply(a: np.ndarray | Products, b: np.ndarray | Products) -> np.ndarray | Products:
    """The product, unformed if it would outgrow both factors. The first axis, of configurations, has no say."""
    if isinstance(a, Products):
        return a.times(dense(b))
    if isinstance(b, Products):
        return b.times(a)
    shape = tuple(map(max, a.shape[1:], b.shape[1:]))
    return a * b if shape in (a.shape[1:], b.shape[1:]) else Products([(a, b)])


def dense(value: np.ndarray | Products) -> np.ndarray:
    return reduce(np.add, [a * b for a, b in value.terms]) if isinstance(value, Products) else value


def contract(a: np.ndarray, b: np.ndarray, axes: tuple[int, ...], lengths: list[int] | None = None) -> np.ndarray:
    """`(a * b).sum(axes)` as a stack of matrix products. `lengths` are those axes' own, if both may be broadcast."""
    summed = dict(zip(axes, lengths or [a.shape[axis] for axis in axes], strict=True))
    kept = [axis for axis in range(a.ndim) if axis not in summed]
    stacked = [axis for axis in kept if a.shape[axis] == b.shape[axis]]
    rows, columns = (
        [axis for axis in kept if mine.shape[axis] != 1 == other.shape[axis]] for mine, other in ((a, b), (b, a))
    )

    def matrices(array: np.ndarray, own: list[int], others: list[int]) -> np.ndarray:
        shape = tuple(summed.get(axis, length) for axis, length in enumerate(array.shape))
        array = array if shape == array.shape else np.broadcast_to(array, shape)
        sizes = [math.prod(shape[axis] for axis in group) for group in (stacked, own, axes)]
        return array.transpose(*stacked, *own, *axes, *others).reshape(sizes)

    product = matrices(a, rows, columns) @ matrices(b, columns, rows).mT
    order = stacked + rows + columns
    lengths = [b.shape[axis] if axis in columns else a.shape[axis] for axis in order]
    return product.reshape(lengths).transpose(sorted(range(len(order)), key=order.__getitem__))
