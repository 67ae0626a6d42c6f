"""What a sampled run keeps of its experience, and how it learns from that after each step."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from triadjax.algorithms.actor_critic import Trajectory
from triadjax.algorithms.base import Algorithm, Weights, add
from triadjax.algorithms.parametric import Steps
from triadjax.dynamics.model import pick
from triadjax.dynamics.rollout import Inputs, repeat
from triadjax.dynamics.streams import random_bits
from triadjax.dynamics.world import World

NEXT_ACTION, ACTION, NOISE, _COIN, _REPLAY, _LOT = range(3, 9)  # purposes of random numbers


def uniform(seed: Any, time: Any, purpose: int, dtype: Any) -> jax.Array:
    """A number in [0, 1), with few enough digits that it cannot round up to 1."""
    digits = min(31, jnp.finfo(dtype).nmant)
    return (random_bits(seed, time, purpose) >> (64 - digits)).astype(jnp.int32).astype(dtype) / 2.0**digits


class Step(NamedTuple):
    state: Any
    action: Any
    reward: Any
    next_state: Any
    bootstrap: Any  # 0 where the episode terminates
    last: Any
    rho: Any  # 1 for action values
    next_action: Any  # only for a rule that looks ahead


@dataclass(frozen=True)
class Latest:
    """Learns from each step once, as it comes."""

    world: World
    algorithm: Algorithm
    inputs: Inputs

    def blank(self) -> Any:
        return None

    def learn(self, weights: Weights, memory: Any, step: Step, time: Any) -> tuple[Weights, Any]:
        """The new weights and memory."""
        features, world, rule = self.inputs["features"], self.world, self.rule
        if features.ndim == 3:  # the other actions' features are not needed
            here, pairs = pick(features.reshape(-1, 1, 1, features.shape[-1]), self.pair(step)), None
        else:
            here, pairs = pick(features, step.state)[None], self.one_hot(step.action, self.actions)[None]
        there, available, behavior, target = (
            pick(table, step.next_state)[None] for table in (features, world.available, world.behavior, world.target)
        )
        if getattr(rule, "acts", False):
            behavior = target = rule.policy(weights, there, available, behavior)
        if step.next_action is not None:
            behavior = self.one_hot(step.next_action, self.actions)[None]
        toss, lot = (uniform(self.inputs["seed"], time, purpose, features.dtype) for purpose in (_COIN, _LOT))
        t = Steps(here, there, step.rho, step.reward, self.inputs["gamma"], pairs, step.bootstrap[None])
        t = t._replace(available=available, behavior=behavior, target=target, coin=jnp.floor(2 * toss), lot=lot)
        return self.advance(weights, t, time), None

    def advance(self, weights: Weights, t: Any, time: Any) -> Weights:
        new = add(weights, self.algorithm.apply(weights, self.algorithm.update(weights, None, t)[0], time))
        if self.rule.network is None:
            return new
        # A zero that waits for w lets XLA overwrite an optimizer's moments, which w reads, without copying them first.
        zero = 0 * jnp.isnan(new["w"][0]).astype(new["w"].dtype)
        return jax.tree.map(lambda leaf: leaf + zero.astype(leaf.dtype) if leaf.ndim else leaf, new) | {"w": new["w"]}

    def whole_table(self, weights: Weights) -> Steps:
        return self.world.table(self.rule, weights, self.inputs["features"], self.inputs["gamma"])

    @property
    def rule(self) -> Any:
        return self.algorithm.core

    @property
    def states(self) -> int:
        return len(self.world.rewards)

    @property
    def actions(self) -> int:
        return self.world.rewards.shape[1]

    def pair(self, step: Step) -> jax.Array:
        return step.state * self.actions + step.action

    def unpair(self, pair: jax.Array) -> tuple[jax.Array, jax.Array]:
        return lax.div(pair, jnp.int32(self.actions)), pair % self.actions

    def one_hot(self, index: Any, count: int) -> jax.Array:
        return (jnp.asarray(index)[..., None] == jnp.arange(count, dtype=jnp.int32)).astype(self.world.rewards.dtype)

    def zeros(self, *shape: int) -> jax.Array:
        return jnp.zeros(shape, self.world.rewards.dtype)


class Buffer(Latest):
    """Keeps so many of the last steps, each as its pair, its next state (−1 at termination) and its reward."""

    def slots(self, count: int) -> tuple[jax.Array, ...]:
        return jnp.zeros(count, jnp.int32), jnp.zeros(count, jnp.int32), self.zeros(count)

    def store(self, memory: Any, step: Step, time: Any) -> Any:
        entry = self.pair(step), jnp.where(step.bootstrap > 0, step.next_state, -1), step.reward
        slot = lax.rem(time, len(memory[0]))
        return tuple(
            lax.dynamic_update_index_in_dim(column, value.astype(column.dtype), slot, 0, allow_negative_indices=False)
            for column, value in zip(memory, entry, strict=True)
        )


class Replay(Buffer):
    """Learns from a minibatch drawn uniformly, with replacement, from the buffer."""

    def blank(self) -> Any:
        return self.slots(self.rule.capacity)

    def learn(self, weights: Weights, memory: Any, step: Step, time: Any) -> tuple[Weights, Any]:
        memory, count = self.store(memory, step, time), self.rule.batch
        bits = random_bits(self.inputs["seed"], time * count + jnp.arange(count), _REPLAY)
        filled = jnp.minimum(time + 1, self.rule.capacity).astype(bits.dtype)
        drawn = (((bits >> 32) * filled) >> 32).astype(jnp.int32)
        pair, arrival, reward = (_rows(column, drawn) for column in memory)
        t = self.whole_table(weights)._replace(weight=1 / count, reward=reward, pairs=pair)
        if self.states <= 2 * count:
            t = t._replace(arrivals=self.one_hot(arrival, self.states))
        else:  # evaluating the drawn states is cheaper than evaluating them all
            (state, action), following = self.unpair(pair), jnp.maximum(arrival, 0)
            ahead = ("next_features", "available", "behavior", "target")
            t = t._replace(
                features=_rows(t.features, state),
                pairs=jnp.arange(count) * self.actions + action,
                arrivals=(arrival >= 0).astype(reward.dtype),
                **{name: _rows(getattr(t, name), following) for name in ahead},
            )
        if jax.default_backend() != "cpu":  # there the gradient of a gather adds repeats in no fixed order
            t = t._replace(pairs=self.one_hot(t.pairs, len(t.features) * self.actions))
        return self.advance(weights, t, time), memory


class Rollouts(Buffer):
    """Learns from each full buffer of fresh steps, and then forgets them."""

    def blank(self) -> Any:
        return self.slots(self.rule.rollout)

    def learn(self, weights: Weights, memory: Any, step: Step, time: Any) -> tuple[Weights, Any]:
        memory, count, passes = self.store(memory, step, time), self.rule.rollout, self.rule.passes

        def train(zero: Any, weights: Weights) -> Weights:
            # Whatever did not depend on this loop would be hoisted out of it, and so computed at every step.
            t = self.trajectory(weights["w"], *(column + zero.astype(column.dtype) for column in memory))
            return repeat(passes, lambda number, now: self.advance(now, t, time // count * passes + number), weights)

        return repeat(jnp.where((time + 1) % count == 0, 1, 0), train, weights), memory

    def trajectory(self, w: jax.Array, pair: jax.Array, arrival: jax.Array, reward: jax.Array) -> Trajectory:
        features, gamma = self.inputs["features"], self.inputs["gamma"]
        (state, action), ended = self.unpair(pair), arrival < 0
        return Trajectory(
            w=w,
            features=_rows(features, state),
            available=_rows(self.world.available, state),
            action=self.one_hot(action, self.actions),
            reward=reward,
            next_features=_rows(features, jnp.maximum(arrival, 0)),
            discount=jnp.where(ended, 0, gamma),
            episode=(jnp.tri(len(pair), k=-1, dtype=bool) & ended).sum(1),
            gamma=gamma,
        )


class Totals(Latest):
    """Learns from all the steps so far, kept as each pair's count, total reward and arrivals in each state."""

    def blank(self) -> Any:
        pairs = self.states * self.actions
        return self.zeros(pairs), self.zeros(pairs), self.zeros(pairs, self.states)

    def learn(self, weights: Weights, memory: Any, step: Step, time: Any) -> tuple[Weights, Any]:
        seen = self.one_hot(self.pair(step), self.states * self.actions)
        arrival = step.bootstrap * self.one_hot(step.next_state, self.states)
        memory = jax.tree.map(jnp.add, memory, (seen, step.reward * seen, seen[:, None] * arrival))
        t = self.means(weights, *memory)
        return self.advance(weights, t._replace(weight=t.weight / t.weight.sum()), time), memory

    def means(self, weights: Weights, counts: jax.Array, rewards: jax.Array, arrivals: jax.Array) -> Steps:
        divisor = jnp.where(counts > 0, counts, 1)
        return self.whole_table(weights)._replace(
            weight=counts, reward=rewards / divisor, arrivals=arrivals / divisor[:, None]
        )


class Episode(Totals):
    """Learns at the end of each episode, from each state's visits and returns, weighted by the importance ratios."""

    def blank(self) -> Any:
        return (self.zeros(self.states),) * 3

    def learn(self, weights: Weights, memory: Any, step: Step, time: Any) -> tuple[Weights, Any]:
        seen = self.one_hot(step.state, self.states)
        counts, trace = step.rho * (memory[0] + seen), step.rho * (memory[2] + seen)
        returns = step.rho * memory[1] + step.reward * trace
        t = self.means(weights, counts, returns, step.bootstrap * trace[:, None])
        learned = self.advance(weights, t._replace(next_features=pick(t.features, step.next_state)[None]), time)
        memory = counts, returns, self.inputs["gamma"] * trace
        return jax.tree.map(partial(jnp.where, step.last > 0), (learned, self.blank()), (weights, memory))


MEMORIES = {"latest": Latest, "replay": Replay, "rollout": Rollouts, "all": Totals, "episode": Episode}


def _rows(table: Any, index: jax.Array) -> jax.Array:
    return jax.vmap(pick, (None, 0))(table, index)
