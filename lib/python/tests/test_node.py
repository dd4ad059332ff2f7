"""Each part of the Node API, between two processes."""

import pickle
import select
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import farpoint as fp
from support import PATIENCE, Pair, Process


@pytest.mark.parametrize("make", ["allocate('kv', 3 << 20)", "expose('kv', bytearray(3 << 20))"])
def test_bytes_are_put_and_got(pair: Pair, make: str) -> None:
    kv = pair.open(f"node.{make}")
    for size in (8, 3 << 19):
        sent = np.random.default_rng(size).bytes(size)
        pair.ep.put(sent, kv.at(5), notify="done").wait()
        assert pair.owner.run("node.next_notification().wait()") == ("tester", b"done")
        assert pair.owner.run(f"bytes(kv.bytes()[5:5 + {size}])") == sent
        back = bytearray(size)
        pair.ep.get(back, kv.at(5)).wait()
        assert back == sent
    assert sum(each["bytes_sent"] for each in pair.node.stats()["traffic"]) > 3 << 19
    assert 'peer="owner"' in pair.node.prometheus()


def test_a_remote_segment_describes_itself(local_pair: Pair) -> None:
    kv = local_pair.open(r"node.allocate('kv', [10, 20], metadata=b'\xff\0', read_only=True)")
    assert (kv.name, kv.size, kv.region_sizes, kv.metadata) == ("kv", 30, [10, 20], b"\xff\0")
    assert (kv.read_only, kv.path, kv.route().transport) == (True, "mapped", "shm")
    assert kv.layouts == (None, None) and kv.at(7).offset == 7


def test_failures_are_exceptions_with_a_code(local_pair: Pair) -> None:
    node, ep, owner = local_pair
    kv = local_pair.open("node.allocate('kv', 64)")
    with pytest.raises(fp.OutOfBounds, match="kv") as raised:
        ep.put(b"ab", kv.at(63)).wait()
    assert pickle.loads(pickle.dumps(raised.value)).code == "out_of_bounds"
    with pytest.raises(fp.Misaligned):
        ep.fetch_add(kv.at(1), 1).wait()
    with pytest.raises(fp.NotFound):
        node.connect("nobody", timeout=0).wait()
    with pytest.raises(fp.NameTaken):
        fp.Node("owner")
    owner.run("kv.withdraw().wait()")
    with pytest.raises(fp.Withdrawn):
        ep.put(b"ab", kv.at(0)).wait()
    assert ep.status() is None
    owner.kill()
    with pytest.raises(fp.PeerLost):
        ep.notify(b"").wait()
    assert isinstance(ep.status(), fp.PeerLost)
    node.close().wait()
    with pytest.raises(fp.Closed):
        node.allocate("late", 1)


def test_a_flush_reports_the_failure_of_a_dropped_request(local_pair: Pair) -> None:
    kv = local_pair.open("node.expose('kv', bytearray(8))")
    local_pair.ep.put(bytes(1000), kv.at(0))
    with pytest.raises(fp.OutOfBounds):
        local_pair.ep.flush().wait()


def test_a_wait_that_gives_up_leaves_the_request_pending(local_pair: Pair) -> None:
    request = local_pair.node.next_notification()
    with pytest.raises(fp.StillPending):
        request.wait(timeout=0.001)
    assert not request.done() and not request.wait_for(0)
    local_pair.owner.run("node.connect('tester').wait().notify(b'x').wait()")
    assert request.wait() == request.wait() == ("owner", b"x")


def test_batches_take_index_arrays_of_any_kind(pair: Pair) -> None:
    kv = pair.open("node.allocate('kv', 64)")
    memory = pair.node.register_memory(b"abcdefgh")
    batch = fp.Batch()
    batch.add_blocks(memory, kv, 2, np.array([6, 0]), np.array([0, 2], np.int32))
    batch.add_blocks(memory, kv, 1, np.arange(4, dtype=np.uint64)[::2], range(4, 6))
    batch.add(b"XY", kv.at(6))
    assert (len(batch), batch.bytes) == (5, 8)
    request = pair.ep.put(batch)
    batch.clear()
    request.wait()
    assert request.report()[:2] == (8, 5)
    pair.ep.put(memory.slice(3, 2), kv.at(8)).wait()
    assert pair.owner.run("bytes(kv)[:11]") == b"ghabacXYde\0"
    batch.add_blocks(memory, kv, 1, np.array([0]), np.array([-1]))
    with pytest.raises(fp.OutOfBounds):
        pair.ep.put(batch).wait()
    for wrong in (np.array([0.0]), np.array([True]), np.zeros((1, 1), np.int64)):
        with pytest.raises(TypeError):
            batch.add_blocks(memory, kv, 1, wrong, [0])


def test_atomics_yield_the_previous_value(pair: Pair) -> None:
    ep, word = pair.ep, pair.open("node.allocate('kv', 16)").at(8)
    assert ep.fetch_add(word, -1, bits=32).wait() == 0
    assert ep.fetch_add(word, 1).wait() == 2**32 - 1
    assert ep.swap(word, 0b1100).wait() == 2**32
    assert ep.fetch_and(word, 0b0110).wait() == 0b1100
    assert ep.fetch_or(word, 0b0101).wait() == 0b0100
    assert ep.fetch_xor(word, 0b0110).wait() == 0b0101
    assert ep.compare_swap(word, 9, 1).wait() == 0b0011
    assert ep.compare_swap(word, 3, 7).wait() == 0b0011
    assert ep.fetch_add(word, 0).wait() == 7
    with pytest.raises(fp.InvalidArgument):
        ep.swap(word, 2**32, bits=32)


