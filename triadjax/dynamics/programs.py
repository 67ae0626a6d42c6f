"""Reading traced programs: what depends on what, and to which power."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.extend import core

# The least and the greatest power of the inputs in a value.
Degree = tuple[float, float]
ZERO: Degree = (math.inf, -math.inf)
CONSTANT: Degree = (0, 0)
LINEAR: Degree = (1, 1)
ANY: Degree = (0, math.inf)

_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_LINEAR_IN_ALL = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "copy", "copy_p", "stop_gradient", "concatenate", "pad"),
    *("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "split", "rev", "stack", "unstack", "tile"),
}
# Linear in these operands, as long as the others (a divisor, a condition, an index) are constant.
_LINEAR_IN_SOME = {
    **dict.fromkeys(("div", "dynamic_slice", "gather", "convert_element_type"), slice(0, 1)),
    **dict.fromkeys(("scatter", "scatter-add"), slice(0, 3, 2)),
    "dynamic_update_slice": slice(0, 2),
    "select_n": slice(1, None),
}


def bind(equation: Any, *values: Any) -> list[Any]:
    """Run one equation as it stands."""
    result = equation.primitive.bind(*values, **equation.params)
    return list(result) if equation.primitive.multiple_results else [result]


def evaluate(
    program: Any, inputs: Sequence[Any], rule: Callable[..., list], lift: Callable[[Any], Any], keep: Sequence[str] = ()
) -> list:
    """Run a closed jaxpr with `rule(equation, values)` for each primitive, and `lift` for its constants.

    Calls are run inline, but for the kinds in `keep`.
    """
    jaxpr = program.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(lift, program.consts), *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [lift(atom.val) if isinstance(atom, core.Literal) else known[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        values, name = read(equation.invars), equation.primitive.name
        called = None if name in keep else equation.params.get(_CALLS.get(name))
        results = rule(equation, values) if called is None else evaluate(called, values, rule, lift, keep)
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation but the calls themselves, at any depth."""
    for equation in jaxpr.eqns:
        if equation.primitive.name not in _CALLS:
            yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def dependents(program: Any, marked: Sequence[bool]) -> list[bool]:
    """Which outputs depend on the marked inputs."""

    def rule(equation: Any, flags: list[bool]) -> list[bool]:
        return (
            loop_dependents(equation, flags)
            if equation.primitive.name == "while"
            else [any(flags)] * len(equation.outvars)
        )

    return evaluate(program, marked, rule, lambda _: False)


def loop_parts(equation: Any, values: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """A `while`'s operands as the condition's constants, the body's constants and the carry."""
    first, second = equation.params["cond_nconsts"], equation.params["cond_nconsts"] + equation.params["body_nconsts"]
    return list(values[:first]), list(values[first:second]), list(values[second:])


def loop_dependents(equation: Any, flags: Sequence[bool]) -> list[bool]:
    for_condition, for_body, carry = loop_parts(equation, flags)
    while True:
        grown = [
            a or b for a, b in zip(carry, dependents(equation.params["body_jaxpr"], for_body + carry), strict=True)
        ]
        if grown == carry:
            break
        carry = grown
    return [True] * len(carry) if dependents(equation.params["cond_jaxpr"], for_condition + carry)[0] else carry


def degree_of(function: Callable[..., dict[str, Any]], arguments: dict[str, Any]) -> Callable[..., Degree]:
    """`degree(result, **given)`: that of a named result, given those of some arguments. The others are constants.

    It is read from the program, not probed with numbers, so it errs only towards ANY.
    """
    program, results = jax.make_jaxpr(lambda inputs: function(**inputs), return_shape=True)(arguments)
    inputs, outputs = (
        [name for name in sorted(tree) for _ in jax.tree.leaves(tree[name])] for tree in (arguments, results)
    )

    @cache
    def degrees(**given: Degree) -> list[Degree]:
        return evaluate(program, [given.get(name, CONSTANT) for name in inputs], _degree_rule, _constant_degree)

    def degree(result: str, **given: Degree) -> Degree:
        return _union([found for name, found in zip(outputs, degrees(**given), strict=True) if name == result])

    return degree


def _constant_degree(value: Any) -> Degree:
    return CONSTANT if np.any(value) else ZERO


def _union(degrees: Sequence[Degree]) -> Degree:
    return min((low for low, _ in degrees), default=math.inf), max((high for _, high in degrees), default=-math.inf)


def _degree_rule(equation: Any, degrees: list[Degree]) -> list[Degree]:
    name = equation.primitive.name
    result = CONSTANT if _union(degrees)[1] <= 0 else ANY
    if name in ("mul", "dot_general"):
        result = ZERO if ZERO in degrees else (degrees[0][0] + degrees[1][0], degrees[0][1] + degrees[1][1])
    elif name in _LINEAR_IN_ALL:
        result = _union(degrees)
    elif name in _LINEAR_IN_SOME:
        others = list(degrees)
        del others[_LINEAR_IN_SOME[name]]
        # A cast to an integer or to fewer bits rounds, and so is not linear.
        if _union(others)[1] <= 0 and equation.outvars[0].aval.dtype == np.float64:
            result = _union(degrees[_LINEAR_IN_SOME[name]])
    return [result] * len(equation.outvars)
