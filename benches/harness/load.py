"""Loads one proxy with wrk, and accepts the figures only if the calls were really served."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from uuid import uuid4

from harness import BENCHES, CONNECTIONS, LOAD_CORE, BenchError, report, servers
from harness.calls import MESSAGE_ID, SEEDED_ID, Call
from harness.processes import Processes, fetch
from harness.records import seeded_id
from harness.rounds import Plan
from harness.rows import Row
from harness.servers import Server
from harness.tools import Tools

# When wrk stops, each connection has a call that it never counts, and may log its disconnect.
SLACK = 2 * CONNECTIONS
WARM_UP_SECS = 1


@dataclass(frozen=True)
class Sample:
    cpu_us_per_call: float
    calls_per_sec: float
    rss_mib: float


@dataclass(frozen=True)
class WrkSummary:
    calls: int
    duration_us: int
    bad_statuses: int
    socket_errors: int


def table(rows: list[Row], plan: Plan) -> str:
    with Processes(plan.tools) as processes:
        upstream = servers.upstream(processes)
        runs = {}
        for row in rows:
            proxy = row.start(processes, upstream.port, row.call)
            measure(plan.tools, upstream, proxy, row.call, WARM_UP_SECS)
            runs[row.label] = partial(_round, plan, upstream, proxy, row)
        results = plan.interleave(runs)
    cpu = {label: [it.cpu_us_per_call for it in samples] for label, samples in results.items()}
    cells = {
        label: [
            report.spread(cpu[label]),
            f"{median(it.calls_per_sec for it in samples):,.0f}",
            f"{median(it.rss_mib for it in samples):.0f}",
            f"{median(cpu[label]) / median(cpu[rows[0].label]):.2f}",
        ]
        for label, samples in results.items()
    }
    return report.markdown(
        ["CPU µs per call (range)", "Calls per second", "RSS MiB", "CPU vs first row"], cells
    )


def _round(plan: Plan, upstream: Server, proxy: Server, row: Row) -> Sample:
    if row.refill_secs:
        _wrk(plan.tools, proxy, row.call, row.refill_secs)
    return measure(plan.tools, upstream, proxy, row.call, plan.seconds)


def measure(tools: Tools, upstream: Server, proxy: Server, call: Call, seconds: int) -> Sample:
    counters = (upstream.counters if call.upstream_requests else {}) | proxy.counters

    _check_reply(proxy, call)
    before = _settled(counters)
    cpu_before = proxy.cpu_secs()
    load = _wrk(tools, proxy, call, seconds)
    # Read after the counters settle, so that deferred work such as logging is paid for.
    after = _settled(counters)
    cpu_secs = proxy.cpu_secs() - cpu_before
    _check_reply(proxy, call)

    if load.bad_statuses or load.socket_errors or not load.calls:
        raise BenchError(f"calls failed: {load}")
    # A JSON-RPC refusal is also a 200, but it would be missing from the upstream's count.
    for name in counters:
        counted = after[name] - before[name]
        each = call.upstream_requests if name in upstream.counters else 1
        if not load.calls * each <= counted <= (load.calls + SLACK) * each:
            raise BenchError(f"wrk completed {load.calls} calls, but {name} counted {counted}")

    return Sample(
        cpu_us_per_call=cpu_secs * 1e6 / load.calls,
        calls_per_sec=load.calls * 1e6 / load.duration_us,
        rss_mib=proxy.process.rss_kib() / 1024,
    )


def _check_reply(proxy: Server, call: Call) -> None:
    path = call.path.replace(SEEDED_ID, seeded_id(1))
    reply = fetch(proxy.port, path, call.body, call.headers | proxy.headers, proxy.certificate)
    try:
        expected = call.is_reply(reply)
    except json.JSONDecodeError:
        expected = False
    if not expected:
        raise BenchError(f"the reply is not the agent's result: {reply:.500}")


def _settled(counters: dict[str, Callable[[], int]]) -> dict[str, int]:
    """Reads the counters once they stop moving: a call may be counted after its reply."""
    previous = None
    for _ in range(100):
        current = {name: read() for name, read in counters.items()}
        if current == previous:
            return current
        previous = current
        time.sleep(0.1)
    raise BenchError(f"the counters keep moving without load: {previous}")


def _wrk(tools: Tools, proxy: Server, call: Call, seconds: int) -> WrkSummary:
    command = [
        tools.wrk,
        "--threads=1",
        f"--connections={CONNECTIONS}",
        f"--duration={seconds}s",
        "--timeout=10s",
        f"--script={BENCHES / 'load.lua'}",
        *(f"--header={name}: {value}" for name, value in (call.headers | proxy.headers).items()),
        f"http{'s' if proxy.certificate else ''}://127.0.0.1:{proxy.port}{call.path}",
        "--",
        str(proxy.records),
        str(proxy.agents),
    ]
    # wrk hangs up on its last calls, and the next run's would be taken for their repeats.
    body = (call.body or "").replace(MESSAGE_ID, str(uuid4()))
    run = subprocess.run(
        tools.pinned(LOAD_CORE, command), input=body, capture_output=True, text=True
    )
    if run.returncode != 0:
        raise BenchError(f"wrk failed: {run.stdout}{run.stderr}")
    return WrkSummary(**json.loads(run.stdout.splitlines()[-1]))
