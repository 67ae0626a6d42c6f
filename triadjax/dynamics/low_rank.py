"""Lanes that put off rank-one updates, so that two steps read and write the weights once.

A TD step is w + δx, with x shared by the tile and only the number δ differing between lanes. The next step needs only
u·(w + δx) = u·w + δ(u·x), so the sum need not be formed in between.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend import core

from triadjax.dynamics import xla
from triadjax.dynamics.lanes import LONGEST_INLINE_PRODUCT, Batcher, Lanes, sum_rows, unwrap


@dataclass
class Term:
    coefficient: Any  # (lanes,)
    vector: Any  # (d,), shared

    @cached_property
    def stored(self) -> Any:
        """The coefficient, kept in memory: XLA would otherwise recompute it for each of the d rows."""
        return xla.materialize(self.coefficient)


@dataclass
class LowRank:
    """base + Σ coefficient × vector."""

    base: Lanes | None
    terms: list[Term]

    @cached_property
    def dense(self) -> Lanes:
        parts = [term.stored * term.vector[:, None] for term in self.terms]
        return Lanes(reduce(jnp.add, parts if self.base is None else [self.base.array, *parts]))

    def dot(self, other: Any) -> Lanes:
        column = other if len(other) <= LONGEST_INLINE_PRODUCT else other[:, None]
        rows = [] if self.base is None else [sum_rows(self.base.array, column)]
        rows += [term.stored * jnp.sum(term.vector * other) for term in self.terms]
        return Lanes(xla.materialize(reduce(jnp.add, rows)))


class LowRankBatcher(Batcher):
    def run(self, program: Any, values: Sequence[Any]) -> list[Any]:
        return [_dense(value) for value in super().run(program, values)]

    def rule(self, equation: Any, values: list[Any]) -> list[Any]:
        name, shapes = equation.primitive.name, [atom.aval.shape for atom in equation.invars]
        ranks = [len(shape) for shape in shapes]
        shared = [not isinstance(value, Lanes | LowRank) for value in values]
        if (
            name == "broadcast_in_dim"
            and isinstance(equation.invars[0], core.Literal)
            and len(equation.params["shape"]) == 1
        ):
            return [np.full(equation.outvars[0].aval.shape, values[0], equation.outvars[0].aval.dtype)]
        if name == "add" and shapes[0] == shapes[1] and isinstance(values[0], np.ndarray) and not values[0].any():
            return [values[1]]  # a dead trace plus the features is the features, whose terms can then be collected
        if name == "mul" and sorted(ranks) == [0, 1]:
            scalar, vector = values[ranks.index(0)], values[ranks.index(1)]
            if isinstance(scalar, Lanes) and shared[ranks.index(1)]:
                return [LowRank(None, [Term(scalar.array, vector)])]
            if _is_sum_of_terms(vector):
                return [LowRank(None, [Term(term.coefficient * unwrap(scalar), term.vector) for term in vector.terms])]
        if name in ("add", "sub") and shapes[0] == shapes[1] and not shared[0] and _is_sum_of_terms(values[1]):
            left = _low_rank(values[0])
            right = values[1].terms if name == "add" else [Term(-t.coefficient, t.vector) for t in values[1].terms]
            return [LowRank(left.base, left.terms + right if left.base else _collected(left.terms + right))]
        inner_product = name == "dot_general" and ranks == [1, 1] and not equation.outvars[0].aval.shape
        if inner_product and sum(shared) == 1:
            return [_low_rank(values[shared.index(False)]).dot(values[shared.index(True)])]
        return super().rule(equation, [_dense(value) for value in values])


def _collected(terms: list[Term]) -> list[Term]:
    """With the terms of each vector made one."""
    by_vector: dict[int, Term] = {}
    for term in terms:
        like = by_vector.get(id(term.vector))
        by_vector[id(term.vector)] = Term(like.coefficient + term.coefficient, term.vector) if like else term
    return list(by_vector.values())


def _is_sum_of_terms(value: Any) -> bool:
    return isinstance(value, LowRank) and value.base is None


def _low_rank(value: Lanes | LowRank) -> LowRank:
    return value if isinstance(value, LowRank) else LowRank(value, [])


def _dense(value: Any) -> Any:
    return value.dense if isinstance(value, LowRank) else value
