"""The figures of a parameter study."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from triadjax.engine import scores
from triadjax.engine.result import Result
from triadjax.report import rows
from triadjax.report.plots import curves, style

_FEW_SETTINGS = 7


def sensitivity(
    result: Result,
    ax: Axes | None = None,
    *,
    x: str = "alpha",
    by: Sequence[str] | str = "algorithm",
    score: str = "area",
    where: rows.Where | None = None,
    ceiling: float | None = None,
) -> Axes:
    """The score against one hyperparameter, a line for each group, with a band of one standard error.

    Each point is the best over the hyperparameters that are not named. Triangles on the top edge are scores above it.

    Args:
        by: the axes that tell the lines apart, such as ["algorithm", "lam"].
        score: "area", "final" or "final_rmspbe".
        where: the value or values to keep of other axes. Gamma, features and init are otherwise held at their first.
        ceiling: the top of the scale; by default it fits the settings that do not diverge.
    """
    by = [by] if isinstance(by, str) else list(by)
    table, note = _scores(result, score, [x, *by], where)
    if (table := table.dropna(subset=x)).empty or x == "algorithm":
        raise ValueError(f"x is {x!r}, but must be a hyperparameter of these algorithms, such as 'alpha'")
    tuned = [name for name in result.info["axes"] if table.groupby([x, *by], dropna=False)[name].nunique().max() > 1]
    table = scores.winners(table, [*by, x], score)
    groups = _groups(table, by, "lines")
    ax = style.prepare(ax, x, score)
    if style.is_logarithmic(table[x]):
        style.log_scale(ax, "x")
    top = _fit(ax, table, score, ceiling)
    handles: list[Artist] = []
    for number, (label, group) in enumerate(groups):
        look, (place, mean, stderr) = style.line_style(number), group[[x, score, f"{score}_stderr"]].to_numpy().T
        shown, shift = np.where(mean <= top, mean, np.nan), (number - (len(groups) - 1) / 2) * min(3, 12 / len(groups))
        handles += ax.plot(place, shown, marker=".", label=label, **look)
        _band(ax, place, shown, stderr, look["color"])
        _mark_above(ax, place, mean, top, look["color"], shift)
    style.legend(ax, handles + _top_keys(table[score], top))
    style.caption(ax, note, f"best over {', '.join(tuned)}" * bool(tuned), _band_note(result))
    return ax


def waterfall(
    result: Result,
    ax: Axes | None = None,
    *,
    by: Sequence[str] | str = "algorithm",
    score: str = "area",
    where: rows.Where | None = None,
    ceiling: float | None = None,
) -> Axes:
    """A dot for the score of every setting, a column for each group, under the share of settings above the scale.

    The arguments are those of `sensitivity`.
    """
    by = [by] if isinstance(by, str) else list(by)
    table, note = _scores(result, score, by, where)
    groups = _groups(table, by, "columns")
    ax = style.prepare(ax, "", score)
    top, random = _fit(ax, table, score, ceiling), np.random.default_rng(0)
    for number, (_, group) in enumerate(groups):
        color, mean = style.line_style(number)["color"], group[score].to_numpy()
        place = number + random.uniform(-0.3, 0.3, len(group))
        ax.plot(place[mean <= top], mean[mean <= top], "o", color=color, markersize=4, alpha=0.7, markeredgewidth=0)
        _mark_above(ax, place, mean, top, color)
        share = f"{100 * (mean > top).mean():.2g}%".replace("1e+02", "100")
        ax.annotate(share, (number, 1), (0, 6), ax.get_xaxis_transform(), "offset points", ha="center", size="x-small")
    labels = [style.plain(label, 20, 2) for label, _ in groups]
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if len(labels) > 4 else {}
    ax.set_xticks(range(len(labels)), labels, **slant)
    ax.set_xlim(-0.6, len(labels) - 0.4)
    style.legend(ax, [style.key("a setting", marker=".", linestyle=""), *_top_keys(table[score], top)])
    style.caption(ax, note, "percentages: settings above the scale", raised=True)
    return ax


def learning_curves(
    result: Result, ax: Axes | None = None, *, configurations: Any = None, curve: str | None = None
) -> Axes:
    """The mean error against time, with a band of one standard error. A triangle marks the first diverged run.

    Args:
        configurations: their numbers, or rows of `best`. By default all of a small result, and otherwise the best of
            each algorithm on the first task.
        curve: one of the errors that the sweep kept; the first by default.
    """
    curve, note = curves.kept(result, curve), ""
    if configurations is None:
        configurations = result.read("summary", ["configuration"])
        if len(configurations) > max(_FEW_SETTINGS, result.info["values"]["algorithm"]["count"]):
            score = scores.default_score(result)
            table, note = _scores(result, score, [], None)
            configurations, note = scores.winners(table, ["algorithm"], score), f"{note}; lowest {score}".lstrip("; ")
    table, steps = curves.settings(result, configurations), np.array(result.info["recorded"])
    ax, means = style.prepare(ax, "step", curve), []
    for number, (values, given) in enumerate(curves.read(result, table, curve)):
        (mean, stderr), color = scores.mean_and_stderr(values.T), style.line_style(number)["color"]
        _band(ax, steps, mean, stderr if given is None else given, color)
        means.append(mean)
    style.legend(ax, curves.draw(ax, result, table, means, linear_ratio=100))
    style.caption(ax, note, _band_note(result))
    return ax


def _scores(result: Result, score: str, drawn: list[str], where: rows.Where | None) -> tuple[pd.DataFrame, str]:
    """The scores that match, on one task unless tasks are drawn or chosen, and a note of which they are."""
    if not isinstance(result, Result):
        raise ValueError(f"scores need the result of tj.sweep itself, got a {type(result).__name__}")
    where = dict(where or {})
    rows.require(result)
    table = scores.scored(result, [*drawn, *where], score)
    table = rows.sample(table, list(table), where, len(table))[0]
    tasks = [name for name in scores.TASK if name in table and name not in (*drawn, *where)]
    held = {name: table[name].iloc[0] for name in rows.varying(table, tasks)}
    return table[rows.matches(table, held)], rows.describe(where | held)


def _groups(table: pd.DataFrame, by: list[str], drawn_as: str) -> list[tuple[str, pd.DataFrame]]:
    """Each group's name and rows."""
    groups = table.groupby(by, dropna=False)
    if len(groups) > style.MOST_LINES:
        raise ValueError(f"by={by} makes {len(groups):,} {drawn_as}; choose at most {style.MOST_LINES} with where=")
    return [(rows.describe(dict(zip(by, values, strict=True))), group) for values, group in groups]


