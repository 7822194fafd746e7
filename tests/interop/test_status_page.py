"""The status page in headless Chromium."""

from pathlib import Path

from playwright.sync_api import Browser, expect

from harness import routes
from harness.browser import PHONE, overflows, tab
from harness.desk import Desk
from harness.servers import free_port


def test_a_refresh_keeps_the_readers_place_and_tells_of_a_rejected_edit(
    browser: Browser, desk: Desk, tmp_path: Path
) -> None:
    admin = f"127.0.0.1:{free_port()}"
    proxy = routes.legation(desk.table(), "token", tmp_path, f'admin_listen = "{admin}"')
    with proxy, tab(browser, f"http://{admin}") as page:
        page.set_viewport_size(PHONE)
        page.clock.install()
        page.reload()
        since = page.locator("header p").inner_text().partition("config read ")[2]
        page.get_by_role("link", name="Metrics").focus()
        page.get_by_text(desk.url).evaluate("(cell) => getSelection().selectAllChildren(cell)")

        with (tmp_path / "legation.toml").open("a") as config:
            config.write("not TOML\n")
        for _ in range(100):
            with page.expect_response(page.url):
                page.clock.run_for(10_000)
            page.wait_for_timeout(100)
            if page.get_by_text("An edit was rejected").count():
                break

        notice = f"The last good config is still serving, as it has since {since}."
        expect(page.get_by_text("An edit was rejected")).to_contain_text(notice)
        expect(page.get_by_role("link", name="Metrics")).to_be_focused()
        assert page.evaluate("() => getSelection().toString()").strip() == f"{desk.url}/"
        assert not overflows(page)
