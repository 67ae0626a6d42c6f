"""The diagnosis of a log, in words."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

from triadjax.studies.bootstrap import FEWEST_BLOCKS

if TYPE_CHECKING:
    from triadjax.studies.offline import LogDiagnosis

_DESCRIPTIONS = {
    "td": ("TD's mean update", "margin, the least real part of an eigenvalue of A"),
    "fitted": ("Fitted iteration (FQE)", "margin, 1 minus the spectral radius of one iteration"),
    "lstd": ("LSTD", "margin, the least singular value of whitened A"),
}


def describe(found: "LogDiagnosis") -> str:
    log, rank = found.log, len(found.eigenvalues)
    features = f"{log.dim} feature" + "s" * (log.dim > 1) + f" ({rank} independent)" * (rank < log.dim)
    ratios = "every ratio is 1" if (log.rho == 1).all() else f"ratios average {log.rho.mean():.3g}"
    lines = [f"{log.name}: {len(log):,} transitions, {features}, gamma {found.gamma:g}; {ratios}.", ""]
    for name, (title, meaning) in _DESCRIPTIONS.items():
        if name == "td":
            title += " at small steps" if found.alpha is None else f" at alpha {found.alpha:g}"
        verdict, here = found.verdicts[name], found.on_this_data[name]
        aside = f" (on just these rows it {here})" * (here not in (verdict, "undecided"))
        lines += [f"{title}: {verdict}{aside}.", f"  {meaning}: {found.margins[name]}"]
    lines += ["", *textwrap.wrap(_certainty(found), 110), *_step_sizes(found)]
    if not np.isnan(found.critical_gamma):
        change = "is singular at" if found.algorithm == "lstd" else "turns unstable at"
        lines.append(f"On these rows {found.algorithm} {change} gamma {found.critical_gamma:.4g}.")
    words = {True: "yes", False: "no", None: "not seen"}
    legs = ", ".join(f"{name.replace('_', ' ')}: {words[leg]}" for name, leg in found.legs.items())
    lines.append(f"Legs of the triad: {legs}.")
    if found.remedies:
        lines += ["", f"Remedies for {found.algorithm}:", *(f"  - {remedy}" for remedy in found.remedies)]
    return "\n".join(lines)


def _certainty(found: "LogDiagnosis") -> str:
    if found.resamples:
        return (
            f"A positive margin is stable, and a verdict needs its whole interval on one side of 0. The intervals "
            f"come from {found.resamples} resamples of {found.blocks} blocks of {found.resampled}."
        ) + " More data would narrow them." * ("undecided" in found.verdicts.values())
    if found.verdicts is found.on_this_data:
        return "Nothing was resampled, so the verdicts are about these rows, not about more from the same source."
    return f"The log is too short for intervals: it makes {found.blocks} of the {FEWEST_BLOCKS} blocks they need."


def _step_sizes(found: "LogDiagnosis") -> list[str]:
    if np.isnan(found.alpha_max):
        return ["An eigenvalue of A cannot be told from 0 beside the others; check gamma and the features' scales."]
    if not found.alpha_max:
        return ["No step size makes TD's mean update stable on these rows."]
    safe = found.alpha_max_mean_square
    lines = [
        f"TD's mean (full-batch) update is stable for alpha below {found.alpha_max_estimate}.",
        f"That is not safe for sampled steps: one random row at a time is mean-square stable below {safe:.3g}.",
    ]
    if found.alpha is not None and safe <= found.alpha < found.alpha_max:
        lines.append(f"Alpha {found.alpha:g} lies between the two, so sampled runs may diverge; sweep them with 'iid'.")
    return lines
