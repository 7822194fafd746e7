"""Starts the upstream and each kind of proxy."""

from collections.abc import Callable
from dataclasses import dataclass, field

from harness import LOAD_CORE, PROXY_CORE
from harness.calls import AGENT, SEND, TOKEN, UPSTREAM_REPLY, Call
from harness.counters import LogLines, Metric, UpstreamRequests
from harness.processes import Process, Processes, fetch
from harness.records import fill

NGINX_OPTIONS = ["-p", ".", "-e", "stderr", "-c"]


@dataclass(frozen=True)
class Server:
    process: Process
    port: int
    # Each of these must rise by one for every call.
    counters: dict[str, Callable[[], int]] = field(default_factory=dict)
    records: int = 0


def upstream(processes: Processes) -> Server:
    port = processes.free_port()
    config = processes.configure("upstream.conf", port=port, reply=UPSTREAM_REPLY)
    process = processes.start([processes.tools.nginx, *NGINX_OPTIONS], config, LOAD_CORE, port)
    return Server(process, port, {"the upstream": UpstreamRequests(port)})


def nginx(processes: Processes, upstream_port: int, _call: Call) -> Server:
    port = processes.free_port()
    config = processes.configure("nginx.conf", port=port, upstream_port=upstream_port)
    command = [processes.tools.nginx, *NGINX_OPTIONS]
    return Server(processes.start(command, config, PROXY_CORE, port), port)


def haproxy(processes: Processes, upstream_port: int, _call: Call) -> Server:
    port = processes.free_port()
    config = processes.configure("haproxy.cfg", port=port, upstream_port=upstream_port)
    command = [processes.tools.haproxy, "-db", "-f"]
    return Server(processes.start(command, config, PROXY_CORE, port), port)


def legation(
    processes: Processes,
    upstream_port: int,
    call: Call,
    *,
    access_log: bool = False,
    tasks: str = "shared",
    records: int = 0,
) -> Server:
    port, admin_port = processes.free_port(), processes.free_port()
    config = processes.configure(
        "legation.toml",
        port=port,
        admin_port=admin_port,
        upstream_port=upstream_port,
        access_log=str(access_log).lower(),
        tasks=tasks,
        lifecycle="proxy" if records else "agent",
        agent=AGENT,
        token=TOKEN,
    )
    process = processes.start([processes.tools.legation, "run", "-c"], config, PROXY_CORE, port)

    if records:
        # The first send makes the file.
        fetch(port, SEND.path, SEND.body, SEND.headers)
        fill(config.with_name("legation.db"), records)

    labels = {"agent": AGENT, "operation": call.operation, "status": "200"}
    server = Server(process, port, records=records)
    server.counters["/metrics"] = Metric(admin_port, "legation_requests_total", labels)
    if access_log:
        # A log that dropped records under load would look cheaper than it is.
        server.counters["the access log"] = LogLines(process.log)
    return server
