"""Parameter studies: score every setting, choose the best, and measure it again on fresh seeds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from triadjax.problems import checks

if TYPE_CHECKING:
    from triadjax.engine.result import Result

# Each score and its column of `runs`. The last needs no true values, so it also scores runs on a log without a model.
SCORES = {"area": "mean_rmsve", "final": "final_rmsve", "final_rmspbe": "final_rmspbe"}
TASK = ("gamma", "features", "init")  # axes that change what is to be learned, so their scores do not compete


def scores(result: "Result") -> pd.DataFrame:
    """A row per configuration: its axes, what was observed, and each score with its standard error over seeds.

    `area` is the RMSVE averaged over the recorded steps and `final` is the last one. One diverged run makes a score
    and its standard error infinite. With one seed the standard error is NaN.
    """
    if not result.finished:
        raise ValueError("this result has no finished configurations to score; resume its sweep")
    table = result.read("summary", ["configuration", *result.info["axes"], "observed", "diverged_fraction"])
    seeds, columns = len(result.info["seeds"]), list(SCORES.values())
    parts = [
        [mean_and_stderr(part[column].to_numpy().reshape(-1, seeds)) for column in columns]
        for part in result.parts("runs", columns)
    ]
    for score, (mean, stderr) in zip(SCORES, np.concatenate(parts, -1), strict=True):
        table[score], table[f"{score}_stderr"] = mean, stderr
    return table


def mean_and_stderr(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over axis 1, which holds the seeds."""
    seeds = values.shape[1]
    with np.errstate(all="ignore"):
        mean = values.mean(1)
        spread = np.sqrt(((values - mean[:, None]) ** 2).sum(1) / (seeds - 1) / seeds)
    return mean, np.where(np.isinf(mean), np.inf, spread)


def best(result: "Result", by: Sequence[str] | str = "algorithm", score: str = "area") -> pd.DataFrame:
    """The row of `scores` with the lowest score in each group, such as `by=["algorithm", "lam"]`.

    A setting with a diverged run wins only if every setting has one, and then the fewest diverged runs win. Each
    gamma, feature matrix and init is a different task and gets its own winner. A minimum of noisy scores flatters
    its setting: report the scores of `rerun`.
    """
    by = [by] if isinstance(by, str) else list(by)
    return winners(scored(result, by, score), [*by, *(name for name in TASK if name in result.info["axes"])], score)


def winners(table: pd.DataFrame, groups: Sequence[str], score: str) -> pd.DataFrame:
    groups, ranked = list(dict.fromkeys(groups)), table.sort_values([score, "diverged_fraction"])
    return ranked.drop_duplicates(groups).sort_values(groups).reset_index(drop=True)


def scored(result: "Result", axes: Sequence[str], score: str) -> pd.DataFrame:
    """The rows of `scores` that have this score, once it and these `axes` are known to exist."""
    if score not in SCORES:
        raise checks.unknown("score", score, SCORES)
    for name in axes:
        if name not in result.info["axes"]:
            raise checks.unknown("axis", name, result.info["axes"])
    table = scores(result).dropna(subset=score)
    if table.empty and score == "final_rmspbe":
        raise ValueError("networks have no fixed features to project on, so no final_rmspbe; use score='area'")
    if table.empty:
        raise ValueError(f"this sweep has no true values, so it has no {score} score; use score='final_rmspbe'")
    return table


def default_score(result: "Result") -> str:
    """The area, unless there are no true values to measure it from."""
    unknown = result.finished and next(result.parts("summary", [SCORES["area"]])).isna().all(axis=None)
    return "final_rmspbe" if unknown else "area"


def rerun(result: "Result", settings: pd.DataFrame | None = None, seeds: Any = None, **changes: Any) -> "Result":
    """Run some settings again, as before but on seeds that played no part in choosing them.

    Args:
        settings: rows of `best`, `scores` or `summary`; the best of each algorithm by default.
        seeds: how many fresh seeds (as many as before by default), or their numbers.
        changes: other arguments of `sweep` to replace. A stack that was paired with the seeds must be given afresh.
    """
    from triadjax.engine.sweep import sweep  # it imports this module, and JAX, which reading a result does without

    if result.call is None or result.plan is None:
        raise ValueError("a loaded result does not hold its problem; rerun the result that tj.sweep returns")
    call, axes = result.call | changes, result.info["axes"]
    paired = call.get("per_seed", ())
    paired = [paired] if isinstance(paired, str) else list(paired)
    random = call.get("mode") in ("iid", "markov") or any(block.seeded for block in result.plan.grid.blocks)
    if not (random or paired):
        raise ValueError(f"{result.info['mode']} runs do not depend on the seed, so a rerun would only repeat them")
    for name in paired:
        if name not in changes:
            raise ValueError(f"{name} was paired with the seeds; give rerun a fresh stack as {name}=")
    if seeds is None:
        seeds = len(changes[paired[0]] if paired else result.info["seeds"])

    settings = best(result, score=default_score(result)) if settings is None else settings
    if not isinstance(settings, pd.DataFrame):
        raise ValueError(f"settings must be a DataFrame, such as best()[:1]; got a {type(settings).__name__}")
    if missing := [name for name in axes if name not in settings]:
        raise ValueError(f"settings lacks the column {missing[0]!r}; give whole rows of best(), scores() or summary")
    _check_labels(call["algorithm"], settings, replaced="algorithm" in changes)

    # Values that never varied stay arguments, so that the rerun compiles the same program.
    varied = result.read("summary", axes).groupby("algorithm")[axes].nunique().max() > 1
    listed = () if call.get("configurations") is None else call["configurations"].columns
    numbers = set(axes) - {"algorithm", "features", "init"}
    replaced = numbers & changes.keys()
    if "gamma" in replaced and "beta" not in call and follows_gamma(settings):
        replaced.add("beta")
    columns = [name for name in axes if name == "algorithm" or varied[name] or name in listed]
    for name in numbers - replaced:
        if name in columns or settings[name].isna().all():
            call.pop(name, None)
    if replaced.intersection(columns):
        settings = settings[[name for name in columns if name not in replaced]].drop_duplicates()
    return sweep(**call | {"configurations": settings.filter(columns), "seeds": _fresh(seeds, result.info["seeds"])})


def follows_gamma(table: pd.DataFrame) -> bool:
    """Whether the table has a beta, and that is its default."""
    return "beta" in table and bool((table["beta"].isna() | (table["beta"] == table["gamma"])).all())


def _check_labels(given: Any, settings: pd.DataFrame, replaced: bool) -> None:
    from triadjax.algorithms import resolve

    labels = [resolve(algorithm).label for algorithm in (given if isinstance(given, list | tuple) else [given])]
    if len(set(labels)) < len(labels):
        raise ValueError("two algorithms share a name, so a row cannot say which it is; sweep their difference instead")
    if replaced and (others := set(settings["algorithm"]) - set(labels)):
        raise ValueError(f"algorithm leaves out {min(others)}, which has settings; sweep another algorithm anew")


def _fresh(seeds: Any, used: list[int]) -> Any:
    if np.ndim(seeds) == 0:
        return range(max(used) + 1, max(used) + 1 + checks.whole("seeds", seeds))
    if repeated := set(used).intersection(seeds):
        raise ValueError(f"seed {min(repeated)} helped to choose these settings; give seeds above {max(used)}")
    return seeds
