"""The smallest change to a problem that makes an algorithm's expected update stable."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax import lax

from triadjax.dynamics import cores, spans
from triadjax.engine.result import Result
from triadjax.engine.sweep import predict
from triadjax.problems import Problem, checks
from triadjax.problems.empirical import Empirical
from triadjax.studies.landscape import Landscape, confirm, on_cpu

# What can be changed, and how a change is measured.
DISTANCES = {
    "behavior": "mean KL(old ‖ new) over the states",
    "state_weights": "KL(old ‖ new)",
    "features": "‖new − old‖ / ‖old‖",
}
_SEARCHES = 8
_STEPS = 600
_UNDISCOUNTED_ROOM = 0.01  # stands in for 1 − gamma at gamma = 1


@dataclass(frozen=True)
class Repair:
    """A stable neighbour of a problem. Both errors are weighted by the original state weights, so they compare."""

    problem: Problem
    change: str
    distance: float
    largest_change: float  # of any one entry
    margin_gamma: float  # the update is stable at this discount too
    rate_before: float  # log growth per step
    rate_after: float
    rmsve_before: float  # at the original's fixed point, which an unstable update never reaches
    rmsve_after: float
    run: Result  # the expected run that confirms it

    def __str__(self) -> str:
        before, after = round(self.rmsve_before, 10), round(self.rmsve_after, 10)
        return (
            f"Changed {self.change}: {DISTANCES[self.change]} is {self.distance:.3g}, "
            f"and no entry moves by more than {self.largest_change:.3g}.\n"
            f"Growth per step goes from {self.rate_before:.3g} to {self.rate_after:.3g}, "
            f"and is still negative at gamma = {self.margin_gamma:.6g}.\n"
            f"The fixed point's RMSVE goes from {before:.3g} to {after:.3g}.\n"
            f"An expected run of {self.run.info['steps']:,} steps converges. Sampled runs may need a smaller alpha."
        )


def repair(
    problem: Problem,
    algorithm: Any = "td",
    *,
    change: str = "behavior",
    margin: float = 0.5,
    seed: int = 0,
    **hyperparameters: Any,
) -> Repair | None:
    """The nearest stable problem that several local searches find, or None if they find none.

    Args:
        change: "behavior", "state_weights" or "features".
        margin: the update must stay stable with gamma moved this share of the way to 1. No rescaling of features or
            weights can fake that, and on-policy TD meets any margin below 1.
        hyperparameters: one value each, such as alpha=0.1. Stability is at the algorithm's step size.
    """
    _check(problem, change)
    share = checks.shaped("margin", margin, (), "one number")
    checks.require("margin", share, (share > 0) & (share < 1), "must lie strictly between 0 and 1")
    rng = np.random.default_rng(checks.whole("seed", seed, 0))
    gammas = problem.gamma + np.array([0, share * (1 - problem.gamma or _UNDISCOUNTED_ROOM)])
    old, pinned = getattr(problem, change), problem.replace(target=problem.target)

    # Any action or state may gain probability, so the searches range over the problem that uses them all.
    support = problem.choices if change == "behavior" else ~problem.terminal
    widest = pinned if change == "features" else pinned.replace(**{change: support / support.sum(-1, keepdims=True)})
    basis = _row_space(problem.features[widest.state_weights > 0])
    with cores.exact():
        landscape = Landscape.of(widest.replace(features=problem.features @ basis), algorithm, hyperparameters)
    if change == "state_weights" and landscape.structure.traced:
        raise ValueError("traces follow the behaviour, so states cannot be reweighted; change 'behavior' or 'features'")
    before = predict(problem, algorithm, **hyperparameters).iloc[0]
    if before["cause"] == "step_size":
        raise ValueError(f"only the step size is at fault; give an alpha below {before['alpha_max']:.4g}")

    def candidates() -> Iterator[tuple[float, np.ndarray]]:
        if gammas[1] < 1 and _is_stable(predict(problem, algorithm, gamma=gammas, **hyperparameters)):
            yield 0.0, old
        fixed = problem.terminal[:, None] if change == "behavior" else False
        space = _Features(old @ basis) if change == "features" else _Distributions(np.where(fixed, 0, old), support)
        with cores.exact(), on_cpu():
            found = _approach(landscape, space, space.starts(problem, rng), gammas, change)
            distances, values = jax.tree.map(np.asarray, found)
        for index in np.argsort(distances)[: np.isfinite(distances).sum()]:
            new = old + (values[index] - space.old) @ basis.T if change == "features" else values[index]
            yield distances[index], np.where(fixed, old, new)

    for distance, new in candidates():
        repaired = pinned.replace(**{change: new}, name=f"{problem.name}, repaired")
        run = confirm(repaired, algorithm, hyperparameters, "converges")
        if run is not None and _is_stable(run.summary):
            errors = repaired.features @ run.weights[0] - problem.true_values()
            return Repair(
                problem=repaired,
                change=change,
                distance=float(distance),
                largest_change=float(np.abs(new - old).max()),
                margin_gamma=float(gammas[1]),
                rate_before=float(before["predicted_rate"]),
                rate_after=float(run.summary["predicted_rate"].iloc[0]),
                rmsve_before=float(before["fixed_point_rmsve"]),
                rmsve_after=float(np.sqrt(problem.state_weights @ errors**2)),
                run=run,
            )
    return None


def _check(problem: Problem, change: str) -> None:
    if not isinstance(problem, Problem) or isinstance(problem, Empirical) or problem.features.ndim != 2:
        raise ValueError(f"problem must be a triadjax.Problem with a model and state features, got {problem!r:.80}")
    if not isinstance(change, str) or change not in DISTANCES:
        raise checks.unknown("change", change, DISTANCES)
    if change == "behavior" and "state_weights" in problem.keywords():
        raise ValueError(
            f"{problem.name} fixes its state_weights, so its behavior does not decide which states are updated; "
            "use change='state_weights'"
        )


def _is_stable(table: pd.DataFrame) -> bool:
    return bool(table["stable"].fillna(False).all())


def _row_space(features: np.ndarray) -> np.ndarray:
    """Orthonormal columns without the redundant directions, whose zero eigenvalues would hide every stable one."""
    dim = features.shape[1]
    if not (nullity := dim - max(1, spans.ranks(features[None])[0])):
        return np.eye(dim)
    return spans.completed(spans.null_space(features[None], nullity))[0, :, nullity:]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Distributions:
    """Rows of probabilities, as logits. The divergence from the old ones keeps whatever was covered covered."""

    old: Any
    support: Any

    def value(self, point: jax.Array) -> jax.Array:
        return jax.nn.softmax(point, where=self.support)

    def distance(self, point: jax.Array) -> jax.Array:
        logs = jnp.where(self.old > 0, jnp.log(self.old) - jax.nn.log_softmax(point, where=self.support), 0)
        return (self.old * logs).sum() / self.old.sum()

    def starts(self, problem: Problem, rng: np.random.Generator) -> np.ndarray:
        """The old rows, blends that lean to the target's own, where TD is stable, and random ones."""
        own = problem.target
        if self.old.ndim == 1:
            own = np.full(problem.states, 1 / problem.states) if problem.terminal.any() else self.old
            own = np.linalg.solve(np.eye(problem.states) - 0.999 * problem.target_chain.T, own * self.support)
        own = own / np.maximum(own.sum(-1, keepdims=True), 1e-300)
        blends = [np.log((1 - share) * self.old + share * own + 1e-4) for share in (0, 0.5, 0.9, 0.999)]
        return np.concatenate([blends, blends[1] + rng.normal(size=(_SEARCHES - len(blends), *self.old.shape))])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Features:
    """Feature matrices, as changes relative to the old one's size."""

    old: Any

    def value(self, point: jax.Array) -> jax.Array:
        return self.old + 0.25 * jnp.linalg.norm(self.old) * point

    def distance(self, point: jax.Array) -> jax.Array:
        return 0.25 * optax.safe_norm(point, 0.0)

    def starts(self, problem: Problem, rng: np.random.Generator) -> np.ndarray:
        noise = rng.normal(size=(_SEARCHES, *self.old.shape)) / np.sqrt(self.old.size)
        return np.linspace(0, 4, _SEARCHES)[:, None, None] * noise


