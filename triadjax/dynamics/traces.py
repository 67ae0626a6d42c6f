"""The long-run mean of the traces in each state: the fixed point of their affine flow between states."""

from typing import Any

import jax
import numpy as np

from triadjax.dynamics.expectation import PROBE, Expectation, Inputs, columns, namespace

LARGEST_DENSE_SOLVE = 512  # trace entries over all states; a larger solve cannot be differentiated
_CARRIED_AT_ONCE = 2**18  # trace entries over all the steps of a slice


def mean_traces(expectation: Expectation, inputs: Inputs) -> Any:
    """(configurations, 1, states, entries), or None if no trace is live."""
    if not expectation.structure.traced:
        return None
    if len(expectation.state_weights) * sum(expectation.structure.trace_sizes) <= LARGEST_DENSE_SOLVE:
        mass = _solved(expectation, inputs)
    else:
        count = max(map(len, inputs.values()))
        each = (
            {name: rows[i : i + 1] if len(rows) > 1 else rows for name, rows in inputs.items()} for i in range(count)
        )
        mass = np.stack([_iterated(expectation, one) for one in each])
    return (mass / expectation.occupancy[:, None])[:, None]


def decays(expectation: Expectation, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """(configurations, traces, steps) how much of each trace's first entry is carried on, and if all are alike."""
    sizes = [size for size in expectation.structure.trace_sizes if size]
    owner = np.repeat(np.arange(len(sizes)), sizes)
    firsts, uneven = np.cumsum(sizes) - sizes, 1 + np.sin(np.arange(len(owner)) ** 1.5) / 2

    def probe(part: Expectation, number: int) -> tuple[np.ndarray, np.ndarray]:
        own = owner == number
        probes = PROBE * np.stack([np.arange(len(owner)) == firsts[number], own * uneven])
        carried = part.carried(inputs, probes[None, :, None])[..., own] / PROBE
        share = carried[:, 0, :, 0].copy()
        return share, np.isclose(carried[:, -1], share[..., None] * uneven[own], 1e-9, 1e-30).all((1, 2))

    shares, alike = [], []
    for number in range(len(sizes)):
        found = [probe(part, number) for part in expectation.slices(_CARRIED_AT_ONCE // len(owner))]
        shares.append(np.concatenate([share for share, _ in found], 1))
        alike.append(np.all([same for _, same in found], 0))
    padding = len(expectation.edges.state) - shares[0].shape[1]
    return np.pad(np.stack(shares, 1), ((0, 0), (0, 0), (0, padding))), np.stack(alike, 1)


def _solved(expectation: Expectation, inputs: Inputs) -> Any:
    edges, states, size = expectation.edges, len(expectation.state_weights), sum(expectation.structure.trace_sizes)
    maps = columns(_for_each(expectation.carried(inputs, PROBE * np.eye(size + 1, size)[None, :, None]), size + 1))
    xp, count = namespace(maps), len(maps)
    flows = _gathered(maps[..., :-1], edges.probability, edges.next_state * states + edges.state, states**2)
    matrix = flows.reshape(count, states, states, size, size).swapaxes(2, 3).reshape(count, *[states * size] * 2)
    offset = _gathered(maps[..., -1], expectation.probabilities, edges.next_state, states)
    return xp.linalg.solve(np.eye(states * size) - matrix, offset.reshape(count, -1, 1)).reshape(offset.shape)


def _iterated(expectation: Expectation, inputs: Inputs) -> np.ndarray:
    """A trace that decays as a whole takes one solve over the states; what that leaves out is added term by term."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    edges, states, occupancy = expectation.edges, len(expectation.state_weights), expectation.occupancy[:, None]
    (shares,), (alike,) = decays(expectation, inputs)
    moves = edges.next_state, edges.state
    chains = [
        sparse.csc_array((edges.probability * share, moves), (states, states)) for share in shares * alike[:, None]
    ]
    solvers = [splu(sparse.eye_array(states, format="csc") - chain) for chain in chains]
    ends = np.cumsum([size for size in expectation.structure.trace_sizes if size])

    def flow(mass: np.ndarray) -> Any:
        traces = (mass / occupancy)[None, None]
        return sum(
            _gathered(part.carried(inputs, traces)[:, 0], part.probabilities, part.edges.next_state, states)[0]
            for part in expectation.slices(max(_CARRIED_AT_ONCE // ends[-1], states))
        )

    def solve(mass: np.ndarray) -> np.ndarray:
        return np.hstack([lu.solve(part) for lu, part in zip(solvers, np.split(mass, ends[:-1], 1), strict=True)])

    offset = flow(np.zeros((states, ends[-1])))
    total = term = solve(offset)
    while (np.abs(term).max(1) > 1e-16 * np.abs(total).max(1)).any():
        counted = np.hstack([chain @ part for chain, part in zip(chains, np.split(term, ends[:-1], 1), strict=True)])
        term = solve((flow(PROBE * term) - offset) / PROBE - counted)
        total = total + term
    return total


def _for_each(values: Any, probes: int) -> Any:
    return namespace(values).broadcast_to(values, (len(values), probes, *values.shape[2:]))


def _gathered(per_step: Any, weights: Any, owner: Any, count: int) -> Any:
    """The weighted sums of the steps (the second axis) that have each owner."""
    xp = namespace(per_step, weights)
    rows = xp.broadcast_to(xp.moveaxis(per_step, 1, 0), (len(owner), len(per_step), *per_step.shape[2:]))
    flat = weights[:, None] * rows.reshape(len(owner), -1)
    if xp is np:
        cells = owner.astype(int)[:, None] * flat.shape[1] + np.arange(flat.shape[1])
        sums: Any = np.bincount(cells.ravel(), flat.ravel(), count * flat.shape[1])
    else:
        sums = jax.ops.segment_sum(flat, owner, count)
    return xp.moveaxis(sums.reshape(count, *rows.shape[1:]), 0, 1)
