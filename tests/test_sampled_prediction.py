import numpy as np
import pytest

import triadjax as tj
from triadjax.stability import moments


def one_action(chain, features, rewards=None, **keywords):
    rewards = np.zeros(len(chain)) if rewards is None else rewards
    return tj.Problem(transitions=np.array(chain)[:, None], rewards=rewards, features=features, **keywords)


@pytest.mark.parametrize(
    ("algorithm", "settings", "mean", "mean_square"),
    [
        ("tdc", {"eta": 10}, 0.125084, 0.012395),
        ("tdc", {"eta": 1}, 0.41695, 0.025450),
        ("tdc", {"eta": 10, "rho_outside": True}, 0.125084, 0.006024),
        ("tdrc", {}, 0.733758, 0.03486),
    ],
)
def test_step_size_limits_on_baird(algorithm, settings, mean, mean_square):
    row = tj.predict(tj.problems.baird(), algorithm, alpha=1e-3, mode="iid", full=True, **settings).iloc[0]
    assert row.alpha_max == pytest.approx(mean, rel=2e-5)
    assert row.alpha_max_mean_square == pytest.approx(mean_square, rel=2e-4)


def test_markov_limit_and_paths_of_tdc_on_baird():
    table = tj.predict(tj.problems.baird(), "tdc", eta=10, alpha=[0.012, 0.025], mode="markov", full=True)
    assert table.alpha_max_mean_square[0] == pytest.approx(0.0126, abs=1e-4)
    assert table.predicted.tolist() == ["converges", "diverges"]
    assert table.cause[1] == "variance"


def test_three_rates_of_theta_two_theta():
    alpha = np.array([0.01, 0.1, 0.5, 1])
    iid, markov = (tj.predict(tj.problems.theta_two_theta(), alpha=alpha, mode=m, full=True) for m in ("iid", "markov"))
    np.testing.assert_allclose(iid.mean_radius, [1.002, 1.02, 1.1, 1.2])
    np.testing.assert_allclose(iid.mean_square_radius, [1.00408, 1.048, 1.4, 2.2])
    np.testing.assert_allclose(markov.mean_radius, [1.001988, 1.018888, 1.078233, 1.130662], atol=1e-6)
    np.testing.assert_allclose(markov.mean_square_radius, [1.004032, 1.042870, 1.254112, 1.581968], atol=1e-6)
    np.testing.assert_allclose(markov.lyapunov, np.log((1 + 1.6 * alpha) * (1 - 0.8 * alpha)) / 4)


def test_stable_step_sizes_need_not_form_an_interval():
    table = tj.predict(tj.problems.theta_two_theta(), alpha=[0.624, 0.626, 1.6, 1.602], mode="iid")
    assert table.predicted.tolist() == ["diverges", "converges", "converges", "diverges"]


@pytest.mark.parametrize(
    ("mode", "means", "mean_squares"),
    [("iid", [1.002393, 1.023925], [1.004856, 1.069860]), ("markov", [1.002381, 1.022874], [1.004811, 1.063913])],
)
@pytest.mark.parametrize("largest_dense", [1200, 7])
def test_baird_moments_dense_and_matrix_free(mode, means, mean_squares, largest_dense, monkeypatch):
    monkeypatch.setattr(moments, "LARGEST_DENSE_OPERATOR", largest_dense)
    table = tj.predict(tj.problems.baird(), alpha=[0.01, 0.1], mode=mode, full=True)
    np.testing.assert_allclose(table.mean_radius, means, atol=1e-6)
    np.testing.assert_allclose(table.mean_square_radius, mean_squares, atol=1e-6)
    assert table.lyapunov[0] == pytest.approx(0.00236, abs=5 * table.lyapunov_stderr[0] + 1e-5)


@pytest.mark.parametrize(
    ("problem", "mean", "mean_square", "paths"),
    [
        (tj.problems.theta_two_theta().replace(gamma=0.75), 8, 0.4, (0.7807, 0.7809)),
        (one_action([[0.9, 0.1]] * 2, [[1], [3]], gamma=0), 1.111, 0.4, (1.741, 1.743)),
        (tj.problems.baird_six_state().replace(gamma=0.5), 1.046, 0.01353, (0.017, 0.021)),
    ],
)
def test_three_thresholds(problem, mean, mean_square, paths):
    table = tj.predict(problem, alpha=paths, mode="iid", full=True)
    assert (table.alpha_max[0], table.alpha_max_mean_square[0]) == pytest.approx((mean, mean_square), rel=1e-3)
    assert table.predicted.tolist() == ["converges", "diverges"]


@pytest.mark.parametrize(("mode", "bias", "square"), [("iid", 0, 0.268483), ("markov", 0.166803, 0.969869)])
def test_noise_floor(mode, bias, square):
    problem = one_action([[0.9, 0.1], [0.1, 0.9]], [[1], [2]], rewards=[1, 0], gamma=0.9)
    gap = 1.694915 * np.array([1, 2]) - problem.true_values()
    floor = np.sqrt(np.mean(gap**2 + 2 * bias * gap * [1, 2] + square * np.array([1, 4])))
    result = tj.sweep(problem, alpha=0.1, mode=mode, seeds=4000, steps=3000, full=True)
    assert result.summary.noise_floor[0] == pytest.approx(floor, rel=1e-5)
    assert np.sqrt(np.mean(result.runs.final_rmsve**2)) == pytest.approx(floor, rel=0.02)
    assert result.summary.observed[0] == result.summary.predicted[0] == "bounded"


