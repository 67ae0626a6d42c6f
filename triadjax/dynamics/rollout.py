"""The one driver: advance a process between checkpoints, record its errors, and note how it moved."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triadjax.algorithms.base import State, static
from triadjax.dynamics import measures
from triadjax.dynamics.measures import MEASURES, square_norm
from triadjax.dynamics.model import pick
from triadjax.dynamics.streams import Chain, Replay
from triadjax.dynamics.structure import Structure

DIVERGED = 1e100
BLOCKS = 16  # the observer sees the run as this many equal parts

Inputs = dict[str, Any]


class Process(Protocol):
    """Anything that moves weights through time, written for one run. It is a pytree, so that its arrays are traced."""

    def start(self, inputs: Inputs) -> Any:
        """The state at time 0."""

    def advance(self, inputs: Inputs, state: Any, start: Any, stop: Any) -> Any:
        """The state at time `stop`."""

    def weights(self, state: Any) -> jax.Array:
        """The vector w."""

    def errors(self, inputs: Inputs, state: Any, names: tuple[str, ...]) -> dict[str, jax.Array]:
        """The squares of these measures."""


class LinearErrors:
    """`Process.errors` for linear state values."""

    def errors(self: Any, inputs: Inputs, state: Any, names: tuple[str, ...]) -> dict[str, jax.Array]:
        return measures.errors(inputs, self.weights(state), names)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sampled(LinearErrors):
    """An algorithm fed one step at a time from a source."""

    source: Chain | Replay
    structure: Structure = static()
    paired: bool = static(False)  # take steps two at a time, for `low_rank` to merge

    def start(self, inputs: Inputs) -> tuple[State, Any]:
        return self.structure.at(inputs).init(inputs["init"]), self.source.start(inputs["seed"])

    def advance(self, inputs: Inputs, state: tuple[State, Any], start: Any, stop: Any) -> tuple[State, Any]:
        algorithm = self.structure.at(inputs)

        def step(carry: tuple[State, Any]) -> tuple[State, Any]:
            learner, cursor = carry
            edge, cursor = self.source.draw(inputs["seed"], cursor, learner.time)
            t = edge.transition(inputs["features"], inputs["gamma"])
            if self.structure.traced:
                return algorithm.step(learner, t), cursor
            zeros = algorithm.init_traces(learner.weights["w"])
            return algorithm.step(learner._replace(traces=zeros), t)._replace(traces=learner.traces), cursor

        if self.paired:
            state = lax.while_loop(lambda carry: carry[0].time + 1 < stop, lambda carry: step(step(carry)), state)
        return lax.while_loop(lambda carry: carry[0].time < stop, step, state)

    def weights(self, state: tuple[State, Any]) -> jax.Array:
        return state[0].weights["w"]


def checkpoints(steps: int, records: int) -> np.ndarray:
    """0, then times that include the records: at least two for each block, if the run is long enough."""
    count = records * min(-(-2 * BLOCKS // records), steps // records)
    numbers = np.arange(count + 1)
    return numbers * (steps // count) + numbers * (steps % count) // count


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rollout:
    """A kernel for `tiles.run`: one run's curves, final errors and weights, and the observer's evidence."""

    process: Any
    times: Any
    records: int = static()
    curves: tuple[str, ...] = static()  # measures, or "weights", to keep at every record
    probe: bool = static(False)  # also take one more step, to tell a fixed point from a cycle

    @property
    def paired(self) -> bool:
        return getattr(self.process, "paired", False)

    def __call__(self, inputs: Inputs) -> dict[str, jax.Array]:
        process, count = self.process, len(self.times) - 1
        spacing, measured = count // self.records, tuple(name for name in MEASURES if name in ("rmsve", *self.curves))
        state = process.start(inputs)
        first = process.weights(state)

        def visit(number: Any, carry: Any) -> Any:
            state, watch, curves = carry
            before = process.weights(state)
            state = process.advance(inputs, state, pick(self.times, number), pick(self.times, number + 1))
            seen = {"weights": process.weights(state)} | process.errors(inputs, state, measured)
            # A checkpoint between records is overwritten by the next one.
            curves = {name: _put(curve, seen[name], lax.div(number, spacing)) for name, curve in curves.items()}
            return state, watch.after(number, before, seen["weights"]), curves

        def half(number: Any, carry: Any) -> Any:
            (state, watch, curves), _ = carry
            bounds = number * (count // 2), count // 2 + number * (count - count // 2)
            carry = state, watch._replace(path=jnp.zeros(())), curves
            return lax.fori_loop(*bounds, visit, carry), process.weights(state)

        shapes = dict.fromkeys(measured, ()) | ({"weights": first.shape} if "weights" in self.curves else {})
        curves = {name: jnp.zeros((self.records, *shape), first.dtype) for name, shape in shapes.items()}
        (state, watch, curves), midway = repeat(2, half, ((state, Watch.blank(count), curves), first))
        lost = watch.lost_at < spacing * jnp.arange(1, self.records + 1)
        curves = {name: _without_nan(c) if name == "weights" else _root(c, lost) for name, c in curves.items()}

        w, final = process.weights(state), process.errors(inputs, state, MEASURES)
        evidence = watch.evidence() | {"travel": _square_distance(w, midway)}
        if self.probe:
            further = process.advance(inputs, state, self.times[-1], self.times[-1] + 1)
            evidence["last_step"] = _square_distance(process.weights(further), w)
        return {
            **{f"curve_{name}": curves[name] for name in self.curves},
            **{f"final_{name}": _root(square, lost[-1]) for name, square in final.items()},
            **evidence,
            **(process.notes(state) if hasattr(process, "notes") else {}),
            "mean_rmsve": curves["rmsve"].astype(float).sum() / self.records,
            "weights": _without_nan(w),
        }


class Watch(NamedTuple):
    """Running notes on the motion, the squared distance between checkpoints. They are all that the observer gets."""

    motion: jax.Array  # at each checkpoint
    peak: jax.Array
    path: jax.Array  # its sum
    size: jax.Array  # the squared norm of the latest weights
    lost_at: jax.Array  # how many checkpoints came before the run passed the limit
    usable: jax.Array  # how many came before it overflowed, or its motion sank into rounding noise

    @staticmethod
    def blank(count: int) -> "Watch":
        return Watch(jnp.zeros(count), *jnp.zeros((5,)))

    def after(self, number: Any, before: jax.Array, w: jax.Array) -> "Watch":
        motion, size = _square_distance(w, before), square_norm(w.astype(float))
        measurable = (motion > (1e4 * float(jnp.finfo(w.dtype).eps)) ** 2 * size + 1e-280) & (size < 1e300)
        return Watch(
            motion=_put(self.motion, motion, number),
            peak=jnp.where(motion > self.peak, motion, self.peak),
            path=self.path + motion,
            size=size,
            lost_at=jnp.where((self.lost_at == number) & (size < DIVERGED**2), number + 1.0, self.lost_at),
            usable=jnp.where((self.usable == number) & measurable, number + 1.0, self.usable),
        )

    def evidence(self) -> dict[str, jax.Array]:
        count, usable = len(self.motion), self.usable.astype(jnp.int32)
        ends = [max(1, count * quarter // 4) for quarter in (1, 2, 3, 4)]
        return {
            "quarters": jnp.stack([self.motion[end - max(1, count // BLOCKS) : end].max() for end in ends]),
            "peak": self.peak,
            "path": self.path,
            "size": self.size,
            "lost_at": self.lost_at.astype(jnp.int32),
            "usable": usable,
            "growth": pick(self.motion, usable - 1) / pick(self.motion, (usable - 1) >> 1),
        }


def repeat(count: Any, body: Any, start: Any) -> Any:
    """`fori_loop` that stays a `while`, which lanes handle best, even when `count` is known."""
    return lax.while_loop(lambda c: c[0] < count, lambda c: (c[0] + 1, body(*c)), (jnp.zeros((), int), start))[1]


def _square_distance(a: jax.Array, b: jax.Array) -> jax.Array:
    return square_norm((a - b).astype(float))


def _put(history: jax.Array, entry: jax.Array, number: Any) -> jax.Array:
    return lax.dynamic_update_index_in_dim(
        history, entry.astype(history.dtype), number, 0, allow_negative_indices=False
    )


def _root(square: jax.Array, lost: jax.Array) -> jax.Array:
    return jnp.where(lost | jnp.isnan(square), jnp.inf, jnp.sqrt(square))


def _without_nan(weights: jax.Array) -> jax.Array:
    return jnp.where(jnp.isnan(weights), jnp.inf, weights)
