"""The console in Chromium, as a person uses it."""

import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from playwright.sync_api import expect

from tests.gateway.http.operations.traffic import drain, kill, send, take
from tests.support.browser import press, sign_in, visit

pytestmark = pytest.mark.servers

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script></td><b id="made">'


def test_a_dead_letter_is_found_by_its_body_edited_redriven_and_received(page, client, name):
    press(page, "New entity")
    page.get_by_label("Name", exact=True).fill(name)
    press(page, "Create")
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    bodies = '{"order": 1}', '{"order": 9007199254740993, "total": "twelve"}'
    for body in bodies:
        press(page, "Send a message")
        page.get_by_label("Body").fill(body)
        press(page, "Add a property")
        page.get_by_label("Property name").fill("attempt")
        page.get_by_label("Property type").select_option("Number")
        page.get_by_label("Property value").fill("9007199254740995")
        press(page, "Send")
        expect(page.get_by_role("dialog")).to_be_hidden()
    kill(client, name, 2, "BadTotal")

    page.get_by_role("link", name="Dead letters").click()
    expect(page.get_by_role("button", name="BadTotal 2")).to_be_visible()
    page.get_by_label("Text in the body").fill("TWELVE")
    page.keyboard.press("Enter")
    expect(page.locator(".found tbody tr")).to_have_count(1)
    press(page, "Message 2")
    expect(page.locator("pre")).to_contain_text('{\n  "order": 9007199254740993,\n')
    expect(page.locator(".detail")).to_contain_text("9007199254740995")
    press(page, "Edit and redrive")
    page.get_by_role("dialog").get_by_label("Body").fill(bodies[1].replace('"twelve"', "12"))
    press(page.get_by_role("dialog"), "Redrive")

    (message,) = drain(client, name, 1)
    assert str(message) == '{"order": 9007199254740993, "total": 12}'
    assert message.application_properties == {b"attempt": 9007199254740995}
    expect(page.get_by_role("button", name="BadTotal 1")).to_be_visible()


def test_markup_stays_text_wherever_it_is_shown(page, api, client, name):
    api.create(name, user_metadata=MARKUP, requires_session=True)
    marked = dict.fromkeys(("subject", "message_id", "session_id"), MARKUP)
    send(client, name, MARKUP, MARKUP, application_properties={MARKUP: MARKUP}, **marked)
    kill(client, name, 1, MARKUP, session_id=MARKUP)
    api.create(f"{name}-t", "topic")
    subscription = api.create(f"{name}-t/Subscriptions/s", "subscription")
    api.post("rule", entity=subscription, name="r", correlation={"label": MARKUP})
    report = dict.fromkeys(("name", "pattern", "last_error"), MARKUP)
    report |= {"state": "retrying", "sources": [MARKUP], "targets": [f"eu/{name}"]}
    api.call("PUT", f"federation/{name}", endpoint="eu", tasks=[report])

    def is_text(selector):
        expect(page.locator(selector).filter(has_text=MARKUP).first).to_be_attached()
        assert page.locator("#made, main img, main script").count() == 0
        assert page.evaluate("window.ran") is None

    visit(page, "entity", path=name)
    is_text(".notice")
    visit(page, "entity", path=name, tab="settings")
    expect(page.get_by_label("Metadata")).to_have_value(MARKUP)
    visit(page, "entity", path=name, tab="sessions")
    is_text("td a")
    visit(page, "entity", path=name, tab="dead")
    is_text(".reason")
    press(page, "Message 1")
    expect(page.locator("pre")).to_contain_text("<script>window.ran=1</script>")
    press(page, "Text")
    for part in "pre", "dt", "dd", ".detail .notice":
        is_text(part)
    visit(page, "entity", path=subscription, tab="rules")
    is_text("td code")
    visit(page, "map", query=name)
    is_text("svg title")
    visit(page, "health")
    is_text(".problem")
    visit(page, "entity", path=MARKUP)
    is_text(".empty")


def test_the_policy_stops_markup_even_if_a_script_should_slip(browser, server):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(server.url)

        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("markup => { document.body.innerHTML = markup }", MARKUP)


