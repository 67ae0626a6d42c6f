"""Changes that make an unstable configuration stable, each found and checked by prediction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from triadjax.algorithms import Algorithm, Ridge, TargetNetwork, resolve
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.systems import systems_of
from triadjax.engine.grid import make_grid
from triadjax.problems import Problem
from triadjax.stability.expected import Starts, small_step, stability
from triadjax.stability.jumps import has_infinite_variance
from triadjax.stability.mean_square import mean_square_stable
from triadjax.stability.spectrum import spectrum_of

_SAFE_METHODS = ("tdc", "gtd2")
_SMALL = 32  # weights; beyond this, searches use few points and find three digits


@dataclass(frozen=True)
class Remedy:
    parameter: str  # "alpha", "gamma", "behavior", "state_weights", "lam", "period", "ridge" or "algorithm"
    value: Any  # where the expected update becomes stable
    sampled_value: Any  # a value at which sampled runs are proved stable too, at this alpha; None if none was found
    text: str

    @property
    def mean_only(self) -> bool:
        return self.sampled_value is None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Setting:
    """One configuration, from which to vary one thing at a time."""

    problem: Problem
    algorithm: Algorithm
    axes: dict[str, Any]  # gamma, features and init, where given
    mode: str

    def batch(self, **axes: Any) -> Batch:
        grid = make_grid(self.problem, self.algorithm, self.axes | axes)
        return grid.batch(grid.blocks[0], 0, grid.size, self.mode)

    @property
    def sampled_mode(self) -> str:
        return "markov" if self.mode == "markov" or self.batch().structure.traced else "iid"

    @property
    def points(self) -> int:
        return 33 if self.batch().structure.size <= _SMALL else 5


def mean_stability(batch: Batch, small_steps: bool = True) -> np.ndarray:
    """1, 0 or NaN for whether the expected update is stable: at small steps, where alpha merely scales the update."""
    if small_steps and batch.structure.proportional:
        batch = batch.where(alpha=1e-3 * small_step(batch))
    systems = systems_of(batch)
    return stability(batch, systems, spectrum_of(systems), Starts(systems))[0]


def boundary(crossed: Callable[[np.ndarray], np.ndarray], start: float, end: float, points: int) -> float:
    """The first value from `start` towards `end` that has `crossed`, by ever finer scans. NaN if none has."""
    for scan in range(6):
        values = np.linspace(start, end, points)
        if not (flags := np.append(crossed(values[:-1]), scan > 0 or crossed(values[-1:]))).any():
            return np.nan
        if (first := int(flags.argmax())) == 0:
            return float(start)
        start, end = values[first - 1], values[first]
    return float(end)


def critical_gamma(setting: Setting) -> float:
    """The least discount at which the expected update is unstable; NaN if there is none below 1."""
    return boundary(lambda gamma: mean_stability(setting.batch(gamma=gamma)) == 0, 0, 1 - 1e-6, setting.points)


def structural_remedies(setting: Setting, gamma: float) -> list[Remedy]:
    """Ways out of an instability that no small step size cures. `gamma` is the critical discount."""
    found = [_discount(setting, gamma), *(search(setting) for search in (_behavior, _trace, _period, _ridge, _method))]
    return [remedy for remedy in found if remedy]


def step_size_remedy(mean: float, mean_square: float) -> Remedy:
    text = f"Lower alpha below {mean:.6g}. This is for the mean only; sampled runs may need less."
    if mean_square > 0:
        text = f"Lower alpha below {mean_square:.6g} for sampled runs, or below {mean:.6g} for the expected update."
    return Remedy("alpha", mean, mean_square if mean_square > 0 else None, text)


def _discount(setting: Setting, gamma: float) -> Remedy | None:
    if not gamma > 0:
        return None
    return _checked(setting, "gamma", gamma, np.linspace(gamma, 0, 12)[1:].round(3), f"Lower gamma below {gamma:.6g}.")


def _trace(setting: Setting) -> Remedy | None:
    if (current := setting.algorithm.hyperparameters().get("lam")) is None:
        return None
    lam = _threshold(setting, "lam", current, 1)
    if np.isnan(lam):
        return None
    traced = replace(setting, algorithm=setting.algorithm.replace(lam=lam))
    wild = has_infinite_variance(traced.batch())[0]
    caveat = "This holds only in the mean: the trace has infinite variance." if wild else "Checked in the mean only."
    return Remedy("lam", lam, None, f"Raise lam above {lam:.6g}. {caveat}")


def _ridge(setting: Setting) -> Remedy | None:
    own = setting.algorithm.hyperparameters()
    if "ridge" not in own and "alpha" in own:
        try:
            setting = replace(setting, algorithm=Ridge(setting.algorithm))
        except ValueError:  # ridge cannot go around an optimizer
            return None
    scale = 1e-6 / small_step(setting.batch())[0]
    ridge = _threshold(setting, "ridge", own.get("ridge", 0) + 1e-12 * scale, 4 * scale)
    if np.isnan(ridge):
        return None
    trials = np.array([float(f"{factor * ridge:.2g}") for factor in (1.1, 1.5, 2, 4, 8)])
    return _checked(setting, "ridge", ridge, trials, f"Add ridge above {ridge:.6g}, which also moves the fixed point.")


def _period(setting: Setting) -> Remedy | None:
    structure = setting.batch().structure
    if not structure.proportional or structure.template.averages or structure.size > _SMALL:
        return None
    setting = replace(setting, algorithm=TargetNetwork(setting.algorithm))
    if not setting.batch().structure.affine:
        return None
    periods = np.unique(np.geomspace(1, 1e5, 40).round())
    while (stable := mean_stability(setting.batch(period=periods)) == 1).any():
        period, below = periods[stable.argmax()], periods[max(stable.argmax() - 1, 0)]
        if period - below <= 1:
            text = f"Use a target network with period {period:.0f}, the shortest found stable at this alpha."
            return _checked(setting, "period", int(period), period * np.array([1, 2, 4, 8]), text)
        periods = np.unique(np.linspace(below, period, 40).round())
    return None


def _behavior(setting: Setting) -> Remedy | None:
    problem = setting.problem
    name, start, end = "behavior", problem.behavior, problem.target
    try:
        on_policy = problem.replace(behavior=problem.target, state_weights=None).state_weights
    except ValueError:  # the target has no one distribution to move towards
        return None
    if "state_weights" in problem.keywords() and setting.mode != "markov":
        name, start, end = "state_weights", problem.state_weights, on_policy

    def moved(share: float) -> Setting:
        return replace(setting, problem=problem.replace(**{name: start + share * (end - start)}))

    share = boundary(
        lambda shares: np.array([mean_stability(moved(s).batch())[0] == 1 for s in shares]), 0, 1 - 1e-6, 6
    )
    if np.isnan(share):
        return None
    trials = (share + (1 - share) * part for part in (0.2, 0.5, 0.8))
    safe = next((trial for trial in trials if _holds(moved(trial))[0]), None)
    text = f"Move {name} more than {share:.1%} of the way to the target's."
    return Remedy(name, share, safe, f"{text} {_sampled_note(setting, None if safe is None else f'at {safe:.1%}')}")


def _method(setting: Setting) -> Remedy | None:
    alpha = setting.algorithm.hyperparameters().get("alpha", 0.01)
    for name in _SAFE_METHODS:
        other = replace(setting, algorithm=resolve(name).replace(alpha=alpha))
        if mean_stability(other.batch(), small_steps=False)[0] == 1:
            safe = _holds(other)[0]
            note = _sampled_note(other, "at this alpha" if safe else None)
            return Remedy("algorithm", name, name if safe else None, f"Use {name}. {note}")
    return None


def _threshold(setting: Setting, name: str, start: float, end: float) -> float:
    def stable(values: np.ndarray) -> np.ndarray:
        # Two values at least, so that a zero is not compiled in as a different algorithm.
        return mean_stability(setting.batch(**{name: [*values, end]}))[:-1] == 1

    return boundary(stable, start, end, setting.points)


def _holds(setting: Setting, **axes: Any) -> np.ndarray:
    return mean_square_stable(replace(setting, mode=setting.sampled_mode).batch(**axes)) == 1


def _checked(setting: Setting, name: str, value: float, trials: np.ndarray, text: str) -> Remedy:
    holds = _holds(setting, **{name: trials})
    safe = float(trials[holds.argmax()]) if holds.any() else None
    return Remedy(name, value, safe, f"{text} {_sampled_note(setting, None if safe is None else f'at {safe:g}')}")


def _sampled_note(setting: Setting, where: str | None) -> str:
    if where is None:
        return "Shown only in the mean; sampled runs may need a smaller alpha."
    return f"Sampled runs are stable too {where}."
