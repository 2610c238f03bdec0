"""Chooses a message's targets by SQL filters, which mean what they do in a subscription's rule."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trunkline.federation.errors import Rejected, SetupError
from trunkline.federation.flow import Destination
from trunkline.federation.message import Message
from trunkline.rules import EvaluationError, Facts, compile_filter
from trunkline.servicebus.annotations import ENQUEUED_TIME, SEQUENCE_NUMBER
from trunkline.servicebus.errors import BusError
from trunkline.servicebus.rule_descriptions import SqlFilter


@dataclass(frozen=True)
class Route:
    test: Callable[[Facts], bool]
    destinations: Sequence[Destination]


def compile_where(expression: str, field: str) -> Callable[[Facts], bool]:
    try:
        return compile_filter(SqlFilter(expression))
    except BusError as error:
        raise SetupError(field, str(error)) from None


@dataclass(frozen=True)
class Routing:
    routes: Sequence[Route]
    otherwise: Sequence[Destination]

    def __call__(self, message: Message) -> Sequence[Destination]:
        """Every route that matches counts, and a target that several name gets one copy."""
        annotations = message.amqp.annotations
        facts = Facts(
            message.amqp,
            annotations.get(SEQUENCE_NUMBER, 0),
            annotations.get(ENQUEUED_TIME) or int(time.time() * 1000),
            len(message.amqp.body),
        )
        try:
            chosen = [to for route in self.routes if route.test(facts) for to in route.destinations]
        except EvaluationError as error:
            raise Rejected("FilterException", str(error)) from None
        return list(dict.fromkeys(chosen)) or self.otherwise
