"""Who may use the API, and that another site's page may not."""

import urllib.request

import pytest

from tests.support.operator import ApiError, Operator
from trunkline.gateway.http.operations.expiring import Expiring

KEY_VERBS = "update", "rotate", "delete"


def signed_in(server, **credentials):
    return Operator(server, Operator(server, "").post("login", **credentials)["authorization"])


def new_key(api, name, right):
    return api.post("key", name=name, rights=[right])["primary_key"]


def requests_for(queue):
    """Each request of the API that needs a right: that right, its method, path and fields."""
    about = {"entity": queue}
    rule = about | {"name": "r", "sql": "1=1"}
    return [
        *[("Send", "POST", path, about) for path in ("send", "duplicates")],
        ("Manage", "GET", "forwarding", about),
        *[("Listen", "POST", path, about) for path in ("search", "count", "sessions")],
        ("Listen", "POST", "export", about | {"sequence_number": 1}),
        ("Listen", "POST", "rule/try", rule),
        ("Manage", "POST", "purge", about | {"states": ["active"]}),
        ("Manage", "POST", "redrive", about),
        ("Manage", "POST", "unlock", about | {"sequence_number": 1}),
        ("Manage", "POST", "entity", {"entity": f"{queue}-new", "kind": "queue"}),
        ("Manage", "PATCH", "entity", about),
        *[("Manage", method, "rule", rule) for method in ("POST", "PUT", "DELETE")],
        *[("Manage", "GET", path, {}) for path in ("map", "health", "federation")],
        *[("Manage", "POST", path, {}) for path in ("audit", "keys")],
        ("Manage", "POST", "keys", about),
        ("Manage", "POST", "key", about | {"name": "k", "rights": ["Send"]}),
        *[("Manage", "POST", f"key/{verb}", about | {"name": "k"}) for verb in KEY_VERBS],
        ("Manage", "DELETE", "entity", about),
    ]


def status_of(operator, method, path, fields):
    try:
        operator.call(method, path, **fields)
    except ApiError as error:
        return error.status
    return 200


@pytest.mark.parametrize("right", ["Send", "Listen", "Manage"])
def test_a_login_has_the_rights_of_its_key(server, api, name, right):
    api.create(name)
    user = signed_in(server, name=name, secret=new_key(api, name, right))
    shown = user.get("entity", entity=name)

    for needed, *request in requests_for(name):
        is_refused = status_of(user, *request) == 403
        assert is_refused == (right not in (needed, "Manage")), request

    assert ("levels" in shown, "settings" in shown) == (right != "Send", right == "Manage")
    api.post("key/delete", name=name)


@pytest.mark.parametrize("authorization", ["", "Console wrong", "SharedAccessSignature sr=x"])
def test_nothing_is_told_or_done_without_a_credential(server, name, authorization):
    others = [
        ("GET", path, {}) for path in ("overview", "entities", "names", "defaults", "form", "login")
    ]
    others += [("POST", "login/link", {}), ("PUT", "federation/r", {})]

    for request in [each[1:] for each in requests_for(name)] + others:
        assert status_of(Operator(server, authorization), *request) == 401, request


def test_a_token_for_one_entity_shows_and_opens_that_alone(server, api, name):
    own, other = api.create(f"{name}-own"), api.create(f"{name}-other")
    api.send(other, "secret")
    user = signed_in(server, secret=server.token(own))

    assert user.get("names")["names"] == [own]
    assert [each["path"] for each in user.get("entities")["entities"]] == [own]
    assert user.get("overview")["levels"]["active"] == 0
    for missing_or_not in other, f"{name}-none":
        assert status_of(user, "POST", "search", {"entity": missing_or_not}) == 403
    with pytest.raises(ApiError, match="403"):
        user.call("PATCH", "entity", entity=own, settings={"forward_to": other})


def test_a_token_for_the_dead_letters_does_not_open_the_queue(server, api, name):
    api.create(name)
    user = Operator(server, server.token(f"{name}/$DeadLetterQueue"))

    assert user.search(name, states=["dead-lettered"]) == []
    assert status_of(user, "POST", "search", {"entity": name}) == 403
    assert status_of(user, "POST", "redrive", {"entity": name}) == 403


def test_a_login_ends_by_signing_out_and_with_its_key(server, api, name):
    key = new_key(api, name, "Listen")
    leaving, staying = (signed_in(server, name=name, secret=key) for _ in range(2))

    leaving.call("DELETE", "login")
    assert [status_of(each, "GET", "login", {}) for each in (leaving, staying)] == [401, 200]
    api.post("key/delete", name=name)

    assert status_of(staying, "GET", "login", {}) == 401
    assert key not in server.log()


def test_a_login_opens_no_other_protocol_and_makes_no_link(server):
    user = signed_in(server, secret=server.connection_string)

    assert status_of(user, "GET", "no-such-route", {}) == 401
    assert status_of(user, "POST", "keys", {"secrets": True}) == 403
    assert status_of(user, "POST", "login/link", {}) == 400


def test_a_link_works_once(server, api):
    code = api.post("login/link")["path"].partition("#link=")[2]

    assert signed_in(server, link=code).get("login")["name"] == "RootManageSharedAccessKey"
    with pytest.raises(ApiError, match="used already"):
        signed_in(server, link=code)


def test_what_expires_is_bounded_in_time_and_in_number():
    now = [0]
    kept = Expiring(life_s=10, count_max=2, now_s=lambda: now[0])
    for now[0], key in enumerate("abc"):
        kept.put(key, key)

    assert [kept.get(key) for key in "abc"] == [None, "b", "c"]
    now[0] = 11
    assert kept.items() == [("c", "c")]


@pytest.mark.parametrize(
    "headers", [{"Sec-Fetch-Site": "same-site"}, {"Content-Type": "text/plain"}]
)
def test_what_another_sites_page_could_send_is_refused_even_with_the_key(server, headers):
    body = f'{{"secret": "{server.key}"}}'.encode()

    with pytest.raises(ApiError, match=r"other sites|Content-Type"):
        Operator(server, "").fetch("POST", "login", body, headers)


def test_only_the_consoles_own_files_are_served_and_under_a_strict_policy(server):
    with urllib.request.urlopen(server.url) as page:
        policy = page.headers["Content-Security-Policy"]

    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    for outside in "..%2Fpages.py", "%2Fetc%2Fpasswd":
        with pytest.raises(ApiError, match="404"):
            Operator(server, "").fetch("GET", f"console/{outside}")


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("GET", "overview?entities=a", None, "no field 'entities'"),
        ("GET", "entities?kind=queue&kind=topic", None, "given twice"),
        ("POST", "login/link", b'{"life_s": 1}', "no field 'life_s'"),
        ("POST", "login/link?life_s=1", b"{}", "go in its body"),
        ("POST", "entity", b'{"entity": "a", "entity": "b"}', "given twice"),
        ("DELETE", "entity?entity=a", b'{"if_empty": true}', "go in its query"),
    ],
)
def test_a_field_that_would_be_ignored_is_refused(api, method, path, body, cause):
    with pytest.raises(ApiError, match=cause):
        api.fetch(method, path, body)


def test_an_api_version_is_no_field(api):
    assert b"#link=" in api.fetch("POST", "login/link?api-version=2021-05", b"{}")
    assert b"names" in api.fetch("GET", "names?api-version=2021-05")
