"""Why one configuration diverges, or does not, and what to change."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from triadjax.dynamics import cores
from triadjax.dynamics.batch import Batch
from triadjax.engine.plan import make_plan
from triadjax.problems import Problem
from triadjax.stability.analysis import Analysis
from triadjax.stability.expected import peaks, small_step
from triadjax.stability.mean_square import mean_square_limit
from triadjax.stability.predictor import predict_batch
from triadjax.stability.sampled import predict_sampled
from triadjax.stability.verdicts import CAUSES, VERDICTS
from triadjax.studies import remedies
from triadjax.studies.legs import measure_legs
from triadjax.studies.remedies import Remedy, Setting

_LARGEST_PATH_SCAN = 32  # weights


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Print it for the explanation. A figure that could not be worked out is NaN."""

    problem: str
    algorithm: str
    mode: str
    alpha: float
    gamma: float
    verdict: str
    cause: str
    rate: float  # log growth per step
    legs: dict[str, bool]
    evidence: dict[str, str]  # for each leg
    eigenvalues: np.ndarray = field(
        default_factory=lambda: np.zeros(0)
    )  # of A in y ← y + α(b − Ay), least stable first
    alpha_max: float = np.nan  # the step-size limit of the expected update
    alpha_max_mean_square: float = np.nan
    alpha_max_paths: float = np.nan
    stable_paths: list[tuple[float, float]] = field(default_factory=list)  # scanned ranges of alpha with stable paths
    sampling: str = ""  # the mode that those three refer to
    critical_gamma: float = np.nan
    unstable_weights: dict[int, float] = field(default_factory=dict)  # shares of the fastest growing mode
    unstable_states: dict[int, float] = field(default_factory=dict)
    remedies: list[Remedy] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Eigenvalues are [real, imaginary]; NaN is None and infinity is "inf"."""
        eigenvalues = [[value.real, value.imag] for value in self.eigenvalues.astype(complex)]
        listed = [asdict(remedy) | {"mean_only": remedy.mean_only} for remedy in self.remedies]
        return _plain(asdict(self) | {"eigenvalues": eigenvalues, "remedies": listed})

    def __repr__(self) -> str:
        step = "" if np.isnan(self.alpha) else f"alpha {self.alpha:g}, "
        growth = "" if np.isnan(self.rate) else f" Log growth per step: {self.rate:.4g}."
        verdict = (
            "is undecided"
            if self.verdict == "undecided"
            else "is bounded"
            if self.verdict == "bounded"
            else self.verdict
        )
        lines = [f"{self.algorithm} on {self.problem} ({step}gamma {self.gamma:g}, {self.mode}) {verdict}:"]
        lines += [f"{CAUSES[self.cause]}.{growth}", *self._blame(), *self.notes, "", "Legs of the triad"]
        lines += [
            f"  {'yes' if has else 'no ':3}  {leg.replace('_', ' ')}: {self.evidence[leg]}"
            for leg, has in self.legs.items()
        ]
        if len(self.eigenvalues):
            shown = ", ".join(
                f"{value.real if abs(value.imag) < 1e-9 * abs(value) else value:.6g}" for value in self.eigenvalues[:4]
            )
            critical = "none below 1" if np.isnan(self.critical_gamma) else f"{self.critical_gamma:.6g}"
            lines += [
                "",
                f"Eigenvalues (a negative real part grows): {shown}{', ...' * (len(self.eigenvalues) > 4)}",
                f"Critical gamma: {critical}",
            ]
        for name, shares in {"weights": self.unstable_weights, "states": self.unstable_states}.items():
            if shares:
                lines.append(
                    f"Unstable mode, {name}: " + ", ".join(f"{i} ({share:.0%})" for i, share in shares.items())
                )
        if self.sampling:
            lines += ["", "Step sizes that are stable", f"  expected update: {_below(self.alpha_max)}"]
            lines.append(f"  mean square ({self.sampling}): {_below(self.alpha_max_mean_square)}")
            ranges = ", ".join(
                f"{low:.3g} to {high:.3g}" if low else f"up to {high:.3g}" for low, high in self.stable_paths
            )
            lines.append(f"  sample paths ({self.sampling}): {ranges or _below(self.alpha_max_paths)}")
        if self.remedies:
            lines += ["", "Remedies", *(f"  - {remedy}" for remedy in self.remedies)]
        return "\n".join(lines)

    def _blame(self) -> list[str]:
        if self.cause in ("step_size", "variance"):
            return ["This is not the deadly triad."]
        return ["This is the deadly triad."] if self.cause == "structural" and all(self.legs.values()) else []


def diagnose(problem: Any, algorithm: Any = "td", **arguments: Any) -> Any:
    """Explain one configuration: a `Diagnosis` of a `Problem`, or a `LogDiagnosis` of logged transitions.

    Takes one value for any axis of `sweep` (alpha, gamma, lam, init, features, ...) and a `mode`.
    """
    if not isinstance(problem, Problem):
        from triadjax.studies.offline import diagnose_log

        return diagnose_log(problem, algorithm, **arguments)
    plan = make_plan(problem, algorithm, run=False, **arguments)
    if plan.grid.size != 1:
        raise ValueError(f"diagnose explains one configuration, but got {plan.grid.size}; use predict for a grid")
    with cores.computing():
        batch = plan.grid.batch(plan.grid.blocks[0], 0, 1, plan.mode)
        values = {name: batch.column(name)[0] for name in batch.axes}
        tuned = batch.structure.at({name: float(values[name]) for name in batch.structure.free})
        return _explain(
            batch, Setting(problem, tuned, {k: values[k] for k in ("gamma", "features", "init")}, plan.mode)
        )


def _explain(batch: Batch, setting: Setting) -> Diagnosis:
    full = batch.mode != "markov" or batch.structure.size <= _LARGEST_PATH_SCAN  # else the moments take minutes
    row = {name: column[0] for name, column in predict_batch(batch, full=full).items()}
    legs, structure = measure_legs(batch), batch.structure
    alpha = float(setting.algorithm.hyperparameters().get("alpha", np.nan))
    found = Diagnosis(
        problem=batch.problem.name,
        algorithm=setting.algorithm.label,
        mode=batch.mode,
        alpha=alpha,
        gamma=float(setting.axes["gamma"]),
        verdict=VERDICTS[row["predicted"]],
        cause=list(CAUSES)[row["cause"]],
        rate=float(row["predicted_rate"]),
        legs={name: present for name, (present, _) in legs.items()},
        evidence={name: evidence for name, (_, evidence) in legs.items()},
    )
    if not (structure.affine and structure.steady) or batch.mode == "logged":
        return found

    analysis, alpha_max = Analysis.of(batch), float(row["alpha_max"])
    with ThreadPoolExecutor(1) as beside:  # the sampled limits mostly wait for the compiler
        sampled = beside.submit(_sampled_limits, setting, alpha_max)
        gamma = remedies.critical_gamma(setting)
        if row["stable"] == 0 and not alpha_max > 0:
            found = replace(found, remedies=remedies.structural_remedies(setting, gamma))
    found = replace(found, **_modes(analysis, alpha), **sampled.result(), notes=_notes(analysis, row))
    found = replace(found, alpha_max=alpha_max, critical_gamma=gamma)
    if row["stable"] != 0:
        return replace(found, unstable_weights={}, unstable_states={})
    if found.alpha_max > 0:
        return replace(found, remedies=[remedies.step_size_remedy(found.alpha_max, found.alpha_max_mean_square)])
    return found


def _modes(analysis: Analysis, alpha: float) -> dict[str, Any]:
    """The eigenvalues, and where the expected update's growing mode lives, if it has one."""
    batch, rank, scale = analysis.batch, analysis.ranks[0], analysis.systems.scale.expand()[0]
    values = analysis.spectrum.values[0, :rank]
    growth = scale * np.abs(values) ** 2 - 2 * values.real
    order = np.argsort(-growth, kind="stable")
    found: dict[str, Any] = {"eigenvalues": values[order] * scale / np.nan_to_num(alpha, nan=1)}
    if (growth > 0).any():
        w = analysis.spectrum.right[0, : batch.structure.dim, order[0]]
        values = batch.column("features")[0] @ w * ~batch.problem.terminal
        found |= {"unstable_weights": _largest_shares(w), "unstable_states": _largest_shares(values)}
    return found


