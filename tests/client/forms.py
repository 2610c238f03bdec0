"""Lets one test drive the sync and the async form of a piece."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import azure.servicebus
import azure.servicebus.aio

import trunkline.client
import trunkline.client.aio


class SyncForm:
    name = "sync"
    library = trunkline.client
    sdk = azure.servicebus

    def __init__(self):
        self._opened = []

    def __getattr__(self, piece):
        """`form.Outbox(...)` builds a piece, and closes it when the test ends."""

        def build(*args, **kwargs):
            built = self.call(getattr(self.library, piece), *args, **kwargs)
            if hasattr(built, "close"):
                self._opened.append(built)
            return built

        return build

    def client(self, connection_string, **options):
        make = self.sdk.ServiceBusClient.from_connection_string
        return self.call(make, connection_string, **options)

    def call(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def fake(self, handler):
        return handler

    def close(self):
        # Side by side, since the SDK takes a second to close each handler.
        with ThreadPoolExecutor(max(1, len(self._opened))) as pool:
            list(pool.map(lambda piece: piece.close(), self._opened))


class AsyncForm(SyncForm):
    name = "async"
    library = trunkline.client.aio
    sdk = azure.servicebus.aio

    def __init__(self):
        super().__init__()
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def call(self, function, *args, **kwargs):
        async def call():
            result = function(*map(_unwrap, args), **{k: _unwrap(v) for k, v in kwargs.items()})
            return await result if inspect.isawaitable(result) else result

        return self.wrap(asyncio.run_coroutine_threadsafe(call(), self.loop).result())

    def wrap(self, value):
        has_async = any(
            inspect.iscoroutinefunction(getattr(type(value), method, None))
            for method in ("close", "wait", "get_state")
        ) or hasattr(type(value), "receiver")
        return _Blocking(self, value) if has_async else value

    def fake(self, handler):
        return _Async(handler)

    def close(self):
        super().close()

        async def end():
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(tasks, timeout=5)

        self.call(end)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


class _Blocking:
    """An async object whose methods a test calls as if they were sync."""

    def __init__(self, form, target):
        self._form, self._target = form, target

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if callable(value):
            return lambda *args, **kwargs: self._form.call(value, *args, **kwargs)
        return self._form.wrap(value)

    def __iter__(self):
        while message := self._form.call(anext, self._target, None):
            yield message


class _Async:
    """A blocking fake, with the async methods that the SDK's async handlers have."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        value = getattr(self._target, "__enter__" if name == "__aenter__" else name)
        if not callable(value):
            return value

        async def method(*args, **kwargs):
            return await asyncio.to_thread(value, *args, **kwargs)

        return method


def _unwrap(value):
    if isinstance(value, list):
        return [_unwrap(item) for item in value]
    return value._target if isinstance(value, _Blocking) else value
