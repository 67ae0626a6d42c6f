"""Optimal values from the model, by two independent routes: Q-iteration and policy iteration."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from triadjax.problems import Problem, chains, checks

MAX_ITERATIONS = 10**6
_BLOCK = 64  # backups between tests for convergence, which cost more than a small backup
_TIE = 1e-13  # relative differences that are rounding's


@dataclass(frozen=True)
class Solution:
    """The outcome of `q_iteration`. An action that a state does not offer has the value −inf.

    Attributes:
        q: (S, A) the last iterate.
        exact: (S, A) the optimal action values, by policy iteration.
        iterations: how many backups were made.
        error_bound: no entry of `q` is further than this from the optimum.
    """

    problem: Problem = field(repr=False)
    q: np.ndarray
    exact: np.ndarray = field(repr=False)
    iterations: int
    error_bound: float

    @property
    def values(self) -> np.ndarray:
        return self.q.max(1)

    @property
    def policy(self) -> np.ndarray:
        """(S,) the first of the best actions."""
        return self.q.argmax(1)

    @property
    def error(self) -> float:
        """The largest gap between the two routes."""
        return float(_distance(self.problem, self.q, self.exact))

    @cached_property
    def iterates(self) -> np.ndarray:
        """(iterations + 1, S, A), from Q₀ = 0. They are only kept once asked for."""
        blocks = itertools.islice(_iterates(self.problem), self.iterations // _BLOCK + 1)
        return np.concatenate([block[:-1] for block in blocks])[: self.iterations + 1]


def q_iteration(
    problem: Problem, iterations: int | None = None, *, gamma: float | None = None, tolerance: float = 1e-10
) -> Solution:
    """Repeat Q ← r + γP max Q from Q₀ = 0, and solve the same problem exactly as a check.

    Args:
        iterations: make exactly this many backups, instead of stopping at `tolerance`.
        gamma: the discount, if not the problem's.
        tolerance: stop once the values are surely this close to the optimum, relative to the largest of them. The
            bound is the Bellman residual over 1 − γ; at gamma = 1 it is the distance from the exact solution.
    """
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a triadjax.Problem, such as tj.problems.gridworld(); got {problem!r:.80}")
    if gamma is not None:
        problem = problem.replace(gamma=gamma, behavior=None, target=None)
    limit = MAX_ITERATIONS if iterations is None else checks.whole("iterations", iterations, 0, MAX_ITERATIONS)
    relative = checks.shaped("tolerance", tolerance, (), "one number")
    checks.require("tolerance", relative, relative > 0, "must be positive")
    gamma, exact = problem.gamma, optimal_q(problem, problem.gamma)
    allowed = relative * np.abs(exact[problem.choices]).max()

    for first, block in zip(itertools.count(0, _BLOCK), _iterates(problem)):
        changes = _distance(problem, block[:-1], block[1:])
        bounds = changes / (1 - gamma) if gamma < 1 else _distance(problem, block[:-1], exact)
        counts = first + np.arange(_BLOCK)
        done = counts == limit if iterations is not None else bounds <= allowed
        if done.any():
            row = done.argmax()
            return Solution(problem, block[row].copy(), exact, int(counts[row]), float(bounds[row]))
        if iterations is None and (counts[-1] >= limit or changes[-1] == 0):
            break
    raise ValueError(
        f"at gamma = {gamma:.12g}, Q-iteration may still be {bounds[-1]:.3g} from the optimum after {counts[-1]:,} "
        "backups; lower gamma, raise tolerance, or give iterations= and read the solution's `exact`"
    )


def optimal_q(problem: Problem, gamma: float) -> np.ndarray:
    """(S, A) the optimal action values, by policy iteration. At gamma = 1, the best among policies that end."""
    policy = problem.choices / problem.choices.sum(1, keepdims=True)  # its episodes end if any policy's do
    (states, actions), total = policy.shape, -np.inf
    while True:
        if gamma == 1:
            _require_ending(problem, policy)
        rewards = (policy * problem.mean_rewards).sum(1)
        values = np.linalg.solve(np.eye(states) - gamma * problem.chain(policy), rewards)
        q = _offered_rewards(problem) + gamma * (problem.continuations @ values)
        better = q.max(1) > values + _TIE * states * np.abs(values).max()
        if not better.any() or values.sum() <= total:
            return q
        policy, total = np.where(better[:, None], np.eye(actions)[q.argmax(1)], policy), values.sum()


def _require_ending(problem: Problem, policy: np.ndarray) -> None:
    ends = chains.reachable(np.einsum("sa,sat->ts", policy, problem.transitions), problem.terminal)
    if not ends.all():
        raise ValueError(
            f"gamma is 1, but from state {np.argmin(ends)} a policy can collect rewards for ever; use gamma < 1"
        )


def _offered_rewards(problem: Problem) -> np.ndarray:
    return np.where(problem.choices, problem.mean_rewards, -np.inf)


def _iterates(problem: Problem) -> Iterator[np.ndarray]:
    """Blocks (_BLOCK + 1, S, A) of iterates. Each begins with the last one of the block before."""
    # With the actions first, their maximum runs along whole rows.
    rewards, q = _offered_rewards(problem).T.ravel(), np.where(problem.choices, 0, -np.inf).T
    moves: Any = problem.gamma * problem.continuations.transpose(1, 0, 2).reshape(-1, problem.states)
    if moves.size > 10 * np.count_nonzero(moves) + 20_000:
        from scipy import sparse

        moves = sparse.csr_array(moves)
    while True:
        block = [q]
        for _ in range(_BLOCK):
            q = (rewards + moves @ q.max(0)).reshape(q.shape)
            block.append(q)
        yield np.array(block).mT


def _distance(problem: Problem, q: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.abs(q[..., problem.choices] - other[..., problem.choices]).max(-1)
