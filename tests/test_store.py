"""Stored results: what is read back, what is refused, and what is recomputed."""

import errno
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import triadjax as tj
from triadjax.algorithms import DQN, TD, Network, NeuralTD, with_optimizer
from triadjax.dynamics import cores
from triadjax.engine import plan as plans
from triadjax.engine import sweep as sweeps
from triadjax.engine.describe import needs
from triadjax.engine.fingerprint import fingerprint

BAIRD = tj.problems.baird()
GRID = {"alpha": [0.01, 0.03, 0.1, 0.3], "gamma": [0.5, 0.7, 0.9, 0.95, 0.97, 0.99], "steps": 4000, "records": 10}
GRID |= {"curves": ["rmsve", "weights"]}
FIXTURE = Path(__file__).parent / "cases" / "stored-format-1"


@pytest.fixture(autouse=True)
def a_chunk_for_each_gamma(monkeypatch):
    monkeypatch.setattr(plans.Plan, "_chunk_length", lambda plan, block: 4)


@pytest.fixture
def computed(monkeypatch):
    """The first configuration of each chunk that gets computed."""
    firsts, compute = [], sweeps.compute
    monkeypatch.setattr(sweeps, "compute", lambda plan, chunk: firsts.append(chunk.first) or compute(plan, chunk))
    return firsts


def assert_same(result, expected):
    for table in ("summary", "runs", "curves"):
        pd.testing.assert_frame_equal(getattr(result, table), getattr(expected, table), check_exact=True)
    np.testing.assert_array_equal(result.weights, expected.weights)


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_a_stored_result_equals_one_in_memory_and_opens_with_plain_pandas(tmp_path):
    held = tj.sweep(BAIRD, **GRID)
    tj.sweep(BAIRD, **GRID, out=tmp_path)
    loaded = tj.load(tmp_path)
    assert_same(loaded, held)
    for table in ("summary", "runs"):
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / table), getattr(held, table), check_exact=True)
    assert np.isinf(loaded.runs.final_rmsve).any()
    assert loaded.complete and loaded.info["provenance"]["numpy"] == np.__version__
    for problem in (loaded.problem, tj.read_problem(tmp_path / "provenance/problem.npz")):
        np.testing.assert_array_equal(problem.transitions, BAIRD.transitions)


@pytest.mark.parametrize("options", [{}, {"mean_curves": True}, {"curves": []}])
def test_chosen_rows_match_the_whole_tables(tmp_path, options):
    grid = GRID | {"seeds": 2} | options
    held, stored, chosen = tj.sweep(BAIRD, **grid), tj.sweep(BAIRD, **grid, out=tmp_path), [22, 5, 6]
    assert_same(stored, held)

    def only(table):
        return table[table.configuration.isin(chosen)].reset_index(drop=True)

    for result in (held, stored):
        pd.testing.assert_frame_equal(result.read("runs", configurations=chosen), only(held.runs))
        pd.testing.assert_frame_equal(result.curves_of(chosen), only(held.curves))
        np.testing.assert_array_equal(result.weights_of(chosen), held.weights[held.runs.configuration.isin(chosen)])
        large = result.read(columns=["alpha", "gamma"], where=lambda rows: rows.alpha > 0.2)
        assert large.gamma.tolist() == GRID["gamma"]
        assert (
            result.counts("gamma", "observed").to_dict() == held.summary.groupby(["gamma", "observed"]).size().to_dict()
        )
        assert list(result.curves_of([])) == list(held.curves)


def test_bad_selections_are_named():
    result = tj.sweep(BAIRD, **GRID)
    for call, message in [
        (lambda: result.read("curves"), "unknown table 'curves'"),
        (lambda: result.counts("gama"), "did you mean 'gamma'"),
        (lambda: result.curves_of([24]), "from 0 to 23"),
        (lambda: result.curves_of(result.summary.alpha > 0.1), "not a mask"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_algorithms_with_different_numbers_of_weights(tmp_path):
    grid = {"steps": 4, "curves": "weights", "predict": False}
    result = tj.sweep(BAIRD, ["td", "q_learning"], **grid, out=tmp_path)
    assert np.isnan(result.weights).sum(1).tolist() == [8, 0]
    np.testing.assert_array_equal(result.curves.query("step == 4").filter(regex=r"^w\d"), result.weights)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "runs"), result.runs)


def test_shards_make_a_partial_result_and_then_the_whole(tmp_path, computed):
    tj.sweep(BAIRD, **GRID, out=tmp_path, shard="1/3")
    with pytest.warns(UserWarning, match="partial: 8 of 24"):
        partial = tj.load(tmp_path)
    assert "PARTIAL" in repr(partial) and not partial.complete
    assert partial.summary.configuration.tolist() == [4, 5, 6, 7, 16, 17, 18, 19]
    tj.sweep(BAIRD, **GRID, out=tmp_path, shard=(0, 2))
    whole = tj.sweep(BAIRD, **GRID, out=tmp_path)
    assert sorted(computed) == [0, 4, 8, 12, 16, 20]
    assert_same(whole, tj.sweep(BAIRD, **GRID))


