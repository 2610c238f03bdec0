from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.gateway.http.operations.conftest import api, client
from tests.support.browser import chromium, sign_in
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.operator import Operator
from tests.support.server import Server
from tests.support.waiting import DEADLINE_S

__all__ = ["api", "client"]

HOSTNAME = "bus.test"
CONFIG = """
[server.oidc]
issuer = "{issuer}"
audiences = ["{audience}"]
roles = [{{ name = "Reader", rights = ["Listen"], path = "declared" }}]

[queues.declared]
lock_duration = "30s"

[topics.prices.subscriptions.large.rules.over-limit]
filter = "amount > 10000"
"""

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


@pytest.fixture
def subscription(api, name):
    """Of the topic `name`."""
    return api.create(f"{api.create(name, 'topic')}/Subscriptions/big", "subscription")


@pytest.fixture(scope="package")
def issuer():
    with Issuer() as running:
        yield running


class _OwnServer(Server):
    def advance(self, seconds):
        Operator(self).fetch("POST", f"testing/advance?seconds={seconds}")


@pytest.fixture(scope="package")
def own(tmp_path_factory, issuer):
    """A second server, with a file, an issuer and a name. Tests pause it, and move its clock."""
    folder = tmp_path_factory.mktemp("console")
    config = folder / "bus.toml"
    config.write_text(CONFIG.format(issuer=issuer.url, audience=AUDIENCE))
    options = "--testing", "--config", config, "--hostname", HOSTNAME
    with _OwnServer(folder / "data", *options) as running:
        yield running


@pytest.fixture
def own_page(open_page, own):
    with open_page(own.url) as opened:
        sign_in(opened, own)
        yield opened
