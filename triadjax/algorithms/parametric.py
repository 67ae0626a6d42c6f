"""Rules written for any function approximator, which learn from a weighted set of steps.

One sampled step, a minibatch and the whole model are all such sets, so one `update` serves each of them. Steps refer
to rows of a table of states, and a network is evaluated once for each row, however many steps visit it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from triadjax.algorithms.base import Algorithm, Scalar, Tree, Weights, static
from triadjax.algorithms.networks import MLP, Network, Spiral
from triadjax.problems import Problem


class Steps(NamedTuple):
    """E weighted steps, from n states to m next states. For state values there is one action."""

    features: jax.Array  # (n, d) or (n, A, d)
    next_features: jax.Array  # (m, ...)
    weight: Any  # (E,)
    reward: Any  # (E,)
    gamma: Scalar
    pairs: Any = None  # the value that each step updates: (E,) its number or (E, n·A) one-hot. None is each in turn
    arrivals: Any = None  # (E, m) the chance of going on to each next state, or (E,) if each step has its own
    available: Any = None  # (m, A) the actions on offer there
    behavior: Any = None  # (m, A) what is done there: the action drawn, or else its probabilities
    target: Any = None  # (m, A) the problem's target policy, or the behaviour's if that follows the weights
    coin: Scalar = 0.5  # a fair toss, 0 or 1, or its mean
    lot: Any = None  # a number in [0, 1) that breaks ties; without it they share equally
    lagged: Any = None  # the weights to bootstrap from, if not w
    greedy: Any = None  # (m, A) stands in for the greedy policy of w, which gives one piece of a piecewise update

    def taken(self, values: jax.Array) -> jax.Array:
        """(E,) each step's entry of the (n, A) values."""
        if self.pairs is None:
            return values.ravel()
        if self.pairs.ndim == 2:
            return self.pairs @ values.ravel()
        return values.ravel().at[self.pairs].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def ahead(self, values: jax.Array) -> jax.Array:
        """(E,) the discounted value that follows each step, given one for each next state."""
        return self.gamma * (self.arrivals * values if self.arrivals.ndim == 1 else self.arrivals @ values)


class Parametric(Algorithm):
    """Semi-gradient learning, Δw = α(R + γY − v)∇v, where a subclass says what Y is. No `network` means linear."""

    controls: ClassVar[bool] = False  # it seeks the optimal values, not the target's
    memory: ClassVar[str] = "latest"  # what a sampled run learns from: see dynamics.memories
    alpha: Scalar = 0.01
    network: Any = static(None)

    def __post_init__(self) -> None:
        if self.network is not None and not isinstance(self.network, MLP | Network | Spiral):
            raise ValueError(f"network must be an MLP(...) or a Network(apply, init), got {self.network!r:.80}")

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        """(m,) Y at each next state."""
        raise NotImplementedError(f"{type(self).__name__} must define bootstrap(self, weights, t)")

    def update(self, weights: Weights, traces: Tree, t: Any) -> tuple[Tree, Tree]:
        errors, gradient = self.td_errors(weights["w"], self.bootstrap(weights, t), t)
        return {"w": gradient(self.alpha * errors)}, None

    def td_errors(self, w: jax.Array, y: jax.Array, t: Steps) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
        """Each step's δ, and the function from any such numbers e to the weighted sum of e∇v."""
        values, pull = jax.vjp(lambda w: t.taken(self.values(w, t.features)), w)
        return t.reward + t.ahead(y) - values, lambda each: pull((t.weight * each).astype(values.dtype))[0]

    def next_values(self, weights: Weights, t: Steps) -> jax.Array:
        """(m, A) the values to bootstrap from."""
        return self.values(weights["w"] if t.lagged is None else t.lagged, t.next_features)

    def values(self, w: Any, features: Any) -> jax.Array:
        """(n, A) the values of n states, or (n, 1) for state values."""
        if self.network is not None:
            return self.network(w, features.reshape(-1, features.shape[-1])).reshape(len(features), -1)
        return features @ w if features.ndim == 3 else features @ w.reshape(-1, features.shape[-1]).T

    def value(self, w: jax.Array, features: jax.Array) -> jax.Array:
        values = self.values(w, features[None])[0]
        return values if self.controls else values[0]

    def outputs(self, problem: Problem) -> int:
        """How many numbers it gives for a vector of state features."""
        return problem.available.shape[1] if self.controls else 1

    def initial(self, problem: Problem, features: np.ndarray, seed: int = 0) -> np.ndarray:
        linear = super().initial(problem, features)
        outputs = self.outputs(problem) if features.ndim == 2 else 1
        if self.network is not None:
            return self.network.initial(seed, features.reshape(-1, features.shape[-1])[0], outputs)
        return np.tile(linear, outputs)

    def blank_increments(self, w: jax.Array) -> Tree:
        return jax.tree.map(jnp.zeros_like, self.init_weights(w))

    def with_lag(self, t: Any, w: jax.Array, lagged: jax.Array) -> Any:
        return t._replace(lagged=lagged)

    def switches(self) -> dict[str, Any]:
        return super().switches() | self._shape()

    def replace(self, **changes: Any) -> Self:
        if shape := {name: changes.pop(name) for name in self._shape() if name in changes}:
            changes["network"] = dataclasses.replace(changes.get("network", self.network), **shape)
        return super().replace(**changes)

    def _shape(self) -> dict[str, int]:
        """The sizes of the built-in network, which can be swept like the rule's own switches."""
        return {name: getattr(self.network, name) for name in ("hidden", "layers") if isinstance(self.network, MLP)}


class NeuralTD(Parametric):
    """TD(0) for the target's state values: Δw = αρ(R + γv(S') − v(S))∇v(S)."""

    name: ClassVar[str] = "neural_td"
    network: Any = static(MLP())

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        return self.next_values(weights, t)[:, 0]


class SpiralTD(NeuralTD):
    """TD(0) with the one-weight `Spiral` as its network."""

    name: ClassVar[str] = "spiral_td"
    network: Any = static(Spiral())


class NeuralMonteCarlo(Parametric):
    """Every-visit Monte Carlo with importance sampling: Δw = α Σ_t (ρ_t…ρ_{T−1})(return_t − v)∇v for each episode."""

    name: ClassVar[str] = "neural_monte_carlo"
    memory: ClassVar[str] = "episode"
    network: Any = static(MLP())

    def for_problem(self, problem: Problem) -> Self:
        if not problem.terminal.any():
            raise ValueError(f"{self.name} needs episodes, but {problem.name} has no terminal state; use neural_td")
        return self

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        """Only an episode that a time limit cuts short has anywhere to go on to."""
        return self.next_values(weights, t)[:, 0]
