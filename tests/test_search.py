import jax
import jax.numpy as jnp
import numpy as np
import pytest

import triadjax as tj
from triadjax.dynamics import cores
from triadjax.studies.landscape import Landscape, log_radius


def closed_form(problem, lam=0.0, gamma=None):
    """The eigenvalues of Retrace's A, which is TD(0)'s at lam = 0."""
    gamma, phi = gamma or problem.gamma, problem.features
    cut = np.eye(problem.states) - gamma * lam * problem.chain(np.minimum(problem.behavior, problem.target))
    errors = np.linalg.solve(cut, phi - gamma * problem.target_chain @ phi)
    values = np.linalg.eigvals(phi.T @ (problem.state_weights[:, None] * errors))
    return values[np.abs(values) > 1e-12]


@pytest.mark.parametrize(("algorithm", "lam"), [("td", 0.0), ("retrace", 0.5)])
def test_finds_are_unstable_under_the_behaviours_own_distribution(algorithm, lam):
    for seed in range(20):
        problem = tj.find_counterexample(algorithm, states=4, dim=2, gamma=0.9, seed=seed, lam=lam)
        assert problem.features.shape == (4, 2) and problem.gamma == 0.9
        assert closed_form(problem, lam).real.min() < -0.1
        np.testing.assert_allclose(problem.state_weights @ problem.chain(problem.behavior), problem.state_weights)
        assert (problem.state_weights @ problem.features**2).max() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("options", [{"algorithm": "etd"}, {"algorithm": "td", "on_policy": True}])
def test_nothing_breaks_a_provably_stable_method(options):
    assert tj.find_counterexample(**options, alpha=50.0) is None  # not even a step size that overshoots


def test_tdc_with_equal_step_sizes_breaks_beyond_the_trap_at_a_singular_matrix():
    problem = tj.find_counterexample("tdc")
    phi = problem.features
    weighted = phi.T * problem.state_weights
    a, c = weighted @ (phi - 0.9 * problem.target_chain @ phi), weighted @ phi
    assert np.linalg.eigvals(np.block([[a, (c - a).T], [a, c]])).real.min() < -0.01


def test_a_find_is_reproducible_and_survives_saving(tmp_path):
    problem = tj.find_counterexample(seed=3)
    tj.write_problem(problem, tmp_path / "find.json")
    np.testing.assert_array_equal(tj.read_problem(tmp_path / "find.json").features, problem.features)
    np.testing.assert_array_equal(tj.find_counterexample(seed=3).transitions, problem.transitions)


class Mixed(tj.Algorithm):
    """TD with a share of the residual gradient."""

    alpha: float = 0.01
    share: float = 0.1

    def update(self, weights, traces, t):
        direction = t.features - self.share * t.discount * t.next_features
        return {"w": self.alpha * t.rho * t.td_error(weights["w"]) * direction}, None


def test_a_users_rule_is_searched_through_its_own_update():
    assert tj.find_counterexample(Mixed, share=1.0) is None
    problem = tj.find_counterexample(Mixed)
    s, a, t = np.nonzero(problem.transitions)
    weights = problem.state_weights[s] * problem.target[s, a] * problem.transitions[s, a, t]
    x, following = problem.features[s], 0.9 * problem.features[t]
    assert np.linalg.eigvals((x - 0.1 * following).T @ (weights[:, None] * (x - following))).real.min() < 0


@pytest.mark.parametrize("algorithm", ["td+target", "residual_double"])
def test_the_searched_rate_is_the_predicted_one(algorithm):
    problem = tj.problems.random_mdp(4, 2, 2, episodic=True)
    other = problem.replace(behavior=problem.behavior[:, ::-1])
    with cores.exact():
        rate = jax.jit(Landscape.rate)(Landscape.of(problem, algorithm, {}), behavior=other.behavior)
    assert float(rate) == pytest.approx(tj.predict(other, algorithm)["predicted_rate"][0], rel=1e-9)


