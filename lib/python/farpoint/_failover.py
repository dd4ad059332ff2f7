"""Repeating a transfer on a new link."""

from collections.abc import Callable

from ._endpoint import Endpoint
from ._errors import Cancelled, Closed, Error, InvalidArgument, PeerLost
from ._native import Request
from ._node import Node
from ._segment import RemoteSegment


def with_failover(node: Node, peer: str, segment: str,
                  transfer: Callable[[Endpoint, RemoteSegment], Request[None]], *,
                  attempts: int = 3, timeout: float | None = None) -> None:
    """Connects, opens, calls `transfer` and flushes. If the link fails, it repeats all of that.

    The transfer must be idempotent. It raises the last attempt's error, or PeerLost if the peer has
    restarted. `timeout` is that of each connect, open and flush.
    """
    # The C++ function of this name waits without a pause, and so would be deaf to Ctrl-C.
    if attempts < 1:
        raise InvalidArgument("failover needs at least one attempt")
    incarnation = None
    for attempt in range(1, attempts + 1):
        endpoint = node.connect(peer, timeout=timeout).wait()
        if incarnation not in (None, endpoint.peer.incarnation):
            raise PeerLost(f"{peer!r} has restarted during a transfer, and its memory is new")
        try:
            remote = endpoint.open(segment, timeout=timeout).wait()
            incarnation = endpoint.peer.incarnation
            moved = transfer(endpoint, remote)
            flushed = endpoint.flush(timeout=timeout)
            moved.wait()
            return flushed.wait()
        except Exception as error:
            # The caller may reuse the buffers as soon as this raises.
            try:
                endpoint.flush(timeout=float("inf")).wait()
            except Error:
                pass
            link = endpoint.status()
            if (attempt == attempts or not isinstance(error, Error) or link is None
                    or isinstance(link, (Cancelled, Closed))):
                raise
