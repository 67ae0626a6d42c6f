import json
import runpy
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import triadjax as tj
from triadjax.dynamics import cores
from triadjax.problems import empirical, logged

coverage = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "sweeps/log_coverage.py")))

PROBLEM = coverage.random_problem(1, 10, 3, ends=0.1)
PHI, GAMMA = PROBLEM.features, PROBLEM.gamma


def simulated(problem, rows):
    return pd.DataFrame(coverage.simulate(problem, rows, 1, np.random.default_rng(0))[0])


FRAME = simulated(PROBLEM, 600).assign(truncated=lambda frame: frame.index % 50 == 7)
X, NEXT_X = PHI[FRAME.state], PHI[FRAME.next_state]
RHO = (FRAME.target_probability / FRAME.behavior_probability).to_numpy()
OUTCOMES = {"reward": FRAME.reward, "terminated": FRAME.terminated, "truncated": FRAME.truncated, "rho": RHO}
ARRAYS = OUTCOMES | {"features": X, "next_features": np.where(FRAME.terminated.to_numpy()[:, None], np.nan, NEXT_X)}
DIFFERENCE = X - GAMMA * NEXT_X * ~FRAME.terminated.to_numpy()[:, None]
A, B = X.T * RHO @ DIFFERENCE / len(X), X.T @ (RHO * FRAME.reward) / len(X)
LOG = tj.read_log(FRAME, features=PHI, gamma=GAMMA)
BAIRD = tj.problems.baird()
BAIRD_LOG = tj.read_log(simulated(BAIRD, 3000), features=BAIRD.features, gamma=0.99)


def assert_is_the_log(source, **reading):
    found = tj.diagnose(source, gamma=GAMMA, resamples=0, **reading)
    np.testing.assert_allclose(found.eigenvalues, np.sort_complex(np.linalg.eigvals(A)), rtol=1e-12)
    np.testing.assert_array_equal(found.log.reward, FRAME.reward)
    np.testing.assert_array_equal(found.log.truncated, FRAME.truncated & ~FRAME.terminated)


def test_every_source_gives_the_same_log(tmp_path):
    cells = pd.DataFrame(OUTCOMES | {"obs": list(X), "next_obs": list(NEXT_X)})
    wide = pd.DataFrame(OUTCOMES | {f"{s}x{n}": x[:, n] for s, x in [("", X), ("next_", NEXT_X)] for n in (2, 0, 1)})
    for frame, reading in [(FRAME, {"features": PHI}), (cells, {}), (wide, {})]:
        assert_is_the_log(frame, **reading)
        frame.set_axis(frame.index[::-1].to_numpy()).to_parquet(tmp_path / "log.parquet")
        assert_is_the_log(tmp_path / "log.parquet", **reading)
    np.testing.assert_array_equal(tj.read_log(wide).features_at(np.arange(600))[0], X)
    wide.to_csv(tmp_path / "log.csv")
    np.savez_compressed(tmp_path / "log.npz", gamma=0.5, **ARRAYS)
    for source in (ARRAYS, tmp_path / "log.csv", tmp_path / "log.npz"):
        assert logged.is_log(source)
        assert_is_the_log(source)
    assert tj.read_log(tmp_path / "log.npz").gamma == 0.5
    assert_is_the_log(FRAME.rename(columns={"terminated": "Done"}), features=PHI, columns={"done": "terminated"})


