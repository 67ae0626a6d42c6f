"""Action-value methods. They are linear unless given a `network`, and need no importance ratio."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from triadjax.algorithms.base import Scalar, Tree, Weights, static
from triadjax.algorithms.networks import MLP
from triadjax.algorithms.parametric import Parametric, Steps
from triadjax.algorithms.pseudo_inverse import pseudo_inverse
from triadjax.algorithms.wrappers import ends_cycle
from triadjax.problems import checks


def best(values: jax.Array, available: jax.Array) -> jax.Array:
    return jnp.where(available, values, -jnp.inf).max(-1)


def greedy(values: jax.Array, available: jax.Array) -> jax.Array:
    """The greedy policy, shared equally between ties."""
    ties = (available & (values >= best(values, available)[..., None])).astype(values.dtype)
    return ties / ties.sum(-1, keepdims=True)


def draw(policy: jax.Array, lot: jax.Array) -> jax.Array:
    """The action that a uniform number in [0, 1) picks."""
    totals = policy @ jnp.tri(policy.shape[-1], dtype=policy.dtype).T
    return (totals <= lot * totals[..., -1:]).sum(-1, dtype=jnp.int32)


def log_softmax(preferences: jax.Array, available: jax.Array) -> jax.Array:
    """Log probabilities, with 0 in place of −inf for an action that is not on offer."""
    shifted = jnp.where(available, preferences - jax.lax.stop_gradient(best(preferences, available))[..., None], 0)
    return jnp.where(available, shifted - jnp.log((available * jnp.exp(shifted)).sum(-1, keepdims=True)), 0)


def softmax(preferences: jax.Array, available: jax.Array) -> jax.Array:
    return available * jnp.exp(log_softmax(preferences, available))


class Control(Parametric):
    """Learns action values from the problem's behaviour, unless `epsilon` or `temperature` is given.

    It then acts greedily on its current values (or by their softmax at that temperature), but with probability
    `epsilon` follows the problem's behaviour, which is uniform by default.
    """

    controls: ClassVar[bool] = True
    looks_ahead: ClassVar[bool] = False  # `Steps.behavior` must be the action that is then really taken
    epsilon: Scalar = None
    temperature: Scalar = None

    @property
    def acts(self) -> bool:
        """Whether the behaviour follows the weights."""
        return self.epsilon is not None or self.temperature is not None

    def preferences(self, weights: Weights, features: jax.Array) -> jax.Array:
        """(n, A) the values that it acts on."""
        return self.values(weights["w"], features)

    def policy(self, weights: Weights, features: jax.Array, available: Any, fixed: Any, forced: Any = None) -> Any:
        """(n, A) the behaviour in these states, given the problem's `fixed` one."""
        if not self.acts:
            return fixed
        values = self.preferences(weights, features)
        if self.temperature is not None:
            chosen = softmax(values / self.temperature, available)
        else:
            chosen = greedy(values, available) if forced is None else forced
        return chosen if self.epsilon is None else (1 - self.epsilon) * chosen + self.epsilon * fixed


class QLearning(Control):
    """Q-learning: Y = max_a q(S', a)."""

    name: ClassVar[str] = "q_learning"

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        values = self.next_values(weights, t)
        return best(values, t.available) if t.greedy is None or t.lagged is not None else (t.greedy * values).sum(1)


class Sarsa(Control):
    """SARSA: Y = q(S', A'), where A' is the action then taken."""

    name: ClassVar[str] = "sarsa"
    looks_ahead: ClassVar[bool] = True

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        return (t.behavior * self.next_values(weights, t)).sum(1)


class ExpectedSarsa(Control):
    """Expected SARSA: Y = Σ_a π(a|S')q(S', a). π is the problem's target, or its own behaviour if it acts."""

    name: ClassVar[str] = "expected_sarsa"

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        return (t.target * self.next_values(weights, t)).sum(1)


class DoubleQ(Control):
    """Double Q-learning: a coin picks w or its twin to learn; that one picks the next action and the other values it.

    It acts on their mean.
    """

    name: ClassVar[str] = "double_q"

    def init_weights(self, w: jax.Array) -> Weights:
        return {"w": w, "twin": w}

    def preferences(self, weights: Weights, features: jax.Array) -> jax.Array:
        return (self.values(weights["w"], features) + self.values(weights["twin"], features)) / 2

    def with_lag(self, t: Any, w: jax.Array, lagged: jax.Array) -> Any:
        raise ValueError("double_q already bootstraps from a second set of weights; for a target use dqn, double=True")

    def update(self, weights: Weights, traces: Tree, t: Any) -> tuple[Tree, Tree]:
        increments = {}
        for learner, other, share in (("w", "twin", t.coin), ("twin", "w", 1 - t.coin)):
            picking, valuing = (self.values(weights[key], t.next_features) for key in (learner, other))
            errors, gradient = self.td_errors(weights[learner], _cross_value(picking, valuing, t), t)
            increments[learner] = gradient(share * self.alpha * errors)
        return increments, None


class LinearQ(QLearning):
    """A form of Q-learning that is only defined for linear values."""

    def __post_init__(self) -> None:
        if self.network is not None:
            raise ValueError(f"{self.name} is linear and takes no network; use dqn or neural_fitted_q")


