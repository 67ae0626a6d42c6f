"""Finding where stability is first lost along a positive parameter."""

from collections.abc import Callable

import numpy as np


def first_failure(
    stable: Callable[[np.ndarray, np.ndarray], np.ndarray], start: np.ndarray, ratio: float
) -> np.ndarray:
    """For each row, the least value at which `stable(rows, values)` fails: 0 if it does at `start`, inf if never.

    Stable values need not form an interval, so this climbs a ladder to the first failure and bisects only that rung.
    A row for which `stable` ever answers NaN gets NaN.
    """
    unknown = np.zeros(len(start), bool)

    def holds(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        answers = stable(rows, values)
        unknown[rows] |= np.isnan(answers)
        return answers == 1

    low, high, rows = np.zeros(len(start)), start.copy(), np.arange(len(start))
    for _ in range(int(np.log(1e20) / np.log(ratio))):
        if not len(rows := rows[holds(rows, high[rows])]):
            break
        low[rows], high[rows] = high[rows], ratio * high[rows]
    low[rows] = np.inf
    if len(rows := np.flatnonzero((low > 0) & np.isfinite(low) & ~unknown)):
        for _ in range(int(np.log2((ratio - 1) * 1e7))):
            middle = (low[rows] + high[rows]) / 2
            below = holds(rows, middle)
            low[rows[below]], high[rows[~below]] = middle[below], middle[~below]
    return np.where(unknown, np.nan, low)
