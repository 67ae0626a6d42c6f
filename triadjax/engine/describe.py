"""A plan as plain data: what it runs, where, and what it will need."""

import platform
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

import jax
import jaxlib
import numpy as np
import pandas as pd

from triadjax.engine.grid import STACKS
from triadjax.engine.plan import Chunk, Plan

_LIBRARIES_BYTES = 500e6
_SUMMARY_COLUMNS, _RUNS_COLUMNS = 22, 12  # besides the hyperparameters, counted in eight-byte columns


def describe(plan: Plan) -> dict[str, Any]:
    """`Result.info`, but for the time taken."""
    schedule = plan.schedule
    assert schedule is not None
    return {
        "problem": plan.grid.problem.name,
        "mode": plan.mode,
        "steps": schedule.steps,
        "recorded": schedule.recorded.tolist(),
        "seeds": plan.seeds.tolist(),
        "configurations": plan.grid.size,
        "runs": plan.runs,
        "axes": ["algorithm", *plan.grid.parameters, *STACKS],
        "values": _extents(plan),
        "per_seed": list(plan.grid.per_seed),
        "curves": list(schedule.curves),
        "mean_curves": plan.mean_curves,
        "dtype": schedule.dtype,
        "predict": plan.predict,
        "full": plan.full,
        "provenance": {"created": datetime.now(UTC).isoformat(timespec="seconds"), **machine()},
    }


def _extents(plan: Plan) -> dict[str, dict[str, Any]]:
    blocks, labels = plan.grid.blocks, list(plan.grid.labels)
    extents: dict[str, dict[str, Any]] = {"algorithm": {"count": len(labels), "labels": labels}}
    for name in plan.grid.parameters:
        tables = [block.tables.get(name, [block.constants.get(name)]) for block in blocks]
        values = np.unique(np.concatenate([np.asarray(table, float) for table in tables]))
        values = values[np.isfinite(values)].tolist()
        extents[name] = {"count": len(values), "min": min(values, default=None), "max": max(values, default=None)}
    for name in STACKS:
        count = max(len(block.tables[name]) for block in blocks)
        extents[name] = {"count": count, "min": 0, "max": count - 1}
    return extents


@cache
def machine() -> dict[str, Any]:
    """The software and hardware that can move a result's last digits."""
    devices = jax.local_devices()
    return {
        "triadjax": next((found.version for found in metadata.distributions(name="triadjax")), "not installed"),
        "python": platform.python_version(),
        **{module.__name__: module.__version__ for module in (jax, jaxlib, np, pd)},
        "system": f"{platform.system()} {platform.machine()}",
        "devices": f"{len(devices)} x {devices[0].device_kind}",
    }


class Needs(NamedTuple):
    """Estimates, in bytes."""

    memory: float  # at the peak of a stored sweep
    disk: float  # which is also what a sweep without a folder holds in memory


def needs(plan: Plan) -> Needs:
    schedule, seeds, parameters = plan.schedule, len(plan.seeds), len(plan.grid.parameters)
    assert schedule is not None
    width = np.dtype(schedule.dtype).itemsize

    def sizes(chunk: Chunk) -> tuple[float, float]:
        structure, count = plan.grid.blocks[chunk.block].structure, chunk.stop - chunk.start
        curves = schedule.records * width * sum(structure.dim if name == "weights" else 1 for name in schedule.curves)
        tables = 8 * (_SUMMARY_COLUMNS + parameters) + seeds * (
            8 * (_RUNS_COLUMNS + parameters) + width * structure.dim
        )
        stored = tables + curves * (2 if plan.mean_curves and seeds > 1 else seeds)
        # Two chunks are in hand at once, each as tiles, as tables and as the file's buffers.
        return 6 * count * (tables + seeds * curves), count * stored

    working, stored = zip(*map(sizes, plan.chunks), strict=True)
    return Needs(_LIBRARIES_BYTES + max(working), sum(stored))
