import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

import triadjax as tj
from triadjax.report import rows
from triadjax.report.plots import style

PROBLEM = tj.problems.theta_two_theta()  # A = 2.5 − 3γ
ALPHAS, GAMMAS = np.geomspace(0.05, 40, 14), np.linspace(0.1, 0.98, 9)
SAMPLED = {"mode": "iid", "steps": 320, "records": 32, "seeds": 8}


def draw(plot, *data, **options):
    ax = Figure(layout="constrained").add_subplot()
    assert plot(*data, ax, **options) is ax
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return ax


def title(ax):
    return ax.get_title("left").replace("\n", " ")


def cells(ax):
    """The colours of the cells, and their centres."""
    (mesh,) = (item for item in ax.collections if isinstance(item, QuadMesh))
    corners = mesh.get_coordinates()
    return np.asarray(mesh.get_array()), (corners[1:, 1:] + corners[:-1, :-1]) / 2


def covered(ax, label, points):
    (region,) = (item for item in ax.collections if item.get_gid() == label)
    inside = [path.contains_points(points.reshape(-1, 2)) for path in region.get_paths()]
    return np.any(inside, 0).reshape(points.shape[:-1])


def triangles(ax, filled=True):
    lines = [line for line in ax.lines if line.get_marker() == "^"]
    return sorted(x for line in lines if (line.get_markerfacecolor() != "white") == filled for x in line.get_xdata())


@pytest.fixture(scope="module")
def grid():
    features = [PROBLEM.features, 2 * PROBLEM.features]
    return tj.sweep(PROBLEM, alpha=ALPHAS, gamma=GAMMAS, features=features, init=[[1.0], [-3.0]], steps=2000)


@pytest.fixture(scope="module")
def study():
    alphas = [0.001, 0.03, 0.3, 2.0, 30.0]
    return tj.sweep(PROBLEM, ["td", "tdc"], alpha=alphas, gamma=0.5, eta=[1, 2], predict=False, **SAMPLED)


@pytest.mark.parametrize(("where", "features"), [(None, 0), ({"features": 1}, 1)])
def test_phase_diagram_outlines_the_closed_form_over_the_observed_cells(grid, where, features):
    ax = draw(tj.plots.phase_diagram, grid, where=where)
    colors, centres = cells(ax)
    multiplier = 1 - ALPHAS * (1 + features) ** 2 * (2.5 - 3 * GAMMAS[:, None])
    np.testing.assert_array_equal(covered(ax, "predicted to diverge", centres), abs(multiplier) > 1)
    observed = grid.summary.query("features == @features and init == 0")["observed"]
    np.testing.assert_allclose(colors.reshape(-1, 4), [to_rgba(style.VERDICT_COLORS[word]) for word in observed])
    assert f"features={features}" in title(ax) and "pooled over init" in title(ax)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear")


def test_pooled_cells_blend_their_verdicts(grid):
    apart = [cells(draw(tj.plots.phase_diagram, grid, where={"features": number}))[0] for number in (0, 1)]
    ax = draw(tj.plots.phase_diagram, grid.summary, pool=["init", "features"])
    np.testing.assert_allclose(cells(ax)[0], np.mean(apart, 0))
    assert "pooled over features, init" in title(ax)


def test_phase_diagram_takes_any_shape(grid, study):
    assert cells(draw(tj.plots.phase_diagram, grid.summary[:1]))[0].shape == (1, 1, 4)
    assert cells(draw(tj.plots.phase_diagram, grid.summary[:28].query("init == 0")))[0].shape == (1, 14, 4)
    assert cells(draw(tj.plots.phase_diagram, grid, x="features", y="init"))[0].shape == (2, 2, 4)
    ax = draw(tj.plots.phase_diagram, study)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["td", "tdc"] and "η=1" in title(ax)
    ax = draw(tj.plots.phase_diagram, tj.predict(PROBLEM, alpha=ALPHAS, gamma=GAMMAS))
    assert ax.get_legend().get_title().get_text() == "predicted"


def test_a_random_search_is_drawn_whole_as_points():
    random = np.random.default_rng(0)
    listed = pd.DataFrame({name: random.uniform(0.1, 1, 50) for name in ("alpha", "gamma", "eta")})
    listed["observed"] = listed["predicted"] = np.where(listed["gamma"] > 0.8, "diverges", "converges")
    table = listed.assign(algorithm="tdc", init=0)[["algorithm", "alpha", "gamma", "eta", "init", *listed.columns[3:]]]
    ax = draw(tj.plots.phase_diagram, table)
    (points,) = (item for item in ax.collections if isinstance(item, PathCollection))
    assert sorted(points.get_offsets()[:, 0]) == sorted(listed["alpha"])
    assert sorted(ax.lines[0].get_ydata()) == sorted(listed.query("gamma > 0.8")["gamma"])
    assert "pooled over eta" in title(ax)


