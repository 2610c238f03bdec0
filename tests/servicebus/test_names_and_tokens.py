from contextlib import suppress
from datetime import timedelta

import pytest
from azure.servicebus._base_handler import _generate_sas_token
from hypothesis import given
from hypothesis import strategies as st

from trunkline.servicebus.addresses import Address, SubQueue, covers, parse_address, resource_path
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.sas import PREFIX, SasToken, make_token

printable = st.text(st.characters(codec="utf-8"), min_size=1)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("orders", Address("orders")),
        ("/eu/Orders/", Address("eu/Orders")),
        ("amqps://localhost:5672/t/Subscriptions/s", Address("t/Subscriptions/s")),
        ("amqps://[::1]:5672/q/$deadletterqueue", Address("q", SubQueue.DEAD)),
        ("q/$Transfer/$DeadLetterQueue/$management", Address("q", SubQueue.TRANSFER_DEAD, True)),
        ("q/%24Management", Address("q", management=True)),
        ("$management", Address("", management=True)),
        ("q$management", Address("q$management")),
        ("$cbs", Address("$cbs")),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address
    assert parse_address(str(address)) == address


def test_a_name_is_never_mistaken_for_a_host():
    assert resource_path("orders.eu") == "orders.eu"
    assert resource_path("orders.eu/x") == "orders.eu/x"
    assert resource_path("localhost:5672") == ""
    assert resource_path("Bus.example.com/q", {"bus.example.com"}) == "q"
    assert resource_path("https://h/$Resources/Queues/?a=b/c") == "$Resources/Queues"


def test_a_scope_covers_whole_segments():
    assert covers("", "q")
    assert covers("Topic", "topic/Subscriptions/s")
    assert not covers("orders", "orders2")
    assert not covers("orders/eu", "orders")


def test_the_sdks_token_verifies():
    made = _generate_sas_token("sb://h/a b", "name", "kéy", timedelta(hours=1)).token
    token = SasToken.parse(made if isinstance(made, str) else made.decode())
    assert token.signed_by("kéy")
    assert not token.signed_by("key")


@given(printable, printable, printable, st.integers(0, 2**40))
def test_a_token_reads_back(resource, name, key, expires_s):
    token = SasToken.parse(make_token(resource, name, key, expires_s))
    assert (token.resource, token.key_name, token.expires_ms) == (resource, name, expires_s * 1000)
    assert token.signed_by(key)


@given(st.text(), st.text())
def test_any_text_is_refused_or_read_but_never_verifies(text, more):
    parse_address(text)
    with suppress(BusError):
        ConnectionString.parse(f"Endpoint={text};SharedAccessKeyName=a;SharedAccessKey={more}")
    with suppress(BusError):
        assert not SasToken.parse(f"{PREFIX}sr={text}&sig={more}&se=1&skn=a").signed_by("key")


@pytest.mark.parametrize("tail", ["se=1&sr=other", "se=-1", "se=1e9", "se=" + "9" * 5000, ""])
def test_malformed_tokens(tail):
    with pytest.raises(BusError, match="malformed"):
        SasToken.parse(f"{PREFIX}sr=a&sig=b&skn=c&{tail}")


def test_a_connection_string_as_people_paste_it():
    parsed = ConnectionString.parse(
        " endpoint=sb://[::1]:99/; sharedaccesskeyname=n;SharedAccessKey=s3cret==;"
        "EntityPath=q;UseDevelopmentEmulator=True;\r\n"
    )
    assert parsed == ConnectionString("::1", 99, "n", "s3cret==", None, "q", plain_text=True)
    assert ConnectionString.parse(parsed.text()) == parsed
    assert parsed.http_url == "http://[::1]:99"
    assert "s3cret" not in repr(parsed)


@pytest.mark.parametrize(
    "text",
    [
        "s3cret",
        "SharedAccessKeyName=n;SharedAccessKey=s3cret",
        "Endpoint=sb://h;SharedAccessKey=s3cret",
        "Endpoint=sb://h:s3cret;SharedAccessKeyName=n;SharedAccessKey=k",
        "Endpoint=sb://h",
        "Endpoint=[::1%@25]:5672;SharedAccessKeyName=n;SharedAccessKey=s3cret",
        "Endpoint=sb://h /;SharedAccessKeyName=n;SharedAccessKey=s3cret",
        "Endpoint=sb://\u2028/;SharedAccessKeyName=n;SharedAccessKey=s3cret",
        # What Python makes of an environment variable that is not UTF-8.
        "Endpoint=sb://h;SharedAccessKeyName=n;SharedAccessKey=s3cret\udc80",
    ],
)
def test_a_wrong_connection_string_is_not_quoted(text):
    with pytest.raises(BusError, match="connection string is not valid") as raised:
        ConnectionString.parse(text)
    assert "s3cret" not in str(raised.value)
