"""Lets the rows of a table take turns."""

import sys
from collections.abc import Callable, Mapping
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
                print(f"round {index + 1}/{self.rounds}: {label}", file=sys.stderr)
                try:
                    results[label].append(rows[label]())
                except (BenchError, OSError) as error:
                    raise BenchError(f"{label}: {error}") from error
        return results
