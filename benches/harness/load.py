"""Loads one proxy with wrk, and accepts the figures only if the calls were really served."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from uuid import uuid4

from harness import BENCHES, LOAD_CORE, BenchError, report, servers
from harness.calls import MESSAGE_ID, SEEDED_ID, Call
from harness.processes import Processes, fetch
from harness.records import seeded_id
from harness.rounds import Plan
from harness.rows import Row
from harness.servers import Server
from harness.tools import Tools

WARM_UP_SECS = 1


@dataclass(frozen=True)
class Sample:
    calls: int
    cpu_us_per_call: float
    calls_per_sec: float
    rss_mib: float


@dataclass(frozen=True)
class WrkSummary:
    calls: int
    duration_us: int
    bad_statuses: int
    socket_errors: int


Results = dict[str, list[Sample]]


def table(rows: list[Row], plan: Plan) -> str:
    with Processes(plan.tools) as processes:
        return markdown(plan.interleave(start(rows, plan, processes)))


def start(rows: list[Row], plan: Plan, processes: Processes) -> dict[str, Callable[[], Sample]]:
    """Gives a function for each row that measures one round of it."""
    runs: dict[str, Callable[[], Sample]] = {}
    for row in rows:
        # One each, so that rows that run at once are counted apart.
        upstream = servers.upstream(processes, row.call)
        proxy = row.start(processes, upstream.port, row.call)
        proxy.await_quiet()
        measure(plan.tools, upstream, proxy, row.call, WARM_UP_SECS)
        runs[row.label] = partial(_round, plan, upstream, proxy, row)
    return runs


def cpu_ratios(results: Results) -> dict[str, list[float]]:
    """To the first row's."""
    cpu = {label: [it.cpu_us_per_call for it in samples] for label, samples in results.items()}
    return {label: report.ratios(cpu[label], next(iter(cpu.values()))) for label in cpu}


def markdown(results: Results) -> str:
    def overall(samples: list[Sample]) -> float:
        """A median would leave out work that falls into few of the rounds, such as a merge."""
        return fmean([it.cpu_us_per_call for it in samples], [it.calls for it in samples])

    ratios, first = cpu_ratios(results), next(iter(results.values()))
    cells = {
        label: [
            report.spread([it.cpu_us_per_call for it in samples]),
            f"{median(it.calls_per_sec for it in samples):,.0f}",
            f"{median(it.rss_mib for it in samples):.0f}",
            report.spread(ratios[label], 2),
            f"{overall(samples) / overall(first):,.2f}",
        ]
        for label, samples in results.items()
    }
    heads = ["CPU µs per call (range)", "Calls per second", "RSS MiB", "CPU vs first row (range)"]
    return report.markdown([*heads, "The same over all calls"], cells)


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
    # So that deferred work, such as logging and merging, is paid for.
    proxy.await_quiet()
    after = _settled(counters)
    cpu_secs = proxy.cpu_secs() - cpu_before
    _check_reply(proxy, call)

    if load.bad_statuses or load.socket_errors or not load.calls:
        raise BenchError(f"calls failed: {load}")
    # A JSON-RPC refusal is also a 200, but it would be missing from the upstream's count.
    # When wrk stops, each connection has a call that it never counts, and may log its disconnect.
    calls, slack = load.calls, 2 * proxy.connections
    for name in counters:
        counted = after[name] - before[name]
        each = call.upstream_requests if name in upstream.counters else 1
        if not load.calls * each <= counted <= (load.calls + slack) * each:
            raise BenchError(f"wrk completed {load.calls} calls, but {name} counted {counted}")
        # The calls that wrk hung up on took CPU too, and are many of a slow gateway's.
        if name in upstream.counters:
            calls = counted // each

    return Sample(
        calls=calls,
        cpu_us_per_call=cpu_secs * 1e6 / calls,
        calls_per_sec=load.calls * 1e6 / load.duration_us,
        rss_mib=proxy.rss_kib() / 1024,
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
        f"--connections={proxy.connections}",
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
