"""Choosing the prediction that an algorithm and a mode allow. The predictor never sees the sweep's runs."""

import numpy as np

from triadjax.dynamics.batch import Batch
from triadjax.dynamics.systems import Systems, systems_of
from triadjax.stability.control import predict_control
from triadjax.stability.expected import Starts, fixed_point_errors, large_transients, predict_expected
from triadjax.stability.sampled import predict_sampled
from triadjax.stability.spectrum import spectrum_of
from triadjax.stability.verdicts import CAUSE, CONVERGES, UNDECIDED, Columns, unpredicted


def blank_prediction(mode: str, count: int) -> Columns:
    """Every column that a prediction in this mode can have, so that all the parts of a table have the same ones."""
    sampled = "mean_radius mean_square_radius lyapunov lyapunov_stderr alpha_max_mean_square noise_floor heavy_tailed"
    own = {"expected": "excited transient_peak", "logged": ""}.get(mode, f"{sampled} infinite_variance")
    names = own.split() + ["fixed_point_rmsve", "best_rmsve"] * (mode != "logged")
    return unpredicted(count, "marginal") | {name: np.full(count, np.nan) for name in names}


def predict_batch(batch: Batch, systems: Systems | None = None, full: bool = False, seeds: int = 1) -> Columns:
    structure = batch.structure
    if batch.mode == "logged":
        return unpredicted(len(batch), "finite_log")
    if structure.parametric:
        return predict_control(batch) if batch.mode == "expected" else unpredicted(len(batch), "nonlinear")
    if not structure.affine:
        return unpredicted(len(batch), "nonlinear")
    if not structure.steady or (structure.template.averages and batch.mode != "expected"):
        return unpredicted(len(batch), "time_varying")
    if batch.mode != "expected":
        return _with_reward_noise(batch, predict_sampled(batch, full, seeds))
    systems = systems or systems_of(batch)
    spectrum, starts = spectrum_of(systems), Starts(systems)
    prediction = predict_expected(batch, systems, spectrum, starts)
    prediction["transient_peak"] = large_transients(systems, spectrum, prediction)
    return prediction | fixed_point_errors(batch, spectrum, starts, prediction["cause"])


def _with_reward_noise(batch: Batch, prediction: Columns) -> Columns:
    """Noise on the rewards leaves stability as it is, but not where a stable run comes to rest."""
    if batch.problem.reward_noise is None or not batch.problem.reward_noise.any():
        return prediction
    rests = prediction["predicted"] == CONVERGES
    prediction["predicted"][rests], prediction["cause"][rests] = UNDECIDED, CAUSE["noisy_rewards"]
    return prediction | {"noise_floor": np.full(len(batch), np.nan)}
