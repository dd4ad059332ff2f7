"""A named member of a job."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from . import _layout, _native, _runtime
from ._arrays import CPU, ROCM
from ._endpoint import Endpoint
from ._errors import InvalidArgument
from ._layout import Device, Layout, Runs
from ._native import Request
from ._queue import Queue
from ._segment import Memory, Segment
from ._values import Message, Notification, Path, Peer, PeerEvent, as_bytes, peer_event

ALL_BITS = 2**64 - 1
Shape = int | Sequence[int]
AtomicAgent = Literal["cpu", "nic"]


class SegmentOptions(NamedTuple):
    read_only: bool
    location: str
    nic_atomics: bool
    hidden: bool
    unlisted: bool
    metadata: bytes


def on_nic(atomics: AtomicAgent) -> bool:
    if atomics not in ("cpu", "nic"):
        raise InvalidArgument(f'`atomics` is {atomics!r}; use "cpu" or "nic"')
    return atomics == "nic"


class Borrowed:
    """The memory of one buffer, or of a list or tuple of them."""

    def __init__(self, buffers: object) -> None:
        sources = buffers if isinstance(buffers, (list, tuple)) else [buffers]
        self.buffers = tuple(map(_native.Buffer, sources))
        self.runs: Runs = _layout.runs_of([each.size for each in self.buffers],
                                          list(map(_layout.describe, sources, self.buffers)))
        # Pinned memory has a device type of its own, but is the host's all the same.
        self.devices = [Device() if each.device[0] in _layout.PINNED else Device(*each.device)
                        for each in self.buffers]
        # The library finds out for itself where other memory lies.
        self.location = ""
        if any(device.type == ROCM for device in self.devices):
            if len(set(self.devices)) > 1:
                raise InvalidArgument("buffers in ROCm memory must all be on one GPU")
            self.location = f"rocm:{self.devices[0].id}"


class Node:
    """A named member of a job. Its own thread serves its segments, and any thread may use it.

    Use it in a `with` or `async with` block, or call `close`. One that is still open is closed when
    the interpreter exits. An option that is not given is read from its environment variable, such
    as FARPOINT_RENDEZVOUS. docs/configuration.md describes them all.

    name: Unique in the job. The default is a random name.
    rendezvous: The URL of the store through which nodes find each other, or "none". The default
        serves the nodes of one user on one host.
    listen, advertise: Where the node accepts links, and what peers dial, as "HOST:PORT".
    timeout: How many seconds an operation may go without progress. The default is 30.
    metadata: What peers read as `Peer.metadata`.
    threads: How many threads move its bytes over the network. The default is 1.
    """

    def __init__(self, name: str = "", *, rendezvous: str = "", listen: str = "",
                 advertise: str = "", encrypt: bool | None = None, transports: str = "",
                 devices: str = "", path: Path | None = None,
                 topology: str | os.PathLike[str] = "", timeout: float | None = None,
                 lease: float | None = None, token: str = "", metadata: bytes | str = b"",
                 serve: bool = False, insecure: bool = False, gid_index: int | None = None,
                 threads: int | None = None) -> None:
        _runtime.prepare_for_node()
        self._process = os.getpid()
        self._native = _native.Node(dict(
            name=name, rendezvous=rendezvous, listen=listen, advertise=advertise, encrypt=encrypt,
            transports=transports, devices=devices, path=path or "", topology=os.fspath(topology),
            timeout=timeout, lease=lease, token=token, metadata=as_bytes(metadata), serve=serve,
            insecure=insecure, gid_index=gid_index, threads=threads))
        _runtime.open_nodes.add(self._native)

    @property
    def name(self) -> str:
        """The name by which peers connect."""
        return self.identity.name

    @property
    def identity(self) -> Peer:
        """This node as its peers see it."""
        return Peer(*self._native.identity())

    def allocate(self, name: str, size: Shape | Sequence[Shape], *, dtype: object = None,
                 location: str = "", read_only: bool = False, atomics: AtomicAgent = "cpu",
                 hidden: bool = False, unlisted: bool = False,
                 metadata: bytes | str = b"") -> Segment:
        """Allocates a segment of zeros. Peers on this host map it, which is the fastest path.

        size: A number of bytes, or a list with one for each region. With `dtype` it is a tensor's
            shape, as a tuple, or a list of shapes.
        dtype: A type of NumPy or torch, or a name such as "bfloat16".
        location: "cpu:N", "cuda:N" or "rocm:N".

        The other options are those of `expose`.
        """
        parts: Any = size if isinstance(size, list) else [size]
        layouts: Sequence[Layout | None] = [None] * len(parts)
        if dtype is not None:
            if isinstance(size, list) and not all(isinstance(each, Sequence) for each in size):
                raise InvalidArgument("give a shape as a tuple, or a list of them for many regions")
            described = [_layout.typed(dtype, shape) for shape in parts]
            parts, layouts = [each[0] for each in described], [each[1] for each in described]
        elif any(isinstance(each, Sequence) or each < 0 for each in parts):
            raise InvalidArgument("give a size in bytes, a list of sizes, or a shape and a `dtype`")
        runs, own = _layout.runs_of(parts, layouts), as_bytes(metadata)
        native = self._native.allocate(name, parts, SegmentOptions(
            read_only, location, on_nic(atomics), hidden, unlisted, _layout.encode(own, runs)))
        return Segment(native, own, runs, [Device.at(location)] * len(parts), False)

    def expose(self, name: str, buffers: object, *, read_only: bool = False,
               atomics: AtomicAgent = "cpu", hidden: bool = False, unlisted: bool = False,
               metadata: bytes | str = b"") -> Segment:
        """Makes a segment of a buffer, or of a list of them, and publishes their dtypes and shapes.

        The buffers are kept alive for as long as a peer can touch them.

        read_only: Peers may only get. It holds anyway if one of the buffers is read-only.
        atomics: Whether a CPU or the NIC performs the atomics on the segment.
        hidden: No peer can open it until `Segment.publish`.
        unlisted: It stays out of the store, but a peer that knows its name can open it.
        metadata: What peers read as `RemoteSegment.metadata`.
        """
        borrowed, own = Borrowed(buffers), as_bytes(metadata)
        native = self._native.expose(name, borrowed.buffers, SegmentOptions(
            read_only, borrowed.location, on_nic(atomics), hidden, unlisted,
            _layout.encode(own, borrowed.runs)))
        return Segment(native, own, borrowed.runs, borrowed.devices,
                       any(each.read_only for each in borrowed.buffers))

    def expose_file(self, name: str, file: str | os.PathLike[str], *, read_only: bool = False,
                    hidden: bool = False, unlisted: bool = False,
                    metadata: bytes | str = b"") -> Segment:
        """Maps a whole file as a segment, so that peers' writes change the file."""
        own = as_bytes(metadata)
        native = self._native.expose_file(name, os.fsencode(file), SegmentOptions(
            read_only, "", False, hidden, unlisted, own))
        return Segment(native, own, _layout.runs_of(native.region_sizes(), [None]), [Device(CPU)],
                       read_only)

    def register_memory(self, buffers: object) -> Memory:
        """Registers a buffer, or a list of them, as the local side of pages and batches."""
        borrowed = Borrowed(buffers)
        return Memory(self._native.register_memory(borrowed.buffers, borrowed.location),
                      borrowed.runs)

    def card(self) -> str:
        """Returns a line with which another node can reach this one. It holds this node's key."""
        return self._native.card()

    def introduce(self, card: str) -> Peer:
        """Takes another node's `card`, so that `connect` finds it by name, even with no store."""
        return Peer(*self._native.introduce(card))

    def connect(self, peer: str | Peer, *, timeout: float | None = None) -> Request[Endpoint]:
        """Yields a new Endpoint. It waits for the peer to join, and then fails with NotFound.

        `peer` is a name, or "HOST:PORT" if both nodes have the same `token`. With `timeout=0` it
        only asks the store, and fails with NotFound if the peer has not joined.
        """
        name = peer.name if isinstance(peer, Peer) else peer
        return self._native.connect(name, timeout)._convert(Endpoint)

    def disconnect(self, peer: str | Peer, *, timeout: float | None = None) -> Request[None]:
        """Ends the links with a peer. After success, nothing that it posted can still arrive."""
        if isinstance(peer, Peer):
            return self._native.disconnect(peer.name, peer.incarnation, timeout)
        return self._native.disconnect(peer, None, timeout)

    def flush(self, *, timeout: float | None = None) -> Request[None]:
        """Flushes every Endpoint."""
        return self._native.flush(timeout)

    def queue(self) -> Queue:
        """Makes an empty completion queue."""
        return Queue(self._native.queue())

    def next_notification(self) -> Request[Notification]:
        """Yields the oldest unread notification. A request that is dropped consumes none."""
        return self._native.next_notification()._convert(Notification._make)

    def notifications(self, most: int = sys.maxsize) -> list[Notification]:
        """Takes up to `most` unread notifications, oldest first, and never blocks."""
        return list(map(Notification._make, self._native.notifications(most)))

    def notification_fd(self) -> int:
        """Returns a descriptor that is readable while notifications are unread. Do not close it."""
        return self._native.notification_fd()

    def recv(self, tag: int, into: object, *, mask: int = ALL_BITS) -> Request[Message]:
        """Receives the oldest message whose tag equals `tag` in the bits of `mask`.

        If the buffer is too short, the request fails with Truncated and the message stays queued.
        """
        return self._native.recv(tag, mask, into)._convert(Message._make)

    def probe(self, tag: int, *, mask: int = ALL_BITS) -> Message | None:
        """Describes the message that `recv` would receive now, and never blocks."""
        found = self._native.probe(tag, mask)
        return None if found is None else Message(*found)

    def peers(self) -> list[Peer]:
        """Returns the job's other nodes, sorted by name. It blocks while it reads the store."""
        return [Peer(*fields) for fields in self._native.peers()]

    def next_peer_event(self) -> Request[PeerEvent]:
        """Yields the next change of the job. The nodes that are already in it come as "joined"."""
        return self._native.next_peer_event()._convert(peer_event)

    def barrier(self, name: str, members: int, *, timeout: float | None = None) -> Request[None]:
        """Succeeds when `members` nodes, including this one, have reached the barrier `name`."""
        return self._native.barrier(name, members, timeout)

    def stats(self) -> dict[str, Any]:
        """Returns the rails and the traffic counters, as `farpoint stat --json` prints them."""
        stats: dict[str, Any] = json.loads(self._native.stats(False))
        return stats

    def prometheus(self) -> str:
        """Returns the same in Prometheus's text format."""
        return self._native.stats(True)

    def close(self, *, timeout: float | None = None) -> Request[None]:
        """Ends the node once its posted operations have. After success no peer touches its memory.

        From this call on, calls on the node and on what was made from it give Closed.
        """
        return self._native.close(timeout)

    def __enter__(self) -> "Node":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if os.getpid() == self._process:
            _runtime.close([self._native], kind is KeyboardInterrupt)

    async def __aenter__(self) -> "Node":
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None or issubclass(kind, Exception):
            await self.close()
        else:  # Ctrl-C reaches a task as its cancellation.
            _runtime.close([self._native], interrupted=True)

    def __repr__(self) -> str:
        return f"<farpoint.Node {self.name!r}>"
