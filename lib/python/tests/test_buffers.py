"""What counts as a buffer, how long it lives, and pages."""

import array
import ctypes
import gc
import mmap
import weakref
from typing import Any

import numpy as np
import pytest

import farpoint as fp
from support import Pair, eventually


class OnlyDlpack:
    def __init__(self, source: Any) -> None:
        self.__dlpack__ = source.__dlpack__
        self.__dlpack_device__ = source.__dlpack_device__


class OldDlpack(OnlyDlpack):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.__dlpack__ = lambda stream: source.__dlpack__()


def test_every_kind_of_buffer_is_used_in_place(local_pair: Pair) -> None:
    kv = local_pair.open("node.expose('kv', bytes(range(8)))")
    arrays = [np.zeros((2, 2), np.float16), np.zeros(1, "M8[s]"), np.zeros((), np.int64),
              np.zeros(1, [("Oh", "i4"), ("no", "i4")])]
    others: list[Any] = [bytearray(8), memoryview(bytearray(9))[1:], array.array("i", [0, 0]),
                         mmap.mmap(-1, 8), (ctypes.c_char * 8)()]
    for buffer in arrays + others:
        local_pair.ep.get(buffer, kv.at(0)).wait()
    arrays.append(behind := np.zeros(4, np.int16))
    local_pair.ep.get(OnlyDlpack(behind), kv.at(0)).wait()
    assert {each.tobytes() for each in arrays} | set(map(bytes, others)) == {bytes(range(8))}


def test_what_is_not_one_run_of_plain_data_is_refused(local_pair: Pair) -> None:
    node, ep, _ = local_pair
    kv = local_pair.open("node.allocate('kv', 4096)")
    square = np.zeros((4, 4))
    gaps = [square[:, :2], square.T, square[::-1], np.broadcast_to(square[0], (4, 4))]
    objects = [np.array([None]), np.zeros(1, [("a", "O")]), np.array(["text"], "T")]
    for wrong in [*gaps, *map(OnlyDlpack, gaps), *objects, memoryview(bytes(8))[::2],
                  np.zeros(4, "M8[s]")[::2]]:
        with pytest.raises(fp.InvalidArgument):
            ep.put(wrong, kv.at(0))
        with pytest.raises(fp.InvalidArgument):
            node.expose("wrong", [square, wrong])
    for no_buffer in ("text", 5, [1], None):
        with pytest.raises(TypeError):
            ep.put(no_buffer, kv.at(0))


def test_a_read_only_buffer_is_never_written(local_pair: Pair) -> None:
    node, ep, owner = local_pair
    kv = local_pair.open("node.expose('kv', b'ones' * 2)")
    frozen = np.zeros(8, np.uint8)
    frozen.flags.writeable = False
    for buffer in (bytes(8), frozen, OnlyDlpack(frozen), OldDlpack(np.zeros(8, np.uint8))):
        memory, batch = node.register_memory(buffer), fp.Batch()
        batch.add(buffer, kv.at(0))
        for write in (lambda: ep.get(buffer, kv.at(0)), lambda: ep.get(batch),
                      lambda: ep.get(memory.slice(0, 8), kv.at(0)), lambda: node.recv(0, buffer),
                      lambda: ep.get_pages(memory, kv, [0], [0], page_size=1)):
            with pytest.raises(fp.ReadOnly):
                write().wait()
        with node.expose("mine", buffer) as mine:
            assert mine.bytes().readonly and not np.from_dlpack(mine).flags.writeable
            with pytest.raises(fp.ReadOnly):
                ep.get_pages(mine, kv, [0], [0], page_size=1).wait()
            assert bytes(mine) == bytes(8)
    with pytest.raises(fp.ReadOnly):
        ep.put(b"x", kv.at(0)).wait()
    assert owner.run("bytes(kv)") == b"onesones"


def test_a_segment_gives_its_memory_back_in_place() -> None:
    with fp.Node() as node:
        segment = node.allocate("kv", [(2, 3), (4,)], dtype=np.float32)
        first, second = map(np.from_dlpack, segment.regions)
        assert (first.shape, first.dtype.name, second.shape) == ((2, 3), "float32", (4,))
        first[1, 2] = 7
        assert np.frombuffer(memoryview(segment.regions[0]), np.float32)[5] == 7
        with pytest.raises(BufferError):
            memoryview(segment)
        source = np.arange(6, dtype=np.int16).reshape(3, 2)
        assert np.shares_memory(np.from_dlpack(node.expose("mine", source)), source)
        plain = node.allocate("plain", 5).bytes()
    del segment, node
    gc.collect()
    assert first[1, 2] == 7 and bytes(plain) == bytes(5)


