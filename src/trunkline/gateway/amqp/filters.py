"""The filters of a receiver's source that JMS defines: a selector, and no-local."""

from typing import Any, NamedTuple

from trunkline.amqp.termini import Source
from trunkline.amqp.types import Described
from trunkline.rules.router import validate
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.rule_descriptions import DEFAULT_RULE, Rule, selector_filter

# A filter is known by its descriptor. Its key is the client's own choice.
_SELECTOR = (0x0000468C00000004, "apache.org:selector-filter:string")
_NO_LOCAL = (0x0000468C00000003, "apache.org:no-local-filter:list")


class Filters(NamedTuple):
    selector: str | None
    no_local: bool

    @property
    def rule(self) -> Rule:
        """Of a subscription that is made for the selector."""
        return Rule(DEFAULT_RULE.name, selector_filter(self.selector))


def is_jms_filter(value: object) -> bool:
    return _is(value, _SELECTOR) or _is(value, _NO_LOCAL)


def read_filters(source: Source) -> Filters:
    """Parsing takes time, so the client's rights are checked first."""
    texts = [each.value for each in source.filter.values() if _is(each, _SELECTOR)]
    if len(texts) > 1 or not all(isinstance(text, str) for text in texts):
        raise BusError(Fault.INVALID_FIELD, "A source may have one selector, which is a string.")
    selector = str(texts[0]).strip() if texts else ""
    filters = Filters(
        selector or None, any(_is(each, _NO_LOCAL) for each in source.filter.values())
    )
    try:
        validate(filters.rule)
    except BusError as error:
        raise BusError(Fault.INVALID_FIELD, f"Invalid selector. {error.description}") from None
    return filters


def filters_in_force(source: Source, on_topic: bool) -> dict[Any, Any]:
    """No-local has a meaning only on a topic."""
    kinds = _SELECTOR + _NO_LOCAL if on_topic else _SELECTOR
    return {key: value for key, value in source.filter.items() if _is(value, kinds)}


def _is(value: object, descriptors: tuple[object, ...]) -> bool:
    return isinstance(value, Described) and value.descriptor in descriptors
