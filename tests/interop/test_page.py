"""The catalog page in headless Chromium, in front of official SDK agents."""

import shutil
import subprocess
from collections.abc import Iterator

import httpx
import pytest
from playwright.sync_api import Page, expect, sync_playwright

from harness import PATIENCE_SECS, routes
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
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=PATIENCE_SECS * 1000)


@pytest.fixture(scope="module")
def site(direct: Route, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    sources = routes.agent_tables(direct) + HOSTILE
    with routes.legation(sources, TOKEN, tmp_path_factory.mktemp("page")) as (base, _):
        yield base


@pytest.fixture
def page(site: str) -> Iterator[Page]:
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "install chromium"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        complaints: list[str] = []
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(site) or complaints.append(sent.url))
        page.goto(site)
        yield page
        assert complaints == []


def say(page: Page, text: str) -> None:
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def talk_to(page: Page, agent: str) -> None:
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_label("Search").fill(agent)
    expect(page.locator("#count")).to_have_text("1 agent")
    page.locator("#agents button").click()


def test_a_reply_streams_in(page: Page, direct: Route, http: httpx.Client) -> None:
    talk_to(page, "v03")
    say(page, "hold")
    expect(page.get_by_role("log")).to_contain_text("chunk 0")
    expect(page.locator("#state")).to_have_text("working")
    tasks = http.get(f"{page.url}a2a/v03/tasks", headers={"Authorization": f"Bearer {TOKEN}"})
    http.post(f"{direct.urls['v03']}/release/{tasks.json()['tasks'][0]['id']}")
    expect(page.locator("#conversation p")).to_have_text(["hold", "chunk 0chunk 1chunk 2"])
    expect(page.locator("#state")).to_have_text("completed")


def test_a_question_is_answered_and_a_task_cancelled(page: Page) -> None:
    talk_to(page, "compat")
    say(page, "ask")
    expect(page.get_by_role("button", name="Answer")).to_be_enabled()
    say(page, MARKUP)
    expect(page.locator("#conversation p")).to_have_text(
        ["ask", "say more", MARKUP, f"compat: {MARKUP}"]
    )
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    say(page, "hold")
    expect(page.get_by_role("log")).to_contain_text("chunk 0")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#state")).to_have_text("canceled")


def test_a_cards_markup_stays_text_and_fits_a_phone(page: Page) -> None:
    page.set_viewport_size({"width": 360, "height": 700})
    talk_to(page, "hostile")
    expect(page.locator("#description")).to_have_text(MARKUP)
    expect(page.locator("dt")).to_have_text(MARKUP)
    assert (page.title(), page.locator("img").count()) == ("Agents", 0)
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360


def test_a_send_without_a_token_asks_for_one(page: Page) -> None:
    say(page, "hi")
    expect(page.get_by_role("log")).to_contain_text("Enter a token")


def test_the_curl_line_works_as_pasted(page: Page) -> None:
    talk_to(page, "v03")
    line = f"LEGATION_TOKEN={TOKEN}; {page.locator('#curl').inner_text()} --noproxy '*'"
    assert "v03: Hello" in subprocess.check_output(["sh", "-c", line], text=True, timeout=30)