def test_a_dropped_buffer_lives_until_its_transfer_has_ended(pair: Pair) -> None:
    node, ep, owner = pair
    size = 8 << 20
    kv = pair.open(f"node.expose('kv', bytearray({3 * size}))")
    owner.stop()
    buffers = [np.full(size, value, np.uint8) for value in (1, 2, 3)]
    alive = [weakref.ref(each) for each in buffers]
    ep.put(buffers[0], kv.at(0))
    batch = fp.Batch()
    batch.add(OnlyDlpack(buffers[1]), kv.at(size))
    ep.put(batch)
    batch.clear()
    ep.put_pages(node.register_memory(buffers[2].data), kv, [0], [2], page_size=size)
    del buffers, batch
    gc.collect()
    assert all(each() is not None for each in alive)
    owner.resume()
    assert eventually(lambda: all(each() is None for each in alive))
    assert owner.run("[bytes(kv).count(value) for value in (1, 2, 3)]") == [size] * 3


def test_an_exposed_buffer_lives_for_as_long_as_a_peer_can_touch_it(local_pair: Pair) -> None:
    node, _, peer = local_pair
    buffer = np.zeros(8, np.uint8)
    alive = weakref.ref(buffer)
    segment = node.expose("mine", buffer)
    del buffer
    peer.run("ep = node.connect('tester').wait(); kv = ep.open('mine').wait()")
    peer.run("ep.put(b'12345678', kv.at(0)).wait()")
    assert bytes(segment) == b"12345678"
    del segment
    assert eventually(lambda: alive() is None)


def test_a_borrowed_bytearray_cannot_be_resized_until_the_request_has_ended() -> None:
    with fp.Node("alone") as node:
        buffer = bytearray(4)
        request = node.recv(1, buffer)
        with pytest.raises(BufferError):
            buffer.clear()
        node.connect("alone").wait().send(1, b"four").wait()
        request.wait()
        buffer += b"!"
        assert buffer == b"four!"


def test_a_borrowed_array_cannot_be_resized_even_without_refcheck(local_pair: Pair) -> None:
    node, ep, owner = local_pair
    kv = local_pair.open("(kept := node.allocate('kv', 64))")
    blocker = local_pair.open("node.expose('heap', bytearray(8))")
    arrays = [np.ones(8, np.uint8) for _ in range(4)]
    owner.stop()
    ep.put(b"x", blocker.at(0))
    ep.fence()
    holders = [ep.get(arrays[0], kv.at(0)), node.expose("view", arrays[1][2:]),
               node.register_memory(arrays[2].view("M8[s]")), node.recv(1, arrays[3].data)]
    try:
        for each in arrays:
            with pytest.raises(ValueError):
                each.resize(1 << 20, refcheck=False)
    finally:
        owner.resume()
    ep.flush().wait()
    del holders
    assert eventually(lambda: not any(map(weakref.getweakrefcount, arrays)))
    arrays[0].resize(1 << 20, refcheck=False)


def test_pages_move_in_every_layer(pair: Pair) -> None:
    node, ep, owner = pair
    kv = pair.open("node.allocate('kv', [(4, 2, 8)] * 2 + [(4, 5)], dtype='int32', metadata='m')")
    assert kv.metadata == b"m" and kv.layouts[1:] == (("int32", (4, 2, 8)), ("int32", (4, 5)))
    layers = [np.random.default_rng(i).integers(1, 99, (10, *page), np.int32)
              for i, page in enumerate([(2, 8), (2, 8), (5,)])]
    ep.put_pages(node.register_memory(layers), kv, np.array([9, 3]), iter([0, 2])).wait()
    for layer, there in zip(layers, owner.run("[bytes(each) for each in kv.regions]")):
        assert there == np.stack([layer[9], 0 * layer[0], layer[3], 0 * layer[0]]).tobytes()
    back = [np.zeros_like(layer) for layer in layers]
    ep.get_pages(node.register_memory(back), kv, [1], [2], regions=range(1, 3)).wait()
    assert not back[0].any() and all((back[i][1] == layers[i][3]).all() for i in (1, 2))

    head, batch = np.zeros((1, 2, 4), np.int32), fp.Batch()
    batch.add_pages(node.register_memory(head), kv, [0],
                    fp.Pages([2], stride=64, offset=16, pitch=32, first_region=1),
                    size=16, rows=2, regions=1)
    ep.get(batch).wait()
    assert (head[0] == layers[1][3, :, 4:]).all()


def test_pages_that_do_not_match_are_refused(local_pair: Pair) -> None:
    node, ep, owner = local_pair
    owner.run("import numpy as np")
    kv = local_pair.open("node.expose('kv', [np.zeros((4, 2, 8), np.float16) for _ in 'kv'])")
    good = np.ones((4, 2, 8), np.float16)
    for wrong in ([good, good.view(np.int16)], [good, good.reshape(4, 8, 2)], [good],
                  [good, good.astype(">f2")], [good, good.tobytes()]):
        for move in (ep.put_pages, ep.get_pages):
            with pytest.raises(fp.InvalidArgument):
                move(node.register_memory(wrong), kv, [0], [0])
    memory = node.register_memory([good, OnlyDlpack(good)])
    with pytest.raises(fp.InvalidArgument):
        ep.put_pages(memory, kv, [0], [0], page_size=16)
    for pages in ([0, 4], [0, -1], np.array([0, -1])):
        with pytest.raises(fp.OutOfBounds):
            ep.put_pages(memory, kv, [0, 1], pages).wait()
    assert not owner.run("any(any(bytes(each)) for each in kv.regions)")
