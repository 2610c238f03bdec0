import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest
from azure.servicebus import ServiceBusMessage
from azure.servicebus.amqp import AmqpAnnotatedMessage

from tests.gateway.http.operations.traffic import kill, send, take
from tests.support.operator import ApiError
from trunkline.amqp.message import Message, read_data


def test_finds_messages_in_every_state_and_leaves_them_alone(api, client, name):
    api.create(name)
    send(client, name, "dead", "deferred", "locked", "waiting")
    send(client, name, "later", scheduled_enqueue_time_utc=datetime.now(UTC) + timedelta(hours=1))
    kill(client, name, 1)
    with client.get_queue_receiver(name) as receiver:
        deferred, locked = take(receiver, 2)
        receiver.defer_message(deferred)

        found = api.search(name)
        assert [(m["body"], m["state"], "locked_until" in m) for m in found] == [
            ("dead", "dead-lettered", False),
            ("deferred", "deferred", False),
            ("locked", "active", True),
            ("waiting", "active", False),
            ("later", "scheduled", False),
        ]
        assert api.bodies(name, states=["scheduled", "deferred"]) == ["deferred", "later"]
        assert api.bodies(f"{name}/$DeadLetterQueue") == ["dead"]
        assert api.bodies(name, sql="DeadLetterReason = 'Broken'") == ["dead"]
        receiver.complete_message(locked)
        assert take(receiver, 1)[0].delivery_count == 0


def test_pages_reach_every_match_of_every_partition_once(api, client, name):
    api.create(name, enable_partitioning=True)
    for key in range(8):
        messages = [
            ServiceBusMessage(f"{key}-{n}", application_properties={"n": n}, partition_key=str(key))
            for n in range(130)
        ]
        send(client, name, *messages)

    legs = list(api.legs("search", name, sql="n % 10 = 0", limit=7))

    bodies = [message["body"] for leg in legs for message in leg["messages"]]
    assert sorted(bodies) == sorted(f"{key}-{n}" for key in range(8) for n in range(0, 130, 10))
    assert max(len(leg["messages"]) for leg in legs) == 7
    assert sum(leg["examined"] for leg in legs) == legs[0]["total"] == 8 * 130


def test_text_is_found_in_bodies_of_any_shape_and_nowhere_else(api, client, name):
    api.create(name)
    with client.get_queue_sender(name) as sender:
        sender.send_messages(
            [
                ServiceBusMessage("Paid by JOSÉ", message_id="plain"),
                ServiceBusMessage(json.dumps({"who": "José"}), message_id="escaped"),
                ServiceBusMessage("other", subject="josé", application_properties={"k": "paid"}),
                AmqpAnnotatedMessage(
                    data_body=[b"jo", "sé".encode()], properties={"message_id": "split"}
                ),
                AmqpAnnotatedMessage(
                    value_body={"who": ["josé"]}, properties={"message_id": "value"}
                ),
            ]
        )

    def ids(text):
        return [message["message_id"] for message in api.search(name, text=text)]

    assert ids("josé") == ["plain", "escaped", "split", "value"]
    assert ids("PAID") == ["plain"]
    assert ids("su") == []  # the bytes that begin a data section


def test_a_filter_that_fails_on_a_message_passes_over_it_and_says_so(api, name):
    api.create(name)
    api.send(name, "text", properties={"n": "seven"})
    api.send(name, "number", properties={"n": 7})

    assert api.bodies(name, sql="n + 1 > 3") == ["number"]
    for operation in ("search", "count", "purge"):
        reply = api.post(operation, entity=name, states=["active"], sql="n + 1 > 3")
        assert (reply["matched"], reply["failed"]) == (1, 1)
        assert reply["failure"].startswith("Message 1: Operator '>' cannot be applied")


def test_large_bodies_are_searched_exported_and_purged(api, client, name):
    api.create(name, max_message_size_kb=4096)
    large = b"x" * 1_500_000 + b"needle" + b"y" * 1000
    for body in b"z" * 1_200_000, large, b"small needle":
        send(client, name, body)

    found = api.search(name, text="NEEDLE")

    assert [(m["sequence_number"], m.get("body_omitted")) for m in found] == [(2, True), (3, None)]
    request = {"entity": name, "sequence_number": 2, "format": "body"}
    assert api.fetch("POST", "export", json.dumps(request).encode()) == large
    assert api.walk("purge", name, states=["active"], text="needle") == 2
    assert [m["sequence_number"] for m in api.search(name)] == [1]


def test_exports_one_message_in_three_forms(api, client, name):
    api.create(name)
    send(client, name, b"\xff\x00", subject="binary")

    def export(form, sequence=1):
        request = {"entity": name, "sequence_number": sequence, "format": form}
        return api.fetch("POST", "export", json.dumps(request).encode())

    assert export("body") == b"\xff\x00"
    assert (
        json.loads(export("json")).items() >= {"subject": "binary", "body_base64": "/wA="}.items()
    )
    assert read_data(Message.decode(export("amqp")).body) == b"\xff\x00"
    for missing in 2, 5 << 48:
        with pytest.raises(ApiError, match="no message with the sequence number"):
            export("body", missing)


def test_counts_dead_letters_by_reason(api, client, name):
    api.create(name)
    send(client, name, *"abcdef")
    kill(client, name, 3, "Timeout")
    kill(client, name, 1, "<b>Bad</b>")
    kill(client, name, 1, None)

    counted = api.post("count", entity=name, states=["dead-lettered"], by_reason=True)

    assert counted["reasons"] == {"Timeout": 3, "<b>Bad</b>": 1, "": 1}
    assert api.bodies(name, states=["dead-lettered"], reason="") == ["e"]


def test_no_cell_of_csv_is_a_formula(api, name):
    api.create(name)
    bodies = ["=1+1", " @SUM(A1)", "-2", "\t=x", "'quoted", 'a;=1,"b"\n+c', 'a;"=1;', "a;'b"]
    bodies += ["x\n-cmd|' /C calc'!A0", "x;+SUM(1)"]
    for body in bodies:
        api.send(name, body, subject="+cmd;=1", message_id="=id", properties={"p": "a;=1"})

    parts = api.post("search", entity=name, csv=True)["csv"]

    text = parts["heading"] + parts["rows"]
    rows = csv.DictReader(io.StringIO(text, newline=""))
    forms = {"body": lambda cell: cell.removeprefix("'"), "body_json": json.loads}
    assert [forms[row["body_form"]](row["body"]) for row in rows] == bodies
    for separator in ",;\t":  # a spreadsheet takes its separator from the user's region
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
        cells = [cell.lstrip() for row in rows for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"sql": "a ="}, "400"),
        ({"filter": "a = 1"}, "no field 'filter'"),
        ({"text": ""}, "is empty"),
        ({"text": "\ud800"}, "not valid JSON"),
        ({"states": []}, "'states' must list"),
        ({"states": ["gone"]}, "'states' must list"),
        ({"limit": 0}, "'limit' must be"),
        ({"sequence_numbers": [2**63]}, "whole number"),
        ({"cursor": "1.2.x"}, "cursor is not"),
        ({"cursor": "0.0.0.0"}, "cursor is not"),
    ],
)
def test_a_purge_that_is_not_understood_deletes_nothing(api, name, fields, complaint):
    api.create(name)
    api.send(name, "kept")

    with pytest.raises(ApiError, match=complaint):
        api.post("purge", **{"entity": name, "states": ["active"]} | fields)

    assert api.bodies(name) == ["kept"]
