"""Network rules against the linear engine, closed forms and plain loops."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import triadjax as tj
from triadjax.algorithms import A2C, DQN, MLP, PPO, Network, NeuralMonteCarlo, NeuralTD, Spiral, SpiralTD
from triadjax.algorithms.actor_critic import Trajectory
from triadjax.dynamics import cores
from triadjax.dynamics.streams import random_bits

PROBLEM = tj.problems.random_mdp(5, 2, 3, episodic=True, gamma=0.9)
LINEAR = Network(lambda params, x: params["w"] @ x, {"w": np.ones(3)})


def mlp(w, x, hidden=4):
    first, bias, second, last = jnp.split(w, np.cumsum([3 * hidden, hidden, 2 * hidden]))
    return jax.nn.relu(x @ first.reshape(3, -1) + bias) @ second.reshape(hidden, -1) + last


@pytest.mark.parametrize("mode", ["expected", "markov"])
@pytest.mark.parametrize(("rule", "linear"), [(NeuralTD, "td"), (NeuralMonteCarlo, "monte_carlo")])
def test_a_linear_network_is_the_linear_algorithm(rule, linear, mode):
    result = tj.sweep(PROBLEM, [rule(network=LINEAR), linear], mode=mode, steps=200, predict=False)
    assert_allclose(*result.weights, rtol=1e-9)
    assert_allclose(*result.runs[["final_rmsve", "final_rmsbe"]].to_numpy(), rtol=1e-9)
    assert list(result.runs.final_rmspbe.isna()) == [True, False]


def test_the_spiral_blows_up_on_policy_when_theory_says():
    problem, alpha = tj.problems.spiral(), 1e-5
    result = tj.sweep(problem, "spiral_td", alpha=alpha, steps=70_000, records=700, curves=["weights", "rmsve"])
    speed = 158 * (3 * 0.9 / 8 - 0.05 * (1 - 0.9 / 4)) / 3
    assert speed == pytest.approx(15.734167)
    time = alpha * result.curves.step[:500]
    assert_allclose(result.curves.w0[:500], -np.log1p(-0.1 * speed * time) / 0.1, rtol=1e-4)
    assert alpha * result.runs.diverged_at[0] == pytest.approx(0.635560, abs=1.5e-3)
    assert result.summary.observed[0] == "diverges"

    either_side = [SpiralTD(network=Spiral(growth)) for growth in (0.4354, 0.4356)]
    assert_array_equal(np.sign(tj.sweep(problem, either_side, steps=1).weights[:, 0]), [1, -1])


def logged(problem, count=40):
    rng, states = np.random.default_rng(0), problem.states
    columns = {"state": states - 1, "action": 2, "next_state": states}
    log = pd.DataFrame({name: rng.integers(limit, size=count) for name, limit in columns.items()})
    return log.assign(reward=rng.normal(size=count), terminated=log.next_state == states - 1)


def trained(log, draw, valuer, picker, w):
    """Adam on the mean squared TD error of the rows that `draw` picks, with a copy renewed every 7 steps."""

    @jax.jit
    def step(w, frozen, state, counts):
        nets, there = {"online": w, "frozen": frozen}, PROBLEM.features[log.next_state]
        ahead = mlp(nets[valuer], there)[log.index.to_numpy(), mlp(nets[picker], there).argmax(1)]
        targets = log.reward.to_numpy() + 0.9 * ~log.terminated.to_numpy() * ahead

        def loss(w):
            values = mlp(w, PROBLEM.features[log.state])[log.index.to_numpy(), log.action.to_numpy()]
            return counts @ (values - targets) ** 2 / counts.sum() / 2

        change, state = adam.update(jax.grad(loss)(w), state)
        return w + change, state

    with cores.exact():
        adam = optax.adam(0.01)
        frozen, state = w, adam.init(w)
        for time in log.index:
            w, state = step(w, frozen, state, np.bincount(draw(time), minlength=len(log)))
            frozen = w if time % 7 == 6 else frozen
    return w


@pytest.mark.parametrize(
    ("batch", "target_network", "double", "valuer", "picker"),
    [
        (None, False, False, "online", "online"),
        (None, False, True, "online", "frozen"),
        (8, True, False, "frozen", "frozen"),
        (2, True, True, "frozen", "online"),
    ],
)
def test_dqn_matches_a_plain_loop(batch, target_network, double, valuer, picker):
    def draw(time):
        if batch is None:
            return [time]
        bits = np.asarray(random_bits(0, time * batch + np.arange(batch), 7))
        slots = ((bits >> 32) * min(time + 1, 16) >> 32).astype(int)
        return time - (time - slots) % 16

    log, w = logged(PROBLEM), np.random.default_rng(2).normal(size=26)
    switches = {"replay": batch is not None, "target_network": target_network, "double": double, "batch": batch or 1}
    sizes = {"hidden": 4, "capacity": 16, "period": 7}
    result = tj.sweep(PROBLEM, "dqn+adam", mode="logged", log=log, epsilon=1, init=w, **switches, **sizes)
    assert_allclose(result.weights[0], trained(log, draw, valuer, picker, w), rtol=1e-6)


def test_neural_fitted_q_regresses_on_all_the_data_so_far():
    log, w = logged(PROBLEM), np.random.default_rng(2).normal(size=26)
    result = tj.sweep(PROBLEM, "neural_fitted_q+adam", mode="logged", log=log, init=w, hidden=4, period=7)
    assert_allclose(result.weights[0], trained(log, lambda time: np.arange(time + 1), "frozen", "frozen", w), rtol=1e-6)


@pytest.mark.parametrize("name", ["dqn+adam", "a2c+adam", "ppo+adam"])
def test_agents_learn_the_gridworld(name):
    runs = tj.sweep(tj.problems.gridworld(3), name, alpha=0.01, mode="markov", steps=6000, seeds=4).runs
    assert runs.optimal_actions.mean() > 0.9
    assert runs.final_rmsve.median() < 0.2  # a policy gradient can lock one seed into a detour
    assert not runs.soft_diverged.any()


@pytest.mark.parametrize("rule", [A2C(network=None, lam=0.8, entropy=0), PPO(network=None, lam=0.8, entropy=0)])
def test_actor_critic_updates_by_hand(rule):
    rng = np.random.default_rng(0)
    x, there, old = rng.normal(size=(6, 2)), rng.normal(size=(6, 2)), rng.normal(size=(3, 2))
    action, reward, going = np.eye(2)[rng.integers(2, size=6)], rng.normal(size=6), np.array([1, 1, 0, 1, 1, 1])
    new, advantage = old + 0.3 * rng.normal(size=(3, 2)), np.zeros(7)
    for k in reversed(range(6)):
        advantage[k] = reward[k] + 0.9 * going[k] * (there[k] @ old[0] + 0.8 * advantage[k + 1]) - x[k] @ old[0]
    before, after = (np.exp(x @ w[1:].T) / np.exp(x @ w[1:].T).sum(1, keepdims=True) for w in (old, new))
    ratio, advantage = (action * after / before).sum(1), advantage[:6]
    clipped = isinstance(rule, PPO) & (np.sign(advantage) * (ratio - 1) > 0.2)
    assert clipped.any() == isinstance(rule, PPO)
    actor = (~clipped * ratio * advantage)[:, None] * (action - after)
    wanted = np.column_stack([x @ old[0] + advantage - x @ new[0], actor]).T @ x / 6
    t = Trajectory(old.ravel(), x, np.ones((6, 2), bool), action, reward, there, 0.9 * going, np.arange(6) // 3, 0.9)
    with cores.exact():
        assert_allclose(rule.update({"w": new.ravel()}, None, t)[0]["w"], 0.01 * wanted.ravel())


def test_each_seed_draws_its_own_network_whatever_the_grid():
    def init(key, x):
        return {"matrix": jax.random.normal(key, (2, len(x)))}

    network = Network(lambda params, x: jnp.tanh(params["matrix"] @ x), init)
    arguments = {"mode": "markov", "steps": 40, "replay": False, "alpha": 1e-12}
    weights = tj.sweep(PROBLEM, DQN(network=network), seeds=[4, 9], **arguments).weights
    with cores.exact():
        for seed, w in zip([4, 9], weights, strict=True):
            assert_allclose(network.unravel(w, 3)["matrix"], init(jax.random.key(seed), np.ones(3))["matrix"])


def test_state_action_features_and_single_precision():
    arguments = {"mode": "markov", "steps": 40, "seeds": 2, "hidden": 4}
    double, single = (tj.sweep(tj.problems.baird_q(), "dqn", dtype=d, **arguments) for d in ("float64", "float32"))
    assert double.weights.shape == (2, 15 * 4 + 4 + 4 + 1)
    assert_allclose(single.weights, double.weights, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        (DQN(network=LINEAR), {}, r"network returns shape \(\)"),
        ("ppo", {}, "use mode='markov'"),
        ("neural_monte_carlo", {"mode": "iid"}, "use mode='markov'"),
        ("dqn", {"curves": "rmspbe"}, "rmspbe"),
        ("dqn", {"capacity": 1e9}, "capacity"),
        ("dqn", {"hidden": 0}, "hidden"),
        ("dqn+target", {}, "of its own"),
    ],
)
def test_bad_input(algorithm, arguments, message):
    with pytest.raises(ValueError, match=message):
        tj.sweep(PROBLEM, algorithm, **arguments)


def test_bad_networks():
    with pytest.raises(ValueError, match="Network"):
        DQN(network=mlp)
    with pytest.raises(ValueError, match="activation"):
        MLP(activation="swish")
