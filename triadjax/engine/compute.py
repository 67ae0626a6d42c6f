"""One chunk of a plan, from configurations to tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from triadjax.dynamics import cores, logs
from triadjax.dynamics.axes import Axis
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.measures import MEASURES
from triadjax.dynamics.simulate import Schedule, simulate
from triadjax.dynamics.systems import systems_of
from triadjax.dynamics.tiles import Outputs
from triadjax.dynamics.world import projects
from triadjax.engine.grid import STACKS, Block
from triadjax.engine.plan import Chunk, Plan
from triadjax.stability import observer, verdicts
from triadjax.stability.predictor import blank_prediction, predict_batch
from triadjax.stability.verdicts import UNDECIDED, Columns

ERRORS = (*(f"final_{name}" for name in MEASURES), "mean_rmsve")
VALUES = ("max_value", "peak_value", "value_bound", "soft_diverged", "optimal_actions")
_MAYBE = ("stable", "excited", "heavy_tailed", "infinite_variance")  # true, false or unknown
_WORDS = {
    "predicted": verdicts.VERDICTS,
    "observed": verdicts.VERDICTS,
    "cause": tuple(verdicts.CAUSES),
    "agreement": verdicts.AGREEMENTS,
}


@dataclass
class Part:
    """A chunk's share of a result."""

    summary: pd.DataFrame
    runs: pd.DataFrame
    weights: np.ndarray
    # Builds, for each kept curve, (rows, records) or (rows, records, d). Rows are runs, or configurations if averaged.
    curves: Callable[[], dict[str, np.ndarray]]


def compute(plan: Plan, chunk: Chunk) -> Part:
    with cores.computing():
        return _compute(plan, chunk)


