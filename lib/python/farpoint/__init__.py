"""Moves bytes and tensors between the memories of processes, over UCX.

    with farpoint.Node("prefill") as node:
        decode = node.connect("decode").wait()
        kv = decode.open("kv").wait()
        decode.put(array, kv.at(0), notify=b"done").wait()

A buffer is any contiguous object with the buffer protocol or DLPack. Times are in seconds.
"""

from . import _native
from ._batch import Batch, Pages
from ._endpoint import Endpoint
from ._errors import (
    BadRecord, Cancelled, Closed, Error, IncompatiblePeer, InvalidArgument, IoError, Misaligned,
    NameTaken, NotFound, OutOfBounds, PeerLost, ReadOnly, ResourceLimit, StillPending, TimedOut,
    TooLarge, Truncated, Unauthorized, Unreachable, Unsupported, Withdrawn,
)
from ._failover import with_failover
from ._layout import Layout
from ._native import MemorySlice, RemoteAddress, Request
from ._node import Node
from ._queue import Completion, Queue
from ._runtime import set_log_level
from ._segment import Grant, Memory, Region, RemoteSegment, Segment
from ._values import Message, Notification, Peer, PeerEvent, Report, Route

__version__ = _native.version()

__all__ = [
    "BadRecord", "Batch", "Cancelled", "Closed", "Completion", "Endpoint", "Error", "Grant",
    "IncompatiblePeer", "InvalidArgument", "IoError", "Layout", "Memory", "MemorySlice", "Message",
    "Misaligned", "NameTaken", "Node", "NotFound", "Notification", "OutOfBounds", "Pages", "Peer",
    "PeerEvent", "PeerLost", "Queue", "ReadOnly", "Region", "RemoteAddress", "RemoteSegment",
    "Report", "Request", "ResourceLimit", "Route", "Segment", "StillPending", "TimedOut",
    "TooLarge", "Truncated", "Unauthorized", "Unreachable", "Unsupported", "Withdrawn",
    "set_log_level", "with_failover",
]
