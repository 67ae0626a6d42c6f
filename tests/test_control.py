"""Linear control against plain NumPy loops and published figures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import triadjax as tj
from triadjax.algorithms import QLearning

ALPHA, GAMMA = 0.2, 0.9


def small(seed=0, dim=3):
    features = np.random.default_rng(seed).normal(size=(4, 2, dim))
    return tj.problems.random_mdp(4, 2, episodic=True, gamma=GAMMA, seed=seed).replace(features=features)


def steps_of(problem, behavior):
    """Every (probability, s, a, r, s') under this behaviour."""
    visits = problem.replace(behavior=behavior, target=None).visits
    mass = visits[:, None, None] * behavior[..., None] * problem.transitions
    return [(mass[s, a, n], s, a, problem.rewards[s, a, n], n) for s, a, n in np.argwhere(mass)]


def one_update(name, problem, steps, w, h, policy):
    dw, dh, gram = 0, 0, 0
    for p, s, a, r, n in steps:
        x, there = problem.features[s, a], problem.features[n] * (not problem.terminal[n])
        ahead = policy[n] @ there if "sarsa" in name else there[np.argmax(there @ w)]
        error = r + GAMMA * ahead @ w - x @ w
        dw += p * (error * x - (name in ("greedy_gq", "qrc")) * GAMMA * (x @ h) * ahead)
        dh += p * (error - x @ h) * x
        gram += p * np.outer(x, x)
    dw = np.linalg.solve(gram, dw) if name == "fitted_q" else dw / 2 if name == "double_q" else dw
    return w + ALPHA * dw, h + ALPHA * (dh - (name == "qrc") * h)


def acting(problem, w, epsilon=None, temperature=None):
    q = problem.features @ w
    chosen = np.eye(2)[q.argmax(1)] if temperature is None else np.exp(q / temperature)
    share = epsilon or 0 if epsilon or temperature else 1
    return (1 - share) * chosen / chosen.sum(1, keepdims=True) + share * problem.behavior


@pytest.mark.parametrize(
    ("name", "behavior"),
    [
        *((name, {}) for name in ("q_learning", "sarsa", "expected_sarsa", "double_q", "greedy_gq", "qrc", "fitted_q")),
        ("q_learning", {"epsilon": 0.3}),
        ("expected_sarsa", {"temperature": 2.0, "epsilon": 0.1}),
    ],
)
def test_expected_runs_match_a_plain_loop(name, behavior):
    problem, w, h = small(), np.ones(3), np.zeros(3)
    for _ in range(40):
        policy = acting(problem, w, **behavior)
        target = problem.target if name == "expected_sarsa" and not behavior else policy
        w, h = one_update(name, problem, steps_of(problem, policy), w, h, target)
    result = tj.sweep(problem, name, alpha=ALPHA, steps=40, predict=False, **behavior)
    assert_allclose(result.weights[0], w, rtol=1e-7)

    live = ~problem.terminal
    weights, q = (problem.state_weights[:, None] * problem.behavior)[live], (problem.features @ w) * live[:, None]
    bellman = ((problem.transitions * (problem.rewards + GAMMA * q.max(1))).sum(2) - q)[live]
    design = (weights[..., None] ** 0.5 * problem.features[live]).reshape(-1, 3)
    projected = design @ np.linalg.lstsq(design, (weights**0.5 * bellman).ravel())[0]
    squares = [(weights * gap**2).sum() for gap in ((q - tj.q_iteration(problem).exact)[live], bellman)]
    errors = result.runs[["final_rmsve", "final_rmsbe", "final_rmspbe"]].iloc[0]
    assert_allclose(errors, np.sqrt([*squares, projected @ projected]), rtol=1e-5)


def test_the_behaviour_is_followed_to_its_visits_in_a_large_problem_too():
    features = np.random.default_rng(0).normal(size=(24, 2, 3))
    problem, w = tj.problems.random_mdp(24, 2, episodic=True, gamma=GAMMA).replace(features=features), np.ones(3)
    expected = one_update("q_learning", problem, steps_of(problem, acting(problem, w, 0.3)), w, 0 * w, None)[0]
    result = tj.sweep(problem, "q_learning", alpha=ALPHA, epsilon=0.3, steps=1, predict=False)
    assert_allclose(result.weights[0], expected, rtol=1e-7)


@pytest.mark.parametrize("name", ["q_learning", "qrc", "q_learning+target"])
def test_a_log_is_replayed_step_by_step(name):
    problem, rng = small(), np.random.default_rng(1)
    rows = [(1, rng.integers(3), rng.integers(2), rng.normal(), rng.integers(4)) for _ in range(60)]
    w, frozen, h = np.ones(3), np.ones(3), np.zeros(3)
    for time, row in enumerate(rows):
        if "target" in name:
            _, s, a, r, n = row
            x, ahead = problem.features[s, a], (n < 3) * (problem.features[n] @ frozen).max()
            w = w + ALPHA * (r + GAMMA * ahead - x @ w) * x
            frozen = w if time % 7 == 6 else frozen
        else:
            w, h = one_update(name, problem, [row], w, h, None)
    log = pd.DataFrame(rows, columns=["_", "state", "action", "reward", "next_state"]).drop(columns="_")
    period = {"period": 7} if "target" in name else {}
    result = tj.sweep(problem, name, alpha=ALPHA, mode="logged", log=log.assign(terminated=False), **period)
    assert_allclose(result.weights[0], w, rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "mode", "behavior"),
    [
        ("sarsa", "iid", {}),
        ("sarsa", "markov", {"temperature": 1.0}),
        ("q_learning", "markov", {"epsilon": 0.3}),
        ("double_q", "markov", {}),
    ],
)
def test_small_sampled_steps_follow_the_expected_run(name, mode, behavior):
    arguments = {"alpha": 2e-4, "steps": 20_000, "predict": False, **behavior}
    sampled = tj.sweep(small(), name, mode=mode, seeds=32, **arguments).weights
    expected = tj.sweep(small(), name, **arguments).weights[0]
    assert np.abs(expected - 1).max() > 0.4
    assert_allclose(sampled.mean(0), expected, atol=0.015)