def test_a_long_axis_is_merged_and_says_so():
    alpha = np.linspace(1, 2, 1000)
    observed = np.where(alpha > 1.5, "diverges", "converges")
    ax = draw(
        tj.plots.phase_diagram, pd.DataFrame({"algorithm": "td", "alpha": alpha, "init": 0, "observed": observed})
    )
    colors, centres = cells(ax)
    assert colors.shape == (1, 200, 4) and "pooled over neighbouring values" in title(ax)
    np.testing.assert_array_equal(colors[0, :, 0] > 0.5, centres[0, :, 0] > 1.5)


def test_stability_regions_are_the_three_closed_forms():
    result = tj.sweep(PROBLEM, alpha=ALPHAS, gamma=GAMMAS, full=True, **SAMPLED)
    ax = draw(tj.plots.stability_regions, result)
    gamma, centres = GAMMAS[:, None], cells(ax)[1]
    first, second = 1 - 2 * ALPHAS * (1 - 2 * gamma), 1 - 8 * ALPHAS * (1 - gamma)  # each with probability ¼
    np.testing.assert_array_equal(covered(ax, "stable: mean", centres), abs(2 + first + second) < 4)
    np.testing.assert_array_equal(covered(ax, "stable: mean square", centres), first**2 + second**2 < 2)
    np.testing.assert_array_equal(covered(ax, "stable: paths", centres), abs(first * second) < 1)
    bars = draw(tj.plots.stability_regions, result, where={"gamma": GAMMAS[5]}).collections[1:]
    assert len(bars[0].get_paths()) == (abs(first * second) < 1)[5].sum()


@pytest.mark.parametrize("alpha", [1e-9, 0.8])
def test_eigenvalues_lie_in_the_disc_exactly_when_they_shrink(alpha):
    values = np.array([1 + 1j, 1 - 1j, 3, -0.01, 0.05 + 1j, 0, 0])
    ax = draw(tj.plots.eigenvalues, values, alpha=alpha)
    groups = {line.get_label(): line.get_xdata() + 1j * line.get_ydata() for line in ax.lines[2:]}
    np.testing.assert_array_equal(groups["shrinks"], values[abs(1 - alpha * values) < 1])
    np.testing.assert_array_equal(groups["grows"], values[abs(1 - alpha * values) > 1])
    (disc,) = ax.findobj(Polygon)
    inside = disc.get_path().contains_points(np.stack([values.real, values.imag], 1)[:5])
    np.testing.assert_array_equal(inside, abs(1 - alpha * values[:5]) < 1)
    assert ax.get_xlim()[1] < 10 and [text.get_text() for text in ax.texts] == ["×2"]


def test_eigenvalues_of_a_diagnosis():
    ax = draw(tj.plots.eigenvalues, tj.diagnose(PROBLEM, "td", alpha=0.1))
    assert ax.lines[-1].get_label() == "grows" and ax.lines[-1].get_xdata() == pytest.approx([-0.2])


def test_the_predicted_slope_lies_on_the_trajectory(grid):
    ax = draw(tj.plots.trajectories, grid, configurations=grid.summary.query("gamma == 0.98")[:2])
    slopes = [line for line in ax.lines if line.get_gid() == "slope"]
    for line, error in zip(slopes, np.sqrt(2.5) * np.array([1, 3]), strict=True):
        np.testing.assert_allclose(line.get_ydata(), error * (1 + 0.44 * ALPHAS[0]) ** line.get_xdata(), rtol=1e-9)
    rates = [np.diff(np.log(line.get_ydata()[:2]))[0] for line in draw(tj.plots.trajectories, grid).lines[:6]]
    assert min(rates) < 0 < max(rates)


def test_rates_counts_what_it_cannot_draw(grid):
    ax = draw(tj.plots.rates, grid)
    drawn = np.concatenate([line.get_xydata() for line in ax.lines[1:]])
    np.testing.assert_allclose(*drawn.T, rtol=1e-3)
    assert f"{len(grid.summary) - len(drawn)} of {len(grid.summary)} lack a finite rate" in title(ax)


def test_sensitivity_accounts_for_every_step_size(study):
    ax = draw(tj.plots.sensitivity, study, where={"algorithm": "tdc"}, ceiling=1)
    runs = study.runs.query("algorithm == 'tdc'")
    least = runs.groupby(["alpha", "eta"])["mean_rmsve"].mean().groupby("alpha").min()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), least.where(least <= 1))
    assert triangles(ax) == least.index[np.isinf(least)].tolist() != []
    assert triangles(ax, filled=False) == least.index[np.isfinite(least) & (least > 1)].tolist() != []
    assert ax.get_xlim()[1] > 30 and "best over eta" in title(ax)
    assert len(draw(tj.plots.sensitivity, study, where={"eta": 1}).get_legend().get_texts()) == 4  # td is kept


