"""The life of a link (2.6), which is the same for both roles.

    ASKED_BY_PEER --accept--> ATTACHED <--the peer's attach-- ASKED_BY_US
    any of these  --detach by either side, or the end of the session--> ENDED

Once a link has ended, its methods do nothing, so an answer that comes late is harmless.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

from trunkline.amqp.errors import AmqpError
from trunkline.amqp.performatives import SETTLE_FIRST, Attach, encode_detach
from trunkline.amqp.termini import LINK_DETACH, Coordinator, Source, Target

ASKED_BY_PEER: Final = 0
ASKED_BY_US: Final = 1
ATTACHED: Final = 2
ENDED: Final = 3

_log: Final = logging.getLogger("trunkline.amqp")


class Link:
    """`remote` is the peer's attach. Until the peer answers a link of ours, it is our own."""

    def __init__(self, handle: int, remote: Attach, is_receiver: bool) -> None:
        self.handle = handle
        self.name: str = remote.name
        self.remote = remote
        self.is_receiver = is_receiver
        self.stage: int = ASKED_BY_PEER
        self.on_attached: Callable[[], None] | None = None
        # Called when the peer closes the link, as opposed to detaching it. The link ends at once,
        # but the peer is answered only by the function that this is given.
        self.on_closing: Callable[[Callable[[AmqpError | None], None]], None] | None = None
        self.delivery_count = 0
        self.credit = 0
        self.gathered: list[Any] = []  # what the `Gatherer` has gathered: Transfers, or Deliveries
        self.unsettled_count = 0  # of a Sender's deliveries, or of a Receiver's proposed outcomes

    @property
    def attached(self) -> bool:
        return self.stage == ATTACHED

    @property
    def ended(self) -> bool:
        return self.stage == ENDED

    @property
    def address(self) -> str | None:
        """The node that a peer asked for: the target if we receive, else the source."""
        terminus = self.remote.target if self.is_receiver else self.remote.source
        return None if terminus is None or isinstance(terminus, Coordinator) else terminus.address

    def accept(
        self,
        *,
        source: Source | None = None,
        target: Target | Coordinator | None = None,
        properties: dict[Any, Any] | None = None,
        max_message_size: int = 0,
        offered_capabilities: list[str] | None = None,
    ) -> None:
        """Answers the peer's attach, and states only what is in force (3.5.3).

        The peer's own terminus is echoed. Ours, unless it is given, has nothing but its address.
        """
        if self.stage != ASKED_BY_PEER:
            return
        remote = self.remote
        if self.is_receiver:
            if isinstance(remote.target, Coordinator):
                target = target or Coordinator()
            target = target or Target(self.address, expiry_policy=LINK_DETACH)
        else:
            source = source or Source(self.address, expiry_policy=LINK_DETACH)
        self.stage = ATTACHED
        self._send_attach(
            Attach(
                self.name,
                source or remote.source,
                target or remote.target,
                remote.snd_settle_mode,
                SETTLE_FIRST if self.is_receiver else remote.rcv_settle_mode,
                max_message_size,
                offered_capabilities or [],
                [],
                properties or {},
            )
        )
        if self.stage == ATTACHED:
            self._start()

    def detach(self, error: AmqpError | None = None) -> None:
        """Closes the link, or refuses it if it was not accepted. Calls `on_link_end` at once."""
        self._detach(True, error, error)

    # The session calls the rest.

    def ask(self) -> None:
        self.stage = ASKED_BY_US
        self._send_attach(self.remote)

    def receive_answer(self, attach: Attach) -> None:
        self.remote = attach
        # A missing terminus is a refusal, and the detach that follows gives the reason (2.6.3).
        terminus = attach.source if self.is_receiver else attach.target
        if self.stage == ASKED_BY_US and terminus is not None:
            self.stage = ATTACHED
            self._start()
            if self.on_attached is not None:
                self.on_attached()

    def receive_detach(self, closed: bool, error: AmqpError | None) -> None:
        self._detach(closed, None, error)

    def mark_ended(self) -> None:
        """Links that end together are all marked first, so that no handler can use another."""
        self.stage = ENDED
        self.credit = 0
        self.on_attached = None
        self.on_closing = None

    def end(self, error: AmqpError | None) -> None:
        self.mark_ended()
        try:
            self._stop(error)
        except Exception:
            # Other links may be ending with this one, and each must get its call.
            _log.exception("amqp.link_end_failed")

    def _detach(self, closed: bool, sent: AmqpError | None, reason: AmqpError | None) -> None:
        if self.stage == ASKED_BY_PEER:
            remote = self.remote
            self._send_attach(
                Attach(self.name, None, None, remote.snd_settle_mode, remote.rcv_settle_mode)
            )
        if self.stage != ENDED:
            self._send(encode_detach(self.handle, closed, sent))
        # Sending can itself end the connection, and the link with it.
        if self.stage != ENDED:
            self.end(reason)

    def _send_attach(self, attach: Attach) -> None:
        self._send(replace(attach, handle=self.handle, is_receiver=self.is_receiver).encode())

    # Sender and Receiver supply the rest, as far as their role has it.

    def receive_flow(self, delivery_count: int, credit: int, drain: bool, echo: bool) -> None:
        raise NotImplementedError

    def deliver_transfers(self) -> None:
        raise NotImplementedError

    def deliver_dispositions(self, state: Any, settled: bool) -> None:
        raise NotImplementedError

    def write_queued(self) -> bool:
        raise NotImplementedError

    def notify(self) -> None:
        raise NotImplementedError

    def _send(self, body: bytes) -> None:
        raise NotImplementedError

    def _start(self) -> None:
        raise NotImplementedError

    def _stop(self, error: AmqpError | None) -> None:
        raise NotImplementedError
