"""The catalogue's problems against their published or independently computed figures."""

import itertools

import jax
import linear_reference as reference
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import triadjax as tj
from triadjax import algorithms, problems
from triadjax.dynamics import cores
from triadjax.dynamics.systems import systems_of
from triadjax.engine.grid import make_grid

STILL = 1e-300  # a step size that leaves the initial weights to be measured
BAIRD_NULL = np.array([1, 1, 1, 1, 1, 1, 4, -2])


def agree(actual, figures, decimals=6):
    """To the last printed digit."""
    for part in (np.real, np.imag):
        assert_allclose(part(actual), part(figures), rtol=0, atol=0.51 * 10.0**-decimals)


def derived(problem, algorithm="td", **axes):
    """A and b of the expected update b − Aw, per unit of step size, for each configuration."""
    with cores.exact():
        grid = make_grid(problem, algorithm, axes)
        systems = systems_of(grid.batch(grid.blocks[0], 0, grid.size, "expected"))
    step = systems.step[systems.index]
    return -step[..., :-1], step[..., -1]


def eigenvalues(problem, algorithm="td", **axes):
    return np.sort_complex(np.linalg.eigvals(derived(problem, algorithm, **axes)[0]).round(12)).squeeze()


def fixed_point(problem, algorithm="td", **axes):
    a, b = derived(problem, algorithm, **axes)
    return np.linalg.solve(a, b[..., None]).squeeze()


def pair(real, imaginary):
    return [complex(real, -imaginary), complex(real, imaginary)]


def around(threshold):
    return [threshold - 1e-6, threshold + 1e-6]


def curable(problem, algorithm="td", **axes):
    """Whether some small step size is stable."""
    return (tj.predict(problem, algorithm, **axes)["alpha_max"] > 0).tolist()


def verdicts(problem, algorithm="td", **axes):
    return tj.predict(problem, algorithm, **axes)["predicted"].tolist()


def test_baird_spectrum():
    baird = problems.baird()
    agree(eigenvalues(baird), [-0.239250, -0.022178, 0] + [4 / 7] * 5)
    assert curable(baird, gamma=around(15 / 17)) == [True, False]
    assert (eigenvalues(baird, gamma=around(0.975757))[:, 0].imag != 0).tolist() == [True, False]
    assert not (baird.features @ BAIRD_NULL).any()
    agree(((derived(baird)[0] @ baird.init) ** 2).sum(), 96.035951)


def test_baird_td():
    result = tj.sweep(problems.baird(), alpha=[STILL, 0.01])
    start, end = result.summary.iloc
    agree([start.final_rmsve, start.final_rmspbe], [5.318432, 8.221408])
    agree(result.weights[1], [114.433716] * 6 + [6.850030, 335.001209])
    agree(end.final_rmsve, 581.3551, 4)
    agree(np.exp(end.predicted_rate), 1.0023925, 7)


def test_baird_tdc():
    def run(steps):
        return tj.sweep(problems.baird(), "tdc", alpha=0.005, eta=10, steps=steps)

    result = run(1000)
    row = result.summary.iloc[0]
    agree(result.weights[0], [2.135314] * 6 + [6.628051, -2.337956])
    agree([row.final_rmsve, row.final_rmspbe, row.alpha_max], [1.935465, 0.007379, 0.125084])
    agree(row.predicted_rate, -1.187e-7, 10)
    agree([run(steps).summary.final_rmsve[0] for steps in (10**5, 10**7)], [1.9129, 0.5905], 4)


def test_the_two_placements_of_rho_share_a_mean_but_not_their_runs():
    arguments = {"alpha": 0.005, "eta": 10, "mode": "iid", "seeds": 2000, "predict": False}
    runs = tj.sweep(problems.baird(), "tdc", rho_outside=[False, True], **arguments).runs
    inside, outside = np.percentile(runs["final_rmsve"].to_numpy().reshape(2, -1), [5, 95], axis=1).T
    assert_allclose(inside, [0.23, 5.04], rtol=0.25)
    assert_allclose(outside, [1.92, 1.96], atol=0.01)


def test_baird_emphatic_td():
    agree(eigenvalues(problems.baird(), "etd"), [0] + [4 / 7] * 5 + [0.997725, 3.690847])
    result = tj.sweep(problems.baird(), "etd", alpha=0.03)
    agree(result.weights[0], 22 / 13 * BAIRD_NULL, 11)
    assert result.summary.final_rmsve[0] < 1e-12


@pytest.mark.parametrize(
    ("algorithm", "axes"),
    [
        ("td", {"lam": around(0.924242)}),
        ("n_step", {"n": [12, 13]}),
        ("etd", {"beta": around(0.839450)}),
        ("td+ridge", {"ridge": around(0.239250)}),
        ("residual_double", {"mix": around(0.104730)}),
    ],
)
def test_baird_remedies_at_small_steps(algorithm, axes):
    assert curable(problems.baird(), algorithm, **axes) == [False, True]


