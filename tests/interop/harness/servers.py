"""Child processes that listen on loopback."""

import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import httpx

from harness import PATIENCE_SECS

_handed_out: set[int] = set()


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # A port stays free until its server starts, so the kernel may offer it again.
        if port not in _handed_out:
            _handed_out.add(port)
            return port


@contextmanager
def running(
    command: Sequence[str], ready: str | int, env: dict[str, str] | None = None
) -> Iterator[None]:
    """Runs `command` until the block ends. `ready` is a URL that then answers, or an open port."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=env) as process:
        try:
            _await_ready(process, ready)
            yield
        finally:
            process.kill()


@contextmanager
def driver(command: Sequence[str]) -> Iterator[httpx.Client]:
    """Runs an SDK's driver, and gives a client for it."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([*command, "--port", str(port)], f"{url}/ready"), http_client(url) as client:
        yield client


def http_client(base_url: str = "") -> httpx.Client:
    # No keep-alive: a server may close an idle connection just as it is reused.
    return httpx.Client(
        base_url=base_url, headers={"Connection": "close"}, timeout=PATIENCE_SECS, trust_env=False
    )


def _await_ready(process: subprocess.Popen[bytes], ready: str | int) -> None:
    deadline = time.monotonic() + PATIENCE_SECS
    with httpx.Client(trust_env=False) as http:
        while time.monotonic() < deadline:
            if process.poll() is not None:
                raise RuntimeError(f"{process.args} exited with status {process.returncode}")
            with suppress(httpx.TransportError, ConnectionError):
                if isinstance(ready, int):
                    socket.create_connection(("127.0.0.1", ready)).close()
                    return
                if http.get(ready).is_success:
                    return
            time.sleep(0.05)
    raise TimeoutError(f"{process.args} never became ready at {ready}")
