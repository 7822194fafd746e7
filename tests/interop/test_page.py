"""The catalog page in headless Chromium, in front of official SDK agents."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import Browser, Locator, Page, expect

from harness import PATIENCE_SECS, SUITE, routes
from harness.browser import PHONE, enter_token, overflows, tab
from harness.client import Json
from harness.desk import Desk
from harness.routes import Route

TOKEN = "token-for-the-page"
MARKUP = "<img src=x onerror=\"document.title='owned'\"><script>document.title='owned'</script>"
HOSTILE = f"""
[agents.hostile]
base_url = "http://127.0.0.1:9"
published = true
exposed_skills = ["*"]
card.description = '''{MARKUP}'''
card.skills = [{{ id = "s", name = '''{MARKUP}''', tags = ['''{MARKUP}'''] }}]
"""
CALLERS = """
[callers.other]
tokens = ["another-token"]
agents = ["*"]

[callers.slow]
tokens = ["token-with-a-rate"]
agents = ["*"]
policy = "slow"

[callers.cut]
tokens = ["token-whose-streams-are-cut"]
agents = ["*"]
policy = "cut"

[policies.slow]
rate = "2/min"

[policies.cut]
stream_idle_timeout_secs = 1
"""


@pytest.fixture(scope="module")
def site(direct: Route, desk: Desk, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    hidden = desk.table("hidden") + 'card_access = "callers"\n'
    sources = routes.agent_tables(direct) + HOSTILE + desk.table() + hidden + CALLERS
    with routes.legation(sources, TOKEN, tmp_path_factory.mktemp("page")) as (base, _):
        yield base


@pytest.fixture
def page(browser: Browser, site: str) -> Iterator[Page]:
    with tab(browser, site) as page:
        yield page


def bubbles(page: Page) -> Locator:
    return page.locator("#conversation p")


def say(page: Page, text: str) -> None:
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def talk_to(page: Page, agent: str, token: str = TOKEN) -> None:
    enter_token(page, token)
    page.locator(f"#agents button[value={agent}]").click()


def test_a_reply_streams_in(page: Page, direct: Route, http: httpx.Client) -> None:
    talk_to(page, "v03")
    say(page, "hold")
    expect(page.get_by_role("log")).to_contain_text("chunk 0")
    expect(page.locator("#state")).to_have_text("working")
    tasks = http.get(
        f"{page.url.split('#')[0]}a2a/v03/tasks", headers={"Authorization": f"Bearer {TOKEN}"}
    )
    http.post(f"{direct.urls['v03']}/release/{tasks.json()['tasks'][0]['id']}")
    expect(bubbles(page)).to_have_text(["hold", "chunk 0chunk 1chunk 2"])
    expect(page.locator("#state")).to_have_text("completed")


def test_a_question_is_answered_and_a_task_cancelled(page: Page) -> None:
    talk_to(page, "compat")
    say(page, "ask")
    expect(page.get_by_role("button", name="Answer")).to_be_enabled()
    say(page, MARKUP)
    expect(bubbles(page)).to_have_text(["ask", "say more", MARKUP, f"compat: {MARKUP}"])
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    say(page, "hold")
    expect(page.get_by_role("log")).to_contain_text("chunk 0")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#state")).to_have_text("canceled")


def test_a_cards_markup_stays_text_and_fits_a_phone(page: Page) -> None:
    page.set_viewport_size(PHONE)
    talk_to(page, "hostile")
    expect(page.locator("#description")).to_have_text(MARKUP)
    expect(page.locator("dt")).to_have_text(MARKUP)
    assert (page.title(), page.locator("img").count()) == ("Agents", 0)
    assert not overflows(page)


def test_a_send_without_a_token_asks_for_one(page: Page) -> None:
    say(page, "hi")
    expect(page.locator("#token-state")).to_contain_text("Enter a token")
    expect(page.get_by_label("Message")).to_have_value("hi")


def test_the_curl_line_works_as_pasted(page: Page) -> None:
    talk_to(page, "v03")
    line = f"LEGATION_TOKEN={TOKEN}; {page.locator('#curl').inner_text()} --noproxy '*'"
    assert "v03: Hello" in subprocess.check_output(["sh", "-c", line], text=True, timeout=30)


def test_the_url_names_the_agent_and_a_reload_loses_no_work(page: Page, desk: Desk) -> None:
    talk_to(page, "hidden")
    say(page, "slow")
    expect(page.get_by_role("log")).to_contain_text("line 11")
    page.reload()
    expect(page).to_have_url(re.compile("#hidden$"))
    expect(page.locator("#name")).to_have_text("hidden")
    expect(page.get_by_role("log")).to_contain_text("line 11")
    desk.release()
    expect(bubbles(page)).to_have_text(["slow", re.compile(r"^line 0\s.*the end$", re.S)])

    page.get_by_role("button", name="New conversation").click()
    expect(bubbles(page)).to_have_count(0)
    page.locator("#tasks button", has_text="slow").first.click()
    expect(page.get_by_role("log")).to_contain_text("the end")


def test_a_message_goes_to_a_listed_agent_or_nowhere_and_a_draft_stays(page: Page) -> None:
    talk_to(page, "v03")
    page.get_by_label("Message").fill("a draft")
    page.get_by_label("Search").fill("rest")
    expect(page.locator("#name")).to_have_text("rest")
    expect(page.get_by_label("Message")).to_have_value("")
    say(page, "hi")
    expect(bubbles(page)).to_have_text(["hi", "rest: hi"])
    page.get_by_label("Search").fill("errands")
    expect(page.locator("#agent")).to_be_hidden()
    page.get_by_label("Search").fill("v03")
    expect(page.get_by_label("Message")).to_have_value("a draft")


def test_another_token_starts_afresh(page: Page) -> None:
    talk_to(page, "desk")
    say(page, "ask")
    expect(page.get_by_role("log")).to_contain_text("Which one?")
    enter_token(page, "another-token")
    expect(bubbles(page)).to_have_count(0)
    expect(page.locator("#recent-state")).to_have_text("You have none at this agent.")
    say(page, "hi")
    expect(bubbles(page)).to_have_text(["hi", "turn 1: hi"])


def test_a_low_rate_is_spent_only_on_messages_and_its_wait_is_told(page: Page, desk: Desk) -> None:
    talk_to(page, "desk", "token-with-a-rate")
    say(page, "slow")
    expect(page.get_by_role("log")).to_contain_text("line 11")
    page.wait_for_timeout(2000)
    desk.release()
    expect(page.locator("#state")).to_have_text("completed")
    say(page, "hi")
    expect(page.get_by_role("log")).to_contain_text("turn 2: hi")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    say(page, "again")
    expect(bubbles(page).last).to_have_text(re.compile(r"too many requests. Try again in \d+ s"))
    expect(page.get_by_label("Message")).to_have_value("again")


def test_a_cut_stream_is_taken_up_where_the_reader_has_scrolled(page: Page, desk: Desk) -> None:
    talk_to(page, "desk", "token-whose-streams-are-cut")
    with page.expect_request(re.compile(":subscribe$")):
        say(page, "slow")
    page.get_by_role("log").evaluate("(log) => (log.scrollTop = 0)")
    desk.release()
    expect(page.locator("#state")).to_have_text("completed")
    expect(bubbles(page)).to_have_text(["slow", re.compile(r"^line 0\s.*line 11\s+the end$", re.S)])
    top, room = page.get_by_role("log").evaluate(
        "(it) => [it.scrollTop, it.scrollHeight - it.clientHeight]"
    )
    assert top == 0 < room


@pytest.mark.parametrize("cancels", [False, True])
def test_a_lost_task_makes_way_for_a_new_one(page: Page, desk: Desk, cancels: bool) -> None:
    talk_to(page, "desk")
    say(page, "ask")
    expect(page.get_by_role("button", name="Answer")).to_be_enabled()
    desk.forget()
    page.get_by_role("button", name="Cancel").click() if cancels else say(page, "red")
    expect(bubbles(page).last).to_contain_text("no longer has this task")
    say(page, "hi")
    expect(bubbles(page).last).to_have_text("turn 1: hi")


def test_files_pictures_repeats_and_silent_failures(page: Page, desk: Desk) -> None:
    talk_to(page, "desk")
    say(page, "twice")
    expect(page.locator("#state")).to_have_text("completed")
    expect(bubbles(page)).to_have_text(["twice", "turn 1: twice"])
    say(page, "files")
    expect(page.get_by_role("link", name="chart.png")).to_have_attribute(
        "href", f"{desk.url}/chart.png"
    )
    expect(page.get_by_role("img")).to_have_js_property("naturalWidth", 1)
    expect(page.get_by_role("log")).to_contain_text('"total": "42"')
    with page.expect_download() as download:
        page.get_by_role("link", name="Download report.pdf").click()
    assert download.value.suggested_filename == "report.pdf"
    assert Path(download.value.path()).read_bytes() == b"%PDF"
    say(page, "fail")
    expect(bubbles(page).last).to_have_text("The task failed, and the agent gave no reason.")


def test_a_lost_connection_is_explained_and_the_send_runs_once(page: Page, desk: Desk) -> None:
    talk_to(page, "desk")
    before = len(desk.messages())
    page.route("**/message:stream", lambda route: route.fetch() and route.abort(), times=1)
    say(page, "hi")
    expect(bubbles(page).last).to_contain_text("Check your connection")
    expect(page.get_by_label("Message")).to_have_value("hi")
    page.get_by_role("button", name="Send").click()
    expect(bubbles(page).last).to_have_text("turn 1: hi")
    expect(page.get_by_label("Message")).to_be_focused()
    assert len(desk.messages()) == before + 1


@pytest.mark.parametrize(
    "case",
    json.loads((SUITE.parent / "fixtures/answers.json").read_text()),
    ids=lambda it: it["name"],
)
def test_an_answer_reads_as_in_every_other_front(page: Page, case: Json) -> None:
    talk_to(page, "desk")
    page.route("**/message:stream", lambda route: route.fulfill(json={"task": case["task"]}))
    page.route("**/tasks/t*", lambda route: route.abort())
    say(page, "hi")
    expect(page.locator("#state")).not_to_have_text(re.compile("^(sending)?$"))
    assert "\n".join(bubbles(page).all_inner_texts()[1:]) == case["answer"]


def test_a_reload_collects_a_send_that_had_no_reply_yet(page: Page, desk: Desk) -> None:
    talk_to(page, "desk")
    before = len(desk.messages())
    page.route("**/message:stream", lambda route: route.fetch(), times=1)
    say(page, "hi")
    for _ in range(600):
        if len(desk.messages()) > before:
            break
        page.wait_for_timeout(50)
    page.reload()
    expect(bubbles(page)).to_have_text(["hi", "turn 1: hi"])
    assert len(desk.messages()) == before + 1


def test_an_error_is_shown_and_a_send_that_may_have_run_is_not_offered_again(page: Page) -> None:
    talk_to(page, "desk")
    task = {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}
    events = "".join(
        f"data: {json.dumps(it)}\n\n" for it in (task, {"error": {"message": "it crashed"}})
    )
    timeout = {"error": {"message": "no reply; the call may have run"}}
    for reply, text in [
        ({"body": events, "content_type": "text/event-stream"}, "It crashed."),
        ({"status": 504, "json": timeout}, "No reply; the call may have run."),
    ]:
        page.route(
            "**/message:stream", lambda route, _, reply=reply: route.fulfill(**reply), times=1
        )
        say(page, "hi")
        expect(bubbles(page).last).to_have_text(text)
        expect(page.get_by_role("button", name="Send")).to_be_enabled()
        expect(page.get_by_label("Message")).to_have_value("")


def test_a_typed_token_is_checked_once(page: Page) -> None:
    tried: list[str | None] = []
    page.on("request", lambda sent: tried.append(sent.headers.get("authorization")))
    page.get_by_label("Token").press_sequentially("wrong", delay=300)
    page.get_by_label("Token").press("Enter")
    expect(page.locator("#token-state")).to_contain_text("ask the operator")
    assert [token for token in tried if token] == ["Bearer wrong"]


def test_a_hidden_agents_card_opens_with_the_token(page: Page) -> None:
    talk_to(page, "hidden")
    page.get_by_role("link", name="Agent card").click()
    expect(page.locator("#card-json")).to_contain_text("/a2a/hidden")


def test_one_of_many_agents_is_chosen_by_keyboard(
    browser: Browser, desk: Desk, tmp_path: Path
) -> None:
    sources = "".join(desk.table(f"desk-{number:03}") for number in range(124))
    with routes.legation(sources, TOKEN, tmp_path) as (base, _), tab(browser, base) as page:
        expect(page.locator("#count")).to_have_text("124 agents")
        page.get_by_label("Search").focus()
        for key in ("Tab", "End", "ArrowUp"):
            page.keyboard.press(key)
        # A search that comes late redraws the list.
        with page.expect_response(re.compile("/agents")):
            page.get_by_label("Search").dispatch_event("input")
        expect(page.locator("#agents button[value=desk-122]")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#name")).to_have_text("desk-122")
        expect(page.get_by_label("Message")).to_be_focused()


def test_a_newcomer_is_told_how_to_begin(page: Page, site: str) -> None:
    page.goto(f"{site}/#desk")
    expect(page.locator("header")).to_contain_text("The operator of this proxy gives you one")
    expect(page.locator(".addresses code")).to_have_text(
        [f"{site}/a2a/desk/", f"{site}/mcp", f"{site}/v1", "desk"]
    )
    page.get_by_role("button", name="Say hello").click()
    expect(page.get_by_label("Message")).to_have_value("Say hello")


def test_an_agent_whose_link_is_down_is_shown_as_offline(
    browser: Browser, direct: Route, tmp_path: Path
) -> None:
    with routes.legation(routes.HUB_CONFIG, TOKEN, tmp_path) as (base, grpc_address):
        with routes.laptop(direct, base, tmp_path):
            routes.through_hub(direct, base, TOKEN, grpc_address)
        deadline = time.monotonic() + PATIENCE_SECS
        while "offline" not in httpx.get(f"{base}/agents", trust_env=False).text:
            assert time.monotonic() < deadline
        with tab(browser, base) as page:
            expect(page.locator("#agents button").first).to_contain_text("offline")
            expect(page.locator("#offline")).to_be_visible()
