"""One session, held in several namespaces."""

from datetime import datetime
from typing import Any

from azure.servicebus.exceptions import ServiceBusError

from trunkline.client.receiving.upstream import Upstream


class LockedSession:
    def __init__(self, upstreams: list[Upstream]) -> None:
        self._upstreams = upstreams

    @property
    def session_id(self) -> str:
        return self._common_id()

    def _common_id(self) -> str:
        """Raises if there is none, as with NEXT_AVAILABLE_SESSION in several namespaces."""
        ids = {upstream.receiver.session.session_id for upstream in self._upstreams}
        if len(ids) > 1 or (len(self._upstreams) > 1 and type(next(iter(ids))) is not str):
            raise ValueError("The namespaces may hold different sessions: use session_of(message).")
        return ids.pop()  # type: ignore[no-any-return]

    @property
    def locked_until_utc(self) -> datetime | None:
        """When the first of the locks ends."""
        sessions = [upstream.receiver.session for upstream in self._upstreams if upstream.up]
        return min(filter(None, (session.locked_until_utc for session in sessions)), default=None)

    async def _get_state(self, **options: Any) -> Any:
        self._common_id()
        return (await self._ask("get_state", first_only=True, **options))[0]

    async def _set_state(self, state: str | bytes | bytearray | None, **options: Any) -> None:
        self._common_id()
        await self._ask("set_state", state, **options)

    async def _renew_lock(self, **options: Any) -> datetime:
        times: list[datetime] = await self._ask("renew_lock", **options)
        return min(times)

    async def _ask(
        self, method: str, *args: Any, first_only: bool = False, **options: Any
    ) -> list[Any]:
        """The answers of the namespaces that are up. Raises if none is."""
        answers, errors = [], []
        for upstream in self._upstreams:
            try:
                answers.append(await upstream.call(f"session.{method}", *args, **options))
            except ServiceBusError as error:
                errors.append(error)
            if answers and first_only:
                break
        if not answers:
            raise errors[0]
        return answers
