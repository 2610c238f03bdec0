"""The HTTP runtime API: send, receive, and settle a locked message."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import partial
from urllib.parse import quote

from aiohttp import HttpVersion11, web

from trunkline.amqp.message import Message
from trunkline.amqp.sizes import MESSAGE_BYTES
from trunkline.gateway import refusals
from trunkline.gateway.auth import Authority, Grant, unauthorized
from trunkline.gateway.http import messages as http_messages
from trunkline.gateway.http.large_content import LargeContent
from trunkline.gateway.http.web import account_of, error_response, read_body, stream_body
from trunkline.gateway.key_rates import KeyRates
from trunkline.model.catalogue import Entity
from trunkline.model.commands import Verdict
from trunkline.model.kept import completer_text
from trunkline.model.large_bodies import DamagedBody
from trunkline.model.messages.incoming import inspect
from trunkline.model.messages.rendering import ReceivedMessage, deliver
from trunkline.model.refusals import check_receiver, message_lock_lost, sessions_required
from trunkline.routing.dispatch import Dispatcher, Item, Waiter, ignore_failure
from trunkline.routing.entity_requests import EntityRequests
from trunkline.routing.holders import TEXT_CHARS_MAX, Holder
from trunkline.routing.namespace import Namespace
from trunkline.routing.sending import batch_bytes_max
from trunkline.routing.sweeper import RELEASE_GRACE_MS
from trunkline.servicebus.addresses import Address, parse_address
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault, entity_not_found

BODY_WAIT_S = 60
_MESSAGES_PER_TURN = 50
WAIT_S_DEFAULT = 60
WAIT_S_MAX = 230  # as on Azure

_MESSAGES = "/{entity:.+}/{_:[Mm]essages}"
_LOCK = _MESSAGES + "/{message}/{token:[0-9A-Fa-f-]{36}}"
_STATUSES = {Fault.NOT_FOUND: 410, Fault.MESSAGE_LOCK_LOST: 404, Fault.TOO_LARGE: 413}


def routes(namespace: Namespace, authority: Authority) -> list[web.RouteDef]:
    def route(method: str, path: str, right: Right, action: "Action") -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            address = parse_address("/" + quote(request.match_info["entity"], safe="/$"))
            token = request.headers.get("Authorization")
            grant = await _authorize(authority, token, address.node, right, request.match_info)
            try:
                return await action(_Call(namespace, authority.rates, request, address, grant))
            except BusError as error:
                refusals.count(error.fault)
                status = _STATUSES.get(error.fault, error.fault.status)
                return error_response(status, error.description)

        return web.route(method, path, handle)

    return [
        route("POST", _MESSAGES + "/head", Right.LISTEN, _Call.lock),
        route("DELETE", _MESSAGES + "/head", Right.LISTEN, _Call.consume),
        route("POST", _MESSAGES, Right.SEND, _Call.send),
        route("DELETE", _LOCK, Right.LISTEN, _Call.complete),
        route("PUT", _LOCK, Right.LISTEN, _Call.unlock),
        route("POST", _LOCK, Right.LISTEN, _Call.renew),
    ]


async def _authorize(
    authority: Authority, token: str | None, node: str, right: Right, parts: Mapping[str, str]
) -> Grant:
    """Microsoft's REST client signs for a lock's whole URL. That token opens only that lock."""
    if token and "token" in parts:
        grant = await authority.verify_token(token, node)
        message = f"{node}/messages/{parts['message']}"
        if grant.allows(message, right) or not grant.allows(f"{message}/{parts['token']}", right):
            grant.require(node, right)
        return grant
    return await authority.authorize(token, node, right)


class _Call:
    def __init__(
        self,
        namespace: Namespace,
        rates: KeyRates,
        request: web.Request,
        address: Address,
        grant: Grant,
    ) -> None:
        self._namespace = namespace
        self._rates = rates
        self._request = request
        self._address = address
        self._grant = grant
        if address.management:
            raise BusError(Fault.NOT_ALLOWED, "$management can be reached only over AMQP.")
        self._entity = namespace.find(address.path)
        self._requests = EntityRequests(namespace, self._entity, address.sub_queue)

    async def send(self) -> web.Response:
        request = self._request
        body = await read_body(request, batch_bytes_max(self._entity), BODY_WAIT_S)
        self._grant.require(self._address.node, Right.SEND)  # it may have ended meanwhile
        encoded: Iterable[bytes]
        if request.content_type == http_messages.BATCH_TYPE:
            encoded = http_messages.read_batch(body)
        else:
            encoded = [http_messages.read_message(request.headers, body)]
        account, messages, size = account_of(request), [], 0
        account.check_unstored(len(body))
        try:
            for data in encoded:
                messages.append(inspect(data))
                size += MESSAGE_BYTES + len(data)
                account.count_unstored(MESSAGE_BYTES + len(data))
                if len(messages) % _MESSAGES_PER_TURN == 0:
                    await account.turns.wait()
            self._rates.admit(self._grant.if_allowed, self._address.node, len(messages))
        except BaseException:
            account.count_unstored(-size)
            raise
        # The messages wait for their store, and so are counted, even if the client leaves.
        sending = asyncio.create_task(self._requests.send(messages))
        sending.add_done_callback(lambda _: account.count_unstored(-size))
        ignore_failure(sending)
        await asyncio.shield(sending)
        return web.Response(status=201)

    async def lock(self) -> web.StreamResponse:
        wait_ms = self._wait_ms()
        try:
            messages = self._request.url.with_query(None).parent
        except ValueError:
            raise BusError(Fault.ARGUMENT, "The Host header is not a host and port.") from None
        dispatcher = self._namespace.dispatchers.locking(self._entity, self._address.sub_queue)
        delivery = await self._wait(dispatcher, wait_ms)
        if delivery is None:
            return web.Response(status=204)
        self._namespace.holders.note([delivery.token], self._holder())
        token = uuid.UUID(bytes_le=delivery.token)
        location = str(messages / str(delivery.sequence) / str(token))
        try:
            return (await self._respond(201, delivery, token, Location=location))[0]
        except DamagedBody:
            await self._namespace.report_damage(self._entity, delivery.sequence)
            raise

    async def consume(self) -> web.StreamResponse:
        wait_ms = self._wait_ms()
        dispatchers, by = self._namespace.dispatchers, completer_text(self._holder())
        dispatcher = dispatchers.consuming(self._entity, self._address.sub_queue, by=by)
        copy = await self._wait(dispatcher, wait_ms)
        if copy is None:
            return web.Response(status=204)
        clock = self._namespace.clock
        began_ms, sent = clock.now_ms(), False
        try:
            [delivery] = deliver([copy], 0, len(self._entity.stores))
            response, sent = await self._respond(200, delivery, None)
            return response
        except DamagedBody:
            sent = await self._namespace.report_damage(self._entity, copy.sequence, copy)
            raise
        finally:
            # A message that was deleted on receipt must not return after its body is swept.
            if not sent and clock.now_ms() - began_ms <= RELEASE_GRACE_MS // 2:
                dispatcher.give_back([copy])

    async def complete(self) -> web.Response:
        by = completer_text(self._holder())
        await self._requests.settle([self._token()], Verdict.COMPLETE, by=by)
        self._namespace.holders.forget([self._token()])
        return web.Response()

    async def unlock(self) -> web.Response:
        await self._requests.settle([self._token()], Verdict.ABANDON)
        return web.Response()

    async def renew(self) -> web.Response:
        [until_ms] = await self._requests.renew([self._token()])
        properties = {"LockedUntilUtc": http_messages.http_date(until_ms)}
        return web.Response(headers={"BrokerProperties": json.dumps(properties)})

    def _holder(self) -> Holder:
        request = self._request
        agent = request.headers.get("User-Agent", "")[:TEXT_CHARS_MAX]
        who = self._grant.principal[:TEXT_CHARS_MAX]
        return {"protocol": request.scheme, "address": request.remote, "who": who, "sdk": agent}

    def _wait_ms(self) -> int:
        check_receiver(self._entity, self._address.sub_queue)
        if self._entity.description.requires_session and not self._address.sub_queue:
            raise sessions_required(self._entity.path)
        text = self._request.query.get("timeout", str(WAIT_S_DEFAULT))
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise BusError(Fault.ARGUMENT, "The timeout must be a whole number of seconds.")
        return min(int(text), WAIT_S_MAX) * 1000

    async def _wait(self, dispatcher: Dispatcher[Item], wait_ms: int) -> Item | None:
        waiter = Waiter(dispatcher)
        unwatch = self._namespace.catalogue.watch(partial(self._end_wait_if_refused, waiter))
        try:
            item = await waiter.wait(self._namespace.clock, wait_ms)
        finally:
            unwatch()
        if item is not None and not self._grant.allows(self._address.node, Right.LISTEN):
            dispatcher.give_back([item])  # the key was revoked, or the token expired, meanwhile
            raise unauthorized(self._address.node, Right.LISTEN)
        return item

    def _end_wait_if_refused(
        self, waiter: Waiter[Item], old: Entity | None, new: Entity | None
    ) -> None:
        """A receive that is waiting gets the answer that a new one would."""
        if old is None or old.id != self._entity.id:
            return
        try:
            if new is None:
                raise entity_not_found(old.path)
            check_receiver(new, self._address.sub_queue)
        except BusError as error:
            waiter.fail(error)

    async def _respond(
        self, status: int, delivery: ReceivedMessage, token: uuid.UUID | None, **more_headers: str
    ) -> tuple[web.StreamResponse, bool]:
        """The response, and False if a large body did not get through."""
        headers, body = http_messages.write_message(Message.decode(delivery.data), token)
        headers |= more_headers
        response: web.StreamResponse
        if delivery.payload is None:
            response = web.Response(status=status, headers=headers, body=body)
        else:
            response = web.StreamResponse(status=status, headers=headers)
        if self._request.version >= HttpVersion11:
            # As on Azure. The REST client would take Content-Length for a property.
            response.enable_chunked_encoding()
        if delivery.payload is None:
            return response, True
        content = LargeContent(self._namespace.large_bodies, delivery.payload)

        async def pieces() -> AsyncIterator[bytes]:
            await content.survey()
            if not response.chunked:
                response.content_length = content.size
            async for piece in content.pieces():
                yield piece

        return response, await stream_body(self._request, response, pieces())

    def _token(self) -> bytes:
        try:
            return uuid.UUID(self._request.match_info["token"]).bytes_le
        except ValueError:
            raise message_lock_lost() from None


Action = Callable[[_Call], Awaitable[web.StreamResponse]]
