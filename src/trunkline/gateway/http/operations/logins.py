"""Who is signed in to the console.

A login keeps the credential that it was made with and verifies it at each request, so it ends when
its key is revoked. The browser holds only a random name for it, which opens nothing but this API.

A request may come to any node or worker. So each is told of a login, and asks all the others at
each use: it may have started since, or have missed the sign-out. A link stays with the node that
made it, so that it can be taken only once.
"""

import secrets
import time
from typing import NamedTuple

from trunkline.gateway.auth import Authority, Grant, refusal, refused_sign_in
from trunkline.gateway.http.operations.expiring import Expiring
from trunkline.routing.nodes import GLANCE_S, PATIENCE_S, Nodes

SCHEME = "Console "
LOGIN_LIFE_S = 12 * 3600
LINK_LIFE_S = 120
LOGINS_MAX = 1000

_NAME_LENGTH = 43  # of 32 random bytes


class _Login(NamedTuple):
    ends_s: float
    key_name: str | None  # None if the secret is a token
    secret: str


_SIGNED_OUT = _Login(0, None, "")


class Logins:
    def __init__(self, authority: Authority, nodes: Nodes) -> None:
        self._authority = authority
        self._nodes = nodes
        self._logins: Expiring[_Login] = Expiring(LOGIN_LIFE_S, LOGINS_MAX)
        self._links: Expiring[str] = Expiring(LINK_LIFE_S, LOGINS_MAX)
        nodes.answer("login.keep", lambda said: self._keep(said[0], _Login(*said[1:])))
        nodes.answer("login.find", lambda name: list(self._logins.get(name) or ()))
        nodes.answer("login.take_link", self._links.pop)

    async def grant(self, header: str | None, path: str) -> Grant:
        """For an Authorization header, which holds a login or any token of the namespace's."""
        if not header:
            raise refusal("The request has no token. Send one in the Authorization header.")
        if not header.startswith(SCHEME):
            return await self._authority.verify_token(header, path)
        login = await self._find(header.removeprefix(SCHEME))
        if login.ends_s <= time.time():
            raise refused_sign_in("You are no longer signed in.")
        return await self._verify(login)

    async def with_key(self, name: str, key: str) -> str:
        return await self._begin(name, key)

    async def with_token(self, token: str) -> str:
        return await self._begin(None, token)

    async def with_link(self, code: str) -> str:
        taken = await self._nodes.ask("login.take_link", code[: _NAME_LENGTH + 1])
        token = next(filter(None, taken.replies.values()), None)
        if token is None:
            raise refused_sign_in("That link was used already, or is over two minutes old.")
        return await self._begin(None, token)

    async def new_link(self, token: str) -> str:
        await self._authority.verify_token(token)
        self._links.put(code := secrets.token_urlsafe(32), token)
        return code

    async def end(self, header: str) -> None:
        if header.startswith(SCHEME):
            await self._nodes.ask("login.keep", [header.removeprefix(SCHEME), *_SIGNED_OUT])

    async def _begin(self, key_name: str | None, secret: str) -> str:
        login = _Login(time.time() + LOGIN_LIFE_S, key_name, secret)
        await self._verify(login)
        self._keep(name := secrets.token_urlsafe(32), login)
        self._nodes.tell("login.keep", [name, *login])
        return name

    async def _find(self, name: str) -> _Login:
        patience_s = GLANCE_S if self._logins.get(name) else PATIENCE_S
        found = await self._nodes.ask("login.find", name[: _NAME_LENGTH + 1], patience_s=patience_s)
        for known in filter(None, found.replies.values()):
            self._keep(name, _Login(*known))
        return self._logins.get(name) or _SIGNED_OUT

    def _keep(self, name: str, login: _Login) -> None:
        """A sign-out wins, in whichever order the two are heard of."""
        known = self._logins.get(name)
        if known is None or login.ends_s < known.ends_s:
            self._logins.put(name, login)

    async def _verify(self, login: _Login) -> Grant:
        if login.key_name is None:
            return await self._authority.verify_token(login.secret)
        return self._authority.verify_key(login.key_name, login.secret)
