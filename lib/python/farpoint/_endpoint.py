"""Operations on a peer."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any, Literal

from . import _layout, _native
from ._batch import Indices
from ._errors import Error, InvalidArgument
from ._native import RemoteAddress, Request
from ._segment import Memory, RemoteSegment, Segment, registered
from ._values import Peer, as_bytes

Bits = Literal[32, 64]
# The values of farpoint::GpuWork::Kind.
NO_WORK, EVENT, STREAM = range(3)


class Atomic(IntEnum):
    ADD = 0
    AND = 1
    OR = 2
    XOR = 3
    SWAP = 4
    COMPARE_SWAP = 5


def gpu_work(after: Any) -> tuple[int, int]:
    """Only streams are taken: the transfer would borrow an event that Python may destroy."""
    if after is None:
        return NO_WORK, 0
    if hasattr(after, "__cuda_stream__"):
        return STREAM, after.__cuda_stream__()[1]
    if hasattr(after, "cuda_stream"):
        return STREAM, after.cuda_stream
    raise TypeError(f"`after` must be a CUDA stream, not a {type(after).__name__}")


def page_batch(local: Memory | Segment, remote: RemoteSegment, local_pages: Indices,
               remote_pages: Indices, regions: range | None,
               page_size: int | None) -> _native.Batch:
    memory = registered(local)
    mine, theirs = ((list(pages) if isinstance(pages, Iterator) else pages, 0, 0, 0, None)
                    for pages in (local_pages, remote_pages))
    batch = _native.Batch()
    for first, count, size in _layout.plan_pages(memory._runs, remote._runs, regions, page_size):
        batch._add_pages(memory._native, remote._native, size, 1, first, count, mine, theirs)
    return batch


class Endpoint:
    """Posts operations to one run of a peer, from `Node.connect`.

    Each call returns a Request at once, which reports the operation's failure. `timeout` is how
    long the operation may go without progress, and overrides the node's. Once the link has failed,
    the Endpoint stays failed: connect again.
    """

    def __init__(self, native: _native.Endpoint) -> None:
        self._native = native

    @property
    def peer(self) -> Peer:
        """The node at the other end."""
        return Peer(*self._native.peer())

    def status(self) -> Error | None:
        """Returns None while the Endpoint is usable, and otherwise the error that ended it."""
        return self._native.status()

    def open(self, name: str, *, timeout: float | None = None) -> Request[RemoteSegment]:
        """Opens the peer's segment. It waits for that to appear, and then fails with NotFound.

        With `timeout=0` it only asks the peer, and fails with NotFound if the segment is not there.
        """
        return self._native.open(name, timeout)._convert(RemoteSegment)

    def put(self, source: object, to: RemoteAddress | None = None, *,
            notify: bytes | str | None = None, timeout: float | None = None, after: object = None,
            grant: int = 0) -> Request[None]:
        """Writes a buffer or a MemorySlice to the address `to`, or the blocks of a Batch.

        Do not change the source until the request has ended. Once it has succeeded, the bytes are
        visible at the peer.

        notify: A notification that arrives after these bytes and this Endpoint's earlier ones.
        after: A CUDA stream, whose work so far must end before the transfer starts.
        grant: The `Grant.id` under which the owner allows the transfer.
        """
        if notify is None and after is None:
            return self._native.put(source, to, None, timeout, NO_WORK, 0, grant)
        return self._native.put(source, to, None if notify is None else as_bytes(notify), timeout,
                                *gpu_work(after), grant)

    def get(self, into: object, source: RemoteAddress | None = None, *,
            notify: bytes | str | None = None, timeout: float | None = None, after: object = None,
            grant: int = 0) -> Request[None]:
        """Fills a buffer or a MemorySlice from the address `source`, or the blocks of a Batch.

        The options are those of `put`. The call raises ReadOnly for a read-only buffer.
        """
        if notify is None and after is None:
            return self._native.get(into, source, None, timeout, NO_WORK, 0, grant)
        return self._native.get(into, source, None if notify is None else as_bytes(notify), timeout,
                                *gpu_work(after), grant)

    def put_pages(self, local: Memory | Segment, remote: RemoteSegment, local_pages: Indices,
                  remote_pages: Indices, *, regions: range | None = None,
                  page_size: int | None = None, notify: bytes | str | None = None,
                  timeout: float | None = None, after: object = None,
                  grant: int = 0) -> Request[None]:
        """Writes the i-th local page to the i-th remote one, in every region, as one transfer.

        A page is an index along a tensor's first dimension. The call raises InvalidArgument unless
        the two sides agree in their dtype and their other dimensions.

        regions: Moves only these, such as `range(8, 16)`.
        page_size: The bytes of a page. It is needed if either side is plain bytes.
        """
        return self.put(page_batch(local, remote, local_pages, remote_pages, regions, page_size),
                        notify=notify, timeout=timeout, after=after, grant=grant)

    def get_pages(self, local: Memory | Segment, remote: RemoteSegment, local_pages: Indices,
                  remote_pages: Indices, *, regions: range | None = None,
                  page_size: int | None = None, notify: bytes | str | None = None,
                  timeout: float | None = None, after: object = None,
                  grant: int = 0) -> Request[None]:
        """Reads the i-th remote page into the i-th local one. See `put_pages`."""
        return self.get(page_batch(local, remote, local_pages, remote_pages, regions, page_size),
                        notify=notify, timeout=timeout, after=after, grant=grant)

    def _atomic(self, operation: Atomic, at: RemoteAddress, value: int, expected: int, bits: int,
                timeout: float | None) -> Request[int]:
        if bits not in (32, 64):
            raise InvalidArgument(f"an atomic works on 32 or 64 bits, not on {bits}")
        size = 1 << bits
        for operand in (value, expected):
            if not -size // 2 <= operand < size:
                raise InvalidArgument(f"{operand} does not fit into {bits} bits")
        start = self._native.atomic64 if bits == 64 else self._native.atomic32
        return start(int(operation), at, int(value) % size, int(expected) % size, timeout)

    def fetch_add(self, at: RemoteAddress, value: int, *, bits: Bits = 64,
                  timeout: float | None = None) -> Request[int]:
        """Adds to an aligned word, and yields its previous value, unsigned, as every atomic does.

        A negative value subtracts. An atomic is never retried, and may take effect though it fails.
        """
        return self._atomic(Atomic.ADD, at, value, 0, bits, timeout)

    def fetch_and(self, at: RemoteAddress, value: int, *, bits: Bits = 64,
                  timeout: float | None = None) -> Request[int]:
        """Clears the word's bits that are not in `value`."""
        return self._atomic(Atomic.AND, at, value, 0, bits, timeout)

    def fetch_or(self, at: RemoteAddress, value: int, *, bits: Bits = 64,
                 timeout: float | None = None) -> Request[int]:
        """Sets the word's bits that are in `value`."""
        return self._atomic(Atomic.OR, at, value, 0, bits, timeout)

    def fetch_xor(self, at: RemoteAddress, value: int, *, bits: Bits = 64,
                  timeout: float | None = None) -> Request[int]:
        """Flips the word's bits that are in `value`."""
        return self._atomic(Atomic.XOR, at, value, 0, bits, timeout)

    def swap(self, at: RemoteAddress, value: int, *, bits: Bits = 64,
             timeout: float | None = None) -> Request[int]:
        """Replaces the word."""
        return self._atomic(Atomic.SWAP, at, value, 0, bits, timeout)

    def compare_swap(self, at: RemoteAddress, expected: int, desired: int, *, bits: Bits = 64,
                     timeout: float | None = None) -> Request[int]:
        """Replaces the word if it equals `expected`."""
        return self._atomic(Atomic.COMPARE_SWAP, at, desired, expected, bits, timeout)

    def fence(self) -> None:
        """Makes later operations wait for the earlier ones, and fail if one of those fails."""
        self._native.fence()

    def flush(self, *, timeout: float | None = None) -> Request[None]:
        """Succeeds when the earlier operations have. It reports failures that nobody has seen."""
        return self._native.flush(timeout)

    def notify(self, payload: bytes | str, *, timeout: float | None = None) -> Request[None]:
        """Sends a notification, which arrives after this Endpoint's earlier transfers."""
        return self._native.notify(as_bytes(payload), timeout)

    def send(self, tag: int, message: object, *, timeout: float | None = None) -> Request[None]:
        """Sends a buffer in host memory as a tagged message, for the peer's `Node.recv`."""
        return self._native.send(tag, message, timeout)

    def close(self, *, timeout: float | None = None) -> Request[None]:
        """Flushes and closes this Endpoint. Unlike `flush`, it succeeds after the peer has left."""
        return self._native.close(timeout)

    def __repr__(self) -> str:
        return f"<farpoint.Endpoint to {self.peer.name!r}>"
