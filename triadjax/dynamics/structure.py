"""What the engine can prove about an algorithm from its program, and so which short cuts are sound."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp

from triadjax.algorithms.base import Algorithm, Transition, Tree, Weights
from triadjax.algorithms.parametric import Parametric
from triadjax.dynamics.programs import LINEAR, ZERO, degree_of


@dataclass(frozen=True)
class Structure:
    """An algorithm with the facts that hold for all values of its `free` hyperparameters. Static under jit."""

    template: Algorithm
    free: tuple[str, ...]
    dim: int  # the length of w
    size: int  # the number of entries in all the weights
    traced: bool = False  # some trace can become non-zero
    averageable: bool = False  # traces are affine, and free of the weights, so that the expected update exists
    affine_update: bool = False  # `update` is affine in the weights
    affine: bool = False  # so is the whole step
    plain: bool = False  # `apply` is the default
    cyclic: bool = False  # the last step of each `cycle` differs from the others
    steady: bool = False  # but for that, the step does not depend on time
    proportional: bool = False  # the step is alpha times something
    affine_in_gamma: bool = False
    only_in_apply: tuple[str, ...] = ()  # the free hyperparameters that `update` does not read

    @property
    def parametric(self) -> bool:
        """Whether the rule controls or uses a network. It then learns from `Steps`, and no fact above is claimed."""
        return isinstance(self.template.core, Parametric)

    def at(self, values: dict[str, Any]) -> Algorithm:
        """The algorithm with its free hyperparameters taken from `values`."""
        return self.template.replace(**{name: values[name] for name in self.free})

    def cycle(self, values: dict[str, Any]) -> Any:
        return self.at(values).cycle() if self.cyclic else 1

    def flatten(self, weights: Weights) -> jax.Array:
        """All the weights in one vector, w first."""
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(_ordered(weights))])

    def start(self, w: jax.Array) -> jax.Array:
        """All the weights at time 0, in one vector."""
        return self.flatten(self.template.init_weights(w))

    def unflatten(self, vector: Any) -> Weights:
        w, others = _cut(vector, _ordered(self.blank_weights()))
        return {"w": w} | others

    def unflatten_traces(self, vector: Any) -> Tree:
        return _cut(vector, self.blank_traces())

    @property
    def trace_sizes(self) -> list[int]:
        return [leaf.size for leaf in jax.tree.leaves(self.blank_traces())]

    def blank_traces(self) -> Tree:
        return _blanks(self.template, self.dim)[1]

    def blank_weights(self) -> Weights:
        return _blanks(self.template, self.dim)[0]


def _ordered(weights: Weights) -> Tree:
    return weights["w"], {key: value for key, value in weights.items() if key != "w"}


def _cut(vector: Any, like: Tree) -> Tree:
    """The last axis of `vector` as a tree of these shapes."""
    blocks, tree = jax.tree.flatten(like)
    pieces = [
        vector[..., end - block.size : end].reshape((*vector.shape[:-1], *block.shape))
        for block, end in zip(blocks, accumulate(block.size for block in blocks), strict=True)
    ]
    types = [vector.dtype if block.dtype == float else block.dtype for block in blocks]
    return jax.tree.unflatten(tree, [piece.astype(dtype) for piece, dtype in zip(pieces, types, strict=True)])


@lru_cache(maxsize=256)
def _blanks(template: Algorithm, dim: int) -> tuple[Weights, Tree]:
    w = jax.ShapeDtypeStruct((dim,), float)
    traces = None if isinstance(template.core, Parametric) else jax.eval_shape(template.init_traces, w)
    return jax.eval_shape(template.init_weights, w), traces


def inspect(algorithm: Algorithm, free: tuple[str, ...], dim: int, feature_dim: int) -> Structure:
    """The structure of `algorithm`. Hyperparameters that are not `free` are compiled in, so lam = 0 costs no trace."""
    return _inspect(algorithm.replace(**dict.fromkeys(free, 1.0)), free, dim, feature_dim)


@lru_cache(maxsize=256)
def _inspect(template: Algorithm, free: tuple[str, ...], dim: int, feature_dim: int) -> Structure:
    (weights, traces), x = _blanks(template, dim), jax.ShapeDtypeStruct((feature_dim,), float)
    size = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(weights))
    if isinstance(template.core, Parametric):
        return Structure(template, free, dim, size)
    arguments = {
        "weights": weights,
        "traces": traces,
        "t": Transition(x, 0.0, None, x, 1.0, False, 1.0, 1.0, x),  # type: ignore[arg-type]
        "gamma": 1.0,
        "time": 0,
        **{f"_{name}": 1.0 for name in free},
    }

    def stages(weights: Weights, traces: Tree, t: Transition, gamma: Any, time: Any, **values: Any) -> dict:
        algorithm = template.replace(**{name: values[f"_{name}"] for name in free})
        increments, traces = algorithm.learn(
            weights, traces, t._replace(discount=gamma, second_sample=gamma * t.second_sample)
        )
        change = algorithm.apply(weights, increments, time)
        _check_change(template, weights, change)
        return {"update": increments, "traces": traces, "change": change}

    power = degree_of(stages, arguments)
    traced = any(leaf.size for leaf in jax.tree.leaves(traces)) and power("traces", traces=ZERO) != ZERO
    averageable = power("traces", weights=LINEAR)[1] <= 0 and all(
        power(stage, traces=LINEAR)[1] <= 1 for stage in ("traces", "update")
    )
    real = all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(weights))
    cyclic = template.cycle() is not None
    return Structure(
        template=template,
        free=free,
        dim=dim,
        size=size,
        traced=traced,
        averageable=averageable or not traced,
        affine_update=power("update", weights=LINEAR)[1] <= 1,
        affine=real and power("change", weights=LINEAR)[1] <= 1 and (averageable or not traced),
        plain=type(template).apply is Algorithm.apply,
        cyclic=cyclic,
        steady=cyclic or power("change", time=LINEAR)[1] <= 0,
        proportional=power("change", _alpha=LINEAR) == LINEAR and power("traces", _alpha=LINEAR)[1] <= 0,
        affine_in_gamma=not traced and power("change", gamma=LINEAR)[1] <= 1,
        only_in_apply=tuple(
            name for name in free if all(power(stage, **{f"_{name}": LINEAR})[1] <= 0 for stage in ("update", "traces"))
        ),
    )


def _check_change(algorithm: Algorithm, weights: Weights, change: Any) -> None:
    wanted, got = (jax.tree.map(jnp.shape, tree) for tree in (weights, change))
    if wanted != got:
        raise ValueError(
            f"{algorithm.label}.update must return increments shaped like its weights, {wanted}; got {got}"
        )
