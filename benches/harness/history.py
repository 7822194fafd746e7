"""How long `legation history` takes over a million records, and what calls feel of it."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from harness import LOAD_CORE, BenchError, report, servers
from harness.calls import SEND
from harness.processes import Processes, fetch
from harness.records import seeded_id
from harness.rounds import Plan

RECORDS = 1_000_000
QUERIES = {
    "by caller": ["--caller", "caller0"],
    "by agent": ["--agent", "agent0"],
    "by task": ["--task", seeded_id(RECORDS // 2)],
    "by time": ["--since", "10m"],
}


def table(plan: Plan) -> str:
    def call_ms(proxy: servers.Server) -> float:
        started = time.perf_counter()
        fetch(proxy.port, SEND.path, SEND.body, SEND.headers)
        return (time.perf_counter() - started) * 1000

    def query_ms(proxy: servers.Server, arguments: list[str]) -> float:
        command = [plan.tools.legation, "history", "-c", str(proxy.config), "--json", *arguments]
        started = time.perf_counter()
        run = subprocess.run(plan.tools.pinned(LOAD_CORE, command), capture_output=True)
        if run.returncode != 0 or not run.stdout:
            raise BenchError(f"the query failed: {run.stderr!r}")
        return (time.perf_counter() - started) * 1000

    def sample(proxy: servers.Server, arguments: list[str]) -> tuple[float, float, float]:
        alone, quiet = query_ms(proxy, arguments), [call_ms(proxy) for _ in range(50)]
        with ThreadPoolExecutor(1) as pool:
            query, meanwhile = pool.submit(query_ms, proxy, arguments), [call_ms(proxy)]
            while not query.done():
                meanwhile.append(call_ms(proxy))
            query.result()
        return alone, median(quiet), median(meanwhile)

    with Processes(plan.tools) as processes:
        upstream = servers.upstream(processes).port
        proxy = servers.legation(
            processes, upstream, SEND, tasks="private", hosts=True, records=RECORDS
        )
        proxy.await_quiet()
        results = plan.interleave(
            {label: partial(sample, proxy, arguments) for label, arguments in QUERIES.items()}
        )
    cells = {
        label: [f"{median(it):,.1f}" for it in zip(*samples, strict=True)]
        for label, samples in results.items()
    }
    return report.markdown(["Query ms", "A send, ms", "The same during a query"], cells)
