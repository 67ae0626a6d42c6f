"""From a TOML spec to the arguments of `sweep`. docs/reference/spec.md describes the keys."""

import inspect
import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from triadjax.engine.grid import STACKS
from triadjax.engine.plan import make_plan
from triadjax.problems import CATALOGUE, checks, files, logged, random_features, random_inits, tables
from triadjax.problems.empirical import Empirical

MAX_AXIS = 10**6
MAX_STACK_ENTRIES = 5 * 10**7

_OPTIONS = {
    name: parameter.default
    for name, parameter in inspect.signature(make_plan).parameters.items()
    if name not in ("run", "axes")
}
_SPACINGS: dict[str, Callable[..., np.ndarray]] = {"log": np.geomspace, "linear": np.linspace}
_RANDOM_OPTIONS = {"features": ("dim", "rank", "seed"), "init": ("dim", "scale", "seed")}


def read_spec(path: Path) -> dict[str, Any]:
    """The keyword arguments of `sweep` that this file stands for. Paths in it are relative to it."""
    spec = files.read_document(path)
    with tables.blaming(path):
        return _arguments(spec, path.parent)


def find_problem(name: Any, arguments: dict[str, Any], folder: Path = Path()) -> Any:
    """A catalogue entry, a problem file or a log file, with its arguments. Any of them takes a CSV of `features`."""
    if not isinstance(name, str):
        raise ValueError(f"problem must be a catalogue name or a file's name, got {name!r:.80}")
    path, arguments, features = _path("problem", name, folder), dict(arguments), None
    if isinstance(given := arguments.get("features"), str) and Path(given).suffix:
        features = _path("features", arguments.pop("features"), folder)
    if name in CATALOGUE:
        _check_keys(f"argument of {name}", arguments, inspect.signature(CATALOGUE[name]).parameters)
        problem = CATALOGUE[name](**_typed(arguments, CATALOGUE[name]))
    elif not path.suffix:
        raise checks.unknown("problem", name, CATALOGUE)
    elif path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f'{path}: workbooks are not read; save the sheet as "CSV UTF-8"')
    elif logged.is_log(path):
        _check_keys("argument of a log", arguments, list(inspect.signature(logged.read_log).parameters)[1:])
        if not isinstance(arguments.get("columns", {}), dict):
            raise ValueError(
                'columns must be a table of your names and ours, such as { done = "terminated" } in a spec, '
                "or --column done=terminated"
            )
        return logged.read_log(path, features=arguments.pop("features", features), **arguments)
    else:
        _check_keys("argument of a problem file", arguments, ())
        problem = files.read_problem(path)
    return problem if features is None else problem.replace(features=files.read_features(features, problem.states))


def _typed(arguments: dict[str, Any], function: Callable[..., Any]) -> dict[str, Any]:
    """The arguments, if each is a flag, text or a number where its default is."""
    for name, value in arguments.items():
        default = inspect.signature(function).parameters[name].default
        if isinstance(default, bool):
            _flag(name, value)
        elif isinstance(default, int | float):
            checks.number(name, value)
        elif isinstance(default, str) and not isinstance(value, str):
            raise ValueError(f"{name} must be text in quotes, got {value!r:.80}")
    return arguments


def _arguments(spec: dict[str, Any], folder: Path) -> dict[str, Any]:
    grid = spec.pop("grid", {})
    if not isinstance(grid, dict):
        raise ValueError(f"grid must be a table, begun by the line [grid], got {grid!r:.80}")
    for key in spec.keys() - _OPTIONS.keys():
        raise ValueError(f"{checks.unknown('key', key, [*_OPTIONS, 'grid'])}. Axes, such as alpha, go under [grid]")
    for key in grid.keys() & {*_OPTIONS, "run"}:
        raise ValueError(f"{key} is not an axis; move it above the line [grid]")
    if "problem" not in spec:
        raise ValueError('the key problem is missing; add a line such as problem = "baird"')
    for key, value in spec.items():
        if isinstance(_OPTIONS[key], bool):
            _flag(key, value)
        elif key in ("curves", "per_seed") and not all(isinstance(item, str) for item in _listed(value)):
            raise ValueError(f"{key} must be a name or a list of names, got {value!r:.80}")

    given = spec["problem"] if isinstance(spec["problem"], dict) else {"name": spec["problem"]}
    problem = spec["problem"] = find_problem(given.pop("name", None), given, folder)
    if "log" in spec:
        spec["log"] = _path("log", spec["log"], folder)
    if "configurations" in spec:
        rows = _listed(spec["configurations"])
        if not all(isinstance(row, dict) for row in rows):
            raise ValueError("configurations must be a list of tables, such as [{ alpha = 0.1, gamma = 0.9 }]")
        import pandas as pd

        spec["configurations"] = pd.DataFrame(rows)

    axes = {name: _axis(name, value) for name, value in grid.items() if name not in STACKS}
    for name in STACKS:  # features come first, since they set the length of an init
        if name in grid:
            axes[name] = _stack(name, grid[name], problem, axes.get("features"), folder)
    return spec | axes


