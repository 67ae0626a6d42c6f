"""Whether TD, fitted iteration and LSTD are stable on logged data, and how sure that is.

With C = mean ρxxᵀ, B = mean ρxx'ᵀ and A = C − γB, all three are w ← w + S(b − Aw), for S = αI, C⁻¹ and A⁻¹.
"""

from dataclasses import asdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from triadjax.algorithms.names import check_range
from triadjax.problems import checks
from triadjax.problems.logged import Log, is_log, read_log
from triadjax.studies.bootstrap import FEWEST_BLOCKS, blocks_of, interval
from triadjax.studies.log_system import LogSystem, moment_sums, shares_weights
from triadjax.studies.log_text import describe
from triadjax.studies.remedies import Remedy

METHODS = ("td", "fitted", "lstd")
MAX_FEATURES = 1000

_TD, _LSTD, _LIMIT = 0, 2, 3  # places among the figures: each method's margin, then the step-size limit


class Estimate(NamedTuple):
    """A figure on the data, and a 95% interval for its value on unlimited data from the same source."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:.3g}" + f" (95% interval {self.low:.3g} to {self.high:.3g})" * (self.low > -np.inf)


class LogDiagnosis:
    """What `diagnose_log` found. Print it, or call `to_dict`. The dearer figures are worked out when first read.

    Attributes:
        margins: for each method, an `Estimate` that is positive where it is stable. For "td", the least real part of
            an eigenvalue of A; for "fitted", 1 − the spectral radius of γC⁻¹B; for "lstd", the least singular value of
            A once the features are whitened.
        verdicts: for each method, "converges" or "diverges" if the whole interval says so, else "undecided". For "td"
            it speaks of the mean update, at `alpha` or else at small step sizes.
        on_this_data: the same for just these rows, with no allowance for sampling error.
        eigenvalues: those of A on the span of the features, least real part first.
        alpha_max: the step size below which TD's mean update is stable. Sampled steps need smaller ones.
    """

    def __init__(
        self, log: Log, algorithm: str, alpha: float | None, blocks: int | None, resamples: int, seed: int
    ) -> None:
        assert log.gamma is not None
        self.log, self.algorithm, self.alpha, self.gamma = log, algorithm, alpha, log.gamma
        groups, self.resampled = blocks_of(log, blocks)
        sums = np.stack([moment_sums(log, rows) for rows in groups])
        if not np.isfinite(sums).all():
            raise ValueError(f"the features of {log.name} are so large that their squares overflow; scale them down")
        self._system = system = LogSystem(sums.sum(0) / len(log))
        if not len(system.c):
            raise ValueError(f"every row of {log.name} has a ratio of 0 or features of 0, so there is nothing to learn")
        self.eigenvalues, self.blocks = system.eigenvalues(self.gamma), len(groups)
        self.resamples = resamples if len(groups) >= FEWEST_BLOCKS else 0

        point, low, high = self._figures(sums, np.array([len(rows) for rows in groups]), seed)
        estimates = [Estimate(*map(float, column)) for column in zip(point, low, high, strict=True)]
        self.margins = dict(zip(METHODS, estimates[:_LIMIT], strict=True))
        self.alpha_max_estimate, self.alpha_max = estimates[_LIMIT], estimates[_LIMIT].value
        self.on_this_data = self._verdicts(point, point)
        self.verdicts = self._verdicts(low, high) if resamples else self.on_this_data
        self.verdict = self.verdicts[algorithm]

    def _figures(self, sums: np.ndarray, lengths: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The three margins and the step-size limit, then the low and the high ends of their intervals."""
        system, blocks = self._system, self.blocks
        modes = system.modes(self.gamma)
        point, low, high = np.array([each.min() for each in modes]), np.full(4, -np.inf), np.full(4, np.inf)
        if self.resamples:
            counts = np.random.default_rng(seed).multinomial(blocks, [1 / blocks] * blocks, self.resamples)
            shares = counts / (counts @ lengths)[:, None]
            draws = np.array([LogSystem(np.tensordot(share, sums, 1)).figures(self.gamma, system) for share in shares])
            low, high = np.transpose([interval(*figure, blocks) for figure in zip(modes, draws.T, strict=True)])
            low[_LSTD], low[_LIMIT] = max(low[_LSTD], 0), max(low[_LIMIT], 0)
            if low[_TD] <= 0 < high[_TD]:  # the limit jumps from 0 as the least mode turns stable, by an unknown amount
                low[_LIMIT], high[_LIMIT] = 0, np.inf
        if abs(point[_TD]) <= system.rounding[_TD]:
            point[_LIMIT], low[_LIMIT], high[_LIMIT] = np.nan, -np.inf, np.inf
        return point, low, high

    def _verdicts(self, low: np.ndarray, high: np.ndarray) -> dict[str, str]:
        stable, unstable = low[:_LIMIT] > self._system.rounding, high[:_LIMIT] < -self._system.rounding
        if self.alpha is not None:
            unstable[_TD] |= self.alpha > high[_LIMIT] * (1 + 1e-9) > 0
            stable[_TD] &= self.alpha < low[_LIMIT] * (1 - 1e-9)
        words = np.select([stable, unstable], ["converges", "diverges"], "undecided")
        return dict(zip(METHODS, words.tolist(), strict=True))

    @property
    def cause(self) -> str:
        """Why the chosen method diverges: "structural" or "step_size"; else "none", or "marginal" if undecided."""
        if self.verdict != "diverges":
            return "none" if self.verdict == "converges" else "marginal"
        return "step_size" if self.margins[self.algorithm].value > 0 else "structural"

    @cached_property
    def legs(self) -> dict[str, bool | None]:
        """Which legs of the triad the data has. Ratios of 1 do not prove it on-policy, so that leg may be None."""
        log = self.log
        return {
            "function_approximation": shares_weights(log),
            "bootstrapping": bool(self.gamma > 0 and not log.terminated.all()),
            "off_policy": True if np.abs(log.rho - 1).max() > 1e-6 or self._expands else None,
        }

    @property
    def _expands(self) -> bool:
        """On-policy weighting makes the whitened B a contraction, so a sure divergence rules it out."""
        return min(self.margins["td"].high, self.margins["fitted"].high) < 0

    @cached_property
    def critical_gamma(self) -> float:
        """The least discount at which the chosen method is unstable on this data; NaN if none below 1 is."""
        return self._system.critical_gamma(self.algorithm, self.gamma)

    @cached_property
    def alpha_max_mean_square(self) -> float:
        """A step size below which TD is stable in mean square when it resamples these rows one at a time."""
        return self._system.mean_square_limit(self.log, self.gamma) if self.alpha_max > 0 else self.alpha_max

    @cached_property
    def remedies(self) -> list[Remedy]:
        """Changes that make the chosen method stable on these rows, if it is not. TD's hold in the mean."""
        if self.on_this_data[self.algorithm] == "converges":
            return []
        found, margin, critical = [], self.margins[self.algorithm].value, self.critical_gamma
        in_the_mean = {name: " in the mean, at small steps" * (name == "td") for name in METHODS}
        if self.algorithm == "td" and self.alpha_max > 0 and self.alpha is not None:
            limit, safe = self.alpha_max, self.alpha_max_mean_square
            found.append(Remedy("alpha", limit, safe, f"lower alpha below {safe:.3g}, or {limit:.3g} in full batches"))
        elif self.on_this_data[self.algorithm] == "diverges":
            if critical <= self.gamma:
                text = f"lower gamma below {critical:.4g}: stable{in_the_mean[self.algorithm]}, but more myopic"
                found.append(Remedy("gamma", critical, None, text))
            if self.algorithm == "td":
                text = f"use td+ridge with ridge above {-margin:.3g}: stable{in_the_mean['td']}, but biased towards 0"
                found.append(Remedy("ridge", -margin, None, text))
        others = (name for name in METHODS if name != self.algorithm and self.verdicts[name] == "converges")
        return found + [Remedy("algorithm", name, None, f"use {name}: stable{in_the_mean[name]}") for name in others]

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON can hold it. A figure that is unknown or unbounded is None."""

        def plain(figures: dict[str, float]) -> dict[str, float | None]:
            return {name: value if np.isfinite(value) else None for name, value in figures.items()}

        names = "algorithm gamma alpha verdict cause verdicts on_this_data legs"
        return {
            "log": self.log.name,
            "transitions": len(self.log),
            "features": self.log.dim,
            "rank": len(self.eigenvalues),
            **{name: getattr(self, name) for name in names.split()},
            **plain({name: getattr(self, name) for name in ("alpha_max", "alpha_max_mean_square", "critical_gamma")}),
            "remedies": [asdict(remedy) | {"mean_only": remedy.mean_only} for remedy in self.remedies],
            "margins": {name: plain(estimate._asdict()) for name, estimate in self.margins.items()},
            "alpha_max_estimate": plain(self.alpha_max_estimate._asdict()),
            "eigenvalues": [[value.real, value.imag] for value in self.eigenvalues.tolist()],
            "bootstrap": {"over": self.resampled, "blocks": self.blocks, "resamples": self.resamples},
        }

    def __repr__(self) -> str:
        return describe(self)


def diagnose_log(
    log: Any,
    algorithm: str = "td",
    *,
    alpha: float | None = None,
    resamples: int | None = None,
    blocks: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> LogDiagnosis:
    """Say whether TD(0), fitted iteration and LSTD(0) are stable on a log, and how sure that is.

    Args:
        log: anything that `read_log` takes.
        algorithm: "td", "fitted" or "lstd": the one that `verdict`, `critical_gamma` and `remedies` are about.
        alpha: TD's step size; small ones if not given.
        resamples: of the bootstrap; 200 by default, falling to 40 with many features. 0 gives no intervals.
        blocks: how many parts the bootstrap cuts the log into, at most; 50 by default. Each should be much longer than
            the data's memory.
        seed: of the bootstrap.
        reading: `gamma`, `features` and the other arguments of `read_log`.
    """
    if not (is_log(log) or reading.get("columns")):
        raise ValueError(
            f"{log!r:.80} is neither a Problem nor a log (a DataFrame, or a CSV, Parquet or .npz file of transitions); "
            "take a problem from tj.problems or tj.read_problem"
        )
    if not (isinstance(algorithm, str) and algorithm in METHODS):
        raise ValueError(
            f"a log is diagnosed for {', '.join(METHODS)}, not for {algorithm!r:.60}; sweep or predict it for others"
        )
    known = [*(read_log.__kwdefaults__ or ()), *(diagnose_log.__kwdefaults__ or ())]
    for name in reading.keys() - known:
        raise checks.unknown("argument", name, known)
    if alpha is not None:
        check_range("alpha", np.array(alpha := checks.number("alpha", alpha)))
    log = read_log(log, **reading)
    if log.gamma is None:
        raise ValueError(f"{log.name} does not say what gamma is; give gamma")
    if log.dim > MAX_FEATURES:
        raise ValueError(f"{log.name} has {log.dim:,} features and the limit is {MAX_FEATURES:,}; give fewer features")
    if resamples is None:
        resamples = int(np.clip(2e9 / log.dim**3, 40, 200))
    if resamples := checks.whole("resamples", resamples, 0, 10**5):
        checks.whole("resamples, unless 0,", resamples, 40, 10**5)
    if blocks is not None:
        blocks = checks.whole("blocks", blocks, FEWEST_BLOCKS, 1000)
    with np.errstate(over="ignore", invalid="ignore"):
        return LogDiagnosis(log, algorithm, alpha, blocks, resamples, checks.whole("seed", seed, 0))
