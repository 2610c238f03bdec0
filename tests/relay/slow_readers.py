"""A reader stops while far more is on offer than the relay's processes may grow by."""

import asyncio
import os

from tests.relay.support import Flood
from tests.support.usage import resident_mib
from trunkline.relay import Caller, Listener, Response

FLOOD_MIB = int(os.environ.get("RELAY_FLOOD_MIB", 96))
GROWTH_MIB_MAX = 16
WAYS = ["one message", "upload", "download"]


async def prove(way, name, listen_at, send_at, pids):
    flood, sources, finished = Flood(FLOOD_MIB), asyncio.Queue(), asyncio.Event()

    async def on_connection(offer):
        socket = await offer.accept()
        sources.put_nowait(chunks_of(socket))
        await finished.wait()

    async def on_request(request):
        if request.method == "POST":
            sources.put_nowait(request.body)
            await finished.wait()
        return Response(200, flood if request.path == "/flood" else b"")

    async def send():
        if way == "one message":
            async with await caller.connect() as socket:
                async for chunk in flood:
                    await socket.send(chunk, last=False)
                await socket.send(b"")
        elif way == "upload":
            await caller.request("POST", body=flood)
        else:
            async with caller.stream("GET", "/flood") as response:
                sources.put_nowait(response.content.iter_any())
                await finished.wait()

    listener = Listener(listen_at, name, on_request=on_request, on_connection=on_connection)
    async with listener, Caller(send_at, name) as caller:
        await caller.request("GET")
        before = [resident_mib(pid) for pid in pids]
        sending = asyncio.create_task(send())
        source = await sources.get()
        await flood.stalls()
        assert (await caller.request("GET")).status == 200  # others are not held up
        growth = max(resident_mib(pid) - was for pid, was in zip(pids, before, strict=True))
        print(f"{way}: stalled after {flood.taken} MiB; a relay grew by {growth:.1f} MiB")
        assert growth < GROWTH_MIB_MAX
        await flood.arrives_as(source)
        finished.set()
        await sending


async def chunks_of(socket):
    while chunk := await socket.read():
        yield chunk
