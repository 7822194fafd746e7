"""Runs the rows of a table, round after round."""

import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from harness import BenchError
from harness.tools import Tools

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    tools: Tools
    rounds: int
    seconds: int

    def interleave(self, rows: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        labels = list(rows)
        results: dict[str, list[T]] = {label: [] for label in labels}
        for index in range(self.rounds):
            # Rotating the order spreads the machine's drift over all rows.
            first = index % len(labels)
            for label in labels[first:] + labels[:first]:
                results[label].append(self._round(index, label, rows[label]))
        return results

    def at_once(self, rows: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """The rows share their cores, so whatever slows one slows the others as much."""
        results: dict[str, list[T]] = {label: [] for label in rows}
        for index in range(self.rounds):
            with ThreadPoolExecutor(len(rows)) as pool:
                runs = {it: pool.submit(self._round, index, it, rows[it]) for it in rows}
            for label, run in runs.items():
                results[label].append(run.result())
        return results

    def _round(self, index: int, label: str, row: Callable[[], T]) -> T:
        sys.stderr.write(f"round {index + 1}/{self.rounds}: {label}\n")
        try:
            return row()
        except (BenchError, OSError) as error:
            raise BenchError(f"{label}: {error}") from error
