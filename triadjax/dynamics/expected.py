"""Processes that follow the expected update."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from triadjax.algorithms.base import Tree, Weights, add, static
from triadjax.dynamics.expectation import Expectation, Inputs
from triadjax.dynamics.lanes import LONGEST_INLINE_PRODUCT
from triadjax.dynamics.rollout import LinearErrors, repeat
from triadjax.dynamics.structure import Structure
from triadjax.dynamics.systems import compose, huge


class Leap(NamedTuple):
    change: Any  # [matrix | offset] over `stride` steps
    cancellation: Any  # how far the worst squaring fell short of the square of the norm; rounding grows by this


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Affine(LinearErrors):
    """An affine update, advanced `stride` steps at a time by a matrix power, so that the cost is logarithmic in steps.

    Its inputs are `system`, `scale`, `start`, and the `period` and `stride` (a multiple of it) that a tile shares.
    """

    structure: Structure = static()
    leaps: bool = static()

    def start(self, inputs: Inputs) -> tuple[jax.Array, Leap | None]:
        if not self.leaps:
            return inputs["start"][:-1], None
        leap = Leap(inputs["scale"] * inputs["system"]["step"], jnp.zeros_like(inputs["scale"]))
        if self.structure.cyclic:
            head = _power(leap, jnp.maximum(inputs["period"] - 1, 1))
            change = compose(
                inputs["scale"] * inputs["system"]["last"], jnp.where(inputs["period"] > 1, head.change, 0)
            )
            leap = Leap(change, head.cancellation)
        return inputs["start"][:-1], _power(leap, inputs["stride"] // inputs["period"])

    def advance(self, inputs: Inputs, state: Any, start: Any, stop: Any) -> Any:
        (y, leap), system = state, inputs["system"]

        def single_steps(y: jax.Array, start: Any, stop: Any) -> jax.Array:
            def step(number: Any, y: jax.Array) -> jax.Array:
                change = system["step"]
                if self.structure.cyclic:
                    change = jnp.where((start + number + 1) % inputs["period"] == 0, system["last"], change)
                return y + inputs["scale"] * _times(change, y)

            return repeat(stop - start, step, y)

        if self.leaps:
            if self.structure.cyclic:
                aligned = jnp.minimum(start + -start % inputs["period"], stop)
                y, start = single_steps(y, start, aligned), aligned
            count = lax.div(stop - start, inputs["stride"])
            y = y + jnp.where(count > 0, _times(leap.change, y), 0)  # usually the only leap, and a loop would copy y
            y, start = repeat(count - 1, lambda _, y: y + _times(leap.change, y), y), start + count * inputs["stride"]
        return single_steps(y, start, stop), leap

    def weights(self, state: Any) -> jax.Array:
        return state[0][: self.structure.dim]

    def notes(self, state: Any) -> dict[str, jax.Array]:
        return {"cancellation": state[1].cancellation} if self.leaps else {}


def _times(change: jax.Array, y: jax.Array) -> jax.Array:
    if len(y) > LONGEST_INLINE_PRODUCT:  # a library call would copy the slice
        return change @ jnp.append(y, jnp.ones(1, y.dtype))
    return change[..., :-1] @ y + change[..., -1]


def _power(base: Leap, exponent: Any) -> Leap:
    def square_norm(change: jax.Array) -> jax.Array:
        return 1 + jnp.sum(change[:, :-1] ** 2)

    def next_bit(carry: Any) -> Any:
        bit, (change, cancellation) = carry
        square = compose(change, change)
        shortfall = jnp.where(
            square_norm(change) < huge(change.dtype) ** 0.5, square_norm(change) / jnp.sqrt(square_norm(square)), 0
        )
        square = repeat(jnp.minimum(exponent & bit, 1), lambda _, change: compose(base.change, change), square)
        return bit >> 1, Leap(square, jnp.maximum(cancellation, shortfall))

    highest = lax.while_loop(lambda bit: 2 * bit <= exponent, lambda bit: 2 * bit, jnp.ones((), int))
    return lax.while_loop(lambda carry: carry[0] > 0, next_bit, (highest >> 1, base))[1]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Averaged(LinearErrors):
    """Any algorithm, one step at a time: `apply` acts on the mean of `update`.

    Its input `mean` is what that is taken from: the update's [matrix | offset] if it is affine, else the mean traces.
    """

    expectation: Expectation

    def start(self, inputs: Inputs) -> Weights:
        return self.expectation.structure.at(inputs).init_weights(inputs["init"])

    def advance(self, inputs: Inputs, state: Weights, start: Any, stop: Any) -> Weights:
        structure = self.expectation.structure

        def step(number: Any, weights: Weights) -> Weights:
            return add(weights, structure.at(inputs).apply(weights, self._increments(inputs, weights), start + number))

        return repeat(stop - start, step, state)

    def weights(self, state: Weights) -> jax.Array:
        return state["w"]

    def _increments(self, inputs: Inputs, weights: Weights) -> Tree:
        expectation = self.expectation
        if expectation.structure.affine_update:
            y = expectation.structure.flatten(weights)
            return jax.tree.map(lambda change: _times(change, y), inputs["mean"])
        inputs, weights = jax.tree.map(lambda a: a[None], inputs), jax.tree.map(lambda a: a[None, None, None], weights)
        mean = expectation.mean(expectation.increments(inputs, weights, inputs["mean"]))
        return jax.tree.map(lambda leaf: leaf[0, 0, 0], mean)
