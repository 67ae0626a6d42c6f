"""Derivatives of a network's mean semi-gradient update, Σ wδ∇q, at one parameter vector. Traceable."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree

from triadjax.algorithms.base import Tree, static

Product = Callable[[jax.Array], jax.Array]

_LARGEST_BATCH_MATRIX = 512
_ENTRIES_AT_ONCE = 2**22


class Steps(NamedTuple):
    """A checked batch. State values are action values with a single action."""

    state: Any
    action: Any
    reward: Any
    discount: Any
    next_state: Any
    weight: Any  # the share of the update, times the ratio
    next_available: Any
    next_policy: Any  # None for a max


class Projection(NamedTuple):
    """A Jacobian on a subspace."""

    basis: Any  # orthonormal rows
    matrix: Any
    leak: Any  # how far the product with the last row leaves the subspace


class Measurements(NamedTuple):
    max_value: Any
    kernel: Any  # [i, j] is ∇q_i · ∇q_j
    next_kernel: Any  # ∇target_i · ∇q_j, for the "batch" method
    projections: dict[bool, Projection]  # for the other methods, with and without curvature


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Linearization:
    """Every `shift` moves the parameters and the target parameters alike."""

    params: Tree
    target_params: Tree
    steps: Steps
    apply: Callable[[Tree, Any], Any] = static()
    double: bool = static()
    curvature: bool = static()
    iterations: int = static()

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))

    def method(self, curvature: bool) -> str:
        if self.size <= 2 * self.iterations:
            return "dense"
        return "batch" if not curvature and len(self.steps.reward) <= _LARGEST_BATCH_MATRIX else "arnoldi"

    @jax.jit
    def measure(self) -> Measurements:
        steps, zero = self.steps, self._zero()
        forward, onward = (jax.linearize(function, zero)[1] for function in (self._values, self._targets))

        def columns(pair: tuple[Any, Any]) -> tuple[jax.Array, Any]:
            gradient = jax.grad(lambda shift: self._outputs(self.params, shift, pair[0])[pair[1]])(zero)
            return forward(gradient), onward(gradient) if self.method(False) == "batch" else None

        together = max(1, _ENTRIES_AT_ONCE // (self.size + steps.state.size + 256 * len(steps.reward)))
        kernel, next_kernel = lax.map(columns, (steps.state, steps.action), batch_size=together)
        read = steps.next_available & (steps.discount[:, None] > 0)
        next_values = jnp.where(read, self._table(self.params, zero, steps.next_state), 0)
        return Measurements(
            max_value=jnp.maximum(jnp.abs(self._values(zero)).max(), jnp.abs(next_values).max()),
            kernel=kernel,
            next_kernel=None if next_kernel is None else next_kernel.T,
            projections={kind: self._project(kind) for kind in {False, self.curvature} if self.method(kind) != "batch"},
        )

    @jax.jit
    def shares(self, basis: jax.Array, coordinates: jax.Array) -> jax.Array:
        """Each transition's term of Σ vᵀJv, summed over the directions v = coordinates @ basis."""
        zero = self._zero()

        def along(direction: jax.Array) -> jax.Array:
            def terms(shift: jax.Array) -> jax.Array:
                slopes = jax.jvp(self._values, (shift if self.curvature else zero,), (direction,))[1]
                return self._weighted_errors(shift) * slopes

            return jax.jvp(terms, (zero,), (direction,))[1]

        return jax.vmap(along)(coordinates @ basis).sum(0)

    def _project(self, curvature: bool) -> Projection:
        zero = self._zero()

        def update(shift: jax.Array) -> jax.Array:
            values, backward = jax.vjp(self._values, shift if curvature else zero)
            return backward(self._weighted_errors(shift).astype(values.dtype))[0]

        product = jax.linearize(update, zero)[1]
        if self.method(curvature) == "arnoldi":
            return _arnoldi(product, jax.random.normal(jax.random.key(0), zero.shape, zero.dtype), self.iterations)
        basis = jnp.eye(self.size, dtype=zero.dtype)
        return Projection(basis, jax.vmap(product, out_axes=1)(basis), 0.0)

    def _zero(self) -> jax.Array:
        return jnp.zeros_like(ravel_pytree(self.params)[0])

    def _outputs(self, params: Tree, shift: jax.Array, state: Any) -> jax.Array:
        moved = jax.tree.map(jnp.add, params, ravel_pytree(params)[1](shift))
        return jnp.ravel(self.apply(moved, state))

    def _table(self, params: Tree, shift: jax.Array, states: Any) -> jax.Array:
        return jax.vmap(lambda state: self._outputs(params, shift, state))(states)

    def _values(self, shift: jax.Array) -> jax.Array:
        return _taken(self._table(self.params, shift, self.steps.state), self.steps.action)

    def _targets(self, shift: jax.Array) -> jax.Array:
        steps = self.steps
        table = self._table(self.target_params, shift, steps.next_state)
        if steps.next_policy is not None:
            return steps.reward + steps.discount * (steps.next_policy * table).sum(1)
        judge = self._table(self.params, shift, steps.next_state) if self.double else table
        return steps.reward + steps.discount * _taken(table, jnp.where(steps.next_available, judge, -jnp.inf).argmax(1))

    def _weighted_errors(self, shift: jax.Array) -> jax.Array:
        return self.steps.weight * (self._targets(shift) - self._values(shift))


def _taken(table: jax.Array, actions: jax.Array) -> jax.Array:
    return jnp.take_along_axis(table, actions[:, None], 1)[:, 0]


def _arnoldi(product: Product, start: jax.Array, iterations: int) -> Projection:
    def unit(vector: jax.Array, floor: Any) -> tuple[jax.Array, jax.Array]:
        norm = jnp.linalg.norm(vector)
        return jnp.where(norm > floor, vector / norm, 0), norm

    def extend(carry: tuple[jax.Array, jax.Array], index: jax.Array) -> Any:
        basis = carry[0].at[index].set(carry[1])
        image = product(carry[1])
        column = basis @ image
        rest = image - column @ basis
        # One pass of Gram-Schmidt leaves rounding error along the basis, which would come back as false eigenvalues.
        following, leak = unit(rest - (basis @ rest) @ basis, 8 * jnp.finfo(image.dtype).eps * jnp.linalg.norm(image))
        return (basis, following), (column, leak)

    first = jnp.zeros((iterations, len(start)), start.dtype), unit(product(start), 0)[0]
    (basis, _), (columns, leaks) = lax.scan(extend, first, jnp.arange(iterations))
    return Projection(basis, columns.T + jnp.diag(leaks[:-1], -1), leaks[-1])
