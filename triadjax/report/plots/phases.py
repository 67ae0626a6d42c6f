"""Where runs diverge, with the predicted regions drawn over what they did."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from triadjax.report import rows
from triadjax.report.plots import style
from triadjax.report.plots.plane import Plane
from triadjax.stability.verdicts import SURE

MOMENTS = ["mean_radius", "mean_square_radius", "lyapunov", "lyapunov_stderr"]
_MOST_POINTS = 2000
_LOOKS = {"paths": ("-", "/"), "mean square": ("--", "."), "mean": (":", "\\")}  # each region's dashes and hatching


def phase_diagram(
    result: rows.Source,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    where: rows.Where | None = None,
    pool: Sequence[str] | str = "init",
) -> Axes:
    """Cells coloured by what the runs did, under the outline of the region that is predicted to diverge.

    An axis that is not drawn, chosen or pooled is held at its least value. The title says what was done with each.

    Args:
        result: a result, its summary, or the table of `predict`, whose cells show the prediction.
        x, y: the axes to draw; by default the first two that vary.
        where: the value or values to keep of other axes, such as {"algorithm": "tdc", "lam": 0.5}.
        pool: axes whose values share a cell. Its colour blends their verdicts, and it is outlined if most diverge.
    """
    verdicts = [name for name in ("observed", "predicted") if name in rows.columns_of(result)] or ["observed"]
    plane = Plane.of(result, verdicts, x, y, where, pool)
    ax = plane.axes(ax)
    handles = _paint(ax, plane, verdicts[0])
    notes = plane.notes
    if len(verdicts) == 2:
        diverges = (plane.table["predicted"] == "diverges").to_numpy()
        if (plane.table["predicted"] == "undecided").all():
            notes.append("no prediction is possible")
        elif not diverges.any():
            notes.append("none is predicted to diverge")
        elif plane.is_grid:
            handles.append(_outline(ax, plane, plane.share(diverges), "predicted to diverge", "-", "/"))
        else:
            ring: dict[str, Any] = {"marker": "o", "linestyle": "", "markerfacecolor": "none", "markersize": 6}
            chosen = _points(plane)[diverges[_points(plane)]]
            handles += ax.plot(*(side.position[chosen] for side in plane.sides), color=style.INK, clip_on=False, **ring)
            handles[-1].set_label("predicted to diverge")
    style.legend(ax, handles, verdicts[0])
    style.caption(ax, *notes, "" if plane.is_grid else rows.sample_note(len(_points(plane)), len(plane.table)))
    return ax


def stability_regions(
    result: rows.Source,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    where: rows.Where | None = None,
    pool: Sequence[str] | str = "init",
) -> Axes:
    """Where sampled runs are stable in the mean, in mean square and along their paths, over what they did.

    It needs an "iid" or "markov" sweep of a grid, with `full=True`. The arguments are those of `phase_diagram`.
    Only what is known to be stable is marked, and the title counts what is unknown.
    """
    available = rows.require(result)
    verdict = "observed" if "observed" in available else "predicted"
    plane = Plane.of(result, [verdict, *MOMENTS], x, y, where, pool) if set(MOMENTS) <= set(available) else None
    if plane is None or plane.table[MOMENTS].isna().all(axis=None):
        raise ValueError("this result has no moments or Lyapunov exponents; sweep with mode='markov' and full=True")
    if not plane.is_grid:
        raise ValueError(f"{plane.x} and {plane.y} do not form a grid, so they have no regions; use phase_diagram")
    ax, notes = plane.axes(ax), plane.notes
    handles = _paint(ax, plane, verdict, strength=0.55 if plane.y else 1)
    mean, square, exponent, stderr = plane.table[MOMENTS].to_numpy().T
    # A stable mean square proves that the paths are stable, whatever the noise in their estimate.
    paths = np.where(square < 1, -1, np.where(np.abs(exponent) < SURE * stderr, np.nan, exponent))
    for number, (sense, growth) in enumerate(zip(_LOOKS, (paths, square - 1, mean - 1), strict=True)):
        stable = plane.share(growth < 0)
        if unknown := np.isnan(growth).sum():
            notes.append(f"{sense} unknown for {unknown:,} of {len(growth):,}")
        if plane.y:
            handles.append(_outline(ax, plane, stable, f"stable: {sense}", *_LOOKS[sense]))
        else:  # a bar for each, above the one row of cells
            edges, bars = plane.sides[0].edges, stable[0] > 0.5
            spans = list(zip(edges[:-1][bars], np.diff(edges)[bars], strict=True))
            ax.broken_barh(spans, (number + 0.8, 0.4), color=style.GREY, gid=f"stable: {sense}")
    if not plane.y:
        ax.set_yticks(range(4), [verdict, *(f"stable: {sense}" for sense in _LOOKS)])
        ax.set_ylim(-0.5, 3.5)
    style.legend(ax, handles, verdict)
    style.caption(ax, *notes)
    return ax


def _paint(ax: Axes, plane: Plane, column: str, strength: float = 1) -> list[Artist]:
    codes = pd.Categorical(plane.table[column], list(style.VERDICT_COLORS)).codes
    colors = 1 - strength * (1 - to_rgba_array(list(style.VERDICT_COLORS.values())))
    if plane.is_grid:
        shares = np.stack([plane.share(codes == code) for code in range(len(colors))], -1)
        cells = np.nan_to_num(shares @ colors).clip(0, 1)
        ax.pcolormesh(*(side.edges for side in plane.sides), cells, rasterized=True)
    else:
        chosen = _points(plane)
        dots: dict[str, Any] = {"edgecolors": style.GREY, "linewidths": 0.3, "clip_on": False}
        across, up = (side.position[chosen] for side in plane.sides)
        ax.scatter(across, up, s=30, c=colors[codes[chosen]], **dots)
    present = np.unique(codes)
    return [Patch(color=colors[code], label=word) for code, word in enumerate(style.VERDICT_COLORS) if code in present]


def _points(plane: Plane) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(plane.table))[:_MOST_POINTS]


def _outline(ax: Axes, plane: Plane, share: np.ndarray, label: str, dashes: Any, hatch: str) -> Patch:
    """Hatch and outline the cells whose share is over a half. The outline follows their edges: nothing is guessed."""
    corners = [side.edges.repeat(2)[1:-1] for side in plane.sides]
    inside = np.ma.masked_array(share > 0.5, np.isnan(share), float).repeat(2, 0).repeat(2, 1)
    if inside.filled(0).any():
        ax.contourf(*corners, inside, [0.5, 1.5], colors="none", hatches=[hatch]).set_gid(label)
        if not inside.all():
            ax.contour(*corners, inside, [0.5], colors=style.INK, linestyles=[dashes], linewidths=1.6)
    return Patch(facecolor="none", edgecolor=style.INK, linestyle=dashes, hatch=hatch * 2, label=label)
