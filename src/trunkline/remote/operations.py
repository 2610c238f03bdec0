"""The `$management` operations of one queue, topic or subscription."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any
from uuid import UUID

from trunkline.amqp.types import Array, Int, Timestamp, UInt
from trunkline.remote.errors import OutcomeUnknown
from trunkline.remote.links import Received
from trunkline.remote.requests import Node
from trunkline.servicebus import management
from trunkline.servicebus.annotations import LOCK_TOKEN
from trunkline.servicebus.errors import Fault, ignoring

_PAGE_SIZE = 250
_SESSION_PAGE_SIZE = 100


class Operations:
    """`link_name` is the name of the receiver that holds the lock, which Azure routes by."""

    def __init__(
        self, node: Node, authorize: Callable[[], Awaitable[None]], timeout_s: float
    ) -> None:
        self._node = node
        self._authorize = authorize
        self._timeout_ms = UInt(timeout_s * 1000)

    async def request(
        self, operation: str, body: dict[str, Any], link_name: str | None = None
    ) -> dict[Any, Any]:
        """Any operation. Gives the reply's map, which is empty if it has none."""
        properties = {management.OPERATION: operation, management.SERVER_TIMEOUT: self._timeout_ms}
        if link_name is not None:
            properties[management.ASSOCIATED_LINK] = link_name
        await self._authorize()
        reply = await self._node.request(properties, body)
        return reply if isinstance(reply, dict) else {}

    async def peek(
        self, from_sequence_number: int = 0, count: int = 1, session_id: str | None = None
    ) -> list[Received]:
        """May give fewer than `count` although more are there. None at all means the end."""
        body = {"from-sequence-number": int(from_sequence_number), "message-count": Int(count)}
        reply = await self.request(management.PEEK, body | _given({"session-id": session_id}))
        return [Received(entry["message"]) for entry in reply.get("messages") or []]

    async def browse(
        self,
        from_sequence_number: int = 0,
        count_max: int | None = None,
        session_id: str | None = None,
    ) -> AsyncIterator[list[Received]]:
        """Peeks page by page to the end. Azure does not promise that this covers all partitions."""
        left = math.inf if count_max is None else count_max
        while left and (
            page := await self.peek(from_sequence_number, int(min(left, _PAGE_SIZE)), session_id)
        ):
            yield page
            left -= len(page)
            from_sequence_number = page[-1].sequence_number + 1

    async def cancel(self, sequence_numbers: Sequence[int]) -> None:
        body = {"sequence-numbers": Array(int, sequence_numbers)}
        await self.request(management.CANCEL_SCHEDULED, body)

    async def receive_deferred(
        self,
        sequence_numbers: Sequence[int],
        session_id: str | None = None,
        link_name: str | None = None,
    ) -> list[Received]:
        """Locks them. They are settled with `update_disposition`."""
        body = {
            "sequence-numbers": Array(int, sequence_numbers),
            "receiver-settle-mode": UInt(1),
            "session-id": session_id,
        }
        reply = await self.request(management.RECEIVE_BY_SEQUENCE_NUMBER, _given(body), link_name)
        return [_with_token(entry) for entry in reply.get("messages") or []]

    async def sessions(self, skip: int, updated_after_ms: int) -> list[str]:
        """A page of those whose state was set after that time. An empty one is the end.

        `ALL_SESSIONS_MS` asks for all that have active messages or a state.
        """
        body = {
            "last-updated-time": Timestamp(updated_after_ms),
            "skip": Int(skip),
            "top": Int(_SESSION_PAGE_SIZE),
        }
        with ignoring(Fault.MESSAGE_NOT_FOUND):  # which the SDKs also take for the end
            reply = await self.request(management.GET_SESSIONS, body)
            return [str(each) for each in reply.get("sessions-ids") or []]
        return []

    async def renew_locks(
        self, lock_tokens: Sequence[UUID], link_name: str | None = None
    ) -> list[int]:
        """Gives the new end of each lock, in Unix milliseconds."""
        body = {"lock-tokens": Array(UUID, lock_tokens)}
        reply = await self.request(management.RENEW_LOCK, body, link_name)
        return [int(time_ms) for time_ms in _field(reply, "expirations")]

    async def update_disposition(
        self,
        lock_tokens: Sequence[UUID],
        status: str,
        session_id: str | None = None,
        link_name: str | None = None,
        *,
        reason: str | None = None,
        description: str | None = None,
    ) -> None:
        """`status` is completed, abandoned, defered (so spelt) or suspended (dead-lettered)."""
        body = {
            "lock-tokens": Array(UUID, lock_tokens),
            "disposition-status": status,
            "deadletter-reason": reason,
            "deadletter-description": description,
            "session-id": session_id,
        }
        await self.request(management.UPDATE_DISPOSITION, _given(body), link_name)

    async def renew_session_lock(self, session_id: str, link_name: str | None = None) -> int:
        body = {"session-id": session_id}
        reply = await self.request(management.RENEW_SESSION_LOCK, body, link_name)
        return int(_field(reply, "expiration"))

    async def session_state(self, session_id: str, link_name: str | None = None) -> bytes | None:
        body = {"session-id": session_id}
        reply = await self.request(management.GET_SESSION_STATE, body, link_name)
        return reply.get("session-state")

    async def set_session_state(
        self, session_id: str, state: bytes | None, link_name: str | None = None
    ) -> None:
        body = {"session-id": session_id, "session-state": state}
        await self.request(management.SET_SESSION_STATE, body, link_name)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _with_token(entry: dict[Any, Any]) -> Received:
    """The SDKs look for it beside the message, and then inside."""
    received = Received(entry["message"])
    token = entry.get("lock-token") or _field(received.message.delivery_annotations, LOCK_TOKEN)
    received.tag = token.bytes_le
    return received


def _field(reply: dict[Any, Any], key: str) -> Any:
    if reply.get(key) is None:
        raise OutcomeUnknown(Fault.INTERNAL, f"The peer's reply lacks '{key}'.")
    return reply[key]
