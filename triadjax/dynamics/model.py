"""A problem as a list of its possible steps."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triadjax.algorithms.base import Transition
from triadjax.problems import Problem
from triadjax.problems.empirical import Empirical

MAX_PAIRS = 2**22


class Edges(NamedTuple):
    """Steps (s, a, s'), sorted by state. Each field has one entry per step."""

    state: Any
    action: Any
    next_state: Any
    probability: Any  # given the state, under the behaviour
    reward: Any
    rho: Any
    target_probability: Any
    behavior_probability: Any
    bootstrap: Any  # 0 where the episode terminates, else 1
    last: Any  # 1 where the episode ends, by termination or a time limit
    second_state: Any = None  # where an independent step from the same state leads...
    second_weight: Any = None  # ...and its rho × bootstrap

    def at(self, index: Any) -> "Edges":
        return jax.tree.map(lambda column: pick(column, index), self)

    def transition(self, features: jax.Array, gamma: Any) -> Transition:
        """What an algorithm sees of one step."""
        return self.with_features(partial(pick, features)).seen(gamma)

    def with_features(self, look_up: Callable[[Any], Any]) -> "Edges":
        """With each state replaced by its features."""
        states = {name: getattr(self, name) for name in ("state", "next_state", "second_state")}
        return self._replace(**jax.tree.map(look_up, states))

    def seen(self, gamma: Any) -> Transition:
        """`transition`, once the states are features."""
        second = None if self.second_state is None else self.second_weight * gamma * self.second_state
        return Transition(
            features=self.state,
            reward=self.reward,
            discount=gamma * self.bootstrap,
            next_features=self.next_state,
            rho=self.rho,
            last=self.last > 0,
            target_probability=self.target_probability,
            behavior_probability=self.behavior_probability,
            second_sample=second,
        )

    def padded(self) -> "Edges":
        """With impossible steps added up to a power of two, so that similar problems share compiled code."""
        count = len(self.state)
        extra = max(64, 1 << (count - 1).bit_length()) - count
        edges = jax.tree.map(lambda column: np.concatenate([column, column[-1:].repeat(extra)]), self)
        return edges._replace(probability=np.concatenate([self.probability, np.zeros(extra)]))


def pick(table: Any, index: Any) -> jax.Array:
    """`table[index]`, without the arithmetic for negative indices."""
    unsigned = jnp.asarray(index).astype(jnp.uint32)
    return lax.dynamic_index_in_dim(jnp.asarray(table), unsigned, keepdims=False, allow_negative_indices=False)


def edges_at(problem: Problem, state: np.ndarray, action: np.ndarray, next_state: np.ndarray) -> Edges:
    behavior, target, ends = (
        problem.behavior[state, action],
        problem.target[state, action],
        problem.terminal[next_state],
    )
    return Edges(
        state=state.astype(np.int32),
        action=action.astype(np.int32),
        next_state=next_state.astype(np.int32),
        probability=behavior * problem.transitions[state, action, next_state],
        reward=problem.rewards[state, action, next_state],
        rho=target / behavior,
        target_probability=target,
        behavior_probability=behavior,
        bootstrap=1.0 - ends,
        last=1.0 * ends,
    )


def logged_edges(problem: Empirical) -> Edges:
    """Every row of a log, in order. A probability that it does not give is NaN."""
    log, state = problem.log, problem.state.astype(np.int32)
    target, behavior = log.probabilities or np.full((2, len(log)), np.nan)
    return Edges(
        state=state,
        action=np.zeros_like(state),
        next_state=problem.next_state.astype(np.int32),
        probability=1 / np.bincount(state)[state],
        reward=log.reward,
        rho=log.rho,
        target_probability=target,
        behavior_probability=behavior,
        bootstrap=1.0 - log.terminated,
        last=1.0 * (log.terminated | log.truncated),
    )


def _pooled(edges: Edges) -> Edges:
    """Sorted by state, with equal steps made one."""
    import pandas as pd

    steps = pd.DataFrame({name: column for name, column in edges._asdict().items() if column is not None})
    keys = [name for name in steps if name != "probability"]
    pooled = steps.groupby(keys, dropna=False, as_index=False)["probability"].sum()
    return Edges(**{name: pooled[name].to_numpy(steps[name].dtype) for name in steps})


@lru_cache(maxsize=8)
def edges_of(problem: Problem, paired: bool = False) -> Edges:
    """The steps that the behaviour can take; if `paired`, each with every second step from the same state."""
    if isinstance(problem, Empirical):
        return _pooled(logged_edges(problem)).padded()
    possible = (problem.behavior[..., None] * problem.transitions > 0) & ~problem.terminal[:, None, None]
    edges = edges_at(problem, *np.nonzero(possible))
    if not paired:
        return edges.padded()
    degrees = np.bincount(edges.state)
    if (pairs := int((degrees**2).sum())) > MAX_PAIRS:
        raise ValueError(f"double sampling on {problem.name} has {pairs:,} pairs of steps; the limit is {MAX_PAIRS:,}")
    first = np.repeat(np.arange(len(edges.state)), degrees[edges.state])
    starts = np.cumsum(degrees) - degrees
    second = np.concatenate([start + np.tile(np.arange(n), n) for start, n in zip(starts, degrees, strict=True)])
    return (
        jax.tree.map(lambda column: column[first], edges)
        ._replace(
            probability=edges.probability[first] * edges.probability[second],
            second_state=edges.next_state[second],
            second_weight=(edges.rho * edges.bootstrap)[second],
        )
        .padded()
    )
