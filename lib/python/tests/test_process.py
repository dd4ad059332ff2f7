"""The interpreter survives its exit, a fork and wrong calls."""

import ast
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import farpoint as fp
from support import PATIENCE, Pair, Process, run_program


def test_work_in_flight_at_exit_arrives(pair: Pair) -> None:
    pair.open("node.expose('kv', bytearray(16 << 20))")
    run_program("""
        import farpoint as fp
        ep = fp.Node().connect("owner").wait()
        ep.put(b"x" * (16 << 20), ep.open("kv").wait().at(0), notify="sent")
        del ep""")
    assert pair.owner.run("node.next_notification().wait().payload") == b"sent"
    assert pair.owner.run("bytes(kv).count(b'x')") == 16 << 20


def test_daemon_threads_may_be_inside_farpoint_at_exit(local_pair: Pair) -> None:
    local_pair.open("node.expose('kv', bytearray(1 << 20))")
    assert run_program("""
        import threading, time, farpoint as fp
        node = fp.Node()
        ep = node.connect("owner").wait()
        kv = ep.open("kv").wait()
        mine = node.allocate("mine", 1 << 20)

        class Slow:
            def __dlpack_device__(self):
                while True:
                    time.sleep(0.001)
            __dlpack__ = None

        class Lingers:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)  # The threads wake up while the interpreter is being torn down.

        def repeat(call):
            started.release()
            while True:
                try:
                    call()
                except fp.Error:
                    pass

        started, last = threading.Semaphore(0), Lingers()
        for call in (lambda: ep.put(mine, kv.at(0)).wait(), lambda: ep.put(Slow(), kv.at(0)),
                     lambda: node.next_notification().wait(), lambda: node.queue().wait(),
                     lambda: ep.flush().then(lambda _: time.sleep(0.001)) or time.sleep(0.001)):
            threading.Thread(target=repeat, args=[call], daemon=True).start()
            started.acquire()
        import sys
        sys.last = last
        print("end")""") == "end\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_make_their_own_nodes(method: str, tmp_path: Path) -> None:
    (program := tmp_path / "program.py").write_text(textwrap.dedent("""
        import asyncio, multiprocessing, sys, farpoint as fp

        async def write(rank):
            async with fp.Node() as own:
                ep = await own.connect("parent")
                await ep.put(bytes([rank + 1]), (await ep.open("kv")).at(rank))

        def work(rank):
            asyncio.run(write(rank))

        if __name__ == "__main__":
            with fp.Node("parent") as node:
                kv = node.allocate("kv", 2)
                node.next_notification().then(lambda _: None)
                with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                    pool.map(work, range(2))
                print(list(bytes(kv)))"""))
    said = subprocess.check_output([sys.executable, program, method], timeout=PATIENCE)
    assert said == b"[1, 2]\n"


def test_a_forked_child_cannot_use_or_harm_what_it_inherits(local_pair: Pair) -> None:
    local_pair.open("node.allocate('kv', 8)")
    assert run_program("""
        import os, sys, farpoint as fp
        with fp.Node() as node:
            ep = node.connect("owner").wait()
            kv, mine = ep.open("kv").wait(), node.allocate("mine", 8)
            view, pending = mine.bytes(), node.recv(1, bytearray(8))
            view[0] = 7
            if os.fork() == 0:
                for call in (lambda: ep.put(b"child", kv.at(0)), pending.wait, node.queue,
                             lambda: pending.then(print), lambda: node.allocate("more", 8)):
                    try:
                        call()
                    except fp.InvalidArgument as error:
                        print("fork" in str(error), end=" ")
                sys.exit(view[0])
            print(os.waitstatus_to_exitcode(os.wait()[1]), view[0])
            ep.put(b"parent", kv.at(0)).wait()""") == "True " * 5 + "7 7\n"
    assert local_pair.owner.run("bytes(kv)") == b"parent\0\0"


def test_importing_leaves_the_process_as_it_was() -> None:
    assert run_program("""
        import os, re
        def state():
            status = open("/proc/self/status").read()
            # Glibc catches two real-time signals once there are threads.
            return dict(os.environ), int(re.search(r"SigCgt:\\s*(\\w+)", status)[1], 16) % 2**31
        before = state()
        import farpoint as fp, sys
        with fp.Node():
            print(state() == before, "numpy" in sys.modules)""") == "True False\n"


def test_wrong_arguments_raise_and_never_crash(start: Callable[..., Process]) -> None:
    process = start("""
        node = fp.Node("alone", timeout=0.01)
        kv = node.allocate("kv", 64)
        ep = node.connect("alone", timeout=60).wait()
        remote = ep.open("kv", timeout=60).wait()
        things = [ep, remote, kv.memory, kv.grant(), fp.Batch(), node.queue(), ep.flush(), kv, node]
        values = [None, -1, 0, 2**63, 2**70, float("nan"), "", b"x", [], [None], remote.at(0),
                  kv.memory.slice(60, 2**63), object.__new__(fp.Memory), fp.Batch.__new__(fp.Batch),
                  fp.Segment.__new__(fp.Segment), *things]
        refused = 0
        for thing in things:
            for name in dir(thing):
                method = getattr(thing, name)
                if name[0] == "_" or name in ("close", "wait", "then") or not callable(method):
                    continue
                for first in values:
                    for arguments in ([first], *([first, second] for second in values)):
                        try:
                            method(*arguments)
                        except Exception:
                            refused += 1""", FARPOINT_LOG="off")
    assert process.run("refused") > 10_000


def test_the_stubs_describe_the_native_module() -> None:
    native: Any = fp._native
    stubs = ast.parse(Path(fp.__file__).with_name("_native.pyi").read_text())
    for stub in (each for each in stubs.body if isinstance(each, ast.ClassDef)):
        actual = getattr(native, stub.name)
        methods = {each.name: each for each in stub.body if isinstance(each, ast.FunctionDef)}
        assert ({name for name in methods if not name.startswith("__")}
                == {name for name in vars(actual) if not name.startswith("__")})
        for name, method in methods.items():
            if documented := ast.get_docstring(method):
                assert documented in getattr(actual, name).__doc__


def test_everything_public_has_a_docstring() -> None:
    for name in fp.__all__:
        thing = getattr(fp, name)
        members = [getattr(thing, each) for each in vars(thing) if each[0] != "_"]
        for each in (thing, *members):
            assert each.__doc__, (name, each)


def test_the_package_has_the_command() -> None:
    said = subprocess.check_output([sys.executable, "-m", "farpoint", "--version"])
    assert said.split()[:2] == [b"farpoint", fp.__version__.encode()]


def test_the_readme_shows_two_programs_that_work() -> None:
    root = Path(__file__).parents[3]
    owner, writer = (root / f"examples/python/{name}.py" for name in ("owner", "writer"))
    assert all(each.read_text() in (root / "README.md").read_text() for each in (owner, writer))
    with subprocess.Popen([sys.executable, owner], stdout=subprocess.PIPE) as running:
        try:
            subprocess.run([sys.executable, writer], check=True, timeout=PATIENCE)
            assert running.communicate(timeout=PATIENCE)[0] == b"prefill wrote [1. 1. 1. 1.]\n"
        finally:
            running.kill()
