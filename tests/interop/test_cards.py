"""What the SDKs read in the cards that the proxy serves."""

import json

import httpx
import pytest

from harness.client import Card, Client
from harness.routes import Route

served = pytest.mark.routes("proxied", "chained")


def assert_only_public_urls(card: Card, client: Client, route: Route) -> None:
    assert set(card.urls) == {client.url}
    assert leaks(json.dumps(card.document), route) == []


def assert_asks_for_proxy_token(card: Card) -> None:
    assert list(card.schemes.values()) == ["bearer"]
    assert card.required_schemes == list(card.schemes)
    assert "agent-token" not in card.schemes


def leaks(text: str, route: Route) -> list[str]:
    return [address for address in route.private_addresses if address in text]


@pytest.mark.routes("direct")
def test_agent_itself_shows_what_the_proxy_must_hide(client: Client) -> None:
    card = client.card()
    assert f"{client.url}/rpc" in card.urls
    assert card.schemes == {"agent-token": "bearer"}
    assert card.skills == ["echo", "hidden"]
    assert client.extended_card().skills == ["echo", "hidden", "extra", "hidden-extra"]


@served
@pytest.mark.every_pair
def test_card_names_only_public_urls(client: Client, route: Route) -> None:
    assert_only_public_urls(client.card(), client, route)
    # Each SDK drops the other version's fields, so look at the bytes too.
    raw = httpx.get(f"{client.url}/.well-known/agent-card.json", trust_env=False)
    assert leaks(raw.raise_for_status().text, route) == []


@served
@pytest.mark.every_pair
def test_card_asks_for_a_bearer_token(client: Client) -> None:
    assert_asks_for_proxy_token(client.card())


@served
@pytest.mark.every_pair
def test_card_shows_only_exposed_skills(client: Client) -> None:
    assert client.card().skills == ["echo"]


@served
def test_extended_card_names_only_public_urls(client: Client, route: Route) -> None:
    assert_only_public_urls(client.extended_card(), client, route)


@served
def test_extended_card_asks_for_a_bearer_token(client: Client) -> None:
    assert_asks_for_proxy_token(client.extended_card())


@served
def test_extended_card_adds_only_exposed_skills(client: Client) -> None:
    assert client.extended_card().skills == ["echo", "extra"]