def test_a_seed_is_one_stream_and_epsilon_one_is_the_fixed_behaviour():
    fixed = tj.sweep(small(), "q_learning", mode="markov", seeds=[5])
    wide = tj.sweep(small(), "q_learning", mode="markov", seeds=8, epsilon=[0.2, 1], alpha=[0.01, 0.1])
    rows = wide.runs.query("seed == 5 and alpha == 0.01").sort_values("epsilon").index
    assert not np.allclose(wide.weights[rows[0]], fixed.weights[0])
    assert_allclose(wide.weights[rows[1]], fixed.weights[0], rtol=1e-12)


def test_fitted_q_on_a_table_is_q_iteration():
    problem = tj.problems.gridworld(3)
    expected, sampled = (tj.sweep(problem, "fitted_q", mode=m, steps=n) for m, n in (("expected", 2), ("markov", 500)))
    assert_allclose(expected.weights.reshape(4, 9).T, tj.q_iteration(problem, 2).q, atol=1e-12)
    assert_allclose(sampled.weights.reshape(4, 9).T, tj.q_iteration(problem).q, atol=1e-9)
    assert sampled.runs.optimal_actions[0] == pytest.approx(1)


def test_bairds_q_learning_example():
    problem = tj.problems.baird_q()
    result = tj.sweep(problem, "q_learning", alpha=0.01, steps=10_000, records=10, curves="weights")
    w = result.curves.filter(regex=r"^w\d").to_numpy()[[0, -1]]
    assert_allclose(w[:, 7], [14.069393, 1005.834], rtol=1e-6)
    assert_allclose(w @ problem.features[6, 1], [38.08931, 2010.963], rtol=1e-6)
    row = result.summary.iloc[0]
    assert (row.predicted, row.cause, row.stable, row.soft_diverged) == ("diverges", "structural", False, 1)
    assert row.predicted_rate == pytest.approx(np.log1p(0.01 * 0.239250 / 7), rel=1e-5)

    spectra = tj.greedy_spectra(problem, alpha=0.01)
    assert_array_equal(spectra.rate > 1e-12, [policy[6] == 1 for policy in spectra.policy])
    assert_allclose(spectra.eigenvalues.iloc[-1][:2], np.array([-0.239250, -0.022178]) / 7, atol=1e-7)


def test_gordons_example_stays_bounded_and_keeps_switching():
    options = {"alpha": 0.01, "epsilon": 0.2, "mode": "markov", "steps": 200_000, "records": 2000}
    curves = tj.sweep(tj.problems.gordon(), "sarsa", curves="weights", **options).curves.iloc[1000:]
    up = curves.w0 > curves.w1
    assert curves.w2.between(-1.9, -1).all()
    assert up.diff().sum() > 100
    assert up.mean() == pytest.approx(0.28, abs=0.06)


def test_maximization_bias():
    """The chance of going left at the start of episodes 21, 100 and 300."""
    seeds, steps, shares = 500, 600, {}
    for name in ("q_learning", "double_q"):
        options = {"mode": "markov", "seeds": seeds, "steps": steps, "records": steps, "curves": "weights"}
        curves = tj.sweep(tj.problems.maximization_bias(), counting(name), alpha=0.1, epsilon=0.1, **options).curves
        in_b = np.diff(curves.w2.to_numpy().reshape(seeds, steps), prepend=0) > 0
        left = np.array([np.append(row[1:], False)[~row][:300] for row in in_b])
        shares[name] = left.mean(0)
    assert_allclose([shares["q_learning"][k - 4 : k + 4].mean() for k in (21, 100, 296)], [0.94, 0.46, 0.12], atol=0.05)
    assert_allclose([shares["double_q"][k - 4 : k + 4].mean() for k in (100, 296)], [0.09, 0.07], atol=0.03)
    assert shares["double_q"].max() < 0.58


