"""The common ground of the tests on sampled runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from triadjax.dynamics.axes import groups
from triadjax.dynamics.batch import Batch
from triadjax.dynamics.systems import Systems, systems_of
from triadjax.stability.jumps import Jumps, expectation_of, has_infinite_variance, step_maps, step_sizes
from triadjax.stability.moments import Moments
from triadjax.stability.spectrum import Spectrum, spectrum_of

LARGEST_MAPS = 2**24  # entries of one system's per-step matrices


@dataclass(frozen=True)
class Analysis:
    """A batch with what the tests of its sampled runs share, each part derived when first needed."""

    batch: Batch
    systems: Systems
    spectrum: Spectrum

    @staticmethod
    def of(batch: Batch) -> "Analysis":
        systems = systems_of(batch)
        return Analysis(batch, systems, spectrum_of(systems))

    @cached_property
    def jumps(self) -> Jumps:
        return Jumps.of(self.batch)

    @cached_property
    def ranks(self) -> np.ndarray:
        return (~np.isnan(self.spectrum.values)).sum(1)

    @cached_property
    def sizes(self) -> dict[str, np.ndarray]:
        return step_sizes(self.systems.batch, self.origins)

    @cached_property
    def wild(self) -> np.ndarray:
        """Which systems have a trace of infinite variance."""
        return (
            has_infinite_variance(self.systems.batch)
            if self.batch.structure.traced
            else np.zeros(len(self.ranks), bool)
        )

    @property
    def origins(self) -> np.ndarray:
        """Each system's fixed point, as reached from zero."""
        return np.nan_to_num(self.spectrum.settle[..., -1], posinf=0, neginf=0)

    @property
    def _entries(self) -> int:
        return len(expectation_of(self.batch).edges.state) * self.batch.structure.size**2

    def has_maps(self, largest: int) -> bool:
        structure = self.batch.structure
        return not (structure.traced or structure.template.averages) and self._entries <= largest

    def maps(self, wanted: np.ndarray, largest: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        """Slices of the wanted systems, with their per-step maps; none if they have traces or are too large."""
        if not self.has_maps(largest):
            return
        wanted = np.flatnonzero(wanted & (self.ranks > 0))
        for rank, part in groups(self.ranks[wanted]):
            for rows in np.array_split(wanted[part], min(len(part), 1 + len(part) * self._entries // 2**22)):
                basis = self.spectrum.basis[rows, :, :rank]
                yield rows, step_maps(self.systems.batch.take(rows), self.jumps, basis, self.origins[rows])

    def moments(self, wanted: np.ndarray) -> Iterator[tuple[int, Moments]]:
        for rows, maps in self.maps(wanted, LARGEST_MAPS):
            for number, system in enumerate(rows):
                own = {name: table[number] for name, table in maps.items()}
                yield system, Moments(self.jumps, own, int(self.systems.period[system]))
