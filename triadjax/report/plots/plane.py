"""A sweep of any shape, laid out on two axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from triadjax.report import rows
from triadjax.report.plots import style

_SURVEY_ROWS = 20_000
_MOST_ROWS = 400_000
_MOST_CELLS = 200  # along one side
_MOST_LABELS = 20


class Side:
    """The cells along one side of the plane, and where each row falls."""

    def __init__(self, column: pd.Series) -> None:
        self.cell, self.values = pd.factorize(column, sort=True)
        self.count = len(self.values)
        # Names, and a few numbers that need not be evenly spaced, get equal cells with a label each.
        self.labelled = column.dtype.kind not in "fiu" or self.count <= 6
        self.logarithmic = column.dtype.kind == "f" and not self.labelled and style.is_logarithmic(self.values)
        centres = np.arange(self.count) if self.labelled else np.asarray(self.values, float)
        self.position = centres[self.cell]
        centres = np.log(centres) if self.logarithmic else centres
        ends = np.diff(centres)[[0, -1]] / 2 if self.count > 1 else (0.5, 0.5)
        edges = np.concatenate([centres[:1] - ends[0], (centres[1:] + centres[:-1]) / 2, centres[-1:] + ends[1]])
        self.merged = -(-self.count // _MOST_CELLS)
        self.cell, edges = self.cell // self.merged, np.append(edges[: -1 : self.merged], edges[-1])
        self.edges = np.exp(edges) if self.logarithmic else edges

    def mark(self, ax: Axes, which: str) -> None:
        axis = getattr(ax, f"{which}axis")
        if self.logarithmic:
            style.log_scale(ax, which)
        elif self.labelled:
            ticks = np.arange(0, self.count, -(-self.count // _MOST_LABELS))
            axis.set_ticks(ticks, [style.plain(rows.text(self.values[tick]), 18, 2) for tick in ticks])
        elif self.values.dtype.kind != "f":
            axis.set_major_locator(MaxNLocator(integer=True))
        ax.set(**{f"{which}lim": self.edges[[0, -1]]})


@dataclass
class Plane:
    """The rows to draw against columns `x` and `y`, and what was done with the other axes."""

    table: pd.DataFrame
    total: int  # the rows that `table` is a sample of
    x: str
    y: str | None
    held: dict[str, Any]
    pooled: list[str]

    @staticmethod
    def of(
        source: rows.Source,
        columns: Sequence[str],
        x: str | None,
        y: str | None,
        where: rows.Where | None,
        pool: Sequence[str] | str,
    ) -> "Plane":
        where, pool = dict(where or {}), [pool] if isinstance(pool, str) else list(pool)
        axes, named = rows.axes_of(source), [name for name in (x, y) if name]
        rows.require(source, *pool)
        survey = rows.sample(source, [*axes, *named], where, _SURVEY_ROWS)[0]
        free = [name for name in axes if name not in (*named, *where)]
        numbers = rows.hyperparameters(free)

        # Algorithms differ in their hyperparameters, so choose one first, unless they are needed as a side.
        own = survey[survey["algorithm"] == survey["algorithm"].iloc[0]]
        if "algorithm" in free and "algorithm" not in pool and len(named) + len(rows.varying(own, numbers)) >= 2:
            survey, where = own, where | {"algorithm": own["algorithm"].iloc[0]}
        others = rows.varying(survey, [*numbers, *(name for name in free if name not in numbers)])
        sides = iter([name for name in others if survey[name].notna().all()])
        x, y = x or next(sides, "algorithm"), y or next(sides, None)
        if x == y:
            raise ValueError(f"x and y are both {x!r}; name two different axes")
        others = [name for name in others if name not in (x, y)]

        def read(held: dict[str, Any]) -> "Plane":
            sides = [name for name in (x, y) if name]
            table, total = rows.sample(source, [*sides, *columns], where | held, _MOST_ROWS)
            for name in sides:
                if table[name].isna().any():
                    raise ValueError(f"some of these algorithms have no {name}; choose with where={{'algorithm': ...}}")
            pooled = [name for name in [*others, *where] if name in others or np.size(where[name]) > 1]
            return Plane(table, total, x, y, where | held, [name for name in pooled if name not in held])

        least: dict[str, Any] = {}
        for name in others:
            if name not in pool and len(values := survey.loc[rows.matches(survey, least), name].dropna()):
                least[name] = values.sort_values().iloc[0]
        plane = read(least)
        # Of listed configurations, such as a random search, a slice would leave next to nothing.
        return plane if not least or (plane.is_grid and plane.total > 1) else read({})

    @cached_property
    def sides(self) -> tuple[Side, Side]:
        blank = pd.Series(pd.Categorical.from_codes(np.zeros(len(self.table), int), [""]))
        return Side(self.table[self.x]), Side(self.table[self.y] if self.y else blank)

    @property
    def is_grid(self) -> bool:
        """Whether the rows fill at least half of the cells; a partial result may leave some empty."""
        return 2 * self.total >= self.sides[0].count * self.sides[1].count

    @property
    def notes(self) -> list[str]:
        merged = self.is_grid and any(side.merged > 1 for side in self.sides)
        pooled = self.pooled + ["neighbouring values"] * merged
        return [
            rows.describe(self.held),
            f"pooled over {', '.join(pooled)}" * bool(pooled),
            rows.sample_note(len(self.table), self.total),
        ]

    def share(self, flags: np.ndarray) -> np.ndarray:
        """In each cell (y, x), the share of its rows that are flagged; NaN if it has none."""
        across, up = self.sides
        shape = len(up.edges) - 1, len(across.edges) - 1
        cell = up.cell * shape[1] + across.cell
        flagged, count = (np.bincount(cell, weights, shape[0] * shape[1]) for weights in (flags, None))
        return (flagged / np.where(count > 0, count, np.nan)).reshape(shape)

    def axes(self, ax: Axes | None) -> Axes:
        ax = style.prepare(ax, self.x, self.y or "")
        for side, which in zip(self.sides, "xy", strict=True):
            side.mark(ax, which)
        if not self.y:
            ax.set_yticks([])
        return ax
