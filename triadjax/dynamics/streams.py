"""Where sampled runs get their steps: from the problem's chain, or from a record.

A source has `start(seed)`, giving a cursor, and `draw(seed, cursor, time)`, giving a step and the next cursor.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from triadjax.algorithms.base import static
from triadjax.dynamics.model import Edges, edges_of, pick
from triadjax.problems import Problem

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOW_BITS = np.uint64(2**32 - 1)


def _mix(bits: Any) -> Any:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jax.jit  # traced once
def random_bits(seed: Any, time: Any, purpose: Any) -> jax.Array:
    """64 random bits: output number `time` of the SplitMix64 generator that `seed` and `purpose` name.

    It is a pure function of its arguments on any device, and, unlike `jax.random`, compiles into the update loop.
    """
    seed, time, purpose = (jnp.asarray(value).astype(jnp.uint64) for value in (seed, time, purpose))
    return _mix(_mix(_mix(seed + _GOLDEN) + purpose * _GOLDEN) + time * _GOLDEN)


class Dice(NamedTuple):
    """Walker's alias tables for several distributions, laid end to end."""

    first: Any
    count: Any
    threshold: Any
    outcomes: Any  # each column's own and then its alias: looking one up spares the processor a branch

    @staticmethod
    def of(owner: np.ndarray, probability: np.ndarray, distributions: int) -> "Dice":
        """Outcome i has `probability[i]` in distribution `owner[i]`; owners are sorted, and padding comes last."""
        count = np.bincount(owner[: np.flatnonzero(probability)[-1] + 1], minlength=distributions)
        first = np.cumsum(count) - count
        height, alias = (probability * count[owner]).tolist(), list(range(len(owner)))
        for start, length in zip(first.tolist(), count.tolist(), strict=True):
            short = [i for i in range(start, start + length) if height[i] < 1]
            tall = [i for i in range(start, start + length) if height[i] >= 1]
            while short and tall:
                filled = short.pop()
                alias[filled] = tall[-1]
                height[tall[-1]] -= 1 - height[filled]
                if height[tall[-1]] < 1:
                    short.append(tall.pop())
        threshold = np.round(np.clip(height, 0, 1) * 2**32).astype(np.uint64)
        outcomes = np.column_stack([np.arange(len(owner)), alias]).astype(np.int32).ravel()
        return Dice(first.astype(np.int32), count.astype(np.uint64), threshold, outcomes)

    @staticmethod
    def single(probability: np.ndarray) -> "Dice":
        return Dice.of(np.zeros(len(probability), int), probability, 1)

    def roll(self, distribution: Any, bits: jax.Array) -> jax.Array:
        column = ((bits >> np.uint64(32)) * pick(self.count, distribution)) >> np.uint64(32)
        column = pick(self.first, distribution) + column.astype(jnp.int32)
        return pick(self.outcomes, 2 * column + ((bits & _LOW_BITS) >= pick(self.threshold, column)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chain:
    """Steps of the behaviour: along one trajectory, or each from an `independent` state."""

    edges: Edges
    moves: Dice
    beginnings: Dice
    restarts: Dice | None
    independent: bool = static()
    double_samples: bool = static()
    ahead: bool = static(True)  # the cursor is the next step, drawn early so that no update waits for it; else a state

    def first_state(self, seed: Any) -> jax.Array:
        return self.beginnings.roll(0, random_bits(seed, 0, 0))

    def start(self, seed: Any) -> Any:
        return self.choose(seed, self.first_state(seed), 0) if self.ahead else self.first_state(seed)

    def choose(self, seed: Any, state: Any, time: Any) -> tuple[jax.Array, jax.Array]:
        """The number of the step taken at `time`, and the state that the following step starts from."""
        number = jax.lax.optimization_barrier(self.moves.roll(state, random_bits(seed, time, 1)))  # roll just once
        following = pick(self.edges.next_state, number)
        if self.restarts is not None:
            restart = self.restarts.roll(0, random_bits(seed, time + 1, 0))
            following = (
                restart if self.independent else jnp.where(pick(self.edges.last, number) > 0, restart, following)
            )
        return number, following

    def draw(self, seed: Any, cursor: Any, time: Any) -> tuple[Edges, Any]:
        number, following = cursor if self.ahead else self.choose(seed, cursor, time)
        edge = self.edges.at(number)
        if self.double_samples:
            second = self.edges.at(self.moves.roll(edge.state, random_bits(seed, time, 2)))
            edge = edge._replace(second_state=second.next_state, second_weight=second.rho * second.bootstrap)
        return edge, self.choose(seed, following, time + 1) if self.ahead else following


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Replay:
    """Logged steps, once and in order."""

    edges: Edges

    def start(self, seed: Any) -> None:
        return None

    def draw(self, seed: Any, cursor: None, time: Any) -> tuple[Edges, None]:
        return self.edges.at(time), None


@lru_cache(maxsize=8)
def chain_of(problem: Problem, mode: str, double_samples: bool = False, stationary: bool = False) -> Chain:
    """The source for "iid" or "markov" mode. A `stationary` trajectory begins as if it had long been running."""
    edges, independent = edges_of(problem), mode == "iid"
    beginnings = problem.state_weights if independent else problem.visits if stationary else problem.start
    restarts = beginnings if independent else problem.start if problem.terminal.any() else None
    return Chain(
        edges,
        Dice.of(edges.state, edges.probability, problem.states),
        Dice.single(beginnings),
        None if restarts is None else Dice.single(restarts),
        independent,
        double_samples,
    )


@jax.jit
def walk(chain: Chain, seeds: jax.Array, times: jax.Array) -> jax.Array:
    """(times, seeds) the numbers of the steps that these seeds take; `times` counts up from 0."""

    def move(states: jax.Array, time: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.vmap(chain.choose, (0, 0, None))(seeds, states, time)[::-1]

    return jax.lax.scan(move, jax.vmap(chain.first_state)(seeds), times)[1]
