"""The clients, agents and routes under test, and which of them are combined."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from harness import SUITE, TARGET

Command = tuple[str, ...]


@dataclass(frozen=True)
class ClientSpec:
    name: str
    driver: Command
    version: str
    binding: str
    # The version that the SDK turns to by itself when a card does not offer its own.
    fallback: str | None = None
    # Features, as the tests' `needs` marks name them, that the SDK does not have.
    lacks: tuple[str, ...] = ()


@dataclass(frozen=True)
class AgentSpec:
    name: str
    command: Command
    versions: tuple[str, ...]
    bindings: tuple[str, ...]
    lacks: tuple[str, ...] = ()


def python(venv: str, script: str, *arguments: str) -> Command:
    return (str(TARGET / "venvs" / venv / "bin/python"), str(SUITE / "sdk" / script), *arguments)


def v1_agent(name: str, *bindings: str, compat: bool = False) -> AgentSpec:
    command = python("sdk-v1", "agent_v1.py", *bindings, *(["--compat"] if compat else []))
    return AgentSpec(name, command, ("1.0", "0.3") if compat else ("1.0",), bindings)


PY1 = python("sdk-v1", "driver_v1.py")
PY03 = python("sdk-v03", "driver_v03.py")
JS = ("node", str(TARGET / "sdk-js/driver.mjs"))

CLIENTS = [
    ClientSpec("py1", PY1, "1.0", "JSONRPC", fallback="0.3"),
    ClientSpec("py1rest", PY1, "1.0", "HTTP+JSON", fallback="0.3"),
    ClientSpec("py1grpc", PY1, "1.0", "GRPC"),
    ClientSpec(
        "py03",
        PY03,
        "0.3",
        "JSONRPC",
        lacks=(
            # The SDK's client has no such calls.
            "list_tasks",
            "list_webhooks",
            "delete_webhook",
            # Protocol 0.3 has no `supportedInterfaces`, and does not say how a subscription opens.
            "v1_card",
            "task_first",
        ),
    ),
    ClientSpec("js", JS, "1.0", "JSONRPC"),
    ClientSpec("jsrest", JS, "1.0", "HTTP+JSON"),
]

AGENTS = [
    v1_agent("v1", "JSONRPC", "HTTP+JSON"),
    v1_agent("compat", "JSONRPC", "HTTP+JSON", compat=True),
    v1_agent("rest", "HTTP+JSON"),
    v1_agent("grpc", "GRPC"),
    AgentSpec(
        "v03",
        python("sdk-v03", "agent_v03.py"),
        ("0.3",),
        ("JSONRPC", "HTTP+JSON"),
    ),
]

# Each names a fixture. `direct` has no proxy, so a failure there is the SDK's or the suite's.
TWO_HOPS = ("chained", "linked", "linked_nginx", "linked_fleet")
THROUGH_PROXY = ("proxied", "fleet", *TWO_HOPS)
ROUTES = ("direct", *THROUGH_PROXY)

# `proxied` covers translation, so a second hop needs each client and each agent only once.
TWO_HOP_PAIRS = {
    ("py1", "v1"),
    ("py1rest", "v03"),
    ("py1grpc", "rest"),
    ("py03", "grpc"),
    ("js", "compat"),
    ("jsrest", "grpc"),
}

# What a client and an agent cannot do with no proxy between them.
DIRECT_GAPS = {
    # The 1.x SDK's 0.3 layer sets `final` only on a terminal state.
    ("py03", "compat"): ("final_on_interrupt",),
    # A 0.3 agent opens a subscription with the next update, and cannot list tasks.
    ("py1", "v03"): ("task_first", "list_tasks"),
    # Over HTTP+JSON it also sends errors without a code, and cannot list or delete webhooks.
    ("py1rest", "v03"): (
        "task_first",
        "list_tasks",
        "error_codes",
        "list_webhooks",
        "delete_webhook",
    ),
}


def combinations(
    routes: tuple[str, ...], needs: tuple[str, ...]
) -> Iterator[tuple[str, ClientSpec, AgentSpec]]:
    for route, client, agent in product(routes, CLIENTS, AGENTS):
        gaps = DIRECT_GAPS.get((client.name, agent.name), ()) if route == "direct" else ()
        lacking = {*client.lacks, *agent.lacks, *gaps}
        if _paired(route, client, agent) and lacking.isdisjoint(needs):
            yield route, client, agent


def _paired(route: str, client: ClientSpec, agent: AgentSpec) -> bool:
    if route == "direct":
        shares_a_version = client.version in agent.versions or client.fallback in agent.versions
        return shares_a_version and client.binding in agent.bindings
    takes_all = route not in TWO_HOPS or "ALL_PAIRS" in os.environ
    return takes_all or (client.name, agent.name) in TWO_HOP_PAIRS
