"""Reading and drawing recorded errors, for the plots against time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from triadjax.engine.result import Result
from triadjax.engine.scores import follows_gamma
from triadjax.report import rows
from triadjax.report.plots import style


def kept(result: Result, curve: str | None) -> str:
    """The name of the error to draw."""
    if not isinstance(result, Result):
        raise ValueError(f"curves need the result of tj.sweep itself, got a {type(result).__name__}")
    if curve == "weights":
        raise ValueError("curve is 'weights', but these plots draw one number a run; plot result.curves' w0, w1, ...")
    errors = [name for name in result.info["curves"] if name != "weights"]
    if not errors or curve not in (None, *errors):
        raise ValueError(f"this sweep kept no {curve or 'error'} curve; give tj.sweep curves={curve or 'rmsve'!r}")
    return curve or errors[0]


def settings(result: Result, configurations: Any) -> pd.DataFrame:
    """The summary's rows for some configuration numbers, or for a table that has that column."""
    if isinstance(configurations, pd.DataFrame):
        rows.require(configurations, "configuration")
        configurations = configurations["configuration"]
    if not 0 < (count := np.size(configurations)) <= style.MOST_LINES:
        raise ValueError(f"{count:,} configurations cannot be drawn as lines; choose from 1 to {style.MOST_LINES}")
    table = result.read("summary", configurations=configurations)
    if len(table) < len(np.unique(configurations)):
        raise ValueError("some of these configurations are not finished; resume the sweep or choose others")
    return table


def read(result: Result, table: pd.DataFrame, curve: str) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Each row's curves, (seeds, records), and their standard error if the sweep has averaged them already."""
    shape = len(table), -1, len(result.info["recorded"])
    frame = result.curves_of(table["configuration"])
    stderr = frame.get(f"{curve}_stderr")
    stderrs = [None] * len(table) if stderr is None else stderr.to_numpy().reshape(shape)[:, 0]
    return zip(frame[curve].to_numpy().reshape(shape), stderrs, strict=True)


def draw(
    ax: Axes, result: Result, table: pd.DataFrame, lines: Sequence[np.ndarray], linear_ratio: float
) -> list[Artist]:
    """A line for each row, named by the axes in which the rows differ. A triangle marks where it became infinite.

    The scale is logarithmic if the largest value is more than `linear_ratio` times the least.
    """
    positive = np.concatenate([line[np.isfinite(line) & (line > 0)] for line in lines])
    if positive.size and positive.max() > linear_ratio * positive.min():
        style.log_scale(ax, "y")
    elif not positive.size:  # every error is zero or infinite
        ax.set(ylim=(-0.05, 1), yticks=[0])
    steps, axes = np.array(result.info["recorded"]), result.info["axes"]
    # A value that follows from the others, like a default beta from gamma, tells no two lines apart.
    names = [name for name in rows.varying(table, axes) if name != "beta" or not follows_gamma(table)]
    handles: list[Artist] = []
    for number, (line, row) in enumerate(zip(lines, table[names or ["algorithm"]].to_dict("records"), strict=True)):
        look, finite = style.line_style(number), np.isfinite(line)
        label = rows.describe(row) + " (zero throughout)" * (not line.any())  # which a log scale cannot show
        marker = "o" if finite.sum() == 1 else ""
        handles += ax.plot(steps[finite], line[finite], marker=marker, label=label, **look)
        style.mark_top(ax, steps[np.isinf(line)][:1], look["color"])
    ax.set_xlim(0, 1.02 * steps[-1])
    return handles + [style.top_key()] * any(np.isinf(line).any() for line in lines)


def seed_note(result: Result, statistic: str) -> str:
    seeds = len(result.info["seeds"])
    return f"{statistic} of {seeds:,} seeds" * (seeds > 1)
