"""What the health page says of federation tasks."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import visit

pytestmark = pytest.mark.servers


def test_a_task_says_what_a_failure_would_strand_with_a_runner_or_without(page, api, name):
    report = {"name": name, "pattern": "mirror", "state": "running", "sources": ["eu"]}
    report |= {"targets": ["us"], "in_step": True, "backlog": 12, "lag_s": 2.5}
    api.call("PUT", f"federation/{name}", tasks=[report | {"remarks": ["<b>kept</b>"]}])
    left = f"{name}-left"
    metadata = f"Read by the federation task {left}."
    api.create(name, "topic")
    api.create(f"{name}/Subscriptions/federation.{left}", "subscription", user_metadata=metadata)
    api.send(name)

    visit(page, "health")
    running = page.get_by_role("row").filter(has_text="<b>kept</b>")
    expect(running).to_contain_text("in step")
    expect(running).to_contain_text("12 messages, 2s")
    abandoned = page.get_by_role("row").filter(has_text=left)
    for text in ("no runner", "behind", "1 message,"):
        expect(abandoned).to_contain_text(text)
    page.set_viewport_size({"width": 375, "height": 800})
    expect(running.get_by_text("would strand: 12 messages")).to_be_visible()
    assert running.bounding_box()["width"] < 375
    api.call("DELETE", "entity", entity=name)
