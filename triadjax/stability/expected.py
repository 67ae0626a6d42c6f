"""Verdicts for the expected update."""

import numpy as np

from triadjax.dynamics import cores
from triadjax.dynamics.axes import combinations, groups
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.systems import Systems, systems_of
from triadjax.stability import defective
from triadjax.stability.limits import first_failure
from triadjax.stability.spectrum import Spectrum, spectrum_of
from triadjax.stability.verdicts import CAUSE, CONVERGES, DECISIVE_GROWTH, DIVERGES, UNDECIDED, Columns

_EXCITED = 1e-11  # of the terms that make up the first change
_LARGE_TRANSIENT = 1e3
_FRAGILE = 1e8


class Starts:
    """The distinct pairs of a system and an init in a batch."""

    def __init__(self, systems: Systems) -> None:
        self.rows, self.index = combinations([systems.index, systems.start.index], len(systems.index))
        self.system, self._init = systems.index[self.rows], systems.start.index[self.rows]
        self._starts = systems.start.values
        self.start = self._starts[self._init]

    def times(self, matrices: np.ndarray, absolute: bool = False) -> np.ndarray:
        """Each pair's matrix times its (y, 1)."""
        starts = np.abs(self._starts) if absolute else self._starts
        if len(matrices) * len(starts) <= 4 * len(self.rows):
            return (matrices @ starts.T)[self.system, :, self._init]
        return (matrices[self.system] @ starts[self._init, :, None])[..., 0]

    def motionless(self, spectrum: Spectrum) -> np.ndarray:
        """Which configurations have nothing but zeros in their first update, and so in every one."""
        return (self.times(spectrum.magnitude.sum(1, keepdims=True), absolute=True)[:, 0] == 0)[self.index]

    def fixed_points(self, spectrum: Spectrum) -> np.ndarray:
        return self.start[:, :-1] + self.times(spectrum.settle)


def growth_rates(systems: Systems, spectrum: Spectrum) -> np.ndarray:
    """Log growth per step of the fastest mode: ½ log |1 − αλ|², without ever forming 1 − αλ."""
    scales, index = systems.scale.values, systems.index
    crossed = len(spectrum.values) * len(scales) <= 2 * len(index)  # then a table of all pairs is quicker to fill
    scale, rows = (scales, np.s_[:, None]) if crossed else (systems.scale.expand(), index)
    worst = np.full((len(spectrum.values), len(scales)) if crossed else len(index), -np.inf)
    for square, real in zip(np.abs(spectrum.values.T) ** 2, 2 * spectrum.values.real.T, strict=True):
        np.fmax(worst, scale * square[rows] - real[rows], out=worst)
    rates = 0.5 * np.log1p(np.maximum(scale * worst, -1)) / systems.period[rows]
    return rates[index, systems.scale.index] if crossed else rates


def stability(batch: Batch, systems: Systems, spectrum: Spectrum, starts: Starts) -> tuple[np.ndarray, np.ndarray]:
    """Whether each system is stable (1, 0, or NaN if rounding could decide), and whether its init surely diverges."""
    index, scale = systems.index, systems.scale.expand()
    real, modulus, error = spectrum.values.real, np.abs(spectrum.values), spectrum.errors
    absent, null = np.isnan(real), ~(modulus > error) & ~np.isnan(real)

    # Each mode is surely stable below one step size and surely unstable above another.
    room = (modulus - error) * (modulus + error)
    safe_below = np.where(absent, np.inf, np.where(null, 0, 2 * (real - error) / room)).min(1)
    unsafe_above = np.where(absent | null, np.inf, 2 * (real + error) / room)
    noise = starts.times(np.abs(spectrum.left) @ spectrum.magnitude, absolute=True)
    # Two real products are quicker than one complex one.
    amount = np.hypot(*(starts.times(part @ spectrum.change) for part in (spectrum.left.real, spectrum.left.imag)))
    excited = amount > _excitation_floor(batch) * noise
    diverges_above = np.where(excited, unsafe_above[starts.system], np.inf).min(1)

    stable, unstable = scale < safe_below[index], scale > unsafe_above.min(1)[index]
    diverges = scale > diverges_above[starts.index]
    open_rows = np.flatnonzero(~stable & ~diverges & (spectrum.condition > _LARGE_TRANSIENT)[index])
    for system, part in groups(index[open_rows]):
        rows = open_rows[part]
        counts = defective.robust_count(spectrum, system, scale[rows])
        stable[rows], unstable[rows] = (counts == 0) & ~unstable[rows], (counts > 0) | unstable[rows]
        for row, pair in zip(rows[counts > 0], starts.index[rows[counts > 0]], strict=True):
            size = defective.unstable_part(spectrum, system, scale[row], spectrum.change[system] @ starts.start[pair])
            terms = spectrum.magnitude[system] @ np.abs(starts.start[pair])
            diverges[row] = size > _excitation_floor(batch) * np.linalg.norm(terms)
    return np.where(stable | unstable, stable, np.nan), diverges


