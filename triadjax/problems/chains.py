"""Exact facts about finite Markov chains, from their graphs and by elimination."""

import numpy as np

_BLOCK = 32
_MANY_DISCOUNTS = 256  # an eigendecomposition costs about a hundred solves
_ENTRIES_AT_ONCE = 2**20


def reachable(chain: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Which states some path from the `sources` mask visits."""
    return _distances(chain, sources) >= 0


def closed_classes(chain: np.ndarray, sources: np.ndarray) -> list[np.ndarray]:
    """The sets of states in which a walk from `sources` can end up for good.

    SciPy's graph routines would take longer to import than a diagnosis takes.
    """
    distances, classes = _distances(chain, sources), []
    while distances.max() >= 0:
        farthest = np.arange(len(chain)) == distances.argmax()
        ahead, behind = reachable(chain, farthest), reachable(chain.T, farthest)
        if behind[ahead].all():
            classes.append(np.flatnonzero(ahead))
        distances[behind] = -1  # whatever leads here is in this class, or in none
    return sorted(classes, key=min)


def _distances(chain: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The fewest steps from `sources` to each state, or −1."""
    distances, frontier, steps = np.full(len(chain), -1), sources, 0
    while frontier.any():
        distances[frontier], steps = steps, steps + 1
        frontier = (chain[frontier] > 0).any(0) & (distances < 0)
    return distances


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
