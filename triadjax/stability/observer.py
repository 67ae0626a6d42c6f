"""Verdicts from trajectories alone. Nothing here sees a matrix or an eigenvalue.

The observer reads motion, the distance between checkpoints, rather than size: a far-off fixed point and a noise floor
are large, but only divergence keeps speeding up. It abstains unless the evidence is plain.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from triadjax.stability.verdicts import BOUNDED, CONVERGES, DIVERGES, UNDECIDED

_GROWN, _SHRUNK = np.log(1e3), np.log(1e6)
_ZERO = -340  # squares underflow here
_FEWEST_CHECKPOINTS = 16
_FEWEST_SEEDS_FOR_SPREAD = 8


@dataclass(frozen=True)
class Motion:
    """Logarithms of distances, each (configurations, seeds)."""

    quarters: np.ndarray  # (4, ...) the largest motion in the last block of each quarter of the run
    peak: np.ndarray  # the largest motion of all
    size: np.ndarray  # the norm of the final weights
    travel: np.ndarray  # from the weights at half time to the final ones
    path: np.ndarray  # the root sum of squares of the motion since half time
    lost: np.ndarray  # whether the run passed the limit

    @staticmethod
    def of(evidence: Any, seeds: int, checkpoints: int) -> "Motion":
        logs = {name: _log_root(evidence[name]).reshape(-1, seeds) for name in ("peak", "size", "travel", "path")}
        quarters = _log_root(evidence["quarters"]).T.reshape(4, -1, seeds)
        return Motion(quarters=quarters, lost=evidence["lost_at"].reshape(-1, seeds) < checkpoints, **logs)


def observe_expected(evidence: Any, checkpoints: int, precision: float) -> np.ndarray:
    """The verdict of each deterministic run."""
    motion = Motion.of(evidence, 1, checkpoints)
    (first, second, third, last), peak = motion.quarters[..., 0], motion.peak[:, 0]
    size, travel, path = motion.size[:, 0], motion.travel[:, 0], motion.path[:, 0]
    step, floor = _log_root(evidence["last_step"]), np.maximum(size + np.log(1e5 * precision), _ZERO)

    exponential = (last - second > _GROWN) & (last - second > 1.5 * (second - first))
    grows = (exponential | ((last - third > _GROWN) & (last - third > 0.9 * (third - second)))) & (last >= peak)
    quiet = np.maximum(last, step)
    settled = (quiet < peak - _SHRUNK) & ((last < third - 0.1) | (quiet < floor)) | (np.maximum(peak, size) < _ZERO)
    returns = (travel < step - _SHRUNK) | ((np.abs(last - second) < 1e-9) & (travel < path - 1) & (last > floor))
    return _verdicts(checkpoints, motion.lost[:, 0], grows & (last > floor), settled, returns & (step > floor))


def observe_sampled(evidence: Any, seeds: int, checkpoints: int, precision: float) -> np.ndarray:
    """The verdict of each configuration, from medians over its seeds, which heavy tails do not move."""
    motion = Motion.of(evidence, seeds, checkpoints)
    first, second, third, last = np.where(motion.lost, 400, motion.quarters)
    early, recent = _median(second - first), _median(np.where(motion.lost, 400, last - third))
    lower, late, upper = _quartiles(np.where(motion.lost, 400, last - second))
    floor = np.maximum(motion.size + np.log(1e5 * precision), _ZERO)
    moving = _median(last - floor) > 0
    grows = (late > _GROWN) & (late > 1.2 * early) & (recent > 0.2 * late) & (early > 0) & moving

    falling = (late < -2) & (recent < -0.5) & (recent < 0.2 * late)
    settled = (_median(last - motion.peak) < -_SHRUNK) & (falling | (_median(np.maximum(third, last) - floor) <= 0))
    settled &= (last - motion.peak).max(1) < 0  # no seed is lost, or still at its fastest
    settled |= _median(np.maximum(motion.peak, motion.size)) < _ZERO

    # A stationary run has no trend beyond its seeds' scatter, and ends about one motion from where it was at half
    # time; a random walk ends as far away as its path. Its seeds also forget how they ranked.
    several = seeds >= _FEWEST_SEEDS_FOR_SPREAD
    scatter = np.clip(3 * (upper - lower) / np.sqrt(seeds) * several, 0.2 if several else 0.4, 3)
    level = np.maximum(np.abs(late), np.abs(_median(last - first)) * several) < scatter
    confined = _median(motion.travel - motion.path) < 0.5 * np.log(min(0.2, 8 / checkpoints))
    if several:
        ranks = [values.argsort(1).argsort(1) - (seeds - 1) / 2 for values in (second, last)]
        confined &= ((ranks[0] * ranks[1]).sum(1) < 0.5 * (ranks[0] ** 2).sum(1)) | (upper - lower < 1e-9)
    return _verdicts(checkpoints, motion.lost.mean(1) > 0.5, grows, settled, level & confined & moving)


def observed_rates(evidence: Any, times: np.ndarray) -> np.ndarray:
    """Log growth of the motion per step, over the later half of the time in which it can be measured."""
    usable, gaps = evidence["usable"], np.diff(times)
    late, early = np.maximum(usable - 1, 0), np.maximum(usable - 1, 0) // 2
    rates = 0.5 * np.log(evidence["growth"]) / (times[late] - times[early])
    # A fall of more than ten digits from one checkpoint to the next is rounding's, not the run's.
    return np.where((usable > 1) & np.isfinite(rates) & (rates * gaps[0] > -23), rates, np.nan)


def _verdicts(checkpoints: int, lost: Any, grows: Any, settled: Any, stationary: Any) -> np.ndarray:
    judged = [flags & (checkpoints >= _FEWEST_CHECKPOINTS) for flags in (grows, settled, stationary)]
    return np.select([lost, *judged], [DIVERGES, DIVERGES, CONVERGES, BOUNDED], UNDECIDED).astype(np.int8)


def _log_root(squares: np.ndarray) -> np.ndarray:
    logs = np.maximum(squares, 1e-300, dtype=float)
    return np.multiply(np.log(np.fmin(logs, 1e300, out=logs), out=logs), 0.5, out=logs)


def _quartiles(values: np.ndarray) -> list[np.ndarray]:
    ordered, last = np.sort(values, 1), values.shape[1] - 1
    return [(ordered[:, part * last // 4] + ordered[:, -(-part * last // 4)]) / 2 for part in (1, 2, 3)]


def _median(values: np.ndarray) -> np.ndarray:
    return _quartiles(values)[1]
