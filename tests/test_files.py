import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import triadjax as tj
from triadjax.problems import delimited, files, from_gymnasium, from_toolbox, read_features

TINY = {"transitions": [[[0.5, 0.5]], [[0, 1]]], "rewards": [1, 0]}
PHI = [[1.5, -2], [0.25, 4], [7, 0.5]]


def saved(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("suffix", files.SUFFIXES)
@pytest.mark.parametrize("name", ["baird", "boyan", "kolter", "baird_q", "maximization_bias"])
def test_a_saved_problem_comes_back(tmp_path, name, suffix):
    problem = getattr(tj.problems, name)().replace(name='a "β" \\ 👩\n\x7f')
    tj.write_problem(problem, tmp_path / f"p{suffix}")
    before, after = problem.keywords(), tj.read_problem(tmp_path / f"p{suffix}").keywords()
    assert before.pop("name") == after.pop("name") and before.keys() == after.keys()
    for key in before:
        np.testing.assert_allclose(after[key], before[key], rtol=1e-15)
    assert [path.name for path in tmp_path.iterdir()] == [f"p{suffix}"]


def test_a_typed_file_with_rounded_probabilities_and_a_feature_table(tmp_path):
    saved(tmp_path / "phi.csv", "1.5,-2\n0.25,4\n7,0.5\n")
    row = "[[0.333, 0.333, 0.333]]"
    text = f'\ufeffTransitions = [{row}, {row}, {row}]\r\nrewards = [1, 0, 0]\r\nfeatures = "phi.csv"\r\n'
    problem = tj.read_problem(saved(tmp_path / "mine.TOML", text + "behaviour = [[1], [1], [1]]"))
    assert problem.name == "mine" and problem.features.tolist() == PHI
    np.testing.assert_allclose(problem.transitions, 1 / 3, rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(TINY | {"gama": 0.5}), "did you mean 'gamma'"),
        (json.dumps({"rewards": [1]}), "transitions is missing"),
        (json.dumps(TINY | {"transitions": [[[0.5, 0.5]], [[1]]]}), r"transitions\[1, 0\] is \[1\]"),
        (json.dumps(TINY | {"transitions": [[[0.5, 0.4]], [[0, 1]]]}), r"transitions\[0, 0\] sums to 0.9"),
        (json.dumps(TINY | {"rewards": [1, "n/a"]}), r"rewards\[1\] is 'n/a'"),
        (json.dumps(TINY | {"rewards": [1, 10**400]}), "rewards must be real numbers"),
        (json.dumps(TINY | {"features": "absent.csv"}), "absent.csv: No such file"),
        (json.dumps(TINY)[:-1] + ', "rewards": [0, 0]}', "rewards is given twice"),
        ("[1]", "one object"),
        ("{\n,", "not valid JSON.*line 2"),
        ("[" * 100_000, "p.json"),
    ],
    ids=range(11),
)
def test_a_bad_problem_file_names_its_fault(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        tj.read_problem(saved(tmp_path / "p.json", text))


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "p.npz", transitions=np.array([{}], object), rewards=[1])
    with pytest.raises(ValueError, match="transitions holds pickled objects"):
        tj.read_problem(tmp_path / "p.npz")


@pytest.mark.parametrize("read", [tj.read_problem, tj.read_log])
def test_a_huge_array_is_refused_from_its_header(tmp_path, read):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "|i1", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    with zipfile.ZipFile(tmp_path / "p.npz", "w") as archive:
        archive.writestr("transitions.npy", header.getvalue())
    with pytest.raises(ValueError, match="1,000,000,000,000 numbers and the limit"):
        read(tmp_path / "p.npz")


def test_text_limits_hold_for_reading_and_writing_and_lose_nothing(tmp_path, monkeypatch):
    path = saved(tmp_path / "p.json", json.dumps(TINY))
    monkeypatch.setitem(files.MAX_TEXT_BYTES, ".json", 20)
    monkeypatch.setattr(delimited, "MAX_CSV_BYTES", 3)
    for attempt in (lambda: tj.write_problem(tj.problems.baird(), path), lambda: tj.read_problem(path)):
        with pytest.raises(ValueError, match=r"limit.*npz"):
            attempt()
    assert json.loads(path.read_text()) == TINY
    with pytest.raises(ValueError, match="4 bytes and the limit"):
        read_features(saved(tmp_path / "f.csv", "1,2\n"))


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n0.25,4\n7,0.5",
        "\ufeffa , b\r\n1.5, -2\r\n\r\n,\r\n0.25, 4\r\n7, .5\r\n\r\n",
        "My features\n\na;b;\n1,5;−2;\n0,25;4;\n7;0,5;\n",
        "Features, as of May\nrow,column\n1.5,-2\n0.25,4\n7,0.5\n",
        'a,b\n"1,5",-2\n"0,25",4\n7,"0,5"\n',
        "# saved by numpy\n 1.5e+00  -2\n 2.5e-01   4\n 7         0.5\n",
        "a\tState\tb\n7\t3\t0.5\n1.5\t1\t-2\n0.25\t2\t4\n",
        "state,a,b\nleft,1.5,-2\nmiddle,0.25,4\nright,7,0.5\n",
        '"a" "b"\n"1" 1.5 -2\n"2" 0.25 4\n"3" 7 0.5\n',
        pd.DataFrame(PHI).to_csv(),
        pd.DataFrame(PHI).to_csv(index=False),
    ],
)
def test_features_as_people_save_them(tmp_path, text):
    assert read_features(saved(tmp_path / "f.csv", text), 3).tolist() == PHI


