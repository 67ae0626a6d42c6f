"""Methods that solve a least-squares problem on all the data so far.

They keep the averages Â = mean z(x − γx')ᵀ, b̂ = mean zR and Ĉ = mean xxᵀ; in expected mode these are exact. Where a
matrix is singular they make the smallest change, so weights that no feature touches keep their initial value.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp

from triadjax.algorithms.base import Algorithm, Scalar, Transition, Tree, Weights
from triadjax.algorithms.pseudo_inverse import pseudo_inverse


class LeastSquares(Algorithm):
    averages: ClassVar[bool] = True
    ridge: Scalar = 0.0

    def statistics(self, z: jax.Array, t: Transition) -> Tree:
        return {"a": jnp.outer(z, t.difference), "b": t.reward * z, "c": jnp.outer(t.features, t.features)}

    def solve(self, matrix: jax.Array, means: Tree, w: jax.Array) -> jax.Array:
        """(matrix + κI)⁺ (b̂ − (Â + κI)w)."""
        shrink = self.ridge * jnp.eye(len(w), dtype=w.dtype)
        squares = jax.lax.stop_gradient(jnp.diag(means["c"] + shrink))
        sizes, per_size = jnp.sqrt(squares), jnp.where(squares > 0, squares**-0.5, 0)
        # Each equation is on the scale of its feature, and must count as much as the others.
        inverse = pseudo_inverse(per_size[:, None] * (matrix + shrink), sizes) * per_size
        return inverse @ (means["b"] - (means["a"] + shrink) @ w)


class FittedValueIteration(LeastSquares):
    """Approximate dynamic programming: each step regresses on the one-step targets, w ← (Ĉ + κI)⁺(b̂ + (Ĉ − Â)w)."""

    name: ClassVar[str] = "fitted"

    def update(self, weights: Weights, traces: Tree, t: Transition) -> tuple[Tree, Tree]:
        means = self.statistics(t.rho * t.features, t)
        return means | {"c": t.rho * means["c"]}, None

    def apply(self, weights: Weights, increments: Tree, time: Scalar) -> Weights:
        return {"w": self.solve(increments["c"], increments, weights["w"])}


class LSTD(LeastSquares):
    """LSTD(λ): w solves (Â + κI)w = b̂."""

    name: ClassVar[str] = "lstd"
    lam: Scalar = 0.0

    def init_traces(self, w: jax.Array) -> Tree:
        return jnp.zeros_like(w)

    def update(self, weights: Weights, traces: Tree, t: Transition) -> tuple[Tree, Tree]:
        z = t.rho * (traces + t.features)
        return self.statistics(z, t), t.discount * self.lam * z

    def apply(self, weights: Weights, increments: Tree, time: Scalar) -> Weights:
        return {"w": self.solve(increments["a"], increments, weights["w"])}


class LSPE(LSTD):
    """LSPE(λ): Δw = α(Ĉ + κI)⁺(b̂ − (Â + κI)w)."""

    name: ClassVar[str] = "lspe"
    alpha: Scalar = 1.0

    def apply(self, weights: Weights, increments: Tree, time: Scalar) -> Weights:
        return {"w": self.alpha * self.solve(increments["c"], increments, weights["w"])}
