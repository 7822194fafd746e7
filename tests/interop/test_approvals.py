"""Sends that wait for a person: from each official client, and in the page's inbox."""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from playwright.sync_api import Browser, expect

from harness import PATIENCE_SECS, matrix, routes
from harness.browser import PHONE, enter_token, overflows, tab
from harness.client import Client, Event, Json
from harness.matrix import ClientSpec, Command
from harness.routes import Route

TOKEN = "token-of-the-sender"
APPROVER = "token-of-the-approver"
RULE = f"""
[callers.oncall]
tokens = ["{APPROVER}"]
agents = []

[approvals.all]
agents = ["*"]
approvers = ["oncall"]
"""


@pytest.fixture(scope="module")
def site(direct: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    sources = routes.agent_tables(direct) + RULE
    with routes.legation(sources, TOKEN, tmp_path_factory.mktemp("approvals")) as (base, _):
        yield base


def decide(http: httpx.Client, site: str, decision: str) -> None:
    headers, deadline = {"Authorization": f"Bearer {APPROVER}"}, time.monotonic() + PATIENCE_SECS
    while not (waiting := http.get(f"{site}/approvals", headers=headers).json()["approvals"]):
        assert time.monotonic() < deadline, "no send waits"
        time.sleep(0.02)
    body = {"decision": decision, "reason": "not today"}
    http.post(f"{site}/approvals/{waiting[0]['id']}", headers=headers, json=body).raise_for_status()


@pytest.mark.parametrize("name", ["v1", "v03"])
@pytest.mark.parametrize("spec", matrix.CLIENTS, ids=lambda spec: spec.name)
def test_a_client_gets_the_answer_or_a_rejection_blocking_and_streaming(
    drivers: dict[Command, httpx.Client], http: httpx.Client, site: str, spec: ClientSpec, name: str
) -> None:
    client = Client(drivers[spec.driver], f"{site}/a2a/{name}", spec.binding, TOKEN)

    def decided(decision: str, text: str, streams: bool, **ids: str) -> list[Event]:
        with ThreadPoolExecutor() as pool:
            deciding = pool.submit(decide, http, site, decision)
            events = list(client.stream(text)) if streams else [client.send(text, **ids)]
            deciding.result()
        assert len({(event.task_id, event.context_id) for event in events}) == 1
        return events

    for streams in (False, True):
        events = decided("approve", "hi", streams)
        assert events[-1].state == "completed"
        assert [text for event in events for text in event.texts].count(f"{name}: hi") == 1
        assert client.get(events[0].task_id).texts == [f"{name}: hi"]
        [*_, rejection] = decided("deny", "hi", streams)
        assert rejection.state == "rejected"
        # The JavaScript driver does not report a status message.
        assert "not today" in rejection.note or spec.driver == matrix.JS

    [asked] = decided("approve", "ask", streams=False)
    [done] = decided("approve", "more", False, task_id=asked.task_id, context_id=asked.context_id)
    assert (done.task_id, done.state, done.texts) == (asked.task_id, "completed", [f"{name}: more"])


def hold(http: httpx.Client, site: str, parts: list[Json]) -> str:
    message = {"messageId": "m", "role": "ROLE_USER", "parts": parts}
    body = {"message": message, "configuration": {"returnImmediately": True}}
    sent = http.post(
        f"{site}/a2a/v1/message:send", headers={"Authorization": f"Bearer {TOKEN}"}, json=body
    )
    return f"{site}/a2a/v1/tasks/{sent.json()['task']['id']}"


def test_the_inbox_shows_arrivals_whole_and_works_by_keyboard_on_a_phone(
    browser: Browser, http: httpx.Client, site: str
) -> None:
    with tab(browser, site) as page:
        page.set_viewport_size(PHONE)
        enter_token(page, APPROVER)
        expect(page.locator("#inbox-state")).to_have_text("No send waits for your decision.")
        markup = "<img src=x>rm\u202e\u200b" + "x" * 300
        denied = hold(
            http,
            site,
            [{"text": markup}, {"data": {"force": True}}, {"url": "https://example.com/a"}],
        )
        hold(http, site, [{"text": "hi"}])
        first, second = (page.locator("#pending li").nth(at) for at in range(2))
        expect(second).to_contain_text(re.compile(r"tester to v1 · 15 min left"))
        shown = [
            "<img src=x>rm⟨U+202E⟩⟨U+200B⟩" + "x" * 300,
            '{"force":true}',
            "https://example.com/a",
        ]
        expect(first.locator("dd")).to_have_text(shown)
        assert (overflows(page), page.locator("#inbox img, #inbox a").count(), page.title()) == (
            False,
            0,
            "(2) Agents",
        )

        page.get_by_label("Token").focus()
        page.keyboard.press("Tab")
        page.keyboard.type("too risky")
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        expect(first).to_contain_text("Denied.")
        # A second Enter decides nothing.
        for key in ("Enter", "Tab", "Tab", "Tab"):
            page.keyboard.press(key)
        expect(second.get_by_role("button", name="Approve")).to_be_focused()
        page.keyboard.press("Enter")
        expect(second).to_contain_text("Approved.")
        assert "too risky" in http.get(denied, headers={"Authorization": f"Bearer {TOKEN}"}).text


def test_the_senders_page_says_that_it_waits_and_then_shows_the_answer(
    browser: Browser, http: httpx.Client, site: str
) -> None:
    with tab(browser, site) as page:
        enter_token(page, TOKEN)
        page.locator("#agents button[value=v1]").click()
        expect(page.locator("#gate")).to_be_visible()
        page.get_by_label("Message").fill("hi")
        page.keyboard.press("Enter")
        expect(page.locator("#progress")).to_contain_text("awaits a person's approval")
        page.reload()
        expect(page.locator("#progress")).to_contain_text("awaits a person's approval")
        decide(http, site, "approve")
        expect(page.locator("#conversation p").last).to_have_text("v1: hi")
        expect(page.locator("#inbox")).to_be_hidden()
