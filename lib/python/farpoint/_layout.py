"""The types and shapes of a segment's tensors, and which pages fit which."""

import json
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from . import _native
from ._arrays import CPU, CUDA, ROCM
from ._errors import InvalidArgument, OutOfBounds

# A segment's metadata is the program's own, then this marker, and then its layouts in JSON.
MARKER = b"\0farpoint.tensors\0"

# DLPack's device types for pinned host memory.
PINNED = (3, 11)
# DLPack's code and width for each type, under the name that NumPy and torch give it.
ELEMENTS = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16), "complex64": (5, 64), "complex128": (5, 128), "bool": (6, 8),
    "float8_e4m3fn": (10, 8), "float8_e4m3fnuz": (11, 8), "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8), "float8_e8m0fnu": (14, 8),
}
NAMES = {element: name for name, element in ELEMENTS.items()}
FORMAT_CODES = {**dict.fromkeys("bhilq", 0), **dict.fromkeys("BHILQ", 1),
                **dict.fromkeys("efd", 2), "?": 6}


class Layout(NamedTuple):
    """The tensor that a region holds. `dtype` is a name such as "bfloat16"."""

    dtype: str
    shape: tuple[int, ...]


class Run(NamedTuple):
    """Neighbouring regions that are alike. Plain bytes have no layout."""

    regions: int
    size: int
    layout: Layout | None


class Device(NamedTuple):
    type: int = CPU
    id: int = 0

    @staticmethod
    def at(location: str) -> "Device":
        kind, _, number = location.partition(":")
        return {"cuda": Device(CUDA, int(number or 0)),
                "rocm": Device(ROCM, int(number or 0))}.get(kind, Device())


Runs = tuple[Run, ...]


def runs_of(sizes: Sequence[int], layouts: Sequence[Layout | None]) -> Runs:
    return tuple(Run(len(list(alike)), *key) for key, alike in groupby(zip(sizes, layouts)))


def layouts_of(runs: Runs) -> tuple[Layout | None, ...]:
    return tuple(run.layout for run in runs for _ in range(run.regions))


def describe(source: Any, buffer: _native.Buffer) -> Layout | None:
    element = buffer.element
    if isinstance(element, tuple):
        code, bits, lanes = element
        name = NAMES.get((code, bits), f"dlpack{code}_{bits}") + (f"x{lanes}" if lanes > 1 else "")
    elif hasattr(source, "dtype"):
        name = str(source.dtype)
    elif element == "B" and len(buffer.shape) == 1:
        return None
    else:
        bits = 8 * buffer.size // max(math.prod(buffer.shape), 1)
        name = NAMES.get((FORMAT_CODES.get(element.lstrip("@=<"), -1), bits), element)
    return Layout(name, buffer.shape)


def typed(dtype: object, shape: int | Sequence[int]) -> tuple[int, Layout]:
    """Returns the size and the layout of a tensor that is to be allocated."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in ELEMENTS:
        raise InvalidArgument(f"the dtype {name} is not one of {', '.join(ELEMENTS)}")
    extents = tuple(map(int, shape)) if isinstance(shape, Sequence) else (int(shape),)
    if any(extent < 0 for extent in extents):
        raise InvalidArgument(f"the shape {extents} has a negative extent")
    return math.prod(extents) * ELEMENTS[name][1] // 8, Layout(name, extents)


def encode(metadata: bytes, runs: Runs) -> bytes:
    if all(run.layout is None for run in runs) and MARKER not in metadata:
        return metadata
    described = [[run.regions, run.layout] for run in runs]
    return metadata + MARKER + json.dumps(described, separators=(",", ":")).encode()


def decode(published: bytes, sizes: Sequence[int]) -> tuple[bytes, Runs]:
    """Metadata whose end does not describe these regions is all the program's own."""
    metadata, marker, described = published.rpartition(MARKER)
    layouts: list[Layout | None] = []
    try:
        for count, layout in json.loads(described) if marker else []:
            parsed = Layout(str(layout[0]), tuple(map(int, layout[1]))) if layout else None
            layouts += [parsed] * min(count, len(sizes) + 1 - len(layouts))
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
        layouts = []
    if len(layouts) != len(sizes):
        return published, runs_of(sizes, [None] * len(sizes))
    return metadata, runs_of(sizes, layouts)


def page_of(run: Run, side: str, region: int) -> int:
    assert run.layout is not None
    if not run.layout.shape:
        raise InvalidArgument(f"{side} region {region} is a scalar, which has no pages")
    return run.size // max(run.layout.shape[0], 1)


def page_size_of(local: Run, remote: Run, region: int, given: int | None) -> int:
    mine, theirs = local.layout, remote.layout
    if mine and theirs and (mine.dtype, mine.shape[1:]) != (theirs.dtype, theirs.shape[1:]):
        raise InvalidArgument(
            f"the pages of region {region} do not match: the local ones are {mine.dtype} "
            f"{list(mine.shape[1:])}, and the remote ones {theirs.dtype} {list(theirs.shape[1:])}")
    if given is None and not (mine and theirs):
        raise InvalidArgument(f"{'remote' if mine else 'local'} region {region} is plain bytes; "
                              "say how long a page is with `page_size`")
    sizes = {page_of(run, side, region)
             for run, side in ((local, "local"), (remote, "remote")) if run.layout}
    if given is not None:
        sizes.add(given)
    if len(sizes) != 1:
        raise InvalidArgument(f"the pages of region {region} do not match: they are said to have "
                              f"{' and '.join(map(str, sorted(sizes)))} bytes")
    if 0 in sizes:
        raise OutOfBounds(f"region {region} is empty, and has no pages")
    return sizes.pop()


@lru_cache(maxsize=1024)
def plan_pages(local: Runs, remote: Runs, regions: range | None,
               page_size: int | None) -> tuple[tuple[int, int, int], ...]:
    """Returns the first region, the number of regions and the page size of each part to move."""
    mine, theirs = ([run for run in runs for _ in range(run.regions)] for runs in (local, remote))
    if regions is None:
        if len(mine) != len(theirs):
            raise InvalidArgument(f"there are {len(mine)} local regions and {len(theirs)} remote "
                                  "ones; say which to move with `regions`")
        regions = range(len(mine))
    parts: list[tuple[int, int, int]] = []
    for region in regions:
        if not 0 <= region < min(len(mine), len(theirs)):
            raise OutOfBounds(f"there is no region {region}: the local side has {len(mine)}, and "
                              f"the remote side {len(theirs)}")
        size = page_size_of(mine[region], theirs[region], region, page_size)
        if parts and parts[-1][0] + parts[-1][1] == region and parts[-1][2] == size:
            parts[-1] = (parts[-1][0], parts[-1][1] + 1, size)
        else:
            parts.append((region, 1, size))
    return tuple(parts)
