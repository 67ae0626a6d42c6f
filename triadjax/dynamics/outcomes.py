"""One mean step for each state and action, in place of all its outcomes.

If an update is affine in the reward and the next features, its mean over the outcomes of an action is its value at
their mean. That turns S·A·S evaluations into S·A.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from triadjax.algorithms.base import Transition, Tree, Weights
from triadjax.dynamics.axes import combinations
from triadjax.dynamics.model import Edges, edges_of
from triadjax.dynamics.programs import LINEAR, degree_of
from triadjax.dynamics.structure import Structure
from triadjax.problems import Problem

_MOST_STATES = 4096  # `mixture` is dense


class MeanOutcomes(NamedTuple):
    edges: Edges  # `next_state` points past the states, at a row of `mixture @ features`
    mixture: Any  # (edges, S)


def mean_outcomes(problem: Problem, structure: Structure) -> MeanOutcomes | None:
    """None if the algorithm does not allow it, or if it would save nothing."""
    if problem.states > _MOST_STATES or structure.template.double_samples or not _affine_in_outcome(structure):
        return None
    return _merge(problem)


@lru_cache(maxsize=256)
def _affine_in_outcome(structure: Structure) -> bool:
    weights = structure.blank_weights()

    def update(weights: Weights, traces: Tree, values: dict, t: Transition, outcome: tuple) -> dict:
        t = t._replace(reward=outcome[0], next_features=outcome[1])
        return {"increments": structure.at(values).update(weights, traces, t)[0]}

    x: Any = weights["w"]
    arguments = {
        "weights": weights,
        "traces": structure.blank_traces(),
        "values": dict.fromkeys(structure.free, 1.0),
        "t": Transition(x, 1.0, 1.0, x),
        "outcome": (1.0, x),
    }
    return degree_of(update, arguments)("increments", outcome=LINEAR)[1] <= 1


@lru_cache(maxsize=8)
def _merge(problem: Problem) -> MeanOutcomes | None:
    every = edges_of(problem)
    edges = jax.tree.map(lambda column: column[every.probability > 0], every)
    kept = edges.rho, edges.target_probability, edges.behavior_probability, edges.bootstrap, edges.last
    keys = [edges.state, edges.action, *(np.unique(column, return_inverse=True)[1] for column in kept)]
    firsts, group = combinations(keys, len(edges.state))
    probability = np.bincount(group, edges.probability)
    share = edges.probability / probability[group]
    merged = jax.tree.map(lambda column: column[firsts], edges)._replace(
        next_state=np.arange(len(firsts), dtype=np.int32) + problem.states,
        probability=probability,
        reward=np.bincount(group, share * edges.reward),
    )
    if len(merged.state) == len(edges.state) or len(merged.state) * problem.states > 2**24:
        return None
    mixture = np.zeros((len(merged.state), problem.states))
    np.add.at(mixture, (group, edges.next_state), share)
    return MeanOutcomes(merged, mixture)
