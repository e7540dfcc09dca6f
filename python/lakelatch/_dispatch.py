"""Awaitable writes. They run in the library, and one thread takes the results of them all."""

import asyncio
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from lakelatch import _native
from lakelatch._handles import PerProcess

Start = Callable[[_native.Dispatcher, int], None]


class _Dispatch:
    def __init__(self) -> None:
        self._native, self._numbers = _native.Dispatcher(), itertools.count()
        self._futures: dict[int, Future[Any]] = {}

    def submit(self, start: Start) -> Future[Any]:
        number, future = next(self._numbers), Future[Any]()
        future.set_running_or_notify_cancel()
        if number == 0:
            threading.Thread(target=self._serve, name="lakelatch", daemon=True).start()
        self._futures[number] = future
        try:
            start(self._native, number)
        except Exception:
            del self._futures[number]
            raise
        return future

    def _serve(self) -> None:
        while True:
            number, outcome = self._native.next()
            if isinstance(outcome, BaseException):
                self._futures.pop(number).set_exception(outcome)
            else:
                self._futures.pop(number).set_result(outcome)


_dispatch = PerProcess[_Dispatch]()


async def dispatch(start: Start) -> Any:
    """The result of the write that ``start`` begins. Cancelling does not stop it."""
    return await asyncio.wrap_future(_dispatch.get(_Dispatch).submit(start))
