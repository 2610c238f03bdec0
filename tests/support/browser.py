"""The Chromium that is on the PATH, driven by Playwright."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

# It is to talk to the test's server and to nobody else.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "Chromium is not installed. Run .ci/install/chromium.sh."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


def sign_in(page, server, name=None, key=None):
    page.goto(server.url)
    if name:
        page.get_by_label("Key name").fill(name)
    page.get_by_label("Key", exact=True).fill(key or server.key)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Overview").wait_for()


def visit(page, where, **fields):
    page.goto(f"{page.url.partition('#')[0]}#/{where}?{urlencode(fields)}")


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()
