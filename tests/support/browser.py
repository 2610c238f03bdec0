"""The Chromium that is on the PATH, driven by Playwright."""

import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

# It is to talk to the test's server and to nobody else.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def launch(browser_type, *options):
    """Another Chromium, for a test that already has Playwright running."""
    program = shutil.which("chromium")
    assert program, "Chromium is not installed. Run .ci/install/chromium.sh."
    return closing(browser_type.launch(executable_path=program, args=[*_QUIET, *options]))


@contextmanager
def chromium():
    with sync_playwright() as playwright, launch(playwright.chromium) as browser:
        yield browser


def sign_in(page, server, name=None, key=None, url=None):
    page.goto(url or server.url)
    if name:
        page.get_by_label("Key name").fill(name)
    page.get_by_label("Key", exact=True).fill(key or server.key)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("heading", name="Overview").wait_for()


def visit(page, where, **fields):
    page.goto(f"{page.url.partition('#')[0]}#/{where}?{urlencode(fields)}")


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()


def problem_of(scope, label):
    """The error that stands at the field with this label."""
    return scope.get_by_label(label, exact=True).locator("..").locator(".problem")


def add_property(scope, name, kind, value):
    press(scope, "Add a property")
    scope.get_by_label("Property name").last.fill(name)
    scope.get_by_label("Property type").last.select_option(kind)
    scope.get_by_label("Property value").last.fill(value)
