"""The long-run mean of the traces in each state: the fixed point of their affine flow between states."""

from typing import Any

import jax
import numpy as np

from triadjax.dynamics.expectation import PROBE, Expectation, Inputs, columns, namespace

LARGEST_DENSE_SOLVE = 512  # trace entries over all states; a larger solve cannot be differentiated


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
    shares, alike = [], []
    for number, first in enumerate(firsts):
        own = owner == number
        probes = PROBE * np.stack([np.arange(len(owner)) == first, own * uneven])
        carried = expectation.carried(inputs, probes[None, :, None]) / PROBE
        shares.append(share := carried[:, 0, :, first])
        alike.append(np.isclose(carried[:, -1][..., own], share[..., None] * uneven[own], 1e-9, 1e-30).all((1, 2)))
    return np.stack(shares, 1), np.stack(alike, 1)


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

    def flow(mass: np.ndarray) -> np.ndarray:
        carried = expectation.carried(inputs, (mass / occupancy)[None, None])[:, 0]
        return _gathered(carried, expectation.probabilities, edges.next_state, states)[0]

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