def predict_expected(batch: Batch, systems: Systems, spectrum: Spectrum, starts: Starts) -> Columns:
    index, rate = systems.index, growth_rates(systems, spectrum)
    known, diverges = stability(batch, systems, spectrum, starts)
    stable, unstable = known == 1, known == 0
    converges = stable | starts.motionless(spectrum)
    alpha_max = _alpha_max(batch, systems, spectrum)
    near_zero = np.abs(spectrum.values) <= np.minimum(
        spectrum.errors, 1e-6 * spectrum.magnitude[..., :-1].max((1, 2))[:, None]
    )
    drifts = ~stable & ~unstable & near_zero.any(1)[index]
    cause = np.select(
        [converges & stable, diverges & (alpha_max > 0), diverges, unstable, drifts],
        [np.int8(CAUSE[name]) for name in ("none", "step_size", "structural", "unexcited", "drift")],
        np.int8(CAUSE["marginal"]),
    )
    condition = spectrum.condition[index]
    transient = np.log(np.minimum(spectrum.condition, 1e16))[index]
    monotone = (condition < _LARGE_TRANSIENT) & (batch.structure.size == batch.structure.dim) & stable
    return {
        "predicted": np.where(converges, np.int8(CONVERGES), np.where(diverges, np.int8(DIVERGES), np.int8(UNDECIDED))),
        "cause": cause,
        "stable": known,
        "predicted_rate": rate,
        "alpha_max": np.where(drifts, np.nan, alpha_max),
        "horizon": (DECISIVE_GROWTH + transient) / np.abs(rate) + 16 * systems.period[index] * batch.structure.cyclic,
        "fragile": (~stable & ~diverges) | (condition > _FRAGILE),
        "excited": diverges,
        "_monotone": monotone,
    }


def large_transients(systems: Systems, spectrum: Spectrum, prediction: Columns) -> np.ndarray:
    """`peaks`, for the stable configurations whose errors might grow a thousandfold on the way; NaN for the others."""
    peak, index = np.full(len(systems.index), np.nan), systems.index
    if len(rows := np.flatnonzero((prediction["stable"] == 1) & (spectrum.condition > _LARGE_TRANSIENT)[index])):
        # No entry can grow while each new one is an average of the old, as in a table.
        matrices = spectrum.change[..., :-1]
        own, total = -np.diagonal(matrices, axis1=1, axis2=2), np.abs(matrices).sum(2)
        averages_below = np.where((total <= 2 * own * (1 + 1e-12)).all(1), 1 / own.max(1), 0)
        rows = rows[systems.scale.take(rows).expand() > averages_below[index[rows]]]
    if len(rows):
        peak[rows] = peaks(systems, spectrum, prediction["predicted_rate"], rows)
    return peak


def peaks(systems: Systems, spectrum: Spectrum, rate: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The largest weight norm that these stable configurations reach."""

    def peak(rows: np.ndarray) -> np.ndarray:
        change = systems.scale.take(rows).expand()[:, None, None] * spectrum.change[systems.index[rows]]
        start = systems.start.take(rows).expand()
        return defective.transient_peak(change, start, rate[rows] * systems.period[systems.index[rows]])

    pieces = min(len(rows), 1 + len(rows) * spectrum.change[0].size // 2**18)
    return np.concatenate(cores.in_parallel(peak, np.array_split(rows, pieces)))


def fixed_point_errors(batch: Batch, spectrum: Spectrum, starts: Starts, cause: np.ndarray) -> Columns:
    """The value error at the fixed point, unless rounding decides where that is, and the least that features allow."""
    span, truth = batch.scoring["span"], batch.scoring["truth"].take(starts.rows).expand()
    w = starts.fixed_points(spectrum)[:, : batch.structure.dim, None]
    coordinates = span.values["coordinates"]
    coordinates = coordinates if len(coordinates) == 1 else coordinates[span.index[starts.rows]]
    errors = np.sqrt((((coordinates @ w)[..., 0] - truth["inside"]) ** 2).sum(1) + truth["outside"])[starts.index]
    return {
        "fixed_point_rmsve": np.where(cause == CAUSE["drift"], np.nan, errors),
        "best_rmsve": np.sqrt(truth["outside"])[starts.index],
    }


def _excitation_floor(batch: Batch) -> float:
    """The magnitudes of a traced or wrapped update already carry a factor of 1000."""
    return _EXCITED * (1e-3 if batch.structure.traced or not batch.structure.plain else 1)


def _alpha_max(batch: Batch, systems: Systems, spectrum: Spectrum) -> np.ndarray:
    """The step size below which every step size is stable."""
    if batch.structure.proportional:
        values = spectrum.values
        # An eigenvalue on the imaginary axis may round to either side of it.
        limits = np.where(
            values.real > np.minimum(spectrum.errors, 1e-9 * np.abs(values)), 2 * values.real / np.abs(values) ** 2, 0
        )
        return np.where(np.isnan(values), np.inf, limits).min(1)[systems.index]
    if "alpha" not in batch.axes:
        return np.full(len(batch), np.nan)
    kinds, kind = batch.distinct("alpha", "init")

    def stable(rows: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        trial = systems_of(kinds.take(rows).where(alpha=alpha))
        return growth_rates(trial, spectrum_of(trial)) < 0

    return first_failure(stable, small_step(kinds), 3)[kind]


def small_step(batch: Batch) -> np.ndarray:
    """A step size far too small to be the cause of any instability."""
    return 1e-6 / np.maximum((batch.column("features") ** 2).sum(-1).max(1), 1e-300)
