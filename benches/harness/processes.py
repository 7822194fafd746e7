"""Runs pinned servers in a scratch directory, and stops them all at the end."""

import http.client
import os
import socket
import ssl
import string
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import BENCHES, BenchError
from harness.tools import Tools

# A million records have to be read, and LiteLLM takes long to import.
START_SECS = 120
STOP_SECS = 15


class Template(string.Template):
    # nginx and legation both give `$` a meaning of their own.
    delimiter = "@"


@dataclass(frozen=True)
class Process:
    pid: int
    log: Path

    def cpu_secs(self) -> float:
        """User and system time of all its threads, ended ones included."""
        # Linux's id for a process's CPU clock. /proc counts only in ticks of 10 ms.
        return time.clock_gettime(~self.pid << 3 | 2)

    def rss_kib(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") // 1024

    def children(self) -> list["Process"]:
        pids = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return [Process(int(pid), self.log) for pid in pids]

    def last_words(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 2000))
            return log.read().decode(errors="replace")


class Processes(ExitStack):
    def __init__(self, tools: Tools) -> None:
        super().__init__()
        self.tools = tools
        self._ports: set[int] = set()
        self._children: dict[Process, subprocess.Popen[bytes]] = {}

    def free_port(self) -> int:
        while True:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port: int = probe.getsockname()[1]
            # A port stays free until its server starts, so the kernel may offer it again.
            if port not in self._ports:
                self._ports.add(port)
                return port

    def configure(self, template: str, **values: object) -> Path:
        """Fills in a file of templates/, in a new scratch directory."""
        config = self.folder() / template
        config.write_text(render(template, **values))
        return config

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="legation-bench-")))

    def start(
        self,
        command: list[str],
        config: Path,
        core: int,
        port: int | None,
        probe: Callable[[int], object] = lambda port: fetch(port, "/readyz"),
    ) -> Process:
        """Runs `command CONFIG` until the end. With a `port`, it waits until `probe` passes."""
        log = config.with_name("output.log")
        with log.open("wb") as output:
            child = subprocess.Popen(
                self.tools.pinned(core, [*command, str(config)]),
                cwd=config.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.callback(_end, child)

        process = Process(child.pid, log)
        self._children[process] = child
        deadline = time.monotonic() + START_SECS
        while child.poll() is None and time.monotonic() < deadline:
            with suppress(BenchError, ConnectionError):
                if port:
                    probe(port)
                return process
            time.sleep(0.05)
        raise BenchError(f"{config.name}'s server did not become ready:\n{process.last_words()}")

    def stop(self, process: Process) -> None:
        if _end(self._children[process]) != 0:
            raise BenchError(f"the server did not stop cleanly:\n{process.last_words()}")


def _end(child: subprocess.Popen[bytes]) -> int:
    # Asked first, since a killed build for profiling would write no profile.
    child.terminate()
    with suppress(subprocess.TimeoutExpired):
        child.wait(STOP_SECS)
    child.kill()
    return child.wait()


def render(template: str, **values: object) -> str:
    return Template((BENCHES / "templates" / template).read_text()).substitute(values)


def fetch(
    port: int,
    path: str,
    body: str | None = None,
    headers: Mapping[str, str] | None = None,
    certificate: Path | None = None,
) -> str:
    """The body of a 200 reply to a GET, or to a POST of `body`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=15)
    if certificate:
        trust = ssl.create_default_context(cafile=certificate)
        connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=15, context=trust)
    try:
        with closing(connection):
            connection.request(
                "GET" if body is None else "POST", path, body and body.encode(), headers or {}
            )
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise BenchError(f"no answer to {path}: {error!r}") from error
    if response.status != 200:
        raise BenchError(f"{path} answered {response.status}: {text}")
    return text
