"""Verdicts about sample paths, each from the cheapest test that decides it."""

import numpy as np

from triadjax.dynamics.axes import combinations, groups
from triadjax.dynamics.batch import Batch
from triadjax.stability.analysis import Analysis
from triadjax.stability.expected import Starts, fixed_point_errors, predict_expected
from triadjax.stability.jumps import expectation_of, step_sizes
from triadjax.stability.mean_square import mean_square_limit, moment_columns
from triadjax.stability.paths import simulate, without_simulation
from triadjax.stability.verdicts import BOUNDED, CAUSE, CONVERGES, DECISIVE_GROWTH, DIVERGES, SURE, UNDECIDED, Columns

_LARGEST_SEARCHED = 2**16  # entries of one system's per-step matrices


def predict_sampled(batch: Batch, full: bool, seeds: int, rounds: int = 3) -> Columns:
    whole = Analysis.of(batch)
    starts = Starts(whole.systems)
    expected = predict_expected(batch, whole.systems, whole.spectrum, starts)
    firsts, kind = combinations([whole.systems.index, whole.systems.scale.index], len(batch))
    analysis = Analysis(batch.take(firsts), whole.systems.take(firsts), whole.spectrum)
    stable, mean_rate, index = expected["stable"][firsts], expected["predicted_rate"][firsts], analysis.systems.index

    paths, certified = without_simulation(analysis, stable == 1)
    paths.sign[certified] = -1
    # The expected rate stands in for the exponent only where steps are both certified and small.
    wanted = np.isnan(paths.exponent) & (analysis.ranks[index] > 0) & (full | ~certified | (mean_rate < -0.01))
    simulate(analysis, paths, np.flatnonzero(wanted), stable, rounds)

    # Exact moments are dear. By default they settle what is left, and flag heavy tails only in the tiniest systems.
    size, wild = len(analysis.jumps.occupancy) * analysis.ranks[index] ** 2, analysis.wild[index]
    wanted = ((paths.sign == 0) & (stable != 0) & (size <= 256)) | ((paths.sign < 0) & ~certified & (size <= 4))
    moments = moment_columns(analysis, np.flatnonzero(full | wanted), full)
    if full:
        moments["alpha_max_mean_square"] = mean_square_limit(analysis)
    radius = moments["mean_square_radius"]
    paths.sign[radius < 1 - 1e-10] = -1

    rate = np.where(paths.stderr >= 0, paths.exponent, mean_rate)
    sign, rate = paths.sign[kind], np.fmin(rate, np.log(radius) / 2)[kind]  # paths never outgrow the mean square
    noise = _noise(whole, starts, analysis.sizes)
    still, dormant = _dormant(whole, starts, noise)
    dormant = (sign > 0) & (still | (dormant & ~expected["excited"]))
    noise = noise[starts.index]
    dormant |= _may_land(whole, (sign > 0) & (noise < 1e-10))
    verdict = np.select(
        [still, dormant, sign > 0, (sign < 0) & (noise < 1e-10), (sign < 0) & (noise > 0)],
        [CONVERGES, UNDECIDED, DIVERGES, CONVERGES, BOUNDED],
        UNDECIDED,
    )
    cause = np.select(
        [dormant, (sign > 0) & (expected["stable"] == 1), sign > 0, verdict != UNDECIDED, wild[kind]],
        [CAUSE["unexcited"], CAUSE["variance"], _mean_cause(expected), CAUSE["none"], CAUSE["infinite_variance"]],
        CAUSE["marginal"],
    )
    growth = 2 * DECISIVE_GROWTH + np.log(np.minimum(whole.spectrum.condition, 1e16))[whole.systems.index]
    luck = (2 * SURE * paths.volatility[kind] / rate) ** 2 / seeds
    heavy = np.where(certified, 0, np.where(np.isnan(radius), np.nan, radius >= 1))
    return {
        "predicted": verdict.astype(np.int8),
        "cause": cause.astype(np.int8),
        "stable": np.where(sign == 0, np.nan, sign < 0),
        "predicted_rate": rate,
        "alpha_max": expected["alpha_max"],
        "horizon": np.maximum(np.fmax(growth / np.abs(rate), luck), 16 * whole.systems.period[whole.systems.index]),
        "fragile": (sign < 0) & (noise > 1e-14) & (noise < 1e-7)
        | (whole.spectrum.condition > 1e8)[whole.systems.index],
        **{name: column[kind] for name, column in moments.items()},
        "lyapunov": paths.exponent[kind],
        "lyapunov_stderr": paths.stderr[kind],
        "heavy_tailed": np.where(sign < 0, heavy[kind], np.nan),
        "infinite_variance": wild[kind],
        **fixed_point_errors(batch, whole.spectrum, starts, expected["cause"]),
    }


