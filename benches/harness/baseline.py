"""Compares two builds of legation."""

from dataclasses import replace

from harness import load
from harness.calls import Call
from harness.processes import Processes
from harness.rounds import Plan
from harness.rows import PRIVATE, SHARED, Row
from harness.servers import Server


def tables(baseline: str, plan: Plan) -> str:
    note = "The two builds are loaded at once on one core, so each makes about half of its calls."
    return "\n\n".join([note, *(_pair(row, baseline, plan) for row in (SHARED, PRIVATE))])


def _pair(row: Row, baseline: str, plan: Plan) -> str:
    def start(processes: Processes, upstream_port: int, call: Call) -> Server:
        other = processes.enter_context(Processes(replace(plan.tools, legation=baseline)))
        return row.start(other, upstream_port, call)

    rows = [replace(row, label="the baseline", start=start), row]
    with Processes(plan.tools) as processes:
        return load.markdown(plan.at_once(load.start(rows, plan, processes)))
