"""A finite decision process with two policies and features."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from triadjax.problems import chains, checks

MAX_TRANSITION_ENTRIES = 50_000_000


class Problem:
    """A finite MDP, the policy that gathers data, the policy to evaluate, and features. Immutable.

    Args:
        transitions: (S, A, S) probabilities. An all-zero row is an action that the state does not offer.
        rewards: (S, A, S), (S, A) or (S,), paid on leaving the state. Read back as (S, A, S).
        behavior: (S, A) policy that gathers the data; uniform over the available actions if not given.
        target: (S, A) policy whose values are wanted; the behaviour if not given.
        features: (S, d), or (S, A, d) for control; one weight per state if not given. With (S, d), a control
            algorithm keeps d weights for each action.
        gamma: the default discount. 1 is allowed where the target's episodes surely end.
        init: the default (d,) initial weights; all ones if not given.
        state_weights: (S,) how often each state is updated; the behaviour's stationary distribution if not given.
        terminal: (S,) booleans. A terminal state has value 0, is never updated, and restarts the episode.
        start: (S,) where episodes, and trajectories, begin. If not given, episodes begin uniformly over the
            other states, and a continuing task begins in its state weights.
        reward_noise: the standard deviation of Gaussian noise on sampled rewards: a number, or shaped as `rewards`.
        name: shown in reports.
    """

    transitions: np.ndarray
    rewards: np.ndarray
    behavior: np.ndarray
    target: np.ndarray
    features: np.ndarray
    gamma: float
    init: np.ndarray
    terminal: np.ndarray
    name: str
    reward_noise: np.ndarray | None = None

    def __init__(
        self,
        *,
        transitions: ArrayLike,
        rewards: ArrayLike,
        behavior: ArrayLike | None = None,
        target: ArrayLike | None = None,
        features: ArrayLike | None = None,
        gamma: float = 0.99,
        init: ArrayLike | None = None,
        state_weights: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
        reward_noise: ArrayLike | None = None,
        name: str = "problem",
    ) -> None:
        self.name = str(name)
        self._given: dict[str, Any] = {"name": self.name}
        self._keep("transitions", _transitions(transitions))
        self._keep("terminal", self._terminal(terminal), terminal is not None)
        self._keep("rewards", self._per_step("rewards", checks.numbers("rewards", rewards)))
        if reward_noise is not None:
            noise = checks.numbers("reward_noise", reward_noise)
            checks.require("reward_noise", noise, noise >= 0, "a standard deviation cannot be negative")
            noise = noise if noise.ndim else noise.repeat(self.states)
            self._keep("reward_noise", self._per_step("reward_noise", noise))
        uniform = self.available / np.maximum(self.available.sum(1, keepdims=True), 1)
        self._keep("behavior", self._policy("behavior", behavior, uniform), behavior is not None)
        self._keep("target", self._policy("target", target, self.behavior), target is not None)
        self._check_coverage()
        self._keep("features", self._features(features), features is not None)
        dim = self.features.shape[-1]
        weights = np.ones(dim) if init is None else checks.shaped("init", init, (dim,), "(features,)")
        self._keep("init", weights, init is not None)
        for key, value in {"start": start, "state_weights": state_weights}.items():
            if value is not None:
                self._keep(key, self._over_live_states(key, value))
        self.gamma = self._given["gamma"] = checks.number("gamma", gamma)
        self.check_gamma(np.array(self.gamma), evaluating=behavior is not None or target is not None)
        if behavior is not None:
            _ = self.state_weights  # refuse an ambiguous weighting now, not at the first sweep
        self._frozen = True

    def __setattr__(self, name: str, value: Any) -> None:
        if "_frozen" in self.__dict__:
            raise AttributeError(f"a Problem cannot be changed; use problem.replace({name}=...)")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        states, actions, _ = self.transitions.shape
        sizes = f"states={states}, actions={actions}, features={self.features.shape[-1]}"
        return f"Problem({self.name!r}, {sizes}, gamma={self.gamma:g})"

    def keywords(self) -> dict[str, Any]:
        """The arguments that rebuild this problem, without those left to their defaults."""
        return dict(self._given)

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some arguments changed. Defaults, such as stationary state weights, are derived anew."""
        keywords = self.keywords()
        if "features" in changes and np.shape(changes["features"])[-1:] != self.init.shape:
            keywords.pop("init", None)
        return Problem(**keywords | changes)

    @property
    def states(self) -> int:
        return len(self.transitions)

    @cached_property
    def available(self) -> np.ndarray:
        """(S, A) which actions each state offers."""
        return self.transitions.sum(-1) > 0

    @cached_property
    def start(self) -> np.ndarray:
        return ~self.terminal / (~self.terminal).sum() if self.terminal.any() else self.state_weights

    @cached_property
    def state_weights(self) -> np.ndarray:
        return self.visits

    @cached_property
    def visits(self) -> np.ndarray:
        """(S,) the long-run share of steps that the behaviour spends in each state."""
        chain, sources = self.chain(self.behavior), ~self.terminal
        if self.terminal.any():
            ending = np.einsum("sa,sat->s", self.behavior, self.transitions[..., self.terminal]) * ~self.terminal
            chain = chain + np.outer(ending, self.start)
        if self.terminal.any() or self._given.keys() & {"start", "state_weights"}:
            sources = self.start > 0
        classes = chains.closed_classes(chain, sources)
        if len(classes) > 1:
            raise ValueError(
                f"behavior has no unique stationary distribution: it can stay for good in states "
                f"{classes[0][:8].tolist()} or in states {classes[1][:8].tolist()}. Give a start inside one of them, "
                "mark absorbing states as terminal, or give state_weights (for expected and iid modes)"
            )
        visits = np.zeros(self.states)
        visits[classes[0]] = chains.stationary(chain[np.ix_(classes[0], classes[0])])
        visits.flags.writeable = False
        return visits

    def chain(self, policy: np.ndarray) -> np.ndarray:
        """(S, S) one step of `policy` between states that are not terminal."""
        return np.einsum("sa,sat->st", policy, self.transitions) * np.outer(~self.terminal, ~self.terminal)

    @cached_property
    def target_chain(self) -> np.ndarray:
        return self.chain(self.target)

    @cached_property
    def target_rewards(self) -> np.ndarray:
        """(S,) the target's expected reward."""
        return (self.target * self.mean_rewards).sum(1)

    @cached_property
    def mean_rewards(self) -> np.ndarray:
        """(S, A) the expected reward of each action."""
        return np.einsum("sat,sat->sa", self.transitions, self.rewards) * ~self.terminal[:, None]

    @cached_property
    def continuations(self) -> np.ndarray:
        """(S, A, S) the transitions between states that are not terminal."""
        return self.transitions * np.outer(~self.terminal, ~self.terminal)[:, None]

    @cached_property
    def choices(self) -> np.ndarray:
        """(S, A) the actions that a maximum runs over. A terminal state has them all, each worth 0."""
        return self.available | self.terminal[:, None]

    def true_values(self, gamma: ArrayLike | None = None) -> np.ndarray:
        """The target's exact values: (S,), or (n, S) for n discounts."""
        gammas = checks.numbers("gamma", self.gamma if gamma is None else gamma)
        self.check_gamma(gammas)
        return chains.discounted_sums(self.target_chain, self.target_rewards, gammas.ravel()).reshape(*gammas.shape, -1)

    def check_gamma(self, gamma: np.ndarray, evaluating: bool = True) -> None:
        """Refuse discounts at which the values (the target's, if `evaluating`) do not exist."""
        checks.require_fractions("gamma", gamma)
        if (gamma == 1).any():
            moves = np.einsum("sa,sat->st", self.target if evaluating else self.available, self.transitions)
            ends = chains.reachable(moves.T, self.terminal)
            if not ends.all():
                raise ValueError(
                    f"gamma is 1, but no episode ends from state {np.argmin(ends)} under "
                    f"{'the target' if evaluating else 'any'} policy; use gamma < 1 or mark terminal states"
                )

    def _keep(self, name: str, array: np.ndarray, given: bool = True) -> None:
        array.flags.writeable = False
        setattr(self, name, array)
        if given:
            self._given[name] = array

    def _terminal(self, terminal: ArrayLike | None) -> np.ndarray:
        flags = np.zeros(self.states)
        if terminal is not None:
            flags = checks.shaped("terminal", terminal, (self.states,), "one boolean per state")
            checks.require("terminal", flags, (flags == 0) | (flags == 1), "must be true or false")
        if flags.all():
            raise ValueError("terminal marks every state; at least one must be left to learn about")
        stuck = ~self.available.any(1) & (flags == 0)
        if stuck.any():
            raise ValueError(f"transitions[{np.argmax(stuck)}] is all zero; give the state a move or mark it terminal")
        return flags == 1

    def _per_step(self, name: str, array: np.ndarray) -> np.ndarray:
        shape = self.transitions.shape
        if array.ndim == 0 or array.shape != shape[: array.ndim]:
            raise ValueError(f"{name} has shape {array.shape}, but must be {shape}, {shape[:2]} or {shape[:1]}")
        return np.broadcast_to(array.reshape(array.shape + (1,) * (3 - array.ndim)), shape)

    def _policy(self, name: str, policy: ArrayLike | None, default: np.ndarray) -> np.ndarray:
        if policy is None:
            return default
        array = checks.shaped(name, policy, self.available.shape, "(states, actions)")
        array = checks.distributions(name, array, may_be_empty=self.terminal)
        checks.require(name, array, (array == 0) | self.choices, "that action's row of transitions is all zero")
        return array

    def _check_coverage(self) -> None:
        covered = (self.target == 0) | (self.behavior > 0) | self.terminal[:, None]
        if not covered.all():
            state, action = np.argwhere(~covered)[0]
            raise ValueError(
                f"target takes action {action} in state {state}, which behavior never takes, so no data covers it; "
                f"make behavior[{state}, {action}] positive"
            )

    def _features(self, features: ArrayLike | None) -> np.ndarray:
        array = np.eye(self.states) if features is None else checks.numbers("features", features)
        if array.shape[:-1] not in ((self.states,), self.available.shape):
            raise ValueError(
                f"features has shape {array.shape}, but must be (states, d) = ({self.states}, d), "
                f"or (states, actions, d) = ({self.states}, {self.available.shape[1]}, d) for control"
            )
        return array

    def _over_live_states(self, name: str, value: ArrayLike) -> np.ndarray:
        array = checks.distributions(name, checks.shaped(name, value, (self.states,), "(states,)"))
        checks.require(name, array, (array == 0) | ~self.terminal, "that state is terminal and must have 0")
        return array


def _transitions(transitions: ArrayLike) -> np.ndarray:
    if (size := getattr(transitions, "size", 0)) > MAX_TRANSITION_ENTRIES:
        raise ValueError(f"transitions has {size:,} entries; the limit is {MAX_TRANSITION_ENTRIES:,}")
    array = checks.numbers("transitions", transitions)
    if array.ndim != 3 or array.shape[0] != array.shape[2]:
        toolbox = array.ndim == 3 and array.shape[1] == array.shape[2]
        hint = "; this looks like the (A, S, S) layout, so pass transitions.transpose(1, 0, 2)" if toolbox else ""
        raise ValueError(f"transitions has shape {array.shape}, but must be (S, A, S): state, action, next state{hint}")
    return checks.distributions("transitions", array, may_be_empty=True)
