"""Runs pinned servers in a scratch directory, and stops them all at the end."""

import http.client
import os
import socket
import string
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import BENCHES, BenchError
from harness.tools import Tools


class Template(string.Template):
    # nginx and legation both give `$` a meaning of their own.
    delimiter = "@"


@dataclass(frozen=True)
class Process:
    pid: int
    log: Path

    def cpu_secs(self) -> float:
        """User and system time of all its threads, ended ones included."""
        # Fields 14 and 15 in proc(5), counted from after the name, which may hold spaces.
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def rss_kib(self) -> int:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") // 1024

    def last_words(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - 2000))
            return log.read().decode(errors="replace")


class Processes(ExitStack):
    def __init__(self, tools: Tools) -> None:
        super().__init__()
        self.tools = tools
        self._ports: set[int] = set()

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
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="legation-bench-"))
        config = Path(folder, template)
        text = (BENCHES / "templates" / template).read_text()
        config.write_text(Template(text).substitute(values))
        return config

    def start(self, command: list[str], config: Path, core: int, port: int) -> Process:
        """Runs `command CONFIG` until the end, and returns once /readyz on `port` answers 200."""
        log = config.with_name("output.log")
        with log.open("wb") as output:
            child = subprocess.Popen(
                self.tools.pinned(core, [*command, str(config)]),
                cwd=config.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.callback(child.wait)
        self.callback(child.kill)

        process = Process(child.pid, log)
        deadline = time.monotonic() + 15
        while child.poll() is None and time.monotonic() < deadline:
            with suppress(BenchError):
                fetch(port, "/readyz")
                return process
            time.sleep(0.05)
        raise BenchError(f"{command[0]} did not become ready:\n{process.last_words()}")


def fetch(
    port: int, path: str, body: str | None = None, headers: Mapping[str, str] | None = None
) -> str:
    """The body of a 200 reply to a GET, or to a POST of `body`."""
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise BenchError(f"no answer to {path}: {error!r}") from error
    if response.status != 200:
        raise BenchError(f"{path} answered {response.status}: {text}")
    return text