class GreedyGQ(LinearQ):
    """Greedy-GQ: Δw = α(δx − γ(x·h)x̂') and Δh = ηα(δ − x·h)x, where x̂' belongs to the greedy next action."""

    name: ClassVar[str] = "greedy_gq"
    eta: Scalar = 1.0

    def init_weights(self, w: jax.Array) -> Weights:
        return {"w": w, "h": jnp.zeros_like(w)}

    def update(self, weights: Weights, traces: Tree, t: Any) -> tuple[Tree, Tree]:
        w, estimates = weights["w"], t.taken(self.values(weights["h"], t.features))
        errors, gradient = self.td_errors(w, self.bootstrap(weights, t), t)
        policy = greedy(self.values(w, t.next_features), t.available) if t.greedy is None else t.greedy
        _, pull = jax.vjp(lambda w: t.ahead((policy * self.values(w, t.next_features)).sum(1)), w)
        return {
            "w": gradient(self.alpha * errors) - pull(self.alpha * t.weight * estimates)[0],
            "h": gradient(self.eta * self.alpha * (errors - estimates)),
        }, None


class QRC(GreedyGQ):
    """Q-learning with regularised corrections: Greedy-GQ whose Δh also gets −ηα·reg·h."""

    name: ClassVar[str] = "qrc"
    reg: Scalar = 1.0

    def update(self, weights: Weights, traces: Tree, t: Any) -> tuple[Tree, Tree]:
        increments, _ = super().update(weights, traces, t)
        return increments | {"h": increments["h"] - self.eta * self.alpha * self.reg * weights["h"]}, None


class FittedQ(LinearQ):
    """Fitted Q-iteration: each step regresses on the one-step targets of all the data so far, and moves `alpha` of
    the way there. Weights that no feature touches keep their value."""

    name: ClassVar[str] = "fitted_q"
    memory: ClassVar[str] = "all"
    alpha: Scalar = 1.0

    def update(self, weights: Weights, traces: Tree, t: Any) -> tuple[Tree, Tree]:
        w, root = weights["w"], jnp.sqrt(t.weight)
        errors, _ = self.td_errors(w, self.bootstrap(weights, t), t)
        design = jax.vmap(lambda unit: t.taken(self.values(unit, t.features)), 0, 1)(jnp.eye(len(w), dtype=w.dtype))
        return {"w": self.alpha * (pseudo_inverse(root[:, None] * design) @ (root * errors))}, None


class Frozen(Control):
    """Q-learning with a network and, if it `freezes`, a copy of it that is renewed after every `period` steps."""

    freezes: ClassVar[bool] = True
    network: Any = static(MLP())
    period: Scalar = 100

    def init_weights(self, w: jax.Array) -> Weights:
        return {"w": w} | ({"frozen": w} if self.freezes else {})

    def blank_increments(self, w: jax.Array) -> Tree:
        return {"w": jnp.zeros_like(w)}

    def apply(self, weights: Weights, increments: Tree, time: Scalar) -> Weights:
        if not self.freezes:
            return increments
        gap = weights["w"] - weights["frozen"] + increments["w"]
        return increments | {"frozen": jnp.where(ends_cycle(time, self.period), gap, 0)}

    def with_lag(self, t: Any, w: jax.Array, lagged: jax.Array) -> Any:
        raise ValueError(f"{self.name} has a target network of its own; set its period instead of wrapping it")


class NeuralFittedQ(Frozen):
    """Neural fitted Q-iteration: each regression is `period` gradient steps on all the data so far."""

    name: ClassVar[str] = "neural_fitted_q"
    memory: ClassVar[str] = "all"

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        return best(self.values(weights["frozen"], t.next_features), t.available)


class DQN(Frozen):
    """Deep Q-learning with three independent patches.

    `replay` learns from `batch` steps drawn from the last `capacity`, instead of from the latest. `target_network`
    values the next action with the frozen copy. `double` has one of the two networks pick the action that the other
    values: with `target_network` that is Double DQN, and without it the frozen copy does the picking.
    """

    name: ClassVar[str] = "dqn"
    epsilon: Scalar = 0.1
    replay: bool = static(True)
    target_network: bool = static(True)
    double: bool = static(False)
    batch: int = static(32)
    capacity: int = static(1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.whole("batch", self.batch, most=1024)
        checks.whole("capacity", self.capacity, most=10**5)

    @property
    def memory(self) -> str:  # type: ignore[override]
        return "replay" if self.replay else "latest"

    @property
    def freezes(self) -> bool:  # type: ignore[override]
        return self.target_network or self.double

    def bootstrap(self, weights: Weights, t: Steps) -> jax.Array:
        valuer, other = ("frozen", "w") if self.target_network else ("w", "frozen")
        values = self.values(weights[valuer], t.next_features)
        if self.double:
            return _cross_value(self.values(weights[other], t.next_features), values, t)
        return best(values, t.available)


def _cross_value(picking: jax.Array, valuing: jax.Array, t: Steps) -> jax.Array:
    policy = greedy(picking, t.available)
    if t.lot is not None:
        policy = draw(policy, t.lot)[:, None] == jnp.arange(policy.shape[1], dtype=jnp.int32)
    return jnp.where(policy > 0, policy * valuing, 0).sum(1)
