"""Starts the upstream and each kind of proxy."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness import CONNECTIONS, LOAD_CORE, PROXY_CORE, BenchError, keys
from harness.calls import PATH, SEND, UPSTREAM_REPLY, UUID_REPLY, Call
from harness.counters import LogLines, Metric, StoredTasks, UpstreamRequests
from harness.processes import Process, Processes, fetch, render
from harness.records import STATE_FILE, fill, seeded_id

NGINX_OPTIONS = ["-p", ".", "-e", "stderr", "-c"]
REDIS_START_SECS = 0.5
# Longer than any wait of legation's before it writes.
QUIET_SECS = 0.5
# Of a core. Timers take some even without load.
QUIET_SHARE = 0.02


@dataclass(frozen=True)
class Server:
    process: Process
    port: int
    # Each of these must rise by one for every call.
    counters: dict[str, Callable[[], int]] = field(default_factory=dict)
    records: int = 0
    # How many of its agents get calls.
    agents: int = 1
    connections: int = CONNECTIONS
    # In place of the call's own.
    headers: dict[str, str] = field(default_factory=dict)
    # Set if it speaks TLS.
    certificate: Path | None = None
    config: Path | None = None
    # Its workers, or a second proxy behind it. What they use counts too.
    others: list[Process] = field(default_factory=list)

    def cpu_secs(self) -> float:
        return sum(it.cpu_secs() for it in (self.process, *self.others))

    def rss_kib(self) -> int:
        return sum(it.rss_kib() for it in (self.process, *self.others))

    def await_quiet(self) -> None:
        """Until it has done the work that it put off."""
        for _ in range(240):
            before = self.cpu_secs()
            time.sleep(QUIET_SECS)
            if self.cpu_secs() - before < QUIET_SECS * QUIET_SHARE:
                return
        raise BenchError("the proxy stays busy without load")


# Starts a proxy, given the upstream's port and the call that it will get.
Start = Callable[[Processes, int, Call], Server]


def upstream(processes: Processes, call: Call = SEND) -> Server:
    port = processes.free_port()
    reply = UUID_REPLY if call.gets_uuids else UPSTREAM_REPLY
    config = processes.configure("upstream.conf", port=port, reply=reply)
    process = processes.start([processes.tools.nginx, *NGINX_OPTIONS], config, LOAD_CORE, port)
    return Server(process, port, {"the upstream": UpstreamRequests(port)})


def nginx(
    processes: Processes,
    upstream_port: int,
    _call: Call,
    *,
    directives: str = "",
    clients: int = 400,
    tls: bool = False,
    workers: int = 1,
) -> Server:
    port, tls_port = processes.free_port(), processes.free_port()
    pem = keys.certificate(processes) if tls else None
    if pem:
        directives += f"listen 127.0.0.1:{tls_port} ssl; ssl_protocols TLSv1.3;"
        directives += f"ssl_certificate {pem}; ssl_certificate_key {pem};"
    config = processes.configure(
        "nginx.conf",
        port=port,
        upstream_port=upstream_port,
        directives=directives,
        connections=clients * 3,
        workers=workers,
        has_master="on" if workers > 1 else "off",
        # Otherwise one worker accepts most of the connections.
        listen_options="reuseport" if workers > 1 else "",
    )
    process = processes.start([processes.tools.nginx, *NGINX_OPTIONS], config, PROXY_CORE, port)
    # The first worker may answer before the master has made the last.
    time.sleep(0.1)
    return Server(process, tls_port if pem else port, certificate=pem, others=process.children())


def nginx_with_file(
    processes: Processes, upstream_port: int, call: Call, *, agents: int, directives: str = ""
) -> Server:
    """Serves what legation answers to `call`."""
    with Processes(processes.tools) as brief:
        document = fetch(legation(brief, upstream_port, call, agents=agents).port, call.path)
    return _file_server(processes, document, directives, PROXY_CORE)


def haproxy(
    processes: Processes,
    upstream_port: int,
    _call: Call,
    *,
    directives: str = "",
    clients: int = 400,
) -> Server:
    port = processes.free_port()
    config = processes.configure(
        "haproxy.cfg",
        port=port,
        upstream_port=upstream_port,
        directives=directives,
        connections=clients,
    )
    command = [processes.tools.haproxy, "-db", "-f"]
    return Server(processes.start(command, config, PROXY_CORE, port), port)


def legation(
    processes: Processes,
    upstream_port: int,
    call: Call,
    *,
    access_log: bool = False,
    tasks: str = "shared",
    hosts: bool = False,
    records: int = 0,
    threads: int = 1,
    agents: int = 1,
    called: int = 1,
    tls: bool = False,
    jwt: bool = False,
    redis: bool = False,
) -> Server:
    port, admin_port = processes.free_port(), processes.free_port()
    pem = keys.certificate(processes) if tls else None
    config = processes.configure(
        "legation.toml",
        port=port,
        admin_port=admin_port,
        threads=threads,
        access_log=str(access_log).lower(),
        tls=f'tls = {{ cert_file = "{pem}", key_file = "{pem}" }}' if pem else "",
    )
    tables = [
        render(
            "agent.toml",
            number=number,
            upstream_port=upstream_port,
            tasks=tasks,
            lifecycle="proxy" if hosts else "agent",
        )
        for number in range(agents)
    ]
    headers = {}
    if jwt:
        token, key_set = keys.jwt(processes)
        headers["Authorization"] = f"Bearer {token}"
        tables.append(
            render("issuer.toml", port=_file_server(processes, key_set, "", LOAD_CORE).port)
        )
    if redis:
        tables.append(f'[state]\nredis_url = "redis://127.0.0.1:{_redis(processes)}"')
    config.write_text("\n".join([config.read_text(), *tables]))
    command = [processes.tools.legation, "run", "-c"]
    process = processes.start(command, config, PROXY_CORE, admin_port)

    if records:
        # The first send makes the file, and the task to copy.
        fetch(port, SEND.path, SEND.body, SEND.headers)
        processes.stop(process)
        fill(config.with_name(STATE_FILE), records)
        process = processes.start(command, config, PROXY_CORE, admin_port)
        # A 404 if the proxy does not take the copies for this caller's tasks.
        fetch(port, f"{PATH}/tasks/{seeded_id(records - 1)}", headers=SEND.headers)

    labels = {"operation": call.operation, "status": "200"}
    server = Server(
        process, port, {}, records, called, headers=headers, certificate=pem, config=config
    )
    server.counters["/metrics"] = Metric(admin_port, "legation_requests_total", labels)
    if tasks == "private" and not hosts and not redis:
        server.counters["the state file"] = StoredTasks(config.with_name(STATE_FILE))
    if access_log:
        # A log that dropped records under load would look cheaper than it is.
        server.counters["the access log"] = LogLines(process.log)
    return server


def _file_server(processes: Processes, document: str, directives: str, core: int) -> Server:
    port = processes.free_port()
    config = processes.configure("files.conf", port=port, directives=directives)
    config.with_name("document").write_text(document)
    return Server(
        processes.start([processes.tools.nginx, *NGINX_OPTIONS], config, core, port), port
    )


def _redis(processes: Processes) -> int:
    port = processes.free_port()
    processes.start(
        [processes.tools.redis], processes.configure("redis.conf", port=port), LOAD_CORE, None
    )
    time.sleep(REDIS_START_SECS)
    return port
