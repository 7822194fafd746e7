"""The clients, agents and routes under test, and which of them are combined."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from harness import SUITE, TARGET


@dataclass(frozen=True)
class ClientSpec:
    name: str
    driver: tuple[str, ...]
    version: str
    binding: str = "JSONRPC"
    # Operations for which the SDK has no call.
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class AgentSpec:
    name: str
    command: tuple[str, ...]
    versions: tuple[str, ...]


def python(venv: str, script: str, *arguments: str) -> tuple[str, ...]:
    return (str(TARGET / "venvs" / venv / "bin/python"), str(SUITE / "sdk" / script), *arguments)


CLIENTS = [
    ClientSpec("py1", python("sdk-v1", "driver_v1.py"), "1.0"),
    ClientSpec(
        "py03",
        python("sdk-v03", "driver_v03.py"),
        "0.3",
        lacks=("list_tasks", "list_webhooks", "delete_webhook"),
    ),
]

AGENTS = [
    AgentSpec("v1", python("sdk-v1", "agent_v1.py"), ("1.0",)),
    AgentSpec("compat", python("sdk-v1", "agent_v1.py", "--compat"), ("1.0", "0.3")),
    AgentSpec("v03", python("sdk-v03", "agent_v03.py"), ("0.3",)),
]

# Each names a fixture. `direct` has no proxy, so a failure there is the SDK's or the suite's.
ROUTES = ("direct", "proxied", "chained")


def combinations(
    routes: tuple[str, ...], needs: tuple[str, ...], *, every_pair: bool
) -> Iterator[tuple[str, ClientSpec, AgentSpec]]:
    for route, client, agent in product(routes, CLIENTS, AGENTS):
        # The proxy forwards a call in the version it came in.
        understood = client.version in agent.versions
        if (understood or every_pair) and set(needs).isdisjoint(client.lacks):
            yield route, client, agent
