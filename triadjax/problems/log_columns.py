"""Recognising and checking the columns of a log, under the names that people give them."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from triadjax.problems import checks, tables

MAX_ROWS = 20_000_000

# Each column, and the other names that mean the same.
_NAMES = {
    "state": "s state_id obs observation observations states",
    "next_state": "s_next s_prime next_s next_state_id next_obs next_observation next_observations next_states",
    "action": "a actions",
    "reward": "r rewards",
    "terminated": "terminal terminals terminations",
    "truncated": "timeout timeouts truncations",
    "rho": "ratio ratios importance_ratio importance_weight",
    "target_probability": "target_prob pi",
    "behavior_probability": "behavior_prob behaviour_probability behaviour_prob mu",
    "episode": "episode_id",
    "gamma": "",
}
_ALIASES = {alias.replace("_", ""): name for name, others in _NAMES.items() for alias in (name, *others.split())}
_NOT_FEATURES = re.compile(
    r"(next_)?(a|actions?|t|time|step|timestep|timestamp|done|dones|reward|info|(target|behavior)_probability)"
)


class _Columns:
    """A table's columns under our names. Each is checked as it is taken, so that those left are the unknown ones."""

    def __init__(self, source: Any, renames: Mapping[str, str]) -> None:
        renames = {tables.plain(theirs): ours for theirs, ours in renames.items()}
        given = [(tables.plain(key), column) for key, column in source.items()]
        for absent in renames.keys() - {key for key, _ in given}:
            raise checks.unknown("column", absent, (key for key, _ in given))
        named = ((tables.plain(renames.get(key, key)), column) for key, column in given)
        self.left = tables.unique(
            (_ALIASES.get(key.replace("_", ""), key), column) for key, column in named if not tables.labels_rows(key)
        )
        self.found = ", ".join(key for key, _ in given[:20]) + ", ..." * (len(given) > 20)
        self.need("reward")
        self._first = self.left["reward"]
        self.rows = len(np.atleast_1d(self._first))
        if not self.rows:
            raise ValueError("the log has no rows")
        tables.check_size("rows", self.rows, MAX_ROWS, "use a part of the log")

    def need(self, name: str, theirs: str = "yours", caveat: str = "") -> None:
        if name not in self.left:
            raise ValueError(
                f"the log has no column {name}, only {self.found}; {caveat}rename {theirs} in the file, "
                f"with columns={{'{theirs}': '{name}'}} or with --column {theirs}={name}"
            )

    def array(self, name: str, optional: np.ndarray | bool = False) -> np.ndarray:
        """A number or a vector for each row, which is finite except in `optional` rows."""
        values = tables.numeric(name, self.left.pop(name))
        if values.shape[:1] != (self.rows,) or values.ndim > 2 or not values.size:
            raise ValueError(
                f"{name} has shape {values.shape}, but must have a number or a vector for {self.rows} rows"
            )
        with np.errstate(all="ignore"):
            sums = values.reshape(self.rows, -1).sum(1, dtype=float)  # shows any NaN without a mask of the whole array
        self.require(name, sums, np.isfinite(sums) | optional, "must be a finite number")
        return values

    def numbers(self, name: str) -> np.ndarray:
        values = self.array(name).reshape(self.rows, -1)
        if values.shape[1] > 1:
            raise ValueError(f"{name} has {values.shape[1]} numbers in each row, but must have one")
        return values[:, 0].astype(float, copy=False)

    def flags(self, name: str) -> np.ndarray:
        values = self.numbers(name)
        self.require(name, values, (values == 0) | (values == 1), "must be true, false, 1 or 0")
        return values == 1

    def require(self, name: str, values: np.ndarray, valid: np.ndarray, rule: str) -> None:
        if not valid.all():
            row = int(np.argmin(valid))
            value = "empty" if np.isnan(values[row]) else f"{values[row]:g}"
            raise ValueError(f"{name} is {value} {tables.place(self._first, row)}, but {rule}")


def fields(source: Any, renames: Mapping[str, str], has_table: bool, has_rho: bool) -> dict[str, Any]:
    """The fields of a `Log`. `has_table` and `has_rho` say whether features and ratios were given separately."""
    columns = _Columns(source, renames)
    for done in columns.left.keys() & {"done", "dones"}:
        columns.need("terminated", done, "done may include time limits, where values still bootstrap; if it does not, ")
    columns.need("terminated")
    reward, terminated = columns.numbers("reward"), columns.flags("terminated")
    truncated = columns.flags("truncated") if "truncated" in columns.left else np.zeros_like(terminated)
    episode = gamma = None
    if "episode" in columns.left:
        import pandas as pd

        episode = pd.factorize(pd.Series(np.ravel(columns.left.pop("episode"))))[0]
        if len(episode) != columns.rows or episode.min() < 0:
            raise ValueError("episode must name an episode in every row")
        truncated[:-1] |= episode[1:] != episode[:-1]
    if "gamma" in columns.left:
        if len(gammas := np.unique(tables.numeric("gamma", columns.left.pop("gamma")))) != 1:
            raise ValueError("gamma must be the same in every row; mark the ends of episodes in terminated")
        gamma = checks.fraction("gamma", gammas[0])
    ids, vectors = _states(columns, terminated, has_table)
    rho, probabilities = (np.ones(columns.rows), None) if has_rho else _ratios(columns)
    return {
        "reward": reward,
        "terminated": terminated,
        "truncated": truncated & ~terminated,
        "rho": rho,
        "probabilities": probabilities,
        "episode": episode,
        "ids": ids,
        "vectors": vectors,
        "gamma": gamma,
        "action": columns.left.get("action"),
    }


