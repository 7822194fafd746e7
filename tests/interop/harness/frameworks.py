"""Installs and runs the agents and clients that are built on frameworks."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from harness import PATIENCE_SECS, SUITE, TARGET
from harness.matrix import Command
from harness.routes import binary
from harness.servers import free_port, http_client, running

AGENTS = ("adk", "agno", "fasta2a", "langgraph", "mastra", "strands")
CLIENTS = ("adk", "adk_stream", "agno", "mastra", "strands")
TOKEN = "token-for-the-proxy"

# Nothing may leave loopback.
ENVIRONMENT = (
    "DO_NOT_TRACK=1",
    "OTEL_SDK_DISABLED=true",
    "AGNO_TELEMETRY=false",
    "MASTRA_TELEMETRY_DISABLED=1",
    "LANGGRAPH_CLI_NO_ANALYTICS=1",
    "LANGGRAPH_NO_VERSION_CHECK=true",
    "LANGSMITH_TRACING=false",
    "no_proxy=127.0.0.1",
)

# The least that serves an agent, as in docs/how-to/frameworks.md.
PROXY_CONFIG = """
[server]
listen = "127.0.0.1:{port}"

[callers.tester]
tokens = ["{token}"]
agents = ["echo"]
"""

AGENT_CONFIG = """
[agents.echo]
base_url = "{url}"
published = true
exposed_skills = ["*"]
"""

MASTRA_CARD_CONFIG = 'card_url = "/api/.well-known/echo/agent-card.json"\n'


@contextmanager
def agent(name: str, scratch: Path) -> Iterator[str]:
    """Runs the framework's agent, and gives its origin."""
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    ready = f"{origin}/ok" if name == "langgraph" else port
    with running([*program(name, "agent", scratch), str(port)], ready):
        yield origin


def agent_config(name: str, origin: str) -> str:
    """The table that publishes the framework's agent as `echo`."""
    config = AGENT_CONFIG.format(url=origin + _base_path(name, origin))
    return config + (MASTRA_CARD_CONFIG if name == "mastra" else "")


@contextmanager
def proxy(agent_table: str, scratch: Path) -> Iterator[str]:
    """Runs the proxy until the block ends, and gives its URL once it serves the agent's card."""
    port, config = free_port(), scratch / "legation.toml"
    config.write_text(PROXY_CONFIG.format(port=port, token=TOKEN) + agent_table)
    url = f"http://127.0.0.1:{port}"
    card = f"{url}/a2a/echo/.well-known/agent-card.json"
    with running([binary(), "run", "-c", str(config)], card):
        yield url


def program(name: str, role: str, scratch: Path) -> Command:
    """The command that runs the framework's "agent" or "client" in `scratch`."""
    [source] = (SUITE / "frameworks" / f"{role}s").glob(f"{name}_{role}.*")
    if name == "mastra":
        # Node looks for packages beside the file that imports them.
        command = (_node(), str(shutil.copy(source, _node_modules())))
    else:
        command = (_python(name.removesuffix("_stream")), str(source))
    return ("env", "--chdir", str(scratch), *ENVIRONMENT, *command)


def call(command: Command, url: str, token: str = TOKEN) -> subprocess.CompletedProcess[str]:
    """Runs a client that finds the proxy in its environment."""
    env = os.environ | {"LEGATION_URL": url, "LEGATION_TOKEN": token}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECS)


def _base_path(name: str, origin: str) -> str:
    if name == "langgraph":
        with http_client(origin) as http:
            [assistant] = http.post("/assistants/search", json={}).raise_for_status().json()
        return f"/a2a/{assistant['assistant_id']}"
    return "/a2a/agents/echo" if name == "agno" else ""


@cache
def _python(name: str) -> str:
    venv = TARGET / "venvs" / name
    subprocess.run([SUITE / "make-venv", venv, SUITE / f"requirements/{name}.txt"], check=True)
    return str(venv / "bin/python")


@cache
def _node_modules() -> Path:
    home = TARGET / "mastra"
    subprocess.run([SUITE / "make-node-modules", home, SUITE / "requirements/mastra"], check=True)
    return home


@cache
def _node() -> str:
    node = os.environ.get("NODE_BIN") or "node"
    version = subprocess.check_output([node, "--version"], text=True).strip()
    if int(version.removeprefix("v").partition(".")[0]) < 22:
        raise RuntimeError(f"Mastra needs Node 22, and {node} is {version}: set NODE_BIN")
    return node
