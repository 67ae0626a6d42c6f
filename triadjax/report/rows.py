"""Choosing the rows of a summary to show, in bounded memory."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from triadjax.engine.result import Result
from triadjax.problems import checks

Source: TypeAlias = Result | pd.DataFrame  # a result, its summary, or the table of `predict`
Where = Mapping[str, Any]  # for each column, the value or values to keep
SYMBOLS = {"alpha": "α", "gamma": "γ", "lam": "λ", "eta": "η", "beta": "β", "zeta": "ζ", "tau": "τ"}


def columns_of(source: Source) -> list[str]:
    if not isinstance(source, Result | pd.DataFrame):
        raise ValueError(f"expected the result of tj.sweep, or its summary; got {source!r:.80}")
    return source.columns() if isinstance(source, Result) else list(source)


def axes_of(source: Source) -> list[str]:
    """The columns that say which configuration a row is. In a table they run from `algorithm` to `init`."""
    if isinstance(source, Result):
        return source.info["axes"]
    columns = require(source, "algorithm", "init")
    return columns[columns.index("algorithm") : columns.index("init") + 1]


def hyperparameters(axes: Iterable[str]) -> list[str]:
    return [name for name in axes if name not in ("algorithm", "features", "init")]


def require(source: Source, *names: str) -> list[str]:
    columns = columns_of(source)
    if not columns:
        raise ValueError("this result has no finished configurations to show; resume its sweep")
    for name in names:
        if name not in columns:
            raise checks.unknown("column", name, columns)
    return columns


def matches(table: pd.DataFrame, where: Where) -> np.ndarray:
    """Which rows to keep. A choice of eta does not exclude the algorithms that have none."""
    keep = np.ones(len(table), bool)
    for name, wanted in where.items():
        column, values = table[name], np.atleast_1d(wanted)
        if column.dtype.kind == "f":  # 0.3 should find 0.1 + 0.2
            numbers = checks.numbers(f"where[{name!r}]", values)
            close = np.isclose(column.to_numpy()[:, None], numbers, rtol=1e-12, atol=0)
            keep &= close.any(1) | column.isna().to_numpy()
        else:
            keep &= column.isin(values).to_numpy()
    return keep


def sample(source: Source, columns: Sequence[str], where: Where | None, most: int) -> tuple[pd.DataFrame, int]:
    """The rows that match, or a uniform sample of `most` of them (the same each time), and how many match."""
    where = where or {}
    names = list(dict.fromkeys([*columns, *where]))
    require(source, *names)
    random, threshold, total = np.random.default_rng(0), 1.0, 0
    kept: list[pd.DataFrame] = []
    keys = np.zeros(0)
    for part in source.parts("summary", names) if isinstance(source, Result) else [source[names]]:
        key = np.where(matches(part, where), random.random(len(part)), np.inf)
        total += int(np.isfinite(key).sum())
        kept, keys = [*kept, part[key < threshold]], np.append(keys, key[key < threshold])
        if len(keys) > most:
            threshold = np.partition(keys, most)[most]
            kept, keys = [pd.concat(kept)[keys < threshold]], keys[keys < threshold]
    if not total:
        raise ValueError(f"no configuration has {describe(where) or 'any rows'}; give where= values that were swept")
    return pd.concat(kept, ignore_index=True), total


def sample_note(shown: int, total: int) -> str:
    return f"a random {shown:,} of {total:,} configurations" * (shown < total)


def varying(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    return [name for name in names if table[name].nunique() > 1]


def describe(values: Where) -> str:
    """Such as "td, λ=0.5". Hyperparameters that an algorithm lacks are left out."""
    texts = {name: text(value) for name, value in values.items() if np.ndim(value) or pd.notna(value)}
    return ", ".join(
        said if name == "algorithm" else f"{SYMBOLS.get(name, name)}={said}" for name, said in texts.items()
    )


def text(value: Any) -> str:
    if np.ndim(value):
        return " or ".join(map(text, value))
    return f"{value:.4g}" if isinstance(value, float) and value % 1 else str(value).removesuffix(".0")
