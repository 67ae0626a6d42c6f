"""A cheap proof that small steps are stable in mean square, and therefore along almost every path."""

import numpy as np

from triadjax.stability.jumps import Jumps

_REFINEMENTS = 2


def certified_scale(jumps: Jumps, matrices: np.ndarray) -> np.ndarray:
    """For steps e ← (I + αG)e with these (systems, steps, k, k) G, an α below which the mean square decays; else 0.

    In mode s take V = eᵀ(P + αQ_s)e, where P is a Lyapunov function of the mean and Q_s offsets the way that mode
    differs from the mean. One step then changes V by α·eᵀ(−R + αX_s + α²Y_s)e on average, with R positive definite.
    """
    count, _, size, _ = matrices.shape
    chance, modes = jumps.flow.sum(1)[:, None, None], len(jumps.occupancy)
    weighted = chance * matrices
    local = jumps.by_source(weighted)
    mean = np.tensordot(local, jumps.occupancy, (1, 0))

    def spread(form: np.ndarray) -> np.ndarray:
        return jumps.by_source(weighted.mT @ (form @ matrices))

    # The best R is the one that the noise itself would reproduce.
    decay = np.tile(np.eye(size), (count, 1, 1))
    for _ in range(_REFINEMENTS):
        noise = np.tensordot(spread(lyapunov_forms(mean, decay)), jumps.occupancy, (1, 0))
        decay = noise / np.trace(noise, axis1=1, axis2=2)[:, None, None] + 1e-3 / size * np.eye(size)
    form = lyapunov_forms(mean, decay)
    decay = -_twice_symmetric(form @ mean[:, None])  # recomputed, so that the solver's accuracy is not relied on

    chain = jumps.by_source(jumps.flow[:, None])[:, 0]
    deviation = (_twice_symmetric(form @ local) + decay).reshape(count, modes, -1)
    offsets = (np.linalg.inv(np.eye(modes) - chain + jumps.occupancy) @ deviation).reshape(count, modes, size, size)
    next_offsets = (jumps.flow / chance[:, 0] @ offsets.reshape(count, modes, -1)).reshape(matrices.shape)
    second = spread(form) + _twice_symmetric(jumps.by_source(next_offsets @ weighted))
    x, y, dip = _largest(second, decay), _largest(spread(next_offsets), decay), _largest(-offsets, form)
    return np.nan_to_num(np.minimum(2 / (x + np.sqrt(x**2 + 4 * y)), 1 / dip))


def _twice_symmetric(matrices: np.ndarray) -> np.ndarray:
    return matrices + matrices.mT


def _largest(forms: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The least c ≥ 0 with forms ≤ c·reference in every mode; inf unless the reference is clearly positive definite."""
    finite = np.isfinite(forms).all((1, 2, 3), keepdims=True) & np.isfinite(reference).all((1, 2, 3), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(finite, reference, 0))
    definite = values[..., :1, None] > 1e-12 * np.abs(values[..., -1:, None])
    whiten = vectors / np.sqrt(np.where(definite, values[..., None, :], 1))
    largest = np.linalg.eigvalsh(whiten.mT @ np.where(finite, forms, 0) @ whiten)[..., -1].max(1)
    return np.where(definite.ravel(), np.maximum(largest, 0), np.inf)


def lyapunov_forms(mean: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """The P with ḠᵀP + PḠ = −R."""
    from scipy.linalg import lapack, schur

    forms = np.empty_like(mean)
    for form, matrix, decay in zip(forms, mean, decays, strict=True):
        triangle, basis = schur(matrix, check_finite=False)
        solution, scale, _ = lapack.dtrsyl(triangle, triangle, -basis.T @ decay @ basis, trana="T")
        form[:] = basis @ solution @ basis.T / scale
    return _twice_symmetric(forms)[:, None] / 2
