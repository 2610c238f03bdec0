"""The console keeps what was typed: types, names, drafts, and messages on their way out."""

import csv
import io

import pytest
from playwright.sync_api import expect

from tests.gateway.http.operations.traffic import drain, kill, send
from tests.support.browser import add_property, press, problem_of, visit

pytestmark = pytest.mark.servers

WHEN = "2030-01-31T09:00:00.120Z"


def test_a_property_has_the_type_that_it_was_given_and_shows_it(page, api, client, name):
    api.create(name)
    visit(page, "entity", path=name, tab="dead")
    press(page, "Send a message")
    rows = [("a", "Number", "10.0"), ("b", "Number", "5"), ("c", "Text", "5"), ("d", "Time", WHEN)]
    for row in rows:
        add_property(page, *row)
    press(page, "Send")
    kill(client, name, 1)

    press(page, "Message 1")
    shown = page.locator(".detail .facts").first.locator("dd")
    expect(shown).to_have_text(["10.0Double", "564-bit integer", '"5"', f"{WHEN}Time"])
    press(page, "Edit and redrive")
    values = page.get_by_label("Property value")
    values.nth(0).fill("11")
    values.nth(3).fill(WHEN.replace("09:", "10:"))
    press(page.get_by_role("dialog"), "Redrive")

    (message,) = drain(client, name, 1)
    got = message.application_properties
    assert repr(got) == repr({b"a": 11.0, b"b": 5, b"c": b"5", b"d": 1896084000120})


def test_a_name_is_not_read_as_a_url(page, api, name):
    press(page, "New entity")
    for typed in f"eu:west/{name}", f"{name}?v=2", f"{name}%41":
        page.get_by_label("Name", exact=True).fill(typed)
        press(page, "Create")
        expect(problem_of(page, "Name")).to_contain_text(f"'{typed}' is not a valid name")

    assert api.get("entities", query=name)["total"] == 0


def test_another_kind_keeps_the_form(page, api, name):
    press(page, "New entity")
    page.get_by_label("Name", exact=True).fill(name)
    for choice in "Sessions", "Partitioning":
        page.get_by_label(choice).check()
    page.get_by_label("Kind").select_option("Topic")
    expect(page.get_by_label("Partitioning")).to_be_checked()
    expect(page.get_by_text("A topic does not have: Sessions.")).to_be_visible()
    page.get_by_label("Kind").select_option("Queue")
    press(page, "Create")

    expect(page.get_by_role("heading", name=name)).to_be_visible()
    settings = api.get("entity", entity=name)["settings"]
    assert settings["requires_session"] and settings["enable_partitioning"]


def test_what_would_be_dropped_or_reset_is_refused(page, api, name):
    api.create(name, lock_duration_ms=30_000)
    visit(page, "entity", path=name, tab="settings")
    page.get_by_label("Lock duration").fill("")
    press(page, "Save")
    expect(problem_of(page, "Lock duration")).to_have_text("Lock duration: needs a value.")

    press(page, "Send a message")
    dialog = page.get_by_role("dialog")
    add_property(dialog, "a", "Text", "1")
    add_property(dialog, "a", "Text", "2")
    press(dialog, "Send")
    expect(dialog.locator(".problem")).to_have_text("Property name: a is there twice.")
    dialog.get_by_label("Property name").last.fill("")
    press(dialog, "Send")
    expect(dialog.locator(".problem")).to_have_text("Property name: needs a value.")

    assert api.bodies(name) == []
    assert api.get("entity", entity=name)["settings"]["lock_duration_ms"] == 30_000


def test_a_search_and_a_draft_outlast_a_reload_and_another_tab(page, api, name, subscription):
    for body in "wanted", "other":
        api.send(name, body)
    visit(page, "entity", path=subscription, tab="rules")
    press(page, "New rule")
    page.get_by_label("Filter", exact=True).fill("half > ")
    page.get_by_role("link", name="Settings").click()
    page.get_by_label("Lock duration").fill("42s")
    page.get_by_role("link", name="Messages").click()
    page.get_by_label("Text in the body").fill("want")
    press(page, "Search")

    page.reload()
    expect(page.locator(".found td code")).to_have_text(["wanted"])
    page.get_by_role("link", name="Rules").click()
    expect(page.get_by_label("Filter", exact=True)).to_have_value("half > ")
    page.get_by_role("link", name="Settings").click()
    expect(page.get_by_label("Lock duration")).to_have_value("42s")


def test_an_export_keeps_bodies_whole_and_json_lines_can_be_sent_again(
    page, server, api, client, name
):
    source, target = (api.create(name + end, max_message_size_kb=2048) for end in "ab")
    bodies = ["items:\n- apple", "é" * 600_000, "last"]
    for body in bodies:
        send(client, source, body, application_properties={"n": 10.0})
    visit(page, "entity", path=source, tab="messages")

    def exported(form):
        with page.expect_download() as download:
            press(page, f"Export as {form}")
        return download.value.path()

    rows = csv.DictReader(io.StringIO(exported("CSV").read_bytes().decode("utf-8-sig"), newline=""))
    small, large, _ = (row["body"] for row in rows)
    assert small == bodies[0] and "JSON lines" in large

    server.run("send", target, "--import", "--file", exported("JSON lines"), check=True)
    again = drain(client, target, 3)
    assert [str(each) for each in again] == bodies
    assert {repr(each.application_properties[b"n"]) for each in again} == {"10.0"}


def test_a_search_finds_text_as_json_escapes_it(page, api, name):
    escaped = {
        "o'brien": r'"O\u0027Brien"',
        "AT&T": r'"AT\u0026T"',
        "+49": r'"\u002B49"',
        "ORD/77": r'"ORD\/77"',
    }
    api.create(name)
    for body in escaped.values():
        api.send(name, body)
    visit(page, "entity", path=name, tab="messages")

    for text, body in escaped.items():
        page.get_by_label("Text in the body").fill(text)
        press(page, "Search")
        expect(page.locator(".found td code")).to_have_text([body])
