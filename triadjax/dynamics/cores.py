"""Host work in full precision, on every core."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from triadjax.dynamics.axes import Axis

Item = TypeVar("Item")
Output = TypeVar("Output")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
STOP: ContextVar[threading.Event | None] = ContextVar("stop", default=None)  # for threads that Ctrl-C does not reach
_WORKER = "triadjax-core"
_POOL = ThreadPoolExecutor(CORES, _WORKER)
_HOST_ENTRIES = 2**20

# glibc keeps freed memory in proportion to the largest block freed so far. Without this one, which is never touched,
# a quarter of a short call goes on getting the same pages back from the system.
np.empty(30 * 2**20, np.uint8)


@contextmanager
def exact() -> Iterator[None]:
    """Float64 and full-precision products, in this thread only."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


class _OneBlasThread:
    """While any thread is inside, BLAS starts no threads of its own: they would spin, and starve ours."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = _blas("scipy.linalg" in sys.modules).limit(limits=1)
            self._inside += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


@cache
def _blas(with_scipy: bool) -> Any:
    """SciPy loads a library of its own."""
    return ThreadpoolController().select(user_api="blas")


_ONE_BLAS_THREAD = _OneBlasThread()


@contextmanager
def computing() -> Iterator[None]:
    """`exact`, for work that is spread over the cores here, and in which overflow is a result."""
    with exact(), np.errstate(all="ignore"), _ONE_BLAS_THREAD:
        yield


def in_parallel(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """`function` on every core; or on this one, if it is already one of them."""
    stop = STOP.get()

    def work(item: Item) -> Output:
        if stop is not None and stop.is_set():
            raise CancelledError
        with computing():
            return function(item)

    items = list(items)
    alone = len(items) == 1 or threading.current_thread().name.startswith(_WORKER)
    return list(map(work, items) if alone else _POOL.map(work, items))


def in_slices(function: Callable[[np.ndarray], np.ndarray], stack: np.ndarray) -> np.ndarray:
    """`function` of a stack of small matrices, on every core if there are many."""
    return np.concatenate(in_parallel(function, np.array_split(stack, min(CORES, 1 + len(stack) // 128))))


def on_host(function: Callable[[dict[str, Any]], Any], axes: dict[str, Axis], entries: int) -> Any:
    """`function` of slices of the configurations, each of which needs so many `entries` of memory.

    Its inputs and results have a leading axis of configurations, of length 1 for whatever they all share.
    """

    def work(rows: np.ndarray) -> Any:
        chosen = {name: axis.take(rows) for name, axis in axes.items()}
        inputs = {
            name: axis.take(slice(None) if np.ptp(axis.index) else slice(1)).expand() for name, axis in chosen.items()
        }
        return jax.tree.map(lambda a: a if len(a) == len(rows) else a.repeat(len(rows), 0), function(inputs))

    count = len(next(iter(axes.values())).index)
    parts = in_parallel(work, np.array_split(np.arange(count), min(count, 1 + count * entries // _HOST_ENTRIES)))
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
