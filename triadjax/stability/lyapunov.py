"""The top Lyapunov exponent, the growth rate of almost every path, by simulation on streams of its own."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triadjax.dynamics import tiles
from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.expectation import PROBE, Inputs
from triadjax.dynamics.lanes import LONGEST_INLINE_PRODUCT
from triadjax.dynamics.measures import square_norm
from triadjax.dynamics.rollout import Sampled, repeat
from triadjax.dynamics.streams import chain_of, walk
from triadjax.problems import Problem
from triadjax.stability.spectrum import Spectrum

STREAMS = 16
_FIRST_SEED = 2**62  # beyond any seed that a sweep accepts
_STREAMS_PER_LANE = 8
_INTERVAL = 32  # steps between renormalisations, at least
_WORST_FRAME = 1e6


class Estimates(NamedTuple):
    """Log growth per step, as (configurations, STREAMS) samples, of three things that err in different directions."""

    generic: np.ndarray  # the norm, from a start with a part in every mode
    dominant: np.ndarray  # the norm, from the expected update's dominant mode
    projection: np.ndarray  # that mode's own coordinate, from the same start


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Growth:
    """The sweep's own sampled step, on weights so large that rewards vanish beside them."""

    process: Sampled
    burn_in: Any  # in intervals, as is `length`
    length: Any

    def __call__(self, inputs: Inputs) -> dict[str, jax.Array]:
        structure, frame = self.process.structure, inputs["frame"]

        def stream(number: Any, totals: jax.Array) -> jax.Array:
            run = inputs | {"seed": inputs["seed"] + number}

            def interval(_: Any, carry: Any) -> Any:
                y, (learner, cursor), growth = carry
                learner = learner._replace(weights=structure.unflatten(PROBE * y))
                state = self.process.advance(run, (learner, cursor), learner.time, learner.time + run["interval"])
                y = frame["project"] @ (structure.flatten(state[0].weights) / PROBE)
                norm = jnp.sqrt(square_norm(frame["coordinates"] @ y))
                usable = (norm > 1e-40) & (norm < 1e150)
                norm = jnp.where(usable, norm, jnp.where(norm <= 1e-40, 1e-40, 1e150))
                return jnp.where(usable, y / norm, run["start"]), state, growth + jnp.log(norm)

            def phase(number: Any, carry: Any) -> Any:
                (y, state, _), _ = carry
                return repeat(jnp.where(number, self.length, self.burn_in), interval, (y, state, jnp.zeros(()))), y

            start = run["start"], self.process.start(run | {"init": jnp.zeros(structure.dim)}), jnp.zeros(())
            (y, _, growth), before = repeat(2, phase, (start, run["start"]))
            turn = 0.5 * jnp.log(square_norm(run["dominant"] @ y) / square_norm(run["dominant"] @ before))
            return lax.dynamic_update_index_in_dim(totals, jnp.stack([growth, growth + turn]), number, 0)

        totals = repeat(_STREAMS_PER_LANE, stream, jnp.zeros((_STREAMS_PER_LANE, 2)))
        return {"rates": totals / (self.length * inputs["interval"])}


def frames(spectrum: Spectrum) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Coordinates in which the expected update has no transient, where its modes are independent enough."""
    usable = spectrum.condition < _WORST_FRAME
    left = np.where(usable[:, None, None], spectrum.left, spectrum.basis.mT)
    # Conjugate rows hold the same two real ones, so each keeps one.
    rows = np.where((spectrum.values.imag < 0)[..., None] & usable[:, None, None], left.imag, left.real)
    return {"coordinates": rows, "project": spectrum.basis @ spectrum.basis.mT}, usable


def estimate(batch: Batch, spectrum: Spectrum, system: np.ndarray, scale: np.ndarray, steps: int) -> Estimates:
    """Simulate each configuration for `steps` measured steps, after a burn-in, on each stream."""
    structure, count, size = batch.structure, len(batch), batch.structure.size
    frame, usable = frames(spectrum)
    values = spectrum.values[system]
    mode = np.nanargmax(np.nan_to_num(scale[:, None] * np.abs(values) ** 2 - 2 * values.real, nan=-np.inf), 1)
    modes, pair = combinations([system, mode], count)
    owner, right = system[modes], spectrum.right[system[modes], :, mode[modes]]
    left = np.where(usable[owner, None], spectrum.left[owner, mode[modes]], right.conj())

    mixture = np.random.default_rng(0).uniform(0.5, 1.5, size) * np.exp(1j * np.arange(size))
    generic = (np.where(usable[owner, None, None], spectrum.right[owner], spectrum.basis[owner]) @ mixture.real).real
    generic += (np.where(usable[owner, None, None], spectrum.right[owner], 0) @ mixture.imag).imag
    starts = np.stack([generic, right.real + right.imag], 1)
    starts /= np.linalg.norm(starts @ frame["coordinates"][owner].mT, axis=2, keepdims=True)
    starts[:, 1] += 1e-3 * starts[:, 0]

    configuration, kind, group = np.indices((count, 2, STREAMS // _STREAMS_PER_LANE)).reshape(3, -1)
    period = np.broadcast_to(structure.cycle({name: batch.column(name) for name in structure.free}), count).astype(int)
    process = Sampled(chain_of(batch.problem, batch.mode, structure.template.double_samples, True), structure)
    rates: np.ndarray = np.empty((len(configuration), _STREAMS_PER_LANE, 2))
    for cycle in np.unique(period):
        lanes, interval = np.flatnonzero(period[configuration] == cycle), -(-max(_INTERVAL, size // 2) // cycle) * cycle
        rows = configuration[lanes]
        axes = {
            "seed": Axis(_FIRST_SEED + np.arange(0, STREAMS, _STREAMS_PER_LANE), group[lanes]),
            "interval": Axis(np.array([interval]), 0 * rows),
            **{name: axis.take(rows) for name, axis in batch.axes.items() if name != "init"},
            "frame": Axis(frame, system[rows]),
            "dominant": Axis(np.stack([left.real, left.imag], 1), pair[rows]),
            "start": Axis(starts.reshape(-1, size), 2 * pair[rows] + kind[lanes]),
        }
        share = ["seed", "interval", *(name for name in axes if name in batch.axes and len(axes[name].values) == 1)]
        small = size <= LONGEST_INLINE_PRODUCT and batch.problem.features.size <= 4096
        length = max(4, steps // interval)
        rates[lanes] = tiles.run(
            _Growth(process, np.array(max(1, length // 4)), np.array(length)),
            axes,
            state=size,
            outputs=STREAMS,
            work=30 * size * steps,
            share=share if small else [*share, "features", "frame"],
            width=64 if small else None,
            hurried=True,
        )["rates"]
    rates = rates.reshape(count, 2, STREAMS, 2)
    return Estimates(rates[:, 0, :, 0], rates[:, 1, :, 0], rates[:, 1, :, 1])


@lru_cache(maxsize=8)
def unseen(problem: Problem, mode: str, steps: int) -> np.ndarray:
    """Which of the problem's steps none of the streams takes."""
    chain = chain_of(problem, mode, False, True)
    taken = np.asarray(walk(chain, _FIRST_SEED + np.arange(STREAMS), np.arange(steps + steps // 4)))[steps // 4 :]
    return np.bincount(taken.ravel(), minlength=len(chain.edges.state)) == 0
