"""Running a function of one configuration over many: in cache-sized tiles, on every core and device."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triadjax.dynamics import xla
from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.cores import CORES, in_parallel
from triadjax.dynamics.lanes import Batcher
from triadjax.dynamics.low_rank import LowRankBatcher

_COMPILING: dict[Any, threading.Lock] = {}
_COMPILED: set[Any] = set()

_CACHE_ENTRIES = 2048  # float64 entries of a tile's working state that stay in a 32 kB L1 cache
_NARROWEST = 40  # LLVM unrolls a loop over fewer lanes instead of vectorising it
_CALL_ENTRIES = 2**19  # inputs and outputs of one call
_SMALL_CALL_ENTRIES = 2**14


@dataclass
class Outputs:
    """Results as the tiles left them; indexing by name puts one in the order of the configurations."""

    parts: list[tuple[np.ndarray, dict[str, np.ndarray]]]
    count: int

    def __getitem__(self, name: str) -> np.ndarray:
        like = self.parts[0][1][name]
        gathered = np.empty((self.count, *like.shape[1:-1]), like.dtype)
        for rows, arrays in self.parts:
            gathered[rows] = np.moveaxis(arrays[name][: len(rows)], -1, 1)
        return gathered

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts[0][1])

    def only(self, names: Iterable[str]) -> "Outputs":
        names = list(names)
        return Outputs([(rows, {name: arrays[name] for name in names}) for rows, arrays in self.parts], self.count)


def run(
    kernel: Callable[[dict[str, Any]], dict[str, Any]],
    axes: dict[str, Axis],
    *,
    state: int,
    outputs: int,
    work: float,
    share: Sequence[str] = (),
    prefer: dict[str, int] | None = None,
    width: int | None = None,
    hurried: bool = False,
) -> Outputs:
    """`kernel(configuration)` for each configuration. The kernel is a pytree, whose leaves are common to all.

    Args:
        axes: the inputs, beginning with those that save most work when a whole tile shares them.
        state: entries that one configuration touches at every step; with `outputs`, it sizes the tiles.
        work: multiply-adds for one configuration, roughly.
        share: inputs that a tile must share, such as the bounds of a loop.
        prefer: inputs that are worth sharing in a narrow or half-empty tile, each with the fewest lanes that it takes.
        width: fixes the lanes in a tile and shares nothing more, so that any subset reuses the compiled code.
        hurried: compile less thoroughly, for work that often takes less time than compiling it.
    """
    devices = jax.local_devices()
    on_cpu, count = devices[0].platform == "cpu", len(next(iter(axes.values())).index)
    widest = int(np.clip(_CACHE_ENTRIES // state, 64, 128)) if on_cpu else 2**16
    fills = {name: (prefer or {}).get(name, _NARROWEST) if on_cpu else widest // 4 for name in axes}
    shared, group = _sharing(axes, count, share, {} if width else fills)
    tiles = _tiles(group, width or _width(count / (group.max() + 1), widest))
    fixed, width = width is not None, tiles.shape[1]
    entries = {name: sum(t[0].size for t in jax.tree.leaves(axis.values)) for name, axis in axes.items()}
    per_tile = width * outputs + sum(size * (1 if name in shared else width) for name, size in entries.items())
    capacity = int(np.clip(_CALL_ENTRIES // per_tile, 1, 256))
    # Calls long enough to hide their overhead, yet short enough to balance the cores and to answer Ctrl-C.
    batch = int(np.clip(np.ceil(len(tiles) / (2 * CORES)), 2e7 / (work * width), 2e9 / (work * width)))
    batch = int(np.clip(batch, 1, capacity))
    calls = CORES * -(-len(tiles) // (batch * CORES)) if len(tiles) > batch else 1
    batches = np.array_split(tiles, min(calls, len(tiles)))
    if not fixed and len(batches[0]) <= (few := _SMALL_CALL_ENTRIES // per_tile or 1):
        capacity = min(capacity, few)  # a small job is not made to clear a large job's buffers
    # Arrays that every call reads are moved to each device once; a CPU reads them where they are.
    kernels = [kernel] * len(devices) if on_cpu else [jax.device_put(kernel, device) for device in devices]

    def call(number: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        rows = batches[number]
        padded = np.concatenate([rows, np.broadcast_to(rows[:1], (capacity - len(rows), width))])
        common = {name: axes[name].take(padded[:, 0]).expand() for name in shared}
        varying = {name: axis.take(padded).expand() for name, axis in axes.items() if name not in shared}
        arguments = kernels[number % len(kernels)], common, jax.tree.map(lambda a: np.moveaxis(a, 1, -1), varying)
        with jax.default_device(devices[number % len(kernels)]):
            program = (_HURRIED if hurried else _ON_CPU) if on_cpu else _ON_ACCELERATOR
            _compile_once(program, arguments)
            return rows, jax.tree.map(np.asarray, program(*arguments, len(rows)))

    return Outputs(in_parallel(call, range(len(batches))), count)


def _sharing(
    axes: dict[str, Axis], count: int, share: Sequence[str], fills: dict[str, int]
) -> tuple[list[str], np.ndarray]:
    """The inputs that tiles can share and still reach their `fills`, and the group that each configuration is in."""
    shared = list(share)
    firsts, group = combinations([axes[name].index for name in shared], count)
    most = count / len(firsts)
    for name, fill in fills.items():
        if name in shared:
            continue
        axis, enough = axes[name], min(fill, most)
        if (axis.index == axis.index[firsts][group]).all():
            shared.append(name)
        elif axis.index.max() - axis.index.min() < count / enough:
            finer = combinations([group, axis.index], count)
            if count / len(finer[0]) >= enough:
                (firsts, group), shared = finer, [*shared, name]
    return shared, group


def _width(group_size: float, widest: int) -> int:
    width = int(np.ceil(group_size / np.ceil(group_size / widest)))
    return width if width <= 4 else 8 if width <= 8 else max(_NARROWEST, -(-width // 8) * 8)


def _tiles(group: np.ndarray, width: int) -> np.ndarray:
    """(tiles, width) configurations, each row from one group. Spare lanes repeat a configuration."""
    sizes = np.bincount(group)
    counts = -(-sizes // width)
    owner = np.repeat(np.arange(len(sizes)), counts)
    starts = (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]) * width
    slots = np.minimum(starts[:, None] + np.arange(width), sizes[owner, None] - 1)
    order = np.argsort(group.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return order[(np.cumsum(sizes) - sizes)[owner, None] + slots]


def _compile_once(program: Callable[..., Any], arguments: Any) -> None:
    """Keep threads from compiling the same program side by side, by running it on no tiles first."""
    leaves, tree = jax.tree.flatten(arguments)
    signature = tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    if signature not in _COMPILED:
        with _COMPILING.setdefault(signature, threading.Lock()):
            program(*arguments, 0)
            _COMPILED.add(signature)


def _run_tiles(run_tile: Callable[..., Any], kernel: Any, shared: dict, varying: dict, count: Any) -> Any:
    """The first `count` tiles. The rest are padding, so that the number of tiles never causes a compilation."""

    def tile(number: Any) -> tuple[Any, Any, Any]:
        return kernel, *jax.tree.map(lambda a: lax.dynamic_index_in_dim(a, number, keepdims=False), (shared, varying))

    def fill(number: Any, results: Any) -> Any:
        return jax.tree.map(
            lambda a, b: lax.dynamic_update_index_in_dim(a, b, number, 0), results, compiled(*tile(number))
        )

    compiled, capacity = jax.jit(run_tile), len(jax.tree.leaves((shared, varying))[0])
    blank = jax.tree.map(lambda a: jnp.zeros((capacity, *a.shape), a.dtype), jax.eval_shape(compiled, *tile(0)))
    return lax.fori_loop(0, count, fill, blank)


def _cpu_tile(kernel: Any, shared: dict, varying: dict) -> Any:
    width = jax.tree.leaves(varying)[0].shape[-1] if varying else 1
    # Storing coefficients takes extra loops, which on their own pay only in a wide tile.
    batcher = LowRankBatcher(width) if getattr(kernel, "paired", False) or width >= 128 else Batcher(width)
    return xla.in_kernels(batcher, kernel, shared, varying)


def _accelerator_tile(kernel: Any, shared: dict, varying: dict) -> Any:
    return jax.vmap(lambda lane: kernel(shared | lane), -1, -1, axis_size=None if varying else 1)(varying)


_ON_CPU = jax.jit(partial(_run_tiles, _cpu_tile), compiler_options=xla.OPTIONS)
_HURRIED = jax.jit(partial(_run_tiles, _cpu_tile), compiler_options=xla.HURRIED)
_ON_ACCELERATOR = jax.jit(partial(_run_tiles, _accelerator_tile))
