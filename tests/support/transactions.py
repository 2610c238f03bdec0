"""The client's side of a transaction as an SDK or JMS has it. `trunkline.remote` has neither."""

import asyncio
import uuid

from tests.amqp.peers import encode_control
from trunkline.amqp.performatives import SEND_UNSETTLED, Attach
from trunkline.amqp.states import Declare, Discharge, Rejected, Transactional
from trunkline.amqp.termini import Coordinator, Source, Target
from trunkline.remote.errors import OutcomeUnknown, Refused, from_answer, from_ending
from trunkline.remote.links import RemoteLink
from trunkline.remote.requests import begin
from trunkline.servicebus.management import TRANSFER_DESTINATION


class _Asker(RemoteLink):
    """A sender whose caller gets each delivery's final state, or the error that stands for it."""

    refusal = staticmethod(from_answer)

    def __init__(self, connection, target, timeout_s, properties):
        name = uuid.uuid4().hex
        attach = Attach(name, Source(name), target, SEND_UNSETTLED, properties=properties)
        super().__init__(begin(connection).attach_sender(attach), timeout_s)
        self.link.handler = self
        self._answers = {}
        self._has_credit = asyncio.Event()

    async def ready(self):
        await self.wait_attached(self.timeout_s)
        await self._has_credit.wait()
        return self

    def ask(self, payload, state=None):
        answer, tag = asyncio.get_running_loop().create_future(), uuid.uuid4().bytes
        if self.link.ended:
            answer.set_result(self.unavailable())
        else:
            self._answers[tag] = answer
            self.link.send([(tag, payload)], state=state)
        return answer

    def on_sendable(self, link):
        self._has_credit.set()

    def on_dispositions(self, link, deliveries, state, settled):
        for delivery in deliveries:
            answer = self.refusal(state.error) if isinstance(state, Rejected) else state
            self._answers.pop(delivery.tag).set_result(answer)

    def on_link_end(self, link, error):
        super().on_link_end(link, error)
        self._has_credit.set()
        while self._answers:
            answer = self._answers.popitem()[1]
            if not answer.done():
                answer.set_result(from_ending(OutcomeUnknown, error))


class _JmsAsker(_Asker):
    """JMS takes every rejection for a rollback, whatever its reason."""

    @staticmethod
    def refusal(error):
        return from_ending(Refused, error)


class Controller:
    def __init__(self, coordinator, senders):
        self._coordinator, self._senders = coordinator, senders

    @classmethod
    async def open(cls, bus, receiver, via, target):
        await bus.authorize(target)
        connection, timeout_s = receiver.link.session.connection, bus.timeout_s
        coordinator = await _Asker(connection, Coordinator(), timeout_s, {}).ready()
        sender = _Asker(connection, Target(via), timeout_s, {TRANSFER_DESTINATION: target})
        return cls(coordinator, {target: await sender.ready()})

    @classmethod
    async def open_as_jms(cls, bus, receiver, targets):
        connection, senders = receiver.link.session.connection, {}
        local = Coordinator(["amqp:local-transactions"])
        coordinator = await _JmsAsker(connection, local, bus.timeout_s, {}).ready()
        for target in targets:
            await bus.authorize(target)
            senders[target] = await _JmsAsker(connection, Target(target), bus.timeout_s, {}).ready()
        return cls(coordinator, senders)

    @property
    def ended(self):
        return any(each.link.ended for each in (self._coordinator, *self._senders.values()))

    async def declare(self):
        return (await self._control(Declare())).txn_id

    def send(self, txn_id, message, target=None):
        sender = self._senders[target or next(iter(self._senders))]
        return sender.ask(message, Transactional(txn_id))

    async def discharge(self, txn_id, fail):
        await self._control(Discharge(txn_id, fail))

    async def _control(self, control):
        answer = await self._coordinator.ask(encode_control(control))
        if isinstance(answer, Exception):
            raise answer
        return answer
