"""From a sweep's arguments to numbered configurations, none of which exists until its chunk is asked for."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from triadjax.algorithms import Algorithm, resolve
from triadjax.algorithms.names import check_range
from triadjax.dynamics.axes import Axis
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.rollout import DIVERGED
from triadjax.dynamics.structure import Structure, inspect
from triadjax.problems import Problem, checks

STACKS = ("features", "init")  # axes of arrays, which tables show by position


@dataclass(frozen=True)
class Block:
    """The configurations of one compiled algorithm: a product of factors, the last of which varies fastest."""

    label: str
    structure: Structure
    tables: dict[str, np.ndarray]  # the values of each axis
    factors: list[dict[str, np.ndarray]]  # positions in the tables; the axes of one factor advance together
    constants: dict[str, Any]  # columns that are compiled in; None stands for gamma
    seeded: bool = False  # a network that was given no init, so that each seed draws its own

    @property
    def shape(self) -> list[int]:
        return [len(next(iter(factor.values()))) for factor in self.factors]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def axes(self, start: int, stop: int) -> dict[str, Axis]:
        """Configurations `start` to `stop`. An axis that is paired with the seeds is at position 0."""
        count, inner = stop - start, self.size
        positions = dict.fromkeys(self.tables, np.zeros(count, int))
        for factor, length in zip(self.factors, self.shape, strict=True):
            inner //= length
            turns = np.arange(start // inner, (stop - 1) // inner + 1)
            repeats = np.minimum((turns + 1) * inner, stop) - np.maximum(turns * inner, start)
            positions |= {name: index[turns % length].repeat(repeats) for name, index in factor.items()}
        return {name: Axis(table, positions[name]) for name, table in self.tables.items()}


@dataclass(frozen=True)
class Grid:
    problem: Problem
    blocks: list[Block]
    per_seed: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(block.label for block in self.blocks))

    @cached_property
    def parameters(self) -> list[str]:
        """The columns that hold a number or a switch, alpha and gamma first."""
        names = dict.fromkeys(name for block in self.blocks for name in (*block.tables, *block.constants))
        return sorted(
            (name for name in names if name not in STACKS), key=lambda name: (name != "alpha", name != "gamma")
        )

    def batch(self, block: Block, start: int, stop: int, mode: str) -> Batch:
        return Batch(self.problem, mode, block.structure, block.axes(start, stop))


def make_grid(
    problem: Problem,
    algorithm: Any,
    axes: dict[str, Any],
    configurations: Any = None,
    per_seed: Sequence[str] | str = (),
) -> Grid:
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a triadjax.Problem, such as tj.problems.baird(); got {problem!r:.80}")
    per_seed = (per_seed,) if isinstance(per_seed, str) else tuple(per_seed)
    for name in per_seed:
        if name not in STACKS:
            raise checks.unknown("per_seed axis", name, STACKS)
    axes = {name: values for name, values in axes.items() if values is not None}
    listed = list(algorithm) if isinstance(algorithm, list | tuple) else [algorithm]
    if not listed:
        raise ValueError("algorithm is empty; name at least one")
    algorithms = [resolve(item).for_problem(problem) for item in listed]
    frames = _frames(problem, algorithms, configurations, axes, per_seed)

    known = dict.fromkeys(name for item, _ in frames for name in ("gamma", *STACKS, *_sweepable(item)))
    for name in (*axes, *(name for _, frame in frames for name in frame)):
        if name not in known:
            labels = ", ".join(dict.fromkeys(item.label for item, _ in frames))
            raise ValueError(f"{checks.unknown('argument', name, known)} (the axes of {labels})")
    features = _stack("features", axes.get("features", problem.features), problem.features.shape[:-1], None)
    blocks = [block for item, frame in frames for block in _blocks(problem, item, features, axes, frame, per_seed)]
    return Grid(problem, blocks, per_seed)


def _frames(
    problem: Problem, algorithms: list[Algorithm], configurations: Any, axes: dict[str, Any], per_seed: tuple[str, ...]
) -> list[tuple[Algorithm, dict[str, np.ndarray]]]:
    """Each algorithm, with the columns of the given configurations that it runs."""
    if configurations is None:
        return [(item, {}) for item in algorithms]
    import pandas as pd

    if not isinstance(configurations, pd.DataFrame) or configurations.empty:
        raise ValueError("configurations must be a DataFrame with a column per axis and at least one row")
    for name in configurations:
        if name in per_seed or (name in axes and name not in STACKS):
            raise ValueError(f"{name} is both a column of configurations and an argument; give it once")
    parts = [(item, configurations) for item in algorithms]
    if "algorithm" in configurations:
        by_label = {item.label: item for item in algorithms}
        rows = configurations.groupby("algorithm", sort=False, dropna=False)
        parts = [(by_label.get(str(name)) or resolve(name).for_problem(problem), part) for name, part in rows]
    # An empty cell belongs to another algorithm's hyperparameter.
    return [
        (item, {name: part[name].to_numpy() for name in part if name != "algorithm" and part[name].notna().any()})
        for item, part in parts
    ]


def _sweepable(algorithm: Algorithm) -> dict[str, Any]:
    switches = {name: value for name, value in algorithm.switches().items() if isinstance(value, bool | int | float)}
    return algorithm.hyperparameters() | switches


def _blocks(
    problem: Problem,
    algorithm: Algorithm,
    features: np.ndarray,
    axes: dict[str, Any],
    frame: dict[str, np.ndarray],
    per_seed: tuple[str, ...],
) -> list[Block]:
    """One block for each combination of the algorithm's switches."""
    given = {"gamma": problem.gamma} | _sweepable(algorithm)
    given |= {name: values for name, values in (axes | frame).items() if name in given}
    values = {name: _values(name, value) for name, value in given.items() if value is not None}
    problem.check_gamma(values["gamma"], evaluating=not getattr(algorithm.core, "controls", False))
    switches = {
        name: _switch(name, kind, values.pop(name)) for name, kind in algorithm.switches().items() if name in values
    }
    # A hyperparameter that is zero throughout is compiled in, which is how TD(0) comes to carry no trace.
    zeros = {name: 0.0 for name, table in values.items() if name != "gamma" and len(table) == 1 and not table[0]}
    free = tuple(sorted(values.keys() - {"gamma", *zeros}, key=lambda name: (name == "alpha", name == "eta", name)))
    defaults = {name: None for name, value in given.items() if value is None}

    blocks = []
    for choice in itertools.product(*(dict.fromkeys(options) for options in switches.values())):
        chosen = dict(zip(switches, choice, strict=True))
        rows = np.ones(len(next(iter(frame.values()), [0])), bool)
        for name in frame.keys() & chosen.keys():
            rows &= np.array(switches[name]) == chosen[name]
        if not rows.any():
            continue
        variant = algorithm.replace(**chosen, **zeros)
        default = variant.core.initial(problem, features[0])
        init = _stack("init", axes.get("init", default), (), len(default))
        checks.require(
            "init", init, np.abs(init) < 1e-10 * DIVERGED, f"must be well below {DIVERGED:g}, which counts as diverged"
        )
        tables = {"features": features, **{name: values[name] for name in ("gamma", *free)}, "init": init}
        together = {"": np.flatnonzero(rows)}
        for name in frame.keys() & tables.keys():
            if name in STACKS:
                together[name] = _positions(name, frame[name], len(tables[name]))[rows]
            else:
                tables[name], together[name] = np.unique(tables[name][rows], return_inverse=True)
        alone = [{name: np.arange(len(table))} for name, table in tables.items() if name not in (*together, *per_seed)]
        factors = [{name: index for name, index in together.items() if name or len(together) == 1}, *alone]
        structure = inspect(variant, free, init.shape[-1], features.shape[-1])
        seeded = "init" not in axes and structure.parametric and variant.core.network is not None
        blocks.append(Block(variant.label, structure, tables, factors, zeros | defaults | chosen, seeded))
    return blocks


def _values(name: str, value: Any) -> np.ndarray:
    values = np.atleast_1d(checks.numbers(name, value))
    if values.ndim > 1:
        raise ValueError(f"{name} must be a number or a flat sequence, got shape {values.shape}")
    check_range(name, values)
    return values


def _switch(name: str, default: Any, values: np.ndarray) -> list[Any]:
    options = [type(default)(value) for value in values]
    checks.require(name, values, values == np.array(options), f"must be of type {type(default).__name__}")
    return options


def _stack(name: str, value: Any, leading: tuple[int, ...], dim: int | None) -> np.ndarray:
    array = checks.numbers(name, value)
    stack = array[None] if array.ndim == len(leading) + 1 else array
    if stack.ndim != len(leading) + 2 or stack.shape[1:] != (*leading, dim or stack.shape[-1]):
        one = ", ".join(map(str, (*leading, dim or "d")))
        raise ValueError(f"{name} has shape {array.shape}, but must be ({one}) or a stack (n, {one})")
    return stack


def _positions(name: str, column: np.ndarray, length: int) -> np.ndarray:
    positions = checks.numbers(name, column)
    checks.require(name, positions, np.isin(positions, np.arange(length)), f"must be a position in a stack of {length}")
    return positions.astype(int)
