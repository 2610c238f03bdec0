"""One AMQP connection (2.4), for either role, without I/O.

Its owner feeds it bytes and the time (`receive`, `tick`), writes what `take_output` gives whenever
`output.on_ready` is called, and closes the transport once `finished` is true.

    SASL_HEADER -> SASL -> AMQP_HEADER -> OPENING -> OPEN -> CLOSED

An owner with other connections to serve sets `turn_is_over`. What is left by then is postponed,
reading pauses, and `on_postponed` asks for a call of `proceed`.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final, Protocol

from trunkline.amqp import errors, frames
from trunkline.amqp.cursor import Cursor
from trunkline.amqp.decoder import decode, uint32_at
from trunkline.amqp.delivery import Delivery
from trunkline.amqp.errors import AmqpError, DecodeError
from trunkline.amqp.fields import Fields, descriptor_code
from trunkline.amqp.limits import Limits
from trunkline.amqp.link import Link
from trunkline.amqp.performatives import Attach, Begin, Open, encode_ending
from trunkline.amqp.sasl import SaslClient, SaslServer
from trunkline.amqp.session import Session, free_number
from trunkline.amqp.session_base import ConnectionBase
from trunkline.amqp.sizes import DELIVERY_BYTES, SESSION_BYTES, decoded_bytes
from trunkline.amqp.states import read_error
from trunkline.amqp.timers import NEVER, Timers
from trunkline.amqp.types import Described

_SASL_HEADER: Final = 0
_SASL: Final = 1
_AMQP_HEADER: Final = 2
_OPENING: Final = 3
_OPEN: Final = 4
_CLOSED: Final = 5

# Closing a socket that has unread input resets it, and the peer may then never see our `close`.
LINGER_S: Final = 1.0
# How often `turn_is_over` is asked, besides after each costly frame.
_LOOK_EVERY_BYTES: Final = 8192
_LOOK_EVERY_LINKS: Final = 32

_log: Final = logging.getLogger("trunkline.amqp")


class ConnectionHandler(Protocol):
    """A callback of this or of a link's handler may call any method of the engine.

    An exception that escapes one closes the connection: with that error if it is an AmqpError,
    else as an internal error.
    """

    def on_open(self, connection: "Connection", /) -> None:
        """Both sides have sent `open`."""

    def on_attach(self, link: Link, /) -> None:
        """The peer asks for a link: a Sender if we are to send, else a Receiver.

        Set `link.handler` now, to hear if it ends. Then call `accept` or `detach`, now or later.
        Raising an AmqpError refuses it.
        """

    def on_close(self, error: AmqpError | None, /) -> None:
        """Called exactly once, whatever ended the connection, after all its links have ended."""


class Connection(ConnectionBase):
    """A SaslServer makes this the listening side, and a SaslClient the dialling side.

    `limits` decide the frame size, channel maximum and idle time-out in `local_open`.
    """

    def __init__(
        self,
        handler: ConnectionHandler,
        sasl: SaslServer | SaslClient,
        local_open: Open,
        limits: Limits,
        now: float,
    ) -> None:
        super().__init__(limits)
        self.handler = handler
        self.error: AmqpError | None = None
        self.finished = False
        self.on_reading_change: Callable[[bool], None] | None = None
        self.turn_is_over: Callable[[], bool] | None = None
        self.on_postponed: Callable[[], None] | None = None
        self._sasl = sasl
        self._local_open = replace(
            local_open,
            max_frame_size=limits.frame_bytes_max,
            channel_max=min(limits.sessions_max, 0xFFFF),
            # Half the real threshold, as 2.4.5 advises.
            idle_time_out_ms=int(limits.idle_timeout_s * 500),
        )
        self._stage: int = _SASL_HEADER
        self._open_sent = False
        self._frame_bytes_max: int = limits.opening_frame_bytes_max
        self._timers = Timers(limits, now)
        self._linger_until: float = NEVER
        self._cursor = Cursor()
        self._unparsed = bytearray()
        self._bytes_needed = 0
        self._open_bytes = 0
        self._postponed = False
        self._ending: deque[tuple[Link, AmqpError | None]] = deque()
        self._is_telling = False
        self._close_untold = False
        self._unread_bytes = 0
        self._reading_pauses = 0
        self._channel_max = 0
        self._by_channel: dict[int, Session] = {}
        self._by_remote_channel: dict[int, Session] = {}
        if isinstance(sasl, SaslClient):
            self.output.write(frames.SASL_HEADER)

    @property
    def closed(self) -> bool:
        return self._stage == _CLOSED

    def begin(self) -> Session:
        """Starts a session on an open connection. Links may be attached to it at once."""
        if self._stage != _OPEN:
            raise self.error or AmqpError(errors.ILLEGAL_STATE, "The connection is not open.")
        session = self._new_session(0)
        session.send_begin(None)
        return session

    def close(self, error: AmqpError | None = None) -> None:
        """Ends every link and calls `on_close`: before it returns, unless the turn runs out."""
        self._close(error, error)

    def pause_reading(self) -> None:
        """Stops input until `resume_reading` was called as often. Bytes already read still come."""
        self._reading_pauses += 1
        if self._reading_pauses == 1:
            self._set_listening(False)

    def resume_reading(self) -> None:
        self._reading_pauses -= 1
        if self._reading_pauses == 0:
            self._set_listening(True)

    def links(self) -> list[Link]:
        return [link for session in self._by_channel.values() for link in session.links()]

    def deliveries(self) -> list[Delivery]:
        """Those that we sent and the peer has not settled. The links of some may have ended."""
        return [each for session in self._by_channel.values() for each in session.deliveries()]

    def standing_bytes(self) -> int:
        """The memory of its sessions, links and unsettled deliveries."""
        sessions = len(self._by_channel) * SESSION_BYTES
        deliveries = self.unsettled_count * DELIVERY_BYTES
        return self._open_bytes + sessions + self.link_bytes + deliveries

    def buffered_bytes(self) -> int:
        """The memory of what is on its way in or out."""
        output = self.output
        return len(self._unparsed) + self.partial_bytes + output.size + output.queued_bytes

    # For the owner of the transport.

    def receive(self, data: bytes, now: float) -> None:
        self._timers.last_heard = now
        if self._stage == _CLOSED:
            return
        if self._bytes_needed or self._postponed:
            if len(self._unparsed) + len(data) < self._bytes_needed or self._postponed:
                self._unparsed.extend(data)
                return
            data = b"".join([self._unparsed, data])
            self._unparsed = bytearray()
            self._bytes_needed = 0
        try:
            try:
                self._parse(data)
            finally:
                self.gatherer.flush()
        except Exception as error:
            self._fail(error)
        self._cursor.data = b""

    def proceed(self, now: float) -> None:
        """Goes on with what was postponed."""
        if not self._postponed:
            return
        self._postponed = False
        self._tell_ended_links()
        if self._unparsed and not self._postponed:
            self._bytes_needed = self._bytes_needed or 1
            self.receive(b"", now)
        self.resume_reading()

    def take_output(self, now: float) -> bytes:
        try:
            self.output.wake_senders()
        except Exception as error:
            self._fail(error)
        if self._stage == _CLOSED and self._linger_until == NEVER:
            self._linger_until = now + LINGER_S
        data = self.output.take()
        if data:
            self._timers.last_sent = now
        return data

    def deadline(self) -> float:
        """When `tick` should next be called. It may be infinite."""
        if self.finished:
            return NEVER
        return self._linger_until if self._stage == _CLOSED else self._timers.deadline()

    def tick(self, now: float) -> None:
        if self._stage == _CLOSED:
            self.finished = self.finished or now >= self._linger_until
            return
        error = self._timers.check(now)
        if error is not None:
            self.close(error)
        elif self._timers.heartbeat_due(now):
            self._timers.last_sent = now
            self.send_frame(frames.EMPTY_FRAME)

    def pause_writing(self, now: float) -> None:
        self.output.paused = True
        self._timers.unread_since = now

    def resume_writing(self) -> None:
        self.output.paused = False
        self._timers.unread_since = NEVER
        self._unread_bytes = 0
        self.output.room_grew()

    def transport_lost(self) -> None:
        self.finished = True
        self._end(AmqpError(errors.CONNECTION_FORCED, "The connection was lost."))
        self.output.take()  # or it would wait for the cycle collector

    # For sessions.

    def send_frame(self, frame: bytes) -> None:
        if self._stage == _CLOSED:
            return
        output = self.output
        if len(frame) > output.frame_bytes_max:
            description = f"A frame of {len(frame)} bytes passes the peer's maximum frame size."
            self.close(AmqpError(errors.FRAME_SIZE_TOO_SMALL, description))
            return
        output.write(frame)
        if output.paused:
            self._unread_bytes += len(frame)
            if self._unread_bytes > self.limits.unread_bytes_max:
                description = "The peer keeps sending, and does not read the replies."
                self.close(AmqpError(errors.RESOURCE_LIMIT_EXCEEDED, description))

    def offer(self, link: Link) -> None:
        self.handler.on_attach(link)

    def end_links(self, links: list[Link], error: AmqpError | None) -> None:
        self._ending.extend([(link, error) for link in links])
        self._tell_ended_links()

    def _tell_ended_links(self) -> None:
        if self._is_telling:  # a handler has ended more: going on here would nest once for each
            return
        self._is_telling = True
        try:
            told = 0
            while self._ending:
                told += 1
                if told % _LOOK_EVERY_LINKS == 0 and self._is_turn_over():
                    self._postpone()
                    return
                link, error = self._ending.popleft()
                link.end(error)
        finally:
            self._is_telling = False
        if self._close_untold:
            self._close_untold = False
            self.handler.on_close(self.error)

    def _is_turn_over(self) -> bool:
        return self.turn_is_over is not None and self.turn_is_over()

    def _postpone(self) -> None:
        self.was_costly = True
        if not self._postponed:
            self._postponed = True
            self.pause_reading()
            if self.on_postponed is not None:
                self.on_postponed()

    def _parse(self, data: bytes) -> None:
        offset = 0
        look_at = _LOOK_EVERY_BYTES
        total = len(data)
        while offset < total and self._stage != _CLOSED:
            size = 8
            if total - offset >= 8:
                if self._stage == _SASL_HEADER or self._stage == _AMQP_HEADER:
                    self._receive_header(data[offset : offset + 8])
                    offset += 8
                    continue
                size = uint32_at(data, offset)
                if size < 8 or size > self._frame_bytes_max:
                    raise AmqpError(
                        errors.FRAMING_ERROR,
                        f"A frame of {size} bytes is not between 8 and {self._frame_bytes_max}.",
                    )
            if total - offset < size:
                self._unparsed = bytearray(data[offset:])
                self._bytes_needed = size
                return
            self._receive_frame(data, offset, offset + size)
            offset += size
            if (self.was_costly or offset >= look_at) and offset < total:
                self.was_costly = False
                look_at = offset + _LOOK_EVERY_BYTES
                if self._stage != _CLOSED and (self._postponed or self._is_turn_over()):
                    self._unparsed = bytearray(data[offset:])
                    self._postpone()
                    return

    def _receive_frame(self, data: bytes, start: int, end: int) -> None:
        body = start + data[start + 4] * 4
        kind = frames.SASL_FRAME if self._stage == _SASL else frames.AMQP_FRAME
        if body < start + 8 or body > end or data[start + 5] != kind:
            raise AmqpError(errors.FRAMING_ERROR, "A frame's header is malformed.")
        if body == end:
            return
        if self._stage == _SASL:
            self._receive_sasl(decode(data[body:end])[0])
            return
        channel = data[start + 6] * 0x100 + data[start + 7]
        if body + 3 < end and data[body] == 0 and data[body + 1] == 0x53:
            code = data[body + 2]
            body += 3
        else:
            descriptor, length = decode(data[body + 1 : end])
            code = descriptor_code(Described(descriptor, None), frames.CODES_BY_NAME)
            if data[body] != 0 or body + 1 + length == end:
                raise DecodeError("A frame does not hold a performative.")
            body += 1 + length

        if self._stage == _OPEN and frames.FLOW <= code <= frames.DISPOSITION:
            session = self._by_remote_channel.get(channel)
            if session is None and code == frames.TRANSFER:
                raise _no_session(channel)
            if session is None or session.ended:
                return
            cursor = self._cursor
            cursor.enter(data, body, end)
            if code == frames.TRANSFER:
                session.receive_transfer(cursor, end)
            elif code == frames.DISPOSITION:
                session.receive_disposition(cursor)
            else:
                session.receive_flow(cursor)
        else:
            self.was_costly = True
            self.gatherer.flush()
            if self._stage != _CLOSED:
                self._receive_control(code, channel, decode(data[body:end])[0])

    def _receive_header(self, header: bytes) -> None:
        sasl = self._sasl
        expected = frames.SASL_HEADER if self._stage == _SASL_HEADER else frames.AMQP_HEADER
        if isinstance(sasl, SaslServer):
            if header == frames.AMQP_HEADER != expected and sasl.admits_without_sasl():
                expected = header
            # Ours follows the client's: the JavaScript SDK hangs if it comes with the outcome.
            self.output.write(expected)
        if header != expected:
            raise AmqpError(errors.FRAMING_ERROR, "The peer does not speak AMQP 1.0 with SASL.")
        self._stage = _SASL if header == frames.SASL_HEADER else _OPENING
        if self._stage == _SASL and isinstance(sasl, SaslServer):
            self.output.write(frames.frame(frames.SASL_FRAME, 0, sasl.offer()))

    def _receive_sasl(self, body: Any) -> None:
        step = self._sasl.step(body)
        if step.reply:
            self.output.write(frames.frame(frames.SASL_FRAME, 0, step.reply))
        if step.error is not None:
            raise step.error
        if step.succeeded:
            self._stage = _AMQP_HEADER
            if isinstance(self._sasl, SaslClient):
                self.output.write(frames.AMQP_HEADER)
                self._send_open()

    def _receive_control(self, code: int, channel: int, values: Any) -> None:
        if code == frames.CLOSE:
            self._close(None, read_error(Fields("close", values).any(0)))
            self.finished = True
        elif (code == frames.OPEN) != (self._stage == _OPENING):
            raise AmqpError(errors.ILLEGAL_STATE, "A connection starts with exactly one open.")
        elif code == frames.OPEN:
            self._open_bytes = decoded_bytes(values)
            self._receive_open(Open.from_list(values))
        elif code == frames.BEGIN:
            self._receive_begin(channel, Begin.from_list(values))
        elif code == frames.END:
            self._receive_end(channel, read_error(Fields("end", values).any(0)))
        elif code == frames.ATTACH:
            session = self._by_remote_channel.get(channel)
            if session is None:
                raise _no_session(channel)
            if not session.ended:
                session.receive_attach(Attach.from_list(values), decoded_bytes(values))
        elif code == frames.DETACH:
            fields = Fields("detach", values)
            # Microsoft's Python SDK may detach a link after it has ended the session.
            if channel in self._by_remote_channel:
                self._by_remote_channel[channel].receive_detach(
                    fields.required(0), fields.flag(1), read_error(fields.any(2))
                )
        else:
            raise DecodeError("A frame holds an unknown performative.")

    def _receive_open(self, remote: Open) -> None:
        if remote.max_frame_size < frames.FRAME_BYTES_MIN:
            raise AmqpError(errors.INVALID_FIELD, "The maximum frame size is less than 512 bytes.")
        self.remote_open = remote
        self._frame_bytes_max = self.limits.frame_bytes_max
        self.output.frame_bytes_max = min(remote.max_frame_size, self._frame_bytes_max)
        self._channel_max = remote.channel_max
        self._timers.opened(remote.idle_time_out_ms)
        self._send_open()
        self._stage = _OPEN
        self.handler.on_open(self)

    def _receive_begin(self, channel: int, begin: Begin) -> None:
        if channel in self._by_remote_channel:
            raise AmqpError(errors.ILLEGAL_STATE, f"Channel {channel} already has a session.")
        if begin.remote_channel is None:
            session = self._new_session(channel)
            session.send_begin(channel)
        else:
            ours = self._by_channel.get(begin.remote_channel)
            if ours is None or ours.begun:
                raise AmqpError(
                    errors.ILLEGAL_STATE, "A begin answers a session that nobody began."
                )
            session = ours
        self._by_remote_channel[channel] = session
        session.receive_begin(begin)

    def _receive_end(self, channel: int, error: AmqpError | None) -> None:
        session = self._by_remote_channel.pop(channel, None)
        if session is not None:
            session.send(encode_ending(frames.END, None))
            self._by_channel.pop(session.channel, None)
            session.end_links(error)

    def _new_session(self, preferred_channel: int) -> Session:
        sessions_max = self.limits.sessions_max
        if len(self._by_channel) >= sessions_max:
            description = f"A connection may have {sessions_max} sessions."
            raise AmqpError(errors.RESOURCE_LIMIT_EXCEEDED, description)
        channel = free_number(self._by_channel, preferred_channel, self._channel_max, "sessions")
        session = self._by_channel[channel] = Session(self, channel)
        return session

    def _send_open(self) -> None:
        if not self._open_sent:
            self._open_sent = True
            self.output.write(frames.frame(frames.AMQP_FRAME, 0, self._local_open.encode()))

    def _set_listening(self, listening: bool) -> None:
        self._timers.listening = listening
        if self.on_reading_change is not None and self._stage != _CLOSED:
            self.on_reading_change(listening)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, AmqpError):
            self.close(error)
        else:
            _log.error("amqp.connection_failed", exc_info=error)
            self.close(AmqpError(errors.INTERNAL_ERROR, "The connection failed unexpectedly."))

    def _close(self, sent: AmqpError | None, reason: AmqpError | None) -> None:
        if self._stage == _OPENING or self._stage == _OPEN:
            self._send_open()
            body = encode_ending(frames.CLOSE, sent)
            if sent is not None and 8 + len(body) > self.output.frame_bytes_max:
                body = encode_ending(frames.CLOSE, AmqpError(sent.condition, sent.description[:80]))
            self.output.write(frames.frame(frames.AMQP_FRAME, 0, body))
        self._end(reason)

    def _end(self, error: AmqpError | None) -> None:
        if self._stage == _CLOSED:
            return
        if self._reading_pauses:
            self._set_listening(True)
        self._stage = _CLOSED
        self.error = error
        self._unparsed = bytearray()
        self.output.announce()
        links = [link for session in self._by_channel.values() for link in session.mark_ended()]
        self._by_channel = {}
        self._by_remote_channel = {}
        self._close_untold = True
        self.end_links(links, error)


def _no_session(channel: int) -> AmqpError:
    return AmqpError(errors.ILLEGAL_STATE, f"Channel {channel} has no session.")
