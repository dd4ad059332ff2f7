"""Completion queues."""

import itertools
import sys
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

from . import _native
from ._errors import Error
from ._native import Request
from ._values import Report


class Completion(NamedTuple):
    """The end of a request that was added to a Queue. `error` is None after success."""

    id: Any
    error: Error | None
    report: Report
    request: Request[Any]

    def value(self) -> Any:
        """Returns the request's value, or raises its error."""
        return self.request.wait()


class Queue:
    """Tells which of many requests have ended, from `Node.queue`. Threads may share it.

    Its cost does not depend on how many are pending. Each completion is returned once.
    """

    def __init__(self, native: _native.Queue) -> None:
        self._native = native
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._ids: dict[int, Hashable] = {}
        self._requests: dict[Hashable, dict[int, Request[Any]]] = {}

    def add(self, request: Request[Any], id: Hashable = None) -> None:
        """Keeps the request until it is returned. Several requests may share an `id`."""
        number = next(self._numbers)
        with self._lock:
            self._requests.setdefault(id, {})[number] = request
            self._ids[number] = id
        try:
            self._native.add(request, number)
        except (TypeError, Error):
            self._take(number)
            raise

    def poll(self, most: int = sys.maxsize) -> list[Completion]:
        """Returns up to `most` completions, and never blocks."""
        return self._completions(self._native.poll(most))

    def wait(self, timeout: float | None = None, most: int = sys.maxsize) -> list[Completion]:
        """Blocks until there is a completion, and returns none after `timeout`.

        It raises Closed once the node has closed and the queue is empty.
        """
        return self._completions(self._native.wait(timeout, most))

    def cancel(self, id: Hashable) -> int:
        """Cancels the pending requests with this id, and counts them. Each gets its completion."""
        with self._lock:
            requests = list(self._requests.get(id, {}).values())
        pending = [request for request in requests if not request.done()]
        for request in pending:
            request.cancel()
        return len(pending)

    def fileno(self) -> int:
        """Returns a descriptor that is readable while completions wait. Do not read or close it."""
        return self._native.fd()

    def __len__(self) -> int:
        """The number of requests whose completions have not been returned."""
        return len(self._ids)

    def _take(self, number: int) -> tuple[Hashable, Request[Any]]:
        with self._lock:
            id = self._ids.pop(number)
            request = self._requests[id].pop(number)
            if not self._requests[id]:
                del self._requests[id]
        return id, request

    def _completions(self, ended: list[tuple[int, Error | None, Any]]) -> list[Completion]:
        completions = []
        for number, error, report in ended:
            id, request = self._take(number)
            request.done()  # This returns its buffer.
            completions.append(Completion(id, error, Report(*report), request))
        return completions
