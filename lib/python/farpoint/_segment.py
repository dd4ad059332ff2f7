"""Segments, local and remote, registered memory and grants."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from . import _layout, _native
from ._arrays import CPU
from ._errors import InvalidArgument
from ._layout import Device, Layout, Runs
from ._native import MemorySlice, RemoteAddress, Request
from ._values import Path, Route


class Region(_native.View):
    """One region of a Segment, with no copy. What is made from it keeps the segment alive.

    The buffer protocol gives its bytes, as in `memoryview(region)`. DLPack gives its tensor, as in
    `torch.from_dlpack(region)` or `numpy.from_dlpack(region)`, and works on a GPU too.
    """

    def __init__(self, segment: _native.Segment, index: int | None, layout: Layout | None,
                 device: Device, read_only: bool) -> None:
        super().__init__(segment, index, read_only, *device)
        self._layout = layout
        self._device = device
        self._read_only = read_only

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __dlpack__(self, /, *, stream: object = None, max_version: tuple[int, int] | None = None,
                   dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any:
        if copy or dl_device not in (None, self._device):
            raise BufferError("a segment gives its memory only in place")
        versioned = max_version is not None and max_version[0] >= 1
        if self._read_only and not versioned:
            raise BufferError("the memory is read-only, which needs version 1 of DLPack")
        layout = self._layout or Layout("uint8", (self._size,))
        if layout.dtype not in _layout.ELEMENTS:
            raise BufferError(f"DLPack has no type {layout.dtype}; use the buffer protocol")
        return self._tensor(versioned, *_layout.ELEMENTS[layout.dtype], layout.shape)


class Memory:
    """Local memory that is registered for transfers, from `Node.register_memory`.

    It keeps its buffers alive. Peers cannot open it.
    """

    def __init__(self, native: _native.Memory, runs: Runs) -> None:
        self._native = native
        self._runs = runs

    @property
    def size(self) -> int:
        """The bytes of all regions together."""
        return self._native.size()

    @property
    def location(self) -> str:
        """Where its first region is, such as "cpu:0" or "cuda:1"."""
        return self._native.location()

    @property
    def layouts(self) -> tuple[Layout | None, ...]:
        """The tensor in each region, or None for plain bytes."""
        return _layout.layouts_of(self._runs)

    def slice(self, offset: int, size: int) -> MemorySlice:
        """Names `size` bytes within one region, as the local side of a put or a get."""
        return self._native.slice(offset, size)


class Grant:
    """Permission to access one segment, which its owner can take back. Dropping it revokes it."""

    def __init__(self, native: _native.Grant) -> None:
        self._native = native

    @property
    def id(self) -> int:
        """What a peer passes as a transfer's `grant`."""
        return self._native.id()

    @property
    def count(self) -> int:
        """How many transfers have landed whole so far."""
        return self._native.count()

    def landed(self, transfers: int, *, timeout: float | None = None) -> Request[None]:
        """Succeeds once that many transfers under this grant have each moved all their bytes."""
        return self._native.landed(transfers, timeout)

    def revoke(self, *, timeout: float | None = None) -> Request[None]:
        """Succeeds when no transfer under this grant can touch the segment any more."""
        return self._native.revoke(timeout)


class Segment(Region):
    """Named memory that peers can open, from `Node.allocate`, `expose` or `expose_file`.

    Keep it: it is withdrawn when it and all its views are gone, or at the end of a `with` block. A
    segment of one region is itself that Region.
    """

    def __init__(self, native: _native.Segment, metadata: bytes, runs: Runs,
                 devices: Sequence[Device], read_only: bool) -> None:
        super().__init__(native, None, runs[0].layout, devices[0], read_only)
        self._native = native
        self._metadata = metadata
        self._runs = runs
        self._devices = devices

    @property
    def name(self) -> str:
        """The name by which peers open it."""
        return self._native.name()

    @property
    def metadata(self) -> bytes:
        """What peers read as `RemoteSegment.metadata`."""
        return self._metadata

    @property
    def size(self) -> int:
        """The bytes of all regions together."""
        return sum(run.regions * run.size for run in self._runs)

    @property
    def layouts(self) -> tuple[Layout | None, ...]:
        """The tensor in each region, or None for plain bytes."""
        return _layout.layouts_of(self._runs)

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        """Its memory, which stays valid even after `withdraw` or the node's `close`."""
        return tuple(Region(self._native, index, layout, device, self._read_only)
                     for index, (layout, device) in enumerate(zip(self.layouts, self._devices)))

    @cached_property
    def memory(self) -> Memory:
        """The segment as the local side of a transfer."""
        return Memory(self._native.memory(self._read_only), self._runs)

    def bytes(self) -> memoryview:
        """Returns the bytes of a segment that has one region, in host memory."""
        if len(self._devices) != 1 or self._device.type != CPU:
            raise InvalidArgument(f"segment {self.name!r} has several regions, or is on a GPU; use "
                                  "`regions`")
        return memoryview(self)

    def grant(self) -> Grant:
        """Makes a grant, under which peers' transfers can be counted and stopped."""
        return Grant(self._native.grant())

    def publish(self, *, timeout: float | None = None) -> Request[None]:
        """Lets peers open a segment that was made `hidden`."""
        return self._native.publish(timeout)

    def withdraw(self, *, timeout: float | None = None) -> Request[None]:
        """Succeeds when no peer can access the memory any more. The name is free at once."""
        return self._native.withdraw(timeout)

    def __enter__(self) -> "Segment":
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        withdrawal = self.withdraw()
        if kind is None:
            withdrawal.wait()

    def __repr__(self) -> str:
        return f"<farpoint.Segment {self.name!r} of {self.size} bytes>"


class RemoteSegment:
    """A peer's segment, from `Endpoint.open`. After its link has failed, open it again."""

    def __init__(self, native: _native.RemoteSegment) -> None:
        self._native = native
        self._metadata, self._runs = _layout.decode(native.metadata(), native.region_sizes())

    def at(self, offset: int) -> RemoteAddress:
        """Names a byte. Offsets run through the regions in order, and a transfer checks them."""
        return self._native.at(offset)

    @property
    def name(self) -> str:
        """The name by which it was opened."""
        return self._native.name()

    @property
    def metadata(self) -> bytes:
        """What its owner gave as `metadata`."""
        return self._metadata

    @property
    def size(self) -> int:
        """The bytes of all regions together."""
        return sum(run.regions * run.size for run in self._runs)

    @property
    def region_sizes(self) -> list[int]:
        """The bytes of each region."""
        return self._native.region_sizes()

    @property
    def layouts(self) -> tuple[Layout | None, ...]:
        """The tensor in each region, or None for plain bytes."""
        return _layout.layouts_of(self._runs)

    @property
    def read_only(self) -> bool:
        """Whether its owner refuses puts and atomics."""
        return self._native.read_only()

    @property
    def path(self) -> Path:
        """How bytes reach it. If its regions differ, this is the slowest of their paths."""
        return self._native.path()

    def route(self, location: str = "*") -> Route:
        """Returns how a transfer would travel from local memory at `location`, such as "cuda:0"."""
        return Route(*self._native.route(location))

    def __repr__(self) -> str:
        return f"<farpoint.RemoteSegment {self.name!r} of {self.size} bytes>"


def registered(local: Memory | Segment) -> Memory:
    if isinstance(local, Memory):
        return local
    if isinstance(local, Segment):
        return local.memory
    raise TypeError(f"the local side must be a Memory or a Segment, not a {type(local).__name__}; "
                    "get one from Node.register_memory")
