"""Many configurations of one algorithm on one problem."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from triadjax.dynamics import logs, measures, world
from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.structure import Structure
from triadjax.problems import Problem
from triadjax.problems.empirical import Empirical

MODES = ("expected", "iid", "markov", "logged")


@dataclass(frozen=True)
class Batch:
    problem: Problem
    mode: str
    structure: Structure
    axes: dict[str, Axis]  # features, gamma, each free hyperparameter, and init

    def __len__(self) -> int:
        return len(self.axes["gamma"].index)

    def take(self, rows: Any) -> "Batch":
        return replace(self, axes={name: axis.take(rows) for name, axis in self.axes.items()})

    def where(self, **values: Any) -> "Batch":
        """With these axes replaced, each by one value or by one for each configuration."""
        return replace(self, axes=self.axes | {name: Axis.of(new, len(self)) for name, new in values.items()})

    def kinds(self, *ignoring: str) -> tuple[np.ndarray, np.ndarray]:
        """A row of each kind when these axes are ignored, and the kind of each configuration."""
        return combinations(
            [axis.index for name, axis in self.axes.items() if name not in ignoring and len(axis.values) > 1], len(self)
        )

    def distinct(self, *ignoring: str) -> tuple["Batch", np.ndarray]:
        """As `kinds`, with those rows as a batch."""
        rows, kind = self.kinds(*ignoring)
        return self.take(rows), kind

    def column(self, name: str) -> np.ndarray:
        return self.axes[name].expand()

    @property
    def state_weights(self) -> np.ndarray:
        """How often each state is updated."""
        return self.problem.visits if self.mode == "markov" else self.problem.state_weights

    @cached_property
    def scoring(self) -> dict[str, Axis]:
        if isinstance(self.problem, Empirical):
            return logs.scoring_axes(self.problem, self.axes["features"])
        if self.structure.parametric:
            rule = self.structure.template.core
            return world.scoring_axes(self.problem, rule, self.axes["features"], self.axes["gamma"])
        return measures.scoring_axes(self.problem, self.axes["features"], self.axes["gamma"])
