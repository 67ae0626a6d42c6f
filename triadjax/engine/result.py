"""What a sweep returns."""

import html
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from triadjax.engine.scores import best, rerun, scores
from triadjax.engine.text import printable
from triadjax.problems import Problem, checks

if TYPE_CHECKING:
    from triadjax.engine.compute import Part
    from triadjax.engine.plan import Plan

TABLES = ("summary", "runs")
_VERDICTS = ("predicted", "observed", "agreement")


class Piece(Protocol):
    """One chunk's rows, wherever they are kept."""

    @property
    def configurations(self) -> range: ...

    def columns(self, table: str) -> list[str]: ...

    def table(self, table: str, columns: list[str] | None) -> pd.DataFrame: ...

    def weights(self) -> np.ndarray: ...

    def curves(self) -> dict[str, np.ndarray]: ...


class HeldPiece:
    """A piece in memory."""

    def __init__(self, part: "Part") -> None:
        self._part, first = part, int(part.summary["configuration"].iat[0])
        self.configurations = range(first, first + len(part.summary))

    def columns(self, table: str) -> list[str]:
        return list(getattr(self._part, table))

    def table(self, table: str, columns: list[str] | None) -> pd.DataFrame:
        frame = getattr(self._part, table)
        return frame.copy(deep=False) if columns is None else frame[columns]

    def weights(self) -> np.ndarray:
        return self._part.weights

    def curves(self) -> dict[str, np.ndarray]:
        return self._part.curves()


