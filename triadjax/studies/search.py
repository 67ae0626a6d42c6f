"""Searching for small problems on which an algorithm's expected update is unstable."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from triadjax.dynamics import cores
from triadjax.problems import Problem, checks
from triadjax.studies.landscape import Landscape, confirm, log_radius, on_cpu

Point = dict[str, Any]

_SEARCHES = 16  # in one vmap
_STEPS = 150
_CANDIDATES = 3
_TINY_STEP = 1e-6
# The share of each distribution that is uniform. It keeps every state visited and every ratio below 10 × actions.
_UNIFORM = {"transitions": 0.02, "behavior": 0.1, "target": 0.0}
_LEAST_SCALE = 0.1  # of a feature, beside the largest


def find_counterexample(
    algorithm: Any = "td",
    *,
    states: int = 4,
    dim: int = 2,
    gamma: float = 0.9,
    seed: int = 0,
    actions: int = 2,
    on_policy: bool = False,
    searches: int = 128,
    **hyperparameters: Any,
) -> Problem | None:
    """A problem on which `algorithm` diverges however small its steps, or None if the search finds none.

    Gradient ascent on the expected growth rate moves the dynamics, both policies and the features. States are always
    weighted by the behaviour's stationary distribution. A find is returned only after an expected run on it has been
    seen to diverge. None is no proof of stability.

    Args:
        algorithm: a name or an `Algorithm` whose expected update is affine.
        on_policy: make the behaviour the target.
        searches: how many random starts to try before giving up.
        hyperparameters: one value each, such as lam=0.5.
    """
    states, actions = checks.whole("states", states, 1, 16), checks.whole("actions", actions, 1, 8)
    dim, searches = checks.whole("dim", dim, 1, states), checks.whole("searches", searches)
    rng = np.random.default_rng(checks.whole("seed", seed, 0))
    shapes = {"transitions": (states, actions, states), "behavior": (states, actions), "target": (states, actions)}
    shapes |= {"directions": (states, dim), "scales": (dim,)}
    blank = Problem(
        transitions=np.full(shapes["transitions"], 1 / states),
        rewards=np.zeros(states),
        features=np.eye(states, dim),
        gamma=gamma,
        name=f"counterexample(seed={seed})",
    )
    with cores.exact():
        landscape = Landscape.of(blank, algorithm, hyperparameters)
    for _ in range(0, searches, _SEARCHES):
        starts = {name: 1.5 * rng.normal(size=(_SEARCHES, *shape)) for name, shape in shapes.items()}
        with cores.exact(), on_cpu():
            rates, found = jax.tree.map(np.asarray, _ascend(landscape, starts, bool(on_policy)))
        for index in np.argsort(-rates)[: min(_CANDIDATES, (rates > 0).sum())]:
            rounded = {name: _round_rows(found[name][index]) for name in _UNIFORM}
            problem = blank.replace(features=found["features"][index].round(3), **rounded)
            run = confirm(problem, algorithm, hyperparameters, "diverges")
            if run is not None and run.summary["cause"].iloc[0] == "structural":
                return problem
    return None


def _arrays(landscape: Landscape, point: Point, on_policy: bool) -> dict[str, jax.Array]:
    """The problem at a point of the search."""
    arrays = {
        name: (1 - share) * jax.nn.softmax(point[name]) + share / point[name].shape[-1]
        for name, share in _UNIFORM.items()
    }
    if on_policy:
        arrays["target"] = arrays["behavior"]
    # Uncorrelated features of bounded mean square can win neither by growing, nor by collapsing to a zero eigenvalue.
    weights, directions = landscape.visits(**arrays), point["directions"]
    root = jnp.linalg.cholesky(directions.T @ (weights[:, None] * directions))
    scales = _LEAST_SCALE ** jax.nn.sigmoid(point["scales"])
    features = jax.scipy.linalg.solve_triangular(root, directions.T, lower=True).T * scales / scales.max()
    return arrays | {"features": features, "state_weights": weights}


@partial(jax.jit, static_argnums=2)
def _ascend(landscape: Landscape, starts: Point, on_policy: bool) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The highest growth over a period that each search reaches, and its problem."""
    optimizer = optax.chain(optax.zero_nans(), optax.adam(0.1, b2=0.9, eps=1e-30))
    # Where alpha only scales the update, a tiny one leaves nothing to gain from overshooting.
    small = {"alpha": _TINY_STEP} if landscape.structure.proportional else {}

    def loss(point: Point, warming: jax.Array) -> tuple[jax.Array, Any]:
        arrays = _arrays(landscape, point, on_policy)
        matrix = landscape.matrix(**arrays | small)
        rate = log_radius(matrix)
        return -jnp.where(warming, jnp.trace(matrix), rate), (jnp.nan_to_num(rate, nan=-jnp.inf), arrays)

    def step(carry: Any, warming: jax.Array) -> Any:
        point, state = carry
        gradient, reached = jax.grad(loss, has_aux=True)(point, warming)
        change, state = optimizer.update(gradient, state)
        return (optax.apply_updates(point, change), state), reached

    def search(start: Point, warm_up: jax.Array) -> Any:
        path = lax.scan(step, (start, optimizer.init(start)), jnp.arange(_STEPS) < warm_up)[1]
        return jax.tree.map(lambda leaf: leaf[path[0].argmax()], path)

    # A gradient method's rate peaks at zero wherever A is singular, which traps an ascent. The sum of the eigenvalues
    # has no such peaks, so every other search climbs that first.
    return jax.vmap(search)(starts, jnp.arange(_SEARCHES) % 2 * (2 * _STEPS // 3))


def _round_rows(probabilities: np.ndarray) -> np.ndarray:
    """To three decimals, still summing to 1."""
    return np.diff(probabilities.cumsum(-1).round(3), prepend=0).round(3)