def _largest_shares(vector: np.ndarray) -> dict[int, float]:
    shares = np.abs(vector) ** 2 / np.sum(np.abs(vector) ** 2)
    return {int(i): float(shares[i]) for i in np.argsort(-shares.round(9), kind="stable")[:8] if shares[i] >= 0.02}


@cores.computing()
def _sampled_limits(setting: Setting, alpha_max: float) -> dict[str, Any]:
    if "alpha" not in setting.algorithm.hyperparameters() or setting.algorithm.averages:
        return {}
    setting = replace(setting, mode=setting.sampled_mode)
    try:
        batch = setting.batch()
        mean_square = float(mean_square_limit(Analysis.of(batch))[0])
    except ValueError:  # the behaviour has no one long-run distribution to sample from
        return {}
    limits = {"sampling": setting.mode, "alpha_max_mean_square": mean_square}
    if batch.structure.size > _LARGEST_PATH_SCAN:
        return limits

    # The stable step sizes need not form an interval, so they are scanned; then each edge is scanned more finely.
    unit = 1e6 * small_step(batch)[0]
    alphas = np.geomspace(
        min(1e-3 * unit, mean_square / 2 or np.inf), 30 * max(unit, min(alpha_max / 10, 1e6 * unit)), 64
    )
    stable = predict_sampled(setting.batch(alpha=alphas), False, 1, rounds=2)["stable"]
    if len(edges := np.flatnonzero(np.diff(stable == 1))[:4]):
        finer = np.geomspace(alphas[edges], alphas[edges + 1], 10)[1:-1].ravel()
        stable = np.append(stable, predict_sampled(setting.batch(alpha=finer), False, 1, rounds=2)["stable"])
        alphas = np.append(alphas, finer)
        alphas, stable = np.sort(alphas), stable[np.argsort(alphas)]
    stable[alphas < mean_square] = 1
    alphas, stable = alphas[~np.isnan(stable)], stable[~np.isnan(stable)]
    changes = np.diff(np.concatenate([[0], stable, [0]]))
    lows, highs = np.flatnonzero(changes > 0), np.flatnonzero(changes < 0) - 1
    ranges = [
        (0.0 if low == 0 and alpha_max > 0 else float(alphas[low]), float(np.fmax(alphas[high], mean_square)))
        for low, high in zip(lows, highs, strict=True)
    ]
    first = ranges[0][1] if ranges and ranges[0][0] == 0 else 0.0 if alpha_max == 0 and len(stable) else np.nan
    return limits | {"stable_paths": ranges, "alpha_max_paths": first}


