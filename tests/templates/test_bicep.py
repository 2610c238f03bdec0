"""With Microsoft's compiler, which also has Resource Manager's own functions."""

import json
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from azure.servicebus import ServiceBusMessage

from tests.support.bicep import path_with_bicep
from tests.support.server import Server
from tests.support.waiting import wait_until
from trunkline.templates.deployment import Deployment

pytestmark = pytest.mark.servers

SHOP = Path(__file__).with_name("shop")
EXPRESSIONS = [
    *(f"uniqueString('{'abcdéfghijklmnopqrstu'[:n]}')" for n in range(20)),
    *r"""
    uniqueString('a', 'B', '')
    guid('a')
    guid('a', 'é', '')
    '${1}${true}${'a'}{}'
    format('{0:D3}|{0,4}|{0,-4}|{1:N0}|{1:N}|{1:X}|{0:000}|{2:D3}', 7, 1234567, -7)
    string({ a: [1, true, null, 'é"'] })
    [string(true), string(1), string('a')]
    concat('a', 1, true)
    concat([1], [2, [3]])
    [contains('Ab', 'a'), contains({ Ab: 1 }, 'aB'), contains(['A'], 'a'), contains([1], 1)]
    [startsWith('Ab', 'a'), endsWith('aB', 'b'), indexOf('aBb', 'b'), lastIndexOf('abB', 'b')]
    [indexOf([1, 2, 1], 1), lastIndexOf([1, 2, 1], 1), indexOf(['A'], 'a')]
    ['a' == 'A', 'a' =~ 'A', [1] == [1], { a: 1, b: 2 } == { b: 2, a: 1 }]
    ['a' < 'B', 'A' < 'a', 'a' <= 'A', 'b' > 'A', 1 < 2, 2 >= 3]
    [-7 / 2, -7 % 2, 7 % -2, 3 * 4 - 1 + 2, min(3, 1), max([1, 5])]
    [int('-12'), bool('True'), bool(0), empty(''), empty({}), empty([1]), empty(null)]
    [length('abc'), length({ a: 1 }), first('abc'), last([1, 2]), first(''), first([])]
    [take('abc', 2), take([1], 5), take([1], -1), skip('abc', 1), skip([1], -1), skip([1], 5)]
    [split('a,b;;c', [',', ';']), split('', ','), join([1, 'a', true], '+')]
    [replace('aAa', 'a', 'bb'), trim(' a '), toUpper('é'), toLower('É'), padLeft(7, 3, '0')]
    [substring('abcd', 1, 2), substring('abcd', 1), substring('abcd', 4, 0)]
    [base64('é'), base64ToString('w6k='), base64ToJson('eyJhIjoxfQ==')]
    [uriComponent('a b/é~'), uriComponentToString('a%20b'), uri('https://a.example/b/c', 'd')]
    union([1, 2, 2], [3, 1])
    union({ a: { b: 1, l: [1] }, c: 1 }, { a: { d: 2, l: [2] }, C: 2 })
    [union({ a: 1 }, { a: null }), union({ a: { b: 1 } }, { a: { b: null }, c: null })]
    shallowMerge([{ a: 1, b: 1 }, { a: null }])
    shallowMerge([{ a: { b: 1 } }, { a: { d: 2 } }])
    [intersection([1, 2, 2, 3], [3, 2]), intersection({ a: 1, b: 2 }, { a: 1, b: 3 })]
    [items({ b: 1, a: 2, C: 3 }), objectKeys({ b: 1, a: 2, C: 3 })]
    [range(2, 3), flatten([[1], [2, [3]]]), array('a'), json('{"a": [1.5]}'), null ?? 1]
    [json('{"a": 1}').?b, json('{"a": {"b": 2}}').?a.b, json('[1]')[?3]]
    map(filter(range(0, 5), (n, i) => n % 2 == 0 && i > 0), (n, i) => n * 10 + i)
    [reduce([1, 2, 3], 10, (sum, n) => sum + n), sort([3, 1, 2], (a, b) => a > b)]
    [toObject(['a', 'b'], k => k, k => toUpper(k)), mapValues({ a: 1 }, n => n + 1)]
    groupBy(['ab', 'b', 'ac'], word => first(word))
    """.strip().splitlines(),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return path_with_bicep(tmp_path_factory.mktemp("bin"))


def test_functions_give_what_microsofts_do(path, tmp_path):
    """The compiler evaluates a parameter file itself, and leaves a template's outputs to us."""
    numbered = list(enumerate(EXPRESSIONS))
    (tmp_path / "all.bicep").write_text(
        "".join(f"param p{n} array\noutput o{n} array = [{each}]\n" for n, each in numbered),
        "utf-8",
    )
    (tmp_path / "all.bicepparam").write_text(
        "using 'all.bicep'\n" + "".join(f"param p{n} = [{each}]\n" for n, each in numbered), "utf-8"
    )
    done = subprocess.run(
        ["bicep", "build-params", tmp_path / "all.bicepparam", "--stdout"],
        env={"PATH": path, "HOME": tmp_path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, [line for line in done.stderr.splitlines() if "Error" in line]
    built = json.loads(done.stdout)
    theirs = json.loads(built["parametersJson"])["parameters"]
    ours = Deployment(json.loads(built["templateJson"])).outputs()
    assert [
        (each, ours[f"o{n}"]["value"], theirs[f"p{n}"]["value"])
        for n, each in numbered
        if json.dumps(ours[f"o{n}"]["value"]) != json.dumps(theirs[f"p{n}"]["value"])
    ] == []


def test_a_shops_files_are_applied_and_route_messages(path, tmp_path):
    with Server(tmp_path / "data") as server:

        def apply(file, *options):
            return server.run("apply", SHOP / file, *options, env={"PATH": path})

        done = apply("prod.bicepparam", "--yes")
        assert done.returncode == 0, done.stderr
        assert "Skipped: Microsoft.KeyVault/vaults/secrets" in done.stderr
        with server.admin() as sdk:
            assert sorted(each.name for each in sdk.list_queues()) == [
                *("audit", "prod.invoices", "prod.orders", "shop/failures")
            ]
            orders = sdk.get_queue("prod.orders")
            assert (orders.requires_session, orders.max_delivery_count) == (True, 4)
            assert orders.max_message_size_in_kilobytes == 1024
            assert sdk.get_queue("audit").default_message_time_to_live == timedelta(days=14)
            with server.client() as client, client.get_queue_sender("audit") as sender:
                properties = {"city": "Paris", "region": "EU"}
                sender.send_messages(ServiceBusMessage("m", application_properties=properties))

            def holding():
                counted = sdk.list_subscriptions_runtime_properties("prices")
                return sorted(each.name for each in counted if each.active_message_count)

            wait_until(lambda: holding() == ["all", "eu", "paris"])

        same = ("-p", "stage=prod", "-p", "deliveries=4", "--prune", "--plan")
        assert apply("main.bicep", *same).stdout == "Nothing to change.\n"
        drift = apply("main.bicep", *same, "-p", "withAudit=false")
        assert (drift.returncode, drift.stdout.splitlines()[0]) == (
            3,
            "- queue audit, with 0 messages",
        )

        (tmp_path / "bad.bicep").write_text("resource")
        failed = apply(tmp_path / "bad.bicep")
        assert failed.returncode == 1 and "bad.bicep(1,9) : Error" in failed.stderr
