"""Changes to an input that know nothing of its format."""

import re
from random import Random

INPUT_BYTES_MAX = 256 * 1024

ODD_TEXTS = [
    *("", " ", "\0", "\n", "\r\n", "\t", "\x7f", "\x85", "\ufeff", "\uffff", "\U0001f600"),
    *("\u0130", "\u0131", "\xdf", "\u212a", "\u0663", "\xb2", "\u2100", "\u2028"),
    *("%", "%00", "%ff", "%2F", "%ed%a0%80", "/", "//", "..", "\\", "'", '"', "[", "]", "?", "#"),
    *("0", "-0", "-1", "1.5", "1e999", "1e-999", "1_0", "0x10", "NaN", "-INF", "9" * 99),
    *(str(2**bits + step) for bits in (7, 15, 31, 32, 63, 64, 96) for step in (-1, 0)),
    *("9" * 5000, "x" * 129, "true", "False", "null"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.9999999-23:59", "2024-W01-1", "20240229"),
    *("01/01/0001 00:00:00 +14:00", "10675199.02:48:05.4775807", "-1.23:59", "{" + "0" * 32 + "}"),
    *("P999999999D", "-P999999999D", "P9999999Y", "PT0.0000001S", "-P1M", "P1W", "PT"),
]

_WORD = re.compile(rb"\w+|[^\w]", re.ASCII)


def inputs(target, corpus, seed):
    """Mutants without end. The same seed and corpus give the same ones."""
    random = Random(seed)
    while True:
        yield mutant(target, random.choice(corpus), random.choice(corpus), random)


def mutant(target, data, other, random):
    for _ in range(random.choice([1, 1, 2, 2, 3, 5, 8])):
        if random.random() < 0.85:
            data = target.mutate(data, random)
        else:
            data = mutate_bytes(data, other, random)
        data = data[:INPUT_BYTES_MAX]
    return data


def mutate_bytes(data, other, random):
    start, end = _span(data, random)
    match random.randrange(6):
        case 0:
            return data[:start] + random.randbytes(1) + data[start + 1 :]
        case 1:
            return data[:start] + bytes([random.choice(b"\0\1\x7f\x80\xff")]) + data[start + 1 :]
        case 2:
            return data[:start] + data[end:]
        case 3:
            return data[:start]
        case 4:
            return data[:start] + repeated(data[start:end], random) + data[end:]
    return data[:start] + other[slice(*_span(other, random))] + data[end:]


def mutate_text(data, words, random):
    """Replaces, repeats or drops a few words, or adds one."""
    parts = _WORD.findall(data[:4096])
    start = random.randint(0, len(parts))
    end = start + random.choice([0, 1, 1, 1, 2, 5])
    word = random.choice(random.choice([words, words, ODD_TEXTS])).encode()
    if random.random() < 0.1:
        word = repeated(b"".join(parts[start:end]), random)
    parts[start:end] = [word]
    return b"".join(parts) + data[4096:]


def mutate_list(items, change, random):
    """Mostly applies `change` to one of the byte strings. Else drops, moves or repeats one."""
    items = list(items)
    if not items:
        return [change(b"")]
    at = random.randrange(len(items))
    match random.randrange(12):
        case 0:
            del items[at]
        case 1:
            items.insert(random.randrange(len(items)), items.pop(at))
        case 2:
            items.insert(random.randint(0, len(items)), change(items[at]))
        case 3:
            items[at : at + 1] = [items[at]] * _times(items[at], random)
        case _:
            items[at] = change(items[at])
    return items


def repeated(piece, random):
    return piece * _times(piece, random)


def _times(piece, random):
    """Now and then enough to show deep recursion, or work that outgrows the input."""
    times = 2 ** random.randint(5, 17) if random.random() < 0.05 else random.randint(2, 4)
    return max(1, min(times, INPUT_BYTES_MAX // 2 // (len(piece) or 1)))


def _span(data, random):
    start = random.randint(0, len(data))
    return start, start + random.choice([1, 1, 2, 4, 8, 32, 256])
