"""An algorithm's expected growth rate as a differentiable function of the problem, for searching and repairing."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triadjax.algorithms.base import static
from triadjax.dynamics.expectation import Expectation
from triadjax.dynamics.model import Edges, edges_at
from triadjax.dynamics.structure import Structure
from triadjax.dynamics.systems import compose, power
from triadjax.dynamics.traces import LARGEST_DENSE_SOLVE, mean_traces
from triadjax.engine.plan import make_plan
from triadjax.engine.result import Result
from triadjax.engine.sweep import predict, sweep
from triadjax.problems import Problem, checks

MAX_WORK = 2**20  # multiply-adds for one matrix; a search differentiates thousands
_SMOOTHING = 1e-6
_LONGEST_RUN = 1e14


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Landscape:
    """All the problems that allow the same steps as a given one."""

    edges: Edges
    pairs: Any  # for double sampling, the two edges of each pair that leaves one state
    visited: Any
    restart: Any
    arrays: dict[str, Any]  # the given problem's arrays and the hyperparameters, by name
    structure: Structure = static()
    period: int = static()

    @staticmethod
    def of(problem: Problem, algorithm: Any, hyperparameters: dict[str, Any]) -> "Landscape":
        grid = make_plan(problem, algorithm, run=False, **hyperparameters).grid
        structure = grid.blocks[0].structure
        label, known = structure.template.label, structure.template.hyperparameters() | structure.template.switches()
        if others := hyperparameters.keys() - known.keys():
            raise checks.unknown(f"hyperparameter of {label}", min(others), known)
        if grid.size > 1:
            raise ValueError("give one algorithm and one value for each hyperparameter, not lists of them")
        if not (structure.affine and structure.steady):
            raise ValueError(f"{label} has no matrix to optimise: its expected update must be affine and steady")
        possible = (problem.behavior[..., None] * problem.transitions > 0) & ~problem.terminal[:, None, None]
        edges = edges_at(problem, *np.nonzero(possible))
        traces = jax.eval_shape(structure.template.init_traces, problem.init) if structure.traced else None
        entries = problem.states * sum(leaf.size for leaf in jax.tree.leaves(traces))
        paired = structure.template.double_samples
        count = (np.bincount(edges.state) ** (1 + paired)).sum()
        work = count * (structure.size**2 + entries**2 // problem.states) + problem.states**3 // 16
        if entries > LARGEST_DENSE_SOLVE or work > MAX_WORK:
            raise ValueError(
                f"{label} on {problem.states} states and {structure.dim} features is too large to optimise: it has "
                f"{entries:,} trace entries (limit {LARGEST_DENSE_SOLVE}) and takes {work:,} operations a matrix "
                f"(limit {MAX_WORK:,}); use fewer states or features"
            )
        batch = grid.batch(grid.blocks[0], 0, 1, "expected")
        arrays = {name: batch.column(name)[0] for name in ("features", "gamma", *structure.free)}
        arrays |= {name: getattr(problem, name) for name in ("transitions", "behavior", "target")}
        if "state_weights" in problem.keywords():
            arrays["state_weights"] = problem.state_weights
        pairs = np.nonzero(edges.state[:, None] == edges.state) if paired else None
        period = int(structure.cycle(arrays))
        return Landscape(edges, pairs, problem.state_weights > 0, problem.start, arrays, structure, period)

    def rate(self, **changes: Any) -> jax.Array:
        """Log growth per step with these arrays changed."""
        return log_radius(self.matrix(**changes)) / self.period

    def matrix(self, **changes: Any) -> jax.Array:
        """The expected change over one period. State weights follow the behaviour unless they are given."""
        arrays, edges = self.arrays | changes, self._edges(changes)
        weights = arrays["state_weights"] if "state_weights" in arrays else self.visits(**changes)
        if self.pairs is not None:
            first, second = (jax.tree.map(lambda column, rows=rows: column[rows], edges) for rows in self.pairs)
            edges = first._replace(
                probability=first.probability * second.probability,
                second_state=second.next_state,
                second_weight=second.rho * second.bootstrap,
            )
        expectation = Expectation(edges, weights, self.structure)
        inputs = {name: jnp.asarray(arrays[name])[None] for name in ("features", "gamma", *self.structure.free)}
        maps = {name: each[0] for name, each in expectation.maps(inputs, mean_traces(expectation, inputs)).items()}
        change = maps.get("last", maps["step"])
        if self.period > 1:
            change = compose(change, power(maps["step"], self.period - 1))
        return change[:, :-1]

    def visits(self, **changes: Any) -> jax.Array:
        """The behaviour's stationary distribution."""
        edges = self._edges(changes)
        states, flow = len(self.visited), edges.probability * self.visited[edges.state]
        chain = jnp.zeros((states, states)).at[edges.state, edges.next_state].add(flow * edges.bootstrap)
        chain += jnp.outer(jnp.zeros(states).at[edges.state].add(flow * edges.last), self.restart)
        visited = 1.0 * self.visited
        return visited * jnp.linalg.solve(jnp.eye(states) - chain.T + jnp.outer(visited, visited), visited)

    def _edges(self, changes: dict[str, Any]) -> Edges:
        arrays, edges = self.arrays | changes, self.edges
        behavior, target = (arrays[name][edges.state, edges.action] for name in ("behavior", "target"))
        return edges._replace(
            probability=behavior * arrays["transitions"][edges.state, edges.action, edges.next_state],
            rho=target / behavior,
            target_probability=target,
            behavior_probability=behavior,
        )


def log_radius(change: jax.Array) -> jax.Array:
    """The log of the spectral radius of I + change, with a gradient that survives Jordan blocks.

    The gradient is that of ε log ‖(z − change)⁻¹‖ at a point z that lies ε beyond the leading eigenvalue. For a simple
    eigenvalue it equals the eigenvalue's own. At a defective one, which has none, it is bounded and leads outward.
    """
    fixed = lax.stop_gradient(change)
    values = jnp.linalg.eigvals(fixed)
    margins = 2 * values.real + jnp.abs(values) ** 2
    leading, gap = values[margins.argmax()], _SMOOTHING * jnp.linalg.norm(fixed)
    radius = jnp.abs(1 + leading)
    resolvent = jnp.linalg.inv((leading + gap * (1 + leading) / radius) * jnp.eye(len(change)) - change)
    smooth = gap / radius * jnp.log(jnp.linalg.norm(resolvent))
    return 0.5 * jnp.log1p(margins.max()) + jnp.nan_to_num(smooth - lax.stop_gradient(smooth))


def confirm(problem: Problem, algorithm: Any, hyperparameters: dict[str, Any], verdict: str) -> Result | None:
    """An expected run long enough to show `verdict`, if the predictor and the observer both give it."""
    forecast = predict(problem, algorithm, **hyperparameters).iloc[0]
    if forecast["predicted"] != verdict or not forecast["horizon"] < _LONGEST_RUN:
        return None
    result = sweep(problem, algorithm, steps=max(1000, int(2 * forecast["horizon"])), **hyperparameters)
    return result if result.summary["observed"].iloc[0] == verdict else None


def on_cpu() -> Any:
    """Accelerators decompose small matrices one at a time, far more slowly."""
    return jax.default_device(jax.devices("cpu")[0])
