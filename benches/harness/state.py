"""How much of the state file a private task takes, with its context and its history."""

import sqlite3
from contextlib import closing

from harness import load, report, servers
from harness.calls import SEND, UUID_SEND, Call
from harness.counters import StoredTasks
from harness.processes import Processes
from harness.records import STATE_FILE, used_bytes
from harness.rounds import Plan
from harness.rows import PRIVATE

# So many that the empty tables, and the tasks that are not indexed yet, count for little.
TASKS = 300_000
CALLS = {"UUIDs": UUID_SEND, "other ids, of 32 and 36 characters": SEND}


def table(plan: Plan) -> str:
    cells = {label: _cells(plan, call) for label, call in CALLS.items()}
    return report.markdown(["Bytes per task", "Tasks"], cells)


def _cells(plan: Plan, call: Call) -> list[str]:
    with Processes(plan.tools) as processes:
        upstream = servers.upstream(processes, call)
        proxy = PRIVATE.start(processes, upstream.port, call)
        sent = 0
        while sent < TASKS:
            sent += load.measure(plan.tools, upstream, proxy, call, plan.seconds).calls
        processes.stop(proxy.process)
        path = proxy.process.log.with_name(STATE_FILE)
        tasks = StoredTasks(path)()
        with closing(sqlite3.connect(path)) as state:
            return [f"{used_bytes(state) / tasks:.0f}", f"{tasks:,}"]
