"""The expected update: an algorithm's own `update`, averaged over every possible step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triadjax.algorithms.base import Tree, Weights, static
from triadjax.dynamics.broadcast import over
from triadjax.dynamics.model import Edges, edges_of
from triadjax.dynamics.outcomes import MeanOutcomes, mean_outcomes
from triadjax.dynamics.products import Products, dense
from triadjax.dynamics.structure import Structure
from triadjax.problems import Problem

Inputs = dict[str, Any]

PROBE = 2.0**200  # so large that an affine map's offset vanishes beside it
_UNVISITED = 1e-60  # traces can flow through a state that is never updated
_ENTRIES_AT_ONCE = 2**24


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Expectation:
    """Means over steps. It computes with NumPy, or with JAX if it is given JAX's arrays, as to differentiate it.

    `inputs` (features, gamma and hyperparameters) have a leading axis of configurations. Other arrays have three:
    (configurations, probes, steps), where a probe is a value of the weights or traces. Traces are flat vectors, and
    are given with a row for each state instead of each step. Any of these axes may have length 1.
    """

    edges: Edges
    state_weights: Any
    structure: Structure = static()
    outcomes: MeanOutcomes | None = None

    @staticmethod
    def of(problem: Problem, state_weights: Any, structure: Structure) -> "Expectation":
        if not structure.averageable:
            raise ValueError(
                f"{structure.template.label} has no expected update, because its traces involve the weights or are "
                "not affine; run it with mode='markov'"
            )
        edges = edges_of(problem, structure.template.double_samples)
        return Expectation(edges, state_weights, structure, mean_outcomes(problem, structure))

    @property
    def occupancy(self) -> Any:
        return self.state_weights.clip(_UNVISITED) if self.structure.traced else self.state_weights

    @property
    def probabilities(self) -> Any:
        """The share of all updates that each step makes."""
        return self.occupancy[self.edges.state] * self.edges.probability

    def steps(self, inputs: Inputs) -> tuple[Inputs, Edges]:
        """The numbers among `inputs`, and every step with features in place of its states."""
        numbers = {name: inputs[name][:, None, None] for name in ("gamma", *self.structure.free)}
        features = namespace(self.edges, inputs["features"]).asarray(inputs["features"])
        rows = jax.tree.map(lambda column: column[None, None], self.edges)
        return numbers, rows.with_features(lambda state: features[:, state[0]])

    def increments(self, inputs: Inputs, weights: Weights, traces: Any) -> Tree:
        return over(_increments, self.structure, *self.steps(inputs), weights, self._at_steps(traces))

    def carried(self, inputs: Inputs, traces: Any) -> Any:
        """The traces that each step passes on."""
        weights = self.structure.unflatten(np.zeros((1, 1, 1, self.structure.size)))
        return dense(over(_carried, self.structure, *self.steps(inputs), weights, self._at_steps(traces)))

    def changes(self, inputs: Inputs, weights: Weights, increments: Tree) -> dict[str, Any]:
        """The flat change that `apply` makes of increments: in an ordinary `step`, and in the `last` of a cycle."""
        numbers = {name: inputs[name][:, None, None] for name in self.structure.free}
        return jax.tree.map(dense, over(_changes, self.structure, numbers, weights, jax.tree.map(dense, increments)))

    def mean(self, per_step: Tree, absolute: bool = False) -> Tree:
        """The mean over steps or, if `absolute`, that of the absolute terms which set its rounding error."""

        def average(leaf: Any) -> Any:
            chance = self.probabilities.reshape(1, 1, -1, *[1] * (len(leaf.shape) - 3))
            if isinstance(leaf, jax.Array):
                return (chance.astype(leaf.dtype) * (jnp.abs(leaf) if absolute else leaf)).sum(2, keepdims=True)
            terms = Products.of(leaf).bound() if absolute else Products.of(leaf)
            return terms.times(chance).sum((2,))[:, :, None]

        return jax.tree.map(average, per_step)

    def probed(self, inputs: Inputs, traces: Any) -> tuple[Tree, Tree]:
        """The mean increments at `probes`, and their absolute terms."""

        def means(part: Expectation, inputs: Inputs) -> tuple[Tree, Tree]:
            increments = part.increments(inputs, probes(self.structure), traces)
            return part.mean(increments), part.mean(increments, absolute=True)

        return reduce(lambda a, b: jax.tree.map(lambda x, y: x + y, a, b), (means(*p) for p in self._parts(inputs)))

    def maps(self, inputs: Inputs, traces: Any) -> dict[str, Any]:
        """The expected `changes` as [matrix | offset], and the `magnitude` that sets their rounding error."""
        structure, (mean, terms) = self.structure, self.probed(inputs, traces)
        maps = self.changes(inputs, probes(structure), mean)
        if structure.plain:
            magnitude = self.changes(inputs, probes(structure), terms)["step"]
        else:  # `apply` may lose digits of its own, as a pseudo-inverse does
            sized = [1e3 * abs(change) for change in maps.values()]
            sized += [] if structure.template.averages else jax.tree.leaves(terms)
            magnitude = sum(leaf.reshape(*leaf.shape[:3], -1).max(3, keepdims=True) for leaf in sized)
            magnitude = magnitude * np.ones(structure.size)
        return {name: columns(values)[:, 0] for name, values in (maps | {"magnitude": magnitude}).items()}

    def slices(self, length: int) -> Iterator["Expectation"]:
        """The steps, without their padding, so many at a time."""
        edges, length = self.edges, max(1, length)
        count = len(edges.state) if namespace(edges) is jnp else np.flatnonzero(edges.probability)[-1] + 1
        for first in range(0, count, length):
            part = jax.tree.map(itemgetter(slice(first, min(first + length, count))), edges)
            yield replace(self, edges=part, outcomes=None)

    def _at_steps(self, traces: Any) -> Any:
        return traces if traces is None or traces.shape[2] == 1 else traces[:, :, self.edges.state]

    def _parts(self, inputs: Inputs) -> Iterator[tuple["Expectation", Inputs]]:
        """As few steps as give the same mean increments, in slices that fit in memory, with their inputs."""
        edges, features = self.edges, inputs["features"]
        if self.outcomes is not None:
            edges, mixed = self.outcomes.edges, self.outcomes.mixture @ features
            inputs = inputs | {"features": np.concatenate([features, mixed], 1)}
        for part in replace(self, edges=edges).slices(_ENTRIES_AT_ONCE // self.structure.size**2):
            yield part, inputs


@lru_cache(maxsize=16)
def probes(structure: Structure) -> Weights:
    """Weights along each axis in turn, and then zero: an affine map's values there give its `columns`.

    A rule is evaluated rather than differentiated, so a `stop_gradient` inside it hides nothing.
    """
    return structure.unflatten(PROBE * np.eye(structure.size + 1, structure.size)[None, :, None])


def columns(values: Any) -> Any:
    """An affine map as [matrix | offset] along the last axis, from its values along the axis of probes."""
    xp = namespace(values)
    return xp.moveaxis(xp.concatenate([(values[:, :-1] - values[:, -1:]) / PROBE, values[:, -1:]], 1), 1, -1)


def namespace(*trees: Any) -> Any:
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def _learn(structure: Structure, numbers: Inputs, step: Edges, weights: Weights, traces: Any) -> tuple[Tree, Tree]:
    algorithm = structure.at(numbers)
    traces = algorithm.init_traces(weights["w"]) if traces is None else structure.unflatten_traces(traces)
    return algorithm.learn(weights, traces, step.seen(numbers["gamma"]))


def _increments(*arguments: Any) -> Tree:
    return _learn(*arguments)[0]


def _carried(*arguments: Any) -> jax.Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(_learn(*arguments)[1])])


def _changes(structure: Structure, numbers: Inputs, weights: Weights, increments: Tree) -> dict[str, jax.Array]:
    times = {"step": 0} | ({"last": jnp.asarray(structure.cycle(numbers), int) - 1} if structure.cyclic else {})
    apply = structure.at(numbers).apply
    return {name: structure.flatten(apply(weights, increments, time)) for name, time in times.items()}
