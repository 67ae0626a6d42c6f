"""A checked sweep, cut into chunks that any process can compute on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from triadjax.dynamics import cores, logs
from triadjax.dynamics.batch import MODES
from triadjax.dynamics.simulate import Schedule, step_cost
from triadjax.dynamics.world import projects
from triadjax.engine.grid import Block, Grid, make_grid
from triadjax.problems import Problem, checks
from triadjax.problems.empirical import Empirical

MAX_RUNS = 10**10
MAX_SEEDS = 10**6
MAX_RECORDS = 10**5
MAX_WEIGHTS = 4096  # for an algorithm whose matrix is needed
_CHUNK_ENTRIES = 2**23
_CHUNK_WORK = 4e10  # multiply-adds: a few seconds, which is all that an interruption can lose


class Chunk(NamedTuple):
    block: int
    start: int  # configurations of that block
    stop: int
    first: int  # the number of its first configuration in the whole sweep


@dataclass(frozen=True)
class Plan:
    """Everything that determines a sweep's tables. Its chunks do not depend on the machine."""

    grid: Grid
    mode: str
    seeds: np.ndarray
    schedule: Schedule | None  # None for a prediction without runs
    predict: bool = True
    full: bool = False
    mean_curves: bool = False

    @property
    def runs(self) -> int:
        return self.grid.size * len(self.seeds)

    @cached_property
    def chunks(self) -> list[Chunk]:
        chunks, first = [], 0
        for number, block in enumerate(self.grid.blocks):
            length = self._chunk_length(block)
            starts = range(0, block.size, length)
            chunks += [Chunk(number, start, min(start + length, block.size), first + start) for start in starts]
            first += block.size
        return chunks

    def _chunk_length(self, block: Block) -> int:
        """As many configurations as fit, in whole turns of the fastest axes so that they share their work."""
        size, schedule = block.structure.size, self.schedule
        entries, work = 40 + size, 0.0
        if schedule is not None:
            entries += schedule.records * sum(size if name == "weights" else 1 for name in schedule.curves)
            stepped = self.mode != "expected" or not block.structure.affine
            cost = step_cost(self.grid.problem, block.structure, self.mode) if block.structure.parametric else 3 * size
            work = (cost + 8) * schedule.steps if stepped else 0
        if self.predict and self.mode in ("iid", "markov") and block.structure.affine:
            work += 1e5 * size / len(self.seeds)
        if (block.structure.affine and self.predict) or (block.structure.affine_update and self.mode == "expected"):
            # Matrices, which neighbours share.
            unread = (
                ["alpha"] * block.structure.proportional if block.structure.affine else block.structure.only_in_apply
            )
            sharing = ["init", *unread]
            lengths = [n for factor, n in zip(block.factors, block.shape, strict=True) if factor.keys() <= {*sharing}]
            entries += 6 * size**2 // (math.prod(lengths) * (1 if self.grid.per_seed else len(self.seeds)))
        length = max(1, int(min(_CHUNK_ENTRIES / entries, max(_CHUNK_WORK / (work + 1), 512)) / len(self.seeds)))
        turn = max(turn for turn in np.cumprod([1, *block.shape[::-1]]).tolist() if turn <= length)
        turns = block.size // turn
        return turn * -(-turns // -(-turns // (length // turn)))


def make_plan(
    problem: Problem,
    algorithm: Any = "td",
    *,
    mode: str = "expected",
    steps: int | None = None,
    records: int = 100,
    seeds: int | Sequence[int] | None = None,
    predict: bool = True,
    full: bool = False,
    run: bool = True,
    curves: Sequence[str] | str | None = None,
    mean_curves: bool = False,
    dtype: str = "float64",
    log: Any = None,
    configurations: Any = None,
    per_seed: Sequence[str] | str = (),
    **axes: Any,
) -> Plan:
    """Check the arguments of `sweep`, which documents them. Without `run`, the plan only predicts."""
    problem, log = logs.admit(problem, log, mode, axes, configurations)
    curves = logs.measures_of(problem)[0] if curves is None else curves
    curves = (curves,) if isinstance(curves, str) else tuple(dict.fromkeys(curves))
    choices = [("mode", mode, MODES), ("dtype", dtype, ("float64", "float32"))]
    for kind, name, known in choices + [("curve", curve, (*logs.measures_of(problem), "weights")) for curve in curves]:
        if name not in known:
            raise checks.unknown(kind, name, known)
    if (mode == "logged") != (log is not None):
        raise ValueError("mode='logged' and log=, a DataFrame of transitions, go together; give both or neither")
    with cores.exact():
        grid = make_grid(problem, algorithm, axes, configurations, per_seed)
    for block in grid.blocks:
        if block.structure.parametric:
            _check_parametric(grid.problem, block, mode, curves)
        logs.check_algorithm(problem, block.structure, mode)
        _check_block(block, mode, predict)

    replay = None if log is None else logs.replay_of(problem, log)
    longest = 10**15 if log is None else len(log)
    steps = checks.whole("steps", (1000 if log is None else longest) if steps is None else steps, most=longest)
    records = min(checks.whole("records", records, most=MAX_RECORDS), steps)
    schedule = Schedule(steps, records, curves, dtype, replay) if run else None
    plan = Plan(grid, mode, _seeds(seeds, grid), schedule, bool(predict), bool(full), bool(mean_curves))
    if plan.runs > MAX_RUNS:
        raise ValueError(f"this sweep has {plan.runs:,} runs and the limit is {MAX_RUNS:,}; shorten an axis")
    return plan


def _check_block(block: Block, mode: str, predict: bool) -> None:
    structure = block.structure
    if mode == "iid" and structure.traced:
        raise ValueError(
            f"{block.label} carries traces along a trajectory, which independent samples lack; use mode='markov'"
        )
    if mode == "logged" and structure.template.double_samples:
        raise ValueError(f"{block.label} needs two samples from each state, which a log lacks; use mode='markov'")
    if structure.affine and structure.size > MAX_WEIGHTS and (predict or mode == "expected"):
        raise ValueError(
            f"{block.label} has {structure.size:,} weights and the limit for its matrix is {MAX_WEIGHTS:,}; "
            "use fewer features, or a sampled mode with predict=False"
        )


def _check_parametric(problem: Problem, block: Block, mode: str, curves: tuple[str, ...]) -> None:
    rule, label = block.structure.template.core, block.label
    if isinstance(problem, Empirical):
        raise ValueError(f"{label} needs a model to score it; replay the log on a Problem, with mode='logged' and log=")
    if "rmspbe" in curves and not projects(rule):
        raise ValueError(f"curves has 'rmspbe', but {label} has no fixed features to project on; use 'rmsbe'")
    modes = {"rollout": ("markov",), "episode": ("expected", "markov", "logged")}.get(rule.memory, MODES)
    if mode not in modes or (mode == "logged" and getattr(rule, "looks_ahead", False)):
        raise ValueError(f"{label} needs steps that mode={mode!r} does not give; use mode='markov'")
    # At epsilon = 1 a rule follows the problem's behaviour, whatever its weights.
    acts = getattr(rule, "acts", False) and np.any(block.tables.get("epsilon", 0) != 1)
    if acts and (mode == "logged" or (mode == "iid" and "state_weights" not in problem.keywords())):
        raise ValueError(
            f"{label} chooses its own actions, which cannot change the states that mode={mode!r} visits; "
            "use mode='markov', or epsilon=1 for the problem's fixed behaviour"
        )


def _seeds(seeds: Any, grid: Grid) -> np.ndarray:
    lengths = {name: len(grid.blocks[0].tables[name]) for name in grid.per_seed}
    seeds = next(iter(lengths.values()), 1) if seeds is None else seeds
    if isinstance(seeds, Sequence | np.ndarray) and not isinstance(seeds, str):
        checks.whole("the number of seeds", len(seeds), most=MAX_SEEDS)
        numbers = np.array([checks.whole("each seed", seed, 0) for seed in seeds])
        if len(np.unique(numbers)) < len(numbers):
            raise ValueError("seeds has repeats, which would count one stream twice; give distinct seeds")
    else:
        numbers = np.arange(checks.whole("seeds", seeds, most=MAX_SEEDS))
    for name, length in lengths.items():
        if length != len(numbers):
            raise ValueError(f"{name} is paired with the seeds, but has {length} entries for {len(numbers)} seeds")
    return numbers
