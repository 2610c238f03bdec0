"""The `$cbs` node, at which a client puts its tokens."""

from trunkline.amqp.types import Int, Symbol
from trunkline.gateway import auth, refusals
from trunkline.gateway.amqp.peer import Peer
from trunkline.gateway.amqp.replies import Reply
from trunkline.gateway.amqp.request_decoding import Request
from trunkline.servicebus import management as names
from trunkline.servicebus import sas
from trunkline.servicebus.addresses import parse_address
from trunkline.servicebus.entities import Right
from trunkline.servicebus.errors import BusError, Fault

REQUEST_BYTES_MAX = 64 * 1024
CREDIT = 100
_KEPT_LENGTH_MAX = 2048  # a connection keeps each audience, and the path that its signature is for


async def serve(peer: Peer, request: Request, transaction: object) -> Reply:
    auth.caller.set(peer.account)
    try:
        await _put_token(peer, request)
    except BusError as error:
        refusals.count(error.fault)
        status = {
            names.CBS_STATUS_CODE: Int(error.fault.status),
            names.CBS_STATUS_DESCRIPTION: error.description,
            names.CBS_ERROR_CONDITION: Symbol(error.fault.condition),
        }
    else:
        status = {names.CBS_STATUS_CODE: Int(202), names.CBS_STATUS_DESCRIPTION: "Accepted"}
    return Reply(status)


async def _put_token(peer: Peer, request: Request) -> None:
    if peer.account.closed:
        raise BusError(Fault.BUSY, "The connection has ended.")
    if request.application_properties.get(names.OPERATION) != names.PUT_TOKEN:
        raise BusError(Fault.NOT_IMPLEMENTED, "The only operation of $cbs is put-token.")
    audience = request.application_properties.get("name")
    token = request.body()
    if isinstance(token, bytes):
        token = token.decode(errors="replace")
    if not isinstance(audience, str) or not isinstance(token, str):
        raise BusError(Fault.ARGUMENT, "put-token needs a name, and the token as its body.")
    if max(len(audience), len(token) if token.startswith(sas.PREFIX) else 0) > _KEPT_LENGTH_MAX:
        raise BusError(
            Fault.ARGUMENT,
            f"An audience or a shared access signature may have {_KEPT_LENGTH_MAX} characters.",
        )

    address = parse_address(audience)
    grant = await peer.authority.verify_token(token, address.node)
    if peer.connection.closed:
        return
    # Azure reports a missing entity here already. We do so only to those whom it is meant for.
    namespace, path = peer.namespace, address.path
    missing = path and not (namespace.catalogue.find(path) or namespace.temporaries.find(path))
    if missing and any(grant.allows(address.node, right) for right in Right):
        await peer.namespace.refresh()
        peer.find_target(address.path)
    if not peer.connection.closed:
        peer.guard.put(address.node, grant)
