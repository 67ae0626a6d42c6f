"""Eigenvalues of the expected update, with error bars, on the space in which the weights can move."""

from dataclasses import dataclass

import numpy as np

from triadjax.dynamics import cores, spans
from triadjax.dynamics.axes import combinations, groups
from triadjax.dynamics.systems import Systems

ROUNDING = 32 * np.finfo(float).eps  # the error of a derived entry, relative to its magnitude


@dataclass(frozen=True)
class Spectrum:
    """For each system, the modes of A, where the expected change is b − Ay. Absent modes are NaN or zero vectors."""

    change: np.ndarray  # (systems, n, n + 1) [−A | b], over one cycle
    magnitude: np.ndarray
    basis: np.ndarray  # (systems, n, n) orthonormal columns that span every possible change
    values: np.ndarray  # (systems, n)
    errors: np.ndarray  # first-order bounds, which are huge near a Jordan block
    right: np.ndarray  # unit columns
    left: np.ndarray  # rows, with left @ right = I
    condition: np.ndarray  # (systems,) no transient outgrows the modes by more than this
    settle: np.ndarray  # (systems, n, n + 1) from (y, 1) to the change that reaches the fixed point

    def reduced(self, system: int) -> tuple[np.ndarray, np.ndarray]:
        """One system's basis, without padding, and A in that basis."""
        basis = self.basis[system][:, ~np.isnan(self.values[system])]
        return basis, -basis.T @ self.change[system, :, :-1] @ basis


def spectrum_of(systems: Systems) -> Spectrum:
    change, magnitude = systems.per_period()
    count, size = change.shape[:2]
    basis, ranks = _moving_space(systems, change, magnitude)
    values, errors = np.full((count, size), np.nan, complex), np.zeros((count, size))
    right, left = np.zeros((2, count, size, size), complex)
    condition, settle = np.ones(count), np.zeros_like(change)

    def decompose(rows: np.ndarray) -> None:
        rank = ranks[rows[0]]
        moves, scale, span = change[rows], magnitude[rows, :, :-1], basis[rows, :, :rank]
        matrix = -moves[..., :-1]
        if rank < size:
            matrix, moves, scale = span.mT @ matrix @ span, span.mT @ moves, scale + scale.max((1, 2), keepdims=True)
        finite = np.isfinite(matrix).all((1, 2))
        found, vectors = np.linalg.eig(np.where(finite[:, None, None], matrix, 0))
        duals, settled = _inverse(vectors), _inverse(matrix) @ moves
        residual = np.abs(matrix @ vectors - vectors * found[:, None]).sum(2, keepdims=True)
        sizes = np.abs(duals)
        error = sizes @ residual
        if rank < size:
            vectors, duals, settled = span @ vectors, duals @ span.mT, span @ settled
            sizes = np.abs(duals)
        error += ROUNDING * sizes @ (scale @ np.abs(vectors).sum(2, keepdims=True))
        values[rows, :rank], errors[rows, :rank] = found, np.where(error[..., 0] >= 0, 4 * error[..., 0], np.inf)
        right[rows, :, :rank], left[rows, :rank], settle[rows] = vectors, duals, settled
        condition[rows] = np.fmin(np.sqrt(rank * (sizes**2).sum((1, 2))), np.inf)

    pieces = int(np.clip(count * size**2 // 4096, 1, cores.CORES))
    parts = [part for rank, rows in groups(ranks) if rank for part in np.array_split(rows, min(pieces, len(rows)))]
    cores.in_parallel(decompose, parts)
    return Spectrum(change, magnitude, basis, values, errors, right, left, condition, settle)


def _moving_space(systems: Systems, change: np.ndarray, magnitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis, and its size, of what is left once the quantities that redundant features conserve are removed.

    Redundancy is read from the features, never from A: a tiny eigenvalue may be an unstable one. Whether a redundant
    direction is conserved is read from the update, since ridge or a target network does move along it.
    """
    batch, (count, size) = systems.batch, change.shape[:2]
    basis, ranks = np.tile(np.eye(size), (count, 1, 1)), np.full(count, size)
    used, matrix = combinations([batch.axes["features"].index], count)
    visited = batch.axes["features"].take(used).expand()[:, batch.state_weights > 0]
    dim = visited.shape[-1]
    nullities = dim - cores.in_slices(spans.ranks, visited)
    copies = size // dim if size % dim == 0 else 1
    for nullity, rows in groups(nullities[matrix]):
        if not nullity:
            continue
        owners, owner = np.unique(matrix[rows], return_inverse=True)
        null = spans.null_space(visited[owners], nullity)[owner]
        candidates = np.zeros((len(rows), size, copies * nullity))
        for copy in range(copies):
            candidates[:, copy * dim : (copy + 1) * dim, copy * nullity : (copy + 1) * nullity] = null
        units = magnitude[rows].max(1, keepdims=True)
        units[..., :-1] = units[..., :-1].max(2, keepdims=True)
        relative = np.nan_to_num(change[rows] / np.maximum(units, 1e-300))
        mixtures, motion, _ = np.linalg.svd(candidates.mT @ relative, full_matrices=False)
        for conserved, part in groups((motion < 1e-12).sum(1)):
            if conserved:
                complete = spans.completed(candidates[part] @ mixtures[part][..., -conserved:])
                basis[rows[part]] = np.pad(complete[..., conserved:], ((0, 0), (0, 0), (0, conserved)))
                ranks[rows[part]] = size - conserved
    return basis, ranks


def _inverse(matrices: np.ndarray) -> np.ndarray:
    """Inverses, with NaN for each singular matrix."""
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        singular = ~np.isfinite(np.linalg.slogdet(matrices)[1])[:, None, None]
        return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(matrices.shape[1]), matrices)))
