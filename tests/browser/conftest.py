import itertools
import shutil

import pytest
import sample_reports as sample

from pytest_tvm.report.html import render_html

BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")
OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# Not per session: Playwright keeps an event loop running, which other tests should not meet.
@pytest.fixture(scope="package")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    path = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if path is None:
        pytest.skip(f"none of {', '.join(BROWSER_NAMES)} is on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)
        yield browser
        browser.close()


# A new tab would cost more than most tests do.
@pytest.fixture(scope="package")
def tab(browser):
    """The page, and a list of its script errors, alerts and network requests."""
    page = browser.new_page()
    problems = []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("dialog", lambda alert: (problems.append(alert.message), alert.dismiss()))
    page.on("request", lambda sent: sent.url.startswith("file:") or problems.append(sent.url))
    return page, problems


@pytest.fixture
def show(tab, tmp_path):
    """Open a report from disk. Any problem in the tab fails the test."""
    page, problems = tab
    problems.clear()
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(color_scheme="light")
    numbers = itertools.count()

    def show(report, address=""):
        # At the same path, a second report would not be loaded.
        path = tmp_path / f"{next(numbers)}-report.html"
        path.write_text(render_html(report, tmp_path), encoding="utf-8")
        page.goto(path.as_uri() + address)
        return page

    yield show
    assert problems == []


@pytest.fixture
def nightly(show, tmp_path):
    return show(sample.nightly(tmp_path))
