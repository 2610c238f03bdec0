from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.gateway.http.operations.conftest import api, client
from tests.support.browser import chromium, sign_in
from tests.support.waiting import DEADLINE_S

__all__ = ["api", "client"]

expect.set_options(timeout=DEADLINE_S * 1000)


# Not for the session: Playwright keeps an event loop running, which async tests cannot share.
@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def open_page(browser):
    """Gives a page that must raise no error, break no policy, and load only from this address."""

    @contextmanager
    def opened(url):
        faults = []
        with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
            context.set_default_timeout(DEADLINE_S * 1000)
            context.on("weberror", lambda thrown: faults.append(thrown.error))
            context.on("console", lambda it: "Failed to load" in it.text or faults.append(it.text))
            context.on("request", lambda sent: url in sent.url or faults.append(sent.url))
            yield context.new_page()
        assert faults == []

    return opened


@pytest.fixture
def visitor(open_page, server):
    with open_page(server.url) as opened:
        yield opened


@pytest.fixture
def page(visitor, server):
    sign_in(visitor, server)
    return visitor