def test_a_spreadsheets_csv(tmp_path):
    frame = FRAME.assign(next_state=FRAME.next_state.where(~FRAME.terminated), note="fine; really")
    frame["terminated"] = np.where(FRAME.terminated, "TRUE", np.where(FRAME.index % 2, "false", "0"))
    text = frame.rename(columns=lambda name: f" {name.title().replace('_', ' ')}").to_csv(sep=";", decimal=",")
    (tmp_path / "log.csv").write_text(f"Run 3\n\n{text};;;\n\n", "utf-8-sig", newline="\r\n")
    np.savetxt(tmp_path / "phi.csv", PHI, delimiter=",")
    assert_is_the_log(tmp_path / "log.csv", features=tmp_path / "phi.csv")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"terminated": None, "done": [0, 1]}, "done may include time limits"),
        ({"terminated": [0, 2]}, "terminated is 2 in row 1"),
        ({"reward": [np.inf, 0]}, "reward is inf in row 0"),
        ({"state": [0, 0.5]}, "state is 0.5 in row 1"),
        ({"next_state": [np.nan, 0]}, "next_state is empty in row 0"),
        ({"next_state": [1]}, r"next_state has shape \(1,\)"),
        ({"weight": [1, 2]}, "column weight that is not understood"),
        ({"rho": [1, -1]}, "rho is -1 in row 1"),
        ({"pi": [1, 1]}, "no column behavior_probability"),
        ({"pi": [1, 1], "mu": [0, 1]}, "behavior_probability is 0 in row 0"),
        ({"pi": [1, 1], "mu": [0.5, 1], "rho": [1, 1]}, "another ratio"),
        ({"x0": [1, 2], "x1": [1, 2], "next_x0": [1, 2]}, "x1 has no partner"),
        ({"state": np.eye(2), "next_state": np.eye(2), "x": [1, 2], "next_x": [1, 2]}, "x is a feature too"),
        ({"a": [1, 2], "next_a": [1, 2], "b": [1, 2], "next_b": [1, 2], "state": None, "next_state": None}, "a and"),
        ({"gamma": None}, "give gamma"),
        ({"gamma": [0.9, 0]}, "same in every row"),
        ({"state": [0, 10**9]}, "limit"),
        ({"Reward": [0, 0]}, "reward is given twice"),
        ({"rho": [0, 0]}, "nothing to learn"),
    ],
)
def test_a_bad_log_names_its_fault(change, message):
    given = {"state": [0, 1], "next_state": [1, 0], "reward": [0, 1], "terminated": [0, 1], "gamma": 0.9} | change
    with pytest.raises(ValueError, match=message):
        tj.diagnose({name: column for name, column in given.items() if column is not None})


def test_limits_count_what_is_inside_a_compressed_file(tmp_path, monkeypatch):
    pd.DataFrame({"x": [np.zeros(1000)] * 1000}).to_parquet(tmp_path / "log.parquet")
    np.savez_compressed(tmp_path / "log.npz", x=np.zeros((1000, 1000), bool))
    monkeypatch.setattr(logged, "MAX_ENTRIES", 10**5)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="1,000,000 numbers and the limit"):
            tj.read_log(path)
    monkeypatch.setattr(empirical, "MAX_FEATURE_ENTRIES", 100)
    with pytest.raises(ValueError, match="limit for a sweep"):
        tj.sweep(ARRAYS, gamma=GAMMA)


def test_a_diagnosis_copies_no_matrix():
    x = np.random.default_rng(0).normal(size=(200_001, 20))
    log = {"x": x[:-1], "next_x": x[1:], "reward": x[1:, 0], "terminated": x[1:, 1] > 2}
    tracemalloc.start()
    assert tj.diagnose(log, gamma=0.9, resamples=40).verdict == "converges"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_intervals_cover_and_verdicts_tend_to_the_models():
    cases = {name: coverage.problems()[name] for name in ("baird near its threshold", "random, episodic", "kolter")}
    table = coverage.study(cases, [2000], 25, resamples=100)
    assert 0.9 < table.covered.mean() < 0.99 and table.wrong.mean() < 0.02
    cases = {name: coverage.problems()[name] for name in ("baird near its threshold", "fitted unstable")}
    assert coverage.study(cases, [50_000], 1).right.mean() == 1


def test_tied_modes_are_not_called_unstable():
    table = coverage.study({"tied": coverage.tied_modes(10)}, [2000], 30, resamples=100).query("figure == 'td'")
    assert (table.truth > 0).all() and (table.value < 0).mean() > 0.9
    assert table.wrong.mean() <= 0.1


def test_baird_is_explained_and_its_remedies_hold():
    found = tj.diagnose(BAIRD_LOG)
    assert found.verdicts == {"td": "diverges", "fitted": "converges", "lstd": "converges"}
    assert found.cause == "structural" and all(found.legs.values()) and len(found.eigenvalues) == 7
    assert found.critical_gamma == pytest.approx(15 / 17, abs=0.03)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["verdict"] == "diverges"
    remedies = {remedy.parameter: remedy.value for remedy in found.remedies}
    lower = tj.predict(BAIRD_LOG, alpha=1e-3, gamma=remedies["gamma"] * np.array([0.999, 1.001]))
    ridged = tj.predict(BAIRD_LOG, "td+ridge", alpha=1e-3, ridge=remedies["ridge"] * np.array([1.001, 0.999]))
    assert list(lower.predicted) == list(ridged.predicted) == ["converges", "diverges"]


