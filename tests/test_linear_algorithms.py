"""One suite for every linear algorithm and wrapper, against the NumPy forms in linear_reference.py."""

from functools import cache
from types import SimpleNamespace

import chex
import jax
import linear_reference as reference
import numpy as np
import optax
import pandas as pd
import pytest

import triadjax as tj
from triadjax import algorithms
from triadjax.dynamics import cores
from triadjax.dynamics.systems import systems_of
from triadjax.engine.grid import make_grid

RANDOM = tj.problems.random_mdp(5, 2, 3, episodic=True, gamma=0.9, seed=1)
PROBLEM = RANDOM.replace(
    transitions=0.8 * RANDOM.transitions + 0.2 * RANDOM.terminal,  # short episodes give every trace a finite variance
    behavior=[[0.5, 0.5], [0.3, 0.7], [0.6, 0.4], [0.45, 0.55], [0.5, 0.5]],
    target=[[0.8, 0.2], [0.55, 0.45], [0, 1], [0.2, 0.8], [0.5, 0.5]],
    init=[1, -2, 0.5],
)
STEPS = 200

# Every algorithm and wrapper that has a closed form, once.
AFFINE = [
    ("td", {"lam": 0.7}),
    ("tree_backup", {"lam": 0.7}),
    ("retrace", {"lam": 0.7}),
    ("vtrace", {"lam": 0.7, "rho_bar": 1.5, "c_bar": 1.2}),
    ("abtd", {"zeta": 0.7}),
    ("etd", {"lam": 0.3}),
    ("n_step", {"n": 3, "per_decision": True}),
    ("monte_carlo", {"per_decision": False}),
    ("gtd", {"eta": 2}),
    ("gtd2", {"lam": 0.6, "eta": 2, "rho_outside": False}),
    ("proximal_gtd2", {"lam": 0, "eta": 2, "rho_outside": False}),
    ("tdc", {"lam": 0.6, "eta": 2, "rho_outside": False}),
    ("tdrc", {"lam": 0.6, "eta": 2, "reg": 0.4, "rho_outside": False}),
    ("htd", {"lam": 0.6, "eta": 2}),
    ("residual", {"mix": 0.6}),
    ("residual_double", {"mix": 0.6}),
    ("lstd", {"lam": 0.6, "ridge": 0.1}),
    ("lspe", {"lam": 0.6, "ridge": 0.1}),
    ("fitted", {"ridge": 0.1}),
    ("td+target", {"period": 7}),
    ("td+polyak", {"tau": 0.2}),
    ("td+ridge", {"ridge": 0.3}),
    ("td+minibatch", {"batch": 6}),
    ("td+sgd", {"momentum": 0.8}),
]
VARIANTS = [
    ("td", {"lam": 0}),
    ("etd", {"lam": 0.3, "beta": 0.5}),
    ("n_step", {"n": 3, "per_decision": False}),
    ("monte_carlo", {"per_decision": True}),
    ("gtd2", {"lam": 0.6, "eta": 2, "rho_outside": True}),
    ("tdc", {"lam": 0.6, "eta": 2, "rho_outside": True}),
]
UNPREDICTABLE = [("td+adam", {"b1": 0.8, "b2": 0.95}), ("td+rmsprop", {"decay": 0.9}), ("td+harmonic", {})]
COMBINED = [
    ("abtd", {"zeta": 0.3}),
    ("n_step", {"n": 1, "per_decision": True}),
    ("proximal_gtd2", {"lam": 0.6, "eta": 2, "rho_outside": False}),
    ("proximal_gtd2", {"lam": 0.6, "eta": 2, "rho_outside": True}),
    ("tdrc", {"lam": 0.6, "eta": 2, "reg": 0.4, "rho_outside": True}),
    ("td+ridge+polyak", {"lam": 0.7, "ridge": 0.3, "tau": 0.2}),
    (
        "tdc+ridge+sgd+minibatch+target",
        {"lam": 0.6, "eta": 2, "rho_outside": False, "ridge": 0.3, "momentum": 0.8, "batch": 3, "period": 7},
    ),
]


def harmonic(alpha):
    return optax.sgd(lambda count: alpha * 50 / (50 + count.astype(float)))


def each(cases):
    """Run a test for each case, as (rule, hyperparameters, algorithm)."""

    def build(rule, given):
        given = given | ({} if rule in ("lstd", "fitted") else {"alpha": 0.05})
        base = algorithms.with_optimizer(algorithms.TD(), harmonic) if "harmonic" in rule else algorithms.resolve(rule)
        label = "-".join([rule, *(f"{name}={value}" for name, value in given.items() if name != "alpha")])
        return pytest.param(rule, SimpleNamespace(**given), base.replace(**given).for_problem(PROBLEM), id=label)

    return pytest.mark.parametrize(("rule", "p", "algorithm"), [build(*case) for case in cases])


@cache
def logged():
    return {name: column[0] for name, column in reference.draw(PROBLEM, 1, STEPS, time_limit=4).items()}


@cache
def long_streams():
    return transitions(reference.draw(PROBLEM, 128, 2000))