def _mean_cause(expected: Columns) -> np.ndarray:
    """Why paths diverge when the expected update is not known to be stable."""
    by_step = np.where(expected["alpha_max"] > 0, CAUSE["step_size"], CAUSE["structural"])
    return np.where(expected["stable"] == 0, by_step, CAUSE["variance"])


def _noise(whole: Analysis, starts: Starts, sizes: dict[str, np.ndarray]) -> np.ndarray:
    """For each start, the size of single steps at its fixed point, relative to their terms. NaN if unknown."""
    batch, edges, points, system = whole.batch, expectation_of(whole.batch).edges, whole.origins, starts.system
    magnitude, solved = whole.spectrum.magnitude, np.isfinite(whole.spectrum.settle).all((1, 2))
    if ((batch.state_weights[edges.next_state] == 0) * edges.bootstrap)[whole.jumps.edges].any():
        # Steps bootstrap from a state that is never updated, so the init has a lasting say.
        points, magnitude, solved = starts.fixed_points(whole.spectrum), magnitude[system], solved[system]
        sizes, system = step_sizes(whole.systems.batch.take(system), np.nan_to_num(points)), np.arange(len(system))
    terms = np.linalg.norm(magnitude[..., :-1] @ np.abs(points[..., None]) + magnitude[..., -1:], axis=(1, 2))
    noise = np.where(terms == 0, 0, np.where(solved, sizes["noise"] / terms, np.nan))
    if batch.structure.traced:  # updates that vanish at the mean traces need not vanish at the actual ones
        noise = np.where((noise < 1e-10) & (sizes["td_error"] > 1e-7), np.nan, noise)
    return noise[system]


def _dormant(whole: Analysis, starts: Starts, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which runs can never move, and which might never wake an unstable mode: all or part of them starts at rest."""
    spectrum = whole.spectrum
    terms, first = starts.times(spectrum.magnitude, absolute=True), starts.times(spectrum.change)
    at_rest = (np.abs(first).sum(1) <= 1e-12 * terms.sum(1)) & ~(noise > 1e-10)
    moving, awake = (spectrum.magnitude.sum(2) > 0)[starts.system], terms > 0
    rows = np.flatnonzero((moving & ~awake).any(1))
    while len(rows):
        woken = awake[rows] | (spectrum.magnitude[starts.system[rows], :, :-1] * awake[rows, None]).any(2)
        changed, awake[rows] = (woken != awake[rows]).any(1), woken
        rows = rows[changed]
    return starts.motionless(spectrum), (at_rest | (moving & ~awake).any(1))[starts.index]


def _may_land(whole: Analysis, asked: np.ndarray) -> np.ndarray:
    """Which of the asked configurations have a rank-one step that erases a direction exactly.

    It can put a run on the fixed point for good, although every other vector would grow.
    """
    lands, rows, scale = np.zeros(len(asked), bool), np.flatnonzero(asked), whole.systems.scale.expand()
    members = dict(groups(whole.systems.index[rows]))
    for systems, maps in whole.maps(np.isin(np.arange(len(whole.ranks)), list(members)), _LARGEST_SEARCHED):
        for system, traces in zip(systems, np.trace(maps["step"], axis1=2, axis2=3), strict=True):
            own = rows[members[system]]
            lands[own] = (np.abs(1 + scale[own, None] * traces) < 1e-14).any(1)
    return lands
