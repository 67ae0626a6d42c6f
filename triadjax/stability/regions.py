"""The regions of weights in which one policy stays greedy, and the modes of the expected update in each."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from triadjax.dynamics.batch import Batch
from triadjax.dynamics.spans import ranks
from triadjax.stability.pieces import Pieces
from triadjax.stability.spectrum import ROUNDING

_WORST_CONDITION = 1e6
_ENTRIES_KEPT = 2**23


class Modes(NamedTuple):
    """A row for each region. Its walls are the leads of each state's greedy action over the other actions."""

    change: np.ndarray  # (regions, n, n + 1)
    values: np.ndarray  # eigenvalues of the change; NaN for a quantity that redundant features conserve
    error: np.ndarray  # (regions,) infinite if the modes cannot be trusted
    condition: np.ndarray
    left: np.ndarray
    right: np.ndarray
    gaps: np.ndarray  # (regions, walls, d) from w to each lead
    moot: np.ndarray  # (regions, walls) that lead cannot matter
    slopes: np.ndarray  # (regions, walls, n) the real part of each mode's lead
    swings: np.ndarray  # and its modulus

    def take(self, rows: np.ndarray | int) -> "Modes":
        return Modes(*(table[rows] for table in self))


class Regions:
    """Those of a few `kinds` of configuration, each derived when it is first met."""

    def __init__(self, kinds: Batch, pieces: Pieces, switches: bool) -> None:
        self.kinds, self.pieces, self.design = kinds, pieces, pieces.design(kinds)
        self.acts, ongoing = kinds.structure.template.core.acts, ~kinds.problem.terminal
        self.live = pieces.world.available & ongoing[:, None]
        self.consulted = ongoing & switches & (self.acts | pieces.world.arrivals.any((0, 1)))  # its greedy action is
        self.known: dict[bytes, Modes] = {}

    def locate(self, kind: np.ndarray, w: np.ndarray) -> tuple[np.ndarray, Modes]:
        """A key to the region that holds each w, and that region's modes."""
        values = np.einsum("csad,cd->asc", self.design[kind], w, order="C") * self.consulted[:, None]
        values = np.where(self.pieces.world.available.T[..., None], values, -np.inf)
        ties = (values == values.max(0)).T
        packed = np.column_stack([kind[:, None].view(np.uint8), np.packbits(ties.reshape(len(w), -1), 1)])
        keys = np.ascontiguousarray(packed).view(f"S{packed.shape[1]}")[:, 0]
        names, firsts, which = np.unique(keys, return_index=True, return_inverse=True)

        if len(self.known) * self.design[0].size > _ENTRIES_KEPT:
            self.known.clear()
        if fresh := [row for row in firsts if keys[row] not in self.known]:
            modes = self._derive(kind[fresh], ties[fresh] / ties[fresh].sum(2, keepdims=True))
            self.known |= {keys[row]: modes.take(number) for number, row in enumerate(fresh)}
        tables = zip(*(self.known[name] for name in names), strict=True)
        return keys, Modes(*map(np.array, tables)).take(which)

    @cached_property
    def _nullity(self) -> np.ndarray:
        """Redundancy is read from the features: any further eigenvalue near zero may be an unstable one."""
        world = self.pieces.world
        updated = self.live & (self.acts | (world.state_weights[:, None] * world.behavior > 0))
        return self.design.shape[-1] - ranks(self.design[:, updated])

    def _derive(self, kind: np.ndarray, greedy: np.ndarray) -> Modes:
        change, dim = self.pieces.maps(self.kinds.take(kind), greedy), self.design.shape[-1]
        matrix, size = np.nan_to_num(change[..., :-1]), change.shape[1]
        values, right = np.linalg.eig(matrix)
        condition = np.linalg.cond(right)
        trusted = (condition < _WORST_CONDITION) & np.isfinite(change).all((1, 2))
        error = ROUNDING * size * condition * np.abs(matrix).max((1, 2))
        null = np.abs(values) <= error[:, None]
        conserved = null & (null.sum(1) <= self._nullity[kind] * (size // dim))[:, None]
        gaps = self._gaps(kind, greedy.argmax(2))
        slopes = gaps @ right[:, :dim]
        return Modes(
            change=change,
            values=np.where(conserved, np.nan, values).astype(complex),
            error=np.where(trusted, error, np.inf),
            condition=condition,
            left=np.linalg.inv(np.where(trusted[:, None, None], right, np.eye(size))).astype(complex),
            right=right.astype(complex),
            gaps=gaps,
            moot=np.count_nonzero(gaps, 2) == 0,
            slopes=slopes.real.copy(),
            swings=np.abs(slopes),
        )

    def _gaps(self, kind: np.ndarray, leader: np.ndarray) -> np.ndarray:
        actions, state = self.live.shape[1], np.flatnonzero(self.consulted)[:, None]
        kind, leader = kind[:, None, None], leader[:, state]
        others = (leader + np.arange(1, actions)) % actions
        gaps = (self.design[kind, state, leader] - self.design[kind, state, others]) * self.live[state, others, None]
        return gaps.reshape(len(kind), len(state) * (actions - 1), self.design.shape[-1])
