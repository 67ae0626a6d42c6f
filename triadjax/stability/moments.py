"""Exact first and second moments of sampled runs without traces: a jump linear system (Hu and Syed 2019)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from triadjax.stability.certificate import lyapunov_forms
from triadjax.stability.jumps import Jumps

LARGEST_DENSE_OPERATOR = 1200
_LARGEST_SEARCHED = 2**22  # multiply-adds for one product with a matrix-free operator


@dataclass(frozen=True)
class Moments:
    """Steps z ← (I + αG)z of z = (e, 1), with each step's G from `maps` and the step chosen by `jumps`."""

    jumps: Jumps
    maps: dict[str, np.ndarray]  # "step", and "last" for the end of a cycle: (steps, k, k + 1)
    period: int

    @property
    def dim(self) -> int:
        return self.maps["step"].shape[1]

    @property
    def dense(self) -> bool:
        return len(self.jumps.occupancy) * self.dim * (self.dim + 1) // 2 <= LARGEST_DENSE_OPERATOR

    @property
    def searchable(self) -> bool:
        """Whether `mean_square_stable` is cheap enough to ask dozens of times."""
        return self.dense or self._independent or self.maps["step"].size * self.dim * self.period <= _LARGEST_SEARCHED

    def mean_radius(self, alpha: float) -> float:
        matrices = {name: np.eye(self.dim) + alpha * maps[..., :-1] for name, maps in self.maps.items()}
        if len(self.jumps.occupancy) * self.dim > LARGEST_DENSE_OPERATOR:
            return self._matrix_free_radius(matrices, lambda m, means: m @ means, (self.dim, 1))
        return self._radius(self._cycle({name: self._operator(m) for name, m in matrices.items()}))

    def mean_square_radius(self, alpha: float) -> float:
        if self.dense:
            return self._radius(self._second_moments(alpha)[np.ix_(self._errors, self._errors)])
        matrices = {name: np.eye(self.dim) + alpha * maps[..., :-1] for name, maps in self.maps.items()}
        return self._matrix_free_radius(matrices, lambda m, moments: m @ moments @ m.mT, (self.dim, self.dim))

    def mean_square_stable(self, alpha: float) -> float:
        """1, 0, or NaN if the search for an eigenvalue fails."""
        if not self.dense:
            margin = self._independent_limit - alpha if self._independent else 1 - self.mean_square_radius(alpha)
            return np.heaviside(margin, 0)
        # Whether feeding in the identity leaves a positive definite moment: a solve, cheaper than the radius.
        operator, (i, j) = self._second_moments(alpha)[np.ix_(self._errors, self._errors)], np.triu_indices(self.dim)
        modes = len(self.jumps.occupancy)
        try:
            packed = np.linalg.solve(np.eye(len(operator)) - operator, np.tile(i == j, modes).astype(float))
            moments = np.zeros((modes, self.dim, self.dim))
            moments[:, j, i] = packed.reshape(modes, -1)
            return bool((np.linalg.eigvalsh(moments) > 0).all())
        except np.linalg.LinAlgError:
            return False

    def stationary(self, alpha: float) -> np.ndarray:
        """The long-run mean of zzᵀ, if the mean square is stable and the operator is dense."""
        operator, (i, j) = self._second_moments(alpha), np.triu_indices(self.dim + 1)
        one = np.tile(i == self.dim, len(self.jumps.occupancy))
        packed = np.zeros(len(one))
        packed[one] = self.jumps.occupancy
        feed = operator[np.ix_(~one, one)] @ packed[one]
        packed[~one] = np.linalg.solve(np.eye(len(feed)) - operator[np.ix_(~one, ~one)], feed)
        moment = np.zeros((self.dim + 1, self.dim + 1))
        moment[i, j] = moment[j, i] = packed.reshape(-1, len(i)).sum(0)
        return moment

    @property
    def _independent(self) -> bool:
        return len(self.jumps.occupancy) == 1 and "last" not in self.maps

    @cached_property
    def _independent_limit(self) -> float:
        """With independent steps the stable α are those below 1 / radius of P → the Lyapunov form of mean GᵀPG."""
        steps, chance = self.maps["step"][..., :-1], self.jumps.probability
        mean, weighted = np.tensordot(chance, steps, 1), (chance[:, None, None] * steps).reshape(-1, self.dim)
        if not np.isfinite(mean).all() or np.linalg.eigvals(mean).real.max() >= 0:
            return 0.0

        def advance(form: np.ndarray) -> np.ndarray:
            spread = weighted.T @ (form.reshape(mean.shape) @ steps).reshape(weighted.shape)
            return lyapunov_forms(mean[None], spread[None]).ravel()

        return 1 / _largest_modulus(advance, np.eye(self.dim).ravel(), basis=8)

    @cached_property
    def _errors(self) -> np.ndarray:
        """Which packed entries of zzᵀ belong to eeᵀ."""
        return np.tile(np.triu_indices(self.dim + 1)[1] < self.dim, len(self.jumps.occupancy))

    @cached_property
    def _polynomials(self) -> dict[str, list[np.ndarray]]:
        """The operator on the upper triangles of each mode's zzᵀ, by powers of α."""
        i, j = np.triu_indices(self.dim + 1)

        def operator(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            blocks = []
            for mode in range(len(self.jumps.occupancy)):
                rows = self.jumps.source == mode
                a, b = (side[rows].reshape(rows.sum(), -1) for side in (left, right))
                product = ((a.T * self.jumps.flow[rows].T[:, None]) @ b).reshape(-1, *[self.dim + 1] * 4)
                block = product[:, i[:, None], i, j[:, None], j] + (i != j) * product[:, i[:, None], j, j[:, None], i]
                blocks.append(block.reshape(-1, len(i)))
            return np.hstack(blocks)

        polynomials = {}
        for name, maps in self.maps.items():
            g = np.pad(maps, ((0, 0), (0, 1), (0, 0)))
            one = np.broadcast_to(np.eye(self.dim + 1), g.shape)
            polynomials[name] = [operator(one, one), operator(g, one) + operator(one, g), operator(g, g)]
        return polynomials

    def _second_moments(self, alpha: float) -> np.ndarray:
        return self._cycle({name: a + alpha * (b + alpha * c) for name, (a, b, c) in self._polynomials.items()})

    def _operator(self, matrices: np.ndarray) -> np.ndarray:
        modes = range(len(self.jumps.occupancy))
        blocks = [
            np.tensordot(self.jumps.flow[rows].T, matrices[rows], 1) for rows in map(self.jumps.source.__eq__, modes)
        ]
        return np.hstack([block.reshape(-1, self.dim) for block in blocks])

    def _cycle(self, operators: dict[str, np.ndarray]) -> np.ndarray:
        if "last" not in operators:
            return operators["step"]
        return operators["last"] @ np.linalg.matrix_power(operators["step"], self.period - 1)

    def _radius(self, operator: np.ndarray) -> float:
        return np.abs(np.linalg.eigvals(operator)).max() ** (1 / self.period) if np.isfinite(operator).all() else np.nan

    def _matrix_free_radius(self, matrices: dict[str, np.ndarray], act: Callable, shape: tuple[int, int]) -> float:
        from scipy.sparse import csr_array

        modes, arrivals = len(self.jumps.occupancy), csr_array(self.jumps.flow.T)
        cycle = [matrices["step"]] * (self.period - 1) + [matrices.get("last", matrices["step"])]

        def advance(moments: np.ndarray) -> np.ndarray:
            for each in cycle:
                moved = act(each, moments.reshape(modes, *shape)[self.jumps.source])
                moments = arrivals @ moved.reshape(len(moved), -1)
            return moments.ravel()

        return _largest_modulus(advance, np.tile((np.eye(*shape) + 0.1).ravel(), modes), basis=40) ** (1 / self.period)


def _largest_modulus(operator: Callable[[np.ndarray], np.ndarray], start: np.ndarray, basis: int) -> float:
    from scipy.sparse import linalg

    matrix = linalg.LinearOperator((len(start),) * 2, operator, dtype=float)
    try:
        return float(abs(linalg.eigs(matrix, 1, v0=start, ncv=basis, tol=1e-10, maxiter=50)[0][0]))
    except linalg.ArpackError:
        return np.nan