def _fit(ax: Axes, table: pd.DataFrame, score: str, ceiling: float | None) -> float:
    """Set the vertical scale, and return its top. Scores run up to 1e100, which would flatten all the others."""
    finite = table[np.isfinite(table[score])]
    calm = finite[finite["observed"] != "diverges"]
    values = (calm if len(calm) else finite)[score].to_numpy()
    if ceiling is None:
        values = values[values <= 3 * np.quantile(values, 0.75, method="lower")] if len(values) else values
        ceiling = 1.1 * values.max(initial=0) or 1.0
    elif not 0 < ceiling < np.inf:
        raise ValueError(f"ceiling is {ceiling!r}, but must be a positive number")
    least = finite[score].min()
    if 0 < least < ceiling / 100:
        style.log_scale(ax, "y")
    ax.set_ylim(least / 2 if ax.get_yscale() == "log" else 0, ceiling)
    return ceiling


def _band(ax: Axes, x: np.ndarray, mean: np.ndarray, stderr: np.ndarray, color: str) -> None:
    known = np.isfinite(mean) & np.isfinite(stderr)
    if known.any():
        mean, stderr = np.where(known, mean, np.nan), np.where(known, stderr, np.nan)
        # Where one run carries the whole mean, the band reaches zero, which a log scale cannot follow.
        ax.fill_between(x, np.maximum(mean - stderr, mean / 100), mean + stderr, color=color, alpha=0.2, linewidth=0)


def _band_note(result: Result) -> str:
    return curves.seed_note(result, "mean ± standard error")


def _mark_above(ax: Axes, x: np.ndarray, values: np.ndarray, top: float, color: str, shift: float = 0) -> None:
    style.mark_top(ax, x[(values > top) & np.isfinite(values)], color, False, shift)
    style.mark_top(ax, x[np.isinf(values)], color, True, shift)


def _top_keys(values: pd.Series, top: float) -> list[Artist]:
    above = bool(((values > top) & np.isfinite(values)).any())
    keys: list[Artist] = [style.top_key("above the scale", filled=False)] if above else []
    return [*keys, style.top_key()] if np.isinf(values).any() else keys
