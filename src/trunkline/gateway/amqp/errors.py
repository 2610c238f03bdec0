"""A BusError in AMQP's terms, and the outcome that answers a transfer."""

from trunkline.amqp.delivery import Transfer
from trunkline.amqp.errors import AmqpError
from trunkline.amqp.receiver import Receiver
from trunkline.amqp.states import Outcome, Rejected, State, Transactional
from trunkline.gateway import refusals
from trunkline.servicebus.errors import BusError


def amqp_error(error: BusError) -> AmqpError:
    refusals.count(error.fault)
    return AmqpError(error.fault.condition, error.description)


def rejected(error: AmqpError | BusError) -> Rejected:
    return Rejected(error if isinstance(error, AmqpError) else amqp_error(error))


def settle_transfer(link: Receiver, transfer: Transfer, state: State) -> None:
    if not transfer.settled:
        link.settle([transfer.id], state)
    elif isinstance(state, Rejected):
        link.detach(state.error)  # the only way to tell a sender that wants no outcomes


def answer_to(request: State | None, outcome: Outcome) -> State:
    """A request in a transaction is answered in the same wrapper, unless it failed.

    The SDKs look for an error only in a bare `rejected`.
    """
    failed = isinstance(outcome, Rejected) and outcome.error is not None
    if isinstance(request, Transactional) and not failed:
        return Transactional(request.txn_id, outcome)
    return outcome