class Result:
    """The tables of a sweep, each put together when first asked for.

    `summary`, `runs`, `weights` and `curves` hold the whole sweep in memory. For a stored sweep of any size, `counts`,
    `parts`, `read`, `curves_of` and `weights_of` take one chunk at a time.

    Attributes:
        info: what was run, and its provenance, as plain data.
        path: the folder of a stored result.
        plan, call: the checked sweep and the arguments that it was made from; None after `load`.
    """

    def __init__(
        self,
        pieces: Sequence[Piece],
        info: dict[str, Any],
        problem: Callable[[], Problem | None],
        path: Path | None = None,
    ) -> None:
        self._pieces, self._problem, self.info, self.path = pieces, problem, info, path
        self.plan: Plan | None = None
        self.call: dict[str, Any] | None = None

    @cached_property
    def problem(self) -> Problem | None:
        """None for a stored sweep of a log, whose data is not copied into the folder."""
        return self._problem()

    @property
    def finished(self) -> int:
        """How many configurations are present."""
        return sum(len(piece.configurations) for piece in self._pieces)

    @property
    def complete(self) -> bool:
        return self.finished == self.info["configurations"]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row per configuration."""
        return self.read("summary")

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per configuration and seed."""
        return self.read("runs")

    @cached_property
    def weights(self) -> np.ndarray:
        """The final weights, a row per row of `runs`. An algorithm with fewer weights than another ends in NaN."""
        return self.weights_of(None)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row per run (or per configuration, with `mean_curves`) and recorded step."""
        return self.curves_of(None)

    scores, best, rerun = scores, best, rerun

    def columns(self, table: str = "summary") -> list[str]:
        if table not in TABLES:
            raise checks.unknown("table", table, TABLES)
        return self._pieces[0].columns(table) if self._pieces else []

    def parts(self, table: str = "summary", columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """These columns of "summary" or "runs", a chunk at a time."""
        names = self._checked(table, columns)
        return (piece.table(table, names) for piece in self._pieces)

    def read(
        self,
        table: str = "summary",
        columns: Sequence[str] | None = None,
        configurations: Any = None,
        where: Callable[[pd.DataFrame], Any] | None = None,
    ) -> pd.DataFrame:
        """Chosen rows of "summary" or "runs", in the table's order.

        Args:
            configurations: their numbers; chunks that hold none of them are not opened.
            where: given some rows with the chosen `columns`, returns a mask of those to keep.
        """
        names = self._checked(table, columns)
        if len(self._pieces) == 1 and configurations is None and where is None:
            return self._pieces[0].table(table, names)
        frames = []
        for piece, rows in self._locate(table, configurations):
            frame = piece.table(table, names).iloc[rows]
            frames.append(frame if where is None else frame[where(frame)])
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=names)

    def counts(self, *columns: str) -> pd.Series:
        """How many configurations have each combination of these summary columns; the verdicts if none is given."""
        names = list(columns) or [name for name in _VERDICTS if name in self.columns()]
        total = None
        for part in self.parts("summary", names):
            counts = part.groupby(names, dropna=False).size()
            total = counts if total is None else pd.concat([total, counts]).groupby(names, dropna=False).sum()
        return pd.Series(dtype=int, name="count") if total is None else total.rename("count")

    def weights_of(self, configurations: Any) -> np.ndarray:
        """The final weights of just these configuration numbers, a row per run."""
        blocks = [piece.weights()[rows] for piece, rows in self._locate("runs", configurations)]
        weights = np.full((sum(map(len, blocks)), max((block.shape[1] for block in blocks), default=0)), np.nan)
        row = 0
        for block in blocks:
            weights[row : row + len(block), : block.shape[1]] = block
            row += len(block)
        return weights

    def curves_of(self, configurations: Any) -> pd.DataFrame:
        """The curves of just these configuration numbers."""
        table, steps = "summary" if self.info["mean_curves"] else "runs", np.array(self.info["recorded"])
        labels = [name for name in ("configuration", *self.info["axes"], "seed") if name in self.columns(table)]
        frames = []
        for piece, rows in self._locate(table, configurations):
            chosen = piece.table(table, labels).iloc[rows]
            columns = {"step": np.tile(steps, len(chosen))}
            for name, curve in piece.curves().items():
                if name == "weights":
                    columns |= {f"w{i}": curve[rows, :, i].ravel() for i in range(curve.shape[2])}
                else:
                    columns[name] = curve[rows].ravel()
            repeated = chosen.take(np.arange(len(chosen)).repeat(len(steps))).reset_index(drop=True)
            frames.append(pd.concat([repeated, pd.DataFrame(columns)], axis=1))
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def _checked(self, table: str, columns: Sequence[str] | None) -> list[str] | None:
        if columns is None and table in TABLES:
            return None
        known, names = self.columns(table), [columns] if isinstance(columns, str) else list(columns or ())
        for name in names:
            if known and name not in known:
                raise checks.unknown(f"{table} column", name, known)
        return list(dict.fromkeys(names))

    def _locate(self, table: str, configurations: Any) -> Iterator[tuple[Piece, Any]]:
        """The pieces that hold these configurations, each with the rows of `table` that they have in it."""
        if configurations is None:
            yield from ((piece, slice(None)) for piece in self._pieces)
            return
        numbers, count = np.zeros(0), self.info["configurations"]
        if np.size(configurations):
            numbers = np.unique(checks.numbers("configurations", configurations))
        if np.asarray(configurations).dtype == bool:
            raise ValueError("configurations must be numbers, not a mask; pass summary.configuration[mask]")
        valid = (numbers % 1 == 0) & (numbers >= 0) & (numbers < count)
        checks.require("configurations", numbers, valid, f"must be a whole number from 0 to {count - 1}")
        each = len(self.info["seeds"]) if table == "runs" else 1
        for piece in self._pieces:
            low, high = np.searchsorted(numbers, [piece.configurations.start, piece.configurations.stop])
            if high > low or piece is self._pieces[0]:  # the first gives even an empty selection its columns
                offsets = numbers[low:high].astype(int) - piece.configurations.start
                yield piece, (offsets[:, None] * each + np.arange(each)).ravel()

    def _overview(self) -> tuple[str, dict[str, str]]:
        info, lines = self.info, {}
        runs = f"{info['runs']:,} {info['mode']} run{'s' * (info['runs'] != 1)}"
        title = f"{runs} of {info['steps']:,} steps on {printable(info['problem'])}"
        if not self.complete:
            lines["PARTIAL"] = f"{self.finished:,} of {info['configurations']:,} configurations are finished"
        lines["algorithm"] = printable(", ".join(info["values"]["algorithm"]["labels"]))
        sizes = {name: axis["count"] for name, axis in info["values"].items()} | {"seeds": len(info["seeds"])}
        if swept := [f"{name} ({size:,})" for name, size in sizes.items() if size > 1 and name != "algorithm"]:
            lines["swept"] = ", ".join(swept)
        if self.finished:
            counts = self.counts()
            for name in counts.index.names:
                lines[name] = ", ".join(f"{n:,} {word}" for word, n in counts.groupby(name).sum().items())
        lines["time"] = f"{info['seconds']:,.1f} s"
        if self.path is not None:
            lines["folder"] = printable(str(self.path))
        return title, lines

    def __repr__(self) -> str:
        title, lines = self._overview()
        return "\n".join([title, *(f"  {name:10} {text}" for name, text in lines.items())])

    def _repr_html_(self) -> str:
        title, lines = self._overview()
        rows = "".join(
            f'<tr><th>{name}</th><td style="text-align: left">{html.escape(text)}</td></tr>'
            for name, text in lines.items()
        )
        # The classes keep a notebook from typesetting what lies between a name's dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(title)}</b><table>{rows}</table></div>'