def test_fitted_iteration_fails_where_the_engine_says():
    problem = tj.problems.long_target_trap()
    log = tj.read_log(simulated(problem, 2000), features=problem.features, gamma=problem.gamma)
    found = tj.diagnose(log, "fitted")
    assert (found.verdict, found.verdicts["td"]) == ("diverges", "converges")
    table = tj.predict(log, "fitted", gamma=found.critical_gamma * np.array([0.999, 1.001]))
    assert list(table.predicted) == ["converges", "diverges"]


@pytest.mark.parametrize("source", [LOG, ARRAYS], ids=["ids", "vectors"])
def test_both_step_size_limits(source):
    values, steps = np.linalg.eigvals(A), RHO[:, None, None] * X[:, :, None] * DIFFERENCE[:, None]
    second = np.mean([np.kron(step, step) for step in steps], axis=0)
    radius = np.abs(np.linalg.eigvals(np.linalg.solve(np.kron(A, np.eye(3)) + np.kron(np.eye(3), A), second))).max()
    found = tj.diagnose(source, gamma=GAMMA, alpha=20)
    assert found.alpha_max == pytest.approx((2 * values.real / np.abs(values) ** 2).min())
    assert 0.99 < found.alpha_max_mean_square * radius <= 1
    assert (found.verdict, found.cause) == ("diverges", "step_size") and "not safe for sampled steps" in str(found)
    assert tj.diagnose(source, gamma=GAMMA, alpha=found.alpha_max * 0.999).verdict == "undecided"


def test_the_margins_are_those_of_the_rules_themselves():
    steps = tj.Transition(X, FRAME.reward.to_numpy(), GAMMA * ~FRAME.terminated.to_numpy(), NEXT_X, RHO)

    def means(rule, w):
        updates = jax.vmap(lambda t: rule.update({"w": w}, rule.init_traces(w), t)[0], (axes,))(steps)
        return jax.tree.map(lambda leaf: leaf.mean(0), updates)

    @jax.jit
    def derived(w):
        td, fitted, lstd = tj.algorithms.TD(alpha=1.0), tj.algorithms.FittedValueIteration(), tj.algorithms.LSTD()
        iteration = jax.jacfwd(lambda w: w + fitted.apply({"w": w}, means(fitted, w), 0)["w"])(w)
        return -jax.jacfwd(lambda w: means(td, w)["w"])(w), iteration, means(lstd, w)["a"], means(fitted, w)["c"]

    axes = tj.Transition(0, 0, 0, 0, 0, None, None, None)
    with cores.exact():
        td, iteration, lstd, gram = jax.device_get(derived(np.zeros(3)))
    whiten = np.linalg.inv(np.linalg.cholesky(gram))
    margins = tj.diagnose(LOG, resamples=0).margins
    assert margins["td"].value == pytest.approx(np.linalg.eigvals(td).real.min())
    assert margins["fitted"].value == pytest.approx(1 - np.abs(np.linalg.eigvals(iteration)).max())
    assert margins["lstd"].value == pytest.approx(np.linalg.svd(whiten @ lstd @ whiten.T, compute_uv=False)[-1])


@pytest.mark.parametrize("unit", [1e-9, 1e-6, 1e6, 1e9])
def test_redundant_features_in_extreme_units_decide_nothing_wrongly(unit):
    plain = tj.diagnose(LOG, resamples=0)
    found = tj.diagnose(LOG, features=PHI[:, [0, 0, 1, 1, 2]] * [unit, unit, 1, 3, 1 / unit], resamples=0)
    for name in ("fitted", "lstd"):
        assert found.margins[name].value == pytest.approx(plain.margins[name].value)
    assert found.verdict == "undecided" and np.isnan(found.critical_gamma)


def test_the_next_actions_probabilities_are_not_features():
    assert_is_the_log(FRAME.assign(next_target_probability=1, next_behavior_probability=1), features=PHI)
    assert tj.read_log(FRAME.assign(next_target_probability=1)).ids is not None


