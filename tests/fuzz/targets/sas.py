"""Text, read as a shared access signature, as a connection string and as an address."""

from tests.fuzz.mutation import mutate_text
from trunkline.servicebus.addresses import covers, parse_address, resource_path
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.sas import PREFIX, SasToken, make_token

WORDS = [
    *(PREFIX, "sr", "sig", "se", "skn", "&", "=", ";", ":", "@", "://", "[::1]", "%25", "+"),
    *("Endpoint=", "SharedAccessKey=", "SharedAccessSignature=", "EntityPath=", "[v1.a]"),
    *("/$management", "/$DeadLetterQueue", "/$Transfer", "/Subscriptions/", "host"),
]

_KEY = "c2VjcmV0IHRoYXQgbm8gZXJyb3IgbWF5IHF1b3Rl"
_TOKENS = [
    make_token(resource, "Root key", _KEY, 2_000_000_000)
    for resource in ("sb://host/", "https://host:443/topic/Subscriptions/s", "host/caf\xe9")
]
_GRANTS = {(token.resource, token.expires_ms) for token in map(SasToken.parse, _TOKENS)}


def seeds():
    texts = [
        *_TOKENS,
        f"Endpoint=sb://host/;SharedAccessKeyName=root;SharedAccessKey={_KEY};EntityPath=q",
        f"endpoint=[::1]:5672; SharedAccessSignature={_TOKENS[0]};UseDevelopmentEmulator=true;",
        "amqps://host:5671/topic/Subscriptions/s/$DeadLetterQueue/$management?timeout=60",
        "host/a%20b/$Transfer/$DeadLetterQueue",
    ]
    return [text.encode() for text in texts]


def mutate(data, random):
    return mutate_text(data, WORDS, random)


def check(data):
    # As an HTTP header or an environment variable reaches Python.
    text = data.decode(errors="surrogateescape")
    _check_token(text)
    _check_connection_string(text)
    address = parse_address(text)
    assert covers(address.path, address.node)
    resource_path(text, {"host"})


def _check_token(text):
    if token := _read(SasToken.parse, text):
        resource_path(token.resource, {"host"})
        assert not token.signed_by("another key")
        if token.signed_by(_KEY):
            assert (token.resource, token.expires_ms) in _GRANTS, "A token was forged."
        again = SasToken.parse(make_token(token.resource, token.key_name, _KEY, 1))
        assert (again.resource, again.key_name) == (token.resource, token.key_name)
        assert again.signed_by(_KEY)


def _check_connection_string(text):
    if parsed := _read(ConnectionString.parse, text):
        again = ConnectionString.parse(parsed.text())
        assert again.text() == parsed.text()
        token = parsed.token(parsed.entity_path or "", 1)
        if parsed.key:
            assert SasToken.parse(token).signed_by(parsed.key)


def _read(parse, text):
    try:
        return parse(text)
    except BusError as error:
        assert _KEY not in error.description
        return None
