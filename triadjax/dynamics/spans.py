"""The spaces that stacks of feature matrices span. The scale of a feature never matters."""

import numpy as np

RANK_TOLERANCE = 1e-13
_CLEAR = 1e-8  # columns this far from dependent need no singular values


def column_space(matrices: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span those of each matrix, then zero columns."""
    units = unit_columns(matrices)[0]
    basis, triangles = np.linalg.qr(units)
    if (doubtful := ~_clearly_full_rank(triangles)).any():
        left, singular, _ = np.linalg.svd(triangles[doubtful], full_matrices=False)
        basis[doubtful] = basis[doubtful] @ (left * _significant(singular)[:, None])
    return basis


def ranks(matrices: np.ndarray) -> np.ndarray:
    triangles = np.asarray(np.linalg.qr(unit_columns(matrices)[0], mode="r"))
    found, doubtful = np.full(len(matrices), triangles.shape[1]), ~_clearly_full_rank(triangles)
    found[doubtful] = _significant(np.linalg.svdvals(triangles[doubtful])).sum(1)
    return found


def null_space(matrices: np.ndarray, nullity: int) -> np.ndarray:
    """Orthonormal columns that each matrix sends to zero."""
    units, norms = unit_columns(matrices)
    directions = np.linalg.svd(units, full_matrices=units.shape[1] < units.shape[2])[2][:, -nullity:]
    return np.linalg.qr((directions / norms).mT)[0]


def completed(columns: np.ndarray) -> np.ndarray:
    """An orthonormal basis that begins with the span of `columns`, and barely turns weights that they barely touch."""
    order = np.argsort(-np.abs(columns).max(2, keepdims=True), 1)
    basis = np.linalg.qr(np.take_along_axis(columns, order, 1), mode="complete")[0]
    return np.take_along_axis(basis, np.argsort(order, 1), 1)


def unit_columns(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    norms = np.sqrt(np.einsum("nij,nij->nj", matrices, matrices))[:, None]
    norms[norms == 0] = 1
    return matrices / norms, norms


def _significant(singular: np.ndarray) -> np.ndarray:
    return singular > RANK_TOLERANCE * singular[:, :1]


def _clearly_full_rank(triangles: np.ndarray) -> np.ndarray:
    squares = triangles[..., : triangles.shape[1]]
    diagonals = np.abs(np.diagonal(squares, axis1=1, axis2=2))
    clear = diagonals.prod(1) > _CLEAR  # unit columns have no singular value much below their determinant
    if (hopeful := ~clear & (diagonals.min(1) > _CLEAR)).any():
        clear[hopeful] = np.abs(np.linalg.inv(squares[hopeful])).max((1, 2)) < 1 / _CLEAR
    return clear
