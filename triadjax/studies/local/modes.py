"""The eigenvalues of a measured linearization, their errors, and the tangent-kernel test."""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from triadjax.studies.local.linearization import Linearization, Measurements


class Modes(NamedTuple):
    """Largest real part first."""

    values: np.ndarray
    errors: np.ndarray
    vector: np.ndarray | None = None  # of the first

    def summary(self) -> tuple[float, float, bool]:
        """The growth, its error, and whether any mode surely grows."""
        return float(self.values[0].real), float(self.errors[0]), bool((self.values.real > self.errors).any())


class Pairs:
    """The batch with repeats of a state and action merged, since they share one value and one gradient."""

    def __init__(self, local: Linearization, measured: Measurements) -> None:
        self.local, self.measured, steps = local, measured, local.steps
        keys = [(state.tobytes(), action) for state, action in zip(steps.state, steps.action.tolist(), strict=True)]
        used = np.flatnonzero(steps.weight > 0)
        self.first = {keys[row]: row for row in used[::-1]}
        self.rows, pair = np.unique([self.first[keys[row]] for row in used], return_inverse=True)
        self.merge = sparse.csr_array((steps.weight[used].astype(float), (pair, used)), (len(self.rows), len(keys)))
        self.own = np.asarray(measured.kernel).diagonal()[self.rows] * self.merge.sum(1)

    def kernel_ratio(self, gamma: float) -> float:
        kernel = np.asarray(self.measured.kernel)
        spread, weight = np.abs(kernel), np.zeros(len(kernel), kernel.dtype)
        np.fill_diagonal(spread, 0)
        weight[self.rows] = self.merge.sum(1)
        ratios = (1 + gamma) * (spread @ weight)[self.rows] / ((1 - gamma) * self.own)
        return float(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).max())

    def closed(self) -> bool:
        """Whether every pair that is bootstrapped from is also updated."""
        steps = self.local.steps
        read = steps.next_available if steps.next_policy is None else steps.next_policy > 0
        rows, actions = np.nonzero(read & (steps.weight * steps.discount > 0)[:, None])
        return all((steps.next_state[i].tobytes(), a) in self.first for i, a in zip(rows, actions, strict=True))

    def modes(self, curvature: bool, rounding: float) -> Modes:
        if projection := self.measured.projections.get(curvature):
            matrix, leak = np.asarray(projection.matrix, float), float(projection.leak)
        else:  # with Q and Y the Jacobians of values and targets, QᵀW(Y − Q) and W(Y − Q)Qᵀ share their spectrum
            matrix, leak = self.merge @ (self._of(self.measured.next_kernel) - self._of(self.measured.kernel)), 0.0
        scale = np.linalg.norm(matrix) + self.own.sum()
        if not np.isfinite(scale):
            return Modes(np.full(1, np.nan, complex), np.full(1, np.nan))
        values, left, right = linalg.eig(matrix, left=True, check_finite=False)
        condition = 1 / np.abs((left.conj() * right).sum(0))
        errors = condition * (rounding * scale + leak * np.abs(right[-1]))
        # Rounding splits a defective zero by about its square root.
        resolved = np.flatnonzero(np.abs(values) > scale * np.minimum(condition * rounding, np.sqrt(rounding)))
        if not len(resolved):
            return Modes(np.zeros(1, complex), np.full(1, np.sqrt(rounding) * scale))
        order = resolved[np.argsort(-values.real[resolved], kind="stable")]
        return Modes(values[order], errors[order], right[:, order[0]])

    def shares(self, modes: Modes) -> np.ndarray:
        """Each transition's term of Re vᴴJv, for the leading unit eigenvector v."""
        local, vector = self.local, modes.vector
        if vector is None:
            return np.zeros(len(local.steps.weight))
        if projection := self.measured.projections.get(local.curvature):
            parts = np.stack([vector.real, vector.imag]).astype(projection.basis.dtype)
            return np.asarray(local.shares(projection.basis, parts), float)
        moved, ahead = self._of(self.measured.kernel) @ vector, self._of(self.measured.next_kernel) @ vector
        return local.steps.weight * (moved.conj() * (ahead - moved)).real / (vector.conj() @ moved[self.rows]).real

    def _of(self, kernel: Any) -> np.ndarray:
        return np.asarray(kernel)[:, self.rows].astype(float)
