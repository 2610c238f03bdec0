"""Makes and changes encoded AMQP values, keeping their sizes right so that a mutant gets far.

It works on bytes, and so reaches the encodings that our own encoder never writes.
"""

from tests.fuzz.mutation import ODD_TEXTS, mutate_list, mutate_text
from trunkline.amqp.decoder import NESTING_MAX, skip
from trunkline.amqp.errors import DecodeError

_FIXED = bytes.fromhex("404142434445505152535455566061707172737480818283849498")
_WIDTHS = {4: 0, 5: 1, 6: 2, 7: 4, 8: 8, 9: 16}
_DOTNET = [b"com.microsoft:" + name for name in (b"timespan", b"datetime-offset", b"uri")]


def mutate_values(data, words, random):
    """Changes a run of values, such as the sections of a message."""
    return b"".join(_mutate_elements(data, words, random))


def any_value(words, random, depth=0):
    def inner():
        return any_value(words, random, depth + 1)

    match random.randrange(14 if depth < 3 else 9):
        case 0 | 1 | 2:
            text = random.choice(random.choice([words, ODD_TEXTS])).encode()
            return _sized(random.choice(b"\xa0\xa1\xa1\xa3"), text, random)
        case 9:
            return b"\0" + inner() + inner()
        case 10:
            value = random.choice([b"\x81" + _fixed(0x81, random), inner()])
            return b"\0" + _sized(0xA3, random.choice(_DOTNET), random) + value
        case 11:
            elements = [inner() for _ in range(random.choice([0, 2, 4]))]
            return _compound(random.choice(b"\xc0\xc1"), elements, random)
        case 12:
            value, count = inner(), random.choice([0, 1, 3, 256 if depth == 0 else 2])
            head = random.choice([b"", b"", b"\0" + inner()]) + value[:1]
            return _sized(0xE0, head + value[1:] * count, random, count)
        case 13:
            value, described = inner(), random.random() < 0.5
            for _ in range(NESTING_MAX - random.randrange(5)):
                value = b"\0\x44" + value if described else _compound(0xC0, [value], random)
            return value
    code = random.choice(_FIXED)
    return bytes([code]) + _fixed(code, random)


def _mutate_elements(data, words, random):
    return mutate_list(_split(data), lambda value: _mutate(value, words, random), random)


def _mutate(value, words, random):
    if not value or random.random() < 0.05:
        return any_value(words, random)
    code = value[0]
    width = 4 if code & 0x10 else 1
    if code == 0:
        descriptor, *rest = _split(value[1:]) or [b""]
        if random.random() < 0.1:
            return b"\0" + _mutate(descriptor, words, random) + b"".join(rest)
        return b"\0" + descriptor + _mutate(b"".join(rest), words, random)
    if code in b"\x45\xc0\xc1\xd0\xd1":
        is_map = code in b"\xc1\xd1"
        elements = _mutate_elements(value[1 + 2 * width :], words, random)
        while (is_map and len(elements) % 2) or random.random() < 0.15:
            elements.append(any_value(words, random))
        return _compound(0xC1 if is_map else 0xC0, elements, random)
    if random.random() < 0.5:
        return any_value(words, random)
    if code in b"\xa0\xa1\xa3\xb0\xb1\xb3":
        return _sized(code & 0xEF, mutate_text(value[1 + width :], words, random), random)
    if code in b"\x43\x52":  # handles, ids and counts, whose small values refer to each other
        return bytes([0x52, random.randrange(6)])
    if code in _FIXED:
        return value[:1] + _fixed(code, random)
    return any_value(words, random)


def _split(data):
    """What is not a value stays as a last piece."""
    values, offset = [], 0
    while offset < len(data):
        try:
            end = skip(data, offset)
        except DecodeError:
            end = len(data)
        values.append(data[offset:end])
        offset = end
    return values


def _fixed(code, random):
    width = _WIDTHS[code >> 4]
    if not width:
        return b""
    top = 1 << (8 * width - 1)
    edges = [0, 1, top - 1, top, 2 * top - 1, random.randrange(128), random.randrange(2 * top)]
    # With only its high bits set, a float or a decimal has any exponent and a short significand.
    edges.append(random.randrange(1 << 16) * top >> 15)
    return random.choice(edges).to_bytes(width)


def _compound(code, elements, random):
    return _sized(code, b"".join(elements), random, len(elements))


def _sized(code, content, random, count=None):
    wide = max(len(content), count or 0) > 254 or random.random() < 0.1
    width = 4 if wide else 1
    if count is not None:
        content = count.to_bytes(width) + content
    return bytes([code | 0x10 if wide else code]) + len(content).to_bytes(width) + content
