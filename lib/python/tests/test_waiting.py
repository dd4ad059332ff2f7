"""Threads, Ctrl-C, asyncio, callbacks and the log."""

import asyncio
import logging
import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest

import farpoint as fp
from support import PATIENCE, Pair, Process, eventually

# The second thread can send the signal only if the wait releases the GIL. The timeouts are such
# that no wait ends by itself.
INTERRUPT = """
import asyncio, os, signal, threading
def is_interrupted(wait):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        wait()
    except KeyboardInterrupt:
        return True
node = fp.Node(timeout=3600)
"""


def test_ctrl_c_ends_every_wait(start: Callable[..., Process]) -> None:
    owner = start("node = fp.Node('owner'); kv = node.expose('kv', bytearray(8))")
    waiter = start(INTERRUPT + "ep = node.connect('owner').wait(); kv = ep.open('kv').wait()")
    owner.stop()
    waiter.run("async def awaiting(): await node.next_notification()")
    waiter.run("def flood():\n while True: ep.notify(bytes(4 << 20))")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = f"http://127.0.0.1:{silent.getsockname()[1]}/job"
        for wait in ("node.next_notification().wait()", "node.connect('nobody').wait_for(3600)",
                     "node.queue().wait()", "ep.get(bytearray(8), kv.at(0)).wait()",
                     "asyncio.run(awaiting())", f"fp.Node(rendezvous='{store}')", "flood()",
                     "node.__exit__(None)"):
            assert waiter.run(f"is_interrupted(lambda: {wait})"), wait


def test_threads_share_an_endpoint_and_a_request(pair: Pair) -> None:
    word = pair.open("node.expose('kv', bytearray(8))").at(0)
    note = pair.node.next_notification()
    with ThreadPoolExecutor(6) as pool:
        waiters = [pool.submit(note.wait) for _ in range(3)]
        seen = list(pool.map(lambda _: pair.ep.fetch_add(word, 1).wait(), range(300)))
        pair.owner.run("node.connect('tester').wait().notify(b'end').wait()")
        assert [each.result().payload for each in waiters] == [b"end"] * 3
    assert sorted(seen) == list(range(300))


def test_many_requests_are_awaited_with_no_thread(pair: Pair) -> None:
    pair.open("node.expose('kv', bytearray(8))")

    async def main() -> None:
        async with fp.Node() as node:
            ep = await node.connect("owner")
            kv = await ep.open("kv")
            threads = threading.active_count()
            pair.owner.stop()
            added = asyncio.gather(*(ep.fetch_add(kv.at(0), 1) for _ in range(1000)))
            await asyncio.sleep(0)
            assert threading.active_count() == threads and not added.done()
            pair.owner.resume()
            assert sorted(await added) == list(range(1000))
            with pytest.raises(fp.OutOfBounds):
                await ep.put(bytes(9), kv.at(0))
        with pytest.raises(fp.Closed):
            await ep.flush()

    asyncio.run(main())


def test_cancelling_a_task_cancels_its_request() -> None:
    async def main(node: fp.Node) -> None:
        request = node.recv(1, bytearray(8))
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(request, 0.01)
        with pytest.raises(fp.Cancelled):
            request.wait(PATIENCE)
        await (await node.connect(node.name)).send(1, b"kept")
        assert (await node.recv(1, bytearray(8))).size == 4

    with fp.Node() as node:
        for _ in range(2):  # A node outlives an event loop.
            asyncio.run(main(node))


def test_a_callback_may_raise_wait_and_close_its_node(caplog: pytest.LogCaptureFixture) -> None:
    outcomes: queue.Queue[object] = queue.Queue()
    node = fp.Node("alone")

    def leave(_: object) -> None:
        raise SystemExit("from a callback")

    def finish(connected: fp.Request[fp.Endpoint]) -> None:
        connected.wait().notify(b"x").wait()
        outcomes.put(node.next_notification().wait().payload)
        node.close().then(lambda closed: outcomes.put(closed.wait()))

    request = node.connect("alone")
    request.then(leave)
    request.then(finish)
    assert [outcomes.get(timeout=PATIENCE) for _ in range(2)] == [b"x", None]
    assert "from a callback" in caplog.text


def test_the_log_goes_to_logging(caplog: pytest.LogCaptureFixture,
                                 capfd: pytest.CaptureFixture[str]) -> None:
    caplog.set_level(logging.DEBUG, "farpoint")
    with fp.Node("chatty") as node:
        node.connect("chatty").wait()
        assert eventually(lambda: any(record.name == "farpoint" and record.levelno < logging.WARNING
                                      for record in caplog.records))
    assert capfd.readouterr().err == ""
