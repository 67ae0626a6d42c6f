"""Errors of a weight vector, under the problem's state weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triadjax.dynamics.axes import Axis, combinations
from triadjax.dynamics.cores import in_slices
from triadjax.dynamics.spans import column_space
from triadjax.problems import Problem

MEASURES = ("rmsve", "rmspbe", "rmsbe", "weight_norm")


def scoring_axes(problem: Problem, features: Axis, gamma: Axis) -> dict[str, Axis]:
    """The inputs that `errors` needs, worked out once for each feature matrix and discount.

    With an orthonormal basis of the weighted features, the value error takes d² multiply-adds however many states
    there are: it is the error inside their span, plus a constant for the part of the true values outside it.
    """
    count, root = len(features.index), np.sqrt(problem.state_weights)
    pairs, pair = combinations([features.index, gamma.index], count)
    features, gamma = features.take(pairs), gamma.take(pairs)
    used, matrix = combinations([features.index], len(pairs))
    discounts, discount = combinations([gamma.index], len(pairs))
    phi = features.take(used).expand()
    weighted = root[:, None] * phi
    basis = in_slices(column_space, weighted)
    values = (root * problem.true_values(gamma.take(discounts).expand()))[discount]
    owners = basis if len(basis) == 1 else basis[matrix]
    inside = (values[:, None] @ owners)[:, 0]
    outside = ((values - (owners @ inside[..., None])[..., 0]) ** 2).sum(-1)
    span = {
        "coordinates": basis.mT @ weighted,
        "basis": basis.mT,
        "values": weighted,
        "next_values": root[:, None] * problem.target_chain @ phi,
    }
    rewards = Axis((root * problem.target_rewards)[None], np.zeros(count, int))
    return {
        "span": Axis(span, matrix[pair]),
        "truth": Axis({"inside": inside, "outside": outside}, pair),
        "rewards": rewards,
    }


def errors(inputs: dict[str, Any], w: jax.Array, names: tuple[str, ...]) -> dict[str, jax.Array]:
    """The squares of the named measures of linear weights `w`."""
    span, truth, squares = inputs["span"], inputs["truth"], {}
    if "rmsve" in names:
        squares["rmsve"] = square_norm(span["coordinates"] @ w - truth["inside"]) + truth["outside"]
    if {"rmsbe", "rmspbe"} & set(names):
        bellman = inputs["rewards"] + inputs["gamma"] * (span["next_values"] @ w) - span["values"] @ w
        squares |= {"rmsbe": square_norm(bellman), "rmspbe": square_norm(span["basis"] @ bellman)}
    squares["weight_norm"] = square_norm(w)
    return {name: squares[name] for name in names}


def square_norm(vector: jax.Array) -> jax.Array:
    return jnp.sum(vector * vector)