def test_a_folder_with_no_chunk_yet_opens(tmp_path):
    result = tj.sweep(BAIRD, **GRID, out=tmp_path, shard="7/8")
    assert "0 of 24" in repr(result)
    assert len(result.summary) == len(result.curves) == len(result.weights) == len(result.counts()) == 0


def test_overlapping_shards_may_run_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda shard: tj.sweep(BAIRD, **GRID, out=tmp_path, shard=shard), ["0/1", "0/2", "1/2", "0/1"]))
    assert_same(tj.load(tmp_path), tj.sweep(BAIRD, **GRID))
    assert not list((tmp_path / ".drafts").iterdir())


@pytest.mark.parametrize("shard", ["3/3", "1", "a/b", "-1/2", "0/0", (0.5, 2), 3])
def test_a_bad_shard_touches_nothing(tmp_path, shard):
    with pytest.raises(ValueError, match="shard"):
        tj.sweep(BAIRD, **GRID, out=tmp_path / "out", shard=shard)
    assert not (tmp_path / "out").exists()


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("folder", ["summary", "runs", "weights", "curves", "receipts"])
@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink, lambda path: os.truncate(path, 100)])
def test_damage_is_never_believed_and_only_that_chunk_is_recomputed(tmp_path, computed, folder, damage):
    expected = tj.sweep(BAIRD, **GRID)
    tj.sweep(BAIRD, **GRID, out=tmp_path)
    damage(next((tmp_path / folder).glob("*08.*")))
    if damage is flip_a_bit and folder != "receipts":
        with pytest.raises(ValueError, match="is damaged"):
            assert_same(tj.load(tmp_path), expected)
    else:
        with pytest.warns(UserWarning, match="partial: 20 of 24"):
            tj.load(tmp_path)
    computed.clear()
    assert_same(tj.sweep(BAIRD, **GRID, out=tmp_path), expected)
    assert computed == [8]


def test_an_open_result_does_not_read_the_sweep_that_replaced_it(tmp_path):
    old = tj.sweep(BAIRD, **GRID, out=tmp_path / "out")
    assert old.counts().sum() == 24
    shutil.rmtree(tmp_path / "out")
    tj.sweep(BAIRD, **GRID, init=np.ones(8), out=tmp_path / "out")
    with pytest.raises(ValueError, match="replaced"):
        old.read()


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path, monkeypatch, computed):
    tj.sweep(BAIRD, **GRID, out=tmp_path, shard="0/2")
    before = {path: state for path, state in snapshot(tmp_path).items() if path.is_file()}

    def fail(file):
        raise OSError(errno.ENOSPC, "")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left on device.*resume"):
        patch.setattr(os, "fsync", fail)
        tj.sweep(BAIRD, **GRID, out=tmp_path)
    assert {path: state for path, state in snapshot(tmp_path).items() if path.is_file()} == before
    assert_same(tj.sweep(BAIRD, **GRID, out=tmp_path), tj.sweep(BAIRD, **GRID))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"problem": BAIRD.replace(rewards=np.ones(7))}, "problem"),
        ({"algorithm": "tdc"}, "algorithm"),
        ({"alpha": np.nextafter(GRID["alpha"], 1)}, "grid"),
        ({"init": np.ones(8)}, "grid"),
        ({"steps": 4001}, "steps"),
        ({"seeds": [1]}, "seeds"),
        ({"dtype": "float32"}, "dtype"),
    ],
)
def test_another_sweep_is_refused_and_nothing_is_touched(tmp_path, change, named):
    tj.sweep(BAIRD, **GRID, out=tmp_path, shard="0/6")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=f"different sweep .*{named}"):
        tj.sweep(**{"problem": BAIRD} | GRID | change, out=tmp_path)
    assert snapshot(tmp_path) == before


