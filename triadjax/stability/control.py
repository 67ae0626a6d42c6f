"""Verdicts for expected linear control. Each is a proof; without one, the answer is `undecided` and a local rate.

The update is affine wherever one policy stays greedy. From the init, the modes of each such region say how long the
run surely stays in it, so the analysis leaps that far and looks again, until it can show that the run never leaves.
"""

import jax
import numpy as np

from triadjax.algorithms.control import ExpectedSarsa, FittedQ, QLearning, Sarsa
from triadjax.dynamics import cores
from triadjax.dynamics.axes import groups
from triadjax.dynamics.batch import Batch
from triadjax.stability.pieces import Facts, Pieces, log_growth
from triadjax.stability.regions import Modes, Regions
from triadjax.stability.verdicts import CAUSE, CONVERGES, DECISIVE_GROWTH, DIVERGES, Columns, unpredicted

MAX_WEIGHTS, MAX_PAIRS = 256, 1024
_MOST_LEAPS, _MOST_REGIONS, _LONGEST_LEAP = 200, 32, 2.0**47
_LEAP_GROWTH = 1.0  # the most that the log of a mode grows in one leap
_SLACK = 1e-7  # a margin or a mode counts if it is at least this share of the terms that make it up
_ENTRIES_AT_ONCE = 2**21


