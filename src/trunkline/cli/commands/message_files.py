"""Files through `send` and `receive`, by way of a claim check's store."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from rich import progress
from rich.console import Console

from trunkline.amqp.message import Message
from trunkline.claims.claim import MEMBER, PROPERTY
from trunkline.claims.codec import ClaimCodec
from trunkline.claims.destinations import name_of
from trunkline.claims.errors import ClaimError
from trunkline.claims.payload import Payload
from trunkline.claims.store import Lifetime
from trunkline.cli.display import printable, sync_output, write
from trunkline.payloads import StoreUnavailable
from trunkline.remote.errors import RemoteError
from trunkline.remote.links import Received
from trunkline.remote.operations import Operations
from trunkline.remote.receiver import RemoteReceiver
from trunkline.server.errors import UserError
from trunkline.servicebus import annotations
from trunkline.servicebus.connection_string import ConnectionString
from trunkline.servicebus.message_json import bare_body

T = TypeVar("T")

_CLAIM_START = f'{{"{MEMBER}":'.encode()
_RENEW_EVERY_S = 1.5  # The shortest lock lasts five seconds.


class WatchedClaimCheck:
    """A claim check that shows its progress on a terminal, and that Ctrl-C can stop."""

    def __init__(self, store: str, spool_folder: Path | None = None) -> None:
        self._advance: Callable[[int], object] = lambda _: None
        self._stopped = False
        try:
            self.codec = ClaimCodec(
                store,
                spool_folder=spool_folder,
                encryption_keys=_keys("TRUNKLINE_CLAIM_ENCRYPTION_KEYS"),
                signing_keys=_keys("TRUNKLINE_CLAIM_SIGNING_KEYS"),
                on_progress=self._progressed,
            )
        except ValueError as error:
            raise UserError(str(error)) from None

    async def run(self, label: str, size: int | None, work: Callable[..., T], *args: Any) -> T:
        console = Console(stderr=True)
        bar = progress.Progress(
            *(progress.TextColumn(label), progress.BarColumn(), progress.DownloadColumn()),
            *(progress.TransferSpeedColumn(), progress.TimeRemainingColumn()),
            console=console,
            disable=not console.is_terminal,
        )
        task = bar.add_task(label, total=size)
        self._advance = lambda count: bar.advance(task, count)
        try:
            with contextlib.nullcontext() if bar.disable else bar:
                return await asyncio.to_thread(work, *args)
        except asyncio.CancelledError:
            self._stopped = True
            raise

    def _progressed(self, count: int) -> None:
        if self._stopped:
            raise UserError("Interrupted.")
        self._advance(count)


async def check_in(
    store: str, file: Path, template: Message, namespace: ConnectionString
) -> tuple[Message, bytes]:
    """The message and body to send: a claim, or the file's own bytes if it is small."""
    transfer = WatchedClaimCheck(store)
    life = Lifetime(
        template.annotations.get(annotations.SCHEDULED_ENQUEUE_TIME),
        template.header.ttl if template.header else None,
    )
    try:
        payload = Payload.of(file)
        claim = await transfer.run(
            "Sending", payload.size, transfer.codec.sending.claim, payload, life
        )
        if claim:
            await asyncio.to_thread(transfer.codec.sending.address, claim, [name_of(namespace)])
    except (StoreUnavailable, ValueError) as error:
        raise UserError(f"Nothing was sent: {error}") from None
    if claim is None:
        return template, payload.read()
    marked = template.application_properties | {PROPERTY: claim.id}
    return replace(template, application_properties=marked), claim.to_body()


class Saver:
    """Writes each message's payload to a file, into a folder, or (None) to standard output."""

    def __init__(self, destination: Path | None, store: str | None, *, several: bool) -> None:
        self._destination = destination
        self._several = several
        folder = destination and (destination if destination.is_dir() else destination.parent)
        if folder and not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
        if destination and destination != folder:
            if several:
                raise UserError("For more than one message, --file must name a folder.")
            _refuse_to_replace(destination)
        # Spooled beside its destination, a payload is moved there and not copied.
        self._transfer = WatchedClaimCheck(store, folder) if store else None

    async def save_all(
        self,
        receiver: RemoteReceiver,
        operations: Operations,
        count_max: float,
        wait_s: float | None,
    ) -> int:
        taken = 0
        while taken < count_max and (messages := await receiver.receive(1, wait_s)):
            await self._save(receiver, operations, messages[0])
            taken += 1
        return taken

    async def _save(self, receiver: RemoteReceiver, operations: Operations, one: Received) -> None:
        """Settles the message too. Unless its claim is at fault, a failure costs no delivery."""
        try:
            async with _renewing(receiver, operations, one):
                payloads = await self._payloads(one)
                for number, payload in enumerate(payloads):
                    name = f"{one.sequence_number}{f'-{number + 1}' if len(payloads) > 1 else ''}"
                    await asyncio.to_thread(self._write, payload, name, len(payloads))
        except ClaimError as error:
            [failure] = await receiver.dead_letter([one], str(error.reason), error.description)
            fate = "could not be dead-lettered" if failure else "was dead-lettered"
            raise UserError(f"Message {one.sequence_number} {fate}. {error}") from None
        except BaseException as error:
            receiver.release([one])
            if isinstance(error, StoreUnavailable):
                raise UserError(f"The message stays in its queue: {error}") from None
            raise
        [failure] = await receiver.complete([one])
        if failure:
            raise UserError(f"Written out, but may be delivered again. {failure}")
        if self._transfer:
            self._transfer.codec.done(payloads)

    async def _payloads(self, received: Received) -> list[Payload]:
        body, properties = bare_body(received.payload), received.message.application_properties
        if self._transfer is None:
            if PROPERTY in properties or body.startswith(_CLAIM_START):
                raise UserError("The message is a claim: name its store with --claim-store.")
            return [Payload.of(body)]
        receiving = self._transfer.codec.receiving
        references = receiving.references(body, properties)
        if references is None:
            return [Payload.of(body)]
        size = sum(reference.size or 0 for reference in references) or None
        return await self._transfer.run("Receiving", size, receiving.fetch, references)

    def _write(self, payload: Payload, name: str, siblings: int) -> None:
        path = self._destination
        if path is None:
            for chunk in payload.chunks():
                write(chunk)
            write(b"\n" if self._several or siblings > 1 else b"")
            sync_output()
            return
        if path.is_dir():
            path /= name
        elif siblings > 1:
            raise UserError("The message announces several blobs: --file must name a folder.")
        _refuse_to_replace(path)
        payload.save(path)
        write(printable(f"Saved {payload.size:,} bytes to {path}.") + "\n")


@contextlib.asynccontextmanager
async def _renewing(
    receiver: RemoteReceiver, operations: Operations, message: Received
) -> AsyncIterator[None]:
    async def renew() -> None:
        while receiver.session_id is None:  # A session's lock is the caller's to keep.
            await asyncio.sleep(_RENEW_EVERY_S)
            with contextlib.suppress(RemoteError):  # The settlement will tell.
                await operations.renew_locks([message.lock_token], receiver.link.name)

    task = asyncio.create_task(renew())
    try:
        yield
    finally:
        task.cancel()


def _refuse_to_replace(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists, and may be the only copy of an earlier message.")


def _keys(variable: str) -> list[str] | None:
    text = os.environ.get(variable)
    return None if text is None else text.split(",")
