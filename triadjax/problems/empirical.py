"""A log as the engine sees it: a problem whose steps are the logged ones, each as likely as it was frequent."""

from typing import Any, NoReturn

import numpy as np

from triadjax.problems import checks
from triadjax.problems.logged import Log
from triadjax.problems.problem import Problem

MAX_FEATURE_ENTRIES = 2**25


class Empirical(Problem):
    """The distribution of a log's rows. It has no model, so nothing here has a size of states squared.

    Its states are the log's ids or, without them, its distinct feature vectors.
    """

    def __init__(self, log: Log) -> None:
        self.log, self.name = log, log.name
        self.gamma = np.nan if log.gamma is None else log.gamma
        if log.ids is None:
            self.features, self.state, self.next_state = _distinct_vectors(log)
        else:
            self.features, (self.state, self.next_state) = log.feature_table(), log.ids
        self.init = np.ones(log.dim)
        self.state_weights = self.visits = self.start = np.bincount(self.state, minlength=self.states) / len(log)
        self.terminal = np.isin(np.arange(self.states), self.next_state[log.terminated])  # some episode ended here
        self._frozen = True

    def __repr__(self) -> str:
        return repr(self.log)

    def keywords(self) -> dict[str, Any]:
        """All that a sweep of this log depends on."""
        log, given = self.log, {name: getattr(self, name) for name in ("name", "features", "state", "next_state")}
        given |= {name: getattr(log, name) for name in ("reward", "terminated", "truncated", "rho")}
        given |= dict(zip(("target_probability", "behavior_probability"), log.probabilities or (), strict=False))
        return given | ({} if log.gamma is None else {"gamma": log.gamma})

    @property
    def states(self) -> int:
        return len(self.features)

    def check_gamma(self, gamma: np.ndarray, evaluating: bool = True) -> None:
        checks.require_fractions("gamma", gamma)

    def _lacks_model(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(f"this needs a model and whole policies, but {self.name} is a log; use a Problem")

    transitions = rewards = behavior = target = property(_lacks_model)  # type: ignore[assignment]
    replace = _lacks_model


def _distinct_vectors(log: Log) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct feature vectors, and which of them each row leaves and enters."""
    if (entries := len(log) * log.dim) > MAX_FEATURE_ENTRIES:
        raise ValueError(
            f"{log.name} has {entries:,} feature values and the limit for a sweep is {MAX_FEATURE_ENTRIES:,}; "
            "sweep fewer rows, or diagnose the whole log"
        )
    vectors = np.concatenate(log.features_at(np.arange(len(log))))
    vectors = np.add(vectors, 0, order="C")  # −0 becomes 0, so that equal vectors have equal bytes
    import pandas as pd

    number = pd.factorize(vectors.view(f"V{8 * log.dim}").ravel().astype(object))[0]
    return vectors[np.unique(number, return_index=True)[1]], number[: len(log)], number[len(log) :]
