"""The documents of the administration API: Atom entries and feeds, and errors.

A client writes `description_entry` and `rule_entry`, and reads with the `parse_entity`,
`parse_rule` and `parse_error` families. A server does the rest. Bad input raises BusError.
"""

from collections.abc import Iterable
from dataclasses import replace
from xml.etree.ElementTree import Element

from trunkline.servicebus import atom_entities, atom_rules
from trunkline.servicebus import atom_xml as xml
from trunkline.servicebus.atom_entities import EntityReport as EntityReport
from trunkline.servicebus.atom_entities import EntityRequest as EntityRequest
from trunkline.servicebus.entities import EntityDescription
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import Rule

ENTRY_TYPE = "application/atom+xml;type=entry;charset=utf-8"
FEED_TYPE = "application/atom+xml;type=feed;charset=utf-8"

_ATOM = ' xmlns="http://www.w3.org/2005/Atom"'
_FAULTS = {
    400: Fault.ARGUMENT,
    401: Fault.UNAUTHORIZED,
    403: Fault.QUOTA,
    404: Fault.NOT_FOUND,
    408: Fault.TIMEOUT,
    409: Fault.ALREADY_EXISTS,
    410: Fault.NOT_FOUND,
    412: Fault.STALE,
    413: Fault.TOO_LARGE,
    429: Fault.BUSY,
    501: Fault.NOT_IMPLEMENTED,
    503: Fault.BUSY,
}


def description_entry(
    description: EntityDescription,
    rule: Rule | None = None,
    previous: EntityDescription | None = None,
) -> bytes:
    """The body of a PUT. An update can clear Trunkline's own fields only given `previous`."""
    return _request(atom_entities.write_request(description, rule, previous))


def rule_entry(rule: Rule) -> bytes:
    """The body of a PUT."""
    return _request(_rule_description(rule))


def parse_entity(document: bytes) -> EntityReport | None:
    """None if there is no such entity, which Azure says with a feed."""
    entry = _only_entry(document)
    return None if entry is None else _entity(entry)


def parse_entity_feed(document: bytes) -> list[EntityReport]:
    return [_entity(entry) for entry in _entries(document)]


def parse_rule(document: bytes) -> Rule | None:
    entry = _only_entry(document)
    return None if entry is None else _rule(entry)


def parse_rule_feed(document: bytes) -> list[Rule]:
    return [_rule(entry) for entry in _entries(document)]


def parse_tier(document: bytes) -> str | None:
    entry = _only_entry(document)
    return None if entry is None else xml.text_of(xml.children(_content(entry)).get("MessagingSKU"))


def parse_error(status: int, document: bytes) -> BusError:
    try:
        detail = xml.text_of(xml.children(xml.parse(document)).get("Detail"))
    except BusError:  # a proxy's page, say
        detail = None
    fault = _FAULTS.get(status, Fault.INTERNAL if status >= 500 else Fault.NOT_ALLOWED)
    return BusError(fault, detail or f"The server answered with HTTP status {status}.")


def parse_entity_request(document: bytes) -> EntityRequest:
    return atom_entities.read_request(_content(xml.parse(document)))


def parse_rule_request(document: bytes) -> Rule:
    return _rule(xml.parse(document))


def entity_entry(url: str, author: str, report: EntityReport) -> str:
    content = atom_entities.write_report(report)
    return _entry(url, report.name, author, report.created_ms, report.updated_ms, content)


def stored_rule_entry(url: str, author: str, rule: Rule) -> str:
    content = _rule_description(rule)
    return _entry(url, rule.name, author, rule.created_ms, rule.created_ms, content)


def namespace_entry(url: str, name: str, created_ms: int, premium: bool) -> str:
    created = xml.write_time_ms(created_ms)
    parts = (
        xml.leaf("CreatedTime", created),
        xml.leaf("MessagingSKU", "Premium" if premium else "Standard"),
        xml.leaf("MessagingUnits", "1" if premium else None),
        xml.leaf("ModifiedTime", created),
        xml.leaf("Name", name),
        xml.leaf("NamespaceType", "Messaging"),
    )
    content = xml.tag("NamespaceInfo", "".join(parts), xml.DESCRIPTION_NAMESPACES)
    return _entry(url, name, name, created_ms, created_ms, content)


def feed(url: str, title: str, now_ms: int, entries: Iterable[str], next_url: str | None) -> str:
    parts = (
        _title(title),
        xml.leaf("id", url),
        xml.leaf("updated", xml.write_time_ms(now_ms)),
        # The Python SDK takes the second link for the next page, whatever it is called.
        _link("self", url),
        _link("next", next_url) if next_url else "",
        *entries,
    )
    return xml.tag("feed", "".join(parts), _ATOM)


def error_document(status: int, detail: str) -> str:
    return xml.tag("Error", xml.leaf("Code", str(status)) + xml.leaf("Detail", detail))


def _entry(url: str, title: str, author: str, created_ms: int, updated_ms: int, body: str) -> str:
    parts = (
        xml.leaf("id", url),
        _title(title),
        xml.leaf("published", xml.write_time_ms(created_ms)),
        xml.leaf("updated", xml.write_time_ms(updated_ms)),
        xml.tag("author", xml.leaf("name", author)),
        _link("self", url),
        _as_content(body),
    )
    return xml.tag("entry", "".join(parts), _ATOM)


def _request(description: str) -> bytes:
    return xml.tag("entry", _as_content(description), _ATOM).encode()


def _as_content(markup: str) -> str:
    return xml.tag("content", markup, ' type="application/xml"')


def _title(text: str) -> str:
    return xml.tag("title", xml.escape(text), ' type="text"')


def _link(relation: str, url: str) -> str:
    return f'<link rel="{relation}" href="{xml.escape(url)}"/>'


def _rule_description(rule: Rule) -> str:
    return xml.tag("RuleDescription", atom_rules.write_rule(rule), xml.DESCRIPTION_NAMESPACES)


def _only_entry(document: bytes) -> Element | None:
    root = xml.parse(document)
    return None if xml.name_of(root) == "feed" else root


def _entries(document: bytes) -> list[Element]:
    root = xml.parse(document)
    if xml.name_of(root) != "feed":
        raise xml.malformed("Expected an Atom feed.")
    return [child for child in root if xml.name_of(child) == "entry"]


def _content(entry: Element) -> Element:
    content = xml.children(entry).get("content")
    if xml.name_of(entry) != "entry" or content is None or len(content) != 1:
        raise xml.malformed("Expected an Atom entry whose content is one description.")
    return content[0]


def _title_of(entry: Element) -> str:
    return xml.text_of(xml.children(entry).get("title")) or ""


def _entity(entry: Element) -> EntityReport:
    return atom_entities.read_report(_title_of(entry), _content(entry))


def _rule(entry: Element) -> Rule:
    content = _content(entry)
    if xml.name_of(content) != "RuleDescription":
        raise xml.malformed("Expected a RuleDescription.")
    rule = atom_rules.read_rule(content)
    return rule if rule.name else replace(rule, name=_title_of(entry))
