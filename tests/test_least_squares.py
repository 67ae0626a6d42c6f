"""The least-squares methods learn the same values in any units, and leave redundant directions alone."""

import jax
import numpy as np
import pytest
from linear_reference import key_matrices
from numpy.testing import assert_allclose

import triadjax as tj
from triadjax.algorithms.pseudo_inverse import pseudo_inverse
from triadjax.dynamics import cores

PROBLEM = tj.problems.random_mdp(8, 2, 3, gamma=0.5, seed=1)
PHI, UNITS = PROBLEM.features, 10.0 ** np.arange(-9, 10, 3)
VALUES = PHI @ np.linalg.solve(*key_matrices(PROBLEM)[:2])
# Two separate redundancies, and a feature that takes part in neither.
REDUNDANT = PHI[:, [0, 0, 1, 1, 2]]
IN_EVERY_UNIT = np.array([REDUNDANT * [unit, unit, 1, 3, 1 / unit] for unit in UNITS])
STEP = jax.jit(jax.vmap(tj.algorithms.LSTD().apply, (0, 0, None)))


def learned(result, features):
    return np.einsum("n...d,nd->n...", features, result.weights)


def lstd_weights(stack, dtype="float64"):
    """Where one step on the exact means leads from zero, for each feature matrix."""
    a, b, c = (
        np.array(each, dtype) for each in zip(*(key_matrices(PROBLEM.replace(features=x)) for x in stack), strict=True)
    )
    with cores.exact():
        return np.asarray(STEP({"w": 0 * b}, {"a": a, "b": b, "c": c}, 0)["w"])


def test_runs_and_predictions_reach_the_fixed_point_in_any_units():
    features = np.array([PHI * [unit, 1, 1] for unit in UNITS])
    result = tj.sweep(PROBLEM, "fitted", features=features, steps=100)
    assert_allclose(learned(result, features), [VALUES] * len(UNITS), atol=1e-12)
    error = np.sqrt(PROBLEM.state_weights @ (VALUES - PROBLEM.true_values()) ** 2)
    assert_allclose(result.summary.fixed_point_rmsve, error, rtol=1e-5)
    assert set(result.summary.agreement) == {"agree"}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
def test_redundant_features_share_the_change(dtype, tolerance):
    weights = lstd_weights(IN_EVERY_UNIT, dtype)
    assert_allclose(np.einsum("nsd,nd->ns", IN_EVERY_UNIT, weights), [VALUES] * len(UNITS), atol=tolerance)
    assert_allclose(weights[:, [1, 3]], weights[:, [0, 2]] * [1, 3], rtol=tolerance)


def test_fitted_q_does_not_depend_on_units():
    features = np.stack([IN_EVERY_UNIT, IN_EVERY_UNIT[:, ::-1]], 2)
    result = tj.sweep(PROBLEM.replace(features=features[0]), "fitted_q", features=features, steps=100, predict=False)
    values = learned(result, features)
    assert_allclose(values, [values[3]] * len(UNITS), atol=1e-11)


def test_the_pseudo_inverse_is_numpys_at_every_rank():
    rng = np.random.default_rng(0)
    matrices = np.array([rng.normal(size=(7, rank)) @ rng.normal(size=(rank, 5)) for rank in range(6)])
    matrices[2:4, :, 1] = 0
    with cores.exact():
        assert_allclose(jax.jit(jax.vmap(pseudo_inverse))(matrices), np.linalg.pinv(matrices, 1e-12), atol=1e-11)


def test_nearly_equal_features_do_not_displace_a_small_one():
    features = np.column_stack([PHI[:, 0], PHI[:, 0].astype("float32"), PHI[:, 1], PHI[:, 1], 1e-9 * PHI[:, 2]])
    assert_allclose(features @ lstd_weights([features] * len(UNITS))[0], VALUES, atol=1e-6)
