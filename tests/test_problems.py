"""`Problem`'s checks, and the shape of the catalogue."""

import numpy as np
import pytest

import triadjax as tj
from triadjax import problems

GOOD = {
    "transitions": np.full((3, 2, 3), 1 / 3),
    "rewards": np.zeros(3),
    "behavior": [[0.5, 0.5]] * 3,
    "target": [[0, 1]] * 3,
    "features": np.ones((3, 2)),
}


def with_row(row, dtype=float):
    transitions = GOOD["transitions"].astype(dtype)
    transitions[1, 0] = row
    return transitions


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": with_row([0.9, 0.9, 0])}, r"transitions\[1, 0\] sums to 1.8"),
        ({"transitions": with_row([0.33, 0.33, 0.33])}, r"transitions\[1, 0\] sums to 0.99"),
        ({"transitions": with_row([1.5, -0.5, 0])}, r"transitions\[1, 0, 1\] is -0.5.*negative"),
        ({"transitions": with_row([np.nan, 0, 1])}, r"transitions\[1, 0, 0\] is nan.*finite"),
        ({"transitions": with_row(0)}, r"behavior\[1, 0\] is 0.5.*all zero"),
        ({"transitions": np.full((2, 3, 3), 1 / 3)}, r"\(A, S, S\) layout.*transpose\(1, 0, 2\)"),
        ({"transitions": np.eye(3)}, r"transitions has shape \(3, 3\).*\(S, A, S\)"),
        ({"transitions": [[[1, 0], [1]]]}, "transitions must be real numbers in a rectangular array"),
        ({"transitions": np.broadcast_to(0.0, (10**4, 2, 10**4))}, "the limit is"),
        ({"transitions": np.eye(3)[:, None].repeat(2, 1)}, "no unique stationary distribution"),
        ({"rewards": np.zeros(2)}, r"rewards has shape \(2,\)"),
        ({"rewards": [0, np.inf, 0]}, r"rewards\[1\] is inf"),
        ({"rewards": ["0", "1", "2"]}, "rewards must be real numbers"),
        ({"behavior": [[0.5, 0.6]] * 3}, r"behavior\[0\] sums to 1.1"),
        ({"behavior": [[0, 1], [1, 0], [0, 1]]}, "target takes action 1 in state 1, which behavior never takes"),
        ({"target": [[1, 0, 0]] * 3}, r"target has shape \(3, 3\).*\(3, 2\)"),
        ({"features": np.ones((2, 3))}, r"features has shape \(2, 3\)"),
        ({"features": np.ones((3, 2)) * 1j}, "features must be real numbers"),
        ({"init": [1, 2, 3]}, r"init has shape \(3,\).*\(2,\)"),
        ({"gamma": 1.5}, r"gamma is 1.5.*\[0, 1\]"),
        ({"gamma": 1}, "gamma is 1, but no episode ends"),
        ({"state_weights": [1, 1, 1]}, "state_weights sums to 3"),
        ({"terminal": [0, 2, 0]}, r"terminal\[1\] is 2"),
        ({"terminal": [True] * 3}, "terminal marks every state"),
        ({"terminal": [0, 0, 1], "start": [0, 0, 1]}, r"start\[2\] is 1.*terminal"),
    ],
)
def test_a_bad_problem_gets_one_message_that_names_the_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        tj.Problem(**GOOD | changes)


@pytest.mark.parametrize(
    "transitions",
    [with_row([0.5, 0.5 + 2e-16, 0]), with_row(0.333333), with_row(0.333), with_row([0.1, 0.2, 0.7], np.float32)],
)
def test_rounded_rows_are_accepted_and_made_exact(transitions):
    kept = tj.Problem(**GOOD | {"transitions": transitions}).transitions
    np.testing.assert_allclose(kept.sum(-1), 1, rtol=1e-15)
    np.testing.assert_allclose(kept, transitions, atol=4e-4)


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        ("tdd", {}, "unknown algorithm 'tdd'.*did you mean"),
        ("td+targt", {}, "unknown wrapper 'targt'.*'target'"),
        ("td", {"alhpa": 0.1}, "unknown argument 'alhpa'.*'alpha'"),
        ("td", {"alpha": [0.1, np.nan]}, r"alpha\[1\] is nan"),
        ("td", {"lam": 2}, r"lam is 2.*\[0, 1\]"),
        ("td", {"init": np.ones(3)}, r"init has shape \(3,\)"),
        ("n_step", {"n": 0}, "n is 0"),
        ("td+sgd+ridge", {}, "ridge must act before the optimizer"),
        ("monte_carlo", {}, "needs episodes"),
        ("proximal_gtd2", {"lam": 0.5}, "no expected update.*markov"),
    ],
)
def test_a_bad_sweep_gets_one_message_that_names_the_cause(algorithm, arguments, message):
    with pytest.raises(ValueError, match=message):
        tj.sweep(problems.baird(), algorithm, **arguments)


def test_a_problem_keeps_its_own_copy_and_cannot_be_changed():
    features = np.ones((3, 2))
    problem = tj.Problem(**GOOD | {"features": features})
    features[0] = 5
    assert (problem.features == 1).all()
    with pytest.raises(ValueError, match="read-only"):
        problem.features[0] = 5
    with pytest.raises(AttributeError, match="replace"):
        problem.gamma = 0.5


