"""The console shows what is true: of rates, of what others have changed, and of a silent server."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.gateway.http.operations.traffic import kill, send
from tests.support.browser import press, problem_of, sign_in, visit
from tests.support.operator import Operator
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.servers


def rate_line(page):
    """The points of the line of incoming messages. The height is 0 at the top, and 150 at none."""
    points = page.locator(".chart polyline").first.get_attribute("points").split()
    return [tuple(map(float, point.split(","))) for point in points]


def test_a_burst_is_a_spike_and_a_trickle_is_its_average(own_page, own, name):
    api, legend = Operator(own), own_page.locator(".chart .legend span").first
    burst, trickle = api.create(f"{name}-burst"), api.create(f"{name}-trickle")
    with own.client() as client:
        send(client, burst, *["x"] * 200)
    for _ in range(10):
        api.send(trickle)
        own.advance(5)
        for queue in burst, trickle:
            api.get("entity", entity=queue)

    visit(own_page, "entity", path=trickle)
    expect(legend).to_have_text("In0.2/s")
    visit(own_page, "entity", path=burst)
    expect(legend).to_have_text("In0/s")
    line = rate_line(own_page)
    assert min(height for _, height in line) < 75
    assert {height for across, height in line if across > 400} == {150}


def test_a_forwarded_message_comes_in_once_and_has_not_gone_out(own_page, own, name):
    api = Operator(own)
    target, legend = api.create(f"{name}-to"), own_page.locator(".chart .legend").first
    api.create(name, forward_to=target)

    def flow_once(active):
        def last_row():
            row = api.get("overview")["history"]["rows"][-1]
            return row[3] == active and row[1:3]

        return wait_until(last_row, interval_s=0.3)

    waiting = sum(each["levels"]["active"] for each in api.get("entities")["entities"])
    came, went = flow_once(waiting)
    for _ in range(3):
        api.send(name)

    assert flow_once(waiting + 3) == [came + 3, went]
    expect(legend).to_have_text(re.compile(r"In(?!0/s).*Out0/s"))


def test_a_rule_that_was_changed_elsewhere_is_not_overwritten(page, api, subscription):
    api.post("rule", entity=subscription, name="r", sql="total > 1")
    visit(page, "entity", path=subscription, tab="rules")
    press(page, "r")
    page.get_by_label("Action", exact=True).fill("SET seen = 1")
    api.call("PUT", "rule", entity=subscription, name="r", sql="total > 2")

    def stored():
        rule = api.get("entity", entity=subscription)["rules"][1]
        return rule["sql"], rule["action"]

    press(page, "Save the rule")
    expect(page.get_by_role("alert")).to_contain_text("Its filter is now: total > 2.")
    assert stored() == ("total > 2", None)
    press(page, "Save the rule")
    expect(page.get_by_text("The rule is saved.")).to_be_visible()
    assert stored() == ("total > 2", "SET seen = 1")

    press(page, "Delete r")
    api.call("PUT", "rule", entity=subscription, name="r", sql="total > 3")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("changed meanwhile")


def test_settings_follow_a_change_from_elsewhere_and_a_clash_is_refused(page, api, name):
    def change(**settings):
        api.call("PATCH", "entity", entity=name, settings=settings)

    def stored():
        settings = api.get("entity", entity=name)["settings"]
        return settings["status"], settings["lock_duration_ms"]

    api.create(name)
    visit(page, "entity", path=name, tab="settings")
    page.get_by_label("Lock duration").fill("30s")
    change(status="Disabled")
    expect(page.get_by_label("Status")).to_have_value("Disabled")
    page.get_by_label("Status").select_option("Active")
    change(lock_duration_ms=45_000)

    press(page, "Save")
    expect(problem_of(page, "Lock duration")).to_contain_text("was changed to 45s elsewhere")
    assert stored() == ("Disabled", 45_000)
    press(page, "Save")
    expect(page.get_by_text("The settings are saved.")).to_be_visible()
    assert stored() == ("Active", 30_000)


def test_a_key_that_was_changed_elsewhere_gets_no_right_back_and_no_second_rotation(
    page, api, name
):
    api.post("key", entity=api.create(name), name="k", rights=["Send", "Listen"])
    visit(page, "entity", path=name, tab="keys")
    dialog = page.get_by_role("dialog")

    for action, choice, verb, operation, fields in [
        ("Change k", "Send", "Save", "key/update", {"rights": ["Send"]}),
        ("Rotate k", "End both old secrets now", "Rotate", "key/rotate", {}),
    ]:
        press(page, action)
        dialog.get_by_label(choice).click()
        theirs = api.post(operation, entity=name, name="k", **fields)
        press(dialog, verb)
        expect(dialog.get_by_role("alert")).to_contain_text("was changed meanwhile")
        press(dialog, "Cancel")
        assert api.post("keys", entity=name)["keys"][0]["version"] == theirs["version"]
        expect(page.get_by_role("cell", name="Send", exact=True)).to_be_visible()


def test_a_short_list_follows_its_messages_and_a_long_one_says_that_it_is_old(
    page, api, client, name
):
    api.create(name)
    send(client, name, *["x"] * 66)
    visit(page, "entity", path=name, tab="dead")
    expect(page.get_by_text("No dead-lettered messages")).to_be_visible()
    kill(client, name, 6)
    expect(page.get_by_role("button", name="Broken 6")).to_be_visible()
    expect(page.locator(".found tbody tr")).to_have_count(6)

    page.get_by_role("link", name="Messages").click()
    expect(page.get_by_role("button", name="Message 7", exact=True)).to_be_visible()
    kill(client, name, 1)
    press(page, "Search again")
    expect(page.locator(".found tbody button").first).to_have_text("8")


def test_a_paused_server_is_noticed_within_seconds(own_page, own):
    trouble = own_page.locator("#trouble")
    own.process.send_signal(signal.SIGSTOP)
    try:
        expect(trouble).to_contain_text("not answering", timeout=14_000)
    finally:
        own.process.send_signal(signal.SIGCONT)
    expect(trouble).to_be_empty()


def test_a_page_that_is_opened_while_the_server_is_away_recovers(open_page, server, api, name):
    api.create(name)
    api.send(name, "found")
    with Proxy(server.port) as proxy, open_page(url := proxy.route(server.url)) as page:
        sign_in(page, server, url=url)
        proxy.refuse()
        visit(page, "entity", path=name, tab="messages")
        expect(page.get_by_text("This page cannot be shown")).to_be_visible()
        proxy.heal()
        expect(page.get_by_role("cell", name="found")).to_be_visible()

        page.route("**/login", lambda route: route.abort(), times=1)
        page.reload()
        expect(page.get_by_text("The server does not answer.")).to_be_visible()
        expect(page.get_by_role("cell", name="found")).to_be_visible()


def test_a_key_that_only_sends_is_told_no_false_counts(visitor, server, api, name):
    api.create(name)
    api.send(name)
    sign_in(visitor, server, name, api.post("key", name=name, rights=["Send"])["primary_key"])

    expect(visitor.locator("main")).to_contain_text("lacks Listen")
    expect(visitor.locator(".stat")).to_have_text([re.compile("Queues and topics[1-9]")])
    expect(visitor.get_by_text("Nothing is waiting")).to_be_hidden()
    visit(visitor, "entities", query=name)
    press(visitor, "Active")
    expect(visitor.get_by_role("button", name="Active", pressed=True)).to_be_visible()
    expect(visitor.get_by_role("link", name=name)).to_be_visible()


def test_a_session_that_does_not_exist_is_not_shown(page, api, name):
    api.create(name, requires_session=True)
    api.send(name, session_id="later", delay_ms=3_600_000)
    visit(page, "entity", path=name, tab="sessions", only="late")

    expect(page.get_by_text("No such session")).to_be_visible()
    page.get_by_label("Session id").fill("later")
    expect(page.get_by_role("link", name="later")).to_be_visible()


def test_a_send_says_what_became_of_the_message(page, api, name):
    api.create(name, requires_duplicate_detection=True)
    api.send(name, "first", message_id="7")
    visit(page, "entity", path=name, tab="messages")
    press(page, "Send a message")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Body").fill("second")
    dialog.get_by_text("More fields").click()
    dialog.get_by_label("Message id").fill("7")

    press(dialog, "Send")
    expect(problem_of(dialog, "Message id")).to_contain_text("duplicate detection dropped")
    dialog.get_by_label("Message id").fill("8")
    dialog.get_by_label("Deliver after").fill("1h")
    press(dialog, "Send")

    expect(page.get_by_text("The message is scheduled.")).to_be_visible()
    expect(page.locator(".found tbody tr")).to_have_text([re.compile("scheduled.*second")])


def test_a_send_whose_reply_is_lost_cannot_be_cancelled_and_is_not_doubled(page, api, name):
    api.create(name)
    page.clock.install()
    visit(page, "entity", path=name)
    page.route("**/send", lambda route: route.fetch(), times=1)  # and the page hears nothing
    press(page, "Send a message")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Body").fill("once")

    press(dialog, "Send")
    expect(dialog.get_by_role("button", name="Cancel")).to_be_disabled()
    for _ in range(2):
        page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="Messages 1")).to_be_attached()
    page.clock.fast_forward(15_000)
    expect(dialog.get_by_role("alert")).to_contain_text("may have been sent")
    press(dialog, "Send")

    expect(page.get_by_text("The message is sent.")).to_be_visible()
    assert api.bodies(name) == ["once"]
