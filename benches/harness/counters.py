"""Independent counts of the calls served, to check wrk's own against."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from harness.processes import fetch


@dataclass
class UpstreamRequests:
    port: int
    reads: int = 0

    def __call__(self) -> int:
        # Its third line is "accepts handled requests", and the requests include these reads.
        self.reads += 1
        return int(fetch(self.port, "/count").splitlines()[2].split()[2]) - self.reads


@dataclass
class Metric:
    """The sum of a Prometheus counter's series that have these labels."""

    port: int
    name: str
    labels: dict[str, str]

    def __call__(self) -> int:
        series = re.findall(rf"^{self.name}{{(.*)}} (\S+)$", fetch(self.port, "/metrics"), re.M)
        return sum(
            int(float(value))
            for labels, value in series
            if self.labels.items() <= set(re.findall(r'(\w+)="([^"]*)"', labels))
        )


@dataclass
class LogLines:
    path: Path
    offset: int = 0
    lines: int = 0

    def __call__(self) -> int:
        with self.path.open("rb") as log:
            log.seek(self.offset)
            while block := log.read(1 << 20):
                self.lines += block.count(b"\n")
            self.offset = log.tell()
        return self.lines


@dataclass
class StoredTasks:
    path: Path

    def __call__(self) -> int:
        with closing(sqlite3.connect(f"file:{self.path}?mode=ro", uri=True)) as state:
            return int(state.execute("SELECT count(*) FROM tasks").fetchone()[0])
