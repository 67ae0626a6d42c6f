"""Logs in a sweep: replayed on a known problem, or standing in for one."""

from typing import Any

import jax
import numpy as np

from triadjax.algorithms.base import Transition
from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.measures import MEASURES
from triadjax.dynamics.model import Edges, edges_at, edges_of, logged_edges
from triadjax.dynamics.spans import column_space
from triadjax.dynamics.streams import Replay
from triadjax.dynamics.structure import Structure
from triadjax.problems import Problem, checks, tables
from triadjax.problems.empirical import Empirical
from triadjax.problems.logged import Log, is_log, read_log

_NEED_MODEL = ("rmsve", "rmsbe")  # true values, and the mean over every successor of a state


def admit(problem: Any, log: Any, mode: str, axes: dict[str, Any], configurations: Any) -> tuple[Any, Log | None]:
    """A sweep's problem, which may be a log, and the log to replay."""
    if not isinstance(problem, Empirical) and (isinstance(problem, Problem) or not is_log(problem)):
        return problem, None if log is None else read_log(log, rho=1)  # the problem's policies give the ratios
    if log is not None:
        raise ValueError("log= replays steps on a Problem, but this is a log itself; give only mode='logged'")
    if mode == "markov":
        raise ValueError("mode='markov' needs a model to walk in; replay a log with 'logged' or resample it with 'iid'")
    if not isinstance(problem, Empirical):
        table = None if axes.get("features") is None else checks.numbers("features", axes["features"])
        problem = Empirical(read_log(problem, features=table[0] if table is not None and table.ndim == 3 else table))
    sweeps_gamma = axes.get("gamma") is not None or "gamma" in getattr(configurations, "columns", ())
    if problem.log.gamma is None and not sweeps_gamma:
        raise ValueError(f"{problem.name} does not say what gamma is; give gamma")
    return problem, problem.log if mode == "logged" else None


def check_algorithm(problem: Problem, structure: Structure, mode: str) -> None:
    """Refuse an algorithm that needs more than a log without a model holds."""
    if not isinstance(problem, Empirical):
        return
    algorithm = structure.template
    if algorithm.double_samples:
        raise ValueError(f"{algorithm.label} needs two samples from each state, which a log lacks; use a Problem")
    if structure.traced and mode != "logged":
        raise ValueError(f"{algorithm.label} carries traces, which resampled rows lack; use mode='logged'")
    if problem.log.probabilities is None:
        w = np.ones(structure.dim)
        ratio_only = Transition(w, 0.0, 1.0, w, target_probability=None, behavior_probability=None)  # type: ignore[arg-type]
        try:
            jax.eval_shape(lambda: algorithm.step(algorithm.init(w), ratio_only))
        except TypeError as error:
            raise ValueError(
                f"{algorithm.label} needs target_probability and behavior_probability, which {problem.name} lacks"
            ) from error


def replay_of(problem: Problem, log: Any) -> Replay:
    """The log's steps in order. A step that the next one does not continue counts as cut by a time limit."""
    edges = logged_edges(problem) if isinstance(problem, Empirical) else _edges_on(problem, read_log(log, rho=1))
    cut = np.append(edges.next_state[:-1] != edges.state[1:], False)
    return Replay(edges._replace(last=np.maximum(edges.last, cut)).padded())


def _edges_on(problem: Problem, log: Log) -> Edges:
    if log.ids is None or log.action is None:
        raise ValueError("log needs the columns state, action and next_state, as ids, to be replayed on a Problem")
    states, actions = problem.behavior.shape

    def ids(name: str, column: np.ndarray, count: int) -> np.ndarray:
        values = checks.shaped(f"log.{name}", column, (len(log),), "(rows,)")
        checks.require(f"log.{name}", values, np.isin(values, np.arange(count)), f"must be one of 0 to {count - 1}")
        return values.astype(int)

    state, next_state = ids("state", log.ids[0], states), ids("next_state", log.ids[1], states)
    action = ids("action", tables.numeric("log.action", log.action), actions)
    checks.require("log.state", state, ~problem.terminal[state], "that state is terminal, so no step leaves it")
    checks.require("log.action", action, problem.behavior[state, action] > 0, "behavior never takes it in that state")
    ends = log.terminated | problem.terminal[next_state]
    edges = edges_at(problem, state, action, next_state)
    return edges._replace(reward=log.reward, bootstrap=1.0 - ends, last=1.0 * (ends | log.truncated))


def measures_of(problem: Any) -> tuple[str, ...]:
    """The errors that can be measured; the first is the default curve."""
    return tuple(name for name in MEASURES if not (isinstance(problem, Empirical) and name in _NEED_MODEL))


def measurable(problem: Problem, columns: dict[str, Any]) -> dict[str, Any]:
    """A table's columns, with NaN for the errors that cannot be measured."""
    if not isinstance(problem, Empirical):
        return columns
    return columns | {name: np.full(len(columns[name]), np.nan) for name in columns if name.endswith(_NEED_MODEL)}


def scoring_axes(problem: Empirical, features: Axis) -> dict[str, Axis]:
    """What `measures.errors` needs for a log's projected Bellman error, which is zero where LSTD's solution is.

    The mean of ρδ in each state is projected here, once, so that no run handles an array with a row for each state.
    """
    from scipy import sparse  # slow to import, and only a log needs it

    edges, count, root = edges_of(problem), len(features.index), np.sqrt(problem.state_weights)
    used, matrix = combinations([features.index], count)
    phi = features.take(used).expand()
    basis = column_space(root[:, None] * phi).mT
    weight = root[edges.state] * edges.probability * edges.rho
    moves = sparse.csr_array((weight * edges.bootstrap, (edges.state, edges.next_state)), (problem.states,) * 2)
    rank = basis.shape[1]
    span = {
        "coordinates": basis @ (root[:, None] * phi),
        "basis": np.tile(np.eye(rank), (len(phi), 1, 1)),
        "values": basis @ (np.bincount(edges.state, weight, problem.states)[:, None] * phi),
        "next_values": basis @ np.stack([moves @ table for table in phi]),
    }
    rewards = basis @ np.bincount(edges.state, weight * edges.reward, problem.states)
    unknown = Axis({"inside": np.zeros((1, rank)), "outside": np.zeros(1)}, np.zeros(count, int))
    return {"span": Axis(span, matrix), "truth": unknown, "rewards": Axis(rewards, matrix)}
