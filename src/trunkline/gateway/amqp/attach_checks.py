"""What an attach may ask of our end of its link. The rest is refused (AMQP 1.0, 3.5.3).

Durability, expiry and capabilities are only wishes: the answer leaves out those that do not hold.
"""

from trunkline.amqp.link import Link
from trunkline.amqp.states import Modified, Released
from trunkline.amqp.termini import COPY, LINK_DETACH, MOVE, OUTCOMES, Coordinator, Source
from trunkline.gateway.amqp.filters import is_jms_filter
from trunkline.servicebus.addresses import Address, parse_address
from trunkline.servicebus.errors import BusError, Fault
from trunkline.servicebus.management import SESSION_FILTER

ADDRESS_LENGTH_MAX = 2048


def read_address(address: object) -> Address:
    if not isinstance(address, str) or len(address) > ADDRESS_LENGTH_MAX:
        raise BusError(Fault.ARGUMENT, "A link needs the address of an entity.")
    return parse_address(address)


def check_attach(link: Link) -> None:
    asked = link.remote.target if link.is_receiver else link.remote.source
    if link.remote.resumes:
        raise _unsupported("Resuming a link's unsettled deliveries")
    if asked is None or isinstance(asked, Coordinator):
        return
    if asked.dynamic and isinstance(asked, Source) and SESSION_FILTER in asked.filter:
        raise _unsupported("A dynamic node with sessions")
    if isinstance(asked, Source):
        _check_source(asked)


def source_in_force(asked: Source) -> Source:
    """The source that answers a receiver. Its filters are added as the link opens."""
    return Source(
        asked.address,
        expiry_policy=LINK_DETACH,
        distribution_mode=MOVE,
        default_outcome=asked.default_outcome,
        outcomes=[name for name in OUTCOMES if name in asked.outcomes],
    )


def _check_source(source: Source) -> None:
    if source.distribution_mode not in (None, MOVE, COPY):
        raise _unsupported(f"The distribution mode '{source.distribution_mode:.80}'")
    for name, value in source.filter.items():
        if name != SESSION_FILTER and not is_jms_filter(value):
            raise _unsupported(f"The filter '{name!s:.80}'", "To select messages, use a selector.")
    if SESSION_FILTER in source.filter and (
        len(source.filter) > 1 or source.distribution_mode == COPY
    ):
        raise _unsupported("Selecting or browsing within a session")
    default = source.default_outcome
    returns = isinstance(default, Modified) and not default.undeliverable_here
    if not (default is None or returns or isinstance(default, Released)):
        # It would also apply to messages that were still on the wire when a connection broke.
        raise _unsupported("A default outcome that does not return the message to its queue")


def _unsupported(what: str, advice: str = "") -> BusError:
    return BusError(Fault.NOT_IMPLEMENTED, f"{what} is not supported. {advice}".rstrip())
