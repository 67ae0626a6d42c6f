"""A pseudo-inverse that keeps a column however small it is beside the others."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def pseudo_inverse(matrix: jax.Array, sizes: Any = 0) -> jax.Array:
    """The map from b to the shortest x that minimises ‖matrix @ x − b‖.

    A column is redundant if the others explain it to within its own rounding error. Where its entries may have
    cancelled, `sizes` gives the size of the terms that made them.
    """
    scale = lax.stop_gradient(jnp.maximum(jnp.abs(matrix).max(0), sizes))
    scale = jnp.where(scale > 0, scale, 1)
    balanced = matrix / scale
    equations, moves = _bases(lax.stop_gradient(balanced), scale)
    square = equations @ balanced @ moves.T + jnp.diag(~moves.any(1)).astype(matrix.dtype)
    return moves.T @ jnp.linalg.solve(square, equations) / scale[:, None]


def _bases(balanced: jax.Array, scale: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Rows that span the columns of `balanced`, and rows that span scale · x for every shortest x. Spare rows are 0.

    This is Gram-Schmidt, largest column first. An SVD would leave rounding errors in the null space, which the scales
    would then magnify.
    """
    tolerance = 1e3 * len(scale) ** 0.5 * float(jnp.finfo(scale.dtype).eps)

    def eliminate(carry: tuple[jax.Array, jax.Array], _: None) -> Any:
        rest, noise = carry
        length = jnp.linalg.norm(rest, axis=0)
        # A nearly redundant column waits, or what is left of it would stand in for a small one.
        usable = length > jnp.maximum(noise, tolerance**0.5 * jnp.where(length > noise, length, 0).max())
        pivot = jnp.argmax(usable * length * scale)
        per_length = jnp.where(usable[pivot], 1 / length[pivot], 0)
        equation = rest[:, pivot] * per_length
        overlap = equation @ rest
        share = overlap * per_length
        move = jnp.where(usable, share * (scale / scale[pivot]) ** 2, 0)
        return (rest - jnp.outer(equation, overlap), jnp.hypot(noise, share * noise[pivot])), (equation, move)

    return lax.scan(eliminate, (balanced, jnp.full_like(scale, tolerance)), length=min(balanced.shape))[1]
