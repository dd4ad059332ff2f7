"""What the package does for the whole process: the log, housekeeping, fork and exit."""

import atexit
import logging
import os
import sys
import threading
import time
from weakref import WeakSet

from . import _native
from ._errors import Error

# Python's level for each of farpoint::LogLevel's: trace, debug, info, warn, error and off.
LEVELS = (5, logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
# After Ctrl-C, the operations that are under way get this many seconds to end.
PATIENCE_AFTER_INTERRUPT = 0.05

logger = logging.getLogger("farpoint")
open_nodes: WeakSet[_native.Node] = WeakSet()
housekeeper_started = threading.Lock()


def set_log_level(level: int | str) -> None:
    """Sets the level of the logger "farpoint", and which lines the library writes for it.

    Making a Node does the latter too, so `logging.basicConfig` before that is enough.
    """
    logger.setLevel(level)
    follow_logger()


def follow_logger() -> None:
    wanted = logger.getEffectiveLevel()
    _native.set_log_level(sum(level < wanted for level in LEVELS[:-1]))


def keep_house(wait: bool) -> None:
    for level, line in _native.keep_house(wait):
        logger.log(LEVELS[level], "%s", line)


def be_housekeeper() -> None:
    while True:
        try:
            keep_house(wait=True)
        except Exception:  # A log handler's failure must not stop buffers from being freed.
            sys.excepthook(*sys.exc_info())


def prepare_for_node() -> None:
    follow_logger()
    if housekeeper_started.acquire(blocking=False):
        try:
            threading.Thread(target=be_housekeeper, name="farpoint", daemon=True).start()
        except RuntimeError:
            housekeeper_started.release()
            raise


def close(nodes: list[_native.Node], interrupted: bool) -> None:
    """Closes the nodes, and raises the first failure."""
    closing = [(node, node.close(None)) for node in nodes]
    deadline = time.monotonic() + PATIENCE_AFTER_INTERRUPT
    try:
        for _, request in closing:
            request.wait_for(deadline - time.monotonic() if interrupted else None)
    finally:
        for node, request in closing:
            if request.done():
                open_nodes.discard(node)
            else:
                node.leak()  # Its destructor would wait, and be deaf to Ctrl-C.
    keep_house(wait=False)
    for _, request in closing:
        if request.done():
            request.wait()


@atexit.register
def close_all() -> None:
    try:
        close(list(open_nodes), isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))
    except Error as error:
        logger.warning("at exit: %s", error)


def enter_child() -> None:
    global housekeeper_started
    housekeeper_started = threading.Lock()
    open_nodes.clear()


os.register_at_fork(after_in_child=enter_child)

_names = ("trace", "debug", "info", "warn", "error", "off")
if (_wanted := os.environ.get("FARPOINT_LOG", "").lower()) in _names:
    logger.setLevel(LEVELS[_names.index(_wanted)])
    # Without a handler, `logging` prints only warnings.
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
