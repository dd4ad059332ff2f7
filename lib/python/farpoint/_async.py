"""Awaiting requests, and their callbacks. An event loop watches one completion queue per node."""

import asyncio
import itertools
import logging
import os
import sys
import threading
from collections.abc import Callable, Generator
from typing import Any
from weakref import WeakValueDictionary

from . import _native
from ._errors import Closed
from ._native import Request

# An idle watcher keeps its node alive, so it stays only for a program that awaits in a loop.
LINGER = 0.05
# A node that is closing makes no queue, so its last requests are polled.
POLL_INTERVAL = 0.002


class Watcher:
    """Only its event loop refers to it, so it goes when that is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop, node: _native.Node) -> None:
        self.loop = loop
        self.key = (id(loop), id(node))
        self.queue = node.queue()
        self.numbers = itertools.count()
        self.callbacks: dict[int, Callable[[], object]] = {}
        self.lingers = False
        loop.add_reader(self.queue.fd(), self.deliver)

    def add(self, request: Request[Any], callback: Callable[[], object]) -> None:
        number = next(self.numbers)
        self.queue.add(request, number)
        self.callbacks[number] = callback

    def deliver(self) -> None:
        for number, _error, _report in self.queue.poll(sys.maxsize):
            self.callbacks.pop(number)()
        if not self.callbacks and not self.lingers:
            self.lingers = True
            self.loop.call_later(LINGER, self.leave_if_idle)

    def leave_if_idle(self) -> None:
        self.lingers = False
        if not self.callbacks:
            self.loop.remove_reader(self.queue.fd())
            del watchers[self.key]


watchers: WeakValueDictionary[tuple[int, int], Watcher] = WeakValueDictionary()


def watch(loop: asyncio.AbstractEventLoop, request: Request[Any],
          callback: Callable[[], object]) -> None:
    """Runs `callback` in the loop once the request has ended. Call it on the loop's thread."""
    watcher = watchers.get((id(loop), id(request._node)))
    if watcher is None:
        try:
            watcher = Watcher(loop, request._node)
        except Closed:
            if request.done():
                callback()
            else:
                loop.call_later(POLL_INTERVAL, watch, loop, request, callback)
            return
        watchers[watcher.key] = watcher
    watcher.add(request, callback)


async def until_ended(request: Request[Any]) -> Any:
    if not request.done():
        loop = asyncio.get_running_loop()
        ended = loop.create_future()

        def wake() -> None:
            if not ended.done():
                ended.set_result(None)

        watch(loop, request, wake)
        try:
            await ended
        except asyncio.CancelledError:
            request.cancel()
            raise
    return request.wait()


def awaiter(request: Request[Any]) -> Generator[Any, None, Any]:
    return until_ended(request).__await__()


class CallbackThread:
    """One thread for the callbacks of all nodes, which starts when it is first needed."""

    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.loop: asyncio.AbstractEventLoop | None = None

    def running_loop(self) -> asyncio.AbstractEventLoop:
        with self.lock:
            if self.loop is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="farpoint-callback",
                                 daemon=True).start()
                self.loop = loop
            return self.loop


callback_thread = CallbackThread()


def call_when_ended(call: tuple[Request[Any], Callable[[Request[Any]], object]]) -> None:
    request, callback = call
    request._node.identity()  # This raises in a forked child, whose thread would only log it.

    def run() -> None:
        try:
            callback(request)
        except BaseException:  # Not even sys.exit may end the thread that all callbacks share.
            logging.getLogger("farpoint").exception("a request's callback raised")

    loop = callback_thread.running_loop()
    loop.call_soon_threadsafe(watch, loop, request, run)
