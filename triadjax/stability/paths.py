"""The sign of the top Lyapunov exponent: by a closed form, a certificate, or simulation."""

from dataclasses import dataclass

import numpy as np

from triadjax.dynamics import cores
from triadjax.dynamics.axes import groups
from triadjax.stability import lyapunov
from triadjax.stability.analysis import Analysis
from triadjax.stability.certificate import certified_scale
from triadjax.stability.jumps import expectation_of
from triadjax.stability.verdicts import SURE

_ROUNDS = (2**11, 2**14, 2**17)  # steps on each stream; a configuration goes on only while it is undecided
_LONGEST_ROUND = 2**21  # steps times weights
_LARGEST_CERTIFIED = 2**22  # entries of one system's per-step matrices


@dataclass
class Paths:
    """What is known so far about each configuration's top Lyapunov exponent."""

    sign: np.ndarray  # −1, 1, or 0 while undecided
    exponent: np.ndarray
    stderr: np.ndarray
    volatility: np.ndarray  # the standard deviation of one step's log growth, with its correlations

    @staticmethod
    def unknown(count: int) -> "Paths":
        return Paths(np.zeros(count, int), np.full(count, np.nan), np.full(count, np.nan), np.zeros(count))


def without_simulation(analysis: Analysis, mean_stable: np.ndarray) -> tuple[Paths, np.ndarray]:
    """The exponents of one-dimensional systems, which are exact, and which others are certified."""
    paths, index, scale = Paths.unknown(len(analysis.batch)), analysis.systems.index, analysis.systems.scale.expand()
    paths.sign[analysis.ranks[index] == 0] = -1
    limits, members = np.zeros(len(analysis.ranks)), dict(groups(index))
    hopeful = np.bincount(index, mean_stable, len(limits)) > 0
    wanted = (hopeful | (analysis.ranks == 1)) & (not analysis.batch.structure.cyclic)
    for rows, maps in analysis.maps(wanted, _LARGEST_CERTIFIED):
        matrices = maps["step"][..., :-1]
        pieces = np.array_split(matrices, min(len(rows), 2 * cores.CORES, 1 + matrices.size // 2**16))
        limits[rows] = np.concatenate(cores.in_parallel(lambda part: certified_scale(analysis.jumps, part), pieces))
        if matrices.shape[-1] == 1:
            for system, steps in zip(rows, matrices[..., 0, 0], strict=True):
                _scalar(analysis, paths, members[system], scale[members[system], None] * steps, system)
    return paths, mean_stable & (scale < 0.9 * limits[index])


def _scalar(analysis: Analysis, paths: Paths, rows: np.ndarray, changes: np.ndarray, system: int) -> None:
    logs, chance = 0.5 * np.log1p(np.maximum(changes * (2 + changes), -1)), analysis.jumps.probability
    exponent = logs @ chance
    rounding = 1e-12 * analysis.systems.scale.take(rows).expand() * analysis.spectrum.magnitude[system, :, :-1].max()
    paths.sign[rows] = np.sign(exponent) * (np.abs(exponent) > rounding)
    paths.exponent[rows], paths.stderr[rows] = exponent, 0
    paths.volatility[rows] = np.nan_to_num(2 * np.sqrt((logs - exponent[:, None]) ** 2 @ chance))


def simulate(analysis: Analysis, paths: Paths, rows: np.ndarray, stable: np.ndarray, rounds: int) -> None:
    """Estimate the exponents of `rows`, given whether the expected update is `stable`."""
    batch, norms = analysis.batch, analysis.sizes["matrix_norms"]
    scale = simulated = analysis.systems.scale.expand()
    if batch.structure.proportional:  # a step that rounding would swallow is simulated larger, and scaled back
        simulated = np.maximum(scale, 1e-7 / np.maximum(norms.max(1), 1e-300)[analysis.systems.index])
        batch = batch.where(alpha=simulated) if (simulated > scale).any() else batch
    for steps in _ROUNDS[:rounds]:
        if not len(rows) or (steps > _ROUNDS[0] and steps * batch.structure.size > _LONGEST_ROUND):
            return
        system = analysis.systems.index[rows]
        samples = np.array(lyapunov.estimate(batch.take(rows), analysis.spectrum, system, simulated[rows], steps))
        means, errors = samples.mean(2), samples.std(2, ddof=1) / np.sqrt(lyapunov.STREAMS)

        # Steps too rare to have been sampled, and bursts of a wild trace, could still move the estimate.
        doubt = 1e-14 + 200 * analysis.wild[system] / (lyapunov.STREAMS * steps)
        doubt += _unsampled_growth(analysis, system, simulated[rows], steps)
        generic, dominant, projection = means / (SURE * errors + doubt)

        # To overrule the expected update, the growth must outlast any transient.
        lasting = np.abs(means[0]) * steps / (5 + np.log(np.minimum(analysis.spectrum.condition[system], 1e16)))
        shrinks = np.fmin(np.fmin(-generic, -dominant), np.where(stable[rows] == 1, np.inf, lasting))
        grows = np.fmax(np.fmin(generic, lasting), np.minimum(dominant, projection) * (stable[rows] == 0))
        sign, best = (grows > 1).astype(int) - (shrinks > 1), (means[:2].argmax(0), np.arange(len(rows)))
        paths.sign[rows] = np.where(paths.sign[rows], paths.sign[rows], sign)
        paths.exponent[rows], paths.stderr[rows] = np.array([means[best], errors[best]]) * (scale / simulated)[rows]
        paths.volatility[rows] = paths.stderr[rows] * np.sqrt(lyapunov.STREAMS * steps)
        promising = (steps == _ROUNDS[0]) | (np.fmax(grows, shrinks) > 0.15) | (np.abs(generic) > 0.3)
        rows = rows[(paths.sign[rows] == 0) & promising]


def _unsampled_growth(analysis: Analysis, system: np.ndarray, scale: np.ndarray, steps: int) -> np.ndarray:
    batch, edges = analysis.batch, expectation_of(analysis.batch).edges
    if batch.structure.template.double_samples:  # its steps are pairs, which the streams do not number
        missed = batch.state_weights[edges.state] * edges.probability * lyapunov.STREAMS * steps < 3
    else:
        missed = lyapunov.unseen(batch.problem, batch.mode, steps)
    chance, norms = (batch.state_weights[edges.state] * edges.probability)[missed], analysis.sizes["matrix_norms"]
    unseen = norms[:, missed]
    if batch.mode == "iid":  # independent draws are a fair sample of every step no larger than those drawn
        unseen = unseen * (unseen > norms[:, ~missed].max(1, initial=0, keepdims=True))
    counts = unseen.any(0)
    return np.log1p(scale[:, None] * unseen[:, counts][system]) @ chance[counts]
