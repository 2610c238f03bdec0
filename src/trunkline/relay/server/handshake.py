"""Answering a WebSocket handshake, or any request that goes no further."""

from collections.abc import Callable

from aiohttp import web
from wsproto.utilities import generate_accept_token

from trunkline.gateway.http.web import account_of, error_response, take_transport
from trunkline.relay.protocol import NOT_DELIVERED, OUTCOME_HEADER, UNKNOWN
from trunkline.relay.websocket import WebSocket


class Denial(Exception):
    def __init__(self, status: int, description: str, *, may_have_run: bool = False) -> None:
        super().__init__(description)
        self.status = status
        self.may_have_run = may_have_run

    def response(self) -> web.Response:
        # WebSocket libraries show the status line and drop the body.
        reason = reason_phrase(str(self))
        response = error_response(self.status, reason)
        response.set_status(self.status, reason)
        response.headers[OUTCOME_HEADER] = UNKNOWN if self.may_have_run else NOT_DELIVERED
        return response


def reason_phrase(text: str) -> str:
    return "".join(c if " " <= c <= "~" else "?" for c in text[:512])


def require_handshake(request: web.Request) -> None:
    # `can_prepare` would log the subprotocols that a client offers, so they are left out.
    headers = request.headers.copy()
    headers.popall("Sec-WebSocket-Protocol", None)
    try:
        valid = web.WebSocketResponse().can_prepare(request.clone(headers=headers)).ok
    except ValueError:  # a key that is not ASCII
        valid = False
    if not valid:
        raise Denial(400, "This address takes only a WebSocket handshake.")


def subprotocols(request: web.Request) -> list[str]:
    offered = ",".join(request.headers.getall("Sec-WebSocket-Protocol", ())).split(",")
    return [name for name in map(str.strip, offered) if name and name == reason_phrase(name)]


def upgrade(request: web.Request, subprotocol: str | None = None) -> WebSocket:
    socket = WebSocket(client=False)
    take_over(request, socket, subprotocol)()
    return socket


def take_over(
    request: web.Request, socket: WebSocket, subprotocol: str | None = None
) -> Callable[[], None]:
    """Takes the connection from aiohttp, which cancels the handler: it must await nothing more.

    Returns the function that answers the handshake. Until then, `socket.send` waits.
    """
    account_of(request).sign_in()  # it showed a token or a ticket, or a listener accepted it
    transport = take_transport(request, socket)
    socket.pause_writing()
    accept = generate_accept_token(request.headers["Sec-WebSocket-Key"].encode()).decode()
    lines = [
        "HTTP/1.1 101 Switching Protocols",
        "Upgrade: websocket",
        "Connection: Upgrade",
        f"Sec-WebSocket-Accept: {accept}",
        *([f"Sec-WebSocket-Protocol: {subprotocol}"] if subprotocol else []),
    ]

    def answer() -> None:
        if socket.can_send:
            transport.write("\r\n".join([*lines, "", ""]).encode())
            socket.resume_writing()

    return answer
