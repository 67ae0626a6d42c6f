"""The words for what a run does, and how a prediction is compared with an observation."""

import numpy as np

VERDICTS = ("converges", "bounded", "diverges", "undecided")
CONVERGES, BOUNDED, DIVERGES, UNDECIDED = range(4)

AGREEMENTS = ("agree", "beyond_horizon", "rounding", "unpredicted", "contradiction")
AGREE, BEYOND_HORIZON, ROUNDING, UNPREDICTED, CONTRADICTION = range(5)

CAUSES = {
    "none": "nothing makes it grow",
    "structural": "the expected update is unstable at every small step size",
    "step_size": "the step size is too large; a smaller one is stable",
    "variance": "the expected update is stable, but the sampled steps are too uneven for this step size",
    "drift": "an eigenvalue cannot be told from zero, so the weights may drift without bound or settle far away",
    "marginal": "the growth rate cannot be told from zero",
    "unexcited": "an unstable mode exists but this init has no measurable part in it, so rounding decides",
    "infinite_variance": "a trace has infinite variance, so no simulation of feasible length is representative",
    "nonlinear": "no spectrum describes this update (Adam, a schedule, a network, a softmax, sampled control)",
    "uncertified": "the update changes with the greedy policy and no certificate was found, so the rate is only local",
    "too_large": "there are too many weights or state-action pairs to analyse",
    "noisy_rewards": "it would converge but for the noise on the rewards, whose effect is not worked out",
    "time_varying": "the update changes with time, so no one spectrum describes it",
    "finite_log": "a log replayed once has no long-run behaviour",
    "mixed": "its seeds have different features or inits, and their verdicts differ",
}
CAUSE = {name: code for code, name in enumerate(CAUSES)}

# A rate is binding once it has had time to change the weights by e to this power.
DECISIVE_GROWTH = 30.0
SURE = 5.0  # standard errors by which a simulated rate must clear zero

Columns = dict[str, np.ndarray]


def unpredicted(count: int, cause: str) -> Columns:
    """The columns that every prediction has, for configurations about which nothing is known.

    `stable` is 1, 0 or NaN. `horizon` is the number of steps after which the verdict must show. The private column
    `_monotone` says that no transient can look like divergence before then.
    """
    numbers = ("stable", "predicted_rate", "alpha_max", "horizon")
    return {
        "predicted": np.full(count, UNDECIDED, np.int8),
        "cause": np.full(count, CAUSE[cause], np.int8),
        **{name: np.full(count, np.nan) for name in numbers},
        "fragile": np.zeros(count, bool),
        "_monotone": np.zeros(count, bool),
    }


def agreement(prediction: Columns, observed: np.ndarray, steps: int) -> np.ndarray:
    predicted = prediction["predicted"]
    too_short = (steps < prediction["horizon"]) & ~(prediction["_monotone"] & (observed == DIVERGES))
    return np.select(
        [predicted == UNDECIDED, predicted == observed, (observed == UNDECIDED) | too_short, prediction["fragile"]],
        [UNPREDICTED, AGREE, BEYOND_HORIZON, ROUNDING],
        CONTRADICTION,
    ).astype(np.int8)