def test_a_short_log_decides_nothing_about_its_source():
    found = tj.diagnose(FRAME[:8], gamma=0.5, rho=1)
    assert set(found.verdicts.values()) == {"undecided"} and found.on_this_data["td"] == "converges"
    assert "too short" in str(found) and not found.legs["function_approximation"]
    assert found.to_dict()["margins"]["td"]["low"] is None


def test_interleaved_episodes_are_resampled_whole():
    frame = FRAME.assign(episode=FRAME.index // 20)
    mixed = frame.iloc[np.arange(600).reshape(30, 20).T.ravel()]
    one, other = (tj.diagnose(rows, features=PHI, gamma=GAMMA) for rows in (frame, mixed))
    assert one.blocks == 30
    np.testing.assert_allclose(one.margins["td"], other.margins["td"])


@pytest.mark.parametrize("source", [LOG, ARRAYS], ids=["ids", "vectors"])
def test_a_replay_is_the_plain_loop(source):
    w, z = np.ones(3), np.zeros(3)
    for row in FRAME.itertuples():
        z = RHO[row.Index] * (z + X[row.Index])
        w = w + 0.02 * (row.reward - DIFFERENCE[row.Index] @ w) * z
        z = z * GAMMA * 0.5 * (not (row.terminated or row.truncated))
    result = tj.sweep(source, alpha=0.02, lam=0.5, gamma=GAMMA, mode="logged")
    np.testing.assert_allclose(result.weights[0], w, rtol=1e-10)
    residual = B - A @ w
    assert result.runs.final_rmspbe[0] == pytest.approx(np.sqrt(residual @ np.linalg.solve(X.T @ X / 600, residual)))
    assert result.runs[["final_rmsve", "final_rmsbe", "mean_rmsve"]].isna().all(axis=None)
    assert "rmspbe" in result.curves and "rmsve" not in result.curves
    if source is LOG:
        on_the_model = tj.sweep(PROBLEM, alpha=0.02, lam=0.5, mode="logged", log=FRAME)
        np.testing.assert_allclose(on_the_model.weights[0], w, rtol=1e-10)


def test_the_expected_update_and_resampling_reach_the_logs_solution():
    solution, found = np.linalg.solve(A, B), tj.diagnose(LOG, resamples=0)
    result = tj.sweep(LOG, alpha=found.alpha_max * np.array([0.5, 1.5]), features=[PHI, PHI / 2], steps=5000)
    np.testing.assert_allclose(result.weights[[0, 2]], [solution, 2 * solution], rtol=1e-8)
    assert list(result.summary.observed) == ["converges", "diverges", "converges", "converges"]
    assert result.summary.alpha_max[0] == pytest.approx(found.alpha_max)
    sampled = tj.sweep(ARRAYS, alpha=0.003, gamma=GAMMA, mode="iid", seeds=64, steps=20_000, full=True)
    assert (np.abs(sampled.weights.mean(0) - solution) < 4 * sampled.weights.std(0) / 8).all()
    assert sampled.summary.alpha_max_mean_square[0] == pytest.approx(found.alpha_max_mean_square, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gamma": None}, "give gamma"),
        ({"mode": "markov"}, "needs a model"),
        ({"curves": "rmsve"}, "rmspbe"),
        ({"lam": 0.5}, "carries traces"),
        ({"algorithm": "tree_backup", "lam": 0.5, "mode": "logged"}, "needs target_probability"),
        ({"algorithm": "abtd"}, "is a log"),
        ({"algorithm": "q_learning"}, "model"),
    ],
)
def test_what_a_log_cannot_give_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        tj.sweep(ARRAYS, **{"gamma": GAMMA} | arguments)


def test_a_singular_log_is_undecided():
    found = tj.diagnose(
        {"state": [0, 1] * 300, "next_state": [1, 0] * 300, "r": [1] * 600, "terminal": [0] * 600}, gamma=1
    )
    assert set(found.verdicts.values()) == {"undecided"} and "cannot be told from 0" in str(found)
    assert found.to_dict()["alpha_max"] is None and not found.remedies


@pytest.mark.parametrize(("kind", "dim"), [(float, 1), (int, 3)])
def test_a_vector_of_one_float_is_a_feature_and_of_one_integer_an_id(kind, dim):
    x = np.array([[1], [2]], kind)
    assert tj.read_log({"obs": x, "next_obs": x, "reward": [0, 0], "terminated": [0, 0]}).dim == dim
