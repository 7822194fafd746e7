"""Fills a state file with copies of a real task, and tells how much of the file is in use."""

import hashlib
import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

STATE_FILE = "legation.db"
Record = dict[str, Any]


def seeded_id(number: int) -> str:
    """In no order, and as long as the upstream's. load.lua makes the same ones."""
    return f"{number * 2654435761 % 2**32:08x}{number:024x}"


def fill(path: Path, count: int) -> None:
    """Copies the first task, with its context and any result. The proxy must not be running.

    Rows are only appended, so a proxy that indexes them by itself finds them at its start.
    """
    with closing(sqlite3.connect(path)) as state:
        state.row_factory = sqlite3.Row
        state.execute("PRAGMA cache_size = -1000000")
        with state:
            before = used_bytes(state)
            task = _copy_task(state, count)
            state.execute(
                "UPDATE task_counts SET count = count + ? WHERE holder = ? AND state = ?",
                (count, task["holder"], task["state"]),
            )
            state.execute(
                "UPDATE accounts SET stored = stored + ?"
                " WHERE name IN ('*', (SELECT account FROM holders WHERE number = ?))",
                (used_bytes(state) - before, task["holder"]),
            )
        state.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def used_bytes(state: sqlite3.Connection) -> int:
    sql = (
        "SELECT (page_count - freelist_count) * page_size"
        " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    )
    return int(state.execute(sql).fetchone()[0])


def _copy_task(state: sqlite3.Connection, count: int) -> Record:
    def first(table: str) -> Record:
        return dict(state.execute(f"SELECT * FROM {table} ORDER BY 1").fetchone() or {})

    def next_number(table: str) -> int:
        return int(state.execute(f"SELECT max(number) + 1 FROM {table}").fetchone()[0])

    def copy(table: str, record: Record, changes: Callable[[int], Record]) -> None:
        values = ", ".join(f":{column}" for column in record)
        copies = (record | changes(number) for number in range(count))
        state.executemany(f"INSERT INTO {table} VALUES ({values})", copies)

    task, context, result = first("tasks"), first("contexts"), first("results")
    next_task, next_context = next_number("tasks"), next_number("contexts")

    def task_changes(number: int) -> Record:
        return {
            "number": next_task + number,
            "digest": _digest(seeded_id(number), 4),
            "id": seeded_id(number),
            "context_id": _context_id(number),
            "context": next_context + number,
            # All before the real one, in the order in which real ones come.
            "status_at": task["status_at"] - count + number,
            "sent_at": task["sent_at"] - count + number,
        }

    def context_changes(number: int) -> Record:
        return {"number": next_context + number, "digest": _digest(_context_id(number), 8)}

    def result_changes(number: int) -> Record:
        ids = {"id": seeded_id(number), "contextId": _context_id(number)}
        body = json.dumps(json.loads(result["body"]) | ids)
        return {"task": next_task + number, "body": body.encode()}

    copy("tasks", task, task_changes)
    copy("contexts", context, context_changes)
    if result:
        copy("results", result, result_changes)
    return task


def _context_id(number: int) -> str:
    return f"ctx-{seeded_id(number)}"


def _digest(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size], signed=True)
