"""Function approximators, each a function of one flat weight vector and a stack of feature vectors."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from triadjax.problems import checks

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {"relu": lambda x: jnp.where(x > 0, x, 0), "tanh": jnp.tanh}


@dataclass(frozen=True)
class MLP:
    """A perceptron with `layers` hidden layers of `hidden` units. Each layer stores its matrix, then its biases."""

    hidden: int = 16
    layers: int = 1
    activation: str = "relu"

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", checks.whole("hidden", self.hidden, most=1024))
        object.__setattr__(self, "layers", checks.whole("layers", self.layers, most=8))
        if self.activation not in ACTIVATIONS:
            raise checks.unknown("activation", self.activation, ACTIVATIONS)

    def initial(self, seed: int, x: np.ndarray, outputs: int) -> np.ndarray:
        """Gaussian matrices of variance 1/inputs, and zero biases."""
        rng, shapes = np.random.default_rng([seed, 3]), itertools.pairwise([*self._widths(len(x)), outputs])
        return np.concatenate([np.append(rng.normal(size=n * m) / np.sqrt(n), np.zeros(m)) for n, m in shapes])

    def __call__(self, w: jax.Array, x: jax.Array) -> jax.Array:
        widths = self._widths(x.shape[-1])
        sizes = [size for n, m in itertools.pairwise(widths) for size in (n * m, m)]
        outputs = (len(w) - sum(sizes)) // (self.hidden + 1)
        # Left to itself, XLA fuses the sums over the rows into the gradient's concatenation, and then vectorises none.
        apart = lax.optimization_barrier if len(x) > 1 else lambda arrays: arrays
        parts = apart(jnp.split(w, np.cumsum([*sizes, self.hidden * outputs])))
        for layer, (matrix, bias) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            x = apart((ACTIVATIONS[self.activation](x) if layer else x) @ matrix.reshape(-1, len(bias)) + bias)
        return x

    def _widths(self, inputs: int) -> list[int]:
        return [inputs] + [self.hidden] * self.layers


class Network:
    """Any differentiable `apply(params, x)` of one feature vector.

    Args:
        apply: gives one number for state values or state-action features, and otherwise one for each action.
        init: the initial parameters, as any pytree; or `init(key, x)`, which draws them anew for each seed.
    """

    def __init__(self, apply: Callable[[Any, jax.Array], Any], init: Any) -> None:
        if not callable(apply):
            raise ValueError(f"apply must be a function apply(params, x), got {apply!r:.80}")
        self.apply, self.init = apply, init

    def initial(self, seed: int, x: np.ndarray, outputs: int) -> np.ndarray:
        params = self._params(seed, x)
        shape = jnp.shape(self.apply(params, jnp.asarray(x)))
        if (shape or (1,)) != (outputs,):
            raise ValueError(f"network returns shape {shape}, but this algorithm and problem need ({outputs},)")
        return np.asarray(ravel_pytree(params)[0], float)

    def __call__(self, w: jax.Array, x: jax.Array) -> jax.Array:
        params = self.unravel(w, x.shape[-1])
        return jax.vmap(lambda row: jnp.ravel(self.apply(params, row)))(x).astype(w.dtype)

    def unravel(self, w: Any, inputs: int) -> Any:
        """The parameters in a flat vector, such as a row of `result.weights`, for this many input features."""
        leaves, tree = jax.tree.flatten(_layout(self, inputs))
        parts = jnp.split(jnp.asarray(w), np.cumsum([leaf.size for leaf in leaves])[:-1])
        return jax.tree.unflatten(tree, [part.reshape(like.shape) for part, like in zip(parts, leaves, strict=True)])

    def _params(self, seed: int, x: Any) -> Any:
        return self.init(jax.random.key(seed), jnp.asarray(x)) if callable(self.init) else self.init


@lru_cache(maxsize=64)
def _layout(network: Network, inputs: int) -> Any:
    return jax.eval_shape(lambda: network._params(0, jnp.zeros(inputs)))


@dataclass(frozen=True)
class Spiral:
    """Three values that spiral outwards from `start` as the one weight θ grows (Tsitsiklis and Van Roy 1997).

    On `problems.spiral()`, TD drives θ up for ever if 0 < growth < 3γ/(8 − 2γ).
    """

    growth: float = 0.05
    start: tuple[float, float, float] = (10, -7, -3)

    def initial(self, seed: int, x: np.ndarray, outputs: int) -> np.ndarray:
        if (len(x), outputs) != (3, 1):
            raise ValueError(f"the spiral gives state values from 3 features, not {len(x)}; use problems.spiral()")
        return np.zeros(1)

    def __call__(self, w: jax.Array, x: jax.Array) -> jax.Array:
        start, angle = np.array(self.start, float), 0.75**0.5 * w
        across = (np.roll(start, 1) - np.roll(start, -1)) / 3**0.5
        values = jnp.cos(angle) * start.astype(w.dtype) + jnp.sin(angle) * across.astype(w.dtype)
        return x @ (jnp.exp(self.growth * w) * values)[:, None]
