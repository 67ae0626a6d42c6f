"""The affine maps behind a batch, each derived once however many step sizes and inits share it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from triadjax.dynamics import cores
from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.broadcast import over
from triadjax.dynamics.expectation import Expectation, Inputs
from triadjax.dynamics.products import dense
from triadjax.dynamics.structure import Structure
from triadjax.dynamics.traces import mean_traces


@dataclass(frozen=True)
class Systems:
    """In configuration i, the weights y change by scale[i] · step[index[i]] @ (y, 1) on average."""

    batch: Batch  # one configuration for each system
    step: np.ndarray  # (systems, n, n + 1)
    last: np.ndarray | None  # the same for the last step of a cycle
    period: np.ndarray  # (systems,) the length of that cycle
    magnitude: np.ndarray  # entries of `step` err by a few roundings of this
    index: np.ndarray
    scale: Axis
    start: Axis  # (y, 1) at time 0

    def take(self, rows: np.ndarray) -> "Systems":
        return replace(self, index=self.index[rows], scale=self.scale.take(rows), start=self.start.take(rows))

    def per_period(self) -> tuple[np.ndarray, np.ndarray]:
        """The change over a whole cycle, and its magnitude."""
        if self.last is None:
            return self.step, self.magnitude
        change = self.last.copy()
        for period in np.unique(self.period[self.period > 1]):
            rows = self.period == period
            change[rows] = compose(self.last[rows], power(self.step[rows], int(period) - 1))
        growth = np.maximum(1, np.abs(change[..., :-1]).max((1, 2)))
        return change, self.magnitude * (self.period * growth)[:, None, None]


def huge(dtype: Any) -> float:
    """Entries are held near this, so that an overflowing power times an exact zero stays zero."""
    return 1e-3 * float(np.finfo(dtype).max) ** 0.5


def compose(later: Any, earlier: Any) -> Any:
    """The change that two changes make in turn. Never forming I + change is what lets tiny steps survive."""
    rows, columns = later.shape[-2:]
    # Each entry has a ceiling of its own, since equal ones would cancel and make an overflowing run stand still.
    uneven = 1 + np.sin(np.arange(1, rows * columns + 1) ** 1.5).reshape(rows, columns) / 2
    ceiling = (huge(later.dtype) * uneven).astype(later.dtype)
    return (later + earlier + later[..., :-1] @ earlier).clip(-ceiling, ceiling)


def power(change: np.ndarray, exponent: int) -> np.ndarray:
    result = change
    for bit in bin(exponent)[3:]:
        result = compose(result, result)
        if bit == "1":
            result = compose(change, result)
    return result


def systems_of(batch: Batch) -> Systems:
    structure = batch.structure
    kinds, index = batch.distinct("init", *["alpha"] * structure.proportional)
    scale = batch.axes["alpha"] if structure.proportional else Axis(np.ones(1), np.zeros(len(batch), int))
    unit = kinds.where(alpha=1.0) if structure.proportional else kinds
    others, other = unit.kinds("init", "gamma")

    # x − γx' can cancel, so the rounding error is also measured at γ = 0, where nothing does.
    ends = others if structure.affine_in_gamma else np.arange(len(unit))
    gammas = np.ones(len(ends)) if structure.affine_in_gamma else unit.column("gamma")
    both = derive(unit.take(np.append(others, ends)).where(gamma=np.append(0 * others, gammas)), Expectation.maps)
    at_zero, maps = ({name: each[rows] for name, each in both.items()} for rows in np.s_[: len(others), len(others) :])
    if structure.affine_in_gamma:
        gamma = unit.column("gamma")[:, None, None]
        slopes = {name: maps[name] - at_zero[name] for name in maps} | {"magnitude": maps["magnitude"]}
        maps = {name: at_zero[name][other] + gamma * slope[other] for name, slope in slopes.items()}
    magnitude = np.abs(maps["magnitude"]) + np.abs(at_zero["magnitude"])[other]
    period = structure.cycle({name: unit.column(name) for name in structure.free})
    inits, init = combinations([batch.axes["init"].index], len(batch))
    given = batch.axes["init"].take(inits).expand()
    starts = dense(over(Structure.start, structure, given[:, None, None]))[:, 0, 0]
    return Systems(
        batch=unit,
        step=maps["step"],
        last=maps.get("last"),
        period=np.broadcast_to(period, len(unit)).astype(int),
        magnitude=magnitude * (1e3 if structure.traced else 1),  # the solve for the mean traces loses digits too
        index=index,
        scale=scale,
        start=Axis(np.column_stack([starts, np.ones(len(starts))]), init),
    )


def derive(batch: Batch, function: Callable[[Expectation, Inputs, Any], Any], per_step: int = 0, **extra: Axis) -> Any:
    """`function(expectation, inputs, mean traces)` for each configuration.

    A function that keeps the steps apart, instead of averaging them, says how many entries it needs `per_step`.
    """
    expectation, structure = Expectation.of(batch.problem, batch.state_weights, batch.structure), batch.structure
    axes = {name: axis for name, axis in batch.axes.items() if name != "init"} | extra
    steps, averaged = len(expectation.edges.state), len((expectation.outcomes or expectation).edges.state)
    entries = steps * per_step if per_step else averaged * structure.size**2
    if structure.traced:
        entries += steps * sum(structure.trace_sizes) ** 2
    return cores.on_host(lambda inputs: function(expectation, inputs, mean_traces(expectation, inputs)), axes, entries)
