from playwright.sync_api import expect

from tests.gateway.http.operations.test_replay import complete
from tests.gateway.http.operations.traffic import send
from tests.support.browser import press, visit


def test_completed_messages_are_kept_shown_and_replayed(page, api, client, name):
    api.create(name)
    visit(page, "entity", path=name, tab="settings")
    page.get_by_label("Keep completed messages for").fill("7d")
    expect(page.get_by_role("link", name="Completed")).to_have_count(0)
    press(page, "Save")
    page.get_by_role("link", name="Completed").click()
    send(client, name, "early", "paid", "shipped")
    complete(client, name, 1, client_identifier="good")
    complete(client, name, 2, client_identifier="<b>bad")
    rows, dialog = page.locator(".found tbody tr"), page.get_by_role("dialog")
    expect(rows).to_have_count(3)
    expect(rows.nth(1)).to_contain_text("<b>bad")

    page.get_by_label("Completed by").fill("<b>bad")  # not yet searched for
    press(page, "Replay…")
    expect(dialog).to_contain_text("Replay 2 messages?")
    press(dialog, "Replay")
    expect(rows.get_by_text("replayed")).to_have_count(2)
    assert api.bodies(name) == ["paid", "shipped"]
    press(page, "Replay…")
    expect(dialog).to_contain_text("Replay 2 messages again?")
    press(dialog, "Cancel")

    press(page, "Message 2")
    expect(page.locator(".detail")).to_contain_text("Completed by")
    press(page.locator(".detail"), "Replay")
    press(dialog, "Replay")
    expect(page.get_by_text("Message 2 is replayed.")).to_be_visible()
    assert api.bodies(name) == ["paid", "shipped", "paid"]

    complete(client, name, 3)  # so that "paid" is kept three times
    page.get_by_label("Completed by").fill("")
    press(page, "Replay…")
    expect(dialog).to_contain_text("Replay 1 message?")
    dialog.get_by_label("Also 2 messages already replayed").check()
    press(dialog, "Replay")
    press(page.get_by_role("dialog", name="Replay 3 messages again?"), "Replay")
    expect(page.get_by_text("Replayed 3 messages.")).to_be_visible()
    assert api.bodies(name) == ["early", "paid", "shipped"]

    visit(page, "entity", path=name, tab="settings")
    page.get_by_label("Keep completed messages for").fill("")
    press(page, "Save")
    expect(dialog).to_contain_text("6 completed messages kept. All are deleted for good.")
    press(dialog, "Cancel")
    press(page, "Delete this queue…")
    expect(dialog).to_contain_text("So will 6 kept as completed.")