def test_baird_remedies_that_lag_the_bootstrap():
    baird = problems.baird()
    assert verdicts(baird, "td+target", alpha=0.01, period=[76, 77]) == ["diverges", "converges"]
    assert verdicts(baird, "td+polyak", alpha=0.01, tau=around(0.019796)) == ["converges", "diverges"]
    agree(np.exp(tj.predict(baird, "fitted").predicted_rate), [0.99])


def test_why_residual_gradient_is_slow_on_baird():
    values = eigenvalues(problems.baird(), "residual_double")
    agree(values[[0, 1, -1]], [0, 2.4e-5, 2.234762])


def test_the_six_state_star_step_by_step():
    star, td, shared = problems.baird_six_state(), algorithms.TD(alpha=0.1), []
    with cores.exact():
        state = td.init(np.ones(7))
        for features in star.features:
            state = td.step(state, tj.Transition(features, 0.0, 0.99, star.features[5]))
            shared.append(state.weights["w"][6].item())
    agree(shared, [1.294, 1.7041, 2.2763, 3.0744, 4.1878, 4.0781], 4)
    agree(np.asarray(state.weights["w"])[[0, 5]], [1.588, 0.97806], 5)


def test_six_state_stars():
    teaching, original = problems.baird_six_state(), problems.baird_star(6)
    agree(eigenvalues(teaching), [-2.569885, -0.011782, 0] + [2 / 3] * 4)
    assert curable(teaching, gamma=around(35 / 51)) == [True, False]
    assert_allclose(tj.sweep(teaching).weights[0, 6], 3.9759002403e11, rtol=1e-10)
    agree(eigenvalues(original), [*pair(-0.070833, 0.043899), 0] + [2 / 3] * 4)
    agree(tj.sweep(original).weights[0, 6], 143.123161)


def test_a_star_whose_hub_sometimes_ends_the_episode():
    chain = np.eye(7)[[5] * 7]
    chain[5, 5:] = 0.99, 0.01
    star = problems.baird_star(6)
    ending = tj.Problem(
        transitions=chain[:, None],
        rewards=np.zeros(7),
        features=np.vstack([star.features, np.zeros(7)]),
        init=star.init,
        terminal=np.arange(7) == 6,
        state_weights=[1 / 6] * 6 + [0],
    )
    agree(eigenvalues(ending)[:2], pair(-0.066708, 0.096796))
    assert curable(ending, gamma=around(0.936455)) == [True, False]
    agree(tj.sweep(ending).weights[0, 6], 117.923879)


@pytest.mark.parametrize("states", [6, 8])
def test_stars_of_any_size(states):
    assert curable(problems.baird_star(states), gamma=around((states + 8) / (2 * states + 3))) == [True, False]


def test_a_star_of_five_states_is_stable_from_any_init():
    agree(eigenvalues(problems.baird_star(5))[1:3], pair(0.013, 0.097113))
    assert tj.predict(problems.baird_star(5)).stable.all()


def test_the_bellman_error_uses_the_target_policy():
    row = tj.sweep(problems.baird_star(8), alpha=STILL).summary.iloc[0]
    agree([row.final_rmsbe, row.final_rmspbe], [8.30659] * 2, 5)


def test_w_to_2w():
    assert curable(problems.w_to_2w(), gamma=around(0.5)) == [True, False]
    agree(tj.sweep(problems.w_to_2w(), alpha=0.1, gamma=1, steps=2).curves["rmsve"], [11, 12.1])


@pytest.mark.parametrize(("ending", "threshold"), [(0, 0.833333), (0.01, 0.838926), (0.1, 0.892857)])
def test_tsitsiklis_and_van_roy(ending, threshold):
    problem = problems.tsitsiklis_van_roy(ending)
    assert verdicts(problem, ["td", "fitted"], gamma=around(threshold)) == ["converges", "diverges"] * 2
    agree(1 - eigenvalues(problem, "fitted"), 0.99 * (6 - 4 * ending) / 5, 10)


def test_tsitsiklis_and_van_roy_is_safe_when_episodes_are_short():
    agree(derived(problems.tsitsiklis_van_roy(0.25), gamma=[0.9, 1])[0].ravel(), [0.25, 0], 12)


def test_kolter():
    agree(problems.kolter().target_rewards, [-0.01475, 0.03525], 12)
    points = [fixed_point(problems.kolter(p)) for p in (0.5, 0.7, 0.71, 0.711, 0.72)]
    agree(points, [0.99840, 1.31106, 3.67598, 10.45826, 0.54274], 5)
    for epsilon, pole in [(0.001, 0.711397), (0.01, 0.684386)]:
        assert [curable(problems.kolter(p, epsilon)) for p in around(pole)] == [[True], [False]]
    assert [derived(problems.kolter(p))[1].item() > 0 for p in around(0.715239)] == [True, False]
    agree([fixed_point(problems.kolter(0.72), name)[..., None].flat[0] for name in ("lstd", "gtd2")], [0.54274] * 2, 5)


