import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import triadjax as tj


def test_two_state_cycle_by_hand():
    problem = tj.problems.two_state_cycle()
    table = tj.q_iteration(problem, 6).iterates[..., 0]
    assert_array_equal(table, [[0, 0], [2, 4], [4, 5], [4.5, 6], [5, 6.25], [5.125, 6.5], [5.25, 6.5625]])
    errors = [16 / 3, 20 / 3] - table
    assert_allclose(errors[2:] / errors[:-2], 1 / 4)
    assert_allclose(tj.q_iteration(problem).values, [16 / 3, 20 / 3], rtol=1e-9)


def test_it_stops_when_the_values_settle_not_the_policy():
    moves = np.transpose([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]], (1, 0, 2))
    solution = tj.q_iteration(tj.Problem(transitions=moves, rewards=[[5, 10], [-1, 2]], gamma=0.99))
    assert_allclose(solution.values, [392.299107, 386.160714], atol=1e-6)
    assert_array_equal(solution.policy, [1, 0])


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_holds_and_the_exact_route_beats_every_policy(seed):
    problem = tj.problems.random_mdp(4, 3, 2, episodic=seed % 2, gamma=1 if seed == 5 else 0.9, seed=seed)
    policies = (np.eye(3)[list(choice)] for choice in itertools.product(range(3), repeat=4))
    best = np.max([problem.replace(target=policy).true_values() for policy in policies], 0)
    for iterations in (0, 3, None):
        solution = tj.q_iteration(problem, iterations)
        assert_allclose(solution.exact.max(1), best, atol=1e-12)
        assert solution.error <= solution.error_bound + 1e-12
    assert solution.error < 1e-8


def test_an_unavailable_action_is_never_the_best():
    solution = tj.q_iteration(tj.Problem(transitions=[[[0], [1]]], rewards=[[0, -1]], gamma=0.5))
    assert_allclose(solution.q, [[-np.inf, -2]])
    assert_array_equal(solution.policy, [1])


def test_undiscounted_gridworld():
    problem = tj.problems.gridworld()
    assert_array_equal(-tj.q_iteration(problem, gamma=1).values, [0, 1, 2, 3, 1, 2, 3, 2, 2, 3, 2, 1, 3, 2, 1, 0])
    assert_allclose(problem.true_values(1)[:4], [0, -14, -20, -22])


@pytest.mark.parametrize(("loop_reward", "message"), [(1, "for ever"), (0, "lower gamma")])
def test_undiscounted_loops_are_refused(loop_reward, message):
    moves, rewards = [np.eye(2), np.zeros((2, 2))], [[loop_reward, -1], [0, 0]]
    with pytest.raises(ValueError, match=message):
        tj.q_iteration(tj.Problem(transitions=moves, rewards=rewards, terminal=[False, True], gamma=1))


@pytest.mark.parametrize("bad", [{"iterations": -1}, {"tolerance": 0}, {"gamma": 1}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        tj.q_iteration(tj.problems.two_state_cycle(), **bad)


def test_a_large_sparse_problem_follows_the_plain_backups():
    problem = tj.problems.random_mdp(120, 3, 1, branching=2, gamma=0.9)
    solution, q = tj.q_iteration(problem), np.zeros((120, 3))
    for iterate in solution.iterates:
        assert_allclose(iterate, q, atol=1e-12)
        q = problem.mean_rewards + 0.9 * problem.transitions @ q.max(1)
    assert_array_equal(solution.iterates[-1], solution.q)
    assert solution.error <= solution.error_bound < 1e-8
