"""A `vmap` for CPUs that keeps the batch on the last axis.

`jax.vmap` moves the batch to the front whenever it broadcasts, which leaves the short feature axis innermost and the
SIMD units idle. Here every operation runs along the batch ("lanes"), and whatever the lanes share is computed once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from triadjax.dynamics import programs, xla

# Above this many terms, a product with a shared matrix is faster as a library call.
LONGEST_INLINE_PRODUCT = 24


@dataclass
class Lanes:
    """A value that differs between lanes: its array has one more axis, the last."""

    array: jax.Array


@dataclass(frozen=True)
class Batcher:
    """Runs a traced program on `width` lanes."""

    width: int

    def __call__(self, function: Callable[[dict[str, Any]], Any], shared: dict, varying: dict) -> Any:
        """`function(shared | varying)` in each lane. The leaves of `varying`, and of the result, have lanes last."""
        one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), varying)
        program, shapes = jax.make_jaxpr(lambda lane: function(shared | lane), return_shape=True)(one)
        results = self.run(program, [Lanes(leaf) for leaf in jax.tree.leaves(varying)])
        return jax.tree.unflatten(jax.tree.structure(shapes), [self.spread(result) for result in results])

    def run(self, program: Any, values: Sequence[Any]) -> list[Any]:
        return programs.evaluate(program, values, self.rule, lambda constant: constant)

    def spread(self, value: Any, shape: tuple[int, ...] | None = None) -> jax.Array:
        """`value` as an array with a lane axis, broadcast to `shape` if given."""
        array = _with_lane_axis(value)
        return jnp.broadcast_to(array, (*(array.shape[:-1] if shape is None else shape), self.width))

    def rule(self, equation: Any, values: list[Any]) -> list[Any]:
        name, params = equation.primitive.name, equation.params
        varies = [isinstance(value, Lanes) for value in values]
        bind = partial(programs.bind, equation)

        def like_inputs(arrays: list[Any]) -> list[Any]:
            return [Lanes(array) if flag else array for array, flag in zip(arrays, varies, strict=True)]

        if name == "while" and (loop := self.loop(equation, values)) is not None:
            return loop
        if name == "optimization_barrier":
            return like_inputs([xla.materialize(unwrap(value)) for value in values])
        if name == "dot_general":
            product = _product(values[0], values[1], params["dimension_numbers"]).astype(equation.outvars[0].aval.dtype)
            return [Lanes(product) if any(varies) else product[..., 0]]
        if name in xla.INDEXING:
            return self.index(equation, values)
        if not any(varies):
            return bind(*values)
        shape = equation.outvars[0].aval.shape if equation.outvars else ()
        wide = (*shape, self.width)
        if name in xla.ELEMENTWISE:
            return [Lanes(*bind(*(self.spread(value, shape) for value in values)))]
        if name == "reduce_sum" and not shape and values[0].array.size:
            return [Lanes(xla.materialize(sum_rows(values[0].array.reshape(-1, self.width))))]
        if name in xla.REDUCTIONS or name in ("concatenate", "stack", "unstack"):
            return [Lanes(result) for result in bind(*map(self.spread, values))]
        if name == "broadcast_in_dim":
            return [Lanes(lax.broadcast_in_dim(values[0].array, wide, (*params["broadcast_dimensions"], len(shape))))]
        if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
            return [Lanes(values[0].array.reshape(wide))]
        if (batch := xla.safe_batch(equation, self.width)) < self.width:
            return _in_batches(bind, values, batch)
        return [Lanes(result) for result in _vmapped(bind, varies)(*map(unwrap, values))]

    def index(self, equation: Any, values: list[Any]) -> list[Any]:
        name, varies = equation.primitive.name, [isinstance(value, Lanes) for value in values]
        bind, arrays = partial(programs.bind, equation), [unwrap(value) for value in values]
        if not any(varies):
            return xla.indexing(bind, *arrays)
        if name == "dynamic_update_slice" and not any(varies[2:]):
            write = partial(lax.dynamic_update_slice, allow_negative_indices=False)
            return [
                Lanes(xla.indexing(write, *map(self.spread, values[:2]), [*values[2:], jnp.zeros_like(values[-1])]))
            ]
        if name == "dynamic_slice" and not any(varies[1:]):
            sizes = (*equation.outvars[0].aval.shape, self.width)
            read = partial(lax.dynamic_slice, slice_sizes=sizes, allow_negative_indices=False)
            return [Lanes(xla.indexing(read, arrays[0], [*values[1:], jnp.zeros_like(values[-1])]))]
        return [Lanes(result) for result in xla.indexing(_vmapped(bind, varies), *arrays)]

    def loop(self, equation: Any, values: list[Any]) -> list[Any] | None:
        """A `while` whose lanes all stop together, or None if they do not."""
        condition, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
        flags = [isinstance(value, Lanes) for value in values]
        varies = programs.loop_dependents(equation, flags)
        if programs.dependents(condition, programs.loop_parts(equation, flags)[0] + varies)[0]:
            return None
        for_condition, for_body, start = programs.loop_parts(equation, values)

        def arrays(carry: list[Any]) -> list[Any]:
            return [self.spread(value) if flag else value for value, flag in zip(carry, varies, strict=True)]

        def wrapped(carry: list[Any]) -> list[Any]:
            return [Lanes(array) if flag else array for array, flag in zip(carry, varies, strict=True)]

        end = lax.while_loop(
            lambda carry: self.run(condition, for_condition + wrapped(carry))[0],
            lambda carry: arrays(self.run(body, for_body + wrapped(carry))),
            arrays(start),
        )
        return wrapped(end)


def sum_rows(*factors: jax.Array) -> jax.Array:
    """The product's sum over the first axis, written out in stages because XLA would not vectorise it across lanes."""
    count = len(factors[0])
    if factors[0].shape[-1] == factors[-1].shape[-1] == 1:
        return reduce(jnp.multiply, factors).sum(0)

    def total(parts: Sequence[Any]) -> jax.Array:
        # Two chains of additions, so that the processor need not wait for one to end before it starts the next.
        terms = [reduce(jnp.multiply, [factor[part] for factor in factors]) for part in parts]
        return reduce(jnp.add, [reduce(jnp.add, chain) for chain in (terms[::2], terms[1::2]) if chain])

    if count <= LONGEST_INLINE_PRODUCT:
        return total(range(count))
    rows = -(-count // 12)
    whole = count // rows * rows
    result = sum_rows(xla.materialize(total([slice(first, first + rows) for first in range(0, whole, rows)])))
    return result + sum_rows(*(factor[whole:] for factor in factors)) if whole < count else result


def unwrap(value: Any) -> Any:
    return value.array if isinstance(value, Lanes) else value


def _vmapped(function: Callable[..., Any], varies: Sequence[bool]) -> Callable[..., Any]:
    return jax.vmap(function, tuple(-1 if flag else None for flag in varies), -1)


def _in_batches(function: Callable[..., list[Any]], values: list[Any], batch: int) -> list[Lanes]:
    def one(lane: dict[int, Any]) -> list[Any]:
        return function(*(lane.get(number, value) for number, value in enumerate(values)))

    lanes = {number: jnp.moveaxis(v.array, -1, 0) for number, v in enumerate(values) if isinstance(v, Lanes)}
    return [Lanes(jnp.moveaxis(result, 0, -1)) for result in lax.map(one, lanes, batch_size=batch)]


def _with_lane_axis(value: Any) -> jax.Array:
    return value.array if isinstance(value, Lanes) else jnp.asarray(value)[..., None]


def _product(left: Any, right: Any, dimension_numbers: Any) -> jax.Array:
    """`dot_general`, with a last axis of lanes, or of length 1 if neither side has them."""
    contracted, batched = dimension_numbers
    operands, frees = [], []
    for side, array in enumerate(map(_with_lane_axis, (left, right))):
        free = [axis for axis in range(array.ndim - 1) if axis not in (*contracted[side], *batched[side])]
        summed, leading, sizes = (
            [array.shape[axis] for axis in axes] for axes in (contracted[side], batched[side], free)
        )
        array = array.transpose(*contracted[side], *batched[side], *free, array.ndim - 1)
        operands.append(array.reshape(*map(math.prod, (summed, leading, sizes)), array.shape[-1]))
        frees += sizes
    a, b = operands
    terms, widths = a[:, :, :, None] * b[:, :, None], sorted((a.shape[-1], b.shape[-1]))
    entries = math.prod(terms.shape[1:-1])
    # jaxlib 0.12 does not vectorise a sum that feeds another reduction, as when a few action values feed their maximum.
    few = len(a) > 1 and widths[0] == 1 < widths[1] and 1 < entries <= 4
    if (len(a) <= LONGEST_INLINE_PRODUCT and not few) or entries == widths[1] == 1:
        result = terms.sum(0)
    elif len(a) > LONGEST_INLINE_PRODUCT and widths[0] == 1 and entries > 1:
        result = jnp.einsum("kbil,kbjl->bijl", a, b)
    else:
        result = xla.materialize(sum_rows(a[:, :, :, None], b[:, :, None]))
    return result.reshape(*leading, *frees, result.shape[-1])