def test_only_folders_of_sweeps_are_written_over_or_opened(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(ValueError, match=r"already has report\.html"):
        tj.sweep(BAIRD, **GRID, out=tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        tj.sweep(BAIRD, **GRID, out=tmp_path / "report.html")
    with pytest.raises(ValueError, match="holds no sweep"):
        tj.load(tmp_path)
    assert os.listdir(tmp_path) == ["report.html"]


OWN_ALGORITHM = """
import numpy as np
import triadjax as tj

SCALES = np.linspace(1, {top}, 8)

def direction(t):
    return SCALES * t.{field}  # {comment}

class Own(tj.Algorithm):
    alpha: float = 0.1

    def update(self, weights, traces, t):
        return {{"w": self.alpha * t.td_error(weights["w"]) * direction(t)}}, traces
"""


def test_the_fingerprint_follows_what_a_users_code_does():
    def digest(top=2, field="features", comment=""):
        names = {"__name__": __name__}
        exec(OWN_ALGORITHM.format(top=top, field=field, comment=comment), names)
        return fingerprint(plans.make_plan(BAIRD, names["Own"]))["algorithm"]

    assert digest() == digest(comment="reworded")
    assert len({digest(), digest(top=2 + 1e-12), digest(field="next_features")}) == 3


def test_the_fingerprint_follows_a_schedule_and_a_log():
    import optax

    def scheduled(decay):
        algorithm = with_optimizer(TD(), lambda alpha: optax.sgd(optax.exponential_decay(alpha, 1000, decay)))
        return fingerprint(plans.make_plan(BAIRD, algorithm))

    def logged(reward):
        log = pd.DataFrame({"state": [0], "action": 1, "reward": reward, "next_state": 6, "terminated": False})
        return fingerprint(plans.make_plan(BAIRD, mode="logged", log=log))

    assert scheduled(0.5) == scheduled(0.5) != scheduled(0.6)
    assert logged(0.0) == logged(0.0) != logged(1.0)


@pytest.mark.parametrize(("rule", "mode"), [(NeuralTD, "expected"), (DQN, "markov")])
def test_the_fingerprint_follows_a_users_network(rule, mode):
    def digest(slope):
        shape = (8, 2) if rule.controls else (8,)
        network = Network(lambda params, x: slope * x @ params, np.ones(shape))
        return fingerprint(plans.make_plan(BAIRD, rule(network=network), mode=mode))["algorithm"]

    assert digest(2) == digest(2) != digest(3)


def test_the_first_format_still_opens():
    """Never regenerate this folder: it stands for the results that users have kept."""
    result = tj.load(FIXTURE)
    assert result.complete and result.info["mode"] == "expected"
    assert result.summary.algorithm.tolist() == ["td", "td", "tdc", "tdc"]
    assert result.summary.predicted.tolist() == ["converges", "diverges", "converges", "converges"]
    np.testing.assert_allclose(result.weights[1], [114.433716] * 6 + [6.850030, 335.001209], atol=1e-6)
    last = result.curves[result.curves.step == 1000]
    np.testing.assert_array_equal(last[[f"w{i}" for i in range(8)]], result.weights)
    np.testing.assert_array_equal(last.rmsve, result.runs.final_rmsve)
    assert result.problem.name == "baird"


def test_opening_a_result_does_not_import_jax():
    code = f"import sys, triadjax as tj; repr(tj.load({str(FIXTURE)!r})); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("manifest", "message"), [(json.dumps({"format": 2}), "upgrade"), ('{"form', "damaged")])
def test_a_later_format_or_a_broken_manifest_is_refused(tmp_path, manifest, message):
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "provenance/manifest.json").write_text(manifest)
    with pytest.raises(ValueError, match=message):
        tj.load(tmp_path)


def test_names_stay_text():
    result = tj.sweep(BAIRD.replace(name="<script>[red]\x1b[2J"), **GRID)
    assert r"<script>[red]\x1b[2J" in repr(result)
    assert "<script>" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()


def test_a_huge_sweep_is_refused_without_a_folder(monkeypatch):
    monkeypatch.undo()
    grid = {"alpha": np.linspace(0.1, 1, 30_000), "gamma": np.linspace(0, 0.9, 30_000), "records": 1000}
    with pytest.raises(ValueError, match="give out="):
        tj.sweep(BAIRD, **grid)


def test_the_estimate_of_disk_is_close(tmp_path, monkeypatch):
    monkeypatch.undo()
    result = tj.sweep(BAIRD, **GRID | {"init": np.ones((100, 8))}, out=tmp_path)
    used = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
    assert used == pytest.approx(needs(result.plan).disk, rel=0.1)


def test_progress_shows_only_in_a_terminal(capsys, monkeypatch):
    tj.sweep(BAIRD, **GRID)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    tj.sweep(BAIRD, **GRID, progress=False)
    assert capsys.readouterr().err == ""
    tj.sweep(BAIRD, **GRID)
    assert "24 of 24 runs" in capsys.readouterr().err


def test_float32_changes_the_runs_a_little_and_the_prediction_not_at_all(tmp_path):
    double, single = tj.sweep(BAIRD, **GRID), tj.sweep(BAIRD, **GRID, dtype="float32", out=tmp_path)
    predicted = ["predicted", "predicted_rate", "alpha_max"]
    pd.testing.assert_frame_equal(single.summary[predicted], double.summary[predicted], check_exact=True)
    assert single.curves.rmsve.dtype == np.float32 and not single.curves.rmsve.isna().any()
    moderate = double.runs.final_rmsve.between(0.1, 1e10)
    assert moderate.sum() > 4
    np.testing.assert_allclose(single.runs.final_rmsve[moderate], double.runs.final_rmsve[moderate], rtol=1e-3)
    assert "contradiction" not in single.summary.agreement.tolist()


def test_an_interrupt_stops_the_chunk_in_hand(tmp_path, monkeypatch):
    begun, interrupted, ended, pieces = (*(threading.Event() for _ in range(3)), [])

    def compute(plan, chunk):
        if chunk.first == 0:
            begun.wait()
            raise KeyboardInterrupt
        begun.set()
        interrupted.wait()
        try:
            cores.in_parallel(pieces.append, range(8))
        finally:
            ended.set()

    monkeypatch.setattr(sweeps, "compute", compute)
    with pytest.raises(KeyboardInterrupt, match="again to resume"):
        tj.sweep(BAIRD, out=tmp_path, **GRID)
    interrupted.set()
    assert ended.wait(60)
    assert not pieces