def _notes(analysis: Analysis, row: dict[str, Any]) -> list[str]:
    batch, notes = analysis.batch, []
    if row["stable"] == 1 and "fixed_point_rmsve" in row:
        notes.append(
            f"RMSVE at the fixed point: {_error(row['fixed_point_rmsve'])} (best possible {_error(row['best_rmsve'])})."
        )
    if row["stable"] == 1 and batch.mode == "expected":
        peak = peaks(analysis.systems, analysis.spectrum, np.array([row["predicted_rate"]]), np.zeros(1, int))[0]
        start = analysis.systems.start.expand()[0]
        ends = np.linalg.norm([start[:-1], start[:-1] + analysis.spectrum.settle[0] @ start], axis=1)
        if peak > 3 * ends.max():
            notes.append(f"On the way, the norm of the weights peaks at about {peak:.3g}.")
    if row.get("noise_floor", 0) > 0 and VERDICTS[row["predicted"]] == "bounded":
        notes.append(f"Sampling noise holds the RMSVE at about {row['noise_floor']:.4g}.")
    if row.get("heavy_tailed") == 1:
        notes.append("The mean square is unstable, so runs show rare, huge spikes and averages over seeds mislead.")
    if batch.structure.traced and analysis.wild[0]:
        notes.append("A trace has infinite variance, so sampled runs can differ widely from the expected update.")
    if len(unvisited := np.flatnonzero((batch.state_weights == 0) & ~batch.problem.terminal)):
        notes.append(f"{len(unvisited)} of the states are never updated: {', '.join(map(str, unvisited[:8]))}.")
    return notes


def _error(value: float) -> str:
    return f"{round(value, 10):.4g}"


def _below(limit: float) -> str:
    return "not computed" if np.isnan(limit) else f"below {limit:.6g}" if limit else "no small one"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return None if np.isnan(value) else float(value) if np.isfinite(value) else str(value)
    return value
