import numpy as np
import pandas as pd
import pytest

import triadjax as tj
from triadjax.engine.scores import best, rerun, scores

PROBLEM = tj.problems.theta_two_theta()
SIZE = {"mode": "iid", "steps": 320, "records": 32}
ALPHAS = [0.001, 0.03, 0.3, 30.0]


@pytest.fixture(scope="module")
def study():
    return tj.sweep(PROBLEM, ["td", "tdc"], alpha=ALPHAS, gamma=0.5, eta=[1, 2], seeds=8, predict=False, **SIZE)


def test_scores_are_the_mean_and_standard_error_of_the_curves(study):
    table = scores(study).set_index("configuration")
    finite = table.index[table["diverged_fraction"] == 0]
    per_run = study.curves_of(finite).groupby(["configuration", "seed"])["rmsve"].agg(area="mean", final="last")
    for score in ("area", "final"):
        grouped = per_run[score].groupby("configuration")
        np.testing.assert_allclose(table.loc[finite, score], grouped.mean(), rtol=1e-12)
        np.testing.assert_allclose(table.loc[finite, f"{score}_stderr"], grouped.sem(), rtol=1e-9)
    lost = table.drop(finite)
    assert len(lost) and np.isposinf(lost[["area", "area_stderr", "final", "final_stderr"]]).all(axis=None)


def test_best_is_the_minimum_of_each_group(study):
    for score in ("area", "final"):
        chosen = best(study, ["algorithm", "eta"], score)
        least = scores(study).groupby(["algorithm", "eta"], dropna=False)[score].min()
        assert chosen[score].tolist() == least.tolist()  # td, which has no eta, is not dropped


def test_fewest_diverged_runs_win_when_every_setting_has_one():
    result = tj.sweep(PROBLEM, alpha=[100.0, 4.7], gamma=0.5, seeds=8, predict=False, **SIZE)
    assert 0 < result.summary["diverged_fraction"][1] < result.summary["diverged_fraction"][0]
    assert best(result)["alpha"].tolist() == [4.7]


def test_tasks_do_not_compete():
    result = tj.sweep(PROBLEM, alpha=[0.01, 0.1], gamma=[0.1, 0.5], init=[[1.0], [2.0]], predict=False, **SIZE)
    chosen = best(result)
    assert chosen[["gamma", "init"]].to_numpy().tolist() == [[0.1, 0], [0.1, 1], [0.5, 0], [0.5, 1]]
    assert chosen["area_stderr"].isna().all()


def test_rerun_equals_a_direct_sweep_on_new_seeds(study):
    chosen, again = best(study), rerun(study)
    assert again.info["seeds"] == list(range(8, 16))
    pd.testing.assert_frame_equal(again.summary[study.info["axes"]], chosen[study.info["axes"]])
    direct = tj.sweep(PROBLEM, alpha=chosen["alpha"][0], gamma=0.5, seeds=range(8, 16), predict=False, **SIZE)
    np.testing.assert_allclose(again.weights[:8], direct.weights, rtol=1e-12)
    np.testing.assert_allclose(rerun(study, chosen[:1]).weights, direct.weights, rtol=1e-12)


def test_an_argument_of_rerun_replaces_a_swept_axis():
    result = tj.sweep(PROBLEM, "etd", alpha=0.01, gamma=[0.1, 0.5], mode="markov", steps=32, predict=False)
    assert rerun(result, gamma=0.3).summary[["gamma", "beta"]].to_numpy().tolist() == [[0.3, 0.3]]


def test_networks_draw_inits_so_they_can_be_rerun_but_have_no_projected_score():
    result = tj.sweep(PROBLEM, ["neural_td", "td"], hidden=2, steps=32, predict=False)
    assert best(result, score="final_rmspbe")["algorithm"].tolist() == ["td"]
    again = rerun(result, result.summary[:1])
    assert not np.allclose(again.weights[0], result.weights[0])
    with pytest.raises(ValueError, match="use score='area'"):
        best(again, score="final_rmspbe")


def test_rerun_needs_fresh_paired_features():
    first, fresh = (np.random.default_rng(seed).uniform(0.5, 1, (8, 2, 1)) for seed in (0, 1))
    arguments = {"gamma": 0.5, "per_seed": "features", "predict": False, **SIZE}
    result = tj.sweep(PROBLEM, alpha=[0.01, 0.1], features=first, **arguments)
    with pytest.raises(ValueError, match="fresh stack as features="):
        rerun(result)
    direct = tj.sweep(PROBLEM, alpha=best(result)["alpha"], features=fresh, seeds=range(8, 16), **arguments)
    np.testing.assert_allclose(rerun(result, features=fresh).weights, direct.weights, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: best(study, "lambda"), "unknown axis 'lambda'"),
        (lambda study: best(study, score="auc"), "unknown score 'auc'"),
        (lambda study: rerun(study, seeds=[7, 8]), "seed 7 helped to choose"),
        (lambda study: rerun(study, best(study).drop(columns="eta")), "lacks the column 'eta'"),
        (lambda study: rerun(study, algorithm=["td", tj.algorithms.TD(lam=0.5)]), "share a name"),
        (lambda study: rerun(study, algorithm="gtd2"), "leaves out td"),
        (lambda study: rerun(study, best(study).iloc[0]), "must be a DataFrame"),
        (lambda study: rerun(tj.sweep(PROBLEM)), "do not depend on the seed"),
    ],
)
def test_bad_arguments_name_the_cause(study, call, message):
    with pytest.raises(ValueError, match=message):
        call(study)