def _pairs(columns: _Columns) -> dict[str, str]:
    """Each column that describes the state, with the one that describes the next."""
    names = [name for name in columns.left if not _NOT_FEATURES.fullmatch(name)]
    partners = {re.sub(r"^next_?|_next(?=_\d+$|$)", "", name): name for name in names if "next" in name}
    pairs = {name: partners[name] for name in names if partners.get(name, name) != name}
    stems = {name.rstrip("0123456789") for name in pairs if name[-1].isdigit()}
    for name in names:
        if name not in (*pairs, *pairs.values()) and (name.startswith("next") or name.rstrip("0123456789") in stems):
            raise ValueError(f"column {name} has no partner; every feature needs both x and next_x")
    if not pairs:
        raise ValueError(f"the log has neither state and next_state nor features x and next_x, only {columns.found}")
    if "next_a" in columns.left and "state" not in pairs:
        raise ValueError("a and next_a may be actions or features; rename them action and next_action, or x and next_x")
    if len(stems) == 1 and all(name[-1].isdigit() for name in pairs):  # x2 comes before x10, however they were saved
        return dict(sorted(pairs.items(), key=lambda pair: (len(pair[0]), pair[0])))
    return pairs


def _holds_vectors(column: Any) -> bool:
    """A vector of one integer is an id, as replay buffers store them; a vector of one float is a feature."""
    first = np.asarray(next(iter(np.atleast_1d(column)), 0))
    return first.size > 1 or (first.ndim > 0 and first.dtype.kind == "f")


def _states(columns: _Columns, terminated: np.ndarray, has_table: bool) -> tuple[Any, Any]:
    """The state ids or the feature vectors, each as (now, next). What follows a termination may be left empty."""
    pairs = _pairs(columns)
    if "state" in pairs and len(pairs) > 1:
        if _holds_vectors(columns.left["state"]):
            rival = next(name for name in pairs if name != "state")
            raise ValueError(
                f"the state (or obs) holds vectors, and {rival} is a feature too; remove one pair of columns, "
                "or rename the state's pair x and next_x to use both"
            )
        for unused in [name for name in pairs if (name != "state") == has_table]:
            del columns.left[unused], columns.left[pairs.pop(unused)]
    now = [columns.array(name) for name in pairs]
    following = [columns.array(name, terminated) for name in pairs.values()]
    for (name, partner), one, other in zip(pairs.items(), now, following, strict=True):
        if one.shape != other.shape:
            raise ValueError(f"{name} has shape {one.shape}, but {partner} has {other.shape}")
    if "state" not in pairs or _holds_vectors(now[0]):
        return None, tuple([part.reshape(columns.rows, -1) for part in side] for side in (now, following))
    state, next_state = now[0].ravel(), following[0].ravel()
    next_state = np.where(terminated & ~(next_state >= 0), state, next_state)
    for name, ids in {"state": state, "next_state": next_state}.items():
        rule = "an id must be a whole number from 0 to 2³¹; name the columns x and next_x if they hold a feature"
        columns.require(name, ids, (ids >= 0) & (ids < 2**31) & (ids == np.floor(ids)), rule)
    return (state.astype(np.int64), next_state.astype(np.int64)), None


def _ratios(columns: _Columns) -> tuple[np.ndarray, Any]:
    names, rho = ("target_probability", "behavior_probability"), None
    if "rho" in columns.left:
        rho = columns.numbers("rho")
        columns.require("rho", rho, rho >= 0, "cannot be negative")
        if not all(name in columns.left for name in names):
            return rho, None
    if not any(name in columns.left for name in names):
        # Ratios under another name would otherwise be dropped, and off-policy data be taken for on-policy.
        if unknown := [name for name in columns.left if not _NOT_FEATURES.fullmatch(name)]:
            raise ValueError(
                f"the log has no ratios, but has a column {unknown[0]} that is not understood; if it holds ratios, "
                "rename it rho; if none are needed, remove it or give rho as 1"
            )
        return np.ones(columns.rows), None
    for name in names:
        columns.need(name)
    target, behavior = (columns.numbers(name) for name in names)
    columns.require(names[0], target, (target >= 0) & (target <= 1), "must lie in [0, 1]")
    columns.require(names[1], behavior, (behavior > 0) & (behavior <= 1), "must lie in (0, 1]: the action was taken")
    if rho is None:
        return target / behavior, (target, behavior)
    agree = np.abs(rho * behavior - target) <= 0.01 * (1 + rho)
    columns.require("rho", rho, agree, "the two probabilities give another ratio; remove rho, or them")
    return rho, (target, behavior)
