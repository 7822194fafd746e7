"""The push-notification calls, and the guard on their URLs."""

import json
from collections.abc import Iterator

import pytest

from harness.client import Client, SdkError, Webhook
from harness.matrix import THROUGH_PROXY, ClientSpec
from harness.receiver import Receiver, receiving

INVALID_PARAMS = -32602

# Each way for a caller to name a webhook.
carriers = pytest.mark.parametrize("carrier", ["create", "send", "stream"])


@pytest.fixture
def receiver() -> Iterator[Receiver]:
    with receiving("127.0.0.1") as allowed:
        yield allowed


@pytest.fixture
def denied() -> Iterator[Webhook]:
    """A live receiver at a private address that the proxy's config does not allow."""
    with receiving("127.0.0.2") as other:
        yield other.webhook


def register(client: Client, carrier: str, webhook: Webhook) -> str:
    """Gives the id of a task that waits for input and has this webhook."""
    if carrier == "send":
        return client.send("ask", webhook=webhook).task_id
    if carrier == "stream":
        return list(client.stream("ask", webhook=webhook))[-1].task_id
    task_id = client.send("ask").task_id
    assert client.create_webhook(task_id, webhook) == webhook
    return task_id


@carriers
def test_register_and_get(client: Client, carrier: str, receiver: Receiver) -> None:
    task_id = register(client, carrier, receiver.webhook)
    assert client.get_webhook(task_id, receiver.webhook.id) == receiver.webhook


@pytest.mark.needs("list_webhooks")
def test_list(client: Client, receiver: Receiver) -> None:
    task_id = register(client, "create", receiver.webhook)
    assert client.list_webhooks(task_id) == [receiver.webhook]


@pytest.mark.needs("delete_webhook", "list_webhooks")
def test_delete(client: Client, receiver: Receiver) -> None:
    task_id = register(client, "create", receiver.webhook)
    client.delete_webhook(task_id, receiver.webhook.id)
    assert client.list_webhooks(task_id) == []


@pytest.mark.routes(*THROUGH_PROXY)
def test_delivery(client: Client, sdk: ClientSpec, receiver: Receiver) -> None:
    task = client.send("notify me", webhook=receiver.webhook)
    delivery = receiver.next_delivery()
    assert delivery.token == receiver.webhook.token
    assert task.task_id in delivery.body
    # It is in the caller's version, whatever the agent's: only 0.3 has `kind`.
    assert ("kind" in json.loads(delivery.body)) == (sdk.version == "0.3")


@pytest.mark.routes(*THROUGH_PROXY)
@carriers
def test_denied_url_is_invalid_params(client: Client, carrier: str, denied: Webhook) -> None:
    with pytest.raises(SdkError) as raised:
        register(client, carrier, denied)
    assert raised.value.code == INVALID_PARAMS, str(raised.value)


@pytest.mark.routes("direct")
@carriers
def test_agent_itself_takes_the_denied_url(client: Client, carrier: str, denied: Webhook) -> None:
    task_id = register(client, carrier, denied)
    assert client.get_webhook(task_id, denied.id) == denied
