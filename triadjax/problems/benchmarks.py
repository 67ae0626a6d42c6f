"""Episodic problems on which methods are compared for speed, bias and variance."""

import numpy as np

from triadjax.problems import checks
from triadjax.problems.generated import collision_features
from triadjax.problems.problem import Problem

__all__ = ["boyan", "collision", "four_rooms", "random_walk"]

FOUR_ROOMS = """
.....#.....
.....#.....
...........
.....#.....
.....#.....
#.####.....
.....###G##
.....#.....
.....#.....
...........
.....#.....
"""


def boyan() -> Problem:
    """Boyan's chain: on-policy, with values that four features fit exactly, at w = (−24, −16, −8, 0).

    Each episode counts down from 12 to 0, by one or two at random. A step pays −3, but the one from state 1 pays −2.
    """
    number = np.arange(13)
    chain = (np.eye(13, k=-1) + np.eye(13, k=-2)) / 2
    chain[1, 0] = 1
    return Problem(
        transitions=chain[:, None],
        rewards=[0, -2] + [-3] * 11,
        features=np.maximum(0, 1 - np.abs(number[:, None] - np.array([12, 8, 4, 0])) / 4),
        gamma=1,
        init=np.zeros(4),
        terminal=number == 0,
        start=number == 12,
        name="boyan",
    )


def random_walk(features: str = "tabular", *, right: float = 0.5, left_reward: float = 0.0) -> Problem:
    """The five-state random walk: the same values are easy, slow or impossible to learn, depending on the features.

    `features` is "tabular", "inverted" (every state shares with every other) or "dependent" (three for five states).
    The behaviour goes either way at random, and the target goes right with probability `right`. Leaving on the right
    pays 1, and on the left `left_reward`. States 0 and 6 are the two ends.
    """
    overlapping = np.tri(5, 3) - np.tri(5, 3, -3)
    sets = {"tabular": np.eye(5), "inverted": 1 - np.eye(5), "dependent": overlapping}
    if features not in list(sets):
        raise checks.unknown("features", features, sets)
    rows = sets[features] / np.linalg.norm(sets[features], axis=1, keepdims=True)
    chance = checks.fraction("right", right)
    rewards = np.zeros((7, 2))
    rewards[1, 0], rewards[5, 1] = checks.number("left_reward", left_reward), 1
    return Problem(
        transitions=np.stack([np.eye(7, k=-1), np.eye(7, k=1)], 1),
        rewards=rewards,
        behavior=np.full((7, 2), 0.5),
        target=np.tile([1 - chance, chance], (7, 1)),
        features=np.pad(rows, [(1, 1), (0, 0)]),
        gamma=1,
        init=np.zeros(rows.shape[1]),
        terminal=np.arange(7) % 6 == 0,
        start=np.arange(7) == 3,
        name=f"random_walk({features})",
    )


def collision(seed: int = 0) -> Problem:
    """The Collision task: off-policy TD is stable here, and methods differ in bias and variance.

    The target drives forward through eight states to a reward of 1. In the last four, the behaviour turns away half
    the time. `seed` draws the features; `collision_features` draws a stack of them, one for each run of a study.
    """
    number = np.arange(9)
    rewards = np.zeros((9, 2))
    rewards[7, 0] = 1
    return Problem(
        transitions=np.stack([np.eye(9, k=1), np.eye(9)[[8] * 9]], 1),
        rewards=rewards,
        behavior=[[1, 0]] * 4 + [[0.5, 0.5]] * 5,
        target=[[1, 0]] * 9,
        features=collision_features(1, seed=seed)[0],
        gamma=0.9,
        init=np.zeros(6),
        terminal=number == 8,
        start=(number < 4) / 4,
        name="collision",
    )


def four_rooms(tile: int = 6, tilings: int = 3, *, layout: str = FOUR_ROOMS) -> Problem:
    """A grid of rooms with tile-coded features: long products of ratios make traces very noisy.

    The behaviour walks at random. The target takes the shortest ways to a goal, which pays 1 and ends the episode.

    Args:
        tile: the side of a square tile, in cells.
        tilings: how many grids of tiles overlap, each shifted diagonally. 1 is state aggregation.
        layout: a line for each row, of "." (floor), "#" (wall) and "G" (goal). States are numbered in reading order.
    """
    from scipy.sparse import csgraph  # a quarter of a second that the other problems never need

    tile = checks.whole("tile", tile, most=2000)
    tilings, rows = checks.whole("tilings", tilings, most=min(tile, 32)), str(layout).split()
    if len({len(row) for row in rows}) != 1 or set("".join(rows)) - {"#"} != {".", "G"}:
        raise ValueError(f"layout must be equal rows of '.', '#' and 'G', with a floor and a goal; got {layout!r:.80}")
    states = checks.whole("the number of open cells in layout", sum(len(row) - row.count("#") for row in rows), 2, 2000)
    grid = np.pad(np.array([list(row) for row in rows]), 1, constant_values="#")
    cells, goal = np.argwhere(grid != "#"), grid[grid != "#"] == "G"
    number = np.full(grid.shape, -1)
    number[grid != "#"] = np.arange(states)

    neighbour = np.column_stack([number[*(cells + move).T] for move in ((-1, 0), (0, 1), (1, 0), (0, -1))])
    successor = np.where(neighbour < 0, np.arange(states)[:, None], neighbour)
    transitions = np.eye(states)[successor]
    distance = csgraph.dijkstra(transitions.any(1), indices=np.flatnonzero(goal), unweighted=True, min_only=True)
    if np.isinf(distance).any():
        row, column = cells[np.argmax(distance)] - 1
        raise ValueError(f"layout has no way to a goal from row {row}, column {column}; open a wall or fill the cell")
    closer = (distance[successor] < distance[:, None]) | goal[:, None]

    corners = [(cells - 1 + shift * tile // tilings) // tile for shift in range(tilings)]
    features = np.hstack([(corner[:, None] == np.unique(corner[~goal], axis=0)).all(-1) for corner in corners])
    return Problem(
        transitions=transitions,
        rewards=goal[successor],
        behavior=np.full((states, 4), 0.25),
        target=closer / closer.sum(1, keepdims=True),
        features=features,
        gamma=0.9,
        init=np.zeros(features.shape[1]),
        terminal=goal,
        name="four_rooms",
    )
