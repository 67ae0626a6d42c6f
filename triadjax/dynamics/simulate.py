"""Running a batch: choosing its process and handing it to the tiles."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from triadjax.dynamics import tiles
from triadjax.dynamics.agents import Agent, Mean, source_of
from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.expectation import Expectation, Inputs, columns
from triadjax.dynamics.expected import Affine, Averaged
from triadjax.dynamics.lanes import LONGEST_INLINE_PRODUCT
from triadjax.dynamics.rollout import Rollout, Sampled, checkpoints
from triadjax.dynamics.streams import Replay
from triadjax.dynamics.structure import Structure
from triadjax.dynamics.systems import Systems, derive
from triadjax.dynamics.tiles import Outputs
from triadjax.dynamics.world import World
from triadjax.problems import Problem

_MOST_CANCELLATION = 1e4
_MOST_LEAPS = 10**6
_LARGEST_IN_LANES = 64
_NARROW_TILE_COST = 30_000  # beyond this, a wide tile of networks no longer fits in the cache


@dataclass(frozen=True)
class Schedule:
    """How long runs last and what is kept of them."""

    steps: int
    records: int
    curves: tuple[str, ...] = ("rmsve",)
    dtype: str = "float64"
    log: Replay | None = None

    @property
    def times(self) -> np.ndarray:
        return checkpoints(self.steps, self.records)

    @property
    def recorded(self) -> np.ndarray:
        return self.times[:: (len(self.times) - 1) // self.records][1:]


def simulate(
    batch: Batch, seed: Axis, schedule: Schedule, systems: Systems | None, scoring: dict[str, Axis]
) -> Outputs:
    """One run for each configuration of `batch`. `systems` are its affine maps, if it follows them."""
    structure = batch.structure
    if systems is not None:
        return _follow(systems, structure.size, {"gamma": batch.axes["gamma"]} | scoring, schedule)
    if structure.parametric:
        expected, cost = batch.mode == "expected", step_cost(batch.problem, structure, batch.mode)
        axes = ({} if expected else {"seed": seed}) | batch.axes | scoring
        tiling: dict[str, Any] = {}
        if cost > _NARROW_TILE_COST and jax.default_backend() == "cpu":
            tiling = {"width": min(8, len(batch)), "share": [name for name in axes if not np.ptp(axes[name].index)]}
        return roll(agent_of(batch, schedule.log), axes, schedule, structure.size, cost, probe=expected, **tiling)
    if batch.mode == "expected":
        return _average(batch, scoring, schedule)
    source = schedule.log or source_of(batch.problem, batch.mode, structure)
    axes = {"seed": seed} | batch.axes | scoring
    # With traces, pairs of steps cost more to compile than they save.
    process = Sampled(
        source, structure, paired=structure.affine and not (structure.traced or structure.template.averages)
    )
    prefer = _worth_sharing(structure, int(schedule.times[1]))
    return roll(process, axes, schedule, structure.size, 3 * structure.size, prefer=prefer)


def _worth_sharing(structure: Structure, gap: int) -> dict[str, int]:
    """How many sampled runs must have an input in common to be better off in a tile of their own.

    Lanes with streams of their own must gather each feature, which takes ten times as long as using it. Against that,
    a narrow tile is slow at the checkpoints, which come every `gap` steps.
    """
    fewest = {"seed": min(2 + 3 * structure.dim // gap, 16), "features": 10}
    if structure.dim > LONGEST_INLINE_PRODUCT:  # most of the time goes on scoring, which sharing does not shorten
        return fewest
    if not structure.traced:
        return fewest | {"gamma": 24}
    return fewest | {name: 16 for name in ("gamma", *structure.free) if name not in ("alpha", "eta")}


def roll(
    process: Any, axes: dict[str, Axis], schedule: Schedule, state: int, cost: float, probe: bool = False, **plan: Any
) -> Outputs:
    """Run `process` for each configuration. It touches `state` entries and makes `cost` multiply-adds in a step."""
    kernel = Rollout(process, schedule.times, schedule.records, schedule.curves, probe)
    if schedule.dtype != "float64":
        kernel, axes = jax.tree.map(lambda a: a.astype(schedule.dtype) if a.dtype == float else a, (kernel, axes))
    kept = sum(state if name == "weights" else 1 for name in schedule.curves)
    plan.setdefault("work", cost * schedule.steps)
    return tiles.run(kernel, axes, state=state, outputs=schedule.records * kept + state + 16, **plan)


def agent_of(batch: Batch, log: Replay | None) -> Mean:
    """The process of a rule that controls or uses a network."""
    structure, rule = batch.structure, batch.structure.template.core
    world = World.of(batch.problem, rule)
    if batch.mode == "expected":
        return Mean(world, structure)
    source = log or source_of(batch.problem, batch.mode, structure)
    return Agent(world, structure, source=source, chooses=rule.controls and log is None)


def step_cost(problem: Problem, structure: Structure, mode: str) -> int:
    """Multiply-adds in one step of a rule that controls or uses a network, roughly."""
    one_row = mode != "expected" and structure.template.core.memory in ("latest", "rollout")
    return 5 * structure.size * (2 if one_row else problem.states)


def _average(batch: Batch, scoring: dict[str, Axis], schedule: Schedule) -> Outputs:
    structure = batch.structure

    def means(expectation: Expectation, inputs: Inputs, traces: Any) -> Any:
        if not structure.affine_update:
            return traces
        return jax.tree.map(lambda leaf: columns(leaf)[:, 0], expectation.probed(inputs, traces)[0])

    kinds, kind = batch.distinct("init", *structure.only_in_apply)
    axes = {"mean": Axis(derive(kinds, means), kind)} | batch.axes | scoring
    expectation = Expectation.of(batch.problem, batch.state_weights, structure)
    cost = structure.size * (structure.size if structure.affine_update else 4 * len(expectation.edges.state))
    return roll(Averaged(expectation), axes, schedule, structure.size, cost, probe=True)


def _follow(systems: Systems, size: int, scoring: dict[str, Axis], schedule: Schedule) -> Outputs:
    maps = {"step": systems.step} | ({} if systems.last is None else {"last": systems.last})
    periods, period = np.unique(systems.period, return_inverse=True)
    gap = int(np.diff(schedule.times).min())
    axes = {
        "period": Axis(periods, period[systems.index]),
        "system": Axis(maps, systems.index),
        "scale": systems.scale,
        "start": systems.start,
    } | scoring
    structure, count, large = systems.batch.structure, len(systems.index), size > LONGEST_INLINE_PRODUCT

    # A large matrix's power is computed once for all its inits, and only if that beats stepping.
    leap_cost = size**2 * (size * np.log2(2 * gap) + 2 * len(schedule.times))
    powers = len(combinations([systems.index, systems.scale.index], count)[0]) if large else count
    if gap == 1 or (large and leap_cost * powers > size**2 * schedule.steps * count):
        share = ["period", "system"] if large else ["period"]
        return roll(Affine(structure, leaps=False), axes, schedule, size, size**2, probe=True, share=share)

    # Many middling matrices, each with few inits, are still squared faster side by side than one at a time.
    in_lanes = not large or (count >= 64 and size * max(1, count / powers / 2) <= _LARGEST_IN_LANES)

    def leap(rows: np.ndarray, longest: int) -> Outputs:
        chosen = {name: axis.take(rows) for name, axis in axes.items()}
        chosen["stride"] = Axis(periods * np.maximum(1, (longest + 1) // periods - 1), chosen["period"].index)
        share = ["period", "stride", *([] if in_lanes else ["system", "scale"])]
        work = leap_cost + size**2 * schedule.steps / longest
        return roll(Affine(structure, leaps=True), chosen, schedule, size**2, 0, probe=True, share=share, work=work)

    # Squaring through a large transient amplifies rounding that plain iteration would not, so those runs leap less.
    rows = np.arange(count)
    outputs = latest = leap(rows, gap)
    while gap > 1 and schedule.steps / gap < _MOST_LEAPS:
        rows, gap = rows[latest["cancellation"] > _MOST_CANCELLATION * size], max(1, gap // 16)
        if not len(rows):
            break
        latest = leap(rows, gap)
        outputs.parts += [(rows[part], arrays) for part, arrays in latest.parts]
    return outputs
