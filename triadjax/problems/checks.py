"""Turning what users pass into arrays, or into a message that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real
from typing import Any

import numpy as np


def numbers(name: str, value: Any) -> np.ndarray:
    """A finite float64 copy of `value`."""
    try:
        given = np.asarray(value)
        if given.dtype.kind in "cSU":
            raise TypeError
        array = given.astype(float)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be real numbers in a rectangular array, {_flaw(name, value)}") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty; give at least one value")
    require(name, array, np.isfinite(array), "must be finite")
    return array


def _flaw(name: str, value: Any) -> str:
    """Where nested lists first fail to be an array of numbers."""
    level: list[tuple[tuple[int, ...], Any]] = [((), value)]
    while level and isinstance(level[0][1], list | tuple):
        first, model = level[0]
        for index, item in level:
            if not (isinstance(item, list | tuple | np.ndarray) and len(item) == len(model)):
                return f"but {entry(name, index)} is {item!r:.60} while {entry(name, first)} has {len(model)} entries"
        level = [((*index, n), part) for index, item in level for n, part in enumerate(item)]
    odd = (f"but {entry(name, index)} is {item!r:.60}" for index, item in level if index and not isinstance(item, Real))
    return next(odd, f"got {value!r:.80}")


def require(name: str, array: np.ndarray, valid: np.ndarray, rule: str) -> None:
    """Refuse the first entry of `array` that is not `valid`."""
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise ValueError(f"{entry(name, index if array.size > 1 else ())} is {array[index]:g}, but {rule}")


def entry(name: str, index: Iterable[Any]) -> str:
    position = ", ".join(str(i) for i in index)
    return f"{name}[{position}]" if position else name


def shaped(name: str, value: Any, shape: tuple[int, ...], meaning: str) -> np.ndarray:
    array = numbers(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must be {meaning} = {shape}")
    return array


def number(name: str, value: Any) -> float:
    return float(shaped(name, value, (), "one number"))


def require_fractions(name: str, array: np.ndarray) -> None:
    require(name, array, (array >= 0) & (array <= 1), "must lie in [0, 1]")


def fraction(name: str, value: Any) -> float:
    """One number in [0, 1]."""
    require_fractions(name, np.array(value := number(name, value)))
    return value


def whole(name: str, value: Any, least: int = 1, most: int = 2**53) -> int:
    """`value` as an integer within limits; 1e6 counts as one."""
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and value == int(value)):
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, got {value!r}")
    return int(value)


def distributions(name: str, array: np.ndarray, may_be_empty: np.ndarray | bool = False) -> np.ndarray:
    """Rows of probabilities, rescaled to undo rounding to three or more decimals."""
    require(name, array, array >= 0, "probabilities cannot be negative")
    sums = array.sum(-1)
    empty = (sums == 0) & may_be_empty
    error = np.where(empty, 0, np.abs(sums - 1))
    valid = error <= 1e-6
    if not valid.all():
        for decimals in (6, 5, 4, 3):
            rounded = (np.abs(array.round(decimals) - array) <= 1e-7 * array).all(-1)
            lost = np.minimum(0.501 * 10.0**-decimals * (array > 0).sum(-1), 0.01)
            valid |= rounded & (error <= lost)
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise ValueError(
            f"{entry(name, index)} sums to {sums[index]:.10g}, but probabilities must sum to 1 "
            "(rounded ones need at least three decimals)"
        )
    return array / np.where(error < 1e-15, 1, sums)[..., None]


def unknown(kind: str, name: Any, choices: Iterable[str]) -> ValueError:
    """The error for a name that is not among `choices`."""
    choices = list(choices)
    close = get_close_matches(str(name).lower(), choices, 1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return ValueError(f"unknown {kind} {name!r}{hint}; choose from {', '.join(choices)}")
