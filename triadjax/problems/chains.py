"""Exact facts about finite Markov chains, from their graphs and by elimination."""

import numpy as np

_BLOCK = 32
_MANY_DISCOUNTS = 256  # an eigendecomposition costs about a hundred solves
_ENTRIES_AT_ONCE = 2**20


def reachable(chain: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Which states some path from the `sources` mask visits."""
    seen, frontier = sources.copy(), sources
    while frontier.any():
        frontier = (chain[frontier] > 0).any(0) & ~seen
        seen |= frontier
    return seen


def closed_classes(chain: np.ndarray, sources: np.ndarray) -> list[np.ndarray]:
    """The sets of states in which a walk from `sources` can end up for good."""
    live = reachable(chain, sources)
    origin = np.arange(len(chain)) == np.argmax(sources)
    if reachable(chain.T, origin)[live].all():  # every walk comes back, which is usual, and spares SciPy's import
        return [np.flatnonzero(reachable(chain, origin))]
    from scipy.sparse import csgraph

    _, labels = csgraph.connected_components(chain > 0, connection="strong")
    leaves = ((chain > 0) & (labels[:, None] != labels)).any(1)
    closed = np.setdiff1d(labels[live], labels[leaves])
    return [np.flatnonzero(labels == label) for label in closed]


def stationary(chain: np.ndarray) -> np.ndarray:
    """The stationary distribution of an irreducible chain, periodic or not.

    Grassmann-Taksar-Heyman elimination never subtracts, so a rarely visited state keeps its relative accuracy.
    """
    folded = chain.copy()
    for top in range(len(chain), 1, -_BLOCK):
        low = max(top - _BLOCK, 1)
        for last in range(top - 1, low - 1, -1):
            gone = slice(last + 1, top)
            folded[last, :last] += folded[last, gone] @ folded[gone, :last]
            folded[:last, last] += folded[:last, gone] @ folded[gone, last]
            folded[:last, last] /= folded[last, :last].sum()
        entering = np.flatnonzero(folded[:low, low:top].any(1))
        folded[entering, :low] += folded[entering, low:top] @ folded[low:top, :low]
    weights = np.ones(len(chain))
    for state in range(1, len(chain)):
        weights[state] = weights[:state] @ folded[:state, state]
    return weights / weights.sum()


def discounted_sums(chain: np.ndarray, rewards: np.ndarray, gammas: np.ndarray) -> np.ndarray:
    """(n, S) the solutions of v = rewards + γ · chain @ v, for n discounts."""
    values, unsolved = np.zeros((len(gammas), len(chain))), np.arange(len(gammas))
    if not rewards.any():
        return values
    if len(gammas) >= _MANY_DISCOUNTS:
        # The modes serve every discount at once. A defective chain has too few, so each answer is checked.
        rates, modes = np.linalg.eig(chain)
        amounts = np.linalg.lstsq(modes, rewards, rcond=None)[0]
        guess = (amounts / (1 - gammas[:, None] * rates) @ modes.T).real
        values = rewards + gammas[:, None] * (guess @ chain.T)
        unsolved = np.flatnonzero(~(np.abs(values - guess).max(1) < 5e-14 * np.abs(values).max(1)))
    length = max(1, _ENTRIES_AT_ONCE // chain.size)
    for first in range(0, len(unsolved), length):
        rows = unsolved[first : first + length]
        systems = -gammas[rows, None, None] * chain
        np.einsum("nss->ns", systems)[:] += 1
        values[rows] = np.linalg.solve(systems, rewards)
    return values