def test_certificate_never_exceeds_the_exact_limit():
    for seed, mode in enumerate(["iid", "markov"] * 4):
        problem, alpha = (
            tj.problems.random_mdp(5, 2, 3, episodic=seed > 3, gamma=0.9, seed=seed),
            np.geomspace(1e-4, 3, 16),
        )
        quick, full = (tj.predict(problem, alpha=alpha, mode=mode, full=full) for full in (False, True))
        certified = quick.heavy_tailed.eq(False).fillna(False)
        assert certified.any()
        assert (full.mean_square_radius[certified] < 1).all()
        assert (full.lyapunov < np.log(full.mean_square_radius) / 2 + 5 * full.lyapunov_stderr).all()


def test_a_step_too_rare_to_sample_is_not_taken_for_stability():
    rare = 1e-8
    problem = tj.Problem(
        transitions=np.full((2, 2, 2), 0.5),
        rewards=[0, 0],
        behavior=[[1 - rare, rare]] * 2,
        target=[[0, 1]] * 2,
        gamma=0,
    )
    assert tj.predict(problem, alpha=0.01, mode="iid").predicted[0] in ("diverges", "undecided")


def test_runs_that_start_at_rest_are_not_called_divergent():
    inits = [np.zeros(8), [1, 1, 1, 1, 1, 1, 4, -2], np.ones(8)]
    assert tj.predict(tj.problems.baird(), init=inits, mode="iid").predicted.tolist() == [
        "converges",
        "undecided",
        "diverges",
    ]


def test_tiny_steps_keep_their_sign():
    table = tj.predict(tj.problems.baird(), alpha=1e-18, gamma=[0.5, 0.99], mode="markov")
    assert table.predicted.tolist() == ["converges", "diverges"]


def test_infinite_trace_variance_is_reported():
    threshold = 1 / np.sqrt(7) / 0.99
    table = tj.predict(tj.problems.baird(), lam=[0.99 * threshold, 1.01 * threshold], mode="markov")
    assert table.infinite_variance.tolist() == [False, True]
    table = tj.predict(tj.problems.theta_two_theta(), "etd", beta=[0.70, 0.71], mode="markov")
    assert table.infinite_variance.tolist() == [False, True]


def test_minibatches_shrink_the_variance_term():
    # One state with ratio 10: the mean of m samples has second moment 1 + 9/m.
    problem = tj.Problem(transitions=[[[1], [1]]], rewards=[0], behavior=[[0.9, 0.1]], target=[[0, 1]], gamma=0)
    row = tj.predict(problem, "td+minibatch", batch=3, alpha=0.1, mode="iid", full=True).iloc[0]
    assert row.alpha_max_mean_square == pytest.approx(2 / (1 + 9 / 3), rel=1e-5)


def test_a_step_that_can_land_on_the_fixed_point_is_undecided():
    problem = tj.Problem(
        transitions=[[[0, 0.5, 0.5], [0.5, 0, 0.5]], [[0.5, 0.5, 0], [0, 1, 0]], [[0.5, 0, 0.5], [0, 0.5, 0.5]]],
        rewards=[0, 0, 0],
        behavior=[[0.75, 0.25], [0.5, 0.5], [0.125, 0.875]],
        target=[[1, 0]] * 3,
        features=[[-1, 0], [-2, 0], [2, 2]],
        gamma=0,
    )
    table = tj.predict(problem, alpha=[0.125, 0.2], init=[-1, 0], mode="iid")
    assert table.predicted.tolist() == ["undecided", "diverges"]


@pytest.mark.parametrize("algorithm", ["td", "tdc", "proximal_gtd2"])
def test_the_mean_square_limit_of_a_large_system(algorithm, monkeypatch):
    def limits():
        problem = tj.problems.random_mdp(5, 2, 3, gamma=0.5)
        return [tj.predict(problem, algorithm, mode=mode, full=True).alpha_max_mean_square[0] for mode in modes]

    modes = "iid", "markov"
    dense = limits()
    monkeypatch.setattr(moments, "LARGEST_DENSE_OPERATOR", 0)
    monkeypatch.setattr(moments, "_LARGEST_SEARCHED", 0)
    assert min(dense) > 0
    np.testing.assert_allclose(limits(), [dense[0], np.nan], rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["td", "td+target"])
def test_a_failed_eigenvalue_search_leaves_the_mean_square_limit_unknown(algorithm, monkeypatch):
    radii = iter([0.9] * 3)
    monkeypatch.setattr(moments, "LARGEST_DENSE_OPERATOR", 0)
    monkeypatch.setattr(moments.Moments, "mean_square_radius", lambda *_: next(radii, np.nan))
    table = tj.predict(tj.problems.random_mdp(5, 2, 3, gamma=0.5), algorithm, mode="markov", full=True)
    assert np.isnan(table.alpha_max_mean_square[0])
