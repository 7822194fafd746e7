"""Latency at a fixed rate, also while the config is reloaded."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from statistics import median, quantiles

from harness import BenchError, report, servers, wire
from harness.calls import ANSWER, SEND
from harness.processes import Processes
from harness.rounds import Plan

CALLS_PER_SEC = 1000


@dataclass(frozen=True)
class Latency:
    p50_us: float
    p99_us: float


def _paced(port: int, seconds: int, meanwhile: Callable[[], None] = lambda: None) -> Latency:
    """A call that waits behind a slow one counts from when it was due."""
    request, taken = wire.request(SEND), []
    with closing(wire.connect(port)) as connection:
        begun = time.perf_counter()
        for number in range(seconds * CALLS_PER_SEC):
            started = begun + number / CALLS_PER_SEC
            if (early := started - time.perf_counter()) > 0:
                time.sleep(early)
                started = time.perf_counter()
            connection.sendall(request)
            if ANSWER.encode() not in wire.read_through(connection, b"]}}}"):
                raise BenchError("the reply is not the agent's result")
            taken.append((time.perf_counter() - started) * 1e6)
            meanwhile()
    cuts = quantiles(taken, n=100)
    return Latency(cuts[49], cuts[98])


def added(plan: Plan) -> str:
    starts: dict[str, servers.Start] = {
        "nginx": servers.nginx,
        "HAProxy": servers.haproxy,
        "legation": servers.legation,
        "legation, private tasks": partial(servers.legation, tasks="private"),
    }
    with Processes(plan.tools) as processes:
        upstream = servers.upstream(processes).port
        ports = {"direct": upstream} | {
            label: start(processes, upstream, SEND).port for label, start in starts.items()
        }
        results = plan.interleave(
            {label: partial(_paced, port, plan.seconds) for label, port in ports.items()}
        )
    medians = {
        label: (median(it.p50_us for it in samples), median(it.p99_us for it in samples))
        for label, samples in results.items()
    }
    p50, p99 = medians.pop("direct")
    cells = {
        label: [f"{own50 - p50:.0f}", f"{own99 - p99:.0f}"]
        for label, (own50, own99) in medians.items()
    }
    return report.markdown(
        [f"Added p50 µs, at {CALLS_PER_SEC:,} calls a second", "Added p99 µs"], cells
    )


class Reloader:
    """Asks for the next reload as soon as the log shows that the last has ended."""

    def __init__(self, proxy: servers.Server) -> None:
        self._process = proxy.process
        self._log_size, self._asked_at = 0, 0.0
        self.durations_ms: list[float] = []
        self._ask()

    def poll(self) -> None:
        if self._has_ended():
            self._ask()

    def finish(self) -> None:
        deadline = time.monotonic() + 60
        while not self._has_ended():
            if time.monotonic() > deadline:
                raise BenchError("the reload did not end")
            time.sleep(0.001)

    def _ask(self) -> None:
        self._log_size, self._asked_at = self._process.log.stat().st_size, time.perf_counter()
        os.kill(self._process.pid, signal.SIGHUP)

    def _has_ended(self) -> bool:
        if self._process.log.stat().st_size == self._log_size:
            return False
        self.durations_ms.append((time.perf_counter() - self._asked_at) * 1e3)
        if "config reloaded" not in self._process.last_words().splitlines()[-1]:
            raise BenchError(f"the reload failed: {self._process.last_words()}")
        return True


def reloads(plan: Plan) -> str:
    def sample(proxy: servers.Server) -> tuple[float, float, float]:
        quiet, reloader = _paced(proxy.port, plan.seconds), Reloader(proxy)
        meanwhile = _paced(proxy.port, plan.seconds, reloader.poll)
        reloader.finish()
        time.sleep(1)
        return median(reloader.durations_ms), quiet.p99_us, meanwhile.p99_us

    with Processes(plan.tools) as processes:
        upstream = servers.upstream(processes).port
        proxies = {
            f"{count:,} agents": servers.legation(processes, upstream, SEND, agents=count)
            for count in (1000, 10_000)
        }
        results = plan.interleave(
            {label: partial(sample, proxy) for label, proxy in proxies.items()}
        )
    cells = {
        label: [f"{median(it):,.0f}" for it in zip(*samples, strict=True)]
        for label, samples in results.items()
    }
    return report.markdown(["Reload ms", "Calls' p99 µs", "The same during reloads"], cells)
