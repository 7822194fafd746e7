"""Fills a state file with hosted tasks, so that a read costs the store's work and no agent's."""

import hashlib
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from harness.calls import AGENT, TASK, TIMESTAMP


def seeded_id(number: int) -> str:
    """In no order, as real ids are. load.lua makes the same ones."""
    return f"{number * 2654435761 % 2**32:08x}-{number}"


def fill(path: Path, count: int) -> None:
    now = int(time.time())

    def row(number: int) -> tuple[object, ...]:
        task_id = seeded_id(number)
        body = json.dumps({**TASK, "id": task_id, "contextId": task_id}).replace(
            TIMESTAMP, "2026-01-01T00:00:00Z"
        )
        id_hash = int.from_bytes(hashlib.sha256(task_id.encode()).digest()[:6])
        return AGENT, task_id, id_hash, AGENT, task_id, now * 10**6 - number, now, body

    with closing(sqlite3.connect(path)) as state:
        state.execute("PRAGMA cache_size = -1000000")
        with state:
            state.execute("DELETE FROM tasks")
            state.executemany(
                "INSERT INTO tasks (source, id, id_hash, agent, context_id, status_at, touched_at,"
                " body, owner, state, host) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'caller0', 3, 1)",
                map(row, range(count)),
            )
            state.execute("REPLACE INTO task_counts VALUES ('caller0', ?, 3, ?)", (AGENT, count))
        state.execute("PRAGMA wal_checkpoint(TRUNCATE)")
