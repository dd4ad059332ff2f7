"""The exceptions, one for each of the library's error codes."""


class Error(Exception):
    """A failure of Farpoint's. `code` is its name in the manual, such as "peer_lost"."""

    code = "io_error"


class NotFound(Error):
    """No such peer, segment, file or device."""

    code = "not_found"


class NameTaken(Error):
    """A live node, or a segment of this node, has that name."""

    code = "name_taken"


class OutOfBounds(Error):
    """The access leaves the segment or the local memory."""

    code = "out_of_bounds"


class Misaligned(Error):
    """An atomic's address is not a multiple of its size."""

    code = "misaligned"


class ReadOnly(Error):
    """A write to a read-only segment or buffer."""

    code = "read_only"


class Withdrawn(Error):
    """The owner has withdrawn the segment, or revoked the grant."""

    code = "withdrawn"


class PeerLost(Error):
    """The peer died, left or ended the link."""

    code = "peer_lost"


class TimedOut(Error, TimeoutError):
    """The deadline passed without progress."""

    code = "timed_out"


class Cancelled(Error):
    """Ended by `cancel`, `disconnect` or the end of the node."""

    code = "cancelled"


class IncompatiblePeer(Error):
    """The two sides cannot talk to each other safely."""

    code = "incompatible_peer"


class BadRecord(Error):
    """A record or a card is damaged, or in an unknown format."""

    code = "bad_record"


class Unauthorized(Error):
    """Credentials or file permissions were refused."""

    code = "unauthorized"


class Unreachable(Error):
    """No working route to the peer or the store."""

    code = "unreachable"


class TooLarge(Error):
    """A size or a count is past a documented limit."""

    code = "too_large"


class InvalidArgument(Error, ValueError):
    """An argument or an option is not valid."""

    code = "invalid_argument"


class Unsupported(Error):
    """This build, UCX or transport cannot do that."""

    code = "unsupported"


class ResourceLimit(Error):
    """Out of memory, descriptors, locked memory or disk."""

    code = "resource_limit"


class Closed(Error):
    """The object or its node was closed."""

    code = "closed"


class Truncated(Error):
    """A message is longer than the buffer that receives it."""

    code = "truncated"


class IoError(Error):
    """Any other failure of the system or of UCX."""

    code = "io_error"


class StillPending(TimedOut):
    """Only the wait has given up. The operation goes on, and still uses its buffer."""


def still_pending(timeout: float) -> StillPending:
    return StillPending(f"the request has not ended within {timeout:g} s; it goes on, and uses its "
                        "buffer, until it ends or is cancelled")


# The native module indexes this by the value of farpoint::errc.
BY_CODE = (
    Error, NotFound, NameTaken, OutOfBounds, Misaligned, ReadOnly, Withdrawn, PeerLost, TimedOut,
    Cancelled, IncompatiblePeer, BadRecord, Unauthorized, Unreachable, TooLarge, InvalidArgument,
    Unsupported, ResourceLimit, Closed, Truncated, IoError,
)

for _class in (*BY_CODE, StillPending):
    _class.__module__ = "farpoint"
