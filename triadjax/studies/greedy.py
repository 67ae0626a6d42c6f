"""The spectrum of a control rule's expected update under each greedy policy."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from triadjax.dynamics import cores
from triadjax.engine.grid import make_grid
from triadjax.problems import Problem, checks
from triadjax.stability.control import MAX_PAIRS, MAX_WEIGHTS
from triadjax.stability.pieces import Pieces, log_growth

MAX_POLICIES = 4096


def greedy_spectra(
    problem: Problem, algorithm: Any = "q_learning", policies: Any = None, **settings: Any
) -> pd.DataFrame:
    """A DataFrame with a row for each policy: the linear map that the expected update is while that policy is greedy.

    `eigenvalues` are those of A, where the change is α(b − Aw), and `rate` is the log growth per step of the fastest
    mode. Both are local: a run may never enter that policy's region, or may leave it.

    Args:
        policies: (n, S) actions; every deterministic policy if not given.
        settings: one value for any of alpha, gamma, epsilon and the rule's other hyperparameters.
    """
    with cores.exact():
        grid = make_grid(problem, algorithm, settings)
        if grid.size > 1:
            raise ValueError(f"greedy_spectra takes one value for each setting, but got {grid.size} combinations")
        block, policies = grid.blocks[0], _policies(problem, policies)
        batch = grid.batch(block, 0, 1, "expected").take(np.zeros(len(policies), int))
        if not (block.structure.parametric and (pieces := Pieces.of(batch)).facts(batch).piecewise):
            raise ValueError(f"{block.label} is not linear under a fixed greedy policy; try 'q_learning' or 'qrc'")
        checks.whole("the number of weights", block.structure.size, most=MAX_WEIGHTS)
        checks.whole("the number of state-action pairs", problem.available.size, most=MAX_PAIRS)
        changes = np.linalg.eigvals(pieces.maps(batch, np.eye(problem.available.shape[1])[policies])[..., :-1])
    rates = log_growth(changes).max(1)
    eigenvalues = np.sort_complex(-changes / batch.column("alpha")[:, None])
    return pd.DataFrame({"policy": map(tuple, policies.tolist()), "eigenvalues": list(eigenvalues), "rate": rates})


def _policies(problem: Problem, given: Any) -> np.ndarray:
    offered = [
        [0] if ends else np.flatnonzero(row) for row, ends in zip(problem.choices, problem.terminal, strict=True)
    ]
    count = (
        math.prod(map(len, offered))
        if given is None
        else len(given := np.atleast_2d(checks.numbers("policies", given)))
    )
    if count > MAX_POLICIES:
        raise ValueError(f"there are more than {MAX_POLICIES:,} policies to analyse; choose some with policies=")
    if given is None:
        return np.array(list(itertools.product(*offered)))
    actions = checks.shaped("policies", given, (count, problem.states), "(n, states)")
    valid = (problem.choices & (actions[..., None] == np.arange(problem.choices.shape[1]))).any(2)
    checks.require("policies", actions, valid, "must be an action that the state offers")
    return actions.astype(int)
