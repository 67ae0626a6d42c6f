"""The two entry points: run a grid, or only predict it."""

import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from triadjax.dynamics import cores
from triadjax.engine.compute import Part, compute
from triadjax.engine.describe import describe, machine, needs
from triadjax.engine.fingerprint import fingerprint
from triadjax.engine.grid import STACKS
from triadjax.engine.plan import Chunk, Plan, make_plan
from triadjax.engine.result import HeldPiece, Result
from triadjax.problems import Problem, checks

Keep = Callable[[Chunk, Part, dict[str, Any]], None]  # takes a finished chunk and the machine that computed it
Shard = str | tuple[int, int] | None


def sweep(
    problem: Problem,
    algorithm: Any = "td",
    *,
    out: str | os.PathLike[str] | None = None,
    shard: Shard = None,
    dask: Any = None,
    progress: bool = True,
    **arguments: Any,
) -> Result:
    """Run every combination of the axes, predict each, and compare. Divergence is a result, never an error.

    Args:
        algorithm: a name such as "td" or "td+target", an `Algorithm`, or a list of them.
        alpha, gamma, lam, ...: any hyperparameter, as a number or a sequence.
        init: (d,) or a stack (n, d).
        features: (S, d) or a stack (n, S, d).
        configurations: a DataFrame with a column per axis, whose rows are run instead of those axes' product.
        per_seed: "features", "init" or both: pair that stack with the seeds instead of crossing it with them.
        mode: "expected" (default), "iid", "markov", or "logged" with `log`.
        log: a DataFrame of state, action, reward, next_state, terminated and optionally truncated.
        steps: updates in each run; 1000 by default, or the whole log.
        records: how many evenly spread steps to record; 100 by default.
        seeds: how many streams (1 by default), or their numbers. A seed is the same stream in every configuration.
        curves: what to keep at each record, from "rmsve" (default), "rmspbe", "rmsbe", "weight_norm" and "weights".
        mean_curves: keep only their mean and standard error over the seeds.
        predict: False leaves out the predicted half of the tables.
        full: in sampled modes, compute the moments and the Lyapunov exponent even where a cheaper test decides.
        dtype: "float32" runs in single precision. Prediction is always in float64.
        out: a folder that receives each chunk as it finishes. The same call again resumes; another is refused.
        shard: "I/N" or (I, N), with `out`: compute only every Nth chunk, beginning with chunk I (from 0).
        dask: a Dask scheduler's address, or a `distributed.Client`, whose workers compute the chunks.
        progress: False hides the bar that long work shows in a terminal or notebook.
    """
    plan = make_plan(problem, algorithm, run=True, **arguments)
    if out is not None:
        result = run_into(plan, out, shard, dask, progress)
    elif shard is not None:
        raise ValueError("shard needs out=, the folder in which the shards meet")
    else:
        _check_fits_in_memory(plan)
        started, parts = time.perf_counter(), _run_in_memory(plan, dask, progress)
        info = describe(plan) | {"seconds": time.perf_counter() - started}
        result = Result([HeldPiece(part) for part in parts], info, lambda: plan.grid.problem)
    result.plan, result.call = plan, {"problem": problem, "algorithm": algorithm, **arguments}
    return result


def predict(problem: Problem, algorithm: Any = "td", *, progress: bool = True, **arguments: Any) -> pd.DataFrame:
    """The summary table of `sweep` with the same arguments, without the observed half. Nothing is run."""
    parts = _run_in_memory(make_plan(problem, algorithm, run=False, **arguments), None, progress)
    return pd.concat([part.summary for part in parts], ignore_index=True)