def test_the_gradient_is_the_eigenvalues_and_still_ascends_at_a_jordan_block():
    def exact(change):
        return jnp.log(jnp.abs(1 + jnp.linalg.eigvals(change)).max())

    gradient = jax.jit(jax.grad(log_radius))
    with cores.exact():
        rotating, jordan = jnp.array([[0.02, -0.3], [0.1, -0.05]]), jnp.array([[-0.1, 1], [0, -0.1]])
        np.testing.assert_allclose(gradient(rotating), jax.jit(jax.grad(exact))(rotating), atol=1e-4)
        slope = gradient(jordan)
        assert exact(jordan + 1e-4 * slope / jnp.linalg.norm(slope)) > exact(jordan) + 0.01


@pytest.mark.parametrize(("change", "nearest"), [("behavior", 0.4547), ("state_weights", 0.9521), ("features", 0.0352)])
def test_baird_is_repaired_by_each_kind_of_change(change, nearest):
    baird = tj.problems.baird()
    fix = tj.repair(baird, change=change)
    problem = fix.problem
    assert fix.distance == pytest.approx(nearest, rel=0.01)  # the best of 12 SLSQP runs on the closed form
    assert closed_form(problem).real.min() > 0 < closed_form(problem, gamma=0.995).real.min()
    for name in {"transitions", "target", "behavior", "features"} - {change}:
        np.testing.assert_array_equal(getattr(problem, name), getattr(baird, name))
    phi = problem.features
    step = np.eye(8) - 0.01 * phi.T @ (problem.state_weights[:, None] * (phi - 0.99 * problem.target_chain @ phi))
    assert np.abs(phi @ np.linalg.matrix_power(step, 10**7) @ baird.init).max() < 1e-5
    assert fix.run.summary["observed"][0] == "converges" and change in str(fix)


def test_the_repair_and_its_cost_match_the_closed_form():
    problem = tj.problems.theta_two_theta().replace(rewards=[1, 0])
    fix = tj.repair(problem, change="state_weights", margin=0.2)

    def error(first):
        w = first / (first * (1 - 2 * 0.9) + (1 - first) * 4 * (1 - 0.9))
        return np.sqrt(np.mean((np.array([w, 2 * w]) - [1, 0]) ** 2))

    first = 4 * (1 - 0.92) / (3 - 2 * 0.92)  # where A = 0 at gamma = 0.92
    assert fix.problem.state_weights[0] == pytest.approx(first, abs=1e-4)
    assert (fix.rmsve_before, fix.rmsve_after) == pytest.approx((error(0.5), error(first)), rel=1e-3)
    assert tj.repair(problem.replace(gamma=0.5), change="state_weights").distance == 0


def test_no_repair_is_a_result():
    class Repelled(tj.Algorithm):
        def update(self, weights, traces, t):
            return {"w": 0.01 * weights["w"]}, None

    assert tj.repair(tj.problems.theta_two_theta(), Repelled) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": 17}, "states must be"),
        ({"dim": 5}, "dim must be"),
        ({"gamma": 1}, "gamma is 1"),
        ({"lam": [0, 1]}, "one value"),
        ({"features": np.eye(4)}, "unknown hyperparameter"),
        ({"algorithm": "td+adam"}, "no matrix"),
        ({"algorithm": "n_step", "states": 16, "dim": 8}, "too large"),
    ],
)
def test_bad_searches_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tj.find_counterexample(**options)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"change": "behaviour"}, "did you mean 'behavior'"),
        ({}, {"margin": 1}, "margin is 1"),
        ({}, {"change": "state_weights", "lam": 0.5}, "cannot be reweighted"),
        ({"state_weights": [0.5, 0.5]}, {}, "fixes its state_weights"),
        ({"gamma": 0.5}, {"alpha": 10}, "alpha below 2"),
    ],
)
def test_bad_repairs_are_refused(changes, options, message):
    with pytest.raises(ValueError, match=message):
        tj.repair(tj.problems.theta_two_theta().replace(**changes), **options)