@partial(jax.jit, static_argnums=4)
def _approach(landscape: Landscape, space: Any, starts: jax.Array, gammas: jax.Array, change: str) -> Any:
    """The least distance at which each search is stable (inf if it never is), and the array there.

    Steps have a set length, since rates span many orders of magnitude. Outside the stable set they go down the rate.
    Inside it they go down the distance. Each also slides along the boundary, towards the old array.
    """
    length = optax.exponential_decay(0.3, _STEPS, 1e-4)

    def worst_rate(point: jax.Array) -> jax.Array:
        return jax.vmap(lambda gamma: landscape.rate(**{change: space.value(point)}, gamma=gamma))(gammas).max()

    def unit(vector: jax.Array) -> jax.Array:
        return jnp.nan_to_num(vector / jnp.linalg.norm(vector), posinf=0, neginf=0)

    def step(carry: Any, time: jax.Array) -> Any:
        point, least, best = carry
        rate, outward = jax.value_and_grad(worst_rate)(point)
        distance, away = jax.value_and_grad(space.distance)(point)
        outward, away, stable = unit(outward), unit(away), rate < 0
        along = away - jnp.vdot(away, outward) * outward
        direction = jnp.where(stable, away, outward + 0.5 * along * jnp.isfinite(least))
        better = stable & (distance < least)
        least, best = jnp.where(better, distance, least), jnp.where(better, point, best)
        return (point - length(time) * direction, least, best), None

    def search(start: jax.Array) -> Any:
        _, least, best = lax.scan(step, (start, jnp.inf, start), jnp.arange(_STEPS))[0]
        return least, space.value(best)

    return jax.vmap(search)(starts)
