"""Checking the parameters and the batch that a user gives."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from triadjax.algorithms.base import Tree
from triadjax.problems import checks
from triadjax.studies.local.linearization import Steps

MAX_BATCH = 4096
_REQUIRED = ("state", "reward", "next_state", "terminated")
_OPTIONAL = ("action", "weight", "rho", "next_available", "next_policy", "truncated")
_jitted = lru_cache(maxsize=32)(jax.jit)  # so that `eval_shape` traces each network once


def precision(params: Tree, target_params: Tree) -> np.dtype:
    kinds = [getattr(leaf, "dtype", float if isinstance(leaf, float) else object) for leaf in jax.tree.leaves(params)]
    if not kinds or not all(jnp.issubdtype(kind, jnp.floating) for kind in kinds):
        raise ValueError("params must be a pytree of floating-point arrays; close over anything else in apply")
    if target_params is not None and jax.tree.map(np.shape, params) != jax.tree.map(np.shape, target_params):
        raise ValueError("target_params must have the structure and shapes of params")
    return np.dtype(np.float64 if any(np.dtype(kind) == np.float64 for kind in kinds) else np.float32)


def value_bound(rewards: np.ndarray, gamma: float, max_reward: float | None) -> tuple[float, bool]:
    """The largest possible |value|, and whether that is the task's bound rather than the batch's."""
    largest = float(np.abs(rewards).max())
    if max_reward is not None:
        given = checks.shaped("max_reward", max_reward, (), "one number")
        covers = given >= largest * (1 - 1e-6)
        checks.require("max_reward", given, covers, f"the batch has a reward of size {largest:g}")
        largest = float(given)
    return largest / (1 - gamma) if gamma < 1 else np.inf, max_reward is not None


def columns_of(batch: Any) -> dict[str, Any]:
    if not isinstance(batch, Mapping | pd.DataFrame):
        raise ValueError(f"batch must map {', '.join(_REQUIRED)} to arrays, got {batch!r:.80}")
    for name in batch:
        if name not in (*_REQUIRED, *_OPTIONAL):
            raise checks.unknown("batch entry", name, (*_REQUIRED, *_OPTIONAL))
    columns = {name: batch[name] for name in batch if batch[name] is not None}
    if missing := [name for name in _REQUIRED if name not in columns]:
        raise ValueError(f"batch lacks {', '.join(missing)}; it needs {', '.join(_REQUIRED)}")
    return columns


def steps_of(apply: Callable[[Tree, Any], Any], params: Tree, batch: Any, gamma: float) -> tuple[Steps, Any]:
    """The checked batch, and the dtype of the network's output."""
    columns, dtype = columns_of(batch), jax.tree.leaves(params)[0].dtype
    count = checks.whole("the number of transitions in batch", np.size(columns["reward"]), most=MAX_BATCH)
    state, next_state = (np.asarray(columns[name]) for name in ("state", "next_state"))
    if state.shape[:1] != (count,) or state.shape != next_state.shape or state.dtype.kind in "OSU":
        raise ValueError(
            f"state and next_state must be numeric arrays of one shape with a row for each of the {count} rewards, "
            f"got {state.shape} of {state.dtype} and {next_state.shape}"
        )
    state, next_state = states = np.stack([state, next_state])
    checks.require("(state, next_state)", states, np.isfinite(states), "must be finite")
    output = _jitted(apply).eval_shape(params, state[0])
    if len(getattr(output, "shape", (0, 0))) > 1 or not jnp.issubdtype(output.dtype, jnp.floating):
        raise ValueError(f"apply(params, state) must give one state's value or action values, got {output!r:.80}")
    actions = output.size
    if actions > 1 and "action" not in columns:
        raise ValueError(f"apply gives {actions} values for a state, so batch needs an action for each transition")

    def column(name: str, default: Any, valid: Callable[[Any], Any], rule: str, width: tuple[int, ...] = ()) -> Any:
        shape, meaning = (count, *width), "(transitions, actions)" if width else "(transitions,)"
        values = checks.shaped(name, columns[name], shape, meaning) if name in columns else np.full(shape, default)
        checks.require(name, values, valid(values), rule)
        return values

    flag = (lambda x: (x == 0) | (x == 1)), "must be true or false"
    amount = (lambda x: x >= 0), "cannot be negative"
    ended, weight = column("terminated", 0, *flag) == 1, column("weight", 1.0, *amount)
    weighted = weight * column("rho", 1.0, *amount)
    if not weighted.any():
        raise ValueError("weight × rho is 0 for every transition, so there is no update; give a larger batch")
    available = column("next_available", 1, *flag, width=(actions,)) == 1
    checks.require("next_available's count", available.sum(1), available.any(1) | ended, "the episode goes on there")
    policy = None
    if "next_policy" in columns:
        policy = checks.distributions("next_policy", column("next_policy", 0, *amount, width=(actions,)), ended)
    action = column("action", 0, lambda x: np.isin(x, range(actions)), f"apply gives {actions} action values")
    steps = Steps(
        state=state,
        action=action.astype(np.int32),
        reward=column("reward", 0, np.isfinite, "must be finite").astype(dtype),
        discount=(gamma * ~ended).astype(dtype),
        next_state=next_state,
        weight=(weighted / weight.sum()).astype(dtype),
        next_available=available,
        next_policy=None if policy is None else policy.astype(dtype),
    )
    return steps, output.dtype
