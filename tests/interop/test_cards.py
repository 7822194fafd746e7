"""What the SDKs read in the cards that the proxy serves."""

import json

import httpx
import pytest

from harness.client import Card, Client
from harness.matrix import THROUGH_PROXY, AgentSpec, ClientSpec
from harness.routes import Route

served = pytest.mark.routes(*THROUGH_PROXY)


@pytest.fixture
def public_urls(route: Route, sdk: ClientSpec, agent: AgentSpec) -> set[str]:
    url = route.urls[agent.name]
    # The proxy speaks gRPC only in 1.0, so the card's 0.3 fields must not offer it.
    return {url} if sdk.version == "0.3" else {url, route.grpc_addresses[agent.name]}


def assert_only_public_urls(card: Card, public_urls: set[str], route: Route) -> None:
    assert set(card.urls) == public_urls
    assert leaks(json.dumps(card.document), route) == []


def assert_asks_for_proxy_token(card: Card) -> None:
    assert list(card.schemes.values()) == ["bearer"]
    assert card.required_schemes == list(card.schemes)
    assert "agent-token" not in card.schemes


def leaks(text: str, route: Route) -> list[str]:
    return [address for address in route.private_addresses if address in text]


@pytest.mark.routes("direct")
def test_agent_itself_shows_what_the_proxy_must_hide(
    client: Client, route: Route, agent: AgentSpec
) -> None:
    own_urls = {
        "JSONRPC": f"{client.url}/rpc",
        "HTTP+JSON": f"{client.url}/rest",
        "GRPC": route.grpc_addresses.get(agent.name),
    }
    card = client.card()
    assert set(card.urls) == {own_urls[binding] for binding in agent.bindings}
    assert card.schemes == {"agent-token": "bearer"}
    assert card.skills == ["echo", "hidden"]
    assert client.extended_card().skills == ["echo", "hidden", "extra", "hidden-extra"]


@served
@pytest.mark.needs("v1_card")
def test_cards_list_every_binding(client: Client, route: Route, agent: AgentSpec) -> None:
    name = client.url.rpartition("/")[2]
    for card in (client.card(), client.extended_card()):
        assert [
            (i["protocolBinding"], i["protocolVersion"], i["url"], i.get("tenant", ""))
            for i in card.document["supportedInterfaces"]
        ] == [
            ("JSONRPC", "1.0", client.url, ""),
            ("HTTP+JSON", "1.0", client.url, ""),
            ("JSONRPC", "0.3", client.url, ""),
            ("GRPC", "1.0", route.grpc_addresses[agent.name], name),
        ]


@served
def test_card_names_only_public_urls(
    client: Client, public_urls: set[str], route: Route, http: httpx.Client
) -> None:
    assert_only_public_urls(client.card(), public_urls, route)
    # Each SDK drops the other version's fields, so look at the bytes too.
    raw = http.get(f"{client.url}/.well-known/agent-card.json")
    assert leaks(raw.raise_for_status().text, route) == []


@served
def test_card_asks_for_a_bearer_token(client: Client) -> None:
    assert_asks_for_proxy_token(client.card())


@served
def test_card_shows_only_exposed_skills(client: Client) -> None:
    assert client.card().skills == ["echo"]


@served
def test_extended_card_names_only_public_urls(
    client: Client, public_urls: set[str], route: Route
) -> None:
    assert_only_public_urls(client.extended_card(), public_urls, route)


@served
def test_extended_card_asks_for_a_bearer_token(client: Client) -> None:
    assert_asks_for_proxy_token(client.extended_card())


@served
def test_extended_card_adds_only_exposed_skills(client: Client) -> None:
    assert client.extended_card().skills == ["echo", "extra"]
