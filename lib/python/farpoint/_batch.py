"""Many blocks that are posted as one transfer."""

from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

from . import _native
from ._native import RemoteAddress
from ._segment import Memory, RemoteSegment, Segment, registered

# A list, a range, or an array of NumPy or torch. A dense array of 64-bit integers is the quickest.
Indices = Iterable[SupportsIndex] | Iterable[Any]


class Pages(NamedTuple):
    """The pages of one side of `Batch.add_pages`.

    In each region, row `r` of page `i` starts at byte `indices[i] * stride + offset + r * pitch`.
    By default rows and pages are dense. `first_region` overrides that of the call for this side.
    """

    indices: Indices
    stride: int = 0
    offset: int = 0
    pitch: int = 0
    first_region: int | None = None


def pages_of(given: Pages | Indices) -> Pages:
    return given if isinstance(given, Pages) else Pages(given)


class Batch(_native.Batch):
    """Blocks for one `Endpoint.put` or `get`, in any segments that were opened on one link.

    It keeps its buffers alive. Post it as often as you like, and change it as soon as it is posted.
    A block that is out of bounds fails the request, before any byte moves.
    """

    def add(self, local: object, remote: RemoteAddress) -> None:
        """Adds the whole buffer `local` as one block."""
        self._add(_native.Buffer(local), remote)

    def add_blocks(self, local: Memory | Segment, remote: RemoteSegment, block_size: int,
                   local_offsets: Indices, remote_offsets: Indices) -> None:
        """Adds one block of `block_size` bytes for each pair of offsets."""
        self._add_blocks(registered(local)._native, remote._native, block_size, local_offsets,
                         remote_offsets)

    def add_pages(self, local: Memory | Segment, remote: RemoteSegment,
                  local_pages: Pages | Indices, remote_pages: Pages | Indices, *, size: int,
                  rows: int = 1, first_region: int = 0, regions: int | None = None) -> None:
        """Adds `rows` rows of `size` bytes of each page, in every region or in those chosen.

        This counts in bytes and ignores the tensors' layouts, so it can move some heads of a page.
        For whole pages, `Endpoint.put_pages` is simpler, and checks that they match.
        """
        self._add_pages(registered(local)._native, remote._native, size, rows, first_region,
                        regions, pages_of(local_pages), pages_of(remote_pages))

    def clear(self) -> None:
        """Removes all blocks."""
        self._clear()

    @property
    def bytes(self) -> int:
        """The size of all blocks together."""
        return self._bytes()

    def __len__(self) -> int:
        """The number of blocks, after those that adjoin on both sides have been merged."""
        return self._blocks()
