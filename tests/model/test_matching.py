import html
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.amqp.message import Message, data_body
from trunkline.broker.budget import Budget
from trunkline.model.matching import Needle
from trunkline.model.records import Copy

TEXTS = st.text(st.sampled_from("aUnu0'\"\\/&<\né€😀"), max_size=6)


def finds(needle, body):
    copy = Copy(0, 1, 1, len(body), 0)
    copy.body = Message(body=data_body(body)).encode()
    return needle.is_in_body_of(copy, Budget())


def as_dotnet(text):
    """It escapes all but letters and digits, in capitals."""
    units = [
        text.encode("utf-16-be")[n : n + 2] for n in range(0, len(text.encode("utf-16-be")), 2)
    ]
    return "".join(
        chr(u[1]) if not u[0] and u[1:].isalnum() else f"\\u{u.hex().upper()}" for u in units
    )


@settings(max_examples=150)
@given(TEXTS, TEXTS.filter(bool), TEXTS)
def test_text_is_found_however_json_escapes_it(before, wanted, after):
    text, needle = before + wanted + after, Needle(wanted.upper())
    spellings = [json.dumps(text), json.dumps(text, ensure_ascii=False), as_dotnet(text)]
    spellings += [
        spellings[0].replace("/", "\\/"),
        json.dumps(spellings[2]),
        html.escape(text, False),
    ]

    for spelling in spellings:
        assert finds(needle, spelling.encode()), spelling
    assert len(json.dumps(as_dotnet(wanted))) - 2 <= needle.bytes_max


@pytest.mark.parametrize("body", [rb"O\u0028Brien", rb"OBrien\u", b"\xff\\U0000O\\"])
def test_other_text_is_not_found(body):
    assert not Needle("O'Brien").is_in(body)


def test_a_length_that_reads_as_a_backslash_hides_nothing():
    body = rb"name\u0027s".ljust(ord("\\"))
    assert finds(Needle("name's"), body)