def test_theta_two_theta():
    problem = problems.theta_two_theta()
    agree([eigenvalues(problem), eigenvalues(problem, "etd")], [-0.2, 3.4], 10)
    assert curable(problem, "etd", beta=around(1 / 3)) == [False, True]
    tabular = problem.replace(features=np.eye(2))
    agree(derived(tabular)[0][0], [[0.5, -0.45], [0, 0.05]], 10)
    agree(derived(tabular, "etd")[0][0], [[0.5, -0.45], [0, 0.95]], 10)


def test_the_variance_of_one_unit_of_emphasis_grows_without_bound():
    etd, x = algorithms.ETD(), np.ones(1)

    def follow_on(first, ratios):
        traces = {"follow_on": first, "z": x}
        for rho in ratios:
            traces = etd.learn({"w": x}, traces, tj.Transition(x, 0.0, 0.9, x, rho))[1]
        return traces["follow_on"]

    with cores.exact():
        paths = np.array(list(itertools.product([0.0, 2.0], repeat=4)))
        unit = np.asarray(jax.vmap(lambda ratios: follow_on(1.0, ratios) - follow_on(0.0, ratios))(paths))
    agree([unit.mean(), unit.var()], [0.9**4, 1.62**4 - 0.81**4], 10)


@pytest.mark.parametrize(
    ("rewards", "values", "weights"),
    [
        ("flat", [1] * 50, [0.000784, 0.001571, 0.008159, 0.029703]),
        ("ramp", [*range(1, 50), 0], [-0.960784, 0.018068, 0.789524, 0.941759]),
    ],
)
def test_bertsekas(rewards, values, weights):
    problem = problems.bertsekas(rewards=rewards)
    agree(problem.true_values(), [0, *values], 10)
    agree(fixed_point(problem, lam=[0, 0.5, 0.9, 1]), weights)


def test_boyan():
    boyan = problems.boyan()
    agree(boyan.true_values(), -2 * np.arange(13), 10)
    agree(1 / boyan.state_weights[12], 8.222168)
    agree(eigenvalues(boyan), pair(0.051224, 0.080115) + pair(0.056290, 0.023180))
    agree(fixed_point(boyan), [-24, -16, -8, 0], 10)


def test_boyan_is_scored_with_the_model_that_it_is_sampled_from():
    arguments = {"mode": "markov", "seeds": 16, "steps": 10**6, "predict": False}
    result = tj.sweep(problems.boyan(), alpha=[STILL, 0.0005], **arguments)
    agree(result.summary.final_rmsve[0], 15.074241)
    settled = result.weights[16:].mean(0)
    assert_allclose(settled, [-24, -16, -8, 0], atol=0.05)
    assert tj.sweep(problems.boyan(), alpha=STILL, init=settled).summary.final_rmspbe[0] < 0.01


@pytest.mark.parametrize(
    ("features", "weights", "errors", "slowest", "first_rmspbe"),
    [
        ("tabular", np.arange(1, 6) / 6, [0, 0], 0.027409, 1 / 6),
        ("inverted", np.array([11, 7, 3, -1, -5]) / 12, [0, 0], 0.017610, 1 / 6),
        ("dependent", [0.011044, 0.078624, 0.543333], [0.213773, 0.086731], 0.103159, 0.131762),
    ],
)
def test_random_walk(features, weights, errors, slowest, first_rmspbe):
    walk = problems.random_walk(features)
    agree(walk.state_weights * 9, [0, 1, 2, 3, 2, 1, 0], 10)
    agree(fixed_point(walk), weights)
    row = tj.sweep(walk, alpha=STILL).summary.iloc[0]
    agree([row.fixed_point_rmsve, row.best_rmsve, row.final_rmspbe], [*errors, first_rmspbe])
    agree(eigenvalues(walk).real.min(), slowest)


def test_random_walk_variants():
    walk = problems.random_walk("dependent", left_reward=-1)
    agree(fixed_point(walk), [-0.532289, 0, 0.532289])
    agree(tj.predict(walk).fixed_point_rmsve, [0.069545])
    ruin = (1 - (2 / 3) ** np.arange(6)) / (1 - (2 / 3) ** 6)
    agree(problems.random_walk(right=0.6).true_values()[:6], ruin, 10)


