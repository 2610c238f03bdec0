"""Connections, holders, keys and the audit trail, in Chromium."""

import re
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.gateway.http.operations.test_connections import receive
from tests.gateway.http.operations.test_keys import may_send
from tests.support.browser import press, sign_in, visit

pytestmark = pytest.mark.servers

MARKUP = '<img src=x onerror="window.ran=1">'


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def secret_shown(page):
    text = page.get_by_label("Connection string").input_value()
    press(page, "Done")
    return text


def test_a_locked_message_leads_to_its_holders_connection(page, api, client, name):
    api.create(name, lock_duration_ms=300_000)
    for body in ("held", "free"):
        api.send(name, body)
    with client.get_queue_receiver(name, client_identifier=MARKUP) as receiver:
        receive(receiver)
        visit(page, "entity", path=name, tab="messages")
        expect(row(page, "free")).to_be_visible()
        page.get_by_label("Only locked").check()
        expect(row(page, "free")).to_be_hidden()
        page.reload()
        expect(row(page, MARKUP)).to_contain_text("key:RootManageSharedAccessKey at")
        page.get_by_role("link", name=MARKUP).click()
        expect(page.get_by_role("main")).to_contain_text("azsdk-python-servicebus")
        expect(row(page, name)).to_contain_text("1 messageNo. 1")

        press(page, "Close the connection…")
        press(page, "Close it")
        expect(page.get_by_role("heading", name="Connections")).to_be_visible()
        assert api.post("connections", text=name)["connections"] == []
    visit(page, "entity", path=name, tab="messages")
    press(page, "Message 1")
    expect(page.locator(".detail")).to_contain_text(f"{MARKUP} disconnected")
    assert page.evaluate("window.ran") is None


def test_a_session_shows_its_holder_and_the_list_follows_connections(page, api, client, name):
    api.create(name, requires_session=True, lock_duration_ms=300_000)
    with client.get_queue_receiver(name, session_id="s-1", client_identifier="teller"):
        visit(page, "entity", path=name, tab="sessions")
        expect(row(page, "s-1").get_by_role("link", name="teller")).to_be_visible()
        page.get_by_role("link", name="Connections").click()
        page.get_by_role("searchbox").fill(name)
        expect(page.locator("tbody tr")).to_have_text([re.compile("teller.*1 session")])
    expect(page.get_by_text("No connection matches")).to_be_visible()


def test_a_period_narrows_a_search_and_what_a_purge_takes(page, api, name):
    api.create(name)
    api.send(name, "recent")
    soon = f"{datetime.now() + timedelta(hours=1):%Y-%m-%dT%H:%M}"
    visit(page, "entity", path=name, tab="messages")
    page.get_by_label("Since").fill(soon)
    expect(page.get_by_text("No message matches")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Since")).to_have_value(re.compile(soon))
    page.get_by_label("Since").fill("")
    page.get_by_label("Until").fill(soon)
    expect(row(page, "recent")).to_be_visible()
    press(page, "Purge…")
    expect(page.get_by_role("dialog", name="Delete 1 message?")).to_contain_text("Enqueued before")


def test_an_entitys_key_is_made_limited_rotated_and_revoked(page, api, name):
    api.create(name)
    visit(page, "entity", path=name, tab="keys")
    press(page, "New key")
    page.get_by_label("Name", exact=True).fill("two words")
    page.get_by_label("Send", exact=True).check()
    page.get_by_label("Messages a second").fill("many")
    for wrong, right in ("Messages a second", "500"), ("Name", "shop"):
        press(page, "Create")
        expect(page.get_by_role("dialog").locator(".problem")).to_contain_text(f"{wrong}: ")
        page.get_by_label(wrong, exact=True).fill(right)
    press(page, "Create")
    first = secret_shown(page)
    assert f"EntityPath={name}" in first and may_send(first, name)
    expect(row(page, "shop")).to_contain_text("500 a second")

    press(page, "Change shop")
    api.post("key/update", entity=name, name="shop", rights=["Send", "Listen"])
    page.get_by_label("Messages a second").fill("")
    press(page, "Save")
    expect(row(page, "shop")).not_to_contain_text("a second")
    expect(row(page, "shop")).to_contain_text("Send, Listen")

    press(page, "Change shop")
    api.post("key/update", entity=name, name="shop", messages_per_second=100)
    page.get_by_label("Messages a second").fill("600")
    press(page, "Save")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("changed")
    press(page, "Cancel")
    expect(row(page, "shop")).to_contain_text("100 a second")

    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Keys").click()
    expect(page.get_by_role("heading", name="Keys")).to_be_visible()
    press(row(page, name), "Rotate shop")
    page.get_by_label("End both old secrets now").check()
    press(page, "Rotate")
    second = secret_shown(page)
    assert may_send(second, name) and not may_send(first, name)
    press(row(page, name), "Revoke shop")
    press(page, "Revoke")
    expect(row(page, name)).to_be_hidden()
    assert not may_send(second, name)


def test_the_trail_shows_who_changed_what_and_pages_back(page, api, name):
    api.create(name)
    for count in range(11, 61):
        api.call("PATCH", "entity", entity=name, settings={"max_delivery_count": count})
    api.call("PATCH", "entity", entity=name, settings={"user_metadata": MARKUP})
    page.get_by_role("link", name="Audit").click()
    page.get_by_label("An entity's whole name").fill(name)
    press(page, "Search")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    expect(rows.nth(1)).to_contain_text("max_delivery_count: 59 → 60")
    press(page, "Show older")
    expect(rows.last).to_contain_text("queue.created")
    expect(rows).to_have_count(52)
    press(rows.first, "queue.updated")
    expect(page.get_by_role("dialog")).to_contain_text("key:RootManageSharedAccessKey")
    expect(row(page.get_by_role("dialog"), "user_metadata")).to_have_text(
        f"user_metadatanone{MARKUP}"
    )
    assert page.evaluate("window.ran") is None


def test_an_entitys_manager_gets_its_keys_but_not_the_namespaces_pages(visitor, server, api, name):
    api.create(name)
    key = api.post("key", entity=name, name="owner", rights=["Manage"])["primary_key"]
    sign_in(visitor, server, "owner", key)
    expect(visitor.get_by_role("navigation", name="Pages")).not_to_contain_text("Audit")
    visit(visitor, "audit")
    expect(visitor.get_by_role("main")).to_contain_text("Manage")
    visit(visitor, "entity", path=name, tab="keys")
    expect(row(visitor, "owner")).to_be_visible()
