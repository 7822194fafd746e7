"""What a link costs: a call across it, beside one through two chained proxies, and an idle one."""

import json
import time
from dataclasses import replace
from statistics import median

from harness import LOAD_CORE, PROXY_CORE, BenchError, load, report, servers
from harness.calls import AGENT, SEND, TOKEN, Call
from harness.processes import Processes, fetch, render
from harness.rounds import Plan
from harness.rows import Row
from harness.servers import Server
from harness.streams import SETTLE_SECS

IDLE_LINKS = 1000
CALL = replace(SEND, path=f"/a2a/peer0.{AGENT}")
LOOPBACK = '[egress]\nallowed_private_hosts = ["127.0.0.1"]'


def calls(plan: Plan) -> str:
    rows = [Row("two chained proxies", _chained, CALL), Row("a hub and a link", _linked, CALL)]
    return load.table(rows, plan)


def memory(plan: Plan) -> str:
    """One process opens all the links, each with one agent."""

    def kib_per_link() -> tuple[float, float]:
        with Processes(plan.tools) as processes:
            upstream_port = servers.upstream(processes).port
            empty, hub = _hub(processes, 0), _hub(processes, IDLE_LINKS)
            time.sleep(SETTLE_SECS)
            before = hub.process.rss_kib()
            _laptop(processes, upstream_port, hub, IDLE_LINKS, LOAD_CORE)
            # Long enough for pings.
            time.sleep(4 * SETTLE_SECS)
            after = hub.process.rss_kib()
            return (after - before) / IDLE_LINKS, (after - empty.process.rss_kib()) / IDLE_LINKS

    samples = plan.interleave({"the hub": kib_per_link})["the hub"]
    cells = [f"{median(it):.1f}" for it in zip(*samples, strict=True)]
    heads = [f"KiB per idle link, of {IDLE_LINKS:,}", "With its peer's config"]
    return report.markdown(heads, {"the hub": cells})


def _chained(processes: Processes, upstream_port: int, call: Call) -> Server:
    inner = servers.legation(processes, upstream_port, call)
    place = f'base_url = "http://127.0.0.1:{inner.port}"\ntoken = "{TOKEN}"'
    outer = _start(processes, [render("peer.toml", number=0, place=place), _caller()], PROXY_CORE)
    _await_agents(outer, 1)
    return replace(outer, others=[inner.process])


def _linked(processes: Processes, upstream_port: int, _call: Call) -> Server:
    hub = _hub(processes, 1)
    return replace(hub, others=[_laptop(processes, upstream_port, hub, 1, PROXY_CORE).process])


def _hub(processes: Processes, peers: int) -> Server:
    tables = [
        render("peer.toml", number=number, place=f'link = {{ tokens = ["link-{number}"] }}')
        for number in range(peers)
    ]
    return _start(processes, [*tables, _caller()], PROXY_CORE)


def _laptop(processes: Processes, upstream_port: int, hub: Server, links: int, core: int) -> Server:
    agent = render(
        "agent.toml", number=0, upstream_port=upstream_port, tasks="shared", lifecycle="agent"
    )
    tables = [render("link.toml", number=number, port=hub.port) for number in range(links)]
    laptop = _start(processes, [agent, *tables], core)
    _await_agents(hub, links)
    return laptop


def _caller() -> str:
    return f'[callers.load]\ntokens = ["{TOKEN}"]\nagents = ["*"]'


def _start(processes: Processes, tables: list[str], core: int) -> Server:
    port, admin_port = processes.free_port(), processes.free_port()
    config = processes.configure(
        "legation.toml", port=port, admin_port=admin_port, threads=1, access_log="false", tls=""
    )
    config.write_text("\n".join([config.read_text(), LOOPBACK, *tables]))
    command = [processes.tools.legation, "run", "-c"]
    return Server(processes.start(command, config, core, admin_port), port)


def _await_agents(proxy: Server, count: int) -> None:
    for _ in range(300):
        if len(json.loads(fetch(proxy.port, "/agents"))["agents"]) == count:
            return
        time.sleep(0.1)
    raise BenchError(f"the agents were never listed:\n{proxy.process.last_words()}")
