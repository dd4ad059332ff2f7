"""A second Python process, which runs the code that a test sends it."""

import os
import signal
import subprocess
import sys
import textwrap
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

import farpoint as fp

PATIENCE = 60 * int(os.environ.get("FARPOINT_TEST_TIME_SCALE", "1"))


def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def run_program(code: str, *arguments: str, **environment: str) -> str:
    """Runs a whole program, which must succeed and leave stderr empty, and returns its output."""
    done = subprocess.run([sys.executable, "-W", "ignore::DeprecationWarning", "-c",
                           textwrap.dedent(code), *arguments], env=os.environ | environment,
                          capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


class Process:
    """Its code shares one namespace, which starts with `fp`."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.connection, theirs = Pipe()
        self.process = subprocess.Popen([sys.executable, __file__, str(theirs.fileno())],
                                        pass_fds=[theirs.fileno()], env=os.environ | environment)
        theirs.close()

    def begin(self, code: str) -> None:
        self.connection.send(textwrap.dedent(code))

    def result(self) -> Any:
        assert self.connection.poll(PATIENCE), "the other process does not answer"
        failure, value = self.connection.recv()
        assert failure is None, failure
        return value

    def run(self, code: str) -> Any:
        """Runs statements, or returns the value of an expression."""
        self.begin(code)
        return self.result()

    def stop(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Pair(NamedTuple):
    node: fp.Node
    ep: fp.Endpoint
    owner: Process

    def open(self, segment: str) -> fp.RemoteSegment:
        """Has the owner make `kv` with the given expression, and opens it."""
        self.owner.run(f"kv = {segment}")
        return self.ep.open(self.owner.run("kv.name")).wait()


def serve(connection: Connection) -> None:
    # A shell's background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    names: dict[str, Any] = {"fp": fp}
    while True:
        text = connection.recv()
        try:
            try:
                code = compile(text, "<test>", "eval")
            except SyntaxError:
                code = compile(text, "<test>", "exec")
            connection.send((None, eval(code, names)))
        except Exception:
            connection.send((traceback.format_exc(), None))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