def run_into(
    plan: Plan, out: Any, shard: Shard = None, dask: Any = None, progress: bool = True, provenance: dict | None = None
) -> Result:
    """Compute what the folder lacks of this shard, and return all that it then holds."""
    from triadjax.engine.store import Store  # a sweep in memory need not import Parquet

    chunks, store, info = shard_of(plan, shard), Store(out), describe(plan)
    info["provenance"] |= provenance or {}
    inputs = {}
    if type(problem := plan.grid.problem) is Problem:  # a user's log is not copied
        tables = {name: [block.tables[name] for block in plan.grid.blocks] for name in STACKS}
        # A stack that was given is common to all the algorithms, whose default inits may differ.
        stacks = {name: each[0] for name, each in tables.items() if all(np.array_equal(each[0], t) for t in each)}
        inputs = {"problem": problem.keywords(), "stacks": stacks}
    store.claim(fingerprint(plan), info, inputs)
    try:
        chunks = [chunk for chunk in chunks if not store.has(chunk.first)]
        _run(plan, chunks, lambda chunk, *done: store.write(chunk.first, *done), dask, progress, inline=False)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The finished chunks are in {store.path}. Run the same sweep again to resume.")
        raise
    store.tidy()
    return store.result()


def shard_of(plan: Plan, shard: Shard) -> list[Chunk]:
    try:
        index, count = map(int, shard.split("/")) if isinstance(shard, str) else (0, 1) if shard is None else shard
    except (TypeError, ValueError):
        raise ValueError(f"shard must be I/N, such as 0/4 for the first of four, got {shard!r:.80}") from None
    count = checks.whole("the N of shard I/N", count)
    return plan.chunks[checks.whole("the I of shard I/N", index, 0, count - 1) :: count]


def _run_in_memory(plan: Plan, dask: Any, progress: bool) -> list[Part]:
    parts: dict[Chunk, Part] = {}
    _run(plan, plan.chunks, lambda chunk, part, _: parts.update({chunk: part}), dask, progress, len(plan.chunks) == 1)
    return [parts[chunk] for chunk in plan.chunks]


def _run(plan: Plan, chunks: Sequence[Chunk], keep: Keep, dask: Any, progress: bool, inline: bool) -> None:
    def work(chunk: Chunk) -> Chunk:
        keep(chunk, compute(plan, chunk), machine())
        return chunk

    if dask is not None:
        from triadjax.engine.cluster import compute_on_cluster

        finished = compute_on_cluster(plan, chunks, dask, keep)
    else:
        finished = (work(chunk) for chunk in chunks) if inline else _two_at_a_time(work, chunks)
    runs = {chunk: (chunk.stop - chunk.start) * len(plan.seeds) for chunk in chunks}
    with closing(finished), _progress_bar(sum(runs.values()), progress and len(chunks) > 1) as advance:
        for chunk in finished:
            advance(runs[chunk])


def _two_at_a_time(work: Callable[[Chunk], Chunk], chunks: Sequence[Chunk]) -> Generator[Chunk, None, None]:
    """So that one chunk's tables are built and written while the other's runs keep the cores busy."""
    stop, waiting = threading.Event(), iter(chunks)
    pool = ThreadPoolExecutor(2, initializer=cores.STOP.set, initargs=(stop,))
    try:
        running = {pool.submit(work, chunk) for chunk in itertools.islice(waiting, 2)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)
            running |= {pool.submit(work, chunk) for chunk in itertools.islice(waiting, len(done))}
    except Exception:
        pool.shutdown()  # the other chunk is worth keeping; only Ctrl-C does not wait for it
        raise
    finally:
        stop.set()
        pool.shutdown(wait=False)


@contextmanager
def _progress_bar(runs: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    """A bar that leaves nothing behind. In a notebook, rich needs ipywidgets to draw it."""
    if not (wanted and (sys.stderr.isatty() or ("ipykernel" in sys.modules and find_spec("ipywidgets")))):
        yield lambda count: None
        return
    from rich import console, progress

    columns = progress.BarColumn(), "{task.completed:,} of {task.total:,} runs", progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task("", total=runs)
        yield lambda count: bar.advance(task, count)


def _check_fits_in_memory(plan: Plan) -> None:
    if len(plan.chunks) > 1 and hasattr(os, "sysconf"):
        needed, memory = needs(plan).disk, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > memory:
            raise ValueError(
                f"the results of {plan.runs:,} runs take about {needed / 1e9:,.0f} GB and this machine has "
                f"{memory / 1e9:,.0f} GB of memory; give out= to store them in a folder, or keep fewer records"
            )
