"""The console is easy to handle: with many or long names, a keyboard, a quick hand and a phone."""

import re

import pytest
from azure.servicebus.management import SqlRuleFilter
from playwright.sync_api import expect

from tests.gateway.http.operations.traffic import kill, send
from tests.support.browser import press, problem_of, visit

pytestmark = pytest.mark.servers


def test_go_to_puts_the_exact_name_first(page, api, name):
    for number in range(9):
        api.create(f"archive-{number}-{name}")
    api.create(f"{name}-old")
    api.create(name)

    page.keyboard.press("/")
    page.keyboard.type(name)
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def is_whole(locator):
    return locator.evaluate_all("""all => all.every((element) => {
        const holder = element.closest("td, button, .node").getBoundingClientRect();
        const range = document.createRange();
        range.selectNodeContents(element);
        return range.getBoundingClientRect().right <= holder.right;
    })""")


def test_names_are_not_cut_where_they_differ(page, api, client, name):
    sources = [f"{name}-payments-{region}-nightly-batch-settlements" for region in ("eu", "us")]
    reasons = [f"System.InvalidOperationException: the account is {it}" for it in ("shut", "new")]
    session = "tenant-0001/" * 9 + "end"
    api.create(name, requires_session=True)
    for source, reason in zip(sources, reasons, strict=True):
        api.create(source, forward_to=name)
        send(client, name, "dead", session_id=session)
        kill(client, name, 1, reason, session_id=session)
    send(client, name, "waiting", session_id=session)

    visit(page, "map", query=name)
    expect(page.locator(".node")).to_have_count(3)
    drawn = "".join(page.locator(".node .name").all_text_contents())
    assert all(source in drawn for source in sources) and is_whole(page.locator(".node .name"))
    for tab, selector, texts in [
        ("dead", ".reason span", ["All reasons", *reasons]),
        ("sessions", "td a", [session]),
    ]:
        visit(page, "entity", path=name, tab=tab)
        expect(page.locator(selector)).to_have_text(texts)
        assert is_whole(page.locator(selector))


def test_the_list_of_entities_keeps_its_page_and_its_focus(page, api, name):
    queues = [api.create(f"{name}-{number:02}") for number in range(1, 52)]
    visit(page, "entities", query=name)
    press(page, "Next")
    page.get_by_role("link", name=queues[50]).click()
    expect(page.get_by_role("heading", name=queues[50])).to_be_visible()
    page.go_back()
    expect(page.get_by_text("51\N{EN DASH}51 of 51")).to_be_visible()

    api.call("DELETE", "entity", entity=queues[50])
    expect(page.locator("tbody tr")).to_have_count(50)
    press(page, "Active")
    expect(page.get_by_role("button", name="Active", pressed=True)).to_be_visible()
    page.get_by_role("link", name=queues[9]).focus()
    for queue in queues[9], queues[20], queues[20]:
        api.send(queue)

    expect(page.locator("tbody a").first).to_have_text(queues[20])
    expect(page.get_by_role("link", name=queues[9])).to_be_focused()


def test_a_subscription_is_found_as_it_is_shown(page, name, subscription):
    for where, selector in ("entities", "tbody a"), ("map", ".node.subscription"):
        visit(page, where, query=f"{name}/big")
        expect(page.locator(selector)).to_have_count(1)
        visit(page, where, query=f"{name}/x")
        expect(page.locator(selector)).to_have_count(0)
        visit(page, where, query=f"{name} / BIG")
        expect(page.locator(selector)).to_have_count(1)


def test_the_rule_editor_shows_parameters_and_keeps_its_draft(page, server, name, subscription):
    with server.admin() as admin:
        admin.create_rule(name, "big", "r", filter=SqlRuleFilter("total > @least", {"@least": 5}))
    visit(page, "entity", path=subscription, tab="rules")
    expect(page.get_by_role("cell", name="@least = 5")).to_be_visible()
    press(page, "r")
    page.get_by_label("Parameter value").fill("7")
    page.get_by_label("Action", exact=True).fill("SET sys.TimeToLive = '00:10:00'")
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"Expires[^T]*20\d\d"))

    press(page, "Delete $Default")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator("td button.link")).to_have_text(["r"])
    press(page, "Save the rule")
    expect(page.get_by_role("cell", name="@least = 7")).to_be_visible()
    expect(page.get_by_role("cell", name="SET sys.TimeToLive")).to_be_visible()

    press(page, "New rule")
    for typed, problem in ("a b", "not a valid name"), ("R", "already exists"):
        page.get_by_label("Name", exact=True).fill(typed)
        expect(problem_of(page, "Name")).to_contain_text(problem)


def test_a_delay_of_nothing_schedules_nothing(page, api, name):
    api.create(name)
    visit(page, "entity", path=name)
    press(page, "Send a message")
    page.get_by_text("More fields").click()
    page.get_by_label("Deliver after").fill("0s")
    press(page, "Send")

    expect(page.get_by_text("The message is sent.")).to_be_visible()
    assert "scheduled_enqueue_time" not in api.search(name)[0]


def test_a_double_click_acts_once(page, api, client, name):
    api.create(name)
    send(client, name, "a", "b")
    kill(client, name, 2)
    page.get_by_role("button", name="New entity").dblclick()
    press(page, "Cancel")
    expect(page.locator("dialog")).to_have_count(0)

    visit(page, "entity", path=name, tab="dead")
    press(page, "Message 1")
    redrives = []
    page.on("request", lambda sent: sent.url.endswith("/redrive") and redrives.append(sent))
    page.get_by_role("button", name="Redrive", exact=True).dblclick()

    expect(page.get_by_role("link", name="Dead letters 1")).to_be_visible()
    assert len(redrives) == 1


def test_on_a_phone_every_button_is_in_reach_and_large_enough(page, api, client, name):
    queue = api.create(f"{name}-{'q' * 150}", requires_session=True)
    send(client, queue, "x" * 300, "y", session_id="s" * 128)
    kill(client, queue, 1, "R" * 200, session_id="s" * 128)
    topic = api.create(f"{name}-{'t' * 150}", "topic")
    subscription = api.create(f"{topic}/Subscriptions/{'s' * 50}", "subscription")
    api.post("rule", entity=subscription, name="r" * 50, sql=f"{'p' * 100} = 1")
    page.set_viewport_size({"width": 360, "height": 700})
    misfits = """() => [...document.querySelectorAll("button:not(.skip), select, nav a")]
        .filter((element) => element.checkVisibility())
        .filter((element) => {
            const { left, right, height } = element.getBoundingClientRect();
            return left < 0 || right > innerWidth || height < 44;
        })
        .map((element) => element.ariaLabel ?? element.textContent)"""

    for path, tab, ready, opens in [
        (queue, "overview", ".chart svg", "Send a message"),
        (queue, "dead", ".reason", "Message 1"),
        (queue, "sessions", "td", None),
        (queue, "settings", "legend", "Delete this queue…"),
        (topic, "overview", "td", "New subscription"),
        (subscription, "rules", "td code", "r" * 50),
    ]:
        page.locator("main").evaluate("main => main.replaceChildren()")
        visit(page, "entity", path=path, tab=tab)
        page.locator(f"main {ready}").first.wait_for()
        assert page.evaluate(misfits) == [], tab
        if opens:
            press(page, opens)
            page.locator("dialog, .detail h2, .verdict").first.wait_for()
            assert page.evaluate(misfits) == [], opens