def test_waterfall_shows_every_setting(study):
    ax = draw(tj.plots.waterfall, study)
    assert sum(len(line.get_xdata()) for line in ax.lines) == len(study.summary)
    assert len(triangles(ax)) == np.isinf(study.summary["mean_rmsve"]).sum() > 0
    above = (study.summary["mean_rmsve"] > ax.get_ylim()[1]).groupby(study.summary["algorithm"]).mean()
    assert [text.get_text() for text in ax.texts] == [f"{share:.0%}" for share in above] and ax.get_ylim()[1] < 10


def test_learning_curves_are_the_same_if_the_sweep_averaged_them(study):
    averaged = tj.sweep(**study.call | {"mean_curves": True})
    one, other = (draw(tj.plots.learning_curves, result, configurations=[1, 4]) for result in (study, averaged))
    curves = study.curves_of([1]).groupby("step")["rmsve"]
    for ax in (one, other):
        np.testing.assert_allclose(ax.lines[0].get_ydata(), curves.mean())
        assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(max(curves.mean() + curves.sem()))
        assert triangles(ax) == [study.runs.query("configuration == 4")["diverged_at"].min()]
    chosen = draw(tj.plots.learning_curves, study).lines
    np.testing.assert_allclose([line.get_ydata().mean() for line in chosen], study.best()["area"])


def test_learning_curves_of_a_log_without_true_values_choose_by_the_projected_error():
    log = pd.DataFrame({"state": 1, "reward": np.ones(32), "next_state": 1, "terminated": False})
    result = tj.sweep(tj.read_log(log, rho=1), alpha=np.linspace(0.1, 0.8, 8), gamma=0.5, mode="logged")
    (line,) = draw(tj.plots.learning_curves, result).lines
    assert line.get_ydata()[-1] == pytest.approx(result.summary["final_rmspbe"].min())


@pytest.mark.parametrize("name", ["phase_diagram", "trajectories", "sensitivity", "waterfall", "learning_curves"])
def test_names_stay_text_and_total_divergence_is_drawn(name):
    class Odd(tj.algorithms.TD):
        name = r"_$\frac{$"

    result = tj.sweep(PROBLEM, [Odd(), "td"], alpha=[1e30, 1e40], steps=2000)
    before = dict(dict.items(matplotlib.rcParams))  # reading "backend" in the usual way would choose one
    ax = draw(getattr(tj.plots, name), result)
    assert any(r"_\$\frac{\$" in text.get_text() for text in ax.findobj(matplotlib.text.Text))
    assert name == "phase_diagram" or len(triangles(ax)) == 4
    assert dict(dict.items(matplotlib.rcParams)) == before


def test_given_axes_need_neither_pyplot_nor_jax():
    script = (
        "import sys, triadjax as tj; from matplotlib.figure import Figure;"
        "tj.plots.eigenvalues([1], Figure().add_subplot(), alpha=1);"
        "assert not {'matplotlib.pyplot', 'jax'} & set(sys.modules);"
        "assert tj.plots.eigenvalues([1], alpha=1).get_xlabel() == 'real part'"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_sampling_is_uniform_and_keeps_the_order():
    table = pd.DataFrame({"number": np.arange(100_000), "odd": np.arange(100_000) % 2})
    chosen, total = rows.sample(table, ["number"], {"odd": 1}, 2000)
    assert (len(chosen), total) == (2000, 50_000) and chosen["number"].is_monotonic_increasing
    assert chosen["odd"].all() and abs(np.bincount(chosen["number"] // 25_000) - 500).max() < 80


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        ("phase_diagram", {"x": "alhpa"}, "did you mean 'alpha'"),
        ("phase_diagram", {"where": {"alpha": 0.7}}, "no configuration has α=0.7"),
        ("phase_diagram", {"x": "alpha", "y": "alpha"}, "two different axes"),
        ("stability_regions", {}, "full=True"),
        ("rates", {}, "predict=True"),
        ("trajectories", {"curve": "rmspbe"}, "kept no rmspbe curve"),
        ("trajectories", {"curve": "weights"}, "plot result.curves"),
        ("learning_curves", {"configurations": []}, "choose from 1 to"),
        ("sensitivity", {"score": "auc"}, "unknown score"),
        ("waterfall", {"ceiling": -1}, "ceiling is -1"),
        ("eigenvalues", {}, "needs a step size"),
    ],
)
def test_bad_arguments_name_the_cause(study, plot, options, message):
    with pytest.raises(ValueError, match=message):
        draw(getattr(tj.plots, plot), study, **options)
