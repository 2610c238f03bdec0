"""A relayed page in Chromium, beside a console that is signed in."""

import asyncio

import pytest

from tests.support.browser import chromium, sign_in
from tests.support.waiting import DEADLINE_S
from trunkline.relay import Listener, Response

pytestmark = pytest.mark.servers

PAGE = """<!doctype html><script>
const CONSOLE = "/$trunkline/console/";
const attempts = {
  storage: () => localStorage.length,
  cookie: () => (document.cookie = "planted=1; path=/"),
  worker: () => navigator.serviceWorker.register(location.pathname + "/worker.js", { scope: "/" }),
  fetch: async () => (await fetch(CONSOLE)).text(),
  popup: () => open(CONSOLE).localStorage.length,
};
async function attempt([name, act]) {
  try { await act(); return [name]; } catch { return []; }
}
Promise.all(Object.entries(attempts).map(attempt)).then((all) => (window.worked = all.flat()));
</script>"""

HEADERS = {
    "Content-Security-Policy": "sandbox allow-scripts allow-same-origin allow-popups",
    "Service-Worker-Allowed": "/",
    "Clear-Site-Data": '"storage"',
    "Set-Cookie": "set=1; Path=/",
}


async def serve(request):
    if request.path.endswith(".js"):
        return Response(200, "// a worker", HEADERS | {"Content-Type": "text/javascript"})
    return Response(200, PAGE, HEADERS | {"Content-Type": "text/html"})


def visit(server, name):
    with chromium() as browser:
        context = browser.new_context()
        context.set_default_timeout(DEADLINE_S * 1000)
        console, relayed = context.new_page(), context.new_page()
        sign_in(console, server)
        relayed.goto(f"{server.url}/{name}")
        relayed.wait_for_function("() => window.worked")
        assert relayed.evaluate("() => window.worked") == []
        assert [cookie["path"] for cookie in context.cookies()] == [f"/{name}"]
        console.reload()
        console.get_by_role("heading", name="Overview").wait_for()


async def test_a_relayed_page_runs_but_cannot_reach_the_console(server, shared, name):
    await shared.create(f"{name}/site", requires_client_authorization=False)
    async with Listener(shared.text, f"{name}/site", on_request=serve):
        await asyncio.to_thread(visit, server, f"{name}/site")
