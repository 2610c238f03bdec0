"""The console says enough: of a bad value, of what a change leads to, and of who is signed in."""

import re

import pytest
from playwright.sync_api import expect

from tests.gateway.http.operations.traffic import send, take
from tests.support.browser import add_property, press, problem_of, sign_in, visit

pytestmark = pytest.mark.servers


def test_a_filter_on_the_lock_finds_only_what_is_locked(page, api, client, name):
    api.create(name)
    send(client, name, "held", "free")
    with client.get_queue_receiver(name) as receiver:
        take(receiver, 1)
        visit(page, "entity", path=name, tab="messages", sql="sys.LockedUntilUtc IS NOT NULL")

        expect(page.locator(".found td code")).to_have_text(["held"])


def refuses(scope, verb, label, typed, problem):
    """The error stands at the field, in sight, with the focus there. Then the field is restored."""
    control = scope.get_by_label(label, exact=True)
    before = control.input_value()
    control.fill(typed)
    press(scope, verb)
    shown = problem_of(scope, label)
    expect(shown).to_have_text(re.compile(f"^{label}: {problem}"))
    expect(control).to_be_focused()
    assert shown.evaluate("""element => {
        const { x, y, width, height } = element.getBoundingClientRect();
        return document.elementFromPoint(x + width / 2, y + height / 2) === element;
    }""")
    control.fill(before)
    expect(shown).to_be_hidden()


def test_a_bad_setting_is_refused_at_its_field_and_by_its_label(page, api, name):
    api.create(name)
    page.set_viewport_size({"width": 1280, "height": 560})
    press(page, "New entity")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Name", exact=True).fill(f"{name}-new")
    dialog.get_by_text("More settings").click()

    for case in [
        ("Name", name, f"The queue '{name}' already exists.$"),
        ("Name", "a b", "'a b' is not a valid name for a queue"),
        ("Deliveries before dead-lettering", "-1", "must be from 1 to 2147483647.$"),
        ("Deliveries before dead-lettering", "0", "must be from 1 to 2147483647.$"),
        ("Lock duration", "1h", "must be from 5 seconds to 5 minutes.$"),
        ("Lock duration", "soon", "write a duration"),
        ("Largest message, in KB", "300", "must be 256, or 1024 to 102400.$"),
        ("Longest retry delay", "1s", "needs a retry delay"),
        ("Forward dead letters to", "nowhere", "there is no queue or topic 'nowhere'.$"),
        ("Forward messages to", f"eu:west/{name}", "'eu:west/.*' is not a valid name"),
        ("Metadata", "x" * 1025, ".*at most 1024 characters"),
    ]:
        refuses(dialog, "Create", *case)


def test_a_bad_message_or_search_is_refused_at_its_field(page, api, name):
    api.create(name, requires_session=True)
    visit(page, "entity", path=name, tab="messages", sql="total >")
    expect(problem_of(page, "SQL filter")).to_contain_text("SQL filter: ")
    press(page, "Send a message")
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("More fields").click()
    dialog.get_by_label("Session id").fill("s")
    add_property(dialog, "n", "32-bit integer", "1")

    for case in [
        ("Session id", "", "needs a value, since"),
        ("Time to live", "0s", "must be from 1 millisecond to 49 days.$"),
        ("Message id", "x" * 129, "must be at most 128 characters"),
        ("Content type", "é", "may have only ASCII"),
        ("Property value", "1.5", "must be a whole number from -2147483648 to 2147483647.$"),
    ]:
        refuses(dialog, "Send", *case)


def test_a_new_rule_offers_to_replace_the_default(page, api, name, subscription):
    visit(page, "entity", path=subscription, tab="rules")
    press(page, "New rule")
    page.get_by_label("Name", exact=True).fill("large")
    page.get_by_label("Filter", exact=True).fill("total > 500")
    page.get_by_label("Replace $Default").uncheck()
    expect(page.locator(".verdict")).to_contain_text("arrives all the same, by the rule $Default")
    page.get_by_label("Replace $Default").check()
    press(page, "Save the rule")

    expect(page.locator("td button.link")).to_have_text(["large"])
    for total in 1, 501:
        api.send(name, str(total), properties={"total": total})
    assert api.bodies(subscription) == ["501"]


def test_a_loop_and_the_loss_of_a_target_are_named_first(page, api, name):
    api.create(name)
    source = api.create(f"{name}-source", forward_to=name)
    visit(page, "entity", path=name, tab="settings")
    page.get_by_label("Forward messages to").fill(source)

    press(page, "Save")
    loop = f"loop: {name} → {source} → {name}."
    expect(problem_of(page, "Forward messages to")).to_contain_text(loop)
    assert api.get("entity", entity=name)["forward_to"] is None
    press(page, "Save")
    expect(page.get_by_text("The settings are saved.")).to_be_visible()

    press(page, "Delete this queue…")
    expect(page.get_by_role("dialog")).to_contain_text(f"{source} forwards its messages here.")


def test_what_the_next_start_puts_back_is_marked(own_page, own):
    visit(own_page, "entity", path="declared", tab="settings")
    own_page.get_by_label("Lock duration").fill("45s")
    own_page.get_by_label("Status").select_option("Disabled")  # which a start leaves alone

    marks = own_page.locator(".restored:not(:empty)")
    expect(marks).to_have_text(["The next start puts back 30s, from --config."])
    press(own_page, "Delete this queue…")
    expect(own_page.get_by_role("dialog")).to_contain_text("next start creates it again")
    visit(own_page, "entity", path="prices/Subscriptions/large", tab="rules")
    expect(own_page.get_by_text("--config file lists these rules")).to_be_visible()
    said = own.run("queue", "update", "declared", "--lock-duration", "1m").stderr
    assert "next start puts back lock_duration" in said


def test_every_tab_follows_who_is_signed_in(page, server, api, name):
    key = api.post("key", name=name, rights=["Listen"])["primary_key"]
    link = server.url + api.post("login/link")["path"]
    api.post("login", link=link.partition("#link=")[2])
    other = page.context.new_page()

    other.goto(link)
    expect(other.get_by_role("heading", name="Overview")).to_be_visible()
    expect(other.get_by_text(re.compile("used already.*still signed in"))).to_be_visible()
    press(other, "Sign out")
    expect(page.get_by_role("alert")).to_have_text(re.compile("another tab|no longer signed in"))
    sign_in(other, server, name, key)
    expect(page.locator(".who")).to_contain_text(name)
