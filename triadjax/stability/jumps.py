"""What single sampled steps do, as opposed to their mean. All of it comes from the algorithm's own update."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from triadjax.dynamics import cores
from triadjax.dynamics.axes import Axis
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.broadcast import over
from triadjax.dynamics.expectation import PROBE, Expectation, Inputs, columns
from triadjax.dynamics.model import Edges
from triadjax.dynamics.products import dense
from triadjax.dynamics.systems import derive
from triadjax.dynamics.traces import decays


class Jumps(NamedTuple):
    """The chain that picks each step. Its modes are the visited states, or just one if the steps are independent."""

    edges: np.ndarray  # the steps that occur, as positions among the problem's
    source: np.ndarray  # (steps,) the mode that each leaves
    flow: np.ndarray  # (steps, modes) its probability in that mode, times the chance of each next mode
    occupancy: np.ndarray  # (modes,)

    @staticmethod
    def of(batch: Batch) -> "Jumps":
        weights, every = batch.state_weights, expectation_of(batch).edges
        edges = np.flatnonzero(weights[every.state] * every.probability)
        state, probability = every.state[edges], every.probability[edges]
        if batch.mode == "iid":
            return Jumps(edges, np.zeros(len(edges), int), (weights[state] * probability)[:, None], np.ones(1))
        visited = np.flatnonzero(weights)
        following = np.where(
            every.last[edges, None], batch.problem.start[visited], every.next_state[edges, None] == visited
        )
        return Jumps(edges, np.searchsorted(visited, state), probability[:, None] * following, weights[visited])

    @property
    def probability(self) -> np.ndarray:
        return self.occupancy[self.source] * self.flow.sum(1)

    def by_source(self, per_step: np.ndarray) -> np.ndarray:
        """Sums over the steps that leave each mode, along the third axis from the end."""
        return np.add.reduceat(per_step, np.searchsorted(self.source, np.arange(len(self.occupancy))), -3)


def expectation_of(batch: Batch) -> Expectation:
    return Expectation.of(batch.problem, batch.state_weights, batch.structure)


def step_maps(batch: Batch, jumps: Jumps, basis: np.ndarray, origin: np.ndarray) -> dict[str, np.ndarray]:
    """(systems, steps, k, k + 1) each step's [matrix | offset], in the coordinates y = origin + basis @ e."""
    frame = np.concatenate([PROBE * basis.mT, origin[:, None]], 1)

    def maps(expectation: Expectation, inputs: Inputs, _: None) -> dict[str, np.ndarray]:
        changes = _each_change(expectation, inputs, inputs["frame"], None)
        reduced = {name: change[:, :, jumps.edges] for name, change in changes.items()}
        if basis.shape[1] > basis.shape[2]:
            reduced = {name: change @ inputs["basis"][:, None] for name, change in reduced.items()}
        return {name: np.ascontiguousarray(columns(change)) for name, change in reduced.items()}

    rows = np.arange(len(basis))
    return derive(batch, maps, basis.shape[1] ** 2, frame=Axis(frame, rows), basis=Axis(basis, rows))


def step_sizes(batch: Batch, points: np.ndarray) -> dict[str, np.ndarray]:
    """At mean traces: each step's `matrix_norms`, and at `points` the RMS change (`noise`) and relative `td_error`."""
    directions = PROBE * np.random.default_rng(0).normal(size=(1, 3, batch.structure.size))

    def sizes(expectation: Expectation, inputs: Inputs, traces: Any) -> dict[str, np.ndarray]:
        point, chance = inputs["point"][:, None], expectation.probabilities
        far, near = ((_each_change(expectation, inputs, y, traces)["step"] ** 2).sum(3) for y in (directions, point))
        errors, terms = over(_td_errors, None, *expectation.steps(inputs), point[:, None, :, : batch.structure.dim])
        return {
            "matrix_norms": np.sqrt(far.mean(1)) / PROBE,
            "noise": np.sqrt(near[:, 0] @ chance),
            "td_error": np.sqrt((dense(errors)[:, 0] @ chance) / (dense(terms)[:, 0] @ chance + 1e-300)),
        }

    return derive(batch, sizes, 4 * batch.structure.size, point=Axis(points, np.arange(len(points))))


def has_infinite_variance(batch: Batch) -> np.ndarray:
    """Whether some trace's second moment grows without bound: its squared decay, chained, has spectral radius ≥ 1.

    Traces feed one another one way, so each one's own decay decides.
    """
    jumps, expectation = Jumps.of(batch), expectation_of(batch)
    axes = {name: axis for name, axis in batch.axes.items() if name != "init"}
    entries = len(expectation.edges.state) * sum(batch.structure.trace_sizes)
    shares = cores.on_host(lambda inputs: decays(expectation, inputs)[0], axes, entries)
    distinct, kind = np.unique(shares[..., jumps.edges].reshape(-1, len(jumps.edges)), axis=0, return_inverse=True)
    chains = (jumps.by_source((decay[:, None] ** 2 * jumps.flow)[:, None])[:, 0] for decay in distinct)
    radii = np.array([np.abs(np.linalg.eigvals(chain)).max() for chain in chains])
    return radii[kind].reshape(len(batch), -1).max(1) > 1 - 1e-12


def _each_change(expectation: Expectation, inputs: Inputs, y: np.ndarray, traces: Any) -> dict[str, np.ndarray]:
    """(configurations, probes, steps, n) the change that each step makes to the flat weights `y`."""
    weights = expectation.structure.unflatten(y[:, :, None])
    changes = expectation.changes(inputs, weights, expectation.increments(inputs, weights, traces))
    shape = y.shape[1], len(expectation.edges.state), y.shape[2]
    return {name: np.broadcast_to(change, (len(change), *shape)) for name, change in changes.items()}


def _td_errors(_: None, numbers: Inputs, step: Edges, w: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The weighted squares of δ and of its terms."""
    t = step.seen(numbers["gamma"])
    return t.rho * jnp.square(t.td_error(w)), t.rho * jnp.square(jnp.abs(t.reward) + jnp.abs(t.features) @ jnp.abs(w))
