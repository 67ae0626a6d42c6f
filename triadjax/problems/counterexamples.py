"""Small problems on which off-policy TD fails."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from triadjax.problems import checks
from triadjax.problems.problem import Problem

__all__ = [
    "baird",
    "baird_six_state",
    "baird_star",
    "kolter",
    "long_target_trap",
    "ridge_trap",
    "slow_target_trap",
    "theta_two_theta",
    "tsitsiklis_van_roy",
    "w_to_2w",
]


def baird_star(states: int = 7, hub_feature: float = 2.0) -> Problem:
    """Baird's star at any size: with the usual features TD diverges for gamma > (states + 8) / (2 states + 3).

    The behaviour visits all states equally; the target always moves to the last, the hub. `hub_feature` is the hub's
    entry for the weight that all states share. Stars of five states or fewer are stable.
    """
    states = checks.whole("states", states, 2, 2000)
    return _star(f"baird_star({states})", states, checks.number("hub_feature", hub_feature))


def _star(name: str, states: int, hub_feature: float) -> Problem:
    transitions = np.zeros((states, 2, states))
    transitions[:, 0, :-1], transitions[:, 1, -1] = 1 / (states - 1), 1
    features = np.column_stack([2 * np.eye(states), np.ones(states)])
    features[-1, -2:] = 1, hub_feature
    return Problem(
        transitions=transitions,
        rewards=np.zeros(states),
        behavior=np.tile([1 - 1 / states, 1 / states], (states, 1)),
        target=np.tile([0, 1], (states, 1)),
        features=features,
        init=[1] * (states - 1) + [10, 1],
        name=name,
    )


def baird() -> Problem:
    """Baird's seven-state counterexample: TD diverges at every step size for gamma > 15/17.

    Sutton and Barto (2018), section 11.2, with its usual initial weights.
    """
    return _star("baird", 7, 2)


def baird_six_state() -> Problem:
    """A six-state teaching variant of Baird's star: TD diverges at every step size for gamma > 35/51.

    The hub is often drawn as terminal, but it has features, is updated and loops to itself. Were it terminal, TD
    would converge.
    """
    return _star("baird_six_state", 6, 5)


def theta_two_theta() -> Problem:
    """Two states valued θ and 2θ: expected TD diverges for gamma > 5/6, yet sampled runs converge near alpha = 1.

    The behaviour moves to either state at random and the target always to the second (Sutton, Mahmood and White 2016).
    """
    return _steered([[0, 1], [0, 1]], [0.5, 0.5], features=[[1], [2]], gamma=0.9, name="theta_two_theta")


def w_to_2w() -> Problem:
    """One step from a state valued w to one valued 2w, updated alone: TD diverges at every step size for gamma > 1/2.

    Sutton and Barto (2018), section 11.2. The state weights leave out the step that ends the episode. A trajectory
    cannot, so "markov" mode is on-policy and converges.
    """
    return Problem(
        transitions=np.eye(3, k=1)[:, None],
        rewards=np.zeros(3),
        features=[[1], [2], [0]],
        gamma=0.9,
        init=[10],
        terminal=[False, False, True],
        start=[1, 0, 0],
        state_weights=[1, 0, 0],
        name="w_to_2w",
    )


def tsitsiklis_van_roy(ending: float = 0.01) -> Problem:
    """Even an exact least-squares fit at every step diverges, for gamma > 5 / (6 − 4·ending); so does TD.

    A state valued w leads to one valued 2w, which loops until it ends the episode with probability `ending`. Both are
    updated equally often (Sutton and Barto 2018, example 11.1).
    """
    ending = _share("ending", ending, may_be_zero=True)
    return _steered(
        np.array([[0, 1, 0], [0, 1 - ending, ending], [0, 0, 1]]),
        [(1 - ending) / 2, (1 - ending) / 2, ending],
        features=[[1], [2], [0]],
        terminal=[False, False, True],
        name="tsitsiklis_van_roy",
    )


def kolter(p: float = 0.71, epsilon: float = 0.001) -> Problem:
    """Kolter's example: the features almost fit the values, yet TD's fixed point has a pole at p = 0.711397.

    `p` is the first state's share of the updates, and `epsilon` the features' misfit. Above the pole TD diverges, while
    LSTD and gradient TD still find that fixed point.
    """
    p, epsilon = _share("p", p), checks.number("epsilon", epsilon)
    return _steered(np.full((2, 2), 0.5), [p, 1 - p], [1, 1.05], features=[[1], [1.05 + epsilon]], name="kolter")


def ridge_trap(p: float = 0.95) -> Problem:
    """Ridge can ruin a good fixed point: at p = 0.95 its error is 0.0009 without, and unbounded near ridge = 0.014557.

    At p = 0.102631 no strength of ridge does better than all-zero weights. `p` is the second state's share of the
    first two states' updates. The example is in the manner of Manek and Kolter (2022).
    """
    p, third = _share("p", p), (1.05 + 1e-4) / 2
    return _steered(
        np.tile([0.25, 0.25, 0.5], (3, 1)),
        [0.56 * (1 - p), 0.56 * p, 0.44],
        [1, 2.2, 1.05],
        features=[[1, 0], [0, -2.2], [third, -third]],
        name="ridge_trap",
    )


def long_target_trap() -> Problem:
    """Expected TD converges, but fitted iteration diverges, as does a target network of period 16 at alpha = 0.1."""
    return _steered([[0, 1], [0, 1]], [0.95, 0.05], features=[[1], [-2]], gamma=0.9, name="long_target_trap")


def slow_target_trap() -> Problem:
    """Expected TD converges, but every slow target diverges: at alpha = 0.1, period 8 or tau below 0.148042."""
    return _steered(
        np.eye(3)[[1, 2, 2]], [0.8, 0.1, 0.1], features=[[-1, 1], [-2, 1], [0, -2]], gamma=0.9, name="slow_target_trap"
    )


def _steered(
    chain: ArrayLike, weights: ArrayLike, values: ArrayLike | None = None, gamma: float = 0.99, **keywords: Any
) -> Problem:
    """A target `chain` with these true `values` (0 if not given), whose states are updated in proportion to `weights`.

    Action i moves to state i, and the behaviour picks it with probability weights[i]. Unlike `state_weights`, that
    also holds along a trajectory.
    """
    target = np.asarray(chain)
    identity = np.eye(len(target))
    return Problem(
        transitions=np.tile(identity, (len(target), 1, 1)),
        rewards=np.zeros(len(target)) if values is None else (identity - gamma * target) @ np.asarray(values),
        behavior=np.tile(weights, (len(target), 1)),
        target=target,
        gamma=gamma,
        **keywords,
    )


def _share(name: str, value: float, may_be_zero: bool = False) -> float:
    share = checks.shaped(name, value, (), "one number")
    valid = (share >= 0 if may_be_zero else share > 0) & (share < 1)
    checks.require(name, share, valid, f"must lie in {'[' if may_be_zero else '('}0, 1)")
    return float(share)