def counting(name):
    """Counts the steps from the noisy state in w[2], a weight of the terminal state, which nothing else reads."""

    class Counting(tj.algorithms.ALGORITHMS[name]):
        def update(self, weights, traces, t):
            increments, _ = super().update(weights, traces, t)
            return increments | {"w": increments["w"] + t.features[0, 1] * np.eye(30)[2]}, None

    return Counting()


def test_unavailable_actions_are_neither_taken_nor_bootstrapped_from():
    problem = tj.Problem(transitions=[[[0], [1]]], rewards=[[0, -1]], gamma=0.5)
    for mode in ("expected", "markov"):
        assert_allclose(tj.sweep(problem, "q_learning", alpha=0.5, epsilon=0.1, mode=mode).weights[0], [1, -2])


def test_reward_noise_reaches_state_values_too():
    problem = tj.Problem(transitions=[[[1]]], rewards=[3], reward_noise=2, gamma=0)
    result = tj.sweep(problem, "td", alpha=1.0, mode="iid", seeds=4000, steps=40)
    assert_allclose([result.weights.mean(), result.weights.std()], [3, 2], atol=0.1)
    assert result.summary.predicted[0] != "converges"


@pytest.mark.parametrize(("name", "axes"), [("q_learning", {}), ("q_learning", {"epsilon": 0.2}), ("greedy_gq", {})])
def test_certificates_agree_with_long_runs(name, axes):
    rng = np.random.default_rng(7)
    problem = small(3).replace(behavior=[[0.95, 0.05]] * 4, target=None, terminal=None, gamma=0.99)
    features = rng.normal(size=(40, 4, 2, 3)) * [[1], [2]] + 1
    inits = 5 * rng.normal(size=(2, 3))
    table = tj.sweep(problem, name, alpha=[0.03, 0.4], features=features, init=inits, steps=40_000, **axes).summary
    judged = table[(table.predicted != "undecided") & (table.observed != "undecided")]
    assert len(judged) > len(table) / 6
    assert (judged.predicted == judged.observed).all()
    assert name != "q_learning" or axes or (judged.predicted == "diverges").sum() >= 10


def test_an_unstable_piece_that_the_run_leaves_is_not_divergence():
    # While w > 0 the update is that of w -> 2w, but the rewards push w below 0, where the other action is greedy.
    problem = tj.Problem(
        transitions=[[[0, 1], [0, 0]], [[0, 1], [0, 1]]],
        rewards=[-1, 0],
        features=[[[1], [0]], [[2], [0]]],
        state_weights=[1, 0],
        gamma=0.9,
    )
    result = tj.sweep(problem, "q_learning", alpha=0.1, init=[[1], [1.5], [1.25]], steps=5000)
    assert list(result.summary.predicted) == ["converges", "diverges", "undecided"]
    assert list(result.summary.agreement[:2]) == ["agree"] * 2
    assert result.weights[0, 0] == pytest.approx(-1)


def test_a_run_is_followed_through_many_regions_to_the_one_that_it_settles_in():
    problem = tj.problems.random_mdp(37, 2, 7, branching=4)
    result = tj.sweep(problem, "q_learning", alpha=0.1, init=tj.problems.random_inits(4, 14), steps=20_000)
    assert set(result.summary.predicted) == {"converges"}
    policies = (problem.features @ result.weights.reshape(4, 2, 7).mT).argmax(2)
    assert_allclose(result.summary.predicted_rate, tj.greedy_spectra(problem, policies=policies, alpha=0.1).rate)


def test_a_table_contracts_for_every_init():
    row = tj.sweep(tj.problems.gridworld(3), "q_learning", alpha=10.0).summary.iloc[0]
    assert (row.predicted, row.stable, row.agreement, row.soft_diverged) == ("converges", True, "agree", 0)


def test_a_rule_that_is_not_piecewise_linear_gets_no_verdict():
    class Squashed(QLearning):
        def bootstrap(self, weights, t):
            return super().bootstrap(weights, t) ** 3

    table = tj.predict(tj.problems.baird_q(), [Squashed(), "q_learning+adam", "q_learning+target", "dqn"])
    assert set(table.cause) == {"nonlinear"}


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        ("td", {}, "state-action"),
        ("q_learning", {"epsilon": 2}, "epsilon"),
        ("q_learning", {"temperature": 0}, "temperature"),
        ("q_learning", {"epsilon": 0.1, "mode": "iid"}, "chooses its own actions"),
        ("double_q+target", {}, "second set of weights"),
        ("q_learning", {"init": [1, 2]}, "init has shape"),
    ],
)
def test_bad_input(algorithm, arguments, message):
    with pytest.raises(ValueError, match=message):
        tj.sweep(small(), algorithm, **arguments)
