"""The ways to reach the agents: directly, or through one proxy, a chain, a fleet or a link."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import PATIENCE_SECS, TARGET
from harness.matrix import AGENTS
from harness.servers import free_port, http_client, running

PROXY_CONFIG = """
[server]
listen = "127.0.0.1:{port}"
grpc_listen = "{grpc_address}"
{server}

[webhooks]
allowed_private_hosts = ["127.0.0.1"]

[callers.tester]
tokens = ["{token}"]
agents = ["*"]
scopes = ["read", "act"]
"""

AGENT_CONFIG = """
[agents.{name}]
base_url = "{url}"
token = "{token}"
published = true
exposed_skills = ["echo", "extra"]
"""

# The proxy never takes an origin from a card alone.
GRPC_ORIGIN_CONFIG = """\
extra_origins = ["http://{address}"]
"""

PEER_CONFIG = """
[egress]
allowed_private_hosts = ["127.0.0.1"]

[peers.inner]
base_url = "{url}"
token = "{token}"
published = true
exposed_skills = ["*"]
"""

HUB_CONFIG = """
[peers.laptop]
link = { tokens = ["token-for-the-link"] }
published = true
exposed_skills = ["*"]
"""

# Its webhooks may lead to no private address, so only the link's own URL gets them to the hub.
LAPTOP_CONFIG = """
[server]
listen = "127.0.0.1:{port}"

[egress]
allowed_private_hosts = ["127.0.0.1"]

[links.hub]
url = "{url}"
token = "token-for-the-link"
caller = "hub"

[callers.hub]
agents = ["*"]
"""

NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        {locations}
    }}
}}
"""

BALANCER_CONFIG = """
defaults
    mode http
    balance random(1)
    timeout connect 5s
    timeout client 60s
    timeout server 60s
listen public
    bind 127.0.0.1:{port}
{servers}
listen grpc
    bind {grpc_address} proto h2
{grpc_servers}
"""


@dataclass(frozen=True)
class Route:
    # Each agent's base URL, by name.
    urls: dict[str, str]
    # Every hop has its own, so a call works only if each proxy swaps it.
    token: str
    # The host:port at which each agent that has one takes gRPC, by name.
    grpc_addresses: dict[str, str]
    # The host:port of everything behind, which a caller must never see.
    private_addresses: tuple[str, ...] = ()


@contextmanager
def direct() -> Iterator[Route]:
    token = "token-for-the-agents"
    urls, grpc_addresses = {}, {}
    with ExitStack() as stack:
        for agent in AGENTS:
            port = free_port()
            url = urls[agent.name] = f"http://127.0.0.1:{port}"
            command = [*agent.command, "--port", str(port), "--name", agent.name, "--token", token]
            if "GRPC" in agent.bindings:
                grpc_addresses[agent.name] = f"127.0.0.1:{free_port()}"
                command += ["--grpc-address", grpc_addresses[agent.name]]
            stack.enter_context(running(command, f"{url}/.well-known/agent-card.json"))
        yield Route(urls, token, grpc_addresses)


@contextmanager
def proxied(agents: Route, scratch: Path) -> Iterator[Route]:
    token = "token-for-the-proxy"
    with legation(agent_tables(agents), token, scratch) as (base, grpc_address):
        urls = {name: f"{base}/a2a/{name}" for name in agents.urls}
        yield Route(urls, token, dict.fromkeys(urls, grpc_address), _addresses(agents))


@contextmanager
def fleet(agents: Route, scratch: Path) -> Iterator[Route]:
    """Three proxies on one Redis, behind an HAProxy that picks one at random for each request."""
    token, port, redis_port = "token-for-the-fleet", free_port(), free_port()
    base, grpc_address = f"http://127.0.0.1:{port}", f"127.0.0.1:{free_port()}"
    server = f'public_base_url = "{base}"\ngrpc_public_address = "{grpc_address}"'
    sources = f'{agent_tables(agents)}[state]\nredis_url = "redis://127.0.0.1:{redis_port}"\n'
    with ExitStack() as stack:
        stack.enter_context(_redis(redis_port, scratch))
        servers = grpc_servers = ""
        for name in "abc":
            (scratch / name).mkdir()
            url, grpc = stack.enter_context(legation(sources, token, scratch / name, server))
            servers += f"    server {name} {url.removeprefix('http://')}\n"
            grpc_servers += f"    server {name} {grpc} proto h2\n"
        config = scratch / "haproxy.cfg"
        config.write_text(
            BALANCER_CONFIG.format(
                port=port, grpc_address=grpc_address, servers=servers, grpc_servers=grpc_servers
            )
        )
        stack.enter_context(running(["haproxy", "-f", str(config)], f"{base}/readyz"))
        urls = {name: f"{base}/a2a/{name}" for name in agents.urls}
        yield Route(urls, token, dict.fromkeys(urls, grpc_address), _addresses(agents))


