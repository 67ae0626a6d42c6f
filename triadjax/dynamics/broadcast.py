"""A `vmap` that needs no compiling: a traced function is run by NumPy, whose broadcasting does the batching.

Every value has `LEAD` leading axes, each of length 1 where the value does not vary along it.
"""

import math
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import partial_eval

from triadjax.dynamics import programs
from triadjax.dynamics.products import Products, contract, dense, multiply

LEAD = 3

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "sign", "exp", "log", "sqrt", "square", "tanh", "pow")},
    **{"sub": np.subtract, "div": np.divide, "rem": np.fmod, "max": np.maximum, "min": np.minimum, "add_any": np.add},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "neg": np.negative},
    **{"ge": np.greater_equal, "and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert},
    "select_n": lambda which, *cases: np.where(which, *cases[::-1]) if len(cases) == 2 else np.choose(which, cases),
    **dict.fromkeys(("convert_element_type", "stop_gradient", "copy"), lambda value: value),
}
_KNOWN = {
    *_ELEMENTWISE,
    *("mul", "dot_general", "reduce_sum", "broadcast_in_dim", "reshape", "squeeze", "slice", "split", "concatenate"),
}


def over(function: Callable[..., Any], static: Hashable, *arguments: Any) -> Any:
    """`function(static, *arguments)` at each position of the leading axes. A result may be unformed `Products`.

    JAX runs it instead if the arguments are JAX's, or if it uses an operation that is not listed here.
    """
    leaves, tree = jax.tree.flatten(arguments)
    if any(isinstance(leaf, jax.Array) for leaf in leaves):
        return _by_vmap(function, static, arguments)
    program, results = _trace(function, static, tree, tuple((leaf.shape[LEAD:], leaf.dtype) for leaf in leaves))
    if program is None:
        return _compiled(function, static, arguments)
    return jax.tree.unflatten(results, programs.evaluate(program, leaves, _rule, _constant))


@lru_cache(maxsize=1024)
def _trace(function: Callable[..., Any], static: Hashable, tree: Any, leaves: tuple) -> tuple[Any, Any]:
    arguments = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*leaf) for leaf in leaves])
    program, results = jax.make_jaxpr(partial(function, static), return_shape=True)(*arguments)
    needed = partial_eval.dce_jaxpr(program.jaxpr, [True] * len(program.out_avals), instantiate=True)[0]
    known = all(
        equation.primitive.name in _KNOWN
        and not (equation.primitive.name == "reshape" and equation.params["dimensions"])
        for equation in programs.equations(needed)
    )
    return core.ClosedJaxpr(needed, program.consts) if known else None, jax.tree.structure(results)


def _constant(value: Any) -> np.ndarray:
    return np.asarray(value)[(None,) * LEAD]


def _rule(equation: Any, values: list[Any]) -> list[Any]:
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    if name == "mul" or name in _ELEMENTWISE:
        values = [_with_rank(value, result.ndim) for value in values]
    if name == "mul":
        return [multiply(*values)]
    if name in ("add", "sub") and any(isinstance(value, Products) for value in values):
        left, right = map(Products.of, values)
        return [Products(left.terms + (right if name == "add" else right.negated()).terms)]
    if name == "reduce_sum":
        return [Products.of(values[0]).sum(tuple(LEAD + axis for axis in params["axes"]))]

    arrays = [dense(value) for value in values]
    first, lead = arrays[0], arrays[0].shape[:LEAD]
    if name in _ELEMENTWISE:
        return [_ELEMENTWISE[name](*arrays).astype(result.dtype, copy=False)]
    if name == "dot_general":
        return [_dot(arrays, *params["dimension_numbers"])]
    if name == "broadcast_in_dim":
        sizes = dict(zip(params["broadcast_dimensions"], first.shape[LEAD:], strict=True))
        spaced = first.reshape(*lead, *(sizes.get(axis, 1) for axis in range(result.ndim)))
        return [np.broadcast_to(spaced, (*lead, *result.shape))]
    if name == "slice":
        strides = params["strides"] or [None] * result.ndim
        window: Any = (..., *map(slice, params["start_indices"], params["limit_indices"], strides))
        return [first[window]]
    if name == "split":
        return np.split(first, np.cumsum(params["sizes"])[:-1], LEAD + params["axis"])
    if name == "concatenate":
        lead = np.broadcast_shapes(*(array.shape[:LEAD] for array in arrays))
        pieces = [np.broadcast_to(array, (*lead, *array.shape[LEAD:])) for array in arrays]
        return [np.concatenate(pieces, LEAD + params["dimension"])]
    return [first.reshape(*lead, *result.shape)]


def _with_rank(value: Any, rank: int) -> Any:
    """A scalar operand gets the axes of the others."""
    missing = LEAD + rank - len(value.shape)
    return dense(value)[..., *(None,) * missing] if missing else value


def _dot(operands: list[np.ndarray], contracted: Any, batched: Any) -> np.ndarray:
    """Each operand is laid out as (lead, batched, left's own, right's own, contracted)."""
    owns = [
        [axis for axis in range(array.ndim - LEAD) if axis not in (*contracted[side], *batched[side])]
        for side, array in enumerate(operands)
    ]
    aligned, start = [], LEAD + len(batched[0])
    for side, array in enumerate(operands):
        array = array.transpose(*range(LEAD), *(LEAD + a for a in (*batched[side], *owns[side], *contracted[side])))
        gap = start + (0 if side else len(owns[0]))
        aligned.append(array[(slice(None),) * gap + (None,) * len(owns[1 - side])])
    left, right = aligned
    return contract(left, right, tuple(range(left.ndim - len(contracted[0]), left.ndim)))


def _by_vmap(function: Callable[..., Any], static: Hashable, arguments: Any, lead: int = LEAD) -> Any:
    if not lead:
        return function(static, *arguments)
    axes = jax.tree.map(lambda leaf: None if len(leaf) == 1 else 0, arguments)
    inner = jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else leaf, arguments)
    if not jax.tree.leaves(axes):
        return jax.tree.map(lambda leaf: leaf[None], _by_vmap(function, static, inner, lead - 1))
    return jax.vmap(lambda inner: _by_vmap(function, static, inner, lead - 1), (axes,))(inner)


_jitted = jax.jit(_by_vmap, static_argnums=(0, 1))
_ONE_AT_A_TIME = threading.Lock()  # batches of LAPACK calls can deadlock one another: see `xla.safe_batch`


def _compiled(function: Callable[..., Any], static: Hashable, arguments: Any) -> Any:
    """The first axis is padded to a power of four, so that few lengths are compiled."""
    count = max(map(len, jax.tree.leaves(arguments)))
    rows = np.arange(4 ** math.ceil(math.log2(count) / 2)).clip(max=count - 1)
    padded = jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[rows], arguments)
    with _ONE_AT_A_TIME:
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], _jitted(function, static, padded))