def _compute(plan: Plan, chunk: Chunk) -> Part:
    block, seeds, schedule = plan.grid.blocks[chunk.block], len(plan.seeds), plan.schedule
    batch = plan.grid.batch(block, chunk.start, chunk.stop, plan.mode)
    summary = _describe(plan, block, batch, chunk.first)

    # A case is what has one prediction: a configuration or, where seeds have features or inits of their own, a run.
    owner, seed = np.repeat(np.arange(len(batch)), seeds), np.tile(np.arange(seeds), len(batch))
    runs = batch if seeds == 1 else batch.take(owner)
    if plan.grid.per_seed:
        runs = replace(runs, axes=runs.axes | {name: Axis(block.tables[name], seed) for name in plan.grid.per_seed})
    cases = runs if plan.grid.per_seed or plan.mode == "expected" else batch
    if block.seeded and schedule is not None:
        rule, features = block.structure.template.core, block.tables["features"][0]
        inits = np.stack([rule.initial(batch.problem, features, number) for number in plan.seeds.tolist()])
        runs = replace(runs, axes=runs.axes | {"init": Axis(inits, seed)})
    follows_matrix = plan.mode == "expected" and block.structure.affine and block.structure.steady
    systems = systems_of(cases) if follows_matrix else None

    if plan.predict:
        prediction = predict_batch(cases, systems, plan.full, seeds)
        summary |= _merge(blank_prediction(plan.mode, len(cases)) | prediction, len(cases) // len(batch))
    if schedule is None:
        return Part(_frame(plan, summary), pd.DataFrame(), np.empty((0, 0)), dict)

    scoring = cases.scoring if cases is runs else {name: axis.take(owner) for name, axis in batch.scoring.items()}
    outputs = simulate(runs, Axis(plan.seeds, seed), schedule, systems, scoring)
    per_run = _outcomes(outputs, schedule)
    summary |= _observe(plan, schedule, outputs, per_run["observed_rate"])
    if plan.predict:
        summary["agreement"] = verdicts.agreement(summary, summary["observed"], schedule.steps)
    summary["diverged_fraction"] = np.isfinite(per_run["diverged_at"]).reshape(-1, seeds).mean(1)
    values = _values(plan, runs, outputs, per_run)
    per_run |= values
    summary |= {name: per_run[name].reshape(-1, seeds).mean(1) for name in (*ERRORS, *values)}

    names = ["configuration", "algorithm", *plan.grid.parameters]
    labels = {name: summary[name].repeat(seeds) for name in names} | {name: runs.axes[name].index for name in STACKS}
    curves = _curves(outputs, schedule, seeds if plan.mean_curves else 1)
    return Part(
        _frame(plan, summary), _frame(plan, labels | {"seed": plan.seeds[seed]} | per_run), outputs["weights"], curves
    )


def _describe(plan: Plan, block: Block, batch: Batch, first: int) -> dict[str, Any]:
    """The columns that say which configuration each row is. A stack that is paired with the seeds shows −1."""
    columns = {
        "configuration": np.arange(first, first + len(batch)),
        "algorithm": np.full(len(batch), plan.grid.labels.index(block.label), np.int16),
    }
    for name in plan.grid.parameters:
        if name in batch.axes or (name == "beta" and block.constants.get(name, 0) is None):
            columns[name] = batch.column(name if name in batch.axes else "gamma")
        else:
            columns[name] = np.full(len(batch), block.constants.get(name), float)
    paired = (*plan.grid.per_seed, *["init"] * block.seeded)
    return columns | {name: batch.axes[name].index - (name in paired) for name in STACKS}


def _merge(prediction: Columns, cases: int) -> Columns:
    """One row for a configuration whose seeds are different problems: their common verdict and their worst figures."""
    if cases == 1:
        return prediction
    tables = {name: column.reshape(-1, cases) for name, column in prediction.items()}
    least, mean = ("stable", "alpha_max", "alpha_max_mean_square", "_monotone"), ("fixed_point_rmsve", "best_rmsve")
    merged = {
        name: table.min(1) if name in least else table.mean(1) if name in mean else table.max(1)
        for name, table in tables.items()
    }
    mixed = tables["predicted"].min(1) != merged["predicted"]
    merged["predicted"][mixed], merged["cause"][mixed] = UNDECIDED, verdicts.CAUSE["mixed"]
    return merged


def _outcomes(outputs: Outputs, schedule: Schedule) -> Columns:
    record = outputs["lost_at"] // ((len(schedule.times) - 1) // schedule.records)
    return {
        "diverged_at": np.append(schedule.recorded, np.nan)[record],
        "observed_rate": observer.observed_rates(outputs, schedule.times),
        **{name: outputs[name].astype(float, copy=False) for name in ERRORS},
    }


def _values(plan: Plan, runs: Batch, outputs: Outputs, per_run: Columns) -> Columns:
    """The columns of a sweep with control or networks. They are NaN for its other algorithms."""
    if not any(block.structure.parametric for block in plan.grid.blocks):
        return {}
    columns = {name: np.full(len(runs), np.nan) for name in VALUES}
    if not runs.structure.parametric:
        return columns
    problem, lost, rule = runs.problem, np.isfinite(per_run["diverged_at"]), runs.structure.template.core
    for name in ("max_value", "peak_value"):
        columns[name] = np.where(lost | np.isnan(outputs[name]), np.inf, outputs[name].astype(float))
    largest = np.abs(problem.mean_rewards).max()
    bound = largest / (1 - runs.column("gamma")) if largest else np.zeros(len(runs))
    # Values that converge on the bound itself, such as 0, come to rest a little beyond it.
    beyond = columns["max_value"] > bound + 1e-3 * np.maximum(bound, outputs["first_value"])
    columns |= {"value_bound": bound, "soft_diverged": 1.0 * (beyond | np.isinf(columns["max_value"]))}
    if rule.controls:
        columns["optimal_actions"] = np.where(lost, 0, np.nan_to_num(outputs["optimal_actions"].astype(float)))
    return columns | ({} if projects(rule) else {"final_rmspbe": np.full(len(runs), np.nan)})


def _observe(plan: Plan, schedule: Schedule, outputs: Outputs, rates: np.ndarray) -> Columns:
    seeds, checkpoints, precision = len(plan.seeds), len(schedule.times) - 1, float(np.finfo(schedule.dtype).eps)
    if plan.mode == "expected":
        each = observer.observe_expected(outputs, checkpoints, precision).reshape(-1, seeds)
        observed = np.where(each.min(1) == each.max(1), each[:, 0], np.int8(UNDECIDED))
    else:
        observed = observer.observe_sampled(outputs, seeds, checkpoints, precision)
    rates = rates.reshape(-1, seeds)
    return {"observed": observed, "observed_rate": np.nansum(rates, 1) / np.isfinite(rates).sum(1)}


def _curves(outputs: Outputs, schedule: Schedule, averaged: int) -> Callable[[], dict[str, np.ndarray]]:
    kept = outputs.only(f"curve_{name}" for name in schedule.curves)
    if averaged == 1:
        return lambda: {name: kept[f"curve_{name}"] for name in schedule.curves}
    means = {}
    for name in schedule.curves:
        curves = kept[f"curve_{name}"]
        curves = curves.reshape(-1, averaged, *curves.shape[1:])
        means[name] = curves.mean(1)
        if name != "weights":
            means[f"{name}_stderr"] = np.nan_to_num(
                curves.std(1, ddof=1) / np.sqrt(averaged), nan=np.inf, posinf=np.inf
            )
    return lambda: means


def _frame(plan: Plan, columns: dict[str, Any]) -> pd.DataFrame:
    words = _WORDS | {"algorithm": plan.grid.labels}

    def block(name: str, column: np.ndarray) -> Any:
        if name in words:
            return pd.Categorical.from_codes(column, dtype=_categories(words[name]), validate=False)
        return pd.arrays.BooleanArray(column == 1, np.isnan(column)) if name in _MAYBE else column[None]

    columns = {name: column for name, column in logs.measurable(plan.grid.problem, columns).items() if name[0] != "_"}
    blocks = [(block(*item), np.array([position])) for position, item in enumerate(columns.items())]
    # The ordinary constructor takes longer than a small sweep.
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(columns["algorithm"])), _names(tuple(columns)).copy())


_categories = lru_cache(maxsize=64)(pd.CategoricalDtype)
_names = lru_cache(maxsize=64)(pd.Index)
