"""Fills a state file with hosted tasks, so that a read costs the store's work and no agent's."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from harness.calls import AGENT, TASK


def seeded_id(number: int) -> str:
    """In no order, as real ids are. load.lua makes the same ones."""
    return f"{number * 2654435761 % 2**32:08x}-{number}"


def fill(path: Path, count: int) -> None:
    now = int(time.time())

    def row(number: int) -> tuple[object, ...]:
        task_id = seeded_id(number)
        body = json.dumps({**TASK, "id": task_id, "contextId": task_id})
        return AGENT, task_id, AGENT, task_id, now * 10**6 - number, now, body

    with closing(sqlite3.connect(path)) as state:
        state.execute("PRAGMA cache_size = -1000000")
        with state:
            state.execute("DELETE FROM tasks")
            state.executemany(
                "INSERT INTO tasks VALUES (?, ?, ?, 'bench', ?, 3, ?, ?, NULL, 1, ?)",
                map(row, range(count)),
            )
        state.execute("PRAGMA wal_checkpoint(TRUNCATE)")