@contextmanager
def chained(inner: Route, scratch: Path) -> Iterator[Route]:
    [inner_base] = {url.partition("/a2a/")[0] for url in inner.urls.values()}
    sources = PEER_CONFIG.format(url=inner_base, token=inner.token)
    token = "token-for-the-outer-proxy"
    with legation(sources, token, scratch) as (base, grpc_address):
        urls = {name: f"{base}/a2a/inner.{name}" for name in inner.urls}
        yield Route(urls, token, dict.fromkeys(urls, grpc_address), _addresses(inner))


@contextmanager
def linked(agents: Route, scratch: Path) -> Iterator[Route]:
    token = "token-for-the-hub"
    with (
        legation(HUB_CONFIG, token, scratch) as (base, grpc_address),
        laptop(agents, base, scratch),
    ):
        yield through_hub(agents, base, token, grpc_address)


@contextmanager
def linked_nginx(agents: Route, scratch: Path) -> Iterator[Route]:
    """The clients and the link both pass an nginx with the example's settings."""
    token, port = "token-for-the-hub", free_port()
    base = f"http://127.0.0.1:{port}"
    with legation(HUB_CONFIG, token, scratch, f'public_base_url = "{base}"') as (hub, grpc_address):
        locations = (TARGET.parent / "examples/hub/nginx.conf").read_text()
        locations = locations.replace("http://127.0.0.1:8420", hub)
        (scratch / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, locations=locations))
        nginx = ["nginx", "-p", str(scratch), "-e", "stderr", "-c", "nginx.conf"]
        with running(nginx, f"{base}/readyz"), laptop(agents, base, scratch):
            yield through_hub(agents, base, token, grpc_address)


@contextmanager
def linked_fleet(agents: Route, scratch: Path) -> Iterator[Route]:
    """The clients call one proxy of two, and the other holds the link."""
    token, port = "token-for-the-hub", free_port()
    sources = f'{HUB_CONFIG}[state]\nredis_url = "redis://127.0.0.1:{port}"\n'
    (scratch / "holder").mkdir()
    with (
        _redis(port, scratch),
        legation(sources, token, scratch) as (base, grpc_address),
        legation(sources, token, scratch / "holder", f'public_base_url = "{base}"') as (holder, _),
        laptop(agents, holder, scratch),
    ):
        yield through_hub(agents, base, token, grpc_address)


def laptop(agents: Route, hub: str, scratch: Path) -> AbstractContextManager[None]:
    port, config = free_port(), scratch / "laptop/legation.toml"
    config.parent.mkdir()
    config.write_text(LAPTOP_CONFIG.format(port=port, url=hub) + agent_tables(agents))
    return running([binary(), "run", "-c", str(config)], f"http://127.0.0.1:{port}/readyz")


def through_hub(agents: Route, base: str, token: str, grpc_address: str) -> Route:
    deadline = time.monotonic() + PATIENCE_SECS
    with http_client(base) as http:
        while len(http.get("/agents").json()["agents"]) < len(agents.urls):
            assert time.monotonic() < deadline, "the laptop's agents were never listed"
            time.sleep(0.05)
    urls = {name: f"{base}/a2a/laptop.{name}" for name in agents.urls}
    return Route(urls, token, dict.fromkeys(urls, grpc_address), _addresses(agents))


def _redis(port: int, scratch: Path) -> AbstractContextManager[None]:
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(scratch)]
    return running(command, port)


@contextmanager
def legation(
    sources: str, token: str, scratch: Path, server: str = "", env: dict[str, str] | None = None
) -> Iterator[tuple[str, str]]:
    """Runs the proxy, and gives its base URL and gRPC address."""
    port, grpc_address = free_port(), f"127.0.0.1:{free_port()}"
    config = scratch / "legation.toml"
    config.write_text(
        PROXY_CONFIG.format(port=port, grpc_address=grpc_address, token=token, server=server)
        + sources
    )
    base = f"http://127.0.0.1:{port}"
    with running([binary(), "run", "-c", str(config)], f"{base}/readyz", env):
        yield base, grpc_address


def binary() -> str:
    path = Path(os.environ.get("LEGATION_BIN") or TARGET / "debug/legation").resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing: run `cargo build`, or set LEGATION_BIN")
    return str(path)


def agent_tables(agents: Route) -> str:
    sources = ""
    for name, url in agents.urls.items():
        sources += AGENT_CONFIG.format(name=name, url=url, token=agents.token)
        if name in agents.grpc_addresses:
            sources += GRPC_ORIGIN_CONFIG.format(address=agents.grpc_addresses[name])
    return sources


def _addresses(route: Route) -> tuple[str, ...]:
    hosts = {url.split("/")[2] for url in route.urls.values()}
    return (*route.private_addresses, *hosts, *set(route.grpc_addresses.values()))
