"""The agent of `sdk/agent_desk.py`, for the tests of clients that do not speak A2A."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from harness.client import Json
from harness.matrix import python
from harness.servers import free_port, http_client, running

TOKEN = "token-for-the-desk"


@dataclass(frozen=True)
class Desk:
    url: str
    http: httpx.Client

    def table(self, name: str = "desk") -> str:
        """Publishes it. More keys may follow."""
        source = f'base_url = "{self.url}"\ntoken = "{TOKEN}"\n'
        return f'\n[agents.{name}]\n{source}published = true\nexposed_skills = ["*"]\n'

    def messages(self) -> list[Json]:
        return self.http.get("/messages").json()

    def release(self) -> None:
        self.http.post("/release").raise_for_status()

    def forget(self) -> None:
        self.http.post("/forget").raise_for_status()


@contextmanager
def desk() -> Iterator[Desk]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = python("sdk-v1", "agent_desk.py", f"--port={port}", "--name=desk", f"--token={TOKEN}")
    with running(command, f"{url}/.well-known/agent-card.json"), http_client(url) as http:
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield Desk(url, http)
