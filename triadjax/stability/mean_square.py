"""Exact moments of the configurations in a batch. What is too large, or has traces, is NaN."""

import numpy as np

from triadjax.dynamics.axes import groups
from triadjax.dynamics.batch import Batch
from triadjax.stability.analysis import LARGEST_MAPS, Analysis
from triadjax.stability.certificate import certified_scale
from triadjax.stability.expected import small_step
from triadjax.stability.jumps import Jumps
from triadjax.stability.limits import first_failure
from triadjax.stability.moments import Moments
from triadjax.stability.verdicts import Columns


def moment_columns(analysis: Analysis, rows: np.ndarray, full: bool) -> Columns:
    """The mean-square radius of `rows` and, if `full`, their mean radius and noise floor."""
    columns = {
        name: np.full(len(analysis.batch), np.nan) for name in ("mean_radius", "mean_square_radius", "noise_floor")
    }
    members, scale = dict(groups(analysis.systems.index[rows])), analysis.systems.scale.expand()
    for system, moments in analysis.moments(np.isin(np.arange(len(analysis.ranks)), list(members))):
        for row in rows[members[system]]:
            columns["mean_square_radius"][row] = radius = moments.mean_square_radius(scale[row])
            if full:
                columns["mean_radius"][row] = moments.mean_radius(scale[row])
            if full and radius < 1 and moments.dense:
                columns["noise_floor"][row] = _noise_floor(analysis, system, row, moments.stationary(scale[row]))
    return columns


def mean_square_stable(batch: Batch) -> np.ndarray:
    """Which configurations are stable in mean square: 1, 0, or NaN where that is not worked out."""
    analysis, stable = Analysis.of(batch), np.full(len(batch), np.nan)
    members, scale = dict(groups(analysis.systems.index)), analysis.systems.scale.expand()
    for system, moments in analysis.moments(np.ones(len(analysis.ranks), bool)):
        if moments.searchable:
            stable[members[system]] = [moments.mean_square_stable(alpha) for alpha in scale[members[system]]]
    return stable


def mean_square_limit(analysis: Analysis) -> np.ndarray:
    """The step size below which every step size is stable in mean square."""
    batch, limits = analysis.batch, np.full(len(analysis.ranks), np.nan)
    if "alpha" not in batch.axes or not analysis.has_maps(LARGEST_MAPS):
        return limits[analysis.systems.index]
    if not batch.structure.proportional:  # derived anew for each step size
        kinds, kind = batch.distinct("alpha", "init")

        def stable(rows: np.ndarray, alpha: np.ndarray) -> np.ndarray:
            return mean_square_stable(kinds.take(rows).where(alpha=alpha))

        return first_failure(stable, small_step(kinds), 2)[kind]
    limits[(analysis.spectrum.values.real < -analysis.spectrum.errors).any(1)] = 0
    for system, moments in analysis.moments(np.isnan(limits)):
        limits[system] = _limit(analysis.jumps, moments) if moments.searchable else np.nan
    return limits[analysis.systems.index]


def _limit(jumps: Jumps, moments: Moments) -> float:
    start = 0.9 * certified_scale(jumps, moments.maps["step"][None, ..., :-1])
    return first_failure(lambda _, alpha: np.array([moments.mean_square_stable(alpha[0])]), start, 1.5)[0] or np.nan


def _noise_floor(analysis: Analysis, system: int, row: int, moment: np.ndarray) -> float:
    """The root of the long-run mean squared value error."""
    span, truth = (analysis.batch.scoring[name].take(row).expand() for name in ("span", "truth"))
    frame = np.column_stack([analysis.spectrum.basis[system, :, : len(moment) - 1], analysis.origins[system]])
    gap = span["coordinates"] @ frame[: analysis.batch.structure.dim]
    gap[:, -1] -= truth["inside"]
    return np.sqrt(max(np.trace(gap @ moment @ gap.T), 0) + truth["outside"])
