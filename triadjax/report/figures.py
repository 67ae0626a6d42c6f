"""The figures that suit a result, as images for its page."""

import base64
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from triadjax.engine.result import Result
from triadjax.report import plots, rows
from triadjax.report.plots import growth, style

_MOST_PHASE_DIAGRAMS = 4
_MOST_CURVE_ENTRIES = 2 * 10**6
_DPI = 140


class Picture(NamedTuple):
    title: str
    explanation: str
    png: str = ""  # in base 64; empty where the explanation says why there is no figure


def pictures(result: Result, sample: pd.DataFrame, score: str | None) -> Iterator[Picture]:
    """`sample` is some or all of the summary, and `score` is that of the parameter study, if there is to be one."""
    source = sample if len(sample) == result.finished else result
    numbers = rows.hyperparameters(result.info["axes"])
    swept = {label: rows.varying(own, numbers) for label, own in sample.groupby("algorithm")}
    if len(sample) > 1:
        yield from _phase_diagrams(source, swept, result.info["predict"])
    if result.info["full"] and "lyapunov" in sample and sample["lyapunov"].notna().any():
        yield _stability_regions(source, sample.dropna(subset="lyapunov")["algorithm"].iloc[0])
    if result.info["predict"] and np.isfinite(sample[["predicted_rate", "observed_rate"]]).all(axis=1).sum() > 1:
        note = "A run leaves the line if it is short for its rate, and has no rate if it is over in a few records."
        yield _picture("Growth rates", note, plots.rates, source)
    if set(result.info["curves"]) - {"weights"}:
        yield _trajectories(result, sample)
    if score and any("alpha" in names for names in swept.values()) and len(swept) <= style.MOST_LINES:
        note = "A setting with one diverged run has an infinite score."
        yield _picture("Sensitivity to the step size", note, plots.sensitivity, result, score=score)


def _phase_diagrams(source: rows.Source, swept: dict[Any, list[str]], predicted: bool) -> Iterator[Picture]:
    """`swept` has the hyperparameters that vary for each algorithm."""
    note = "Colour is what the runs did." + " The outline is predicted without them." * predicted
    first, *others = swept.values()
    if len(first) <= 1 and all(names == first for names in others):  # the algorithms can be the rows of one diagram
        yield _picture("Phase diagram", note, plots.phase_diagram, source)
        return
    for label in list(swept)[:_MOST_PHASE_DIAGRAMS]:
        yield _picture(f"Phase diagram of {label}", note, plots.phase_diagram, source, where={"algorithm": label})
    if len(swept) > _MOST_PHASE_DIAGRAMS:
        yield Picture("Other algorithms", "Draw their phase diagrams with tj.plots.phase_diagram.")


def _stability_regions(source: rows.Source, label: str) -> Picture:
    title = "Three kinds of stability"
    note = "The mean, the mean square and the paths are stable at different step sizes. Runs follow the paths."
    try:
        return _picture(title, note, plots.stability_regions, source, where={"algorithm": label})
    except ValueError as error:  # listed configurations have no regions
        return Picture(title, f"Not drawn: {error}.")


def _trajectories(result: Result, sample: pd.DataFrame) -> Picture:
    info = result.info
    chosen = growth.spread_of_rates(sample, info["steps"])
    if len(chosen) * len(info["recorded"]) * (1 if info["mean_curves"] else len(info["seeds"])) > _MOST_CURVE_ENTRIES:
        return Picture("Trajectories", "These curves are too large to read here; use tj.plots.trajectories.")
    note = f"{len(chosen)} of the configurations, chosen for a spread of growth rates."
    note = note if len(chosen) < result.finished else ""
    return _picture("Trajectories", note, plots.trajectories, result, configurations=chosen)


def _picture(title: str, explanation: str, plot: Callable[..., Any], source: rows.Source, **options: Any) -> Picture:
    figure, png = Figure(style.SIZE, layout="constrained"), io.BytesIO()
    plot(source, figure.add_subplot(), **options)
    figure.savefig(png, format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
    return Picture(title, explanation, base64.b64encode(png.getvalue()).decode())
