"""Problems and feature matrices in files. Nothing that is read is unpickled or evaluated."""

import inspect
import io
import json
import os
import tomllib
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from triadjax.problems import checks, delimited, tables
from triadjax.problems.problem import MAX_TRANSITION_ENTRIES, Problem

SUFFIXES = (".json", ".toml", ".npz")
MAX_TEXT_BYTES = {".json": 2**26, ".toml": 2**23}
MAX_ENTRIES = 3 * MAX_TRANSITION_ENTRIES

PathLike = str | os.PathLike[str]


def read_problem(path: PathLike) -> Problem:
    """A problem from a .json, .toml or .npz file of `Problem`'s keywords.

    `features` may also name a CSV file, relative to this one. The problem's name is the file's, unless it gives one.
    """
    path = Path(path)
    with tables.blaming(path):
        given = tables.read_npz(path, MAX_ENTRIES) if suffix_of(path, SUFFIXES) == ".npz" else _parse(path)
        keywords = tables.unique((tables.plain(key).replace("behaviour", "behavior"), given[key]) for key in given)
        parameters = inspect.signature(Problem).parameters
        for key, value in keywords.items():
            if key not in parameters:
                raise checks.unknown("key", key, parameters)
            if isinstance(value, np.ndarray) and value.ndim == 0:
                keywords[key] = value.item()
        keywords = {key: value for key, value in keywords.items() if value is not None}
        for key, parameter in parameters.items():
            if parameter.default is parameter.empty and key not in keywords:
                raise ValueError(f"the key {key} is missing, and every problem needs it")
        if isinstance(keywords.get("features"), str):
            states = checks.numbers("transitions", keywords["transitions"]).shape[:1]
            keywords["features"] = read_features(path.parent / keywords["features"], *states)
        keywords.setdefault("name", path.stem)
        return Problem(**keywords)


def write_problem(problem: Problem, path: PathLike) -> None:
    """Save `problem` as .json, .toml or .npz, for `read_problem`. A write that fails leaves an older file as it was."""
    if type(problem) is not Problem:
        raise ValueError(f"problem must be a triadjax.Problem, got {problem!r:.80}")
    path, keywords = Path(path), problem.keywords()
    for key in keywords.keys() & {"rewards", "reward_noise"}:
        while keywords[key].ndim > 1 and (keywords[key] == keywords[key][..., :1]).all():
            keywords[key] = keywords[key][..., 0]
    with tables.blaming(path):
        content, draft = _encode(keywords, suffix_of(path, SUFFIXES)), path.with_name(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def read_document(path: PathLike) -> dict[str, Any]:
    """The keys and values of a .json or .toml file."""
    with tables.blaming(Path(path)):
        return _parse(Path(path))


def read_features(path: PathLike, states: int | None = None) -> np.ndarray:
    """A (states, d) matrix from a CSV file with a row per state.

    A header is optional. A column headed `state`, `index` or nothing labels the rows, and is not a feature.
    """
    path = Path(path)
    with tables.blaming(path):
        suffix_of(path, delimited.CSV_SUFFIXES)
        frame = delimited.read_csv(path)
        headed, order = isinstance(frame.columns[0], str), np.arange(len(frame))
        is_state = [tables.plain(name) in ("state", "state_id") for name in frame.columns]
        is_label = np.array([tables.labels_rows(name) for name in frame.columns]) | is_state
        if headed and is_label.any() and not is_label.all():
            order, frame = _order(frame.iloc[:, np.argmax(is_label * 1 + is_state)]), frame.loc[:, ~is_label]
        names = [name.strip() if headed else f"column {name + 1}" for name in frame.columns]
        matrix = np.column_stack([tables.numeric(name, frame.iloc[:, n]) for n, name in enumerate(names)])
        for row, column in np.argwhere(~np.isfinite(matrix))[:1]:
            raise ValueError(f"{names[column]} is empty or not finite on line {frame.index[row]}; give a number")
        matrix = matrix[order] if headed else _without_numbering(matrix, states)
        if states not in (None, len(matrix)):
            raise ValueError(f"it has {len(matrix)} rows of features, but the problem has {states} states")
        return matrix


def _order(labels: Any) -> np.ndarray:
    """The rows in order of their state numbers; in the file's order, if the states have names."""
    if labels.str.contains(r"[A-DF-Za-df-z(]").any():
        return np.arange(len(labels))
    numbers = tables.numeric("state", labels)
    if len(absent := np.setdiff1d(np.arange(len(numbers)) + (0 not in numbers), numbers)):
        raise ValueError(f"column {labels.name!r} should number the states, but has no {absent[0]}; is it a feature?")
    return np.argsort(numbers)


def _without_numbering(matrix: np.ndarray, states: int | None) -> np.ndarray:
    """With no header of names, a row or column that counts up may be labels or may be features."""
    remedy = "add a header that names each feature, with `state` over any column of state numbers"
    if (matrix[0] == np.arange(matrix.shape[1])).all() and len(matrix) != states:
        if states is None:
            raise ValueError(f"its first row counts 0, 1, ... and may be a header or a state; {remedy}")
        matrix = matrix[1:]
    if min(matrix.shape) > 1 and len(matrix) > 2 and matrix[0, 0] in (0, 1) and (np.diff(matrix[:, 0]) == 1).all():
        raise ValueError(f"its first column counts the rows and may be an index or a feature; {remedy}")
    return matrix


def suffix_of(path: Path, known: tuple[str, ...]) -> str:
    if path.suffix.lower() not in known:
        raise ValueError(f"the file's name must end in {' or '.join(known)}")
    return path.suffix.lower()


def _parse(path: Path) -> dict[str, Any]:
    suffix = suffix_of(path, tuple(MAX_TEXT_BYTES))
    tables.check_size("bytes", path.stat().st_size, MAX_TEXT_BYTES[suffix], "save large arrays as .npz")
    if suffix == ".toml":
        return tomllib.loads(path.read_text("utf-8-sig"))
    document = json.loads(path.read_bytes(), object_pairs_hook=tables.unique)
    if not isinstance(document, dict):
        raise ValueError('it must hold one object, such as {"transitions": ..., "rewards": ...}')
    return document


def _encode(keywords: dict[str, Any], suffix: str) -> bytes:
    entries = sum(np.size(value) for value in keywords.values())
    if suffix == ".npz":
        tables.check_size("numbers", entries, MAX_ENTRIES, "use fewer features")
        np.savez_compressed(buffer := io.BytesIO(), **keywords)
        return buffer.getvalue()
    tables.check_size("numbers", entries, MAX_TEXT_BYTES[suffix] // 4, "save it as .npz")
    # JSON's numbers and arrays are TOML's too, and a key to a line reads better than a number to a line.
    values = {key: np.asarray(value).tolist() for key, value in keywords.items()}
    texts = {key: json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f") for key, value in values.items()}
    if suffix == ".toml":
        content = "".join(f"{key} = {text}\n" for key, text in texts.items()).encode()
    else:
        content = ("{\n" + ",\n".join(f'  "{key}": {text}' for key, text in texts.items()) + "\n}\n").encode()
    tables.check_size("bytes", len(content), MAX_TEXT_BYTES[suffix], "save it as .npz")
    return content
