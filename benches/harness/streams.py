"""What streams cost. This process is both the agent and the callers."""

import resource
import socket
import time
from dataclasses import replace
from functools import partial
from statistics import median

from harness import BenchError, report, servers, wire
from harness.calls import SEND, envelope
from harness.processes import Processes, fetch
from harness.rounds import Plan

BUSY_STREAMS = 200
IDLE_STREAMS = 10_000
LARGE_EVENTS_AT_ONCE = 20
# For an allocator to give back what it no longer needs.
SETTLE_SECS = 2
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM = replace(SEND, body=(SEND.body or "").replace("SendMessage", "SendStreamingMessage"))


def _proxies(clients: int) -> dict[str, servers.Start]:
    return {
        "nginx": partial(servers.nginx, directives="proxy_buffering off;", clients=clients),
        "HAProxy": partial(servers.haproxy, directives="option http-no-delay", clients=clients),
        "legation": servers.legation,
        "legation, private tasks": partial(servers.legation, tasks="private"),
    }


def _event(result: object) -> bytes:
    event = f"data: {envelope(result=result)}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def _update(task: int, text: str) -> bytes:
    artifact = {"artifactId": "answer", "parts": [{"text": text}]}
    ids = {"taskId": f"{task:036}", "contextId": f"{task:036}"}
    return _event({"artifactUpdate": {**ids, "artifact": artifact, "append": True}})


class Streams:
    def __init__(self, processes: Processes, start: servers.Start) -> None:
        self._processes = processes
        self._agent = processes.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._agent.settimeout(15)
        self.proxy = start(processes, self._agent.getsockname()[1], STREAM)
        # The agent's end of each, and the caller's.
        self._ends: list[tuple[socket.socket, socket.socket]] = []

    def open(self, count: int) -> None:
        for task in range(len(self._ends), count):
            caller = self._processes.enter_context(wire.connect(self.proxy.port))
            caller.sendall(wire.request(STREAM))
            agent = self._processes.enter_context(self._agent.accept()[0])
            agent.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            wire.read_through(agent, b"]}}}")
            # With the artifact that the updates add to, or the first would need a repair.
            opening = {
                "id": f"{task:036}",
                "contextId": f"{task:036}",
                "artifacts": [{"artifactId": "answer", "parts": [{"text": ""}]}],
                "status": {"state": "TASK_STATE_WORKING"},
            }
            agent.sendall(HEAD + _event({"task": opening}))
            wire.read_through(caller, b"}}}}\n\n")
            self._ends.append((agent, caller))

    def relay(self, events: list[bytes], first: int = 0) -> None:
        """Sends one event on each of some streams, and waits for them all."""
        ends = self._ends[first : first + len(events)]
        for (agent, _), event in zip(ends, events, strict=True):
            agent.sendall(event)
        for _, caller in ends:
            if b'"append":true' not in wire.read_through(caller, b"}}}\n\n"):
                raise BenchError("a caller got something other than the agent's event")

    def settled_rss_kib(self) -> int:
        time.sleep(SETTLE_SECS)
        return self.proxy.process.rss_kib()


def events(plan: Plan) -> str:
    """A stream has one event under way at a time, as with a model's words."""
    updates = [_update(task, "the next few words ") for task in range(BUSY_STREAMS)]

    def cpu_us_per_event(streams: Streams) -> float:
        before, until, count = streams.proxy.process.cpu_secs(), time.monotonic() + plan.seconds, 0
        while time.monotonic() < until:
            streams.relay(updates)
            count += len(updates)
        return (streams.proxy.process.cpu_secs() - before) * 1e6 / count

    with Processes(plan.tools) as processes:
        runs = {}
        for label, start in _proxies(BUSY_STREAMS + 10).items():
            streams = Streams(processes, start)
            streams.open(BUSY_STREAMS)
            runs[label] = partial(cpu_us_per_event, streams)
        results = plan.interleave(runs)
    cells = {
        label: [report.spread(cpu), report.spread(report.ratios(cpu, results["nginx"]), 2)]
        for label, cpu in results.items()
    }
    return report.markdown(["CPU µs per event (range)", "CPU vs first row (range)"], cells)


def memory(plan: Plan) -> str:
    # A stream takes two descriptors here, and two in the proxy.
    count = min(IDLE_STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2 - 100)

    def kib_per_stream(start: servers.Start) -> tuple[float, float]:
        with Processes(plan.tools) as processes:
            streams = Streams(processes, start)
            streams.open(1)
            before = streams.proxy.process.rss_kib()
            streams.open(count)
            idle = streams.settled_rss_kib()
            for first in range(0, count, LARGE_EVENTS_AT_ONCE):
                tasks = range(count)[first : first + LARGE_EVENTS_AT_ONCE]
                streams.relay([_update(task, "x" * 100_000) for task in tasks], first)
            return (idle - before) / count, (streams.settled_rss_kib() - before) / count

    results = plan.interleave(
        {label: partial(kib_per_stream, start) for label, start in _proxies(count + 10).items()}
    )
    cells = {
        label: [f"{median(it):.1f}" for it in zip(*samples, strict=True)]
        for label, samples in results.items()
    }
    return report.markdown([f"KiB per idle stream, of {count:,}", "After a 100 kB event"], cells)


def idle(plan: Plan) -> str:
    """After one call, so that the state file is open."""

    def rss_mib(start: servers.Start) -> float:
        with Processes(plan.tools) as processes:
            proxy = start(processes, servers.upstream(processes).port, SEND)
            fetch(proxy.port, SEND.path, SEND.body, SEND.headers)
            time.sleep(SETTLE_SECS)
            return proxy.process.rss_kib() / 1024

    starts: dict[str, servers.Start] = {
        "nginx": servers.nginx,
        "HAProxy": servers.haproxy,
        "legation, 10 agents": partial(servers.legation, agents=10, tasks="private"),
    }
    results = plan.interleave({label: partial(rss_mib, start) for label, start in starts.items()})
    return report.markdown(
        ["Idle RSS MiB"], {label: [f"{median(it):.1f}"] for label, it in results.items()}
    )