def transitions(columns):
    names = "x reward gamma next_x rho last pi mu second"
    return tj.Transition(*(columns[name] for name in names.split()))


def derived(algorithm):
    grid = make_grid(PROBLEM, algorithm, {})
    return systems_of(grid.batch(grid.blocks[0], 0, 1, "expected"))


@pytest.fixture(autouse=True)
def float64():
    with cores.exact():
        yield


def test_the_suite_leaves_nothing_out():
    families = {algorithms.td, algorithms.gradient, algorithms.returns, algorithms.residual, algorithms.least_squares}
    modules = {family.__name__ for family in families}
    linear = {name for name, kind in algorithms.ALGORITHMS.items() if kind.__module__ in modules}
    assert linear <= {rule for rule, _ in AFFINE}
    stream = logged()
    assert min(stream["terminated"].sum(), stream["truncated"].sum()) > 10 and len(set(stream["rho"])) == 8


@each(AFFINE + VARIANTS)
def test_the_derived_matrix_is_the_closed_form(rule, p, algorithm):
    systems = derived(algorithm)
    change = systems.scale.expand()[0] * systems.per_period()[0][0]
    np.testing.assert_allclose(change, reference.closed_form(rule, p, PROBLEM), atol=1e-13)


@each([case for case in AFFINE + UNPREDICTABLE if case[0] != "residual_double"])
def test_a_replayed_log_follows_the_numpy_loop(rule, p, algorithm):
    log = pd.DataFrame({name: logged()[name] for name in list(logged())[:6]})
    result = tj.sweep(PROBLEM, algorithm, mode="logged", log=log, predict=False)
    np.testing.assert_allclose(result.weights[0], reference.loop(rule, p, PROBLEM, logged())[-1], atol=1e-10)


@each(AFFINE + VARIANTS + UNPREDICTABLE + COMBINED)
def test_plain_jit_and_vmap_steps_follow_the_numpy_loop(rule, p, algorithm):
    stream, start = transitions(logged()), algorithm.init(PROBLEM.init)

    @jax.jit
    def run(algorithm):
        final, states = jax.lax.scan(lambda state, t: (algorithm.step(state, t), state), start, stream)
        return final, states, jax.vmap(algorithm.step)(states, stream)

    final, before, after = jax.device_get(run(algorithm))
    chex.assert_trees_all_equal_shapes_and_dtypes(final, start)
    np.testing.assert_allclose(after.weights["w"], reference.loop(rule, p, PROBLEM, logged()), atol=1e-10)
    state, t, mapped = jax.tree.map(lambda leaf: jax.device_put(leaf[-1]), (before, stream, after))
    chex.assert_trees_all_close(final, mapped, algorithm.step(state, t), rtol=1e-10, atol=1e-12)


@each(AFFINE + VARIANTS)
def test_the_mean_of_sampled_updates_is_the_expected_update(rule, p, algorithm):
    systems = derived(algorithm)
    structure = systems.batch.structure
    y = 10 * np.random.default_rng(0).normal(size=structure.size)

    def mean_change(stream):
        weights = structure.unflatten(y)
        start = algorithm.init_traces(weights["w"])
        _, increments = jax.lax.scan(lambda traces, t: algorithm.learn(weights, traces, t)[::-1], start, stream)
        return structure.flatten(algorithm.apply(weights, jax.tree.map(lambda leaf: leaf.mean(0), increments), 0))

    changes = np.asarray(jax.jit(jax.vmap(mean_change))(long_streams()))
    expected, error = (
        systems.scale.expand()[0] * systems.step[0] @ np.append(y, 1),
        changes.std(0) / len(changes) ** 0.5,
    )
    assert (np.abs(changes.mean(0) - expected) <= 4.5 * error + 1e-15).all()
    assert error.max() < 0.05 * np.abs(expected).max()  # or the comparison would say little


@each(AFFINE)
def test_runs_do_what_was_predicted(rule, p, algorithm):
    alphas = {"alpha": [p.alpha, 200.0]} if hasattr(p, "alpha") else {}
    result = tj.sweep(PROBLEM, algorithm, steps=42_000_000, **alphas)
    table, change = result.summary, reference.closed_form(rule, p, PROBLEM)
    assert table["predicted"].tolist() == table["observed"].tolist() == ["converges", "diverges"][: len(table)]
    assert table["cause"].tolist() == ["none", "step_size"][: len(table)]
    np.testing.assert_allclose(result.weights[0], np.linalg.solve(change[:, :-1], -change[:, -1])[:3], atol=1e-9)
    radius = np.abs(1 + np.linalg.eigvals(change[:, :-1])).max()
    cycle = getattr(p, "period", getattr(p, "batch", 1))
    assert np.exp(table["predicted_rate"][0] * cycle) == pytest.approx(radius, abs=1e-7)


@each(UNPREDICTABLE)
def test_no_prediction_is_made_where_none_is_sound(rule, p, algorithm):
    row = tj.predict(PROBLEM, algorithm).iloc[0]
    assert row["predicted"] == "undecided" and row["cause"] in ("nonlinear", "time_varying")
