"""The affine pieces of a control rule's expected update: one for each greedy policy."""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from triadjax.algorithms.base import static
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.programs import LINEAR, degree_of
from triadjax.dynamics.structure import Structure
from triadjax.dynamics.world import World, design

_ENTRIES_AT_ONCE = 2**16


class Facts(NamedTuple):
    """What the rule's program proves."""

    piecewise: bool  # given the greedy policy of w, the change is affine in the weights and ignores time
    switches: bool  # it does depend on that policy
    proportional: bool  # it is alpha times something


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Pieces:
    """Derives pieces from the rule's own `update`, by handing it a greedy policy in place of its maximum."""

    world: World
    structure: Structure = static()

    @staticmethod
    def of(batch: Batch) -> "Pieces":
        return Pieces(World.of(batch.problem, batch.structure.template.core), batch.structure)

    def change(self, inputs: dict, y: jax.Array, greedy: Any, time: Any = 0, bonus: Any = 0) -> jax.Array:
        """The expected change of all the weights y, if each pair's reward were higher by `bonus`."""
        algorithm, weights = self.structure.at(inputs), self.structure.unflatten(y)
        t = self.world.steps(algorithm.core, weights, inputs["features"], inputs["gamma"], greedy)
        steps: Any = t._replace(reward=t.reward + bonus)
        increments, _ = algorithm.update(weights, None, steps)
        return self.structure.flatten(algorithm.apply(weights, increments, time))

    def maps(self, batch: Batch, greedy: np.ndarray) -> np.ndarray:
        """(configurations, n, n + 1) the change as [matrix | offset], where each has its own greedy policy."""
        return self._in_blocks(_maps, batch, greedy)

    def responses(self, batch: Batch) -> np.ndarray:
        """(configurations, n, S·A) how the weights respond to each pair's TD error."""
        return self._in_blocks(_responses, batch, np.zeros((len(batch), *self.world.rewards.shape)))

    def design(self, batch: Batch) -> np.ndarray:
        """(configurations, S, A, d) the linear map from w to the action values."""
        return design(self.structure.template.core, batch.column("features"), self.world.rewards.shape[1])

    def facts(self, batch: Batch) -> Facts:
        shapes = tuple((np.shape(leaf), np.asarray(leaf).dtype) for leaf in jax.tree.leaves(self))
        return _facts(jax.tree.structure(self), shapes, batch.axes["features"].values.shape[1:])

    def _in_blocks(self, function: Any, batch: Batch, greedy: np.ndarray) -> np.ndarray:
        """In blocks of one length, so that one compilation serves any number of configurations."""
        length = int(np.clip(_ENTRIES_AT_ONCE // self.structure.size**2, 1, 16))
        count, parts = len(batch), []
        for first in range(0, count, length):
            rows = np.minimum(np.arange(first, first + length), count - 1)
            inputs = {name: axis.take(rows).expand() for name, axis in batch.axes.items() if name != "init"}
            parts.append(function(self, inputs, greedy[rows]))
        return np.concatenate(parts)[:count]


def log_growth(change: np.ndarray) -> np.ndarray:
    """log |1 + change|, without forming that sum, and finite even for a mode that one step removes."""
    return 0.5 * np.log1p(np.maximum(2 * change.real + np.abs(change) ** 2, -1 + 1e-16))


@jax.jit
def _maps(pieces: Pieces, inputs: dict, greedy: jax.Array) -> jax.Array:
    def one(inputs: dict, greedy: jax.Array) -> jax.Array:
        size = pieces.structure.size
        offset, linear = jax.linearize(lambda y: pieces.change(inputs, y, greedy), jnp.zeros(size))
        return jnp.column_stack([jax.vmap(linear, 0, 1)(jnp.eye(size)), offset])

    return jax.vmap(one)(inputs, greedy)


@jax.jit
def _responses(pieces: Pieces, inputs: dict, greedy: jax.Array) -> jax.Array:
    def one(inputs: dict, greedy: jax.Array) -> jax.Array:
        y = jnp.zeros(pieces.structure.size)
        return jax.jacfwd(lambda bonus: pieces.change(inputs, y, greedy, bonus=bonus))(jnp.zeros(greedy.size))

    return jax.vmap(one)(inputs, greedy)


@lru_cache(maxsize=256)
def _facts(tree: Any, shapes: tuple, features: tuple[int, ...]) -> Facts:
    pieces = jax.tree.unflatten(tree, itertools.starmap(jax.ShapeDtypeStruct, shapes))
    structure, rule = pieces.structure, pieces.structure.template.core
    if not rule.controls or rule.network is not None:
        return Facts(False, True, False)
    arguments = {
        "pieces": pieces,
        "inputs": dict.fromkeys((*structure.free, "gamma"), 1.0) | {"features": jax.ShapeDtypeStruct(features, float)},
        "alpha": 1.0,
        "y": jax.ShapeDtypeStruct((structure.size,), float),
        "greedy": pieces.world.rewards,
        "time": 0,
    }

    @jax.jit
    def change(pieces: Pieces, inputs: dict, alpha: Any, y: Any, greedy: Any, time: Any) -> jax.Array:
        return pieces.change(inputs | {"alpha": alpha}, y, greedy, time)

    degree = degree_of(lambda **inputs: {"change": change(**inputs)}, arguments)
    powers = {name: degree("change", **{name: LINEAR}) for name in ("y", "time", "greedy", "alpha")}
    return Facts(powers["y"][1] <= 1 and powers["time"][1] <= 0, powers["greedy"][1] > 0, powers["alpha"] == LINEAR)