def test_collision():
    task = problems.collision()
    agree(task.true_values()[:8], 0.9 ** np.arange(7, -1, -1), 12)
    agree(task.state_weights * 35, [2, 4, 6, 8, 8, 4, 2, 1, 0], 10)
    agree(np.sqrt(task.state_weights @ task.true_values() ** 2), 0.689078)
    key = reference.key_matrices(task.replace(features=np.eye(9, 8)))[0]
    agree(np.linalg.eigvalsh(key + key.T)[0] / 2, -0.005558)
    stack = problems.collision_features(3000)
    assert (stack.sum(-1) == [3] * 8 + [0]).all()
    assert np.mean(np.linalg.matrix_rank(stack) < 6) == pytest.approx(0.32, abs=0.04)
    assert tj.predict(task, features=stack).stable.all()


def test_a_split_and_a_presplit():
    names, true, smoothed = ("td", "residual_double", "residual"), [0.5, 1, 0], [0.5, 0.75, 0.25]
    agree([fixed_point(problems.a_split(), name) for name in names], [true, true, smoothed], 10)
    agree([fixed_point(problems.a_presplit(), name) for name in names], [true, smoothed, smoothed], 10)
    steps = list(reference.steps_of(problems.a_split()))
    agree([sum(q * (r - u @ w) ** 2 for q, _, _, u, r in steps) for w in (smoothed, true)], [1 / 16, 1 / 8], 10)


def test_a_trajectory_draws_the_second_sample_independently():
    result = tj.sweep(problems.a_split(), "residual_double", mode="markov", seeds=64, steps=10_000, predict=False)
    assert_allclose(result.weights.mean(0), [0.5, 1, 0], atol=0.03)


@pytest.mark.parametrize(("sizes", "fewest", "most"), [((30, 2, 2, 8), 0, 2), ((10, 2, 1, 3), 20, 70)])
def test_garnets_are_seldom_unstable(sizes, fewest, most):
    garnets = (problems.garnet(*sizes, seed=seed) for seed in range(1000))
    matrices = [reference.key_matrices(garnet, weights=1)[0] for garnet in garnets]
    assert fewest <= (np.linalg.eigvals(matrices).real.min(1) < 0).sum() <= most


def test_td_converges_where_a_long_target_period_diverges():
    trap = problems.long_target_trap()
    agree([eigenvalues(trap), tj.predict(trap).alpha_max[0]], [2.68, 0.746269])
    agree(1 - eigenvalues(trap, "fitted"), -1.330435)
    assert verdicts(trap, "td+target", alpha=0.1, period=[15, 16]) == ["converges", "diverges"]
    assert verdicts(trap, "td+polyak", alpha=0.1, tau=0.001) == ["converges"]


def test_td_converges_where_every_slow_target_diverges():
    trap = problems.slow_target_trap()
    agree(derived(trap)[0][0], [[-0.24, -0.64], [0.44, 0.40]], 10)
    agree(eigenvalues(trap), pair(0.08, 0.423320))
    agree(eigenvalues(trap, "fitted"), pair(-0.028571, 0.574989))
    agree([tj.predict(trap).alpha_max[0], np.exp(tj.predict(trap, "fitted").predicted_rate[0])], [0.862069, 1.178377])
    assert verdicts(trap, "td+target", alpha=0.1, period=range(1, 9)) == ["converges"] * 7 + ["diverges"]
    assert verdicts(trap, "td+polyak", alpha=0.1, tau=around(0.148042)) == ["diverges", "converges"]


def test_ridge_can_be_vacuous_or_add_a_pole():
    def errors(p, ridge):
        trap = problems.ridge_trap(p)
        return np.linalg.norm(fixed_point(trap, "td+ridge", ridge=ridge) @ trap.features.T - trap.true_values(), axis=1)

    def determinant(p):
        return np.linalg.det(derived(problems.ridge_trap(p))[0][0])

    singular = [brentq(determinant, low, high) for low, high in [(0.01, 0.5), (0.5, 0.99)]]
    agree(singular, [0.102631, 0.807255])
    trap = problems.ridge_trap()
    agree(np.linalg.lstsq(trap.features, trap.true_values())[1] ** 0.5, [8.7e-5])
    assert (errors(singular[0], np.logspace(-12, 4, 33)) > 2.634862).all()
    agree(errors(singular[0], [1e-4, 1e-2, 1]), [2.8381, 2.7816, 2.6576], 4)
    agree(eigenvalues(trap), [-0.014557, 1.601302])
    without, near = errors(0.95, [0, 0.014557])
    agree(without, 0.00087, 5)
    assert near > 1e4


def test_ridge_adds_a_pole_to_kolter():
    agree(eigenvalues(problems.kolter(0.9)), -0.009963)
    assert_allclose(
        fixed_point(problems.kolter(0.9), "td+ridge", ridge=[0, 0.01, 0.02]), [0.9606, -256.2, -0.9535], 2e-4
    )
