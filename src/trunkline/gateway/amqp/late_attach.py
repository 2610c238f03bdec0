"""An attach that is answered only once something has been made for it."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from trunkline.amqp.link import Link
from trunkline.gateway.amqp.errors import amqp_error
from trunkline.gateway.amqp.guard import Need
from trunkline.gateway.amqp.peer import Peer
from trunkline.servicebus.errors import BusError, Fault

TEMPORARY_MAX = 1000  # of one connection
_ENTITY_KEY = "entity key:"
_WAITING_BYTES = 8192
_TEMPORARY_BYTES = 8192  # in the catalogue and a broker


def attach_later(peer: Peer, link: Link, attach: Callable[[ExitStack], Awaitable[None]]) -> None:
    """`attach` raises BusError to refuse. What it leaves on the stack is undone when it ends."""
    peer.take(_WAITING_BYTES)

    async def run() -> None:
        try:
            # The catalogue takes one change at a time, and others must not wait behind a flood.
            async with peer.request_slots:
                with ExitStack() as undo:
                    if not link.ended:
                        await attach(undo)
        except BusError as error:
            link.detach(amqp_error(error))
        finally:
            peer.take(-_WAITING_BYTES)

    peer.spawn(run())


def count_temporary(peer: Peer, need: Need, undo: ExitStack) -> str:
    """Counts one against the connection, its memory and its credential, which it returns."""
    if peer.temporary_count >= TEMPORARY_MAX:
        raise BusError(
            Fault.QUOTA,
            f"A connection may have {TEMPORARY_MAX} temporary queues, temporary topics and "
            "non-durable subscribers.",
        )
    path, rights = need
    right = next((right for right in rights if peer.guard.find(path, right)), rights[0])
    credential = peer.guard.actor(path, right).who
    if credential.startswith(_ENTITY_KEY):  # the keys of other topics may have the same name
        credential += f" of {path.lower()}"
    undo.callback(peer.namespace.temporaries.claim(credential))
    peer.take(_TEMPORARY_BYTES)
    peer.temporary_count += 1

    @undo.callback
    def uncount() -> None:
        peer.temporary_count -= 1
        peer.take(-_TEMPORARY_BYTES)

    return credential
