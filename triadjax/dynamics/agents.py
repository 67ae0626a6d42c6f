"""Processes for the rules that control or use a network."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from triadjax.algorithms.base import Weights, static
from triadjax.algorithms.control import draw
from triadjax.dynamics.memories import ACTION, MEMORIES, NEXT_ACTION, NOISE, Latest, Step, uniform
from triadjax.dynamics.model import Edges, edges_of, pick
from triadjax.dynamics.rollout import Inputs, repeat
from triadjax.dynamics.streams import Chain, Dice, chain_of
from triadjax.dynamics.structure import Structure
from triadjax.dynamics.world import World
from triadjax.problems import Problem


class Run(NamedTuple):
    weights: Weights
    peak: jax.Array  # the largest absolute value seen at any checkpoint
    outlook: dict[str, jax.Array]  # figures of the latest checkpoint
    cursor: Any = None
    promised: Any = None  # the action that a look ahead has already drawn, or −1
    memory: Any = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mean:
    """The expected update: each step learns from the whole model."""

    world: World
    structure: Structure = static()

    def start(self, inputs: Inputs) -> Run:
        weights = self.structure.at(inputs).init_weights(inputs["init"])
        outlook = self._outlook(inputs, weights)
        return Run(weights, outlook["max_value"], outlook | {"first_value": outlook["max_value"]})

    def step(self, inputs: Inputs, run: Run, time: Any) -> Run:
        learner = Latest(self.world, self.structure.at(inputs), inputs)
        t = self.world.steps(learner.rule, run.weights, inputs["features"], inputs["gamma"])
        if learner.rule.memory == "episode":  # the mean return is the true value
            t = t._replace(reward=inputs["truth"].ravel(), gamma=0)
        return run._replace(weights=learner.advance(run.weights, t, time))

    def advance(self, inputs: Inputs, run: Run, start: Any, stop: Any) -> Run:
        run = repeat(stop - start, lambda number, run: self.step(inputs, run, start + number), run)
        outlook = run.outlook | self._outlook(inputs, run.weights)
        return run._replace(peak=jnp.maximum(run.peak, outlook["max_value"]), outlook=outlook)

    def weights(self, run: Run) -> jax.Array:
        return run.weights["w"]

    def errors(self, inputs: Inputs, run: Run, names: tuple[str, ...]) -> dict[str, jax.Array]:
        w = run.weights["w"]
        return self.world.errors(inputs, self.rule.values(w, inputs["features"]), w, names)

    def notes(self, run: Run) -> dict[str, jax.Array]:
        return run.outlook | {"peak_value": run.peak}

    @property
    def rule(self) -> Any:
        return self.structure.template.core

    def _outlook(self, inputs: Inputs, weights: Weights) -> dict[str, jax.Array]:
        world, values = self.world, self.rule.values(weights["w"], inputs["features"])
        counted = world.available & (world.state_weights > 0)[:, None]
        outlook = {"max_value": jnp.where(counted, jnp.abs(values), 0).max()}
        if self.rule.controls:
            preferences = self.rule.preferences(weights, inputs["features"])
            outlook["optimal_actions"] = world.optimal_share(inputs["truth"], preferences)
        return outlook


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Agent(Mean):
    """A sampled run. If it `chooses`, it draws each action itself, and its source is indexed by state and action."""

    source: Any = field(kw_only=True)
    chooses: bool = static()

    def start(self, inputs: Inputs) -> Run:
        run, memory = super().start(inputs), self._learner(inputs).blank()
        promised = jnp.int32(-1) if self.chooses and getattr(self.rule, "looks_ahead", False) else None
        return run._replace(cursor=self.source.start(inputs["seed"]), promised=promised, memory=memory)

    def step(self, inputs: Inputs, run: Run, time: Any) -> Run:
        cursor, promised, next_action = run.cursor, run.promised, None
        if self.chooses:
            action = self._choose(inputs, run.weights, cursor, time, ACTION)
            action = action if promised is None else jnp.where(promised < 0, action, promised)
            cursor = cursor * self.world.rewards.shape[1] + action
        edge, cursor = self.source.draw(inputs["seed"], cursor, time)
        if self.chooses:  # the same number, but the compiler can now reuse the values that chose the action
            edge = edge._replace(state=run.cursor)
        if promised is not None:
            next_action = self._choose(inputs, run.weights, edge.next_state, time, NEXT_ACTION)
            promised = jnp.where((edge.last > 0) | self.source.independent, -1, next_action)
        action, rho = (edge.action, 1.0) if self.rule.controls else (jnp.int32(0), edge.rho)
        step = Step(edge.state, action, edge.reward, edge.next_state, edge.bootstrap, edge.last, rho, next_action)
        weights, memory = self._learner(inputs).learn(run.weights, run.memory, step, time)
        return run._replace(weights=weights, cursor=cursor, promised=promised, memory=memory)

    def _learner(self, inputs: Inputs) -> Latest:
        return MEMORIES[self.rule.memory](self.world, self.structure.at(inputs), inputs)

    def _choose(self, inputs: Inputs, weights: Weights, state: Any, time: Any, purpose: int) -> jax.Array:
        tables = (pick(table, state)[None] for table in (inputs["features"], self.world.available, self.world.behavior))
        policy = self._learner(inputs).rule.policy(weights, *tables)[0]
        return draw(policy, uniform(inputs["seed"], time, purpose, policy.dtype))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Noisy:
    """A source whose rewards have Gaussian noise of these (S, A, S) deviations."""

    chain: Chain
    deviations: Any

    @property
    def independent(self) -> bool:
        return self.chain.independent

    def start(self, seed: Any) -> Any:
        return self.chain.start(seed)

    def draw(self, seed: Any, cursor: Any, time: Any) -> tuple[Edges, Any]:
        edge, cursor = self.chain.draw(seed, cursor, time)
        states, actions, _ = self.deviations.shape
        deviation = pick(self.deviations.ravel(), (edge.state * actions + edge.action) * states + edge.next_state)
        radius, angle = (uniform(seed, 2 * time + half, NOISE, deviation.dtype) for half in (0, 1))
        normal = jnp.sqrt(-2 * jnp.log1p(-radius)) * jnp.cos(2 * np.pi * angle)
        return edge._replace(reward=edge.reward + deviation * normal), cursor


def source_of(problem: Problem, mode: str, structure: Structure) -> Any:
    """Where a run in "iid" or "markov" mode gets its steps."""
    if structure.parametric and structure.template.core.controls:
        chain = _by_action(problem, mode)
    else:
        chain = chain_of(problem, mode, structure.template.double_samples)
    return chain if problem.reward_noise is None else Noisy(chain, np.ascontiguousarray(problem.reward_noise))


@lru_cache(maxsize=8)
def _by_action(problem: Problem, mode: str) -> Chain:
    """The problem's chain with the choice of action left open: `draw` takes state × actions + action."""
    edges = edges_of(problem.replace(behavior=None, target=None))
    pair = edges.state * problem.available.shape[1] + edges.action
    moves = Dice.of(pair, edges.probability / edges.behavior_probability, problem.available.size)
    return replace(chain_of(problem, mode), edges=edges, moves=moves, ahead=False)
