"""A problem as dense tables, for rules that control or use a network: their expected steps, and their errors."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triadjax.algorithms.base import Weights, static
from triadjax.algorithms.control import Control, best, greedy
from triadjax.algorithms.parametric import Steps
from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.measures import square_norm
from triadjax.dynamics.model import pick
from triadjax.dynamics.planning import optimal_q
from triadjax.dynamics.rollout import Inputs, repeat
from triadjax.dynamics.spans import column_space
from triadjax.problems import Problem

_LARGEST_INLINE_SOLVE = 20  # states; beyond it a library call for each run beats eliminating in all the runs at once


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class World:
    """Traceable. A rule that only evaluates sees one action, which is to follow the target."""

    arrivals: Any  # (S, A, S)
    rewards: Any  # (S, A)
    available: Any
    behavior: Any
    target: Any
    state_weights: Any
    start: Any
    weights_given: bool = static()  # the state weights stay as they are, whatever the behaviour does

    @staticmethod
    def of(problem: Problem, rule: Any) -> "World":
        tables: tuple = problem.continuations, problem.mean_rewards, problem.choices, problem.behavior, problem.target
        if not rule.controls:
            only = np.ones((problem.states, 1))
            tables = problem.target_chain[:, None], problem.target_rewards[:, None], only > 0, only, only
        return World(*tables, problem.state_weights, problem.start, "state_weights" in problem.keywords())  # type: ignore[call-arg]

    def table(self, rule: Any, weights: Weights, features: Any, gamma: Any, forced: Any = None) -> Steps:
        """Every pair of a state and an action, as yet without a weight."""
        behavior, target = self.behavior, self.target
        if _acts(rule):
            behavior = target = rule.policy(weights, features, self.available, self.behavior, forced)
        return Steps(
            features=features,
            next_features=features,
            weight=None,
            reward=self.rewards.ravel(),
            gamma=gamma,
            arrivals=self.arrivals.reshape(self.rewards.size, -1),
            available=self.available,
            behavior=behavior,
            target=target,
            greedy=forced,
        )

    def steps(self, rule: Any, weights: Weights, features: Any, gamma: Any, forced: Any = None) -> Steps:
        """`table`, weighted by how often the behaviour at these weights takes each pair."""
        t = self.table(rule, weights, features, gamma, forced)
        states = self.visits(t.behavior) if _acts(rule) and not self.weights_given else self.state_weights
        return t._replace(weight=(states[:, None] * t.behavior).ravel())

    def visits(self, policy: jax.Array) -> jax.Array:
        """The long-run share of steps in each state. A restart every few billion steps settles reducible chains."""
        count, stay = len(policy), 1 - float(jnp.finfo(policy.dtype).eps) ** 0.6
        identity = jnp.eye(count, dtype=policy.dtype)
        flow = identity - stay * (policy[..., None] * self.arrivals).sum(1)

        def eliminate(k: Any, system: jax.Array) -> jax.Array:  # the diagonal dominates, so no pivoting is needed
            column = pick(system, k)
            return system - (lax.dynamic_index_in_dim(system, k, 1) / pick(column, k)) * (column - pick(identity, k))

        if count > _LARGEST_INLINE_SOLVE:
            visits = jnp.linalg.solve(flow.T, self.start)
        else:
            visits = repeat(count, eliminate, jnp.concatenate([flow, self.start[None]]))[-1]
        return visits / visits.sum()

    def errors(self, inputs: Inputs, values: jax.Array, w: jax.Array, names: tuple[str, ...]) -> dict[str, jax.Array]:
        """The squared measures of action values, or of state values (S, 1), against the optimal ones."""
        by_action = values.shape == self.rewards.shape
        root = jnp.sqrt(self.state_weights[:, None] * (self.behavior if by_action else 1))
        truth, backup = inputs["truth"], self.rewards + inputs["gamma"] * (self.arrivals @ best(values, self.available))
        if not by_action:
            truth, backup = (best(table, self.available)[:, None] for table in (truth, backup))
        bellman = (root * (backup - values)).ravel()
        gaps = {
            "rmsve": root * (values - truth),
            "rmsbe": bellman,
            "rmspbe": bellman @ inputs["basis"] if "basis" in inputs else bellman,
            "weight_norm": w,
        }
        return {name: square_norm(gaps[name]) for name in names}

    def optimal_share(self, truth: jax.Array, preferences: jax.Array) -> jax.Array:
        """How often the greedy action is an optimal one, under the state weights."""
        slack = float(jnp.finfo(truth.dtype).eps) ** 0.6 * jnp.abs(truth).max()
        optimal = truth >= best(truth, self.available)[:, None] - slack
        return self.state_weights @ jnp.where(optimal, greedy(preferences, self.available), 0).sum(1)


def _acts(rule: Any) -> bool:
    return isinstance(rule, Control) and rule.acts


def projects(rule: Any) -> bool:
    """Whether its values lie in a fixed subspace, so that a projected Bellman error exists."""
    return rule.network is None and rule.memory != "rollout"


def design(rule: Any, features: np.ndarray, actions: int) -> np.ndarray:
    """(..., S, A, weights) the linear map from w to the values, for a stack of feature tables."""
    if features.ndim == 4:
        return features
    blocks = np.eye(actions if rule.controls else 1)[:, :, None] * features[:, :, None, None]
    return blocks.reshape(*blocks.shape[:3], -1)


def scoring_axes(problem: Problem, rule: Any, features: Axis, gamma: Axis) -> dict[str, Axis]:
    """The inputs that `World.errors` needs, worked out once for each discount and feature table."""
    discounts, discount = combinations([gamma.index], len(gamma.index))
    gammas = gamma.take(discounts).expand()
    if rule.controls:
        truth = np.where(problem.choices, [optimal_q(problem, value) for value in gammas], 0)
    else:
        truth = problem.true_values(gammas)[..., None]
    axes = {"truth": Axis(truth, discount)}
    if projects(rule):
        used, table = combinations([features.index], len(features.index))
        world = World.of(problem, rule)
        root = np.sqrt(world.state_weights[:, None] * world.behavior)[..., None]
        weighted = root * design(rule, features.take(used).expand(), root.shape[1])
        axes["basis"] = Axis(column_space(weighted.reshape(len(used), root.size, -1)), table)
    return axes
