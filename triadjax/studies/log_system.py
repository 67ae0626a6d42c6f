"""The matrices of TD on a log: C = mean ρxxᵀ, B = mean ρxx'ᵀ and A = C − γB, and what they say about stability.

They are written out, not derived from the rules' `update`, so that a log costs two matrix products and no compilation.
Probing `update` takes twice the arithmetic, and compiles for each block length. A test holds the two together.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg

from triadjax.problems.logged import Log

_REDUNDANT = 1e-13  # an eigenvalue of the features' correlations, relative to the largest
_ROUNDING = 1e-13
_MOST_TURNS = 30


def moment_sums(log: Log, rows: np.ndarray) -> np.ndarray:
    """The sums of ρxxᵀ and ρxx'ᵀ over these rows."""
    sums = np.zeros((2, log.dim, log.dim))
    for now, following, rho in log.batches(rows, log.rho):
        weighted = now.T * rho
        sums[0] += weighted @ now
        sums[1] += weighted @ following
    return sums


def shares_weights(log: Log) -> bool:
    """Whether an update in one of the log's states changes the value of another."""
    if log.ids is not None:
        seen = log.feature_table()[np.union1d(log.ids[0], log.ids[1][~log.terminated])]
    else:
        distinct: set[bytes] = set()
        for now, following, _ in log.batches(np.arange(len(log)), log.rho):
            distinct |= {row.tobytes() for row in np.concatenate([now, following]) + 0}
            if len(distinct) > log.dim + 1:
                return True
        seen = np.stack([np.frombuffer(row) for row in distinct])
    seen = seen[seen.any(1)]
    if len(seen) > log.dim:
        return True
    units = seen / np.linalg.norm(seen, axis=1, keepdims=True)
    return not np.allclose(units @ units.T, np.eye(len(units)), atol=1e-9)


class LogSystem:
    """C and B on the span of the features. The weights never move outside it."""

    def __init__(self, moments: np.ndarray) -> None:
        c = moments[0]
        seen = np.flatnonzero(np.diag(c) > 0)
        scale = np.sqrt(np.diag(c)[seen])
        spread, directions = np.linalg.eigh(c[np.ix_(seen, seen)] / np.outer(scale, scale))
        kept = spread > _REDUNDANT * spread.max(initial=0)
        directions, b = directions / scale[:, None], moments[1][np.ix_(seen, seen)]
        whiten, null = directions[:, kept] / np.sqrt(spread[kept]), directions[:, ~kept]
        span = np.linalg.qr(null, mode="complete")[0][:, null.shape[1] :] if null.size else np.eye(len(seen))
        self.basis = np.eye(len(c))[:, seen] @ span
        self.c, self.b = self.basis.T @ moments @ self.basis
        # Projecting mixes features of all sizes, so it is done only where next features leave the span and it matters.
        leaves = (np.abs(b @ null) > 1e-6 * scale[:, None]).any()
        self.whitened = whiten.T @ b @ (span @ span.T @ whiten if leaves else whiten)
        condition = spread.max(initial=1) / spread[kept].min(initial=1)
        # The error of each method's margin.
        self.rounding = _ROUNDING * np.array([np.abs([self.c, self.b]).max(initial=0), *[10 + condition / 100] * 2])

    def eigenvalues(self, gamma: float) -> np.ndarray:
        return np.sort_complex(np.linalg.eigvals(self.c - gamma * self.b))

    @cached_property
    def multipliers(self) -> np.ndarray:
        """The eigenvalues of C⁻¹B."""
        return np.linalg.eigvals(self.whitened)

    def modes(self, gamma: float) -> list[np.ndarray]:
        """Each method's margin, and then the mean's step-size limit, in every mode. A conjugate pair counts once."""
        values, multipliers = (each[each.imag >= 0] for each in (self.eigenvalues(gamma), self.multipliers))
        singular = np.linalg.svd(np.eye(len(self.c)) - gamma * self.whitened, compute_uv=False)
        limits = 2 * values.real.clip(0) / np.maximum(np.abs(values) ** 2, 1e-300)
        return [values.real, 1 - gamma * np.abs(multipliers), singular, limits]

    def figures(self, gamma: float, original: "LogSystem") -> list[float]:
        """A resample's least modes. LSTD's is negative if a singular A lies between this and the original."""
        if not len(self.c):  # every ratio is 0
            return [0.0] * 4
        td, fitted, lstd, limit = (each.min() for each in self.modes(gamma))
        crossings = sum(np.count_nonzero(gamma * system.multipliers.real > 1) for system in (self, original))
        return [td, fitted, lstd * (-1) ** crossings, limit]

    def critical_gamma(self, method: str, gamma: float) -> float:
        """The least discount at which `method` fails, or NaN. `gamma` is sure to be among those tried."""
        if method != "td":
            real = self.multipliers[self.multipliers.imag == 0].real
            values = np.abs(self.multipliers) if method == "fitted" else real
            return float(1 / values.max()) if (values > 1 + 1e-9).any() else np.nan
        if self.eigenvalues(0)[0].real <= self.rounding[0]:  # the features' scales hide a mode at every discount
            return np.nan
        # TD's safe discounts need not form an interval, so climb to the first failure before closing in.
        ladder = np.union1d(np.linspace(0, 1, 41), gamma).clip(max=1 - 1e-9)
        for low, high in pairwise(ladder):
            if self.eigenvalues(high)[0].real < 0:
                from scipy.optimize import brentq  # a third of a second that a stable log never needs

                return float(brentq(lambda gamma: self.eigenvalues(gamma)[0].real, low, high, xtol=1e-9))
        return np.nan

    def mean_square_limit(self, log: Log, gamma: float) -> float:
        """The step-size limit of TD on rows drawn one at a time, from below. The mean update must be stable.

        With G = ρx(x − γx')ᵀ, α is safe if AᵀP + PA − α mean GᵀPG is positive definite for some such P. Every turn of
        this power iteration gives a safe α, and they rise to the limit.
        """
        a, basis, rows, safe = self.c - gamma * self.b, self.basis, np.arange(len(log)), 0.0
        decrease = self.c
        for _ in range(_MOST_TURNS):
            p = basis @ linalg.solve_continuous_lyapunov(a.T, decrease) @ basis.T
            noise = np.zeros_like(p)
            for now, following, weight in log.batches(rows, log.rho**2 / len(log)):
                size = np.sqrt((weight * np.einsum("ij,ij->i", now @ p, now)).clip(0))
                difference = (now - gamma * following) * size[:, None]
                noise += difference.T @ difference
            noise = basis.T @ noise @ basis
            previous, safe = safe, max(safe, 1 / linalg.eigvalsh(noise, decrease)[-1])
            if safe < previous * (1 + 1e-3):
                break
            decrease = noise * safe + 1e-7 * self.c
        return float(safe)
