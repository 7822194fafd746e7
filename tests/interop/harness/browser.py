"""Headless Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

from harness import PATIENCE_SECS

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PHONE = {"width": 360, "height": 700}

expect.set_options(timeout=PATIENCE_SECS * 1000)


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium") or shutil.which("google-chrome")
    assert path, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@contextmanager
def tab(browser: Browser, site: str) -> Iterator[Page]:
    """Fails if a script throws, breaks the page's policy, or asks for anything elsewhere."""
    page = browser.new_page()
    complaints: list[str] = []
    page.on("pageerror", lambda error: complaints.append(error.message))
    page.on("console", lambda line: "Policy" in line.text and complaints.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(site) or complaints.append(sent.url))
    try:
        page.goto(site)
        yield page
    finally:
        page.close()
    assert complaints == []


def enter_token(page: Page, token: str) -> None:
    page.get_by_label("Token").fill(token)
    expect(page.locator("#token-state")).to_have_text("The token is accepted.")


def overflows(page: Page) -> bool:
    """Whether the page, or anything in it, scrolls sideways."""
    is_wide = "(it) => it.scrollWidth > it.clientWidth + 1 && it.clientWidth > 0"
    return page.evaluate(
        f"() => [...document.querySelectorAll('html, section, article')].some({is_wide})"
    )
