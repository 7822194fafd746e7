"""Fills a state file with hosted tasks, so that a read costs the store's work and no agent's."""

import hashlib
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from harness.calls import TASK, TIMESTAMP


def seeded_id(number: int) -> str:
    """In no order, as real ids are. load.lua makes the same ones."""
    return f"{number * 2654435761 % 2**32:08x}-{number}"


def fill(path: Path, count: int) -> None:
    now = int(time.time())

    def task(number: int) -> tuple[object, ...]:
        task_id = seeded_id(number)
        digest = int.from_bytes(hashlib.sha256(task_id.encode()).digest()[:4], signed=True)
        return number, digest, task_id, now * 10**6 - number, now, now * 1000 - count + number

    def result(number: int) -> tuple[int, bytes]:
        body = json.dumps({**TASK, "id": seeded_id(number), "contextId": seeded_id(number)})
        return number, body.replace(TIMESTAMP, "2026-01-01T00:00:00Z").encode()

    with closing(sqlite3.connect(path)) as state:
        state.execute("PRAGMA cache_size = -1000000")
        with state:
            (holder,) = state.execute("SELECT holder FROM tasks WHERE kind = 2").fetchone()
            for table in ("tasks", "results", "task_counts"):
                state.execute(f"DELETE FROM {table}")
            state.executemany(
                "INSERT INTO tasks VALUES"
                f" (?1, ?2, {holder}, ?3, ?3, NULL, 3, ?4, ?5, x'', 2, ?6, randomblob(12))",
                map(task, range(count)),
            )
            state.executemany("INSERT INTO results VALUES (?, ?)", map(result, range(count)))
            state.execute("INSERT INTO task_counts VALUES (?, 3, ?)", (holder, count))
        state.execute("PRAGMA wal_checkpoint(TRUNCATE)")