@pytest.mark.parametrize("text", ["1.5\n2\n", "x\n1.5\n2\n", "Features\nx\n1.5\n2\n", "state;x\n0;1,5\n1;2\n"])
def test_a_single_feature(tmp_path, text):
    assert read_features(saved(tmp_path / "f.csv", text)).tolist() == [[1.5], [2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n2,3\n", "may be a header or a state"),
        ("0,5\n1,7\n2,3\n", "may be an index or a feature"),
        ("x\n1,5\n2,25\n", "one column with decimal commas, or two"),
        ("a;b\n1,5;2\n1.250;3\n", "'1,5' on line 2 and '1.250' on line 3"),
        ('a,b\n"1,250",2\n3,4\n', "may group thousands"),
        ("a,b\n1,2\n3\n4,5\n", "line 3 has 1 cells"),
        ("a,b\n1,2\n\n3,\n", "b is empty or not finite on line 4"),
        ("a,b\n1,2\n3,x\n", "b is 'x' on line 3"),
        ("a,b,c\nx,y,z\n1,2,3\n4,5,6\n", "could each be the header"),
        ("a,b,c\n1,?,?\n4,5,6\n7,8,9\n", "line 2 is neither"),
        ("state,a\n0,1\n0,2\n", "has no 1"),
        ("a,b\n", "no rows"),
        pytest.param("1," * 10**6, "limit of 10,000 columns", id="wide"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_or_bad_features_name_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_features(saved(tmp_path / "f.csv", text))


def values_of_uniform_policy(model, gamma):
    """Straight from Gymnasium's lists, where termination belongs to the transition."""
    chain, rewards = np.zeros((len(model.P),) * 2), np.zeros(len(model.P))
    for state, actions in model.P.items():
        for outcomes in actions.values():
            for probability, successor, reward, terminated in outcomes:
                rewards[state] += probability * reward / len(actions)
                chain[state, successor] += probability * (not terminated) / len(actions)
    return np.linalg.solve(np.eye(len(chain)) - gamma * chain, rewards)


@pytest.mark.parametrize(
    ("family", "options", "shape"),
    [("FrozenLake", {}, (16, 4)), ("CliffWalking", {"is_slippery": True}, (48, 4)), ("Taxi", {}, (500, 6))],
)
def test_gymnasium_values(family, options, shape):
    gymnasium = pytest.importorskip("gymnasium")
    environment = gymnasium.make(max(name for name in gymnasium.registry if name.startswith(f"{family}-")), **options)
    problem = from_gymnasium(environment, gamma=0.9)
    assert problem.behavior.shape == shape
    visited, expected = problem.visits > 0, values_of_uniform_policy(environment.unwrapped, 0.9)
    np.testing.assert_allclose(problem.true_values()[visited], expected[visited], atol=1e-10)


def test_a_state_that_is_entered_both_ways_is_not_terminal():
    model = pytest.importorskip("gymnasium").make("FrozenLake-v1").unwrapped
    model.P[0][0] = [(0.5, 1, 3.0, True), (0.25, 1, 1.0, False), (0.25, 1, -2.0, False)]
    problem = from_gymnasium(model, features=np.ones((16, 2)), target=np.full((16, 4), 0.25), gamma=0.9)
    assert problem.states == 17 and problem.terminal[16] and not problem.terminal[1]
    np.testing.assert_allclose(problem.true_values()[:16], values_of_uniform_policy(model, 0.9), atol=1e-12)


@pytest.mark.parametrize(("name", "message"), [("Blackjack-v1", "read_log"), ("this:Lake-v0", "Lake")])
def test_environments_without_a_model(name, message, capsys):
    pytest.importorskip("gymnasium")
    with pytest.raises(ValueError, match=message):
        from_gymnasium(name)
    assert not capsys.readouterr().out  # importing `this` would print


def test_the_toolbox_forest_in_each_layout():
    wait, cut = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0]] * 3
    rewards = np.array([[0, 0], [0, 1], [4, 2]])
    per_step = np.broadcast_to(rewards.T[..., None], (2, 3, 3))
    always_wait = np.linalg.solve(np.eye(3) - 0.9 * np.array(wait), rewards[:, 0])
    for arrays in [([wait, cut], rewards), ([sparse.csr_array(wait), sparse.csr_array(cut)], per_step)]:
        np.testing.assert_allclose(tj.q_iteration(from_toolbox(*arrays, gamma=0.9)).values, always_wait)
    with pytest.raises(ValueError, match="limit"):
        from_toolbox([sparse.eye_array(10**5)], np.zeros(10**5))
