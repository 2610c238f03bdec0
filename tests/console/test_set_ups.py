"""The console on a cluster, on workers, with OpenID Connect, over HTTPS, and in Firefox."""

import base64
import hashlib
import socket
import ssl
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from playwright.sync_api import expect

from tests.console.conftest import HOSTNAME
from tests.gateway.http.operations.traffic import drain, kill
from tests.support.balancer import Balancer
from tests.support.browser import launch, press, sign_in, visit
from tests.support.cluster import Cluster
from tests.support.firefox import firefox
from tests.support.operator import Operator
from tests.support.postgres import Postgres
from tests.support.waiting import DEADLINE_S
from tests.support.workers import Workers

pytestmark = pytest.mark.servers


def create_and_send(page, name):
    press(page, "New entity")
    page.get_by_label("Name", exact=True).fill(name)
    press(page, "Create")
    press(page, "Send a message")
    page.get_by_label("Body").fill("sent")
    press(page, "Send")
    expect(page.get_by_role("link", name="Messages 1")).to_be_visible()


def test_a_cluster_behind_a_balancer_keeps_the_login_and_the_charts(open_page, tmp_path):
    with ExitStack() as exits:
        database = exits.enter_context(Postgres()).new_database()
        cluster = exits.enter_context(Cluster(tmp_path, [database], size=2))
        old, young = cluster.nodes
        young.restart()
        cluster.settle()
        lines = [HTTPConnection("127.0.0.1", node.port, DEADLINE_S) for node in cluster.nodes]
        balancer = exits.enter_context(Balancer(map(exits.enter_context, map(closing, lines))))
        page = exits.enter_context(open_page(balancer.url))

        page.goto(balancer.url + Operator(young).post("login/link")["path"])
        create_and_send(page, "orders")
        for resource, fields in ("overview", {}), ("entity", {"entity": "orders"}):
            one, other = (Operator(n).get(resource, **fields)["history"] for n in cluster.nodes)
            assert one["rows"][0] == other["rows"][0]
        assert min(balancer.served[line] for line in lines) > 5

        visit(page, "health")
        expect(page.locator(".stat").nth(1)).to_contain_text("2 of 2")
        expect(page.get_by_role("cell", name="catalogue")).to_be_visible()
        old.kill()
        expect(page.locator(".stat").nth(1)).not_to_contain_text("2 of 2")
        expect(page.locator(".stat").first).to_contain_text("4 of 4")
        visit(page, "entity", path="orders")
        expect(page.locator(".chart polyline").first).to_be_attached()


def test_workers_share_a_login_and_its_end(open_page, tmp_path):
    with Workers(tmp_path / "data", 2) as server, server.lines() as by_worker:
        lines = [each[0] for each in by_worker]
        with Balancer(lines) as balancer, open_page(balancer.url) as page:
            sign_in(page, server, url=balancer.url)
            create_and_send(page, "orders")
            login = page.evaluate("localStorage.getItem('trunkline.login')")
            press(page, "Sign out")
            expect(page.get_by_role("button", name="Sign in")).to_be_visible()

        one, other = (line.json("GET", "overview")["history"]["rows"][0] for line in lines)
        assert one == other
        assert [line.call("GET", "login", login)[0] for line in lines] == [401, 401]


def test_a_token_of_the_issuer_signs_in_with_its_roles(open_page, own, issuer, name):
    Operator(own).create(name)
    with open_page(own.url) as page:
        page.goto(own.url)
        page.get_by_label("Key", exact=True).fill(issuer.token(aud="another"))
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("The JWT is not valid")

        sign_in(page, own, key=issuer.token(sub="ada", roles=["Reader"]))
        expect(page.locator(".who")).to_contain_text("ada")
        visit(page, "entities")
        expect(page.locator("tbody a")).to_have_text(["declared"])
        expect(page.get_by_role("button", name="New entity")).to_be_hidden()


def test_https_works_by_the_servers_own_name(browser, own, name):
    """Chromium takes no file of authorities, so it is told to trust the key that Python checked."""
    trust = ssl.create_default_context(cafile=own.ca_file)
    with (
        socket.create_connection(("127.0.0.1", own.port)) as plain,
        trust.wrap_socket(plain, server_hostname=HOSTNAME) as secured,
    ):
        key = x509.load_der_x509_certificate(secured.getpeercert(True)).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    options = [
        f"--host-resolver-rules=MAP {HOSTNAME} 127.0.0.1",
        f"--ignore-certificate-errors-spki-list={base64.b64encode(digest.digest()).decode()}",
    ]
    with launch(browser.browser_type, *options) as trusting:
        page = trusting.new_page()
        sign_in(page, own, url=f"https://{HOSTNAME}:{own.port}")
        create_and_send(page, name)

        assert page.evaluate("[location.hostname, isSecureContext]") == [HOSTNAME, True]


def test_firefox_shows_every_page_and_edits_a_dead_letter(server, api, client, name, tmp_path):
    api.create(name)
    api.send(name, "dead", properties={"n": 9007199254740995})
    kill(client, name, 1)

    with firefox(tmp_path) as page:
        page.open(f"http://127.0.0.1:{server.port}/")
        page.type("//input[@type='password']", server.key)
        page.click("//button[.='Sign in']")
        page.find("//*[@class='card chart']")
        for title in "Health", "Map", "Entities":
            page.click(f"//nav/a[.='{title}']")
            page.find(f"//main[.//h1='{title}']//section[*]")
        page.type("//input[@type='search']", name)
        page.click(f"//tbody[count(tr)=1]//a[.='{name}']")
        page.click("//nav/a[starts-with(., 'Dead letters')]")
        page.click("//button[@aria-label='Message 1']")
        page.find("//dd[starts-with(., '9007199254740995')]")
        page.click("//button[.='Edit and redrive']")
        page.type("//dialog//textarea", " no more")
        page.click("//dialog//button[.='Redrive']")

        (message,) = drain(client, name, 1)
    assert (str(message), message.application_properties) == (
        "dead no more",
        {b"n": 9007199254740995},
    )
