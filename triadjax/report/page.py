"""One self-contained page about a result: the finding, then the figures, then the tables."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from triadjax.engine import scores
from triadjax.engine.result import Result, printable
from triadjax.report import figures, rows
from triadjax.report.plots.phases import MOMENTS
from triadjax.report.plots.style import VERDICT_COLORS
from triadjax.stability.verdicts import CAUSES

_SAMPLE_ROWS = 100_000  # a summary of up to this many rows is read whole
_TABLE_ROWS = 25
_OUTCOMES = {
    "diverges": "diverged",
    "converges": "converged",
    "bounded": "stayed bounded without converging",
    "undecided": "could not be judged from the run",
}
_AGREEMENTS = {
    "agree": "confirmed by the runs",
    "beyond_horizon": "would need a longer run to confirm",
    "rounding": "overturned by rounding in the run",
}
_SHOWN = ("predicted", "cause", "observed", "agreement", "predicted_rate", "observed_rate", "diverged_fraction")
_ERRORS = ("final_rmsve", "final_rmspbe")


class Table(NamedTuple):
    title: str
    explanation: str
    frame: pd.DataFrame


def write_report(result: Result, path: str | PathLike[str]) -> Path:
    """Write the page to `path`. Its counts cover every configuration; a figure or table that samples says so."""
    if not isinstance(result, Result):
        raise ValueError(f"result must come from tj.sweep or tj.load, got a {type(result).__name__}")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["cell"] = _cell
    content = _content(result) if result.finished else {}
    page = environment.get_template("page.html").render(
        result=result, info=result.info, colors=VERDICT_COLORS, facts=_facts(result.info), **content
    )
    Path(path).write_text(page, encoding="utf-8")
    return Path(path)


def _content(result: Result) -> dict[str, Any]:
    info, available = result.info, result.columns()
    words = [name for name in ("algorithm", "predicted", "cause", "observed", "agreement") if name in available]
    counts = result.counts(*words)
    columns = [name for name in ("configuration", *info["axes"], *_SHOWN, *_ERRORS) if name in available]
    moments = [name for name in MOMENTS if name in available]
    sample = rows.sample(result, columns + moments, None, _SAMPLE_ROWS)[0]
    # Scores say little about expected runs, which are there to show stability.
    studied = info["mode"] != "expected" and 1 < len(sample) == result.finished
    score = scores.default_score(result) if studied else None
    return {
        "headline": _headline(counts, info),
        "findings": list(_findings(counts)),
        "contradictions": _total(counts, "agreement").get("contradiction", 0) if info["predict"] else 0,
        "outcomes": _total(counts, "algorithm", "observed").unstack(fill_value=0),
        "pictures": list(figures.pictures(result, sample, score)),
        "tables": list(_tables(result, counts, sample[columns], score)),
    }


def _total(counts: pd.Series, *names: str) -> pd.Series:
    return counts.groupby(list(names)).sum()


def _headline(counts: pd.Series, info: dict[str, Any]) -> str:
    observed, total = _total(counts, "observed"), counts.sum()
    predicted = _total(counts, "predicted", "observed") if info["predict"] else {}
    unseen = predicted.get(("diverges", "undecided"), 0)
    steps = f"{info['steps']:,} step{'s' * (info['steps'] > 1)}"
    noun = "finished " * bool(total < info["configurations"]) + "configuration"
    if unseen and "diverges" not in observed:
        subject = f"The one {noun} is" if total == 1 else f"{unseen:,} of {total:,} {noun}s are"
        return f"{subject} predicted to diverge; a run of {steps} is too short to confirm it"
    if total == 1:
        return f"The one {noun} {_OUTCOMES[observed.index[0]]}"
    if len(observed) == 1 and "undecided" not in observed:
        return f"All {total:,} {noun}s {_OUTCOMES[observed.index[0]]}"
    if "diverges" not in observed:
        return f"None of {total:,} {noun}s was seen to diverge in {steps}"
    more = f", and {unseen:,} more {'is' if unseen == 1 else 'are'} predicted to" * bool(unseen)
    return f"{observed['diverges']:,} of {total:,} {noun}s diverged{more}"


def _findings(counts: pd.Series) -> Iterator[tuple[str, str]]:
    def listed(totals: pd.Series, phrases: dict[str, str], separator: str = "; ") -> str:
        return separator.join(f"{totals[word]:,} {phrase}" for word, phrase in phrases.items() if word in totals)

    yield "Observed", listed(_total(counts, "observed"), _OUTCOMES)
    if "predicted" not in counts.index.names:
        yield "Predicted", "nothing, since the sweep ran with predict=False"
        return
    causes = _total(counts, "predicted", "cause")
    for verdict, lead in (("diverges", "Predicted to diverge"), ("undecided", "Not predicted")):
        if verdict in causes:
            yield lead, listed(causes[verdict], {cause: f"because {reason}" for cause, reason in CAUSES.items()}, ".\n")
    agreement = _total(counts, "agreement")
    if agreement.drop("unpredicted", errors="ignore").sum():
        wrong = f"{agreement.get('contradiction', 0) or 'none'} contradicted"
        yield "Predictions", f"{listed(agreement, _AGREEMENTS)}; {wrong}".lstrip("; ")


def _tables(result: Result, counts: pd.Series, sample: pd.DataFrame, score: str | None) -> Iterator[Table]:
    constant = [name for name, axis in result.info["values"].items() if axis["count"] <= 1]
    constant += ["diverged_fraction"] * (len(result.info["seeds"]) == 1)
    if result.info["predict"]:
        if "contradiction" in _total(counts, "agreement"):
            wrong, total = rows.sample(result, list(sample), {"agreement": "contradiction"}, _TABLE_ROWS)
            yield Table("Contradictions", rows.sample_note(len(wrong), total), wrong.drop(columns=constant))
        crossed = _total(counts, "predicted", "observed").unstack(fill_value=0).add_prefix("observed: ")
        yield Table("Predicted against observed", "numbers of configurations", crossed.reset_index())
    if score:
        best = scores.best(result, score=score).drop(columns=constant).dropna(axis=1, how="all")
        explanation = f"the lowest {score} score on each task; these seeds chose them, so result.rerun() is fairer"
        first = f" (the first {_TABLE_ROWS} of {len(best):,})" * (len(best) > _TABLE_ROWS)
        yield Table("Best settings", explanation + first, best.head(_TABLE_ROWS))
    shown = rows.sample(sample, list(sample), None, _TABLE_ROWS)[0].drop(columns=constant).dropna(axis=1, how="all")
    yield Table("Configurations", rows.sample_note(len(shown), result.finished), shown)


def _facts(info: dict[str, Any]) -> dict[str, Any]:
    facts = {name: info[name] for name in ("problem", "mode", "steps")} | {"seeds": len(info["seeds"])}
    for name, axis in info["values"].items():
        if name == "algorithm":
            facts[name] = ", ".join(axis["labels"])
        elif name in ("features", "init"):
            facts[name] = f"{axis['count']:,}" + ", one for each seed" * (name in info["per_seed"])
        elif axis["count"] > 1:
            facts[name] = f"{axis['count']:,} values from {axis['min']:.6g} to {axis['max']:.6g}"
        elif axis["count"]:
            facts[name] = f"{axis['min']:.12g}"
    return facts | {"precision": info["dtype"], "time": f"{info['seconds']:,.1f} s"} | info["provenance"]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.4g}"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return "\n".join(map(printable, str(value).splitlines()))
