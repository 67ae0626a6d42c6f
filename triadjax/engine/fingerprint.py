"""Digests of all that decides a sweep's tables, the same in every process. They guard a folder against mixing."""

import dataclasses
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from triadjax.algorithms import Transition
from triadjax.dynamics import cores
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.rollout import Rollout
from triadjax.dynamics.simulate import agent_of
from triadjax.dynamics.structure import Structure
from triadjax.engine.grid import Block
from triadjax.engine.plan import Plan
from triadjax.problems import Problem

_NUMERICAL_CODE = (
    *(f"{folder}/*.py" for folder in ("algorithms", "dynamics", "stability")),
    *(f"problems/{name}.py" for name in ("problem", "chains", "empirical")),
    *(f"engine/{name}.py" for name in ("grid", "plan", "compute")),
)


def fingerprint(plan: Plan) -> dict[str, str]:
    """A digest for each thing that a refusal can name."""
    grid, schedule = plan.grid, plan.schedule
    assert schedule is not None
    sections = {
        "problem": grid.problem,
        "algorithm": [_algorithm(plan, block) for block in grid.blocks],
        "grid": [[{**_fields(block), "label": None, "structure": None} for block in grid.blocks], grid.per_seed],
        "chunks": np.array(plan.chunks),
        "log": schedule.log,
        **{name: value for name, value in _fields(schedule).items() if name != "log"},
        **{name: value for name, value in _fields(plan).items() if name not in ("grid", "schedule")},
    }
    digests = {name: _digest(value) for name, value in sections.items()}
    return digests | {"triadjax's code": code_digest()}


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for content in _contents(value):
        digest.update(content)
    return digest.hexdigest()


def _contents(value: Any) -> Iterator[Any]:
    if isinstance(value, Problem):
        value = value.keywords()
    elif dataclasses.is_dataclass(value):
        value = _fields(value)
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        yield f"[{len(value)}]".encode()
        for item in value:
            yield from _contents(item)
    elif isinstance(value, np.ndarray | jax.Array):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).data
    else:
        yield f"{value.item() if isinstance(value, np.generic) else value!r};".encode()


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _algorithm(plan: Plan, block: Block) -> list[Any]:
    """Ours is known by its fields. A user's is known by its program, which takes in every helper and global."""
    structure, template = block.structure, block.structure.template
    if _is_ours(template):
        return [block.label, structure.free, template]
    with cores.exact():
        batch = plan.grid.batch(block, 0, 1, plan.mode)
        axes = batch.axes | (batch.scoring if structure.parametric else {})
        inputs = {name: jax.tree.map(lambda table: table[0], axis.values) for name, axis in axes.items()}
        program = _acting(batch, plan.schedule, inputs) if structure.parametric else _stepping(structure, inputs)
        text = program.lower(lowering_platforms=("cpu",)).as_text()
    return [block.label, structure.free, template.double_samples, text]


def _stepping(structure: Structure, inputs: dict[str, Any]) -> Any:
    def behaviour(inputs: dict[str, Any], state: Any, t: Transition) -> Any:
        algorithm, w = structure.at(inputs), inputs["init"]
        return algorithm.init(w), algorithm.step(state, t), algorithm.value(w, t.features), algorithm.cycle()

    x, state = inputs["features"][0], jax.eval_shape(structure.template.init, inputs["init"])
    return jax.jit(behaviour).trace(inputs, state, Transition(x, 0.0, 0.0, x, second_sample=x))


def _acting(batch: Batch, schedule: Any, inputs: dict[str, Any]) -> Any:
    """What a rule that controls or uses a network is given depends on the mode, so this is a whole run."""
    kernel = Rollout(agent_of(batch, schedule.log), np.arange(2), 1, ())
    return jax.jit(Rollout.__call__).trace(kernel, inputs | {"seed": 0})


def _is_ours(value: Any) -> bool:
    if dataclasses.is_dataclass(value):
        return type(value).__module__.startswith("triadjax.") and _is_ours(tuple(_fields(value).values()))
    if isinstance(value, tuple):
        return all(map(_is_ours, value))
    return value is None or isinstance(value, str | int | float)


@cache
def code_digest() -> str:
    """Of the source that computes the tables. The version number would miss an edit to a clone."""
    package = Path(__file__).parents[1]
    paths = [path for part in _NUMERICAL_CODE for path in sorted(package.glob(part))]
    return _digest([path.read_text(encoding="utf-8") for path in paths])
