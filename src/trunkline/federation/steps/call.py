"""Calls a function of the user's."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationInfo, model_validator

from trunkline.federation.errors import Rejected, describe
from trunkline.federation.message import Message
from trunkline.federation.steps import Step


class Call(Step):
    waits: ClassVar[bool] = True

    call: str = Field(pattern=r"^[\w.]+:[\w.]+$")
    threads: int = Field(1, ge=1, le=64)  # one, so that a plain function need not be thread-safe
    _function: Callable[[Message], Any]
    _threads: ThreadPoolExecutor

    @model_validator(mode="after")
    def _load(self, info: ValidationInfo) -> Self:
        if (folder := str(Path(info.context or ".").absolute())) not in sys.path:
            sys.path.insert(0, folder)
        try:
            self._function = resolve_name(self.call.replace(".py:", ":"))
            inspect.signature(self._function).bind(None)
        except Exception as error:
            raise ValueError(f"cannot call {self.call} with a message: {describe(error)}") from None
        self._threads = ThreadPoolExecutor(self.threads, "step")
        return self

    async def apply(self, message: Message) -> Sequence[Message]:
        try:
            result = await self._invoke(message)
        except SystemExit:
            raise Rejected("StepFailed", f"{self.call} tried to exit.") from None
        # A function that changes the message and forgets to return it must not lose it.
        if result is None:
            return [message]
        messages = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(each, Message) for each in messages):
            raise Rejected("StepFailed", f"{self.call} must return a Message, a list or None.")
        return messages

    async def _invoke(self, message: Message) -> Any:
        if inspect.iscoroutinefunction(self._function):
            return await self._function(message)
        # On a thread, because locks must be renewed while it blocks.
        loop = asyncio.get_running_loop()
        result = await loop.run_in_executor(self._threads, self._call_plain, message)
        return await result if inspect.isawaitable(result) else result

    def _call_plain(self, message: Message) -> Any:
        try:
            return self._function(message)
        except StopIteration as error:  # a future cannot hold this one, and would never finish
            raise Rejected("StepFailed", describe(error)) from None

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