def _axis(name: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    whole = _flag(f"{name}.whole", value.pop("whole", False))
    _check_keys(f"key of {name}", value, _SPACINGS)
    if len(value) != 1:
        raise ValueError(f"{name} needs one of log and linear, as in {name} = {{ log = [from, to, count] }}")
    ((spacing, given),) = value.items()
    start, stop, count = checks.shaped(f"{name}.{spacing}", given, (3,), "[from, to, count]").tolist()
    count = checks.whole(f"the count of {name}", count, 1 if start == stop else 2, MAX_AXIS)
    if spacing == "log" and min(start, stop) <= 0:
        raise ValueError(f"{name}.log runs from {start:g} to {stop:g}, but both must be positive; or use linear")
    exact = _SPACINGS[spacing](start, stop, count)
    if whole:
        import pandas as pd

        return pd.unique(exact.round())
    # Twelve digits are the same on every machine, and let a table be filtered with gamma == 0.85.
    rounded = np.array([start, *(float(f"{number:.12g}") for number in exact[1:-1]), stop][:count])
    return rounded if len(set(rounded)) == count else exact


def _stack(name: str, value: Any, problem: Any, features: np.ndarray | None, folder: Path) -> np.ndarray:
    if not isinstance(value, dict):
        value = {"file" if isinstance(value, str) else "values": value}
    own = getattr(Empirical(problem) if isinstance(problem, logged.Log) else problem, name)
    sources = value.keys() & {"random", "file", "values"}
    options = _RANDOM_OPTIONS[name] if "random" in value else ()
    _check_keys(f"key of {name}", value, ("random", "file", "values", "own", *options))
    if len(sources) != 1:
        raise ValueError(f"{name} needs one of random, file and values, as in {name} = {{ random = 8, seed = 0 }}")
    with_own = _flag(f"{name}.own", value.pop("own", False))

    if "random" in value:
        count = checks.whole(f"{name}.random", value.pop("random"), most=MAX_AXIS)
        dim = checks.whole(f"{name}.dim", value.pop("dim", (own if features is None else features).shape[-1]))
        rows = math.prod(own.shape[:-1])
        tables.check_size(f"numbers in {name}", count * rows * dim, MAX_STACK_ENTRIES, "draw fewer")
        if name == "features":
            stack = random_features(count, rows, dim, **value).reshape(count, *own.shape[:-1], dim)
        else:
            scale = checks.number("init.scale", value.pop("scale", 1))
            stack = random_inits(count, dim, scale=scale, **value)
    elif "file" in value:
        stack = _read_stack(name, _path(f"{name}.file", value["file"], folder), len(own))
    else:
        stack = checks.numbers(name, value["values"])

    if not with_own:
        return stack
    stack = stack[None] if stack.ndim == own.ndim else stack
    if stack.shape[1:] != own.shape:
        raise ValueError(f"{name}.own adds an entry of shape {own.shape} to entries of {stack.shape[1:]}; remove it")
    return np.concatenate([own[None], stack])


def _read_stack(name: str, path: Path, states: int) -> np.ndarray:
    if name == "features" and path.suffix.lower() != ".npz":
        return files.read_features(path, states)
    with tables.blaming(path):
        arrays = tables.read_npz(path, MAX_STACK_ENTRIES) if path.suffix.lower() == ".npz" else {}
        if name not in arrays:
            raise ValueError(f"it must be an .npz file with an array named {name}, as np.savez(path, {name}=...) makes")
        return checks.numbers(name, arrays[name])


def _path(name: str, value: Any, folder: Path) -> Path:
    if not isinstance(value, str):
        raise ValueError(f"{name} must be a file's name in quotes, got {value!r:.80}")
    return folder / Path(value).expanduser()


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, without quotes, got {value!r:.80}")
    return value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _check_keys(kind: str, given: dict[str, Any], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            raise checks.unknown(kind, key, known) if known else ValueError(f"unknown {kind} {key!r}; it takes none")
