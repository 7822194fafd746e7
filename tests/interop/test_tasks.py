"""Sending, streaming, reading and cancelling tasks."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace

import pytest

from harness.client import Client, Event, SdkError
from harness.matrix import AgentSpec, ClientSpec

TASK_NOT_FOUND = -32001
TASK_NOT_CANCELABLE = -32002
# The text, append flag and last-chunk flag of a `hold` or `tick` task's artifact updates.
CHUNKS = [(["chunk 0"], False, False), (["chunk 1"], True, False), (["chunk 2"], True, True)]


def chunks(events: list[Event]) -> list[tuple[list[str], bool, bool]]:
    return [(e.texts, e.append, e.last_chunk) for e in events if e.kind == "artifact"]


def through_first(kind: str, stream: Iterator[Event]) -> Iterator[Event]:
    for event in stream:
        yield event
        if event.kind == kind:
            return


def assert_completes(events: list[Event], sdk: ClientSpec) -> None:
    assert chunks(events) == CHUNKS
    assert_ends_in("completed", events, sdk)


def assert_ends_in(state: str, events: list[Event], sdk: ClientSpec) -> None:
    assert (events[-1].kind, events[-1].state) == ("status", state)
    if sdk.version == "0.3":
        assert events[-1].final


def test_send(client: Client, agent: AgentSpec) -> None:
    task = client.send("héllo ✓")
    assert (task.kind, task.state) == ("task", "completed")
    assert task.texts == [f"{agent.name}: héllo ✓"]


@pytest.mark.parametrize("token", [None, "wrong"], ids=["missing", "wrong"])
def test_send_needs_the_token(client: Client, token: str | None) -> None:
    with pytest.raises(SdkError) as raised:
        replace(client, token=token).send("hello")
    assert raised.value.status == 401, str(raised.value)


def test_stream(client: Client, sdk: ClientSpec, release: Callable[[str], None]) -> None:
    stream = client.stream("hold")
    # The agent sends no more until it is released, so a buffered stream stalls here.
    events = list(through_first("artifact", stream))
    assert events[0].kind == "task"
    release(events[0].task_id)
    assert_completes([*events, *stream], sdk)


@pytest.mark.needs("final_on_interrupt")
def test_stream_ends_when_input_is_needed(client: Client, sdk: ClientSpec) -> None:
    assert_ends_in("input-required", list(client.stream("ask")), sdk)


def test_multi_turn(client: Client, agent: AgentSpec) -> None:
    asked = client.send("ask")
    assert asked.state == "input-required"
    done = client.send("answer", task_id=asked.task_id, context_id=asked.context_id)
    assert done == replace(asked, state="completed", texts=[f"{agent.name}: answer"])


def test_get(client: Client) -> None:
    sent = client.send("fetch me")
    assert client.get(sent.task_id) == sent


@pytest.mark.needs("error_codes")
def test_get_unknown_task(client: Client) -> None:
    with pytest.raises(SdkError) as raised:
        client.get(str(uuid.uuid4()))
    assert raised.value.code == TASK_NOT_FOUND, str(raised.value)


@pytest.mark.needs("list_tasks")
def test_list_in_pages(client: Client) -> None:
    older = client.send("one")
    newer = client.send("two", context_id=older.context_id)
    first = client.list_tasks(older.context_id, size=1)
    second = client.list_tasks(older.context_id, size=1, token=first.next_token)
    assert (first.task_ids, second.task_ids) == ([newer.task_id], [older.task_id])


def test_cancel(client: Client) -> None:
    task = client.send("hold", wait=False)
    assert task.state in ("submitted", "working")
    canceled = client.cancel(task.task_id)
    assert (canceled.task_id, canceled.state) == (task.task_id, "canceled")


@pytest.mark.needs("error_codes")
def test_cancel_finished_task(client: Client) -> None:
    task = client.send("hello")
    with pytest.raises(SdkError) as raised:
        client.cancel(task.task_id)
    assert raised.value.code == TASK_NOT_CANCELABLE, str(raised.value)


def test_resubscribe(client: Client, sdk: ClientSpec, release: Callable[[str], None]) -> None:
    # A 0.3 agent opens with no event, so only a tick shows that the subscription is in place.
    task = client.send("tick", wait=False)
    stream = client.subscribe(task.task_id)
    opening = list(through_first("status", stream))
    assert {event.task_id for event in opening} == {task.task_id}
    release(task.task_id)
    assert_completes(list(stream), sdk)


@pytest.mark.needs("task_first")
def test_resubscribe_opens_with_the_task(client: Client, release: Callable[[str], None]) -> None:
    task = client.send("tick", wait=False)
    stream = client.subscribe(task.task_id)
    opening = list(through_first("status", stream))
    release(task.task_id)
    assert (opening[0].kind, opening[0].task_id) == ("task", task.task_id)
    assert list(stream)[-1].state == "completed"


@pytest.mark.needs("error_codes")
def test_resubscribe_to_unknown_task(client: Client) -> None:
    with pytest.raises(SdkError) as raised:
        list(client.subscribe(str(uuid.uuid4())))
    assert raised.value.code == TASK_NOT_FOUND, str(raised.value)