def test_messages_are_matched_by_tag(pair: Pair) -> None:
    node, _, owner = pair
    node.recv(0x12, bytearray(5))  # A dropped receive consumes nothing.
    owner.run("ep = node.connect('tester').wait(); ep.send(0x12, b'hello').wait()")
    assert node.probe(0x10) is None and node.probe(0x10, mask=0xf0) == ("owner", 0x12, 5)
    with pytest.raises(fp.Truncated):
        node.recv(0x12, bytearray(4)).wait()
    into = bytearray(1 << 20)
    assert node.recv(0x12, into).wait().size == 5 and into[:5] == b"hello"
    owner.run("ep.send(1, b'x' * (1 << 20)); pass")
    assert node.recv(1, into).wait().size == len(into) == into.count(b"x")


def test_a_queue_returns_each_completion_once(pair: Pair) -> None:
    node, ep, _ = pair
    kv = pair.open("node.expose('kv', bytearray(4096))")
    queue = node.queue()
    queue.add(ep.put(bytes(4096), kv.at(0)), "put")
    queue.add(ep.put(bytes(4096), kv.at(1)), "bad")
    queue.add(ep.open("kv"), 3)
    queue.add(node.next_notification(), "note")
    assert len(queue) == 4 and queue.cancel("note") == 1
    assert select.select([queue], [], [], PATIENCE)[0]
    done: dict[str | int, fp.Completion] = {}
    while len(queue):
        done |= {each.id: each for each in queue.wait()}
    assert done["put"].error is None and done["put"].report[:3] == (4096, 1, "carried")
    assert isinstance(done["bad"].error, fp.OutOfBounds) and done[3].value().size == 4096
    assert isinstance(done["note"].error, fp.Cancelled)
    assert queue.poll() == queue.wait(0.001) == []


def test_notifications_can_be_polled(local_pair: Pair) -> None:
    node, _, owner = local_pair
    owner.run("ep = node.connect('tester').wait(); ep.notify('a'); ep.notify('b').wait()")
    assert select.select([node.notification_fd()], [], [], PATIENCE)[0]
    assert [note.payload for note in node.notifications()] == [b"a", b"b"]


def test_a_grant_counts_transfers_until_it_is_revoked(pair: Pair) -> None:
    kv = pair.open("node.allocate('kv', 8)")
    pair.owner.run("grant = kv.grant()")
    grant = pair.owner.run("grant.id")
    pair.ep.put(b"a", kv.at(0), grant=grant).wait()
    assert pair.owner.run("grant.landed(1).wait(), grant.count, grant.revoke().wait()")[1] == 1
    with pytest.raises(fp.Withdrawn):
        pair.ep.put(b"b", kv.at(0), grant=grant).wait()
    assert pair.owner.run("bytes(kv)[:1]") == b"a"


def test_a_hidden_file_is_opened_once_published(local_pair: Pair, tmp_path: Path) -> None:
    (tmp_path / "file").write_bytes(b"before")
    local_pair.owner.run(f"kv = node.expose_file('kv', '{tmp_path}/file', hidden=True)")
    with pytest.raises(fp.NotFound):
        local_pair.ep.open("kv", timeout=0).wait()
    local_pair.owner.run("kv.publish().wait()")
    assert local_pair.ep.open("kv", timeout=0).wait().name == "kv"
    fp.with_failover(local_pair.node, "owner", "kv", lambda ep, kv: ep.put(b"after ", kv.at(0)))
    assert (tmp_path / "file").read_bytes() == b"after "


def test_failover_repeats_a_transfer_whose_link_failed(local_pair: Pair) -> None:
    local_pair.open("node.expose('kv', bytearray(2))")
    attempts = []

    def transfer(ep: fp.Endpoint, kv: fp.RemoteSegment) -> fp.Request[None]:
        attempts.append(ep)
        if len(attempts) == 1:
            local_pair.owner.run("node.disconnect('tester').wait()")
        return ep.put(b"ok", kv.at(0))

    fp.with_failover(local_pair.node, "owner", "kv", transfer)
    assert len(attempts) == 2 and local_pair.owner.run("bytes(kv)") == b"ok"


def test_cards_connect_nodes_that_have_no_store(start: Callable[..., Process]) -> None:
    owner = start("node = fp.Node('owner', rendezvous='none', metadata='rank 0')")
    with fp.Node(rendezvous="none") as node:
        peer = node.introduce(owner.run("node.card()"))
        assert (peer.name, peer.pid, peer.metadata) == ("owner", owner.process.pid, b"rank 0")
        assert node.connect(peer).wait().peer == peer
        with pytest.raises(fp.InvalidArgument, match="threads"):
            fp.Node(threads=1000)
        with pytest.raises(fp.BadRecord):
            node.introduce("nonsense")


def test_peers_meet_at_a_barrier_and_see_each_other_go(local_pair: Pair) -> None:
    node, ep, owner = local_pair
    assert node.peers() == [ep.peer] == [owner.run("node.identity")]
    assert node.next_peer_event().wait() == ("joined", ep.peer)
    reached = node.barrier("start", 2)
    assert not reached.done()
    owner.run("node.barrier('start', 2).wait()")
    reached.wait()
    owner.run("node.close().wait()")
    assert node.next_peer_event().wait().kind == "left"
