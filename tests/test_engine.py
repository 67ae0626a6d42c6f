"""The fast paths against plain NumPy, and the engine's promises."""

import subprocess
import sys
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import triadjax as tj
from triadjax.algorithms import TD
from triadjax.dynamics import cores, streams, tiles
from triadjax.dynamics.lanes import Batcher
from triadjax.dynamics.low_rank import LowRankBatcher
from triadjax.dynamics.structure import inspect
from triadjax.engine import plan

SEEDS = st.integers(0, 2**31)
ALPHAS, GAMMAS = np.geomspace(1e-3, 0.3, 48), np.array([0.3, 0.9])


def closed_form(problem, gamma):
    phi, weighted = problem.features, problem.features.T * problem.state_weights
    return weighted @ (phi - gamma * problem.target_chain @ phi), weighted @ problem.target_rewards


def rmsve(problem, gamma, w):
    return np.sqrt((w @ problem.features.T - problem.true_values(gamma)) ** 2 @ problem.state_weights)


def stream(problem, mode, seeds, steps):
    with cores.exact():
        chain = streams.chain_of(problem, mode)
        return jax.tree.map(
            lambda column: column[np.asarray(streams.walk(chain, np.array(seeds), np.arange(steps)))], chain.edges
        )


@given(SEEDS, st.integers(100, 700), st.booleans())
def test_matrix_powers_equal_plain_iteration(seed, steps, episodic):
    problem = tj.problems.random_mdp(5, 2, 3, episodic=episodic, seed=seed)
    result = tj.sweep(problem, alpha=ALPHAS, gamma=GAMMAS, steps=steps, records=7)
    recorded = np.arange(1, 8) * steps // 7
    for gamma in GAMMAS:
        (a, b), path = closed_form(problem, gamma), [np.ones((48, 3))]
        for _ in range(steps):
            path.append(path[-1] + ALPHAS[:, None] * (b - path[-1] @ a.T))
        curves = result.curves[result.curves.gamma == gamma]
        np.testing.assert_array_equal(curves.step[:7], recorded)
        np.testing.assert_allclose(result.weights[result.runs.gamma == gamma], path[-1], rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(curves.rmsve, rmsve(problem, gamma, np.array(path)[recorded]).T.ravel(), rtol=1e-9)


@pytest.mark.parametrize(
    ("dim", "alphas", "steps", "records"),
    [(30, 1, 40, 100), (30, 1, 50_000, 3), (40, 22, 9000, 3), (3, 1, 1, 1), (3, 1, 17, 5)],
)
def test_large_and_short_expected_runs(dim, alphas, steps, records):
    problem, inits = tj.problems.random_mdp(8, 2, dim, gamma=0.5), tj.problems.random_inits(3, dim)
    a, b = closed_form(problem, 0.5)
    step = np.block([[np.eye(dim) - 0.1 * a, 0.1 * b[:, None]], [np.zeros(dim), 1]])
    wanted = np.column_stack([inits, np.ones(3)]) @ np.linalg.matrix_power(step, steps).T
    result = tj.sweep(problem, alpha=np.linspace(0.1, 0.01, alphas), init=inits, steps=steps, records=records)
    np.testing.assert_allclose(result.weights[:3], wanted[:, :-1], atol=1e-8)


@pytest.mark.parametrize("mode", ["iid", "markov"])
@pytest.mark.parametrize(
    ("alphas", "seeds", "states", "records"),
    [
        (ALPHAS, [0, 7], 5, 10),
        (ALPHAS[-1:], list(range(50)), 5, 10),
        (ALPHAS[-3:], [0, 1, 2], 5, 10),
        (np.geomspace(1e-3, 0.3, 128), [0], 50, 333),  # the tables of steps and of records are both large
    ],
)
def test_sampled_runs_equal_a_plain_loop(mode, alphas, seeds, states, records):
    problem = tj.problems.random_mdp(states, 2, 3, episodic=True, gamma=0.9)
    result = tj.sweep(problem, alpha=alphas, mode=mode, seeds=seeds, steps=333, records=records, predict=False)
    steps, phi, w = stream(problem, mode, seeds, 333), problem.features, np.ones((len(alphas), len(seeds), 3))
    for time in range(333):
        x, y = phi[steps.state[time]], phi[steps.next_state[time]] * ~problem.terminal[steps.next_state[time], None]
        w += (alphas[:, None] * steps.rho[time] * (steps.reward[time] + ((0.9 * y - x) * w).sum(-1)))[..., None] * x
    np.testing.assert_allclose(result.weights, w.reshape(-1, 3), rtol=1e-9, atol=1e-12)

    bellman = problem.target_rewards + w.reshape(-1, 3) @ (0.9 * problem.target_chain @ phi - phi).T
    gradient, gram = bellman * problem.state_weights @ phi, phi.T * problem.state_weights @ phi
    np.testing.assert_allclose(result.runs.final_rmsve, rmsve(problem, 0.9, result.weights))
    np.testing.assert_allclose(result.runs.final_rmsbe**2, bellman**2 @ problem.state_weights)
    np.testing.assert_allclose(result.runs.final_rmspbe**2, (gradient @ np.linalg.pinv(gram) * gradient).sum(1))


@pytest.mark.parametrize("mode", ["iid", "markov"])
def test_streams_have_the_right_law(mode):
    problem = tj.problems.random_mdp(5, 2, 3, episodic=True)
    steps = stream(problem, mode, range(8), 50_000)
    counts = np.zeros((5, 2, 5))
    np.add.at(counts, (steps.state, steps.action, steps.next_state), 1)
    expected = counts.sum((1, 2))[:, None, None] * problem.behavior[..., None] * problem.transitions
    assert np.abs((counts - expected) / np.sqrt(expected + 1)).max() < 4.5
    np.testing.assert_allclose(counts.sum((1, 2)) / counts.sum(), problem.state_weights, atol=0.004)
    continues = (steps.next_state[:-1] == steps.state[1:])[steps.last[:-1] == 0]
    assert continues.all() if mode == "markov" else continues.mean() < 0.5
    assert np.abs(np.corrcoef(steps.reward.T) - np.eye(8)).max() < 0.03


@pytest.mark.parametrize("mode", ["expected", "markov"])
def test_results_do_not_depend_on_chunking(mode, monkeypatch):
    problem = tj.problems.random_mdp(5, 2, 3)
    arguments = {"alpha": ALPHAS, "gamma": [0.3, 0.6, 0.9], "mode": mode, "seeds": 2, "steps": 333, "records": 10}
    whole = tj.sweep(problem, **arguments)
    monkeypatch.setattr(plan, "_CHUNK_ENTRIES", 6000)
    assert len(plan.make_plan(problem, **arguments).chunks) > 2
    pieces = tj.sweep(problem, **arguments)
    for table in ("summary", "runs", "curves"):
        left, right = (
            getattr(result, table).drop(columns="observed_rate", errors="ignore") for result in (whole, pieces)
        )
        pd.testing.assert_frame_equal(left, right, rtol=1e-7, atol=1e-11)


@pytest.mark.parametrize("mode", ["expected", "markov"])
def test_new_values_cause_no_tracing(mode):
    class Counted(TD):
        traces: ClassVar[list] = []

        def update(self, weights, traces, t):
            self.traces.append(1)
            return TD.update(self, weights, traces, t)

    def run(seed):
        problem = tj.problems.random_mdp(5, 2, 3, seed=seed)
        tj.sweep(problem, Counted(), alpha=ALPHAS * (10 + seed), gamma=GAMMAS - seed / 10, mode=mode, steps=300 + seed)
        return len(Counted.traces)

    assert run(0) == run(1) == run(2)


def test_step_traces_once_and_agrees_across_transformations():
    algorithm, t = TD(alpha=0.1), tj.Transition(jnp.array([1.0, 2.0]), 1.0, 0.9, jnp.array([0.5, 0.0]), rho=2.0)
    state = algorithm.init([1, 1])
    step = jax.jit(chex.assert_max_traces(lambda algorithm, state, t: algorithm.step(state, t), n=1))
    batched = jax.vmap(lambda alpha: TD(alpha).step(state, t).weights["w"])(jnp.array([0.1, 0.2]))
    for row, alpha in zip(batched, (0.1, 0.2), strict=True):
        wanted = 1 + alpha * 2 * (1 + 0.45 - 3) * t.features
        chex.assert_trees_all_close(wanted, row, step(TD(alpha), state, t).weights["w"], rtol=1e-5)


def test_global_settings_are_left_alone():
    code = (
        "import jax, triadjax as tj; r = tj.sweep(tj.problems.baird()); print(r.weights.dtype, jax.numpy.ones(1).dtype)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split() == [
        "float64",
        "float32",
    ]


def test_overflow_is_inf_from_its_record_on():
    result = tj.sweep(tj.problems.theta_two_theta(), alpha=5, steps=2000, records=20)  # doubles at each step
    assert result.runs.diverged_at[0] == 400
    assert np.isinf(result.curves.rmsve).tolist() == [False] * 3 + [True] * 17
    assert result.summary.mean_rmsve[0] == result.summary.final_rmspbe[0] == np.inf


def test_a_period_two_cycle_is_not_mistaken_for_rest():
    problem = tj.Problem(transitions=[[[1]]], rewards=[0], gamma=0.5)
    assert tj.sweep(problem, alpha=4).summary.observed[0] == "bounded"


def test_dataframe_configurations_and_paired_seeds():
    problem, features = tj.problems.random_mdp(5, 2, 3), tj.problems.random_features(2, 5, 3)
    product = tj.sweep(problem, alpha=[0.1, 0.2], gamma=GAMMAS, features=features)
    rows = [5, 0, 3]
    chosen = tj.sweep(
        problem, features=features, configurations=product.summary.loc[rows, ["alpha", "gamma", "features"]]
    )
    np.testing.assert_allclose(chosen.weights, product.weights[rows])
    paired = tj.sweep(problem, alpha=[0.1, 0.2], gamma=GAMMAS, features=features, per_seed="features")
    np.testing.assert_allclose(paired.weights.reshape(4, 2, 3), product.weights.reshape(2, 4, 3).swapaxes(0, 1))


@pytest.mark.parametrize("batcher", [Batcher, LowRankBatcher])
def test_lanes_equal_vmap(batcher):
    def function(inputs):
        x, m, i = inputs["x"], inputs["m"], inputs["i"]
        y = jax.lax.fori_loop(0, i + 1, lambda k, y: y + (y @ m[k]) * m[0], x)
        z = jax.lax.while_loop(lambda z: z.sum() < 9, lambda z: jnp.abs(z) + 1, x)
        pieces = (
            jnp.outer(y, x) @ m,
            jnp.sort(z),
            m[jnp.argmax(x)],
            jnp.stack([x, m[i]]).T,
            jax.nn.relu(x).at[i].set(2.0),
        )
        return [*pieces, jnp.concatenate(jnp.split(x, 2)[::-1]), m.sum(), (x + x[0] * m[1] + x[1] * m[2]) @ m[3]]

    rng = np.random.default_rng(0)
    with cores.exact():
        shared, varying = (
            {"m": jnp.array(rng.normal(size=(4, 4))), "i": jnp.array(2)},
            {"x": jnp.array(rng.normal(size=(4, 5)))},
        )
        wanted = jax.vmap(lambda lane: function(shared | lane), -1, -1)(varying)
        chex.assert_trees_all_close(jax.jit(lambda s, v: batcher(5)(function, s, v))(shared, varying), wanted)


def test_structure_is_proved_not_probed():
    class Clipped(TD):
        def update(self, weights, traces, t):
            return {"w": self.alpha * jnp.clip(t.td_error(weights["w"]), -1e30, 1e30) * t.features}, traces

    class ByGradient(TD):
        def update(self, weights, traces, t):
            def loss(w):
                return (jax.lax.stop_gradient(t.reward + t.discount * t.next_features @ w) - t.features @ w) ** 2 / 2

            return {"w": -self.alpha * t.rho * jax.grad(loss)(weights["w"])}, traces

    with cores.exact():
        assert not inspect(Clipped(), ("alpha",), 8, 8).affine
    table = tj.predict(tj.problems.baird(), [Clipped(), ByGradient(), "td"])
    assert table.predicted.tolist() == ["undecided", "diverges", "diverges"]
    assert table.predicted_rate[1] == pytest.approx(table.predicted_rate[2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"algorithm": "tdd"}, "unknown algorithm 'tdd'"),
        ({"alpah": 0.1}, "did you mean 'alpha'"),
        ({"eta": 2}, "unknown argument 'eta'"),
        ({"alpha": [0.1, np.nan]}, r"alpha\[1\] is nan"),
        ({"alpha": -1}, "alpha is -1, but must be positive"),
        ({"alpha": []}, "alpha is empty"),
        ({"gamma": 1}, "no episode ends"),
        ({"init": np.ones(3)}, r"init has shape \(3,\)"),
        ({"features": np.ones((3, 8))}, r"features has shape \(3, 8\)"),
        ({"mode": "online"}, "unknown mode"),
        ({"mode": "iid", "lam": 0.5}, "use mode='markov'"),
        ({"mode": "logged"}, "log="),
        ({"steps": 0}, "steps must be a whole number"),
        ({"alpha": np.ones(10**5), "gamma": np.zeros(10**6)}, "the limit is"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        tj.sweep(tj.problems.baird(), **arguments)


@pytest.mark.parametrize("mode", ["expected", "markov"])
def test_the_accelerators_program_gives_the_same_runs(mode, monkeypatch):
    arguments = {"alpha": ALPHAS, "gamma": [0.3, 0.6, 0.9], "mode": mode, "seeds": 2, "steps": 333, "records": 10}
    problem = tj.problems.random_mdp(5, 2, 3)
    on_cpu = tj.sweep(problem, **arguments)
    monkeypatch.setattr(tiles, "_ON_CPU", tiles._ON_ACCELERATOR)
    monkeypatch.setattr(tiles, "_HURRIED", tiles._ON_ACCELERATOR)
    by_vmap = tj.sweep(problem, **arguments)
    np.testing.assert_allclose(by_vmap.weights, on_cpu.weights, rtol=1e-9, atol=1e-12)
    assert by_vmap.summary.predicted.equals(on_cpu.summary.predicted)


def test_a_rule_with_a_constant_array_runs_at_any_size():
    class Preconditioned(TD):
        def update(self, weights, traces, t):
            return {"w": self.alpha * t.rho * t.td_error(weights["w"]) * scales * t.features}, traces

    problem, scales = tj.problems.random_mdp(5, 2, 30, gamma=0.9), np.linspace(0.5, 1, 30)
    arguments = {"alpha": ALPHAS, "mode": "markov", "steps": 1000, "init": np.zeros(30), "predict": False}
    stretched = tj.sweep(problem, features=problem.features * scales**0.5, **arguments).weights * scales**0.5
    np.testing.assert_allclose(tj.sweep(problem, Preconditioned(), **arguments).weights, stretched, atol=1e-9)


def test_a_thousand_records_of_a_full_tile():
    problem, arguments = tj.problems.baird(), {"alpha": np.geomspace(1e-4, 1e-2, 128), "mode": "iid", "steps": 1000}
    many, few = (tj.sweep(problem, records=count, predict=False, **arguments).curves for count in (1000, 10))
    np.testing.assert_allclose(many.rmsve[many.step % 100 == 0], few.rmsve, rtol=1e-10)


def test_large_solves_in_many_tiles_at_once_finish():
    script = """
import numpy as np, triadjax as tj
problem, alphas = tj.problems.random_mdp(50, 2, 25), np.geomspace(1e-5, 1e-3, 16)
some, one = (tj.sweep(problem, "dqn", alpha=alpha, steps=100, records=1).weights for alpha in (alphas, alphas[0]))
np.testing.assert_allclose(some[0], one[0], atol=1e-10)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=200)


def test_a_saturated_power_does_not_cancel():
    problem = tj.problems.theta_two_theta().replace(rewards=[-1, -1])
    summary = tj.sweep(problem, alpha=[0.1, 1], steps=10**7).summary
    assert summary.observed.tolist() == ["diverges"] * 2
    assert tj.sweep(tj.problems.baird(), init=np.zeros(8), steps=10**9).summary.final_rmsve[0] == 0


def test_a_rule_that_rounds_is_stepped():
    class Single(TD):
        def update(self, weights, traces, t):
            return {"w": self.alpha * t.rho * t.td_error(weights["w"]).astype("float32") * t.features}, traces

    result = tj.sweep(tj.problems.theta_two_theta(), Single(), alpha=0.1, gamma=0.5, steps=100)
    assert result.weights[0, 0] == pytest.approx(0.9**100, rel=1e-4)
