"""All that the engine asks of XLA's CPU compiler beyond its defaults."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from triadjax.dynamics import programs

ELEMENTWISE = {
    *("add", "add_any", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp", "floor", "ceil"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "is_finite", "select_n", "convert_element_type"),
    *("exp", "expm1", "log", "log1p", "tanh", "logistic", "sin", "cos"),
    *("sqrt", "rsqrt", "pow", "integer_pow", "square"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic", "stop_gradient", "copy", "copy_p"),
}
REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_and", "reduce_or"}
INDEXING = {"dynamic_slice", "dynamic_update_slice", "gather"}
_FIT_IN_ONE_KERNEL = {
    *ELEMENTWISE,
    *REDUCTIONS,
    *INDEXING,
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "split", "concatenate", "pad", "iota", "stack"),
    *("while", "unstack", "rev", "tile", "xla_metadata_value"),
}
_LAPACK = {"lu", "cholesky", "triangular_solve", "qr", "geqrf", "householder_product", "svd", "eig", "eigh", "schur"}
_LARGEST_UNSPLIT_BATCH = 20_000  # the sum of n³ over its matrices
_LARGE_TABLE = 4096  # entries; eight such tables in one operation would count as work for a thread

_HARMFUL_PASSES = (
    "small-while-loop-hoisting",  # its merged loops would nest inside ours
    "cpu-parallel-task-assigner",  # jaxlib 0.10 cannot link its threads into a kernel, and tiles already fill the cores
    "constant_folding",  # it moves a kernel's constant inputs inside, which leaves them unused
)
OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # a library reduction costs more to call than a tile takes
    "xla_disable_hlo_passes": ",".join(_HARMFUL_PASSES),
    "xla_cpu_prefer_vector_width": 512,  # XLA would use half of an AVX-512 register
}
HURRIED = OPTIONS | {"xla_backend_optimization_level": 1}  # compiles a third sooner; a linear step runs as fast


def materialize(array: jax.Array) -> jax.Array:
    """`array`, computed once into memory. jaxlib 0.10 drops `optimization_barrier` before it fuses operations."""
    return _unfused(lambda value: value * 1, array)


def indexing(function: Callable[..., Any], table: Any, *arguments: Any) -> Any:
    """`function(table, *arguments)`, which reads or writes only a little of `table`.

    jaxlib 0.12 counts all of the table as work, and will not compile a loop whole if it seems to have enough for two
    threads. It does not count a call.
    """
    large = jnp.size(table) >= _LARGE_TABLE
    return _unfused(function, table, *arguments) if large else function(table, *arguments)


def safe_batch(equation: Any, count: int) -> int:
    """How many of `count` instances of `equation` may be run as one batch: a divisor of `count`.

    jaxlib splits a large batch of LAPACK calls among its threads, and waits for them on one of those same threads.
    If every thread does so at once, as when each runs a tile, none is left to do the work.
    """
    inner = (each for jaxpr in core.jaxprs_in_params(equation.params) for each in programs.equations(jaxpr))
    calls = [each for each in (equation, *inner) if each.primitive.name in _LAPACK]
    order = max((length for call in calls for atom in call.invars for length in atom.aval.shape), default=0)
    divisors = (size for size in range(1, count + 1) if count % size == 0)
    return max((size for size in divisors if size * order**3 <= _LARGEST_UNSPLIT_BATCH), default=1)


def _unfused(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.tree.map(partial(set_xla_metadata, inlineable="false"), jax.jit(function)(*arguments))


def in_kernels(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, compiled whole instead of being dispatched operation by operation.

    If it calls a library, as for a large matrix product, then each outermost loop that does not is compiled whole.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    values = jax.tree.leaves(arguments)
    results = (
        _kernel(core.jaxpr_as_fun(program), values) if _fits(program.jaxpr, values) else _piecewise(program, values)
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _piecewise(program: Any, values: Sequence[Any]) -> list[Any]:
    return programs.evaluate(program, values, _rule, lambda constant: constant, keep=("jit",))


def _rule(equation: Any, values: list[Any]) -> list[Any]:
    if equation.primitive.name != "while":
        return programs.bind(equation, *values)
    condition, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    if _fits(condition.jaxpr, values) and _fits(body.jaxpr, values):
        return _kernel(partial(programs.bind, equation), values)
    for_condition, for_body, start = programs.loop_parts(equation, values)
    return lax.while_loop(
        lambda carry: _piecewise(condition, for_condition + carry)[0],
        lambda carry: _piecewise(body, for_body + carry),
        start,
    )


def _fits(jaxpr: Any, values: Sequence[Any]) -> bool:
    names = {equation.primitive.name for equation in programs.equations(jaxpr)}
    return names <= _FIT_IN_ONE_KERNEL and all(jnp.size(value) for value in values)


def _kernel(function: Callable[..., list[Any]], values: Sequence[Any]) -> list[Any]:
    def touching(*inputs: Any) -> Any:  # jaxlib 0.10 aborts on a kernel with an unused input
        return function(*inputs), [leaf.ravel()[:1] for leaf in inputs]

    results = jax.jit(touching)(*values)
    return jax.tree.map(lambda a: set_xla_metadata(a, xla_cpu_small_call="true", inlineable="false"), results)[0]