def test_the_link_of_the_command_signs_in_once(visitor, server):
    link = server.run("console", env={"BROWSER": "true"}).stdout.strip()
    assert server.key not in link

    visitor.goto(link)
    expect(visitor.get_by_role("heading", name="Overview")).to_be_visible()
    assert "link" not in visitor.url
    press(visitor, "Sign out")
    expect(visitor.get_by_role("button", name="Sign in")).to_be_visible()
    visitor.goto(link)

    expect(visitor.get_by_role("alert")).to_contain_text("used already")


def test_a_key_that_may_only_listen_is_offered_no_more_and_ends_with_it(visitor, server, api, name):
    api.create(name)
    api.send(name, "<a><b>1</b></a>")
    key = api.post("key", name=name, rights=["Listen"])["primary_key"]
    sign_in(visitor, server, name, key)

    visit(visitor, "entity", path=name, tab="messages")
    press(visitor, "Message 1")

    assert visitor.locator("pre").inner_text() == "<a>\n  <b>1</b>\n</a>"
    offered = visitor.locator("a, button").filter(has_text=re.compile("Send|Purge|Settings|Map"))
    assert offered.count() == 0
    api.post("key/delete", name=name)
    expect(visitor.get_by_role("button", name="Sign in")).to_be_visible()


def test_another_sites_page_can_neither_act_nor_frame_it(browser, server, api, name):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    api.create(name)
    api.send(name, "kept")
    attempts = """async ([url, body, token]) => {
        const json = { "Content-Type": "application/json" };
        const sent = { method: "POST", body: JSON.stringify(body), credentials: "include" };
        const signed = { ...json, Authorization: token };
        const ways = [{ mode: "no-cors" }, { headers: json }, { headers: signed }];
        const attempt = (way) => fetch(url, { ...sent, ...way }).then((r) => r.ok, () => false);
        return Promise.all(ways.map(attempt));
    }"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site, browser.new_context() as context:
        Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        sign_in(context.new_page(), server)
        other = context.new_page()
        other.goto(f"http://localhost:{site.server_port}/")
        purge = [f"{server.url}/$trunkline/purge", {"entity": name, "states": ["active"]}]

        assert other.evaluate(attempts, [*purge, server.token()]) == [False] * 3
        assert other.evaluate("localStorage.length + document.cookie.length") == 0
        other.set_content(f'<iframe src="{server.url}/$trunkline/console/"></iframe>')
        assert other.frames[1].locator("#app").count() == 0
        site.shutdown()
    assert api.bodies(name) == ["kept"]


def test_a_filter_that_fails_is_reported_by_a_search_and_before_a_purge(page, api, name):
    api.create(name)
    api.send(name, "text", properties={"n": "seven"})
    api.send(name, "number", properties={"n": 7})
    visit(page, "entity", path=name, tab="messages")
    page.get_by_label("SQL filter").fill("n > 3")
    press(page, "Search")
    expect(page.get_by_role("alert")).to_contain_text("The filter failed on 1 message.")
    press(page, "Purge…")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("alert")).to_contain_text("Message 1: Operator '>'")
    press(dialog, "Delete")
    expect(page.get_by_text("Deleted 1 message.")).to_be_visible()
    assert api.bodies(name) == ["text"]


def test_a_message_that_was_set_aside_is_announced_and_deleted(page, server, api, client, name):
    api.create(name, max_message_size_kb=2048)
    before = set(server.folder.glob("payloads/*/*"))
    send(client, name, b"x" * 1_200_000)
    (set(server.folder.glob("payloads/*/*")) - before).pop().unlink()
    api.post("search", entity=name, text="x")
    visit(page, "entity", path=name)
    page.get_by_role("link", name="1 message set aside").click()
    press(page, "Message 1")
    expect(page.get_by_text("Its body is damaged or missing.")).to_be_visible()
    press(page, "Delete this message")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("Message 1 is deleted.")).to_be_visible()
    assert api.levels(name)["set_aside"] == 0


def test_by_keyboard_alone_a_purge_says_how_much_and_defaults_to_no(page, api, client, name):
    api.create(name)
    send(client, name, "drop 1", "drop 2", "keep")
    keys = page.keyboard

    def tab_to(locator):
        expect(locator).to_be_visible()
        for _ in range(80):  # once round the page, whose two time fields take eight stops each
            keys.press("Tab")
            if locator.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"The Tab key never reached {locator}.")

    keys.press("/")
    keys.type(name)
    keys.press("Enter")
    expect(page.get_by_role("heading", name=name)).to_be_focused()
    tab_to(page.get_by_role("link", name="Messages"))
    keys.press("Enter")
    tab_to(page.get_by_role("button", name="Message 1"))
    for key in "ArrowDown", "Enter":
        keys.press(key)
    expect(page.get_by_role("heading", name="Message 2")).to_be_focused()
    keys.press("Escape")
    expect(page.get_by_role("button", name="Message 2")).to_be_focused()
    tab_to(page.get_by_label("Text in the body"))
    keys.type("drop")
    for answer, left in (["Enter"], 3), (["Tab", "Enter"], 1):
        tab_to(page.get_by_role("button", name="Purge…"))
        keys.press("Enter")
        expect(page.get_by_role("dialog", name="Delete 2 messages?")).to_be_visible()
        for key in answer:
            keys.press(key)
        expect(page.get_by_role("link", name=f"Messages {left}")).to_be_visible()
        expect(page.get_by_role("dialog")).to_be_hidden()

    assert api.bodies(name) == ["keep"]


def test_a_rule_is_tried_then_saved_and_a_retry_delay_is_set(page, api, client, name):
    api.create(name, "topic")
    path = api.create(f"{name}/Subscriptions/s", "subscription")
    visit(page, "entity", path=path, tab="rules")
    press(page, "$Default")
    verdict = page.locator(".verdict")

    for sql, said in ("total >", "error"), ("total > 500", "not match"), ("total > 99", "matches"):
        page.get_by_label("Filter", exact=True).fill(sql)
        expect(verdict).to_contain_text(said, ignore_case=True)
    press(page, "Save the rule")
    expect(page.get_by_role("cell", name="total > 99")).to_be_visible()
    page.get_by_role("link", name="Settings").click()
    page.get_by_label("Retry delay", exact=True).fill("1h 30m")
    press(page, "Save")
    expect(page.get_by_label("Retry delay", exact=True)).to_have_value("1h30m")

    for total in 99, 100:
        api.send(name, str(total), properties={"total": total})
    with client.get_subscription_receiver(name, "s") as receiver:
        (message,) = take(receiver, 1)
        receiver.abandon_message(message)
    page.get_by_role("link", name="Messages").click()
    expect(page.locator(".found tbody tr")).to_have_text([re.compile("retrying.*100$")])


def test_dead_letters_are_exported_and_redriven_by_reason(page, api, client, name):
    api.create(name)
    send(client, name, "=1+1", "b", b"\x89PNG")
    kill(client, name, 2, "Timeout")
    kill(client, name, 1, "Invalid")
    visit(page, "entity", path=name, tab="dead")
    press(page, "Message 3")
    expect(page.locator("pre")).to_contain_text("89 50 4e 47")
    press(page, "Timeout 2")

    with page.expect_download() as download:
        press(page, "Export as CSV")
    press(page, "Redrive…")
    press(page.get_by_role("dialog", name="Redrive 2 dead letters?"), "Redrive")

    rows = download.value.path().read_text("utf-8-sig").splitlines()
    assert [row.rpartition(",")[2] for row in rows] == ['"body"', '"\'=1+1"', '"b"']
    expect(page.get_by_role("link", name="Dead letters 1")).to_be_visible()
    assert api.bodies(name, states=["active"]) == ["=1+1", "b"]


def test_every_page_fits_a_phone_and_the_theme_is_kept(page, api, name):
    long_name = api.create(name + "x" * 200, requires_session=True, enable_partitioning=True)
    api.send(long_name, "y" * 5000, session_id="z" * 128)
    page.set_viewport_size({"width": 360, "height": 700})
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    press(page, "Switch the theme")
    page.reload()
    tabs = "overview", "messages", "dead", "sessions", "partitions", "settings"
    places = [(where, {}) for where in ("", "entities", "map", "health")]

    for where, fields in places + [("entity", {"path": long_name, "tab": tab}) for tab in tabs]:
        page.locator("main:has(h1)").evaluate("main => main.replaceChildren()")
        visit(page, where, **fields)
        page.locator("main :is(.stat, td, .empty, .node, legend)").first.wait_for()

        assert page.evaluate("document.documentElement.scrollWidth") <= 360, (where, fields)
        assert page.evaluate(background) != light
