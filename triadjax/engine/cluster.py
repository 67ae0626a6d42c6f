"""Computing chunks on Dask workers. The caller stores what they return, so they need no shared disk."""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import metadata
from typing import Any

from triadjax.engine.compute import Part, compute
from triadjax.engine.describe import machine
from triadjax.engine.fingerprint import code_digest
from triadjax.engine.plan import Chunk, Plan

_QUEUED_PER_WORKER = 3


def compute_on_cluster(
    plan: Plan, chunks: Sequence[Chunk], dask: Any, keep: Callable[[Chunk, Part, dict[str, Any]], None]
) -> Generator[Chunk, None, None]:
    """Each chunk, once `keep` has had its part and the machine that computed it. Dask redoes what is lost."""
    try:
        import cloudpickle
        import distributed
    except ImportError:
        raise ValueError("dask needs an optional package; install it with: pip install 'dask[distributed]'") from None
    if not isinstance(dask, str | distributed.Client):
        raise ValueError(f"dask must be a scheduler's address or a distributed.Client, got {dask!r:.80}")
    if dask == "":  # which would make Dask start a cluster, with its dashboard open to the network
        raise ValueError("dask is empty; give a scheduler's address, such as tcp://127.0.0.1:8786")

    with ExitStack() as stack:
        client = stack.enter_context(distributed.Client(dask, set_as_default=False)) if isinstance(dask, str) else dask
        with _own_modules_by_value(plan):
            # A task, unlike scattered data, outlives the worker that holds its result.
            shared = client.submit(cloudpickle.loads, cloudpickle.dumps(plan), pure=False)
        waiting, finished = iter(chunks), distributed.as_completed(loop=client.loop)
        running: dict[Any, Chunk] = {}
        stack.callback(lambda: client.cancel([shared, *running]))
        while True:
            room = _QUEUED_PER_WORKER * max(len(client.nthreads()), 1) - len(running)
            for chunk in itertools.islice(waiting, max(room, 0)):
                future = client.submit(_work, shared, chunk, code_digest(), pure=False)
                running[future] = chunk
                finished.add(future)
            if not running:
                return
            future = next(finished)
            try:
                done = future.result()
            except (CancelledError, distributed.KilledWorker) as error:
                cause = "a chunk keeps killing its worker" if future.status == "error" else "it cancelled the work"
                raise ConnectionError(
                    f"the Dask cluster failed: {cause}. With a folder, run again to resume"
                ) from error
            keep(running[future], *done)
            yield running.pop(future)


def _work(plan: Plan, chunk: Chunk, code: str) -> tuple[Part, dict[str, Any]]:
    if code != code_digest():
        raise ValueError("a Dask worker has different triadjax code from this process; install the same on both")
    part = compute(plan, chunk)
    return dataclasses.replace(part, curves=partial(dict, part.curves())), machine()


@contextmanager
def _own_modules_by_value(plan: Plan) -> Iterator[None]:
    """Send a user's algorithm with its code, unless it comes from an installed package."""
    import cloudpickle

    names = {name for block in plan.grid.blocks for name in _modules(block.structure.template)}
    installed = {"triadjax", *sys.stdlib_module_names}
    if any(name.split(".")[0] not in installed for name in names):
        installed |= metadata.packages_distributions().keys()
    names = {name for name in names if name.split(".")[0] not in installed} & sys.modules.keys()
    with ExitStack() as stack:
        for name in names - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def _modules(value: Any) -> Iterator[str]:
    yield from (kind.__module__ for kind in type(value).__mro__)
    yield getattr(value, "__module__", None) or "builtins"
    if dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _modules(getattr(value, field.name))
