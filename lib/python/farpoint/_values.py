"""The plain values that calls return."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Path = Literal["auto", "mapped", "direct", "carried"]


@dataclass(frozen=True)
class Peer:
    """One run of a node. A node that restarts has the same name and a new `incarnation`."""

    name: str
    incarnation: int
    host: str
    pid: int
    metadata: bytes


class PeerEvent(NamedTuple):
    """A node has joined the job, left it in good order, or been lost."""

    kind: Literal["joined", "left", "lost"]
    peer: Peer


class Notification(NamedTuple):
    """What a peer sent with `notify`."""

    sender: str
    payload: bytes


class Message(NamedTuple):
    """The sender, tag and size of a tagged message."""

    sender: str
    tag: int
    size: int


class Report(NamedTuple):
    """What a request was to move, and the seconds until its first byte left and until its end."""

    bytes: int
    blocks: int
    path: Path
    queued: float
    total: float


class Route(NamedTuple):
    """How transfers reach a segment, and why. Each rail is a local and a remote device."""

    path: Path
    transport: str
    rails: tuple[tuple[str, str], ...]
    reason: str
    staged: bool


def peer_event(fields: tuple[int, tuple[Any, ...]]) -> PeerEvent:
    return PeerEvent(("joined", "left", "lost")[fields[0]], Peer(*fields[1]))


def report(fields: tuple[Any, ...]) -> Report:
    return Report(*fields)


def as_bytes(data: bytes | str) -> bytes:
    """Takes text as UTF-8, and any buffer as its bytes."""
    if isinstance(data, bytes):
        return data
    return data.encode() if isinstance(data, str) else memoryview(data).tobytes()