def test_state_weights_are_exact_for_periodic_chains_and_rare_states():
    swap = tj.Problem(transitions=[[[0, 1]], [[1, 0]]], rewards=[1, 0], gamma=0.5)
    assert swap.state_weights.tolist() == [0.5, 0.5]
    np.testing.assert_allclose(swap.true_values(), [4 / 3, 2 / 3])
    rare = tj.Problem(transitions=[[[1, 1e-30]], [[1, 0]]], rewards=[0, 0])
    np.testing.assert_allclose(rare.state_weights, [1, 1e-30])


@pytest.mark.parametrize("name", problems.CATALOGUE)
def test_every_entry_is_documented_and_needs_no_arguments(name):
    build = getattr(problems, name)
    assert build is problems.CATALOGUE[name] and build.__doc__
    first, second = build(), build()
    assert first.name.startswith(name) and first.state_weights.sum() == pytest.approx(1)
    np.testing.assert_equal(first.keywords(), second.keywords())


@pytest.mark.parametrize("name", ["kolter", "ridge_trap", "long_target_trap", "slow_target_trap", "tsitsiklis_van_roy"])
def test_counterexamples_keep_their_weighting_along_a_trajectory(name):
    problem = problems.CATALOGUE[name]()
    chances = problem.behavior[0] * ~problem.terminal
    np.testing.assert_allclose(problem.visits, chances / chances.sum())


@pytest.mark.parametrize(
    ("build", "arguments", "message"),
    [
        (problems.baird_star, {"states": 10**6}, "states must be a whole number from 2 to 2,000"),
        (problems.kolter, {"p": 0}, r"p is 0.*\(0, 1\)"),
        (problems.tsitsiklis_van_roy, {"ending": 1}, r"ending is 1.*\[0, 1\)"),
        (problems.bertsekas, {"rewards": "steep"}, "unknown rewards 'steep'.*ramp, flat"),
        (problems.random_walk, {"features": "inverse"}, "did you mean 'inverted'"),
        (problems.random_walk, {"right": 2}, "right is 2"),
        (problems.garnet, {"branching": 31}, "branching must be a whole number from 1 to 30"),
        (problems.garnet, {"states": 10**5}, "states x actions x states"),
        (problems.collision, {"seed": -1}, "seed must be a whole number"),
        (problems.four_rooms, {"layout": "..G .."}, "layout must be equal rows"),
        (problems.four_rooms, {"layout": ".#.G"}, "no way to a goal from row 0, column 0"),
        (problems.four_rooms, {"tile": 2}, "tilings must be a whole number from 1 to 2"),
    ],
)
def test_bad_catalogue_arguments_are_named(build, arguments, message):
    with pytest.raises(ValueError, match=message):
        build(**arguments)


def test_a_grid_has_shortest_way_values_and_one_tile_from_each_tiling():
    small = problems.four_rooms(2, 1, layout="..# #.G")
    np.testing.assert_allclose(small.true_values(), [0.81, 0.9, 1, 0])
    assert small.features.tolist() == [[1], [1], [1], [0]]
    rooms = problems.four_rooms()
    assert rooms.states == 104 and (rooms.features[~rooms.terminal].sum(1) == 3).all()
    assert rooms.true_values()[0] == pytest.approx(0.9**13)
    assert (problems.four_rooms(1, 1).features[~rooms.terminal] == np.eye(103)).all()


def test_random_problems_follow_their_arguments():
    garnet = problems.garnet(100, 4, 3, 20, seed=5)
    assert ((garnet.transitions > 0).sum(-1) == 3).all() and garnet.features.shape == (100, 20)
    assert not np.array_equal(garnet.transitions, problems.garnet(100, 4, 3, 20, seed=6).transitions)
    assert (problems.random_mdp(branching=1).state_weights > 0).all()
    assert (np.linalg.matrix_rank(problems.random_features(4, 7, 5, rank=2)) == 2).all()


@pytest.mark.parametrize("build", [tj.problems.random_mdp, tj.problems.boyan, tj.problems.four_rooms])
def test_many_discounts_give_the_values_of_each_alone(build):
    problem, gammas = build(), np.linspace(0, 0.9999, 300)
    alone = np.array([problem.true_values(gamma) for gamma in gammas])
    np.testing.assert_allclose(problem.true_values(gammas), alone, rtol=1e-9, atol=1e-12)
    assert not problem.true_values(gammas)[:, problem.terminal].any()


def test_a_long_chain_keeps_its_rarest_states_accurate():
    up, down = np.eye(100, k=1) * 0.1, np.eye(100, k=-1) * 0.9
    chain = up + down + np.diag(1 - (up + down).sum(1))
    order = np.random.default_rng(0).permutation(100)
    problem = tj.Problem(transitions=chain[np.ix_(order, order)][:, None], rewards=np.zeros(100))
    np.testing.assert_allclose(problem.state_weights, 8 / 9 * 9.0**-order, rtol=1e-12)