def predict_control(batch: Batch) -> Columns:
    size, pairs = batch.structure.size, batch.problem.available.size
    pieces = Pieces.of(batch)
    if not (facts := pieces.facts(batch)).piecewise:
        return unpredicted(len(batch), "nonlinear")
    if size > MAX_WEIGHTS or pairs > MAX_PAIRS:
        return unpredicted(len(batch), "too_large")
    # Configurations of one kind have the same regions, so they are analysed together.
    kind = _kinds(batch, facts)[1]
    order = np.argsort(kind, kind="stable")
    entries = size * (size + pairs) + 128 + pairs**2 * np.diff(kind[order], prepend=0)
    blocks = [order[rows] for _, rows in groups(entries.cumsum() // _ENTRIES_AT_ONCE)]
    tables = cores.in_parallel(lambda rows: _Analysis(batch.take(rows), pieces, facts).predict(), blocks)
    place = np.argsort(order)
    return {name: np.concatenate([table[name] for table in tables])[place] for name in tables[0]}


def _kinds(batch: Batch, facts: Facts) -> tuple[Batch, np.ndarray]:
    """The distinct updates, at a step size of 1 if that only scales them, and the one that each configuration has."""
    return batch.where(alpha=1.0).distinct("init") if facts.proportional else batch.distinct("init")


class _Analysis:
    def __init__(self, batch: Batch, pieces: Pieces, facts: Facts) -> None:
        self.batch, self.pieces = batch, pieces
        self.scale = batch.column("alpha") if facts.proportional else np.ones(len(batch))
        self.kinds, self.kind = _kinds(batch, facts)
        self.regions = Regions(self.kinds, pieces, facts.switches)
        self.result = unpredicted(len(batch), "uncertified")

    def predict(self) -> Columns:
        rows, rule = np.arange(len(self.batch)), self.batch.structure.template
        if type(rule) in (QLearning, Sarsa, ExpectedSarsa, FittedQ) and not self.regions.acts:
            modulus = self.contraction()
            sure = modulus < 1 - 1e-12
            rate = np.log(np.maximum(modulus[sure], 1e-300))
            self.record(rows[sure], predicted=CONVERGES, cause=CAUSE["none"], stable=1, predicted_rate=rate)
            self.record(rows[sure], horizon=2 * DECISIVE_GROWTH / -rate)
            rows = rows[~sure]
        if len(rows):
            self.follow(rows)
        return self.result

    def record(self, rows: np.ndarray, **columns: object) -> None:
        for name, column in columns.items():
            self.result[name][rows] = column

    def contraction(self) -> np.ndarray:
        """A bound on how far one step can stretch the largest difference between two tables of values.

        The values change by M(r + γPY − q), and no maximum or mean Y moves further than q does.
        """
        live = self.regions.live.ravel()
        response = self.regions.design.reshape(len(self.kinds), len(live), -1) @ self.pieces.responses(self.kinds)
        moves = live & response.any(2)  # the other values never change, or are never used
        response = response * moves[:, :, None]
        own = np.diagonal(response, axis1=1, axis2=2)
        others = np.abs(response * moves[:, None]).sum(2) - np.abs(own)
        arrivals = self.pieces.world.arrivals.reshape(len(live), -1)
        ahead = np.abs(response @ arrivals).sum(2) * self.kinds.column("gamma")[:, None]
        scale = self.scale[:, None]
        stretch = np.abs(1 - scale * own[self.kind]) + scale * (others + ahead)[self.kind]
        return np.where(moves[self.kind], stretch, 0).max(1)

    def follow(self, rows: np.ndarray) -> None:
        """Leap from region to region until each of these runs is certified, or the budget is spent."""
        structure = self.batch.structure
        y = np.asarray(jax.vmap(structure.start)(self.batch.axes["init"].take(rows).expand()))
        time, crossings, previous = np.zeros(len(rows)), np.zeros(len(rows), int), None
        for _ in range(_MOST_LEAPS):
            region, modes = self.regions.locate(self.kind[rows], y[:, : structure.dim])
            crossings += previous is not None and region != previous
            motion = _Motion(modes, self.scale[rows, None], y)
            settled, steps = self.certify(rows, motion, time), motion.safe_steps()
            y = motion.after(steps)
            going = ~settled & (crossings < _MOST_REGIONS) & (np.abs(y).max(1) < 1e50) & (steps < _LONGEST_LEAP)
            rows, y, time, crossings, previous = (table[going] for table in (rows, y, time + steps, crossings, region))
            if not len(rows):
                break

    def certify(self, rows: np.ndarray, motion: "_Motion", time: np.ndarray) -> np.ndarray:
        """Record what can be proved about runs that have come this far, and say of which there is no more to learn."""
        rate, fastest, amount = motion.rate, motion.fastest, np.abs(motion.amount)
        decays, grows, everywhere = rate < -motion.error, rate > motion.error, motion.modes.moot.all(1)
        stays = (motion.room > motion.harm(np.where(decays, -1 / np.expm1(rate), 0))).all(1)
        converges = (stays & decays.all(1)) | motion.still
        diverges = stays & (grows & (amount > motion.noise))[motion.top]
        if diverges.any():
            diverges &= everywhere | motion.outruns(~decays)

        stable = np.select([diverges | (everywhere & grows.any(1)), everywhere & decays.all(1)], [0, 1], np.nan)
        handicap = np.where(diverges, np.linalg.norm(amount, axis=1) / amount[motion.top], 1)
        horizon = 2 * (time + (DECISIVE_GROWTH + np.log(motion.modes.condition * handicap)) / np.abs(fastest))
        cause = np.where((motion.value.real > motion.error).any(1), CAUSE["structural"], CAUSE["step_size"])
        self.record(rows, predicted_rate=fastest, stable=stable)
        self.record(rows[converges], predicted=CONVERGES, cause=CAUSE["none"], horizon=horizon[converges])
        self.record(rows[diverges], predicted=DIVERGES, cause=cause[diverges], horizon=horizon[diverges])
        self.result["fragile"][rows] |= motion.tied  # rounding may then send the run along another path
        return converges | diverges | everywhere


class _Motion:
    """Runs at the weights y, while they stay in their regions: step j adds Σ amount · (1 + value)^j of the modes."""

    def __init__(self, modes: Modes, scale: np.ndarray, y: np.ndarray) -> None:
        self.modes, self.y, self.dim = modes, y, modes.gaps.shape[2]
        point, absent = np.column_stack([y, np.ones(len(y))]), np.isnan(modes.values)
        self.first, terms = scale * _times(modes.change, point), scale * _times(np.abs(modes.change), np.abs(point))
        self.still = ~terms.any(1)
        amount, self.noise = _times(modes.left, self.first), _SLACK * _times(np.abs(modes.left), terms)
        drifts = (absent & (np.abs(amount) > _SLACK * terms.max(1, keepdims=True))).any(1)
        self.error = np.where(drifts, np.inf, scale[:, 0] * modes.error)[:, None]
        self.amount, self.value = np.where(absent, 0, amount), np.where(absent, -1, scale * modes.values)
        self.monotone = (self.value.imag == 0) & (self.value.real >= -1)
        self.rate = log_growth(self.value)
        self.top = np.arange(len(y)), self.rate.argmax(1)
        self.fastest = self.rate[self.top]

        lead, size = _times(modes.gaps, y[:, : self.dim]), _times(np.abs(modes.gaps), np.abs(y[:, : self.dim]))
        self.room = np.where(modes.moot, np.inf, lead - _SLACK * size)
        self.tied = (~modes.moot & (np.abs(lead) < 1e-12 * size)).any(1)

    def harm(self, counts: np.ndarray) -> np.ndarray:
        """The most that each lead can lose to so many first steps of each mode. A monotone one pushes only one way."""
        counts = np.where(self.monotone, counts / 2, counts)
        signed = _times(self.modes.slopes, counts * self.monotone * self.amount.real)
        return np.maximum(_times(self.modes.swings, counts * np.abs(self.amount)) - signed, 0)

    def outruns(self, lasting: np.ndarray) -> np.ndarray:
        """Whether the fastest mode widens every lead by more than the other `lasting` ones can narrow it."""
        (each, top), amount, rivals = self.top, self.amount[self.top][:, None], 1.0 * lasting
        rivals[self.top] = 0
        doubt = _SLACK * _times(np.abs(self.modes.gaps), np.abs(self.modes.right[each, : self.dim, top] * amount))
        widens = self.modes.slopes[each, :, top] * amount.real > self.harm(rivals) + doubt
        return (self.modes.moot | widens).all(1) & self.monotone[self.top]

    def safe_steps(self) -> np.ndarray:
        """How many steps surely start inside the region.

        In t steps a lead loses at most t · fall + t² · bend / 2, as |(1 + value)^j − 1| ≤ j |value| max(1, e^(j·rate)).
        """
        growing = self.rate > 0
        fall = -_times(self.modes.gaps, self.first[:, : self.dim])
        bend = _times(self.modes.swings, np.abs(self.amount * self.value) * np.exp(_LEAP_GROWTH * growing))
        root = np.sqrt(fall**2 + 2 * bend * self.room)
        reach = np.where(fall > 0, 2 * self.room / (root + fall), (root - fall) / bend)
        reach = np.where(self.room > 0, np.where(self.modes.moot | ((fall <= 0) & (bend == 0)), np.inf, reach), 0)
        longest = np.where(growing[self.top], _LEAP_GROWTH / self.fastest, np.inf).clip(max=_LONGEST_LEAP)
        last = np.minimum(reach.min(1, initial=np.inf), longest)
        return np.where(np.isfinite(self.error[:, 0] + last), np.floor(last) + 1, 1)

    def after(self, steps: np.ndarray) -> np.ndarray:
        value, steps = self.value, steps[:, None]
        turn = self.rate + 1j * np.arctan2(value.imag, 1 + value.real)
        sums = np.where(value == 0, steps, np.expm1(steps * turn) / value)
        return self.y + np.where(steps > 1, _times(self.modes.right, self.amount * sums).real, self.first)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("cij,cj->ci", matrices, vectors)
